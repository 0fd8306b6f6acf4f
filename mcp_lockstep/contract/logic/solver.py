"""Finding a value that fits a term, or proving that none does.

It builds a value from the plain atoms alone, and splits only on a union that this value misses.
"""

import json
from itertools import combinations
from typing import Any

from mcp_lockstep.contract.logic.arrays import build_array
from mcp_lockstep.contract.logic.branches import as_union, rivals
from mcp_lockstep.contract.logic.goal import NONE, Goal, first
from mcp_lockstep.contract.logic.numbers import build_number
from mcp_lockstep.contract.logic.objects import build_object
from mcp_lockstep.contract.logic.strings import build_string
from mcp_lockstep.contract.logic.terms import KINDS, Term, all_of, any_of, not_, opposite, remembered
from mcp_lockstep.contract.logic.truth import holds, spend
from mcp_lockstep.contract.patterns import Undecided


class Solver:
    """Remembers its answers. Use it inside one `budget()`."""

    def __init__(self) -> None:
        self._answers: dict[Term, Any] = {}
        self._assumed: set[Term] = set()

    def find(self, *terms: Term) -> Any:
        """A small value that fits all terms, or NONE. Raises Undecided if it can show neither."""
        goal = all_of(*terms)
        if goal not in self._answers:
            self._answer(goal)
        elif self._answers[goal] is NONE:
            self._assumed.add(goal)
        answer = self._answers[goal]
        if isinstance(answer, Undecided):
            raise Undecided(*answer.args)
        return answer

    def _answer(self, goal: Term) -> None:
        # Values are finite, so the smallest one for a goal holds no other for the same goal: while it
        # is sought, recursion may take it that there is none.
        earlier = len(self._answers)
        self._answers[goal] = NONE
        self._assumed.discard(goal)
        try:
            answer = self._search({}, [], goal)
        except Undecided as error:
            answer = Undecided(*error.args)
        if answer is not NONE and goal in self._assumed:
            for later in list(self._answers)[earlier + 1 :]:
                if self._answers[later] is NONE:
                    del self._answers[later]
        self._answers[goal] = answer

    def _search(self, known: dict[Term, None], unions: list[Term], term: Term) -> Any:
        more_atoms, more_unions, denied = _unfold(term)
        if any(each in known for each in denied):
            return NONE
        known = known | dict.fromkeys(more_atoms)
        unions = list(dict.fromkeys((*unions, *more_unions)))
        spend(5 + len(known) + len(unions))
        if any(each in known or each in unions for each in denied) or any(not each.args for each in unions):
            return NONE
        try:
            value = self._build(Goal(known))
        except Undecided:
            if not unions:
                raise
            missed = unions[0]
        else:
            if value is NONE:
                return NONE
            missing = [union for union in unions if not _surely_holds(union, value)]
            if not missing:
                return value
            # What must hold comes before the ways in which something may fail, which are many.
            missed = min(missing, key=lambda union: (union.args[0].op == "not", len(union.args)))
        rest = [union for union in unions if union is not missed]
        return first(lambda option: self._search(known, rest, option), missed.args)

    def _build(self, goal: Goal) -> Any:
        kinds = frozenset(KINDS).intersection(*(args[0] for args in goal["type"]))
        if goal["enum"]:
            shortest: tuple[str, ...] = min(goal["enum"], key=len)
            listed = sorted(shortest, key=lambda text: text == "null")
            return goal.pick(map(json.loads, listed))
        return first(lambda kind: self._build_kind(kind, goal), (kind for kind in KINDS if kind in kinds))

    def _build_kind(self, kind: str, goal: Goal) -> Any:
        if kind == "string":
            return build_string(goal)
        if kind == "object":
            return build_object(goal, self.find)
        if kind == "array":
            return build_array(goal, self.find)
        if kind in ("integer", "fraction"):
            return build_number(goal, whole=kind == "integer")
        return goal.pick((None,) if kind == "null" else (False, True))


def _surely_holds(term: Term, value: Any) -> bool:
    try:
        return holds(term, value)
    except Undecided:
        return False


@remembered
def _unfold(term: Term) -> tuple[tuple[Term, ...], tuple[Term, ...], tuple[Term, ...]]:
    """What a term asserts: atoms and unions. Last, the terms that it denies outright."""
    op, args = term.op, term.args
    if op == "all":
        parts = [_unfold(each) for each in args]
        atoms, unions, denied = (tuple(dict.fromkeys(t for part in parts for t in part[i])) for i in range(3))
        return atoms, unions, denied
    if op == "any":
        return (), (term,), ()
    if op == "not":
        atoms, unions, denied = _unfold(_denial(args[0]))
        return atoms, unions, (*denied, args[0])
    if op == "one":
        return _unfold(as_union(term))
    if op == "if":
        return _unfold(any_of(all_of(not_(args[0]), args[2]), all_of(args[0], args[1])))
    if op == "ref":
        return _unfold(args[0].term)
    if op in ("maybe", "record") or (op == "note" and args[0] != "format"):
        return (), (), ()
    return (term,), (), ()


def _denial(term: Term) -> Term:
    if term.op != "one":
        return opposite(term)
    others = rivals(term)
    pairs = combinations(range(len(term.args)), 2) if any(others) else ()
    twice = (all_of(term.args[i], term.args[j]) for i, j in pairs if term.args[j] in others[i])
    return any_of(all_of(*map(not_, term.args)), *twice)
