"""Parsing a line into its messages, and pairing requests with their replies even when those are wrong.

A message is rescued wherever it can be, so that one fault does not also cost a timeout.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final

from mcp_lockstep.client.shapes import TASK_ENDINGS
from mcp_lockstep.client.transport import Delivery, Head, RequestId
from mcp_lockstep.documents import MAX_DEPTH
from mcp_lockstep.documents.walk import member
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule

Complain = Callable[[Rule, str], None]

_BATCHING_REVISION: Final = "2025-03-26"
_MEMBERS: Final = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_MOST_RESCUE_ATTEMPTS: Final = 20


STDOUT_NOISE: Final = Rule(
    "stdout-noise",
    "error",
    "Something other than a message is on stdout",
    group="messages",
    why="Clients parse each line of stdout as one message. A banner or a log line makes some of them report "
    "errors or disconnect, and it destroys any message that shares its line.",
    fix="Send logs and prints, a dependency's too, to stderr. Write each message on one line of its own.",
    source=f"{SPEC}/basic/transports/stdio",
)
CRLF_LINE_ENDING: Final = Rule(
    "crlf-line-ending",
    "warning",
    "Lines end in CRLF",
    group="messages",
    why="Messages are delimited by a newline. Most clients skip a carriage return before it; a strict one "
    "takes it for trailing data and disconnects.",
    fix="Write to stdout in binary mode, or turn off newline translation.",
    source=f"{SPEC}/basic/transports/stdio",
)
INVALID_UTF8: Final = Rule(
    "invalid-utf8",
    "error",
    "A message is not UTF-8",
    group="messages",
    why="Clients decode messages as UTF-8. Anything else loses characters or ends the connection.",
    fix="Set the encoding of the output to UTF-8 rather than leaving it to the locale.",
    source=f"{SPEC}/basic/transports",
)
INVALID_JSONRPC: Final = Rule(
    "invalid-jsonrpc",
    "error",
    "A message is not strict JSON-RPC 2.0",
    group="messages",
    why="SDK clients drop a message whose envelope they cannot validate, so its request times out.",
    fix='Send "jsonrpc": "2.0", exactly one of an object result and an error with an integer code and a '
    "message, and no other members. Keep NaN and Infinity out of JSON.",
    source=f"{SPEC}/basic#messages",
)


def decode(line: bytes, revision: str, complain: Complain) -> list[dict[str, Any]]:
    try:
        text = line.decode()
    except UnicodeDecodeError as error:
        complain(INVALID_UTF8, f"byte 0x{line[error.start]:02x} of a message is not UTF-8")
        text = line.decode(errors="replace")

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            lenient.append("an object has the same key twice")
        return mapping

    def constant(name: str) -> None:
        lenient.append(f"{name} is not JSON")

    lenient: list[str] = []
    decoder = json.JSONDecoder(object_pairs_hook=unique, parse_constant=constant)
    values = _messages_in(text, decoder, revision, complain)
    if values and text.endswith("\r"):
        complain(CRLF_LINE_ENDING, "lines end in CRLF")
    for message in values:
        if _prune(message):
            lenient.append(f"a message is nested deeper than the limit of {MAX_DEPTH} levels")
        if fault := next(iter(lenient), None) or _envelope_fault(message):
            complain(INVALID_JSONRPC, fault)
    return values


def _messages_in(
    text: str, decoder: json.JSONDecoder, revision: str, complain: Complain
) -> list[dict[str, Any]]:
    try:
        value = decoder.decode(text)
    except (ValueError, RecursionError):
        values = _rescue(text, decoder)
        mixed = "a message shares its line with other output"
        complain(STDOUT_NOISE, mixed if values else "the server wrote a line that is not a message")
        return values
    if isinstance(value, list) and value and all(map(_is_message, value)):
        if revision != _BATCHING_REVISION:
            complain(INVALID_JSONRPC, f"only revision {_BATCHING_REVISION} has batches")
        return value
    if _is_message(value):
        return [value]
    complain(STDOUT_NOISE, "the server wrote JSON that is not a message")
    return []


def is_id(value: Any) -> bool:
    return isinstance(value, str | int) and not isinstance(value, bool)


def _is_message(value: Any) -> bool:
    """A JSON log line may well have a `method`, an `error` or an `id`, but seldom two of them alone."""
    if not isinstance(value, dict):
        return False
    return "jsonrpc" in value or (len(value) > 1 and value.keys() <= _MEMBERS)


def _rescue(text: str, decoder: json.JSONDecoder) -> list[dict[str, Any]]:
    """The responses in a line that also holds other text."""
    found, position = [], 0
    for _ in range(_MOST_RESCUE_ATTEMPTS):
        if (position := text.find("{", position)) < 0:
            break
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError):
            position += 1
        else:
            # A request among other text is a server logging its input.
            if _is_message(value) and "method" not in value:
                found.append(value)
    return found


def _prune(message: dict[str, Any]) -> bool:
    """Empty the parts of a message that are too deep for recursive code. Returns whether there were any."""
    level: list[Any] = [message]
    for _ in range(MAX_DEPTH):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            return False
    for container in level:
        container.clear()
    return True


def _envelope_fault(message: dict[str, Any]) -> str | None:
    if message.get("jsonrpc") != "2.0":
        return 'a message lacks "jsonrpc": "2.0"'
    if "method" in message:
        members = {"jsonrpc", "id", "method", "params"}
        if not isinstance(message["method"], str):
            return "a method is not a string"
        if not isinstance(message.get("params", {}), dict):
            return "params is not an object"
        if "id" in message and not is_id(message["id"]):
            return "a request's id is neither a string nor an integer; a notification has none"
    else:
        members = {"jsonrpc", "id", "result", "error"}
        error = message.get("error")
        if ("result" in message) == ("error" in message):
            return "a response must have exactly one of result and error"
        if not isinstance(message.get("result", {}), dict):
            return "a result is not an object"
        if "error" in message and not (
            isinstance(error, dict) and type(error.get("code")) is int and type(error.get("message")) is str
        ):
            return "an error needs an integer code and a string message"
    return "a message has a member that JSON-RPC does not define" if message.keys() - members else None


METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_REVISION = -32022


@dataclass(frozen=True)
class Reply:
    """What came of a request. Exactly one of `result`, `error` and `silence` is set."""

    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None
    silence: str | None = None
    """Why there is no answer, completing "the server …": "exited with code 1"."""
    closed: bool = False
    """The silence is final, rather than a timeout."""
    explained: bool = False
    """The silence has its cause among the connection's findings, such as a flood."""
    line: bytes = b""
    """The response as it arrived."""
    head: Head | None = None
    """The HTTP status and headers. A status with no JSON-RPC response counts as a silence."""

    @property
    def status(self) -> int:
        """The HTTP status, or 0."""
        return self.head.status if self.head else 0

    @property
    def denied(self) -> bool:
        return self.head is not None and self.head.denied

    @property
    def code(self) -> Any:
        return None if self.error is None else self.error.get("code")

    @property
    def evidence(self) -> str | None:
        return excerpt(self.line) if self.line else None

    def describe(self) -> str:
        """What happened, completing "the server …"."""
        if self.error is not None:
            error = f"error {excerpt(self.code, 20)} {excerpt(self.error.get('message'), 120)}"
            return f"answered with {f'{self.head} and ' if self.status >= 300 else ''}{error}"
        if self.result is not None:
            return f"answered with {'a tool error' if self.result.get('isError') is True else 'a result'}"
        return str(self.silence)


@dataclass
class Request:
    """A request that was sent, and what has come of it so far."""

    id: RequestId
    method: str
    params: dict[str, Any] = field(default_factory=dict)
    reply: Reply | None = None
    abandoned: bool = False
    """Cancelled or timed out: an answer may still come, but nobody waits for it."""
    progress: float | None = None
    acknowledged: bool = False
    faults: list[Finding] = field(default_factory=list)
    """The connection's findings that were first seen in this request's answer, and have a path in it."""
    origin: "Request | None" = None
    """For a request about a task, the call that started the task."""
    paused_before: float = 0
    """The client's `paused_seconds` when the request was sent."""

    @property
    def meta(self) -> dict[str, Any]:
        meta = self.params.get("_meta")
        return meta if isinstance(meta, dict) else {}

    @property
    def tool(self) -> str | None:
        return (self.origin or self).name_for("tools/call")

    def name_for(self, method: str) -> str | None:
        name = self.params.get("name")
        return name if self.method == method and isinstance(name, str) else None


ID_CHANGED: Final = Rule(
    "id-changed",
    "error",
    "A response does not carry its request's id",
    group="messages",
    why="Clients pair responses with requests by id, type included. Under another id the answer never "
    "arrives, or reaches the wrong caller.",
    fix="Copy the id as it came, be it a string or an integer, 0 and the empty string included.",
    source=f"{SPEC}/basic#responses",
)
NOTIFICATION_ANSWERED: Final = Rule(
    "notification-answered",
    "error",
    "The server replies to a notification",
    group="messages",
    why="A notification has no id, so a reply to it pairs with nothing. Clients report it as an invalid "
    "message, right after the handshake.",
    fix="Write nothing for a message without an id, even if its method is unknown.",
    source=f"{SPEC}/basic#notifications",
)
UNEXPECTED_RESPONSE: Final = Rule(
    "unexpected-response",
    "error",
    "A response belongs to no open request",
    group="messages",
    why="Each request has one response. Clients report another as an error.",
    fix="Answer each request exactly once, on the error path too.",
    source=f"{SPEC}/basic#responses",
)


class Ledger:
    def __init__(self) -> None:
        self.open: dict[RequestId, Request] = {}
        self.declared: dict[str, Any] = {}
        """The capabilities of a legacy client."""
        self.subscriptions: set[RequestId] = set()
        """Every subscription's id. Ended ones stay, as a server answers and cancels them in either order."""
        self.tasks: dict[str, Request] = {}
        """By its id, each task that is not known to have ended, with the call that started it."""
        self._notifications = 0
        self._answers_since = 0
        self.provoked = False
        """The server was sent something malformed, which it may answer without an id."""
        self._answered: dict[RequestId, bool] = {}
        """For each request that has its answer, whether the result was empty."""
        self._loses_ids = False

    def sent(self, request: Request) -> None:
        self.open[request.id] = request
        if request.method == "initialize":
            self.declared = request.params.get("capabilities") or {}
        elif request.method == "subscriptions/listen":
            self.subscriptions.add(request.id)
        elif request.method.startswith("tasks/"):
            request.origin = self.tasks.get(str(request.params.get("taskId")))

    def follow_task(self, request: Request, result: dict[str, Any], *, in_order: bool) -> None:
        """Note a task's start or end. Over HTTP `in_order` is false: progress may arrive after the end."""
        if request.origin is None:
            task = result if result.get("resultType") == "task" else member(result, "task")
            if "taskId" in task:
                self.tasks[str(task["taskId"])] = request
        elif in_order and (request.method == "tasks/result" or result.get("status") in TASK_ENDINGS):
            self.tasks.pop(str(request.params["taskId"]), None)

    def notified(self) -> None:
        self._notifications += 1
        self._answers_since = 0

    def settle(
        self, response: dict[str, Any], complain: Complain, delivery: Delivery | None = None
    ) -> Request | None:
        """The request that a response answers, if any."""
        if delivery:
            return self._settle_by_exchange(response, complain, delivery)
        found = response.get("id")
        request = self.open.get(found) if is_id(found) and found is not None else None
        if request is None and (request := self._guess_request(response, complain)):
            self._loses_ids = True
            back = excerpt(found, 60) if "id" in response else "nothing"
            complain(ID_CHANGED, f"id {excerpt(request.id, 60)} came back as {back}")
        if request:
            self._answered[self.open.pop(request.id).id] = not response.get("result")
            # After a few more answers, a stray response no longer counts as a reply to a notification.
            self._answers_since += 1
            if self._answers_since >= 3:
                self._notifications = 0
        return request

    def _settle_by_exchange(
        self, response: dict[str, Any], complain: Complain, delivery: Delivery
    ) -> Request | None:
        """HTTP itself pairs a response with its request. A server may refuse before it has read the id."""
        request, found = self.open.pop(delivery.sent["id"], None), response.get("id")
        self._answered[delivery.sent["id"]] = not response.get("result")
        if request is None:
            complain(UNEXPECTED_RESPONSE, "the server answered one request twice")
        elif delivery.head.ok and (not is_id(found) or found != request.id):
            back = excerpt(found, 60) if "id" in response else "nothing"
            complain(ID_CHANGED, f"id {excerpt(request.id, 60)} came back as {back}")
        return request

    def _guess_request(self, response: dict[str, Any], complain: Complain) -> Request | None:
        """The request that a response with a wrong id is meant for. If there is none, complain."""
        found = response.get("id")
        for request in self.open.values():
            if found is not None and (str(request.id) == str(found) or request.id == found):
                return request
        if self.provoked and found is None and "error" in response:
            return None
        awaited = [
            request
            for request in self.open.values()
            if not request.abandoned and request.method != "subscriptions/listen"
        ]
        # A reply to a notification has an empty result. So has the answer to ping or logging/setLevel.
        is_empty = not response.get("result")
        oldest = next(iter(self.open.values()), None)
        if oldest and oldest.method == "logging/setLevel" and is_empty and found is not None:
            return oldest  # A host does not wait for this answer.
        if awaited and self._loses_ids and found is not None:
            return awaited[0]
        could_be_awaited = bool(awaited) and awaited[0].method == "ping" and "result" in response
        is_a_copy = is_id(found) and found is not None and self._answered.get(found) == is_empty
        if self._notifications and is_empty and not (could_be_awaited or is_a_copy):
            self._notifications -= 1
            complain(NOTIFICATION_ANSWERED, "the server replied to a notification")
        elif is_id(found) and found in self._answered:
            complain(UNEXPECTED_RESPONSE, "the server answered one request twice")
        elif awaited:
            return awaited[0]
        elif self._notifications:
            self._notifications -= 1
            complain(NOTIFICATION_ANSWERED, "the server replied to a notification")
        else:
            complain(UNEXPECTED_RESPONSE, "the server answered a request that nobody sent")
        return None
