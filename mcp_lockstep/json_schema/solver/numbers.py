"""Building a number: the one nearest to 1 that the bounds and multiples allow."""

import math
from collections.abc import Iterator
from fractions import Fraction
from itertools import count, islice
from typing import Any, Final

from mcp_lockstep.json_schema.limits import Undecided
from mcp_lockstep.json_schema.solver.goal import NONE, Goal
from mcp_lockstep.json_schema.solver.terms import Bound, MultipleOf, Values
from mcp_lockstep.json_schema.values import exact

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
