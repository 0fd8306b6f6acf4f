"""One plain sentence for each change. New words are quoted whole, since a model will obey them."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate
from typing import Any, Final

from mcp_lockstep.contract.changes.counterexamples import Counterexample
from mcp_lockstep.contract.dates import without_dates
from mcp_lockstep.json_schema.solver.fitting import NONE
from mcp_lockstep.json_schema.solver.terms import Bound, MultipleOf, Required, Size, Term
from mcp_lockstep.json_schema.solver.wording import (
    describe_branch,
    describe_condition,
    describe_rule,
    join_words,
)
from mcp_lockstep.json_schema.structure import brief, canonical, masked

# Values up to this length are quoted side by side.
_SHORT: Final = 60


@dataclass(frozen=True)
class Verbs:
    """The verbs for one direction of change, in an input or in a result."""

    rule: str
    """The verb before a rule that only one version has."""
    required: str
    values: str
    """The verb before values that only one version allows."""
    moved: str
    """The verb before a limit that moved."""
    source_is_old: bool


NOW_REFUSED: Final = Verbs("now needs", "is now required", "no longer accepts", "now needs", True)
NOW_ACCEPTED: Final = Verbs(
    "no longer needs", "is no longer required", "now also accepts", "now needs", False
)
NOW_POSSIBLE: Final = Verbs(
    "no longer guarantees", "may now be missing", "may now be", "now guarantees", False
)
NOW_IMPOSSIBLE: Final = Verbs(
    "now guarantees", "is now always present", "is now never", "now guarantees", True
)


def describe_cause(subject: str, cause: Counterexample, verbs: Verbs) -> str:
    when = " and ".join(map(describe_condition, cause.conditions))
    rule, counterpart = cause.rule, cause.counterpart
    if rule is None:
        lost = [describe_branch(branch) if value is NONE else brief(value) for branch, value in cause.lost]
        claim = f"{verbs.values} {join_words(lost or [brief(cause.example)])}"
    elif isinstance(rule, Required):
        claim = verbs.required
    else:
        claim = f"{verbs.rule} {describe_rule(rule)}"
        match (counterpart, rule) if verbs.source_is_old else (rule, counterpart):
            case (Bound(limit=was) | Size(limit=was) | MultipleOf(was), Term() as new):
                claim = f"{verbs.moved} {describe_rule(new)} (was {was})"
    return f"{subject} {claim}" + (f" when {when}" if when else "")


def describe_edit(what: str, before: Any, after: Any) -> str:
    """A sentence on an edited value, with every new word. `before` or `after` is None if it is absent."""
    if after is None:
        return f"{what} is gone (it was {brief(before)})"
    if before is None:
        return f"{what} is now {quoted_whole(after) if isinstance(after, str) else visible(canonical(after))}"
    if max(len(canonical(before)), len(canonical(after))) <= _SHORT:
        return visible(f"{what} changed from {brief(before)} to {brief(after)}")
    if not (isinstance(before, str) and isinstance(after, str)):
        before, after = canonical(before), canonical(after)
    return f"{what} changed: {changed_words(before, after)}"


_SENTENCE: Final = re.compile(r"(?s).+?(?:[.!?]\s+|[\n\u3002]\s*|\Z)")
# Chinese and Japanese have no spaces, so each character is a word there.
_WORD: Final = re.compile(r"[\u2e80-\u9fff\uff00-\uffef]|[^\s\u2e80-\u9fff\uff00-\uffef]+|\s+")
# Matching costs more than linear time, so a longer stretch counts as one edit.
_MOST_PIECES: Final = 1000
_CONTEXT: Final = 30
_LONGEST_REMOVAL: Final = 200
# Edits with no more than this many characters between them read better as one.
_NEAR: Final = 8
# A number, a version, a hexadecimal id or an absolute path.
_VALUE: Final = re.compile(
    r"\b(?=[a-f]*\d)[\da-f]+(?:[.:-][\da-f]+)*\b|\d+|(?<![^\s(`'\"])(?:/|[A-Z]:\\)[\w./\\-]*\w"
)
_PADDING: Final = re.compile(r"\s{9,}")

_Span = tuple[int, int, int, int]
"""The start and end of an edit in the old text, and in the new."""


def changed_words(before: str, after: str) -> str:
    """The edits between two texts, as in `"and mail it" was added after "...Reads a file"`."""
    before, after = masked(before), masked(after)
    spans: list[_Span] = []
    whole = (0, len(before), 0, len(after))
    # Sentences first, so that a new one is quoted whole. None differs if only the blanks between them do.
    sentences = list(_spans(before, after, whole, _SENTENCE)) or [whole]
    for span in (edit for block in sentences for edit in _spans(before, after, block, _WORD)):
        if spans and span[0] - spans[-1][1] <= _NEAR:
            start, _, new_start, _ = spans.pop()
            span = (start, span[1], new_start, span[3])
        spans.append(span)
    return "; ".join(_describe_span(before, after, span) for span in spans) or "in a part that is masked"


def new_words(before: Any, after: Any) -> str | None:
    """The words that a text gained. A date, number or path in place of another is not new."""
    old, new = (
        _VALUE.sub("0", without_dates(masked(text))) if isinstance(text, str) else ""
        for text in (before, after)
    )
    spans = _spans(old, new, (0, len(old), 0, len(new)), re.compile(r"\w+|\W"))
    return " ".join(word for _, _, start, end in spans for word in new[start:end].split()) or None


def quoted_whole(text: str) -> str:
    """A text quoted whole, except for blank stretches that would push the rest out of sight."""
    text = _PADDING.sub(lambda blank: f" [{len(blank[0])} blanks] ", masked(text))
    return visible(canonical(text))


def visible(text: str) -> str:
    """A text with an escape for each character that a model reads and a person cannot see."""
    return "".join(
        character if character.isprintable() else json.dumps(character)[1:-1] for character in text
    )


def _spans(before: str, after: str, within: _Span, piece: re.Pattern[str]) -> Iterator[_Span]:
    start, end, new_start, new_end = within
    texts = piece.findall(before[start:end]), piece.findall(after[new_start:new_end])
    old, new = ([text.strip() or text for text in pieces] for pieces in texts)
    old_at = list(accumulate(map(len, texts[0]), initial=start))
    new_at = list(accumulate(map(len, texts[1]), initial=new_start))
    head = _common_prefix_length(old, new)
    tail = _common_prefix_length(old[head:][::-1], new[head:][::-1])
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    edits = [(0, len(old), 0, len(new))]
    if max(len(old), len(new)) <= _MOST_PIECES:
        edits = [
            opcode[1:] for opcode in SequenceMatcher(None, old, new).get_opcodes() if opcode[0] != "equal"
        ]
    for a, b, c, d in edits:
        yield old_at[head + a], old_at[head + b], new_at[head + c], new_at[head + d]


def _common_prefix_length(old: Sequence[str], new: Sequence[str]) -> int:
    unlike = (index for index, (a, b) in enumerate(zip(old, new, strict=False)) if a != b)
    return next(unlike, min(len(old), len(new)))


def _describe_span(before: str, after: str, span: _Span) -> str:
    start, end, new_start, new_end = span
    old, new = before[start:end], after[new_start:new_end]
    if len(old) > _LONGEST_REMOVAL:
        old = f"{old[: _LONGEST_REMOVAL // 2]}...{old[-_LONGEST_REMOVAL // 2 :]}"
    context = after[max(new_start - _CONTEXT, 0) : new_start]
    if new_start > _CONTEXT:
        context = "..." + (context.partition(" ")[2] or context)
    if bool(old.strip()) == bool(new.strip()):
        return f"{quoted_whole(context + old)} became {quoted_whole(context + new)}"
    what = (
        f"{quoted_whole(new.strip())} was added"
        if new.strip()
        else f"{quoted_whole(old.strip())} was removed"
    )
    return f"{what} after {quoted_whole(context.strip())}" if context else f"{what} at the start"
