"""Symptoms of one mistake become one cause, and those of two mistakes stay apart."""

import pytest

from mcp_lockstep.findings import Finding
from mcp_lockstep.gate.causes import causes_of, digest_lines
from mcp_lockstep.gate.failures import Failure, FailureKind
from mcp_lockstep.gate.plan import PlannedCell

CELL = PlannedCell("transport", "transport")
PYTHON = frozenset({"python"})


def found(kind, rule, level, tool="search", **more):
    finding = Finding(rule=rule, level=level, message="it differs", tool=tool, server="python", **more)
    return Failure(kind, PYTHON, tool=tool, finding=finding)


def headlines(*symptoms):
    return [line for line in told(*symptoms).splitlines() if line and not line.startswith(" ")]


def told(*symptoms):
    return "\n".join(digest_lines(causes_of([(CELL, each) for each in symptoms]), [CELL]))


NOW_FAILS = found(FailureKind.CHANGE, "call-now-fails", "breaking")
NO_START = Failure(
    FailureKind.NO_START, PYTHON, text='File "search.py", line 3\nSyntaxError: expected a colon'
)


def test_a_break_in_behaviour_shows_the_traceback_of_a_case_that_fails_with_it():
    case = found(
        FailureKind.FINDING, "case-failed", "error", case="finds", rerun="again", log="IndexError: 99"
    )
    assert len(headlines(case, NOW_FAILS)) == 1
    assert "logged meanwhile: IndexError: 99" in told(case, NOW_FAILS)


@pytest.mark.parametrize(("tool", "count"), [("search", 1), ("save", 2)])
def test_a_break_in_behaviour_explains_warnings_about_its_own_tool(tool, count):
    assert len(headlines(NOW_FAILS, found(FailureKind.WARNING, "result-changed", "review", tool))) == count


@pytest.mark.parametrize(("file", "count"), [("search.py", 1), ("save.py", 2)])
def test_a_crash_explains_what_a_linter_says_of_the_same_file(file, count):
    assert (
        len(headlines(Failure(FailureKind.OUTPUT, title="lint", text=f"{file}:3 is wrong"), NO_START))
        == count
    )


@pytest.mark.parametrize(("server", "count"), [("python", 1), ("typescript", 2)])
def test_a_crash_explains_the_failed_tests_of_that_server(server, count):
    assert (
        len(headlines(Failure(FailureKind.TEST, frozenset({server}), "test_search", "failed"), NO_START))
        == count
    )


def test_a_fault_comes_with_its_fix_and_a_failed_case_without():
    assert "\n  fix: Send logs and prints" in told(found(FailureKind.FINDING, "stdout-noise", "error", None))
    assert "fix:" not in told(found(FailureKind.FINDING, "case-failed", "error", case="finds", rerun="again"))
