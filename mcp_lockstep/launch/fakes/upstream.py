"""The fake upstream: it answers or fails as a script says, and records what the server did."""

import contextlib
import json
import math
import select
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Final
from urllib.parse import parse_qsl

from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.cases.matchers import differences
from mcp_lockstep.cases.placeholders import fill
from mcp_lockstep.config.servers import Server, fill_in
from mcp_lockstep.launch.fakes.loopback import OneRequestHandler, listening

_READS: Final = ("GET", "HEAD", "OPTIONS")
_POLL_SECONDS: Final = 0.02
_DRIP_SECONDS: Final = 0.05
_KEPT_BODY_BYTES: Final = 1 << 20
_KEPT_REQUESTS: Final = 1000


@dataclass
class ReceivedRequest:
    """One request that the upstream received, and what has become of it."""

    request: dict[str, Any]
    """The method, path, query, headers and body, as a case sees them."""
    response: ScriptedReply
    open: bool = True
    released: bool = False
    """The server hung up before the response was complete."""
    dropped: bool = False
    """The case that made this request is over."""


class FakeUpstream:
    def __init__(self, url: str, idempotency_header: str) -> None:
        self.url = url
        self.exchanges: list[ReceivedRequest] = []
        self.held = False
        """While set, no response is completed."""
        self._idempotency_header = idempotency_header.lower()
        self._script: Sequence[ScriptedReply] = ()
        self._used: set[int] = set()
        self._lock = threading.Lock()

    def used_by(self, server: Server) -> Server:
        """The server with its `upstream.env`, which wins over any other setting of those variables."""
        assert server.upstream
        env = fill_in(server.upstream.env, {"upstream": self.url})
        http = server.http and replace(server.http, env={**server.http.env, **env})
        return replace(server.reaching(self.url), env={**server.env, **env}, http=http)

    def script(self, responses: Sequence[ScriptedReply]) -> None:
        """A request gets the first unused response that fits it, or else the last that fits, or else `{}`."""
        own = {"upstream": self.url}
        filled = [
            replace(reply, body=fill(reply.body, own), headers=fill(reply.headers, own))
            for reply in responses
        ]
        with self._lock:
            self._script, self._used = filled, set()

    def reset(self) -> None:
        """Forget the script and all requests, and hang up on those still open."""
        with self._lock:
            for exchange in self.exchanges:
                exchange.dropped = True
            self.exchanges, self._script, self._used, self.held = [], (), set(), False

    @property
    def effects(self) -> int:
        """The writes that succeeded, whatever became of their replies. Those under one key count once."""
        return len(
            {
                exchange.request["headers"].get(self._idempotency_header) or index
                for index, exchange in enumerate(self.exchanges)
                if exchange.request["method"] not in _READS and 200 <= exchange.response.status < 300
            }
        )

    def _serve(self, handler: OneRequestHandler) -> None:
        exchange = self._record(_request(handler))
        try:
            self._respond(handler, exchange)
        except OSError:
            exchange.released = not exchange.dropped
        finally:
            exchange.open = False

    def _record(self, request: dict[str, Any]) -> ReceivedRequest:
        with self._lock:
            script = self._script
            fitting = [index for index, reply in enumerate(script) if not differences(reply.when, request)]
            chosen = [index for index in fitting if index not in self._used][:1] or fitting[-1:]
            self._used.update(chosen)
            exchange = ReceivedRequest(request, script[chosen[0]] if chosen else ScriptedReply())
            if len(self.exchanges) < _KEPT_REQUESTS:
                self.exchanges.append(exchange)
            return exchange

    def _respond(self, handler: OneRequestHandler, exchange: ReceivedRequest) -> None:
        response = exchange.response
        body, headers = _encoded(response)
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


def _wait(handler: OneRequestHandler, exchange: ReceivedRequest, seconds: float) -> None:
    """Let time pass. Raises ConnectionError as soon as the server hangs up or the case is over."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0:
        readable, _, _ = select.select([handler.connection], [], [], min(left, _POLL_SECONDS))
        if exchange.dropped or (readable and not handler.connection.recv(4096)):
            raise ConnectionError


def _request(handler: OneRequestHandler) -> dict[str, Any]:
    path, _, query = handler.path.partition("?")
    body: Any = b"".join(_body(handler)).decode(errors="replace")
    with contextlib.suppress(ValueError, RecursionError):
        body = json.loads(body)
    return {
        "method": handler.command,
        "path": path,
        "query": dict(parse_qsl(query, keep_blank_values=True)),
        "headers": {name.lower(): value for name, value in handler.headers.items()},
        "body": body,
    }


def _body(handler: OneRequestHandler) -> Iterator[bytes]:
    """The start of a request's body. The rest is read too, so that the server can finish sending."""
    kept = 0
    for size in _sizes(handler):
        while size > 0 and (piece := handler.rfile.read(min(size, 1 << 16))):
            size -= len(piece)
            if kept < _KEPT_BODY_BYTES:
                kept += len(piece)
                yield piece


def _sizes(handler: OneRequestHandler) -> Iterator[int]:
    if "chunked" not in handler.headers.get("transfer-encoding", "").lower():
        yield int(handler.headers.get("content-length", 0))
        return
    while size := int(handler.rfile.readline(1024).partition(b";")[0], 16):
        yield size
        handler.rfile.readline(2)
    handler.rfile.readline(1024)


def _encoded(response: ScriptedReply) -> tuple[bytes, dict[str, str]]:
    text = isinstance(response.body, str)
    body = (response.body if text else json.dumps(response.body)).encode(errors="replace")
    headers = {"content-type": "text/plain; charset=utf-8" if text else "application/json"}
    headers |= {name.lower(): str(value) for name, value in response.headers.items()}
    return b"" if response.status in (204, 304) else body, headers


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)
