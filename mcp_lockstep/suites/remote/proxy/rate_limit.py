"""The file's rate limit. Its numbers are scaled down, so that no verdict depends on the machine's speed."""

import http.client
import re
import socket
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Final
from urllib.parse import urlsplit

from mcp_lockstep.client.http.headers import SESSION
from mcp_lockstep.config import Config
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.endpoint import Endpoint, merged
from mcp_lockstep.launch.trust import tls_context
from mcp_lockstep.rules import Rule
from mcp_lockstep.suites.remote.proxy.directives import Directive, Edit
from mcp_lockstep.suites.remote.proxy.forwarding import before_stand_ins
from mcp_lockstep.suites.remote.proxy.proxy_file import ProxyFile
from mcp_lockstep.suites.remote.proxy.route import Route
from mcp_lockstep.suites.remote.proxy.stand_ins import CALL, HEADERS, call
from mcp_lockstep.suites.remote.proxy.verdicts import NotTried, at

# initialize, its notification, the GET stream and a list.
_REQUESTS_TO_CONNECT: Final = 4
_LEAST_BURST: Final = 5
_MOST_BURST: Final = 100
_OTHER_ADDRESS: Final = "127.0.0.2"

PROXY_RATE_LIMIT: Final = Rule(
    "proxy-rate-limit",
    "error",
    "The rate limit does not answer 429 with Retry-After, or stops the wrong callers",
    group="proxy",
    why="On 503 a client takes the server for down, and without Retry-After it guesses. A limit that all "
    "share lets one caller lock out the rest.",
    fix="Key `limit_req_zone` on the caller, give `limit_req` a burst, set `limit_req_status 429`, and add "
    "`Retry-After` with `always` in an `error_page`.",
    source="https://nginx.org/en/docs/http/ngx_http_limit_req_module.html",
)


def over_the_limit(route: Route, config: Config) -> Iterator[Finding]:
    file = _limited(route)
    with before_stand_ins(route, edits=()) as (endpoint, _):
        responses = [call(endpoint, config.timeout, _caller(file, "1")) for _ in range(_REQUESTS_TO_CONNECT)]
    if not all(response.served for response in responses):
        message = f"the {len(responses)} requests with which a client connects are too many; add a `burst`"
        yield PROXY_RATE_LIMIT.finding(message, **at(file, "limit_req"))
    with before_stand_ins(route, edits=[_scaled(file)]) as (endpoint, _):
        refusal = _flood(endpoint, file, config)
    if refusal is None:
        message = "no `limit_req` stops a caller of the endpoint; look at its location, key and dry run"
        yield PROXY_RATE_LIMIT.finding(message, **at(file, "limit_req_zone"))
    elif refusal[0] != 429:
        message = f"a caller over the limit gets HTTP {refusal[0]}; set `limit_req_status 429`"
        yield PROXY_RATE_LIMIT.finding(message, **at(file, "limit_req_status"))
    elif not re.fullmatch(r"\d+|\w{3}, .* GMT", refusal[1]):
        message = "the 429 has no valid Retry-After; `add_header` needs `always` to reach an error"
        yield PROXY_RATE_LIMIT.finding(message, **at(file, "add_header", "Retry-After"))


def other_callers(route: Route, config: Config) -> Iterator[Finding]:
    file = _limited(route)
    with before_stand_ins(route, edits=[_scaled(file)]) as (endpoint, _):
        if _flood(endpoint, file, config) is None:
            raise NotTried("no caller was limited")
        status = _status_from_elsewhere(endpoint, _caller(file, "2"), config.timeout)
    if status != 200:
        message = f"another caller, from another address, gets HTTP {status} too; key the zone on the caller"
        yield PROXY_RATE_LIMIT.finding(message, **at(file, "limit_req_zone"))


def _limited(route: Route) -> ProxyFile:
    if not route.file.find("limit_req_zone"):
        raise NotTried(f"{route.file.name} has no `limit_req_zone`, so it limits nobody")
    return route.file


def _caller(file: ProxyFile, number: str) -> dict[str, str]:
    """One caller's headers, with a value of its own in every header that a zone may be keyed on."""
    keys = " ".join(str(directive) for directive in file.find("limit_req_zone", "map"))
    names = {name.replace("_", "-") for name in re.findall(r"\$\{?http_(\w+)", keys)}
    names -= {"host", "origin", "upgrade", "connection", "accept", "content-type", "content-length"}
    own = dict.fromkeys([*names, SESSION], f"192.0.2.{number}")
    return merged(own, {"Authorization": f"Bearer caller-{number}"})


def _flood(endpoint: Endpoint, file: ProxyFile, config: Config) -> tuple[int, str] | None:
    """The status and the Retry-After of the first refusal."""
    for _ in range(_MOST_BURST + _LEAST_BURST):
        if not (response := call(endpoint, config.timeout, _caller(file, "1"))).served:
            return response.status, response.head.headers.get("retry-after", "")
    return None


def _scaled(file: ProxyFile) -> Edit:
    """An edit after which each limit allows a few requests and never refills. Their order is kept."""
    rates = {
        _parameter(zone, "zone").partition(":")[0]: int(rate[1]) / (60 if rate[2] else 1)
        for zone in file.find("limit_req_zone")
        if (rate := re.match(r"(\d+)(r/m)?", _parameter(zone, "rate")))
    }

    def in_a_second(limit: Directive) -> float:
        return int(_parameter(limit, "burst") or 0) + rates.get(_parameter(limit, "zone"), 1)

    sizes = sorted({in_a_second(limit) for limit in file.find("limit_req")})

    def edit(directive: Directive) -> list[Directive]:
        if directive.name == "limit_req_zone":
            return [directive.saying(*(re.sub(r"^rate=.*", "rate=1r/m", word) for word in directive.words))]
        if directive.name == "limit_req":
            burst = min(_LEAST_BURST * (sizes.index(in_a_second(directive)) + 1), _MOST_BURST)
            zone = _parameter(directive, "zone")
            return [directive.saying("limit_req", f"zone={zone}", f"burst={burst}", "nodelay")]
        return [directive]

    return edit


def _parameter(directive: Directive, name: str) -> str:
    return next((word.partition("=")[2] for word in directive.arguments if word.startswith(f"{name}=")), "")


def _status_from_elsewhere(endpoint: Endpoint, headers: Mapping[str, str], timeout: float) -> int:
    url = urlsplit(endpoint.url)
    try:
        plain = socket.create_connection(("127.0.0.1", url.port), timeout, (_OTHER_ADDRESS, 0))
    except OSError:
        raise NotTried(f"this machine has no second loopback address, {_OTHER_ADDRESS}") from None
    with closing(http.client.HTTPConnection(url.netloc, timeout=timeout)) as connection:
        try:
            secure = url.scheme == "https" and tls_context(endpoint.url)
            connection.sock = secure.wrap_socket(plain, server_hostname=url.hostname) if secure else plain
            connection.request("POST", url.path, CALL, merged(HEADERS, endpoint.headers, headers))
            return connection.getresponse().status
        except (OSError, http.client.HTTPException):
            return 0
