"""The `conformance`, `proxy` and `smoke` sessions, for servers that are reached over HTTP."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import Any

from mcp_lockstep.config import Config
from mcp_lockstep.findings import Finding, Level, Status, SuiteResult
from mcp_lockstep.reports import wording
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.reports.wording import entries


class NotTried(Exception):
    """The check, or the rest of it, cannot be made with this file and server. The text says what it needs."""


def run_check(name: str, check: Callable[[], Iterable[Finding]], config: Config, **where: Any) -> SuiteResult:
    findings: list[Finding] = []
    try:
        for finding in check():
            findings.append(replace(finding, transport="http", **where))
    except NotTried as reason:
        if not findings:
            return SuiteResult(name, Status.NOT_APPLICABLE, str(reason))
    return result_of_findings(name, findings, config)


def result_of_findings(
    name: str, findings: Iterable[Finding], config: Config, failing: Collection[Level] = ("breaking", "error")
) -> SuiteResult:
    """The findings as one result, under the waivers and levels of lockstep.yml."""
    standing, notes = apply_policy(findings, config)
    failed = any(finding.level in failing for finding in standing)
    status = Status.FAILED if failed else Status.WARNING if standing else Status.PASSED
    lines = [_line(entry.finding) for entry in entries(standing)]
    return SuiteResult(name, status, "\n".join([*lines, *notes]))


def _line(finding: Finding) -> str:
    parts = (wording.subject(finding) or wording.location(finding), wording.explanation(finding))
    return ": ".join(filter(None, (f"{finding.level} {finding.rule}", *parts)))
