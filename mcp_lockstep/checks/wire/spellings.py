"""Requests that the server has served, sent again as real clients spell them."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, Final

from mcp_lockstep.checks.wire.capabilities import plain_prompt, small_resource
from mcp_lockstep.checks.wire.hosts import HOST_CAPABILITIES
from mcp_lockstep.checks.wire.probing import ProbeContext, Turn, probe
from mcp_lockstep.checks.wire.stdio_process import FRAMING
from mcp_lockstep.client.client import Client, encode
from mcp_lockstep.client.reply import Reply
from mcp_lockstep.client.shapes import META
from mcp_lockstep.driver.survey import REQUEST_UNANSWERED
from mcp_lockstep.rules import Rule

_Spelling = tuple[str, dict[str, Any], bytes]
"""How a request is spelt, completing "tools/list …"; its message; and its bytes."""

HOST_METADATA: Final = {"lockstep/session": "5d2f8b7c"}
"""Goose, for one, adds members of its own to the `_meta` of its requests."""

SPELLING_REFUSED: Final = Rule(
    "spelling-refused",
    "error",
    "A request fails in a valid form that real clients send",
    group="wire",
    why="Clients leave out empty `params`, add a progress token or members of their own to `_meta`, and "
    "order and space their JSON as they like. For a list, one refusal costs the user every item.",
    fix="Parse the message as JSON, take missing `params` for empty ones, and allow `_meta` in any request.",
    source="https://github.com/affaan-m/ECC/issues/2810",
)


@probe(turn=Turn.LATE)
def spellings(context: ProbeContext) -> None:
    """A fault in the parser shows on every method, so the probe stops at the first finding."""
    client = context.client
    for method, params in _requests(context):
        for how, message, line in _spellings(client, method, params):
            request = client.expect(message)
            client.transport.send(message, line)
            reply = client.wait(request)
            if reply.result is not None:
                continue
            if reply.closed or reply.denied:
                raise context.broken(f"{method} {how}", reply, SPELLING_REFUSED)
            if context.ask(method, method, params).result is not None:
                _report(context, f"{method} {how}", reply, line)
                return
            break


def _report(context: ProbeContext, what: str, reply: Reply, line: bytes) -> None:
    message = f"on {what} the server {reply.describe()}"
    context.client.observer.add(SPELLING_REFUSED.finding(message, evidence=line.decode(errors="replace")))


def _requests(context: ProbeContext) -> Iterator[tuple[str, dict[str, Any]]]:
    yield from ((kind.method, {}) for kind, listing in context.listings.items() if listing.pages)
    if context.client.era == "legacy" and not context.has(REQUEST_UNANSWERED):  # Ping may be what hung.
        yield "ping", {}
    if prompt := plain_prompt(context):
        yield "prompts/get", {"name": prompt}
    if resource := small_resource(context):
        yield "resources/read", {"uri": resource}


def _spellings(client: Client, method: str, params: Mapping[str, Any]) -> Iterator[_Spelling]:
    def spelt(how: str, more: Mapping[str, Any]) -> _Spelling:
        message = client.message(method, {**params, **more})
        return how, message, encode(message)

    yield spelt("with a progress token in `_meta`", {"_meta": {"progressToken": 0, **HOST_METADATA}})
    if method == "prompts/get":
        yield spelt("with empty `arguments`", {"arguments": {}})
    if client.era == "modern":
        declared = {f"{META}clientCapabilities": HOST_CAPABILITIES}
        if not params:  # A prompt or a resource might answer such a client with a question.
            yield spelt("with a host's capabilities", {"_meta": declared})
    elif not params:
        bare = {key: value for key, value in client.message(method).items() if key != "params"}
        yield "without `params`", bare, encode(bare)
    if method == "tools/list":
        usual = client.message(method)
        reordered = {key: usual[key] for key in ("method", "params", "jsonrpc", "id")}
        yield "with spaces, and its id last", reordered, json.dumps(reordered).encode()


OVERLAPPING_LISTS_FAIL: Final = Rule(
    "overlapping-lists-fail",
    "error",
    "A list fails when it is requested together with the others",
    group="wire",
    why="Hosts ask for tools, prompts and resources at once, right after the handshake.",
    fix="Keep each request's state to itself, and queue requests that cannot run side by side.",
    source="https://github.com/modelcontextprotocol/java-sdk/issues/686",
    needs=("chance",),
)


@probe(turn=Turn.LATE)
def lists_at_once(context: ProbeContext) -> None:
    client = context.client
    methods = [kind.method for kind, listing in context.listings.items() if listing.pages]
    if len(methods) < 2 or context.has(FRAMING):
        return
    for request in [client.send(client.message(method)) for method in methods]:
        what = f"{request.method}, sent together with the other lists,"
        reply = client.wait(request)
        if reply.closed or reply.denied:
            raise context.broken(what, reply, OVERLAPPING_LISTS_FAIL)
        if reply.result is None and reply.status != 503:  # A server may shed load.
            if context.ask(request.method, request.method).result is not None:
                context.report(OVERLAPPING_LISTS_FAIL, f"on {what} the server {reply.describe()}", reply)
            return
