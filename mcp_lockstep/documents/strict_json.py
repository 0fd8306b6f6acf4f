"""JSON without the leniencies of `json.loads`: duplicate keys, NaN and unbounded depth."""

import json
import math
import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, Final

from mcp_lockstep.documents import MAX_DEPTH, Document, Pointer
from mcp_lockstep.errors import InputError

_TOKEN: Final = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\[\],\n]|[^\s{}\[\],:"]+')
_GAP: Final = re.compile(r"[\s,:]*")
_NUMBER: Final = re.compile(r"NaN|-?Infinity|-?\d+(\.\d+)?([eE][+-]?\d+)?")


def parse_json(text: str, name: str) -> Document:
    if not text.strip():
        raise InputError(f"{name}:1: the file is empty")
    try:
        data = json.loads(text, object_pairs_hook=_unique, parse_constant=_finite, parse_float=_finite)
        if _too_deep(data):
            raise RecursionError
    except json.JSONDecodeError as error:
        raise InputError(
            f"{name}:{error.lineno}: broken JSON at column {error.colno}: {error.msg}"
        ) from error
    except (ValueError, RecursionError) as error:
        raise _locate_fault(text, name) from error

    return Document(name, data, _line_finder(text))


def _line_finder(text: str) -> Callable[[Pointer], int]:
    """Opens only the lists and objects on the way to a pointer, and lets `json` skip the rest."""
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


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("duplicate key")
    return mapping


def _finite(token: str) -> float:
    number = float(token)
    if not math.isfinite(number):
        raise ValueError(token)
    return number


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


def _values(text: str) -> Iterator[tuple[tuple[str | int, ...], int, str]]:
    """Each value's pointer, line (its key's, in an object) and first token, in a text that may be broken."""
    trail: list[str | int] = []
    line, key_line, wants_key = 1, 0, False
    for match in _TOKEN.finditer(text):
        token = match.group()
        if token == "\n":
            line += 1
        elif token in "}]":
            trail.pop()
            wants_key = False
        elif token == ",":
            if isinstance(trail[-1], int):
                trail[-1] += 1
            else:
                wants_key = True
        elif wants_key:
            trail[-1], key_line, wants_key = json.loads(token), line, False
        else:
            yield tuple(trail), key_line or line, token
            key_line, wants_key = 0, token == "{"
            if token in "{[":
                trail.append("" if wants_key else 0)


def _locate_fault(text: str, name: str) -> InputError:
    seen: dict[tuple[str | int, ...], int] = {}
    for pointer, line, token in _values(text):
        if len(pointer) > MAX_DEPTH:
            return InputError(f"{name}:{line}: nested deeper than the limit of {MAX_DEPTH} levels")
        if pointer in seen:
            return InputError(f"{name}:{line}: duplicate key {pointer[-1]!r} (first on line {seen[pointer]})")
        if _NUMBER.fullmatch(token) and not math.isfinite(float(token)):
            return InputError(f"{name}:{line}: {token[:40]} is not a number that JSON can hold")
        seen[pointer] = line
    return InputError(f"{name}:1: broken JSON")
