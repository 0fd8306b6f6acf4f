"""A report as text for a terminal, as Markdown, as the annotations of GitHub Actions, or as JUnit XML."""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from textwrap import indent, wrap
from typing import Final
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from mcp_lockstep.findings import Report, Status, Suite, SuiteResult
from mcp_lockstep.reports import wording
from mcp_lockstep.reports.sanitizing import printable
from mcp_lockstep.reports.wording import MergedFinding, entries, grouped_entries, one_line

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
    blocks = ["\n".join(entry_lines(entry, colour)) for entry in grouped_entries(report)]
    closing = [printable(note) for note in report.all_notes]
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
    seen = wording.seen_in(entry.same)
    heading = (
        f"{paint(finding.level, finding.level)} {paint(finding.rule, 'rule')}",
        one_line(wording.subject(finding)),
        paint(one_line(f"[{seen}]") if seen else "", "aside"),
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


# Markup, HTML, mentions, maths, and the marks that make an address or the start of a line special.
# An underscore inside a word is never markup.
_ACTIVE: Final = re.compile(r"[\\`*\[\]<>&|~#@$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_LIST_NUMBER: Final = re.compile(r"^[0-9]+(?=[.)](?: |$))")


def render_markdown(report: Report) -> str:
    blocks = [f"### {_text(report.title)}: {wording.verdict(report)}"]
    blocks += ["- " + indent("\n\n".join(_parts(entry)), "  ").lstrip() for entry in grouped_entries(report)]
    blocks += [_text(note) for note in report.all_notes]
    return "\n\n".join(blocks)


def _parts(entry: MergedFinding) -> Iterator[str]:
    finding = entry.finding
    places = (wording.subject(finding), wording.seen_in(entry.same), wording.location(finding))
    yield " · ".join([f"**{finding.level}** `{finding.rule}`", *map(_text, filter(None, places))])
    yield _text(finding.message)
    for label, text in wording.details(finding):
        yield f"{label.capitalize()}:\n{fenced(text, 'json' if label == 'witness' else 'text')}"
    if entry.alike:
        yield _text(wording.more_like_it(entry.alike))


def _text(text: str) -> str:
    return escaped(wording.shortened(" ".join(text.split())))


def escaped(text: str) -> str:
    """Any text as one line that shows just that text."""
    line = _ACTIVE.sub(r"\\\g<0>", printable(" ".join(text.split())))
    return _LIST_NUMBER.sub(r"\g<0>\\", line)


def code(text: str) -> str:
    """Any text as a code span. In a table's cell, its `|` must still be escaped."""
    text = printable(text).replace("\n", "\\n") or " "
    padding = " " * (text[0] in "` " or text[-1] in "` ")
    return f"{_backticks(text, 1)}{padding}{text}{padding}{_backticks(text, 1)}"


def fenced(text: str, language: str) -> str:
    return f"{_backticks(text, 3)}{language}\n{printable(text)}\n{_backticks(text, 3)}"


def _backticks(text: str, least: int) -> str:
    """More backticks than any run of them in the text, so that the text cannot end the code early."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


# GitHub drops a step's whole summary once it passes 1 MiB, and several commands may share a step.
_MOST_SUMMARY_BYTES: Final = 256 * 1024
_IN_MESSAGE: Final = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY: Final = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def annotations(report: Report) -> Iterator[str]:
    for entry in grouped_entries(report):
        finding = entry.finding
        harmless = "notice" if finding.level == "compatible" else "warning"
        properties = {
            "file": finding.file and _from_workspace(finding.file),
            "line": finding.file and finding.line,
            "title": f"{finding.level}: {finding.rule}",
        }
        lines = (
            "; ".join(filter(None, (wording.subject(finding), wording.seen_in(entry.same)))),
            wording.explanation(finding),
            wording.more_like_it(entry.alike) if entry.alike else "",
        )
        kind = "error" if report.fails(finding) else harmless
        yield command(kind, "\n".join(filter(None, lines)), properties)


def command(kind: str, message: str, properties: Mapping[str, object]) -> str:
    pairs = (
        f"{key}={one_line(str(value)).translate(_IN_PROPERTY)}" for key, value in properties.items() if value
    )
    return f"::{kind} {','.join(pairs)}::{printable(message).translate(_IN_MESSAGE)}"


def append_summary(markdown: str) -> None:
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if not path:
        return
    content = markdown.encode()
    if len(content) > _MOST_SUMMARY_BYTES:
        content = (
            content[:_MOST_SUMMARY_BYTES].rpartition(b"\n\n- ")[0] + b"\n\nThe rest is in the job's log."
        )
    try:
        with Path(path).open("ab") as file:
            file.write(content + b"\n\n")
    except OSError as error:  # The log has the whole report, so the run need not fail.
        print(f"warning: the job summary cannot be written to {path}: {error.strerror}", file=sys.stderr)


def _from_workspace(file: str) -> str:
    """GitHub looks for an annotated file from the checkout's root, not from the working folder."""
    path, workspace = Path(file).resolve(), Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
    return path.relative_to(workspace).as_posix() if path.is_relative_to(workspace) else file


def render_junit(report: Report) -> str:
    """A test for each finding, which fails if the finding fails the run."""
    title = one_line(report.title)
    suite = Element("testsuite", name=title)
    if not report.failed:  # CI tools treat a file without tests as a broken run.
        SubElement(suite, "testcase", classname=title, name="passed")
    for entry in entries(report.findings):
        finding = entry.finding
        name = "; ".join(filter(None, (finding.rule, wording.subject(finding), wording.seen_in(entry.same))))
        test = SubElement(suite, "testcase", classname=title, name=one_line(name))
        for key, value in (("file", finding.file), ("line", finding.line)):
            if value:
                test.set(key, one_line(str(value)))
        if report.fails(finding):
            failure = SubElement(test, "failure", type=finding.level, message=one_line(finding.message))
            failure.text = wording.explanation(finding)
        else:
            SubElement(test, "system-out").text = f"{finding.level}: {wording.explanation(finding)}"
    if report.all_notes:
        SubElement(suite, "system-out").text = printable("\n".join(report.all_notes))
    return _document([suite], errors="error")


def render_error(message: str) -> str:
    suite = Element("testsuite", name="mcp-lockstep")
    test = SubElement(suite, "testcase", classname="mcp-lockstep", name="run")
    SubElement(test, "error", message=one_line(message.partition("\n")[0])).text = printable(message)
    return _document([suite], errors="error")


def render_suites(suites: Iterable[Suite]) -> str:
    """A result that neither passes nor fails is `skipped`, with its status as the type."""
    elements = []
    for suite in suites:
        title = one_line(suite.title)
        elements.append(Element("testsuite", name=title))
        for result in suite.results:
            name, detail = one_line(result.title), printable(wording.shortened(result.detail))
            time = f"{result.seconds:.3f}"
            test = SubElement(elements[-1], "testcase", classname=title, name=name, time=time)
            if result.status is not Status.PASSED:
                tag = "failure" if result.status is Status.FAILED else "skipped"
                message = f"{result.status.value}: " + detail.partition("\n")[0]
                SubElement(test, tag, type=result.status.value, message=message).text = detail
    return _document(elements, skipped="skipped")


def _document(suites: list[Element], **counted: str) -> str:
    """The XML of the suites. `counted` names further totals, each with the tag that it counts."""
    root = Element("testsuites")
    root.extend(suites)
    for element in (root, *suites):
        for total, tag in {"tests": "testcase", "failures": "failure", **counted}.items():
            element.set(total, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode")
