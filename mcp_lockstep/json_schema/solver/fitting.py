"""Whether a value fits a term, or the set of atoms that a builder is given as its goal."""

import math
import operator
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, Final, TypeVar

from mcp_lockstep.json_schema.limits import Exhausted, TooCostly, Undecided, current_budget, spend
from mcp_lockstep.json_schema.patterns import matches
from mcp_lockstep.json_schema.solver.rewriting import index_of
from mcp_lockstep.json_schema.solver.terms import (
    AllOf,
    AnyOf,
    Bound,
    Contains,
    EachField,
    EachItem,
    ExactlyOne,
    Fails,
    If,
    Item,
    MaxSize,
    MinSize,
    MultipleOf,
    Not,
    Pattern,
    Property,
    Ref,
    Required,
    Term,
    Type,
    Unreadable,
    Values,
)
from mcp_lockstep.json_schema.structure import canonical, exact, is_wide, json_type_of, kind_of, tags_of_value

_COMPARISONS: Final = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}


def holds(term: Term, value: Any) -> bool:
    """Whether a value fits a term. Raises Undecided if that depends on an unreadable keyword."""
    spend()
    if term.subject:
        return term.subject != json_type_of(value) or _atom_holds(term, value)
    match term:
        case Type():
            return kind_of(value) in term.kinds
        case Values():
            return not isinstance(value, dict | list) and canonical(value) in term.texts
        case Not():
            return not holds(term.term, value)
        case AllOf() | AnyOf() | ExactlyOne() | If():
            # Terms and values share their parts, so the same question may come up countless times.
            verdicts, key = current_budget().verdicts, (term, id(value))
            if key not in verdicts:
                verdicts[key] = _combination_holds(term, value), value  # Kept, so that its id is not reused.
            return bool(verdicts[key][0])
        case Ref():
            return holds(term.definition.term, value)
        case Fails():
            return not holds(term.atom, value)
        case Unreadable():
            raise Undecided(term.why)
    return True  # A Remark.


def _combination_holds(term: AllOf | AnyOf | ExactlyOne | If, value: Any) -> bool:
    if isinstance(term, AllOf):
        return all(holds(part, value) for part in term.parts)
    if isinstance(term, If):
        return holds(term.then if holds(term.test, value) else term.otherwise, value)
    options = index_of(term).matching(tags_of_value(value)) if is_wide(term.options) else term.options
    verdicts = (holds(option, value) for option in options)
    return any(verdicts) if isinstance(term, AnyOf) else sum(verdicts) == 1


def _atom_holds(atom: Term, value: Any) -> bool:  # noqa: C901  # One flat match.
    match atom:
        case Property():
            return atom.name not in value or holds(atom.value, value[atom.name])
        case Required():
            return atom.name in value
        case EachField():
            return all(holds(atom.value, field) for name, field in value.items() if holds(atom.names, name))
        case Bound():
            return bool(_COMPARISONS[atom.keyword](value, atom.limit))
        case MinSize():
            return len(value) >= atom.limit
        case MaxSize():
            return len(value) <= atom.limit
        case Item():
            return len(value) <= atom.index or holds(atom.value, value[atom.index])
        case EachItem():
            return all(holds(atom.value, item) for item in value[atom.start :])
        case Contains():
            return sum(holds(atom.value, item) for item in value[atom.start :]) >= atom.least
        case MultipleOf():
            return not exact(value) % exact(atom.step)
        case Pattern():
            try:
                return matches(atom.text, value)
            except TooCostly as error:  # Each further try would cost as much.
                raise Exhausted(str(error)) from None
    return len(set(map(canonical, value))) == len(value)  # UniqueItems.


Atom = TypeVar("Atom", bound=Term)
Option = TypeVar("Option")
Find = Callable[..., Any]
"""`Solver.find`: a value that fits all the terms given, or NONE."""


class _Proved(Enum):
    NONE = "no value fits"


# The proof that no value fits. None cannot say this, because it stands for the value null.
NONE: Final = _Proved.NONE


class Atoms:
    """Atoms that all hold, looked up by their class."""

    def __init__(self, atoms: Iterable[Term]) -> None:
        self.atoms = tuple(atoms)
        self._by_class: dict[type[Term], list[Any]] = {}
        for atom in self.atoms:
            self._by_class.setdefault(type(atom), []).append(atom)

    def having(self, kind: type[Atom]) -> list[Atom]:
        return self._by_class.get(kind, [])

    def about_item(self, index: int) -> list[Term]:
        own = [atom.value for atom in self.having(Item) if atom.index == index]
        return own + [atom.value for atom in self.having(EachItem) if atom.start <= index]


class Goal(Atoms):
    def failing(self, kind: type[Atom]) -> list[Atom]:
        """The atoms of one class that the value must not fit."""
        return [failure.atom for failure in self.having(Fails) if isinstance(failure.atom, kind)]

    def sizes(self, json_type: str) -> tuple[int, float]:
        """The least and the most characters, items or fields."""
        least = [atom.limit for atom in self.having(MinSize) if atom.json_type == json_type]
        most = [atom.limit for atom in self.having(MaxSize) if atom.json_type == json_type]
        return max([0, *least]), min([math.inf, *most])

    def pick(self, values: Iterable[Any]) -> Any:
        """The first value that fits. Unreadable atoms are left to `jsonschema`, which confirms examples."""
        atoms = [a for a in self.atoms if type(a.atom if isinstance(a, Fails) else a) is not Unreadable]
        return first_found(lambda value: value if all(holds(atom, value) for atom in atoms) else NONE, values)


def first_found(attempt: Callable[[Option], Any], options: Iterable[Option]) -> Any:
    """The first value that an option gives. NONE only if every option was proved to give none."""
    undecided = None
    for option in options:
        try:
            if (value := attempt(option)) is not NONE:
                return value
        except Undecided as error:
            undecided = error
    if undecided:
        raise undecided
    return NONE


def find_each(find: Find, terms: Iterable[Term]) -> Any:
    """A value for each term, or NONE if one of them was proved to have none."""
    values, undecided = [], None
    for term in terms:
        try:
            values.append(find(term))
        except Undecided as error:
            undecided = error
            continue
        if values[-1] is NONE:
            return NONE
    if undecided:
        raise undecided
    return values
