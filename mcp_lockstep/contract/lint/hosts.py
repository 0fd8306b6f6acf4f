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
_LONGEST_NAME_IN_APIS: Final = 64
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
    "error",
    "A tool's name holds a dot",
    group="lint",
    why="The specification allows dots, but the APIs of Claude and OpenAI take none in a tool's name. Some "
    "hosts rewrite the name. Claude Desktop does not, so no chat gets any tool of the server.",
    fix="Use an underscore.",
    source="https://github.com/evoila/meho/issues/2745",
    clients=("Claude", "OpenAI"),
)
HOST_TOOL_NAME_LONG: Final = Rule(
    "host-tool-name-long",
    "warning",
    "A tool's name is longer than 58 characters",
    group="lint",
    why="Cursor hides a tool once the names of server and tool reach 60 characters together, which such a "
    "name does with any server.",
    fix="Shorten the name, and leave room for the name that users give the server.",
    source="https://github.com/ComposioHQ/composio/issues/2788",
    clients=("Cursor",),
)
HOST_TOOL_NAME_OVER_LIMIT: Final = Rule(
    "host-tool-name-over-limit",
    "error",
    "A tool's name is longer than 64 characters",
    group="lint",
    split_from=(HOST_TOOL_NAME_LONG.id,),
    why="Claude Desktop, Bedrock and the OpenAI API refuse the whole request that holds the tool.",
    fix=HOST_TOOL_NAME_LONG.fix,
    source="https://github.com/anthropics/claude-code/issues/34960",
    clients=("Claude", "OpenAI"),
)


def refused_name(name: str) -> Iterator[LintFault]:
    if "." in name:
        yield LintFault(HOST_TOOL_NAME_DOT, ("name",), "the name holds a dot, which Claude and OpenAI refuse")
    if len(name) > _LONGEST_NAME:
        rule = HOST_TOOL_NAME_OVER_LIMIT if len(name) > _LONGEST_NAME_IN_APIS else HOST_TOOL_NAME_LONG
        message = f"the name has {len(name)} characters, too many for {' and '.join(rule.clients)}"
        yield LintFault(rule, ("name",), message)


HOST_ARGUMENT_NAME: Final = Rule(
    "host-argument-name",
    "error",
    "An argument's name is longer than 64 characters or holds a special character",
    group="lint",
    why="The Claude API refuses the whole request that holds the tool.",
    fix="Use 1 to 64 ASCII letters, digits, underscores, dots and hyphens, and translate in the handler.",
    source="https://github.com/anthropics/claude-code/issues/79418",
    clients=("Claude",),
)
HOST_ROOT_COMBINATOR: Final = Rule(
    "host-root-combinator",
    "error",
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
    for argument in parts.below(root, "properties"):
        if _is_untyped_structure(parts, argument):
            predicate = "seems to take an object or an array, but has no type, so Claude Code sends text"
            yield argument.fault(HOST_ARGUMENT_UNTYPED, "type", predicate)
    for part in parts:
        yield from _refused_part(part)


HOST_ARGUMENT_UNTYPED: Final = Rule(
    "host-argument-untyped",
    "warning",
    "An argument has no `type`, though its keywords, name or description suggest an object or an array",
    group="lint",
    why="Claude Code sends such an argument as a string that holds JSON, and the tool refuses or stores it.",
    fix='Add `"type": "object"` or `"array"`, or an `anyOf` of the types. `z.any()` and `Any` give none.',
    source="https://github.com/anthropics/claude-code/issues/82652",
    clients=("Claude Code",),
)
_STRUCTURE_KEYWORDS: Final = frozenset(
    {"properties", "additionalProperties", "patternProperties", "required", "minProperties"}
    | {"items", "prefixItems", "minItems", "maxItems", "uniqueItems"}
)
_STRUCTURE_WORDS: Final = re.compile(
    r"(?i)\b(objects?|arrays?|list|dict|dictionary|map|mapping|json|pairs|body|payload|data|param(eter)?s"
    r"|arg(ument)?s|options|config(uration)?|settings|filters?|metadata|properties|fields|attributes|headers"
    r"|variables|items|records?|rows)\b|[{\[]\s*[\"'{]"
)
_TEXT_WORDS: Final = re.compile(r"(?i)\b(json|as an?)[ -](string|text|encoded)|stringified")


def _is_untyped_structure(parts: SchemaTree, argument: Subschema) -> bool:
    """Only a whole argument is turned into text. What lies inside an object keeps its JSON type."""
    described, seen = [argument], {argument.pointer}
    words, shaped = re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", argument.path), False
    for part in described:
        schema, target = part.schema, parts.target(part)
        unknown = "$ref" in schema and target is None
        if unknown or set(part.types) - {"null"} or "enum" in schema or "const" in schema:
            return False
        examples = schema.get("examples")
        shown = [schema.get("default"), *(examples if isinstance(examples, list) else ())]
        shaped |= not _STRUCTURE_KEYWORDS.isdisjoint(schema) or any(isinstance(v, dict | list) for v in shown)
        words += f" {schema.get('description', '')}"
        members = (member for key in ("allOf", "anyOf", "oneOf") for member in parts.below(part, key))
        for other in (target, *members):
            if isinstance(other, Subschema) and other.pointer not in seen:
                seen.add(other.pointer)
                described.append(other)
    return shaped or bool(_STRUCTURE_WORDS.search(words) and not _TEXT_WORDS.search(words))


HOST_ARRAY_WITHOUT_ITEMS: Final = Rule(
    "host-array-without-items",
    "error",
    "An array in an input schema has no `items` schema",
    group="lint",
    why="VS Code fails every chat request while the tool is enabled. `prefixItems` does not satisfy it.",
    fix="Add `items`; `{}` allows anything. For a tuple, bound the length with `maxItems`.",
    source="https://github.com/VictoriaMetrics/mcp-victoriametrics/issues/4",
    clients=("VS Code",),
)
HOST_OLD_DIALECT: Final = Rule(
    "host-old-dialect",
    "error",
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
    "error",
    "A pattern in an input schema looks ahead or behind",
    group="lint",
    why="The OpenAI API refuses the whole request. Zod's `z.email()` emits such a pattern.",
    fix="Publish a simpler pattern or only a `format`, and check the rest in the handler.",
    source="https://github.com/SmartBear/smartbear-mcp/issues/491",
    clients=("OpenAI",),
)
HOST_ENUM_EMPTY_STRING: Final = Rule(
    "host-enum-empty-string",
    "error",
    "An enum in an input schema holds the empty string",
    group="lint",
    why="The Gemini API refuses the whole request.",
    fix="Make the argument optional, or give the empty choice a name.",
    source="https://github.com/sbroenne/mcp-server-excel/issues/607",
    clients=("Gemini",),
)
HOST_PROPERTIES_ON_NON_OBJECT: Final = Rule(
    "host-properties-on-non-object",
    "error",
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
