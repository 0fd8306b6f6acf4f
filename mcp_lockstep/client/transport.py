"""What the client needs of a transport, the trace of its messages, and the stdio transport."""

import contextlib
import logging
import queue
import sys
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import IO, Any, Final, Literal, Protocol

from mcp_lockstep.config.servers import TransportName
from mcp_lockstep.launch.child import CHUNK_BYTES
from mcp_lockstep.launch.process import Process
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
    redirected_to: str | None = None
    """The URL that gave this response, if a redirect led there."""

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


# A full queue stops the reader, and so the server: that is what bounds memory under a flood.
_QUEUED_CHUNKS: Final = 256
_POLL_SECONDS: Final = 0.1
# How long to read on after the server has exited while one of its children holds the pipe open.
_ORPHAN_POLLS: Final = 10
_TERMINATE_SECONDS: Final = 0.2


class StdioTransport:
    name: Final[Literal["stdio"]] = "stdio"

    def __init__(self, process: Process) -> None:
        self.process = process
        self._outgoing: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._incoming: queue.Queue[bytes] = queue.Queue(_QUEUED_CHUNKS)
        self._buffer = bytearray()
        self._searched = 0
        self._ended = False
        self._closed = False
        self._polls_since_exit = 0
        threading.Thread(target=self._write, args=(self.process.stdin,), daemon=True).start()
        threading.Thread(target=self._read, args=(self.process.stdout,), daemon=True).start()

    def send(self, message: Message, encoded: bytes) -> None:
        self.write(encoded + b"\n")

    def write(self, data: bytes) -> None:
        """Write bytes as they are, in one piece."""
        self._outgoing.put(data)

    def close_stdin(self) -> None:
        self._outgoing.put(None)

    def receive(self, timeout: float) -> bytes | None:
        deadline = time.monotonic() + timeout
        while (end := self._buffer.find(b"\n", self._searched)) < 0:
            self._searched = len(self._buffer)
            if self._searched > MAX_MESSAGE_BYTES:
                start = bytes(self._buffer[:CHUNK_BYTES])
                self._buffer, self._searched, self._ended = bytearray(), 0, True
                raise Oversized(start)
            if self._ended:
                raise Closed(self.process.ending() if self.process.wait(1) else "closed its stdout")
            if (left := deadline - time.monotonic()) <= 0:
                return None
            self._fill(min(left, _POLL_SECONDS))
        line = bytes(self._buffer[:end])
        del self._buffer[: end + 1]
        self._searched = 0
        return line

    def unfinished(self) -> bytes:
        """What has arrived of a line that has no end yet."""
        return bytes(self._buffer[:CHUNK_BYTES])

    def abandon(self, request: RequestId) -> bool:
        return False

    def stderr(self) -> str:
        return self.process.log()

    def close(self, grace: float) -> None:
        if self._closed:
            return
        try:
            self.close_stdin()
            if not self.process.wait(grace):
                self.process.terminate()
                self.process.wait(_TERMINATE_SECONDS)
        finally:
            self.process.kill()
            self._closed = True

    def _fill(self, seconds: float) -> None:
        try:
            chunk = self._incoming.get(timeout=seconds)
        except queue.Empty:
            self._polls_since_exit += self.process.exit_code is not None
            self._ended = self._polls_since_exit > _ORPHAN_POLLS
        else:
            self._buffer += chunk
            self._ended = not chunk

    def _write(self, pipe: IO[bytes]) -> None:
        # A server that has gone shows on the reading side.
        with contextlib.suppress(OSError), pipe:
            while (data := self._outgoing.get()) is not None:
                while data:
                    data = data[pipe.write(data) :]

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while True:
                chunk = pipe.read(CHUNK_BYTES)
                if not self._queue(chunk) or not chunk:
                    return

    def _queue(self, chunk: bytes) -> bool:
        while True:
            try:
                self._incoming.put(chunk, timeout=_POLL_SECONDS)
            except queue.Full:
                if self._closed:
                    return False
            else:
                return True
