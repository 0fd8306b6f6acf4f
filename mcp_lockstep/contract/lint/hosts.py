"""What the specification allows in a tool, but real hosts or the official clients refuse."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep.contract.lint.validity import (
    DEFAULT_DIALECT,
    DIALECT_UNSUPPORTED,
    LONGEST_PATTERN,
    PATTERN_UNPORTABLE,
    REF_REMOTE,
    SCHEMA_INVALID,
    LintFault,
    SchemaTree,
    Subschema,
    as_json,
    dialect_errors,
    patterns,
    python_error,
)
from mcp_lockstep.documents import spell
from mcp_lockstep.rules import SPEC, Rule

_LONGEST_NAME: Final = 58
_ARGUMENT_NAME: Final = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_NOT_AT_THE_ROOT: Final = {
    "anyOf": "Claude and OpenAI refuse",
    "oneOf": "Claude and OpenAI refuse",
    "allOf": "Claude and OpenAI refuse",
    "not": "OpenAI refuses",
    "enum": "OpenAI refuses",
}
# Escapes and character classes are matched too, so that what stands in them is passed over.
_LOOKAROUND: Final = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]?|(\(\?<?[=!])", re.DOTALL)


HOST_TOOL_NAME_DOT: Final = Rule(
    "host-tool-name-dot",
    "warning",
    "A tool's name holds a dot",
    group="lint",
    why="The specification allows dots, but OpenAI's API takes none in a tool's name. Codex shows the model "
    "an underscore instead, so instructions that name the tool no longer match it. A host that passes the "
    "name on has its request refused.",
    fix="Use an underscore.",
    source="https://github.com/openai/codex/blob/main/codex-rs/codex-mcp/src/mcp/mod.rs",
    clients=("OpenAI",),
)
HOST_TOOL_NAME_LONG: Final = Rule(
    "host-tool-name-long",
    "warning",
    "A tool's name is longer than 58 characters",
    group="lint",
    why="Cursor hides a tool once the names of server and tool reach 60 characters together, which such a "
    "name does with any server. The OpenAI API refuses names over 64.",
    fix="Shorten the name, and leave room for the name that users give the server.",
    source="https://github.com/ComposioHQ/composio/issues/2788",
    clients=("Cursor", "OpenAI"),
)


def refused_name(name: str) -> Iterator[LintFault]:
    if "." in name:
        yield LintFault(
            HOST_TOOL_NAME_DOT,
            ("name",),
            "the name holds a dot, which OpenAI's API refuses and Codex rewrites",
        )
    if len(name) > _LONGEST_NAME:
        hosts = "Cursor and OpenAI" if len(name) > 64 else "Cursor"
        yield LintFault(
            HOST_TOOL_NAME_LONG, ("name",), f"the name has {len(name)} characters, too many for {hosts}"
        )


HOST_ARGUMENT_NAME: Final = Rule(
    "host-argument-name",
    "warning",
    "An argument's name is longer than 64 characters or holds a special character",
    group="lint",
    why="The Claude API refuses the whole request that holds the tool.",
    fix="Use 1 to 64 ASCII letters, digits, underscores, dots and hyphens, and translate in the handler.",
    source="https://github.com/anthropics/claude-code/issues/79418",
    clients=("Claude",),
)
HOST_ROOT_COMBINATOR: Final = Rule(
    "host-root-combinator",
    "warning",
    "An input schema has `anyOf`, `oneOf`, `allOf`, `not` or `enum` at its root",
    group="lint",
    why="The Claude API refuses the first three and the OpenAI API all five, so hosts either fail every "
    "request or drop the tool.",
    fix="Move the choice into one argument, split the tool, or check the rule in the handler.",
    source="https://github.com/makenotion/notion-mcp-server/issues/341",
    clients=("Claude", "OpenAI"),
)


def refused_input(parts: SchemaTree) -> Iterator[LintFault]:
    root = parts.root
    for keyword, refusal in _NOT_AT_THE_ROOT.items():
        if keyword in root.schema:
            yield root.fault(HOST_ROOT_COMBINATOR, keyword, f"has {keyword} at its root, which {refusal}")
    for name in root.schema.get("properties", ()):
        if not _ARGUMENT_NAME.fullmatch(name):
            message = f"Claude refuses the argument name {as_json(name)}"
            yield LintFault(HOST_ARGUMENT_NAME, ("properties", name), message, name)
    for part in parts:
        yield from _refused_part(part)


HOST_ARRAY_WITHOUT_ITEMS: Final = Rule(
    "host-array-without-items",
    "warning",
    "An array in an input schema has no `items` schema",
    group="lint",
    why="VS Code fails every chat request while the tool is enabled. `prefixItems` does not satisfy it.",
    fix="Add `items`; `{}` allows anything. For a tuple, bound the length with `maxItems`.",
    source="https://github.com/VictoriaMetrics/mcp-victoriametrics/issues/4",
    clients=("VS Code",),
)
HOST_OLD_DIALECT: Final = Rule(
    "host-old-dialect",
    "warning",
    "An input schema is valid in its own dialect but not as 2020-12",
    group="lint",
    why="The Claude API reads an input schema as 2020-12 whatever `$schema` says, and refuses the request. "
    "A draft-07 tuple is the usual cause.",
    fix="Write the schema in 2020-12, or replace the tuple with an array of fixed length.",
    source="https://github.com/hyperdxio/hyperdx/pull/2925",
    clients=("Claude",),
)
HOST_PATTERN_LOOKAROUND: Final = Rule(
    "host-pattern-lookaround",
    "warning",
    "A pattern in an input schema looks ahead or behind",
    group="lint",
    why="The OpenAI API refuses the whole request. Zod's `z.email()` emits such a pattern.",
    fix="Publish a simpler pattern or only a `format`, and check the rest in the handler.",
    source="https://github.com/SmartBear/smartbear-mcp/issues/491",
    clients=("OpenAI",),
)
HOST_ENUM_EMPTY_STRING: Final = Rule(
    "host-enum-empty-string",
    "warning",
    "An enum in an input schema holds the empty string",
    group="lint",
    why="The Gemini API refuses the whole request.",
    fix="Make the argument optional, or give the empty choice a name.",
    source="https://github.com/sbroenne/mcp-server-excel/issues/607",
    clients=("Gemini",),
)
HOST_PROPERTIES_ON_NON_OBJECT: Final = Rule(
    "host-properties-on-non-object",
    "warning",
    "Part of an input schema has `properties` or `required`, but its type is not object",
    group="lint",
    why="The keywords do nothing there, and the Gemini API refuses the whole request.",
    fix="Remove them, or for an array move them under `items`.",
    source="https://github.com/anomalyco/opencode/issues/11889",
    clients=("Gemini",),
)


def _refused_part(part: Subschema) -> Iterator[LintFault]:
    schema = part.schema
    if "array" in part.types and schema.get("items", False) is False:
        predicate = "is an array without an items schema, which VS Code refuses"
        yield part.fault(HOST_ARRAY_WITHOUT_ITEMS, "type", predicate)
    if "" in schema.get("enum", ()):
        yield part.fault(HOST_ENUM_EMPTY_STRING, "enum", 'has "" in its enum, which Gemini refuses')
    misplaced = [keyword for keyword in ("properties", "required") if schema.get(keyword)]
    if misplaced and part.types and "object" not in part.types:
        predicate = f"is not an object but has {' and '.join(misplaced)}, which Gemini refuses"
        yield part.fault(HOST_PROPERTIES_ON_NON_OBJECT, misplaced[0], predicate)
    for keyword, pattern in patterns(part):
        if any(_LOOKAROUND.findall(pattern)):
            predicate = "has a pattern that looks ahead or behind, which OpenAI refuses"
            yield part.fault(HOST_PATTERN_LOOKAROUND, keyword, predicate)
    if part.dialect != DEFAULT_DIALECT:
        for place, _, _ in dialect_errors(part, DEFAULT_DIALECT):
            message = f"{part.name} writes {spell(place)} as in {part.dialect}, which Claude refuses"
            yield LintFault(HOST_OLD_DIALECT, part.pointer + place, message, part.path)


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
