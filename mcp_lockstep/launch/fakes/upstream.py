"""The fake of the API that a server calls, and the relay that records the real one."""

import http.client
import math
import os
import re
import select
import ssl
import threading
import time
import urllib.request
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import unquote

from mcp_lockstep.cases.case import Case, ScriptedReply
from mcp_lockstep.cases.matchers import differences
from mcp_lockstep.cases.playback import fill
from mcp_lockstep.config.servers import Server, Upstream, expand
from mcp_lockstep.documents.walk import values
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.fakes.answers import Variant, varied_reply
from mcp_lockstep.launch.fakes.loopback import (
    READS,
    NotServed,
    OneRequestHandler,
    body_of,
    encoded,
    listening,
    request_of,
    serve_tunnel,
    url_of,
)
from mcp_lockstep.launch.sandbox.session import TRUST_VARIABLES

if TYPE_CHECKING:
    from mcp_lockstep.launch.fakes.openapi import Api
    from mcp_lockstep.launch.sandbox.policy import Traces

_POLL_SECONDS: Final = 0.02
_DRIP_SECONDS: Final = 0.05
_KEPT_REQUESTS: Final = 5000
# An answer that promises a further page would keep a server asking for ever.
_MOST_PAGES: Final = 3
NO_ANSWER_KNOWN: Final = ScriptedReply()


@dataclass(eq=False)
class ReceivedRequest:
    """One request that the upstream received, and what has become of it."""

    request: dict[str, Any]
    """The method, scheme, host, path, query, headers, body and any form, as a case sees them."""
    url: str
    content: bytes
    response: ScriptedReply = NO_ANSWER_KNOWN
    open: bool = True
    released: bool = False
    """The server hung up before the response was complete."""
    dropped: bool = False
    """The case that made this request is over."""


class FakeUpstream:
    """Answers with the first that it has: the script's reply, another case's, the API's, or `{}`."""

    def __init__(self, url: str, idempotency_header: str) -> None:
        self.url = url
        self.exchanges: list[ReceivedRequest] = []
        self.held = False
        """While set, no response is completed."""
        self.cases: Path | None = None
        self.api: Api | None = None
        self.traces: Traces | None = None
        self.relay: Callable[[ReceivedRequest], ScriptedReply] | None = None
        """If set, this answers in place of all else."""
        self._idempotency_header = idempotency_header.lower()
        self._script: Sequence[ScriptedReply] = ()
        self._used: set[int] = set()
        self._variant = Variant()
        self._calls: Counter[str] = Counter()
        self._asked: Counter[tuple[str, str]] | None = None
        """How often the running call has asked for each method and path, if calls are announced."""
        self._taker: Callable[[Sequence[ReceivedRequest]], None] | None = None
        self._lock = threading.Lock()

    def script(self, responses: Sequence[ScriptedReply]) -> None:
        """A request gets the first unused response that fits it, or else the last that fits."""
        with self._lock:
            self._script, self._used = list(map(self._filled, responses)), set()

    def begin_call(self) -> int:
        """Announce a call. Returns how many requests came before it."""
        self._asked = Counter()
        return len(self.exchanges)

    def vary(self, variant: Variant) -> None:
        """Have unscripted answers vary in this way for the next call, and by how often its seed has come.

        The requests take no part, so two servers get the same answers however they spell theirs.
        """
        self._variant = variant.of(str(self._calls[variant.seed]))
        self._calls[variant.seed] += 1

    def reset(self) -> None:
        """Forget the script and all requests, and hang up on those still open."""
        with self._lock:
            for exchange in self.exchanges:
                exchange.dropped = True
            self.exchanges, self._script, self._used, self.held = [], (), set(), False
            self._variant, self._calls, self._asked = Variant(), Counter(), None

    def hand_over(self, taker: Callable[[Sequence[ReceivedRequest]], None]) -> None:
        """Give away the exchanges so far, and each later one before its answer is sent. None is kept."""
        with self._lock:
            self._taker, done, self.exchanges = taker, self.exchanges, []
        taker(done)

    def observed(self) -> dict[str, Any]:
        """What a case can observe."""
        exchanges = tuple(self.exchanges)
        requests = [exchange.request for exchange in exchanges]
        waiting = sum(exchange.open for exchange in exchanges)
        return {"requests": requests, "effects": self.effects, "open": waiting}

    @property
    def effects(self) -> int:
        """The writes that succeeded, whatever became of their replies. Those under one key count once."""
        writes = (own for own in self.exchanges if own.request["method"] not in READS)
        return len({self.idempotency_key(own) or id(own) for own in writes if own.response.status < 300})

    def idempotency_key(self, exchange: ReceivedRequest) -> str | None:
        key: str | None = exchange.request["headers"].get(self._idempotency_header)
        return key

    def _serve(self, handler: OneRequestHandler) -> None:
        if handler.command == "CONNECT":
            try:
                serve_tunnel(handler)
            except NotServed:
                if self.traces:
                    self.traces.refused[handler.path] = None
            return
        content = b"".join(body_of(handler))
        exchange = ReceivedRequest(request_of(handler, content), url_of(handler), content)
        try:
            self._choose_response(exchange)
            self._respond(handler, exchange)
        except OSError:
            exchange.released = not exchange.dropped
        finally:
            exchange.open = False

    def _choose_response(self, exchange: ReceivedRequest) -> None:
        request = exchange.request
        with self._lock:
            script = self._script
            fitting = [index for index, reply in enumerate(script) if not differences(reply.when, request)]
            chosen = [index for index in fitting if index not in self._used][:1] or fitting[-1:]
            self._used.update(chosen)
            if chosen:
                exchange.response = script[chosen[0]]
            elif not self.relay:
                exchange.response = self._unscripted(request)
            if len(self.exchanges) < _KEPT_REQUESTS and not self._taker:
                self.exchanges.append(exchange)
        if self.relay:
            exchange.response = self.relay(exchange)
        if self._taker:
            self._taker([exchange])

    def _unscripted(self, request: Mapping[str, Any]) -> ScriptedReply:
        asked = Counter() if self._asked is None else self._asked
        repeats = asked[request["method"], request["path"]]
        asked[request["method"], request["path"]] += 1
        reply = _nearest(self._held_by_cases, request) if repeats < _MOST_PAGES else None
        if reply:
            return varied_reply(self._filled(reply), self._variant.of(str(reply.when)))
        if self.api and (reply := self.api.answer(request, self._variant, repeats)):
            return reply
        if self.traces:
            self.traces.unanswered[request["host"]] = None
        return NO_ANSWER_KNOWN

    @cached_property
    def _held_by_cases(self) -> list["_HeldReply"]:
        from mcp_lockstep.cases.case_files import load_cases

        with suppress(InputError):  # The command that runs the cases names their mistakes.
            return list(_held_by(load_cases(self.cases) if self.cases else ()))
        return []

    def _filled(self, reply: ScriptedReply) -> ScriptedReply:
        own = {"upstream": self.url}
        return replace(reply, body=fill(reply.body, own), headers=fill(reply.headers, own))

    def _respond(self, handler: OneRequestHandler, exchange: ReceivedRequest) -> None:
        response = exchange.response
        body, headers = encoded(response)
        half = body[: (len(body) + 1) // 2]
        _wait(handler, exchange, math.inf if response.fault == "hang" else response.delay)
        if response.fault in ("stall", "drip"):
            handler.begin(response.status, {**headers, "transfer-encoding": "chunked"})
            handler.wfile.write(_chunk(half or b" "))
            while True:
                _wait(handler, exchange, _DRIP_SECONDS if response.fault == "drip" else math.inf)
                handler.wfile.write(_chunk(b" "))
        while self.held:
            _wait(handler, exchange, _POLL_SECONDS)
        if response.fault == "lose-reply":
            return
        if response.fault == "malformed":
            body = half + b"<"
        promised = len(body) + (response.fault == "close")
        handler.begin(response.status, {**headers, "content-length": str(promised)})
        if handler.command != "HEAD":
            handler.wfile.write(half if response.fault == "close" else body)


@contextmanager
def fake_upstream(idempotency_header: str = "Idempotency-Key") -> Iterator[FakeUpstream]:
    with listening() as listener:
        upstream = FakeUpstream(listener.url, idempotency_header)
        listener.handle = upstream._serve
        try:
            yield upstream
        finally:
            upstream.reset()


def script_for(exchanges: Sequence[ReceivedRequest], *, named: bool = False) -> tuple[ScriptedReply, ...]:
    """A script that answers these requests again. Unless all are `named`, a lone reply takes any request."""
    if not named and all(own.response == exchanges[0].response for own in exchanges):
        return tuple(replace(own.response, when={}) for own in exchanges[:1])
    return tuple(
        replace(own.response, when={key: own.request[key] for key in ("method", "path")}) for own in exchanges
    )


def _wait(handler: OneRequestHandler, exchange: ReceivedRequest, seconds: float) -> None:
    """Let time pass. Raises ConnectionError as soon as the server hangs up or the case is over."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        readable, _, _ = select.select([handler.connection], [], [], min(left, _POLL_SECONDS))
        if exchange.dropped or (readable and not handler.connection.recv(4096)):
            raise ConnectionError


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


@dataclass(frozen=True)
class _HeldReply:
    """A reply of some case that says which request it answers."""

    reply: ScriptedReply
    segments: Sequence[str | None]
    """The parts of the path, with None for each that is data, such as an id."""


def _held_by(cases: Iterable[Case]) -> Iterator[_HeldReply]:
    for step in (step for case in cases for step in case.steps):
        sent = {part for _, value in values(step.arguments) for part in (str(value), *str(value).split("/"))}
        for reply in step.script:
            path = reply.when.get("path")
            if isinstance(path, str) and reply.status < 400 and not (reply.fault or reply.delay):
                yield _HeldReply(reply, [None if _is_data(part, sent) else part for part in path.split("/")])


def _is_data(segment: str, sent: set[str]) -> bool:
    text = unquote(segment)
    is_id = re.search(r"[\d{%]", segment) and not re.fullmatch(r"v\d[\w.]*", segment)
    return bool(is_id) or text in sent or text.rpartition(".")[0] in sent - {""}


def _nearest(held: Iterable[_HeldReply], request: Mapping[str, Any]) -> ScriptedReply | None:
    """The reply for the same method and kind of path whose request was most like this one."""
    segments = request["path"].split("/")
    alike = [
        candidate
        for candidate in held
        if len(candidate.segments) == len(segments)
        and all(own in (None, asked) for own, asked in zip(candidate.segments, segments, strict=True))
        and all(candidate.reply.when.get(key, request[key]) == request[key] for key in ("method", "host"))
    ]
    alike.sort(key=lambda own: (len(differences(own.reply.when, request)), own.segments.count(None)))
    return alike[0].reply if alike else None


_SECONDS: Final = 600
# These belong to one connection. Without Accept-Encoding, the answer comes uncompressed.
_NOT_PASSED_ON: Final = (
    *("host", "connection", "proxy-connection", "keep-alive", "transfer-encoding", "content-length"),
    *("accept-encoding", "expect"),
)


class Relay:
    def __init__(self, server: Server, url: str) -> None:
        """`url` is the fake's. Of `upstream.env`, which may hold a made-up key, only `{upstream}` applies."""
        settings = {**server.env, **(server.upstream.env if server.upstream else {})}
        faked = {name: text for name, text in settings.items() if "{upstream}" in text}
        env = {name: text for name, text in server.env.items() if "{upstream}" not in text}
        self._url = url
        self._real_urls: dict[str, str] = {}
        """The real start of a URL, by the start that the server was given."""
        for name, text in faked.items():
            real = expand(env[name], {}) if name in env else os.environ.get(name)
            own = text.replace("{upstream}", url).rstrip("/")
            # Two services under one URL could not be told apart, so only a sandbox records the second.
            if real and self._real_urls.setdefault(own, real.rstrip("/")) == real.rstrip("/"):
                env[name] = text
            elif real:
                env[name] = real
        self.server = replace(server, env=env, upstream=Upstream())

    def __call__(self, exchange: ReceivedRequest) -> ScriptedReply:
        url, request = exchange.url, exchange.request
        if own := max(filter(url.startswith, self._real_urls), key=len, default=None):
            url = self._real_urls[own] + url[len(own) :]
        elif url.startswith(f"{self._url}/"):
            return ScriptedReply(502, f"mcp-lockstep knows no real URL for {request['path']}")
        headers = {name: text for name, text in request["headers"].items() if name not in _NOT_PASSED_ON}
        asked = urllib.request.Request(url, exchange.content or None, headers, method=request["method"])
        try:
            with self._opener.open(asked, timeout=_SECONDS) as response:
                passed = ((name.lower(), text) for name, text in response.headers.items())
                headers = {name: text for name, text in passed if name not in _NOT_PASSED_ON}
                return ScriptedReply(response.status, response.read(), headers)
        except (OSError, ValueError, http.client.HTTPException) as error:
            return ScriptedReply(502, f"mcp-lockstep could not reach {request['host']}: {error}")

    @cached_property
    def _opener(self) -> urllib.request.OpenerDirector:
        """It trusts what the server was told to trust, and leaves redirects and errors to the server."""
        context = ssl.create_default_context()
        for name in TRUST_VARIABLES:
            if file := self.server.env.get(name, os.environ.get(name)):
                with suppress(OSError):
                    context.load_verify_locations(self.server.cwd / expand(file, {}))
        opener = urllib.request.OpenerDirector()
        opener.add_handler(urllib.request.ProxyHandler())
        opener.add_handler(urllib.request.HTTPHandler())
        opener.add_handler(urllib.request.HTTPSHandler(context=context))
        return opener
