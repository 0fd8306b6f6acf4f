"""A location inside a value, and the way from a term for that location to a term for the whole value."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from mcp_lockstep.json_schema.paths import Every, PathStep, ValuePath
from mcp_lockstep.json_schema.solver.terms import (
    TRUE,
    Term,
    all_of,
    with_field,
    with_item,
    with_some_field,
    with_some_item,
)


@dataclass(frozen=True)
class Location:
    path: ValuePath = ()
    whole: Callable[[Term], Term] = lambda term: term
    """Given a term for the value here, the term for a whole value that holds it here."""
    conditions: tuple[Term, ...] = ()
    """What a sentence about this location must add: `when mode is "a"`."""

    def within(self, *context: Term) -> "Location":
        return replace(self, whole=lambda term: self.whole(all_of(term, *context)))

    def when(self, condition: Term) -> "Location":
        return replace(self.within(condition), conditions=(*self.conditions, condition))

    def field(self, name: str) -> "Location":
        return self._below(name, lambda term: with_field(name, term))

    def any_field(self, names: Term) -> "Location":
        return self._below(Every.FIELD, lambda term: with_some_field(names, term))

    def item(self, index: int, *, onward: bool) -> "Location":
        if onward:
            return self._below(Every.ITEM, lambda term: with_some_item(index, term))
        return self._below(index, lambda term: with_item(index, term))

    def _below(self, step: PathStep, hold: Callable[[Term], Term]) -> "Location":
        return Location((*self.path, step), lambda term: self.whole(hold(term)), self.conditions)


def location_of(path: ValuePath) -> Location:
    """A path as a location that asks nothing else of the value around it."""
    location = Location()
    for step in path:
        if isinstance(step, str):
            location = location.field(step)
        elif isinstance(step, int):
            location = location.item(step, onward=False)
        else:
            location = location.item(0, onward=True) if step is Every.ITEM else location.any_field(TRUE)
    return location
