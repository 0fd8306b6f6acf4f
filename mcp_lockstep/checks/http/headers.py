"""Probes of the headers that mirror a request's body, and of the revision header in the legacy era."""

from typing import Final

from mcp_lockstep.checks.http.probing import HttpSubject, Trial, on_http
from mcp_lockstep.rules import eras as era_rules
from mcp_lockstep.rules import http as rules
from mcp_lockstep.wire.http.headers import METHOD, NAME, REVISION, SESSION, in_base64
from mcp_lockstep.wire.reply import HEADER_MISMATCH, UNSUPPORTED_REVISION

_NO_REVISION: Final = "1999-01-01"
_FIRST_WITH_HEADER: Final = "2025-06-18"
# A server that does not compare goes by the body, so the body must name something that does not exist.
_NAMED: Final = {
    "tools": ("tools/call", "name", "mcp_lockstep_no_such_tool"),
    "prompts": ("prompts/get", "name", "mcp_lockstep_no_such_prompt"),
    "resources": ("resources/read", "uri", "mcp-lockstep://no-such-resource/0"),
}


@on_http
def legacy_revision(subject: HttpSubject) -> None:
    if subject.client.era != "legacy" or subject.client.revision < _FIRST_WITH_HEADER:
        return
    trial = subject.post(f"`{REVISION}: {_NO_REVISION}`", {REVISION: _NO_REVISION})
    if trial.response.status != 400:
        subject.fault(rules.REVISION_UNCHECKED, trial, "400")
    if not (trial := subject.post(f"a request without {REVISION}", {REVISION: None})).response.served:
        subject.fault(rules.REVISION_REQUIRED, trial)


@on_http
def modern_revision(subject: HttpSubject) -> None:
    if subject.client.era != "modern":
        return
    trial = subject.post(f"an {REVISION} that is not the body's", {REVISION: _NO_REVISION})
    if trial.response.code != UNSUPPORTED_REVISION and not subject.has(era_rules.NEGOTIATION):
        expect_mismatch(subject, trial)
    # A server of both eras may take such a request for one of revision 2025-03-26.
    if subject.only_modern:
        expect_mismatch(subject, subject.post(f"a request without {REVISION}", {REVISION: None}))


@on_http
def mirrored(subject: HttpSubject) -> None:
    client = subject.client
    if client.era != "modern":
        return
    expect_mismatch(subject, subject.post(f"a request without {METHOD}", {METHOD: None}))
    expect_mismatch(subject, subject.post(f"an {METHOD} that is not the body's", {METHOD: "tools/list"}))
    for method, key, name in (each for capability, each in _NAMED.items() if subject.declares(capability)):
        message = client.message(method, {key: name})
        expect_mismatch(subject, subject.post(f"{method} without {NAME}", {NAME: None}, message))
        what = f"{method} with an {NAME} that is not the body's"
        expect_mismatch(subject, subject.post(what, {NAME: f"{name}1"}, message))
        trial = subject.post(f"{method} with its {NAME} in Base64", {NAME: in_base64(name)}, message)
        if trial.response.code == HEADER_MISMATCH:
            subject.fault(rules.HEADER_REFUSED, trial)


@on_http
def lower_case(subject: HttpSubject) -> None:
    message = subject.usual()
    headers = {name.lower(): value for name, value in subject.client.transport.headers(message).items()}
    if not (trial := subject.post("header names in lower case", headers, message)).response.served:
        subject.fault(rules.HEADER_REFUSED, trial)


@on_http
def leftovers(subject: HttpSubject) -> None:
    """To a server of both eras these headers still mean something."""
    if subject.only_modern:
        what = f"a request with {SESSION} and Last-Event-ID"
        trial = subject.post(what, {SESSION: "mcp-lockstep-no-such-session", "Last-Event-ID": "1"})
        if not trial.response.served or SESSION.lower() in trial.response.head.headers:
            subject.fault(rules.SESSION_MODERN, trial, "a result that ignores them")


def expect_mismatch(subject: HttpSubject, trial: Trial) -> None:
    response = trial.response
    # A gateway refuses with a bare 400, and the caller's scopes may be looked at before its headers.
    by_gateway = response.status == 400 and response.code is None and not subject.client.endpoint.loopback
    if (
        (response.status, response.code) != (400, HEADER_MISMATCH)
        and not by_gateway
        and response.status != 403
    ):
        subject.fault(rules.HEADER_UNCHECKED, trial, f"400 and error {HEADER_MISMATCH}")


PROBES: Final = (legacy_revision, modern_revision, mirrored, lower_case, leftovers)
