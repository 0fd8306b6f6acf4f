"""What stays the same in a text from one run of a server to the next."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Final

from mcp_lockstep.cases.portable_regex import escape
from mcp_lockstep.checks.compare.normal_form import CLOCK, PLACE, spelt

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
