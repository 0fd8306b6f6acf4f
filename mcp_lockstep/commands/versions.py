"""`mcp-lockstep versions`: the tag, the packages and serverInfo agree, and the bump fits the changes."""

import argparse

from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, select_servers
from mcp_lockstep.errors import InputError
from mcp_lockstep.release.versions import check_versions
from mcp_lockstep.reports import emit
from mcp_lockstep.semver import parse_tag


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tag",
        metavar="TAG",
        help="check as if the working tree had this tag (default: the tag that CI is building, or HEAD's)",
    )
    add_format_option(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.tag is not None and not parse_tag(args.tag):
        raise InputError(f"--tag {args.tag!r} names no version; write it like v1.2.0")
    return emit(check_versions(select_servers(args), args.tag), args.format, args.junit)
