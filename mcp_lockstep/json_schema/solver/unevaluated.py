"""`unevaluatedProperties` and `unevaluatedItems`, restated without their dependence on neighbours."""

from collections.abc import Callable, Iterator
from itertools import combinations, islice
from typing import Final

from mcp_lockstep.json_schema.limits import Undecided
from mcp_lockstep.json_schema.solver.terms import (
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    Contains,
    Definition,
    EachField,
    EachItem,
    ExactlyOne,
    If,
    Item,
    Property,
    Ref,
    Term,
    Unreadable,
    all_of,
    any_of,
    not_,
    one_of_values,
)

MOST_CONDITIONS: Final = 6
MOST_ATOMS: Final = 5_000


def unevaluated_properties(neighbours: Term, rest: Term) -> Term:
    """`unevaluatedProperties` as a term that stands alone. `neighbours` are the keywords beside it."""

    def restate() -> Term:
        named: dict[str, list[Term]] = {}
        matched = []
        for condition, atom in _evaluating_atoms(neighbours):
            if isinstance(atom, Property):
                named.setdefault(atom.name, []).append(condition)
            elif isinstance(atom, EachField) and atom.keyword != "propertyNames":
                # Beside the properties and patterns, additionalProperties leaves nothing unevaluated.
                matched.append((condition, atom.names if atom.keyword == "patternProperties" else TRUE))

        def given(evaluated: Term) -> Term:
            rules: list[Term] = [
                EachField(not_(any_of(one_of_values(named), evaluated)), rest, "additionalProperties")
            ]
            for name, conditions in named.items():
                if TRUE not in conditions:
                    only = all_of(one_of_values([name]), not_(evaluated))
                    rules.append(If(any_of(*conditions), TRUE, EachField(only, rest, "unevaluated")))
            return all_of(*rules)

        return _for_each_outcome(matched, lambda holding: given(any_of(*holding)))

    return _now_or_later(neighbours, restate)


def unevaluated_items(neighbours: Term, rest: Term) -> Term:
    def given(atoms: list[Term]) -> Term:
        if any(isinstance(atom, EachItem) for atom in atoms):
            return TRUE
        start = max((atom.index + 1 for atom in atoms if isinstance(atom, Item)), default=0)
        return EachItem(start, any_of(rest, *(atom.value for atom in atoms if isinstance(atom, Contains))))

    def restate() -> Term:
        found = [
            pair for pair in _evaluating_atoms(neighbours) if isinstance(pair[1], Item | EachItem | Contains)
        ]
        return _for_each_outcome(found, given)

    return _now_or_later(neighbours, restate)


def _now_or_later(neighbours: Term, restate: Callable[[], Term]) -> Term:
    return Ref(Definition(restate)) if neighbours.recursive else restate()


def _for_each_outcome(found: list[tuple[Term, Term]], given: Callable[[list[Term]], Term]) -> Term:
    """One rule for each set of conditions that may hold. A larger set allows more, so any rule will do."""
    conditions = list(dict.fromkeys(condition for condition, _ in found if condition is not TRUE))
    if len(conditions) > MOST_CONDITIONS:
        raise Undecided("an unevaluated keyword depends on too many conditions")
    outcomes = [
        all_of(*holding, given([term for condition, term in found if condition in (TRUE, *holding)]))
        for size in range(len(conditions) + 1)
        for holding in combinations(conditions, size)
    ]
    return If(any_of(*outcomes), TRUE, FALSE) if conditions else outcomes[0]


def _evaluating_atoms(term: Term) -> list[tuple[Term, Term]]:
    found = list(islice(_applied(term, TRUE), MOST_ATOMS))
    if len(found) == MOST_ATOMS:
        raise Undecided("an unevaluated keyword has too many neighbours")
    for _, atom in found:
        if isinstance(atom, Unreadable):
            raise Undecided(atom.why)
    return found


def _applied(term: Term, condition: Term) -> Iterator[tuple[Term, Term]]:
    """Each atom that applies to the value itself, with the condition under which it does."""
    match term:
        case AllOf(parts):
            for part in parts:
                yield from _applied(part, condition)
        case AnyOf(options) | ExactlyOne(options):
            for part in options:
                yield from _applied(part, all_of(condition, part))
        case If(test, then, otherwise):
            yield from _applied(all_of(test, then), all_of(condition, test))
            yield from _applied(otherwise, all_of(condition, not_(test)))
        case Ref(definition):
            yield from _applied(definition.term, condition)
        case EachField(keyword="unevaluated"):
            pass
        case _:
            yield condition, term
