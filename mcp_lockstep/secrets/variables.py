"""Finding the value of a `${NAME}` in text, however a program has escaped, split or cut it.

A value is masked whether or not it looks secret, unless the match can be chance: `8080` inside `18080`,
or any `true`. A name like API_KEY only widens the search.
tests/suites/masking_vectors.yml holds the expected results.
"""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Final
from urllib.parse import unquote

from mcp_lockstep.secrets.judge import names_a_secret, secrets_in

MASK: Final = "***"

_AFTER_USER: Final = r"^[^\s:]+:(?!//)(\S+)$"
_PATH: Final = r"(?:~|\.{0,2})(?:/[\w .@-]+)+/?|[A-Za-z]:\\.*"
# Masking these wherever they stand would make every report unreadable, and hide nothing.
_SWITCH: Final = r"(?i)true|false|yes|no|on|off|none|null|."
_EVERYDAY: Final = (
    r"(?i)[0-9.]{1,3}|..|breaking|error|review|warning|compatible|passed|failed|legacy|modern|stdio|https?"
    r"|test|json|text"
)

# A word starts after another kind of character, or after an escape in JSON, in a URL or for a colour.
_WORD_START: Final = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9A-F]{2})|(?<=\[[0-9]{2}m))"
_WORD_END: Final = r"(?![A-Za-z0-9])"
_BACKSLASHES: Final = r"(?:\\|%5[Cc]){0,16}"
_SPACE: Final = r"(?:\s|\+|\\{1,4}[nrt]|%(?:25)?(?:20|0[9ADad])|&#x?[0-9ADad]{1,2};)"
_ENTITIES: Final = {"&": "amp", "<": "lt", ">": "gt", '"': "quot", "'": "apos"}
_PIECE_LENGTH: Final = 128
_SHORTEST_UNBOUNDED: Final = 8
_SHORTEST_LINE: Final = 4
_SHORTEST_CUT: Final = 10
_SHORTEST_FRAGMENT: Final = 12


@dataclass(frozen=True)
class Hidden:
    """A text to keep out of reports, and what to show in its place."""

    text: str
    label: str
    before: str = ""
    after: str = ""
    """Patterns for what must surround the text, where a match elsewhere would be chance."""

    @property
    def distinctive(self) -> bool:
        return not self.before and not self.after

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        if self._longest_run in text:  # Much cheaper than compiling and running the pattern.
            yield from (match.span(1) for match in self._pattern.finditer(text))

    def fragment_spans(self, text: str) -> Iterator[tuple[int, int]]:
        """The parts that are left where a logger has wrapped the text, or an ellipsis has cut it."""
        if self.distinctive and self.label == MASK and any(map(text.__contains__, self._half_fragments)):
            for offset in range(len(self.text) - _SHORTEST_FRAGMENT + 1):
                if (fragment := self.text[offset : offset + _SHORTEST_FRAGMENT]) in text:
                    yield from (match.span() for match in re.finditer(re.escape(fragment), text))
        if self.distinctive and ("..." in text or "…" in text):
            yield from self._cut_spans(text)

    @cached_property
    def _half_fragments(self) -> list[str]:
        """Short parts of the text. Every fragment holds one, and they are fewer to search for."""
        return re.findall(f"(?s).{{{_SHORTEST_FRAGMENT // 2}}}", self.text)

    @cached_property
    def _longest_run(self) -> str:
        return max(re.split(r"[^A-Za-z0-9]+", self.text), key=len)

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        parts = re.findall(r"(?s)\s+|\\*[^\\\s]|\\+", self.text)
        return re.compile(f"{self.before}({''.join(map(_in_any_escape, parts))}){self.after}")

    def _cut_spans(self, text: str) -> Iterator[tuple[int, int]]:
        if self.text[:_SHORTEST_CUT] not in text and self.text[-_SHORTEST_CUT:] not in text:
            return
        lengths = range(len(self.text) - 1, _SHORTEST_CUT - 1, -1)
        starts, ends = tuple(self.text[:n] for n in lengths), tuple(self.text[-n:] for n in lengths)
        for dots in re.finditer(r"\.{3,}|…", text):
            left, right = dots.span()
            if text.endswith(starts, 0, left):
                yield left - next(len(start) for start in starts if text.endswith(start, 0, left)), left
            if text.startswith(ends, right):
                yield right, right + next(len(end) for end in ends if text.startswith(end, right))


def hidden_in_variable(name: str, value: str) -> Iterator[Hidden]:
    """What to mask for a variable: its value, each of its lines, and each password inside it."""
    value, placeholder = value.strip(), f"${{{name}}}"
    secret = names_a_secret(name) and not re.fullmatch(_PATH, value)
    label = MASK if secret else placeholder
    yield Hidden(placeholder, placeholder)  # Text that is masked twice must not change the second time.
    if _is_everyday(value, secret=secret):
        yield Hidden(value, label, rf"\b{name}[\\\"']{{0,2}}(?:=|: ?)[\\\"']{{0,2}}", _WORD_END)
    lines = [line.strip() for line in re.split(r"[\r\n]+", value)]
    # Messages show a URL without its userinfo and its query.
    address = re.sub(r"(?<=://)\S*@|[?#].*", "", value) if re.match(r"https?://", value) else ""
    for text in (value, address, *(line for line in lines if len(line) >= _SHORTEST_LINE)):
        yield from _hidden(text, label, secret=secret)
    for password in sorted(secrets_in(value, name, setting=True)):
        yield from hidden_in_secret(password)
    for password in re.findall(_AFTER_USER, value) if secret else ():
        yield from hidden_in_secret(password)


def hidden_in_secret(value: str) -> Iterator[Hidden]:
    for text in dict.fromkeys((value, unquote(value), value.replace("\\n", "\n"))):
        yield from _hidden(text.strip(), MASK, secret=True)


def base64_spellings(value: str) -> set[str]:
    raw, spellings = value.encode(errors="replace"), set()
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        spellings.add(encode(raw).decode())
        # Within a longer text, as in `user:password`, the value may start at any of three offsets.
        for skip in range(3):
            spellings.add(encode(raw[skip : skip + (len(raw) - skip) // 3 * 3]).decode())
    return {spelling for spelling in spellings if len(spelling) >= _SHORTEST_UNBOUNDED}


def _is_everyday(text: str, *, secret: bool) -> bool:
    return bool(re.fullmatch(_SWITCH, text) or (not secret and re.fullmatch(_EVERYDAY, text)))


def _hidden(text: str, label: str, *, secret: bool) -> Iterator[Hidden]:
    if not text or _is_everyday(text, secret=secret):
        return
    for spelling in (text, *base64_spellings(text)):
        if len(spelling) <= _PIECE_LENGTH:
            yield Hidden(spelling, label, *(_surroundings(text, secret=secret) if spelling == text else ()))
            continue
        # Pieces keep patterns small, and find a long value of which only a part was printed.
        starts = [*range(0, len(spelling) - _PIECE_LENGTH, _PIECE_LENGTH), len(spelling) - _PIECE_LENGTH]
        pieces = (spelling[start : start + _PIECE_LENGTH] for start in starts)
        yield from (Hidden(piece, label) for piece in pieces if piece.strip())


def _surroundings(text: str, *, secret: bool) -> tuple[str, str]:
    if re.fullmatch(_PATH, text) and not secret:
        return _WORD_START, "" if text.endswith("/") else r"(?![\w-])"
    if re.fullmatch(r"[0-9]{1,7}", text) and not secret:  # Not part of a date, a version or a decimal.
        return rf"{_WORD_START}(?<![0-9][.,-])", rf"{_WORD_END}(?![.,-][0-9])"
    if re.fullmatch("[A-Za-z]{1,7}" if secret else "[A-Za-z]{1,11}", text):
        # Not part of an id, a path or a JSON key.
        return rf"{_WORD_START}(?<![A-Za-z0-9][_./-])", rf'{_WORD_END}(?![_./-][A-Za-z0-9]|\\*":)'
    if len(text) < _SHORTEST_UNBOUNDED:
        return _WORD_START, _WORD_END
    return "", ""


def _in_any_escape(part: str) -> str:
    """A pattern for a run of spaces, or for a character with the backslashes before it."""
    character = part[-1]
    if character.isspace():
        return _SPACE + ("{0,64}" if "\n" in part else "{1,64}")  # Node's JUnit drops line breaks.
    if character == "\\":
        return r"(?:\\|%5[Cc])" + _BACKSLASHES
    if character.isascii() and character.isalnum():
        return part if part == character else _BACKSLASHES + character
    code, utf8 = ord(character), character.encode(errors="surrogatepass")
    units = re.findall("....", character.encode("utf-16-be", "surrogatepass").hex())
    after_backslash = (
        r"\\+".join(f"u{unit}" for unit in units),
        r"\\+".join(f"x{byte:02x}" for byte in utf8),
        f"x{code:02x}|u{code:08x}",
    )
    escapes = (
        rf"(?<=\\)(?:{'|'.join(after_backslash)})",
        "".join(f"%(?:25)?{byte:02x}" for byte in utf8),
        f"&(?:amp;)?(?:#0*{code}|#x0*{code:x}|{_ENTITIES.get(character, f'#{code}')});",
    )
    return f"{_BACKSLASHES}(?:(?i:{'|'.join(escapes)})|{re.escape(character)})"
