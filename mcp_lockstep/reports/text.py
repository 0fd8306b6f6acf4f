"""The report for a terminal or a log."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from textwrap import indent, wrap
from typing import Final

from mcp_lockstep.findings import Report
from mcp_lockstep.reports import wording
from mcp_lockstep.reports.inert import printable
from mcp_lockstep.reports.suite_results import Status, Suite, SuiteResult
from mcp_lockstep.reports.wording import MergedFinding, one_line

_WIDTH: Final = 110
_LABEL_WIDTH: Final = 17
_STYLES: Final = {
    "breaking": "1;31",
    "error": "1;31",
    "review": "1;33",
    "warning": "33",
    "compatible": "32",
    "failed": "1;31",
    "passed": "1;32",
    "rule": "1",
    "aside": "2",
}


def render_text(report: Report, colour: bool = False) -> str:
    blocks = ["\n".join(entry_lines(entry, colour)) for entry in wording.grouped_entries(report)]
    closing = [printable(note) for note in report.notes]
    if report.findings:
        closing.append("`mcp-lockstep explain RULE` says why a rule exists and how to satisfy it.")
    verdict = f"{one_line(report.title)}: {wording.verdict(report)}"
    closing.append(_paint(colour, verdict, "failed" if report.failed else "passed"))
    return "\n\n".join([*blocks, "\n".join(closing)])


def _paint(colour: bool, text: str, style: str) -> str:
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if colour and text else text


def entry_lines(entry: MergedFinding, colour: bool) -> Iterator[str]:
    finding, paint = entry.finding, partial(_paint, colour)
    if entry.sdk_defaults:
        yield f"{paint(finding.level, finding.level)} {finding.rule}  ({finding.message})"
        return
    heading = (
        f"{paint(finding.level, finding.level)} {paint(finding.rule, 'rule')}",
        one_line(wording.subject(finding)),
        paint(one_line(f"[{entry.seen_in}]") if entry.seen_in else "", "aside"),
    )
    yield "  ".join(filter(None, heading))
    yield indent(printable(wording.shortened(finding.message)), "  ")
    for label, text in wording.details(finding):
        yield f"  {label}:\n{indent(text, '    ')}" if "\n" in text else f"  {label}: {text}"
    if finding.file and not (finding.evidence or "").startswith(f"{wording.location(finding)}: "):
        yield paint(f"  at {one_line(wording.location(finding))}", "aside")
    if entry.alike:
        yield f"  {one_line(wording.more_like_it(entry.alike))}"


def suite_lines(suite: Suite) -> Iterator[str]:
    yield f"{one_line(suite.title)}: {suite.tally}"
    for status in Status:
        results = [result for result in suite.results if result.status is status]
        label = f"{status.value:<{_LABEL_WIDTH}}"
        if suite.brief and status in (Status.PASSED, Status.NOT_APPLICABLE):
            yield from wrap(
                printable(_by_scenario(results)),
                _WIDTH,
                initial_indent=label,
                subsequent_indent=" " * _LABEL_WIDTH,
                break_on_hyphens=False,
            )
            continue
        for result in results:
            latency = f"  [{result.seconds * 1000:.0f} ms]" if result.seconds else ""
            yield label + one_line(result.title) + latency
            detail = printable(wording.shortened(result.detail))
            yield from indent(detail, " " * (_LABEL_WIDTH + 2)).splitlines()
    if suite.note:
        yield suite.note


def _by_scenario(results: Sequence[SuiteResult]) -> str:
    checks = Counter(result.part_of for result in results)
    names = (
        f"{result.part_of}({checks[result.part_of]})" if result.part_of else result.name for result in results
    )
    return ", ".join(dict.fromkeys(names))
