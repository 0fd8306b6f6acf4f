"""Probes that could harm a server in use: oversized bodies, clients that hang up, and load."""

import re
from contextlib import ExitStack
from typing import Final

from mcp_lockstep.checks.http.probing import HttpSubject, on_http
from mcp_lockstep.checks.http.sessions import another_client
from mcp_lockstep.checks.probing import Broken
from mcp_lockstep.rules import http as rules
from mcp_lockstep.wire.client import encode
from mcp_lockstep.wire.http.endpoint import origin
from mcp_lockstep.wire.http.fetch import Fetch
from mcp_lockstep.wire.http.launch import forsaken
from mcp_lockstep.wire.ledger import Request

_CLIENTS: Final = 4
_REQUESTS_EACH: Final = 5
_NO_TOOL: Final = "mcp_lockstep_no_such_tool_"


@on_http
def overlap(subject: HttpSubject) -> None:
    """The clients use the same ids, as real ones do. An error that quotes a name shows whose it is."""
    with ExitStack() as stack:
        others = [stack.enter_context(another_client(subject)) for _ in range(_CLIENTS)]
        sent = [
            (other, _send(other, f"{_NO_TOOL}{number}"))
            for number, other in enumerate(others * _REQUESTS_EACH)
        ]
        for other, request in sent:
            reply = other.client.wait(request)
            quoted = set(re.findall(rf"{_NO_TOOL}\d+", reply.line.decode(errors="replace")))
            what = f"one of {len(sent)} overlapping requests"
            if quoted - {request.params.get("name")}:
                subject.report(rules.CONCURRENCY, f"{what} got the answer to another", reply)
            # To shed load is no fault, nor is a refusal that a single request would get too.
            elif reply.silence and not (400 <= reply.status < 500 or reply.status == 503):
                subject.report(rules.CONCURRENCY, f"on {what} the server {reply.describe()}", reply)
                raise Broken


def _send(subject: HttpSubject, name: str) -> Request:
    if not subject.declares("tools"):
        return subject.client.send(subject.usual())
    return subject.client.send(subject.client.message("tools/call", {"name": name, "arguments": {}}))


@on_http
def oversized_body(subject: HttpSubject) -> None:
    """To close the connection on it is a refusal too."""
    message = subject.usual({"_meta": {"lockstep/padding": "x" * subject.limits.body_bytes}})
    headers, body = subject.client.transport.headers(message), encode(message)
    chunked = b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    what = f"a body of over {subject.limits.body_bytes:,} bytes"
    for how, more, data in (("", {}, body), (" in chunks", {"Transfer-Encoding": "chunked"}, chunked)):
        trial = subject.send(what + how, "POST", headers | more, data)
        if trial.response.served or trial.response.status == 500:
            subject.fault(rules.BODY_LIMIT, trial, "413")
            break
    subject.barrier(what)


@on_http
def disconnects(subject: HttpSubject) -> None:
    client, endpoint, message = subject.client, subject.client.endpoint, subject.usual()
    headers, body = client.transport.headers(message), encode(message)
    unfinished = headers | {"Content-Length": str(len(body) + 1)}
    for when, sent in (("in the middle of its request", unfinished), ("before its answer", headers)):
        with Fetch(endpoint, "POST", sent, body, timeout=client.timeout) as request:
            request.sent()
        subject.barrier(f"a client that hung up {when}", rules.DISCONNECT)
    # Earlier probes have left the server's streams: that of a GET, or of subscriptions/listen.
    if process := endpoint.process:
        port = origin(endpoint.url)[2]
        if not subject.within_budget(lambda: not forsaken(process, port)):
            subject.report(
                rules.LEAK, f"a connection is still open {subject.budget:g} s after its client left"
            )
    subject.barrier("clients that hung up", rules.DISCONNECT)


PROBES: Final = (overlap, oversized_body, disconnects)
