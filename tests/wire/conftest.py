import json
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from mcp_lockstep import cli
from mcp_lockstep.checks import probing


@dataclass
class Run:
    code: int
    out: str
    err: str

    @property
    def report(self):
        return json.loads(self.out)

    @property
    def rules(self):
        return [finding["rule"] for finding in self.report["findings"]]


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
def lockstep(capsys):
    def run(*words):
        return Run(cli.main([str(word) for word in words]), *capsys.readouterr())

    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def survivors(folder):
    """The processes that were started with this test's folder among their arguments, and still run."""
    import psutil

    return lambda: [p for p in psutil.process_iter(["cmdline"]) if str(folder) in (p.info["cmdline"] or ())]
