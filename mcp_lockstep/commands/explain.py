"""`mcp-lockstep explain [RULE]`: why a rule exists, who gets hurt, and the fix."""

import argparse

from mcp_lockstep.errors import InputError
from mcp_lockstep.reports import catalogue
from mcp_lockstep.reports.policy import unknown_rule
from mcp_lockstep.rules import all_rules


def configure_explain(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rule", nargs="?", metavar="RULE", help="a rule's id; without one, list them all")
    parser.add_argument("--format", choices=catalogue.FORMATS, default="text", help="the default is text")


def run_explain(args: argparse.Namespace) -> int:
    if args.rule is None:
        catalogue.print_rules(args.format)
    elif rule := all_rules().get(args.rule):
        catalogue.print_rule(rule, args.format)
    else:
        raise InputError(unknown_rule(args.rule, all_rules()))
    return 0
