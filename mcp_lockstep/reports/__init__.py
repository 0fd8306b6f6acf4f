"""The only code that prints a verdict. Each format is a thin view over a Report."""

import argparse
import json
import sys

from mcp_lockstep.errors import LockstepError
from mcp_lockstep.findings import Report


def add_format_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=("text", "json"), default="text")


def emit(report: Report, format: str) -> int:
    """Print the report and return the exit code that it calls for."""
    if format == "json":
        print(json.dumps({"findings": [finding.as_json() for finding in report.findings], **report.data}))
    else:
        for finding in report.findings:
            print(f"{finding.level} {finding.rule}: {finding.message!r}")
        print(*report.notes, sep="\n")
    return int(report.failed)


def print_error(error: LockstepError, format: str) -> None:
    print(f"error: {error}", file=sys.stderr)
