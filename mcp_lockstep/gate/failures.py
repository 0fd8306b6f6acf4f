"""The reports of a cell, and making one from a test runner's JUnit XML."""

import json
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from textwrap import indent
from typing import Final
from xml.etree import ElementTree

from mcp_lockstep.excerpts import log_excerpt
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import (
    TEST_FAILED,
    Finding,
    Report,
)
from mcp_lockstep.reports.sanitizing import printable, sanitize_junit
from mcp_lockstep.reports.wording import some_names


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
