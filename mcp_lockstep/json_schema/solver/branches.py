"""A term's structure: its alternatives, one JSON type each, and the locations inside their values."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final

from mcp_lockstep.json_schema.limits import spend
from mcp_lockstep.json_schema.solver.fitting import Atom, Atoms, holds
from mcp_lockstep.json_schema.solver.rewriting import by_kind, common_to, listed_values
from mcp_lockstep.json_schema.solver.terms import (
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    Contains,
    Definition,
    EachField,
    EachItem,
    ExactlyOne,
    FieldsDeclared,
    If,
    Item,
    Maybe,
    MinSize,
    Not,
    Note,
    Property,
    Ref,
    Required,
    Term,
    Type,
    Values,
    all_of,
    any_of,
    not_,
    of_type,
    one_of_values,
    remembered,
    with_field,
    with_item,
    with_some_field,
    with_some_item,
)
from mcp_lockstep.json_schema.structure import Aspect, Every, PathStep, Tag, TagIndex, ValuePath, is_wide

BRANCH_TYPES: Final = ("string", "number", "boolean", "object", "array", "null")

# Past this many branches, a further union stays whole, as one atom of each branch.
MOST_BRANCHES: Final = 512


class Branch(Atoms):
    """One alternative of a term: the atoms that hold together for values of one JSON type."""

    def __init__(self, json_type: str, atoms: Iterable[Term]) -> None:
        super().__init__(atoms)
        self.json_type = json_type

    @cached_property
    def term(self) -> Term:
        return all_of(of_type(self.json_type), *self.atoms)

    @cached_property
    def values(self) -> frozenset[str] | None:
        """The only values that the branch may allow, as JSON text, if it lists them."""
        if not self.having(Values):
            return None
        groups = by_kind(common_to([atom.texts for atom in self.having(Values)]))
        own = [groups[kind] for kind in of_type(self.json_type).kinds if kind in groups]
        return own[0] if len(own) == 1 else frozenset().union(*own)

    @cached_property
    def required(self) -> frozenset[str]:
        return frozenset(atom.name for atom in self.having(Required))

    @cached_property
    def fields(self) -> dict[str, Term]:
        """Each declared field, with all that is said about its value."""
        said: dict[str, list[Term]] = {}
        for atom in self.having(Property):
            said.setdefault(atom.name, []).append(atom.value)
        for atom in self.conditional.having(Property):
            said.setdefault(atom.name, []).append(Maybe(atom.value))
        return {name: all_of(*terms, self.undeclared(name)) for name, terms in said.items()}

    @cached_property
    def mentioned(self) -> frozenset[str]:
        """The fields, and every other name that a rule depends on, but not those of rival alternatives."""
        inner = _inner_atoms((atom for atom in self.atoms if atom not in self.exclusions), tests=True)
        return frozenset(atom.name for atom in (*self.atoms, *inner) if isinstance(atom, Property | Required))

    @cached_property
    def exclusions(self) -> frozenset[Term]:
        """The atoms that keep out the other alternatives of a `oneOf`."""
        return frozenset(atom for atom in self.having(Not) if atom.keyword == "oneOf")

    @cached_property
    def conditional(self) -> Atoms:
        """The atoms that apply only under some condition."""
        return Atoms(_inner_atoms(self.atoms, tests=False))

    @cached_property
    def maps(self) -> tuple[EachField, ...]:
        """The atoms that declare fields by a pattern or by the type of their values."""
        return tuple(
            atom
            for atom in self.ever_having(EachField)
            if atom.value is not FALSE
            and (atom.keyword == "patternProperties" or not _says_nothing(atom.value))
        )

    @cached_property
    def is_record(self) -> bool:
        """Whether the branch names its fields. If so, comparisons leave out values with other fields."""
        sizes = (atom.limit for atom in self.having(MinSize) if atom.json_type == "object")
        return bool(self.fields or self.having(FieldsDeclared)) and all(
            n <= len(self.mentioned) for n in sizes
        )

    @property
    def is_integer(self) -> bool:
        return any("fraction" not in atom.kinds for atom in self.having(Type))

    @cached_property
    def tags(self) -> dict[str, frozenset[str]]:
        """The fields that list their values, such as the `kind` that tells a union's alternatives apart."""
        listed = ((name, listed_values(term)) for name, term in self.fields.items())
        return {name: values for name, values in listed if values is not None}

    @cached_property
    def prefix(self) -> int:
        """How many leading items have rules of their own."""
        ends = [atom.index + 1 for atom in self.ever_having(Item)]
        return max([0, *ends, *(atom.start for atom in self.ever_having(EachItem))])

    def ever_having(self, kind: type[Atom]) -> list[Atom]:
        """The branch's atoms of one class, the conditional ones too."""
        return self.having(kind) + self.conditional.having(kind)

    def field(self, name: str) -> Term:
        return self.fields.get(name) or self.undeclared(name)

    def undeclared(self, name: str) -> Term:
        """The rules for a field that do not name it, such as `additionalProperties`."""
        return all_of(*(atom.value for atom in self.having(EachField) if holds(atom.names, name)))

    def item(self, index: int) -> Term:
        """The rules for an item. The index `prefix` stands for all later ones too."""
        maybe = [*self.conditional.about_item(index), *(atom.value for atom in self.having(Contains))]
        return all_of(*self.about_item(index), *map(Maybe, maybe))

    def excludes(self, other: "Branch") -> bool:
        """Whether it is plain, without a search, that no value fits both branches."""
        pairs = ((self, other), (other, self))
        refused = (second.field(name) is FALSE for first, second in pairs for name in first.required)
        return self.is_unlike(other) or any(refused)

    def is_unlike(self, other: "Branch") -> bool:
        """Whether a type, a list of values or a required tag sets the two branches apart."""
        if self.json_type != other.json_type:
            return True
        if self.values is not None and other.values is not None:
            return self.values.isdisjoint(other.values)
        names = (name for name in self.required | other.required if name in self.tags and name in other.tags)
        return any(self.tags[name].isdisjoint(other.tags[name]) for name in names)

    def has_other_tag(self, other: "Branch") -> bool:
        """Whether a tag, even an optional one, marks the two branches as different things."""
        pairs = ((values, other.tags.get(name)) for name, values in self.tags.items())
        return any(ours and theirs and ours.isdisjoint(theirs) for ours, theirs in pairs)


class BranchIndex:
    """Branches, among which those that resemble a given one are found without comparing it with each."""

    def __init__(self, found: Sequence[Branch]) -> None:
        self.branches = found
        self.types = Counter(branch.json_type for branch in found)
        self._index = TagIndex((branch, _tags(branch)) for branch in found) if is_wide(found) else None

    @cached_property
    def terms(self) -> frozenset[Term]:
        return frozenset(branch.term for branch in self.branches)

    def alike(self, branch: Branch) -> list[Branch]:
        """The branches that no type, list of values or required tag sets apart from this one."""
        return [other for other in self._candidates(branch, branch.required) if not other.is_unlike(branch)]

    def alike_in_all_tags(self, branch: Branch) -> list[Branch]:
        found = self._candidates(branch, branch.fields)
        return [other for other in found if not other.is_unlike(branch) and not branch.has_other_tag(other)]

    def overlapping(self, branch: Branch) -> list[Branch]:
        """The other branches that this one does not plainly exclude."""
        names: list[Tag] = [(Aspect.FIELD_NAME, (name,)) for name in branch.required]
        found = self._candidates(branch, branch.required, names if branch.json_type == "object" else ())
        return [other for other in found if other is not branch and not branch.excludes(other)]

    def _candidates(
        self, branch: Branch, fields: Collection[str], more: Sequence[Tag] = ()
    ) -> Sequence[Branch]:
        found = self.branches
        if self._index:
            keys = {Aspect.JSON_TYPE, Aspect.VALUE, *fields}
            found = self._index.matching([*(tag for tag in _tags(branch).items() if tag[0] in keys), *more])
        spend(2 * len(found))
        return found


@remembered
def _tags(branch: Branch) -> dict[str | Aspect, Collection[str]]:
    tags: dict[str | Aspect, Collection[str]] = {Aspect.JSON_TYPE: (branch.json_type,)}
    tags.update((name, values) for name, values in branch.tags.items() if values)
    if branch.values is not None:
        tags[Aspect.VALUE] = branch.values
    for atom in branch.having(EachField):
        match atom.names:
            case Not(Values(texts)) if atom.value is FALSE:
                tags[Aspect.FIELD_NAME] = [json.loads(text) for text in texts]
    return tags


@remembered
def branches(term: Term) -> tuple[Branch, ...]:
    found = []
    for atoms in _alternatives(term):
        spend(1 + len(atoms) // 8)
        types = [atom.kinds for atom in atoms if isinstance(atom, Type)]
        for json_type in BRANCH_TYPES:
            if frozenset.intersection(of_type(json_type).kinds, *types):
                branch = Branch(json_type, (atom for atom in atoms if atom.subject in ("", json_type)))
                if branch.values != frozenset():
                    found.append(branch)
    return tuple(found)


def _rivals(one: ExactlyOne) -> tuple[tuple[Term, ...], ...]:
    """For each alternative of a `oneOf`, the others that a value could fit as well."""
    # Equal options share their branches, so each gets copies, which know their position.
    positions = {
        Branch(branch.json_type, branch.atoms): position
        for position, option in enumerate(one.options)
        for branch in branches(option)
    }
    index = BranchIndex(list(positions))
    found: list[set[int]] = [set() for _ in one.options]
    for branch, position in positions.items():
        found[position].update(positions[other] for other in index.overlapping(branch))
    return tuple(tuple(one.options[j] for j in sorted(rivals - {i})) for i, rivals in enumerate(found))


@remembered
def as_union(one: ExactlyOne) -> Term:
    """A `oneOf` as a plain union, in which each alternative refuses its rivals."""
    return any_of(
        *(
            all_of(option, *(Not(rival, "oneOf") for rival in others))
            for option, others in zip(one.options, _rivals(one), strict=True)
        )
    )


@remembered
def declared(term: Term) -> Term:
    """A term's values that hold, at any depth, no undeclared field beside declared ones."""
    return Ref(Definition(lambda: _declared_here(term))) if term.has_fields else term


def _declared_here(term: Term) -> Term:
    variants = list(branches(term))
    # A value that fits two alternatives may hold the fields of both.
    records = [branch for branch in variants if branch.json_type == "object" and branch.is_record]
    index, order = BranchIndex(records), {branch: position for position, branch in enumerate(records)}
    for first in records:
        for second in index.overlapping(first) if len(variants) < MOST_BRANCHES else ():
            are_rivals = first.exclusions and second.exclusions and first.exclusions != second.exclusions
            adds_nothing = are_rivals or first.mentioned == second.mentioned or order[second] < order[first]
            if len(variants) < MOST_BRANCHES and not adds_nothing:
                variants.append(Branch("object", dict.fromkeys(first.atoms + second.atoms)))
    if is_wide(variants):
        # Each branch's term stays whole, so that the search sees at once if the other schema has it too.
        return any_of(*(AllOf((branch.term, *_only_declared(branch))) for branch in variants))
    return any_of(*(all_of(branch.term, *_only_declared(branch)) for branch in variants))


def other_names(branch: Branch) -> Term:
    """The names that a branch declares in no way."""
    return not_(any_of(one_of_values(branch.mentioned), *(atom.names for atom in branch.maps)))


def _only_declared(branch: Branch) -> Iterator[Term]:
    if branch.json_type == "array":
        for index in range(branch.prefix + 1):
            if branch.item(index).has_fields:
                yield (Item if index < branch.prefix else EachItem)(index, declared(branch.item(index)))
    elif branch.json_type == "object":
        yield from (Property(name, declared(t)) for name, t in branch.fields.items() if t.has_fields)
        if branch.is_record:
            yield EachField(other_names(branch), FALSE, "additionalProperties")
        # Where two maps overlap, each declares fields that the other does not.
        for atom in branch.maps if len(branch.maps) == 1 else ():
            if atom in branch.atoms and atom.value.has_fields:
                yield EachField(unnamed(branch, atom.names), declared(atom.value), atom.keyword)


@remembered
def _alternatives(term: Term) -> tuple[tuple[Term, ...], ...]:
    match term:
        case AllOf(parts):
            return _combinations(parts)
        case AnyOf(options):
            found = [atoms for option in options for atoms in _alternatives(option)]
            spend(sum(map(len, found)) // 8)
            return tuple(dict.fromkeys(found))
        case ExactlyOne():
            return _alternatives(as_union(term))
        case Ref(definition):
            return _alternatives(definition.term)
    return ((term,),)


def _combinations(parts: tuple[Term, ...]) -> tuple[tuple[Term, ...], ...]:
    """Each way to choose one alternative from every part."""
    found: list[list[Term]] = [[]]
    for part in parts:
        options = _alternatives(part)
        if len(found) > 1 and len(found) * len(options) > MOST_BRANCHES:
            options = ((part,),)
        spend(len(found) * sum(map(len, options)) // 8)
        if len(options) == 1:
            for atoms in found:
                atoms += options[0]
        else:
            found = [[*atoms, *option] for atoms in found for option in options]
    return tuple(tuple(dict.fromkeys(atoms)) for atoms in found)


def _inner_atoms(atoms: Iterable[Term], *, tests: bool) -> Iterator[Term]:
    """The atoms inside conditionals; with `tests`, also those in a condition or under a `not`."""
    pending = [atom for atom in atoms if not atom.subject and _operands(atom, tests) is not None]
    seen = set()
    for term in pending:
        if term not in seen:
            seen.add(term)
            if (operands := _operands(term, tests)) is None:
                yield term
            else:
                pending += operands


def _operands(term: Term, tests: bool) -> tuple[Term, ...] | None:
    match term:
        case AllOf(terms) | AnyOf(terms) | ExactlyOne(terms):
            return terms
        case If(test, then, otherwise):
            return (test, then, otherwise) if tests else (then, otherwise)
        case Ref(definition):
            return (definition.term,)
        case Maybe(inner):
            return (inner,)
        case Not(inner) if tests:
            return (inner,)
    return None


def _says_nothing(term: Term) -> bool:
    return isinstance(term, Note) or (isinstance(term, AllOf) and all(map(_says_nothing, term.parts)))


def unnamed(branch: Branch, names: Term = TRUE) -> Term:
    """Of these names, those that are not fields of the branch."""
    return all_of(names, not_(one_of_values(branch.fields)))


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
