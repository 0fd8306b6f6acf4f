"""A server started on stdio, with a client on its pipes."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final

from mcp_lockstep.client.client import PLAIN, Client, Persona, greet
from mcp_lockstep.client.observer import Watcher
from mcp_lockstep.client.stdio import StdioTransport
from mcp_lockstep.config.servers import Server
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.process import Process
from mcp_lockstep.launch.scratch import scratch_folder
from mcp_lockstep.launch.state import freshen
from mcp_lockstep.launch.turns import turn
from mcp_lockstep.secrets import register_server

# Servers may share what they reset, such as a database.
_resetting: Final = threading.Lock()


@contextmanager
def first_state(server: Server, timeout: float) -> Iterator[Path]:
    """A scratch folder for a start outside any case. The server may need what its `reset` makes."""
    with turn([server]), scratch_folder() as scratch:
        if server.reset:
            with _resetting:
                freshen(server, scratch, {}, timeout)
        yield scratch


@contextmanager
def start(
    server: Server,
    era: Era,
    *,
    timeout: float,
    scratch: Path | None = None,
    grace: float = 1,
    watcher: Watcher | None = None,
) -> Iterator[Client]:
    """A stdio client that has sent nothing yet. On leaving, the server has `grace` seconds to exit."""
    if not server.command:
        raise InputError(f"{server.name}: has no 'command' that starts it on stdio")
    register_server(server)
    with ExitStack() as stack:
        scratch = scratch or stack.enter_context(first_state(server, timeout))
        transport = StdioTransport(Process(server, server.command, {"scratch": str(scratch)}, stdio=True))
        stack.callback(transport.close, 0)
        client = Client(server, era, transport, timeout, watcher)
        yield client
        client.close(grace)


@contextmanager
def connect(
    server: Server,
    era: Era,
    *,
    timeout: float,
    scratch: Path | None = None,
    grace: float = 1,
    persona: Persona = PLAIN,
) -> Iterator[Client]:
    """A client that has done its era's handshake. Raises ServerError if the server does not get that far."""
    with start(server, era, timeout=timeout, scratch=scratch, grace=grace) as client:
        greet(client, persona)
        yield client
