"""Probes of legacy sessions, and of whether the server takes a second client at all."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import zip_longest
from typing import Final

from mcp_lockstep.checks.http.probing import HttpSubject, on_http
from mcp_lockstep.checks.probing import Broken, Refused
from mcp_lockstep.rules import http as rules
from mcp_lockstep.wire.excerpts import excerpt
from mcp_lockstep.wire.http.client import attach
from mcp_lockstep.wire.http.headers import SESSION

# Two random ids differ nearly everywhere; two counters or clock readings only at their end.
_DIFFERING_CHARACTERS: Final = 10


@on_http
def sessions(subject: HttpSubject) -> None:
    with another_client(subject) as other:
        first, second = subject.client.transport.session, other.client.transport.session
        if first and second:
            if sum(a != b for a, b in zip_longest(first, second)) < _DIFFERING_CHARACTERS:
                message = f"two sessions got the ids {excerpt(first, 60)} and {excerpt(second, 60)}"
                subject.report(rules.SESSION_WEAK, message)
            if first != second:
                _end(other)
    if first:
        _unknown(subject, first)


@contextmanager
def another_client(subject: HttpSubject) -> Iterator[HttpSubject]:
    """A further connection, whose findings count as the subject's."""
    client = subject.client
    with attach(client.server, client.era, client.endpoint, timeout=client.timeout) as other:
        try:
            reply = other.wait(other.send(other.opening()))
            if reply.denied:
                raise Refused(reply.status)
            if other.accept(reply):
                subject.report(rules.CONCURRENCY, f"to a second client the server {reply.describe()}", reply)
                raise Broken(final="takes no second client")
            yield replace(subject, client=other)
        finally:
            for finding in other.findings:
                client.observer.add(finding)


def _end(subject: HttpSubject) -> None:
    transport = subject.client.transport
    trial = subject.send("the DELETE of a session", "DELETE", transport.headers(), head_only=True)
    if trial.response.head.ok:
        trial = subject.post("a request in a session that it had ended", {})
        transport.session = None
        if trial.response.status != 404:
            subject.fault(rules.SESSION_ENDED, trial, "404")
    elif trial.response.status != 405:
        subject.fault(rules.METHOD, trial, "a 2xx or 405")


def _unknown(subject: HttpSubject, known: str) -> None:
    """A server that gives out ids need not insist on them."""
    trial = subject.post(f"a request without {SESSION}", {SESSION: None})
    if not trial.response.head.ok and trial.response.status != 400:
        subject.fault(rules.SESSION_UNCHECKED, trial, "400")
    # Only for a UUID can the gate make up an id that is well formed and surely nobody's.
    if re.fullmatch(r"[0-9a-f]{32}", known.replace("-", "")) and not subject.has(rules.SESSION_ENDED):
        unknown = str(uuid.uuid4()) if "-" in known else uuid.uuid4().hex
        trial = subject.post(f"a request with an unknown {SESSION}", {SESSION: unknown})
        if not trial.response.head.ok and trial.response.status != 404:
            subject.fault(rules.SESSION_UNCHECKED, trial, "404")


PROBES: Final = (sessions,)
