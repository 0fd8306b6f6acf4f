import pytest


@pytest.fixture(autouse=True)
def _own_folder_outside_ci(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("CI", "GITHUB_BASE_REF", "GITHUB_STEP_SUMMARY", "GITHUB_WORKSPACE", "NO_COLOR", "TERM"):
        monkeypatch.delenv(name, raising=False)
    for name in ("MCP_LOCKSTEP_COMMAND", "MCP_PROTOCOL_ERA", "GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"):
        monkeypatch.delenv(name, raising=False)
