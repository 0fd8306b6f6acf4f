"""Finding a value that fits a term, or proving that none does.

The solver builds a value from the plain atoms alone, and splits only on a union that this value misses.
"""

import json
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from mcp_lockstep.json_schema.limits import Undecided, spend
from mcp_lockstep.json_schema.solver.branches import as_union
from mcp_lockstep.json_schema.solver.builders import build_array, build_number, build_object, build_string
from mcp_lockstep.json_schema.solver.fitting import NONE, Atoms, Goal, first_found, holds
from mcp_lockstep.json_schema.solver.rewriting import (
    index_of,
    listed_values,
    opposite,
    opposite_by_tag,
    with_constants_merged,
)
from mcp_lockstep.json_schema.solver.terms import (
    FALSE,
    VALUE_KINDS,
    AllOf,
    AnyOf,
    ExactlyOne,
    If,
    Not,
    Note,
    Property,
    Ref,
    Remark,
    Required,
    Term,
    Type,
    Values,
    all_of,
    any_of,
    not_,
    of_type,
    remembered,
)
from mcp_lockstep.json_schema.structure import Aspect, Tag, is_wide


class _Facts(NamedTuple):
    atoms: tuple[Term, ...] = ()
    unions: tuple[AnyOf, ...] = ()
    # Whole terms. One that is both asserted and denied ends a search without being looked into.
    asserted: frozenset[Term] = frozenset()
    denied: frozenset[Term] = frozenset()
    # The options of each wide union that is denied. They are kept apart, so that they are never copied.
    denied_options: tuple[frozenset[Term], ...] = ()

    def contradicts(self, other: "_Facts") -> bool:
        """Whether these facts deny a term that the others assert."""
        return not self.denied.isdisjoint(other.asserted) or any(
            not options.isdisjoint(other.asserted) for options in self.denied_options
        )


class Solver:
    """Finds values for terms, and remembers its answers. Use it inside one `budget()`."""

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

    def is_empty(self, *terms: Term) -> bool:
        """Whether it is proved that no value fits all terms."""
        try:
            return self.find(*terms) is NONE
        except Undecided:
            return False

    def _answer(self, goal: Term) -> None:
        # A smallest value never holds another value for the same goal. So while a goal is being solved,
        # a recursive call for it may answer NONE. If that was used and a value is found after all, the
        # NONE answers that were reached meanwhile are forgotten.
        earlier = len(self._answers)
        self._answers[goal] = NONE
        self._assumed.discard(goal)
        try:
            answer = self._search(_Facts(), goal)
        except Undecided as error:
            answer = Undecided(*error.args)
        if answer is not NONE and goal in self._assumed:
            for later in list(islice(reversed(self._answers), len(self._answers) - earlier - 1)):
                if self._answers[later] is NONE:
                    del self._answers[later]
        self._answers[goal] = answer

    def _search(self, known: _Facts, term: Term) -> Any:
        spend()
        more = _unfold(term)
        if known.contradicts(more) or more.contradicts(known):
            return NONE
        known = _together([known, more])
        unions = known.unions
        spend(5 + len(known.atoms) + len(unions) + len(known.denied) // 8)
        if FALSE in unions or more.contradicts(more):
            return NONE
        try:
            value = self._build(Goal(known.atoms))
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
            # A union of negations lists the many ways to break a schema, so the others are split first.
            missed = min(missing, key=lambda union: (isinstance(union.options[0], Not), len(union.options)))
        rest = known._replace(unions=tuple(union for union in unions if union is not missed))
        options = self._possible_options(missed, rest) if is_wide(missed.options) else missed.options
        return first_found(lambda option: self._search(rest, option), options)

    def _possible_options(self, union: AnyOf, known: _Facts) -> Iterator[Term]:
        """A union's options, without those that a tag or a single field rules out."""
        atoms = Atoms(known.atoms)
        required = {atom.name for atom in atoms.having(Required)}
        fields: dict[str, list[Term]] = {}
        for atom in atoms.having(Property):
            fields.setdefault(atom.name, []).append(atom.value)
        tags: list[Tag] = [(Aspect.VALUE, atom.texts) for atom in atoms.having(Values)]
        # Fields rule an option out only if the value is sure to be an object.
        is_object = of_type("object") in known.asserted
        for name in required if is_object else ():
            listed = (listed_values(term) for term in fields.get(name, ()))
            tags += ((name, values) for values in listed if values is not None)
        for option in index_of(union).matching(tags):
            more = _unfold(option)
            if known.contradicts(more) or more.contradicts(known):
                continue
            own = Atoms(more.atoms)
            present = {atom.name for atom in own.having(Required)}
            if (is_object or of_type("object") in more.asserted) and any(
                self.is_empty(*fields.get(atom.name, ()), atom.value)
                for atom in own.having(Property)
                if atom.name in required or atom.name in present
            ):
                continue
            yield option

    def _build(self, goal: Goal) -> Any:
        kinds = frozenset(VALUE_KINDS).intersection(*(atom.kinds for atom in goal.having(Type)))
        if goal.having(Values):
            shortest = min(goal.having(Values), key=lambda atom: len(atom.texts))
            barred = [atom.texts for atom in goal.failing(Values)]
            listed = (text for text in shortest.in_order if not any(text in texts for texts in barred))
            return goal.pick(map(json.loads, listed))
        return first_found(
            lambda kind: self._build_kind(kind, goal), (kind for kind in VALUE_KINDS if kind in kinds)
        )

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


def _together(parts: list[_Facts]) -> _Facts:
    atoms, unions, asserted, denied, denied_options = zip(_Facts(), *parts, strict=True)
    return _Facts(
        tuple(dict.fromkeys(chain(*atoms))),
        tuple(dict.fromkeys(chain(*unions))),
        frozenset().union(*asserted),
        frozenset().union(*denied),
        tuple(dict.fromkeys(chain(*denied_options))),
    )


def _plain_union(one: ExactlyOne) -> Term:
    return with_constants_merged(as_union(one))


@remembered
def _unfold(term: Term) -> _Facts:
    """What a term asserts: the atoms that must hold, and the unions that are still to choose from."""
    itself = frozenset({term})
    parts: tuple[Term, ...]
    match term:
        case AllOf():
            parts = term.parts
        case Not(denied):
            own = _Facts(denied=frozenset({denied}))
            if isinstance(denied, AnyOf) and is_wide(denied.options) and (cases := opposite_by_tag(denied)):
                return _together([own._replace(denied_options=(frozenset(denied.options),)), _unfold(cases)])
            denial = not_(_plain_union(denied)) if isinstance(denied, ExactlyOne) else opposite(denied)
            return _together([own, _unfold(denial)])
        case AnyOf():
            return _Facts((), (term,), itself)
        case Ref():
            parts = (term.definition.term,)
        case ExactlyOne():
            parts = (_plain_union(term),)
        case If(test, then, otherwise):
            parts = (any_of(all_of(not_(test), otherwise), all_of(test, then)),)
        case Remark() if not (isinstance(term, Note) and term.keyword == "format"):
            return _Facts()
        case _:
            return _Facts((term,), (), itself)
    facts = _together([_Facts(asserted=itself), *map(_unfold, parts)])
    spend((len(facts.asserted) + len(facts.denied)) // 8)
    return facts
