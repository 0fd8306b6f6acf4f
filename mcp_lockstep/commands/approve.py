"""`mcp-lockstep approve`: accept what has changed, in the contract and in behaviour, and record why."""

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
from mcp_lockstep.driver.selection import Selection, ServerOptions
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.findings import ChangeKind, Finding
from mcp_lockstep.reports import emit
from mcp_lockstep.toolchain.installs import reusing_builds


def add_kind_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--as",
        dest="kind",
        choices=get_args(ChangeKind),
        help="what the change is, for the release notes and the version (default: break for a breaking "
        "finding, else fix)",
    )


def configure(parser: argparse.ArgumentParser) -> None:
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
def run(args: argparse.Namespace) -> int:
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
