"""A small HTTP server on a free loopback port."""

import contextlib
import socket
import socketserver
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from typing import Any, Final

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
