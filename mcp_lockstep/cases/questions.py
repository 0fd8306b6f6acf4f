"""What a server may ask its client during a case, and the answers that the case gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final, Literal

from mcp_lockstep.cases.matchers import differences, show

QuestionKind = Literal["elicitation", "sampling", "roots"]
QUESTION_KINDS: Final[dict[str, QuestionKind]] = {
    "elicitation/create": "elicitation",
    "sampling/createMessage": "sampling",
    "roots/list": "roots",
}
"""The kind of question by its method. Each kind also names the client capability that allows it."""

Answerer = Callable[[str, Mapping[str, Any]], Mapping[str, Any] | None]
"""Maps a question's method and params to the client's result, or to None if the client refuses."""


@dataclass(frozen=True)
class Ask:
    kind: QuestionKind
    expect: Mapping[str, Any]
    """Matchers on the question's params."""
    answer: Mapping[str, Any]


def capabilities_for(asks: Iterable[Ask]) -> dict[str, dict[str, Any]]:
    """The capabilities that a client must declare to be asked these questions."""
    declared: dict[str, dict[str, Any]] = {}
    for ask in asks:
        declared.setdefault(ask.kind, {}).update({feature: {} for feature in _features(ask)})
    return declared


def _features(ask: Ask) -> list[str]:
    if ask.kind == "sampling":
        return [
            name for name, key in (("tools", "tools"), ("context", "includeContext")) if key in ask.expect
        ]
    if ask.kind == "roots":
        return []
    if ask.expect.get("mode") == "url" or "url" in ask.expect:
        return ["url"]
    is_form = ask.expect.get("mode") == "form" or "requestedSchema" in ask.expect or "content" in ask.answer
    return ["form"] if is_form else ["form", "url"]


def undeclared(method: str, params: Mapping[str, Any], declared: Mapping[str, Any]) -> str | None:
    """The capability that a server's request needs, and that the client has not declared."""
    kind = method.partition("/")[0]
    if kind in (*QUESTION_KINDS.values(), "tasks") and kind not in declared:
        return kind
    mode = "url" if params.get("mode") == "url" else "form"
    if kind == "elicitation" and mode not in (declared[kind] or ["form"]):
        return f"elicitation.{mode}"
    return (
        "sampling.tools"
        if kind == "sampling" and params.get("tools") and "tools" not in declared[kind]
        else None
    )


class Questions:
    """Checks the server's questions against the `asks` of one case, a step at a time.

    Roots are a standing fact of the client. Legacy servers ask for them as soon as they are connected, and
    again at will, so a case that has roots gives them whenever they are asked for.
    """

    def __init__(self, roots: Mapping[str, Any] | None) -> None:
        self.wrong: str | None = None
        """The first question that was not expected."""
        self._roots, self._roots_given = roots, False
        self._awaited: list[Ask] = []

    def begin_step(self, asks: Sequence[Ask]) -> None:
        self._awaited = list(asks)
        self._roots = next((ask.answer for ask in asks if ask.kind == "roots"), self._roots)

    def answer(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any] | None:
        kind = QUESTION_KINDS.get(method)
        if kind == "roots" and self._roots is not None:
            self._roots_given = True
            return self._roots
        asked = {"mode": "form", **params} if kind == "elicitation" else dict(params)
        asked.pop("_meta", None)
        ask = next((awaited for awaited in self._awaited if awaited.kind != "roots"), None)
        if ask is None or ask.kind != kind:
            instead = f"where {ask.kind} was expected" if ask else "which `asks` does not expect"
            self.wrong = (
                self.wrong or f"asks: the server asked for {kind or method}, {instead}: {show(asked)}"
            )
        elif found := differences(ask.expect, asked):
            self.wrong = self.wrong or f"asks: in the {kind} {show(asked)}, {found[0]}"
        else:
            self._awaited.remove(ask)
            return ask.answer
        return None

    @property
    def awaits_roots(self) -> bool:
        return not self._roots_given and any(ask.kind == "roots" for ask in self._awaited)

    def unasked(self) -> list[str]:
        left = (ask for ask in self._awaited if not (ask.kind == "roots" and self._roots_given))
        return [f"asks: the server did not ask for {ask.kind} {show(ask.expect)}" for ask in left]
