"""The values that one schema allows and another refuses, sorted by cause. Both directions use this."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from mcp_lockstep.contract.changes.places import Place, Visits, partners, unnamed
from mcp_lockstep.contract.logic.branches import Branch, branches, declared
from mcp_lockstep.contract.logic.goal import NONE
from mcp_lockstep.contract.logic.solver import Solver
from mcp_lockstep.contract.logic.terms import FALSE, REMARKS, TRUE, Term, all_of, any_of, make, not_
from mcp_lockstep.contract.logic.truth import holds
from mcp_lockstep.contract.paths import Path
from mcp_lockstep.contract.patterns import Undecided


@dataclass(frozen=True)
class Escape:
    path: Path
    rule: Term | None = None
    """The atom that is broken, if it is one atom."""
    counterpart: Term | None = None
    """The source's own atom of that kind, where a bound moved."""
    lost: tuple[tuple[Branch, Any], ...] = ()
    """Otherwise the alternatives that have no counterpart, each with a refused value."""
    conditions: tuple[Term, ...] = ()
    example: Any = NONE
    """A whole value."""
    doubt: str | None = None
    """Why there is neither an example nor a proof that none exists."""


def escapes(source: Term, target: Term, solver: Solver) -> Iterator[Escape]:
    """Nothing exactly if the target allows every value of the source that holds only declared fields."""
    explained = False
    for escape in _Walk(solver).compare(source, target, Place()):
        explained = True
        yield escape
    if not explained and (example := solver.find(declared(source), not_(target))) is not NONE:
        yield Escape((), example=example)


class _Walk:
    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self.visits = Visits()

    def compare(self, source: Term, target: Term, place: Place) -> Iterator[Escape]:
        if source is target or self._empty(declared(source), not_(target)):
            return
        if not self.visits.admit(source, target):
            return
        place = place.within(declared(source), not_(target))
        ours, theirs = branches(source), branches(target)
        lost: list[Escape] = []
        for branch in ours:
            if len(ours) > 1 and self._empty(branch.term, declared(source), not_(target)):
                continue
            found = partners(branch, ours, theirs)
            if (
                branch.values is None
                and found
                and (len(found) == 1 or branch.json_type in ("object", "array"))
            ):
                yield from self._against(branch, found[0], place.within(branch.term))
            else:
                lost += self._lost(branch, target, place)
        yield from (escape for escape in lost if escape.doubt)
        if sure := [escape for escape in lost if not escape.doubt]:
            yield replace(sure[0], lost=tuple(each for escape in sure for each in escape.lost))

    def _lost(self, branch: Branch, target: Term, place: Place) -> Iterator[Escape]:
        for escape in self._show(place, branch.term, Escape(place.path)):
            if escape.doubt:
                yield escape
            elif branch.values is None:
                whole = not any(not branch.excludes(other) for other in branches(target))
                value = NONE if whole else self.solver.find(declared(branch.term), not_(target))
                yield replace(escape, lost=((branch, value),))
            else:
                values = (
                    self.solver.find(make("enum", text), branch.term, not_(target))
                    for text in sorted(branch.values)
                )
                yield replace(escape, lost=tuple((branch, value) for value in values if value is not NONE))

    def _against(self, ours: Branch, theirs: Branch, place: Place) -> Iterator[Escape]:
        shared = set(ours.atoms)
        changed = [atom for atom in theirs.atoms if atom not in shared and atom.op not in REMARKS]
        for atom in changed:
            if atom.op == "required":
                yield from self._show(place, not_(atom), Escape((*place.path, atom.args[0]), atom))
            elif atom.op == "if":
                yield from self._conditional(ours, atom, place)
            elif atom.op == "each":
                yield from self._unnamed_fields(ours, atom, place)
            elif atom.op not in ("property", "item", "items"):
                own = ours.having(atom.op)
                escape = Escape(place.path, atom, own[0] if len(own) == 1 else None)
                yield from self._show(place, not_(atom), escape)
        if ours.json_type == "object":
            yield from self._fields(ours, theirs, changed, place)
        elif ours.json_type == "array":
            last = max(ours.prefix, theirs.prefix)
            for index in range(last + 1):
                below = place.item(index, onward=index == last)
                if index and theirs.item(index) is FALSE:
                    too_long = make("maxItems", index)
                    yield from self._show(place, not_(too_long), Escape(place.path, too_long))
                    break
                yield from self.compare(ours.item(index), theirs.item(index), below)

    def _fields(self, ours: Branch, theirs: Branch, changed: list[Term], place: Place) -> Iterator[Escape]:
        names = {atom.args[0] for atom in changed if atom.op == "property"}
        general = [atom.args[0] for atom in changed if atom.op == "each"]
        names |= {name for name in ours.fields if any(holds(each, name) for each in general)}
        for name in sorted(names):
            if name in ours.mentioned or not ours.is_record or ours.maps:
                yield from self.compare(ours.field(name), theirs.field(name), place.field(name))

    def _unnamed_fields(self, ours: Branch, atom: Term, place: Place) -> Iterator[Escape]:
        names, allowed = unnamed(ours, atom.args[0]), atom.args[1]
        if allowed is FALSE:
            yield from self._show(place, not_(make("each", names, FALSE, "")), Escape(place.path, atom))
            return
        rules = [each for each in ours.having("each") if each.args[2] != "propertyNames"]
        uncovered = not_(any_of(*(each.args[0] for each in rules)))
        for covered, value in [*(each.args[:2] for each in rules), (uncovered, TRUE)]:
            if not self._empty(make("type", frozenset({"string"})), names, covered):
                yield from self.compare(value, allowed, place.any_field(all_of(names, covered)))

    def _conditional(self, ours: Branch, atom: Term, place: Place) -> Iterator[Escape]:
        test, then, otherwise = atom.args
        for condition, outcome in ((test, then), (not_(test), otherwise)):
            # Not a fresh comparison: which fields are declared is for the whole object to say.
            if self._empty(ours.term, condition, not_(outcome)):
                continue
            inside = place.within(condition, not_(outcome))
            found = [each for each in branches(outcome) if each.json_type == ours.json_type]
            if len(found) == 1:
                below = self._against(ours, found[0], inside)
            else:
                below = self._show(inside, TRUE, Escape(place.path, outcome))
            yield from (replace(escape, conditions=(condition, *escape.conditions)) for escape in below)

    def _show(self, place: Place, term: Term, escape: Escape) -> Iterator[Escape]:
        """The escape with its example, unless no whole value has it."""
        try:
            example = self.solver.find(place.whole(term))
        except Undecided as error:
            yield replace(escape, doubt=str(error))
        else:
            if example is not NONE:
                yield replace(escape, example=example)

    def _empty(self, *terms: Term) -> bool:
        try:
            return self.solver.find(*terms) is NONE
        except Undecided:
            return False
