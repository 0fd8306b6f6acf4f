"""Keeps a stdio server running from one call to the next, though each call is a new Inspector process.

The Inspector starts inspector/relay_pipe.py as its server, and that connects here. The real server sees the
connections as one session: one handshake, and no request id twice.
"""

import json
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.config.servers import Server
from mcp_lockstep.launch.process import Process
from mcp_lockstep.launch.sandbox.policy import refusal_advice

_IDS_OF_A_CONNECTION: Final = 1_000_000
_POLL_SECONDS: Final = 0.05
_GRACE_SECONDS: Final = 2


@contextmanager
def relaying(server: Server, scratch: Path) -> Iterator["Relay"]:
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        Process(server, server.command, {"scratch": str(scratch)}, stdio=True) as process,
    ):
        relay = Relay(process, listener)
        try:
            yield relay
        finally:
            relay.close()


class Relay:
    def __init__(self, process: Process, listener: socket.socket) -> None:
        assert process.stdin
        assert process.stdout
        self._process, self._stdin, self._stdout = process, process.stdin, process.stdout
        self._key = os.urandom(16).hex()  # Any user of the machine can connect to a loopback port.
        self.env = {"RELAY_PORT": str(listener.getsockname()[1]), "RELAY_KEY": self._key}
        self._client: socket.socket | None = None
        self._sending, self._ended = threading.Lock(), threading.Event()
        self._closed = False
        self._offset = self._logged = 0
        self._greeting: dict[str, Any] | None = None
        self._initialized = False
        # By id: the methods of this connection's open requests, and the server's own open requests.
        self._sent: dict[object, str] = {}
        self._asked: dict[str, bytes] = {}
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        threading.Thread(target=self._read_server, daemon=True).start()

    @property
    def is_running(self) -> bool:
        return not self._ended.is_set()

    @property
    def has_written(self) -> bool:
        """Whether the server has written outside {scratch}, which only a new sandbox undoes."""
        return bool(self._process.sandbox and self._process.sandbox.layer.written())

    def take_log(self) -> str:
        """What the server has written to stderr since the last time, and what its sandbox has refused."""
        process = self._process
        if not self.is_running and process.wait(_GRACE_SECONDS):
            process.finish()
        new, self._logged = process.log_bytes - self._logged, process.log_bytes
        log = process.log().encode()[-new:].decode(errors="replace") if new else ""
        refused = process.sandbox and process.sandbox.refused()
        return f"{log}{refusal_advice(refused)}\n" if refused else log

    def close(self) -> None:
        self._closed = True
        self._stdin.close()
        self._process.wait(_GRACE_SECONDS)

    def _accept(self, listener: socket.socket) -> None:
        listener.settimeout(_POLL_SECONDS)
        while not self._closed:
            with suppress(OSError), listener.accept()[0] as client, client.makefile("rb") as lines:
                client.settimeout(_GRACE_SECONDS)
                if lines.readline(len(self._key) + 1).strip() == self._key.encode():
                    client.settimeout(None)
                    self._serve(client, lines)

    def _serve(self, client: socket.socket, lines: Iterator[bytes]) -> None:
        self._client = client
        try:
            for line in () if self._ended.is_set() else lines:
                self._from_client(line)
        finally:
            self._client = None
            abandoned, self._sent = self._sent, {}
            self._offset += _IDS_OF_A_CONNECTION
            for request, method in list(abandoned.items()):
                if method == "subscriptions/listen":
                    self._cancel(request)

    def _from_client(self, line: bytes) -> None:
        message = _parsed(line)
        method = message.get("method")
        if method == "initialize" and self._greeting:
            self._to_client(_line({**self._greeting, "id": message["id"]}))
        elif method == "notifications/initialized" and self._initialized:
            for request in list(self._asked.values()):
                self._to_client(request)
        elif method == "notifications/cancelled":
            self._cancel(_moved(message["params"]["requestId"], self._offset))
        elif method and "id" in message:
            message["id"] = _moved(message["id"], self._offset)
            self._sent[message["id"]] = method
            self._to_server(_line(message))
        else:
            self._initialized |= method == "notifications/initialized"
            self._asked.pop(repr(message.get("id")), None)
            self._to_server(line)

    def _read_server(self) -> None:
        with self._stdout, open(self._stdout.fileno(), "rb", closefd=False) as lines:
            for line in lines:
                self._to_client(self._from_server(line))
        self._ended.set()
        with suppress(OSError):
            if client := self._client:
                client.shutdown(socket.SHUT_RDWR)

    def _from_server(self, line: bytes) -> bytes:
        """The line for the Inspector. Only the id of an answer is changed."""
        message = _parsed(line)
        request = message.get("id")
        if not isinstance(request, int | str):
            return line
        if "method" in message:
            self._asked[repr(request)] = line
        elif method := self._sent.pop(request, None):
            if method == "initialize" and "result" in message:
                self._greeting = message
            return _line({**message, "id": _moved(request, -self._offset)})
        return line

    def _cancel(self, request: object) -> None:
        self._sent.pop(request, None)
        notice = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": request}}
        self._to_server(_line(notice))

    def _to_server(self, line: bytes) -> None:
        with suppress(OSError, ValueError):  # The server has ended, and `_read_server` hangs up.
            self._stdin.write(line)

    def _to_client(self, line: bytes) -> None:
        with self._sending, suppress(OSError):
            if client := self._client:
                client.sendall(line)


def _parsed(line: bytes) -> dict[str, Any]:
    try:
        message = json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _line(message: object) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _moved(request: object, offset: int) -> object:
    return request + offset if isinstance(request, int) else request
