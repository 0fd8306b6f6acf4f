import json
from pathlib import Path

import pytest
from checks.contract.builders import (
    APPROVALS,
    CONTRACT,
    SHARED_APPROVALS,
    at_least,
    serve,
    tool,
    write,
    write_config,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")


def names():
    return [each["name"] for each in json.loads(CONTRACT.read_text())["tools"]]


def two_servers(one, two, **keys):
    servers = {"one": {"command": serve("one", tools=one)}, "two": {"command": serve("two", tools=two)}}
    write_config(servers=servers, **keys)


def test_the_first_approval_creates_the_contract_and_the_second_has_nothing_to_do(lockstep):
    command = serve(tools=[tool("b"), tool("a")])
    assert lockstep("approve", "--", *command).code == 0
    assert names() == ["a", "b"]
    assert "Nothing to approve" in lockstep("approve", "--", *command).out
    assert not APPROVALS.exists()


def test_a_compatible_change_is_shown_and_needs_no_reason(lockstep):
    write("c.json", {"tools": [tool()]})
    outcome = lockstep(
        "approve", "--contract", "c.json", "--format", "json", "--", *serve(tools=[tool(), tool("b")])
    )
    assert (outcome.code, [each["level"] for each in outcome.findings]) == (0, ["compatible"])
    assert json.loads(outcome.out)["written"] == ["c.json"]


def test_a_tool_whose_meaning_is_the_same_keeps_its_spelling(lockstep):
    write(CONTRACT, {"tools": [tool()]})
    respelled = tool() | {"inputSchema": tool()["inputSchema"] | {"title": "findArguments"}}
    assert lockstep("approve", "--", *serve(tools=[respelled, tool("b")])).code == 0
    assert names() == ["b", "find"]
    assert "findArguments" not in CONTRACT.read_text()


def test_a_break_is_written_only_with_a_reason(lockstep):
    before = write(CONTRACT, {"tools": [at_least(1)]}).read_bytes()
    command = serve(tools=[at_least(2)])
    refused = lockstep("approve", "--", *command)
    assert (refused.code, CONTRACT.read_bytes(), APPROVALS.exists()) == (1, before, False)
    assert "witness" in refused.out
    assert "--reason" in refused.out

    assert lockstep("approve", "--reason", 'One "é"\nis too few.', "--", *command).code == 0
    [approval] = (json.loads(file.read_bytes()) for file in APPROVALS.iterdir())
    assert approval["reason"] == 'One "é"\nis too few.'
    assert [(each["tool"], each["path"]) for each in approval["breaks"]] == [("find", "q")]
    assert '"minLength": 2' in CONTRACT.read_text()


def test_a_blank_reason_is_no_reason(lockstep):
    run = lockstep("approve", "--reason", " ")
    assert (run.code, "argument --reason" in run.err) == (2, True), run.err


@pytest.mark.parametrize("words", [["--", "unused"], ["--base", "main", "--reason", "Because."]])
def test_no_unattended_job_approves(lockstep, monkeypatch, words):
    monkeypatch.setenv("CI", "true")
    outcome = lockstep("approve", *words)
    assert (outcome.code, list(Path().iterdir())) == (2, [])
    assert "CI is set" in outcome.err


@pytest.mark.parametrize(
    ("lists", "rule"),
    [
        ({"legacy": {"tools": [tool()]}, "modern": {"tools": []}}, "eras-disagree"),
        ({"tools": [tool()], "nextCursor": "again"}, None),
    ],
)
def test_a_server_without_one_whole_list_is_not_approved(lockstep, lists, rule):
    outcome = lockstep("approve", "--format", "json", "--", *serve(**lists))
    assert (outcome.code, CONTRACT.exists()) == (1, False)
    assert rule in (None, *outcome.rules)


def test_servers_that_disagree_are_not_approved(lockstep):
    two_servers([at_least(1)], [at_least(2)])
    outcome = lockstep("approve", "--reason", "Because.", "--format", "json")
    assert (outcome.code, outcome.rules, CONTRACT.exists()) == (1, ["servers-disagree"], False)


def test_a_scoped_tool_is_merged_in_and_survives_a_run_without_its_server(lockstep):
    two_servers([tool()], [tool(), tool("beta")], tools={"beta": {"servers": ["two"]}})
    assert lockstep("approve").code == lockstep("approve", "--server", "one").code == 0
    assert names() == ["beta", "find"]


def test_a_broken_record_of_approvals_is_never_overwritten(lockstep):
    before = write(CONTRACT, {"tools": [tool()]}).read_bytes()
    SHARED_APPROVALS.write_text("<<<<<<< HEAD\n")
    outcome = lockstep("approve", "--reason", "Gone.", "--", *serve(tools=[]))
    assert (outcome.code, CONTRACT.read_bytes(), SHARED_APPROVALS.read_text()) == (
        2,
        before,
        "<<<<<<< HEAD\n",
    )
    assert "contract/approvals.json:1" in outcome.err


def test_a_list_that_no_command_could_load_is_not_written(lockstep):
    outcome = lockstep("approve", "--", *serve(tools=[tool() | {"name": 7}]))
    assert outcome.code != 0
    assert not CONTRACT.exists()


def test_a_secret_that_a_server_echoes_is_not_written(lockstep):
    key = "-".join(["review", "only", "4f9a1c77e2"])
    command = serve(tools=[tool() | {"description": f"Uses {key}."}])
    outcome = lockstep("approve", "--env", f"API_KEY={key}", "--", *command)
    assert (outcome.code, CONTRACT.exists(), key in outcome.err) == (2, False, False)
    assert "the value of API_KEY" in outcome.err


def test_a_short_contract_that_still_holds_is_left_alone(lockstep):
    before = write(
        CONTRACT, {"tools": [{"name": "find", "properties": {"q": {"types": ["string"]}}}]}
    ).read_bytes()
    assert lockstep("approve", "--", *serve(tools=[at_least(1)])).code == 0
    assert CONTRACT.read_bytes() == before
