"""Terms in plain words, as parts of a sentence."""

import json
from collections.abc import Iterable
from typing import Final

from mcp_lockstep.json_schema.solver.branches import Branch, branches
from mcp_lockstep.json_schema.solver.terms import (
    AllOf,
    Bound,
    Contains,
    EachField,
    MinSize,
    MultipleOf,
    Not,
    Pattern,
    Size,
    Term,
    Type,
    UniqueItems,
    Values,
)
from mcp_lockstep.json_schema.structure import brief, cut_short

_BOUNDS: Final = {
    "minimum": "a value of at least",
    "maximum": "a value of at most",
    "exclusiveMinimum": "a value above",
    "exclusiveMaximum": "a value below",
}
_UNITS: Final = {"string": "character", "array": "item", "object": "field"}
_NOUNS: Final = {"string": "a string", "boolean": "a boolean", "object": "an object", "array": "a list"}
_MOST_LISTED: Final = 6


def describe_rule(rule: Term) -> str:  # noqa: C901  # One flat match.
    """What a term asks of a value, as the object of `needs`."""
    match rule:
        case Bound(keyword, limit):
            return f"{_BOUNDS[keyword]} {limit}"
        case MultipleOf(step):
            return f"a multiple of {step}"
        case Size(json_type, count):
            return (
                f"at {'least' if isinstance(rule, MinSize) else 'most'} {_counted(count, _UNITS[json_type])}"
            )
        case Pattern(text):
            return f"a match for {cut_short(text, 80)}"
        case Values(texts):
            return _quoted(texts)
        case Type():  # A branch has one JSON type, so a Type atom can only rule out fractions.
            return "a whole number"
        case UniqueItems():
            return "distinct items"
        case Contains(_, wanted, least):
            return f"at least {_counted(least, 'item')} that can be {_values(wanted)}"
        case EachField(keyword=keyword):
            return "field names of a certain form" if keyword == "propertyNames" else "declared fields only"
        case Not(keyword="oneOf"):
            return "a value that fits only one of its alternatives"
        case Not(AllOf([_, Contains(_, wanted, too_many)]), "maxContains"):
            return f"at most {_counted(too_many - 1, 'item')} that can be {_values(wanted)}"
        case Not(barred):
            return _other_than(barred)
    return _values(rule)


def _other_than(barred: Term) -> str:
    objects = [branch for branch in branches(barred) if branch.required]
    return f"a value other than {join_words(map(describe_branch, objects)) if objects else _values(barred)}"


def describe_condition(test: Term) -> str:
    """A test on an object, to follow `when`."""
    denied, tested = (True, test.term) if isinstance(test, Not) else (False, test)
    objects = [branch for branch in branches(tested) if branch.json_type == "object"]
    if len(objects) == 1 and (tags := _tags(objects[0], " is not " if denied else " is ")):
        return (" or " if denied else " and ").join(tags)
    if len(objects) == 1 and objects[0].required and not objects[0].fields:
        return (" or " if denied else " and ").join(
            f"{name} is {'missing' if denied else 'present'}" for name in sorted(objects[0].required)
        )
    return f"a condition {'fails' if denied else 'holds'}"


def _values(term: Term) -> str:
    found = branches(term)
    narrow = [branch for branch in found if len(branch.atoms) > min(len(other.atoms) for other in found)]
    shown = narrow if len({branch.json_type for branch in found}) == 6 and narrow else found
    return join_words(map(describe_branch, shown)) or "no value at all"


def describe_branch(branch: Branch) -> str:
    if branch.values is not None:
        return _quoted(branch.values)
    if branch.json_type == "number":
        return "an integer" if branch.is_integer else "a number"
    noun = _NOUNS.get(branch.json_type, "null")
    details = _tags(branch, " ", required=True) or sorted(branch.required)
    return f"{noun} with {join_words(details, 'and')}" if details else noun


def _tags(branch: Branch, verb: str, *, required: bool = False) -> list[str]:
    return [
        f"{name}{verb}{join_words(sorted(values))}"
        for name, values in branch.tags.items()
        if values and (not required or len(values) == 1)
    ]


def join_words(parts: Iterable[str], conjunction: str = "or") -> str:
    shown = list(dict.fromkeys(parts))
    if len(shown) > _MOST_LISTED:
        shown[_MOST_LISTED - 1 :] = [f"{len(shown) - _MOST_LISTED + 1} more"]
    return f"{', '.join(shown[:-1])} {conjunction} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def _quoted(texts: frozenset[str]) -> str:
    return join_words(brief(json.loads(text)) for text in sorted(texts))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"
