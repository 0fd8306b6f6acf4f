"""Comparing a new value with the old ones, leaving aside layout, the clock and all that varies anyway."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import PurePath
from typing import Any, Final, Literal
from urllib.parse import quote

from mcp_lockstep.cases.portable_regex import escape
from mcp_lockstep.cases.volatile import Clock, is_reading, may_name_an_id, parsed_json, readings
from mcp_lockstep.compare.side import Transcript
from mcp_lockstep.search.sequence import SCRATCH

# Characters for private use, which stand for a part of a text.
CLOCK: Final = "\ue000"
PLACE: Final = "\ue001"

_DEEPEST: Final = 60
_SHORT: Final = 300
_RECORD_ENDS: Final = re.compile(r"(?=[}\n]|\\n)")
# How long ago the answers of a transcript may have been given.
_RUN_SECONDS: Final = 120
# A small measurement may be the same in each run by chance. A larger one that never varies is data.
_STEADY_BY_CHANCE: Final = 1000


@dataclass(frozen=True)
class JsonText:
    """Text that spells JSON, or with `lines` a value on each line."""

    value: Any
    text: str = field(compare=False)
    lines: bool = False


@dataclass(frozen=True)
class MadeUpNumber:
    placeholder: str | None = None
    """The placeholder of an id that was captured. A reading of the clock has none."""
    value: float | None = field(default=None, compare=False)


class Normaliser:
    """Normalises one transcript. `made_up` has the step at which each id was captured, by its name."""

    def __init__(
        self, transcript: Transcript, made_up: Mapping[str, int], timeless: dict[str, str] | None = None
    ) -> None:
        scratch = transcript.values["scratch"]
        now = time.time()
        self._clock = Clock(now - _RUN_SECONDS, now, now)
        self._made_up, self._step = made_up, 0
        self._timeless = {} if timeless is None else timeless
        names = [name for name in reversed(list(made_up)) if name in transcript.values]
        self._names = {transcript.values[name]: name for name in names if _is_id(transcript.values[name])}
        folder = PurePath(scratch).name
        spellings = (quote(scratch), quote(scratch, safe=""), folder, quote(folder), *transcript.places)
        self._places = {scratch: SCRATCH} | {spelling: PLACE for spelling in spellings if len(spelling) > 8}
        self._in_text = {str(value): name for value, name in self._names.items() if len(str(value)) > 3}
        ids = "|".join(map(re.escape, sorted(self._in_text, key=len, reverse=True)))
        self._ids = re.compile(rf"(?<![A-Za-z0-9])(?:{ids})(?![A-Za-z0-9])") if ids else None

    def at(self, step: int) -> "Normaliser":
        """An id has a placeholder only after the step that captured it."""
        self._step = step
        return self

    def value(self, value: Any, name: str = "", depth: int = 0) -> Any:
        if depth > _DEEPEST:
            return None
        if isinstance(value, Mapping):
            return {self.text(key): self.value(item, key, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.value(item, name, depth + 1) for item in value]
        if isinstance(value, str):
            return self._string(value, depth)
        if type(value) not in (int, float):
            return value
        if placeholder := self._placeholder(self._names.get(value)):
            return MadeUpNumber(placeholder)
        measured = value != value or is_reading(value, name if value < _STEADY_BY_CHANCE else "", self._clock)
        return MadeUpNumber(value=value) if measured else value

    def placeless(self, text: str) -> str:
        """The text without what only says where the server runs."""
        for spelling, stand_in in self._places.items():
            text = text.replace(spelling, stand_in)
        return text

    def text(self, text: str) -> str:
        text = self.placeless(text)
        if self._ids:
            text = self._ids.sub(lambda match: self._placeholder(self._in_text[match[0]]) or match[0], text)
        # A store holds the same records after each write, so each is read only once.
        pieces, timeless = _RECORD_ENDS.split(text) if len(text) > _SHORT else [text], self._timeless
        timeless.update((piece, self._without_times(piece)) for piece in pieces if piece not in timeless)
        return "".join(map(timeless.__getitem__, pieces))

    def _without_times(self, text: str) -> str:
        pieces, done = [], 0
        for start, end, _, is_new in sorted(readings(text, self._clock)):
            if is_new and start >= done:
                pieces += [text[done:start], CLOCK]
                done = end
        return "".join([*pieces, text[done:]])

    def _string(self, text: str, depth: int) -> Any:
        if (data := parsed_json(text)) is not None:
            return JsonText(self.value(data, depth=depth + 1), self.text(text))
        if text[:1] == "{" and None not in (lines := list(map(parsed_json, text.strip().split("\n")))):
            return JsonText(self.value(lines, depth=depth + 1), self.text(text), lines=True)
        return self._placeholder(self._names.get(text)) or self.text(text)

    def _placeholder(self, name: str | None) -> str | None:
        return f"{{{name}}}" if name and self._made_up[name] < self._step else None


def plain(value: Any) -> Any:
    """A normal form as JSON, for people to read."""
    if isinstance(value, JsonText):
        return plain(value.value)
    if isinstance(value, MadeUpNumber):
        return value.placeholder or "<a number>"
    if isinstance(value, dict):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(plain, value))
    return value.replace(CLOCK, "<time>").replace(PLACE, "<path>") if isinstance(value, str) else value


def spelt(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(plain(value), sort_keys=True, ensure_ascii=False)


def _is_id(value: Any) -> bool:
    """A small number may well be a count too."""
    return (isinstance(value, str) and value != "") or (type(value) is int and abs(value) > 200)


# Characters for private use: a word that varies, and any stretch of a line.
_WORD: Final = "\ue002"
_STRETCH: Final = "\ue003"
_WILDCARDS: Final = {_WORD: r"[^\s,]+", _STRETCH: ".*", CLOCK: ".+", PLACE: ".+"}
# More of them would make a regex slow to fail.
_MOST_WILDCARDS: Final = 12

_FINE_TOKENS: Final = re.compile(r"[\w-]+(?:[.:]\d[\w-]*)*|.", re.DOTALL)
_COARSE_TOKENS: Final = re.compile(r"[^\s,]+|.", re.DOTALL)
_RANDOM_LOOKING: Final = re.compile(r"(?<![\w{-])(?=[\w-]*\d)[\w-]{6,}")
_PLACEHOLDER: Final = re.compile(r"\\\{(scratch|[A-Za-z_]\w*)\\\}")


def skeleton(value: Any) -> str:
    """A value as text without its random-looking ids, by which values can be sorted."""
    return _RANDOM_LOOKING.sub("*", spelt(value))


def order_varies(runs: Sequence[Sequence[Any]]) -> bool:
    shapes = [list(map(skeleton, run)) for run in runs]
    return any(shape != shapes[0] and sorted(shape) == sorted(shapes[0]) for shape in shapes)


def is_reordered(old: Sequence[Any], new: Sequence[Any]) -> bool:
    return order_varies([old, new])


@dataclass(frozen=True)
class TextPattern:
    lines: tuple[str, ...]
    """The text's lines, with a wildcard wherever the runs differed."""
    unordered: bool = False
    partial: bool = False
    """The runs had different numbers of lines, and these are the ones that all had."""

    def matches(self, text: str) -> bool:
        lines = text.split("\n")
        if self.partial:
            return set(self.lines) <= set(lines)
        lines = sorted(lines, key=skeleton) if self.unordered else lines
        return len(lines) == len(self.lines) and all(map(line_matches, self.lines, lines))


def pattern_of(texts: Sequence[str]) -> TextPattern:
    runs = [text.split("\n") for text in texts]
    if len(set(map(len, runs))) > 1:
        common = set(runs[0]).intersection(*runs)
        return TextPattern(tuple(line for line in runs[0] if line in common), partial=True)
    unordered = order_varies(runs)
    runs = [sorted(run, key=skeleton) for run in runs] if unordered else runs
    return TextPattern(tuple(map(_common_line, zip(*runs, strict=True))), unordered)


def line_matches(pattern: str, line: str) -> bool:
    if _WORD not in pattern and _STRETCH not in pattern:
        return pattern == line
    regex = re.escape(pattern).replace(_WORD, _WILDCARDS[_WORD]).replace(_STRETCH, ".*")
    return re.fullmatch(regex, line, re.DOTALL) is not None


def is_literal(pattern: str) -> bool:
    return not any(mark in pattern for mark in _WILDCARDS)


def as_regex(pattern: str) -> str:
    """The pattern as a regex for a case, in which a placeholder stays a placeholder."""
    regex = _PLACEHOLDER.sub(r"{\1}", escape(pattern)).replace("\n", r"\n").replace("\r", r"\r")
    return "".join(_WILDCARDS.get(character, character) for character in regex)


def readable(pattern: str) -> str:
    return pattern.replace(_WORD, "<varies>").replace(_STRETCH, "<varies>")


def _common_line(variants: Sequence[str]) -> str:
    if len(set(variants)) == 1:
        return variants[0]
    for tokens in (_FINE_TOKENS, _COARSE_TOKENS):
        runs = [tokens.findall(variant) for variant in variants]
        if len(set(map(len, runs))) == 1:
            marked = (same[0] if len(set(same)) == 1 else _WORD for same in zip(*runs, strict=True))
            line = "".join(_WORD if token == _WORD else "".join(run) for token, run in groupby(marked))
            if line.count(_WORD) <= _MOST_WILDCARDS and all(
                line_matches(line, variant) for variant in variants
            ):
                return line
    head = _common_start(runs)
    tail = _common_start([run[len(head) :][::-1] for run in runs])
    return "".join([*head, _STRETCH, *reversed(tail)])


def _common_start(runs: Sequence[list[str]]) -> list[str]:
    columns = enumerate(zip(*runs, strict=False))
    return runs[0][: next((index for index, same in columns if len(set(same)) > 1), min(map(len, runs)))]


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
class ValueDiff:
    kind: ValueKind
    place: Place
    olds: Sequence[Any]
    """One value for each run. Empty for what was added."""
    new: Any = None


def type_of(value: Any) -> str:
    return _TYPES[type(value)]


def departures(
    olds: Sequence[Any], new: Any, place: Place, on_noise: Callable[[Place, bool], None]
) -> Iterator[ValueDiff]:
    """`on_noise` hears where the old runs differ by more than a long id, and whether they do so in size."""
    first = olds[0]
    if all(_same(value, first) for value in (*olds, new)) and not isinstance(first, dict | list | JsonText):
        return
    if len(set(map(type_of, olds))) > 1:
        on_noise(place, False)
    elif type_of(new) != type_of(first):
        yield ValueDiff("type", place, olds, new)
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
        yield ValueDiff("value", place, olds, new)


def _same(one: Any, other: Any) -> bool:
    return type_of(one) == type_of(other) and not isinstance(one, dict | list | JsonText) and one == other


def _text(value: str | JsonText) -> str:
    return value.text if isinstance(value, JsonText) else value


def _in_objects(
    olds: Sequence[dict[str, Any]], new: dict[str, Any], place: Place, on_noise: Callable[[Place, bool], None]
) -> Iterator[ValueDiff]:
    common = [key for key in olds[0] if all(key in old for old in olds)]
    for key in common:
        below = [old[key] for old in olds]
        if key in new:
            yield from departures(below, new[key], (*place, key), on_noise)
        else:
            yield ValueDiff("gone", (*place, key), below)
    if any(len(old) > len(common) for old in olds):
        on_noise(place, len(set(map(len, olds))) > 1)
    else:
        yield from (ValueDiff("added", (*place, key), (), new[key]) for key in new if key not in olds[0])


def _of_one_record(found: list[ValueDiff], place: Place) -> Iterator[ValueDiff]:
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
) -> Iterator[ValueDiff]:
    if len(set(map(len, olds))) > 1:
        on_noise(place, True)
        return
    if len(new) != len(olds[0]):
        yield ValueDiff("size", place, olds, new)
        return
    if any(old != olds[0] for old in olds) and order_varies(olds):
        on_noise(place, False)
        olds, new = [sorted(old, key=skeleton) for old in olds], sorted(new, key=skeleton)
    elif new != olds[0] and (is_reordered(olds[0], new) or _has_moved_records(olds, new)):
        yield ValueDiff("order", place, olds, new)
        return
    for index, item in enumerate(new):
        yield from departures([old[index] for old in olds], item, (*place, index), on_noise)


def _in_json(
    olds: Sequence[JsonText], new: str | JsonText, place: Place, on_noise: Callable[[Place, bool], None]
) -> Iterator[ValueDiff]:
    if not isinstance(new, JsonText):
        yield ValueDiff("type", place, olds, new)
        return
    # One line of JSON is a value and a list of lines at once.
    as_lines = any(text.lines for text in (*olds, new))
    *values, value = ([text.value] if as_lines and not text.lines else text.value for text in (*olds, new))
    yield from departures(values, value, (*place, JSON), on_noise)


def _in_texts(
    olds: Sequence[str], new: str, place: Place, on_noise: Callable[[Place, bool], None]
) -> Iterator[ValueDiff]:
    pattern = pattern_of(olds)
    if len(set(olds)) > 1 and len(set(map(skeleton, olds))) > 1:
        on_noise(place, pattern.partial)
    if not pattern.matches(new):
        before, after = olds[0].split("\n"), new.split("\n")
        resized = len(before) != len(after)
        yield ValueDiff(
            "size" if resized else "order" if is_reordered(before, after) else "value", place, olds, new
        )
