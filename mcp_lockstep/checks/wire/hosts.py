"""What real hosts demand of a server, beyond the specification."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Final

from mcp_lockstep.checks.wire.probing import ProbeContext, Stopwatch, probe, processes_of
from mcp_lockstep.client.client import TOOLS, ClientProfile, encode
from mcp_lockstep.client.reply import Reply
from mcp_lockstep.contract.model import is_visible_to_model
from mcp_lockstep.driver.survey import Survey
from mcp_lockstep.eras import REVISIONS
from mcp_lockstep.excerpts import excerpt, stderr_tail
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule

START_SECONDS: Final = 30
MOST_TOOLS: Final = 128
MOST_CHARACTERS: Final = 2048

SLOW_START: Final = Rule(
    "slow-start",
    "warning",
    f"The server takes more than {START_SECONDS} s to open a connection and list its tools",
    group="wire",
    why=f"Codex gives up after {START_SECONDS} s unless told otherwise, and the session has no tools. Time "
    "spent waiting for a processor is not counted, so a busy machine is not the cause.",
    fix="Answer first. Load models, build indexes and connect to services when a tool first needs them.",
    source="https://github.com/openai/codex/blob/main/codex-rs/codex-mcp/src/rmcp_client.rs",
    clients=("Codex",),
    needs=("chance",),
)


@contextmanager
def timed_start(context: ProbeContext) -> Iterator[None]:
    """Report a slow start. Do not time a server's first start, which may fill caches."""
    with Stopwatch(processes_of(context.client), START_SECONDS / 50) as clock:
        yield
    if clock.seconds > START_SECONDS:
        context.report(SLOW_START, f"the server took more than {START_SECONDS} s to be ready")


TOO_MANY_TOOLS: Final = Rule(
    "too-many-tools",
    "warning",
    f"The server offers a model more than {MOST_TOOLS} tools",
    group="wire",
    why=f"GitHub Copilot fails every prompt while more than {MOST_TOOLS} tools are on, its own included.",
    fix="Merge tools that differ only in an argument, or let a setting choose among sets of tools.",
    source="https://github.com/microsoft/copilot-intellij-feedback/issues/1842",
    clients=("GitHub Copilot",),
)


@probe()
def tool_count(context: ProbeContext) -> None:
    if (count := sum(map(is_visible_to_model, context.listings[TOOLS].items))) > MOST_TOOLS:
        context.report(TOO_MANY_TOOLS, f"{count} tools are listed, and some hosts take only {MOST_TOOLS}")


TEXT_TRUNCATED: Final = Rule(
    "text-truncated",
    "warning",
    f"The instructions or a tool's description run past {MOST_CHARACTERS:,} characters",
    group="wire",
    why="Claude Code cuts both off there, and tells nobody. The model never reads the rest.",
    fix="Put what matters first, and move reference text into a resource or the arguments' descriptions.",
    source="https://github.com/anthropics/claude-code/issues/81268",
    clients=("Claude Code",),
)


@probe()
def text_lengths(context: ProbeContext) -> None:
    client = context.client
    texts = [(None, "instructions", client.greeting.get("instructions"))]
    texts += [
        (tool.get("name"), "description", tool.get("description")) for tool in context.listings[TOOLS].items
    ]
    for tool, member, text in texts:
        if isinstance(text, str) and len(text) > MOST_CHARACTERS:
            message = f"some hosts keep {MOST_CHARACTERS:,} of the {len(text):,} characters of the {member}"
            lost = f"lost: {excerpt(text[MOST_CHARACTERS:], 80)}"
            client.observer.add(
                TEXT_TRUNCATED.finding(message, tool=tool and str(tool), path=member, evidence=lost)
            )


SECOND_COPY_FAILS: Final = Rule(
    "second-copy-fails",
    "warning",
    "A stdio server exits while another copy of it runs",
    group="wire",
    why="Hosts start one copy for each window or session, and some a further one to detect the era.",
    fix="Serve stdio even if a port or a lock is taken, and fail only the tools that need it.",
    source="https://github.com/leancoderkavy/premiere-pro-mcp/issues/279",
    needs=("chance",),
)


def check_second_copy(survey: Survey) -> Iterator[Finding]:
    if survey.crowded_out and survey.snapshots:
        yield SECOND_COPY_FAILS.finding(
            "the server exited when two copies were started at once, and answered when started alone",
            server=survey.server.name,
            era=next(iter(survey.snapshots)),
            transport=survey.transport,
            evidence=stderr_tail(survey.crowded_out.stderr).strip() or None,
        )


_OLDER_REVISION: Final = "2025-06-18"

HOST_CAPABILITIES: Final[Mapping[str, Any]] = {
    "elicitation": {"form": {}, "url": {}},
    "roots": {"listChanged": True},
    "sampling": {},
    "tasks": {"list": {}, "cancel": {}, "requests": {"elicitation": {"create": {}}}},
    "extensions": {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}},
    "experimental": {"lockstep/feature": {}},
}
"""Capabilities like those that VS Code and Codex declare."""
_ANSWERS: Final[Mapping[str, dict[str, Any]]] = {
    "roots/list": {"roots": []},
    "elicitation/create": {"action": "decline"},
}


@dataclass(frozen=True)
class _Habit:
    about: str
    """Completes "a client that …"."""
    capabilities: Mapping[str, Any] = field(default_factory=dict)
    client_info: Mapping[str, str] = field(default_factory=dict)
    sets_level_early: bool = False


_HABITS: Final = (
    *(
        _Habit(f"declares {encode({name: settings}).decode()}", capabilities={name: settings})
        for name, settings in HOST_CAPABILITIES.items()
    ),
    _Habit("has a title in its clientInfo", client_info={"title": "MCP Lockstep"}),
    _Habit("sends logging/setLevel before notifications/initialized", sets_level_early=True),
)


@dataclass(frozen=True)
class _Failure:
    method: str
    reply: Reply


Connect = Callable[[], AbstractContextManager[ProbeContext]]
"""Opens a new connection, on which nothing has been sent yet."""

HOST_REFUSED: Final = Rule(
    "host-refused",
    "error",
    "A client is turned away for a capability or a habit that real hosts have",
    group="wire",
    why="VS Code, Codex and Goose declare elicitation, roots, extensions and more, and VS Code sets the log "
    "level before the handshake is over. A server that only bare clients can reach has no users there.",
    fix="Ignore capabilities, members and notifications that you do not know, and answer requests from the "
    "moment that initialize is answered. Upgrading the SDK usually does it.",
    source="https://github.com/scalameta/metals/issues/8015",
    clients=("VS Code", "Codex", "Goose"),
)
OLDER_REVISION_REFUSED: Final = Rule(
    "older-revision-refused",
    "warning",
    f"A client of revision {_OLDER_REVISION} is refused, or offered only a newer one",
    group="wire",
    why="Hosts lag behind the specification, and disconnect when offered a revision that they do not know.",
    fix=f"Answer initialize with the requested revision wherever you can serve it. Tools, prompts and "
    f"resources have hardly changed since {_OLDER_REVISION}.",
    source="https://github.com/jonnyzzz/mcp-steroid/issues/482",
)


def check_host_handshake(connect: Connect, newest: str) -> list[Finding]:
    """Open a legacy session with all habits of hosts at once. If it fails, open more to find the cause.

    `newest` is the revision that the server chose for the gate's own client.
    """
    asked = min(newest, _OLDER_REVISION)
    with connect() as context:
        with timed_start(context):
            failure = _run_session(context, asked, _HABITS)
        if not failure and context.client.revision > asked:
            message = f"asked for revision {asked}, the server chose {context.client.revision}"
            context.report(OLDER_REVISION_REFUSED, message)
    if not failure:
        return context.client.findings
    if failure.reply.denied or failure.reply.explained or _try_habits(connect, newest, ()):
        return []  # The habits are not the cause, and the other probes say what is.
    if asked != newest and not _try_habits(connect, newest, _HABITS):
        return [_refusal_finding(OLDER_REVISION_REFUSED, f"asks for revision {asked}", context, failure)]
    for habit in _HABITS:
        if alone := _try_habits(connect, newest, [habit]):
            return [_refusal_finding(HOST_REFUSED, habit.about, *alone)]
    return [
        _refusal_finding(HOST_REFUSED, f"declares {', '.join(HOST_CAPABILITIES)} together", context, failure)
    ]


def _try_habits(
    connect: Connect, revision: str, habits: Sequence[_Habit]
) -> tuple[ProbeContext, _Failure] | None:
    with connect() as context:
        failure = _run_session(context, revision, habits)
    return (context, failure) if failure else None


def _refusal_finding(rule: Rule, about: str, context: ProbeContext, failure: _Failure) -> Finding:
    client, reply = context.client, failure.reply
    message = f"on {failure.method} from a client that {about}, the server {reply.describe()}"
    evidence = reply.evidence or stderr_tail(client.stderr()).strip() or None
    return replace(rule.finding(message, evidence=evidence), **client.observer.where)


MESSAGE_BEFORE_HANDSHAKE: Final = Rule(
    "message-before-handshake",
    "warning",
    "A notification is sent before the answer to initialize",
    group="wire",
    why="Some clients take the first message for that answer, and give up on the server.",
    fix="Register tools and resources before connecting the transport, and announce nothing until then.",
    source="https://github.com/tim-smart/effect-mcp/issues/18",
)


def _run_session(context: ProbeContext, revision: str, habits: Sequence[_Habit]) -> _Failure | None:
    """Run a session from initialize to the first list. Returns the step that failed, if any."""
    client = context.client
    declared = {name: settings for habit in habits for name, settings in habit.capabilities.items()}
    client.persona = ClientProfile(declared, answer=lambda method, params: _ANSWERS.get(method))
    opening = client.opening(revision=revision)
    params = opening["params"]
    for habit in habits:
        params["clientInfo"] = {**params["clientInfo"], **habit.client_info}
    reply = client.wait(client.send(opening))
    if reply.result is None:
        return _Failure("initialize", reply)
    if (chosen := reply.result.get("protocolVersion")) not in REVISIONS["legacy"]:
        return _Failure("initialize", Reply(silence=f"chose revision {excerpt(chosen, 40)}", line=reply.line))
    # The specification lets a server log this early.
    if early := [
        notification
        for notification in client.notifications
        if notification["method"] != "notifications/message"
    ]:
        context.report(MESSAGE_BEFORE_HANDSHAKE, f"{excerpt(early[0]['method'], 60)} came first")
    if context.declares("logging") and any(habit.sets_level_early for habit in habits):
        # VS Code neither waits for the answer nor minds a refusal.
        client.send(client.message("logging/setLevel", {"level": "info"})).abandoned = True
    client.accept(reply)
    if "roots" in declared:
        client.open_stream()  # Over HTTP, a server asks for the roots on this stream.
        client.notify("notifications/roots/list_changed")
    method = TOOLS.method if context.listings[TOOLS].pages else "ping"
    reply = client.request(method)
    refused = reply.silence or (reply.error is not None and method == TOOLS.method)
    return _Failure(method, reply) if refused else None
