"""`mcp-lockstep record`: stand in for a server, and write the calls that a host makes as a case."""

import argparse
from dataclasses import replace
from pathlib import Path

from mcp_lockstep.commands.options import add_recording_options, add_server_options, select_servers
from mcp_lockstep.errors import InputError
from mcp_lockstep.record.proxy import record_host
from mcp_lockstep.record.upstream import for_own_calls


def configure(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="the case file to write; if a.yml exists, a-2.yml is written, and so on",
    )
    target.add_argument(
        "--again", type=Path, metavar="FILE", help="record this file's cases again, on the real upstream"
    )
    parser.add_argument(
        "--name", help="the case's name (default: the tools that it calls); with --again, only that case"
    )
    add_recording_options(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.out and args.out.suffix.lower() not in (".yml", ".yaml"):
        raise InputError(f"--out {args.out}: must name a file that ends in .yml or .yaml")
    selection = select_servers(args)
    if not selection.servers:
        raise InputError(f"{selection.config.file} has no server; end with `-- COMMAND...`, or give --url")
    [server] = replace(selection, servers=selection.servers[:1]).installed().servers
    server = for_own_calls(server, live=args.live or bool(args.again), recorded=True)
    if args.again:
        from mcp_lockstep.record.again import record_file_again

        record_file_again(args.again, args.name, server, selection)
        return 0
    return record_host(selection, server, args.out, args.name, args.scratch, args.era)
