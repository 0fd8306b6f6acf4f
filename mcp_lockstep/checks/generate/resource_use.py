"""What a server holds on to once its calls are over: the processor, memory, and child processes."""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Final

import psutil

from mcp_lockstep.checks.generate.experiments import Played
from mcp_lockstep.checks.wire.probing import cpu_seconds, processes_of
from mcp_lockstep.checks.wire.stdio_process import IGNORES_STDIN_CLOSE, ORPHANED_PROCESS
from mcp_lockstep.client.transport import StdioTransport
from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver.caller import Caller
from mcp_lockstep.errors import ServerError
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule
from mcp_lockstep.waiting import wait_until

BUSY_WHILE_IDLE: Final = Rule(
    "busy-while-idle",
    "warning",
    "The server keeps using the processor while no call runs",
    group="generate",
    why="A host keeps its servers running all day, one for each window. This one drains the user's battery.",
    fix="Wait for input instead of polling for it, and stop timers and threads when their call ends.",
    needs=("chance",),
)

_IDLE_STEP_SECONDS: Final = 0.15
_IDLE_STEPS: Final = 16
_BUSY_SHARE: Final = 0.1


def check_idle(caller: Caller) -> Iterator[Finding]:
    """The wait ends with the first moment of rest, which a correct server has at once."""
    client = caller.client()
    processes = list(processes_of(client)())
    used = [cpu_seconds(processes)]
    while processes and len(used) <= _IDLE_STEPS:
        client.until(lambda: False, _IDLE_STEP_SECONDS)
        used.append(cpu_seconds(processes))
        if used[-1] <= used[-2]:
            return
    seconds = _IDLE_STEPS * _IDLE_STEP_SECONDS
    if (share := (used[-1] - used[0]) / seconds) >= _BUSY_SHARE:
        message = f"for {seconds:g} s after its last call, the server used {min(share, 1):.0%} of a processor"
        yield BUSY_WHILE_IDLE.finding(message, **client.observer.where)


SESSION_MEMORY_LEAK: Final = Rule(
    "session-memory-leak",
    "warning",
    "The server's memory grows with each session that has been closed",
    group="generate",
    why="Hosts reconnect often, so a deployed server grows until it is killed.",
    fix="When a session ends, take it out of every table, and remove its listeners and timers.",
    needs=("chance",),
)

_SESSIONS_IN_A_BATCH: Final = 20
_BATCHES: Final = 12
# While it warms up, a correct server on either official SDK grows by about 3 kB for each session.
_LEAKED_BYTES: Final = 7000
_HEAP_HEADER: Final = "x-lockstep-heap"
_HEAP_HOOK: Final = Path(__file__).parents[2] / "launch" / "inside" / "heap_hook.cjs"


def with_heap_hook(server: Server) -> Server:
    """Node frees memory only when it must, so its size says little. The hook tells what is really in use."""
    if not server.http:
        return server
    options = {**server.env, **server.http.env}.get("NODE_OPTIONS", "")
    env = {
        **server.http.env,
        "NODE_OPTIONS": f"--require {json.dumps(str(_HEAP_HOOK), ensure_ascii=False)} {options}",
    }
    sandbox = server.sandbox and replace(server.sandbox, read=(*server.sandbox.read, _HEAP_HOOK))
    return replace(server, http=replace(server.http, env=env), sandbox=sandbox)


def check_memory(caller: Caller) -> Iterator[Finding]:
    """Open and close sessions on HTTP until memory stops growing. The first batch only warms the server."""
    sizes: list[int] = []
    with suppress(ServerError, psutil.Error):
        while len(sizes) < _BATCHES:
            for _ in range(_SESSIONS_IN_A_BATCH):
                with caller.connections.another():
                    pass
            sizes.append(_memory(caller))
            if sizes[2:] and sizes[-1] - sizes[-3] < 2 * _SESSIONS_IN_A_BATCH * _LEAKED_BYTES:
                return
        count = _BATCHES // 2 * _SESSIONS_IN_A_BATCH
        kilobytes = (sizes[-1] - sizes[-1 - _BATCHES // 2]) / count / 1000
        message = (
            f"{kilobytes:.0f} kB stayed for each of the last {count} sessions that were opened and closed"
        )
        yield SESSION_MEMORY_LEAK.finding(message, **caller.client().observer.where)


def _memory(caller: Caller) -> int:
    from mcp_lockstep.client.http.http_client import HttpClient

    client = caller.client()
    assert isinstance(client, HttpClient)
    told = client.post(client.message("ping"), {_HEAP_HEADER: "?"}).head.headers.get(_HEAP_HEADER, "")
    return int(told) if told.isdecimal() else sum(own.memory_info().rss for own in processes_of(client)())


def new_children(caller: Caller, known: Collection[psutil.Process] = ()) -> set[psutil.Process]:
    return set(processes_of(caller.client())()).difference(known)


def check_ending(caller: Caller, starters: Mapping[psutil.Process, Played]) -> Iterator[Finding]:
    """Close stdin, as a host does. `starters` holds the call after which each child was first seen."""
    client = caller.client()
    assert isinstance(client.transport, StdioTransport)
    process, seconds = client.transport.process, min(caller.config.limits.shutdown_seconds, client.timeout)

    def left() -> list[psutil.Process]:
        return [child for child in process.family() if child in starters]

    client.transport.close_stdin()
    wait_until(lambda: not left(), seconds)
    for child in left()[:1]:
        call, has_exited = starters[child], process.exit_code is not None
        how = "after the server exited" if has_exited else "after stdin closed, and so does the server"
        with suppress(psutil.Error):
            message = f"the call starts {child.name()}, which still runs {seconds:g} s {how}"
            rule = ORPHANED_PROCESS if has_exited else IGNORES_STDIN_CLOSE
            yield rule.finding(message, witness=call.request.arguments, **call.answer.subject)
        client.close(0)
