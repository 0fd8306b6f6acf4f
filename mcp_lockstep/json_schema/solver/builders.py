"""Building the simplest string, number, object or array that fits a goal."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, combinations, count, islice, product
from typing import Any, Final

from mcp_lockstep.json_schema.limits import Undecided, spend
from mcp_lockstep.json_schema.solver.automata import INEXACT, shortest_match
from mcp_lockstep.json_schema.solver.fitting import NONE, Find, Goal, find_each, first_found, holds
from mcp_lockstep.json_schema.solver.terms import (
    FALSE,
    Bound,
    Contains,
    EachField,
    EachItem,
    Item,
    MultipleOf,
    Note,
    Pattern,
    Property,
    Required,
    Term,
    UniqueItems,
    Values,
    all_of,
    any_of,
    not_,
    of_type,
    one_of_values,
)
from mcp_lockstep.json_schema.structure import canonical, exact

_LONGEST_STRING: Final = 1 << 21

# Examples may be sent to a real program, so every host and address is one that is reserved and leads nowhere.
_FORMAT_EXAMPLES: Final = {
    "base64": "eA==",
    "byte": "eA==",
    "date": "2024-01-02",
    "date-time": "2024-01-02T03:04:05Z",
    "duration": "P1D",
    "email": "user@example.invalid",
    "hostname": "example.invalid",
    "idn-email": "user@example.invalid",
    "idn-hostname": "example.invalid",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "iri": "https://example.invalid/",
    "json-pointer": "/x",
    "relative-json-pointer": "0/x",
    "time": "03:04:05Z",
    "uri": "https://example.invalid/",
    "url": "https://example.invalid/",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "uuid4": "123e4567-e89b-42d3-a456-426614174000",
}
# Regex engines disagree about line breaks and about letters beyond ASCII: avoid both if possible.
_PREFERRED_PATTERNS: Final = ("^[ -~]+$", r"^[^\x00-\x1f\u2028\u2029]*$", "[ -~]$")


def build_string(goal: Goal) -> Any:
    """A string that suits its format if that fits, else a plain one, else one from its patterns, or NONE."""
    least, most = goal.sizes("string")
    if least > most:
        return NONE
    if least > _LONGEST_STRING:
        raise Undecided(f"an example would be longer than {_LONGEST_STRING:,} characters")
    wanted = [atom.text for atom in goal.having(Pattern)]
    barred = [atom.text for atom in goal.failing(Pattern)]
    if not set(wanted).isdisjoint(barred):
        return NONE
    text = goal.pick(_string_guesses(goal, int(min(max(least, 1), most))))
    if text is not NONE:
        return text
    excluded = {value for atom in goal.failing(Values) for value in atom.texts}
    while (text := shortest_match(wanted, barred, least, most)) is not None:
        for preferred in () if re.search(_PREFERRED_PATTERNS[0] + r"(?!\n)", text) else _PREFERRED_PATTERNS:
            if (better := shortest_match([*wanted, preferred], barred, least, most)) is not None:
                text = better
                break
        if canonical(text) not in excluded:
            if goal.pick([text]) is NONE:
                raise Undecided(INEXACT)
            return text
        barred.append(f"^{re.escape(text)}$")
    return NONE


def _string_guesses(goal: Goal, length: int) -> Iterator[str]:
    formats = (str(json.loads(note.text)) for note in goal.having(Note))
    yield from (_FORMAT_EXAMPLES[name] for name in formats if name in _FORMAT_EXAMPLES)
    yield "x" * length
    taken = sum(len(atom.texts) for atom in goal.failing(Values))
    if taken and not goal.having(Pattern):
        yield "y" * length
        yield f"x{taken}".ljust(length, "x")
    # Long runs are guessed, because the search takes a step for each character.
    yield from (letter * length for letter in "a0A" if length > 100)


_NUMBER_TRIES: Final = 500


def build_number(goal: Goal, *, whole: bool) -> Any:
    """The number nearest to 1 that the bounds and multiples allow, or NONE."""
    bounds = goal.having(Bound)
    low = max((exact(atom.limit) for atom in bounds if atom.is_lower), default=None)
    high = min((exact(atom.limit) for atom in bounds if not atom.is_lower), default=None)
    steps = [exact(atom.step) for atom in goal.having(MultipleOf)]
    barred = [exact(atom.step) for atom in goal.failing(MultipleOf)]
    (steps if whole else barred).append(Fraction(1))
    if low is not None and high is not None and low >= high:
        return goal.pick([_as_json_number(low)] if low == high and (low.denominator == 1) == whole else [])
    tries = _NUMBER_TRIES + sum(len(atom.texts) for atom in goal.failing(Values))

    def fitting(step: Fraction, tries: int) -> Any:
        numbers = (
            number
            for number in islice(_multiples(step, low, high), tries)
            if (number.denominator == 1) == whole
        )
        if not goal.having(MultipleOf):
            return goal.pick(map(_as_json_number, numbers))
        # Validators that divide in floating point take 0.3 for no multiple of 0.1: avoid such examples.
        return goal.pick(
            sorted(map(_as_json_number, numbers), key=lambda number: _rounds_badly(number, goal))
        )

    if not steps:
        for step in (Fraction(1, 2), *(Fraction(1, 10**places) for places in range(1, 18))):
            if (number := fitting(step, tries)) is not NONE:
                return number
    else:
        step = Fraction(math.lcm(*(s.numerator for s in steps)), math.gcd(*(s.denominator for s in steps)))
        if any(step % divisor == 0 for divisor in barred):
            return NONE
        number = fitting(step, 20)
        number = fitting(step, tries) if number is NONE else number
        if number is not NONE or (low is not None and high is not None and (high - low) / step < tries - 1):
            return number
    raise Undecided("no number was found between the bounds")


def _multiples(step: Fraction, low: Fraction | None, high: Fraction | None) -> Iterator[Fraction]:
    least = -math.inf if low is None else math.ceil(low / step)
    most = math.inf if high is None else math.floor(high / step)
    start = int(min(max(1, least), most))
    for distance in count():
        near = [n for n in dict.fromkeys((start + distance, start - distance)) if least <= n <= most]
        if not near:
            return
        yield from (n * step for n in near)


def _as_json_number(number: Fraction) -> float:
    # Past 2^53 a float has no fraction to give, and past 10^308 it does not exist.
    return round(number) if number.denominator == 1 or abs(number) > 2**53 else float(number)


def _rounds_badly(number: float, goal: Goal) -> bool:
    return abs(number) < 2**53 and any((number / atom.step) % 1 for atom in goal.having(MultipleOf))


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
