"""One plain sentence for each way in which a schema can change."""

from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.contract.changes.changed_words import changed_words, quoted_whole, visible
from mcp_lockstep.contract.changes.counterexamples import Counterexample
from mcp_lockstep.json_schema.solver.goal import NONE
from mcp_lockstep.json_schema.solver.terms import Bound, MultipleOf, Required, Size, Term
from mcp_lockstep.json_schema.solver.wording import (
    describe_branch,
    describe_condition,
    describe_rule,
    join_words,
)
from mcp_lockstep.json_schema.values import brief, canonical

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


def edit(what: str, before: Any, after: Any) -> str:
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
