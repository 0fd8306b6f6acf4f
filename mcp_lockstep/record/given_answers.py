"""Answering a server's questions with the results that `call --answer` gives."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mcp_lockstep.cases.matchers import show
from mcp_lockstep.cases.playback import fill
from mcp_lockstep.cases.questions import QUESTION_KINDS, Ask, QuestionKind, capabilities_for
from mcp_lockstep.client.client import ClientProfile
from mcp_lockstep.errors import InputError

_TELLING_KEYS: dict[str, QuestionKind] = {"action": "elicitation", "role": "sampling", "roots": "roots"}


class GivenAnswers:
    def __init__(self, results: Sequence[Mapping[str, Any]]) -> None:
        self._given = [Ask(_kind_of(result), {}, result) for result in results]
        self._left: list[Ask] = []
        self.asks: list[Ask] = []
        """The questions so far, with their params as they were sent."""
        self.unanswered: str | None = None

    def persona(self, scratch: Path) -> ClientProfile:
        """The client profile for a new connection. It declares only what the given answers need."""
        self._left = [Ask(ask.kind, {}, fill(ask.answer, {"scratch": str(scratch)})) for ask in self._given]
        self.asks = []
        return ClientProfile(capabilities_for(self._given), answer=self._answer)

    def _answer(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any] | None:
        kind = QUESTION_KINDS.get(method)
        ask = next((given for given in self._left if given.kind == kind), None)
        if ask is None:
            self.unanswered = f"the server asked for {kind or method}, so give its --answer: {show(params)}"
            return None
        if kind != "roots":  # Those are given as often as they are asked for.
            self._left.remove(ask)
        self.asks.append(Ask(ask.kind, params, ask.answer))
        return ask.answer


def _kind_of(result: Mapping[str, Any]) -> QuestionKind:
    for key, kind in _TELLING_KEYS.items():
        if key in result:
            return kind
    raise InputError(
        '--answer must be a client\'s result: {"action": "accept", "content": {...}} for an elicitation, '
        '{"role": "assistant", "content": {...}, "model": "..."} for sampling, or {"roots": [...]}'
    )
