import io
import json

import pytest

from mcp_lockstep.config import load_config
from mcp_lockstep.errors import ServerError
from mcp_lockstep.findings import TEST_FAILED, Finding, Report, Status, Suite, SuiteResult
from mcp_lockstep.gate import summary
from mcp_lockstep.gate.plan import PlannedCell, SessionTraits
from mcp_lockstep.gate.summary import CellOutcome, Progress, conclude
from mcp_lockstep.reports import GATE_FILE_VARIABLE, emit, emit_suites, print_error, told_report
from mcp_lockstep.secrets.ci import missing_secrets_hint


def ran(session, passed=True, output="its own words\nnox > The end.", symptoms=(), **traits):
    return CellOutcome(
        PlannedCell(session, session, traits=SessionTraits(**traits)), passed, 1, output, symptoms
    )


@pytest.mark.parametrize(
    ("outcome", "base"),
    [
        (
            ran("a", output="Base: a server said this", symptoms=(Report("", base="Base: main."),)),
            "Base: main.",
        ),
        (ran("a", output="Base: a server said this", reads=["base"]), "Base: none. The `a` session stopped"),
        (ran("a"), "Base: none. The `contract` session, which compares with it, was not part"),
    ],
)
def test_the_base_is_named_under_the_grid(capsys, outcome, base):
    conclude([outcome], [], verbose=False)
    assert capsys.readouterr().out.split("\n\n")[1].startswith(base)


def test_a_run_that_checked_nothing_says_so(capsys):
    assert conclude([CellOutcome(PlannedCell("format", "format"), True, 1, "")], [], verbose=False) == 0
    assert capsys.readouterr().out.endswith("No check ran\n")
    assert conclude([], ["tests"], verbose=False) == 0
    assert "\nNothing ran" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("outcome", "verdict"),
    [
        (ran("a"), "ok"),
        (ran("a", output="warning that a server printed"), "ok"),
        (ran("a", symptoms=(Report("", (Finding("slow-start", "warning", ""),)),)), "warn"),
        (ran("a", symptoms=(Report("", left_out=("A case.",)),)), "ok*"),
        (ran("a", symptoms=(Report("", (Finding("tool-added", "compatible", ""),)),)), "ok"),
        (ran("a", symptoms=(Report("", (Finding(TEST_FAILED, "error", ""),)),)), "ok"),
        (ran("a", passed=False), "FAIL"),
    ],
)
def test_a_cell_has_the_verdict_of_the_worst_that_it_met(outcome, verdict):
    assert outcome.verdict.split()[0] == verdict


@pytest.mark.parametrize(
    ("outcome", "variable", "verbose", "shown"),
    [
        (ran("a"), "CI", False, False),
        (ran("a"), None, True, True),
        (ran("a", shows_output=True), None, False, True),
        (ran("a", passed=False), None, False, False),
        (ran("a", passed=False), "CI", False, True),
        (ran("a", passed=False), "GITHUB_ACTIONS", False, True),
    ],
)
def test_a_cells_whole_output_is_shown_only_where_it_is_needed(
    capsys, monkeypatch, outcome, variable, verbose, shown
):
    if variable:
        monkeypatch.setenv(variable, "true")
    assert conclude([outcome], [], verbose=verbose) == (not outcome.passed)
    assert ("\n--- " in capsys.readouterr().out) == shown


def test_a_session_is_rerun_by_its_name_only_if_all_its_cells_failed(capsys):
    outcomes = [
        CellOutcome(PlannedCell(f"{name}(era='{era}')", name, era=era), (name, era) == ("b", "legacy"), 1, "")
        for name in "ab"
        for era in ("legacy", "modern")
    ]
    conclude(outcomes, [], verbose=False, whole="ab")
    assert capsys.readouterr().out.endswith("""  bash test.sh a "b(era='modern')"\n""")


@pytest.fixture
def symptoms_of(tmp_path, monkeypatch):
    """What the gate learns from a command that ends with a report."""

    def learn(report):
        monkeypatch.setenv(GATE_FILE_VARIABLE, str(tmp_path / "told.json"))
        emit(report, "text", stream=io.StringIO())
        return (told_report(tmp_path / "told.json"),)

    return learn


def test_a_deployment_session_tells_the_gate_what_failed_and_warned(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv(GATE_FILE_VARIABLE, str(tmp_path / "told.json"))
    results = [SuiteResult(status.name.lower(), status, "why") for status in Status]
    assert emit_suites([Suite("notes, legacy era", results)], None) == 1
    capsys.readouterr()
    conclude([ran("proxy", passed=False, symptoms=(told_report(tmp_path / "told.json"),))], [], verbose=False)
    assert (
        "error  test failed\n  notes, legacy era\n  why\n  cells: proxy\n\n"
        "warning warning\n  notes, legacy era\n  why\n\n"
    ) in capsys.readouterr().out


def test_an_error_tells_the_gate_its_server(tmp_path, monkeypatch):
    monkeypatch.setenv(GATE_FILE_VARIABLE, str(tmp_path / "told.json"))
    print_error(ServerError("it did not start", server="notes"), "text")
    assert [finding.server for finding in told_report(tmp_path / "told.json").findings] == ["notes"]


def test_a_pass_says_what_it_reached_accepted_and_left_out(capsys, symptoms_of):
    accepted = Finding("change-approved", "review", "differs", tool="search", approved="fix")
    reach = {"reach": {"tools": 10, "tools_reached": 9}}
    symptoms = symptoms_of(
        Report("", (accepted,), frozenset({"review"}), data=reach, left_out=("No case calls x.",))
    )
    assert conclude([ran("a", symptoms=symptoms), ran("b", symptoms=symptoms)], [], verbose=False) == 0
    assert capsys.readouterr().out.endswith(
        "Accepted differences: search (fix)\n\n"
        "* Left out:\n  a, b: No case calls x.\n\nAll checks passed: 9 of 10 tools\n"
    )


def test_the_command_that_accepts_a_difference_is_shown_once_and_whole(capsys, symptoms_of):
    advice = f"To accept it: mcp-lockstep approve --as fix --finding {'x' * 900}"
    findings = tuple(Finding("tool-removed", "breaking", f"{n} is gone", tool=str(n)) for n in range(40))
    symptoms = symptoms_of(Report("", findings, accept=(advice,)))
    conclude([ran(name, passed=False, symptoms=symptoms) for name in "ab"], [], verbose=False)
    assert capsys.readouterr().out.count(advice) == 1


@pytest.mark.parametrize(
    ("actor", "head", "value", "hint"),
    [
        ("dependabot[bot]", {"full_name": "us/server"}, "", "only Dependabot's own secrets"),
        ("someone", {"full_name": "them/server"}, "", "A pull request from a fork"),
        ("someone", None, "", "A pull request from a fork"),
        ("someone", {"full_name": "them/server"}, "set", None),
        ("someone", {"full_name": "us/server"}, "", "Add API_KEY under Settings"),
    ],
)
def test_a_failed_run_without_secrets_names_that_cause(
    tmp_path, monkeypatch, capsys, actor, head, value, hint
):
    (tmp_path / "lockstep.yml").write_text("servers: {a: {command: [a], env: {KEY: '${API_KEY}'}}}")
    request = {"head": {"repo": head}, "base": {"repo": {"full_name": "us/server"}}}
    (tmp_path / "event.json").write_text(json.dumps({"pull_request": request}))
    monkeypatch.setenv("GITHUB_EVENT_PATH", str(tmp_path / "event.json"))
    monkeypatch.setenv("GITHUB_ACTOR", actor)
    monkeypatch.setenv("API_KEY", value)
    found = missing_secrets_hint(load_config(tmp_path / "lockstep.yml"))
    conclude([ran("a", passed=False)], [], verbose=False, hint=found)
    output = capsys.readouterr().out
    assert ("API_KEY has no value in this run" in output) == bool(hint)
    assert (hint or "") in output


def test_the_first_failure_is_shown_before_the_other_cells_end(capsys):
    with Progress(3) as progress:
        for name in ("first", "second"):
            report = Report("", (Finding("call-crashed", "error", f"the {name}\nof its lines", tool="add"),))
            progress.finished(ran(name, passed=False, symptoms=(report,)))
    found = [line for line in capsys.readouterr().out.splitlines() if "[found]" in line]
    assert found == ["[found] error call-crashed: tool add: the first"]


def test_a_log_is_told_what_runs_only_after_a_silence(capsys, monkeypatch):
    for seconds, printed in ((60, ""), (0, "[running] lint | compare: 5 of 9 calls\n")):
        monkeypatch.setattr(summary, "PROGRESS_SECONDS", seconds)
        Progress(2).show(["lint", "compare: 5 of 9 calls"])
        assert capsys.readouterr().out == printed
