"""Probes of who else can reach the server: web pages, and the network.

A foreign name appears only in a header. Every connection goes to the server's own address.
"""

import ipaddress
from typing import Final
from urllib.parse import urlsplit

from mcp_lockstep.checks.wire.http.http_probing import Attempt, HttpProbeContext
from mcp_lockstep.checks.wire.http.methods import HTTP_GET, STREAM_HEAD_SECONDS
from mcp_lockstep.checks.wire.probing import Turn, probe
from mcp_lockstep.launch.endpoint import origin
from mcp_lockstep.launch.listener import listeners
from mcp_lockstep.rules import SPEC, Rule

_FOREIGN: Final = "foreign.example"
_ORIGIN: Final = f"https://{_FOREIGN}"
_FIRST_WITH_403: Final = "2025-11-25"


HTTP_ORIGIN: Final = Rule(
    "http-origin",
    "error",
    "A request from a foreign Origin does not get 403",
    group="http",
    why="Any web page that the user opens can then call the server's tools, also on loopback or an intranet.",
    fix="Refuse with 403 every Origin that is not on a list. Waive this if every web page is meant to call.",
    source=f"{SPEC}/basic/transports/streamable-http#security--endpoint",
)


@probe("second", transport="http", turn=Turn.LATE)
def origins(context: HttpProbeContext) -> None:
    client = context.client
    own = urlsplit(client.endpoint.url)
    # The last two origins get past a server that compares only how an origin begins.
    for foreign in (_ORIGIN, f"http://localhost.{_FOREIGN}", f"{own.scheme}://{own.hostname}.{_FOREIGN}"):
        if foreign.count(":") == 1:
            _expect_forbidden(context, context.post(f"`Origin: {foreign}`", {"Origin": foreign}))
    if client.era == "legacy":
        headers = {**client.transport.headers(), "Origin": _ORIGIN}
        what = f"GET with `Origin: {_ORIGIN}`"
        attempt = context.send(what, "GET", headers, head_only=True, seconds=STREAM_HEAD_SECONDS)
        if attempt.response.head.ok and not context.has(HTTP_GET):
            context.fault(HTTP_ORIGIN, attempt, "403")


def _expect_forbidden(context: HttpProbeContext, attempt: Attempt) -> None:
    status = attempt.response.status
    # Earlier revisions ask for a refusal, and name no status.
    if status != 403 and not (status >= 400 and context.client.revision < _FIRST_WITH_403):
        context.fault(HTTP_ORIGIN, attempt, "403")


HTTP_HOST: Final = Rule(
    "http-host",
    "warning",
    "A server on loopback serves a foreign Host",
    group="http",
    why="With DNS rebinding a web page reaches loopback under its own name, and its GET carries no Origin.",
    fix="Refuse every Host that is not on a list.",
    source=f"{SPEC}/basic/transports/streamable-http#security--endpoint",
)


@probe("second", transport="http", turn=Turn.LATE)
def host(context: HttpProbeContext) -> None:
    endpoint = context.client.endpoint
    if endpoint.loopback:
        name = f"{_FOREIGN}:{origin(endpoint.url)[2]}"
        if (attempt := context.post(f"`Host: {_FOREIGN}`", {"Host": name})).response.served:
            context.fault(HTTP_HOST, attempt)


HTTP_CORS: Final = Rule(
    "http-cors",
    "warning",
    "CORS lets any web page read a local server, or use the user's credentials",
    group="http",
    why="The browser would have kept the page from sending requests and reading the answers.",
    fix="Name the allowed origins. Do not send `*` from a local server, and do not echo the Origin.",
    source=f"{SPEC}/basic/transports/streamable-http#security--endpoint",
)


@probe("second", transport="http", turn=Turn.LATE)
def cors(context: HttpProbeContext) -> None:
    endpoint = context.client.endpoint
    # A browser sends no credentials with a preflight.
    asked = {
        **dict.fromkeys(endpoint.headers),
        "Origin": _ORIGIN,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "content-type",
    }
    head = context.send("a preflight", "OPTIONS", asked, head_only=True).response.head
    allowed = head.headers.get("access-control-allow-origin") if head.ok else None
    if allowed == _ORIGIN and head.headers.get("access-control-allow-credentials") == "true":
        context.report(HTTP_CORS, f"a preflight lets {_ORIGIN} send requests with the user's credentials")
    # Where the request itself is refused, the page has nothing to read.
    elif allowed in ("*", _ORIGIN) and endpoint.loopback and context.has(HTTP_ORIGIN):
        context.report(HTTP_CORS, f"a preflight from {_ORIGIN} gets `Access-Control-Allow-Origin: {allowed}`")


HTTP_BINDING: Final = Rule(
    "http-binding",
    "warning",
    "A server without auth listens beyond loopback",
    group="http",
    why="Everyone on the same network can call its tools.",
    fix="Bind to 127.0.0.1 unless told otherwise.",
    source=f"{SPEC}/basic/transports/streamable-http#security--endpoint",
)


@probe("second", transport="http", turn=Turn.LATE)
def binding(context: HttpProbeContext) -> None:
    """A server with auth is meant to be reached from elsewhere."""
    endpoint = context.client.endpoint
    if endpoint.process is None or context.client.server.auth:
        return
    for address, port in sorted(listeners(endpoint.process)):
        parsed = ipaddress.ip_address(address)
        if (
            port == origin(endpoint.url)[2]
            and not (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback
        ):
            context.report(HTTP_BINDING, f"the server listens on {address}, not on loopback alone")
