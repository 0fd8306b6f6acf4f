"""Splitting a text into the spans that a case may keep as they are, and those that change."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import combinations
from typing import Final, Literal

from mcp_lockstep import secrets
from mcp_lockstep.cases import one_offs
from mcp_lockstep.cases.one_offs import Clock
from mcp_lockstep.recording.origins import Origins
from mcp_lockstep.recording.scratch import Scratch

_WORD: Final = re.compile(r"[\w-]+", re.ASCII)
_PROSE: Final = re.compile("[A-Za-z][a-z]*")
_LABEL: Final = re.compile(r"""(?:([A-Za-z_]+)\\?["'*`]{0,2}(?: is|:|=)?[*]{0,2} ?\\?["'`(\[]?)?(#?)\Z""")
_LONGEST_VALUE: Final = 4000
_SHORTEST_INSIDE_A_WORD: Final = 6


@dataclass(frozen=True)
class Stretch:
    start: int
    end: int
    kind: Literal["scratch", "secret", "reading", "random", "id", "plain"]
    regex: str
    """A regex for whatever may stand there on the next run."""
    label: str = ""
    """The name of the span's field, or the word before it."""


@dataclass(frozen=True)
class Splitter:
    scratch: Scratch
    clock: Clock
    origins: Origins
    nouns: tuple[str, ...]
    """The words of the tool's name. In the answer of `create_note`, the 7 of `note 7` is an id."""
    judged: secrets.JudgedSecrets
    """The secrets of this call and its answer."""

    def spans(self, text: str, name: str) -> list[Stretch]:
        """The spans of a text, in order and without overlaps. `name` is the field that holds the text."""
        taken = bytearray(len(text))
        found = []
        for candidate in self._candidates(text, name):
            if candidate.kind == "secret":  # What is left of it beside an earlier one is secret too.
                free = re.finditer(b"\0+", bytes(taken[candidate.start : candidate.end]))
                spans = [(candidate.start + run.start(), candidate.start + run.end()) for run in free]
            else:
                spans = (
                    [] if any(taken[candidate.start : candidate.end]) else [(candidate.start, candidate.end)]
                )
            for start, end in spans:
                taken[start:end] = b"\1" * (end - start)
                found.append(Stretch(start, end, candidate.kind, candidate.regex, candidate.label))
        return sorted(found, key=lambda span: span.start)

    def _candidates(self, text: str, name: str) -> Iterator[Stretch]:
        """The possible spans. An earlier one wins over those that overlap it."""
        yield from (Stretch(*match.span(), "scratch", ".+") for match in self.scratch.in_text.finditer(text))
        for start, end in secrets.secret_spans(text, self.judged):
            yield Stretch(start, end, "secret", _any_like(text[start:end]), _label(text, start) or name)
        for start, end, regex, is_new in one_offs.readings(text, self.clock):
            yield Stretch(start, end, "reading" if is_new else "plain", regex, _label(text, start) or name)
        if one_offs.is_weekday_now(text, name, self.clock):
            yield Stretch(0, len(text), "reading", r"\w+", name)
        for start, end in one_offs.base64_spans(text):
            yield Stretch(start, end, "random", r"[\w+/=]+", _label(text, start) or name)
        if whole := self._whole(text, name):
            yield whole
        # Most words are prose, and a long answer has many of them.
        is_prose = cache(lambda word: _PROSE.fullmatch(word) and not self.origins.of(word))
        before = name
        for word in _WORD.finditer(text):
            is_named = one_offs.names_an_id(before) or before == "is" or text.endswith("#", 0, word.start())
            if is_named or word[0] == text or not is_prose(word[0]):
                yield from self._in_word(text, word, name)
            before = word[0]

    def _whole(self, text: str, name: str) -> Stretch | None:
        """A span for a whole text that is an id of several words, such as a cursor or `user:7`."""
        if not 0 < len(text) <= _LONGEST_VALUE or _WORD.fullmatch(text) or re.search(r"\s|://", text):
            return None
        if one_offs.names_an_id(name) and one_offs.looks_random(text):
            return Stretch(0, len(text), "random", r"\S+", name)
        is_known = (origin := self.origins.of(text)) and origin.kind in ("random", "id")
        return Stretch(0, len(text), "id", r"\S+", name) if is_known or one_offs.names_an_id(name) else None

    def _in_word(self, text: str, match: re.Match[str], name: str) -> Iterator[Stretch]:
        word, (start, end) = match[0], match.span()
        is_whole = len(word) == len(text)
        label = name if is_whole else _label(text, start)
        if not is_whole and word.isdecimal():
            if re.match(r"[.:,]\d", text[end : end + 2]) or re.match(
                r"\d[.:,]", text[max(start - 2, 0) : start]
            ):
                return
            label = f"{label}_id" if label.lower() in self.nouns else label
        is_id = one_offs.names_an_id(label)
        is_random = len(word) <= _LONGEST_VALUE and one_offs.looks_random(word, called_an_id=is_id)
        origin = self.origins.of(word)
        if origin is None and len(word) > _SHORTEST_INSIDE_A_WORD:
            yield from self._inside(word, start)
        if is_random:
            yield Stretch(start, end, "random", one_offs.shape_of(word), label or name)
        elif origin or is_whole or is_id or re.search(r"\d", word):
            kind: Literal["id", "plain"] = "id" if one_offs.may_name_an_id(label) else "plain"
            yield Stretch(start, end, kind, r"\d+" if word.isdecimal() else r"[\w-]+", label)

    def _inside(self, word: str, offset: int) -> Iterator[Stretch]:
        """The spans of known ids inside a word such as `note-3f9a1c_v2`."""
        cuts = [-1, *(match.start() for match in re.finditer("[-_]", word)), len(word)]
        for before, end in combinations(cuts if 2 < len(cuts) < 12 else (), 2):
            part = word[before + 1 : end]
            origin = self.origins.of(part) if len(part) >= _SHORTEST_INSIDE_A_WORD else None
            if origin and origin.kind == "random":
                yield Stretch(offset + before + 1, offset + end, "random", one_offs.shape_of(part))


def _label(text: str, start: int) -> str:
    match = _LABEL.search(text[max(start - 30, 0) : start])
    return "" if not match else "id" if match[2] else match[1] or ""


def _any_like(secret: str) -> str:
    """A regex for a secret. It reveals only whether the secret has spaces and line breaks."""
    return r"[\s\S]+" if "\n" in secret else ".+" if re.search(r"\s", secret) else r"\S+"
