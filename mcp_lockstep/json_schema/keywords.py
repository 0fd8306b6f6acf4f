"""The keywords by group, and walking those that hold schemas. Under any other, `title` is only data."""

from collections.abc import Callable, Iterator
from typing import Any, Final

Trail = tuple[str | int, ...]
"""The keys and indexes that lead from a schema to a part of it."""

TYPE_NAMES: Final = ("array", "boolean", "integer", "null", "number", "object", "string")
BOUNDS: Final = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")
SIZE_UNITS: Final = {"string": "Length", "array": "Items", "object": "Properties"}
SIZES: Final = {end + unit: json_type for json_type, unit in SIZE_UNITS.items() for end in ("min", "max")}
HOLD_BY_NAME: Final = frozenset(
    {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"}
)
HOLD_ONE_OR_A_LIST: Final = frozenset(
    {"additionalItems", "additionalProperties", "allOf", "anyOf", "contains", "contentSchema", "else", "if"}
    | {"items", "not", "oneOf", "prefixItems", "propertyNames", "then"}
    | {"unevaluatedItems", "unevaluatedProperties"}
)


def map_subschemas(schema: dict[str, Any], change: Callable[[Any], Any]) -> dict[str, Any]:
    """A copy of a schema, with `change` applied to each schema directly inside it."""
    copy = dict(schema)
    for keyword, value in schema.items():
        if keyword in HOLD_BY_NAME and isinstance(value, dict):
            copy[keyword] = {name: change(child) for name, child in value.items()}
        elif keyword in HOLD_ONE_OR_A_LIST:
            copy[keyword] = [change(child) for child in value] if isinstance(value, list) else change(value)
    return copy


def children(schema: dict[str, Any]) -> Iterator[tuple[Trail, dict[str, Any]]]:
    """The schema objects directly inside a schema, each with the steps that lead to it."""
    for keyword, value in schema.items():
        if keyword in HOLD_BY_NAME and isinstance(value, dict):
            yield from (((keyword, name), child) for name, child in value.items() if isinstance(child, dict))
        elif keyword in HOLD_ONE_OR_A_LIST and isinstance(value, list):
            yield from (((keyword, i), child) for i, child in enumerate(value) if isinstance(child, dict))
        elif keyword in HOLD_ONE_OR_A_LIST and isinstance(value, dict):
            yield (keyword,), value


def subschemas(schema: Any, trail: Trail = ()) -> Iterator[tuple[Trail, dict[str, Any]]]:
    """A schema and every schema inside it, each with its trail. References are not followed."""
    if isinstance(schema, dict):
        yield trail, schema
        for steps, child in children(schema):
            yield from subschemas(child, trail + steps)
