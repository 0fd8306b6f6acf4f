"""`mcp-lockstep explain [RULE]`: why a rule exists, who gets hurt, and the fix."""

import argparse
import json
import textwrap
from dataclasses import asdict

from mcp_lockstep.errors import InputError
from mcp_lockstep.reports.policy import unknown_rule
from mcp_lockstep.rules import Rule, all_rules, rules_by_group


def configure_explain(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rule", nargs="?", metavar="RULE", help="a rule's id; without one, list them all")
    parser.add_argument(
        "--format", choices=("text", "json", "markdown"), default="text", help="the default is text"
    )


def run_explain(args: argparse.Namespace) -> int:
    if args.rule is None:
        print_rules(args.format)
    elif rule := all_rules().get(args.rule):
        print_rule(rule, args.format)
    else:
        raise InputError(unknown_rule(args.rule, all_rules()))
    return 0


def print_rule(rule: Rule, format: str) -> None:
    if format == "json":
        print(json.dumps(asdict(rule), indent=2))
    elif format == "markdown":
        print(_section(rule))
    else:
        paragraphs = [f"{rule.id} ({rule.level})", _sentence(rule.summary)]
        paragraphs += [f"{label}: {text}" for label, text in _facts(rule)]
        print(
            *(textwrap.fill(p, 100, break_long_words=False, break_on_hyphens=False) for p in paragraphs),
            sep="\n\n",
        )


def print_rules(format: str) -> None:
    if format == "json":
        print(json.dumps({"rules": [asdict(rule) for rule in all_rules().values()]}, indent=2))
    elif format == "markdown":
        print(markdown())
    else:
        width = max(map(len, all_rules()))
        for group, rules in rules_by_group().items():
            print(group, *(f"  {r.id:{width}}  {r.level:10}  {r.summary}" for r in rules), "", sep="\n")


def markdown() -> str:
    blocks = []
    for group, rules in rules_by_group().items():
        rows = (f"| [`{r.id}`](#{r.id}) | {r.level} | {r.summary.replace('|', '&#124;')} |" for r in rules)
        blocks += [
            f"## {group.capitalize()}",
            "\n".join(["| Rule | Level | Finds |", "|---|---|---|", *rows]),
        ]
        blocks += map(_section, rules)
    return "\n\n".join(blocks)


def _section(rule: Rule) -> str:
    facts = (f"- **{label}:** {text}" for label, text in _facts(rule))
    return "\n".join([f"### {rule.id}", "", f"{_sentence(rule.summary)} Level: {rule.level}.", "", *facts])


def _facts(rule: Rule) -> list[tuple[str, str]]:
    facts = {"Why": rule.why, "Refused by": ", ".join(rule.clients), "Fix": rule.fix, "Source": rule.source}
    return [(label, text) for label, text in facts.items() if text]


def _sentence(summary: str) -> str:
    return f"{summary.removesuffix('.')}."
