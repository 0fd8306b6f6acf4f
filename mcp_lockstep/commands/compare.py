"""`mcp-lockstep compare`: what two servers do differently behind the same schemas."""

import argparse
from dataclasses import replace
from pathlib import Path

from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.approve import add_kind_option, record_again
from mcp_lockstep.commands.options import add_server_options, typed
from mcp_lockstep.compare.run import CompareRequest, Interrupted, report_of
from mcp_lockstep.driver.selection import ServerOptions
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.findings import FAIL_ON_LEVELS
from mcp_lockstep.reports import emit, print_error


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--old", metavar="'COMMAND or URL'", help="the server that clients rely on")
    parser.add_argument("--new", metavar="'COMMAND or URL'", help="the server that replaces it")
    parser.add_argument(
        "--base", metavar="GITREF", help="compare each server with itself at that commit; `auto` as for diff"
    )
    parser.add_argument("--cases", type=Path, metavar="PATH", help="start from this case file, or a folder")
    parser.add_argument(
        "--allow", action="append", default=[], metavar="TOOL", help="with no sandbox: call this tool too"
    )
    parser.add_argument("--allow-all", action="store_true", help="with no sandbox: call every tool")
    parser.add_argument("--tool", action="append", default=[], metavar="NAME", help="judge only this tool")
    parser.add_argument(
        "--calls", type=_count, metavar="N", help="how many calls (default: by the tools and the change)"
    )
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed makes the same calls")
    parser.add_argument(
        "--hand-over",
        action="store_true",
        help="also let each side read what the other stored, as --base does",
    )
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="write each finding's case there")
    parser.add_argument("--reason", metavar="TEXT", help="with --base: approve what is found, and record why")
    add_kind_option(parser)
    parser.add_argument(
        "--fail-on",
        choices=FAIL_ON_LEVELS,
        default="review",
        help="the mildest change that fails (default: review)",
    )
    add_format_option(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    request = typed(CompareRequest, args)
    selection = request.select(typed(ServerOptions, args))
    try:
        report = report_of(request, selection)
    except Interrupted as interrupt:
        data = {**interrupt.report.data, "interrupted": True}
        emit(replace(interrupt.report, failing=FAIL_ON_LEVELS[args.fail_on], data=data), args.format)
        if args.junit:
            print_error(LockstepError("the comparison was interrupted"), "text", args.junit)
        raise interrupt.cause from None
    if request.reason:
        notes = record_again(selection, (finding for finding in report.findings if finding.approved))
        report = replace(report, notes=(*report.notes, *notes))
    return emit(report, args.format, args.junit)


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) <= 1_000_000:
        raise argparse.ArgumentTypeError("must be a whole number from 1 to 1000000")
    return int(text)
