"""One tool: its name, its description and its two schemas."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep.contract.lint import hosts, validity
from mcp_lockstep.contract.lint.contradictions import contradictions
from mcp_lockstep.contract.lint.faults import Fault, shown
from mcp_lockstep.contract.lint.subschemas import Subschema, Subschemas
from mcp_lockstep.rules import lint as rules

_NAME: Final = re.compile(r"[A-Za-z0-9_.-]{1,128}")
_HEADER: Final = "x-mcp-header"
_HEADER_NAME: Final = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


def name_faults(name: str) -> Iterator[Fault]:
    if _NAME.fullmatch(name):
        yield from hosts.refused_name(name)
    else:
        message = (
            f"the name {shown(name)} is not 1 to 128 ASCII letters, digits, underscores, hyphens and dots"
        )
        yield Fault(rules.TOOL_NAME_INVALID, ("name",), message)


def tool_faults(tool: dict[str, Any]) -> Iterator[Fault]:
    description = tool.get("description", "")
    if isinstance(description, str) and not description.strip():
        yield Fault(rules.DESCRIPTION_MISSING, ("description",), "the tool has no description")
    for field in ("inputSchema", "outputSchema"):
        if isinstance(tool.get(field), dict):
            for fault in _schema_faults(Subschemas(tool[field]), field == "inputSchema"):
                yield replace(fault, pointer=(field, *fault.pointer))


def _schema_faults(parts: Subschemas, is_input: bool) -> Iterator[Fault]:
    root = parts.root
    if is_input and root.schema.get("type") != "object":
        found = f"has the type {shown(root.schema['type'])}" if "type" in root.schema else "has no type"
        yield root.fault(rules.SCHEMA_NOT_OBJECT, "type", f'{found}, and must have "type": "object"')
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


def _modern_only(root: Subschema, is_input: bool) -> Iterator[Fault]:
    if not is_input and root.schema.get("type") != "object":
        message = 'the schema lacks "type": "object", which legacy clients require'
        yield Fault(rules.SCHEMA_MODERN_ONLY, ("type",), message)
    for name, schema in root.schema.get("properties", {}).items():
        if isinstance(schema, bool):
            message = f"{name} has the schema {shown(schema)}, where legacy clients require an object"
            yield Fault(rules.SCHEMA_MODERN_ONLY, ("properties", name), message, name)


def _header_faults(parts: Subschemas) -> Iterator[Fault]:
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
        yield part.fault(
            rules.HEADER_ANNOTATION_INVALID, _HEADER, f"has {_HEADER} {shown(header)}, but {cause}"
        )
