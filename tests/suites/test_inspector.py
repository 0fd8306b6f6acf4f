"""The Inspector checks go red for the right reasons. Each call starts the real CLI, so there are few."""

import json
import os
import shutil
import subprocess

import pytest
from suites.notes_repo import ROOT, TOOLS


def test_smoke_cases_tell_the_exits_apart(repo):
    verbatim = {"zip": "01234", "shell": "${UNSET} $(true)"}
    cases = {
        "refusal": {"tool": "refuse", "expect": {"isError": True}},
        "verbatim": {"tool": "echo", "arguments": verbatim, "expect": {"structuredContent": verbatim}},
        "prompt": {"prompt": "greet", "arguments": {"who": "1.0"}, "expect": {"text": "Hello, 1.0"}},
        "resource": {"resource": "note://1", "expect": {"text": "blank"}},
        "unlisted": {"tool": "refuze", "expect": {"isError": True}},
        "rejected": {"tool": "reject", "expect": {"isError": True}},
        "coded": {"tool": "reject", "expect": {"error": {"code": -32602}}},
    }
    tagged = [{"name": name, "tags": ["smoke"], **case} for name, case in cases.items()]
    repo.cases = json.dumps([*tagged, {"tool": "hang"}])
    run = repo.run("inspector", "-k", "test_smoke")
    assert len(run.tests) == len(cases)
    assert [run.failure(name) for name in ("refusal", "verbatim", "prompt", "resource")] == [None] * 4
    assert "exited with 5" in run.failure("unlisted")
    assert "tool_not_found" in run.failure("unlisted")
    assert "server_error" in run.failure("rejected")
    assert "take the smoke tag off" in run.failure("coded")


@pytest.mark.parametrize("era", ["legacy", "modern"])
def test_the_steps_of_a_case_share_a_server_and_the_next_case_gets_a_fresh_one(repo, era):
    repo.config["eras"], repo.server["restart"] = [era], True
    repo.cases = """
    - tags: [smoke]
      steps:
        - {tool: add, arguments: {text: milk}}
        - {resource: "note://1", expect: {text: milk}}
    - {resource: "note://1", tags: [smoke], expect: {text: blank}}
    """
    run = repo.run("inspector", "-k", "test_smoke")
    assert (run.output, len(run.tests)) == ("", 2)


@pytest.mark.skipif(os.name == "nt", reason="needs a shell")
@pytest.mark.parametrize(("restart", "starts"), [(False, 1), (True, 2)])
def test_the_checks_share_a_process_while_it_can_have_fresh_state(repo, restart, starts):
    repo.server |= {"restart": restart, "command": ["sh", "-c", "echo >>starts; exec node notes.mjs"]}
    repo.server["sandbox"] = False
    repo.cases = """
    - {tool: echo, tags: [smoke]}
    - {tool: read, arguments: {file: a.txt}, files: {a.txt: seeded}, tags: [smoke], expect: {text: seeded}}
    """
    run = repo.run("inspector", "-k", "not handshake")
    assert (run.output, len(run.tests)) == ("", 3)
    assert (repo.folder / "server/starts").read_text() == "\n" * starts


@pytest.mark.skipif(os.name == "nt", reason="needs a shell")
def test_each_call_is_a_process_of_the_published_bin_with_nothing_loaded_into_it(repo, tmp_path):
    spy, log = tmp_path / "node", tmp_path / "started"
    node = shutil.which("node", path=repo.path)
    spy.write_text(f'#!/bin/sh\necho "$NODE_OPTIONS|$1|$2" >> "{log}"\nexec "{node}" "$@"\n')
    spy.chmod(0o755)
    repo.path = f"{tmp_path}{os.pathsep}{repo.path}"
    repo.server["command"][0] = node
    run = repo.run("inspector")
    published = (ROOT / "inspector/node_modules/.bin/mcp-inspector").resolve()
    calls = [line.split("|") for line in log.read_text().splitlines() if "inspector" in line]
    calls = [(options, os.path.realpath(script), mode) for options, script, mode in calls]
    assert (run.output, calls) == ("", [("", str(published), "--cli")] * 3)


@pytest.mark.skipif(os.name == "nt", reason="needs a shell")
def test_a_failure_prints_a_command_that_repeats_the_call_and_holds_no_secret(repo, monkeypatch):
    monkeypatch.setenv("OUTER", "from-the-shell")
    repo.server["env"] |= {"PASSED_ON": "${OUTER}", "API_TOKEN": "q8Zr2LmX9vKp4TnW"}
    sent = {"words": "it's $(true) ${HOME}"}
    repo.cases = json.dumps({"tool": "echo", "arguments": sent, "tags": ["smoke"], "expect": {"text": "no"}})
    failure = repo.run("inspector", "-k", "test_smoke").failure("echo")
    pasted = failure.rpartition("outside the sandbox:\n")[2]
    assert [word for word in ("q8Zr2LmX9vKp4TnW", "from-the-shell", "__main__.py") if word in failure] == []
    npx = f'npx() {{ shift; node "{ROOT}/inspector/node_modules/.bin/mcp-inspector" "$@"; }}\n'
    env = {"PATH": repo.path, "HOME": str(repo.folder), "TMPDIR": str(repo.folder), "OUTER": "set"}
    env["MCP_INSPECTOR_SECRET_STORE"] = "memory"
    done = subprocess.run(["sh", "-c", npx + pasted], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, pasted + done.stderr
    assert json.loads(done.stdout)["structuredContent"] == sent


def test_a_server_that_dies_behind_the_relay_fails_the_case_with_its_last_words(repo):
    repo.server["command"] = ["sh", "-c", "echo out of luck >&2"]
    repo.cases = "{name: two, tags: [smoke], steps: [{tool: echo}, {tool: echo}]}"
    failure = repo.run("inspector", "-k", "test_smoke").failure("two")
    assert "exited with 1" in failure
    assert "out of luck" in failure.partition("To repeat it")[0]


def test_every_page_is_held_to_the_contract(repo):
    repo.contract["tools"] = TOOLS[:-1]
    run = repo.run("inspector", "-k", "strict")
    assert "tool hang: on the server, not in the contract" in run.failure("strict")


def test_an_unportable_schema_fails_the_strict_list(repo):
    repo.server["command"].append("--unportable")
    assert "exited with 6" in repo.run("inspector", "-k", "strict").failure("strict")


def test_an_unportable_schema_of_a_pinned_tool_fails_the_strict_list(repo):
    repo.server["command"].append("--unportable")
    repo.contract = {"tools": TOOLS[:1], "partial": True}
    assert "exited with 6" in repo.run("inspector", "-k", "strict").failure("strict")


def test_a_server_of_the_other_era_fails_the_handshake(repo):
    repo.config["eras"] = ["legacy", "modern"]
    repo.server["command"].append("--legacy-only")
    run = repo.run("inspector", "-k", "handshake")
    assert run.failure("legacy") is None
    assert "the wrong era" in run.failure("modern")


def test_a_silent_server_fails_within_the_timeout(repo):
    repo.config["timeout"] = 1
    repo.server["command"] = ["node", "-e", "setInterval(() => {}, 1000)"]
    failure = repo.run("inspector", "-k", "handshake").failure("handshake")
    assert "timed out" in failure or "no answer within" in failure


def test_a_repo_without_smoke_cases_is_warned_and_gets_one_call(repo):
    repo.cases = "[{tool: reject, expect: {error: {}}}, {tool: echo, expect: {text: other}}, {tool: hang}]"
    run = repo.run("inspector", "-k", "one_call")
    assert "--tool-name=echo" in run.failure("one_call")
    assert "cases.yml: no case with `tags: [smoke]` applies to typescript" in run.printed
