"""Checks of what the owner's nginx file does to a call, seen between a client and stand-in replicas."""

import http.client
import re
import select
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Final
from urllib.parse import urlsplit

from mcp_lockstep.client.http.exchange import METHOD, NAME, REVISION, SESSION, STREAM
from mcp_lockstep.config import Config
from mcp_lockstep.deployment import NotTried
from mcp_lockstep.deployment.proxy.nginx import without_limits
from mcp_lockstep.deployment.proxy.proxy_file import Directive, Edit, ProxyFile, parse, place_in
from mcp_lockstep.deployment.proxy.route import (
    ANSWER,
    CALL,
    HEADERS,
    Behaviour,
    Route,
    StandIns,
    answer,
    begin_call,
    call,
    standing_in,
)
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.endpoint import Endpoint, merged, reserved_port, tls_context
from mcp_lockstep.launch.fakes.loopback import OneRequestHandler
from mcp_lockstep.rules import SPEC, Rule

PROXY_MODULE: Final = "https://nginx.org/en/docs/http/ngx_http_proxy_module.html"
# Only a faulty file is waited on for this long.
PATIENCE_SECONDS: Final = 3
FORGED_HOST: Final = "forged.example"
_FORGED_ADDRESS: Final = "203.0.113.7"
FORGED: Final = {
    "X-Forwarded-Proto": "http",
    "X-Forwarded-For": _FORGED_ADDRESS,
    "X-Forwarded-Host": FORGED_HOST,
    "X-Real-IP": _FORGED_ADDRESS,
    "Forwarded": f"for={_FORGED_ADDRESS};host={FORGED_HOST};proto=http",
}
# Uvicorn believes these two without being told to.
_BELIEVED: Final = ("X-Forwarded-Proto", "X-Forwarded-For")
_DEFAULT_READ_SECONDS: Final = 60
_SILENCE_SECONDS: Final = 0.3
_UNITS: Final = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86_400}


@contextmanager
def before_stand_ins(
    route: Route, behaviour: Behaviour = answer, edits: Sequence[Edit] = (without_limits,)
) -> Iterator[tuple[Endpoint, StandIns]]:
    with standing_in(2, behaviour) as stand_ins, route.to(stand_ins.addresses, edits) as nginx:
        yield route.entrance.through(nginx), stand_ins


PROXY_BUFFERS: Final = Rule(
    "proxy-buffers",
    "error",
    "The proxy holds back the events of a stream",
    group="proxy",
    why="Progress arrives after the result, and a legacy server's question never arrives, so its call hangs.",
    fix="Set `proxy_buffering off`, and send `X-Accel-Buffering: no` with every stream. It is a warning "
    "where the server's header alone keeps streams flowing.",
    source=f"{SPEC}/basic/transports/streamable-http#receiving-messages",
)


def streams(route: Route, config: Config) -> Iterator[Finding]:
    if not is_buffered(route, config, {}):
        return
    if is_buffered(route, config, {"x-accel-buffering": "no"}):
        message = "a stream is held back even with `X-Accel-Buffering: no`; set `proxy_buffering off`"
        yield PROXY_BUFFERS.finding(message, **place_in(route.file, "proxy_ignore_headers", "buffering"))
    else:
        message = "a stream is held back unless it has `X-Accel-Buffering: no`; set `proxy_buffering off`"
        yield PROXY_BUFFERS.finding(message, level="warning", **place_in(route.file, "proxy_buffering"))


def is_buffered(route: Route, config: Config, headers: dict[str, str]) -> bool:
    """Whether nginx holds back the event of a stream that has these headers and stays open."""

    def stream(handler: OneRequestHandler) -> None:
        event = b"data: %s\n\n" % ANSWER
        handler.begin(200, {"content-type": STREAM, "transfer-encoding": "chunked", **headers})
        handler.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        _hung_up(handler, config.timeout)

    with before_stand_ins(route, stream) as (endpoint, _):
        return not call(endpoint, min(config.timeout, PATIENCE_SECONDS)).served


PROXY_TIMEOUT: Final = Rule(
    "proxy-timeout",
    "error",
    "The proxy gives up on a call sooner than `timeout` in lockstep.yml",
    group="proxy",
    why="A slow call ends in 504 or a cut stream, and its caller cannot know whether it took effect.",
    fix="Raise `proxy_read_timeout` above the longest call. Its default is 60 s.",
    source=f"{PROXY_MODULE}#proxy_read_timeout",
)


def slow_calls(route: Route, config: Config, seconds: float) -> Iterator[Finding]:
    """Find read timeouts below `seconds`. Each is cut to an instant, to see quickly whether it applies."""
    written = route.file.find("proxy_read_timeout")
    default = parse(f"proxy_read_timeout {_DEFAULT_READ_SECONDS}s;")[0]

    def with_default(directive: Directive) -> list[Directive]:
        if directive.name == "http" and not directive.own(default.name):
            return [replace(directive, block=(default, *(directive.block or ())))]
        return [directive]

    def cut(short: Directive, directive: Directive) -> list[Directive]:
        return [directive.with_first("20ms") if directive == short else directive]

    def slowly(handler: OneRequestHandler) -> None:
        time.sleep(_SILENCE_SECONDS)
        answer(handler)

    for short in (timeout for timeout in (*written, default) if _seconds(timeout.first) < seconds):
        with before_stand_ins(route, slowly, (without_limits, with_default, partial(cut, short))) as (url, _):
            if not call(url, config.timeout).served:
                setting = f"`{short}`" if short.file else f"the default `{short}`"
                message = f"{setting} ends a call that is silent so long, and calls may take {seconds:g} s"
                yield PROXY_TIMEOUT.finding(
                    message, file=short.file or route.file.name, line=short.line or None
                )


def _seconds(text: str) -> float:
    """An nginx time in seconds. A unit above days counts as longer than any call."""
    return sum(int(count) * _UNITS.get(unit, 1e9) for count, unit in re.findall(r"(\d+)([a-zM]*)", text))


PROXY_HIDES_DISCONNECT: Final = Rule(
    "proxy-hides-disconnect",
    "error",
    "The proxy keeps its request to the server open after the client has gone",
    group="proxy",
    why="A modern client cancels a call by hanging up, so no call can be cancelled.",
    fix="Remove `proxy_ignore_client_abort on`, and any `proxy_cache`, from the endpoint's location.",
    source=f"{PROXY_MODULE}#proxy_ignore_client_abort",
)


def disconnects(route: Route, config: Config) -> Iterator[Finding]:
    arrived, noticed = threading.Event(), threading.Event()

    def wait(handler: OneRequestHandler) -> None:
        arrived.set()
        if _hung_up(handler, config.timeout):
            noticed.set()

    with before_stand_ins(route, wait) as (endpoint, _):
        with begin_call(endpoint, config.timeout):
            arrived.wait(config.timeout)
        if not noticed.wait(min(config.timeout, PATIENCE_SECONDS)):
            message = "the client hung up, and the server was not told; remove `proxy_ignore_client_abort on`"
            yield PROXY_HIDES_DISCONNECT.finding(message, **place_in(route.file, "proxy_ignore_client_abort"))


def _hung_up(handler: OneRequestHandler, seconds: float) -> bool:
    return bool(select.select([handler.connection], [], [], seconds)[0])


PROXY_HEADER_FORGED: Final = Rule(
    "proxy-header-forged",
    "error",
    "A client can choose a forwarded header that the server sees",
    group="proxy",
    why="A server that believes it builds its auth metadata on a foreign URL, or logs and limits the wrong "
    "address.",
    fix="Set or clear each forwarded header with `proxy_set_header`. Behind a load balancer that sets them, "
    "waive this. It is a warning for a header that the file does not name and few servers believe.",
    source=f"{PROXY_MODULE}#proxy_set_header",
)
PROXY_HEADER_LOST: Final = Rule(
    "proxy-header-lost",
    "error",
    "A header that the server needs does not reach it as it should",
    group="proxy",
    why="The server refuses the request, or takes a client on https for one on http.",
    fix="Let the protocol's headers pass, and set `X-Forwarded-Proto $scheme`.",
    source=f"{SPEC}/basic/transports/streamable-http#sending-messages",
)


def headers(route: Route, config: Config) -> Iterator[Finding]:
    needed = {
        name: f"of-{name}" for name in ("Authorization", REVISION, SESSION, METHOD, NAME, "Last-Event-ID")
    }
    needed["Origin"] = route.entrance.origin
    with before_stand_ins(route) as (endpoint, stand_ins):
        call(endpoint, config.timeout)
        call(endpoint, config.timeout, FORGED)
        call(endpoint, config.timeout, needed)
    if len(stand_ins.arrivals) < 3:
        raise NotTried("the file turns away a request with made-up headers")
    honest, forged, passed = (arrival.headers for arrival in stand_ins.arrivals)
    for name in (name for name, value in needed.items() if passed[name] != value):
        message = f"the client's {name} {'is replaced' if name in passed else 'does not reach the server'}"
        yield PROXY_HEADER_LOST.finding(message, path=name, **place_in(route.file, "proxy_set_header", name))
    if not route.entrance.tls:
        return  # Whatever ends TLS in front of nginx sets these.
    if (scheme := honest["X-Forwarded-Proto"]) not in (None, "https"):
        message = f"a client on https is forwarded with `X-Forwarded-Proto: {scheme}`; use $scheme"
        yield PROXY_HEADER_LOST.finding(
            message, **place_in(route.file, "proxy_set_header", "X-Forwarded-Proto")
        )
    doubtful = []
    for name in FORGED:
        # Each proxy adds to the end of a list, so only the end can be believed.
        seen, true = (
            ",".join(received.get_all(name, [])).rpartition(",")[2].strip() for received in (forged, honest)
        )
        place = place_in(route.file, "proxy_set_header", f" {name} ")
        if seen != true and (name in _BELIEVED or "line" in place):
            message = f"a client's own `{name}: {seen}` reaches the server; set it from what nginx knows"
            yield PROXY_HEADER_FORGED.finding(message, **place)
        elif seen != true:
            doubtful.append(name)
    if doubtful:
        message = f"a client's own {', '.join(doubtful)} would reach the server; clear with proxy_set_header"
        yield PROXY_HEADER_FORGED.finding(message, level="warning", file=route.file.name)


PROXY_REPEATS_WRITE: Final = Rule(
    "proxy-repeats-write",
    "error",
    "The proxy sends a call again after a replica has received it",
    group="proxy",
    why="The first replica may have acted before it failed, so the write happens twice.",
    fix="Take `non_idempotent` out of `proxy_next_upstream`, and let no `error_page` proxy it again.",
    source=f"{PROXY_MODULE}#proxy_next_upstream",
)


def repeats(route: Route, config: Config) -> Iterator[Finding]:
    failures: dict[str, Behaviour] = {"hung up": lambda handler: None}
    failures |= {f"answered {status}": partial(answer, status=status) for status in (500, 502, 503, 504)}
    for what, failure in failures.items():
        # A new nginx each time, since one that has seen a replica fail avoids it for a while.
        with before_stand_ins(route, failure) as (endpoint, stand_ins):
            call(endpoint, config.timeout)
        if (count := len(stand_ins.arrivals)) > 1:
            place = place_in(route.file, "proxy_next_upstream", "non_idempotent")
            cause = "remove `non_idempotent`" if "line" in place else "look at `error_page` and `mirror`"
            message = f"a call whose replica {what} was delivered {count} times; {cause}"
            yield PROXY_REPEATS_WRITE.finding(message, **place)
            return


PROXY_NO_FAILOVER: Final = Rule(
    "proxy-no-failover",
    "error",
    "While one replica is down, requests fail although another is up",
    group="proxy",
    why="Every deployment stops each replica in turn.",
    fix="Keep `error` in `proxy_next_upstream`, and allow at least two tries.",
    source=f"{PROXY_MODULE}#proxy_next_upstream",
)


def failover(route: Route, config: Config) -> Iterator[Finding]:
    with standing_in(1) as living, reserved_port() as closed:
        for replicas in (
            [f"127.0.0.1:{closed}", *living.addresses],
            [*living.addresses, f"127.0.0.1:{closed}"],
        ):
            with route.to(replicas) as nginx:
                responses = (call(route.entrance.through(nginx), config.timeout) for _ in range(4))
                if failed := next((response for response in responses if not response.served), None):
                    message = f"with one replica down nginx {failed.describe()}; see `proxy_next_upstream`"
                    yield PROXY_NO_FAILOVER.finding(message, **place_in(route.file, "proxy_next_upstream"))
                    return


PROXY_BODY_LIMIT: Final = Rule(
    "proxy-body-limit",
    "warning",
    "The proxy refuses a request that is well within `limits.body_bytes`",
    group="proxy",
    why="A call with a large argument works on a developer's machine, and gets 413 once deployed.",
    fix="Raise `client_max_body_size`, whose default is 1 MiB, or lower `limits.body_bytes`.",
    source="https://nginx.org/en/docs/http/ngx_http_core_module.html#client_max_body_size",
)


def large_bodies(route: Route, config: Config) -> Iterator[Finding]:
    size = config.limits.body_bytes * 9 // 10
    with before_stand_ins(route) as (endpoint, _):
        response = call(endpoint, config.timeout, body=CALL.ljust(size))
    if not response.served:
        message = f"on a body of {size:,} bytes nginx {response.describe()}; raise `client_max_body_size`"
        yield PROXY_BODY_LIMIT.finding(message, **place_in(route.file, "client_max_body_size"))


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
        yield PROXY_RATE_LIMIT.finding(message, **place_in(file, "limit_req"))
    with before_stand_ins(route, edits=[_scaled(file)]) as (endpoint, _):
        refusal = _flood(endpoint, file, config)
    if refusal is None:
        message = "no `limit_req` stops a caller of the endpoint; look at its location, key and dry run"
        yield PROXY_RATE_LIMIT.finding(message, **place_in(file, "limit_req_zone"))
    elif refusal[0] != 429:
        message = f"a caller over the limit gets HTTP {refusal[0]}; set `limit_req_status 429`"
        yield PROXY_RATE_LIMIT.finding(message, **place_in(file, "limit_req_status"))
    elif not re.fullmatch(r"\d+|\w{3}, .* GMT", refusal[1]):
        message = "the 429 has no valid Retry-After; `add_header` needs `always` to reach an error"
        yield PROXY_RATE_LIMIT.finding(message, **place_in(file, "add_header", "Retry-After"))


def other_callers(route: Route, config: Config) -> Iterator[Finding]:
    file = _limited(route)
    with before_stand_ins(route, edits=[_scaled(file)]) as (endpoint, _):
        if _flood(endpoint, file, config) is None:
            raise NotTried("no caller was limited")
        status = _status_from_elsewhere(endpoint, _caller(file, "2"), config.timeout)
    if status != 200:
        message = f"another caller, from another address, gets HTTP {status} too; key the zone on the caller"
        yield PROXY_RATE_LIMIT.finding(message, **place_in(file, "limit_req_zone"))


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
