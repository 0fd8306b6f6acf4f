"""`mcp-lockstep snapshot`: print what the servers offer, as a contract."""

import argparse
import sys
from operator import attrgetter

from mcp_lockstep.checks.contract.drift import disagreements, merged, whole_offers
from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, add_tool_option, select_servers
from mcp_lockstep.contract.model import dumps, narrowed, pin_of, refuse_unlisted
from mcp_lockstep.driver.survey import REQUEST_UNANSWERED, SERVER_EXITED
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.findings import Report
from mcp_lockstep.reports import emit
from mcp_lockstep.reports.policy import apply_policy, check_policy
from mcp_lockstep.secrets import mask_passed


def configure(parser: argparse.ArgumentParser) -> None:
    add_tool_option(parser, "pin")
    add_format_option(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    selection, *others = select_servers(args).parts(attrgetter("contract"))
    if others:
        names = ", ".join(server.name for part in (selection, *others) for server in part.servers)
        raise InputError(f"these servers do not share a contract, so choose one with --server: {names}")
    check_policy(selection.config)
    surveys = selection.surveys()
    findings = tuple(gap for survey in surveys for gap in survey.gaps)
    for gap in findings:
        if gap.rule in (REQUEST_UNANSWERED.id, SERVER_EXITED.id):
            raise ServerError(f"{gap.server}, {gap.era} era: {gap.message}\n{gap.evidence or ''}".strip())
    if not findings:
        contracts = whole_offers(surveys, selection.config)
        if args.tool:
            refuse_unlisted(args.tool, contracts.values(), "on the server")
            contracts = {key: narrowed(contract, args.tool) for key, contract in contracts.items()}
        findings, _ = apply_policy(disagreements(contracts, selection.config), selection.config)
        contract = merged(contracts, selection.config)
        sys.stdout.write(mask_passed(dumps(pin_of(contract, args.tool) if args.tool else contract)))
    # Stdout holds the contract and nothing else, so that it can be redirected.
    return emit(Report("snapshot", findings), args.format, args.junit, stream=sys.stderr) if findings else 0
