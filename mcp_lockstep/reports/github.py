"""Annotations and the job summary of GitHub Actions."""

import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Final

from mcp_lockstep.findings import Report
from mcp_lockstep.reports import wording
from mcp_lockstep.reports.inert import printable
from mcp_lockstep.reports.wording import one_line

# GitHub drops a step's whole summary once it passes 1 MiB, and several commands may share a step.
_MOST_SUMMARY_BYTES: Final = 256 * 1024
_IN_MESSAGE: Final = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY: Final = str.maketrans({"%": "%25", ":": "%3A", ",": "%2C"})


def annotations(report: Report) -> Iterator[str]:
    for entry in wording.grouped_entries(report):
        finding = entry.finding
        harmless = "notice" if finding.level == "compatible" else "warning"
        properties = {
            "file": finding.file and _from_workspace(finding.file),
            "line": finding.file and finding.line,
            "title": f"{finding.level}: {finding.rule}",
        }
        lines = (
            "; ".join(filter(None, (wording.subject(finding), entry.seen_in))),
            wording.explanation(finding),
            wording.more_like_it(entry.alike) if entry.alike else "",
        )
        kind = "error" if report.fails(finding) else harmless
        yield command(kind, "\n".join(filter(None, lines)), properties)


def command(kind: str, message: str, properties: Mapping[str, object]) -> str:
    pairs = (
        f"{key}={one_line(str(value)).translate(_IN_PROPERTY)}" for key, value in properties.items() if value
    )
    return f"::{kind} {','.join(pairs)}::{printable(message).translate(_IN_MESSAGE)}"


def append_summary(markdown: str) -> None:
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if not path:
        return
    content = markdown.encode()
    if len(content) > _MOST_SUMMARY_BYTES:
        content = (
            content[:_MOST_SUMMARY_BYTES].rpartition(b"\n\n- ")[0] + b"\n\nThe rest is in the job's log."
        )
    try:
        with Path(path).open("ab") as file:
            file.write(content + b"\n\n")
    except OSError as error:  # The log has the whole report, so the run need not fail.
        print(f"warning: the job summary cannot be written to {path}: {error.strerror}", file=sys.stderr)


def _from_workspace(file: str) -> str:
    """GitHub looks for an annotated file from the checkout's root, not from the working folder."""
    path, workspace = Path(file).resolve(), Path(os.environ.get("GITHUB_WORKSPACE", "")).resolve()
    return path.relative_to(workspace).as_posix() if path.is_relative_to(workspace) else file
