"""What the formats for people share: the words that describe a finding and a verdict."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Final

from mcp_lockstep.findings import NO_WITNESS, Finding, Report
from mcp_lockstep.reports.grouping import entries
from mcp_lockstep.reports.sanitizing import printable

_MOST_NAMES: Final = 12
_NAMES_WIDTH: Final = 90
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
