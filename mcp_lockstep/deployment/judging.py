"""Findings as a line of a session's results."""

from collections.abc import Collection, Iterable

from mcp_lockstep.config import Config
from mcp_lockstep.findings import Finding, Level
from mcp_lockstep.reports import wording
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.reports.suite_results import Status, SuiteResult


def result_of_findings(
    name: str, findings: Iterable[Finding], config: Config, failing: Collection[Level] = ("breaking", "error")
) -> SuiteResult:
    """The findings as one result, under the waivers and levels of lockstep.yml."""
    standing, notes = apply_policy(findings, config)
    failed = any(finding.level in failing for finding in standing)
    status = Status.FAILED if failed else Status.WARNING if standing else Status.PASSED
    lines = [_line(entry.finding) for entry in wording.entries(standing)]
    return SuiteResult(name, status, "\n".join([*lines, *notes]))


def _line(finding: Finding) -> str:
    parts = (wording.subject(finding) or wording.location(finding), wording.explanation(finding))
    return ": ".join(filter(None, (f"{finding.level} {finding.rule}", *parts)))
