"""A small HTTP server on a free loopback port, and the requests and answers that it carries."""

import contextlib
import email.parser
import email.policy
import json
import re
import socket
import socketserver
import ssl
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from http.server import BaseHTTPRequestHandler
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import parse_qsl, urlsplit

from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.toolchain.toolbox import ensure_library

if TYPE_CHECKING:
    import trustme

_HOST: Final = "127.0.0.1"


class OneRequestHandler(BaseHTTPRequestHandler):
    """Takes one request on each connection, so a closed connection means that the client gave it up."""

    protocol_version = "HTTP/1.1"
    timeout = 60
    disable_nagle_algorithm = True
    server: "Listener"

    def _serve(self) -> None:
        self.close_connection = True
        self.server.handle(self)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_CONNECT = _serve
    do_QUERY = do_PROPFIND = do_PROPPATCH = do_REPORT = do_MKCOL = do_COPY = do_MOVE = _serve

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        for name, value in {**headers, "connection": "close"}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing: stderr is for the gate's report."""


class Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__((_HOST, 0), OneRequestHandler)
        self.url = f"http://{_HOST}:{self.server_address[1]}"
        self.handle: Callable[[OneRequestHandler], None] = lambda handler: handler.send_error(503)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Ignore errors: the client is the server under test, whose cases will show what went wrong."""


@contextmanager
def listening() -> Iterator[Listener]:
    stopped = threading.Event()

    def accept() -> None:
        while not stopped.is_set():
            listener.handle_request()

    with Listener() as listener:
        thread = threading.Thread(target=accept, daemon=True)
        thread.start()
        try:
            yield listener
        finally:
            stopped.set()
            # A last connection wakes the thread at once, where `shutdown` would wait for its next poll.
            with contextlib.suppress(OSError):
                socket.create_connection(listener.socket.getsockname(), timeout=1).close()
            thread.join(1)


_TLS_HANDSHAKE: Final = b"\x16"
_REQUEST_LINE: Final = re.compile(rb"[A-Z]+ (?:/|https?://|\S+:\d+ )")
_making_keys: Final = threading.Lock()
READS: Final = ("GET", "HEAD", "OPTIONS", "PROPFIND", "REPORT", "QUERY")
_SHOWN_BODY_BYTES: Final = 1 << 20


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


def url_of(handler: OneRequestHandler) -> str:
    target = handler.requestline.split()[1]  # In `handler.path`, two leading slashes have become one.
    scheme = "https" if isinstance(handler.connection, ssl.SSLSocket) else "http"
    return f"{scheme}://{handler.headers.get('host', '')}{target}" if target.startswith("/") else target


def body_of(handler: OneRequestHandler) -> Iterator[bytes]:
    for size in _sizes(handler):
        while size > 0 and (piece := handler.rfile.read(min(size, 1 << 16))):
            size -= len(piece)
            yield piece


def _sizes(handler: OneRequestHandler) -> Iterator[int]:
    if "chunked" not in handler.headers.get("transfer-encoding", "").lower():
        yield int(handler.headers.get("content-length", 0))
        return
    while size := int(handler.rfile.readline(1024).partition(b";")[0], 16):
        yield size
        handler.rfile.readline(2)
    handler.rfile.readline(1024)


def request_of(handler: OneRequestHandler, content: bytes) -> dict[str, Any]:
    url, content = urlsplit(url_of(handler)), content[:_SHOWN_BODY_BYTES]
    body: Any = content.decode(errors="replace")
    with contextlib.suppress(ValueError, RecursionError):
        body = json.loads(body)
    request = {
        "method": handler.command,
        "scheme": url.scheme,
        "host": url.netloc.lower().removesuffix(":443" if url.scheme == "https" else ":80"),
        "path": url.path,
        "query": _by_name(parse_qsl(url.query, keep_blank_values=True)),
        "headers": {name.lower(): value for name, value in handler.headers.items()},
        "body": body,
    }
    # Some clients call any body a form, even one that is JSON.
    fields = _form_fields(handler.headers.get("content-type", ""), content) if isinstance(body, str) else []
    return request | ({"form": _by_name(fields)} if fields else {})


def _form_fields(content_type: str, content: bytes) -> list[tuple[str, str]]:
    if content_type.lower().startswith("application/x-www-form-urlencoded"):
        return parse_qsl(content.decode(errors="replace"), keep_blank_values=True)
    if not content_type.lower().startswith("multipart/"):
        return []
    head = f"content-type: {content_type}\r\n\r\n".encode()
    fields = []
    for part in email.parser.BytesParser(policy=email.policy.HTTP).parsebytes(head + content).iter_parts():
        name, data = str(part.get_param("name", "", "content-disposition")), part.get_payload(decode=True)
        fields.append((name, data.decode(errors="replace") if isinstance(data, bytes) else ""))
        if filename := part.get_filename():
            fields.append((f"{name}.filename", filename))
    return fields


def _by_name(pairs: Iterable[tuple[str, str]]) -> dict[str, str | list[str]]:
    """A name that comes several times has the list of its values."""
    found: dict[str, list[str]] = {}
    for name, value in pairs:
        found.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in found.items()}


def encoded(reply: ScriptedReply) -> tuple[bytes, dict[str, str]]:
    """The body and the headers of a reply."""
    headers = {name.lower(): str(value) for name, value in reply.headers.items()}
    if isinstance(reply.body, bytes):
        return reply.body, headers
    text = isinstance(reply.body, str)
    body = (reply.body if text else json.dumps(reply.body)).encode(errors="replace")
    headers.setdefault("content-type", "text/plain; charset=utf-8" if text else "application/json")
    return b"" if reply.status in (204, 304) else body, headers
