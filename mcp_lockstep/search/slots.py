"""The places in an operation's arguments, each with the part of the schema that holds there."""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final

from mcp_lockstep.json_schema.structure import References
from mcp_lockstep.search.sequence import names_used
from mcp_lockstep.search.trials import name_at

ABSENT: Final = object()
"""The value of an optional place that a call leaves empty."""
_MOST_SLOTS: Final = 200
_ANY_TYPE: Final = ["string", "string", "integer", "number"]
_ANY_FIELD: Final = {"type": [*_ANY_TYPE, "string", "string", "boolean", "array"]}
_TYPE_NAMES: Final = {
    str: "string",
    int: "integer",
    float: "number",
    bool: "boolean",
    list: "array",
    dict: "object",
}

Arguments = dict[str, Any]
Place = tuple[str | int, ...]


@dataclass(frozen=True)
class Slot:
    """A place in a call's arguments."""

    pointer: Place
    schema: Mapping[str, Any]
    """The place's schema, with its references merged in and with one type."""

    @property
    def name(self) -> str:
        return name_at(self.pointer)

    @property
    def is_open(self) -> bool:
        """Whether it is an inner object whose schema names no fields."""
        return bool(self.pointer) and self.schema["type"] == "object" and not self.schema["properties"]

    @property
    def general(self) -> tuple[str, ...]:
        """The place without its positions in lists."""
        return tuple(part if isinstance(part, str) else "" for part in self.pointer)


class Slots:
    """The places that one input schema has."""

    def __init__(self, schema: Any, chance: random.Random) -> None:
        self.chance = chance
        """Chooses among the alternatives of a union."""
        self._schema, self._references = schema, References(schema)
        self.top = self._merged(schema, lambda _: None)
        """The `properties` and `required` that all calls have, whichever alternative they take."""

    def root(self) -> Slot:
        return Slot((), self._view(self._schema, ()))

    def is_optional(self, call: Arguments, slot: Slot) -> bool:
        above = (other.schema for other, _ in self.of(call) if other.pointer == slot.pointer[:-1])
        return slot.pointer[-1] not in next(above, self.top)["required"]

    def of(self, arguments: Arguments) -> list[tuple[Slot, Any]]:
        """Each value of a call with its place, and the optional places that it leaves empty."""

        def below(slot: Slot, value: Any) -> Iterator[tuple[Slot, Any]]:
            parts = dict(enumerate(value[:3])) if isinstance(value, list) else {}
            if isinstance(value, dict):
                parts = dict.fromkeys(slot.schema["properties"], ABSENT) | value
            for key, part in parts.items():
                child = self.child(slot, key, part)
                yield child, part
                yield from below(child, part)

        return list(islice(below(self.root(), arguments), _MOST_SLOTS))

    def child(self, slot: Slot, key: str | int, value: Any = ABSENT) -> Slot:
        schema = slot.schema
        if isinstance(key, str):
            own = schema["properties"].get(key, schema.get("additionalProperties"))
            own = _ANY_FIELD if slot.is_open and value is ABSENT and own in (None, True, {}) else own
            return Slot((*slot.pointer, key), self._view(own, (key,), value))
        places = typed(schema, "prefixItems", list) or typed(schema, "items", list)
        view = self._view(places[key] if key < len(places) else schema.get("items"), (key,), value)
        return Slot((*slot.pointer, key), {"description": schema.get("description", ""), **view})

    def _view(self, schema: Any, at: Place, value: Any = ABSENT) -> dict[str, Any]:
        """The schema with one alternative of each union and one type: those of the value, if it has one."""
        kind = None if value is ABSENT or names_used(value) else _TYPE_NAMES.get(type(value))

        def choose(options: list[Any]) -> Any:
            fitting = [option for option in options if kind and kind in (option, _type_of(option))]
            weights = [0.05 if _type_of(option) == "null" else 1 for option in fitting or options]
            return self.chance.choices(fitting or options, weights)[0]

        view = self._merged(schema, choose)
        kinds = view.get("type") or (
            "object" if view["properties"] or not at else [kind] if kind else _ANY_TYPE
        )
        view["type"] = choose(kinds) if isinstance(kinds, list) else kinds
        return view if isinstance(view["type"], str) else view | {"type": "string"}

    def _merged(self, schema: Any, choose: Callable[[list[Any]], Any]) -> dict[str, Any]:
        """The schema with its references and `allOf` merged in, and the chosen alternative of each union."""
        merged: dict[str, Any] = {"properties": {}, "required": []}
        pending = [schema]
        for part in pending:
            if not isinstance(part, dict) or len(pending) > 30:
                continue
            merged |= {key: value for key, value in part.items() if key not in merged}
            merged["properties"] = {**typed(part, "properties", dict), **merged["properties"]}
            merged["required"] += [name for name in typed(part, "required", list) if isinstance(name, str)]
            pending += typed(part, "allOf", list)
            if "$ref" in part and (target := self._references.follow(part, part["$ref"])):
                pending.append(target[1])
            if options := typed(part, "anyOf", list) or typed(part, "oneOf", list):
                pending.append(choose(options))
        return merged


def _type_of(option: Any) -> Any:
    return option.get("type") if isinstance(option, dict) else option


def replaced(value: Any, pointer: Place, new: Any) -> Any:
    """The value with a part replaced or taken out. A place that is no longer there changes nothing."""
    key, rest = pointer[0], pointer[1:]
    parts = dict(enumerate(value)) if isinstance(value, list) else value
    if (
        not isinstance(parts, dict)
        or (rest and key not in parts)
        or isinstance(value, list) == isinstance(key, str)
    ):
        return value
    changed = parts | {key: replaced(parts[key], rest, new) if rest else new}
    kept = {name: part for name, part in changed.items() if part is not ABSENT}
    return list(kept.values()) if isinstance(value, list) else kept


def typed(schema: Mapping[str, Any], keyword: str, kind: type) -> Any:
    """The keyword's value, or an empty one where a faulty schema has another type."""
    value = schema.get(keyword)
    return value if type(value) is kind else kind()
