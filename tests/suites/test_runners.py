"""The pytest plugin and the node:test runner, on servers of the real SDKs."""

import json
import sys

import pytest
from suites.notes_repo import FIXTURES, PYTHON_TESTS, TOOLS

from mcp_lockstep.config.servers import Server
from mcp_lockstep.launch.sandbox.policy import containment_of

both = pytest.mark.parametrize("suite", ["python", "typescript"])

LIST_SCRATCH = """
import os, sys
os.chdir(sys.argv[1])
names = sorted(os.listdir())
open("reset", "w").write(" ".join(names))
"""
PASSES = [
    "contract",
    "captures keep their type",
    "files are seeded",
    "the scratch folder is emptied before the reset command",
    "the first override that fits counts",
    "a protocol error is expected",
]
FAILURES = {
    "success for a refusal": "expected a tool error, got success",
    "a refusal for success": 'expected success, got a tool error: "refused"',
    "a protocol error for a refusal": 'expected a tool error, got a protocol error: {"code":-32602',
    "a refusal for a protocol error": "expected a protocol error, got a tool error",
    "another code": "error.code: expected -32603, got -32602",
    "a misspelt tool": "lists no tool 'refuze'",
    "a misspelt prompt": "lists no prompt 'greeet'",
    "a failed setup": "cases.yml:39: setup: tool refuse",
    "a missing capture": 'cannot capture id: structuredContent.id is missing: there is no "id" in {}',
}


@both
def test_each_case_is_a_test_with_its_own_verdict(repo, suite):
    repo.cases = (FIXTURES / "cases.yml").read_text()
    repo.server |= {"reset": [sys.executable, "-c", LIST_SCRATCH, "{scratch}"]}
    run = repo.run(suite)
    assert {name: run.failure(name) for name in PASSES} == dict.fromkeys(PASSES)
    for name, message in FAILURES.items():
        assert message in run.failure(name)
    assert len(run.tests) == len(PASSES) + len(FAILURES), "a case that does not apply is no test"
    assert run.failed


@both
def test_every_page_is_held_to_the_contract_in_every_era(repo, suite):
    repo.config["eras"] = ["legacy", "modern"]
    repo.contract["tools"] = [*TOOLS[:-1], {**TOOLS[-1], "description": "Waits."}]
    run = repo.run(suite)
    for era in repo.config["eras"]:
        assert f"{suite} ({era}) differs from" in run.output
    assert 'tool hang: description is "Waits." in the contract, "" on the server' in run.output


@both
def test_a_misspelt_tool_in_the_settings_fails_the_contract_test(repo, suite):
    repo.config["tools"] = {"ehco": {"servers": [suite]}}
    assert "there is no tool 'ehco'; did you mean 'echo'?" in repo.run(suite).output


@both
def test_the_variable_narrows_the_eras_and_scopes_narrow_the_contract_and_the_cases(repo, suite):
    elsewhere = {"servers": ["other"]}
    repo.config |= {"prompts": {"tidy": elsewhere}, "resources": {"tag://{name}": elsewhere}}
    repo.contract["prompts"] += [{"name": "tidy"}]
    repo.contract["resourceTemplates"] = [{"uriTemplate": "note://{number}"}, {"uriTemplate": "tag://{name}"}]
    repo.config["eras"] = ["legacy", "modern"]
    repo.cases = "[{tool: echo}, {tool: refuse, eras: [modern]}, {prompt: tidy}, {resource: 'tag://work'}]"
    run = repo.run(suite, era="legacy")
    assert (run.failed, len(run.tests)) == (False, 2), run.output


@both
@pytest.mark.parametrize(
    ("era", "message"), [("new", "must be 'legacy' or 'modern'"), ("legacy", "declares only modern")]
)
def test_an_era_that_cannot_be_run_is_an_error(repo, suite, era, message):
    run = repo.run(suite, era=era)
    assert run.failed
    assert message in run.output


@both
def test_a_server_to_which_no_case_applies_fails(repo, suite):
    repo.cases = "{tool: echo, servers: [other]}"
    run = repo.run(suite)
    assert run.failed
    assert f"no case applies to {suite} in the modern era" in run.output


@pytest.mark.parametrize("suite", ["python", "typescript", "inspector"])
def test_a_case_that_needs_the_gate_is_left_to_check_and_counted(repo, suite):
    wrong = {"tool": "refuse", "tags": ["smoke"]}
    left = [wrong | {"within": 1}, wrong | {"tags": ["smoke", "slow"]}]
    repo.cases = json.dumps([{"tool": "echo", "tags": ["smoke"]}, *left])
    run = repo.run(suite, *(["-k", "test_smoke"] if suite == "inspector" else []))
    assert not run.failed, run.output
    assert "Cases left to `mcp-lockstep check`: 2" in run.printed


@both
def test_no_answer_passes_for_nothing(repo, suite):
    repo.config |= {"timeout": 0.5 if suite == "python" else 5, "eras": ["legacy"]}
    repo.cases = "[{name: hangs, tool: hang, expect: {error: {}}}]"
    assert "expected a protocol error, got no answer" in repo.run(suite).failure("hangs")


@both
def test_a_failing_reset_command_fails_the_case(repo, suite):
    repo.server["reset"] = [sys.executable, "-c", "raise SystemExit('database' + ' locked')"]
    assert "exited with 1\ndatabase locked" in repo.run(suite).failure("echo")


@pytest.mark.parametrize("suite", ["typescript", "inspector"])
def test_the_reset_command_runs_before_the_first_start(repo, suite):
    repo.server["reset"] = [sys.executable, "-c", LIST_SCRATCH, "{scratch}"]
    repo.server["command"] = ["sh", "-c", 'test -e "$NOTES/reset" && exec node notes.mjs']
    run = repo.run(suite)
    assert not run.failed, run.output


def test_a_server_is_kept_from_case_to_case_until_it_writes_outside_the_scratch_folder(repo):
    if not containment_of(Server("any", ("node",))).walls:
        pytest.skip("only a sandbox shows what a server wrote")
    cases = [{"tool": "add", "expect": {"text": f"Added note {count}"}} for count in (*range(1, 51), 1)]
    cases[-2]["arguments"] = {"writes": "stray"}
    repo.cases = json.dumps(cases)
    run = repo.run("typescript")
    assert (run.output, len(run.tests), (repo.folder / "server/stray").exists()) == ("", 52, False)


def test_an_engine_that_does_not_start_fails_the_suite_with_its_last_words(repo):
    repo.env["MCP_LOCKSTEP_ENGINE"] = json.dumps([sys.executable, "-c", "exit('no ' + 'wheel')"])
    run = repo.run("typescript")
    assert run.failed
    assert "no wheel" in run.failure("loading the cases")


def test_a_server_of_the_other_era_fails(repo):
    repo.server["command"].append("--legacy-only")
    assert "did not start in the modern era" in repo.run("typescript").failure("contract")


def test_a_server_that_crashes_shows_its_stderr(repo):
    repo.server["command"].append("--crash")
    assert "no database" in repo.run("typescript").failure("contract")


@both
def test_memory_is_fresh_for_each_case_by_default(repo, suite):
    del repo.server["restart"]
    repo.config["eras"] = ["legacy"]
    repo.cases = json.dumps(
        [{"tool": "add", "arguments": {"text": "x"}, "expect": {"text": "Added note 1"}}] * 2
    )
    run = repo.run(suite)
    assert (run.failed, len(run.tests)) == (False, 3)


@both
def test_a_secret_passed_to_the_server_is_masked(repo, suite, monkeypatch):
    secret = "-".join(["made", "up", "9f3k2m7q"])
    monkeypatch.setenv("NOTES_TOKEN", secret)
    repo.server["env"]["TOKEN"] = "${NOTES_TOKEN}"
    leak = "x" * 390 + secret  # Across the place where a long value is cut.
    repo.cases = json.dumps(
        {"files": {"leak": leak}, "tool": "read", "arguments": {"file": "leak"}, "expect": {"text": ""}}
    )
    assert "x***" in repo.run(suite).failure("read")


LOW_LEVEL_SERVER = """
from contextlib import asynccontextmanager
from mcp.server import Server
from mcp_types import CallToolResult, ListToolsResult, TextContent, Tool
from notes import TOOLS

@asynccontextmanager
async def lifespan(server):
    yield "started"

async def list_tools(context, params):
    return ListToolsResult(tools=[Tool(name=name, input_schema={"type": "object"}) for name in TOOLS])

async def call_tool(context, params):
    return CallToolResult(content=[TextContent(text=context.lifespan_context)])

def create_server():
    return Server("notes", lifespan=lifespan, on_list_tools=list_tools, on_call_tool=call_tool)

def test_nothing_returned(lockstep):
    lockstep.check_contract(lambda: None)
"""


def test_the_python_suite_takes_a_low_level_server_and_names_what_is_no_server(repo):
    repo.files["test_notes.py"] = PYTHON_TESTS + LOW_LEVEL_SERVER
    repo.config["eras"] = ["legacy", "modern"]
    del repo.contract["prompts"]
    repo.cases = "{tool: echo, expect: {text: started}}"
    failures = {name: failure for name, failure in repo.run("python").tests if failure}
    assert failures.keys() == {"test_nothing_returned[legacy]", "test_nothing_returned[modern]"}
    assert all("returned NoneType; it must return" in failure for failure in failures.values())
