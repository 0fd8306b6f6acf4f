"""Taking the requests that were meant for any host. Each connection starts with CONNECT, as at a proxy."""

import re
import socket
import ssl
import threading
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Final

from mcp_lockstep.launch.fakes.loopback import OneRequestHandler
from mcp_lockstep.toolchain.toolbox import ensure_library

if TYPE_CHECKING:
    import trustme

_TLS_HANDSHAKE: Final = b"\x16"
_REQUEST_LINE: Final = re.compile(rb"[A-Z]+ (?:/|https?://|\S+:\d+ )")
_making_keys: Final = threading.Lock()


class NotServed(Exception):
    """The client speaks no HTTP/1, or does not trust the run's certificate authority."""


class _Tunnelled(OneRequestHandler):
    def handle(self) -> None:
        start = self.rfile.peek(1)  # type: ignore[attr-defined]
        if start and not _REQUEST_LINE.match(start):
            raise NotServed
        super().handle()


def serve_tunnel(handler: OneRequestHandler) -> None:
    """Accept a CONNECT, and pass the request inside it to the same listener. Raises NotServed or OSError."""
    handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
    connection = handler.connection
    try:
        if connection.recv(1, socket.MSG_PEEK) == _TLS_HANDSHAKE:
            connection = _context_for(handler.path.rpartition(":")[0]).wrap_socket(
                connection, server_side=True
            )
    except ssl.SSLEOFError:
        return  # The client gave the request up.
    except (ssl.SSLError, ValueError) as error:
        raise NotServed from error
    with connection:
        _Tunnelled(connection, handler.client_address, handler.server)


def authority_certificate() -> str:
    """The run's certificate authority in PEM. Node reads it as it starts, so it cannot wait for a request."""
    with _making_keys:
        return _authority().cert_pem.bytes().decode()


@cache
def _authority() -> "trustme.CA":
    ensure_library("trustme", lock="auth")
    import trustme

    return trustme.CA(organization_name="mcp-lockstep")


@lru_cache(maxsize=256)
def _context_for(host: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.num_tickets = 0
    with _making_keys:
        _authority().issue_cert(host, *(["127.0.0.1"] if host == "localhost" else [])).configure_cert(context)
    return context
