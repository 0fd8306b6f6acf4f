import json

import pytest

from mcp_lockstep.findings import Finding, Report, Status, Suite, SuiteResult
from mcp_lockstep.reports import GATE_FILE_VARIABLE, emit, emit_suites

FAULT = Finding("case-failed", "error", "It differs.")


@pytest.mark.parametrize("status", Status)
def test_suites_fail_on_any_one_failed_result(tmp_path, status):
    results = [SuiteResult("a", Status.PASSED), SuiteResult("b", status)]
    code = emit_suites([Suite("one", results[:1]), Suite("two", results)], tmp_path / "junit.xml")
    failed = status is Status.FAILED
    assert (code, "<failure" in (tmp_path / "junit.xml").read_text()) == (failed, failed)


def test_the_gate_is_told_the_findings(tmp_path, monkeypatch):
    monkeypatch.setenv(GATE_FILE_VARIABLE, str(tmp_path / "told.json"))
    assert emit(Report("check", (FAULT,)), "text") == 1
    assert json.loads((tmp_path / "told.json").read_text())["findings"] == [FAULT.as_json()]


def test_joined_reports_fail_if_either_does_and_keep_the_facts_of_both():
    passing = Report("check", data={"eras": ["legacy"], "cases": {"one": 1}})
    failing = Report("check", (FAULT,), data={"eras": ["legacy", "modern"], "cases": {"two": 2}})
    for joined in (passing.joined(failing), failing.joined(passing)):
        assert joined.failed
        assert joined.data == {"eras": ["legacy", "modern"], "cases": {"one": 1, "two": 2}}
