"""Finding rules in the modules that define them.

The source is searched first, since importing the whole engine would slow down every command.
"""

import importlib
import re
from functools import cache
from pathlib import Path
from typing import Final, get_args

from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import DEFINED, Group, Rule

_ENGINE: Final = Path(__file__).parent.parent
_DEFINITION: Final = re.compile(r'= Rule\(\s*"([\w-]+)"')


@cache
def rule_modules() -> dict[str, str]:
    """The name of the module that defines each rule, by the rule's id."""
    return {
        rule: ".".join(file.relative_to(_ENGINE.parent).with_suffix("").parts).removesuffix(".__init__")
        for file in sorted(_ENGINE.rglob("*.py"))
        for rule in _DEFINITION.findall(file.read_text("utf-8"))
    }


def rule_named(id: str) -> Rule:
    if id not in DEFINED:
        importlib.import_module(rule_modules()[id])
    return DEFINED[id]


def group_of(finding: Finding) -> Group:
    return rule_named(finding.rule).group


def all_rules() -> dict[str, Rule]:
    """Every rule by its id, in the order of the groups."""
    return {rule.id: rule for rules in rules_by_group().values() for rule in rules}


def rules_by_group() -> dict[Group, list[Rule]]:
    rules = [rule_named(id) for id in rule_modules()]
    return {group: [rule for rule in rules if rule.group == group] for group in get_args(Group)}
