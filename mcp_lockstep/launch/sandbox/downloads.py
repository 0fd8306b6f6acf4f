"""Letting npx and uv fetch a server before it starts, since a sandbox would throw their download away."""

import os
import shutil
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Final

from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.launch.child import Child
from mcp_lockstep.toolchain.newest_release import download_command
from mcp_lockstep.toolchain.toolbox import INSTALL_SECONDS

REGISTRY_SETTINGS: Final = (
    *("NPM_CONFIG_REGISTRY", "npm_config_registry", "npm_config_cache", "NPM_CONFIG_CACHE"),
    *("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "PIP_INDEX_URL"),
)
NETWORK_SETTINGS: Final = ("HTTPS_PROXY", "https_proxy", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")

_lock: Final = threading.Lock()
_failures: Final[dict[object, str]] = {}


def download(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """Let npx or uv fetch a server outside the sandbox, which would throw the download away.

    Returns the variables with which the launcher then finds the server, and why the download failed, if so.
    A failure stops nothing: without a network, the cache may have the server already.
    """
    words = download_command(command, cwd)
    program = words and shutil.which(words[0], path=os.pathsep.join(os.get_exec_path(env)))
    if not (words and program):
        return {}, ""
    names = (*REGISTRY_SETTINGS, *NETWORK_SETTINGS)
    settings = {name: os.environ[name] for name in names if name in os.environ and name not in env}
    key = (*words, cwd, env.get("HOME"))
    with _lock:
        if key not in _failures:
            with Child([program, *words[1:]], cwd=cwd, env={**env, **settings}) as child:
                ending = child.ending() if child.wait(INSTALL_SECONDS) else "did not end"
            failure = f"Fetching it with {Path(program).name} {ending}{stderr_tail(child.log())}"
            _failures[key] = failure if child.exit_code else ""
    return settings, _failures[key]
