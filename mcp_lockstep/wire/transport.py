"""What the client needs of a way to reach a server."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final, Literal, Protocol

from mcp_lockstep.errors import InputError
from mcp_lockstep.servers import Server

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


class Transport(Protocol):
    """Carries bytes and judges none of them. No method but `receive` and `close` may block."""

    @property
    def name(self) -> Literal["stdio", "http"]: ...

    def send(self, message: Message, encoded: bytes) -> None:
        """Send `encoded`. `message` is the same, for a transport that derives headers from it."""

    def receive(self, timeout: float) -> bytes | None:
        """The next message without its framing, or None if time runs out. Raises Closed."""

    def abandon(self, request: RequestId) -> bool:
        """Cancel a request by the transport's own means, or say that it has none."""

    def stderr(self) -> str:
        """The end of the server's log, where the gate can see it."""

    def close(self, grace: float) -> None:
        """Give the server `grace` seconds to finish, then release everything.

        What it had sent by then can still be received. Safe to repeat.
        """


def open_transport(server: Server, scratch: Path) -> Transport:
    from mcp_lockstep.wire.stdio import StdioTransport

    if not server.command:
        raise InputError(f"{server.name}: has no 'command' that starts it on stdio")
    return StdioTransport(server, scratch)
