"""`mcp-lockstep init`: put existing servers under the gate."""

import argparse

from mcp_lockstep.adopt.init import InitOptions, adopt
from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, add_tool_option, typed
from mcp_lockstep.driver.selection import ServerOptions
from mcp_lockstep.reports import emit


def configure_init(parser: argparse.ArgumentParser) -> None:
    add_tool_option(parser, "pin")
    parser.add_argument(
        "--build",
        metavar="LINE",
        help="what builds the server, or '' for nothing (default: found in its project)",
    )
    parser.add_argument(
        "--schedule",
        action="store_true",
        help="also write a workflow that checks each server's newest release every day",
    )
    parser.add_argument(
        "--vendor",
        action="store_true",
        help="keep mcp-lockstep's wheel in vendor/, even if CI could fetch it",
    )
    add_server_options(parser)
    add_format_option(parser)


def run_init(args: argparse.Namespace) -> int:
    return emit(adopt(typed(InitOptions, args), typed(ServerOptions, args)), args.format, args.junit)
