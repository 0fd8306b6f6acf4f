"""Requests as the HTTP libraries of real clients send them: in chunks, and on a connection used before."""

from typing import Final

from mcp_lockstep.checks.wire.http.http_probing import HttpProbeContext
from mcp_lockstep.checks.wire.http.methods import HTTP_STREAM_OPEN
from mcp_lockstep.checks.wire.probing import Turn, probe
from mcp_lockstep.client.client import encode
from mcp_lockstep.client.http.exchange import HUNG_UP
from mcp_lockstep.client.http.http_observer import HTTP_NOTIFICATION
from mcp_lockstep.rules import Rule

HTTP_CHUNKED_REFUSED: Final = Rule(
    "http-chunked-refused",
    "error",
    "A request whose body comes in chunks is not served",
    group="http",
    why="The official .NET client sends its requests that way, without a Content-Length.",
    fix="Decode `Transfer-Encoding: chunked`, as HTTP/1.1 requires. An HTTP library does it for you.",
    source="https://github.com/witchan/ios-mcp/issues/1",
)


@probe("second", transport="http", turn=Turn.LATE)
def chunked_body(context: HttpProbeContext) -> None:
    message = context.harmless_message()
    headers = context.client.transport.headers(message) | {"Transfer-Encoding": "chunked"}
    attempt = context.send("a POST in chunks", "POST", headers, in_chunks(encode(message)))
    if not attempt.response.served and context.post("a POST", {}).response.served:
        context.fault(HTTP_CHUNKED_REFUSED, attempt)


def in_chunks(body: bytes) -> bytes:
    return b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)


HTTP_KEEP_ALIVE: Final = Rule(
    "http-keep-alive",
    "error",
    "A connection is left open, but cannot carry the next request",
    group="http",
    why="Clients keep a pool of connections, so the request after the handshake hangs or is refused.",
    fix="Read each request's whole body, and give each answer its exact Content-Length, an empty 202 too. "
    "Or send `Connection: close` and close.",
    source="https://www.rfc-editor.org/rfc/rfc9112#section-9.3",
)


@probe("second", transport="http", turn=Turn.LATE)
def reused_connection(context: HttpProbeContext) -> None:
    """A hang-up is not reported, since a server may close a connection at any time."""
    client = context.client
    earlier = [] if context.has(HTTP_STREAM_OPEN) else [context.harmless_message()]
    if client.era == "legacy" and not context.has(HTTP_NOTIFICATION):
        earlier.append({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": -1}})
    message, posts = (
        context.harmless_message(),
        [(client.transport.headers(sent), encode(sent)) for sent in earlier],
    )
    what = "a request on a connection that had carried others"
    attempt = context.send(what, "POST", client.transport.headers(message), encode(message), after=posts)
    failed = not attempt.response.served and attempt.response.failure != HUNG_UP
    if failed and context.post("a POST", {}).response.served:
        context.fault(HTTP_KEEP_ALIVE, attempt)
