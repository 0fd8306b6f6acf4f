"""What a builder is handed: the atoms that one value must fit, and the way to report that none does."""

import math
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Any, Final, TypeVar

from mcp_lockstep.json_schema.limits import Undecided
from mcp_lockstep.json_schema.solver.terms import EachItem, Fails, Item, MaxSize, MinSize, Term, Unreadable
from mcp_lockstep.json_schema.solver.truth import holds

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
