"""The JUnit XML that a test runner wrote: what it says has run, and a copy that is safe to upload."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from mcp_lockstep.excerpts import log_excerpt
from mcp_lockstep.files import write_atomically
from mcp_lockstep.reports.inert import inert_junit, printable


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
            write_atomically(file, inert_junit(self._text.replace("&amp;quot;", "&quot;")))


def _failure_message(failure: str) -> str:
    """A failure's text without the source that pytest quotes, or node:test's wrapping of the error."""
    if re.search(r"(?m)^E  ", failure):
        return "\n".join(re.findall(r"(?m)^(?:>  .*|E  .*|(?!.*site-packages|\.\./)\S+\.py:\d+:.*)", failure))
    if wrapped := re.search(r"(?s)\n *cause: \[?(.*?)\]?(?: \{\n.*)?,?\n\}\s*$", failure):
        return log_excerpt(re.sub(r"(?m)^  ", "", wrapped[1]))
    if "\n    at " in failure:  # What a file that failed as a whole wrote to stderr.
        return log_excerpt(failure.strip().removeprefix("[").removesuffix("]"))
    return failure.strip()
