"""What the refusals of one operation say about its arguments."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.cases.playback import fill
from mcp_lockstep.cases.volatile import words_of
from mcp_lockstep.search.hints import mentions
from mcp_lockstep.search.slots import Place, Slot

_LONGEST: Final = 600
_MOST_BLAMED: Final = 6
_UNKNOWN: Final = r"(?i)not[ _]found|n[o']t exist|(?<!has )(?<!holds )(?<!contains )\bno \w|unknown"
_REJECTS: Final = rf"{_UNKNOWN}|invalid|out of range|must|exists|needs|requires|give "


@dataclass(frozen=True)
class Refusal:
    text: str
    """The words of the refusal, less what they quote of the call."""
    blamed: Sequence[Slot]
    """The places whose values it quotes, or else whose names it holds."""

    @property
    def kind(self) -> str:
        return re.sub(r"\d+", "", self.text[:200])

    @property
    def rejects_a_value(self) -> bool:
        return bool(re.search(_REJECTS, self.text))

    @property
    def knows_no_such_record(self) -> bool:
        return bool(re.search(_UNKNOWN, self.text))

    def may_mean(self, place: Place) -> bool:
        return not self.blamed or any(place[: len(slot.pointer)] == slot.pointer for slot in self.blamed)


def read_refusal(
    text: str, tool: str, slots: Sequence[tuple[Slot, Any]], captures: Mapping[str, Any]
) -> Refusal:
    """`slots` holds each value of the refused call with its place."""
    text = text.replace(tool, " ")
    sent = [(slot, _spellings(fill(value, captures))) for slot, value in slots]
    quoted = [
        slot for slot, spellings in sent if any(_word(own).search(text[:_LONGEST]) for own in spellings)
    ]
    named = [
        slot for slot, _ in slots if isinstance(slot.pointer[-1], str) and _names(text[:_LONGEST], slot.name)
    ]
    texts = (own for slot, spellings in sent if slot in quoted for own in spellings if own[2:])
    for own in sorted(texts, key=len, reverse=True):
        text = _word(own).sub(" ", text, count=1)
    return Refusal(text, ([slot for slot in quoted if slot in named] or [*quoted, *named])[:_MOST_BLAMED])


def _spellings(value: Any) -> list[str]:
    """The texts by which a refusal may quote a value: all of it, and of a path the last part."""
    texts = (str(value), str(value).rpartition("/")[2]) if type(value) in (str, int, float) else ()
    return [text[:80] for text in dict.fromkeys(texts) if text]


def _word(text: str) -> re.Pattern[str]:
    return re.compile(rf"(?i)(?<![\w.]){re.escape(text)}(?!\w)")


def _names(refusal: str, name: str) -> bool:
    """Whether a refusal names an argument, or what that stands for, as "No such task" does `task_id`."""
    *subject, last = words_of(name)
    is_a_reference = subject and last in ("id", "ids", "name", "path", "index", "key")
    return mentions(refusal, " ".join(subject) if is_a_reference else name)
