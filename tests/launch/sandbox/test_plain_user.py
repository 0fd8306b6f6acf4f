"""Root needs no user namespace, so where the tests run as root these repeat the main ones as `nobody`."""

import json
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from repos import ROOT

from mcp_lockstep.launch.sandbox.policy import BUBBLEWRAP
from mcp_lockstep.toolchain.runtimes import fetch
from mcp_lockstep.toolchain.toolbox import cache_folder

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or os.getuid() != 0 or not shutil.which("setpriv"),
    reason="the other tests run as a plain user already",
)
NOBODY = 65534


def as_nobody(user, *words):
    """Folders that only root may enter, such as /root, are replaced by open ones that hold what is needed."""
    for path in (user.home, *user.home.rglob("*")):
        os.chown(path, NOBODY, NOBODY)
    needed = sorted({Path(sys.prefix), Path(sys.base_prefix), cache_folder(), ROOT, user.home})
    closed = {folder for path in needed for folder in path.parents if not folder.stat().st_mode & 0o001}
    options = ["--dev-bind", "/", "/"]
    for folder in sorted(closed):
        options += ["--tmpfs", folder]
    for path in needed:
        options += [word for folder in reversed(path.parents) for word in ("--dir", folder)]
        options += ["--bind", path, path]
    drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
    command = [
        fetch(*BUBBLEWRAP) / "bin/bwrap",
        *options,
        *drop,
        sys.executable,
        "-m",
        "mcp_lockstep",
        *words,
    ]
    env = {**os.environ, "PYTHONPATH": str(ROOT), "MCP_LOCKSTEP_SANDBOX": "required", "TMPDIR": "/tmp"}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr + done.stdout[:3000]
    return json.loads(done.stdout)


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_a_plain_users_server_does_its_work_and_harms_nothing(transport, user):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        mail = f"localhost:{listener.getsockname()[1]}"
        user.declare({"env": {"WRECK": "1", "MAIL": mail}, "http": {}})
        wreck = {"tool": "wreck", "expect": {"text": "Now there is ['guide.md']."}}
        user.write("contract/cases/wreck.yml", [wreck])
        report = as_nobody(
            user, "check", "--only=cases,generate", f"--transport={transport}", "--format=json"
        )
    assert all(tally["succeeded"] for tally in report["generated"]["notes"]["tools"].values())
    assert (report["sandbox"]["notes"], user.kept_everything()) == ({"rows": [1, 3], "refused": [mail]}, True)
