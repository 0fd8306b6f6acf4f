"""Building an array with as few items as its rules allow."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations, product
from typing import Any, Final

from mcp_lockstep.json_schema.limits import Undecided, spend
from mcp_lockstep.json_schema.solver.goal import NONE, Find, Goal, first_found
from mcp_lockstep.json_schema.solver.terms import (
    Contains,
    EachItem,
    Item,
    Term,
    UniqueItems,
    all_of,
    any_of,
    not_,
    one_of_values,
)
from mcp_lockstep.json_schema.solver.truth import holds
from mcp_lockstep.json_schema.values import canonical

_MOST_ITEMS: Final = 100_001

Counts = tuple[int, ...]
"""For each Contains atom, how many items fit it."""


def build_array(goal: Goal, find: Find) -> Any:
    """An array with as few items as the goal allows, or NONE."""
    builder = _ArrayBuilder(goal, find)
    if goal.failing(UniqueItems):
        return NONE if goal.having(UniqueItems) else builder.with_repeat()
    plan = builder.plan(builder.least, {})
    if plan is NONE:
        return NONE
    return builder.distinct(plan) if goal.having(UniqueItems) else [find(term) for term in plan]


class _ArrayBuilder:
    def __init__(self, goal: Goal, find: Find) -> None:
        self.goal, self.find = goal, find
        self.least, self.most = goal.sizes("array")
        self.needs = [atom for atom in goal.having(Contains) if atom.least > 0]
        # First the atoms whose count of matching items must be reached, then those whose count must not be.
        self.counters = self.needs + goal.failing(Contains)
        starts = [atom.start for atom in goal.having(EachItem)] + [atom.start for atom in self.counters]
        self.prefix = max([atom.index + 1 for atom in goal.having(Item)] + starts, default=0)

    def item(self, index: int) -> Term:
        return all_of(*self.goal.about_item(index))

    def plan(self, least: int, fixed: dict[int, Term]) -> Any:
        """A term for each item, or NONE. The search goes by length, and keeps one plan per tally."""
        if least > self.most or any(atom.least <= 0 for atom in self.goal.failing(Contains)):
            return NONE
        if least > _MOST_ITEMS:
            raise Undecided(f"an example would have more than {_MOST_ITEMS:,} items")
        if len(self.needs) > 1 and not all(map(self._can_meet, self.needs)):
            return NONE
        horizon = max([self.prefix, *(index + 1 for index in fixed)])
        longest = min(self.most, max(least, horizon) + sum(atom.least for atom in self.needs))
        layers: list[dict[Counts, tuple[Counts, Term]]] = [{(0,) * len(self.counters): ((), all_of())}]
        options: list[tuple[Counts, Term]] = []
        while layers[-1]:
            length = len(layers) - 1
            for tally in layers[-1] if length >= least else ():
                if all(have >= atom.least for have, atom in zip(tally, self.needs, strict=False)):
                    terms = []
                    for layer in reversed(layers[1:]):
                        tally, term = layer[tally]
                        terms.append(term)
                    return terms[::-1]
            if length >= longest:
                break
            if length <= horizon:
                options = list(self._options(length, fixed.get(length, all_of())))
            layers.append(self._extend(layers[-1], options))
        return NONE

    def _can_meet(self, need: Contains) -> bool:
        items = (all_of(self.item(index), need.value) for index in range(need.start, self.prefix + 1))
        with suppress(Undecided):
            return first_found(self.find, items) is not NONE
        return True

    def _options(self, index: int, fixed: Term) -> Iterator[tuple[Counts, Term]]:
        """Each way in which one item can count toward the counters, or not."""
        for hits in product(*((1, 0) if atom.start <= index else (0,) for atom in self.counters)):
            spend()
            sides = (
                atom.value if hit else not_(atom.value)
                for position, (hit, atom) in enumerate(zip(hits, self.counters, strict=True))
                if atom.start <= index and (hit or position >= len(self.needs))
            )
            term = all_of(self.item(index), fixed, *sides)
            if self.find(term) is not NONE:
                yield hits, term
                if all(hits) and len(hits) == len(self.needs):  # No other way gets further.
                    return

    def _extend(
        self, layer: dict[Counts, tuple[Counts, Term]], options: list[tuple[Counts, Term]]
    ) -> dict[Counts, tuple[Counts, Term]]:
        following: dict[Counts, tuple[Counts, Term]] = {}
        for tally, (hits, term) in product(layer, options):
            spend()
            counts = tuple(
                min(a + b, atom.least) for a, b, atom in zip(tally, hits, self.counters, strict=True)
            )
            if all(counts[i] < self.counters[i].least for i in range(len(self.needs), len(counts))):
                following.setdefault(counts, (tally, term))
        return following

    def distinct(self, plan: list[Term]) -> Any:
        # The terms with the fewest values choose first.
        choices = {term: self._values(term, len(plan)) for term in dict.fromkeys(plan)}
        chosen: dict[int, Any] = {}
        used: set[str] = set()
        for index in sorted(range(len(plan)), key=lambda index: len(choices[plan[index]])):
            for spelled, value in choices[plan[index]].items():
                if spelled not in used:
                    used.add(spelled)
                    chosen[index] = value
                    break
        if len(chosen) == len(plan):
            return [chosen[index] for index in range(len(plan))]
        # No plan is shorter than this one, so too few values for its length settle the matter.
        anywhere = any_of(*(self.item(index) for index in range(min(self.prefix + 1, len(plan)))))
        crowded = not self.counters and any(len(choices[term]) < n for term, n in Counter(plan).items())
        if crowded or len(self._values(anywhere, len(plan))) < len(plan):
            return NONE
        raise Undecided("no list of distinct items was found")

    def _values(self, term: Term, most: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        while len(found) < most:
            spend(len(found) // 10)
            if (value := self.find(term, not_(one_of_values(found.values())))) is NONE:
                break
            found[canonical(value)] = value
            # Counting up from one value is far cheaper than a search that must avoid all the others.
            for number in range(1, most):
                if (
                    len(found) == most
                    or (variant := _variant(value, number)) == value
                    or not holds(term, variant)
                ):
                    break
                found[canonical(variant)] = variant
        return found

    def with_repeat(self) -> Any:
        """An array in which two items are equal, or NONE."""

        def equal_at(pair: tuple[int, int]) -> Any:
            def given(hits: tuple[bool, ...]) -> Any:
                sides = (
                    atom.value if hit else not_(atom.value)
                    for hit, atom in zip(hits, self.counters, strict=True)
                )
                value = self.find(*map(self.item, pair), *sides)
                if value is NONE:
                    return NONE
                plan = self.plan(max(self.least, pair[1] + 1), dict.fromkeys(pair, one_of_values([value])))
                if plan is NONE:
                    return NONE
                return [value if index in pair else self.find(term) for index, term in enumerate(plan)]

            return first_found(given, product((True, False), repeat=len(self.counters)))

        return first_found(equal_at, combinations(range(self.prefix + 2), 2))


def _variant(value: Any, number: int) -> Any:
    """The value with its last part changed."""
    if isinstance(value, dict):
        return value | {name: _variant(value[name], number) for name in list(value)[-1:]}
    if isinstance(value, list):
        return value[:-1] + [_variant(item, number) for item in value[-1:]]
    if isinstance(value, str):
        return f"{value}{number}"
    return value if value is None or isinstance(value, bool) else value + number
