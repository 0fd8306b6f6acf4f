"""Turning one recorded call into the step of a case."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.cases.case_files import cases_from_document
from mcp_lockstep.cases.outcomes import NoAnswer, ProtocolError, fields, judge
from mcp_lockstep.cases.placeholders import fill
from mcp_lockstep.cases.playback import SUBSCRIBE
from mcp_lockstep.cases.questions import Ask
from mcp_lockstep.client.reply import INVALID_PARAMS, RESOURCE_NOT_FOUND
from mcp_lockstep.documents import Document
from mcp_lockstep.documents.walk import member
from mcp_lockstep.errors import InputError
from mcp_lockstep.recording.loosening import Loosener
from mcp_lockstep.recording.traffic import UPDATED, Exchange
from mcp_lockstep.secrets import STAND_IN

# The rest of a result differs between the eras, or is no part of the answer.
_ANSWER: Final = ("structuredContent", "content", "messages", "contents", "completion")
_ASKED: Final = {
    "elicitation": ("message", "url", "requestedSchema"),
    "sampling": ("systemPrompt", "messages", "tools", "includeContext"),
    "roots": (),
}


@dataclass(frozen=True)
class LeftOut(Exception):
    reason: str


def step_for(exchange: Exchange, builder: Loosener) -> dict[str, Any]:
    """A step that loads, and that the recorded answer passes. Raises LeftOut if there is none."""
    outcome = exchange.outcome
    if isinstance(outcome, NoAnswer):
        raise LeftOut(outcome.reason)
    if exchange.method == SUBSCRIBE:
        if isinstance(outcome, ProtocolError):
            raise LeftOut("the subscription was refused, which each era does in its own way")
        return {"subscribe": builder.sent(exchange.target, "uri")}
    call = _call(exchange, builder)
    if exchange.asks:
        call["asks"] = [_ask(ask, builder) for ask in exchange.asks]
    answer = fields(outcome)
    if isinstance(outcome, ProtocolError):
        least: dict[str, Any] = {"error": _code(exchange, outcome.error)}
        words = {"message": outcome.error["message"]} if "message" in outcome.error else {}
        expect = {
            "error": least["error"] | (builder.seen(words, ["error"], capturable=False) if words else {})
        }
    else:
        least = {"isError": answer["isError"]}
        expect = (least if answer["isError"] else {}) | _matchers(answer, builder)
    updates = [{"method": UPDATED, "params": {"uri": builder.sent(uri, "uri")}} for uri in exchange.updated]
    observe = {"observe": {"notifications": {"contains": updates}}} if updates else {}
    capture = {"capture": builder.captures} if builder.captures else {}
    for wanted in (expect or least, least):
        step = {**call, "expect": wanted, **observe, **capture}
        refusal = _refusal(step, builder)
        if not refusal and not judge(_as_recorded(wanted, builder), outcome):
            return step
        builder.notes.add("No matcher could be made of this answer, so only its kind is checked.")
    raise LeftOut(f"a case cannot say it ({refusal or 'its result is unfinished'})")


def _as_recorded(expect: Mapping[str, Any], builder: Loosener) -> Any:
    """The expectation with the values that its placeholders and stand-ins had in the session."""
    names = {stand_in: f"_secret_{number}" for number, stand_in in enumerate(builder.stand_ins)}
    values = {
        **builder.values,
        **{names[stand_in]: secret for stand_in, secret in builder.stand_ins.items()},
    }
    text = re.sub(
        rf"{STAND_IN}-\d+",
        lambda match: f"{{{names[match[0]]}}}" if match[0] in names else match[0],
        json.dumps(expect),
    )
    return fill(json.loads(text), values, expectation=True)


def _call(exchange: Exchange, builder: Loosener) -> dict[str, Any]:
    params = exchange.params
    if exchange.method == "resources/read":
        return {"resource": builder.sent(params.get("uri"), "uri")}
    if exchange.method == "completion/complete":
        kind = "prompt" if "name" in member(params, "ref") else "resource"
        argument = member(params, "argument")
        name = str(argument.get("name"))
        asked = {kind: exchange.target, "argument": name, "value": builder.sent(argument.get("value"), name)}
        call: dict[str, Any] = {"complete": asked}
        arguments = member(params, "context").get("arguments")
    else:
        call = {"tool" if exchange.method == "tools/call" else "prompt": params.get("name")}
        arguments = params.get("arguments")
    return call | ({"arguments": builder.sent(arguments)} if arguments else {})


def _ask(ask: Ask, builder: Loosener) -> dict[str, Any]:
    asked = {key: ask.expect[key] for key in _ASKED[ask.kind] if ask.expect.get(key)}
    if "requestedSchema" in asked:  # Titles and the like differ from one version of an SDK to the next.
        properties = member(member(asked, "requestedSchema"), "properties")
        types = {name: {"type": member(properties, name).get("type")} for name in properties}
        asked["requestedSchema"] = {
            "properties": {name: schema for name, schema in types.items() if schema["type"]}
        }
        if not asked["requestedSchema"]["properties"]:
            del asked["requestedSchema"]
    if asked.get("includeContext") == "none":
        del asked["includeContext"]
    matchers = builder.seen(_without_meta(asked), [], capturable=False) if asked else {}
    return {ask.kind: matchers, "answer": builder.sent(_without_meta(ask.answer))}


def _code(exchange: Exchange, error: Mapping[str, Any]) -> dict[str, Any]:
    code = error.get("code")
    if exchange.method == "resources/read" and code in (RESOURCE_NOT_FOUND, INVALID_PARAMS):
        return {}  # Each era has its own code for a resource that is not there.
    return {"status": error["status"]} if "status" in error else {"code": code}


def _matchers(answer: Mapping[str, Any], builder: Loosener) -> dict[str, Any]:
    parts = {key: answer[key] for key in _ANSWER if answer.get(key) is not None}
    match parts.get("content"):
        case [{"type": "text", "text": str()}]:
            del parts["content"]
            parts["text"] = answer["text"]
    return {
        key: builder.seen(value if key == "structuredContent" else _without_meta(value), [key])
        for key, value in parts.items()
    }


def _without_meta(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_meta, value))
    if isinstance(value, Mapping):
        return {key: _without_meta(child) for key, child in value.items() if key != "_meta"}
    return value


def _refusal(step: Mapping[str, Any], builder: Loosener) -> str | None:
    """Why the case format refuses the step, given an earlier step that captures what it uses."""
    used = {name: "text" for name in builder.values if name != "scratch" and name.isidentifier()}
    steps = [{"tool": "earlier", "capture": used}, step] if used else [step]
    try:
        cases_from_document(Document("", {"steps": steps}, lambda at: 0))
    except InputError as error:
        return str(error).partition("\n")[0].rpartition(": ")[2]
    return None
