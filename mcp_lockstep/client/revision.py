"""Whether a well-formed message is one that the negotiated revision allows at that moment."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final

from mcp_lockstep.cases.case import ACKNOWLEDGED, undeclared
from mcp_lockstep.client import shapes
from mcp_lockstep.client.reply import MISSING_CAPABILITY, RESOURCE_NOT_FOUND, Ledger, Request
from mcp_lockstep.client.shapes import META, shape_mismatches
from mcp_lockstep.documents import spell
from mcp_lockstep.documents.walk import member, strings
from mcp_lockstep.eras import REVISIONS
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

_MULTI_ROUND: Final = ("tools/call", "prompts/get", "resources/read")
_TASKS: Final = f"{META}tasks"
_URL_ELICITATION_REQUIRED: Final = -32042
_UNASSIGNED_CODES: Final = range(-32099, -32022)
_LEGACY_CODES: Final = range(-32019, -31999)
_LABEL: Final = r"[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_META_KEY: Final = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*/)?(?:[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)?", re.A)
_MOST_MISFITS: Final = 5

# Each notification's capability, the flag within it, and its key in a subscription's filter.
_ANNOUNCEMENTS: Final = {
    "notifications/tools/list_changed": ("tools", "listChanged", "toolsListChanged"),
    "notifications/prompts/list_changed": ("prompts", "listChanged", "promptsListChanged"),
    "notifications/resources/list_changed": ("resources", "listChanged", "resourcesListChanged"),
    "notifications/resources/updated": ("resources", "subscribe", "resourceSubscriptions"),
}


@dataclass(frozen=True)
class Breach:
    rule: Rule
    message: str
    tool: str | None = None
    path: str | None = None


RESULT_TYPE: Final = Rule(
    "result-type",
    "error",
    "A modern result has no valid resultType",
    group="wire",
    why="It tells a finished result from a request for input. Modern clients refuse a result without it.",
    fix='Add "resultType": "complete" to every finished result. Answer with a task only if the request '
    "declares the tasks extension.",
    source=f"{SPEC}/basic#resulttype",
)
CACHE_HINTS: Final = Rule(
    "cache-hints",
    "error",
    "A modern result lacks valid caching hints",
    group="wire",
    why="Modern clients validate ttlMs and cacheScope on discovery, lists and resource reads, and refuse the "
    "result without them.",
    fix='Add them, with one scope for all pages of a list. "ttlMs": 0 and "cacheScope": "private" are always '
    "safe.",
    source=f"{SPEC}/server/utilities/caching",
)
SERVER_INFO_MISSING: Final = Rule(
    "server-info-missing",
    "warning",
    "A modern server does not say who it is",
    group="wire",
    why="Hosts show the name and version to their users, and put them in bug reports.",
    fix="Put io.modelcontextprotocol/serverInfo, with a name and a version, in each result's _meta.",
    source=f"{SPEC}/server/discover",
)
INVALID_MESSAGE: Final = Rule(
    "invalid-message",
    "error",
    "A result, question or notification does not fit the negotiated revision",
    group="messages",
    why="SDK clients validate what they receive. One misshapen member costs the whole result, which for a "
    "list means every tool.",
    fix="Send the member with the type that the revision gives it. Leave out an optional member rather than "
    "sending null. Keep the fields of an elicitation flat: no object, and no list but of fixed choices.",
    source=f"{SPEC}/schema",
)


def result_faults(
    request: Request, result: dict[str, Any], revision: str, capabilities: dict[str, Any]
) -> Iterator[Breach]:
    method, modern = request.method, revision in REVISIONS["modern"]
    kind = result.get("resultType", "complete") if modern else "complete"
    if kind != "complete" and (refused := list(_result_type_faults(request, kind, capabilities))):
        yield from refused
        return
    for place, how in islice(
        shape_mismatches(_shape_of(request, result, kind, revision), result), _MOST_MISFITS
    ):
        tool = request.tool
        if place[0] == "tools" and len(place) > 2:
            tool = result["tools"][place[1]].get("name")
        message = f"in the result of {method}, {spell(place)} {how} (revision {revision})"
        yield Breach(INVALID_MESSAGE, message, tool if isinstance(tool, str) else None, _path_of(place))
    if kind != "complete":
        return
    if revision >= "2025-06-18":
        yield from _naming_faults(result)
    if modern:
        if "resultType" not in result:
            yield Breach(RESULT_TYPE, f"the result of {method} has no resultType")
        if method in shapes.CACHED and (hints := list(shape_mismatches(shapes.CACHE_HINTS, result))):
            faults = " and ".join(f"{spell(place)} {how}" for place, how in hints)
            yield Breach(CACHE_HINTS, f"in the result of {method}, {faults}")
        if method == "server/discover" and f"{META}serverInfo" not in member(result, "_meta"):
            yield Breach(SERVER_INFO_MISSING, f"the result of {method} has no {META}serverInfo in _meta")


def _shape_of(request: Request, result: dict[str, Any], kind: str, revision: str) -> shapes.Object:
    if kind == "input_required":
        return shapes.input_required_shape(revision)
    if kind != "complete":
        return shapes.MODERN_TASK if kind == "task" else shapes.Object()
    if revision in REVISIONS["modern"]:
        if request.method == "tasks/get":
            return shapes.polled_task_shape(result.get("status"), revision)
    elif "task" in request.params and "task" in result:  # A server may also ignore a request for a task.
        return shapes.TASK_STARTED
    return shapes.result_shape(request.method, revision)


def _path_of(place: shapes.MemberPath) -> str:
    return re.sub(r"\[\d+\]", "[]", spell(place))


def _result_type_faults(request: Request, kind: Any, capabilities: dict[str, Any]) -> Iterator[Breach]:
    """An extension's own resultType is allowed only if the request declares the extension."""
    declared = member(member(request.meta, f"{META}clientCapabilities"), "extensions")
    shared = declared.keys() & member(capabilities, "extensions")
    if kind == "task":
        if _TASKS not in declared:
            message = f"{request.method} got a task, but the client did not declare the extension {_TASKS}"
            yield Breach(RESULT_TYPE, message, request.tool, "resultType")
    elif not (
        request.method in _MULTI_ROUND if kind == "input_required" else isinstance(kind, str) and shared
    ):
        message = f"{request.method} cannot have the resultType {excerpt(kind, 40)}"
        yield Breach(RESULT_TYPE, message, request.tool, "resultType")


LONE_SURROGATE: Final = Rule(
    "lone-surrogate",
    "error",
    "A message holds half of a UTF-16 surrogate pair",
    group="messages",
    why="The Python client cannot parse the message. The TypeScript client passes the text on, and the "
    "model's API then refuses every request of that conversation.",
    fix="Cut text by code points, not by UTF-16 units as JavaScript's `slice` does, or call `toWellFormed` "
    "on it. In Python, do not decode with `surrogateescape`.",
    source="https://github.com/inkeep/open-knowledge/issues/472",
)


def surrogate_faults(message: dict[str, Any], request: Request | None = None) -> Iterator[Breach]:
    """A server may echo a lone surrogate that the request itself held."""
    place = _place_of_surrogate(message)
    if place is not None and not (request and _place_of_surrogate(request.params) is not None):
        what = f"the answer to {request.method}" if request else excerpt(message["method"], 60)
        path = re.sub(r"\[\d+\]", "[]", place).removeprefix("result.")
        sentence = f"in {what}, {place} holds half of a surrogate pair"
        yield Breach(LONE_SURROGATE, sentence, request.tool if request else None, path)


def _place_of_surrogate(value: Any) -> str | None:
    places = (pointer for pointer, text in strings(value) if re.search(r"[\ud800-\udfff]", text))
    return next(map(spell, places), None)


MISSING_CAPABILITY_UNNAMED: Final = Rule(
    "missing-capability-unnamed",
    "error",
    "Error -32021 does not say which capabilities the client lacks",
    group="messages",
    why="The specification requires it. Without it a host can neither retry with the capability nor tell "
    "its user what is missing.",
    fix='Add data such as {"requiredCapabilities": {"elicitation": {}}} to the error.',
    source=f"{SPEC}/schema#missingrequiredclientcapabilityerror",
)
RESERVED_ERROR_CODE: Final = Rule(
    "reserved-error-code",
    "error",
    "A modern error has a code that is retired or reserved",
    group="wire",
    why="The specification reserves -32020 to -32099 and has retired -32002, so clients misread them.",
    fix="Use -32602 for a missing resource, and codes outside -32768 to -32000 for your own errors.",
    source=f"{SPEC}/basic#error-codes",
)
LEGACY_ERROR_CODE: Final = Rule(
    "legacy-error-code",
    "warning",
    "A modern error has a code from -32000 to -32019",
    group="wire",
    why="SDKs gave these codes meanings of their own, such as a closed connection or a timeout.",
    fix="Use a standard JSON-RPC code, or one outside -32768 to -32000.",
    source=f"{SPEC}/basic#error-codes",
)


def error_faults(request: Request, error: dict[str, Any], revision: str) -> Iterator[Breach]:
    code = error.get("code")
    if revision not in REVISIONS["modern"] or type(code) is not int:
        return
    if code in (RESOURCE_NOT_FOUND, _URL_ELICITATION_REQUIRED) or code in _UNASSIGNED_CODES:
        message = f"{request.method} was refused with {code}, a code that revision {revision} forbids"
        yield Breach(RESERVED_ERROR_CODE, message)
    elif code == MISSING_CAPABILITY:
        for place, how in shape_mismatches(shapes.MISSING_CAPABILITIES, {"data": {}, **error}):
            message = f"{request.method} was refused with {code}, but {spell(place)} {how}"
            yield Breach(MISSING_CAPABILITY_UNNAMED, message, request.tool, "error.data")
    elif code in _LEGACY_CODES:
        yield Breach(LEGACY_ERROR_CODE, f"{request.method} was refused with {code}")


UNSOLICITED_MESSAGE: Final = Rule(
    "unsolicited-message",
    "error",
    "The server sends what the client did not agree to",
    group="messages",
    why="A legacy client serves only the requests that it declared. A modern one serves none, and gets log "
    "messages only on a request that names a level.",
    fix="Look at the client's capabilities first. In the modern era ask with an input_required result, and "
    "log to stderr.",
    source=f"{SPEC}/basic/transports/stdio",
)


def request_faults(message: dict[str, Any], revision: str, ledger: Ledger) -> Iterator[Breach]:
    method = excerpt(message["method"], 60)
    if revision in REVISIONS["modern"]:
        yield Breach(UNSOLICITED_MESSAGE, f"the server sent the request {method}; {revision} allows it none")
    elif lacking := undeclared(message["method"], member(message, "params"), ledger.declared):
        yield Breach(
            UNSOLICITED_MESSAGE, f"the server sent {method}, but the client did not declare {lacking}"
        )
    else:
        tools = {request.tool for request in ledger.open.values() if request.tool}
        tool = tools.pop() if len(tools) == 1 else None
        for place, how in islice(shape_mismatches(shapes.question_shape(revision), message), _MOST_MISFITS):
            sentence = f"in the request {method}, {spell(place)} {how} (revision {revision})"
            yield Breach(INVALID_MESSAGE, sentence, tool, _path_of(place))


UNDECLARED_NOTIFICATION: Final = Rule(
    "undeclared-notification",
    "warning",
    "A notification is sent without the capability that announces it",
    group="messages",
    why="A client need not listen for what was not declared, so the log line or the change is lost. The "
    "specification requires the declaration, but SDKs omit it by default and no client fails.",
    fix="Declare logging, listChanged or subscribe among the capabilities, or stop sending the notification.",
    source=f"{LEGACY_SPEC}/basic/lifecycle#operation",
)


def notification_faults(
    message: dict[str, Any], revision: str, capabilities: dict[str, Any] | None, ledger: Ledger
) -> Iterator[Breach]:
    """`capabilities` is None before the opening."""
    running = ledger.open.values()
    method, params = message["method"], member(message, "params")
    modern = revision in REVISIONS["modern"]
    if method in shapes.NOTIFICATION_PARAMS:
        for place, how in shape_mismatches(shapes.NOTIFICATION_PARAMS[method], params):
            yield Breach(INVALID_MESSAGE, f"in {method}, {spell(place)} {how}", path=spell(place))
            return
    if method == "notifications/progress":
        # A legacy task goes on using the token of the call that started it.
        yield from _progress_faults(params, [*running, *(() if modern else ledger.tasks.values())])
    elif not modern:
        yield from _undeclared(method, capabilities) if capabilities is not None else ()
    elif method == "notifications/message":
        yield from _log_faults(params, running)
    elif method in _ANNOUNCEMENTS or method == ACKNOWLEDGED:
        yield from _subscription_faults(method, params, running)
    elif method == "notifications/cancelled" and params.get("requestId") not in ledger.subscriptions:
        yield Breach(UNSOLICITED_MESSAGE, f"{method} names no subscription")


def _undeclared(method: str, capabilities: dict[str, Any]) -> Iterator[Breach]:
    """In the legacy era, a notification needs its capability."""
    if method == "notifications/message" and "logging" not in capabilities:
        yield Breach(UNDECLARED_NOTIFICATION, f"{method} was sent without the logging capability")
    elif method in _ANNOUNCEMENTS:
        name, flag, _ = _ANNOUNCEMENTS[method]
        if not member(capabilities, name).get(flag):
            yield Breach(UNDECLARED_NOTIFICATION, f"{method} was sent without declaring {name}.{flag}")


INVALID_PROGRESS: Final = Rule(
    "invalid-progress",
    "error",
    "Progress is reported unasked, after the answer, or does not increase",
    group="messages",
    why="Clients report progress for an unknown token as an error, and draw their bars from its value.",
    fix="Use the request's progressToken, send nothing without one, increase the value each time, and stop "
    "before answering, or when the legacy task that the call started has ended.",
    source=f"{SPEC}/basic/patterns/progress",
)


def _progress_faults(params: dict[str, Any], running: Collection[Request]) -> Iterator[Breach]:
    token = params["progressToken"]
    request = next((request for request in running if request.meta.get("progressToken") == token), None)
    if request is None:
        yield Breach(INVALID_PROGRESS, "progress was reported for a token that no running request gave")
        return
    if request.progress is not None and params["progress"] <= request.progress:
        yield Breach(INVALID_PROGRESS, f"progress went from {request.progress} to {params['progress']}")
    request.progress = params["progress"]


def _log_faults(params: dict[str, Any], running: Collection[Request]) -> Iterator[Breach]:
    allowing = shapes.LOG_LEVELS[: shapes.LOG_LEVELS.index(params["level"]) + 1]
    if not any(request.meta.get(f"{META}logLevel") in allowing for request in running):
        yield Breach(
            UNSOLICITED_MESSAGE, "a log message was sent at a level that no running request asked for"
        )


SUBSCRIPTION_BROKEN: Final = Rule(
    "subscription-broken",
    "error",
    "Change notifications do not follow subscriptions/listen",
    group="wire",
    why="A modern client hears of changes only on a subscription, and tells subscriptions apart by id.",
    fix="Acknowledge subscriptions/listen first, put its id in each notification's _meta, and send only the "
    "kinds that it asked for. Declare listChanged only if you serve it.",
    source=f"{SPEC}/basic/patterns/subscriptions",
)


def _subscription_faults(
    method: str, params: dict[str, Any], running: Collection[Request]
) -> Iterator[Breach]:
    request = _subscription(member(params, "_meta").get(f"{META}subscriptionId"), running)
    if request is None:
        yield Breach(SUBSCRIPTION_BROKEN, f"{method} does not carry the id of an open subscription")
    elif method == ACKNOWLEDGED:
        request.acknowledged = True
    elif not request.acknowledged:
        yield Breach(SUBSCRIPTION_BROKEN, f"{method} came before the subscription was acknowledged")
    elif not member(request.params, "notifications").get(_ANNOUNCEMENTS[method][2]):
        yield Breach(SUBSCRIPTION_BROKEN, f"{method} was sent to a subscription that did not ask for it")


def _subscription(id: Any, running: Collection[Request]) -> Request | None:
    return next(
        (request for request in running if request.id == id and request.method == "subscriptions/listen"),
        None,
    )


INVALID_META_KEY: Final = Rule(
    "invalid-meta-key",
    "error",
    "A _meta key or an extension has a name that the specification forbids",
    group="messages",
    why="Prefixes keep vendors' keys apart, and clients may refuse a name that breaks the format.",
    fix="Use a name like com.example/name: letters and digits, with hyphens, dots and underscores inside.",
    source=f"{SPEC}/basic#_meta",
)


def _naming_faults(result: dict[str, Any]) -> Iterator[Breach]:
    for key in member(result, "_meta"):
        if not _META_KEY.fullmatch(key[:500]):
            yield Breach(INVALID_META_KEY, f"{excerpt(key, 60)} is not a valid _meta key")
    for key in member(member(result, "capabilities"), "extensions"):
        if "/" not in key or not _META_KEY.fullmatch(key[:500]):
            yield Breach(
                INVALID_META_KEY, f"the extension {excerpt(key, 60)} needs a name like com.example/name"
            )
