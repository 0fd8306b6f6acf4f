"""Terms restated for the search: without notes, negated, or with wide unions indexed by their tags."""

import json
from collections import Counter
from typing import Final

from mcp_lockstep.json_schema.solver.terms import (
    FALSE,
    TRUE,
    VALUE_KINDS,
    AllOf,
    AnyOf,
    Bound,
    Contains,
    Definition,
    EachField,
    EachItem,
    ExactlyOne,
    Fails,
    If,
    Item,
    MaxSize,
    Maybe,
    MinSize,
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
    one_of_values,
    remembered,
    with_field,
    with_item,
    with_some_item,
)
from mcp_lockstep.json_schema.structure import Aspect, TagIndex, is_wide, kind_of

_OPPOSITE_BOUND: Final = {
    "minimum": "exclusiveMaximum",
    "maximum": "exclusiveMinimum",
    "exclusiveMinimum": "maximum",
    "exclusiveMaximum": "minimum",
}


@remembered
def without_notes(term: Term, tolerated: frozenset[str] = frozenset()) -> Term:
    """A term without its notes, except for formats, which guide examples.

    `tolerated` names fields that a closed object is to let pass although it does not declare them.
    """

    def inner(part: Term) -> Term:
        return without_notes(part, tolerated)

    match term:
        case AllOf():
            return all_of(*map(inner, term.parts))
        case Note():
            return term if term.keyword == "format" else TRUE
        case AnyOf():
            return with_constants_merged(any_of(*map(inner, term.options)))
        case ExactlyOne():
            return with_constants_merged(ExactlyOne(tuple(map(inner, term.options))))
        case Maybe():
            return TRUE
        case Ref(definition):
            return Ref(Definition(lambda: inner(definition.term)))
        case EachField(names, value, "additionalProperties" | "unevaluated" as keyword) if (
            tolerated and inner(value) is FALSE
        ):
            return EachField(all_of(inner(names), not_(one_of_values(tolerated))), FALSE, keyword)
    return term.map_terms(inner)


@remembered
def opposite(term: Term) -> Term:
    """The values that a term refuses, with the negation pushed one level in."""
    if term.subject:
        return all_of(of_type(term.subject), _opposite_atom(term))
    match term:
        case AllOf(parts):
            return any_of(*(not_(part) for part in parts if not isinstance(part, Remark)))
        case AnyOf(options):
            return all_of(*map(not_, options))
        case Type(kinds):
            return Type(frozenset(VALUE_KINDS) - kinds)
        case Not(denied) | Fails(denied):
            return denied
        case If(test, then, otherwise):
            return If(test, not_(then), not_(otherwise))
        case Ref(definition):
            return not_(definition.term)
        case Remark():
            return FALSE
    return Fails(term)


def _opposite_atom(atom: Term) -> Term:
    match atom:
        case Property(name, value):
            return with_field(name, not_(value))
        case Required(name):
            return Property(name, FALSE)
        case Bound(keyword, limit):
            return Bound(_OPPOSITE_BOUND[keyword], limit)
        case MinSize(json_type, count):
            return MaxSize(json_type, count - 1)
        case MaxSize(json_type, count):
            return MinSize(json_type, count + 1)
        case Item(index, value):
            return with_item(index, not_(value))
        case EachItem(start, value):
            return with_some_item(start, not_(value))
        case Contains(start, value, 1):
            return EachItem(start, not_(value))
    return Fails(atom)


@remembered
def listed_values(term: Term) -> frozenset[str] | None:
    """The only values that a term may allow, if it lists them. Fields and items are not looked into."""
    match term:
        case Values(texts):
            return texts
        case Type(kinds) if kinds == {"null"}:
            return frozenset({"null"})
        case AllOf(parts):
            known = [texts for texts in map(listed_values, parts) if texts is not None]
            return common_to(known) if known else None
        case AnyOf(options) | ExactlyOne(options):
            known = [texts for texts in map(listed_values, options) if texts is not None]
            return frozenset().union(*known) if len(known) == len(options) else None
        case Ref(definition):
            return listed_values(definition.term)
    return None


def common_to(lists: list[frozenset[str]]) -> frozenset[str]:
    return lists[0] if len(lists) == 1 else frozenset.intersection(*sorted(lists, key=len))


@remembered
def by_kind(texts: frozenset[str]) -> dict[str, frozenset[str]]:
    """Listed values, grouped by their `kind_of`."""
    groups: dict[str, list[str]] = {}
    for text in texts:
        groups.setdefault("string" if text[0] == '"' else kind_of(json.loads(text)), []).append(text)
    return {kind: frozenset(group) for kind, group in groups.items()}


@remembered
def index_of(union: AnyOf | ExactlyOne) -> TagIndex[Term]:
    return TagIndex((option, _tags(option)) for option in union.options)


def with_constants_merged(union: Term) -> Term:
    """A wide union's constants as one Values atom. Any other term stays as it is."""
    if not isinstance(union, AnyOf | ExactlyOne) or not is_wide(union.options):
        return union
    constants = [texts for option in union.options if (texts := _constants(option)) is not None]
    others = [option for option in union.options if _constants(option) is None]
    counts = Counter(text for texts in constants for text in texts)
    if len(constants) < 2 or (others and isinstance(union, ExactlyOne)):
        return union
    allowed = frozenset(text for text, count in counts.items() if count == 1 or isinstance(union, AnyOf))
    return any_of(Values(allowed) if allowed else FALSE, *others)


@remembered
def opposite_by_tag(union: AnyOf) -> Term | None:
    """The values that a union refuses, as one case for each value of its tag. None if it has no tag.

    A case need only break the options with that value, where the plain negation must break them all.
    """
    if (name := index_of(union).best_field()) is None:
        return None
    untagged, cases = [], dict[str, list[Term]]()
    not_only_objects, tag_optional = [], []
    for option in union.options:
        if (values := _tags(option).get(name)) is None:
            untagged.append(not_(option))
            continue
        for text in sorted(values):
            cases.setdefault(text, []).append(not_(option))
        if of_type("object") not in _conjuncts(option):
            not_only_objects.append(not_(option))
        if Required(name) not in _conjuncts(option):
            tag_optional.append(not_(option))
    by_tag = any_of(
        all_of(not_(of_type("object")), *not_only_objects),
        all_of(of_type("object"), Property(name, FALSE), *tag_optional),
        with_field(name, not_(Values(frozenset(cases)))),
        *(all_of(with_field(name, Values(frozenset({text}))), *broken) for text, broken in cases.items()),
    )
    return all_of(*untagged, by_tag)


@remembered
def _conjuncts(term: Term) -> tuple[Term, ...]:
    """The terms that all must hold for this one to hold."""
    match term:
        case AllOf(parts):
            return tuple(dict.fromkeys(conjunct for part in parts for conjunct in _conjuncts(part)))
        case Ref(definition):
            return _conjuncts(definition.term)
    return (term,)


@remembered
def _tags(option: Term) -> dict[str | Aspect, frozenset[str]]:
    fields = ((atom.name, atom.value) for atom in _conjuncts(option) if isinstance(atom, Property))
    described: list[tuple[str | Aspect, Term]] = [(Aspect.VALUE, option), *fields]
    listed = ((key, listed_values(term)) for key, term in described)
    return {key: values for key, values in listed if values is not None}


def _constants(option: Term) -> frozenset[str] | None:
    """Exactly the values that an option allows, if it says no more than a list of them and a type."""
    match option:
        case Values(texts):
            return texts
        case AllOf([Type(kinds), Values(texts)]):
            return frozenset().union(*(group for kind, group in by_kind(texts).items() if kind in kinds))
        case Type(kinds) if kinds == {"null"}:
            return listed_values(option)
    return None
