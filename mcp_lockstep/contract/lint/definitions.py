"""Faults in the fields of tools, prompts, resources and templates."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import Any, Final

import jsonschema_rs

from mcp_lockstep.contract.lint import hosts, validity
from mcp_lockstep.contract.lint.contradictions import contradictions
from mcp_lockstep.contract.lint.validity import (
    LintFault,
    SchemaTree,
    Subschema,
    as_json,
    errors,
    format_validator,
)
from mcp_lockstep.documents import spell
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule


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


DEFINITION_INVALID: Final = Rule(
    "definition-invalid",
    "error",
    "A tool, prompt, resource or template lacks a required field, or has one of the wrong type",
    group="lint",
    why="SDK clients parse a list as a whole, so one malformed entry can cost the user every other.",
    fix="Give the field the type that the specification names. Leave an optional one out, not null.",
    source=f"{SPEC}/schema",
)
NAME_DUPLICATE: Final = Rule(
    "name-duplicate",
    "error",
    "Two tools, two prompts or two arguments of a prompt have the same name",
    group="lint",
    why="The specification only says that tool names SHOULD be unique. This is an error all the same: "
    "a request names what it wants, so one of the two can never be reached, and the Claude API refuses "
    "every request that holds two tools of one name.",
    fix="Rename one of them, or register it only once.",
    source=f"{SPEC}/server/tools#tool-names",
)
URI_INVALID: Final = Rule(
    "uri-invalid",
    "error",
    "A resource's URI or a template's URI template is malformed",
    group="lint",
    why="A client that parses the address refuses the entry, or asks for something else.",
    fix="Start it with a scheme, percent-encode spaces and the like, and write variables as in RFC 6570.",
    source=f"{SPEC}/server/resources",
)
ICON_UNSAFE: Final = Rule(
    "icon-unsafe",
    "warning",
    "An icon's address is neither a web address nor a data URI",
    group="lint",
    why="Clients must reject icons with schemes such as file: and javascript:, so the icon is never shown.",
    fix="Serve the icon over HTTPS, or embed it as a data: URI.",
    source=f"{SPEC}/basic#icons",
)
META_KEY_INVALID: Final = Rule(
    "meta-key-invalid",
    "warning",
    "A key in `_meta` does not have the form that the specification gives",
    group="lint",
    why="A strict client may refuse the key. Some hosts define such keys themselves, so this only warns.",
    fix="Write it as `com.example/name`, with a name that begins and ends with a letter or a digit.",
    source=f"{SPEC}/basic#_meta",
)


def definition_faults(kind: str, definition: Any) -> Iterator[LintFault]:
    malformed = errors(_validator(kind), definition)
    for place, value, cause in malformed:
        message = f"{spell(place)} is {as_json(value)}: {cause}" if place else cause
        yield LintFault(DEFINITION_INVALID, place, message)
    if malformed:
        return
    if kind in _ADDRESSES:
        field, format, wanted = _ADDRESSES[kind]
        if errors(format_validator(format), definition[field]):
            yield LintFault(URI_INVALID, (field,), f"{as_json(definition[field])} is not {wanted}")
    for index, icon in enumerate(definition.get("icons", ())):
        if not icon["src"].lower().startswith(("https://", "http://", "data:")):
            yield LintFault(
                ICON_UNSAFE, ("icons", index, "src"), f"clients reject the icon {as_json(icon['src'])}"
            )
    for key in definition.get("_meta", ()):
        if not _META_KEY.fullmatch(key):
            yield LintFault(META_KEY_INVALID, ("_meta", key), f"{as_json(key)} is not a valid key for _meta")
    if kind == "prompts":
        yield from _repeated_arguments(definition)


def _repeated_arguments(prompt: Any) -> Iterator[LintFault]:
    seen: set[str] = set()
    for index, argument in enumerate(prompt.get("arguments", ())):
        if (name := argument["name"]) in seen:
            yield LintFault(
                NAME_DUPLICATE, ("arguments", index), f"two arguments are named {as_json(name)}", name
            )
        seen.add(name)


@cache
def _validator(kind: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(_SHAPES[kind], mask="the value")


# The flags of England, Scotland and Wales are the only emoji that are spelled with tag characters.
_FLAG_EMOJI: Final = [
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in f"gb{region}\x7f")
    for region in ("eng", "sct", "wls")
]
_NO_WIDTH: Final = "\u200b-\u200f\u2060-\u2064\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef"
# Scripts and emoji need a joiner or a selector here and there. It takes a run of them to carry a message.
_HIDDEN: Final = re.compile(
    f"[\U000e0000-\U000e007f\u202d\u202e]|[{_NO_WIDTH}]{{4}}|\x1b\\[|(?<=[A-Za-z])[{_NO_WIDTH}](?=[A-Za-z])"
)


HIDDEN_CHARACTERS: Final = Rule(
    "hidden-characters",
    "warning",
    "A definition holds characters that are invisible, or that change how its text is shown",
    group="lint",
    why="The user who approves the tool, and whoever reviews the contract, see another text than the model "
    "does. That is how instructions are smuggled in.",
    fix="Remove them. If you did not put them there, find out who did.",
    source="https://github.com/blitzcrieg1/agentmetry/issues/152",
)


def hidden_characters(definition: Any) -> Iterator[LintFault]:
    """A fault for each text that holds a character which a model reads and a person does not see."""
    for pointer, text in strings(definition):
        for flag in () if text.isascii() else _FLAG_EMOJI:
            text = text.replace(flag, "")
        if hidden := _HIDDEN.search(text):
            first = hidden.group()[0]
            named = f"U+{ord(first):04X} {unicodedata.name(first, '')}".strip()
            place = spell(pointer).encode("ascii", "backslashreplace").decode() or "a key"
            yield LintFault(HIDDEN_CHARACTERS, tuple(pointer), f"{place} holds the hidden character {named}")


_NAME: Final = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_HEADER: Final = "x-mcp-header"
_HEADER_NAME: Final = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


TOOL_NAME_INVALID: Final = Rule(
    "tool-name-invalid",
    "error",
    "A tool's name is empty, is longer than 128 characters or holds a special character",
    group="lint",
    why="The specification advises against such names, and the Claude API refuses the whole request that "
    "holds one. Claude Desktop then loads no tool of the server.",
    fix="Use ASCII letters, digits, underscores and hyphens. Put the name for people in `title`.",
    source=f"{SPEC}/server/tools#tool-names",
)


def name_faults(name: str) -> Iterator[LintFault]:
    if _NAME.fullmatch(name):
        yield from hosts.refused_name(name)
    else:
        message = (
            f"the name {as_json(name)} is not 1 to 128 ASCII letters, digits, underscores, hyphens and dots"
        )
        yield LintFault(TOOL_NAME_INVALID, ("name",), message)


DESCRIPTION_MISSING: Final = Rule(
    "description-missing",
    "warning",
    "A tool has no description",
    group="lint",
    why="A model chooses a tool by its description. Without one it guesses from the name.",
    fix="Say what the tool does and when to use it.",
    source=f"{SPEC}/server/tools#tool",
)


def tool_faults(tool: dict[str, Any]) -> Iterator[LintFault]:
    description = tool.get("description", "")
    if isinstance(description, str) and not description.strip():
        yield LintFault(DESCRIPTION_MISSING, ("description",), "the tool has no description")
    for field in ("inputSchema", "outputSchema"):
        if isinstance(tool.get(field), dict):
            for fault in _schema_faults(SchemaTree(tool[field]), field == "inputSchema"):
                yield replace(fault, pointer=(field, *fault.pointer))


SCHEMA_NOT_OBJECT: Final = Rule(
    "schema-not-object",
    "error",
    'An input schema does not say `"type": "object"` at its root',
    group="lint",
    why="Both eras require it, and SDK clients refuse the whole list without it. A schema that holds "
    "only `$schema` usually means that the SDK cannot read the installed version of its schema library.",
    fix='Put `"type": "object"` at the root, and the arguments under `properties`.',
    source="https://github.com/modelcontextprotocol/servers/issues/4661",
)


def _schema_faults(parts: SchemaTree, is_input: bool) -> Iterator[LintFault]:
    root = parts.root
    if is_input and root.schema.get("type") != "object":
        found = f"has the type {as_json(root.schema['type'])}" if "type" in root.schema else "has no type"
        yield root.fault(SCHEMA_NOT_OBJECT, "type", f'{found}, and must have "type": "object"')
    yield from validity.unsupported_dialect(root)
    references = list(validity.broken_references(parts))
    yield from references
    if invalid := list(validity.invalid_keywords(parts)):
        # The other checks rely on each keyword having its proper type.
        yield from (fault for fault in invalid if not (is_input and fault.pointer == ("type",)))
        return
    for part in parts:
        yield from validity.bad_patterns(part)
    if not references:
        yield from contradictions(parts, is_input)
    yield from _modern_only(root, is_input)
    if is_input:
        yield from _header_faults(parts)
        yield from hosts.refused_input(parts)


SCHEMA_MODERN_ONLY: Final = Rule(
    "schema-modern-only",
    "warning",
    "A schema has a shape that only the modern era allows",
    group="lint",
    why="Up to 2025-11-25 an output schema must describe an object, and each top-level property must be a "
    "schema object, not true or false. Legacy clients refuse the whole list otherwise, so this is an error "
    "when a server sends it in the legacy era.",
    fix="Wrap the result in an object, unless your SDK does so for legacy clients. Write `{}` for a property "
    "that takes anything.",
    source=f"{LEGACY_SPEC}/schema#tool",
)


def _modern_only(root: Subschema, is_input: bool) -> Iterator[LintFault]:
    if not is_input and root.schema.get("type") != "object":
        message = 'the schema lacks "type": "object", which legacy clients require'
        yield LintFault(SCHEMA_MODERN_ONLY, ("type",), message)
    for name, schema in root.schema.get("properties", {}).items():
        if isinstance(schema, bool):
            message = f"{name} has the schema {as_json(schema)}, where legacy clients require an object"
            yield LintFault(SCHEMA_MODERN_ONLY, ("properties", name), message, name)


HEADER_ANNOTATION_INVALID: Final = Rule(
    "header-annotation-invalid",
    "error",
    "An `x-mcp-header` annotation breaks the specification's constraints",
    group="lint",
    why="Modern clients on Streamable HTTP must drop the tool from their list.",
    fix="Give each annotation its own header name, on a string, integer or boolean that is reached through "
    "`properties` alone.",
    source=f"{SPEC}/server/tools#x-mcp-header",
)


def _header_faults(parts: SchemaTree) -> Iterator[LintFault]:
    taken: dict[str, Subschema] = {}
    for part in (part for part in parts if _HEADER in part.schema):
        header = part.schema[_HEADER]
        if not isinstance(header, str) or not _HEADER_NAME.fullmatch(header):
            cause = "that is not a header name"
        elif set(part.keywords) != {"properties"}:
            cause = "it is not reached through `properties` alone"
        elif part.schema.get("type") not in ("string", "integer", "boolean"):
            cause = "its type is not string, integer or boolean"
        elif (first := taken.setdefault(header.lower(), part)) is not part:
            cause = f"{first.name} has that header already"
        else:
            continue
        yield part.fault(HEADER_ANNOTATION_INVALID, _HEADER, f"has {_HEADER} {as_json(header)}, but {cause}")
