"""A case, as its file describes it. The keys are explained in schemas/case.schema.json."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_lockstep.eras import Era

Kind = Literal["tool", "prompt", "resource"]


@dataclass(frozen=True)
class Scope:
    """Some servers and eras. An empty list stands for all."""

    servers: tuple[str, ...] = ()
    eras: tuple[Era, ...] = ()

    def covers(self, server: str, era: Era) -> bool:
        return (not self.servers or server in self.servers) and (not self.eras or era in self.eras)


@dataclass(frozen=True)
class Override:
    scope: Scope
    expect: Mapping[str, Any]


@dataclass(frozen=True)
class Capture:
    name: str
    path: str = "text"
    regex: str | None = None


@dataclass(frozen=True)
class Step:
    kind: Kind
    target: str
    """The name of the tool or prompt, or the resource's URI."""
    line: int
    arguments: Mapping[str, Any] = field(default_factory=dict)
    expect: Mapping[str, Any] = field(default_factory=dict)
    overrides: tuple[Override, ...] = ()
    captures: tuple[Capture, ...] = ()
    setup: bool = False

    def expectation(self, server: str, era: Era) -> Mapping[str, Any]:
        return next((each.expect for each in self.overrides if each.scope.covers(server, era)), self.expect)


@dataclass(frozen=True)
class Case:
    name: str
    file: str
    line: int
    steps: tuple[Step, ...]
    """The set-up steps, then the others."""
    tags: tuple[str, ...] = ()
    scope: Scope = Scope()
    files: Mapping[str, Any] = field(default_factory=dict)

    def applies(self, server: str, era: Era, offers: Callable[[str, str], bool]) -> bool:
        """Whether the case is meant for this server and era. `offers` is `Config.offers`."""
        tools = (step.target for step in self.steps if step.kind == "tool")
        return self.scope.covers(server, era) and all(offers(server, tool) for tool in tools)
