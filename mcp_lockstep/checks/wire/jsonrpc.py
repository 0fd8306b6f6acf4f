"""Probes of JSON-RPC itself, over any transport: ids, notifications, unknown methods and text."""

import json
from typing import Final

from mcp_lockstep.checks.wire.capabilities import NO_TOOL
from mcp_lockstep.checks.wire.probing import UNEXPECTED_ERROR_CODE, ProbeContext, Turn, probe
from mcp_lockstep.client.reply import ID_CHANGED, METHOD_NOT_FOUND, Reply
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

# Characters of two, three and four bytes. The first holds a byte that Windows code pages leave undefined.
NON_ASCII: Final = "Ёé✓😀"
_IDS: Final = ("1", "6f1c2a9e-0b7d-4c58-9a3e-5d2f8b7c4e10", 'a "b"', 1_000_042, -7, 2**53 - 1, "", 0)


PING_REFUSED: Final = Rule(
    "ping-refused",
    "error",
    "A legacy server does not answer ping with an empty result",
    group="wire",
    why="Hosts ping to see whether a server is alive, and restart one that seems not to be.",
    fix='Answer ping with "result": {}.',
    source=f"{LEGACY_SPEC}/basic/utilities/ping",
)


@probe(era="legacy")
def ping(context: ProbeContext) -> None:
    client = context.client
    reply = context.expect("ping", client.send(client.message("ping")))
    if reply.error is not None:
        context.report(PING_REFUSED, f"on ping the server {reply.describe()}", reply)
    elif (reply.result or {}).keys() - {"_meta", "resultType"}:
        context.report(PING_REFUSED, "the result of ping is not empty", reply)


ID_REFUSED: Final = Rule(
    "id-refused",
    "error",
    "A request is refused for its id, which is legal",
    group="wire",
    why="An id is any string or integer. The TypeScript SDK starts at 0, and other clients use UUIDs.",
    fix="Treat the id as opaque, and test for its presence rather than its truth.",
    source=f"{SPEC}/basic#requests",
)


@probe()
def ids(context: ProbeContext) -> None:
    client = context.client
    usual = context.ask(context.harmless, context.harmless)
    for id in _IDS:
        what = f"a request with the id {json.dumps(id)}"
        reply = context.expect(what, client.send(client.message(context.harmless, id=id)))
        if reply.error is not None and usual.error is None:
            context.report(ID_REFUSED, f"on {what} the server {reply.describe()}", reply)
        if reply.silence or context.has(ID_CHANGED) or context.has(ID_REFUSED):
            return


UNKNOWN_METHOD_ACCEPTED: Final = Rule(
    "unknown-method-accepted",
    "error",
    "A method that does not exist gets a result",
    group="wire",
    why="Clients learn what a server lacks from the error. A result tells them that the work was done.",
    fix="Answer an unknown method with error -32601.",
    source="https://www.jsonrpc.org/specification#error_object",
)


@probe()
def unknown_method(context: ProbeContext) -> None:
    client = context.client
    reply = context.expect("an unknown method", client.send(client.message("lockstep/no-such-method")))
    if reply.result is not None:
        context.report(UNKNOWN_METHOD_ACCEPTED, "an unknown method was answered with a result", reply)
    elif reply.error is not None and reply.code != METHOD_NOT_FOUND:
        context.report_code(UNEXPECTED_ERROR_CODE, "an unknown method", reply, METHOD_NOT_FOUND)


@probe(turn=Turn.LATE)
def notifications(context: ProbeContext) -> None:
    """The observer reports any later error without an id as a reply to these notifications."""
    context.client.notify("notifications/cancelled", {"requestId": 987_654_321, "reason": "never sent"})
    context.barrier("the cancellation of an unknown request")
    context.client.notify("notifications/lockstep/no-such-notification")
    context.barrier("an unknown notification")


UTF8_MISHANDLED: Final = Rule(
    "utf8-mishandled",
    "error",
    "Raw UTF-8 is not read as its JSON escape is",
    group="wire",
    why="Most clients send text outside ASCII unescaped, so accents and emoji fail or are stored garbled.",
    fix="Decode stdin as UTF-8 rather than by the locale.",
    source=f"{SPEC}/basic/transports",
)


@probe()
def raw_text(context: ProbeContext) -> None:
    """Send one request escaped, then raw. An error that quotes the tool's name also shows garbling."""
    client = context.client
    if context.declares("tools"):
        method, params = "tools/call", {"name": NO_TOOL + NON_ASCII, "arguments": {"text": NON_ASCII}}
    else:
        method, params = context.harmless, {"_meta": {"lockstep/text": NON_ASCII}}
    escaped = client.request(method, params, escaped=True)
    if escaped.silence:
        raise context.broken("a request with text outside ASCII", escaped)
    what = "a request with raw UTF-8"
    raw = context.expect(what, client.send(client.message(method, params)), UTF8_MISHANDLED)
    if not raw.silence and raw.code != escaped.code:
        message = f"on {what} the server {raw.describe()}; with the text escaped it {escaped.describe()}"
        context.report(UTF8_MISHANDLED, message, raw)
    elif not raw.silence and _quotes_text(escaped) and not _quotes_text(raw):
        context.report(UTF8_MISHANDLED, f"{NON_ASCII}, sent as raw UTF-8, came back garbled", raw)


def _quotes_text(reply: Reply) -> bool:
    return NON_ASCII in json.dumps(reply.error or reply.result, ensure_ascii=False)
