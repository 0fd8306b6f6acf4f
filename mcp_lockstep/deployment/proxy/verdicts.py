"""What the session's checks share: how each becomes a result, and where in the file a finding points."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from mcp_lockstep.config import Config
from mcp_lockstep.deployment import result_of_findings
from mcp_lockstep.deployment.proxy.proxy_file import ProxyFile
from mcp_lockstep.findings import Finding, Status, SuiteResult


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


def place_in(file: ProxyFile, name: str, holding: str = "") -> dict[str, Any]:
    """A finding's place: the last directive of this name that holds the text, or else the file."""
    found = [
        directive
        for directive in file.find(name)
        if directive.file and holding.lower() in str(directive).lower()
    ]
    return {"file": found[-1].file, "line": found[-1].line} if found else {"file": file.name}
