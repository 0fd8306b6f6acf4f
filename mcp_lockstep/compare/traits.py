"""The shape of a value that varies from call to call: its type, format, unit and range.

Two such values are never equal, so they are compared by their traits. One pair proves nothing, since a random
id may be shorter by chance. `sampling.py` counts whether a trait keeps to one side.
"""

import calendar
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from email.utils import parsedate
from typing import Any, Final, Literal

from mcp_lockstep.cases.portable_regex import escape
from mcp_lockstep.cases.volatile import Clock, names_a_measurement, parsed_json, readings, words_of
from mcp_lockstep.compare.values import JSON, Place, type_of

ABSENT: Final = object()
"""The value of a field that only the other side has."""

_DEEPEST: Final = 60
_MOST_PARTS: Final = 100
_LONGEST_LINE: Final = 2000
_YEAR: Final = 366 * 86_400
_HALF_HOUR: Final = 1800
_CLOCK_SLACK_SECONDS: Final = 3
# A number is in another range at twice the size. A measurement depends on the machine and its caches, so
# only a factor near that of another unit counts.
_RANGE_FACTOR: Final = 2
_UNIT_FACTOR: Final = 200
_MEASURE_WORDS: Final = re.compile(
    r"[mµun]?s|secs?|(?:milli|micro|nano)?seconds|millis|time|timing|duration|memory|mem|rss|heap|cpu|load|rate"
)
_EPOCH_UNITS: Final = ("seconds", "milliseconds", "microseconds", "nanoseconds")
_WORD: Final = re.compile(r"-?\d+(?:\.\d+)?(?:e-?\d+)?(?=(?:[mµun]?s)?\b(?![-.:]\w))|[\w-]+(?:[.:]\d[\w-]*)*")
_NUMBER: Final = re.compile(r"-?(?:0|[1-9]\d{0,20})(?:\.\d+)?(?:e-?\d\d?)?")
_ISO_TIME: Final = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)(?:[T ](\d\d?):(\d\d)(?::(\d\d))?)?")
_ALPHABETS: Final = {"digits": r"\d", "capitals": "[A-Z]", "small letters": "[a-z]", "separators": "[-_.:]"}

TraitKind = Literal["outcome", "type", "presence", "format", "range", "time", "time format", "value"]


@dataclass(frozen=True)
class Trait:
    """One way in which a value stands out from the one that the other side gave."""

    kind: TraitKind
    name: str
    pattern: str | None = field(default=None, compare=False)
    """A regex for the other side's value and those like it."""


@dataclass(frozen=True)
class TimedValue:
    value: Any
    at: float
    """When the call was answered, in seconds since 1970."""
    seconds: float = 0
    """How long the call took."""


@dataclass(frozen=True)
class _Time:
    format: str
    pattern: str
    ahead: float | None
    """How many seconds after the answer the time lies, if that can be read."""


def differing_parts(old: Any, new: Any, place: Place = ()) -> Iterator[tuple[Place, Any, Any]]:
    """The scalars and lines that differ, paired by key and position, and the lists of different lengths."""
    if (type(old) is type(new) and old == new) or len(place) > _DEEPEST:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in (key for key in {**old, **new} if (key in old and key in new) or _is_a_name(key)):
            yield from differing_parts(old.get(key, ABSENT), new.get(key, ABSENT), (*place, key))
        for one, other in zip(_under_own_ids(old, new), _under_own_ids(new, old), strict=False):
            yield from differing_parts(one, other, (*place, "*"))
    elif isinstance(old, list) and isinstance(new, list):
        if len(old) != len(new):
            yield place, old, new
        for index, (one, other) in enumerate(zip(old[:_MOST_PARTS], new, strict=False)):
            yield from differing_parts(one, other, (*place, index))
    elif not (isinstance(old, str) and isinstance(new, str)):
        yield place, old, new
    elif None not in (data := (parsed_json(old), parsed_json(new))):
        yield from differing_parts(data[0], data[1], (*place, JSON))
    else:
        yield from _differing_lines(old.split("\n"), new.split("\n"), place)


def _differing_lines(before: list[str], after: list[str], place: Place) -> Iterator[tuple[Place, Any, Any]]:
    if len(before) != len(after):
        yield place, before, after
    lines = zip(before[:_MOST_PARTS], after, strict=False)
    yield from ((place, one[:_LONGEST_LINE], other[:_LONGEST_LINE]) for one, other in lines if one != other)


def traits(old: TimedValue, new: TimedValue, name: str) -> Iterator[Trait]:
    """How the new one of two differing parts stands out. `name` is that of their field."""
    if ABSENT in (old.value, new.value):
        yield Trait("presence", "gone" if new.value is ABSENT else "added")
    elif type_of(old.value) != type_of(new.value):
        yield Trait("type", type_of(new.value))
    elif isinstance(new.value, list):
        yield from _of_numbers(len(old.value), len(new.value))
    elif isinstance(new.value, bool):
        yield Trait("value", str(new.value))
    elif not isinstance(new.value, str):
        yield from _of_words(replace(old, value=str(old.value)), replace(new, value=str(new.value)), name)
    else:
        before, after = _words_in(old), _words_in(new)
        if len(before) != len(after):
            yield Trait("format", "more words" if len(after) > len(before) else "fewer words")
            return
        for index, (one, other) in enumerate(zip(before, after, strict=True)):
            if one != other:
                around = [*after[max(index - 2, 0) : index], *after[index + 1 : index + 2]]
                label = " ".join([name, *(word for word in around if word.isalpha())])
                yield from _of_words(replace(old, value=one), replace(new, value=other), label)


def _is_a_name(key: str) -> bool:
    return key.isidentifier() and not re.search(r"\d", key)


def _under_own_ids(fields: dict[str, Any], others: dict[str, Any]) -> list[Any]:
    return [value for key, value in fields.items() if key not in others and not _is_a_name(key)]


def _words_in(line: TimedValue) -> list[str]:
    """A time is one word, whatever spaces it holds."""
    words, done = [], 0
    for start, end, *_ in sorted(readings(line.value, Clock(line.at, line.at, line.at))):
        if start >= done:
            words += [*_WORD.findall(line.value[done:start]), line.value[start:end]]
            done = end
    return [*words, *_WORD.findall(line.value[done:])]


def _of_words(old: TimedValue, new: TimedValue, label: str) -> Iterator[Trait]:
    before, after = _as_time(old), _as_time(new)
    if before and after and before.format == after.format:
        yield from _of_times(before.ahead, after.ahead, _CLOCK_SLACK_SECONDS + max(old.seconds, new.seconds))
    elif before or after:
        yield Trait("time format", after.format if after else "no time", before.pattern if before else None)
    elif not (_NUMBER.fullmatch(old.value) and _NUMBER.fullmatch(new.value)):
        yield from _of_texts(old.value, new.value)
    elif names_a_measurement(label) or any(map(_MEASURE_WORDS.fullmatch, words_of(label))):
        yield from _of_measurements(old.value, new.value)
    else:
        yield from _of_numbers(float(old.value), float(new.value))
        if ("." in old.value) != ("." in new.value):
            yield Trait("format", "a fraction" if "." in new.value else "a whole number")


def _of_texts(old: str, new: str) -> Iterator[Trait]:
    pattern = re.sub(r"[A-Za-z\d]+", lambda run: f"[A-Za-z0-9]{{{len(run[0])}}}", escape(old))
    if len(old) != len(new):
        yield Trait("format", "longer" if len(new) > len(old) else "shorter", pattern)
    for alphabet, regex in _ALPHABETS.items():
        if (has_it := bool(re.search(regex, new))) != bool(re.search(regex, old)):
            yield Trait("format", f"with {alphabet}" if has_it else f"without {alphabet}")
    yield Trait("value", new)


def _of_numbers(old: float, new: float) -> Iterator[Trait]:
    if (old < 0) != (new < 0):
        yield Trait("range", "negative" if new < 0 else "not negative")
    elif max(abs(old), abs(new)) >= _RANGE_FACTOR * min(abs(old), abs(new)):
        yield Trait("range", "larger" if abs(new) > abs(old) else "smaller")
    yield Trait("value", str(new))


def _of_measurements(old: str, new: str) -> Iterator[Trait]:
    """A rounded 0 may have been anything below 1."""
    before, after = (abs(float(number)) or 1 for number in (old, new))
    if max(before, after) >= _UNIT_FACTOR * min(before, after) and (after > before) == (
        float(new) > float(old)
    ):
        yield Trait("range", "larger" if after > before else "smaller")


def _of_times(old: float | None, new: float | None, slack: float) -> Iterator[Trait]:
    """A past time may be that of a file in either tree, so only a shift as by a time zone counts there."""
    if old is None or new is None or (shift := abs(new - old)) <= slack + max(old, new, 0) / 100:
        return
    if max(old, new) > slack or (shift + slack) % _HALF_HOUR <= 2 * slack:
        yield Trait("time", "later" if new > old else "earlier")


def _as_time(word: TimedValue) -> _Time | None:
    text = word.value
    if _NUMBER.fullmatch(text):
        for power, unit in enumerate(_EPOCH_UNITS):
            if abs(ahead := float(text) / 1000**power - word.at) < 10 * _YEAR:
                return _Time(f"{unit} since 1970", rf"\d{{{10 + 3 * power}}}", ahead)
        return None
    clock = Clock(word.at, word.at, word.at)
    if not any(end - start == len(text) for start, end, *_ in readings(text, clock)):
        return None
    pattern = re.sub(r"(\d+)|[A-Za-z]{2,}", lambda run: r"\d+" if run[1] else "[A-Za-z]+", escape(text))
    layout = re.sub(r"(?<!\d)(\d{4})(?![\dZ+])|\d+", lambda number: "YYYY" if number[1] else "9", text)
    parts = (
        tuple(int(part or 0) for part in iso.groups()) if (iso := _ISO_TIME.match(text)) else parsedate(text)
    )
    is_a_date = parts is not None and parts[0] > 0 and 1 <= parts[1] <= 12
    ahead_or_none = calendar.timegm(parts) - word.at if parts and is_a_date else None
    return _Time(re.sub(r"[A-Za-z][a-z]+|[AP]M", "Name", layout), pattern, ahead_or_none)
