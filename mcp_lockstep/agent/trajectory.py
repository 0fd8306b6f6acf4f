"""What a model did in one run."""

from dataclasses import dataclass, field
from typing import Any, Literal

from mcp_lockstep.agent.model_endpoint import ChatMessage, Tokens
from mcp_lockstep.cases.matchers import show
from mcp_lockstep.cases.outcomes import Outcome

CallStatus = Literal["ok", "error", "denied", "forbidden", "unapproved", "malformed", "unknown"]
"""Only a call that is `ok` or an `error` reached the server."""


@dataclass(frozen=True)
class ModelCall:
    tool: str
    arguments: Any
    """A JSON object, or the malformed value that the model sent instead."""
    step: int
    """Which of the model's answers held the call, from 1. Calls made in parallel share a step."""
    turn: int
    """How many replies the user had given before the call."""
    status: CallStatus
    outcome: Outcome | None = None

    def __str__(self) -> str:
        return f"{self.tool} {show(self.arguments)}"


@dataclass
class Trajectory:
    messages: list[ChatMessage]
    calls: list[ModelCall] = field(default_factory=list)
    pauses: list[int] = field(default_factory=list)
    """The steps at which the model ended a turn."""
    tokens: Tokens = field(default_factory=Tokens)
    out_of_steps: bool = False
    broke_off: str | None = None
    """Why the run ended early, if not for lack of steps, completing "the model …"."""
