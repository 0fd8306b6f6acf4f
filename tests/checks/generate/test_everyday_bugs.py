"""Each everyday bug is found with no case written, and a server with harmless habits gets no finding."""

import json
import sys
from pathlib import Path

import pytest
from outcomes import variant

from mcp_lockstep.rules import all_rules

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SCRIPT = Path(__file__).with_name("tasks_server.py")


@pytest.fixture
def check(lockstep):
    def run(words, *options, transport="stdio"):
        command = [sys.executable, SCRIPT.name, *words.split()]
        server = {"cwd": str(SCRIPT.parent), "env": {"STORE": "{scratch}/tasks.json"}}
        server |= {"command": command} if transport == "stdio" else {"http": {"command": command}}
        settings = {"eras": ["legacy"], "servers": {"tasks": server}, "limits": {"shutdown_seconds": 1}}
        Path("lockstep.yml").write_text(json.dumps(settings))
        return lockstep("check", "--format=json", *(options or ["--only=generate"]))

    return run


@pytest.mark.parametrize(
    ("habits", "bug", "rule", "tool"),
    [
        ("", "dollars", "text-not-kept", "get_task"),
        variant("", "regex-search", "text-not-kept", "search_tasks"),
        ("", "zero-is-default", "falsy-value-lost", "get_task"),
        variant("", "ignores-false", "falsy-value-lost", "get_task"),
        variant("", "ignores-empty", "falsy-value-lost", "get_task"),
        ("", "no-lock", "write-lost", None),
        ("", "cached", "read-stale", "list_tasks"),
        ("", "lists-numbers", "listed-record-unknown", "get_task"),
        ("", "ignores-size", "pages-wrong", "list_tasks"),
        variant("", "skips-a-page", "pages-wrong", "list_tasks"),
        variant("prose", "ignores-page", "pages-wrong", "list_tasks"),
        variant("cursors", "cursor-skips", "pages-wrong", "list_tasks"),
        ("", "no-rollback", "failure-lingers", None),
        ("", "broken-prompt", "listed-but-broken", None),
        ("", "default-streams", "setting-breaks-call", None),
        variant("", "default-encoding", "setting-breaks-call", None),
        variant("", "local-days", "setting-breaks-call", "weekday"),
    ],
)
def test_a_bug_is_an_error_whose_case_fails_until_it_is_fixed(check, habits, bug, rule, tool):
    run = check(f"{habits} {bug}")

    errors = [finding for finding in run.findings if finding["level"] == "error"]
    assert {finding["rule"] for finding in errors} == {rule}, run.findings
    assert tool in (None, *(finding.get("tool") for finding in errors))
    Path("case.yml").write_text(errors[0]["evidence"], "utf-8")
    codes = [check(words, "--only=cases", "--cases=case.yml").code for words in (f"{habits} {bug}", habits)]
    assert codes == [1, 0], errors[0]["evidence"]


@pytest.mark.parametrize(
    ("bug", "transport", "rule"),
    [
        ("relative-file", "stdio", "setting-breaks-call"),
        ("follows-zone", "stdio", "setting-changes-answer"),
        ("creates-once", "stdio", "session-disturbed"),
        ("slow-get dies-on-cancel", "stdio", "cancellation-fatal"),
        ("child", "stdio", "orphaned-process"),
        ("spins", "stdio", "busy-while-idle"),
        ("closes-shared", "http", "session-disturbed"),
        ("leaks", "http", "session-memory-leak"),
    ],
)
def test_a_bug_that_no_case_can_show_is_found(check, bug, transport, rule):
    run = check(bug, transport=transport)

    assert set(run.rules) == {rule}, run.out
    assert run.code == (all_rules()[rule].level == "error")


@pytest.mark.parametrize(
    ("habits", "transport"),
    [
        ("slugs clamps cursors clock", "stdio"),
        ("escapes omits-empty prose dice", "stdio"),
        ("advises", "stdio"),
        ("slow", "http"),
        variant("slow-get", "stdio"),
    ],
)
def test_a_server_that_cleans_on_purpose_or_varies_gets_no_finding(check, habits, transport):
    run = check(habits, transport=transport)

    assert (run.code, run.findings) == (0, [])


@pytest.mark.parametrize(
    ("habit", "code", "rules"),
    [
        ("formulas", 0, {"handler-raised"}),
        variant("ascii-formulas", 1, {"non-ascii-broken"}),
        variant("plans-one", 0, set()),
    ],
)
def test_a_refusal_of_made_up_text_is_an_error_only_if_other_odd_text_works(check, habit, code, rules):
    run = check(habit)

    assert (run.code, set(run.rules)) == (code, rules)
