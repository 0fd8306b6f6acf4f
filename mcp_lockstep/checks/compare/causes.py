"""One finding for each cause, though it may show in many calls, fields and tools."""

import hashlib
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.cases.one_offs import looks_random
from mcp_lockstep.checks.cases.coverage import some_of
from mcp_lockstep.checks.compare.changes import Change, Signature, general_path
from mcp_lockstep.checks.compare.normal_form import spelt
from mcp_lockstep.checks.compare.verdicts import gravity, rule_for, sentence
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule

_MOST_KNOWN: Final = 60


@dataclass(frozen=True)
class Difference:
    """A change at the last step of a sequence that is as short as it can be."""

    change: Change
    evidence: str
    beside: tuple[Change, ...] = ()
    """The other changes of that step."""
    known_beside: tuple[Change, ...] = ()
    """The changes of that step which already have a cause."""
    earlier: tuple[Change, ...] = ()
    writers: tuple[str, ...] = ()
    """The tools that write before that step."""
    can_be_asked: bool = False
    rule: Rule | None = None
    context: str = ""
    at_random: bool = False
    """The new server shows the change on only some of the same calls."""


@dataclass
class Cause:
    first: Difference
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
        said = [sentence(shown) for shown in (change, *sorted(others.values(), key=gravity)[:2])]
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


class Causes:
    def __init__(self, era: Era) -> None:
        self.era = era
        """The era that is being compared. A cause keeps the era in which it first showed."""
        self._causes: list[Cause] = []

    def __iter__(self) -> Iterator[Cause]:
        return iter(self._causes)

    def explain(self, change: Change) -> Cause | None:
        return next((cause for cause in self._causes if change.signature in cause.signatures), None)

    def covers(self, change: Change) -> bool:
        """Whether a trait belongs to a known cause, which then lists the trait's place too."""
        for cause in self._causes:
            if any(signature[:4] == change.signature[:4] for signature in cause.signatures):
                return True
            if _has_the_same_trait(cause.first.change, change) or _fails_alike(cause.first.change, change):
                cause.signatures.add(change.signature)
                return True
        return False

    def note_calls(
        self, changes: Sequence[Change], steps: Sequence[Step], varies: Callable[[Change], bool]
    ) -> None:
        """Add the calls to each cause's digest, by which an approval tells that the cause is the same."""
        for change in changes:
            if cause := self.explain(change):
                answer = "" if varies(change) else spelt(change.new)
                answer = re.sub(r"[\w-]+", lambda word: "*" if looks_random(word[0]) else word[0], answer)
                step = steps[change.index]
                cause.calls.add(repr((step.target, step.arguments, change.signature, answer)))

    def follows_a_faulty_write(self, change: Change, steps: Sequence[Step]) -> bool:
        """Whether an earlier faulty write explains the change. It explains no graver one, nor a shape."""
        before = {step.target for step in steps[: change.index]}
        return change.kind not in ("gone", "added", "type", "unanswered") and any(
            cause.faulty_write in before and gravity(change)[0] >= gravity(cause.first.change)[0]
            for cause in self._causes
        )

    def absorb_echoes(self, changes: Sequence[Change]) -> None:
        """Add the changes that repeat a known one to its cause, as when a listing shows what a read did."""
        known = [(change, cause) for change in changes if (cause := self.explain(change))][:_MOST_KNOWN]
        for change in (other for other in changes if not self.explain(other)):
            alike = (own for other, own in known if _echoes(other, change) or _fails_alike(other, change))
            cause = next(alike, None)
            if cause and gravity(change)[0] >= gravity(cause.first.change)[0]:
                cause.signatures.add(change.signature)

    def add(self, difference: Difference) -> None:
        cause = next((known for known in self._causes if _shares_cause(known, difference)), None)
        if cause is None:
            self._causes.append(cause := Cause(difference, self.era))
        else:
            if cause.first.change.subject != difference.change.subject:
                cause.faulty_write = cause.faulty_write or _common_last_write(cause.first, difference)
            is_graver = gravity(difference.change)[0] < gravity(cause.first.change)[0]
            if is_graver or (_reorders(difference.change, cause.first.change) and not difference.rule):
                cause.first = difference
        cause.signatures.update(other.signature for other in (difference.change, *difference.beside))


def _fails_alike(known: Change, change: Change) -> bool:
    """Calls that now fail in the same words, but for their own names, have met the same code."""
    said = {str(one.new).replace(one.subject[1], "") for one in (known, change)}
    return known.kind == change.kind == "fails" and len(said) == 1


def _has_the_same_trait(known: Change, change: Change) -> bool:
    """Whether two changes have one trait, as when a listing shows the ids or times that a write made."""
    if known.trait is None or change.trait is None or "outcome" in (known.area, change.area):
        return False
    if known.trait == change.trait and (known.subject == change.subject or known.trait.kind == "time format"):
        return True
    has_a_word = any(word.isalpha() and len(word) > 3 for word in known.words & change.words)
    return known.kind == change.kind and (known.field_name == change.field_name != "" or has_a_word)


def _reorders(order: Change, change: Change) -> bool:
    """Other values in the records of a list follow from another order of that list."""
    is_within = order.subject == change.subject and change.path.startswith(order.path)
    return order.kind == "order" and change.kind == "value" and is_within


def _echoes(known: Change, change: Change) -> bool:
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


def _shares_cause(cause: Cause, difference: Difference) -> bool:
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
    for earlier in (other for other in difference.earlier if other.signature in cause.signatures):
        changed_state = earlier.area in ("outcome", "modes") or earlier.path == "files.*"
        if earlier.kind in ("value", "size", "order") or changed_state:
            same_field = earlier.field_name == change.field_name != ""
            if changed_state or same_field or earlier.words & change.words or change.area == "outcome":
                return True
    if change.kind in ("gone", "added", "type", "unanswered") or known.kind in ("gone", "added", "type"):
        return False
    # Two reads that differ only after the same write point to a write that does something else.
    if cause.faulty_write in difference.writers or _common_last_write(cause.first, difference):
        return True
    alike = known.field_name == change.field_name != "" or (known.words == change.words != frozenset())
    return alike and set(difference.writers) == set(cause.first.writers) != set()


def _at_the_same_key(*changes: Change) -> bool:
    """A field's name passes for data in a sequence that happens to send the same word."""
    return len({(one.subject, one.kind, general_path(one.area, one.place, ())) for one in changes}) == 1


def _common_last_write(one: Difference, other: Difference) -> str | None:
    """The tool that both need last, unless it is the one that only makes the records."""
    last = {side.writers[-1] if len(set(side.writers)) > 1 else None for side in (one, other)}
    return last.pop() if len(last) == 1 else None
