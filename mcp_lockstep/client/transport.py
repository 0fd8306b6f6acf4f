"""What the client needs of a transport, and the trace of the messages that it carries."""

import logging
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final, Literal, Protocol

from mcp_lockstep.config.servers import TransportName
from mcp_lockstep.reports.sanitizing import sanitize

MAX_MESSAGE_BYTES: Final = 16 << 20

Message = Mapping[str, Any]
RequestId = str | int


class Closed(Exception):
    """Nothing more will arrive. Its text completes "the server …"."""


class Oversized(Closed):
    """A message passed MAX_MESSAGE_BYTES, so reading stopped."""

    def __init__(self, start: bytes) -> None:
        super().__init__(f"sent more than {MAX_MESSAGE_BYTES >> 20} MiB without ending its message")
        self.start = start


@dataclass(frozen=True)
class Head:
    """The start of an HTTP response. The status is 0 where none came."""

    status: int = 0
    headers: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The headers, by their names in lower case."""

    @property
    def ok(self) -> bool:
        return 200 <= self.status < 300

    @property
    def denied(self) -> bool:
        """The caller was turned away, which says nothing about the request."""
        return self.status in (401, 403, 429)

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    def __str__(self) -> str:
        return f"HTTP {self.status}"


@dataclass(frozen=True)
class Delivery:
    """A body or an event that came back over HTTP, where it is known which message it answers."""

    sent: Message
    head: Head
    line: bytes = b""
    event_id: bytes | None = None
    ending: str | None = None
    """Set on a request's last delivery: what the server did, in case no response has come."""


class Transport(Protocol):
    """Carries bytes and judges none of them. No method but `receive` and `close` may block."""

    @property
    def name(self) -> TransportName: ...

    def send(self, message: Message, encoded: bytes) -> None:
        """Send `encoded`. `message` is its parsed form, for a transport that derives headers from it."""

    def receive(self, timeout: float) -> bytes | Delivery | None:
        """The next message without its framing, or None if time runs out. Raises Closed."""

    def abandon(self, request: RequestId) -> bool:
        """Cancel a request by the transport's own means, or say that it has none."""

    def stderr(self) -> str:
        """The end of the server's log, where the gate can see it."""

    def close(self, grace: float) -> None:
        """Give the server `grace` seconds to finish, then release everything.

        What the server had sent by then can still be received. Safe to repeat.
        """


_LOG: Final = logging.Logger("trace")


def set_tracing(wanted: bool) -> None:
    """Turn `--trace` on or off. It prints each message on stderr: `>` to a server, `<` from it."""
    _LOG.handlers[:] = [logging.StreamHandler(sys.stderr)] if wanted else []


def tracing() -> bool:
    return bool(_LOG.handlers)


def trace(connection: str, direction: Literal[">", "<"], message: bytes) -> None:
    if tracing() and message.strip():
        text = " ".join(sanitize(message.decode(errors="backslashreplace")).split("\n"))
        _LOG.warning("[%s] %s %s", connection, direction, text)
