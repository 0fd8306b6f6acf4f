"""Turning a schema of any dialect into a term. Most spellings of one meaning give the same term."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import combinations, islice
from typing import Any, Final

from mcp_lockstep.json_schema.limits import Undecided, spend
from mcp_lockstep.json_schema.solver.terms import (
    FALSE,
    TRUE,
    AllOf,
    AnyOf,
    Bound,
    Contains,
    Definition,
    EachField,
    EachItem,
    ExactlyOne,
    FieldsDeclared,
    If,
    Item,
    MaxSize,
    Maybe,
    MinSize,
    MultipleOf,
    Not,
    Note,
    Pattern,
    Property,
    Ref,
    Required,
    Term,
    Type,
    UniqueItems,
    Unreadable,
    all_of,
    any_of,
    not_,
    of_type,
    one_of_values,
)
from mcp_lockstep.json_schema.structure import (
    BOUNDS,
    HOLD_BY_NAME,
    HOLD_ONE_OR_A_LIST,
    SIZES,
    TYPE_NAMES,
    References,
    canonical,
    dedented,
    dialect_of,
    subschemas,
)

Schema = dict[str, Any]

SAFE_INTEGER: Final = 2**53 - 1
# Marks a schema whose notes stand beside a reference, where they override those of its target.
OVERRIDES: Final = Maybe(TRUE)

_ANY_NAME: Final = {"type": "string"}
_NUMERIC: Final = (*BOUNDS, "multipleOf")
_REFERENCES: Final = ("$ref", "$dynamicRef", "$recursiveRef")
_COMPOUND: Final = (HOLD_BY_NAME | HOLD_ONE_OR_A_LIST | {*_REFERENCES, "required", "dependentRequired"}) - {
    "contentSchema"
}
_ASSERTIONS: Final = _COMPOUND.union(
    _NUMERIC, SIZES, ("type", "enum", "const", "pattern", "uniqueItems", "minContains", "maxContains")
)
# Keywords that generators write and that say nothing about a value, so that a change in one is no change.
_SILENT: Final = frozenset(
    {"$anchor", "$comment", "$defs", "$dynamicAnchor", "$id", "$recursiveAnchor", "$schema", "$vocabulary"}
    | {"definitions", "discriminator", "id", "title"}
)
_NOT_IN_2019: Final = frozenset({"$dynamicRef", "prefixItems", "dependencies"})
_NOT_IN_7: Final = frozenset(
    {"$dynamicRef", "$recursiveRef", "dependentRequired", "dependentSchemas", "maxContains", "minContains"}
    | {"prefixItems", "unevaluatedItems", "unevaluatedProperties"}
)
# A keyword of another dialect asserts nothing, so it is kept as a note.
_KEYWORDS: Final = {
    2020: _ASSERTIONS - {"$recursiveRef", "additionalItems", "dependencies"},
    2019: _ASSERTIONS - _NOT_IN_2019,
    7: _ASSERTIONS - _NOT_IN_7,
    6: _ASSERTIONS - _NOT_IN_7 - {"if", "then", "else"},
    4: _ASSERTIONS - _NOT_IN_7 - {"if", "then", "else", "const", "contains", "propertyNames"},
}
_SHAPES: Final[dict[str, type | tuple[type, ...]]] = {
    **dict.fromkeys((*HOLD_BY_NAME, "dependentRequired"), dict),
    **dict.fromkeys(("allOf", "anyOf", "oneOf", "enum", "prefixItems", "required"), list),
    **dict.fromkeys((*_NUMERIC, *SIZES, "minContains", "maxContains"), (int, float)),
    **dict.fromkeys(("pattern", *_REFERENCES), str),
    "uniqueItems": bool,
}


def translate(schema: Any) -> Term:
    return _Translation(schema).term(schema)


def as_record(schema: Any, term: Term) -> Term:
    """A schema's term, held to be an object. If the schema lists no fields and is no map, it has none."""
    takes_any = isinstance(schema, dict) and "properties" not in schema and _is_map(schema)
    return all_of(term, of_type("object"), TRUE if takes_any else FieldsDeclared())


def _is_map(schema: Schema) -> bool:
    return schema.get("additionalProperties", False) is not False or "propertyNames" in schema


class _Translation:
    def __init__(self, root: Any) -> None:
        self.dialect = dialect_of(root)
        self.references = References(root)
        self.targets: dict[int, Term] = {}

    def term(self, schema: Any) -> Term:
        if isinstance(schema, bool):
            return TRUE if schema else FALSE
        if not isinstance(schema, dict):
            return _unreadable("a schema is neither an object nor a boolean", schema)
        spend(3)
        notes, rules = [], {}
        # Before 2019-09 a reference replaces every assertion beside it.
        known = ("$ref",) if "$ref" in schema and self.dialect < 2019 else _KEYWORDS[self.dialect]
        for keyword, value in sorted(schema.items()):
            if keyword in _SILENT:
                continue
            if keyword not in known:
                notes.append(_note(keyword, value))
            elif _well_formed(keyword, value):
                rules[keyword] = value
            else:
                notes.append(_unreadable(f"{keyword} is not valid", value))
        if ("$ref" in rules or "allOf" in rules) and any(note is not TRUE for note in notes):
            notes.append(OVERRIDES)
        parts = [*notes, *_plain_atoms(rules)]
        if _COMPOUND.isdisjoint(rules):
            return all_of(*parts)
        term = all_of(
            *parts,
            *self._object(rules),
            *self._array(rules),
            *self._combined(rules),
            *(self._reference(schema, keyword) for keyword in _REFERENCES if keyword in rules),
        )
        return self._with_unevaluated(term, rules)

    def _with_unevaluated(self, term: Term, rules: Schema) -> Term:
        if "unevaluatedProperties" in rules:
            term = all_of(term, unevaluated_properties(term, self.term(rules["unevaluatedProperties"])))
        if "unevaluatedItems" in rules:
            term = all_of(term, unevaluated_items(term, self.term(rules["unevaluatedItems"])))
        return term

    def _reference(self, holder: Schema, keyword: str) -> Term:
        reference = holder[keyword]
        found = self.references.follow(holder, reference)
        if found is None:
            return _unreadable(f"the reference {reference} is not in the schema, and is never fetched", None)
        if keyword != "$ref" and self._has_rival_anchors:
            return _unreadable(f"{keyword} has several possible targets", self.references.root)
        target = found[1]
        if id(target) not in self.targets:
            self.targets[id(target)] = Ref(Definition(lambda: self.targets[id(target)]))
            self.targets[id(target)] = self.term(target)
        return self.targets[id(target)]

    @cached_property
    def _has_rival_anchors(self) -> bool:
        anchors = [
            str(schema[keyword])
            for _, schema in subschemas(self.references.root)
            for keyword in ("$dynamicAnchor", "$recursiveAnchor")
            if keyword in schema
        ]
        return len(set(anchors)) < len(anchors)

    def _object(self, rules: Schema) -> Iterator[Term]:
        properties, patterns = rules.get("properties", {}), rules.get("patternProperties", {})
        for name in sorted(rules.get("required", ())):
            yield Required(name)
        for name in sorted(properties):
            yield Property(name, self.term(properties[name]))
        for pattern in sorted(patterns):
            yield EachField(Pattern(pattern), self.term(patterns[pattern]), "patternProperties")
        if "additionalProperties" in rules:
            rest = self.term(rules["additionalProperties"])
            named = one_of_values(properties)
            others = not_(any_of(named, *(Pattern(pattern) for pattern in sorted(patterns))))
            yield EachField(others, rest, "additionalProperties")
        if rules.get("propertyNames", _ANY_NAME) != _ANY_NAME:
            yield EachField(not_(self.term(rules["propertyNames"])), FALSE, "propertyNames")
        for keyword in ("dependencies", "dependentRequired", "dependentSchemas"):
            for name, needs in sorted(rules.get(keyword, {}).items()):
                then = self.term({"required": needs} if isinstance(needs, list) else needs)
                yield If(all_of(of_type("object"), Required(name)), then, TRUE)

    def _array(self, rules: Schema) -> Iterator[Term]:
        prefix, rest = rules.get("prefixItems", []), rules.get("items")
        if isinstance(rest, list) and self.dialect < 2020:
            prefix, rest = rest, rules.get("additionalItems")
        for index, item in enumerate(prefix):
            yield Item(index, self.term(item))
        if rest is not None:
            yield EachItem(len(prefix), self.term(rest))
        if "contains" in rules:
            wanted = self.term(rules["contains"])
            yield Contains(0, wanted, int(rules.get("minContains", 1)))
            if "maxContains" in rules:
                too_many = Contains(0, wanted, int(rules["maxContains"]) + 1)
                yield Not(all_of(of_type("array"), too_many), "maxContains")

    def _combined(self, rules: Schema) -> Iterator[Term]:
        yield from map(self.term, rules.get("allOf", ()))
        if "anyOf" in rules:
            options = [self.term(option) for option in rules["anyOf"]]
            types = [option.kinds for option in options if isinstance(option, Type)]
            if types and len(types) == len(options):  # As `type` with a list would say it.
                yield Type(frozenset().union(*types))
            else:
                yield any_of(*options)
        if "oneOf" in rules:
            yield ExactlyOne(tuple(map(self.term, rules["oneOf"])))
        if "not" in rules:
            yield not_(self.term(rules["not"]))
        if "if" in rules:
            yield If(*(self.term(rules.get(keyword, True)) for keyword in ("if", "then", "else")))


def _plain_atoms(rules: Schema) -> Iterator[Term]:
    if "type" in rules:
        yield of_type(*_as_list(rules["type"]))
    if "enum" in rules:
        yield one_of_values(rules["enum"])
    if "const" in rules:
        yield one_of_values([rules["const"]])
    yield from _limits(rules)
    if "pattern" in rules:
        yield Pattern(rules["pattern"])
    if rules.get("uniqueItems"):
        yield UniqueItems()


def _limits(rules: Schema) -> Iterator[Term]:
    for keyword, bound in rules.items():
        if keyword in SIZES and (bound or keyword.startswith("max")):
            yield (MinSize if keyword.startswith("min") else MaxSize)(SIZES[keyword], int(bound))
        if keyword not in _NUMERIC or isinstance(bound, bool):
            continue
        limit = int(bound) if bound == int(bound) else bound
        if keyword == "multipleOf":
            yield MultipleOf(limit)
        # zod writes these bounds on every integer; they say no more than that JavaScript reads the value.
        elif (keyword, bound) not in (("minimum", -SAFE_INTEGER), ("maximum", SAFE_INTEGER)):
            exclusive = f"exclusive{keyword.title()}"  # A flag beside the bound, in draft 4.
            yield Bound(exclusive if rules.get(exclusive) is True else keyword, limit)


def _well_formed(keyword: str, value: Any) -> bool:
    if not issubclass(type(value), _SHAPES.get(keyword, object)):
        return False
    if keyword == "type":
        return all(name in TYPE_NAMES for name in _as_list(value))
    if keyword == "required":
        return all(isinstance(name, str) for name in value)
    if keyword == "multipleOf" and value <= 0:
        return False
    return not isinstance(value, float) or math.isfinite(value)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _note(keyword: str, value: Any) -> Term:
    if keyword == "description":
        value = dedented(value)
    spells_out_default = (
        keyword in ("deprecated", "readOnly", "writeOnly", "nullable", "examples") and not value
    )
    return TRUE if value is None or spells_out_default else Note(keyword, canonical(value))


def _unreadable(why: str, value: Any) -> Term:
    return Unreadable(why, canonical(value))


MOST_CONDITIONS: Final = 6
MOST_ATOMS: Final = 5_000


def unevaluated_properties(neighbours: Term, rest: Term) -> Term:
    """`unevaluatedProperties` as a term that stands alone. `neighbours` are the keywords beside it."""

    def restate() -> Term:
        named: dict[str, list[Term]] = {}
        matched = []
        for condition, atom in _evaluating_atoms(neighbours):
            if isinstance(atom, Property):
                named.setdefault(atom.name, []).append(condition)
            elif isinstance(atom, EachField) and atom.keyword != "propertyNames":
                # Beside the properties and patterns, additionalProperties leaves nothing unevaluated.
                matched.append((condition, atom.names if atom.keyword == "patternProperties" else TRUE))

        def given(evaluated: Term) -> Term:
            rules: list[Term] = [
                EachField(not_(any_of(one_of_values(named), evaluated)), rest, "additionalProperties")
            ]
            for name, conditions in named.items():
                if TRUE not in conditions:
                    only = all_of(one_of_values([name]), not_(evaluated))
                    rules.append(If(any_of(*conditions), TRUE, EachField(only, rest, "unevaluated")))
            return all_of(*rules)

        return _for_each_outcome(matched, lambda holding: given(any_of(*holding)))

    return _now_or_later(neighbours, restate)


def unevaluated_items(neighbours: Term, rest: Term) -> Term:
    def given(atoms: list[Term]) -> Term:
        if any(isinstance(atom, EachItem) for atom in atoms):
            return TRUE
        start = max((atom.index + 1 for atom in atoms if isinstance(atom, Item)), default=0)
        return EachItem(start, any_of(rest, *(atom.value for atom in atoms if isinstance(atom, Contains))))

    def restate() -> Term:
        found = [
            pair for pair in _evaluating_atoms(neighbours) if isinstance(pair[1], Item | EachItem | Contains)
        ]
        return _for_each_outcome(found, given)

    return _now_or_later(neighbours, restate)


def _now_or_later(neighbours: Term, restate: Callable[[], Term]) -> Term:
    return Ref(Definition(restate)) if neighbours.recursive else restate()


def _for_each_outcome(found: list[tuple[Term, Term]], given: Callable[[list[Term]], Term]) -> Term:
    """One rule for each set of conditions that may hold. A larger set allows more, so any rule will do."""
    conditions = list(dict.fromkeys(condition for condition, _ in found if condition is not TRUE))
    if len(conditions) > MOST_CONDITIONS:
        raise Undecided("an unevaluated keyword depends on too many conditions")
    outcomes = [
        all_of(*holding, given([term for condition, term in found if condition in (TRUE, *holding)]))
        for size in range(len(conditions) + 1)
        for holding in combinations(conditions, size)
    ]
    return If(any_of(*outcomes), TRUE, FALSE) if conditions else outcomes[0]


def _evaluating_atoms(term: Term) -> list[tuple[Term, Term]]:
    found = list(islice(_applied(term, TRUE), MOST_ATOMS))
    if len(found) == MOST_ATOMS:
        raise Undecided("an unevaluated keyword has too many neighbours")
    for _, atom in found:
        if isinstance(atom, Unreadable):
            raise Undecided(atom.why)
    return found


def _applied(term: Term, condition: Term) -> Iterator[tuple[Term, Term]]:
    """Each atom that applies to the value itself, with the condition under which it does."""
    match term:
        case AllOf(parts):
            for part in parts:
                yield from _applied(part, condition)
        case AnyOf(options) | ExactlyOne(options):
            for part in options:
                yield from _applied(part, all_of(condition, part))
        case If(test, then, otherwise):
            yield from _applied(all_of(test, then), all_of(condition, test))
            yield from _applied(otherwise, all_of(condition, not_(test)))
        case Ref(definition):
            yield from _applied(definition.term, condition)
        case EachField(keyword="unevaluated"):
            pass
        case _:
            yield condition, term
