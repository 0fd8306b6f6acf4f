"""The raw client on HTTP, with the rules that it holds every HTTP answer to."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from mcp_lockstep.client.client import PLAIN_PROFILE, TOOLS, Client, ClientProfile, encode, greet, read_list
from mcp_lockstep.client.http.exchange import JSON, SESSION, STREAM, Response, fetch, is_response, json_object
from mcp_lockstep.client.http.http_transport import HttpTransport, SseTransport
from mcp_lockstep.client.observer import Observer, Watcher
from mcp_lockstep.client.reply import HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_REVISION, Reply
from mcp_lockstep.client.transport import Delivery, Message
from mcp_lockstep.config.servers import Server
from mcp_lockstep.eras import Era
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.launch.endpoint import Endpoint, Headers
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

_KEPT_EVENT_IDS: Final = 10_000
_INITIALIZED: Final = "notifications/initialized"
_BAD_REQUEST_CODES: Final = (HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_REVISION)


HTTP_CONTENT_TYPE: Final = Rule(
    "http-content-type",
    "error",
    "A response is labelled neither as JSON nor as an event stream",
    group="http",
    why="Clients choose their parser by the Content-Type, and give up on any other.",
    fix="Send `Content-Type: application/json` or `text/event-stream`.",
    source=f"{SPEC}/basic/transports/streamable-http#sending-messages",
)
HTTP_NOTIFICATION: Final = Rule(
    "http-notification",
    "error",
    "A notification gets neither an empty 202 nor an HTTP error",
    group="http",
    why="A client parses any other answer as a message, and fails in the middle of the handshake.",
    fix="Answer a POST without an id with 202 Accepted and no body.",
    source=f"{LEGACY_SPEC}/basic/transports#sending-messages-to-the-server",
)
HTTP_HANDSHAKE_REFUSED: Final = Rule(
    "http-handshake-refused",
    "error",
    "notifications/initialized gets an HTTP error",
    group="http",
    why="It is the last step of the handshake, and the TypeScript client stops if it fails.",
    fix="Answer it with 202 Accepted and no body. Look for middleware that expects every answer to have one.",
    source="https://github.com/outline/outline/issues/12572",
)
HTTP_STATUS: Final = Rule(
    "http-status",
    "error",
    "A response has the wrong HTTP status",
    group="http",
    why="Clients drop a result that comes with an error status, and tell the two eras apart by the status of "
    "a refusal.",
    fix="Send results with 200. In the modern era, send an unknown method with 404, and an unsupported "
    "revision or missing metadata with 400.",
    source=f"{SPEC}/basic/transports/streamable-http#protocol-version-header",
)
HTTP_SESSION_INVALID: Final = Rule(
    "http-session-invalid",
    "error",
    "A session id holds characters other than visible ASCII",
    group="http",
    why="Clients and proxies alter or refuse such a header, and so lose the session.",
    fix="Use a random UUID.",
    source=f"{LEGACY_SPEC}/basic/transports#session-management",
)
HTTP_SESSION_MODERN: Final = Rule(
    "http-session-modern",
    "warning",
    "A modern request is given a session id, or refused for having one",
    group="http",
    why="That era has no sessions, so its clients never send the id back.",
    fix="On modern requests, ignore Mcp-Session-Id and send none.",
    source=f"{SPEC}/basic/transports/streamable-http#earlier-streamable-http-revisions",
)
HTTP_EVENT_ID: Final = Rule(
    "http-event-id",
    "error",
    "Two events of one session have the same id",
    group="http",
    why="A client that resumes from that id gets the messages of another request.",
    fix="Put the stream's identity in each event id, or send no ids.",
    source=f"{LEGACY_SPEC}/basic/transports#resumability-and-redelivery",
)
HTTP_STREAM_BUFFERED: Final = Rule(
    "http-stream-buffered",
    "warning",
    "A modern event stream lacks `X-Accel-Buffering: no`",
    group="http",
    why="Behind nginx and its like, progress and change notifications are then held back.",
    fix="Add the header to every text/event-stream response.",
    source=f"{SPEC}/basic/transports/streamable-http#receiving-messages",
)


class HttpObserver:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._event_ids: set[int] = set()

    def judge(self, delivery: Delivery) -> list[dict[str, Any]]:
        """Hand the answer to its request, and return the server's own requests and notifications."""
        sent, line = delivery.sent, delivery.line.strip()
        if not sent:  # The GET stream.
            return self._observer.judge(line) if line else []
        if "id" not in sent or "method" not in sent:
            self._judge_acceptance(delivery)
            return []
        request = self._observer.ledger.open.get(sent["id"])
        own = []
        if _holds_message(delivery):
            self._judge_head(delivery)
            own = self._observer.judge(line, delivery)
        if request and request.reply is None and delivery.ending:
            del self._observer.ledger.open[request.id]
            request.reply = Reply(silence=delivery.ending, line=line, head=delivery.head)
        return own

    def _judge_acceptance(self, delivery: Delivery) -> None:
        if delivery.head.ok and (delivery.head.status != 202 or delivery.line):
            what = delivery.sent.get("method", "a response")
            body = " and a body" if delivery.line else ""
            self._report(HTTP_NOTIFICATION, f"{what} got {delivery.head}{body}, not an empty 202", delivery)
        elif delivery.sent.get("method") == _INITIALIZED and not (delivery.head.ok or delivery.head.denied):
            how = f"answered with {delivery.head}" if delivery.head.status else delivery.ending
            self._report(HTTP_HANDSHAKE_REFUSED, f"on {_INITIALIZED} the server {how}", delivery)

    def _judge_head(self, delivery: Delivery) -> None:
        head, modern = delivery.head, self._observer.where["era"] == "modern"
        method = delivery.sent["method"]
        if modern or not head.ok:
            self._judge_status(delivery)
        if not head.ok:
            return
        if modern and head.content_type == STREAM and head.headers.get("x-accel-buffering") != "no":
            self._report(
                HTTP_STREAM_BUFFERED, f"the stream of {method} lacks `X-Accel-Buffering: no`", delivery
            )
        if head.content_type not in (JSON, STREAM):
            label = f"the type {excerpt(head.content_type, 60)}" if head.content_type else "no Content-Type"
            self._report(HTTP_CONTENT_TYPE, f"the response to {method} has {label}", delivery)
        session = head.headers.get(SESSION.lower())
        if session is not None and modern and self._observer.capabilities is not None:
            self._report(HTTP_SESSION_MODERN, f"the response to {method} has an {SESSION}", delivery)
        elif session is not None and not modern and not re.fullmatch(r"[\x21-\x7e]+", session):
            self._report(HTTP_SESSION_INVALID, f"the session id is {excerpt(session, 60)}", delivery)
        if delivery.event_id and not modern:
            self._judge_event_id(delivery)

    def _judge_status(self, delivery: Delivery) -> None:
        head, method = delivery.head, delivery.sent["method"]
        response = Response(head, delivery.line)
        if not head.ok and "result" in response.message:
            self._report(HTTP_STATUS, f"the result of {method} came with {head}", delivery)
        # A stream has sent its status before it knows how the request ends.
        elif head.status != 400 and head.content_type != STREAM and response.code in _BAD_REQUEST_CODES:
            self._report(HTTP_STATUS, f"on {method} the server {response.describe()}, not with 400", delivery)

    def _judge_event_id(self, delivery: Delivery) -> None:
        if hash(delivery.event_id) in self._event_ids:
            self._report(HTTP_EVENT_ID, f"the event id {excerpt(delivery.event_id, 60)} came twice", delivery)
        elif len(self._event_ids) < _KEPT_EVENT_IDS:
            self._event_ids.add(hash(delivery.event_id))

    def _report(self, rule: Rule, message: str, delivery: Delivery) -> None:
        self._observer.add(
            rule.finding(message, evidence=f"{delivery.head} {excerpt(delivery.line)}".strip())
        )


def _holds_message(delivery: Delivery) -> bool:
    """A refusal by a gateway, or a web page, is no malformed message: it is no message at all."""
    head, line = delivery.head, delivery.line.strip()
    if head.ok and head.content_type in (JSON, STREAM):
        return bool(line)
    message = json_object(line)
    return "jsonrpc" in message and is_response(message)


_OLD_TRANSPORT_SECONDS: Final = 2
_TOKEN_HEADER: Final = "'Authorization: Bearer ${TOKEN}'"


class HttpClient(Client):
    transport: HttpTransport

    def __init__(
        self, server: Server, era: Era, endpoint: Endpoint, timeout: float, watcher: Watcher | None = None
    ) -> None:
        transport = (SseTransport if server.sse else HttpTransport)(endpoint, era, timeout)
        super().__init__(server, era, transport, timeout, watcher)
        self._http_observer = HttpObserver(self.observer)

    @property
    def endpoint(self) -> Endpoint:
        return self.transport.endpoint

    @property
    def paused_seconds(self) -> float:
        return self.transport.rate_limit.paused_seconds

    def post(self, message: Message, changes: Headers | None = None) -> Response:
        """Send a message with changes to its usual headers, past the observer, and wait for the answer."""
        return self.fetch("POST", {**self.transport.headers(message), **(changes or {})}, encode(message))

    def fetch(
        self, method: str, headers: Headers, body: bytes | None = None, *, head_only: bool = False
    ) -> Response:
        """Make any request, with these headers added to the endpoint's."""
        self.transport.flush()
        return fetch(self.endpoint, method, headers, body, timeout=self.timeout, head_only=head_only)

    def open_stream(self) -> None:
        if self.era == "legacy":
            self.transport.listen()

    def explain(self, reply: Reply) -> str:
        return reply.describe() + self._diagnosis(reply)

    def _diagnosis(self, reply: Reply) -> str:
        head = reply.head
        if head is None or not head.status:
            return ""
        if head.status in (401, 403):
            challenge = head.headers.get("www-authenticate")
            said = f" (WWW-Authenticate: {excerpt(challenge.encode(), 200)})" if challenge else ""
            if self.server.auth and self.endpoint.process:
                return f"{said}; it refused the local issuer's token, so look at `auth.env` and the scopes"
            if self.endpoint.headers:
                return f"{said}; it did not accept the credentials"
            if self.endpoint.process:
                return f"{said}; if it needs a token, declare `auth` in lockstep.yml"
            return f"{said}; if it needs a token, pass --header {_TOKEN_HEADER} or set `headers`"
        if head.status == 429:
            asked = head.headers.get("retry-after")
            said = f" (Retry-After: {excerpt(asked.encode(), 40)})" if asked else ""
            return (
                f"{said}; its rate limit did not lift in time, so raise it for the gate or make fewer calls"
            )
        if not reply.silence or head.status > 429 or (head.status == 400 and self.era == "modern"):
            return ""
        if self.server.sse:
            return f"; is {self.endpoint} an endpoint of the old HTTP+SSE transport?"
        if self.is_old_transport():
            return (
                f"; {self.endpoint} is an endpoint of the old HTTP+SSE transport: give --transport sse or "
                "set `sse: true`, or use its Streamable HTTP endpoint, which is often at /mcp"
            )
        return f"; is {self.endpoint} its MCP endpoint?"

    def is_old_transport(self) -> bool:
        seconds = min(self.timeout, _OLD_TRANSPORT_SECONDS)
        return fetch(self.endpoint, "GET", {"Accept": STREAM}, timeout=seconds).event == b"endpoint"

    def _judge(self, arrival: bytes | Delivery) -> list[dict[str, Any]]:
        return (
            self._http_observer.judge(arrival) if isinstance(arrival, Delivery) else super()._judge(arrival)
        )


@contextmanager
def attach(
    server: Server, era: Era, endpoint: Endpoint, *, timeout: float, watcher: Watcher | None = None
) -> Iterator[HttpClient]:
    """A client that has sent nothing yet. On leaving, its session ends and the server runs on."""
    client = HttpClient(server, era, endpoint, timeout, watcher)
    try:
        yield client
        client.close(0)
    finally:
        client.transport.close(0)


@contextmanager
def connect_to(
    server: Server, era: Era, endpoint: Endpoint, *, timeout: float, persona: ClientProfile = PLAIN_PROFILE
) -> Iterator[HttpClient]:
    """A client that is ready to call tools. Raises ServerError if the server does not get that far."""
    with attach(server, era, endpoint, timeout=timeout) as client:
        greet(client, persona)
        if era == "modern" and "tools" in client.capabilities:
            read_list(client, TOOLS)  # A tool's schema says which of its arguments go into headers.
        yield client


def speaks_only_sse(server: Server, endpoint: Endpoint, timeout: float) -> bool:
    """Detect HTTP+SSE as hosts do: a POST of `initialize` is refused, and a GET names where to post."""
    with attach(server, "legacy", endpoint, timeout=timeout) as client:
        head = client.wait(client.send(client.opening())).head
        return bool(head and head.status >= 400 and not head.denied and client.is_old_transport())
