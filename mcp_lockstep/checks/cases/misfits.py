"""What is wrong with the arguments of a call, before it is sent."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.spelling import likely_meant
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.documents.walk import member
from mcp_lockstep.json_schema.validation import Undecided, violations


def misspelt_arguments(schema: Any, arguments: Mapping[str, Any]) -> Iterator[str]:
    """Each argument that the schema lacks, with the likely name. Most servers would silently ignore it."""
    return _unknown_arguments(schema, arguments, [], schema)


def misfits(schema: Any, arguments: Mapping[str, Any]) -> list[str]:
    try:
        found = violations(schema or {}, dict(arguments))
    except Undecided:
        return []
    return [
        f"the arguments break the input schema{fault.path and f' at {fault.path}'}: {fault.message}"
        for fault in found
    ]


def _unknown_arguments(schema: Any, value: Any, at: Pointer, root: Any) -> Iterator[str]:
    choices = list(_choices(schema, root, 4))
    if isinstance(value, list):
        items = {"anyOf": [choice["items"] for choice in choices if "items" in choice]}
        for index, item in enumerate(value):
            yield from _unknown_arguments(items, item, [*at, index], root)
    if not isinstance(value, Mapping):
        return
    known = {name: below for choice in choices for name, below in member(choice, "properties").items()}
    takes_others = not known or any(
        choice.get("additionalProperties") or "patternProperties" in choice for choice in choices
    )
    absent = [name for name in known if name not in value]
    for name, item in value.items():
        if name in known:
            yield from _unknown_arguments(known[name], item, [*at, name], root)
        elif meant := likely_meant(name, absent):
            yield f"{spell([*at, name])!r}; did you mean {meant!r}?"
        elif not takes_others:
            near = difflib.get_close_matches(name, absent, n=1)
            yield f"{spell([*at, name])!r}; {suggestion(name, near or known)}"


def _choices(schema: Any, root: Any, depth: int) -> Iterator[Mapping[str, Any]]:
    """The schema, and those that it refers to or combines."""
    if not isinstance(schema, dict) or not depth:
        return
    yield schema
    if str(schema.get("$ref")).startswith("#/"):
        target = root
        for key in schema["$ref"].split("/")[1:]:
            target = member(target, key)
        yield from _choices(target, root, depth - 1)
    for keyword in ("allOf", "anyOf", "oneOf"):
        for subschema in schema[keyword] if isinstance(schema.get(keyword), list) else []:
            yield from _choices(subschema, root, depth - 1)
