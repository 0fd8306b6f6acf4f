"""Writing JSON values as YAML that reads back the same by the rules of 1.1 and of 1.2."""

import json
import re
from collections.abc import Mapping
from typing import Any, Final

_PLAIN: Final = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)\Z)[A-Za-z_][\w./-]*\Z", re.ASCII)


def flow(value: Any) -> str:
    """The value on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str) and _PLAIN.match(value):
        return value
    text = json.dumps(value, ensure_ascii=False)
    # JSON lets through characters that YAML refuses, or reads as the end of a line.
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def list_item(entry: Mapping[str, Any]) -> str:
    """One entry of a list, a key a line."""
    return "- " + "\n  ".join(f"{flow(key)}: {flow(value)}" for key, value in entry.items())
