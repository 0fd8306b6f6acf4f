"""Turning differences into findings: one for each cause, though it may show in many calls and tools."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.cases.matchers import show
from mcp_lockstep.cases.volatile import looks_random
from mcp_lockstep.compare.changes import Signature, StepDiff, general_path
from mcp_lockstep.compare.values import (
    JsonText,
    MadeUpNumber,
    is_reordered,
    line_matches,
    pattern_of,
    plain,
    readable,
    spelt,
    type_of,
)
from mcp_lockstep.documents import spell
from mcp_lockstep.eras import Era
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.findings import LEVELS, Finding
from mcp_lockstep.rules import Rule

APPROVE_BREAK: Final = "If it is meant, accept it with `mcp-lockstep approve --as break --reason`."
_KEEP: Final = (
    "If it is meant, accept it with `mcp-lockstep approve --as fix --reason`. If not, fix the server and "
    "keep the evidence as a case."
)
_LONGEST_SHOWN: Final = 120
_VARIES_OTHERWISE: Final = {
    "format": "has another format",
    "time format": "has another format or unit",
    "range": "has another range or unit",
    "time": "lies at another distance from now",
    "value": "keeps to a value that was rare or unknown",
}

CALL_NOW_FAILS: Final = Rule(
    "call-now-fails",
    "breaking",
    "A call that succeeded now fails",
    group="compare",
    why="Whoever makes this call today gets an error after the upgrade, and no schema warned them.",
    fix=f"Accept the call again, and keep the evidence as a case. {APPROVE_BREAK}",
)
CALL_NOW_UNANSWERED: Final = Rule(
    "call-now-unanswered",
    "breaking",
    "The new server crashes or hangs on a call that the old one answered",
    group="compare",
    why="The user loses the call, and after a crash every tool of the server.",
    fix="Run the evidence on the new server with `mcp-lockstep check --cases`, which shows its stderr.",
)
RESULT_FIELD_GONE: Final = Rule(
    "result-field-gone",
    "breaking",
    "A field of a result is gone",
    group="compare",
    why="Code that reads the field finds nothing there, whether or not a schema ever promised it.",
    fix=f"Keep returning it, beside its new name if it has one. {APPROVE_BREAK}",
)
RESULT_TYPE_CHANGED: Final = Rule(
    "result-type-changed",
    "breaking",
    "A field of a result has another type",
    group="compare",
    why="Code that was written for the old type fails on the new one.",
    fix=f"Keep the type, and put the new form in a new field. {APPROVE_BREAK}",
)
RESULT_CHANGED: Final = Rule(
    "result-changed",
    "review",
    "The same call gives another value, text or order",
    group="compare",
    why="It may be a mended bug or a new one. Only a person who knows what is meant can tell.",
    fix=_KEEP,
)
REFUSAL_CHANGED: Final = Rule(
    "refusal-changed",
    "review",
    "A refused call now succeeds, or is refused by another kind of error",
    group="compare",
    why="A refusal may have been a guard that callers rely on, and hosts tell the kinds of error apart.",
    fix=_KEEP,
)
EFFECT_CHANGED: Final = Rule(
    "effect-changed",
    "review",
    "The same call leaves other files, asks other questions or sends other requests upstream",
    group="compare",
    why="The answer is the same, so no client notices that something else was done.",
    fix=_KEEP,
)
RESULT_FIELD_NEW: Final = Rule(
    "result-field-new",
    "compatible",
    "A result, or a stored record, has a new field",
    group="compare",
    why="Code that reads the other fields still works. Taking this one back later is a break.",
    fix="Nothing, if it is meant.",
)


def rule_for(change: StepDiff) -> Rule:
    if change.area == "outcome":
        return {"unanswered": CALL_NOW_UNANSWERED, "fails": CALL_NOW_FAILS}.get(change.kind, REFUSAL_CHANGED)
    is_field = not change.path.endswith("*")
    if change.kind == "added" and is_field and change.area in ("answer", "files"):
        return RESULT_FIELD_NEW
    if change.area != "answer":
        return EFFECT_CHANGED
    if change.kind == "gone" and is_field:
        return RESULT_FIELD_GONE
    return RESULT_TYPE_CHANGED if change.kind == "type" else RESULT_CHANGED


def severity(change: StepDiff) -> tuple[int, bool, bool]:
    """Sorts the gravest first, and of equals the one that a client is likeliest to meet."""
    return LEVELS.index(rule_for(change).level), change.area != "answer", change.path.startswith("text")


def sentence(change: StepDiff) -> str:
    if change.area == "outcome":
        return _outcome(change)
    where = _where(change)
    if change.kind in ("gone", "added"):
        return f"{where} is {'gone' if change.kind == 'gone' else 'new'}"
    old, new = change.olds[0], change.new
    if change.kind == "type":
        if type_of(old) == type_of(new):
            return f"{where} is no longer JSON: {_shown(new)}"
        return f"{where} was of type {type_of(old)}, and is now {_shown(new)}"
    if change.kind == "order":
        is_page = isinstance(old, list) and not is_reordered(old, new)
        return f"{where} comes in another order{', and holds other items' if is_page else ''}"
    if change.trait:
        old, new = (len(value) if isinstance(value, list) else value for value in (old, new))
        what = f"the length of {where}" if isinstance(change.new, list) else where
        how = _VARIES_OTHERWISE[change.trait.kind]
        return f"{what} varies, but now {how}: it was {_shown(old)}, and is now {_shown(new)}"
    if isinstance(old, list) and isinstance(new, list):
        return f"{where} had {len(old)} item{'s' * (len(old) != 1)}, and now has {len(new)}"
    if isinstance(old, str) and isinstance(new, str):
        old, new = first_departing_lines(change.olds, new)
        old, new = _around_difference(readable(old), new)
    return f"{where} was {_shown(old)}, and is now {_shown(new)}"


def first_departing_lines(olds: Sequence[str], new: str) -> tuple[str, str]:
    """A line of the old pattern and the new line in its place. Whole texts, if only their ends differ."""
    pattern = pattern_of(olds)
    pairs = zip(pattern.lines, new.split("\n"), strict=False)
    return next((pair for pair in pairs if not line_matches(*pair)), ("\n".join(pattern.lines), new))


def _outcome(change: StepDiff) -> str:
    old, new = _shown(change.olds[0]), _shown(change.new)
    if change.kind == "unanswered":
        return f"the call was answered, and now {plain(change.new)}"
    if change.kind == "fails":
        return f"the call succeeded, and now fails with {new}"
    if change.kind == "succeeds":
        return f"the call was refused with {old}, and now succeeds"
    return f"the call was refused with {old}, and now by another kind of error: {new}"


def _where(change: StepDiff) -> str:
    place = plain(list(change.place))
    if change.area == "answer":
        return spell(place).replace("content[0].text", "text")
    if change.area in ("files", "modes"):
        inside = spell(place[2:])
        file = f"the {'mode of' if change.area == 'modes' else 'file'} {place[0]}"
        return f"{inside} in {file}" if inside else file
    what = "upstream request" if change.area == "requests" else "question"
    return f"{spell(place[1:])} of the {what}" if place[1:] else f"the list of {what}s"


def _around_difference(old: str, new: str) -> tuple[str, str]:
    same = next((n for n, pair in enumerate(zip(old, new, strict=False)) if len(set(pair)) > 1), None)
    start = (min(len(old), len(new)) if same is None else same) - _LONGEST_SHOWN // 3
    return (f"...{old[start:]}", f"...{new[start:]}") if start > _LONGEST_SHOWN // 3 else (old, new)


def _shown(value: Any) -> str:
    if isinstance(value, MadeUpNumber) and value.value is not None:
        return str(value.value)
    text = show(plain(value.text if isinstance(value, JsonText) else value))
    return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."


_MOST_KNOWN: Final = 60


@dataclass(frozen=True)
class ConfirmedDiff:
    """A change at the last step of a sequence that is as short as it can be."""

    change: StepDiff
    evidence: str
    beside: tuple[StepDiff, ...] = ()
    """The other changes of that step."""
    known_beside: tuple[StepDiff, ...] = ()
    """The changes of that step which already have a cause."""
    earlier: tuple[StepDiff, ...] = ()
    writers: tuple[str, ...] = ()
    """The tools that write before that step."""
    can_be_asked: bool = False
    rule: Rule | None = None
    context: str = ""
    at_random: bool = False
    """The new server shows the change on only some of the same calls."""


@dataclass
class DiffCause:
    first: ConfirmedDiff
    era: Era
    signatures: set[Signature] = field(default_factory=set)
    faulty_write: str | None = None
    """The tool that leaves another state, once two different calls have been proven to show that."""
    calls: set[str] = field(default_factory=set)
    """Each call that showed the cause, with the new server's answer."""

    def finding(self, server: str) -> Finding:
        difference, change = self.first, self.first.change
        others = {
            other.signature: other for other in difference.beside if other.signature != change.signature
        }
        # The text of a result often repeats its structured content.
        others = {
            key: other for key, other in others.items() if not other.words or other.words != change.words
        }
        said = [sentence(shown) for shown in (change, *sorted(others.values(), key=severity)[:2])]
        message = difference.context + "; ".join(dict.fromkeys(said))
        if difference.at_random:
            message = f"on some of the same calls, at random: {message}"
        if writers := [name for name in dict.fromkeys(difference.writers) if not difference.context]:
            message = f"after {some_of(writers)}: {message}"
        if elsewhere := sorted(
            {signature[1] for signature in self.signatures if signature[:2] != change.subject}
        ):
            message += f" (it also shows in {some_of(elsewhere)})"
        place: dict[str, Any] = {change.subject[0]: change.subject[1], "path": change.path or None}
        rule = difference.rule or rule_for(change)
        shown = sorted(self.calls) or [repr((change.signature, change.trait))]
        return rule.finding(
            message,
            server=server,
            era=self.era,
            evidence=difference.evidence,
            shows_in=tuple(elsewhere) or None,
            digest=hashlib.sha256(ascii(shown).encode()).hexdigest()[:12],
            **place,
        )


class DiffCauses:
    def __init__(self, era: Era) -> None:
        self.era = era
        """The era that is being compared. A cause keeps the era in which it first showed."""
        self._causes: list[DiffCause] = []

    def __iter__(self) -> Iterator[DiffCause]:
        return iter(self._causes)

    def explain(self, change: StepDiff) -> DiffCause | None:
        return next((cause for cause in self._causes if change.signature in cause.signatures), None)

    def covers(self, change: StepDiff) -> bool:
        """Whether a trait belongs to a known cause, which then lists the trait's place too."""
        for cause in self._causes:
            if any(signature[:4] == change.signature[:4] for signature in cause.signatures):
                return True
            if _has_the_same_trait(cause.first.change, change) or _fails_alike(cause.first.change, change):
                cause.signatures.add(change.signature)
                return True
        return False

    def note_calls(
        self, changes: Sequence[StepDiff], steps: Sequence[Step], varies: Callable[[StepDiff], bool]
    ) -> None:
        """Add the calls to each cause's digest, by which an approval tells that the cause is the same."""
        for change in changes:
            if cause := self.explain(change):
                answer = "" if varies(change) else spelt(change.new)
                answer = re.sub(r"[\w-]+", lambda word: "*" if looks_random(word[0]) else word[0], answer)
                step = steps[change.index]
                cause.calls.add(repr((step.target, step.arguments, change.signature, answer)))

    def follows_a_faulty_write(self, change: StepDiff, steps: Sequence[Step]) -> bool:
        """Whether an earlier faulty write explains the change. It explains no graver one, nor a shape."""
        before = {step.target for step in steps[: change.index]}
        return change.kind not in ("gone", "added", "type", "unanswered") and any(
            cause.faulty_write in before and severity(change)[0] >= severity(cause.first.change)[0]
            for cause in self._causes
        )

    def absorb_echoes(self, changes: Sequence[StepDiff]) -> None:
        """Add the changes that repeat a known one to its cause, as when a listing shows what a read did."""
        known = [(change, cause) for change in changes if (cause := self.explain(change))][:_MOST_KNOWN]
        for change in (other for other in changes if not self.explain(other)):
            alike = (own for other, own in known if _echoes(other, change) or _fails_alike(other, change))
            cause = next(alike, None)
            if cause and severity(change)[0] >= severity(cause.first.change)[0]:
                cause.signatures.add(change.signature)

    def add(self, difference: ConfirmedDiff) -> None:
        cause = next((known for known in self._causes if _shares_cause(known, difference)), None)
        if cause is None:
            self._causes.append(cause := DiffCause(difference, self.era))
        else:
            if cause.first.change.subject != difference.change.subject:
                cause.faulty_write = cause.faulty_write or _common_last_write(cause.first, difference)
            is_graver = severity(difference.change)[0] < severity(cause.first.change)[0]
            if is_graver or (_reorders(difference.change, cause.first.change) and not difference.rule):
                cause.first = difference
        cause.signatures.update(other.signature for other in (difference.change, *difference.beside))


def _fails_alike(known: StepDiff, change: StepDiff) -> bool:
    """Calls that now fail in the same words, but for their own names, have met the same code."""
    said = {str(one.new).replace(one.subject[1], "") for one in (known, change)}
    return known.kind == change.kind == "fails" and len(said) == 1


def _has_the_same_trait(known: StepDiff, change: StepDiff) -> bool:
    """Whether two changes have one trait, as when a listing shows the ids or times that a write made."""
    if known.trait is None or change.trait is None or "outcome" in (known.area, change.area):
        return False
    if known.trait == change.trait and (known.subject == change.subject or known.trait.kind == "time format"):
        return True
    has_a_word = any(word.isalpha() and len(word) > 3 for word in known.words & change.words)
    return known.kind == change.kind and (known.field_name == change.field_name != "" or has_a_word)


def _reorders(order: StepDiff, change: StepDiff) -> bool:
    """Other values in the records of a list follow from another order of that list."""
    is_within = order.subject == change.subject and change.path.startswith(order.path)
    return order.kind == "order" and change.kind == "value" and is_within


def _echoes(known: StepDiff, change: StepDiff) -> bool:
    if "outcome" in (known.area, change.area):
        return False
    same_field = known.field_name == change.field_name != ""
    if known.kind in ("gone", "added", "type") or change.kind in ("gone", "added", "type"):
        return same_field and known.kind == change.kind
    if known.replaces_text and known.subject != change.subject:
        # A value that was stored in another form shows wherever it is read.
        before, after = spelt(change.olds[0]), spelt(change.new)
        if before.count(known.olds[0]) > after.count(known.olds[0]) and known.new in after:
            return True
        if after.count(known.new) > before.count(known.new) and known.olds[0] in before:
            return True
        if known.field_name and any(not word.isdecimal() for word in known.words & change.words):
            return True
    has_word = any(not word.isdecimal() for word in change.words)
    return known.words == change.words and (has_word or (same_field and bool(change.words)))


def _shares_cause(cause: DiffCause, difference: ConfirmedDiff) -> bool:
    if cause.first.rule is not difference.rule:
        return False
    known, change = cause.first.change, difference.change
    if difference.rule or _echoes(known, change) or _at_the_same_key(known, change):
        return True
    if _fails_alike(known, change) or _reorders(known, change) or _reorders(change, known):
        return True
    if (known.subject, known.path, rule_for(known)) == (change.subject, change.path, rule_for(change)):
        return True
    # The text of a result tells of its structured content, and a list's order decides what its page holds.
    alike = change.path == "text" or rule_for(known) is rule_for(change)
    if alike and any(other.signature in cause.signatures for other in difference.known_beside):
        return True
    # A client that cannot be asked meets a new question as a failure.
    if known.asks_more_or_less and known.subject == change.subject and not difference.can_be_asked:
        return change.area == "outcome"
    if any(_leads_to(other, change) for other in difference.earlier if other.signature in cause.signatures):
        return True
    if change.kind in ("gone", "added", "type", "unanswered") or known.kind in ("gone", "added", "type"):
        return False
    # Two reads that differ only after the same write point to a write that does something else.
    if cause.faulty_write in difference.writers or _common_last_write(cause.first, difference):
        return True
    alike = known.field_name == change.field_name != "" or (known.words == change.words != frozenset())
    return alike and set(difference.writers) == set(cause.first.writers) != set()


def _leads_to(earlier: StepDiff, change: StepDiff) -> bool:
    if earlier.area in ("outcome", "modes") or earlier.path == "files.*":
        return True
    same_field = earlier.field_name == change.field_name != ""
    is_related = same_field or bool(earlier.words & change.words) or change.area == "outcome"
    return earlier.kind in ("value", "size", "order") and is_related


def _at_the_same_key(*changes: StepDiff) -> bool:
    """A field's name passes for data in a sequence that happens to send the same word."""
    return len({(one.subject, one.kind, general_path(one.area, one.place, ())) for one in changes}) == 1


def _common_last_write(one: ConfirmedDiff, other: ConfirmedDiff) -> str | None:
    """The tool that both need last, unless it is the one that only makes the records."""
    last = {side.writers[-1] if len(set(side.writers)) > 1 else None for side in (one, other)}
    return last.pop() if len(last) == 1 else None
