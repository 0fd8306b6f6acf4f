"""Values for a schema: valid ones at its boundaries, and ones that break one rule at a time.

The same schema always gives the same values, and `jsonschema` confirms each. Where a schema is invalid or
too costly, there are fewer values or none.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final

from mcp_lockstep.json_schema.limits import STEPS, STEPS_PER_CHARACTER, Undecided, budget, deadline, spend
from mcp_lockstep.json_schema.solver.branches import Branch, Location, branches, declared, unnamed
from mcp_lockstep.json_schema.solver.fitting import NONE, first_found
from mcp_lockstep.json_schema.solver.rewriting import without_notes
from mcp_lockstep.json_schema.solver.search import Solver
from mcp_lockstep.json_schema.solver.terms import (
    FALSE,
    TRUE,
    Bound,
    EachField,
    EachItem,
    Item,
    MaxSize,
    MinSize,
    Note,
    Pattern,
    Property,
    Required,
    Size,
    Term,
    Type,
    Values,
    all_of,
    any_of,
    keyword_of,
    not_,
    of_type,
    trim_caches,
)
from mcp_lockstep.json_schema.solver.translate import translate
from mcp_lockstep.json_schema.solver.wording import describe_rule
from mcp_lockstep.json_schema.structure import ValuePath, canonical, count_parts, spell_path
from mcp_lockstep.json_schema.validation import Validator

_DEEPEST_PATH: Final = 4
MOST_SAMPLES: Final = 200
MOST_MEMBERS: Final = 5
LARGEST_SIZE: Final = 10_000
# These two limits hold for all the samples of one schema together.
MOST_PARTS: Final = 100_000
_SECONDS: Final = 3

_NON_ASCII: Final = ("é漢😀", "é")


@dataclass(frozen=True)
class SchemaSample:
    value: Any
    """A whole value for the schema."""
    path: str
    keyword: str
    """`minimal`, `optional`, `non-ascii`, or the keyword that is at its boundary or broken."""
    note: str


@dataclass(frozen=True)
class _Request:
    """A sample that is still to be found, as the term that its value must fit."""

    term: Term
    path: ValuePath
    keyword: str
    note: str


def valid_samples(schema: Any) -> Iterator[SchemaSample]:
    """Values that fit: the smallest, then optional fields, boundaries, listed values and non-ASCII text."""

    def requests(root: Term) -> Iterator[_Request]:
        yield _Request(declared(root), (), "minimal", "only what is required")
        for location, found in _locations(root, valid=True):
            for branch in found:
                for term, keyword, note in _boundaries(branch):
                    yield _Request(
                        all_of(declared(root), location.whole(all_of(term, branch.term))),
                        location.path,
                        keyword,
                        note,
                    )
                for name in branch.fields:
                    if name not in branch.required:
                        below = location.within(branch.term).field(name)
                        yield _Request(
                            all_of(declared(root), below.whole(TRUE)), below.path, "optional", "is given"
                        )

    return iter(_find_samples(schema, requests, valid=True))


def invalid_samples(schema: Any) -> Iterator[SchemaSample]:
    """Values that the schema refuses, each for one reason only."""

    def requests(root: Term) -> Iterator[_Request]:
        for location, found in _locations(root, valid=False):
            for term, steps, keyword, note in _ways_to_break(found, is_root=not location.path):
                yield _Request(
                    all_of(location.whole(term), not_(root)), (*location.path, *steps), keyword, note
                )

    return iter(_find_samples(schema, requests, valid=False))


def _find_samples(
    schema: Any, requests: Callable[[Term], Iterator[_Request]], *, valid: bool
) -> list[SchemaSample]:
    samples: dict[str, SchemaSample] = {}
    solver = Solver()
    trim_caches()
    validator, room = Validator(schema), float(MOST_PARTS)
    steps = STEPS + STEPS_PER_CHARACTER * len(json.dumps(schema))
    with suppress(Undecided), deadline(_SECONDS), budget(steps):
        root = without_notes(translate(schema))
        # Programs often turn down an empty list that their schema allows.
        names = {name for branch in branches(root) for name in branch.required}
        filled = all_of(*(Property(name, MinSize("array", 1)) for name in sorted(names)))
        for request in requests(root):
            spend(10)
            with suppress(Undecided):
                value = first_found(solver.find, (all_of(request.term, filled), request.term))
                if value is NONE or (parts := count_parts(value)) > room:
                    continue
                room -= parts
                if validator.accepts(value) == valid:
                    path, text = spell_path(request.path), json.dumps(value)
                    # Read back, because the solver's values share their parts.
                    sample = SchemaSample(
                        json.loads(text), path, request.keyword, f"{path} {request.note}".strip()
                    )
                    samples.setdefault(canonical(value), sample)
            if len(samples) == MOST_SAMPLES:
                break
    return list(samples.values())


def _locations(root: Term, *, valid: bool) -> Iterator[tuple[Location, tuple[Branch, ...]]]:
    """Each location in a value, the shallow ones first. Unless `valid`, the value there may be invalid."""
    pending = [(Location(), root)]
    for location, term in pending:
        yield location, branches(term)
        for branch in branches(term) if len(location.path) < _DEEPEST_PATH else ():
            for name, value in islice(branch.fields.items(), MOST_SAMPLES):
                spend(len(branch.atoms) // 32)
                others = (
                    a for a in branch.atoms if valid or not (isinstance(a, Property) and a.name == name)
                )
                pending.append((location.within(*others).field(name), value))
            if any(isinstance(atom, Item | EachItem) for atom in branch.atoms):
                others = (a for a in branch.atoms if valid or not isinstance(a, Item | EachItem))
                here = location.within(*others)
                for index in range(min(branch.prefix + 1, MOST_SAMPLES)):
                    rest = (
                        Item(i, branch.item(i))
                        for i in range(branch.prefix + _min_size(branch))
                        if i != index
                    )
                    pending.append((here.within(*rest).item(index, onward=False), branch.item(index)))


def _min_size(branch: Branch) -> int:
    return min(max((atom.limit for atom in branch.having(MinSize)), default=0), LARGEST_SIZE)


def _boundaries(branch: Branch) -> Iterator[tuple[Term, str, str]]:
    if branch.values is not None:
        for text in sorted(branch.values)[:MOST_MEMBERS]:
            yield Values(frozenset({text})), "enum", f"is {text}"
        return
    if branch.json_type == "string" and any(note.keyword == "format" for note in branch.having(Note)):
        yield TRUE, "type", "is a string"  # Text that suits only the lengths would not suit the format.
        return
    for atom in branch.atoms:
        match atom:
            case Bound("minimum" | "maximum", limit):
                other_end: Term = Bound("maximum" if atom.is_lower else "minimum", limit)
            case Size(json_type, limit) if limit <= LARGEST_SIZE:
                other_end = (MaxSize if isinstance(atom, MinSize) else MinSize)(json_type, limit)
            case _:
                continue
        yield other_end, keyword_of(atom), f"is at its {keyword_of(atom)} of {limit}"
    if branch.json_type == "string":
        choices = (Pattern(text) for text in _NON_ASCII)
        yield any_of(*choices), "non-ascii", "holds text beyond ASCII"
    if branch.having(Type):
        yield TRUE, "type", f"is of type {branch.json_type}"


def _ways_to_break(found: tuple[Branch, ...], *, is_root: bool) -> Iterator[tuple[Term, ValuePath, str, str]]:
    if not is_root and found:
        yield not_(of_type(*(branch.json_type for branch in found))), (), "type", "has the wrong type"
    for branch in found:
        for atom in branch.atoms:
            others = all_of(
                of_type(branch.json_type), *(other for other in branch.atoms if other is not atom)
            )
            match atom:
                case Required(name):
                    yield all_of(others, not_(atom)), (name,), "required", "is missing"
                case EachField(names, value, keyword) if value is FALSE:
                    extra = not_(EachField(unnamed(branch, names), FALSE, keyword))
                    yield all_of(others, extra), (), keyword, "has a field that is not allowed"
                case Size(limit=limit) if limit > LARGEST_SIZE:
                    pass
                case Type() if branch.json_type != "number":
                    pass
                case _ if keyword := keyword_of(atom):
                    yield (
                        all_of(others, not_(atom)),
                        (),
                        keyword,
                        f"breaks its need for {describe_rule(atom)}",
                    )
