"""What each revision lets a server send, as far as a client relies on it.

The official models take half a second to import, so these shapes are our own. A test compares the two.
Members that are not listed are allowed, as the specification allows them.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date
from functools import cache
from typing import Any, Final

from mcp_lockstep.eras import REVISIONS

META: Final = "io.modelcontextprotocol/"
LOG_LEVELS: Final = ("debug", "info", "notice", "warning", "error", "critical", "alert", "emergency")

MemberPath = tuple[str | int, ...]


@dataclass(frozen=True)
class Scalar:
    wanted: str
    holds: Callable[[Any], bool]


@dataclass(frozen=True)
class Object:
    required: Mapping[str, "Shape"] = field(default_factory=dict)
    optional: Mapping[str, "Shape"] = field(default_factory=dict)


@dataclass(frozen=True)
class ListOf:
    item: "Shape"


@dataclass(frozen=True)
class Choice:
    """An object whose own members say which shape it has."""

    choose: Callable[[dict[str, Any]], Object]


Shape = Scalar | Object | ListOf | Choice


def shape_mismatches(shape: Shape, value: Any, place: MemberPath = ()) -> Iterator[tuple[MemberPath, str]]:
    """Each place where a value departs from a shape, and how."""
    if isinstance(shape, Scalar):
        if not shape.holds(value):
            yield place, f"must be {shape.wanted}{_instead(value)}"
    elif isinstance(shape, ListOf):
        if not isinstance(value, list):
            yield place, f"must be a list{_instead(value)}"
            return
        for index, item in enumerate(value):
            yield from shape_mismatches(shape.item, item, (*place, index))
    elif not isinstance(value, dict):
        yield place, f"must be an object{_instead(value)}"
    else:
        members = shape.choose(value) if isinstance(shape, Choice) else shape
        for name, member in (*members.required.items(), *members.optional.items()):
            if name in value:
                yield from shape_mismatches(member, value[name], (*place, name))
            elif name in members.required:
                yield (*place, name), "is missing"


def _instead(value: Any) -> str:
    return ", not null" if value is None else ""


def _one_of(*words: str) -> Scalar:
    return Scalar(" or ".join(f'"{word}"' for word in words), lambda value: value in words)


def is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _is_integer(value: Any) -> bool:
    return type(value) is int or (type(value) is float and value.is_integer())


def is_timestamp(value: Any) -> bool:
    """The one form of ISO 8601 that the TypeScript client takes for `lastModified`."""
    clock = r"(?:[01]\d|2[0-3]):[0-5]\d"
    form = rf"(\d{{4}})-(\d\d)-(\d\d)T{clock}:[0-5]\d(?:\.\d+)?(?:Z|[+-]{clock})"
    if not (match := isinstance(value, str) and re.fullmatch(form, value, re.ASCII)):
        return False
    try:
        date(int(match[1]) or 400, int(match[2]), int(match[3]))  # Python has no year 0, a leap year.
    except ValueError:
        return False
    return True


_ANY: Final = Scalar("anything", lambda value: True)
_TEXT: Final = Scalar("a string", lambda value: isinstance(value, str))
_FLAG: Final = Scalar("true or false", lambda value: isinstance(value, bool))
_NUMBER: Final = Scalar("a number", is_number)
_INTEGER: Final = Scalar("an integer", _is_integer)
_ID: Final = Scalar("a string or an integer", lambda value: isinstance(value, str) or _is_integer(value))
_OBJECT: Final = Object()
_ROLE: Final = _one_of("user", "assistant")

CACHED: Final = (
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "resources/read",
)
CACHE_HINTS: Final = Object(
    {
        "ttlMs": Scalar("an integer, 0 or more", lambda value: _is_integer(value) and value >= 0),
        "cacheScope": _one_of("public", "private"),
    }
)
REFUSED_REVISION: Final = Object({"data": Object({"supported": ListOf(_TEXT), "requested": _TEXT})})
MISSING_CAPABILITIES: Final = Object({"data": Object({"requiredCapabilities": _OBJECT})})

_ICON: Final = Object(
    {"src": _TEXT}, {"mimeType": _TEXT, "sizes": ListOf(_TEXT), "theme": _one_of("light", "dark")}
)
_DESCRIBED: Final[dict[str, Shape]] = {"title": _TEXT, "description": _TEXT, "icons": ListOf(_ICON)}
_LISTED: Final = {**_DESCRIBED, "_meta": _OBJECT}
_NOTES: Final[dict[str, Shape]] = {
    "audience": ListOf(_ROLE),
    "priority": Scalar("between 0 and 1", lambda value: is_number(value) and 0 <= value <= 1),
}
# In a result's content, the form of the time has a rule of its own.
_ANNOTATED: Final = {"_meta": _OBJECT, "annotations": Object(optional={**_NOTES, "lastModified": _TEXT})}
_TIMESTAMP: Final = Scalar("a time with seconds and an offset, like 2026-01-12T15:00:58Z", is_timestamp)
_READABLE: Final[dict[str, Shape]] = {
    **_LISTED,
    "mimeType": _TEXT,
    "annotations": Object(optional={**_NOTES, "lastModified": _TIMESTAMP}),
}
_IMPLEMENTATION: Final = Object({"name": _TEXT, "version": _TEXT}, {**_DESCRIBED, "websiteUrl": _TEXT})
_RESOURCE: Final = Object({"uri": _TEXT, "name": _TEXT}, {**_READABLE, "size": _INTEGER})
_TEMPLATE: Final = Object({"uriTemplate": _TEXT, "name": _TEXT}, _READABLE)
_ARGUMENT: Final = Object({"name": _TEXT}, {"title": _TEXT, "description": _TEXT, "required": _FLAG})
_PROMPT: Final = Object({"name": _TEXT}, {**_LISTED, "arguments": ListOf(_ARGUMENT)})
_HINTS: Final = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
_CONTENTS: Final = Choice(
    lambda value: Object(
        {"uri": _TEXT, "blob" if "blob" in value and value.get("text") is None else "text": _TEXT},
        {"mimeType": _TEXT, "_meta": _OBJECT},
    )
)
_COMPLETION: Final = Object(
    {
        "values": Scalar(
            "a list of at most 100 strings",
            lambda value: type(value) is list and len(value) <= 100 and all(type(v) is str for v in value),
        )
    },
    {
        "total": Scalar("an integer below 2^53", lambda value: _is_integer(value) and abs(value) < 2**53),
        "hasMore": _FLAG,
    },
)


def _content(revision: str) -> Choice:
    media = Object({"data": _TEXT, "mimeType": _TEXT}, _ANNOTATED)
    kinds = {
        "text": Object({"text": _TEXT}, _ANNOTATED),
        "image": media,
        "resource": Object({"resource": _CONTENTS}, _ANNOTATED),
    }
    if revision >= "2025-03-26":
        kinds["audio"] = media
    if revision >= "2025-06-18":
        kinds["resource_link"] = Object(_RESOURCE.required, {**_RESOURCE.optional, **_ANNOTATED})
    unknown = Object({"type": _one_of(*kinds)})
    return Choice(lambda value: kinds.get(str(value.get("type")), unknown))


def _tool(modern: bool) -> Object:
    schema = Object({"type": _one_of("object")}, {"$schema": _TEXT})
    optional = {
        **_LISTED,
        "annotations": Object(optional={"title": _TEXT, **dict.fromkeys(_HINTS, _FLAG)}),
        "outputSchema": Object(optional={"$schema": _TEXT}) if modern else schema,
    }
    if not modern:
        optional["execution"] = Object(optional={"taskSupport": _one_of("forbidden", "optional", "required")})
    return Object({"name": _TEXT, "inputSchema": schema}, optional)


def _capabilities(modern: bool) -> Object:
    changing = Object(optional={"listChanged": _FLAG})
    named = _each_member(_OBJECT)
    return Object(
        optional={
            "tools": changing,
            "prompts": changing,
            "resources": Object(optional={"listChanged": _FLAG, "subscribe": _FLAG}),
            "logging": _OBJECT,
            "completions": _OBJECT,
            "experimental": named,
            **({"extensions": named} if modern else {"tasks": _OBJECT}),
        }
    )


@cache
def result_shape(method: str, revision: str) -> Object:
    """The shape of a method's result, without `resultType` and the cache hints: they have their own rules."""
    modern = revision in REVISIONS["modern"]
    page = {"nextCursor": _TEXT}
    greeting = {"instructions": _TEXT}
    capabilities = _capabilities(modern)
    shape = {
        "initialize": Object(
            {"protocolVersion": _TEXT, "capabilities": capabilities, "serverInfo": _IMPLEMENTATION}, greeting
        ),
        "server/discover": Object(
            {"supportedVersions": ListOf(_TEXT), "capabilities": capabilities}, greeting
        ),
        "tools/list": Object({"tools": ListOf(_tool(modern))}, page),
        "prompts/list": Object({"prompts": ListOf(_PROMPT)}, page),
        "resources/list": Object({"resources": ListOf(_RESOURCE)}, page),
        "resources/templates/list": Object({"resourceTemplates": ListOf(_TEMPLATE)}, page),
        "tools/call": Object(
            {"content": ListOf(_content(revision))},
            {"isError": _FLAG, "structuredContent": _ANY if modern else _OBJECT},
        ),
        "prompts/get": Object(
            {"messages": ListOf(Object({"role": _ROLE, "content": _content(revision)}))},
            {"description": _TEXT},
        ),
        "resources/read": Object({"contents": ListOf(_CONTENTS)}),
        "completion/complete": Object({"completion": _COMPLETION}),
    }.get("tools/call" if method == "tasks/result" else method, _OBJECT)
    meta = Object(optional={f"{META}serverInfo": _IMPLEMENTATION}) if modern else _OBJECT
    return Object(shape.required, {**shape.optional, "_meta": meta})


def _form_field(revision: str) -> Choice:
    """A form has flat fields only: text, a number, a flag, or a choice among fixed strings."""
    titled = ListOf(Object({"const": _TEXT, "title": _TEXT}))
    texts = ListOf(_TEXT)
    labels = {"title": _TEXT, "description": _TEXT}
    formats = _one_of("email", "uri", "date", "date-time")
    number = Object(optional={**labels, "minimum": _NUMBER, "maximum": _NUMBER, "default": _NUMBER})
    choice = Object(optional={**labels, "default": _TEXT})
    kinds = {
        "string": Object(
            optional={**choice.optional, "minLength": _INTEGER, "maxLength": _INTEGER, "format": formats}
        ),
        "number": number,
        "integer": number,
        "boolean": Object(optional={**labels, "default": _FLAG}),
    }
    if revision >= "2025-11-25":
        options = Choice(
            lambda items: Object(
                {"anyOf": titled} if "anyOf" in items else {"type": _one_of("string"), "enum": texts}
            )
        )
        kinds["array"] = Object(
            {"items": options}, {**labels, "minItems": _INTEGER, "maxItems": _INTEGER, "default": texts}
        )

    def choose(schema: dict[str, Any]) -> Object:
        if schema.get("type") == "string" and schema.keys() & {"enum", "oneOf"}:
            return choice
        return kinds.get(str(schema.get("type")), Object({"type": _one_of(*kinds)}))

    return Choice(choose)


def _each_member(shape: Shape) -> Choice:
    return Choice(lambda value: Object(dict.fromkeys(value, shape)))


@cache
def question_shape(revision: str) -> Choice:
    """The shape of a request that a server makes of its client, on the wire or within a modern result."""
    schema = Object(
        {"type": _one_of("object"), "properties": _each_member(_form_field(revision))},
        {"required": ListOf(_TEXT)},
    )
    form = Object({"message": _TEXT, "requestedSchema": schema}, {"mode": _one_of("form", "url")})
    link = Object(
        {
            "message": _TEXT,
            "url": _TEXT,
            **({"elicitationId": _TEXT} if revision in REVISIONS["legacy"] else {}),
        }
    )
    params: dict[str, Shape] = {
        "elicitation/create": Choice(lambda asked: link if asked.get("mode") == "url" else form),
        "sampling/createMessage": Object(
            {"messages": ListOf(Object({"role": _ROLE, "content": _ANY})), "maxTokens": _INTEGER}
        ),
    }

    def choose(question: dict[str, Any]) -> Object:
        known = params.get(str(question.get("method")))
        return Object({"method": _TEXT, **({"params": known} if known else {})})

    return Choice(choose)


def input_required_shape(revision: str) -> Object:
    return Object(optional={"inputRequests": _each_member(question_shape(revision)), "requestState": _TEXT})


TASK_ENDINGS: Final = ("completed", "failed", "cancelled")
MODERN_TASK: Final = Object(
    {"taskId": _TEXT, "status": _one_of("working", "input_required", *TASK_ENDINGS)},
    {"statusMessage": _TEXT, "pollIntervalMs": _NUMBER},
)


def polled_task_shape(status: Any, revision: str) -> Object:
    """The result of a modern `tasks/get`, which holds the question or the outcome of a tool call."""
    by_status: dict[str, Mapping[str, Shape]] = {
        "input_required": {"inputRequests": _each_member(question_shape(revision))},
        "completed": {"result": result_shape("tools/call", revision)},
        "failed": {"error": Object({"code": _INTEGER, "message": _TEXT})},
    }
    return Object({**MODERN_TASK.required, **by_status.get(str(status), {})}, MODERN_TASK.optional)


TASK_STARTED: Final = Object({"task": Object({"taskId": _TEXT, "status": _TEXT})})
NOTIFICATION_PARAMS: Final[dict[str, Object]] = {
    "notifications/message": Object({"level": _one_of(*LOG_LEVELS), "data": _ANY}, {"logger": _TEXT}),
    "notifications/progress": Object(
        {"progressToken": _ID, "progress": _NUMBER}, {"total": _NUMBER, "message": _TEXT}
    ),
    "notifications/cancelled": Object(optional={"requestId": _ID, "reason": _TEXT}),
    "notifications/resources/updated": Object({"uri": _TEXT}),
    "notifications/subscriptions/acknowledged": Object({"notifications": _OBJECT}),
}
