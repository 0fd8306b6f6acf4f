"""One tool: its name, its description and its two schemas."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep.contract.lint import hosts, validity
from mcp_lockstep.contract.lint.contradictions import contradictions
from mcp_lockstep.contract.lint.subschemas import LintFault, SchemaTree, Subschema, as_json
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

_NAME: Final = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_HEADER: Final = "x-mcp-header"
_HEADER_NAME: Final = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


TOOL_NAME_INVALID: Final = Rule(
    "tool-name-invalid",
    "warning",
    "A tool's name is empty, is longer than 128 characters or holds a special character",
    group="lint",
    why="The specification advises against such names, and hosts rename or drop the tool.",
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
        yield from contradictions(parts)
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
