"""Probes of who can reach the server: its own users and web pages, foreign pages, and the network.

A foreign name appears only in a header. Every connection goes to the server's own address.
"""

import ipaddress
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Final
from urllib.parse import urljoin, urlsplit

from mcp_lockstep import documents
from mcp_lockstep.checks.wire.http.http_probing import Attempt, HttpProbeContext
from mcp_lockstep.checks.wire.http.methods import HTTP_GET, STREAM_HEAD_SECONDS
from mcp_lockstep.checks.wire.probing import Turn, probe
from mcp_lockstep.checks.wire.tokens import metadata_paths
from mcp_lockstep.client.client import TOOLS
from mcp_lockstep.client.http.exchange import JSON, METHOD, NAME, REVISION, SESSION, Fetch, mirrors
from mcp_lockstep.client.transport import Head
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.endpoint import is_loopback, listeners, origin, shown
from mcp_lockstep.rules import SPEC, Rule

_FOREIGN: Final = "foreign.example"
_ORIGIN: Final = f"https://{_FOREIGN}"
_FIRST_WITH_403: Final = "2025-11-25"


HTTP_REDIRECT: Final = Rule(
    "http-redirect",
    "warning",
    "The endpoint answers with a redirect",
    group="http",
    why="Some clients do not follow the redirect of a POST, or drop their token on the way. Behind a proxy "
    "it often leads to http://.",
    fix="Serve the path itself, with a route rather than a mount. Or publish the other path, and name it in "
    "`http.path` or `url`.",
    source="https://github.com/modelcontextprotocol/python-sdk/pull/1115",
)


@probe("second", transport="http", turn=Turn.LATE)
def redirect(context: HttpProbeContext) -> None:
    transport = context.client.transport
    if target := context.post("a POST", {}).response.head.redirected_to:
        context.report(
            HTTP_REDIRECT, f"a POST to {_path(transport.endpoint.url)} is sent on to {_path(target)}"
        )
        # The next probes set another Host, with which the redirect would lead away from the server.
        transport.endpoint = replace(transport.endpoint, url=target)


def _path(url: str) -> str:
    return urlsplit(shown(url)).path or "/"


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


HTTP_OWN_HOST_REFUSED: Final = Rule(
    "http-own-host-refused",
    "error",
    "The server refuses the Host under which it is published",
    group="http",
    why="Tests on localhost pass, and once it is deployed every request is refused. The SDKs' protection "
    "against DNS rebinding allows only localhost until it is told more.",
    fix="Add the name to the allowed hosts. If a setting does that, give it in `http.env` too.",
    source="https://github.com/modelcontextprotocol/python-sdk/issues/1798",
)
# Any other first word, as in S3_PUBLIC_URL or FETCH_ALLOWED_HOSTS, may speak of another service.
_OWN_ADDRESS: Final = re.compile(
    r"(\w*MCP_)?((SERVER|HTTP|APP|RENDER|RAILWAY)_)?"
    r"((PUBLIC|EXTERNAL|CANONICAL)_(BASE_|SERVER_|MCP_)?(UR[LI]|HOST|HOSTNAME|DOMAIN)"
    r"|(ALLOWED|TRUSTED)_HOSTS?|RESOURCE_(SERVER_)?UR[LI])"
)
_HOST: Final = re.compile(r"(?ai)(?:https?://(?:[^/@]*@)?)?(\w[\w-]*\.[\w.-]+)(:\d+|:\*)?(?:/(?!\d+$).*)?")
_MOST_NAMES: Final = 8
_METADATA_SECONDS: Final = 5


@probe("second", transport="http", turn=Turn.LATE)
def own_host(context: HttpProbeContext) -> None:
    """Beyond loopback the server was reached by its public name, and another could be someone else's."""
    endpoint, hosts = context.client.endpoint, {}
    for address, source in _declared_addresses(context) if endpoint.loopback else ():
        if (match := _HOST.fullmatch(address)) and not is_loopback(match[1].lower()):
            port = match[2] or ""
            is_default = port in (":80", ":443") and "://" in address  # Clients leave that out.
            hosts[match[1] + ("" if is_default else port.replace("*", "8443"))] = source
    for name, source in list(hosts.items())[:_MOST_NAMES]:
        attempt = context.post(f"`Host: {name}`, its own name in {source},", {"Host": name})
        if attempt.response.status in (400, 403, 421) and context.post("a POST", {}).response.served:
            context.fault(HTTP_OWN_HOST_REFUSED, attempt)


def _declared_addresses(context: HttpProbeContext) -> Iterator[tuple[str, str]]:
    """Each URL or host that is said to be the server's own, and where that is said."""
    config, server, endpoint = context.config, context.client.server, context.client.endpoint
    for path in metadata_paths(endpoint, None):
        document = replace(endpoint, url=urljoin(endpoint.url, path))
        with Fetch(document, "GET", {"Accept": JSON}, None, timeout=_METADATA_SECONDS) as request:
            if (head := request.head().head).ok and head.content_type == JSON:
                yield str(request.response().message.get("resource", "")), "its protected-resource metadata"
    if not server.http:
        return
    for name, value in _settings(server):
        if _OWN_ADDRESS.fullmatch(name.lstrip("-").replace("-", "_").upper()):
            yield from ((address, name) for address in re.split(r"[\s,;\"'\[\]]+", value))
    if server.http.proxy or server.name not in config.servers:  # A proxy may pass on another Host.
        return
    if config.smoke.url and config.smoke.server in (None, server.name):
        yield os.path.expandvars(config.smoke.url), "`smoke.url`"
    for folder in (server.cwd, *(() if config.own_contract else (config.root,))):
        with suppress(InputError):  # The file is optional, and a release checks it.
            match documents.read(folder / "server.json").data:
                case {"remotes": list(remotes)}:
                    yield from (
                        (str(r.get("url", "")), "server.json") for r in remotes if isinstance(r, dict)
                    )


def _settings(server: Server) -> Iterator[tuple[str, str]]:
    """The variables of a server on HTTP, and each word of its command under the flag before it."""
    http, flag = server.http or Http(), ""
    variables = {**server.env, **http.env, **(server.auth.env if server.auth else {})}
    yield from ((name, os.path.expandvars(value)) for name, value in variables.items())
    for word in http.command:
        if word.startswith("-"):
            flag, _, word = word.partition("=")
        yield flag, os.path.expandvars(word)
        if word and not flag.endswith("s"):  # Only a flag in the plural takes several words.
            flag = ""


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
    head = _preflight(context, _ORIGIN, ["content-type"])
    allowed = head.headers.get("access-control-allow-origin") if head.ok else None
    if allowed == _ORIGIN and head.headers.get("access-control-allow-credentials") == "true":
        context.report(HTTP_CORS, f"a preflight lets {_ORIGIN} send requests with the user's credentials")
    # Where the request itself is refused, the page has nothing to read.
    elif allowed in ("*", _ORIGIN) and endpoint.loopback and context.has(HTTP_ORIGIN):
        context.report(HTTP_CORS, f"a preflight from {_ORIGIN} gets `Access-Control-Allow-Origin: {allowed}`")


def _preflight(context: HttpProbeContext, page: str, headers: list[str]) -> Head:
    asked = {
        **dict.fromkeys(context.client.endpoint.headers),  # A browser sends no credentials with it.
        "Origin": page,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": ",".join(headers),
    }
    return context.send("a preflight", "OPTIONS", asked, head_only=True).response.head


HTTP_CORS_INCOMPLETE: Final = Rule(
    "http-cors-incomplete",
    "error",
    "The server allows a web page's origin, but the browser would block its calls",
    group="http",
    why="A browser first asks, without credentials, whether it may send the protocol's headers. It also "
    "hides the session id from the page unless that header is exposed.",
    fix="Answer OPTIONS before any token is checked. Allow Content-Type, Authorization, MCP-Protocol-Version "
    "and the Mcp- headers, and expose Mcp-Session-Id.",
    source="https://fetch.spec.whatwg.org/#http-cors-protocol",
)
# The Inspector's, and those of the usual development servers.
_LOCAL_PAGES: Final = ("http://localhost:6274", "http://localhost:3000", "http://localhost:5173")


@probe("second", transport="http", turn=Turn.LATE)
def allowed_page(context: HttpProbeContext) -> None:
    """Call as a browser would, from the first origin that the server both serves and names in CORS."""
    needed = _protocol_headers(context)
    for page in (*named_origins(context.client.server), *_LOCAL_PAGES):
        preflight = _preflight(context, page, needed)
        answer = context.post(f"`Origin: {page}`", {"Origin": page}).response
        if answer.served and (allows(preflight, page) or allows(answer.head, page)):
            if blocked := _why_blocked(context, page, needed, preflight, answer.head):
                context.report(HTTP_CORS_INCOMPLETE, f"a page at {page} is allowed, but {blocked}")
            return


def _protocol_headers(context: HttpProbeContext) -> list[str]:
    client = context.client
    names = ["Content-Type", REVISION, *([SESSION] if client.transport.session else [])]
    names += (name for name in client.endpoint.headers if name.lower() == "authorization")
    if client.era == "modern":
        names += [METHOD, NAME, *(name for tool in context.listings[TOOLS].items for name in mirrors(tool))]
    return sorted({name.lower() for name in names})


def _why_blocked(
    context: HttpProbeContext, page: str, needed: list[str], preflight: Head, answer: Head
) -> str:
    granted = listed(preflight, "access-control-allow-headers")
    # The wildcard stands for every header but Authorization.
    missing = [
        name for name in needed if name not in granted and ("*" not in granted or name == "authorization")
    ]
    if missing and allows(preflight, page) and (preflight.ok or granted):
        return f"its preflight does not allow the header{'s' * (len(missing) > 1)} {', '.join(missing)}"
    if not preflight.ok or not allows(preflight, page):
        lacking = " and no Access-Control-Allow-Origin for it" if preflight.ok else ""
        return f"its preflight, which carries no credentials, gets {preflight}{lacking}"
    if not allows(answer, page):
        return "the answer to its POST has no Access-Control-Allow-Origin for it"
    if context.client.transport.session and not _exposes_session(answer):
        # A server may expose the header only where it sends one.
        opened = context.post("initialize", {"Origin": page}, context.client.opening()).response.head
        if session := opened.headers.get(SESSION.lower()):
            context.send("DELETE", "DELETE", {**context.client.transport.headers(), SESSION: session})
            return "" if _exposes_session(opened) else f"Access-Control-Expose-Headers lacks {SESSION}"
    return ""


def _exposes_session(head: Head) -> bool:
    return not listed(head, "access-control-expose-headers").isdisjoint({SESSION.lower(), "*"})


def named_origins(server: Server) -> list[str]:
    """The origins in a server's settings, first those under a name that speaks of origins or CORS."""
    settings = sorted(_settings(server), key=lambda setting: not re.search("(?i)origin|cors", setting[0]))
    urls = re.findall(r"(?a)https?://[\w.-]+(?::\d+)?", " ".join(value for _, value in settings))
    return list(dict.fromkeys(urls))[:_MOST_NAMES]


def allows(head: Head, page: str) -> bool:
    return head.headers.get("access-control-allow-origin") in (page, "*")


def listed(head: Head, name: str) -> set[str]:
    return set(head.headers.get(name, "").lower().replace(",", " ").split())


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
