"""Serving a host on stdio from a server on Streamable HTTP."""

import contextlib
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, Final

from mcp_lockstep.client.client import encode
from mcp_lockstep.client.http.exchange import is_response, json_object
from mcp_lockstep.client.http.http_transport import HttpTransport
from mcp_lockstep.client.reply import INTERNAL_ERROR
from mcp_lockstep.client.transport import Closed, Delivery, Oversized, RequestId
from mcp_lockstep.documents.walk import member
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.launch.endpoint import Endpoint
from mcp_lockstep.record.tap import Tap, log_line, write_all
from mcp_lockstep.record.traffic import era_of
from mcp_lockstep.secrets import mask
from mcp_lockstep.waiting import wait_until

_POLL_SECONDS: Final = 0.05
# A server may hold back the head of its stream, which must not hold up the host.
_STREAM_SECONDS: Final = 0.2


def relay_http(endpoint: Endpoint, timeout: float, tap: Tap) -> int:
    """Relay until the host closes stdin, and the requests still open have had `timeout` to end."""
    relay = _Relay(endpoint, timeout, tap)
    try:
        for line in sys.stdin.buffer:
            if line.strip():
                relay.send(line.rstrip(b"\r\n"))
        wait_until(lambda: not relay.is_busy(), timeout)
    finally:
        relay.close()
    return 0


class _Relay:
    """Passes messages both ways. A host may try one era and then the other, so each has a transport."""

    def __init__(self, endpoint: Endpoint, timeout: float, tap: Tap) -> None:
        self._tap = tap
        self._transports = {era: HttpTransport(endpoint, era, timeout) for era in ERAS}
        self._era: Era = "legacy"
        self._open: dict[RequestId, str] = {}
        """The method of each request that the host still waits on."""
        self._stdout = threading.Lock()
        for transport in self._transports.values():
            _in_background(self._receive, transport)

    def send(self, line: bytes) -> None:
        self._tap.copy("host", line + b"\n")
        # The transport reads the message only to derive headers. What is no object gets the plain ones.
        message = json_object(line) or {"jsonrpc": "2.0"}
        method, params = message.get("method"), member(message, "params")
        message = {**message, "params": {**params, "_meta": member(params, "_meta")}}
        if method and isinstance(message.get("id"), str | int):
            self._era = era_of(params)
            self._open[message["id"]] = method
        transport = self._transports[self._era]
        if method == "notifications/cancelled" and isinstance(params.get("requestId"), str | int):
            self._open.pop(params["requestId"], None)
            if self._era == "modern" and transport.abandon(params["requestId"]):
                return
        transport.send(message, line)
        if method == "notifications/initialized":
            _in_background(transport.listen).join(_STREAM_SECONDS)

    def is_busy(self) -> bool:
        return any(method != "subscriptions/listen" for method in list(self._open.values()))

    def close(self) -> None:
        for transport in self._transports.values():
            transport.flush()
            transport.close(0)

    def _receive(self, transport: HttpTransport) -> None:
        while True:
            try:
                if delivery := transport.receive(1):
                    self._deliver(delivery)
            except Closed as end:
                time.sleep(_POLL_SECONDS)  # The transport lets go of a request just after it reports the end.
                for request in [key for key in list(self._open) if not transport.carries(key)]:
                    self._fail(request, str(end))
                if not isinstance(end, Oversized):
                    return

    def _deliver(self, delivery: Delivery) -> None:
        message = json_object(delivery.line)
        is_answer = is_response(message) and isinstance(message.get("id"), str | int)
        if (is_answer and (delivery.head.ok or message["id"] in self._open)) or "method" in message:
            # JSON has line breaks only between its tokens, and on stdio one would end the message.
            line = re.sub(rb"[\r\n]", b" ", delivery.line.strip()) + b"\n"
            if not delivery.head.denied:
                self._tap.copy("server", line)
            self._write(line)
            if is_answer:
                self._open.pop(message["id"], None)
        request = delivery.sent.get("id") if "method" in delivery.sent else None
        if delivery.ending and isinstance(request, str | int):
            hint = "; give it a token with --header" if delivery.head.status == 401 else ""
            self._fail(request, delivery.ending + hint, member(message, "error"))

    def _fail(self, request: RequestId, cause: str, error: dict[str, Any] | None = None) -> None:
        """Send the host an error for a request that ended without an answer, or it would wait for ever."""
        if method := self._open.get(request):
            if method != "server/discover":  # Hosts send it to find out the era.
                log_line(f"on {method} the server {cause}")
            ours = {"code": INTERNAL_ERROR, "message": mask(f"the server {cause}")}
            usable = error and isinstance(error.get("code"), int) and isinstance(error.get("message"), str)
            self._write(encode({"jsonrpc": "2.0", "id": request, "error": error if usable else ours}) + b"\n")
            self._open.pop(request, None)

    def _write(self, line: bytes) -> None:
        with self._stdout, contextlib.suppress(OSError):
            write_all(1, line)


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
