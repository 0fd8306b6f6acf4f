"""Probes of HTTP itself: bodies, connections, methods, media types, and the headers that mirror a body."""

from typing import Final

from mcp_lockstep.checks.wire.http.http_probing import Attempt, HttpProbeContext
from mcp_lockstep.checks.wire.probing import Turn, probe
from mcp_lockstep.client.client import encode
from mcp_lockstep.client.http.exchange import (
    HUNG_UP,
    JSON,
    METHOD,
    NAME,
    REVISION,
    SESSION,
    STREAM,
    Fetch,
    in_base64,
)
from mcp_lockstep.client.http.http_client import HTTP_NOTIFICATION, HTTP_SESSION_MODERN, HTTP_STATUS
from mcp_lockstep.client.observer import REVISION_NEGOTIATION
from mcp_lockstep.client.reply import HEADER_MISMATCH, INVALID_PARAMS, METHOD_NOT_FOUND, UNSUPPORTED_REVISION
from mcp_lockstep.client.shapes import META
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

_NO_REVISION: Final = "1999-01-01"
_FIRST_WITH_HEADER: Final = "2025-06-18"
# A server that ignores the headers acts on the body, so the body must name something that does not exist.
_NAMED: Final = {
    "tools": ("tools/call", "name", "mcp_lockstep_no_such_tool"),
    "prompts": ("prompts/get", "name", "mcp_lockstep_no_such_prompt"),
    "resources": ("resources/read", "uri", "mcp-lockstep://no-such-resource/0"),
}


HTTP_REVISION_UNCHECKED: Final = Rule(
    "http-revision-unchecked",
    "error",
    "A legacy request with an invalid MCP-Protocol-Version does not get 400",
    group="http",
    why="A newer client sends its own revision first, and falls back to the handshake only on a 400.",
    fix="Answer a revision that the server does not support with 400 Bad Request.",
    source=f"{LEGACY_SPEC}/basic/transports#protocol-version-header",
)
HTTP_REVISION_REQUIRED: Final = Rule(
    "http-revision-required",
    "warning",
    "A legacy request without MCP-Protocol-Version is refused",
    group="http",
    why="Clients of revision 2025-03-26 do not send the header.",
    fix="Without the header, assume the revision of the session, or else 2025-03-26.",
    source=f"{LEGACY_SPEC}/basic/transports#protocol-version-header",
)


@probe("second", transport="http", era="legacy")
def legacy_revision(context: HttpProbeContext) -> None:
    if context.client.revision < _FIRST_WITH_HEADER:
        return
    attempt = context.post(f"`{REVISION}: {_NO_REVISION}`", {REVISION: _NO_REVISION})
    if attempt.response.status != 400:
        context.fault(HTTP_REVISION_UNCHECKED, attempt, "400")
    if not (attempt := context.post(f"a request without {REVISION}", {REVISION: None})).response.served:
        context.fault(HTTP_REVISION_REQUIRED, attempt)


@probe("second", transport="http", era="modern")
def modern_revision(context: HttpProbeContext) -> None:
    attempt = context.post(f"an {REVISION} that is not the body's", {REVISION: _NO_REVISION})
    if attempt.response.code != UNSUPPORTED_REVISION and not context.has(REVISION_NEGOTIATION):
        expect_mismatch(context, attempt)
    # A server of both eras may take such a request for one of revision 2025-03-26.
    if context.only_modern:
        expect_mismatch(context, context.post(f"a request without {REVISION}", {REVISION: None}))


HTTP_HEADER_REFUSED: Final = Rule(
    "http-header-refused",
    "error",
    "A request is refused for a legal spelling of its headers",
    group="http",
    why="HTTP/2 proxies write header names in lower case, and clients encode a name outside ASCII in Base64.",
    fix="Compare header names without regard to case, and decode `=?base64?…?=` before comparing a value.",
    source=f"{SPEC}/basic/transports/streamable-http#value-encoding",
)


@probe("second", transport="http", era="modern")
def mirrored(context: HttpProbeContext) -> None:
    client = context.client
    expect_mismatch(context, context.post(f"a request without {METHOD}", {METHOD: None}))
    expect_mismatch(context, context.post(f"an {METHOD} that is not the body's", {METHOD: "tools/list"}))
    for method, key, name in (named for capability, named in _NAMED.items() if context.declares(capability)):
        message = client.message(method, {key: name})
        expect_mismatch(context, context.post(f"{method} without {NAME}", {NAME: None}, message))
        what = f"{method} with an {NAME} that is not the body's"
        expect_mismatch(context, context.post(what, {NAME: f"{name}1"}, message))
        attempt = context.post(f"{method} with its {NAME} in Base64", {NAME: in_base64(name)}, message)
        if attempt.response.code == HEADER_MISMATCH:
            context.fault(HTTP_HEADER_REFUSED, attempt)


@probe("second", transport="http")
def lower_case(context: HttpProbeContext) -> None:
    message = context.harmless_message()
    headers = {name.lower(): value for name, value in context.client.transport.headers(message).items()}
    if not (attempt := context.post("header names in lower case", headers, message)).response.served:
        context.fault(HTTP_HEADER_REFUSED, attempt)


@probe("second", transport="http")
def legacy_headers(context: HttpProbeContext) -> None:
    """A modern-only server must ignore the legacy headers. One that speaks both eras still uses them."""
    if context.only_modern:
        what = f"a request with {SESSION} and Last-Event-ID"
        attempt = context.post(what, {SESSION: "mcp-lockstep-no-such-session", "Last-Event-ID": "1"})
        if not attempt.response.served or SESSION.lower() in attempt.response.head.headers:
            context.fault(HTTP_SESSION_MODERN, attempt, "a result that ignores them")


HTTP_HEADER_UNCHECKED: Final = Rule(
    "http-header-unchecked",
    "error",
    "A missing or false request header is not refused as the modern era demands",
    group="http",
    why="Gateways route and authorise by these headers. If the body may say otherwise, they can be bypassed.",
    fix="Compare MCP-Protocol-Version, Mcp-Method, Mcp-Name and each Mcp-Param header with the body, and "
    "answer a difference with 400 and error -32020.",
    source=f"{SPEC}/basic/transports/streamable-http#server-validation",
)


def expect_mismatch(context: HttpProbeContext, attempt: Attempt) -> None:
    response = attempt.response
    # A gateway refuses with a bare 400, and the caller's scopes may be looked at before its headers.
    by_gateway = response.status == 400 and response.code is None and not context.client.endpoint.loopback
    if (
        (response.status, response.code) != (400, HEADER_MISMATCH)
        and not by_gateway
        and response.status != 403
    ):
        context.fault(HTTP_HEADER_UNCHECKED, attempt, f"400 and error {HEADER_MISMATCH}")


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


# Some servers hold back the head of a stream until its first event, which is no fault.
STREAM_HEAD_SECONDS: Final = 2
_MALFORMED: Final = {
    "a body that is not JSON": b'{"jsonrpc": "2.0", "method": ',
    "an empty body": b"",
    "a body that is no object": b"42",
    "an object that is no message": b'{"jsonrpc": "2.0"}',
}


@probe("second", transport="http")
def notification(context: HttpProbeContext) -> None:
    """The observer judges complete answers. This probe finds one that never comes, or is a stream."""
    if context.has(HTTP_NOTIFICATION):
        return
    message = {"jsonrpc": "2.0", "method": "notifications/lockstep/no-such-notification"}
    headers = context.client.transport.headers(message)
    attempt = context.send("a notification", "POST", headers, encode(message), head_only=True)
    if attempt.response.status != 202 and attempt.response.status < 400:
        context.fault(HTTP_NOTIFICATION, attempt, "an empty 202")


HTTP_GET: Final = Rule(
    "http-get",
    "error",
    "A GET gets neither 405 nor a stream of the server's own messages",
    group="http",
    why="Legacy clients open a stream right after the handshake. They accept 405, report anything else as a "
    "failure, and take 404 for the end of their session.",
    fix="Answer GET with 405 Method Not Allowed, unless the server has messages of its own to stream.",
    source=f"{LEGACY_SPEC}/basic/transports#listening-for-messages-from-the-server",
)


@probe("second", transport="http", era="legacy")
def get_stream(context: HttpProbeContext) -> None:
    client = context.client
    client.transport.flush()
    seconds = min(client.timeout, STREAM_HEAD_SECONDS)
    with Fetch(client.endpoint, "GET", client.transport.headers(), None, timeout=seconds) as stream:
        head = stream.head().head
        if head.ok and head.content_type == STREAM:
            for _ in range(2):  # The second request gives a copy of the first answer time to arrive.
                context.barrier("a request beside an open GET")
            if stream.so_far.event == b"message":
                message = "the response to a POST was also sent on the stream of a GET"
                client.observer.add(HTTP_GET.finding(message, evidence=stream.so_far.evidence))
        elif head.status not in (0, 405, 429):
            context.fault(HTTP_GET, Attempt("GET", stream.response()), "an event stream or 405")


HTTP_METHOD: Final = Rule(
    "http-method",
    "warning",
    "An HTTP method that the endpoint has no use for is not refused",
    group="http",
    why="Gateways apply their rules by method, and older clients learn from a 405 what is not on offer.",
    fix="Take messages by POST only. Answer others with 405, and in the modern era GET and DELETE too.",
    source=f"{SPEC}/basic/transports/streamable-http#earlier-streamable-http-revisions",
)


@probe("second", transport="http")
def methods(context: HttpProbeContext) -> None:
    client, message = context.client, context.harmless_message()
    for method in ("GET", "DELETE") if context.only_modern else ():
        attempt = context.send(method, method, client.transport.headers(), head_only=True)
        if attempt.response.status != 405:
            context.fault(HTTP_METHOD, attempt, "405")
    attempt = context.send("PUT", "PUT", client.transport.headers(message), encode(message))
    if attempt.response.served or _failed(attempt):
        context.fault(HTTP_METHOD, attempt, "405")


HTTP_MEDIA_TYPE: Final = Rule(
    "http-media-type",
    "warning",
    "A request that is not labelled as JSON is served",
    group="http",
    why="Browsers send text/plain to any address without asking first, so this is one guard fewer between a "
    "web page and the server's tools.",
    fix="Refuse a POST whose Content-Type is not application/json with 415.",
    source=f"{SPEC}/basic/transports/streamable-http#security--endpoint",
)
HTTP_BAD_REQUEST: Final = Rule(
    "http-bad-request",
    "warning",
    "A malformed request is not answered with a client error",
    group="http",
    why="A 5xx, a dropped connection or silence makes clients retry, and pages whoever runs the server.",
    fix="Answer a body that is no JSON-RPC message, or an Accept header that cannot be met, with a 4xx.",
    source=f"{SPEC}/basic/transports/streamable-http#sending-messages",
)


@probe("second", transport="http")
def media_types(context: HttpProbeContext) -> None:
    for name, value in (("Content-Type", f"{JSON}; charset=utf-8"), ("Accept", f"{STREAM},{JSON}")):
        if not (attempt := context.post(f"`{name}: {value}`", {name: value})).response.served:
            context.fault(HTTP_HEADER_REFUSED, attempt)
    for name, value in (("Content-Type", "text/plain"), ("Accept", "text/html")):
        attempt = context.post(f"`{name}: {value}`", {name: value})
        if _failed(attempt):
            context.fault(HTTP_BAD_REQUEST, attempt, "a 4xx")
        elif attempt.response.served and name == "Content-Type":
            context.fault(HTTP_MEDIA_TYPE, attempt, "415")


@probe("second", transport="http", turn=Turn.LATE)
def malformed_bodies(context: HttpProbeContext) -> None:
    headers = context.client.transport.headers(context.harmless_message())
    for what, body in _MALFORMED.items():
        if _failed(attempt := context.send(what, "POST", headers, body)):
            context.fault(HTTP_BAD_REQUEST, attempt, "400")
            return


@probe("second", transport="http", era="modern")
def modern_statuses(context: HttpProbeContext) -> None:
    """Only the statuses are judged here. The probes that run on every transport judge the error codes."""
    attempt = context.post("an unknown method", {}, context.client.message("lockstep/no-such-method"))
    if attempt.response.code == METHOD_NOT_FOUND and attempt.response.status != 404:
        context.fault(HTTP_STATUS, attempt, "404")
    message = context.harmless_message()
    del message["params"]["_meta"][f"{META}clientCapabilities"]
    attempt = context.post("a request without clientCapabilities", {}, message)
    if attempt.response.code == INVALID_PARAMS and attempt.response.status != 400:
        context.fault(HTTP_STATUS, attempt, "400")


HTTP_STREAM_OPEN: Final = Rule(
    "http-stream-open",
    "warning",
    "A stream stays open after its response",
    group="http",
    why="Each request then holds a connection, until the client's pool or the server's limit runs out.",
    fix="End the stream once the response is written.",
    source=f"{SPEC}/basic/transports/streamable-http#receiving-messages",
)


@probe("second", transport="http")
def stream_end(context: HttpProbeContext) -> None:
    client = context.client
    request = client.send(context.harmless_message())
    reply = context.expect(context.harmless, request)
    if reply.head and reply.head.content_type == STREAM and not reply.silence:
        context.settle(context.harmless, lambda: not client.transport.carries(request.id))
        if client.transport.carries(request.id):
            context.report(HTTP_STREAM_OPEN, f"the stream of {context.harmless} is open after its response")


def _failed(attempt: Attempt) -> bool:
    # 501 is how HTTP itself refuses a method.
    return not attempt.response.status or (attempt.response.status >= 500 and attempt.response.status != 501)
