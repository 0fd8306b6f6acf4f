"""The commands of a release: `changelog`, `docs` and `versions`."""

import argparse
from pathlib import Path

from mcp_lockstep.checks.contract.base_commit import NoBase
from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, select_servers
from mcp_lockstep.config.model import REFERENCE_NAME
from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Report
from mcp_lockstep.release.changes import (
    Release,
    previous_release,
    release_at,
    release_notes,
    tag_under_test,
)
from mcp_lockstep.release.reference import (
    reference_for,
    staleness,
    write_reference,
)
from mcp_lockstep.release.versions import check_versions
from mcp_lockstep.reports import emit, print_progress
from mcp_lockstep.reports.policy import apply_policy, config_or_defaults
from mcp_lockstep.reports.release_notes import FORMATS, print_release_notes
from mcp_lockstep.secrets import register_config
from mcp_lockstep.semver import parse_tag


def configure_changelog(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--base", metavar="GITREF", help="list the changes since this commit (default: the previous release)"
    )
    parser.add_argument(
        "--contract", type=Path, metavar="FILE", help="only this file, not the contracts of lockstep.yml"
    )
    parser.add_argument(
        "--config", type=Path, metavar="FILE", help="use this file, not the nearest lockstep.yml"
    )
    parser.add_argument(
        "--format", choices=FORMATS, default="markdown", help="how to write the notes (default: markdown)"
    )


def run_changelog(args: argparse.Namespace) -> int:
    if args.command:
        raise InputError("changelog reads the contract and its history, and starts no server")
    config = config_or_defaults(args.config)
    register_config(config)
    notes = release_notes(config, _since(config.root, args.base), args.contract)
    print_release_notes(notes, args.format)
    if count := sum(change.bump == "major" and not change.reason for change in notes.changes):
        print_progress(
            f"warning: {count} of the breaks {'has' if count == 1 else 'have'} no recorded reason; "
            "`approve --base GITREF --reason TEXT` records one"
        )
    return 0


def _since(folder: Path, ref: str | None) -> Release | None:
    if ref is None:
        return previous_release(folder, parse_tag(tag_under_test(folder) or ""))
    try:
        return release_at(folder, ref)
    except NoBase:
        return None


def configure_docs(parser: argparse.ArgumentParser) -> None:
    usual = f"(default: {REFERENCE_NAME}, beside lockstep.yml)"
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--out", nargs="?", const="", metavar="FILE", help=f"write it to a file {usual}")
    action.add_argument("--check", nargs="?", const="", metavar="FILE", help=f"fail if it is stale {usual}")
    parser.add_argument("--server", metavar="NAME", help="describe this server, with its own contract")
    parser.add_argument("--contract", type=Path, metavar="FILE", help="describe this contract")
    parser.add_argument("--cases", type=Path, metavar="PATH", help="take the examples from these cases")
    parser.add_argument("--config", type=Path, metavar="FILE", help="use this file, not the nearest one")
    add_format_option(parser)


def run_docs(args: argparse.Namespace) -> int:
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


def configure_versions(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tag",
        metavar="TAG",
        help="check as if the working tree had this tag (default: the tag that CI is building, or HEAD's)",
    )
    add_format_option(parser)
    add_server_options(parser)


def run_versions(args: argparse.Namespace) -> int:
    if args.tag is not None and not parse_tag(args.tag):
        raise InputError(f"--tag {args.tag!r} names no version; write it like v1.2.0")
    return emit(check_versions(select_servers(args), args.tag), args.format, args.junit)
