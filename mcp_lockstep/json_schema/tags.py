"""Finding the few alternatives of a wide union that could fit, without trying each one.

A tag is a list of the only values that an alternative allows for something, such as its field `kind`.
"""

from collections.abc import Collection, Iterable, Mapping, Sized
from enum import Enum
from typing import Any, Final, Generic, TypeVar

from mcp_lockstep.json_schema.limits import spend
from mcp_lockstep.json_schema.values import canonical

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
