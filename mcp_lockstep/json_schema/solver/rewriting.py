"""Terms made from other terms: without their notes, and negated."""

from typing import Final

from mcp_lockstep.json_schema.solver.interned import remembered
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
    all_of,
    any_of,
    not_,
    of_type,
    one_of_values,
    with_field,
    with_item,
    with_some_item,
)
from mcp_lockstep.json_schema.solver.unions import with_constants_merged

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
