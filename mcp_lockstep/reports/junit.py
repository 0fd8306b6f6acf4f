"""Reports as JUnit XML."""

from collections.abc import Iterable
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from mcp_lockstep.findings import Report, Status, Suite
from mcp_lockstep.reports import wording
from mcp_lockstep.reports.grouping import entries
from mcp_lockstep.reports.sanitizing import printable
from mcp_lockstep.reports.wording import one_line


def render(report: Report) -> str:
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
