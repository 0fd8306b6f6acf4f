"""A schema's regular expressions, read as ECMA-262 and matched under a time limit."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Final

from mcp_lockstep.json_schema.limits import TooCostly, Undecided, check_deadline
from mcp_lockstep.json_schema.structure import cut_short

if TYPE_CHECKING:
    import regex

_MATCH_SECONDS: Final = 0.5
MAX_UNROLLED: Final = 200_000

_TOKEN: Final = re.compile(
    r"""(?P<open>\((?:\?(?:[:=!>]|<[=!]|P?<\w+>|[a-z-]+:))?(?!\?))
      | (?P<close>\)) | (?P<bar>\|)
      | (?P<repeat>(?:[*+?]|\{\d{1,9}(?:,\d{0,9})?\})\??)
      | (?P<anchor>[$^]|\\[AbBzZ])
      | (?P<other>\\[1-9]\d*|\\k<\w+>|\(\?P=\w+\)|\(\?[a-z]+\))
      | (?P<character>\[(?:\[:\^?[a-z]+:\]|[^\]\\]|\\.)*\]
          |\\(?:[pPux]\{[^}]*\}|u[dD][89abAB]\w\w\\u\w{4}|u\w{4}|x\w\w|[cpP]\w|.)|[^(\[\\])""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPE: Final = re.compile(r"\\(?:[ux]\{\w+\}|u[dD][89abAB]\w\w\\u\w{4}|c[A-Za-z]|.)", re.DOTALL)
_SPACE: Final = r"\t-\r \xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_NOT_SPACE: Final = (
    r"\x00-\x08\x0e-\x1f!-\x9f\xa1-\u167f\u1681-\u1fff\u200b-\u2027\u202a-\u202e"
    r"\u2030-\u205e\u2060-\u2fff\u3001-\ufefe\uff00-\U0010ffff"
)
# Python's classes take in all of Unicode; those of ECMA-262 do not.
_CLASSES: Final = {
    r"\d": "0-9",
    r"\D": r"\x00-/:-\U0010ffff",
    r"\w": "A-Z_a-z0-9",
    r"\W": r"\x00-/:-@\[-\^`{-\U0010ffff",
    r"\s": _SPACE,
    r"\S": _NOT_SPACE,
}
_WHOLE: Final = {".": r"[^\n\r\u2028\u2029]", "[^]": r"[\x00-\U0010ffff]", "[]": r"[^\x00-\U0010ffff]"}
_ANCHORS: Final = {"$": r"\Z", r"\z": r"\Z", r"\A": "^", r"\b": r"(?a:\b)", r"\B": r"(?a:\B)"}


@dataclass(frozen=True)
class Token:
    kind: str
    """The name of the group of `_TOKEN` that matched."""
    text: str
    """The token in the syntax of the `regex` library."""


def matches(pattern: str, text: str) -> bool:
    check_deadline()
    try:
        return compiled(pattern).search(text, timeout=_MATCH_SECONDS) is not None
    except TimeoutError:
        raise TooCostly(f"the pattern {cut_short(pattern, 80)} takes too long to match") from None


@lru_cache(maxsize=4096)
def compiled(pattern: str) -> "regex.Pattern[str]":
    import regex

    parts = tokens(pattern)
    if _unrolled_size(parts) > MAX_UNROLLED:
        raise Undecided(f"the pattern {cut_short(pattern, 80)} repeats too much to be compiled")
    try:
        return regex.compile("".join(token.text for token in parts))
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        raise Undecided(f"the pattern {cut_short(pattern, 80)} is not valid: {error}") from None


def tokens(pattern: str) -> list[Token]:
    found, position = [], 0
    while position < len(pattern):
        match = _TOKEN.match(pattern, position)
        if not match or not match.lastgroup:
            raise Undecided(f"the pattern {cut_short(pattern, 80)} is not valid at character {position + 1}")
        kind, text, position = match.lastgroup, match.group(), match.end()
        if kind == "character":
            text = _character(text)
        elif kind == "anchor":
            text = _ANCHORS.get(text, text)
        elif text.startswith(r"\k"):
            text = rf"\g{text[2:]}"
        found.append(Token(kind, text))
    return found


def repeat_bounds(text: str) -> tuple[int, int | None]:
    """The least and most rounds of a `repeat` token."""
    if text[0] != "{":
        return int(text[0] == "+"), 1 if text[0] == "?" else None
    least, comma, most = text.strip("{}?").partition(",")
    return int(least), (int(most) if most else None) if comma else int(least)


def _character(text: str) -> str:
    if text in _WHOLE:
        return _WHOLE[text]
    if text in _CLASSES:
        return f"[{_CLASSES[text]}]"
    if len(text) == 1:
        return re.escape(text)
    # Beside a class a dash is itself, and must not start a range with the class's spelled-out end.
    text = re.sub(
        r"(\\[dws])-|\\.", lambda match: rf"{match[1]}\-" if match[1] else match[0], text, flags=re.I
    )
    return _ESCAPE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    text = match.group()
    try:
        if text[2:3] == "{":
            return rf"\U{int(text[3:-1], 16):08x}"
        if text[1] == "u" and len(text) > 2:
            return bytes.fromhex(text.replace(r"\u", "")).decode("utf-16-be")
    except ValueError:
        return text  # `regex` will refuse it, and say why.
    return rf"\x{ord(text[2]) % 32:02x}" if text[1] == "c" and len(text) > 2 else _CLASSES.get(text, text)


def _unrolled_size(parts: list[Token]) -> int:
    """A pattern's compiled size. `regex` writes out each round of a repeat, so nested counts multiply."""
    sizes, last = [0], 0
    for token in parts:
        if token.kind == "open":
            sizes.append(0)
        elif token.kind == "repeat":
            rounds = max(repeat_bounds(token.text)[0], 1)
            sizes[-1] += last * (rounds - 1)
            last *= rounds
        else:
            last = sizes.pop() if token.kind == "close" and len(sizes) > 1 else 1
            sizes[-1] += last
    return sum(sizes)
