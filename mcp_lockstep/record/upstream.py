"""Recording the upstream: how the server is started for that, and the keys that its exchanges give a step."""

import json
import re
from base64 import b64decode
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep import secrets
from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.cases.portable_regex import escape
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.launch.fakes import names_fake
from mcp_lockstep.launch.fakes.upstream import ReceivedRequest
from mcp_lockstep.launch.sandbox.policy import traces_of
from mcp_lockstep.record.matcher_builder import MatcherBuilder
from mcp_lockstep.record.saving import holds_secret
from mcp_lockstep.record.traffic import RecordedCall, RecordedExchange
from mcp_lockstep.secrets.judge import SCHEME, names_a_secret

_KEPT_HEADERS: Final = re.compile(
    r"link|location|etag|last-modified|retry-after|content-(?:type|range|disposition)"
    r"|.*(?:page|total|(?<!ac)count|cursor).*"
)
_INSTALLERS: Final = re.compile(r"(?:npm|pnpm|yarn|uv|pip|bun)/")


def for_own_calls(server: Server, *, live: bool, recorded: bool) -> Server:
    """The server for the user's own calls. With `{upstream}`, it reaches the real upstream only if `live`."""
    if names_fake(server) and not live:
        return replace(server, sandbox=None)
    return replace(server, calls="live", sandbox=server.sandbox if recorded else None)


def refusal_notes(server: Server) -> list[str]:
    """Call this once the server has ended."""
    addresses = list(traces_of(server).refused)
    advice = "Allow it with --connect HOST:PORT, or record no upstream with --no-sandbox."
    return (
        [f"The recorder could not pass on a connection to {some_of(addresses)}. {advice}"]
        if addresses
        else []
    )


def recorded_exchanges(
    exchanges: Sequence[ReceivedRequest], own: Sequence[ReceivedRequest] = ()
) -> list[RecordedExchange]:
    """The exchanges without any download of the server itself. `own` are those of the call."""
    return [
        RecordedExchange(exchange.request, _as_written(exchange.response), exchange in own)
        for exchange in exchanges
        if not _INSTALLERS.match(exchange.request["headers"].get("user-agent", ""))
    ]


def _as_written(reply: ScriptedReply) -> ScriptedReply:
    body = reply.body
    headers = {name: text for name, text in reply.headers.items() if _KEPT_HEADERS.fullmatch(name)}
    if isinstance(body, bytes):
        with suppress(ValueError, RecursionError):
            body = body.decode()
            if "json" in headers.get("content-type", "") and isinstance(
                data := json.loads(body), dict | list
            ):
                body = data
    if not isinstance(body, str) and headers.get("content-type", "").startswith("application/json"):
        del headers["content-type"]
    return replace(reply, body=body, headers=headers)


def hide_credentials(call: RecordedCall) -> None:
    """Mask each credential that was sent upstream, whatever its source: an answer may repeat it."""
    given = {text for _, text in strings(call.params)}
    for request in (exchange.request for exchange in call.upstream):
        for name, text in (*request["headers"].items(), *request["query"].items()):
            is_long = isinstance(text, str) and len(text) >= secrets.MIN_LENGTH
            if is_long and _is_credential(name) and text not in given:
                secrets.hide(SCHEME.sub("", text, count=1))
                if len(password := _basic_password(text)) >= secrets.MIN_LENGTH:
                    secrets.hide(password)


def _basic_password(header: str) -> str:
    """The password of `Basic ...`, or its user if it has none, since some APIs take their key there."""
    scheme, _, encoded = header.partition(" ")
    with suppress(ValueError):
        user, _, password = b64decode(encoded).decode().partition(":")
        return (password or user) if scheme.lower() == "basic" else ""
    return ""


def upstream_keys(
    exchanges: Sequence[RecordedExchange], builder: MatcherBuilder
) -> tuple[list[Any], list[Any]]:
    """The step's `upstream`, and a matcher for each request that is surely its own.

    The host is in neither, so that they also hold where `{upstream}` takes its place.
    """
    if any(isinstance(exchange.reply.body, bytes) for exchange in exchanges):
        builder.notes.add("The upstream's answer is not text, and was replaced by an empty one.")
    script, requests = [], []
    places = [(exchange.request["method"], exchange.request["path"]) for exchange in exchanges]
    for exchange, place in zip(exchanges, places, strict=True):
        request, reply = _request_matcher(exchange.request, builder), exchange.reply
        told_by = ("method", "path", "query") if places.count(place) > 1 else ("method", "path")
        entry: dict[str, Any] = {"when": {key: request[key] for key in told_by if key in request}}
        entry |= {"status": reply.status} if reply.status != 200 else {}
        headers = {name: text for name, text in reply.headers.items() if re.fullmatch(r"[ -~]*", text)}
        entry |= {"headers": builder.sent(headers)} if headers else {}
        script.append(entry | {"body": "" if isinstance(reply.body, bytes) else builder.sent(reply.body)})
        requests += [request] if exchange.is_own else []
    return script, requests


def _request_matcher(request: Mapping[str, Any], builder: MatcherBuilder) -> dict[str, Any]:
    """Credentials are left out, since the case is to run with a made-up one."""
    path = request["path"]
    segments = ("[^/]+" if holds_secret(part) else escape(part) for part in path.split("/"))
    matcher = {
        "method": request["method"],
        "path": {"regex": f"^{'/'.join(segments)}$"}
        if holds_secret(path)
        else builder.seen(path, ["path"], capturable=False),
    }
    for key in ("query", "form" if "form" in request else "body"):
        part = request[key]
        if isinstance(part, dict):
            part = {
                name: value
                for name, value in part.items()
                if not (_is_credential(name) or (isinstance(value, str) and holds_secret(value)))
            }
        if part:
            matcher[key] = builder.seen(part, [key], capturable=False)
    return matcher


def _is_credential(name: str) -> bool:
    return names_a_secret(name) or name.lower() in ("key", "appid", "sig", "signature")
