"""The settings of lockstep.yml. Its keys are explained in schemas/lockstep.schema.json."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final, Literal

from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Level


def fits_template(template: str, uri: str) -> bool:
    """Whether a URI fits a template. `{name}` covers part of a path segment, `{+path}` any text."""
    parts = re.split(r"(\{[^{}]*\})", template)
    pattern = "".join(
        ("[^/?#]*" if re.fullmatch(r"\{\w[^*]*\}", part) else ".*") if index % 2 else re.escape(part)
        for index, part in enumerate(parts)
    )
    return re.fullmatch(pattern, uri, re.DOTALL | re.ASCII) is not None


FILE_NAME: Final = "lockstep.yml"
REFERENCE_NAME: Final = "REFERENCE.md"
"""Where `mcp-lockstep docs --out` writes, beside that file."""
SCOPE_KEYS: Final = {"tool": "tools", "prompt": "prompts", "resource": "resources"}
"""For each thing that a server offers, the key under which it can be given to only some servers."""


@dataclass(frozen=True)
class Limits:
    shutdown_seconds: float = 5
    body_bytes: int = 4 * 1024 * 1024
    result_bytes: int = 1024 * 1024
    result_tokens: int = 25_000
    tool_list_tokens: int | None = None


@dataclass(frozen=True)
class Generate:
    allow: tuple[str, ...] = ()
    seed: int = 0


@dataclass(frozen=True)
class Compare:
    allow: tuple[str, ...] = ()
    calls: int | None = None


@dataclass(frozen=True)
class Relevel:
    """Another level for a rule, under `rules`."""

    level: Level
    reason: str
    line: int


@dataclass(frozen=True)
class Waiver:
    rule: str
    reason: str
    line: int
    server: str | None = None
    era: Era | None = None
    transport: Literal["stdio", "http"] | None = None
    tool: str | None = None
    path: str | None = None


@dataclass(frozen=True)
class Identity:
    name: str
    subject: str
    contract: Path
    scopes: tuple[str, ...] = ()
    claims: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ExpectedFailure:
    scenario: str
    reason: str
    line: int
    check: str | None = None
    server: str | None = None
    era: Era | None = None


@dataclass(frozen=True)
class Smoke:
    url: str | None = None
    transport: Literal["http", "sse"] = "http"
    headers: Mapping[str, str] = field(default_factory=dict)
    ca_file: Path | None = None
    auth: bool = False
    identity: str | None = None
    server: str | None = None


@dataclass(frozen=True)
class Agent:
    base_url: str
    model: str
    api_key_env: str = ""
    """The variable that holds the API key. Empty for the endpoint's default variable."""
    reasoning_effort: str = ""
    scenarios: str = "contract/scenarios"
    runs: int = 1
    threshold: float = 1


@dataclass(frozen=True)
class Mention:
    """The name of a tool, prompt or resource under a key of lockstep.yml."""

    subject: str
    name: str
    key: str
    line: int


@dataclass(frozen=True)
class Config:
    """`Config()` holds the defaults, for a server given on the command line."""

    root: Path = field(default_factory=Path.cwd)
    file: str = FILE_NAME
    servers: Mapping[str, Server] = field(default_factory=dict)
    eras: tuple[Era, ...] = ()
    python: tuple[str, ...] = ("3.10",)
    node: tuple[str, ...] = ("22.19.0",)
    os: tuple[str, ...] = ("ubuntu",)
    contract: Path = Path("contract/tools.contract.json")
    cases: Path = Path("contract/cases")
    timeout: float = 30
    limits: Limits = Limits()
    tools: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each tool that only some servers offer: those servers."""
    prompts: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    resources: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """For each URI or URI template that only some servers offer: those servers."""
    generate: Generate = Generate()
    compare: Compare | None = None
    rules: Mapping[str, Relevel] = field(default_factory=dict)
    waivers: tuple[Waiver, ...] = ()
    identities: Mapping[str, Identity] = field(default_factory=dict)
    expected_failures: tuple[ExpectedFailure, ...] = ()
    smoke: Smoke = field(default_factory=Smoke)
    agent: Agent | None = None
    mentions: tuple[Mention, ...] = ()
    own_contract: bool = False
    """Whether `contract` is one server's own, rather than the one at the top of the file."""

    def for_server(self, server: Server) -> "Config":
        """The config for one server: its contract, its cases, and the scopes that apply to that contract."""
        contract = server.contract or self.contract
        sharing = set(self.servers_under(contract))

        def scopes(subject: str) -> dict[str, tuple[str, ...]]:
            entries = self.scoped(subject).items()
            return {key: names for key, names in entries if not sharing or sharing.intersection(names)}

        return replace(
            self,
            contract=contract,
            cases=server.cases or self.cases,
            own_contract=self.own_contract or contract != self.contract,
            tools=scopes("tool"),
            prompts=scopes("prompt"),
            resources=scopes("resource"),
            identities={
                name: replace(identity, contract=contract) if identity.contract == self.contract else identity
                for name, identity in self.identities.items()
            },
        )

    def servers_under(self, contract: Path) -> list[str]:
        return [
            name for name, server in self.servers.items() if (server.contract or self.contract) == contract
        ]

    def name_mistakes(self, known: Mapping[str, Collection[str]]) -> list[str]:
        """A sentence for each name in the file that would do nothing, or would scope more than it says.

        `known` holds the names of every server and identity, by subject, since the file speaks of them all.
        """
        mistakes = []
        for entry in self.mentions:
            place, names = f"{self.file}:{entry.line}: {entry.key}", known.get(entry.subject, ())
            if entry.name not in names:
                mistakes.append(
                    f"{place}: there is no {entry.subject} {entry.name!r}; {suggestion(entry.name, names)}"
                )
            elif entry.subject == "resource":
                mistakes += [
                    f"{place}: {entry.name!r} also fits {other!r}; list that here too, with its own servers"
                    for other in sorted(names)
                    if other not in self.resources and fits_template(entry.name, other)
                ]
        return mistakes

    def scoped(self, subject: str) -> Mapping[str, tuple[str, ...]]:
        return {"tool": self.tools, "prompt": self.prompts, "resource": self.resources}[subject]

    def offered_by(self, name: str, subject: str = "tool") -> tuple[str, ...]:
        """The servers that alone offer a name; empty if all do. A URI with no entry follows its templates."""
        scoped = self.scoped(subject)
        if name in scoped or subject != "resource":
            return scoped.get(name, ())
        return tuple(
            server for template in scoped if fits_template(template, name) for server in scoped[template]
        )

    def offers(self, server: str, name: str, subject: str = "tool") -> bool:
        return server in (self.offered_by(name, subject) or (server,))

    def identity(self, server: Server, name: str | None = None) -> Identity:
        """The named identity. The default is the first with the main contract, or one with all scopes."""
        if name is not None:
            return self.identities[name]
        declared = list(self.identities.values())
        scopes = [
            *(server.auth.scopes if server.auth else ()),
            *(scope for identity in declared for scope in identity.scopes),
        ]
        stand_in = Identity("(default)", "mcp-lockstep", self.contract, tuple(dict.fromkeys(scopes)))
        return next((identity for identity in declared if identity.contract == self.contract), stand_in)
