"""Probes that only stdio has: how bytes are cut into messages, and how the process ends."""

import contextlib
import time
from collections.abc import Callable
from functools import wraps
from typing import Final

import psutil

from mcp_lockstep.checks.probing import Probe, Subject
from mcp_lockstep.checks.requests import NON_ASCII
from mcp_lockstep.rules import wire as rules
from mcp_lockstep.wire.client import encode
from mcp_lockstep.wire.stdio import StdioTransport

_PAUSE_SECONDS: Final = 0.03
_MALFORMED: Final = {
    "a line that is not JSON": b'{"jsonrpc": "2.0", "method": ',
    "an empty line": b"",
    "a line of JSON that is no object": b"42",
    "an object that is no message": b'{"jsonrpc": "2.0"}',
}


def _on_stdio(probe: Callable[[Subject, StdioTransport], None]) -> Probe:
    @wraps(probe)
    def where_it_applies(subject: Subject) -> None:
        if isinstance(subject.client.transport, StdioTransport):
            probe(subject, subject.client.transport)

    return where_it_applies


@_on_stdio
def split_message(subject: Subject, stdio: StdioTransport) -> None:
    client = subject.client
    text = "text" if subject.has(rules.INPUT_ENCODING) else NON_ASCII
    message = client.message(subject.harmless, {"_meta": {"lockstep/text": text}})
    line = encode(message) + b"\n"
    middle = line.index(b"lockstep/text") + len(b'lockstep/text":"') + 1  # Within the first character.
    request = client.expect(message)
    # A server that answers each half with a parse error is reported once, here.
    client.observer.ledger.provoked = True
    stdio.write(line[:middle])
    time.sleep(_PAUSE_SECONDS)
    stdio.write(line[middle:])
    subject.expect("a request that arrived in two pieces", request, rules.FRAMING)


@_on_stdio
def joined_messages(subject: Subject, stdio: StdioTransport) -> None:
    if subject.has(rules.FRAMING):
        return
    messages = [subject.client.message(subject.harmless) for _ in range(3)]
    requests = [subject.client.expect(message) for message in messages]
    stdio.write(b"".join(encode(message) + b"\n" for message in messages))
    for request in requests:
        if subject.expect("one of three requests that arrived together", request, rules.FRAMING).silence:
            return


@_on_stdio
def malformed_lines(subject: Subject, stdio: StdioTransport) -> None:
    """Silence is fine, and so is an error without an id."""
    subject.client.observer.ledger.provoked = True
    for what, line in _MALFORMED.items():
        stdio.write(line + b"\n")
        subject.barrier(what, rules.MALFORMED_FATAL)


@_on_stdio
def stdin_close(subject: Subject, stdio: StdioTransport) -> None:
    stdio.close_stdin()
    if not subject.within_budget(lambda: stdio.process.exit_code is not None):
        subject.report(rules.IGNORES_EOF, f"still running {subject.budget:g} s after its stdin closed")
    elif not subject.within_budget(lambda: not stdio.process.family()):
        names = set()
        for orphan in stdio.process.family():
            with contextlib.suppress(psutil.Error):
                names.add(orphan.name())
        if names:
            message = f"{', '.join(sorted(names))} still running {subject.budget:g} s after the server exited"
            subject.report(rules.ORPHANS, message)


@_on_stdio
def sigterm(subject: Subject, stdio: StdioTransport) -> None:
    stdio.process.terminate()
    if not subject.within_budget(lambda: stdio.process.exit_code is not None):
        subject.report(rules.IGNORES_SIGTERM, f"still running {subject.budget:g} s after SIGTERM")
