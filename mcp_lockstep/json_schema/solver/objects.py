"""Building an object with as few fields as its rules allow."""

from collections.abc import Iterator
from itertools import chain
from typing import Any, Final

from mcp_lockstep.json_schema.limits import Undecided, spend
from mcp_lockstep.json_schema.solver.goal import NONE, Find, Goal, find_each, first_found
from mcp_lockstep.json_schema.solver.terms import (
    FALSE,
    EachField,
    Property,
    Required,
    Term,
    all_of,
    not_,
    of_type,
    one_of_values,
)
from mcp_lockstep.json_schema.solver.truth import holds

MOST_FIELDS: Final = 2_000


def build_object(goal: Goal, find: Find) -> Any:
    """An object with as few fields as the goal allows, or NONE."""
    required: dict[str, tuple[Term, ...]] = {atom.name: () for atom in goal.having(Required)}
    return _ObjectBuilder(goal, find).with_fields(required, goal.failing(EachField))


class _ObjectBuilder:
    def __init__(self, goal: Goal, find: Find) -> None:
        self.goal, self.find = goal, find
        self.least, self.most = goal.sizes("object")
        self.named: dict[str, list[Term]] = {}
        for atom in goal.having(Property):
            self.named.setdefault(atom.name, []).append(atom.value)

    def with_fields(self, chosen: dict[str, tuple[Term, ...]], failing: list[EachField]) -> Any:
        """An object with the chosen fields, and a field that breaks each of the failing atoms."""
        if max(len(chosen), self.least) > self.most:
            return NONE
        values = find_each(self.find, (self._value(name, *extra) for name, extra in chosen.items()))
        if values is NONE:
            return NONE
        if not failing:
            return self._pad(dict(zip(chosen, values, strict=True)))
        names, allowed, others = failing[0].names, failing[0].value, failing[1:]
        known = [name for name in {**chosen, **self.named} if holds(names, name)]
        return first_found(
            lambda name: self.with_fields(chosen | {name: (*chosen.get(name, ()), not_(allowed))}, others),
            chain(known, self._fresh_names(names, chosen)),
        )

    def _value(self, name: str, *extra: Term) -> Term:
        general = (atom.value for atom in self.goal.having(EachField) if holds(atom.names, name))
        return all_of(*self.named.get(name, ()), *general, *extra)

    def _fresh_names(self, names: Term, taken: dict[str, Any]) -> Iterator[str]:
        """A new name from each group of names to which the same rules apply."""
        unused = not_(one_of_values([*self.named, *taken]))
        refused = [not_(atom.names) for atom in self.goal.having(EachField) if atom.value is FALSE]
        tests = [atom.names for atom in self.goal.having(EachField) if atom.value is not FALSE]
        tests += [atom.names for atom in self.goal.failing(EachField)]
        return self._split(all_of(of_type("string"), names, unused, *refused), list(dict.fromkeys(tests)))

    def _split(self, names: Term, tests: list[Term]) -> Iterator[str]:
        name = self.find(names)
        if name is NONE:
            return
        if not tests:
            yield name
            return
        for side in (tests[0], not_(tests[0])):
            yield from self._split(all_of(names, side), tests[1:])

    def _pad(self, fields: dict[str, Any]) -> Any:
        if self.least > MOST_FIELDS:
            raise Undecided(f"an example would have more than {MOST_FIELDS:,} fields")

        def entry(name: str) -> Any:
            value = self.find(self._value(name))
            return NONE if value is NONE else {name: value}

        while len(fields) < self.least:
            spend(len(fields) // 10)
            unused = (name for name in self.named if name not in fields)
            if (more := first_found(entry, chain(unused, self._fresh_names(all_of(), fields)))) is NONE:
                return NONE
            fields |= more
        return fields
