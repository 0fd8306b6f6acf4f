"""Grouping findings by their cause, for every format and for the summary of test.sh."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final

from mcp_lockstep.findings import LEVELS, Finding, Report

# By rule, the messages that the Python or TypeScript SDK brings about. Any other is the server's own doing.
_SDK_MESSAGES: Final = {
    "unknown-tool": r"answered with (a tool error|error -32603 .*Unknown tool)",
    "unexpected-error-code": r"on an unknown method .* error -32602 \"Invalid request parameters"
    r"|of an unknown (prompt|resource) the server answered with error (0|-32603) ",
    "metadata-checked-once": "",
    "undeclared-notification": "^notifications/message ",
    "arguments-required": "",
}


def is_sdk_default(finding: Finding) -> bool:
    return (
        finding.rule in _SDK_MESSAGES and re.search(_SDK_MESSAGES[finding.rule], finding.message) is not None
    )


WARNINGS_SHOWN: Final = 3


@dataclass(frozen=True)
class MergedFinding:
    """A finding, with every server and era in which it came up."""

    same: tuple[Finding, ...]
    alike: tuple[Finding, ...] = ()
    """Findings that are only counted: more warnings of the rule, or cases that fail for the same reason."""
    sdk_defaults: bool = False
    """The entry stands for all the warnings that an SDK's defaults bring about."""

    @property
    def finding(self) -> Finding:
        if self.sdk_defaults:
            rules = ", ".join(dict.fromkeys(finding.rule for finding in self.same))
            return Finding(rules, "warning", "defaults of the official SDKs; `check --verbose` shows each")
        return self.same[0]

    @property
    def findings(self) -> tuple[Finding, ...]:
        return (*self.same, *self.alike)

    @property
    def servers(self) -> set[str | None]:
        return {finding.server for finding in self.same}


def entries(findings: Iterable[Finding]) -> list[MergedFinding]:
    """An entry for each cause, the most severe first, and otherwise in the order found."""
    causes: dict[object, list[Finding]] = {}
    known: dict[object, object] = {}
    for finding in findings:
        bare = replace(finding, server=None, era=None, transport=None, identity=None, evidence=None)
        key: object = (bare, repr(finding.witness))
        # An identity has a contract file of its own, in which the same change has another place.
        first = known.setdefault((replace(bare, file=None, line=None), repr(finding.witness)), key)
        key = first if finding.identity and not finding.case else key
        if finding.level in ("error", "warning") and finding.server:
            # A server may word the same fault differently in each era, or on each transport.
            first = known.setdefault((replace(bare, message=""), finding.server), key)
            if key not in causes and _run(finding) not in map(_run, causes.get(first, ())):
                key = first
        causes.setdefault(key, []).append(finding)
    merged = (MergedFinding(tuple(same)) for same in causes.values())
    return sorted(merged, key=lambda entry: LEVELS.index(entry.finding.level))


def _run(finding: Finding) -> tuple[str | None, ...]:
    return finding.server, finding.era, finding.transport, finding.identity


def grouped_entries(report: Report) -> list[MergedFinding]:
    """The entries, with those that would only repeat an earlier one folded into it."""
    if report.verbose:
        return entries(report.findings)
    failures: list[MergedFinding] = []
    warnings: dict[str, list[MergedFinding]] = {}
    defaults: list[Finding] = []
    for entry in entries(report.findings):
        if entry.finding.level != "warning" or "warning" in report.failing:
            failures.append(entry)
        elif is_sdk_default(entry.finding):
            defaults += entry.same
        else:
            warnings.setdefault(entry.finding.rule, []).append(entry)
    shown = _with_cases_folded(failures)
    for first, *others in warnings.values():
        if len(others) < WARNINGS_SHOWN:
            shown += [first, *others]
        else:
            shown.append(replace(first, alike=tuple(entry.finding for entry in others)))
    shown += [MergedFinding(tuple(defaults), sdk_defaults=True)] if defaults else []
    return sorted(shown, key=lambda entry: LEVELS.index(entry.finding.level))


def _with_cases_folded(failures: Sequence[MergedFinding]) -> list[MergedFinding]:
    """A failed case goes under a break of the tool that it calls, or under a case that fails alike."""
    shown: list[tuple[MergedFinding, list[Finding]]] = []
    roots: dict[object, list[tuple[MergedFinding, list[Finding]]]] = {}
    for entry in failures:
        finding = entry.finding
        called = (finding.tool, finding.prompt, finding.resource)
        signs = [(called, sign) for sign in _failure_signs(finding)]
        earlier = (root for sign in ((called, "breaking"), *signs) for root in roots.get(sign, ()))
        root = next((candidate for candidate in earlier if entry.servers <= candidate[0].servers), None)
        if root and finding.rerun:
            root[1].extend(entry.same)
            continue
        shown.append((entry, []))
        for sign in [(called, "breaking")] if finding.level == "breaking" else signs:
            roots.setdefault(sign, []).append(shown[-1])
    return [replace(entry, alike=tuple(cases)) for entry, cases in shown]


def _failure_signs(finding: Finding) -> list[tuple[str, str]]:
    """How a case failed: the field or kind of answer that was wrong, and the exception in the log."""
    if not finding.rerun:
        return []
    logged = re.findall(r"(?m)^\S*(?:Error|Exception)\b.*", finding.log or "")[:1]
    return [(finding.rule, sign) for sign in (finding.message.partition(": ")[0], *logged)]
