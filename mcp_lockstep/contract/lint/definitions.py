"""The fields of tools, prompts, resources and templates, as both eras define them."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Final

import jsonschema_rs

from mcp_lockstep.contract.lint.faults import Fault, shown
from mcp_lockstep.contract.lint.validity import errors, format_validator
from mcp_lockstep.documents import spell
from mcp_lockstep.rules import lint as rules


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": list(required), "properties": properties}


def _list(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


_TEXT: Final = {"type": "string"}
_FLAG: Final = {"type": "boolean"}
_NAMED: Final = {"name": _TEXT, "title": _TEXT, "description": _TEXT}
_ICON: Final = _object(
    "src", src=_TEXT, mimeType=_TEXT, sizes=_list(_TEXT), theme={"enum": ["dark", "light"]}
)
_COMMON: Final = {**_NAMED, "icons": _list(_ICON), "_meta": _object()}
_READABLE: Final = {
    **_COMMON,
    "mimeType": _TEXT,
    "annotations": _object(
        audience=_list({"enum": ["assistant", "user"]}),
        priority={"type": "number", "minimum": 0, "maximum": 1},
        lastModified=_TEXT,
    ),
}
_SHAPES: Final = {
    "tools": _object(
        "name",
        "inputSchema",
        **_COMMON,
        inputSchema=_object(),
        outputSchema=_object(),
        annotations=_object(
            title=_TEXT, readOnlyHint=_FLAG, destructiveHint=_FLAG, idempotentHint=_FLAG, openWorldHint=_FLAG
        ),
        execution=_object(taskSupport={"enum": ["forbidden", "optional", "required"]}),
    ),
    "prompts": _object("name", **_COMMON, arguments=_list(_object("name", **_NAMED, required=_FLAG))),
    "resources": _object("name", "uri", **_READABLE, uri=_TEXT, size={"type": "integer"}),
    "resourceTemplates": _object("name", "uriTemplate", **_READABLE, uriTemplate=_TEXT),
}
# An IRI, not a URI: clients take letters beyond ASCII.
_ADDRESSES: Final = {
    "resources": ("uri", "iri", "an absolute URI"),
    "resourceTemplates": ("uriTemplate", "uri-template", "a URI template"),
}

_LABEL: Final = r"[A-Za-z](?:[A-Za-z0-9-]*[A-Za-z0-9])?"
_META_KEY: Final = re.compile(
    rf"(?:{_LABEL}(?:\.{_LABEL})*/)?(?:[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?)?", re.ASCII
)


def definition_faults(kind: str, definition: Any) -> Iterator[Fault]:
    malformed = errors(_validator(kind), definition)
    for place, value, cause in malformed:
        message = f"{spell(place)} is {shown(value)}: {cause}" if place else cause
        yield Fault(rules.DEFINITION_INVALID, place, message)
    if malformed:
        return
    if kind in _ADDRESSES:
        field, format, wanted = _ADDRESSES[kind]
        if errors(format_validator(format), definition[field]):
            yield Fault(rules.URI_INVALID, (field,), f"{shown(definition[field])} is not {wanted}")
    for index, icon in enumerate(definition.get("icons", ())):
        if not icon["src"].lower().startswith(("https://", "http://", "data:")):
            yield Fault(
                rules.ICON_UNSAFE, ("icons", index, "src"), f"clients reject the icon {shown(icon['src'])}"
            )
    for key in definition.get("_meta", ()):
        if not _META_KEY.fullmatch(key):
            yield Fault(rules.META_KEY_INVALID, ("_meta", key), f"{shown(key)} is not a valid key for _meta")
    seen: set[str] = set()
    for index, argument in enumerate(definition.get("arguments", ()) if kind == "prompts" else ()):
        if (name := argument["name"]) in seen:
            yield Fault(
                rules.NAME_DUPLICATE, ("arguments", index), f"two arguments are named {shown(name)}", name
            )
        seen.add(name)


@cache
def _validator(kind: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(_SHAPES[kind], mask="the value")
