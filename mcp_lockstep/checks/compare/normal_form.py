"""Answers and files without what says nothing about behaviour: layout, the clock, the scratch path."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, Final
from urllib.parse import quote

from mcp_lockstep.cases.one_offs import Clock, is_reading, parsed_json, readings
from mcp_lockstep.checks.compare.side import Transcript
from mcp_lockstep.checks.generate.sequences.sequence import SCRATCH

# Characters for private use, which stand for a part of a text.
CLOCK: Final = "\ue000"
PLACE: Final = "\ue001"

_DEEPEST: Final = 60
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

    def __init__(self, transcript: Transcript, made_up: Mapping[str, int]) -> None:
        scratch = transcript.values["scratch"]
        now = time.time()
        self._clock = Clock(now - _RUN_SECONDS, now, now)
        self._made_up, self._step = made_up, 0
        self._timeless: dict[str, str] = {}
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
        if text not in self._timeless:  # A store holds the same texts after each write.
            self._timeless[text] = self._without_times(text)
        return self._timeless[text]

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
