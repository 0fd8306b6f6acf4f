"""Probes that only stdio has: how bytes are cut into messages, and how the process ends."""

import contextlib
import time
from dataclasses import replace
from typing import Final

import psutil

from mcp_lockstep.checks.wire.hosts import SECOND_COPY_FAILS
from mcp_lockstep.checks.wire.jsonrpc import NON_ASCII, UTF8_MISHANDLED
from mcp_lockstep.checks.wire.probing import ProbeContext, Turn, probe
from mcp_lockstep.client.client import encode
from mcp_lockstep.client.transport import StdioTransport
from mcp_lockstep.driver.connections import start
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.launch.endpoint import listeners
from mcp_lockstep.rules import SPEC, Rule

_PAUSE_SECONDS: Final = 0.03
_LONG_BYTES: Final = 80 << 10
_MALFORMED: Final = {
    "a line that is not JSON": b'{"jsonrpc": "2.0", "method": ',
    "an empty line": b"",
    "a line of JSON that is no object": b"42",
    "an object that is no message": b'{"jsonrpc": "2.0"}',
}


def _pipes(context: ProbeContext) -> StdioTransport:
    assert isinstance(context.client.transport, StdioTransport)
    return context.client.transport


FRAMING: Final = Rule(
    "framing",
    "error",
    "The server takes each read from stdin for one message",
    group="wire",
    why="A pipe splits and joins writes as it likes, so such a server loses requests that are large or that "
    "follow each other closely.",
    fix="Collect bytes until a newline, decode them only then, and handle every line that a read brings.",
    source=f"{SPEC}/basic/transports/stdio",
)


@probe(transport="stdio")
def split_message(context: ProbeContext) -> None:
    stdio = _pipes(context)
    client = context.client
    text = "text" if context.has(UTF8_MISHANDLED) else NON_ASCII
    message = client.message(context.harmless, {"_meta": {"lockstep/text": text}})
    line = encode(message) + b"\n"
    middle = line.index(b"lockstep/text") + len(b'lockstep/text":"') + 1  # Within the first character.
    request = client.expect(message)
    # A server that answers each half with a parse error is reported once, here.
    client.observer.ledger.provoked = True
    stdio.write(line[:middle])
    time.sleep(_PAUSE_SECONDS)
    stdio.write(line[middle:])
    context.expect("a request that arrived in two pieces", request, FRAMING)


@probe(transport="stdio")
def joined_messages(context: ProbeContext) -> None:
    stdio = _pipes(context)
    if context.has(FRAMING):
        return
    messages = [context.client.message(context.harmless) for _ in range(3)]
    requests = [context.client.expect(message) for message in messages]
    stdio.write(b"".join(encode(message) + b"\n" for message in messages))
    for request in requests:
        if context.expect("one of three requests that arrived together", request, FRAMING).silence:
            return


LONG_REQUEST_LOST: Final = Rule(
    "long-request-lost",
    "warning",
    "A request of over 64 KiB ends the server, or gets no answer",
    group="wire",
    why="Models put whole files into arguments. The line readers of Go and of asyncio stop at 64 KiB.",
    fix="Raise the reader's limit to several MiB, and answer what is still too long with an error.",
    source="https://github.com/lilhammerfun/clumsies/pull/100",
)


@probe(transport="stdio", turn=Turn.LATE)
def long_request(context: ProbeContext) -> None:
    if not context.has(FRAMING):
        message = context.client.message(context.harmless, {"_meta": {"lockstep/text": "x" * _LONG_BYTES}})
        request = context.client.send(message)
        context.expect(f"a request of {_LONG_BYTES >> 10} KiB", request, LONG_REQUEST_LOST)


MALFORMED_LINE_FATAL: Final = Rule(
    "malformed-line-fatal",
    "warning",
    "One malformed line ends the server or its answers",
    group="wire",
    why="A single bad write from a client or a proxy then costs the whole session.",
    fix="Skip the line or answer it with -32700, and read on.",
    source=f"{SPEC}/basic/transports/stdio",
)


@probe("second", transport="stdio")
def malformed_lines(context: ProbeContext) -> None:
    """The server may ignore a malformed line, or answer it with an error without an id."""
    stdio = _pipes(context)
    context.client.observer.ledger.provoked = True
    for what, line in _MALFORMED.items():
        stdio.write(line + b"\n")
        context.barrier(what, MALFORMED_LINE_FATAL)


_NO_FIRST_COPY: Final = "the first copy did not answer"
# Once a first copy has answered the message in $0, a second one gets the shell's own pipes.
_TWO_COPIES: Final = f"""exec 3<&0 4>&1
(printf '%s\\n' "$0"; exec sleep 3600) | "$@" 2>/dev/null | (
  if read -r answer; then "$@" <&3 >&4; else echo {_NO_FIRST_COPY} >&2; fi; kill 0
)"""


@probe(transport="stdio")
def two_copies_in_one_sandbox(context: ProbeContext) -> None:
    """Sandboxes share no files or ports, so two copies of a server clash only if they start in one."""
    client, process = context.client, _pipes(context).process
    sandbox = process.sandbox
    if not (sandbox and (sandbox.layer.written() or (sandbox.network and listeners(process)))):
        return
    opening = encode(client.opening()).decode()
    both = replace(client.server, command=("sh", "-c", _TWO_COPIES, opening, *client.server.command))
    with start(both, client.era, timeout=2 * client.timeout, grace=0) as second:
        reply = second.wait(second.send(second.opening()))
    if reply.closed and _NO_FIRST_COPY not in second.stderr():
        message = "the server exited when it was started beside a running copy of it"
        client.observer.add(
            SECOND_COPY_FAILS.finding(message, evidence=stderr_tail(second.stderr()).strip() or None)
        )


IGNORES_STDIN_CLOSE: Final = Rule(
    "ignores-stdin-close",
    "warning",
    "The server keeps running after its stdin closes",
    group="wire",
    why="Closing stdin is the only portable way to stop a server, and the only sign of a host that crashed. "
    "Servers that ignore it pile up on the user's machine.",
    fix="Exit at the end of stdin, and close the timers, watchers and sockets that keep the process alive.",
    source=f"{SPEC}/basic/transports/stdio#shutdown",
)
ORPHANED_PROCESS: Final = Rule(
    "orphaned-process",
    "warning",
    "A child of the server outlives it",
    group="wire",
    why="A host stops only the process that it started. The children pile up, one set for each session.",
    fix="Stop and await child processes before exiting.",
    source=f"{SPEC}/basic/transports/stdio#shutdown",
)


@probe(transport="stdio", turn=Turn.LAST)
def stdin_close(context: ProbeContext) -> None:
    stdio = _pipes(context)
    stdio.close_stdin()
    if not context.within_budget(lambda: stdio.process.exit_code is not None):
        context.report(IGNORES_STDIN_CLOSE, f"still running {context.budget:g} s after its stdin closed")
    elif not context.within_budget(lambda: not stdio.process.family()):
        names = set()
        for orphan in stdio.process.family():
            with contextlib.suppress(psutil.Error):
                names.add(orphan.name())
        if names:
            message = f"{', '.join(sorted(names))} still running {context.budget:g} s after the server exited"
            context.report(ORPHANED_PROCESS, message)


IGNORES_SIGTERM: Final = Rule(
    "ignores-sigterm",
    "warning",
    "The server keeps running after SIGTERM",
    group="wire",
    why="Hosts and supervisors follow it with SIGKILL, which leaves no time to finish a write.",
    fix="Exit at the end of the handler for SIGTERM, within `limits.shutdown_seconds`.",
    source=f"{SPEC}/basic/transports/stdio#shutdown",
)


@probe("second", transport="stdio", turn=Turn.LAST)
def sigterm(context: ProbeContext) -> None:
    stdio = _pipes(context)
    stdio.process.terminate()
    if not context.within_budget(lambda: stdio.process.exit_code is not None):
        context.report(IGNORES_SIGTERM, f"still running {context.budget:g} s after SIGTERM")
