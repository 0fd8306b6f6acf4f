"""Symptoms of one mistake become one cause, and those of two mistakes stay apart."""

import pytest

from mcp_lockstep.findings import NO_START, OUTLINE_DIFFERS, OUTPUT, SUITE_CASE_FAILED, TEST_FAILED, Finding
from mcp_lockstep.gate.causes import CellFinding, causes_of, digest_lines
from mcp_lockstep.gate.plan import PlannedCell

CELL = PlannedCell("transport", "transport")


def found(rule, level="error", tool="search", message="it differs", server="python", fails=True, **more):
    return CellFinding(CELL, Finding(rule, level, message, server, tool=tool, **more), fails)


def headlines(*symptoms):
    return [line for line in told(*symptoms).splitlines() if line and not line.startswith(" ")]


def told(*symptoms):
    return "\n".join(digest_lines(causes_of(symptoms), [CELL]))


NOW_FAILS = found("call-now-fails", "breaking")
CRASH = found(NO_START, tool=None, message='File "search.py", line 3\nSyntaxError: expected a colon')


def test_a_break_in_behaviour_shows_the_traceback_of_a_case_that_fails_with_it():
    case = found("case-failed", "error", case="finds", rerun="again", log="IndexError: 99")
    assert len(headlines(case, NOW_FAILS)) == 1
    assert "logged meanwhile: IndexError: 99" in told(case, NOW_FAILS)


@pytest.mark.parametrize(("tool", "count"), [("search", 1), ("save", 2)])
def test_a_break_in_behaviour_explains_warnings_about_its_own_tool(tool, count):
    assert len(headlines(NOW_FAILS, found("result-changed", "review", tool, fails=False))) == count


@pytest.mark.parametrize(("tool", "count"), [("search", 1), ("save", 2)])
def test_a_changed_answer_explains_the_failed_cases_of_its_own_tool(tool, count):
    case = found("case-failed", "error", tool, case="finds", rerun="again")
    assert len(headlines(case, found("result-changed", "review", "search"))) == count
    said = told(case, found("result-changed", "review", "search"))
    assert ("finds" in said, "have those cases expect the new answers" in said) == (True, count == 1)


@pytest.mark.parametrize(("side", "count"), [("input", 1), ("output", 2)])
def test_a_broken_argument_explains_why_no_call_entered_a_changed_function(side, count):
    unreached = found("change-not-reached", tool=None)
    assert len(headlines(unreached, found("argument-removed", "breaking", side=side))) == count


@pytest.mark.parametrize(("file", "count"), [("search.py", 1), ("save.py", 2)])
def test_a_crash_explains_what_a_linter_says_of_the_same_file(file, count):
    assert (
        len(
            headlines(found(OUTPUT, tool=None, server=None, case="lint", message=f"{file}:3 is wrong"), CRASH)
        )
        == count
    )


@pytest.mark.parametrize(("server", "count"), [("python", 1), ("typescript", 2)])
def test_a_crash_explains_the_failed_tests_of_that_server(server, count):
    assert len(headlines(found(TEST_FAILED, tool=None, server=server, case="test_search"), CRASH)) == count


@pytest.mark.parametrize(("tool", "count"), [("search", 1), ("save", 2)])
def test_a_tool_that_differs_from_the_contract_explains_its_own_cases(tool, count):
    outline = found(OUTLINE_DIFFERS, tool=None, shows_in=("search",))
    case = found(SUITE_CASE_FAILED, tool=tool, case="finds", message="a.yml:3: tool search\nwrong")
    assert len(headlines(case, outline)) == count


def test_a_test_that_fails_alike_on_two_servers_is_told_once():
    tests = [found(TEST_FAILED, tool=None, server=server, case="test_a") for server in "ab"]
    assert headlines(*tests) == ["error  test test_a  [a, b]"]


def test_a_fault_comes_with_its_fix_and_so_does_a_failed_case_of_any_suite():
    assert "\n  fix: Send logs and prints" in told(found("stdout-noise", "error", None))
    assert "\n  fix: Mend the server" in told(found("case-failed", "error", case="finds", rerun="again"))
    assert "\n  fix: Mend the server" in told(found(SUITE_CASE_FAILED, case="finds"))
