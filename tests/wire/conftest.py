import json
import sys
from pathlib import Path

import pytest

from mcp_lockstep.checks import probing


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test works in a repo of its own, with a space in its path."""
    folder = tmp_path / "my repo"
    (folder / ".git").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.delenv("MCP_PROTOCOL_ERA", raising=False)
    # The planted servers answer in order, so the barrier alone proves that a request was ignored.
    monkeypatch.setattr(probing, "_AFTER_BARRIER_SECONDS", 0.1)
    return folder


@pytest.fixture
def planted():
    """The command of a planted server."""
    return lambda name, *words: [
        sys.executable,
        "-S",
        str(Path(__file__).with_name("serve.py")),
        name,
        *words,
    ]


@pytest.fixture
def configure(folder, planted):
    """Write a lockstep.yml for one planted server."""

    def write(name, **settings):
        config = {"servers": {"planted": {"command": planted(name, str(folder))}}, **settings}
        (folder / "lockstep.yml").write_text(json.dumps(config))

    return write


@pytest.fixture
def survivors(folder):
    """The processes that were started with this test's folder among their arguments, and still run."""
    import psutil

    return lambda: [p for p in psutil.process_iter(["cmdline"]) if str(folder) in (p.info["cmdline"] or ())]
