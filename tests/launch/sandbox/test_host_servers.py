"""A server from a host's file works on real data, so it gets nothing that lockstep.yml gave its namesake."""

import pytest

DELETE = [{"tool": "delete_note", "arguments": {"name": "diary"}}]


@pytest.fixture(autouse=True)
def _files(user):
    user.declare({"env": {"NOTES": "{scratch}/notes.json"}}, generate={"allow": ["delete_note"]})
    user.write("contract/cases/delete.yml", DELETE)
    program, *arguments = user.command
    user.write(".mcp.json", {"mcpServers": {"notes": {"command": program, "args": arguments}}})


def test_the_declared_server_runs_the_case(lockstep):
    assert lockstep("check", "--only=cases", "--format=json").report["cases"] == {"notes": 1}


def test_the_hosts_server_runs_no_case(lockstep, user):
    run = lockstep("check", "--config=.mcp.json", "--format=json")
    assert (run.code, "cases" in run.report, user.kept_everything()) == (0, False, True)
    assert "get no case unless --cases names one" in " ".join(run.report["notes"])


def test_asking_for_its_cases_without_naming_any_is_an_error(lockstep, user):
    run = lockstep("check", "--config=.mcp.json", "--only=cases")
    assert (run.code, "--cases" in run.err, user.kept_everything()) == (2, True, True)


def test_the_hosts_server_inherits_no_allowance(lockstep, user, monkeypatch):
    monkeypatch.setenv("MCP_LOCKSTEP_SANDBOX", "unavailable")
    run = lockstep("check", "--config=.mcp.json", "--only=generate", "--format=json")
    assert (list(run.report["generated"]["notes"]["calls"]), user.kept_everything()) == (["list_notes"], True)
