"""Probes of how a server opens a connection, and of how it treats the era that it does not speak."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep.checks.probing import Broken, Subject
from mcp_lockstep.eras import REVISIONS
from mcp_lockstep.findings import Finding, Rule
from mcp_lockstep.rules import eras as rules
from mcp_lockstep.snapshot import Survey
from mcp_lockstep.wire.excerpts import excerpt, stderr_tail
from mcp_lockstep.wire.reply import HEADER_MISMATCH, INVALID_PARAMS, UNSUPPORTED_REVISION, Reply
from mcp_lockstep.wire.shapes import META, REFUSED_REVISION, misfits

_FUTURE: Final = "2099-01-01"


def legacy_opening(subject: Subject, *, newest: str) -> None:
    """On a process that has been sent nothing. It leaves the connection ready, or raises Broken."""
    client, what = subject.client, f"initialize with the unknown revision {_FUTURE}"
    reply = client.wait(client.send(client.opening(revision=_FUTURE)))
    if reply.silence or reply.denied:
        raise subject.broken(what, reply, rules.NEGOTIATION)
    chosen = (reply.result or {}).get("protocolVersion")
    if reply.result is not None and chosen not in REVISIONS["legacy"]:
        subject.report(rules.NEGOTIATION, f"on {what} the server chose {excerpt(chosen, 40)}", reply)
    elif reply.result is not None and str(chosen) < newest:
        subject.report(rules.OLD_COUNTER_OFFER, f"on {what} the server chose {chosen}, not {newest}", reply)
    # The specification's own example refuses with a list of revisions, so that passes too.
    elif reply.result is None and not _names_a_revision(reply):
        subject.report(rules.NEGOTIATION, f"on {what} the server {reply.describe()}, and named none", reply)
    if reply.result is None or client.accept(reply):
        raise Broken


def modern_opening(subject: Subject) -> None:
    """On a process that has been sent nothing. It leaves the connection ready, or raises Broken."""
    client = subject.client
    method = next((kind.method for kind, each in subject.listings.items() if each.pages), subject.harmless)
    _refusals(subject, method, rules.NEGOTIATION, rules.METADATA_UNCHECKED)
    if subject.only_modern:  # To a server of both eras, this is a legacy request.
        reply = _without(subject, method, "protocolVersion")
        _expect_refusal(subject, f"{method} without a protocolVersion", reply, rules.METADATA_UNCHECKED)
    what = f"{method} before server/discover"
    if (reply := subject.ask(what, method)).error is not None:
        subject.report(rules.STATEFUL, f"on {what} the server {reply.describe()}", reply)
    if client.accept(subject.ask("server/discover", "server/discover")):
        raise Broken
    if not subject.has(rules.NEGOTIATION) and not subject.has(rules.METADATA_UNCHECKED):
        _refusals(subject, method, rules.FIRST_REQUEST_ONLY, rules.FIRST_REQUEST_ONLY)


def _refusals(subject: Subject, method: str, revision_rule: Rule, metadata_rule: Rule) -> None:
    when = "a later " if revision_rule is rules.FIRST_REQUEST_ONLY else ""
    what = f"{when}{method} with the unknown revision {_FUTURE}"
    reply = subject.ask(what, method, {"_meta": {f"{META}protocolVersion": _FUTURE}})
    if reply.code != UNSUPPORTED_REVISION:
        message = f"on {what} the server {reply.describe()}, not with error {UNSUPPORTED_REVISION}"
        subject.report(revision_rule, message, reply)
    elif any(misfits(REFUSED_REVISION, reply.error)) or not _names_a_revision(reply):
        message = f"the refusal of {what} lacks data.supported or data.requested"
        subject.report(revision_rule, message, reply)
    reply = _without(subject, method, "clientCapabilities")
    _expect_refusal(subject, f"{when}{method} without clientCapabilities", reply, metadata_rule)


def _without(subject: Subject, method: str, key: str) -> Reply:
    message = subject.client.message(method)
    del message["params"]["_meta"][META + key]
    if (reply := subject.client.wait(subject.client.send(message))).silence:
        raise subject.broken(f"{method} without {key}", reply)
    return reply


def _expect_refusal(subject: Subject, what: str, reply: Reply, rule: Rule) -> None:
    # Over HTTP a missing revision is also one that differs from the header.
    if reply.code != INVALID_PARAMS and not (reply.head and reply.code == HEADER_MISMATCH):
        subject.report(
            rule, f"on {what} the server {reply.describe()}, not with error {INVALID_PARAMS}", reply
        )


def _names_a_revision(reply: Reply) -> bool:
    return any(date != _FUTURE for date in re.findall(r"20\d\d-\d\d-\d\d", json.dumps(reply.error)))


def check_refusals(survey: Survey) -> Iterator[Finding]:
    """A client of the other era is owed a clear answer, even by a server that does not claim that era."""
    required = {finding.era for finding in survey.unspoken}
    for era, attempt in survey.others.items():
        refusal = attempt.refusal
        if refusal is None or era in required or not survey.snapshots:
            continue
        # It is the era that the server does speak whose users are hurt, and whose run finds this.
        where: dict[str, Any] = {"server": survey.server.name, "era": next(iter(survey.snapshots))}
        where["transport"] = survey.transport
        if era == "modern" and not refusal.alive and not 400 <= refusal.reply.status < 500:
            finding = rules.DISCOVER_FATAL.finding(f"on server/discover the server {refusal.cause}", **where)
            yield replace(finding, evidence=stderr_tail(attempt.stderr).strip() or None)
        elif era == "legacy" and (claimed := _legacy_claims(survey)):
            message = (
                f"server/discover names revision {claimed[0]}, but on initialize the server {refusal.cause}"
            )
            yield rules.ERA_NOT_SPOKEN.finding(message, evidence=refusal.reply.evidence, **where)
        elif era == "legacy" and REVISIONS["modern"][0] not in json.dumps(refusal.reply.error):
            message = f"on initialize the server {refusal.cause}, and named no revision"
            yield rules.UNHELPFUL_REFUSAL.finding(message, evidence=refusal.reply.evidence, **where)


def _legacy_claims(survey: Survey) -> list[str]:
    versions = survey.snapshots["modern"].greeting.get("supportedVersions")
    return [each for each in REVISIONS["legacy"] if isinstance(versions, list) and each in versions]
