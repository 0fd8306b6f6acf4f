"""JSON without the leniencies of `json.loads`: duplicate keys, NaN and unbounded depth."""

import json
import math
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, Final

from mcp_lockstep.documents import MAX_DEPTH, Document, Pointer
from mcp_lockstep.errors import InputError

_TOKEN: Final = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[{}\[\],\n]|[^\s{}\[\],:"]+')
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

    # Only a message needs a line, so a sound file is never scanned.
    @cache
    def lines() -> dict[tuple[str | int, ...], int]:
        return {pointer: line for pointer, line, _ in _values(text)}

    def line(pointer: Pointer) -> int:
        prefixes = (tuple(pointer[:length]) for length in range(len(pointer), -1, -1))
        return next(lines()[prefix] for prefix in prefixes if prefix in lines())

    return Document(name, data, line)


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
    """Each value's pointer, line (its key's, in an object) and first token, in the file's order."""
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
