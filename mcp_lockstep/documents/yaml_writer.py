"""Writing JSON values as YAML that reads back the same by the rules of 1.1 and of 1.2."""

import json
import re
from collections.abc import Mapping
from typing import Any, Final

_PLAIN: Final = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)\Z)[A-Za-z_][\w./-]*\Z", re.ASCII)
_WIDTH: Final = 110
# YAML finds the colon of a longer key only if the key is announced.
_LONGEST_KEY: Final = 1000


def flow(value: Any) -> str:
    """The value on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key, '')}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.match(value):
        return value
    if isinstance(value, str) and value.isprintable() and re.search(r'[\\"]', value):
        return "'" + value.replace("'", "''") + "'"  # These quotes leave a regex as it is.
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and "." not in text:
        return text.replace("e", ".0e")  # YAML 1.1 reads 1e+20 as text.
    # JSON lets through characters that YAML refuses, or reads as the end of a line.
    return text if text.isprintable() else "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def list_item(entry: Mapping[str, Any], indent: int = 0) -> str:
    """One entry of a list, a key a line. A value that is too long for its line goes on those below."""
    return f"{' ' * indent}- {_entries(entry, indent + 2).lstrip(' ')}"


def _key(key: Any, before_colon: str) -> str:
    text = flow(key)
    return text if len(text) < _LONGEST_KEY else f"? {text}{before_colon}"


def _entries(mapping: Mapping[str, Any], indent: int) -> str:
    margin, line_break = " " * indent, "\n" + " " * indent
    return "\n".join(
        _after(f"{margin}{_key(key, line_break)}:", value, indent) for key, value in mapping.items()
    )


def _after(start: str, value: Any, indent: int) -> str:
    """Write a value after `start`, which is the line so far and ends in a colon or a dash."""
    margin = " " * (indent + 2)
    if _is_lines(value):
        lines = (f"{margin}{line}" if line else "" for line in value.removesuffix("\n").split("\n"))
        return "\n".join([f"{start} |" if value.endswith("\n") else f"{start} |-", *lines])
    line = f"{start} {flow(value)}"
    if not (value and isinstance(value, Mapping | list | tuple)) or (
        len(line) <= _WIDTH and "\\n" not in line
    ):
        return line
    if not isinstance(value, Mapping):
        return "\n".join([start, *(_after(f"{margin}-", item, indent + 2) for item in value)])
    return list_item(value, indent) if start.endswith("-") else f"{start}\n{_entries(value, indent + 2)}"


def _is_lines(value: Any) -> bool:
    """Whether a value is text of several lines that survives an editor's trimming of white space."""
    return (
        isinstance(value, str)
        and "\n" in value.removesuffix("\n")
        and value.replace("\n", "").isprintable()
        and not re.search(r"\A\s| \n| \Z|\n\n\Z", value)
    )
