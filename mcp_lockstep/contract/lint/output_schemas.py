"""Output schemas that an official client cannot compile, which it does before it takes any result."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep.contract.lint.faults import LintFault, as_json
from mcp_lockstep.contract.lint.subschemas import SchemaTree, Subschema
from mcp_lockstep.contract.lint.validity import (
    DIALECT_UNSUPPORTED,
    LONGEST_PATTERN,
    PATTERN_UNPORTABLE,
    REF_REMOTE,
    SCHEMA_INVALID,
    patterns,
    python_error,
)
from mcp_lockstep.rules import SPEC, Rule

# Clients compile an output schema before they take any result. In an input schema these rules only warn.
_FATAL_IN_OUTPUT: Final = (DIALECT_UNSUPPORTED.id, PATTERN_UNPORTABLE.id, REF_REMOTE.id)


OUTPUT_SCHEMA_UNUSABLE: Final = Rule(
    "output-schema-unusable",
    "error",
    "The official Python or TypeScript client cannot compile an output schema",
    group="lint",
    split_from=_FATAL_IN_OUTPUT,
    why="That client then fails every call of the tool, whatever the server answers.",
    fix="Write the schema in 2020-12, with no remote `$ref` and with patterns that both Python and "
    'JavaScript know. Leave `id` out, and in place of `nullable` add "null" to the types.',
    source=f"{SPEC}/server/tools#output-schema",
)


def as_clients_compile(tool: dict[str, Any], faults: Iterable[LintFault]) -> Iterator[LintFault]:
    """A tool's faults, with those that make its output schema unusable raised to errors, and added."""
    faults = list(faults)
    in_output = [fault for fault in faults if fault.pointer[:1] == ("outputSchema",)]
    for fault in faults:
        fatal = fault in in_output and fault.rule.id in _FATAL_IN_OUTPUT
        yield replace(fault, rule=OUTPUT_SCHEMA_UNUSABLE) if fatal else fault
    sound = not any(fault.rule.id in (*_FATAL_IN_OUTPUT, SCHEMA_INVALID.id) for fault in in_output)
    if sound and isinstance(tool.get("outputSchema"), dict):
        for fault in (
            fault for part in SchemaTree(tool["outputSchema"]) for fault in _refused_keywords(part)
        ):
            yield replace(fault, pointer=("outputSchema", *fault.pointer))


def _refused_keywords(part: Subschema) -> Iterator[LintFault]:
    schema, refuses = part.schema, "which the TypeScript client refuses"
    if "id" in schema:
        yield part.fault(OUTPUT_SCHEMA_UNUSABLE, "id", f"has the keyword id, {refuses}")
    if "nullable" in schema and not part.types:
        yield part.fault(OUTPUT_SCHEMA_UNUSABLE, "nullable", f"has nullable without type, {refuses}")
    if schema.get("nullable") is False and "null" in part.types:
        yield part.fault(OUTPUT_SCHEMA_UNUSABLE, "nullable", f"allows null but is not nullable, {refuses}")
    for keyword, pattern in patterns(part):
        if len(pattern) <= LONGEST_PATTERN and python_error(pattern) is not None:
            predicate = f"has the pattern {as_json(pattern)}, which the Python client cannot compile"
            yield part.fault(OUTPUT_SCHEMA_UNUSABLE, keyword, predicate)
        elif escape := _needless_escape(pattern):
            predicate = f"has the needless escape {as_json(escape)} in a pattern, {refuses}"
            yield part.fault(OUTPUT_SCHEMA_UNUSABLE, keyword, predicate)


def _needless_escape(pattern: str) -> str | None:
    """The first escape that JavaScript's Unicode mode refuses, such as a hyphen's outside brackets."""
    in_brackets = False
    for token in re.findall(r"(?s)\\?.", pattern):
        in_brackets = token == "[" or (in_brackets and token != "]")
        allowed = "^$\\.*+?()[]{}|/" + ("-" if in_brackets else "")
        if len(token) == 2 and not token[1].isalnum() and token[1] not in allowed:
            return str(token)
    return None
