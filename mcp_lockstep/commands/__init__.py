"""The subcommands, by topic. Each has `configure_NAME(parser)` and `run_NAME(args) -> int`.

A command that takes a server finds the words after `--` in `args.command`.
"""

import argparse
from pathlib import Path

from mcp_lockstep.reports import FORMATS


def add_format_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--format", choices=FORMATS, default="text", help="how to report (default: text)")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="also write the report there as JUnit XML")
