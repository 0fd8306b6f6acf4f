"""A single request with any method, headers and body, for checks that look at the HTTP answer itself."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field
from typing import Any, Final

from mcp_lockstep.wire.excerpts import excerpt
from mcp_lockstep.wire.http.endpoint import Endpoint, Headers, merged
from mcp_lockstep.wire.http.events import Event, events, whole
from mcp_lockstep.wire.http.exchange import Exchange, Failed
from mcp_lockstep.wire.http.headers import STREAM
from mcp_lockstep.wire.process import interrupted
from mcp_lockstep.wire.transport import Head, Oversized

_GLANCE_SECONDS: Final = 0.2


@dataclass(frozen=True)
class Response:
    head: Head = field(default_factory=Head)
    body: bytes = b""
    """Of a stream, the data of the event that reading stopped at."""
    failure: str | None = None
    """Why the answer is missing or incomplete, completing "the server …"."""
    event: bytes | None = None
    """The type of that event."""

    @property
    def status(self) -> int:
        """0 if there was no answer."""
        return self.head.status

    @property
    def message(self) -> dict[str, Any]:
        """The body, if it is a JSON object."""
        return json_object(self.body)

    @property
    def code(self) -> Any:
        error = self.message.get("error")
        return error.get("code") if isinstance(error, dict) else None

    @property
    def served(self) -> bool:
        return 200 <= self.status < 300 and "result" in self.message

    @property
    def evidence(self) -> str | None:
        return f"{self.head} {excerpt(self.body.strip())}".strip() if self.status else None

    def describe(self) -> str:
        """What happened, completing "the server …"."""
        if not self.status:
            return str(self.failure)
        error = f" and error {excerpt(self.code, 20)}" if self.code is not None else ""
        return f"answered with {self.head}{' and a result' if self.served else error}"


def fetch(
    endpoint: Endpoint,
    method: str,
    headers: Headers | None = None,
    body: bytes | None = None,
    *,
    timeout: float,
    head_only: bool = False,
) -> Response:
    """Returns within the timeout, and hangs up. A stream is read as far as its first response."""
    exchange = Exchange(method, endpoint.url, merged(endpoint.headers, headers or {}), body)
    late = f"gave no answer within {round(timeout, 1):g} s"
    so_far = [Response(failure=late)]

    def run() -> None:
        head = Head()
        try:
            head = exchange.open(timeout)
            so_far.append(Response(head, failure=None if head_only else late))
            if not head_only:
                so_far.append(_read(exchange, head))
        except (Failed, Oversized) as failure:
            so_far.append(Response(head, failure=str(failure)))
        finally:
            exchange.release()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    deadline = time.monotonic() + timeout
    try:
        while thread.is_alive() and (left := deadline - time.monotonic()) > 0:
            thread.join(min(left, _GLANCE_SECONDS))
            if interrupted.is_set():
                raise KeyboardInterrupt
        return so_far[-1]
    finally:
        exchange.close()


def hang_up(endpoint: Endpoint, method: str, headers: Headers, body: bytes, *, timeout: float) -> None:
    """Send a request, and close the connection without waiting for the answer."""
    exchange = Exchange(method, endpoint.url, merged(endpoint.headers, headers), body)

    def run() -> None:
        with contextlib.suppress(Failed):
            exchange.open(timeout)
        exchange.close()
        exchange.release()

    threading.Thread(target=run, daemon=True).start()
    exchange.written.wait(timeout)
    exchange.close()


def _read(exchange: Exchange, head: Head) -> Response:
    if head.content_type != STREAM:
        return Response(head, whole(exchange.chunks()))
    event = next(filter(_decisive, events(exchange.chunks())), None)
    return Response(head, event.data, event=event.type) if event else Response(head)


def _decisive(event: Event) -> bool:
    """A response, or the event with which the old HTTP+SSE transport begins."""
    return event.type == b"endpoint" or (event.is_message and "method" not in json_object(event.data))


def json_object(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
