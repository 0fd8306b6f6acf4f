"""Walking two schemas side by side, to find the parts that differ and those that were renamed."""

import json
from collections import Counter, deque
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cache
from typing import Final

from mcp_lockstep.json_schema.limits import spend
from mcp_lockstep.json_schema.solver.branches import Branch, BranchIndex, Location, branches
from mcp_lockstep.json_schema.solver.terms import (
    AllOf,
    AnyOf,
    EachField,
    Note,
    Ref,
    Remark,
    Term,
    of_type,
    remembered,
)
from mcp_lockstep.json_schema.solver.translate import OVERRIDES
from mcp_lockstep.json_schema.structure import ValuePath

# A definition that is used all over, or that holds itself, is not reported at each of its countless paths.
MOST_VISITS: Final = 12


class PairQueue:
    """Pairs of terms still to be compared. The shallowest come first, so a cause gets its shortest path."""

    def __init__(self, first: Term, second: Term) -> None:
        self._pending = deque([(first, second, Location())])
        self._visits: Counter[tuple[frozenset[Term], ...]] = Counter()

    def add(self, first: Term, second: Term, location: Location) -> None:
        spend(5)
        if first is not second:
            self._pending.append((first, second, location))

    def __iter__(self) -> Iterator[tuple[Term, Term, Location]]:
        while self._pending:
            first, second, location = self._pending.popleft()
            if first.has_fields or second.has_fields:
                key = _definition_key(first, second)
                self._visits[key] += 1
                if self._visits[key] > (1 if first.recursive and second.recursive else MOST_VISITS):
                    continue
            yield first, second, location


def _definition_key(first: Term, second: Term) -> tuple[frozenset[Term], ...]:
    """A key that all uses of one definition share, even those that add a note or allow null."""
    ours, theirs = _parts(first), _parts(second)
    spend((len(ours) + len(theirs)) // 8)
    shared_extras = {part for part in ours & theirs if isinstance(part, Remark) or part is of_type("null")}
    return ours - shared_extras, theirs - shared_extras


@remembered
def _parts(term: Term) -> frozenset[Term]:
    match term:
        case Ref(definition):
            return _parts(definition.term)
        case AllOf(terms) | AnyOf(terms):
            return frozenset().union(*map(_parts, terms))
    return frozenset({term})


def partners(branch: Branch, siblings: BranchIndex, other_side: BranchIndex) -> list[Branch]:
    """The alternatives of the other schema that stand for this one, the most similar first."""
    if siblings.types[branch.json_type] == other_side.types[branch.json_type] == 1:
        return [other for other in other_side.branches if other.json_type == branch.json_type]
    others = other_side.alike_in_all_tags(branch)
    others.sort(key=lambda other: -_similarity(branch, other))
    if branch.json_type == "array":
        return [
            other
            for other in others
            if len(branches(other.item(0))) > 1 or _is_most_similar(branch, other, siblings)
        ]
    if branch.json_type != "object":
        return others
    return [other for other in others if _corresponds(branch, other, siblings, best=other is others[0])]


def _corresponds(branch: Branch, other: Branch, siblings: BranchIndex, *, best: bool) -> bool:
    if not branch.fields or not other.fields:
        return True
    if branch.required <= other.mentioned and other.required <= branch.mentioned:
        return True  # As when one object is split into a union, or a union is merged.
    return (
        best
        and not branch.mentioned.isdisjoint(other.mentioned)
        and _is_most_similar(branch, other, siblings)
    )


def _is_most_similar(branch: Branch, other: Branch, siblings: BranchIndex) -> bool:
    similarity = _similarity(branch, other)
    return all(_similarity(sibling, other) <= similarity for sibling in siblings.alike(other))


def _similarity(first: Branch, second: Branch) -> float:
    spend(3 + (len(first.atoms) + len(second.atoms)) // 8)
    features = [
        {*branch.atoms, *branch.fields, *((name,) for name in branch.required), *_item_features(branch)}
        for branch in (first, second)
    ]
    return len(features[0] & features[1]) / max(len(features[0] | features[1]), 1)


def _item_features(branch: Branch) -> Iterator[object]:
    """The types and fields of an array's items, which tell one kind of array from another."""
    if branch.json_type == "array":
        for item in branches(branch.item(0)):
            yield from (("item", feature) for feature in (item.json_type, *item.fields))


@dataclass(frozen=True)
class LoneField:
    """A field that only one of the schemas declares."""

    name: str
    holder: Branch
    """The object that declares the field."""
    counterpart: Branch
    """The other schema's version of the holder."""
    location: Location
    """Where the holder is."""
    is_new: bool

    @property
    def path(self) -> ValuePath:
        return (*self.location.path, self.name)

    @property
    def required(self) -> bool:
        return self.name in self.holder.required


@dataclass(frozen=True)
class NoteEdit:
    keyword: str
    before: str | None
    after: str | None
    location: Location


@dataclass(frozen=True)
class ObjectPair:
    """Two versions of an object whose rules for undeclared fields may differ."""

    before: Branch
    after: Branch
    location: Location


OutlineDiff = LoneField | NoteEdit | ObjectPair


def outline_changes(old: Term, new: Term) -> Iterator[OutlineDiff]:
    queue = PairQueue(old, new)
    for pair in queue:
        yield from _compare_terms(*pair, queue)


def _compare_terms(old: Term, new: Term, location: Location, queue: PairQueue) -> Iterator[OutlineDiff]:
    olds, news = BranchIndex(branches(old)), BranchIndex(branches(new))
    backward = cache(lambda branch: partners(branch, news, olds))
    for before in olds.branches:
        found = [] if before.term in news.terms else partners(before, olds, news)
        # The null of a nullable value carries its notes in some generators and not in others.
        if not found or (before.json_type == "null" and len(olds.branches) + len(news.branches) > 2):
            continue
        here = location.within(before.term)
        # Where an object was split, its fields are spread over several alternatives.
        split = [other for other in found if other.is_unlike(found[0]) and backward(other)[:1] == [before]]
        yield from _note_edits(before, found[0], here)
        for after in dict.fromkeys((found[0], *split)):
            if before.json_type == "array":
                last = max(before.prefix, after.prefix)
                for index in range(last + 1):
                    below = here.item(index, onward=index == last)
                    queue.add(before.item(index), after.item(index), below)
            elif before.json_type == "object":
                yield from _compare_objects(before, after, here, queue)
                for name in _only_in(after, [before, *backward(after)]):
                    yield LoneField(name, after, before, here, is_new=True)
        if before.json_type == "object":
            for name in _only_in(before, found):
                yield LoneField(name, before, found[0], here, is_new=False)


def _only_in(branch: Branch, others: list[Branch]) -> list[str]:
    names = (name for name in branch.fields if not any(name in other.fields for other in others))
    return sorted(name for name in names if branch.fields[name].recursive or branches(branch.fields[name]))


def _compare_objects(
    before: Branch, after: Branch, location: Location, queue: PairQueue
) -> Iterator[OutlineDiff]:
    for name in sorted(before.fields.keys() & after.fields.keys()):
        queue.add(before.fields[name], after.fields[name], location.field(name))
    for ours in before.maps:
        alike = [
            atom
            for atom in after.maps
            if atom.names is ours.names or atom.keyword == ours.keyword == "additionalProperties"
        ]
        if alike:
            theirs = min(
                alike, key=lambda atom: len(_typed_field_names(atom.value) ^ _typed_field_names(ours.value))
            )
            queue.add(ours.value, theirs.value, location.any_field(ours.names))
    if before.having(EachField) != after.having(EachField):
        yield ObjectPair(before, after, location)


def _typed_field_names(term: Term) -> set[tuple[str, str | None]]:
    return {(branch.json_type, name) for branch in branches(term) for name in (None, *branch.fields)}


def _note_edits(before: Branch, after: Branch, location: Location) -> Iterator[NoteEdit]:
    olds, news = _notes_of(before), _notes_of(after)
    for keyword in sorted(olds.keys() | news.keys()):
        old, new = olds.get(keyword, []), news.get(keyword, [])
        # Inlining a reference drops the note of its target that a note beside the reference overrode.
        longer, shorter = (before, after) if len(old) > len(new) else (after, before)
        inlined = OVERRIDES in longer.atoms and OVERRIDES not in shorter.atoms
        if set(old) != set(new) and not (inlined and old[:1] == new[:1] and 1 in (len(old), len(new))):
            gone, come = (text for text in old if text not in new), (text for text in new if text not in old)
            yield NoteEdit(
                keyword, next(gone, old[0] if old else None), next(come, new[0] if new else None), location
            )


def _notes_of(branch: Branch) -> dict[str, list[str]]:
    """The texts for each keyword, outermost first."""
    notes: dict[str, list[str]] = {}
    for note in branch.ever_having(Note):
        if note.keyword != "format" or branch.json_type in ("string", "number"):
            notes.setdefault(note.keyword, []).append(note.text)
    return notes


# Past this many pairs, only entries with equal traits are matched, which keeps the cost linear.
MOST_PAIRS: Final = 2_500


@dataclass(frozen=True)
class Traits:
    """What a rename usually leaves as it was."""

    description: str | None
    shape: Hashable
    """Equal for two things that can be used in the same way."""


def likely_renames(gone: Mapping[str, Traits], come: Mapping[str, Traits]) -> dict[str, str]:
    """The new name for each old one that seems to have one."""
    renames = _exact_matches(gone, come)
    old = [name for name in gone if name not in renames]
    new = sorted(come.keys() - renames.values())
    if len(old) * len(new) <= MOST_PAIRS:
        alone = len(gone) == len(come) == 1
        scored = [(-_score(a, gone[a], b, come[b], alone=alone), a, b) for a in old for b in new]
        for score, before, after in sorted(scored):
            if score <= -1 and before not in renames and after not in renames.values():
                renames[before] = after
    return renames


def _exact_matches(gone: Mapping[str, Traits], come: Mapping[str, Traits]) -> dict[str, str]:
    """The pairs whose traits are equal, and shared by nothing else."""
    went, came = Counter(gone.values()), Counter(come.values())
    names = {traits: name for name, traits in come.items()}
    return {
        name: names[traits]
        for name, traits in gone.items()
        if traits.description and went[traits] == came[traits] == 1
    }


def _score(old_name: str, old: Traits, new_name: str, new: Traits, *, alone: bool) -> float:
    """How alike two named things are. A score of 1 or more is a likely rename."""
    first, second = (name.lower().replace("_", "").replace("-", "")[:100] for name in (old_name, new_name))
    names = SequenceMatcher(None, first, second).ratio()
    words = 0.35  # Without descriptions there is no sign either way.
    if old.description and new.description:
        ours, theirs = set(old.description.lower().split()), set(new.description.lower().split())
        # Measured on the shorter text, because a description often grows along with a new name.
        words = len(ours & theirs) / max(min(len(ours), len(theirs)), 4)
    same_shape = old.shape == new.shape
    return (first == second) + 0.7 * names + 0.7 * words + 0.3 * same_shape + 0.5 * (alone and same_shape)


def renamed_fields(
    gone: Mapping[ValuePath, LoneField], come: Mapping[ValuePath, LoneField]
) -> dict[ValuePath, LoneField]:
    """For each field that went, the new one beside it that it seems to have become."""
    siblings: dict[ValuePath, tuple[dict[str, Traits], dict[str, Traits]]] = {}
    for field in (*gone.values(), *come.values()):
        found = branches(field.holder.fields[field.name])
        notes = (note for branch in found for note in branch.having(Note))
        description = next((json.loads(note.text) for note in notes if note.keyword == "description"), "")
        traits = Traits(str(description), (frozenset(branch.json_type for branch in found), field.required))
        siblings.setdefault(field.location.path, ({}, {}))[field.is_new][field.name] = traits
    return {
        (*path, before): come[(*path, after)]
        for path, (old, new) in siblings.items()
        for before, after in likely_renames(old, new).items()
        if before != after  # It only moved to another alternative.
    }
