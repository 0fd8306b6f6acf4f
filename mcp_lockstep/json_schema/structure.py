"""Finding one's way in a schema, and JSON values as it sees them: 1 equals 1.0, and neither equals true.

A tag is a list of the only values that an alternative allows for something, such as its field `kind`.
"""

import json
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sized
from enum import Enum
from fractions import Fraction
from functools import cached_property
from typing import Any, Final, Generic, TypeVar
from urllib.parse import unquote, urljoin

from mcp_lockstep.json_schema.limits import spend

DEEPEST: Final = 128
_HEAVIEST_QUOTED: Final = 10_000

_ENCODER: Final = json.JSONEncoder(sort_keys=True, ensure_ascii=False)


def canonical(value: Any) -> str:
    """JSON text that two values share exactly if they are equal."""
    return _ENCODER.encode(_whole_numbers(value))


def exact(number: float) -> Fraction:
    """A number as it was written, so that 0.07 is a multiple of 0.01."""
    return Fraction(number) if isinstance(number, int) else Fraction(repr(number))


def kind_of(value: Any) -> str:
    """A value's JSON type, with numbers parted into `integer` and `fraction`."""
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "integer" if isinstance(value, int) or value.is_integer() else "fraction"
    if isinstance(value, str):
        return "string"
    return "null" if value is None else "object" if isinstance(value, dict) else "array"


def json_type_of(value: Any) -> str:
    kind = kind_of(value)
    return "number" if kind in ("integer", "fraction") else kind


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _whole_numbers(field) for name, field in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def count_parts(value: Any) -> float:
    """About how many parts a value has once it is written out. Infinite if it nests beyond DEEPEST.

    A value from the solver shares its parts, so it may be far larger as text than it is in memory.
    """
    known: dict[int, tuple[float, int]] = {}

    def measure(part: Any) -> tuple[float, int]:
        if not isinstance(part, dict | list):
            return 1 + (len(part) // 100 if isinstance(part, str) else 0), 0
        if id(part) not in known:
            inside = [measure(child) for child in (part.values() if isinstance(part, dict) else part)]
            known[id(part)] = 1.0 + sum(n for n, _ in inside), 1 + max((d for _, d in inside), default=0)
        return known[id(part)]

    parts, depth = measure(value)
    return parts if depth <= DEEPEST else math.inf


def dedented(text: Any) -> Any:
    """A description without indentation, which Python strips from docstrings since 3.13. None if empty."""
    if not isinstance(text, str):
        return text
    return "\n".join(line.strip() for line in text.strip().splitlines()) or None


def masked(text: str) -> str:
    """Text with its secrets masked. Call this before cutting: half of a secret is not recognised."""
    from mcp_lockstep.secrets import mask

    return mask(text)


def cut_short(text: str, width: int) -> str:
    text = masked(text) if len(text) > width else text
    return text if len(text) <= width else f"{text[: width - 3]}..."


def brief(value: Any) -> str:
    """A value as it is quoted in a sentence."""
    if isinstance(value, dict | list) and count_parts(value) > _HEAVIEST_QUOTED:
        return "a very large value"
    return cut_short(canonical(value), 60)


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


_DRAFTS: Final = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}


def stamped_dialect(schema: Any) -> int | None:
    """The draft that `$schema` names: 4, 6, 7, 2019 or 2020. None for any other."""
    stamp = schema.get("$schema") if isinstance(schema, dict) else None
    return next(
        (dialect for mark, dialect in _DRAFTS.items() if isinstance(stamp, str) and mark in stamp), None
    )


def dialect_of(schema: Any) -> int:
    """A schema without `$schema` is read as 2020-12, unless it has a list under `items`."""
    # Such a list means nothing in 2020-12, and 2019-09 differs from it in little else.
    lists = (isinstance(part.get("items"), list) for _, part in subschemas(schema))
    return stamped_dialect(schema) or (2019 if any(lists) else 2020)


class References:
    def __init__(self, root: Any) -> None:
        self.root = root
        self._is_draft_4 = stamped_dialect(root) == 4

    def follow(self, holder: dict[str, Any], reference: Any) -> tuple[Trail, Any] | None:
        """The pointer and value that a reference in `holder` names, if the schema holds it."""
        if not isinstance(reference, str):
            return None
        named = self._index[1]
        address, fragment = resolve(self.base_of(holder), reference)
        if not fragment.startswith("/"):
            return named.get((address, fragment))
        if (address, "") not in named:
            return None
        trail, target = named[address, ""]
        for part in fragment.split("/")[1:]:
            step: str | int = part.replace("~1", "/").replace("~0", "~")
            try:
                step = int(part) if isinstance(target, list) and part.isdecimal() else step
                trail, target = (*trail, step), target[step]
            except (LookupError, TypeError, ValueError):
                return None
        return trail, target

    def base_of(self, holder: dict[str, Any]) -> str:
        """The address against which the references in a subschema are resolved."""
        bases = self._index[0]
        return bases.get(id(holder), bases.get(id(self.root), ""))

    def in_place(self, trail: Trail, schema: Any) -> Iterator[tuple[Trail, dict[str, Any]]]:
        """A schema and the others that describe the same value, through references and combinators."""
        pending, seen = [(trail, schema)], set()
        for trail, schema in pending:
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            yield trail, schema
            if target := self.follow(schema, schema.get("$ref")):
                pending.append(target)
            for keyword in ("allOf", "anyOf", "oneOf"):
                if isinstance(schema.get(keyword), list):
                    pending += [((*trail, keyword, i), option) for i, option in enumerate(schema[keyword])]
            pending += [((*trail, keyword), schema.get(keyword)) for keyword in ("then", "else")]

    @cached_property
    def _dialect(self) -> int:
        return dialect_of(self.root)

    @cached_property
    def _index(self) -> tuple[dict[int, str], dict[tuple[str, str], tuple[Trail, Any]]]:
        """The base address of each subschema, and the subschemas that have an address or an anchor."""
        bases: dict[int, str] = {}
        named: dict[tuple[str, str], tuple[Trail, Any]] = {}
        scopes: list[tuple[Trail, str]] = [((), "")]
        for trail, schema in subschemas(self.root):
            while trail[: len(scopes[-1][0])] != scopes[-1][0]:
                scopes.pop()
            base, anchors = scopes[-1][1], [schema.get("$anchor"), schema.get("$dynamicAnchor")]
            identifier = schema.get("$id", schema.get("id") if self._is_draft_4 else None)
            # Before 2019-09 a reference replaces all that stands beside it.
            if isinstance(identifier, str) and not (trail and "$ref" in schema and self._dialect < 2019):
                base, fragment = resolve(base, identifier)
                anchors.append(fragment)
                scopes.append((trail, base))
            bases[id(schema)] = base
            for anchor in ("", *anchors):
                if isinstance(anchor, str):
                    named.setdefault((base, anchor), (trail, schema))
        return bases, named


def resolve(base: str, reference: str) -> tuple[str, str]:
    """The document that a reference names, and the fragment in it."""
    document, _, fragment = reference.partition("#")
    try:
        return urljoin(base, document), unquote(fragment)
    except ValueError:
        return document, unquote(fragment)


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


Alternative = TypeVar("Alternative")

# Up to this many alternatives, trying each is as quick as an index.
NARROW: Final = 16


class Aspect(Enum):
    """What a tag can be about, other than a field."""

    VALUE = "the value itself"
    JSON_TYPE = "its JSON type"
    FIELD_NAME = "the name of each of its fields"


Tag = tuple[str | Aspect, Collection[str]]


def is_wide(alternatives: Sized) -> bool:
    return len(alternatives) > NARROW


def tags_of_value(value: Any) -> list[Tag]:
    fields = value.items() if isinstance(value, dict) else ()
    return [
        (key, () if isinstance(part, dict | list) else (canonical(part),))
        for key, part in ((Aspect.VALUE, value), *fields)
    ]


class TagIndex(Generic[Alternative]):
    def __init__(self, tagged: Iterable[tuple[Alternative, Mapping[Any, Collection[str]]]]) -> None:
        self.alternatives: list[Alternative] = []
        # For each key, the positions of the alternatives that have a tag for it, with that tag's values.
        self._tagged: dict[str | Aspect, dict[int, Collection[str]]] = {}
        self._by_value: dict[str | Aspect, dict[str, list[int]]] = {}
        self._untagged: dict[str | Aspect, list[int]] = {}
        for position, (alternative, tags) in enumerate(tagged):
            self.alternatives.append(alternative)
            for key, values in tags.items():
                self._tagged.setdefault(key, {})[position] = values

    def matching(self, tags: Iterable[Tag]) -> list[Alternative]:
        """The alternatives, in order, that are left by whichever of the tags rules out the most."""
        fewest, best = len(self.alternatives), None
        for key, values in sorted((tag for tag in tags if tag[0] in self._tagged), key=lambda t: len(t[1])):
            if len(values) > NARROW and len(values) > fewest * NARROW:
                break
            by_value = self._positions(key)
            found = [by_value[value] for value in values if value in by_value]
            count = len(self.alternatives) - len(self._tagged[key]) + sum(map(len, found))
            if count < fewest:
                fewest, best = count, (key, found)
        spend(1 + fewest // 8)
        if best is None:
            return self.alternatives
        return [self.alternatives[i] for i in sorted(set(self._without(best[0])).union(*best[1]))]

    def best_field(self) -> str | None:
        """The field whose tag sets most of the alternatives apart, if there is one."""
        half = len(self.alternatives) / 2
        names = [key for key, tagged in self._tagged.items() if isinstance(key, str) and len(tagged) > half]
        crowds = {name: max(map(len, self._positions(name).values()), default=0) for name in names}
        return min((name for name in names if crowds[name] <= half), key=crowds.__getitem__, default=None)

    def _positions(self, key: str | Aspect) -> dict[str, list[int]]:
        if key not in self._by_value:
            by_value: dict[str, list[int]] = {}
            for position, values in self._tagged[key].items():
                spend(len(values) // 8)
                for value in values:
                    by_value.setdefault(value, []).append(position)
            self._by_value[key] = by_value
        return self._by_value[key]

    def _without(self, key: str | Aspect) -> list[int]:
        if key not in self._untagged:
            self._untagged[key] = [i for i in range(len(self.alternatives)) if i not in self._tagged[key]]
        return self._untagged[key]
