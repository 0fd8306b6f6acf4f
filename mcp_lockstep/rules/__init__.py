"""What a rule is. Each rule is a constant right above the code that detects it; `registry` finds them."""

from dataclasses import dataclass
from typing import Any, Final, Literal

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
    "release",  # About a release's version, and the reference that goes with it.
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
