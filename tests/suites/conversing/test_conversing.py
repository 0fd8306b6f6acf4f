"""One file of cases serves every runner, era and transport, on servers of both SDKs."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest
from driver.library import cases
from suites.notes_repo import PYTHON_TESTS, ROOT

from mcp_lockstep.checks.cases import play, profile_for
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.contract.contract_files import contract_from_lists
from mcp_lockstep.driver.caller import calling

HERE = Path(__file__).parent
PASSING, FAILING = ((HERE / f"{name}.yml").read_text() for name in ("passing", "failing"))
FAILURES = {
    "an extra question": 'the server asked for sampling, which `asks` does not expect: {"',
    "another question": 'message: expected "Your age?", got "Your name?"',
    "a missing question": "the server did not ask for elicitation",
    "endless rounds": "10 rounds",
    "another completion": "completion.values",
    "a tool that never appeared": "lists no tool 'secret'",
    "text that is no JSON": "is not text that holds JSON",
}
ENV = {"NOTES": "{scratch}"}
eras = pytest.mark.parametrize("era", ["legacy", "modern"])


@pytest.fixture
def typescript(tmp_path, node_on_path):
    shutil.copy(HERE / "talker.mjs", tmp_path)
    (tmp_path / "node_modules").symlink_to(ROOT / "typescript/node_modules")
    return Server("talker", (shutil.which("node", path=node_on_path), "talker.mjs"), tmp_path, ENV)


def played(server, era, text, transport="stdio"):
    """The messages of each case that applies, by its name."""
    found = {}
    with calling(server, era, contract_from_lists({}), Config(), transport) as caller:
        for case in (each for each in cases(text) if each.scope.covers(server.name, era)):
            caller.freshen(case.files, persona=profile_for(case))
            found[case.name] = [each.message for each in play(caller, case, settle=5 * (text == PASSING))]
    return found


@eras
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_raw_client_converses_with_the_python_sdk(era, transport):
    command = (sys.executable, "talker.py")
    server = Server("talker", command, HERE, ENV, http=Http(command, {"PORT": "{port}"}))
    assert list(played(server, era, PASSING, transport).values()) == [[]] * (1 + (era == "modern"))


@eras
def test_the_raw_client_converses_with_the_typescript_sdk(typescript, era):
    assert list(played(typescript, era, PASSING).values()) == [[]] * (1 + (era == "modern"))
    found = played(typescript, era, FAILING)
    assert len(found) == {"legacy": 3, "modern": 5}[era]
    for name, (message,) in found.items():
        assert FAILURES[name] in message


def test_a_file_or_notification_that_never_comes_fails_the_step(typescript):
    step = "- {{name: {0}, tool: write, arguments: {{text: '[]'}}, observe: {{{0}: {1}}}}}\n"
    text = step.format("files", "{note.json: {json: {length: 1}}}")
    text += step.format("notifications", "{contains: {method: notifications/resources/updated}}")
    found = played(typescript, "modern", text)
    assert found["files"][0].startswith("observe.files")
    assert found["notifications"][0].startswith("observe.notifications"), "nothing was subscribed to"


@pytest.mark.parametrize("suite", ["python", "typescript"])
def test_both_suites_converse_in_both_eras(repo, suite):
    repo.config["eras"] = ["legacy", "modern"]
    repo.cases = PASSING + FAILING
    repo.server |= {"command": ["node", "talker.mjs"]}
    repo.files = {name: (HERE / name).read_text() for name in ("talker.py", "talker.mjs")}
    repo.files["test_notes.py"] = PYTHON_TESTS.replace("from notes", "from talker")
    run = repo.run(suite)
    assert [failure for test, failure in run.tests if re.search("whole conv|heard once", test)] == [None] * 3
    for name, message in FAILURES.items():
        failures = [failure for test, failure in run.tests if name in test]
        assert failures
        assert all(message in (each or "") for each in failures), failures


OWN_TESTS = {
    "python": (
        "test_notes.py",
        """
import anyio
from mcp_types import ListRootsResult, Root
from talker import create_server

def test_own(lockstep):
    async def roots(context):
        return ListRootsResult(roots=[Root(uri="file:///own")])

    async def run():
        async with lockstep.connect(create_server, list_roots_callback=roots) as client:
            assert (await client.call_tool("where", {})).content[0].text == "file:///own"

    anyio.run(run)
""",
    ),
    "typescript": (
        "notes.test.mjs",
        f"""
import assert from "node:assert/strict";
import {{ testWithClient }} from "{(ROOT / "typescript/lockstep/index.ts").as_uri()}";
testWithClient("own", async (client) => {{
  client.setRequestHandler("roots/list", () => ({{ roots: [{{ uri: "file:///own" }}] }}));
  assert.equal((await client.callTool({{ name: "where", arguments: {{}} }})).content[0].text, "file:///own");
}}, {{ project: import.meta.dirname, capabilities: {{ roots: {{}} }} }});
""",
    ),
}


@pytest.mark.parametrize("suite", OWN_TESTS)
def test_a_test_of_your_own_gives_the_client_its_options(repo, suite):
    repo.config["eras"] = ["legacy", "modern"]
    repo.server |= {"command": ["node", "talker.mjs"]}
    repo.files = {name: (HERE / name).read_text() for name in ("talker.py", "talker.mjs")}
    repo.files |= dict([OWN_TESTS[suite]])
    run = repo.run(suite)
    assert (run.output, len(run.tests)) == ("", 2)


def test_the_inspector_names_the_cases_that_it_leaves(repo):
    asked = {"asks": [{"roots": {}, "answer": {"roots": []}}], "name": "asks for roots"}
    repo.cases = json.dumps([{"tool": "echo", "tags": ["smoke"], **more} for more in ({}, asked)])
    run = repo.run("inspector", "-k", "test_smoke")
    assert (run.failed, len(run.tests)) == (False, 1)
    assert "asks for roots" in run.printed
