"""Paths into a value: `filters[].field`, `point[0]`, `env.*`."""

from collections.abc import Iterator
from enum import Enum
from typing import Any, Final

from mcp_lockstep.json_schema.keywords import Trail
from mcp_lockstep.json_schema.references import References

_LONGEST_TRACED: Final = 200
_MOST_TRACED: Final = 20


class Every(Enum):
    ITEM = "[]"
    FIELD = ".*"


PathStep = str | int | Every
ValuePath = tuple[PathStep, ...]


def spell_path(path: ValuePath) -> str:
    steps = (s.value if isinstance(s, Every) else f"[{s}]" if isinstance(s, int) else f".{s}" for s in path)
    return "".join(steps).removeprefix(".")


_Described = list[tuple[Trail, Any]]


class TrailFinder:
    """Finds the part of a schema that describes a given path into a value."""

    def __init__(self, schema: Any) -> None:
        self._references = References(schema)
        self._children: dict[ValuePath, dict[PathStep, _Described]] = {}

    def to(self, path: ValuePath) -> Trail:
        """The trail to the path's schema, or to that of as much of the path as is described."""
        here: _Described = [((), self._references.root)]
        for depth, step in enumerate(path[:_LONGEST_TRACED]):
            if (children := self._children.get(path[:depth])) is None:
                children = self._children[path[:depth]] = {}
                for trail, holder in (part for place in here for part in self._references.in_place(*place)):
                    for child, more, part in _described_in(holder):
                        children.setdefault(child, []).append((trail + more, part))
            if not (below := children.get(step) or (isinstance(step, int) and children.get(Every.ITEM))):
                break
            here = below[:_MOST_TRACED]
        return here[0][0]


def _described_in(schema: dict[str, Any]) -> Iterator[tuple[PathStep, Trail, Any]]:
    if isinstance(schema.get("properties"), dict):
        yield from ((name, ("properties", name), field) for name, field in schema["properties"].items())
    for keyword in ("additionalProperties", "patternProperties"):
        if keyword in schema:
            yield Every.FIELD, (keyword,), schema[keyword]
    for keyword in ("prefixItems", "items"):
        value = schema.get(keyword)
        if isinstance(value, dict):
            yield Every.ITEM, (keyword,), value
        elif isinstance(value, list):
            yield from ((index, (keyword, index), item) for index, item in enumerate(value))
