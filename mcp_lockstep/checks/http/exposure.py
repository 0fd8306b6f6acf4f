"""Probes of who else can reach the server: web pages, and the network.

A foreign name appears only in a header. Every connection goes to the server's own address.
"""

import ipaddress
from typing import Final
from urllib.parse import urlsplit

from mcp_lockstep.checks.http.probing import HttpSubject, Trial, on_http
from mcp_lockstep.checks.http.requests import STREAM_HEAD_SECONDS
from mcp_lockstep.rules import http as rules
from mcp_lockstep.wire.http.endpoint import origin
from mcp_lockstep.wire.http.launch import listeners

_FOREIGN: Final = "foreign.example"
_ORIGIN: Final = f"https://{_FOREIGN}"
_FIRST_WITH_403: Final = "2025-11-25"


@on_http
def origins(subject: HttpSubject) -> None:
    client = subject.client
    own = urlsplit(client.endpoint.url)
    # The others pass a check that looks only at how an origin begins.
    for each in (_ORIGIN, f"http://localhost.{_FOREIGN}", f"{own.scheme}://{own.hostname}.{_FOREIGN}"):
        if each.count(":") == 1:
            _expect_forbidden(subject, subject.post(f"`Origin: {each}`", {"Origin": each}))
    if client.era == "legacy":
        headers = {**client.transport.headers(), "Origin": _ORIGIN}
        what = f"GET with `Origin: {_ORIGIN}`"
        trial = subject.send(what, "GET", headers, head_only=True, seconds=STREAM_HEAD_SECONDS)
        if trial.response.head.ok and not subject.has(rules.GET):
            subject.fault(rules.ORIGIN, trial, "403")


def _expect_forbidden(subject: HttpSubject, trial: Trial) -> None:
    status = trial.response.status
    # Earlier revisions ask for a refusal, and name no status.
    if status != 403 and not (status >= 400 and subject.client.revision < _FIRST_WITH_403):
        subject.fault(rules.ORIGIN, trial, "403")


@on_http
def host(subject: HttpSubject) -> None:
    endpoint = subject.client.endpoint
    if endpoint.loopback:
        name = f"{_FOREIGN}:{origin(endpoint.url)[2]}"
        if (trial := subject.post(f"`Host: {_FOREIGN}`", {"Host": name})).response.served:
            subject.fault(rules.HOST, trial)


@on_http
def cors(subject: HttpSubject) -> None:
    endpoint = subject.client.endpoint
    # A browser sends no credentials with a preflight.
    asked = {
        **dict.fromkeys(endpoint.headers),
        "Origin": _ORIGIN,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "content-type",
    }
    head = subject.send("a preflight", "OPTIONS", asked, head_only=True).response.head
    allowed = head.headers.get("access-control-allow-origin") if head.ok else None
    if allowed == _ORIGIN and head.headers.get("access-control-allow-credentials") == "true":
        subject.report(rules.CORS, f"a preflight lets {_ORIGIN} send requests with the user's credentials")
    # Where the request itself is refused, the page has nothing to read.
    elif allowed in ("*", _ORIGIN) and endpoint.loopback and subject.has(rules.ORIGIN):
        subject.report(
            rules.CORS, f"a preflight from {_ORIGIN} gets `Access-Control-Allow-Origin: {allowed}`"
        )


@on_http
def binding(subject: HttpSubject) -> None:
    """A server with auth is meant to be reached from elsewhere."""
    endpoint = subject.client.endpoint
    if endpoint.process is None or subject.client.server.auth:
        return
    for address, port in sorted(listeners(endpoint.process)):
        parsed = ipaddress.ip_address(address)
        if (
            port == origin(endpoint.url)[2]
            and not (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback
        ):
            subject.report(rules.BINDING, f"the server listens on {address}, not on loopback alone")


PROBES: Final = (origins, host, cors, binding)
