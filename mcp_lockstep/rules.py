"""What a rule is, and finding all of them. Each rule is a constant right above the code that detects it.

A rule is found by searching the source, since importing the whole engine would slow down every command.
"""

import importlib
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Final, Literal, get_args

from mcp_lockstep.findings import Finding, Level

SPEC: Final = "https://modelcontextprotocol.io/specification/2026-07-28"
LEGACY_SPEC: Final = "https://modelcontextprotocol.io/specification/2025-11-25"

Group = Literal[
    "lint",  # Definitions, against the specification and what hosts accept.
    "contract",  # Changes from one contract to another.
    "agreement",  # Differences between servers, eras or transports that share a contract.
    "wire",  # Provoked on purpose by a probe, over any transport.
    "http",  # Likewise, over Streamable HTTP alone.
    "auth",  # Likewise, on a server that takes bearer tokens.
    "proxy",  # Shown by running the owner's nginx file, in a remote repo.
    "messages",  # Every message is held to these, whichever check provoked it.
    "cases",  # Shown only by a case.
    "generate",  # Shown only by a generated call.
    "calls",  # Every answer to a case or a generated call is held to these.
    "compare",  # Shown by making the same calls on two servers.
    "agent",  # Shown by a model that runs a scenario.
    "release",  # About a release's package, its version, and the reference that goes with it.
    "review",  # About approvals and waivers.
]
Condition = Literal[
    "http",  # A server was checked over HTTP.
    "both-transports",  # A server was checked over stdio and over HTTP.
    "heavy",  # The probes that could harm a server in use were sent to every server.
    "chance",  # Never met: the fault need not show in every run, so its waiver is never stale.
]

DEFINED: Final[dict[str, "Rule"]] = {}
"""By id, the rules of the modules that have been imported."""


@dataclass(frozen=True)
class Rule:
    id: str
    level: Level
    summary: str
    group: Group
    why: str
    """Why the rule exists, and who gets hurt."""
    fix: str
    source: str = ""
    """The address of the specification, vendor page or bug report that it rests on."""
    clients: tuple[str, ...] = ()
    """The hosts that refuse what the rule finds."""
    needs: tuple[Condition, ...] = ()
    """What a run of its group must also do for the rule to be tried. Only then can its waiver be stale."""
    told_apart_by: tuple[str, ...] = ()
    """The fields that make two findings on the same tool and path two causes, rather than one seen twice."""
    split_from: tuple[str, ...] = ()
    """The rules that once reported this fault. Their waivers and levels in lockstep.yml apply here too."""

    def __post_init__(self) -> None:
        if DEFINED.setdefault(self.id, self) != self:
            raise ValueError(f"two rules have the id {self.id}")

    def finding(self, message: str, **where: Any) -> Finding:
        return Finding(rule=self.id, message=message, **{"level": self.level, **where})


_ENGINE: Final = Path(__file__).parent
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
