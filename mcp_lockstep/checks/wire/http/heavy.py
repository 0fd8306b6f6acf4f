"""Probes that could harm a server in use: oversized bodies, clients that hang up, and load."""

import re
from contextlib import ExitStack
from typing import Final

from mcp_lockstep.checks.wire.http.http_clients import in_chunks
from mcp_lockstep.checks.wire.http.http_probing import HttpProbeContext
from mcp_lockstep.checks.wire.http.legacy_sessions import HTTP_CONCURRENCY, another_client
from mcp_lockstep.checks.wire.probing import ConnectionLost, Turn, probe
from mcp_lockstep.client.client import encode
from mcp_lockstep.client.http.fetch import Fetch
from mcp_lockstep.client.ledger import Request
from mcp_lockstep.launch.endpoint import origin
from mcp_lockstep.launch.listener import has_half_closed_socket
from mcp_lockstep.rules import SPEC, Rule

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
