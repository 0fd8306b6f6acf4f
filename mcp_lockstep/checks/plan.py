"""What one run of `check` is to do, and what it has found so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.contract.pins import narrowed
from mcp_lockstep.driver.survey import Survey
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding

if TYPE_CHECKING:
    from mcp_lockstep.cases.case import Case

GROUPS: Final = ("lint", "contract", "wire", "cases", "generate")


@dataclass(frozen=True)
class Plan:
    """One run of `check`, with its contract and cases already loaded."""

    config: Config
    servers: Sequence[Server]
    eras: Mapping[str, Sequence[Era]]
    """The eras of each server. Empty where they are to be detected."""
    transports: Mapping[str, Sequence[TransportName]]
    groups: Sequence[str]
    contract: Contract | None = None
    tools: frozenset[str] = frozenset()
    """If any tools are named, only those are linted, compared and given generated calls."""
    identities: bool = False
    """Hold each identity to its own contract as well."""
    cases: Sequence["Case"] = ()
    tagged: bool = False
    """Only the cases with certain tags were asked for."""
    all_cases: bool = True
    """No case was left out for its tags."""
    heavy: bool = False
    notes: Sequence[str] = ()
    approve_options: Sequence[str] = ()
    """What `approve` must be told to reach the same contract and server."""

    def in_focus(self, served: Contract) -> Contract:
        return narrowed(served, self.tools) if self.tools else served


@dataclass(frozen=True)
class ServerReport:
    """What came of one server on one transport."""

    survey: Survey
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)
    """Notes on the checks that could not run."""


@dataclass
class Results:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)
