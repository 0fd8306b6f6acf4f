"""`jsonschema`, with our own code for each keyword that it gets wrong or that could take it too long."""

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, cached_property, partial
from itertools import islice
from typing import Any, Final

import jsonschema
from jsonschema import ValidationError
from jsonschema.exceptions import best_match
from referencing import Registry

from mcp_lockstep.json_schema.limits import current_budget, spend
from mcp_lockstep.json_schema.patterns import matches
from mcp_lockstep.json_schema.structure import (
    BOUNDS,
    Aspect,
    References,
    TagIndex,
    canonical,
    exact,
    is_wide,
    subschemas,
    tags_of_value,
)

_Errors = Iterator[ValidationError]
_Keyword = Callable[[Any, Any, Any, Any], _Errors]

_MOST_KEPT: Final = 20
_MOST_QUOTED: Final = 100


class _Indexes:
    """Lookup tables for a schema's long enums and unions, built once and kept by each list's id."""

    def __init__(self, schema: Any, dialect: int) -> None:
        self._references, self._dialect = References(schema), dialect
        self._enums: dict[int, frozenset[str]] = {}
        self._unions: dict[int, TagIndex[Any]] = {}

    @cached_property
    def is_dynamic(self) -> bool:
        """Whether the schema has a dynamic reference, whose target depends on the way that led to it."""
        inside = subschemas(self._references.root)
        return any("$dynamicRef" in part or "$recursiveRef" in part for _, part in inside)

    def members(self, enum: list[Any]) -> frozenset[str]:
        if id(enum) not in self._enums:
            self._enums[id(enum)] = frozenset(map(canonical, enum))
        return self._enums[id(enum)]

    def options_for(self, options: list[Any], value: Any) -> list[Any]:
        if id(options) not in self._unions:
            self._unions[id(options)] = TagIndex((option, self._tags(option)) for option in options)
        return self._unions[id(options)].matching(tags_of_value(value))

    def _tags(self, option: Any) -> dict[str | Aspect, list[str]]:
        option = self._target(option)
        described = [(Aspect.VALUE, option), *option.get("properties", {}).items()]
        listed = ((key, self._listed(self._target(schema))) for key, schema in described)
        return {key: values for key, values in listed if values is not None}

    def _listed(self, schema: dict[str, Any]) -> list[str] | None:
        values = [schema["const"]] if "const" in schema and self._dialect > 4 else schema.get("enum")
        if not isinstance(values, list) or any(isinstance(value, dict | list) for value in values):
            return None
        return [canonical(value) for value in values]

    def _target(self, schema: Any) -> dict[str, Any]:
        """The schema itself, or the target of its `$ref`. Empty if that is missing or a further `$ref`."""
        if isinstance(schema, dict) and "$ref" in schema:
            _, schema = self._references.follow(schema, schema["$ref"]) or ((), None)
        return schema if isinstance(schema, dict) and "$ref" not in schema else {}


_indexes: Final[ContextVar[_Indexes]] = ContextVar("indexes")


class BoundedValidator:
    """A `jsonschema` validator that counts its steps. Use it inside a `budget()`."""

    def __init__(self, schema: Any, dialect: int, replaced: tuple[tuple[str, Any], ...]) -> None:
        # An empty registry, because the default one would fetch a remote reference.
        self._validator = _validator_class(dialect, replaced)(schema, registry=Registry())
        self._indexes = _Indexes(schema, dialect)

    def errors(self, value: Any, most: int) -> list[ValidationError]:
        _indexes.set(self._indexes)
        return list(islice(self._validator.iter_errors(value), most))


@cache
def _validator_class(dialect: int, replaced: tuple[tuple[str, Any], ...]) -> Any:
    stock = getattr(jsonschema, f"Draft{ {2019: 201909, 2020: 202012}.get(dialect, dialect) }Validator")
    keywords: dict[str, Any] = {name: jsonschema.Draft202012Validator.VALIDATORS[name] for name in BOUNDS}
    keywords |= {"pattern": _pattern, "multipleOf": _multiple_of, "uniqueItems": _unique_items}
    for name, wrap in {
        "enum": _enum_by_lookup,
        "anyOf": _union_by_tag,
        "oneOf": _union_by_tag,
        "$ref": _cached_ref,
    }.items():
        keywords[name] = partial(wrap, stock.VALIDATORS[name])
    keywords |= {name: partial(_custom_keyword, check) for name, check in replaced}
    bounded = jsonschema.validators.extend(stock, keywords)  # type: ignore[no-untyped-call]
    evolve = bounded.evolve

    def counted(self: Any, **changes: Any) -> Any:
        spend()
        return evolve(self, **changes)

    bounded.evolve = counted  # Called for each subschema that is entered.
    return bounded


def _custom_keyword(
    check: Callable[..., str | None], validator: Any, wanted: Any, value: Any, schema: Any
) -> _Errors:
    if message := check(wanted, value):
        yield ValidationError(message)


def _pattern(validator: Any, wanted: str, value: Any, schema: Any) -> _Errors:
    if isinstance(value, str) and not matches(wanted, value):
        yield ValidationError(f"{value!r} does not match {wanted!r}")


def _multiple_of(validator: Any, step: float, value: Any, schema: Any) -> _Errors:
    if validator.is_type(value, "number") and exact(value) % exact(step):
        yield ValidationError(f"{value!r} is not a multiple of {step}")


def _unique_items(validator: Any, wanted: bool, value: Any, schema: Any) -> _Errors:
    if wanted and isinstance(value, list) and len(set(map(canonical, value))) < len(value):
        yield ValidationError(f"{value!r} has repeated items")


def _enum_by_lookup(stock: _Keyword, validator: Any, enum: Any, value: Any, schema: Any) -> _Errors:
    if not isinstance(enum, list) or len(enum) <= _MOST_QUOTED:
        yield from stock(validator, enum, value, schema)
    elif canonical(value) not in _indexes.get().members(enum):
        yield ValidationError(f"{value!r} is not one of the {len(enum):,} listed values")


def _union_by_tag(stock: _Keyword, validator: Any, options: Any, value: Any, schema: Any) -> _Errors:
    if isinstance(options, list) and is_wide(options):
        options = _indexes.get().options_for(options, value)
    return stock(validator, options, value, schema)


def _cached_ref(stock: _Keyword, validator: Any, reference: Any, value: Any, schema: Any) -> _Errors:
    """`$ref` with cached verdicts, since shared references reach one value in countless ways."""
    verdicts, key = current_budget().verdicts, (id(schema), id(value))
    if _indexes.get().is_dynamic:
        yield from stock(validator, reference, value, schema)
    elif key in verdicts:
        for message, keyword, path in verdicts[key]:
            yield ValidationError(message, validator=keyword, path=path)
    else:
        errors = list(islice(stock(validator, reference, value, schema), _MOST_KEPT))
        causes = (best_match([error]) for error in errors)
        verdicts[key] = [(cause.message, cause.validator, tuple(cause.absolute_path)) for cause in causes]
        yield from errors
