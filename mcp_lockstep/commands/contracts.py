"""The commands that read contract files: `diff` and `lint`."""

import argparse
from dataclasses import replace
from pathlib import Path

from mcp_lockstep.commands import add_format_option
from mcp_lockstep.config import Config
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.contract.lint import lint
from mcp_lockstep.contract.model import refuse_unlisted
from mcp_lockstep.contract.tokens import cost_change_report, cost_report
from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import FAIL_ON_LEVELS, Report
from mcp_lockstep.reports import emit
from mcp_lockstep.reports.policy import apply_policy, config_or_defaults


def configure_diff(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", nargs="?", type=Path, metavar="OLD", help="the contract that clients rely on")
    parser.add_argument("new", nargs="?", type=Path, metavar="NEW", help="the contract that replaces it")
    parser.add_argument(
        "--base",
        metavar="GITREF",
        help="compare the repo's contract and lockstep.yml with those at the merge base of HEAD and GITREF; "
        "`auto` finds the commit that clients have",
    )
    parser.add_argument(
        "--contract", type=Path, metavar="FILE", help="with --base: this file, not lockstep.yml's"
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="use this file, not the nearest lockstep.yml"
    )
    parser.add_argument(
        "--fail-on",
        choices=FAIL_ON_LEVELS,
        default="breaking",
        help="the mildest change that fails (default: breaking)",
    )
    parser.add_argument(
        "--tool", action="append", default=[], metavar="NAME", help="compare only this tool; repeatable"
    )
    add_format_option(parser)


def run_diff(args: argparse.Namespace) -> int:
    with_files = args.new and args.base is None and not args.contract
    with_base = args.base is not None and not args.old
    if args.command or not (with_files or with_base):
        raise InputError("diff takes either two files, OLD and NEW, or --base GITREF")
    config = config_or_defaults(args.config)
    if with_files:
        report = _of_files(args, config)
    else:
        from mcp_lockstep.checks.contract.base_branch import diff_since

        report = diff_since(args.base, config, args.contract, args.tool, args.config)
    return emit(replace(report, failing=FAIL_ON_LEVELS[args.fail_on]), args.format, args.junit)


def _of_files(args: argparse.Namespace, config: Config) -> Report:
    old, new = load_contract(args.old), load_contract(args.new)
    refuse_unlisted(args.tool, (old, new), "in either contract")
    changes = (change for change in diff(old, new) if not args.tool or change.tool in args.tool)
    findings, notes = apply_policy(changes, config)
    report = Report(f"diff {display(args.old)} {display(args.new)}", findings, notes=notes)
    return report.joined(cost_change_report([(display(args.new), old, new)]))


def configure_lint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="the default is the repo's contract"
    )
    parser.add_argument("--config", type=Path, metavar="FILE", help="take levels and waivers from this file")
    add_format_option(parser)


def run_lint(args: argparse.Namespace) -> int:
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
