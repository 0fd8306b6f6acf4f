"""Probes of whether one client can disturb another: sessions, overlap, oversized bodies and hang-ups."""

import re
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import Final

from mcp_lockstep.checks.wire.http.http_probing import HttpProbeContext
from mcp_lockstep.checks.wire.http.methods import HTTP_METHOD, in_chunks
from mcp_lockstep.checks.wire.probing import ConnectionLost, RequestRefused, Turn, probe
from mcp_lockstep.client.client import encode
from mcp_lockstep.client.http.exchange import SESSION, Fetch
from mcp_lockstep.client.http.http_client import attach
from mcp_lockstep.client.reply import Request
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.launch.endpoint import has_half_closed_socket, origin
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

# Two random ids differ nearly everywhere; two counters or clock readings only at their end.
_DIFFERING_CHARACTERS: Final = 10


HTTP_SESSION_WEAK: Final = Rule(
    "http-session-weak",
    "warning",
    "Session ids can be guessed",
    group="http",
    why="Whoever knows the id of a session can act in it, read its streams and end it.",
    fix="Draw each id from a secure source of randomness, as a version 4 UUID does.",
    source=f"{LEGACY_SPEC}/basic/transports#session-management",
)


@probe(transport="http", turn=Turn.LATE)
def sessions(context: HttpProbeContext) -> None:
    with another_client(context) as other:
        first, second = context.client.transport.session, other.client.transport.session
        if first and second:
            if sum(a != b for a, b in zip_longest(first, second)) < _DIFFERING_CHARACTERS:
                message = f"two sessions got the ids {excerpt(first, 60)} and {excerpt(second, 60)}"
                context.report(HTTP_SESSION_WEAK, message)
            if first != second:
                _check_ended_session(other)
    if first:
        _check_unknown_session(context, first)


HTTP_CONCURRENCY: Final = Rule(
    "http-concurrency",
    "error",
    "A second client is refused, or requests that overlap are lost or mixed up",
    group="http",
    needs=("heavy",),
    why="Hosts send requests in parallel, and all clients use the same ids. One may get another's answer.",
    fix="Keep no request's state in a shared object, and share no SDK transport between clients.",
    source=f"{LEGACY_SPEC}/basic/transports#streamable-http",
)


@contextmanager
def another_client(context: HttpProbeContext) -> Iterator[HttpProbeContext]:
    """Connect one more client. Its findings are added to those of the given context."""
    client = context.client
    with attach(client.server, client.era, client.endpoint, timeout=client.timeout) as other:
        try:
            reply = other.wait(other.send(other.opening()))
            if reply.denied:
                raise RequestRefused(reply.status)
            if other.accept(reply):
                context.report(HTTP_CONCURRENCY, f"to a second client the server {reply.describe()}", reply)
                raise ConnectionLost(final="takes no second client")
            yield replace(context, client=other)
        finally:
            for finding in other.findings:
                client.observer.add(finding)


HTTP_SESSION_ENDED: Final = Rule(
    "http-session-ended",
    "error",
    "A request in a session that has ended does not get 404",
    group="http",
    why="Only a 404 tells a client to begin a new session. On anything else it fails until it is restarted.",
    fix="Forget the session on DELETE, and answer an id that is not known with 404 Not Found.",
    source=f"{LEGACY_SPEC}/basic/transports#session-management",
)


def _check_ended_session(context: HttpProbeContext) -> None:
    transport = context.client.transport
    attempt = context.send("the DELETE of a session", "DELETE", transport.headers(), head_only=True)
    if attempt.response.head.ok:
        attempt = context.post("a request in a session that it had ended", {})
        transport.session = None
        if attempt.response.status != 404:
            context.fault(HTTP_SESSION_ENDED, attempt, "404")
    elif attempt.response.status != 405:
        context.fault(HTTP_METHOD, attempt, "a 2xx or 405")


HTTP_SESSION_UNCHECKED: Final = Rule(
    "http-session-unchecked",
    "warning",
    "A missing session id is refused without 400, or an unknown one does not get 404",
    group="http",
    why="After a restart every id is unknown, and only a 404 tells a client to begin a new session.",
    fix="Answer a missing Mcp-Session-Id with 400, and an unknown one with 404.",
    source=f"{LEGACY_SPEC}/basic/transports#session-management",
)


def _check_unknown_session(context: HttpProbeContext, known: str) -> None:
    """A server that gives out session ids need not require them, so only a wrong refusal is reported."""
    attempt = context.post(f"a request without {SESSION}", {SESSION: None})
    if not attempt.response.head.ok and attempt.response.status != 400:
        context.fault(HTTP_SESSION_UNCHECKED, attempt, "400")
    # Only for a UUID can the gate make up an id that is well formed and surely unused.
    if re.fullmatch(r"[0-9a-f]{32}", known.replace("-", "")) and not context.has(HTTP_SESSION_ENDED):
        unknown = str(uuid.uuid4()) if "-" in known else uuid.uuid4().hex
        attempt = context.post(f"a request with an unknown {SESSION}", {SESSION: unknown})
        if not attempt.response.head.ok and attempt.response.status != 404:
            context.fault(HTTP_SESSION_UNCHECKED, attempt, "404")


_CLIENTS: Final = 4
_REQUESTS_EACH: Final = 5
_NO_TOOL: Final = "mcp_lockstep_no_such_tool_"


@probe("second", transport="http", turn=Turn.HEAVY)
def overlap(context: HttpProbeContext) -> None:
    """The clients use the same ids, as real ones do. An error's tool name shows whom it is meant for."""
    with ExitStack() as stack:
        others = [stack.enter_context(another_client(context)) for _ in range(_CLIENTS)]
        sent = [
            (other, _send_marked_request(other, f"{_NO_TOOL}{number}"))
            for number, other in enumerate(others * _REQUESTS_EACH)
        ]
        for other, request in sent:
            reply = other.client.wait(request)
            quoted = set(re.findall(rf"{_NO_TOOL}\d+", reply.line.decode(errors="replace")))
            what = f"one of {len(sent)} overlapping requests"
            if quoted - {request.params.get("name")}:
                context.report(HTTP_CONCURRENCY, f"{what} got the answer to another", reply)
            # A server may shed load, or refuse what it would also refuse as a single request.
            elif reply.silence and not (400 <= reply.status < 500 or reply.status == 503):
                context.report(HTTP_CONCURRENCY, f"on {what} the server {reply.describe()}", reply)
                raise ConnectionLost


def _send_marked_request(context: HttpProbeContext, name: str) -> Request:
    if not context.declares("tools"):
        return context.client.send(context.harmless_message())
    return context.client.send(context.client.message("tools/call", {"name": name, "arguments": {}}))


HTTP_BODY_LIMIT: Final = Rule(
    "http-body-limit",
    "warning",
    "A request larger than `limits.body_bytes` is not refused",
    group="http",
    needs=("heavy",),
    why="A server that reads any body into memory can be brought down by one caller.",
    fix="Answer with 413 once a body passes a limit, whether or not it has a Content-Length.",
    source=f"{SPEC}/server/tools#security-considerations",
)


@probe("second", transport="http", turn=Turn.HEAVY)
def oversized_body(context: HttpProbeContext) -> None:
    """A server may also refuse the body by closing the connection."""
    message = context.harmless_message({"_meta": {"lockstep/padding": "x" * context.limits.body_bytes}})
    headers, body = context.client.transport.headers(message), encode(message)
    chunked = in_chunks(body)
    what = f"a body of over {context.limits.body_bytes:,} bytes"
    for how, more, data in (("", {}, body), (" in chunks", {"Transfer-Encoding": "chunked"}, chunked)):
        attempt = context.send(what + how, "POST", headers | more, data)
        if attempt.response.served or attempt.response.status == 500:
            context.fault(HTTP_BODY_LIMIT, attempt, "413")
            break
    context.barrier(what)


HTTP_DISCONNECT_FATAL: Final = Rule(
    "http-disconnect-fatal",
    "error",
    "The server stops answering after a client hangs up",
    group="http",
    needs=("heavy",),
    why="Clients disconnect at any time, and modern ones cancel that way. One must not affect the others.",
    fix="Catch errors in reading a request and in writing to a stream, and end only that request.",
    source=f"{SPEC}/basic/transports/streamable-http#cancellation",
)
HTTP_CONNECTION_LEAK: Final = Rule(
    "http-connection-leak",
    "warning",
    "The server keeps connections whose clients have gone",
    group="http",
    why="Each one holds a file descriptor and whatever served it, until the process runs out.",
    fix="Notice the end of the connection while a stream is idle or a body is being read, and close it.",
    source=f"{SPEC}/basic/transports/streamable-http#cancellation",
)


@probe("second", transport="http", turn=Turn.HEAVY)
def disconnects(context: HttpProbeContext) -> None:
    client, endpoint, message = context.client, context.client.endpoint, context.harmless_message()
    headers, body = client.transport.headers(message), encode(message)
    unfinished = headers | {"Content-Length": str(len(body) + 1)}
    for when, sent in (("in the middle of its request", unfinished), ("before its answer", headers)):
        with Fetch(endpoint, "POST", sent, body, timeout=client.timeout) as request:
            request.sent()
        context.barrier(f"a client that hung up {when}", HTTP_DISCONNECT_FATAL)
    # Earlier probes have also hung up on streams: that of a GET, or of subscriptions/listen.
    if process := endpoint.process:
        port = origin(endpoint.url)[2]
        if not context.within_budget(lambda: not has_half_closed_socket(process, port)):
            context.report(
                HTTP_CONNECTION_LEAK, f"a connection is still open {context.budget:g} s after its client left"
            )
    context.barrier("clients that hung up", HTTP_DISCONNECT_FATAL)
