"""Bringing a workflow that `init` wrote up to date, with the edits that its owner has made since.

A workflow ends with a short hash of each line as it was written: the third text of a three-way merge.
"""

import hashlib
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Final

from mcp_lockstep import documents
from mcp_lockstep.commands.init.workflow import SOURCE_VARIABLE, as_first_written
from mcp_lockstep.documents.walk import member
from mcp_lockstep.errors import InputError

_HEADING: Final = (
    "# With these hashes of its lines, `mcp-lockstep init` updates this file and keeps your edits.\n"
)
_RECORD: Final = re.compile(rf"(?m)^\n?{re.escape(_HEADING)}((?:# [0-9a-f]+\n)*)")
_SOURCE: Final = re.compile(rf"(?m)^(?:  # FILL IN.*\n(?:  #.*\n)*)?  {SOURCE_VARIABLE}:.*\n")
_HASH_LENGTH: Final = 4


@dataclass(frozen=True)
class Update:
    text: str
    unapplied: tuple[str, ...] = ()
    """The new lines that would have replaced an edit."""


@dataclass(frozen=True)
class _Edit:
    """These lines take the place of those from `start` to `end` in the text as it was written."""

    start: int
    end: int
    lines: tuple[str, ...]

    def overlaps(self, other: "_Edit") -> bool:
        return self.start < other.end and other.start < self.end


def with_record(text: str, written: str | None = None) -> str:
    hashes = textwrap.wrap("".join(_hashes(written or text)), 25 * _HASH_LENGTH)
    return f"{text}\n{_HEADING}" + "".join(f"# {line}\n" for line in hashes)


def source_in(path: Path) -> str | None:
    """The source of mcp-lockstep that an existing workflow names."""
    try:
        data = documents.read(path).data
    except InputError:
        return None
    source = member(data, "env").get(SOURCE_VARIABLE) if isinstance(data, dict) else None
    return str(source) if source else None


def updated(existing: str, new: str) -> Update | None:
    """The new workflow with its owner's edits. None if `existing` is not ours, or the merge is no YAML."""
    text = existing.removeprefix("\ufeff").replace("\r\n", "\n").removesuffix("\n") + "\n"
    if record := _RECORD.search(text):
        written = re.findall(f"[0-9a-f]{{{_HASH_LENGTH}}}", record[1])
        text = text.replace(record[0], "")
    elif source := _SOURCE.search(text):
        written = _hashes(_SOURCE.sub(lambda _: source[0], as_first_written(new)))
    else:
        return None
    owners, unapplied = _edits(written, text), []
    edits = list(owners)
    for edit in _edits(written, new):
        # A secret that the owner has passed on already would become a second key of that name.
        lines = [
            line for line in edit.lines if not ("${{ secrets." in line and line.split(":")[0] + ":" in text)
        ]
        if any(own.lines == edit.lines and own.start == edit.start for own in owners):
            continue
        if any(map(edit.overlaps, owners)):
            unapplied += ["".join(edit.lines).rstrip()] if edit.lines else []
        else:
            edits.append(_Edit(edit.start, edit.end, tuple(lines if edit.start == edit.end else edit.lines)))
    merged = with_record(_applied(written, text, edits), new)
    try:
        documents.parse(merged.encode(), "workflow.yml")
    except InputError:
        return None
    return Update(merged.replace("\n", "\r\n") if "\r\n" in existing else merged, tuple(unapplied))


def _hashes(text: str) -> list[str]:
    return [hashlib.sha256(line.rstrip().encode()).hexdigest()[:_HASH_LENGTH] for line in _lines(text)]


def _lines(text: str) -> list[str]:
    return re.findall(r".*\n", text)


def _edits(written: Sequence[str], text: str) -> list[_Edit]:
    steps = SequenceMatcher(None, written, _hashes(text), autojunk=False).get_opcodes()
    lines = _lines(text)
    return [
        _Edit(start, end, tuple(lines[low:high])) for tag, start, end, low, high in steps if tag != "equal"
    ]


def _applied(written: Sequence[str], text: str, edits: Sequence[_Edit]) -> str:
    """A line that no edit touches comes from `text`. Of two insertions at one place, the earlier is first."""
    lines, blocks = _lines(text), SequenceMatcher(None, written, _hashes(text), autojunk=False)
    kept = {
        start + offset: lines[low + offset]
        for start, low, size in blocks.get_matching_blocks()
        for offset in range(size)
    }
    result, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        result += [*(kept[index] for index in range(done, edit.start)), *edit.lines]
        done = edit.end
    return "".join([*result, *(kept[index] for index in range(done, len(written)))])
