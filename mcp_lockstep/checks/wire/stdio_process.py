"""Probes that only stdio has: how bytes are cut into messages, and how the process ends."""

import contextlib
import time
from dataclasses import replace
from typing import Final

import psutil

from mcp_lockstep.checks.calling.on_stdio import start
from mcp_lockstep.checks.wire.host_limits import SECOND_COPY_FAILS
from mcp_lockstep.checks.wire.jsonrpc import NON_ASCII, UTF8_MISHANDLED
from mcp_lockstep.checks.wire.probing import Subject, Turn, probe
from mcp_lockstep.client.client import encode
from mcp_lockstep.client.stdio import StdioTransport
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.launch.listener import listeners
from mcp_lockstep.rules import SPEC, Rule

_PAUSE_SECONDS: Final = 0.03
_LONG_BYTES: Final = 80 << 10
_MALFORMED: Final = {
    "a line that is not JSON": b'{"jsonrpc": "2.0", "method": ',
    "an empty line": b"",
    "a line of JSON that is no object": b"42",
    "an object that is no message": b'{"jsonrpc": "2.0"}',
}


def _pipes(subject: Subject) -> StdioTransport:
    assert isinstance(subject.client.transport, StdioTransport)
    return subject.client.transport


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
def split_message(subject: Subject) -> None:
    stdio = _pipes(subject)
    client = subject.client
    text = "text" if subject.has(UTF8_MISHANDLED) else NON_ASCII
    message = client.message(subject.harmless, {"_meta": {"lockstep/text": text}})
    line = encode(message) + b"\n"
    middle = line.index(b"lockstep/text") + len(b'lockstep/text":"') + 1  # Within the first character.
    request = client.expect(message)
    # A server that answers each half with a parse error is reported once, here.
    client.observer.ledger.provoked = True
    stdio.write(line[:middle])
    time.sleep(_PAUSE_SECONDS)
    stdio.write(line[middle:])
    subject.expect("a request that arrived in two pieces", request, FRAMING)


@probe(transport="stdio")
def joined_messages(subject: Subject) -> None:
    stdio = _pipes(subject)
    if subject.has(FRAMING):
        return
    messages = [subject.client.message(subject.harmless) for _ in range(3)]
    requests = [subject.client.expect(message) for message in messages]
    stdio.write(b"".join(encode(message) + b"\n" for message in messages))
    for request in requests:
        if subject.expect("one of three requests that arrived together", request, FRAMING).silence:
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
def long_request(subject: Subject) -> None:
    if not subject.has(FRAMING):
        message = subject.client.message(subject.harmless, {"_meta": {"lockstep/text": "x" * _LONG_BYTES}})
        request = subject.client.send(message)
        subject.expect(f"a request of {_LONG_BYTES >> 10} KiB", request, LONG_REQUEST_LOST)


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
def malformed_lines(subject: Subject) -> None:
    """Silence is fine, and so is an error without an id."""
    stdio = _pipes(subject)
    subject.client.observer.ledger.provoked = True
    for what, line in _MALFORMED.items():
        stdio.write(line + b"\n")
        subject.barrier(what, MALFORMED_LINE_FATAL)


_NO_FIRST_COPY: Final = "the first copy did not answer"
# Once a first copy has answered the message in $0, a second one gets the shell's own pipes.
_TWO_COPIES: Final = f"""exec 3<&0 4>&1
(printf '%s\\n' "$0"; exec sleep 3600) | "$@" 2>/dev/null | (
  if read -r answer; then "$@" <&3 >&4; else echo {_NO_FIRST_COPY} >&2; fi; kill 0
)"""


@probe(transport="stdio")
def two_copies_in_one_sandbox(subject: Subject) -> None:
    """Outside a sandbox the eras' copies meet. Each sandbox has files and ports of its own."""
    client, process = subject.client, _pipes(subject).process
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
def stdin_close(subject: Subject) -> None:
    stdio = _pipes(subject)
    stdio.close_stdin()
    if not subject.within_budget(lambda: stdio.process.exit_code is not None):
        subject.report(IGNORES_STDIN_CLOSE, f"still running {subject.budget:g} s after its stdin closed")
    elif not subject.within_budget(lambda: not stdio.process.family()):
        names = set()
        for orphan in stdio.process.family():
            with contextlib.suppress(psutil.Error):
                names.add(orphan.name())
        if names:
            message = f"{', '.join(sorted(names))} still running {subject.budget:g} s after the server exited"
            subject.report(ORPHANED_PROCESS, message)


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
def sigterm(subject: Subject) -> None:
    stdio = _pipes(subject)
    stdio.process.terminate()
    if not subject.within_budget(lambda: stdio.process.exit_code is not None):
        subject.report(IGNORES_SIGTERM, f"still running {subject.budget:g} s after SIGTERM")
