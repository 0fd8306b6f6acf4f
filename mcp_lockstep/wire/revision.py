"""Whether a well-formed message is one that the negotiated revision allows at that moment."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.documents import spell
from mcp_lockstep.eras import REVISIONS
from mcp_lockstep.findings import Rule
from mcp_lockstep.rules import eras as era_rules
from mcp_lockstep.rules import messages as rules
from mcp_lockstep.wire import shapes
from mcp_lockstep.wire.excerpts import excerpt
from mcp_lockstep.wire.ledger import Request
from mcp_lockstep.wire.reply import RESOURCE_NOT_FOUND
from mcp_lockstep.wire.shapes import META, misfits

_MULTI_ROUND: Final = ("tools/call", "prompts/get", "resources/read")
_URL_ELICITATION_REQUIRED: Final = -32042
_UNASSIGNED_CODES: Final = range(-32099, -32022)
_LEGACY_CODES: Final = range(-32019, -31999)
_LABEL: Final = r"[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_META_KEY: Final = re.compile(rf"(?:{_LABEL}(?:\.{_LABEL})*/)?(?:[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)?", re.A)
_MOST_MISFITS: Final = 5

# Each notification's capability, the flag within it, and its key in a subscription's filter.
_ANNOUNCEMENTS: Final = {
    "notifications/tools/list_changed": ("tools", "listChanged", "toolsListChanged"),
    "notifications/prompts/list_changed": ("prompts", "listChanged", "promptsListChanged"),
    "notifications/resources/list_changed": ("resources", "listChanged", "resourcesListChanged"),
    "notifications/resources/updated": ("resources", "subscribe", "resourceSubscriptions"),
}
_ACKNOWLEDGED: Final = "notifications/subscriptions/acknowledged"


@dataclass(frozen=True)
class Fault:
    rule: Rule
    message: str
    tool: str | None = None
    path: str | None = None


def result_faults(
    request: Request, result: dict[str, Any], revision: str, capabilities: dict[str, Any]
) -> Iterator[Fault]:
    method, modern = request.method, revision in REVISIONS["modern"]
    if modern and (kind := result.get("resultType", "complete")) != "complete":
        allowed = method in _MULTI_ROUND if kind == "input_required" else capabilities.get("extensions")
        if not allowed or not isinstance(kind, str):
            yield Fault(era_rules.RESULT_TYPE, f"{method} cannot have the resultType {excerpt(kind, 40)}")
        return
    shape = shapes.result_shape(method, revision)
    for (place, how), _ in zip(misfits(shape, result), range(_MOST_MISFITS), strict=False):
        tool = request.params.get("name") if method == "tools/call" else None
        if place[0] == "tools" and len(place) > 2:
            tool = result["tools"][place[1]].get("name")
        path = re.sub(r"\[\d+\]", "[]", spell(place))
        message = f"in the result of {method}, {spell(place)} {how} (revision {revision})"
        yield Fault(rules.INVALID_MESSAGE, message, tool if isinstance(tool, str) else None, path)
    if revision >= "2025-06-18":
        yield from _naming_faults(result)
    if modern:
        if "resultType" not in result:
            yield Fault(era_rules.RESULT_TYPE, f"the result of {method} has no resultType")
        if method in shapes.CACHED and (hints := list(misfits(shapes.CACHE_HINTS, result))):
            faults = " and ".join(f"{spell(place)} {how}" for place, how in hints)
            yield Fault(era_rules.CACHE_HINTS, f"in the result of {method}, {faults}")
        if method == "server/discover" and f"{META}serverInfo" not in _member(result, "_meta"):
            yield Fault(era_rules.SERVER_INFO, f"the result of {method} has no {META}serverInfo in _meta")


def error_faults(request: Request, error: dict[str, Any], revision: str) -> Iterator[Fault]:
    code = error.get("code")
    if revision not in REVISIONS["modern"] or type(code) is not int:
        return
    if code in (RESOURCE_NOT_FOUND, _URL_ELICITATION_REQUIRED) or code in _UNASSIGNED_CODES:
        message = f"{request.method} was refused with {code}, a code that revision {revision} forbids"
        yield Fault(era_rules.RESERVED_CODE, message)
    elif code in _LEGACY_CODES:
        yield Fault(era_rules.LEGACY_CODE, f"{request.method} was refused with {code}")


def request_faults(message: dict[str, Any], revision: str) -> Iterator[Fault]:
    method = excerpt(message["method"], 60)
    if revision in REVISIONS["modern"]:
        yield Fault(rules.UNSOLICITED, f"the server sent the request {method}; {revision} allows it none")
    elif message["method"].startswith(("roots/", "sampling/", "elicitation/", "tasks/")):
        yield Fault(
            rules.UNSOLICITED, f"the server sent {method}, but the client declared no such capability"
        )


def notification_faults(
    message: dict[str, Any], revision: str, capabilities: dict[str, Any] | None, running: Collection[Request]
) -> Iterator[Fault]:
    """`capabilities` is None before the opening; `running` holds the requests not yet answered."""
    method, params = message["method"], _member(message, "params")
    modern = revision in REVISIONS["modern"]
    if method in shapes.NOTIFICATION_PARAMS:
        for place, how in misfits(shapes.NOTIFICATION_PARAMS[method], params):
            yield Fault(rules.INVALID_MESSAGE, f"in {method}, {spell(place)} {how}", path=spell(place))
            return
    if method == "notifications/progress":
        yield from _progress_faults(params, running)
    elif method == "notifications/message":
        if modern:
            yield from _log_faults(params, running)
        elif capabilities is not None and "logging" not in capabilities:
            yield Fault(rules.UNDECLARED_NOTIFICATION, f"{method} was sent without the logging capability")
    elif modern and (method in _ANNOUNCEMENTS or method == _ACKNOWLEDGED):
        yield from _subscription_faults(method, params, running)
    elif modern and method == "notifications/cancelled":
        if not _subscription(params.get("requestId"), running):
            yield Fault(rules.UNSOLICITED, f"{method} names no open subscription")
    elif method in _ANNOUNCEMENTS and capabilities is not None:
        name, flag, _ = _ANNOUNCEMENTS[method]
        if not _member(capabilities, name).get(flag):
            yield Fault(rules.UNDECLARED_NOTIFICATION, f"{method} was sent without declaring {name}.{flag}")


def _progress_faults(params: dict[str, Any], running: Collection[Request]) -> Iterator[Fault]:
    token = params["progressToken"]
    request = next((each for each in running if each.meta.get("progressToken") == token), None)
    if request is None:
        yield Fault(rules.PROGRESS, "progress was reported for a token that no running request gave")
        return
    if request.progress is not None and params["progress"] <= request.progress:
        yield Fault(rules.PROGRESS, f"progress went from {request.progress} to {params['progress']}")
    request.progress = params["progress"]


def _log_faults(params: dict[str, Any], running: Collection[Request]) -> Iterator[Fault]:
    allowing = shapes.LOG_LEVELS[: shapes.LOG_LEVELS.index(params["level"]) + 1]
    if not any(each.meta.get(f"{META}logLevel") in allowing for each in running):
        yield Fault(rules.UNSOLICITED, "a log message was sent at a level that no running request asked for")


def _subscription_faults(
    method: str, params: dict[str, Any], running: Collection[Request]
) -> Iterator[Fault]:
    request = _subscription(_member(params, "_meta").get(f"{META}subscriptionId"), running)
    if request is None:
        yield Fault(era_rules.SUBSCRIPTION, f"{method} does not carry the id of an open subscription")
    elif method == _ACKNOWLEDGED:
        request.acknowledged = True
    elif not request.acknowledged:
        yield Fault(era_rules.SUBSCRIPTION, f"{method} came before the subscription was acknowledged")
    elif not _member(request.params, "notifications").get(_ANNOUNCEMENTS[method][2]):
        yield Fault(era_rules.SUBSCRIPTION, f"{method} was sent to a subscription that did not ask for it")


def _subscription(id: Any, running: Collection[Request]) -> Request | None:
    return next((each for each in running if each.id == id and each.method == "subscriptions/listen"), None)


def _naming_faults(result: dict[str, Any]) -> Iterator[Fault]:
    for key in _member(result, "_meta"):
        if not _META_KEY.fullmatch(key[:500]):
            yield Fault(rules.META_KEY, f"{excerpt(key, 60)} is not a valid _meta key")
    for key in _member(_member(result, "capabilities"), "extensions"):
        if "/" not in key or not _META_KEY.fullmatch(key[:500]):
            yield Fault(
                rules.META_KEY, f"the extension {excerpt(key, 60)} needs a name like com.example/name"
            )


def _member(parent: dict[str, Any], name: str) -> dict[str, Any]:
    """An object's member, or an empty one where a misshapen message has something else."""
    value = parent.get(name)
    return value if isinstance(value, dict) else {}
