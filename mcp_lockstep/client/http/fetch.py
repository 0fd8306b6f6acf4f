"""A single request with any method, headers and body, for checks that look at the HTTP answer itself."""

import contextlib
import json
import threading
import time
from dataclasses import dataclass, field, replace
from typing import Any, Final

from mcp_lockstep.client.http.exchange import Event, ExchangeFailed, HttpExchange, Posts, events, read_body
from mcp_lockstep.client.http.headers import STREAM
from mcp_lockstep.client.reply import METHOD_NOT_FOUND
from mcp_lockstep.client.transport import Head, Oversized
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.launch.cleanup import interrupted
from mcp_lockstep.launch.endpoint import Endpoint, Headers, merged

_POLL_SECONDS: Final = 0.2


@dataclass(frozen=True)
class Response:
    head: Head = field(default_factory=Head)
    body: bytes = b""
    """For a stream, the data of the event at which reading stopped."""
    failure: str | None = None
    """Why the answer is missing or incomplete, completing "the server …"."""
    event: bytes | None = None
    """For a stream, the type of the event at which reading stopped."""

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
        """The request got past HTTP, to the code that looks up its method."""
        return self.head.ok and ("result" in self.message or self.code == METHOD_NOT_FOUND)

    @property
    def evidence(self) -> str | None:
        return f"{self.head} {excerpt(self.body.strip())}".strip() if self.status else None

    def describe(self) -> str:
        """What happened, completing "the server …"."""
        if not self.status:
            return str(self.failure)
        error = f" and error {excerpt(self.code, 20)}" if self.code is not None else ""
        return f"answered with {self.head}{' and a result' if 'result' in self.message else error}"


class Fetch(contextlib.AbstractContextManager["Fetch"]):
    """A request under way. A stream is read as far as its first response; leaving hangs up."""

    def __init__(
        self,
        endpoint: Endpoint,
        method: str,
        headers: Headers,
        body: bytes | None,
        *,
        timeout: float,
        after: Posts = (),
    ) -> None:
        earlier = [(merged(endpoint.headers, own), data) for own, data in after]
        self._exchange = HttpExchange(method, endpoint.url, merged(endpoint.headers, headers), body, earlier)
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self.so_far = Response(failure=f"gave no answer within {round(timeout, 1):g} s")
        self._begun, self._ended = threading.Event(), threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self._exchange.close()

    def sent(self) -> None:
        self._wait(self._exchange.written)

    def head(self) -> Response:
        self._wait(self._begun)
        return Response(self.so_far.head) if self.so_far.status else self.so_far

    def response(self) -> Response:
        self._wait(self._ended)
        return self.so_far

    def _wait(self, event: threading.Event) -> None:
        while (left := self._deadline - time.monotonic()) > 0 and not event.wait(min(left, _POLL_SECONDS)):
            if interrupted.is_set():
                raise KeyboardInterrupt

    def _run(self) -> None:
        try:
            self.so_far = replace(self.so_far, head=self._exchange.open(self._timeout))
            self._begun.set()
            self.so_far = _read(self._exchange, self.so_far.head)
        except (ExchangeFailed, Oversized) as failure:
            self.so_far = Response(self.so_far.head, failure=str(failure))
        finally:
            self._exchange.close()
            self._exchange.release()
            self._begun.set()
            self._ended.set()


def fetch(
    endpoint: Endpoint,
    method: str,
    headers: Headers | None = None,
    body: bytes | None = None,
    *,
    timeout: float,
    head_only: bool = False,
    after: Posts = (),
) -> Response:
    """Make one request. It returns within the timeout, whatever the server does."""
    with Fetch(endpoint, method, headers or {}, body, timeout=timeout, after=after) as request:
        return request.head() if head_only else request.response()


def _read(exchange: HttpExchange, head: Head) -> Response:
    if head.content_type != STREAM:
        return Response(head, read_body(exchange.chunks()))
    event = next(filter(_ends_reading, events(exchange.chunks())), None)
    return Response(head, event.data, event=event.type) if event else Response(head)


def _ends_reading(event: Event) -> bool:
    """Whether an event is a response, or the one with which the old HTTP+SSE transport begins."""
    return event.type == b"endpoint" or (event.is_message and is_response(json_object(event.data)))


def is_response(message: dict[str, Any]) -> bool:
    return "method" not in message and ("result" in message or "error" in message)


def json_object(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    value = value[-1] if isinstance(value, list) and value else value  # Revision 2025-03-26 has batches.
    return value if isinstance(value, dict) else {}
