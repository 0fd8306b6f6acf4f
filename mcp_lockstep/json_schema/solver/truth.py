"""Whether a value fits a term."""

import operator
from typing import Any, Final

from mcp_lockstep.json_schema.limits import Exhausted, TooCostly, Undecided, current_budget, spend
from mcp_lockstep.json_schema.patterns import matches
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
from mcp_lockstep.json_schema.solver.unions import index_of
from mcp_lockstep.json_schema.tags import is_wide, tags_of_value
from mcp_lockstep.json_schema.values import canonical, exact, json_type_of, kind_of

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


def _atom_holds(atom: Term, value: Any) -> bool:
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
