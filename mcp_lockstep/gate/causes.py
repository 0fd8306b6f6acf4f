"""Tracing the failures of all cells back to their causes, so that one mistake is reported once."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final

from mcp_lockstep.findings import LEVELS, Finding, Report
from mcp_lockstep.gate.plan import PlannedCell
from mcp_lockstep.gate.symptoms import Kind, Symptom
from mcp_lockstep.reports.wording import MergedFinding, grouped_entries
from mcp_lockstep.rules.registry import group_of

Sighting = tuple[PlannedCell, Symptom]

_ERA: Final = re.compile(r"legacy|modern|on (?:initialize|server/discover)")
_PLACE: Final = re.compile(r"([\w.-]+\.(?:ya?ml|json)):(\d+)")
_SOURCE_FILE: Final = re.compile(r"[\w.-]+\.(?:py|[cm]?[jt]s)\b")
_EXCEPTION: Final = re.compile(r"^(?:E +| *)(?:\w+\.)*(\w*(?:Error|Exception)\b.*: .+)", re.MULTILINE)
_SUITES: Final = (Kind.OUTLINE, Kind.SUITE_CASE, Kind.TEST)
# A failure is compared with at most this many causes, which keeps a run with thousands of failures quick.
_MOST_COMPARED: Final = 100


@dataclass(eq=False)
class Cause:
    failure: Symptom
    """The failure that shows this cause best."""
    servers: set[str]
    cells: list[PlannedCell]
    entry: MergedFinding | None = None
    effects: list["Cause"] = field(default_factory=list)
    """The failures that follow from this cause. The summary only names them."""

    @property
    def kind(self) -> Kind:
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
        text = self.text.partition("\n")[2] or self.text if self.kind is Kind.SUITE_CASE else self.text
        text = text.partition("\n")[2] if self.kind is Kind.OUTLINE else text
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


def causes_of(cell_failures: Sequence[Sighting]) -> list[Cause]:
    """Group the failures by cause, with the likeliest origin first. No failure is dropped."""
    causes: list[Cause] = []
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
        if candidate.kind is not Kind.WARNING:
            root.cells += candidate.cells
    return causes


def _candidates(cell_failures: Sequence[Sighting]) -> Iterator[Cause]:
    by_finding = {id(failure.finding): (cell, failure) for cell, failure in cell_failures if failure.finding}
    for warnings in (False, True):
        chosen = (found for _, found in by_finding.values() if (found.kind is Kind.WARNING) == warnings)
        findings = tuple(found.finding for found in chosen if found.finding)
        for entry in grouped_entries(Report("", findings, frozenset(() if warnings else LEVELS))):
            seen = [by_finding[id(finding)] for finding in (*entry.same, *entry.alike)]
            servers = {name for _, failure in seen for name in failure.servers}
            yield Cause(seen[0][1], servers, [cell for cell, _ in seen], entry)
    for cell, failure in cell_failures:
        if not failure.finding:
            yield Cause(failure, set(failure.servers), [cell])


def _repeats(root: Cause, other: Cause) -> bool:
    """Whether `other` is the same failure as `root`, in another cell or on another server."""
    if root.kind is not other.kind or root.entry or other.entry:
        return False
    same_test = root.kind is Kind.TEST and (root.failure.title, root.servers) == (
        other.failure.title,
        other.servers,
    )
    return same_test or root.gist == other.gist


def _explains(root: Cause, other: Cause) -> bool:
    """Whether `other` fails because of `root`."""
    if root.kind is Kind.BAD_INPUT:
        return other.kind in _SUITES and _is_same_bad_input(other, root)
    if other.kind is Kind.OUTPUT:  # A linter on the file that kept the server from starting.
        crashed = root.kind in (Kind.NO_START, Kind.TEST) and bool(root.exceptions)
        files = _SOURCE_FILE.findall(root.text)
        return crashed and any(name in other.text for name in files[:1] + files[-1:])
    if not (other.servers and other.servers <= root.servers) or root.kind is Kind.WARNING:
        return False
    tool, finding = other.failure.tool, root.failure.finding
    if other.kind is Kind.WARNING:
        failing = root.kind is Kind.FINDING or (_is_from_compare(root) and tool in _broken_tools(root))
        return bool(root.entry and failing and tool and tool == root.failure.tool)
    if root.kind is Kind.NO_START or root.exceptions & other.exceptions:
        return True
    if other.kind is Kind.CHANGE:  # One edit often changes a description too. Each break keeps its witness.
        in_behaviour = _is_from_compare(other) and not _is_from_compare(root) and tool in _broken_tools(root)
        return bool(tool) and tool == root.failure.tool and (in_behaviour or not _broken_tools(other))
    if other.kind is Kind.OUTLINE:
        return root.kind is Kind.CHANGE
    broken = _broken_tools(root)
    if other.kind is Kind.TEST:
        return bool(broken)
    if other.kind is Kind.SUITE_CASE:
        # A finding about no tool in particular is about the connection, which the suites need too.
        return tool in broken or root.place == other.place or bool(finding and broken == {None})
    in_a_case = other.failure.finding and other.failure.finding.case
    return bool(in_a_case) and root.kind is Kind.OUTLINE and tool in broken


def _is_from_compare(cause: Cause) -> bool:
    return cause.failure.finding is not None and group_of(cause.failure.finding) == "compare"


def _broken_tools(cause: Cause) -> set[str | None]:
    """The tools whose calls can fail for this cause."""
    finding = cause.failure.finding
    if cause.kind is Kind.OUTLINE:
        return set(re.findall(r"(?m)^ +tool (\S+): (?!.*description is|on the server)", cause.text))
    if cause.kind is Kind.SUITE_CASE or (finding and finding.level in ("breaking", "error")):
        return {cause.failure.tool}
    return set()


def _is_same_bad_input(other: Cause, error: Cause) -> bool:
    """Whether a suite failed on the same bad file, which it may report with another path or other words."""
    return error.text.partition("\n")[0].rpartition(": ")[2] in other.text or (
        error.place is not None and error.place == other.place
    )
