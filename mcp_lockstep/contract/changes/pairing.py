"""Walking two schemas side by side: which alternatives correspond, and which pair is compared next."""

from collections import Counter, deque
from collections.abc import Iterator
from typing import Final

from mcp_lockstep.json_schema.limits import spend
from mcp_lockstep.json_schema.solver.branches import Branch, BranchIndex, branches
from mcp_lockstep.json_schema.solver.interned import remembered
from mcp_lockstep.json_schema.solver.locations import Location
from mcp_lockstep.json_schema.solver.terms import AllOf, AnyOf, Ref, Remark, Term, of_type

# A definition that is used all over, or that holds itself, is not reported at each of its countless paths.
MOST_VISITS: Final = 12


class PairQueue:
    """Pairs of terms still to be compared. The shallowest come first, so a cause gets its shortest path."""

    def __init__(self, first: Term, second: Term) -> None:
        self._pending = deque([(first, second, Location())])
        self._visits: Counter[tuple[frozenset[Term], ...]] = Counter()

    def add(self, first: Term, second: Term, location: Location) -> None:
        spend(5)
        if first is not second:
            self._pending.append((first, second, location))

    def __iter__(self) -> Iterator[tuple[Term, Term, Location]]:
        while self._pending:
            first, second, location = self._pending.popleft()
            if first.has_fields or second.has_fields:
                key = _definition_key(first, second)
                self._visits[key] += 1
                if self._visits[key] > (1 if first.recursive and second.recursive else MOST_VISITS):
                    continue
            yield first, second, location


def _definition_key(first: Term, second: Term) -> tuple[frozenset[Term], ...]:
    """A key that all uses of one definition share, even those that add a note or allow null."""
    ours, theirs = _parts(first), _parts(second)
    spend((len(ours) + len(theirs)) // 8)
    shared_extras = {part for part in ours & theirs if isinstance(part, Remark) or part is of_type("null")}
    return ours - shared_extras, theirs - shared_extras


@remembered
def _parts(term: Term) -> frozenset[Term]:
    match term:
        case Ref(definition):
            return _parts(definition.term)
        case AllOf(terms) | AnyOf(terms):
            return frozenset().union(*map(_parts, terms))
    return frozenset({term})


def partners(branch: Branch, siblings: BranchIndex, other_side: BranchIndex) -> list[Branch]:
    """The alternatives of the other schema that stand for this one, the most similar first."""
    if siblings.types[branch.json_type] == other_side.types[branch.json_type] == 1:
        return [other for other in other_side.branches if other.json_type == branch.json_type]
    others = other_side.alike_in_all_tags(branch)
    others.sort(key=lambda other: -_similarity(branch, other))
    if branch.json_type == "array":
        return [
            other
            for other in others
            if len(branches(other.item(0))) > 1 or _is_most_similar(branch, other, siblings)
        ]
    if branch.json_type != "object":
        return others
    return [other for other in others if _corresponds(branch, other, siblings, best=other is others[0])]


def _corresponds(branch: Branch, other: Branch, siblings: BranchIndex, *, best: bool) -> bool:
    if not branch.fields or not other.fields:
        return True
    if branch.required <= other.mentioned and other.required <= branch.mentioned:
        return True  # As when one object is split into a union, or a union is merged.
    return (
        best
        and not branch.mentioned.isdisjoint(other.mentioned)
        and _is_most_similar(branch, other, siblings)
    )


def _is_most_similar(branch: Branch, other: Branch, siblings: BranchIndex) -> bool:
    similarity = _similarity(branch, other)
    return all(_similarity(sibling, other) <= similarity for sibling in siblings.alike(other))


def _similarity(first: Branch, second: Branch) -> float:
    spend(3 + (len(first.atoms) + len(second.atoms)) // 8)
    features = [
        {*branch.atoms, *branch.fields, *((name,) for name in branch.required), *_item_features(branch)}
        for branch in (first, second)
    ]
    return len(features[0] & features[1]) / max(len(features[0] | features[1]), 1)


def _item_features(branch: Branch) -> Iterator[object]:
    """The types and fields of an array's items, which tell one kind of array from another."""
    if branch.json_type == "array":
        for item in branches(branch.item(0)):
            yield from (("item", feature) for feature in (item.json_type, *item.fields))
