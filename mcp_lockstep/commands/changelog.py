"""`mcp-lockstep changelog`: release notes from the contract and the approvals, and the bump that fits."""

import argparse
from pathlib import Path

from mcp_lockstep.checks.contract.base_commit import NoBase
from mcp_lockstep.errors import InputError
from mcp_lockstep.release.changes import (
    Release,
    previous_release,
    release_at,
    release_notes,
    tag_under_test,
)
from mcp_lockstep.reports import print_progress
from mcp_lockstep.reports.policy import config_or_defaults
from mcp_lockstep.reports.release_notes import FORMATS, print_release_notes
from mcp_lockstep.secrets import register_config
from mcp_lockstep.semver import parse_tag


def configure(parser: argparse.ArgumentParser) -> None:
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


def run(args: argparse.Namespace) -> int:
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
