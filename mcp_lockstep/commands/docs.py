"""`mcp-lockstep docs`: a Markdown reference of the server, from the contract and the cases."""

import argparse
from pathlib import Path

from mcp_lockstep.commands import add_format_option
from mcp_lockstep.config.model import REFERENCE_NAME
from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Report
from mcp_lockstep.release.reference import (
    reference_for,
    staleness,
    write_reference,
)
from mcp_lockstep.reports import emit
from mcp_lockstep.reports.policy import apply_policy, config_or_defaults


def configure(parser: argparse.ArgumentParser) -> None:
    usual = f"(default: {REFERENCE_NAME}, beside lockstep.yml)"
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--out", nargs="?", const="", metavar="FILE", help=f"write it to a file {usual}")
    action.add_argument("--check", nargs="?", const="", metavar="FILE", help=f"fail if it is stale {usual}")
    parser.add_argument("--server", metavar="NAME", help="describe this server, with its own contract")
    parser.add_argument("--contract", type=Path, metavar="FILE", help="describe this contract")
    parser.add_argument("--cases", type=Path, metavar="PATH", help="take the examples from these cases")
    parser.add_argument("--config", type=Path, metavar="FILE", help="use this file, not the nearest one")
    add_format_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.command:
        raise InputError("docs reads the contract and the cases, and starts no server; `init` writes those")
    config = config_or_defaults(args.config)
    reference = reference_for(config, args.server, args.contract, args.cases)
    if args.out is None and args.check is None:
        print(reference, end="")
        return 0
    file = Path(args.out or args.check or config.root / REFERENCE_NAME)
    if args.check is not None:
        findings, notes = apply_policy(staleness(file, reference), config)
        return emit(Report(f"docs {display(file)}", findings, notes=notes), args.format, args.junit)
    write_reference(file, reference)
    return emit(Report("docs", (), notes=(f"Wrote {display(file)}.",)), args.format, args.junit)
