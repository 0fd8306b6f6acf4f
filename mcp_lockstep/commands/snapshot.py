"""`mcp-lockstep snapshot`: print what the servers offer, as a contract."""

import argparse
import sys

from mcp_lockstep.checks.contract.drift import offered_contract
from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, add_tool_option, select_servers
from mcp_lockstep.contract.model import dumps
from mcp_lockstep.findings import Report
from mcp_lockstep.reports import emit
from mcp_lockstep.secrets import mask_passed


def configure(parser: argparse.ArgumentParser) -> None:
    add_tool_option(parser, "pin")
    add_format_option(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    contract, findings = offered_contract(select_servers(args), args.tool)
    if contract is not None:
        sys.stdout.write(mask_passed(dumps(contract)))
    # Stdout holds the contract and nothing else, so that it can be redirected.
    return emit(Report("snapshot", findings), args.format, args.junit, stream=sys.stderr) if findings else 0
