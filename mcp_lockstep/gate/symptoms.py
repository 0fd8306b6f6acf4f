"""What a cell's commands found wrong, in a form in which the summary can compare it with other cells'."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Final

from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import log_excerpt
from mcp_lockstep.findings import Finding
from mcp_lockstep.gate.suite_report import FailedTest
from mcp_lockstep.reports.wording import some_names
from mcp_lockstep.rules.registry import group_of

# The first lines of what the suites in both languages say about a case and about the contract.
_STEP: Final = re.compile(r"\S.*?:\d+: (?:setup: )?(?:tool (\S+)|\S+ lists no tool '(\S+)'|prompt|resource)")
_OUTLINE: Final = re.compile(r"\S+ \(\w+\) differs from ")


class Kind(IntEnum):
    """A failure of an earlier kind may cause one of a later kind, and never the other way round."""

    BAD_INPUT = 0
    NO_START = 1
    CHANGE = 2
    """A finding that a server or a contract has changed."""
    OUTLINE = 3
    """A suite's own, shorter comparison with the contract."""
    FINDING = 4
    SUITE_CASE = 5
    TEST = 6
    OUTPUT = 7
    """All that is known is what the cell printed."""
    WARNING = 8
    LEFT_OUT = 9
    """No fault, but something that a pass does not cover."""
    REACH = 10
    """The share of the tools that a command reached."""
    ACCEPTED = 11
    """A difference that an approval covers."""
    ADVICE = 12
    """The command that accepts the differences."""


@dataclass(frozen=True)
class Symptom:
    """Something that went wrong in a cell. The kinds after WARNING are only notes for the summary."""

    kind: Kind
    servers: frozenset[str] = frozenset()
    title: str = ""
    """The name of a test."""
    text: str = ""
    tool: str | None = None
    finding: Finding | None = None


_recorded: Final[list[Symptom]] = []


def record(found: Iterable[Symptom]) -> None:
    _recorded.extend(found)


def take_recorded() -> tuple[Symptom, ...]:
    """Return and forget the failures that this process has recorded."""
    taken = tuple(_recorded)
    _recorded.clear()
    return taken


def of_command(file: Path, servers: Sequence[str]) -> Iterator[Symptom]:
    """The failures in the file that an `mcp-lockstep` command wrote for the gate, if it wrote one."""
    if not file.exists():
        return
    report = json.loads(file.read_bytes())
    if message := report.get("error"):
        named = frozenset(
            name for name in servers if re.match(rf"(as \S+: )?{re.escape(name)}[,:] ", message)
        )
        kind = Kind.NO_START if report["exit_code"] == ServerError.exit_code else Kind.BAD_INPUT
        yield Symptom(kind, frozenset(named), text=message)
        return
    yield from (Symptom(Kind.LEFT_OUT, text=sentence) for sentence in report["left_out"])
    for kind, text in ((Kind.REACH, report["reach"]), (Kind.ADVICE, report["accept"])):
        if text:
            yield Symptom(kind, text=text)
    for finding in (Finding(**fields) for fields in report["findings"]):
        about = frozenset(filter(None, [finding.server]))
        if finding.approved:
            subject = finding.tool or finding.prompt or finding.resource or finding.server
            yield Symptom(Kind.ACCEPTED, text=f"{subject} ({finding.approved})")
            continue
        if finding.level not in report["failing"]:
            kind = Kind.WARNING
        else:
            kind = Kind.FINDING if finding.level in ("error", "warning") else Kind.CHANGE
        # A changed contract shows in the diff of its file. Changed behaviour shows nowhere else.
        to_review = finding.level == "review" and group_of(finding) == "compare"
        if kind is not Kind.WARNING or finding.level == "warning" or to_review:
            yield Symptom(kind, about, tool=finding.tool, finding=finding)


def of_tests(tests: Iterable[FailedTest], servers: Sequence[str]) -> Iterator[Symptom]:
    """A failure for each failed test. If the suite has several `servers`, a test's id names one."""
    for test in tests:
        named = [name for name in servers if re.search(rf"\[{re.escape(name)}-(legacy|modern)\b", test.name)]
        about, text = frozenset(named or servers), test.message
        if logged := log_excerpt(test.log):
            text += "\nlogged meanwhile:\n" + "\n".join(f"  {line}" for line in logged.splitlines())
        title = _without_era(test.name)
        if step := _STEP.match(text):
            title = re.sub(r"^test_\w+\[(.*)\]$", r"\1", title)
            yield Symptom(Kind.SUITE_CASE, about, title, text, step[1] or step[2])
        else:
            yield Symptom(Kind.OUTLINE if _OUTLINE.match(text) else Kind.TEST, about, title, text)


def of_tests_left_out(names: Sequence[str], why: str) -> Iterator[Symptom]:
    if titles := list(dict.fromkeys(map(_without_era, names))):
        count = "1 test was" if len(titles) == 1 else f"{len(titles)} tests were"
        yield Symptom(Kind.LEFT_OUT, text=f"{count} {why}: {some_names(titles)}")


def _without_era(test: str) -> str:
    """A test's id without its server and era, so that it is the same in every cell."""
    return re.sub(r"\[(?:[\w.-]+?-)?(?:legacy|modern)\b-?", "[", test).replace("[]", "")
