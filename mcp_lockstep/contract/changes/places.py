"""Walking two schemas side by side: which alternatives correspond, and the way back to a whole value."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Final

from mcp_lockstep.contract.logic.branches import Branch, branches
from mcp_lockstep.contract.logic.terms import (
    TRUE,
    Term,
    all_of,
    not_,
    one_of_values,
    with_field,
    with_item,
    with_some_field,
    with_some_item,
)
from mcp_lockstep.contract.logic.truth import spend
from mcp_lockstep.contract.paths import Every, Path, Step

# A definition that is used all over, or that holds itself, is not reported at each of its countless paths.
MOST_VISITS: Final = 12


@dataclass(frozen=True)
class Place:
    path: Path = ()
    whole: Callable[[Term], Term] = lambda term: term
    """Given a term for the value here, the term for a whole value that holds it here."""

    def within(self, *context: Term) -> "Place":
        return Place(self.path, lambda term: self.whole(all_of(term, *context)))

    def field(self, name: str) -> "Place":
        return self._below(name, lambda term: with_field(name, term))

    def any_field(self, names: Term) -> "Place":
        return self._below(Every.FIELD, lambda term: with_some_field(names, term))

    def item(self, index: int, *, onward: bool) -> "Place":
        if onward:
            return self._below(Every.ITEM, lambda term: with_some_item(index, term))
        return self._below(index, lambda term: with_item(index, term))

    def _below(self, step: Step, hold: Callable[[Term], Term]) -> "Place":
        return Place((*self.path, step), lambda term: self.whole(hold(term)))


class Visits:
    def __init__(self) -> None:
        self._counts: Counter[tuple[frozenset[Term], ...]] = Counter()

    def admit(self, first: Term, second: Term) -> bool:
        spend(5)
        if first is second:
            return False
        if not first.has_fields and not second.has_fields:
            return True
        # A recursive definition is one term where it is first used and another inside itself.
        key = (_parts(first), _parts(second))
        self._counts[key] += 1
        return self._counts[key] <= (1 if first.recursive and second.recursive else MOST_VISITS)


def _parts(term: Term) -> frozenset[Term]:
    if term.op == "ref":
        return _parts(term.args[0].term)
    if term.op in ("all", "any"):
        return frozenset().union(*map(_parts, term.args))
    return frozenset(() if term.op == "note" else (term,))


def partners(branch: Branch, siblings: Sequence[Branch], others: Sequence[Branch]) -> list[Branch]:
    """The alternatives of the other schema that stand for this one, the likest first."""
    siblings = [each for each in siblings if each.json_type == branch.json_type]
    others = [each for each in others if each.json_type == branch.json_type]
    if len(siblings) == len(others) == 1:
        return others
    spend(len(others))
    others = [other for other in others if not branch.excludes(other)]
    others.sort(key=lambda other: -_likeness(branch, other))
    if branch.json_type != "object":
        return others
    return [other for other in others if _corresponds(branch, other, siblings, best=other is others[0])]


def _corresponds(branch: Branch, other: Branch, siblings: Sequence[Branch], *, best: bool) -> bool:
    if not branch.fields or not other.fields:
        return True
    if branch.required <= other.mentioned and other.required <= branch.mentioned:
        return True  # As when one object is split into a union, or a union is merged.
    rivals = (each for each in siblings if not each.excludes(other))
    return (
        best
        and not branch.mentioned.isdisjoint(other.mentioned)
        and all(_likeness(each, other) <= _likeness(branch, other) for each in rivals)
    )


def _likeness(first: Branch, second: Branch) -> float:
    spend()
    features = [
        {*each.atoms, *each.fields, *((name,) for name in each.required), *_inside(each)}
        for each in (first, second)
    ]
    return len(features[0] & features[1]) / max(len(features[0] | features[1]), 1)


def _inside(branch: Branch) -> Iterator[object]:
    """What tells one kind of list from another."""
    if branch.json_type == "array":
        for each in branches(branch.item(0)):
            yield from (("item", feature) for feature in (each.json_type, *each.fields))


def unnamed(branch: Branch, names: Term = TRUE) -> Term:
    """Of these names, those that are not fields of the branch."""
    return all_of(names, not_(one_of_values(branch.fields)))
