"""`mcp-lockstep lint [FILE]`: the specification's and the hosts' rules, on a contract file."""

import argparse
from pathlib import Path

from mcp_lockstep.commands import add_format_option
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.lint import lint
from mcp_lockstep.contract.tokens import cost_report
from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Report
from mcp_lockstep.reports import emit
from mcp_lockstep.reports.policy import apply_policy, config_or_defaults


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="the default is the repo's contract"
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="take levels and waivers from this file")
    add_format_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.command:
        raise InputError("lint reads a file; to lint a running server, use `mcp-lockstep check -- COMMAND`")
    config = config_or_defaults(args.config)
    path = args.file or config.contract
    contract = load_contract(path)
    cost = cost_report({display(path): contract}, config.limits.tool_list_tokens, "file")
    # No server ran, so this run cannot tell whether a waiver is stale.
    findings, notes = apply_policy([*lint(contract), *cost.findings], config)
    if contract.short:
        notes += ("Tools in the short form have no schemas, so only their names were checked.",)
    report = Report(f"lint {display(path)}", findings, notes=(*cost.notes, *notes), data=cost.data)
    return emit(report, args.format, args.junit)
