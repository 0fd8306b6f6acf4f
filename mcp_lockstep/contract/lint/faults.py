"""What lint finds in one definition, before it is known whose that is or on which line it stands."""

import json
from dataclasses import dataclass
from typing import Any

from mcp_lockstep.json_schema.keywords import Trail
from mcp_lockstep.rules import Rule


@dataclass(frozen=True)
class LintFault:
    """What lint finds in one definition, before it is known whose that is or on which line it stands."""

    rule: Rule
    pointer: Trail
    message: str
    path: str = ""
    """The argument or field, as a caller would name it."""


def as_json(value: Any) -> str:
    """A value for a message. A long one is left out whole: cut short, a secret in it could not be masked."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else "a long value"
