"""JSON values as JSON Schema sees them: 1 equals 1.0, and neither equals true."""

import json
import math
from fractions import Fraction
from typing import Any, Final

DEEPEST: Final = 128
_HEAVIEST_QUOTED: Final = 10_000

_ENCODER: Final = json.JSONEncoder(sort_keys=True, ensure_ascii=False)


def canonical(value: Any) -> str:
    """JSON text that two values share exactly if they are equal."""
    return _ENCODER.encode(_whole_numbers(value))


def exact(number: float) -> Fraction:
    """A number as it was written, so that 0.07 is a multiple of 0.01."""
    return Fraction(number) if isinstance(number, int) else Fraction(repr(number))


def kind_of(value: Any) -> str:
    """A value's JSON type, with numbers parted into `integer` and `fraction`."""
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "integer" if isinstance(value, int) or value.is_integer() else "fraction"
    if isinstance(value, str):
        return "string"
    return "null" if value is None else "object" if isinstance(value, dict) else "array"


def json_type_of(value: Any) -> str:
    kind = kind_of(value)
    return "number" if kind in ("integer", "fraction") else kind


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _whole_numbers(field) for name, field in value.items()}
    if isinstance(value, list):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def count_parts(value: Any) -> float:
    """About how many parts a value has once it is written out. Infinite if it nests beyond DEEPEST.

    A value from the solver shares its parts, so it may be far larger as text than it is in memory.
    """
    known: dict[int, tuple[float, int]] = {}

    def measure(part: Any) -> tuple[float, int]:
        if not isinstance(part, dict | list):
            return 1 + (len(part) // 100 if isinstance(part, str) else 0), 0
        if id(part) not in known:
            inside = [measure(child) for child in (part.values() if isinstance(part, dict) else part)]
            known[id(part)] = 1.0 + sum(n for n, _ in inside), 1 + max((d for _, d in inside), default=0)
        return known[id(part)]

    parts, depth = measure(value)
    return parts if depth <= DEEPEST else math.inf


def dedented(text: Any) -> Any:
    """A description without indentation, which Python strips from docstrings since 3.13. None if empty."""
    if not isinstance(text, str):
        return text
    return "\n".join(line.strip() for line in text.strip().splitlines()) or None


def masked(text: str) -> str:
    """Text with its secrets masked. Call this before cutting: half of a secret is not recognised."""
    from mcp_lockstep.secrets import mask

    return mask(text)


def cut_short(text: str, width: int) -> str:
    text = masked(text) if len(text) > width else text
    return text if len(text) <= width else f"{text[: width - 3]}..."


def brief(value: Any) -> str:
    """A value as it is quoted in a sentence."""
    if isinstance(value, dict | list) and count_parts(value) > _HEAVIEST_QUOTED:
        return "a very large value"
    return cut_short(canonical(value), 60)
