"""What went wrong in a cell, read from a test runner's JUnit XML or from a command's findings."""

import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Final
from xml.etree import ElementTree

from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import log_excerpt
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import Finding
from mcp_lockstep.reports.sanitizing import printable, sanitize_junit
from mcp_lockstep.reports.wording import some_names
from mcp_lockstep.rules import group_of


@dataclass(frozen=True)
class FailedTest:
    name: str
    message: str
    log: str
    """What pytest captured while the test ran."""


class SuiteReport:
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


# The first lines of what the suites in both languages say about a case and about the contract.
_STEP: Final = re.compile(r"\S.*?:\d+: (?:setup: )?(?:tool (\S+)|\S+ lists no tool '(\S+)'|prompt|resource)")
_OUTLINE: Final = re.compile(r"\S+ \(\w+\) differs from ")


class FailureKind(IntEnum):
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
class Failure:
    """Something that went wrong in a cell. The kinds after WARNING are only notes for the summary."""

    kind: FailureKind
    servers: frozenset[str] = frozenset()
    title: str = ""
    """The name of a test."""
    text: str = ""
    tool: str | None = None
    finding: Finding | None = None


_recorded: Final[list[Failure]] = []


def record(found: Iterable[Failure]) -> None:
    _recorded.extend(found)


def take_recorded() -> tuple[Failure, ...]:
    """Return and forget the failures that this process has recorded."""
    taken = tuple(_recorded)
    _recorded.clear()
    return taken


def of_command(file: Path, servers: Sequence[str]) -> Iterator[Failure]:
    """The failures in the file that an `mcp-lockstep` command wrote for the gate, if it wrote one."""
    if not file.exists():
        return
    report = json.loads(file.read_bytes())
    if message := report.get("error"):
        named = frozenset(
            name for name in servers if re.match(rf"(as \S+: )?{re.escape(name)}[,:] ", message)
        )
        kind = FailureKind.NO_START if report["exit_code"] == ServerError.exit_code else FailureKind.BAD_INPUT
        yield Failure(kind, frozenset(named), text=message)
        return
    yield from (Failure(FailureKind.LEFT_OUT, text=sentence) for sentence in report["left_out"])
    for kind, text in ((FailureKind.REACH, report["reach"]), (FailureKind.ADVICE, report["accept"])):
        if text:
            yield Failure(kind, text=text)
    for finding in (Finding(**fields) for fields in report["findings"]):
        about = frozenset(filter(None, [finding.server]))
        if finding.approved:
            subject = finding.tool or finding.prompt or finding.resource or finding.server
            yield Failure(FailureKind.ACCEPTED, text=f"{subject} ({finding.approved})")
            continue
        if finding.level not in report["failing"]:
            kind = FailureKind.WARNING
        else:
            kind = FailureKind.FINDING if finding.level in ("error", "warning") else FailureKind.CHANGE
        # A changed contract shows in the diff of its file. Changed behaviour shows nowhere else.
        to_review = finding.level == "review" and group_of(finding) == "compare"
        if kind is not FailureKind.WARNING or finding.level == "warning" or to_review:
            yield Failure(kind, about, tool=finding.tool, finding=finding)


def of_tests(tests: Iterable[FailedTest], servers: Sequence[str]) -> Iterator[Failure]:
    """A failure for each failed test. If the suite has several `servers`, a test's id names one."""
    for test in tests:
        named = [name for name in servers if re.search(rf"\[{re.escape(name)}-(legacy|modern)\b", test.name)]
        about, text = frozenset(named or servers), test.message
        if logged := log_excerpt(test.log):
            text += "\nlogged meanwhile:\n" + "\n".join(f"  {line}" for line in logged.splitlines())
        title = _without_era(test.name)
        if step := _STEP.match(text):
            title = re.sub(r"^test_\w+\[(.*)\]$", r"\1", title)
            yield Failure(FailureKind.SUITE_CASE, about, title, text, step[1] or step[2])
        else:
            yield Failure(
                FailureKind.OUTLINE if _OUTLINE.match(text) else FailureKind.TEST, about, title, text
            )


def of_tests_left_out(names: Sequence[str], why: str) -> Iterator[Failure]:
    if titles := list(dict.fromkeys(map(_without_era, names))):
        count = "1 test was" if len(titles) == 1 else f"{len(titles)} tests were"
        yield Failure(FailureKind.LEFT_OUT, text=f"{count} {why}: {some_names(titles)}")


def _without_era(test: str) -> str:
    """A test's id without its server and era, so that it is the same in every cell."""
    return re.sub(r"\[(?:[\w.-]+?-)?(?:legacy|modern)\b-?", "[", test).replace("[]", "")
