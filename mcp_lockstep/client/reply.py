"""Requests and their replies, which are paired even when the server gets the id wrong."""

from dataclasses import dataclass, field
from typing import Any, Final

from mcp_lockstep.client.decoding import Complain, is_id
from mcp_lockstep.client.shapes import TASK_ENDINGS
from mcp_lockstep.client.transport import Delivery, Head, RequestId
from mcp_lockstep.documents.walk import member
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule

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
        self._answered: set[RequestId] = set()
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
            self._answered.add(self.open.pop(request.id).id)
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
        self._answered.add(delivery.sent["id"])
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
        if self._notifications and is_empty and not could_be_awaited:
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
