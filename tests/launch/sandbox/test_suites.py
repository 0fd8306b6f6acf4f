"""The pytest, TypeScript and Inspector suites harm nothing: in the gate's sandbox, or by skipping."""

import os
import subprocess
import sys

import pytest
from repos import ROOT

from mcp_lockstep.config import load_config
from mcp_lockstep.suites.backends import hosting_pytest

CASES = [
    {"name": "reads", "tool": "list_notes", "tags": ["smoke"]},
    {"name": "wrecks", "tool": "wreck", "tags": ["smoke"], "expect": {"text": "Now there is ['guide.md']."}},
]
PYTHON_TEST = """
from mcp.server.mcpserver import MCPServer
import server

def create_server():
    notes = MCPServer("notes")
    for tool in (server.list_notes, server.wreck):
        notes.tool()(tool)
    return notes

def test_case(lockstep, lockstep_case):
    lockstep.play(lockstep_case, create_server)
"""
TYPESCRIPT_TEST = f"""
import {{ testCases }} from "{(ROOT / "typescript/lockstep/index.ts").as_uri()}";
testCases({{ project: import.meta.dirname }});
"""
PYTEST = (sys.executable, "-m", "pytest", "-v", "-p", "no:cacheprovider")
SUITES = {
    "python": (*PYTEST, "-p", "mcp_lockstep.pytest_plugin", "test_notes.py"),
    "typescript": ("node", "--test", "--test-reporter=spec", "notes.test.mjs"),
    "inspector": (*PYTEST, "-k", "smoke", str(ROOT / "inspector")),
}


@pytest.fixture
def run_suite(user, lockstep, tmp_path):
    user.declare({"env": {"WRECK": "1"}})
    user.write("contract/tools.contract.json", lockstep("snapshot").out)
    user.write("contract/cases/all.yml", CASES)
    user.write("test_notes.py", PYTHON_TEST)
    user.write("notes.test.mjs", TYPESCRIPT_TEST)
    user.write("pytest.ini", "")
    config = load_config(user.repo / "lockstep.yml")

    def run(suite, *, by_the_gate):
        env = {**os.environ, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        (tmp_path / "reports").mkdir()
        hosted = list(config.servers.values()) if by_the_gate else []
        with hosting_pytest(hosted, config, tmp_path / "reports") as (start, variables):
            env |= variables
            done = subprocess.run(
                [*start, *SUITES[suite]], env=env, capture_output=True, text=True, timeout=300
            )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.mark.parametrize("suite", SUITES)
def test_a_case_that_wrecks_passes_and_harms_nothing(suite, run_suite, user):
    output = run_suite(suite, by_the_gate=suite == "python")
    assert ("2 passed" in output or "pass 2" in output, user.kept_everything()) == (True, True), output


@pytest.mark.parametrize("suite", ["python", "typescript"])
def test_a_bare_suite_with_no_sandbox_skips_and_names_a_case_that_may_write(
    suite, run_suite, user, monkeypatch
):
    monkeypatch.setenv("MCP_LOCKSTEP_SANDBOX", "unavailable")
    output = run_suite(suite, by_the_gate=False)
    assert any("wrecks" in line and "only the gate runs this suite" in line for line in output.splitlines())
    assert ("1 passed" in output or "pass 1" in output, user.kept_everything()) == (True, True), output
