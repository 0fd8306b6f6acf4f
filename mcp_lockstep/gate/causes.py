"""Describing the failures of all cells by their causes, so that one mistake is reported once."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Final

from mcp_lockstep.findings import LEVELS, Finding, Report
from mcp_lockstep.gate.failures import Failure, FailureKind
from mcp_lockstep.gate.plan import PlannedCell
from mcp_lockstep.reports import formats, wording
from mcp_lockstep.reports.wording import MergedFinding, grouped_entries
from mcp_lockstep.rules import group_of, rule_named

CellFailure = tuple[PlannedCell, Failure]

_ERA: Final = re.compile(r"legacy|modern|on (?:initialize|server/discover)")
_PLACE: Final = re.compile(r"([\w.-]+\.(?:ya?ml|json)):(\d+)")
_SOURCE_FILE: Final = re.compile(r"[\w.-]+\.(?:py|[cm]?[jt]s)\b")
_EXCEPTION: Final = re.compile(r"^(?:E +| *)(?:\w+\.)*(\w*(?:Error|Exception)\b.*: .+)", re.MULTILINE)
_SUITES: Final = (FailureKind.OUTLINE, FailureKind.SUITE_CASE, FailureKind.TEST)
# A failure is compared with at most this many causes, which keeps a run with thousands of failures quick.
_MOST_COMPARED: Final = 100


@dataclass(eq=False)
class FailureCause:
    failure: Failure
    """The failure that shows this cause best."""
    servers: set[str]
    cells: list[PlannedCell]
    entry: MergedFinding | None = None
    effects: list["FailureCause"] = field(default_factory=list)
    """The failures that follow from this cause. The summary only names them."""

    @property
    def kind(self) -> FailureKind:
        return self.failure.kind

    @cached_property
    def text(self) -> str:
        finding = self.failure.finding
        parts = (finding.message, finding.evidence, finding.log) if finding else (self.failure.text,)
        return "\n".join(filter(None, parts))

    @property
    def findings(self) -> list[Finding]:
        """The findings of this cause, and then those of its effects."""
        entries = [cause.entry for cause in (self, *self.effects) if cause.entry]
        return [finding for entry in entries for finding in (*entry.same, *entry.alike)]

    @cached_property
    def gist(self) -> str:
        """The failure's text without the parts that differ from one era or case to the next."""
        text = self.text.partition("\n")[2] or self.text if self.kind is FailureKind.SUITE_CASE else self.text
        text = text.partition("\n")[2] if self.kind is FailureKind.OUTLINE else text
        return re.sub(r"0x[0-9a-f]+|[\d.]+ ?m?s\b", "", _ERA.sub("", text))

    @cached_property
    def exceptions(self) -> set[str]:
        return {line.strip() for line in _EXCEPTION.findall(self.text) if not line.startswith("Assertion")}

    @cached_property
    def place(self) -> tuple[str, ...] | None:
        """The name of a case file or of settings, and a line in it."""
        finding = self.failure.finding
        found = _PLACE.search(f"{finding.file}:{finding.line}" if finding else self.text)
        return found and found.groups()


def causes_of(cell_failures: Sequence[CellFailure]) -> list[FailureCause]:
    """Group the failures by cause, with the likeliest origin first. No failure is dropped."""
    causes: list[FailureCause] = []
    for candidate in sorted(_candidates(cell_failures), key=lambda cause: cause.kind):
        earlier = causes[:_MOST_COMPARED]
        if root := next((root for root in earlier if _repeats(root, candidate)), None):
            root.servers |= candidate.servers
        else:
            root = next((root for root in earlier if _explains(root, candidate)), None)
        if root is None:
            causes.append(candidate)
            continue
        root.effects.append(candidate)
        if candidate.kind is not FailureKind.WARNING:
            root.cells += candidate.cells
    return causes


def _candidates(cell_failures: Sequence[CellFailure]) -> Iterator[FailureCause]:
    by_finding = {id(failure.finding): (cell, failure) for cell, failure in cell_failures if failure.finding}
    for warnings in (False, True):
        chosen = (
            found for _, found in by_finding.values() if (found.kind is FailureKind.WARNING) == warnings
        )
        findings = tuple(found.finding for found in chosen if found.finding)
        for entry in grouped_entries(Report("", findings, frozenset(() if warnings else LEVELS))):
            seen = [by_finding[id(finding)] for finding in (*entry.same, *entry.alike)]
            servers = {name for _, failure in seen for name in failure.servers}
            yield FailureCause(seen[0][1], servers, [cell for cell, _ in seen], entry)
    for cell, failure in cell_failures:
        if not failure.finding:
            yield FailureCause(failure, set(failure.servers), [cell])


def _repeats(root: FailureCause, other: FailureCause) -> bool:
    """Whether `other` is the same failure as `root`, in another cell or on another server."""
    if root.kind is not other.kind or root.entry or other.entry:
        return False
    same_test = root.kind is FailureKind.TEST and (root.failure.title, root.servers) == (
        other.failure.title,
        other.servers,
    )
    return same_test or root.gist == other.gist


def _explains(root: FailureCause, other: FailureCause) -> bool:
    """Whether `other` fails because of `root`."""
    if root.kind is FailureKind.BAD_INPUT:
        return other.kind in _SUITES and _is_same_bad_input(other, root)
    if other.kind is FailureKind.OUTPUT:  # A linter on the file that kept the server from starting.
        crashed = root.kind in (FailureKind.NO_START, FailureKind.TEST) and bool(root.exceptions)
        files = _SOURCE_FILE.findall(root.text)
        return crashed and any(name in other.text for name in files[:1] + files[-1:])
    if not (other.servers and other.servers <= root.servers) or root.kind is FailureKind.WARNING:
        return False
    tool, finding = other.failure.tool, root.failure.finding
    if other.kind is FailureKind.WARNING:
        failing = root.kind is FailureKind.FINDING or (_is_from_compare(root) and tool in _broken_tools(root))
        return bool(root.entry and failing and tool and tool == root.failure.tool)
    if root.kind is FailureKind.NO_START or root.exceptions & other.exceptions:
        return True
    if (
        other.kind is FailureKind.CHANGE
    ):  # One edit often changes a description too. Each break keeps its witness.
        in_behaviour = _is_from_compare(other) and not _is_from_compare(root) and tool in _broken_tools(root)
        return bool(tool) and tool == root.failure.tool and (in_behaviour or not _broken_tools(other))
    if other.kind is FailureKind.OUTLINE:
        return root.kind is FailureKind.CHANGE
    broken = _broken_tools(root)
    if other.kind is FailureKind.TEST:
        return bool(broken)
    if other.kind is FailureKind.SUITE_CASE:
        # A finding about no tool in particular is about the connection, which the suites need too.
        return tool in broken or root.place == other.place or bool(finding and broken == {None})
    in_a_case = other.failure.finding and other.failure.finding.case
    return bool(in_a_case) and root.kind is FailureKind.OUTLINE and tool in broken


def _is_from_compare(cause: FailureCause) -> bool:
    return cause.failure.finding is not None and group_of(cause.failure.finding) == "compare"


def _broken_tools(cause: FailureCause) -> set[str | None]:
    """The tools whose calls can fail for this cause."""
    finding = cause.failure.finding
    if cause.kind is FailureKind.OUTLINE:
        return set(re.findall(r"(?m)^ +tool (\S+): (?!.*description is|on the server)", cause.text))
    if cause.kind is FailureKind.SUITE_CASE or (finding and finding.level in ("breaking", "error")):
        return {cause.failure.tool}
    return set()


def _is_same_bad_input(other: FailureCause, error: FailureCause) -> bool:
    """Whether a suite failed on the same bad file, which it may report with another path or other words."""
    return error.text.partition("\n")[0].rpartition(": ")[2] in other.text or (
        error.place is not None and error.place == other.place
    )


MOST_LINES: Final = 34
_MOST_HEADLINES: Final = 4
_LONGEST_LINE: Final = 400
_HEADINGS: Final = {
    FailureKind.BAD_INPUT: "error  a file or a setting cannot be used",
    FailureKind.NO_START: "error  a server does not start or answer",
    FailureKind.OUTLINE: "error  a server differs from the contract",
}


def digest_lines(causes: Sequence[FailureCause], order: Sequence[PlannedCell]) -> Iterator[str]:
    """Each cause in full while there is room, and then by its first line. Warnings alone are never cut."""
    advised: set[str] = set()
    blocks = [["", *_block(cause, order, advised)] for cause in causes]
    limited = any(cause.kind is not FailureKind.WARNING for cause in causes)
    room = MOST_LINES
    for index, block in enumerate(blocks):
        later = len(blocks) - index - 1
        reserved = min(later, _MOST_HEADLINES + 1) + bool(later)
        if limited and index and len(block) > room - reserved:
            rest = [lines[1] for lines in blocks[index:]]
            yield from ("", *rest[:_MOST_HEADLINES])
            if len(rest) > _MOST_HEADLINES:
                yield f"and {len(rest) - _MOST_HEADLINES} more"
            return
        shown = _cut(block, room - reserved) if limited else block
        room -= len(shown)
        yield from shown


def _block(cause: FailureCause, order: Sequence[PlannedCell], advised: set[str]) -> Iterator[str]:
    failure = cause.failure
    body = [line for line in failure.text.splitlines() if line.strip()]
    if cause.entry:
        yield from "\n".join(formats.entry_lines(_with_a_log(cause, cause.entry), colour=False)).splitlines()
        if (
            cause.kind is FailureKind.FINDING and not cause.entry.finding.rerun
        ):  # A failed case speaks for itself.
            body.append(f"fix: {rule_named(cause.entry.finding.rule).fix}")
        body = [line for line in body if line not in advised]
        advised.update(body)
    elif cause.kind is FailureKind.WARNING:
        yield from body
        return
    else:
        noun = {FailureKind.SUITE_CASE: "case", FailureKind.TEST: "test", FailureKind.OUTPUT: "session"}.get(
            cause.kind
        )
        servers = f"  [{', '.join(sorted(cause.servers))}]" if cause.servers else ""
        yield (f"error  {noun} {failure.title}" if noun else _HEADINGS[cause.kind]) + servers
    yield from (f"  {line[:_LONGEST_LINE]}{'...' * (len(line) > _LONGEST_LINE)}" for line in body)
    if along := _effects(cause):
        yield f"  along with it: {along}"
    if cause.kind is not FailureKind.WARNING:
        yield f"  cells: {_cells([cell for cell in order if cell in cause.cells])}"


def _with_a_log(cause: FailureCause, entry: wording.MergedFinding) -> wording.MergedFinding:
    """A finding of `compare` has no log, but a case that fails for the same reason may have the traceback."""
    log = next((finding.log for finding in cause.findings if finding.log), None)
    return replace(entry, same=(replace(entry.same[0], log=log), *entry.same[1:]))


def _effects(cause: FailureCause) -> str:
    """A cause's effects as `2 cases (a, b); 1 test (c)`, without those that its finding has named."""
    own = (*cause.entry.same, *cause.entry.alike) if cause.entry else ()
    told = {cause.failure.title, *(finding.case for finding in own)}
    names: dict[str, dict[str, None]] = {"case": {}, "test": {}, "finding": {}}
    for effect in cause.effects:
        finding = effect.failure.finding
        if finding:
            noun, name = ("case", finding.case) if finding.rerun else ("finding", finding.rule)
        else:
            noun, name = "case" if effect.kind is FailureKind.SUITE_CASE else "test", effect.failure.title
        if name and name not in told and effect.kind not in (FailureKind.OUTLINE, FailureKind.OUTPUT):
            names[noun][name] = None
    return "; ".join(
        f"{len(titles)} {noun}{'s' * (len(titles) > 1)} ({wording.some_names(list(titles))})"
        for noun, titles in names.items()
        if titles
    )


def _cells(cells: Sequence[PlannedCell]) -> str:
    """The cells by session, as in `contract, tests (legacy, modern)`."""
    eras: dict[str, dict[str, None]] = {}
    for cell in cells:
        eras.setdefault(cell.name, {}).update({cell.era: None} if cell.era else {})
    return ", ".join(f"{name} ({', '.join(own)})" if own else name for name, own in eras.items())


def _cut(block: list[str], most: int) -> list[str]:
    """Shorten a block in the middle, since programs put what matters first or last."""
    if len(block) <= most:
        return block
    start = most // 2
    end = most - start - 1
    return [*block[:start], f"  ... {len(block) - start - end} more lines", *block[-end:]]
