"""How the fake upstream is to answer. The keys are explained in schemas/case.schema.json."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class ScriptedReply:
    status: int = 200
    body: Any = field(default_factory=dict)
    """The response body. Text is sent as it is, anything else as JSON."""
    headers: Mapping[str, str] = field(default_factory=dict)
    delay: float = 0
    fault: Literal["hang", "stall", "drip", "malformed", "close", "lose-reply"] | None = None
    when: Mapping[str, Any] = field(default_factory=dict)
    """Matchers that choose the requests which get this reply."""
