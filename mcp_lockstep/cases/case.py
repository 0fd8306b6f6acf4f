"""What a case is: its steps, what `observe` sees, and its answers to what a server asks."""

import stat
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, Literal

from mcp_lockstep.cases.matchers import differences, show
from mcp_lockstep.documents import MAX_BYTES
from mcp_lockstep.documents.walk import values
from mcp_lockstep.eras import Era
from mcp_lockstep.files import entries, zip_members

ACKNOWLEDGED: Final = "notifications/subscriptions/acknowledged"
# Some legacy servers ask for roots a moment after the handshake, whatever calls are made.
ROOTS_SECONDS: Final = 2
# How long what a step observes may lag behind its answer. Only a step that fails waits it out.
SETTLE_SECONDS: Final = 5
GLANCE_SECONDS: Final = 0.02
OUTSIDE_SCRATCH: Final = ("./", "~/", "$TMPDIR/", "/")
_ON_ALL_FILES: Final = {"not", "exact"}


def names_outside_scratch(expected: Mapping[str, Any]) -> list[str]:
    """The files that an `observe` names as `./x`, `~/x`, `$TMPDIR/x` or `/x`: by key, or under `contains`."""
    names = []
    for area in (expected.get(key) for key in ("files", "modes")):
        for pointer, value in values(area):
            if set(pointer[:-1]) <= _ON_ALL_FILES and pointer:
                names.append(value if pointer[-1] == "contains" else pointer[-1])
    return [name for name in names if isinstance(name, str) and name.startswith(OUTSIDE_SCRATCH)]


def observed(
    expected: Mapping[str, Any],
    scratch: Path,
    heard: Iterable[Mapping[str, Any]],
    locate: Callable[[str], Path | None] = lambda _: None,
) -> dict[str, Any]:
    """The files, modes and notifications for `observe`. Only the files that it names are read.

    A folder or a link is null among the files, and a zip file's members stand below its name.
    `locate` finds a file outside the scratch folder.
    """
    notifications = [
        {"method": message["method"], "params": message.get("params") or {}}
        for message in heard
        if message["method"] != ACKNOWLEDGED
    ]
    files: dict[str, str | None] = {}
    modes: dict[str, str] = {}
    named = {pointer[-1] for pointer, _ in values(expected.get("files")) if pointer}
    present = entries(scratch, most=None) if expected.keys() & {"files", "modes"} else []
    paths = {entry.name: Path(entry.path) for entry in present}
    paths |= {name: path for name in names_outside_scratch(expected) if (path := locate(name))}
    for name, path in paths.items():
        try:
            mode = path.lstat().st_mode
            files[name] = (_text(path) if name in named else "") if stat.S_ISREG(mode) else None
        except OSError:
            continue  # The server is still at work.
        modes[name] = f"{mode & 0o777:03o}"
        if files[name] is not None and any(str(wanted).startswith(f"{name}/") for wanted in named):
            files |= {f"{name}/{member}": text for member, text in (zip_members(str(path)) or {}).items()}
    return {"notifications": notifications, "files": files, "modes": modes}


def _text(path: Path) -> str:
    with path.open("rb") as file:
        return file.read(MAX_BYTES).decode(errors="replace")


QuestionKind = Literal["elicitation", "sampling", "roots"]
QUESTION_KINDS: Final[dict[str, QuestionKind]] = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}
"""The kind of question by its method. Each kind also names the client capability that allows it."""

Answerer = Callable[[str, Mapping[str, Any]], Mapping[str, Any] | None]
"""Maps a question's method and params to the client's result, or to None if the client refuses."""


@dataclass(frozen=True)
class Ask:
    kind: QuestionKind
    expect: Mapping[str, Any]
    """Matchers on the question's params."""
    answer: Mapping[str, Any]


def capabilities_for(asks: Iterable[Ask]) -> dict[str, dict[str, Any]]:
    """The capabilities that a client must declare to be asked these questions."""
    declared: dict[str, dict[str, Any]] = {}
    for ask in asks:
        declared.setdefault(ask.kind, {}).update({feature: {} for feature in _features(ask)})
    return declared


def _features(ask: Ask) -> list[str]:
    if ask.kind == "sampling":
        return [
            name for name, key in (("tools", "tools"), ("context", "includeContext")) if key in ask.expect
        ]
    if ask.kind == "roots":
        return []
    if ask.expect.get("mode") == "url" or "url" in ask.expect:
        return ["url"]
    is_form = ask.expect.get("mode") == "form" or "requestedSchema" in ask.expect or "content" in ask.answer
    return ["form"] if is_form else ["form", "url"]


def undeclared(method: str, params: Mapping[str, Any], declared: Mapping[str, Any]) -> str | None:
    """The capability that a server's request needs, and that the client has not declared."""
    kind = method.partition("/")[0]
    if kind in (*QUESTION_KINDS.values(), "tasks") and kind not in declared:
        return kind
    mode = "url" if params.get("mode") == "url" else "form"
    if kind == "elicitation" and mode not in (declared[kind] or ["form"]):
        return f"elicitation.{mode}"
    return (
        "sampling.tools"
        if kind == "sampling" and params.get("tools") and "tools" not in declared[kind]
        else None
    )


class Questions:
    """Checks the server's questions against the `asks` of one case, a step at a time.

    Roots are a standing fact of the client. Legacy servers ask for them as soon as they are connected, and
    again at will, so a case that has roots gives them whenever they are asked for.
    """

    def __init__(self, roots: Mapping[str, Any] | None) -> None:
        self.wrong: str | None = None
        """The first question that was not expected."""
        self._roots, self._roots_given = roots, False
        self._awaited: list[Ask] = []

    def begin_step(self, asks: Sequence[Ask]) -> None:
        self._awaited = list(asks)
        self._roots = next((ask.answer for ask in asks if ask.kind == "roots"), self._roots)

    def answer(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any] | None:
        kind = QUESTION_KINDS.get(method)
        if kind == "roots" and self._roots is not None:
            self._roots_given = True
            return self._roots
        asked = {"mode": "form", **params} if kind == "elicitation" else dict(params)
        asked.pop("_meta", None)
        ask = next((awaited for awaited in self._awaited if awaited.kind != "roots"), None)
        if ask is None or ask.kind != kind:
            instead = f"where {ask.kind} was expected" if ask else "which `asks` does not expect"
            self.wrong = (
                self.wrong or f"asks: the server asked for {kind or method}, {instead}: {show(asked)}"
            )
        elif found := differences(ask.expect, asked):
            self.wrong = self.wrong or f"asks: in the {kind} {show(asked)}, {found[0]}"
        else:
            self._awaited.remove(ask)
            return ask.answer
        return None

    @property
    def awaits_roots(self) -> bool:
        return not self._roots_given and any(ask.kind == "roots" for ask in self._awaited)

    def unasked(self) -> list[str]:
        left = (ask for ask in self._awaited if not (ask.kind == "roots" and self._roots_given))
        return [f"asks: the server did not ask for {ask.kind} {show(ask.expect)}" for ask in left]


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
