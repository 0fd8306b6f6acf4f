"""On SIGTERM, calls in flight finish before the process exits."""

import asyncio
import os
import shutil
import signal
import threading
from contextlib import suppress
from typing import Any, BinaryIO

from mcp.server import MCPServer
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext

from .log import log

# Longer than any call's deadline, and shorter than the 30 s after which Kubernetes kills.
DRAIN_SECONDS = 25


def exit_if_draining_takes_too_long() -> None:
    log("draining")
    timer = threading.Timer(DRAIN_SECONDS, os._exit, [1])
    timer.daemon = True
    timer.start()


def drain_stdio_on_sigterm(server: MCPServer) -> None:
    """The SDK stops in good order only when stdin ends. So relay stdin, and end it once no call is left."""
    stdin = _relay_stdin()
    calls: set[asyncio.Task[Any]] = set()
    draining = False

    def stop_if_drained() -> None:
        if draining and all(call.done() for call in calls):
            stdin.close()

    def forget(call: asyncio.Task[Any]) -> None:
        calls.discard(call)
        stop_if_drained()

    async def track(ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        # The task, and not just the handler: it also sends the reply.
        if ctx.method != "subscriptions/listen" and (call := asyncio.current_task()):
            calls.add(call)
            call.add_done_callback(forget)
        return await call_next(ctx)

    def drain(*_: object) -> None:
        nonlocal draining
        draining = True
        exit_if_draining_takes_too_long()
        stop_if_drained()

    server.middleware.append(track)
    signal.signal(signal.SIGTERM, drain)


def _relay_stdin() -> BinaryIO:
    """Put a pipe in stdin's place, and return the end that feeds it."""
    source = os.fdopen(os.dup(0), "rb", buffering=0)
    reader, writer = os.pipe()
    os.dup2(reader, 0)
    os.close(reader)
    sink = os.fdopen(writer, "wb", buffering=0)

    def relay() -> None:
        with sink, suppress(OSError, ValueError):
            shutil.copyfileobj(source, sink)

    threading.Thread(target=relay, daemon=True).start()
    return sink
