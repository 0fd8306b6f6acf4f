"""The commands that find and accept changes: `compare` and `approve`."""

import argparse
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import get_args

from mcp_lockstep.adopt.starter_cases import SNAPSHOT_TAG, refresh_cases
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, add_tool_option, typed
from mcp_lockstep.compare.approve import ApproveRequest, approve
from mcp_lockstep.compare.run import CompareRequest, Interrupted, report_of
from mcp_lockstep.driver.selection import Selection, ServerOptions
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.findings import FAIL_ON_LEVELS, ChangeKind, Finding
from mcp_lockstep.reports import emit, print_error
from mcp_lockstep.toolchain.installs import reusing_builds


def add_kind_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--as",
        dest="kind",
        choices=get_args(ChangeKind),
        help="what the change is, for the release notes and the version (default: break for a breaking "
        "finding, else fix)",
    )


def configure_approve(parser: argparse.ArgumentParser) -> None:
    add_kind_option(parser)
    parser.add_argument(
        "--reason",
        type=_reason_text,
        metavar="TEXT",
        help="the release note; a break and a change of behaviour need one",
    )
    parser.add_argument(
        "--finding",
        action="append",
        default=[],
        metavar="TOKEN",
        help="compare nothing: accept this finding, as `compare` printed it in CI; repeatable",
    )
    parser.add_argument(
        "--reason-for",
        action="append",
        default=[],
        nargs=2,
        metavar=("NAME", "TEXT"),
        help="the reason for the changes of one tool, prompt or resource, or of one TOOL.ARGUMENT",
    )
    parser.add_argument(
        "--base",
        metavar="GITREF",
        help="leave the contract as it is, and record the reason for what has changed since GITREF",
    )
    parser.add_argument(
        "--contract", type=Path, metavar="FILE", help="this file, not the one in lockstep.yml"
    )
    add_tool_option(parser, "pin")
    add_server_options(parser)
    add_format_option(parser)


@reusing_builds()
def run_approve(args: argparse.Namespace) -> int:
    request = typed(ApproveRequest, args)
    selection = request.select(typed(ServerOptions, args))
    report, accepted = approve(request, selection)
    notes = record_again(selection, accepted) if accepted else []
    return emit(replace(report, notes=(*report.notes, *notes)), args.format, args.junit)


def record_again(selection: Selection, findings: Iterable[Finding]) -> list[str]:
    """Give today's answers to the `snapshot` cases of what the findings are about. Returns notes."""
    targets = {target for finding in findings for target in finding.subjects}
    notes: list[str] = []
    for part in (part for part in selection.parts() if part.from_config and part.config.cases.exists()):
        try:
            cases = load_cases(part.config.cases, part.config.servers, part.config.identities)
            stale = [case for case in cases if SNAPSHOT_TAG in case.tags and case.steps[0].target in targets]
            if stale := [case for case in stale if len(case.steps) == 1]:
                server = part.installed().servers[0]
                notes += refresh_cases(stale, server, server.eras or part.surveys()[0].contracts, part.config)
        except LockstepError as error:
            notes.append(f"The cases tagged `{SNAPSHOT_TAG}` keep their old answers: {error}")
    return notes


def _reason_text(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("must say why, in words")
    return text.strip()


def configure_compare(parser: argparse.ArgumentParser) -> None:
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


def run_compare(args: argparse.Namespace) -> int:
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
