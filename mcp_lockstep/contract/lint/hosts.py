"""What the specification allows in a tool and real hosts still refuse. Models are sent only input schemas."""

import re
from collections.abc import Iterator
from typing import Final

from mcp_lockstep.contract.lint.faults import Fault, shown
from mcp_lockstep.contract.lint.subschemas import DEFAULT_DIALECT, Subschema, Subschemas
from mcp_lockstep.contract.lint.validity import dialect_errors, patterns
from mcp_lockstep.documents import spell
from mcp_lockstep.rules import lint as rules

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


def refused_name(name: str) -> Iterator[Fault]:
    if "." in name:
        yield Fault(rules.HOST_TOOL_NAME_DOT, ("name",), "the name holds a dot, which OpenAI Codex refuses")
    if len(name) > _LONGEST_NAME:
        hosts = "Cursor and OpenAI" if len(name) > 64 else "Cursor"
        yield Fault(
            rules.HOST_TOOL_NAME_LONG, ("name",), f"the name has {len(name)} characters, too many for {hosts}"
        )


def refused_input(parts: Subschemas) -> Iterator[Fault]:
    root = parts.root
    for keyword, refusal in _NOT_AT_THE_ROOT.items():
        if keyword in root.schema:
            yield root.fault(
                rules.HOST_ROOT_COMBINATOR, keyword, f"has {keyword} at its root, which {refusal}"
            )
    for name in root.schema.get("properties", ()):
        if not _ARGUMENT_NAME.fullmatch(name):
            message = f"Claude refuses the argument name {shown(name)}"
            yield Fault(rules.HOST_ARGUMENT_NAME, ("properties", name), message, name)
    for part in parts:
        yield from _refused_part(part)


def _refused_part(part: Subschema) -> Iterator[Fault]:
    schema = part.schema
    if "array" in part.types and schema.get("items", False) is False:
        predicate = "is an array without an items schema, which VS Code refuses"
        yield part.fault(rules.HOST_ARRAY_WITHOUT_ITEMS, "type", predicate)
    if "" in schema.get("enum", ()):
        yield part.fault(rules.HOST_ENUM_EMPTY_STRING, "enum", 'has "" in its enum, which Gemini refuses')
    misplaced = [keyword for keyword in ("properties", "required") if schema.get(keyword)]
    if misplaced and part.types and "object" not in part.types:
        predicate = f"is not an object but has {' and '.join(misplaced)}, which Gemini refuses"
        yield part.fault(rules.HOST_PROPERTIES_ON_NON_OBJECT, misplaced[0], predicate)
    for keyword, pattern in patterns(part):
        if any(_LOOKAROUND.findall(pattern)):
            predicate = "has a pattern that looks ahead or behind, which OpenAI refuses"
            yield part.fault(rules.HOST_PATTERN_LOOKAROUND, keyword, predicate)
    if part.dialect != DEFAULT_DIALECT:
        for place, _, _ in dialect_errors(part, DEFAULT_DIALECT):
            message = f"{part.name} writes {spell(place)} as in {part.dialect}, which Claude refuses"
            yield Fault(rules.HOST_OLD_DIALECT, part.pointer + place, message, part.path)
