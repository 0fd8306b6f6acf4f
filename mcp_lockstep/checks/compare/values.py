"""Where a value from the new server departs from all that the old one gave in the same place."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final, Literal

from mcp_lockstep.cases.one_offs import may_name_an_id
from mcp_lockstep.checks.compare.noise import is_reordered, order_varies, pattern_of, skeleton
from mcp_lockstep.checks.compare.normal_form import JsonText, MadeUpNumber

Place = tuple[str | int, ...]
ValueKind = Literal["gone", "type", "size", "order", "value", "added"]

JSON: Final = "json"
"""In a place, the step into text that spells JSON. A matcher has the same name."""

_TYPES: Final = {
    type(None): "null",
    bool: "boolean",
    int: "number",
    float: "number",
    MadeUpNumber: "number",
    str: "string",
    JsonText: "string",
    list: "array",
    dict: "object",
}


@dataclass(frozen=True)
class Departure:
    kind: ValueKind
    place: Place
    olds: Sequence[Any]
    """One value for each run. Empty for what was added."""
    new: Any = None


def type_of(value: Any) -> str:
    return _TYPES[type(value)]


def departures(
    olds: Sequence[Any], new: Any, place: Place, on_noise: Callable[[Place, bool], None]
) -> Iterator[Departure]:
    """`on_noise` hears where the old runs differ by more than a long id, and whether they do so in size."""
    first = olds[0]
    if all(_same(value, first) for value in (*olds, new)) and not isinstance(first, dict | list | JsonText):
        return
    if len(set(map(type_of, olds))) > 1:
        on_noise(place, False)
    elif type_of(new) != type_of(first):
        yield Departure("type", place, olds, new)
    elif isinstance(first, dict):
        yield from _of_one_record(list(_in_objects(olds, new, place, on_noise)), place)
    elif isinstance(first, list):
        yield from _in_lists(olds, new, place, on_noise)
    elif all(isinstance(old, JsonText) for old in olds):
        yield from _in_json(olds, new, place, on_noise)
    elif type_of(first) == "string":
        yield from _in_texts([_text(old) for old in olds], _text(new), place, on_noise)
    elif any(old != first for old in olds):
        on_noise(place, False)
    elif not (isinstance(first, MadeUpNumber) and not first.placeholder):
        yield Departure("value", place, olds, new)


def _same(one: Any, other: Any) -> bool:
    return type_of(one) == type_of(other) and not isinstance(one, dict | list | JsonText) and one == other


def _text(value: str | JsonText) -> str:
    return value.text if isinstance(value, JsonText) else value


def _in_objects(
    olds: Sequence[dict[str, Any]], new: dict[str, Any], place: Place, on_noise: Callable[[Place, bool], None]
) -> Iterator[Departure]:
    common = [key for key in olds[0] if all(key in old for old in olds)]
    for key in common:
        below = [old[key] for old in olds]
        if key in new:
            yield from departures(below, new[key], (*place, key), on_noise)
        else:
            yield Departure("gone", (*place, key), below)
    if any(len(old) > len(common) for old in olds):
        on_noise(place, len(set(map(len, olds))) > 1)
    else:
        yield from (Departure("added", (*place, key), (), new[key]) for key in new if key not in olds[0])


def _of_one_record(found: list[Departure], place: Place) -> Iterator[Departure]:
    """Where another record stands in the old one's place, its null and optional fields are only its data."""
    own = [departure for departure in found if departure.place[:-1] == place]
    changed = [str(departure.place[-1]) for departure in own if departure.kind == "value"]
    has_another_id = len(changed) > 1 and any(map(may_name_an_id, changed))
    for departure in found:
        if changed and departure.kind == "type" and None in (departure.olds[0], departure.new):
            yield replace(departure, kind="value")
        elif not (has_another_id and departure.kind in ("gone", "added")):
            yield departure


def _has_moved_records(olds: Sequence[list[Any]], new: list[Any]) -> bool:
    """On a page of a longer list, another order also brings other records."""
    if len(set(map(skeleton, olds))) > 1:
        return False
    before = [skeleton(item) if isinstance(item, dict) else None for item in olds[0]]
    after = [skeleton(item) for item in new]
    gone_from_their_place = {one for one, other in zip(before, after, strict=True) if one != other}
    return any(
        one != other and other in gone_from_their_place for one, other in zip(before, after, strict=True)
    )


def _in_lists(
    olds: Sequence[list[Any]], new: list[Any], place: Place, on_noise: Callable[[Place, bool], None]
) -> Iterator[Departure]:
    if len(set(map(len, olds))) > 1:
        on_noise(place, True)
        return
    if len(new) != len(olds[0]):
        yield Departure("size", place, olds, new)
        return
    if any(old != olds[0] for old in olds) and order_varies(olds):
        on_noise(place, False)
        olds, new = [sorted(old, key=skeleton) for old in olds], sorted(new, key=skeleton)
    elif new != olds[0] and (is_reordered(olds[0], new) or _has_moved_records(olds, new)):
        yield Departure("order", place, olds, new)
        return
    for index, item in enumerate(new):
        yield from departures([old[index] for old in olds], item, (*place, index), on_noise)


def _in_json(
    olds: Sequence[JsonText], new: str | JsonText, place: Place, on_noise: Callable[[Place, bool], None]
) -> Iterator[Departure]:
    if not isinstance(new, JsonText):
        yield Departure("type", place, olds, new)
        return
    # One line of JSON is a value and a list of lines at once.
    as_lines = any(text.lines for text in (*olds, new))
    *values, value = ([text.value] if as_lines and not text.lines else text.value for text in (*olds, new))
    yield from departures(values, value, (*place, JSON), on_noise)


def _in_texts(
    olds: Sequence[str], new: str, place: Place, on_noise: Callable[[Place, bool], None]
) -> Iterator[Departure]:
    pattern = pattern_of(olds)
    if len(set(olds)) > 1 and len(set(map(skeleton, olds))) > 1:
        on_noise(place, pattern.partial)
    if not pattern.matches(new):
        before, after = olds[0].split("\n"), new.split("\n")
        resized = len(before) != len(after)
        yield Departure(
            "size" if resized else "order" if is_reordered(before, after) else "value", place, olds, new
        )
