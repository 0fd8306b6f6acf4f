"""A case, as its file describes it. The keys are explained in schemas/case.schema.json."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Literal

from mcp_lockstep.cases.observations import names_outside_scratch
from mcp_lockstep.cases.questions import Ask
from mcp_lockstep.eras import Era


@dataclass(frozen=True)
class ScriptedReply:
    status: int = 200
    body: Any = field(default_factory=dict)
    """The response body. Text is sent as it is, anything else as JSON."""
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    fault: Literal["hang", "stall", "drip", "malformed", "close", "lose-reply"] | None = None
    when: Mapping[str, Any] = field(default_factory=dict)
    """Matchers that choose the requests which get this reply."""


StepKind = Literal["tool", "prompt", "resource", "complete", "subscribe"]
STEP_KINDS: Final[tuple[StepKind, ...]] = ("tool", "prompt", "resource", "complete", "subscribe")
Offers = Callable[[str, str, str], bool]
"""The type of `Config.offers`: it takes a server, a name or URI, and "tool", "prompt" or "resource"."""
SLOW: Final = "slow"
RECORDED: Final = "recorded"
"""The tag of a case whose calls were once made for real."""
TAGS: Final = ("smoke", "deployed", SLOW)
"""The tags that a session acts on."""
_UPSTREAM_KEYS: Final = frozenset({"requests", "effects", "open"})


@dataclass(frozen=True)
class Scope:
    """The servers and eras that a case or an override is for. An empty list stands for all."""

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
    type: Literal["string", "number"] = "string"
    """The type that the regex's match is converted to."""


@dataclass(frozen=True)
class WithMode:
    """The content of a file, with its permission bits."""

    content: Any
    mode: int


@dataclass(frozen=True)
class Step:
    kind: StepKind
    target: str
    """The name of the tool or prompt, or the resource's URI."""
    line: int
    arguments: Mapping[str, Any] = field(default_factory=dict)
    expect: Mapping[str, Any] = field(default_factory=dict)
    overrides: tuple[Override, ...] = ()
    captures: tuple[Capture, ...] = ()
    setup: bool = False
    identity: str | None = None
    script: tuple[ScriptedReply, ...] = ()
    within: float | None = None
    interrupt: Literal["cancel", "sigterm"] | None = None
    observe: Mapping[str, Any] = field(default_factory=dict)
    together: int | None = None
    """Steps that are sent at once share this number."""
    asks: tuple[Ask, ...] = ()
    complete: Mapping[str, str] = field(default_factory=dict)
    """The `complete` key as written: a `prompt` or `resource`, an `argument` and a `value`."""

    @property
    def subject(self) -> str:
        """Whether the target is a tool, a prompt or a resource."""
        if self.kind == "complete":
            return "prompt" if "prompt" in self.complete else "resource"
        return "resource" if self.kind == "subscribe" else self.kind

    def expectation(self, server: str, era: Era) -> Mapping[str, Any]:
        fitting = (override.expect for override in self.overrides if override.scope.covers(server, era))
        return next(fitting, self.expect)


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
    """Starting files by path in {scratch}: text, JSON, `WithMode` or a Path. A folder's path ends in /."""
    env: Mapping[str, str] = field(default_factory=dict)
    variables: tuple[str, ...] = ()
    """The names that its steps use as `${NAME}`."""

    def applies(self, server: str, era: Era, offers: Offers) -> bool:
        """Whether the case is meant for this server and era."""
        offered = all(offers(server, step.target, step.subject) for step in self.steps)
        return offered and self.scope.covers(server, era)

    def may_write(self, is_read_only: Callable[[str], bool]) -> bool:
        return any(step.kind == "tool" and not is_read_only(step.target) for step in self.steps)

    @property
    def uses_upstream(self) -> bool:
        """Whether the case scripts the fake upstream, or looks at the requests that it got."""
        return any(
            step.script or step.interrupt or step.observe.keys() & _UPSTREAM_KEYS for step in self.steps
        )

    @property
    def left_to_check(self) -> bool:
        """Whether the case is slow, or needs a token issuer, a clock or the server's process."""
        return bool(self.env or SLOW in self.tags) or any(
            step.identity
            or step.within
            or step.interrupt
            or step.together
            or step.observe.keys() - {"notifications", "files", "modes", *_UPSTREAM_KEYS}
            or names_outside_scratch(step.observe)
            for step in self.steps
        )

    @property
    def listens(self) -> bool:
        """Whether the case's client asks for the notifications that a server sends only on request."""
        return any(step.kind == "subscribe" or "notifications" in step.observe for step in self.steps)

    @property
    def converses(self) -> bool:
        """Whether the case needs more than one answer to each call, which is all the Inspector CLI gives."""
        return self.listens or any(step.kind == "complete" or step.asks for step in self.steps)


def expects_failure(expect: Mapping[str, Any]) -> bool:
    """Whether a step expects a tool error or a protocol error."""
    return bool(expect.get("isError")) or "error" in expect
