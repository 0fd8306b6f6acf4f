"""What test.sh learns from each suite about a failed case and a difference from the contract."""

import pytest
from suites.notes_repo import TOOLS

from mcp_lockstep.findings import OUTLINE_DIFFERS, SUITE_CASE_FAILED, SUITE_FINDINGS_VARIABLE
from mcp_lockstep.gate.causes import JUnitFile, of_tests


@pytest.mark.parametrize("suite", ["python", "typescript"])
def test_a_suite_names_the_tools_that_its_failures_are_about(repo, tmp_path, suite):
    repo.env[SUITE_FINDINGS_VARIABLE] = str(noted := tmp_path / "findings.jsonl")
    repo.cases = "name: echoes\ntool: echo\nexpect: {isError: true}"
    add, echo, *others = TOOLS
    stricter = {**add, "inputSchema": {"type": "object", "required": ["text"]}}
    repo.contract["tools"] = [stricter, {**echo, "description": "Only words."}, *others]
    repo.run(suite)
    found = {own.rule: own for own in of_tests(JUnitFile(repo.folder / "junit.xml"), noted, [suite]).findings}
    assert found.keys() == {OUTLINE_DIFFERS, SUITE_CASE_FAILED}
    assert found[OUTLINE_DIFFERS].shows_in == ["add"]
    assert (found[SUITE_CASE_FAILED].case, found[SUITE_CASE_FAILED].tool) == ("echoes", "echo")
