"""Probes of JSON-RPC itself, over any transport: ids, notifications, unknown methods and text."""

import json
from typing import Final

from mcp_lockstep.checks.probing import Probe, Subject
from mcp_lockstep.rules import messages as message_rules
from mcp_lockstep.rules import wire as rules
from mcp_lockstep.wire.reply import INVALID_PARAMS, METHOD_NOT_FOUND, Reply

# Two, three and four bytes a character; the first holds a byte that Windows code pages leave undefined.
NON_ASCII: Final = "Ёé✓😀"
_NO_TOOL: Final = "mcp_lockstep_no_such_tool"
_IDS: Final = ("1", "6f1c2a9e-0b7d-4c58-9a3e-5d2f8b7c4e10", 'a "b"', 1_000_042, -7, 2**53 - 1, "", 0)


def ping(subject: Subject) -> None:
    client = subject.client
    if client.era == "legacy":
        reply = subject.expect("ping", client.send(client.message("ping")))
        if reply.error is not None:
            subject.report(rules.PING, f"on ping the server {reply.describe()}", reply)
        elif (reply.result or {}).keys() - {"_meta", "resultType"}:
            subject.report(rules.PING, "the result of ping is not empty", reply)


def ids(subject: Subject) -> None:
    client = subject.client
    usual = subject.ask(subject.harmless, subject.harmless)
    for id in _IDS:
        what = f"a request with the id {json.dumps(id)}"
        reply = subject.expect(what, client.send(client.message(subject.harmless, id=id)))
        if reply.error is not None and usual.error is None:
            subject.report(rules.ID_REFUSED, f"on {what} the server {reply.describe()}", reply)
        if reply.silence or subject.has(message_rules.ID_CHANGED) or subject.has(rules.ID_REFUSED):
            return


def unknown_method(subject: Subject) -> None:
    client = subject.client
    reply = subject.expect("an unknown method", client.send(client.message("lockstep/no-such-method")))
    if reply.result is not None:
        subject.report(rules.UNKNOWN_ACCEPTED, "an unknown method was answered with a result", reply)
    elif reply.error is not None and reply.code != METHOD_NOT_FOUND:
        message = f"on an unknown method the server {reply.describe()}, not with error {METHOD_NOT_FOUND}"
        subject.report(rules.ERROR_CODE, message, reply)


def notifications(subject: Subject) -> None:
    """The observer reports any reply to them."""
    subject.client.notify("notifications/cancelled", {"requestId": 987_654_321, "reason": "never sent"})
    subject.barrier("the cancellation of an unknown request")
    subject.client.notify("notifications/lockstep/no-such-notification")
    subject.barrier("an unknown notification")


def unknown_tool(subject: Subject) -> None:
    if subject.declares("tools"):
        what = "a call to an unknown tool"
        reply = subject.ask(what, "tools/call", {"name": _NO_TOOL, "arguments": {}})
        # Some servers mean the tool by "method not found", so that code does not prove tools/call missing.
        if reply.code != INVALID_PARAMS:
            message = f"on {what} the server {reply.describe()}, not with error {INVALID_PARAMS}"
            subject.report(rules.UNKNOWN_TOOL, message, reply)


def raw_text(subject: Subject) -> None:
    """One request, escaped and then raw. An error that quotes the tool's name also shows garbling."""
    client = subject.client
    if subject.declares("tools"):
        method, params = "tools/call", {"name": _NO_TOOL + NON_ASCII, "arguments": {"text": NON_ASCII}}
    else:
        method, params = subject.harmless, {"_meta": {"lockstep/text": NON_ASCII}}
    escaped = client.request(method, params, escaped=True)
    if escaped.silence:
        raise subject.broken("a request with text outside ASCII", escaped)
    what = "a request with raw UTF-8"
    raw = subject.expect(what, client.send(client.message(method, params)), rules.INPUT_ENCODING)
    if not raw.silence and raw.code != escaped.code:
        message = f"on {what} the server {raw.describe()}; with the text escaped it {escaped.describe()}"
        subject.report(rules.INPUT_ENCODING, message, raw)
    elif not raw.silence and _quotes_text(escaped) and not _quotes_text(raw):
        subject.report(rules.INPUT_ENCODING, f"{NON_ASCII}, sent as raw UTF-8, came back garbled", raw)


def _quotes_text(reply: Reply) -> bool:
    return NON_ASCII in json.dumps(reply.error or reply.result, ensure_ascii=False)


PROBES: Final[tuple[Probe, ...]] = (ping, ids, unknown_tool, raw_text, unknown_method, notifications)
