"""Starting a server's `http` command on a free loopback port."""

import contextlib
import random
import re
import socket
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Final

from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.launch.cleanup import interrupted
from mcp_lockstep.launch.endpoint import Endpoint
from mcp_lockstep.launch.process import Process, start_advice
from mcp_lockstep.secrets import register_server

# Below the ports that systems hand out by themselves, so that no connection takes ours in the meantime.
_PORTS: Final = range(20_000, 32_768)
_ATTEMPTS: Final = 3
_POLL_SECONDS: Final = 0.02
_PORT_TAKEN: Final = r"(?i)EADDRINUSE|address (already )?in use|only one usage of each socket address"


@contextmanager
def launch(
    server: Server,
    scratch: Path,
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    values: Mapping[str, str] | None = None,
) -> Iterator[Endpoint]:
    """The server, listening, until the block ends. Raises ServerError if it does not get that far.

    `env` adds to its environment, and `values` to the placeholders {scratch}, {port} and {audience}, its URL.
    """
    if server.http is None or not server.http.command:
        raise InputError(
            f"{server.name}: has no 'http' command that starts it on Streamable HTTP", server=server.name
        )
    register_server(server)
    settings = {**server.env, **server.http.env, **(env or {})}
    if not any("{port}" in text for text in (*server.http.command, *settings.values())):
        settings["PORT"] = "{port}"
    for attempt in range(1, _ATTEMPTS + 1):
        with reserved_port() as port:
            url = f"http://127.0.0.1:{port}{server.http.path}"
            filled = {"scratch": str(scratch), "port": str(port), "audience": url, **(values or {})}
            with Process(replace(server, env=settings), server.http.command, filled) as process:
                if host := await_listener(process, port, timeout):
                    yield Endpoint(url.replace("127.0.0.1", host, 1), process=process)
                    return
                cause = _why_not_listening(process, port, timeout)
        if attempt == _ATTEMPTS or process.exit_code is None or not re.search(_PORT_TAKEN, process.log()):
            details = start_advice(server) + stderr_tail(process.log())
            raise ServerError(f"{server.name}: on HTTP the server {cause}{details}", server=server.name)


def listeners(process: Process) -> set[tuple[str, int]]:
    """The addresses on which a process and its descendants accept connections."""
    return _addresses(process, "LISTEN")


def has_half_closed_socket(process: Process, port: int) -> bool:
    """Whether the process holds a connection on the port that the client has closed."""
    return any(number == port for _, number in _addresses(process, "CLOSE_WAIT"))


def _addresses(process: Process, status: str) -> set[tuple[str, int]]:
    """`status` is one of psutil's. A bare pytest, which starts services, may lack that library."""
    import psutil

    members = process.family()
    if members and process.sandbox and process.sandbox.network:
        return process.sandbox.network.addresses(members[0].pid, status)
    found = set()
    for member in members:
        with contextlib.suppress(psutil.Error):
            sockets = member.net_connections("tcp")
            found |= {(end.laddr.ip, end.laddr.port) for end in sockets if end.status == status}
    return found


@contextmanager
def reserved_port() -> Iterator[int]:
    """A free TCP port. The UDP port of the same number is held as a lock against other runs of the gate."""
    for port in random.SystemRandom().sample(_PORTS, 200):
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
            except OSError:
                continue
            yield port
            return
    raise ServerError(f"no loopback port from {_PORTS.start} to {_PORTS.stop - 1} is free")


def await_listener(process: Process, port: int, timeout: float) -> str | None:
    """The host on which the server listens, or None. Binding to `localhost` may give it IPv6 alone."""
    deadline = time.monotonic() + timeout
    network = process.sandbox and process.sandbox.network
    while not process.wait(_POLL_SECONDS) and time.monotonic() < deadline:
        if interrupted.is_set():
            raise KeyboardInterrupt
        if network:
            if network.publish(port):
                return "127.0.0.1"
            continue
        on_ipv6 = _accepts("::1", port)
        if _accepts("127.0.0.1", port):
            return "127.0.0.1"
        if on_ipv6:
            return "[::1]"
    return None


def _accepts(host: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def _why_not_listening(process: Process, port: int, timeout: float) -> str:
    if process.exit_code is not None:
        return f"{process.ending()} before it listened on port {port}"
    others = ", ".join(f"{host}:{number}" for host, number in sorted(listeners(process)))
    hint = f", but on {others}; pass it {{port}} in `http.command` or `http.env`" if others else ""
    return f"did not listen on loopback port {port} within {timeout:g} s{hint}"
