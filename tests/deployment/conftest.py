import signal

import pytest
from deployment.sessions import Run

from mcp_lockstep.cli import main
from mcp_lockstep.commands import deployment


@pytest.fixture
def session(tmp_path, monkeypatch, capsys):
    """Runs a session's command line in this process, from `tmp_path` unless the test goes elsewhere."""
    monkeypatch.chdir(tmp_path)
    for name in ("MCP_PROTOCOL_ERA", "MCP_SMOKE_URL", "MCP_SMOKE_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(signal, "signal", lambda number, handler: None)

    def run(judge, **options):
        report = tmp_path / "report.xml"
        if not hasattr(deployment, judge.__name__):
            monkeypatch.setattr(deployment, "conformance", judge)
        flags = (f"--{name}={value}" for name, value in options.items())
        code = main(["deployment", judge.__name__, f"--junit={report}", *flags])
        return Run(code, "".join(capsys.readouterr()), report.read_text("utf-8"))

    return run
