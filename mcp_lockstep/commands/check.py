"""The commands that look at one running server: `check` and `snapshot`."""

import argparse
import sys
from pathlib import Path

from mcp_lockstep.checks.contract.drift import offered_contract
from mcp_lockstep.checks.plan import GROUPS, CheckOptions
from mcp_lockstep.checks.run import check
from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, add_tool_option, select_servers, typed
from mcp_lockstep.contract.model import dumps
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.eras import runs_beside_other_eras
from mcp_lockstep.findings import Report
from mcp_lockstep.reports import emit
from mcp_lockstep.secrets import mask_passed


def configure_check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--contract", type=Path, metavar="FILE", help="fail unless the server equals this")
    parser.add_argument("--cases", type=Path, metavar="PATH", help="run this case file, or a folder of them")
    parser.add_argument(
        "-k", dest="name", metavar="TEXT", help="run only the cases whose name holds this, or FILE:LINE"
    )
    parser.add_argument("--tag", action="append", default=[], help="run only the cases with this tag")
    parser.add_argument(
        "--skip-tag", action="append", default=[], metavar="TAG", help="leave out the cases with this tag"
    )
    parser.add_argument(
        "--generate",
        action="store_true",
        help="call the tools with arguments derived from their schemas",
    )
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="TOOL",
        help="with no sandbox: let --generate call this tool",
    )
    parser.add_argument("--seed", type=int, metavar="N", help="the same seed generates the same calls")
    parser.add_argument(
        "--only",
        action="extend",
        type=_groups,
        metavar="GROUPS",
        help=f"run these of {','.join(GROUPS)} (default: lint, wire, lockstep.yml's contract and cases)",
    )
    parser.add_argument(
        "--heavy", action="store_true", help="also send a server at a URL oversized bodies, hang-ups and load"
    )
    add_tool_option(parser, "check")
    parser.add_argument(
        "--newest", action="store_true", help="start the newest release of each published server instead"
    )
    parser.add_argument(
        "--verbose", "-v", action="store_true", help="fold no finding into another that explains it"
    )
    add_format_option(parser)
    add_server_options(parser)


def run_check(args: argparse.Namespace) -> int:
    report = check(
        typed(CheckOptions, args), select_servers(args), beside_other_eras=runs_beside_other_eras()
    )
    return emit(report, args.format, args.junit)


def _groups(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    for name in names:
        if name not in GROUPS:
            raise argparse.ArgumentTypeError(f"there is no group {name!r}; {suggestion(name, GROUPS)}")
    return names


def configure_snapshot(parser: argparse.ArgumentParser) -> None:
    add_tool_option(parser, "pin")
    add_format_option(parser)
    add_server_options(parser)


def run_snapshot(args: argparse.Namespace) -> int:
    contract, findings = offered_contract(select_servers(args), args.tool)
    if contract is not None:
        sys.stdout.write(mask_passed(dumps(contract)))
    # Stdout holds the contract and nothing else, so that it can be redirected.
    return emit(Report("snapshot", findings), args.format, args.junit, stream=sys.stderr) if findings else 0
