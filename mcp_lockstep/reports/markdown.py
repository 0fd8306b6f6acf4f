"""The report for a pull request comment or a job summary."""

import re
from collections.abc import Iterator
from textwrap import indent
from typing import Final

from mcp_lockstep.findings import Report
from mcp_lockstep.reports import wording
from mcp_lockstep.reports.inert import printable
from mcp_lockstep.reports.wording import MergedFinding

# Markup, HTML, mentions, maths, and the marks that make an address or the start of a line special.
# An underscore inside a word is never markup.
_ACTIVE: Final = re.compile(r"[\\`*\[\]<>&|~#@$!]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+=]")
_LIST_NUMBER: Final = re.compile(r"^[0-9]+(?=[.)](?: |$))")


def render_markdown(report: Report) -> str:
    blocks = [f"### {_text(report.title)}: {wording.verdict(report)}"]
    blocks += [
        "- " + indent("\n\n".join(_parts(entry)), "  ").lstrip() for entry in wording.grouped_entries(report)
    ]
    blocks += [_text(note) for note in report.notes]
    return "\n\n".join(blocks)


def _parts(entry: MergedFinding) -> Iterator[str]:
    finding = entry.finding
    places = (wording.subject(finding), entry.seen_in, wording.location(finding))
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
