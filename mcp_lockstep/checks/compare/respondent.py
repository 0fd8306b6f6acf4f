"""Answering a server's questions in the same way each time, and noting them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.cases.placeholders import fill
from mcp_lockstep.cases.questions import QUESTION_KINDS, Ask, QuestionKind, capabilities_for
from mcp_lockstep.checks.generate.harmless import made_up
from mcp_lockstep.checks.generate.sequences.sequence import Start
from mcp_lockstep.client.client import Persona
from mcp_lockstep.documents.walk import member

ANSWERED: Final[tuple[QuestionKind, ...]] = ("elicitation", "sampling")
_COMPLETION: Final = {"role": "assistant", "content": {"type": "text", "text": "lockstep"}, "model": "none"}


@dataclass(frozen=True)
class Question:
    kind: QuestionKind
    params: Mapping[str, Any]
    answer: Mapping[str, Any]


class Respondent:
    def __init__(self, scratch: str) -> None:
        self.asked: list[Question] = []
        """The questions of this step. Roots are left out, since a server may ask for those at any time."""
        self.gave_roots = False
        self._start, self._scratch = Start(), scratch
        self._given: list[Ask] = []

    def persona(self, start: Start) -> Persona:
        self._start = start
        kinds: list[QuestionKind] = [*(ANSWERED if start.consent else ())]
        kinds += ["roots"] if start.roots else []
        return Persona(capabilities_for(Ask(kind, {}, {}) for kind in kinds), answer=self._answer)

    def begin_step(self, given: Iterable[Ask]) -> None:
        """A user who accepts gives the answers of the case that the step came from."""
        self.asked.clear()
        self.gave_roots = False
        self._given = list(given) if self._start.consent == "accept" else []

    def _answer(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any] | None:
        kind = QUESTION_KINDS.get(method)
        if kind == "roots" and self._start.roots:
            self.gave_roots = True
            return dict(fill(self._start.roots, {"scratch": self._scratch}))
        if not self._start.consent or kind is None or kind not in ANSWERED:
            return None
        if given := next((ask for ask in self._given if ask.kind == kind), None):
            self._given.remove(given)
        answer = given.answer if given else self._made_up_answer(kind, params)
        shown = {key: value for key, value in params.items() if key not in ("_meta", "mode", "elicitationId")}
        self.asked.append(Question(kind, shown, answer))
        return answer

    def _made_up_answer(self, kind: QuestionKind, params: Mapping[str, Any]) -> Mapping[str, Any]:
        if kind == "sampling":
            return _COMPLETION
        if self._start.consent == "decline" or params.get("mode") == "url":  # Nobody goes to that URL.
            return {"action": "decline"}
        fields = member(member(params, "requestedSchema"), "properties")
        content = {name: _filled_in(name, member(fields, name)) for name in fields}
        return {"action": "accept", "content": content}


def _filled_in(name: str, field: Mapping[str, Any]) -> Any:
    if field.get("type") == "boolean":
        return True
    if "default" in field:
        return field["default"]
    if isinstance(members := field.get("enum"), list) and members:
        return members[0]
    if field.get("type") in ("integer", "number"):
        return field.get("minimum", 1)
    return [] if field.get("type") == "array" else made_up(name, "lockstep")
