"""The only code that prints a verdict. Each format is a thin view over a Report."""

import json
import os
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Final, TextIO

from mcp_lockstep.errors import LockstepError, ServerError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import BAD_INPUT, NO_START, Finding, Report, Suite
from mcp_lockstep.reports import formats
from mcp_lockstep.reports.sanitizing import printable
from mcp_lockstep.reports.wording import headline
from mcp_lockstep.secrets import mask, mask_credentials, mask_json, mask_name

FORMATS: Final = ("text", "json", "markdown", "junit", "github")
GATE_FILE_VARIABLE: Final = "MCP_LOCKSTEP_GATE_FILE"
"""Names a file through which a command tells test.sh its report."""
RUNNING_PREFIX: Final = "[running] "
FOUND_PREFIX: Final = "[found] "
PROGRESS_SECONDS = 2.0
"""A command is silent for this long. Then it says what it is doing, at intervals that grow."""
LONGEST_SILENCE_SECONDS: Final = 16
_news: Final[dict[str, str]] = {}
"""The running command's step and its first finding, by their prefixes."""
# The fields of a finding that are masked. The others hold our own words, such as the rule and the level.
_MASKERS: Final = {
    **dict.fromkeys(("message", "witness", "evidence", "resource", "log", "upstream", "rerun"), mask),
    **dict.fromkeys(("tool", "prompt", "case", "path", "shows_in"), mask_name),
    **dict.fromkeys(("server", "identity", "file"), mask_credentials),
}


def emit(report: Report, format: str, junit: Path | None = None, *, stream: TextIO | None = None) -> int:
    """Print the report and return the exit code that it calls for."""
    stream = stream or sys.stdout
    _news.clear()  # No line of progress may follow the verdict.
    report = without_secrets(report)
    print(_render(report, format, _wants_colour(stream)), file=stream, flush=True)
    if format == "github":
        formats.append_summary(formats.render_markdown(report))
    if junit:
        write_atomically(junit, _render(report, "junit") + "\n")
    _tell_gate(report)
    return int(report.failed)


def _tell_gate(report: Report) -> None:
    if file := os.environ.get(GATE_FILE_VARIABLE):
        findings = [finding.as_json() for finding in report.findings]
        fields = {**vars(report), "findings": findings, "failing": list(report.failing)}
        write_atomically(Path(file), json.dumps(fields))


def told_report(file: Path) -> Report:
    """The report that a command wrote to the file that GATE_FILE_VARIABLE named."""
    fields = json.loads(file.read_bytes())
    findings = tuple(Finding(**finding) for finding in fields.pop("findings"))
    return Report(**fields | {"findings": findings, "failing": frozenset(fields["failing"])})


def emit_suites(suites: Iterable[Suite], junit: Path | None) -> int:
    """Print each suite as soon as it has run, and return the exit code."""
    shown = []
    for suite in suites:
        results = [
            replace(result, name=mask_name(result.name), detail=mask(result.detail))
            for result in suite.results
        ]
        shown.append(replace(suite, title=mask(suite.title), results=results))
        print(*formats.suite_lines(shown[-1]), "", sep="\n", flush=True)
    if junit:
        write_atomically(junit, formats.render_suites(shown) + "\n")
    report = Report("deployment", tuple(finding for suite in shown for finding in suite.findings))
    _tell_gate(report)
    return int(report.failed)


def print_progress(text: str) -> None:
    """Print to stderr, so that a report on stdout stays whole."""
    print(text, file=sys.stderr, flush=True)


def now_doing(step: str) -> None:
    _news[RUNNING_PREFIX] = step


def tell_first(findings: Iterable[Finding]) -> None:
    """Have the command's first grave finding shown before its report, if that is still far off."""
    grave = (finding for finding in findings if finding.level in ("breaking", "error", "review"))
    if FOUND_PREFIX not in _news and (first := next(grave, None)):
        _news[FOUND_PREFIX] = headline(_masked_finding(first))


@contextmanager
def showing_progress() -> Iterator[None]:
    """While the block runs, print what `now_doing` and `tell_first` were given."""
    ended, shown = threading.Event(), set[str]()

    def show() -> None:
        waited = due = 0.0
        while not ended.wait(pause := PROGRESS_SECONDS / 8):
            waited += pause
            for prefix, text in list(_news.items()) if waited >= PROGRESS_SECONDS else ():
                if text not in shown and (prefix == FOUND_PREFIX or waited >= due):
                    print_progress(prefix + printable(mask(text)))
                    shown.add(text)
                    due = waited + min(waited, LONGEST_SILENCE_SECONDS)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        _news.clear()


def report_of_error(error: LockstepError) -> Report:
    rule = NO_START if error.exit_code == ServerError.exit_code else BAD_INPUT
    return Report("error", (Finding(rule, "error", mask(str(error)), error.server),))


def print_error(error: LockstepError, format: str, junit: Path | None = None) -> None:
    message = mask(str(error))
    print(f"error: {printable(message)}", file=sys.stderr)
    _tell_gate(report_of_error(error))
    if format == "github":
        print(formats.command("error", message, {"title": "mcp-lockstep"}))
    if junit:
        # Otherwise the previous run's file would still report a pass.
        try:
            write_atomically(junit, formats.render_error(message) + "\n")
        except LockstepError as failure:
            if str(failure) != str(error):
                print_error(failure, format)


def _render(report: Report, format: str, colour: bool = False) -> str:
    if format == "json":
        findings = [finding.as_json() for finding in report.findings]
        notes = {"notes": report.all_notes} if report.all_notes else {}
        left_out = {"left_out": report.left_out} if report.left_out else {}
        return json.dumps({"findings": findings, **notes, **left_out, **report.data}, indent=2)
    if format == "junit":
        return formats.render_junit(report)
    if format == "markdown":
        return formats.render_markdown(report)
    if format == "github":
        return "\n".join([*formats.annotations(report), formats.render_text(report)])
    return formats.render_text(report, colour)


def _wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def without_secrets(report: Report) -> Report:
    """Masking comes first: once a format has escaped or cut a secret, it may not be recognised."""
    return replace(
        report,
        title=mask_name(report.title),
        findings=tuple(map(_masked_finding, report.findings)),
        notes=tuple(map(mask, report.notes)),
        left_out=tuple(map(mask, report.left_out)),
        base=mask(report.base),
        accept=tuple(map(mask, report.accept)),
        headlines=tuple(map(mask, report.headlines)),
        data={key: mask_json(value, mask_name) for key, value in report.data.items()},
    )


def _masked_finding(finding: Finding) -> Finding:
    fields = {key: mask_json(getattr(finding, key), masker) for key, masker in _MASKERS.items()}
    return replace(finding, **fields)
