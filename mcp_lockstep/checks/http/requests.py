"""Probes of methods, media types and statuses."""

from typing import Final

from mcp_lockstep.checks.http.probing import HttpSubject, Trial, on_http
from mcp_lockstep.rules import http as rules
from mcp_lockstep.wire.client import encode
from mcp_lockstep.wire.http.fetch import Fetch
from mcp_lockstep.wire.http.headers import JSON, STREAM
from mcp_lockstep.wire.reply import INVALID_PARAMS, METHOD_NOT_FOUND
from mcp_lockstep.wire.shapes import META

# Some servers hold back the head of a stream until its first event, which is no fault.
STREAM_HEAD_SECONDS: Final = 2
_MALFORMED: Final = {
    "a body that is not JSON": b'{"jsonrpc": "2.0", "method": ',
    "an empty body": b"",
    "a body that is no object": b"42",
    "an object that is no message": b'{"jsonrpc": "2.0"}',
}


@on_http
def notification(subject: HttpSubject) -> None:
    """The observer judges the answers that end. This is for one that does not come, or is a stream."""
    if subject.has(rules.NOTIFICATION):
        return
    message = {"jsonrpc": "2.0", "method": "notifications/lockstep/no-such-notification"}
    headers = subject.client.transport.headers(message)
    trial = subject.send("a notification", "POST", headers, encode(message), head_only=True)
    if trial.response.status != 202 and trial.response.status < 400:
        subject.fault(rules.NOTIFICATION, trial, "an empty 202")


@on_http
def get_stream(subject: HttpSubject) -> None:
    client = subject.client
    if client.era != "legacy":
        return
    client.transport.flush()
    seconds = min(client.timeout, STREAM_HEAD_SECONDS)
    with Fetch(client.endpoint, "GET", client.transport.headers(), None, timeout=seconds) as stream:
        head = stream.head().head
        if head.ok and head.content_type == STREAM:
            for _ in range(2):  # The second gives a copy of the first answer time to arrive.
                subject.barrier("a request beside an open GET")
            if stream.so_far.event == b"message":
                message = "the response to a POST was also sent on the stream of a GET"
                client.observer.add(rules.GET.finding(message, evidence=stream.so_far.evidence))
        elif head.status not in (0, 405, 429):
            subject.fault(rules.GET, Trial("GET", stream.response()), "an event stream or 405")


@on_http
def methods(subject: HttpSubject) -> None:
    client, message = subject.client, subject.usual()
    for method in ("GET", "DELETE") if subject.only_modern else ():
        trial = subject.send(method, method, client.transport.headers(), head_only=True)
        if trial.response.status != 405:
            subject.fault(rules.METHOD, trial, "405")
    trial = subject.send("PUT", "PUT", client.transport.headers(message), encode(message))
    if trial.response.served or _failed(trial):
        subject.fault(rules.METHOD, trial, "405")


@on_http
def media_types(subject: HttpSubject) -> None:
    for name, value in (("Content-Type", f"{JSON}; charset=utf-8"), ("Accept", f"{STREAM},{JSON}")):
        if not (trial := subject.post(f"`{name}: {value}`", {name: value})).response.served:
            subject.fault(rules.HEADER_REFUSED, trial)
    for name, value in (("Content-Type", "text/plain"), ("Accept", "text/html")):
        trial = subject.post(f"`{name}: {value}`", {name: value})
        if _failed(trial):
            subject.fault(rules.BAD_REQUEST, trial, "a 4xx")
        elif trial.response.served and name == "Content-Type":
            subject.fault(rules.MEDIA_TYPE, trial, "415")


@on_http
def malformed_bodies(subject: HttpSubject) -> None:
    headers = subject.client.transport.headers(subject.usual())
    for what, body in _MALFORMED.items():
        if _failed(trial := subject.send(what, "POST", headers, body)):
            subject.fault(rules.BAD_REQUEST, trial, "400")
            return


@on_http
def modern_statuses(subject: HttpSubject) -> None:
    """Whether the codes are right is for the probes of every transport to say."""
    if subject.client.era != "modern":
        return
    trial = subject.post("an unknown method", {}, subject.client.message("lockstep/no-such-method"))
    if trial.response.code == METHOD_NOT_FOUND and trial.response.status != 404:
        subject.fault(rules.STATUS, trial, "404")
    message = subject.usual()
    del message["params"]["_meta"][f"{META}clientCapabilities"]
    trial = subject.post("a request without clientCapabilities", {}, message)
    if trial.response.code == INVALID_PARAMS and trial.response.status != 400:
        subject.fault(rules.STATUS, trial, "400")


@on_http
def stream_end(subject: HttpSubject) -> None:
    client = subject.client
    request = client.send(subject.usual())
    reply = subject.expect(subject.harmless, request)
    if reply.head and reply.head.content_type == STREAM and not reply.silence:
        subject.settle(subject.harmless, lambda: not client.transport.carries(request.id))
        if client.transport.carries(request.id):
            subject.report(rules.STREAM_OPEN, f"the stream of {subject.harmless} is open after its response")


def _failed(trial: Trial) -> bool:
    # 501 is how HTTP itself refuses a method.
    return not trial.response.status or (trial.response.status >= 500 and trial.response.status != 501)


PROBES: Final = (
    notification,
    get_stream,
    methods,
    media_types,
    modern_statuses,
    stream_end,
    malformed_bodies,
)
