"""The parts of a schema as lint walks them, and the faults that it finds there."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.json_schema.structure import (
    References,
    Trail,
    children,
    map_subschemas,
)
from mcp_lockstep.rules import Rule


@dataclass(frozen=True)
class LintFault:
    """What lint finds in one definition, before it is known whose that is or on which line it stands."""

    rule: Rule
    pointer: Trail
    message: str
    path: str = ""
    """The argument or field, as a caller would name it."""


def as_json(value: Any) -> str:
    """A value for a message. A long one is left out whole: cut short, a secret in it could not be masked."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else "a long value"


DEFAULT_DIALECT: Final = "2020-12"
DIALECTS: Final = {
    "2020-12": "https://json-schema.org/draft/2020-12/schema",
    "2019-09": "https://json-schema.org/draft/2019-09/schema",
    "draft-07": "http://json-schema.org/draft-07/schema",
    "draft-06": "http://json-schema.org/draft-06/schema",
    "draft-04": "http://json-schema.org/draft-04/schema",
}
# The keywords whose subschemas describe the very value that their parent describes.
IN_PLACE: Final = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
)

_BY_ADDRESS: Final = {address.partition("://")[2]: name for name, address in DIALECTS.items()}
_ELEMENTS: Final = frozenset({"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"})
_MEMBERS: Final = frozenset(
    {"additionalProperties", "patternProperties", "unevaluatedProperties", "propertyNames"}
)


@dataclass(frozen=True)
class Subschema:
    """One schema object inside a schema, and how it is reached."""

    schema: dict[str, Any]
    pointer: Trail = ()
    keywords: tuple[str, ...] = ()
    """The keywords that lead here from the root."""
    path: str = ""
    dialect: str = DEFAULT_DIALECT

    @property
    def name(self) -> str:
        return self.path or "the schema"

    @property
    def types(self) -> list[str]:
        declared = self.schema.get("type", [])
        return [declared] if isinstance(declared, str) else list(declared)

    def fault(self, rule: Rule, keyword: str, predicate: str) -> LintFault:
        return LintFault(rule, (*self.pointer, keyword), f"{self.name} {predicate}", self.path)

    def without_children(self) -> dict[str, Any]:
        """This part alone, with the parts inside it emptied."""
        return map_subschemas(self.schema, lambda child: {} if isinstance(child, dict) else child)


class SchemaTree:
    """Every part of a schema, each visited once. References are looked up, never expanded or fetched."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.references = References(schema)
        self._parts: dict[Trail, Subschema] = {}
        self._referring: list[Subschema] = []
        self._targets: dict[Trail, Subschema | bool] = {}
        self._walk(Subschema(schema, dialect=declared_dialect(schema) or DEFAULT_DIALECT))
        # The list grows on the way, because a target may stand under an unknown keyword, such as OpenAPI's.
        for part in self._referring:
            trail, target = self.references.follow(part.schema, part.schema["$ref"]) or ((), None)
            if isinstance(target, dict) and trail not in self._parts:
                self._walk(Subschema(target, trail, ("$ref",), ".".join(map(str, trail)), self.root.dialect))
            if isinstance(target, dict | bool):
                self._targets[part.pointer] = target if isinstance(target, bool) else self._parts[trail]

    def __iter__(self) -> Iterator[Subschema]:
        return iter(self._parts.values())

    @property
    def root(self) -> Subschema:
        return self._parts[()]

    def target(self, part: Subschema) -> Subschema | bool | None:
        """What the part's `$ref` leads to, if it has one that leads anywhere."""
        return self._targets.get(part.pointer)

    def below(self, part: Subschema, keyword: str) -> list[Subschema]:
        return [
            self._parts[part.pointer + steps] for steps, _ in children({keyword: part.schema.get(keyword)})
        ]

    def _walk(self, part: Subschema) -> None:
        self._parts[part.pointer] = part
        if isinstance(part.schema.get("$ref"), str):
            self._referring.append(part)
        for steps, schema in children(part.schema):
            if (pointer := part.pointer + steps) not in self._parts:
                # Only a part with an address of its own may declare another dialect.
                has_address = isinstance(schema.get("id" if part.dialect == "draft-04" else "$id"), str)
                dialect = (has_address and declared_dialect(schema)) or part.dialect
                keywords = (*part.keywords, str(steps[0]))
                self._walk(Subschema(schema, pointer, keywords, _path(part.path, steps), dialect))


def declared_dialect(schema: dict[str, Any]) -> str | None:
    return _BY_ADDRESS.get(str(schema.get("$schema")).partition("://")[2].removesuffix("#"))


def _path(above: str, steps: Trail) -> str:
    keyword, last = steps[0], steps[-1]
    if keyword in IN_PLACE:
        return above
    if keyword in _ELEMENTS:
        return f"{above}[{last if isinstance(last, int) else ''}]"
    name = "*" if keyword in _MEMBERS else str(last) if keyword == "properties" else ".".join(map(str, steps))
    return f"{above}.{name}" if above else name
