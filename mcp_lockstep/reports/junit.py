"""The report as JUnit XML: a test for each finding, which fails if the finding fails the run."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from mcp_lockstep.findings import Report
from mcp_lockstep.reports import wording
from mcp_lockstep.reports.wording import one_line, printable


def render(report: Report) -> str:
    title = one_line(report.title)
    suite = Element("testsuite", name=title)
    if not report.failed:  # Readers take a file without tests for a run that broke.
        SubElement(suite, "testcase", classname=title, name="passed")
    for entry in wording.entries(report.findings):
        finding = entry.finding
        name = "; ".join(filter(None, (finding.rule, wording.subject(finding), entry.seen_in)))
        test = SubElement(suite, "testcase", classname=title, name=one_line(name))
        for key, value in (("file", finding.file), ("line", finding.line)):
            if value:
                test.set(key, one_line(str(value)))
        if finding.level in report.failing:
            failure = SubElement(test, "failure", type=finding.level, message=one_line(finding.message))
            failure.text = wording.explanation(finding)
        else:
            SubElement(test, "system-out").text = f"{finding.level}: {wording.explanation(finding)}"
    if report.notes:
        SubElement(suite, "system-out").text = printable("\n".join(report.notes))
    return _document(suite)


def render_error(message: str) -> str:
    suite = Element("testsuite", name="mcp-lockstep")
    test = SubElement(suite, "testcase", classname="mcp-lockstep", name="run")
    SubElement(test, "error", message=one_line(message.partition("\n")[0])).text = printable(message)
    return _document(suite)


def _document(suite: Element) -> str:
    paths = {"tests": "testcase", "failures": "testcase/failure", "errors": "testcase/error"}
    counts = {name: str(len(suite.findall(path))) for name, path in paths.items()}
    suite.attrib.update(counts)
    root = Element("testsuites", counts)
    root.append(suite)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root, encoding="unicode")
