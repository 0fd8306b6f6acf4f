"""Holding a value to a schema with `jsonschema`: offline, and in bounded time."""

import json
import re
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from itertools import islice
from typing import Any, Final

import jsonschema
from jsonschema import ValidationError
from jsonschema.exceptions import best_match
from referencing import Registry

from mcp_lockstep.documents import spell
from mcp_lockstep.json_schema.limits import Exhausted, Undecided, budget, current_budget, deadline, spend
from mcp_lockstep.json_schema.patterns import matches
from mcp_lockstep.json_schema.structure import (
    BOUNDS,
    Aspect,
    References,
    TagIndex,
    canonical,
    dialect_of,
    exact,
    is_wide,
    map_subschemas,
    masked,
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


__all__ = ["Keyword", "Undecided", "Validator", "Violation", "is_valid", "violations"]

# How many subschemas may be visited: each a few times, and a narrow union at each part of the value.
BASE_STEPS: Final = 10_000
STEPS_PER_SUBSCHEMA: Final = 4
STEPS_PER_VALUE: Final = 200
_SECONDS: Final = 10
_MOST_PARTS: Final = 1_000_000
MOST_VIOLATIONS: Final = 20


@dataclass(frozen=True)
class Violation:
    path: str
    """The place in the value, such as `hits[0].url`. Empty for the whole value."""
    message: str
    keyword: str


Keyword = Callable[[Any, Any], str | None]
"""Given a keyword's setting and a value, what is wrong with the value, or None."""
Keywords = tuple[tuple[str, Keyword], ...]


def violations(
    schema: Any, value: Any, most: int = MOST_VIOLATIONS, keywords: Keywords = ()
) -> list[Violation]:
    """What is wrong with a value, in the schema's own dialect. `format` is a note, not a rule.

    `keywords` replace the usual checks of those names.
    Raises Undecided if the schema is invalid, needs another document or costs too much.
    """
    return [_violation(error) for error in _validator_of(json.dumps(schema), keywords).errors(value, most)]


def is_valid(schema: Any, value: Any) -> bool:
    """Whether a value fits a schema. Raises Undecided as `violations` does."""
    return _validator_of(json.dumps(schema)).accepts(value)


@lru_cache(maxsize=32)
def _validator_of(text: str, keywords: Keywords = ()) -> "Validator":
    return Validator(json.loads(text), keywords)


class Validator:
    """One schema, prepared once for many values."""

    def __init__(self, schema: Any, keywords: Keywords = ()) -> None:
        self._schema, self._keywords = schema, keywords

    def accepts(self, value: Any) -> bool:
        return not self.errors(value, 1)

    def errors(self, value: Any, most: int) -> list[Any]:
        from referencing.exceptions import Unresolvable

        with deadline(_SECONDS), budget() as account:
            parts = list(islice(_parts(value), _MOST_PARTS + 1))
            if len(parts) > _MOST_PARTS:
                raise Undecided(f"the value has more than {_MOST_PARTS:,} parts")
            account.steps = (
                BASE_STEPS + STEPS_PER_SUBSCHEMA * len(self._subschemas) + STEPS_PER_VALUE * len(parts)
            )
            try:
                if self._has_name_patterns:
                    validator = self._for_names(
                        {name for part in parts if isinstance(part, dict) for name in part}
                    )
                else:
                    validator = self._for_any_value
                return list(validator.errors(value, most))
            except (Undecided, Exhausted, RecursionError):
                raise
            except Unresolvable as error:
                raise Undecided(
                    f"the reference {error.ref} is not in the schema, and is never fetched"
                ) from None
            except Exception as error:  # jsonschema fails in any way on an invalid schema.
                cause = str(error).partition("\n")[0].removesuffix(" for validator with schema:")[:80]
                raise Undecided(f"the schema is not valid: {cause}") from error

    @cached_property
    def _subschemas(self) -> list[dict[str, Any]]:
        return [part for _, part in subschemas(self._schema)]

    @cached_property
    def _has_name_patterns(self) -> bool:
        return any("patternProperties" in part for part in self._subschemas)

    @cached_property
    def _for_any_value(self) -> Any:
        return self._for_names(set())

    def _for_names(self, names: set[str]) -> Any:
        from mcp_lockstep.json_schema.validation import BoundedValidator

        return BoundedValidator(_prepared(self._schema, names), dialect_of(self._schema), self._keywords)


def _violation(error: Any) -> Violation:
    from jsonschema.exceptions import best_match

    error = best_match([error])
    message = error.message
    if error.validator == "additionalProperties":  # It would quote the patterns that `_prepared` wrote.
        message = re.sub(r"(?s)( not match any of the) regexes: .*", r"\1 declared names", message)
    if len(message) > 300 and len(message := masked(message)) > 300:
        message = f"{message[:150]} ... {message[-140:]}"
    return Violation(spell(list(error.absolute_path)), message, str(error.validator or "false"))


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _parts(part)


def _prepared(schema: Any, names: set[str]) -> Any:
    """A copy of a schema that judges values with these field names alike, within our limits."""
    if not isinstance(schema, dict):
        return schema
    copy = map_subschemas(schema, lambda child: _prepared(child, names))
    copy.pop("$schema", None)  # Where it finds one, jsonschema drops our keywords for its own.
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(copy.get(flag), bool) and copy.pop(flag) and bound in copy:  # Draft 4's spelling.
            copy[flag] = copy.pop(bound)
    if "patternProperties" in copy:
        # Three keywords hand these to `re`, which has no time limit: give it the names that match instead.
        copy["patternProperties"] = {
            _names_pattern([name for name in names if matches(pattern, name)], index): child
            for index, (pattern, child) in enumerate(copy["patternProperties"].items())
        }
    return copy


def _names_pattern(names: list[str], index: int) -> str:
    choices = "|".join(map(re.escape, sorted(names))) if names else "(?!)"
    return rf"^(?:{choices})\Z(?#{index})"
