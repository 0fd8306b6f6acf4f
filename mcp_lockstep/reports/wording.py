"""What the formats for people share: findings grouped by cause, and the words for them and for a verdict."""

import json
import os
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Final

from mcp_lockstep.findings import LEVELS, NO_WITNESS, Finding, Report
from mcp_lockstep.reports.sanitizing import printable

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


_MOST_NAMES: Final = 12
_NAMES_WIDTH: Final = 90
_HEADLINE_CHARACTERS: Final = 160
_MOST_CHARACTERS: Final = 4000
_MOST_CASE_LINES: Final = 16


def seen_in(findings: Iterable[Finding]) -> str:
    """`python, typescript: legacy, modern`, or one such part for each set of servers with the same runs."""
    runs: dict[str, dict[str, None]] = {}
    for finding in findings:
        run = " ".join(
            filter(None, (finding.era, finding.transport, finding.identity and f"as {finding.identity}"))
        )
        runs.setdefault(finding.server or "", {})[run] = None
    servers: dict[str, list[str]] = {}
    for server, own in runs.items():
        servers.setdefault(_listed(own), []).append(server)
    return "; ".join(_listed((_listed(names), own), ": ") for own, names in servers.items())


def subject(finding: Finding) -> str:
    """`tool git_add, input files`"""
    owners = (
        f"{kind} {name}"
        for kind in ("case", "tool", "prompt", "resource")
        if (name := getattr(finding, kind))
    )
    return _listed((*owners, _listed((finding.side, finding.path), " ")))


def headline(finding: Finding) -> str:
    """The finding in one short line, ahead of the report."""
    where = _listed((finding.server, subject(finding)))
    said = textwrap.shorten(finding.message.partition("\n")[0], _HEADLINE_CHARACTERS, placeholder="...")
    return printable(_listed((f"{finding.level} {finding.rule}", where, said), ": "))


def location(finding: Finding) -> str:
    return f"{finding.file}:{finding.line}" if finding.file and finding.line else finding.file or ""


def witness(finding: Finding) -> str:
    return "" if finding.witness is NO_WITNESS else json.dumps(finding.witness, ensure_ascii=False)


def details(finding: Finding) -> list[tuple[str, str]]:
    """The witness, the evidence and the like, each with its label and cut to a length that can be read."""
    labelled = (
        ("witness", witness(finding)),
        ("evidence", _end_of_case(finding.evidence or "") if finding.digest else finding.evidence),
        ("logged meanwhile", finding.log),
        ("the upstream received", finding.upstream),
        ("rerun", finding.rerun),
    )
    return [(label, printable(shortened(text.rstrip()))) for label, text in labelled if text]


def _end_of_case(text: str) -> str:
    """The case that proves a difference of behaviour ends with the call that shows it."""
    lines = text.rstrip().split("\n")
    if len(lines) <= _MOST_CASE_LINES:
        return text
    shown = lines[1 - _MOST_CASE_LINES :]
    omitted = f"# {len(lines) - len(shown)} lines come first; --save FOLDER writes the whole case"
    return "\n".join([omitted, *shown])


def explanation(finding: Finding) -> str:
    """A finding's message and details as one text, for the formats that have no layout."""
    message = printable(shortened(finding.message))
    return "\n".join([message, *(f"{label}: {text}" for label, text in details(finding))])


def more_like_it(alike: tuple[Finding, ...]) -> str:
    if cases := list(dict.fromkeys(finding.case for finding in alike if finding.case and finding.rerun)):
        count = "1 more case fails" if len(cases) == 1 else f"{len(cases)} more cases fail"
        return f"{count} with it: {some_names(cases)}"
    names = list(dict.fromkeys(filter(None, (f.tool or f.prompt or f.resource or f.case for f in alike))))
    where = f", in {_listed(names[:_MOST_NAMES])}{', ...' * (len(names) > _MOST_NAMES)}" if names else ""
    return f"and {len(alike)} more like it{where} (--format json lists each)"


def some_names(names: Sequence[str]) -> str:
    """As many of the names as fit on a line."""
    count = 1
    while count < len(names) and len("; ".join(names[: count + 1])) <= _NAMES_WIDTH:
        count += 1
    return "; ".join([*names[:count], *["..."] * (count < len(names))])


def verdict(report: Report) -> str:
    """`failed (1 breaking, 2 warnings)`, or `passed: 9 of 10 tools`"""
    findings = (entry.finding for entry in entries(report.findings))
    counts = Counter("approved" if finding.approved else finding.level for finding in findings)
    tally = _listed(
        f"{count} {level}{'s' * (count > 1 and level in ('error', 'warning'))}"
        for level, count in counts.items()
    )
    if report.data.get("interrupted"):
        return f"interrupted ({tally or 'no findings'} so far)"
    if report.reach and not report.failed:
        return f"passed: {report.reach}" + (f" ({tally})" if tally else "")
    return f"{'failed' if report.failed else 'passed'} ({tally or 'no findings'})"


def shortened(text: str) -> str:
    extra = len(text) - _MOST_CHARACTERS
    return f"{text[:_MOST_CHARACTERS]}... ({extra:,} more characters in --format json)" if extra > 0 else text


def one_line(text: str) -> str:
    return printable(shortened(text).replace("\n", "\\n"))


def _listed(words: Iterable[str | None], separator: str = ", ") -> str:
    return separator.join(filter(None, words))


def typed_program() -> str:
    """The program's name as the user types it. In a generated repo, that is the test script."""
    return os.environ.get("MCP_LOCKSTEP_COMMAND") or "mcp-lockstep"
