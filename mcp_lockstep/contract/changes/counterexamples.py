"""The values that one schema allows and another refuses, sorted by cause. Both directions use this."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Final

from mcp_lockstep.contract.changes.outline import PairQueue, partners
from mcp_lockstep.json_schema.limits import Undecided
from mcp_lockstep.json_schema.solver.branches import (
    Branch,
    BranchIndex,
    Location,
    branches,
    declared,
    unnamed,
)
from mcp_lockstep.json_schema.solver.fitting import NONE, holds
from mcp_lockstep.json_schema.solver.search import Solver
from mcp_lockstep.json_schema.solver.terms import (
    FALSE,
    TRUE,
    EachField,
    EachItem,
    If,
    Item,
    MaxSize,
    Property,
    Remark,
    Required,
    Term,
    Type,
    Values,
    all_of,
    any_of,
    keyword_of,
    not_,
    of_type,
    one_of_values,
    remembered,
    with_field,
)
from mcp_lockstep.json_schema.structure import ValuePath, is_wide

# Of the lost values of one list, this many get a search of their own. The message only counts the rest.
MOST_PROVED: Final = 20


@dataclass(frozen=True)
class Counterexample:
    """One cause for which the target refuses a value of the source."""

    path: ValuePath
    rule: Term | None = None
    """The atom that is broken, if it is one atom."""
    counterpart: Term | None = None
    """The source's own atom of that kind, where a bound moved."""
    lost: tuple[tuple[Branch, Any], ...] = ()
    """If no one atom is broken: the alternatives without a counterpart, each with a refused value."""
    conditions: tuple[Term, ...] = ()
    example: Any = NONE
    """A whole value that shows the cause."""
    undecided_why: str | None = None
    """Why there is neither an example nor a proof that none exists."""


def counterexamples(source: Term, target: Term, solver: Solver) -> Iterator[Counterexample]:
    """Each cause for which the target refuses a value of the source that holds only declared fields.

    If there is none, it is proved that the target allows all such values.
    """
    queue, explained = PairQueue(source, target), False
    for pair in queue:
        for cause in _CauseFinder(solver, queue).compare(*pair):
            explained = True
            yield cause
    if not explained and (example := solver.find(declared(source), not_(target))) is not NONE:
        yield Counterexample((), example=example)


class _CauseFinder:
    def __init__(self, solver: Solver, queue: PairQueue) -> None:
        self.solver, self.queue = solver, queue

    def compare(self, source: Term, target: Term, location: Location) -> Iterator[Counterexample]:
        if self.solver.is_empty(declared(source), not_(target)):
            return
        inside = location.within(declared(source), not_(target))
        ours, theirs = BranchIndex(branches(source)), BranchIndex(branches(target))
        lost: list[Counterexample] = []
        for branch in ours.branches:
            if branch.term in theirs.terms or (
                len(ours.branches) > 1 and self.solver.is_empty(branch.term, declared(source), not_(target))
            ):
                continue
            found, here = partners(branch, ours, theirs), inside.within(branch.term)
            if branch.values is not None or not found:
                lost += self._lost(branch, target, theirs, here)
            elif ours.types["object"] == theirs.types["object"] == 1 and _are_wide_and_plain(
                branch, found[0]
            ):
                yield from self._against_plain(branch, found[0], location, here)
            elif len(found) == 1 or len(ours.alike(branch)) > 1:
                yield from self._against(branch, found[0], here)
            else:
                yield from self._against_several(branch, found, target, theirs, here)
        yield from (cause for cause in lost if cause.undecided_why)
        if sure := [cause for cause in lost if not cause.undecided_why]:
            yield replace(sure[0], lost=tuple(lost for cause in sure for lost in cause.lost))

    def _against_plain(
        self, ours: Branch, theirs: Branch, location: Location, in_full: Location
    ) -> Iterator[Counterexample]:
        """Compare objects of independent fields, judging each change without the optional others."""
        smallest = location.within(
            of_type("object"),
            *(with_field(name, declared(ours.field(name))) for name in sorted(ours.required)),
        )
        for name in sorted(theirs.required - ours.required):
            yield from self._with_example(
                smallest, not_(Required(name)), Counterexample((*location.path, name), Required(name))
            )
        for atom in theirs.having(EachField):
            if atom not in ours.having(EachField):
                yield from self._unnamed_fields(ours, atom, in_full)
        for name in sorted(ours.fields.keys() | theirs.fields.keys()):
            if name in ours.mentioned or not ours.is_record:
                self.queue.add(ours.field(name), theirs.field(name), smallest.field(name))

    def _against_several(
        self, ours: Branch, theirs: list[Branch], target: Term, in_target: BranchIndex, location: Location
    ) -> Iterator[Counterexample]:
        """Compare an alternative with the union it became: what all parts demand, then what each does."""
        shared = set(theirs[0].atoms).intersection(*(option.atoms for option in theirs))
        common = Branch(ours.json_type, (atom for atom in theirs[0].atoms if atom in shared))
        yield from self._against(ours, common, location)
        index, varying, conditions = BranchIndex(theirs), _varying_tags(theirs), []
        for option in theirs:
            if option.tags and index.alike(option) in ([], [option]):
                tags = (
                    with_field(name, Values(texts)) for name, texts in option.tags.items() if name in varying
                )
                conditions.append(all_of(*tags))
                yield from self._against(ours, option, location.within(common.term).when(conditions[-1]))
        rest = (common.term, not_(any_of(*conditions)))
        yield from self._lost(ours, target, in_target, location.within(*rest), *rest)

    def _lost(
        self, branch: Branch, target: Term, in_target: BranchIndex, location: Location, *context: Term
    ) -> Iterator[Counterexample]:
        for cause in self._with_example(location, TRUE, Counterexample(location.path)):
            if cause.undecided_why:
                yield cause
            elif branch.values is None:
                is_partly_kept = bool(in_target.alike(branch))
                value = (
                    self.solver.find(declared(branch.term), not_(target), *context)
                    if is_partly_kept
                    else NONE
                )
                yield replace(cause, lost=((branch, value),))
            else:
                values = self._lost_values(branch, target, location)
                yield replace(cause, lost=tuple((branch, value) for value in values))

    def _lost_values(self, branch: Branch, target: Term, location: Location) -> Iterator[Any]:
        proved = 0
        for value in _maybe_refused(branch, target):
            if proved >= MOST_PROVED or not self.solver.is_empty(location.whole(one_of_values([value]))):
                proved += 1
                yield value

    def _against(self, ours: Branch, theirs: Branch, location: Location) -> Iterator[Counterexample]:
        shared = set(ours.atoms)
        changed = [atom for atom in theirs.atoms if atom not in shared and not isinstance(atom, Remark)]
        for atom in changed:
            match atom:
                case Required(name):
                    yield from self._with_example(
                        location, not_(atom), Counterexample((*location.path, name), atom)
                    )
                case If():
                    yield from self._conditional(ours, atom, location)
                case EachField():
                    yield from self._unnamed_fields(ours, atom, location)
                case Property() | Item() | EachItem():
                    pass  # Their values are queued below.
                case _:
                    own = [
                        other for other in ours.having(type(atom)) if keyword_of(other) == keyword_of(atom)
                    ]
                    cause = Counterexample(location.path, atom, own[0] if len(own) == 1 else None)
                    yield from self._with_example(location, not_(atom), cause)
        if ours.json_type == "object":
            self._fields(ours, theirs, changed, location)
        elif ours.json_type == "array":
            last = max(ours.prefix, theirs.prefix)
            for index in range(last + 1):
                below = location.item(index, onward=index == last)
                if index and theirs.item(index) is FALSE:
                    too_long = MaxSize("array", index)
                    yield from self._with_example(
                        location, not_(too_long), Counterexample(location.path, too_long)
                    )
                    break
                self.queue.add(ours.item(index), theirs.item(index), below)

    def _fields(self, ours: Branch, theirs: Branch, changed: list[Term], location: Location) -> None:
        names = {atom.name for atom in changed if isinstance(atom, Property)}
        general = [atom.names for atom in changed if isinstance(atom, EachField)]
        names |= {name for name in ours.fields if any(holds(covered, name) for covered in general)}
        for name in sorted(names):
            if name in ours.mentioned or not ours.is_record or ours.maps:
                self.queue.add(ours.field(name), theirs.field(name), location.field(name))

    def _unnamed_fields(self, ours: Branch, atom: EachField, location: Location) -> Iterator[Counterexample]:
        names, allowed = unnamed(ours, atom.names), atom.value
        if allowed is FALSE:
            yield from self._with_example(
                location, not_(EachField(names, FALSE, "")), Counterexample(location.path, atom)
            )
            return
        rules = [rule for rule in ours.having(EachField) if rule.keyword != "propertyNames"]
        uncovered = not_(any_of(*(rule.names for rule in rules)))
        for covered, value in [*((rule.names, rule.value) for rule in rules), (uncovered, TRUE)]:
            if not self.solver.is_empty(of_type("string"), names, covered):
                self.queue.add(value, allowed, location.any_field(all_of(names, covered)))

    def _conditional(self, ours: Branch, atom: If, location: Location) -> Iterator[Counterexample]:
        for condition, outcome in ((atom.test, atom.then), (not_(atom.test), atom.otherwise)):
            # The outcome is not queued by itself, because only the whole object knows its declared fields.
            if self.solver.is_empty(ours.term, condition, not_(outcome)):
                continue
            inside = location.when(condition).within(not_(outcome))
            found = [branch for branch in branches(outcome) if branch.json_type == ours.json_type]
            if len(found) == 1:
                yield from self._against(ours, found[0], inside)
            else:
                yield from self._with_example(inside, TRUE, Counterexample(location.path, outcome))

    def _with_example(
        self, location: Location, term: Term, cause: Counterexample
    ) -> Iterator[Counterexample]:
        """The cause with a whole value that shows it. Nothing if there is no such value."""
        try:
            example = self.solver.find(location.whole(term))
        except Undecided as error:
            yield replace(cause, undecided_why=str(error))
        else:
            if example is not NONE:
                yield replace(cause, example=example, conditions=location.conditions)


@remembered
def _maybe_refused(branch: Branch, target: Term) -> list[Any]:
    """The values that a branch lists, without those that the target surely allows."""
    values = []
    for value in map(json.loads, sorted(branch.values or ())):
        with suppress(Undecided):
            if holds(target, value) or not holds(branch.term, value):
                continue
        values.append(value)
    return values


def _are_wide_and_plain(*objects: Branch) -> bool:
    """Whether the objects have many atoms, each of which names one field or refuses fields by name."""
    return is_wide(objects[0].atoms) and all(
        branch.json_type == "object"
        and (
            isinstance(atom, Type | Required | Property | Remark)
            or (isinstance(atom, EachField) and atom.value is FALSE)
        )
        for branch in objects
        for atom in branch.atoms
    )


def _varying_tags(union: list[Branch]) -> set[str]:
    """The fields whose listed values are not the same in all alternatives."""
    tags = {tag for branch in union for tag in branch.tags.items()}
    return {name for name, count in Counter(name for name, _ in tags).items() if count > 1}
