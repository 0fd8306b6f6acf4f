"""The failures of a run's cells, read from their reports and grouped by cause."""

import itertools
import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from textwrap import indent
from typing import Final, NamedTuple
from xml.etree import ElementTree

from mcp_lockstep import findings
from mcp_lockstep.excerpts import log_excerpt
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import (
    LEVELS,
    TEST_FAILED,
    Finding,
    Report,
)
from mcp_lockstep.gate.plan import PlannedCell
from mcp_lockstep.reports import formats, wording
from mcp_lockstep.reports.sanitizing import printable, sanitize_junit
from mcp_lockstep.reports.wording import MergedFinding, grouped_entries, some_names
from mcp_lockstep.rules import group_of, rule_named


@dataclass(frozen=True)
class FailedTest:
    name: str
    message: str
    log: str
    """What pytest captured while the test ran."""


class JUnitFile:
    """A test runner's JUnit XML. A file that is missing or cut short counts as a report of no tests."""

    def __init__(self, file: Path) -> None:
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        try:
            # node:test writes control characters as they come, which XML forbids.
            self._text = file.read_text("utf-8", errors="replace")
            self._root = ElementTree.fromstring(printable(self._text), parser)
        except (FileNotFoundError, ElementTree.ParseError):
            self._root = ElementTree.Element("testsuites")

    def tests_run(self, files: Collection[str] = ()) -> int:
        """How many tests ran. `files` do not count: node:test reports a file without tests as a pass."""
        # node:test gives its totals in closing comments. Its elements do not tell an empty suite from a test.
        totals = [re.fullmatch(r" pass (\d+) ", element.text or "") for element in self._root]
        if passed := [int(total[1]) for total in totals if total]:
            return passed[-1] - sum(test.get("name") in files for test in self._root)
        return sum(
            int(suite.get("tests", 0)) - len(suite.findall("testcase/skipped"))
            for suite in self._root.findall("testsuite")
        )

    def failures(self) -> Iterator[FailedTest]:
        for test in self._root.iter("testcase"):
            if test.find("skipped[@type='todo']") is not None:  # node:test lets such a test fail.
                continue
            for failure in (*test.findall("failure"), *test.findall("error")):
                captured = "\n".join(test.findtext(tag, "") for tag in ("system-out", "system-err"))
                log = re.sub(r"(?m)^-+ Captured \w+ -+$", "", captured)
                name = test.get("name", "").replace("&quot;", '"')
                yield FailedTest(name, _failure_message(failure.text or failure.get("message", "")), log)

    def skipped(self) -> dict[str, list[str]]:
        """The names of the tests and modules that were skipped or are to do, by the reason given."""
        names: dict[str, list[str]] = {}
        for test in self._root.iter("testcase"):
            skipped = test.find("skipped")
            if skipped is not None and skipped.get("type") != "pytest.xfail":
                # pytest ends a tuple with a whole module's reason. node:test writes `true` for none.
                of_module = re.search(r"Skipped: (.*)['\"]\)$", skipped.text or "")
                reason = of_module[1] if of_module else skipped.get("message", "")
                names.setdefault("" if reason == "true" else reason, []).append(test.get("name", ""))
        return names

    def python_modules(self) -> set[str]:
        """The dotted names of pytest's modules and classes. A module that was skipped whole is a test."""
        return {test.get("classname") or test.get("name", "") for test in self._root.iter("testcase")}

    def publish(self, file: Path) -> None:
        if len(self._root):
            # node:test escapes the quotes in an attribute twice, which would hide a secret that has one.
            write_atomically(file, sanitize_junit(self._text.replace("&amp;quot;", "&quot;")))


def _failure_message(failure: str) -> str:
    """A failure's text without the source that pytest quotes, or node:test's wrapping of the error."""
    if re.search(r"(?m)^E  ", failure):
        return "\n".join(re.findall(r"(?m)^(?:>  .*|E  .*|(?!.*site-packages|\.\./)\S+\.py:\d+:.*)", failure))
    if wrapped := re.search(r"(?s)\n *cause: \[?(.*?)\]?(?: \{\n.*)?,?\n\}\s*$", failure):
        return log_excerpt(re.sub(r"(?m)^  ", "", wrapped[1]))
    if "\n    at " in failure:  # What a file that failed as a whole wrote to stderr.
        return log_excerpt(failure.strip().removeprefix("[").removesuffix("]"))
    return failure.strip()


_recorded: Final[list[Report]] = []


def record(report: Report) -> None:
    _recorded.append(report)


def take_recorded() -> tuple[Report, ...]:
    """Return and forget the reports of the commands that this process has run."""
    taken = tuple(_recorded)
    _recorded.clear()
    return taken


def of_tests(junit: JUnitFile, noted: Path, servers: Sequence[str]) -> Report:
    """The suite's warnings, and a finding for each failed test and its server, which its id may name."""
    lines = noted.read_bytes().splitlines() if noted.exists() else []
    known = [Finding(**json.loads(line)) for line in lines]
    findings = list(dict.fromkeys(finding for finding in known if finding.level == "warning"))
    for test in junit.failures():
        named = [name for name in servers if re.search(rf"\[{re.escape(name)}-(legacy|modern)\b", test.name)]
        finding = _finding(test, known)
        findings += [replace(finding, server=name) for name in named or servers] or [finding]
    skipped = junit.skipped().items()
    left_out = (tests_left_out(names, f"skipped ({why})" if why else "skipped") for why, names in skipped)
    return Report("tests", tuple(findings), left_out=tuple(left_out))


def _finding(test: FailedTest, known: Sequence[Finding]) -> Finding:
    """`known` is what the suite has noted of its failures, for which JUnit XML has no place."""
    text, title = test.message, _without_era(test.name)
    if logged := log_excerpt(test.log):
        text += f"\nlogged meanwhile:\n{indent(logged, '  ')}"
    if noted := next((finding for finding in known if text.startswith(finding.message)), None):
        return replace(noted, message=text, case=re.sub(r"^test_\w+\[(.*)\]$", r"\1", title))
    return Finding(TEST_FAILED, "error", text, case=title)


def tests_left_out(names: Sequence[str], why: str) -> str:
    titles = list(dict.fromkeys(map(_without_era, names)))
    count = "1 test was" if len(titles) == 1 else f"{len(titles)} tests were"
    return f"{count} {why}: {some_names(titles)}"


def _without_era(test: str) -> str:
    """A test's id without its server and era, so that it is the same in every cell."""
    return re.sub(r"\[(?:[\w.-]+?-)?(?:legacy|modern)\b-?", "[", test).replace("[]", "")


class FailureKind(IntEnum):
    """A failure of an earlier kind may cause one of a later kind, and never the other way round."""

    BAD_INPUT = 0
    NO_START = 1
    CHANGE = 2
    OUTLINE = 3
    FAULT = 4
    SUITE_CASE = 5
    TEST = 6
    OUTPUT = 7
    WARNING = 8


# The findings that are of no rule, each with its kind and the heading of its block.
_WITHOUT_RULE: Final = {
    findings.BAD_INPUT: (FailureKind.BAD_INPUT, "a file or a setting cannot be used"),
    findings.NO_START: (FailureKind.NO_START, "a server does not start or answer"),
    findings.OUTLINE_DIFFERS: (FailureKind.OUTLINE, "a server differs from the contract"),
    findings.SUITE_CASE_FAILED: (FailureKind.SUITE_CASE, "case {}"),
    findings.TEST_FAILED: (FailureKind.TEST, "test {}"),
    findings.OUTPUT: (FailureKind.OUTPUT, "session {}"),
}
_ERA: Final = re.compile(r"legacy|modern|on (?:initialize|server/discover)")
_PLACE: Final = re.compile(r"([\w.-]+\.(?:ya?ml|json)):(\d+)")
_SOURCE_FILE: Final = re.compile(r"[\w.-]+\.(?:py|[cm]?[jt]s)\b")
_EXCEPTION: Final = re.compile(r"^(?:E +| *)(?:\w+\.)*(\w*(?:Error|Exception)\b.*: .+)", re.MULTILINE)
_SUITES: Final = (FailureKind.OUTLINE, FailureKind.SUITE_CASE, FailureKind.TEST)
# A failure is compared with at most this many causes, which keeps a run with thousands of failures quick.
_MOST_COMPARED: Final = 100


def has_rule(finding: Finding) -> bool:
    return finding.rule not in _WITHOUT_RULE


class CellFinding(NamedTuple):
    cell: PlannedCell
    finding: Finding
    fails: bool


@dataclass(eq=False)
class FailureCause:
    entry: MergedFinding
    fails: bool
    servers: set[str]
    cells: list[PlannedCell]
    effects: list["FailureCause"] = field(default_factory=list)
    """The failures that follow from this cause. The summary only names them."""

    @property
    def finding(self) -> Finding:
        return self.entry.same[0]

    @cached_property
    def kind(self) -> FailureKind:
        if not self.fails:
            return FailureKind.WARNING
        if not has_rule(self.finding):
            return _WITHOUT_RULE[self.finding.rule][0]
        return FailureKind.FAULT if self.finding.level in ("error", "warning") else FailureKind.CHANGE

    @cached_property
    def text(self) -> str:
        return "\n".join(filter(None, (self.finding.message, self.finding.evidence, self.finding.log)))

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
        found = _PLACE.search(wording.location(self.finding) if has_rule(self.finding) else self.text)
        return found and found.groups()

    @property
    def is_from_compare(self) -> bool:
        return has_rule(self.finding) and group_of(self.finding) == "compare"

    @property
    def is_a_case(self) -> bool:
        return self.kind is FailureKind.SUITE_CASE or self.finding.rule == "case-failed"

    @property
    def broken_tools(self) -> set[str | None]:
        """The tools whose calls can fail for this cause."""
        if self.kind is FailureKind.OUTLINE:
            return set(self.finding.shows_in or ())
        is_break = has_rule(self.finding) and self.finding.level in ("breaking", "error")
        return {self.finding.tool} if is_break or self.kind is FailureKind.SUITE_CASE else set()


def causes_of(found: Sequence[CellFinding]) -> list[FailureCause]:
    """Group the findings by cause, with the likeliest origin first. None is dropped."""
    causes: list[FailureCause] = []
    for candidate in sorted(_candidates(found), key=lambda cause: cause.kind):
        earlier = causes[:_MOST_COMPARED]
        if root := next((root for root in earlier if _repeats(root, candidate)), None):
            root.servers |= candidate.servers
        else:
            root = next((root for root in earlier if _explains(root, candidate)), None)
        if root is None:
            causes.append(candidate)
            continue
        root.effects.append(candidate)
        if candidate.fails:
            root.cells += candidate.cells
    return causes


def _candidates(found: Sequence[CellFinding]) -> Iterator[FailureCause]:
    """The findings of all cells, grouped as those of one command are."""
    cells = {id(finding): cell for cell, finding, _ in found}
    for fails, of_rules in itertools.product((True, False), repeat=2):
        chosen = tuple(
            own.finding for own in found if (own.fails, has_rule(own.finding)) == (fails, of_rules)
        )
        report = Report("", chosen, frozenset(LEVELS if fails else ()), verbose=not of_rules)
        for entry in grouped_entries(report):
            servers = {finding.server for finding in entry.findings if finding.server}
            yield FailureCause(entry, fails, servers, [cells[id(finding)] for finding in entry.findings])


def _repeats(root: FailureCause, other: FailureCause) -> bool:
    """Whether `other` is the same failure as `root`, in another cell or on another server."""
    if root.kind is not other.kind or has_rule(root.finding) or has_rule(other.finding):
        return False
    same_test = (root.finding.case, root.servers) == (other.finding.case, other.servers)
    return (same_test and root.kind is FailureKind.TEST) or root.gist == other.gist


def _explains(root: FailureCause, other: FailureCause) -> bool:
    """Whether `other` fails because of `root`."""
    if root.kind is FailureKind.BAD_INPUT:
        return other.kind in _SUITES and _is_same_bad_input(other, root)
    if other.kind is FailureKind.OUTPUT:  # A linter on the file that kept the server from starting.
        crashed = root.kind in (FailureKind.NO_START, FailureKind.TEST) and bool(root.exceptions)
        files = _SOURCE_FILE.findall(root.text)
        return crashed and any(name in other.text for name in files[:1] + files[-1:])
    if not (other.servers and other.servers <= root.servers and root.fails):
        return False
    tool, broken = other.finding.tool, root.broken_tools
    same_tool = bool(tool) and tool == root.finding.tool
    if not other.fails:
        return same_tool and (root.kind is FailureKind.FAULT or (root.is_from_compare and tool in broken))
    pins_the_answer = other.is_a_case and same_tool and root.is_from_compare
    # Calls with the old arguments no longer get as far as the handler.
    is_cut_off = other.finding.rule == "change-not-reached" and broken and root.finding.side == "input"
    if (
        root.kind is FailureKind.NO_START
        or root.exceptions & other.exceptions
        or pins_the_answer
        or is_cut_off
    ):
        return True
    # One edit often changes a description too. Each break keeps its witness.
    if other.kind is FailureKind.CHANGE:
        in_behaviour = other.is_from_compare and not root.is_from_compare and tool in broken
        return same_tool and (in_behaviour or not other.broken_tools)
    if other.kind is FailureKind.OUTLINE:
        return root.kind is FailureKind.CHANGE
    if other.kind is FailureKind.TEST:
        return bool(broken)
    if other.kind is FailureKind.SUITE_CASE:
        # A finding about no tool in particular is about the connection, which the suites need too.
        return tool in broken or root.place == other.place or (has_rule(root.finding) and broken == {None})
    return bool(other.finding.case) and root.kind is FailureKind.OUTLINE and tool in broken


def _is_same_bad_input(other: FailureCause, error: FailureCause) -> bool:
    """Whether a suite failed on the same bad file, which it may report with another path or other words."""
    return error.text.partition("\n")[0].rpartition(": ")[2] in other.text or (
        error.place is not None and error.place == other.place
    )


MOST_LINES: Final = 34
_MOST_HEADLINES: Final = 4
_LONGEST_LINE: Final = 400


def digest_lines(causes: Sequence[FailureCause], order: Sequence[PlannedCell]) -> Iterator[str]:
    """Each cause in full while there is room, and then by its first line. Warnings alone are never cut."""
    advised: set[str] = set()
    blocks = [["", *_block(cause, order, advised)] for cause in causes]
    limited = any(cause.fails for cause in causes)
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
    finding = cause.finding
    body = [] if has_rule(finding) else [line for line in finding.message.splitlines() if line.strip()]
    if has_rule(finding):
        yield from "\n".join(formats.entry_lines(_with_a_log(cause), colour=False)).splitlines()
    elif cause.fails:
        servers = f"  [{', '.join(sorted(cause.servers))}]" if cause.servers else ""
        yield f"error  {_WITHOUT_RULE[finding.rule][1].format(finding.case)}{servers}"
    else:
        yield from body
        return
    yield from (f"  {line[:_LONGEST_LINE]}{'...' * (len(line) > _LONGEST_LINE)}" for line in body)
    if cause.kind in (FailureKind.FAULT, FailureKind.SUITE_CASE):
        fix = rule_named(finding.rule if has_rule(finding) else "case-failed").fix
        yield from [] if fix in advised else [f"  fix: {fix}"]
        advised.add(fix)
    if along := _effects(cause):
        yield f"  along with it: {along}"
    if cause.is_from_compare and any(effect.is_a_case for effect in cause.effects):
        yield "  fix: Mend the server. Or approve the change, and have those cases expect the new answers."
    if cause.fails:
        yield f"  cells: {_cells([cell for cell in order if cell in cause.cells])}"


def _with_a_log(cause: FailureCause) -> MergedFinding:
    """A finding of `compare` has no log, but a case that fails for the same reason may have the traceback."""
    logs = (finding.log for own in (cause, *cause.effects) for finding in own.entry.findings if finding.log)
    return replace(cause.entry, same=(replace(cause.finding, log=next(logs, None)), *cause.entry.same[1:]))


def _effects(cause: FailureCause) -> str:
    """A cause's effects as `2 cases (a, b); 1 test (c)`, without those that its finding has named."""
    told = {finding.case for finding in cause.entry.findings}
    names: dict[str, dict[str, None]] = {"case": {}, "test": {}, "finding": {}}
    for effect in cause.effects:
        finding = effect.finding
        if finding.rerun or effect.kind is FailureKind.SUITE_CASE:
            noun, name = "case", finding.case
        else:
            noun, name = ("finding", finding.rule) if has_rule(finding) else ("test", finding.case)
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
