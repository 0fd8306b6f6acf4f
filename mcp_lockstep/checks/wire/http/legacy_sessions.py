"""Probes of legacy sessions, and of whether the server takes a second client at all."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import Final

from mcp_lockstep.checks.wire.http.http_probing import HttpProbeContext
from mcp_lockstep.checks.wire.http.methods import HTTP_METHOD
from mcp_lockstep.checks.wire.probing import ConnectionLost, RequestRefused, Turn, probe
from mcp_lockstep.client.http.headers import SESSION
from mcp_lockstep.client.http.http_client import attach
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.rules import LEGACY_SPEC, Rule

# Two random ids differ nearly everywhere; two counters or clock readings only at their end.
_DIFFERING_CHARACTERS: Final = 10


HTTP_SESSION_WEAK: Final = Rule(
    "http-session-weak",
    "warning",
    "Session ids can be guessed",
    group="http",
    why="Whoever knows the id of a session can act in it, read its streams and end it.",
    fix="Draw each id from a secure source of randomness, as a version 4 UUID does.",
    source=f"{LEGACY_SPEC}/basic/transports#session-management",
)


@probe(transport="http", turn=Turn.LATE)
def sessions(context: HttpProbeContext) -> None:
    with another_client(context) as other:
        first, second = context.client.transport.session, other.client.transport.session
        if first and second:
            if sum(a != b for a, b in zip_longest(first, second)) < _DIFFERING_CHARACTERS:
                message = f"two sessions got the ids {excerpt(first, 60)} and {excerpt(second, 60)}"
                context.report(HTTP_SESSION_WEAK, message)
            if first != second:
                _check_ended_session(other)
    if first:
        _check_unknown_session(context, first)


HTTP_CONCURRENCY: Final = Rule(
    "http-concurrency",
    "error",
    "A second client is refused, or requests that overlap are lost or mixed up",
    group="http",
    needs=("heavy",),
    why="Hosts send requests in parallel, and all clients use the same ids. One may get another's answer.",
    fix="Keep no request's state in a shared object, and share no SDK transport between clients.",
    source=f"{LEGACY_SPEC}/basic/transports#streamable-http",
)


@contextmanager
def another_client(context: HttpProbeContext) -> Iterator[HttpProbeContext]:
    """Connect one more client. Its findings are added to those of the given context."""
    client = context.client
    with attach(client.server, client.era, client.endpoint, timeout=client.timeout) as other:
        try:
            reply = other.wait(other.send(other.opening()))
            if reply.denied:
                raise RequestRefused(reply.status)
            if other.accept(reply):
                context.report(HTTP_CONCURRENCY, f"to a second client the server {reply.describe()}", reply)
                raise ConnectionLost(final="takes no second client")
            yield replace(context, client=other)
        finally:
            for finding in other.findings:
                client.observer.add(finding)


HTTP_SESSION_ENDED: Final = Rule(
    "http-session-ended",
    "error",
    "A request in a session that has ended does not get 404",
    group="http",
    why="Only a 404 tells a client to begin a new session. On anything else it fails until it is restarted.",
    fix="Forget the session on DELETE, and answer an id that is not known with 404 Not Found.",
    source=f"{LEGACY_SPEC}/basic/transports#session-management",
)


def _check_ended_session(context: HttpProbeContext) -> None:
    transport = context.client.transport
    attempt = context.send("the DELETE of a session", "DELETE", transport.headers(), head_only=True)
    if attempt.response.head.ok:
        attempt = context.post("a request in a session that it had ended", {})
        transport.session = None
        if attempt.response.status != 404:
            context.fault(HTTP_SESSION_ENDED, attempt, "404")
    elif attempt.response.status != 405:
        context.fault(HTTP_METHOD, attempt, "a 2xx or 405")


HTTP_SESSION_UNCHECKED: Final = Rule(
    "http-session-unchecked",
    "warning",
    "A missing session id is refused without 400, or an unknown one does not get 404",
    group="http",
    why="After a restart every id is unknown, and only a 404 tells a client to begin a new session.",
    fix="Answer a missing Mcp-Session-Id with 400, and an unknown one with 404.",
    source=f"{LEGACY_SPEC}/basic/transports#session-management",
)


def _check_unknown_session(context: HttpProbeContext, known: str) -> None:
    """A server that gives out session ids need not require them, so only a wrong refusal is reported."""
    attempt = context.post(f"a request without {SESSION}", {SESSION: None})
    if not attempt.response.head.ok and attempt.response.status != 400:
        context.fault(HTTP_SESSION_UNCHECKED, attempt, "400")
    # Only for a UUID can the gate make up an id that is well formed and surely unused.
    if re.fullmatch(r"[0-9a-f]{32}", known.replace("-", "")) and not context.has(HTTP_SESSION_ENDED):
        unknown = str(uuid.uuid4()) if "-" in known else uuid.uuid4().hex
        attempt = context.post(f"a request with an unknown {SESSION}", {SESSION: unknown})
        if not attempt.response.head.ok and attempt.response.status != 404:
            context.fault(HTTP_SESSION_UNCHECKED, attempt, "404")
