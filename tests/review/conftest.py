import json
from dataclasses import dataclass

import pytest

from mcp_lockstep.cli import main


@dataclass(frozen=True)
class Outcome:
    code: int
    out: str
    err: str

    @property
    def findings(self):
        return json.loads(self.out)["findings"]

    @property
    def rules(self):
        return [finding["rule"] for finding in self.findings]


@pytest.fixture(autouse=True)
def _own_folder_outside_ci(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CI", "GITHUB_BASE_REF", "GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE", "NO_COLOR", "TERM"):
        monkeypatch.delenv(name, raising=False)
    for name in ("MCP_LOCKSTEP_COMMAND", "MCP_PROTOCOL_ERA", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def lockstep(capsys):
    def run(*words):
        code = main([str(word) for word in words])
        return Outcome(code, *capsys.readouterr())

    return run
