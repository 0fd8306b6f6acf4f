"""Parsing JSON without the leniencies of `json.loads`: duplicate keys, NaN and unbounded depth."""

import json
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, Final

from mcp_lockstep.documents import MAX_DEPTH, Document, Pointer
from mcp_lockstep.documents.walk import values
from mcp_lockstep.errors import InputError

_GAP: Final = re.compile(r"[\s,:]*")


@dataclass(frozen=True)
class _Refused:
    """Takes the place of a value that strict JSON cannot hold, so that its line can be found."""

    cause: str


def parse_json(text: str, name: str) -> Document:
    if not text.strip():
        raise InputError(f"{name}:1: the file is empty")
    try:
        data, anything_refused = _load(text)
    except json.JSONDecodeError as error:
        cause = f"broken JSON at column {error.colno}: {_cause(error)}"
        raise InputError(f"{name}:{error.lineno}: {cause}") from error
    except RecursionError as error:
        raise InputError(f"{name}: nested deeper than the limit of {MAX_DEPTH} levels") from error
    except ValueError as error:
        before = re.split(r"(?<!\d)\d{4300}", text, maxsplit=1)[0].count("\n")
        raise InputError(f"{name}:{before + 1}: a number has more than the limit of 4,300 digits") from error
    line = _line_finder(text, name)
    for pointer, value in values(data) if anything_refused or _too_deep(data) else ():
        if len(pointer) > MAX_DEPTH:
            raise InputError(f"{name}:{line(pointer)}: nested deeper than the limit of {MAX_DEPTH} levels")
        if isinstance(value, _Refused):
            raise InputError(f"{name}:{line([*pointer, 0])}: {value.cause}")
    return Document(name, data, line)


def _cause(error: json.JSONDecodeError) -> str:
    before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
    if before.endswith(",") and after.startswith(("]", "}")):
        return "JSON allows no comma before a closing bracket"
    if after.startswith(("//", "/*", "#")):
        return "JSON allows no comments"
    return "remove Markdown's fence" if after.startswith("```") else error.msg


def _load(text: str) -> tuple[Any, bool]:
    refused: list[_Refused] = []

    def refuse(cause: str) -> _Refused:
        refused.append(_Refused(cause))
        return refused[-1]

    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any] | _Refused:
        return unique if len(unique := dict(pairs)) == len(pairs) else refuse("duplicate key")

    def number(token: str) -> float | _Refused:
        finite = math.isfinite(value := float(token))
        return value if finite else refuse(f"{token[:40]} is not a number that JSON can hold")

    return json.loads(text, object_pairs_hook=mapping, parse_constant=number, parse_float=number), bool(
        refused
    )


def _line_finder(text: str, name: str) -> Callable[[Pointer], int]:
    """A function that finds a pointer's line. It opens only the lists and objects on the way there.

    Opening an object that has a key twice raises an InputError with both lines.
    """
    skip = json.JSONDecoder().raw_decode

    def past_gap(position: int) -> int:
        gap = _GAP.match(text, position)
        return gap.end() if gap else position

    @cache
    def members(start: int, line: int) -> dict[str | int, tuple[int, int, int]]:
        """For each member: its key's line, and its value's offset and line."""
        found: dict[str | int, tuple[int, int, int]] = {}
        counted, position = start, past_gap(start + 1)
        while text[start] in "{[" and text[position] not in "}]":
            line, counted = line + text.count("\n", counted, position), position
            key: str | int = len(found)
            if text[start] == "{":
                key, end = skip(text, position)
                position = past_gap(end)
            if key in found:
                raise InputError(f"{name}:{line}: duplicate key {key!r} (first on line {found[key][0]})")
            found[key] = line, position, line + text.count("\n", counted, position)
            position = past_gap(skip(text, position)[1])
        return found

    def line(pointer: Pointer) -> int:
        start = past_gap(0)
        shown = start_line = text.count("\n", 0, start) + 1
        for part in pointer:
            if part not in members(start, start_line):
                break
            shown, start, start_line = members(start, start_line)[part]
        return shown

    return line


def _too_deep(data: Any) -> bool:
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        level = [
            child
            for value in level
            if isinstance(value, dict | list)
            for child in (value.values() if isinstance(value, dict) else value)
        ]
    return bool(level)


# A string or a comment that is never closed runs to the end, so that nothing is searched twice.
_STRING: Final = r'"(?:[^"\\\n]|\\.)*"?'
_COMMENT: Final = re.compile(rf"{_STRING}|(//[^\n]*|/\*(?s:.*?)(?:\*/|\Z))")
_LAST_COMMA: Final = re.compile(rf"{_STRING}|(,)(?=\s*[\]}}])")


def parse_jsonc(text: str, name: str) -> Document:
    """Parse JSON with comments and last commas. They become blanks, so lines and columns stay the same."""

    def blanked(match: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0]

    return parse_json(_LAST_COMMA.sub(blanked, _COMMENT.sub(blanked, text)), name)
