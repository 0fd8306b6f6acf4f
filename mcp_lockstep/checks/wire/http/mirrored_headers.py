"""Probes of the headers that mirror a request's body, and of the revision header in the legacy era."""

from typing import Final

from mcp_lockstep.checks.wire.http.http_probing import Attempt, HttpProbeContext
from mcp_lockstep.checks.wire.probing import probe
from mcp_lockstep.client.http.headers import METHOD, NAME, REVISION, SESSION, in_base64
from mcp_lockstep.client.http.http_client import HTTP_SESSION_MODERN
from mcp_lockstep.client.observer import REVISION_NEGOTIATION
from mcp_lockstep.client.reply import HEADER_MISMATCH, UNSUPPORTED_REVISION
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
