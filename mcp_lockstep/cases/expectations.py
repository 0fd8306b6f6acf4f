"""Finding expectations that cannot fail, before any call is made.

schemas/answers.schema.json gives the shape of what is matched. Below a value whose shape is the server's own,
such as `structuredContent`, a key may be data. There matchers.py decides, once it has the answer.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from mcp_lockstep.cases import portable_regex
from mcp_lockstep.cases.matchers import JSON_TYPES, MATCHERS, NOTHING_TO_CONTAIN, show
from mcp_lockstep.cases.placeholders import PLACEHOLDER
from mcp_lockstep.documents import Mistakes, Pointer
from mcp_lockstep.documents.spelling import likely_meant
from mcp_lockstep.documents.validate import TYPE_WORDS, load_schema


def mistakes_in(expected: Any, shape_name: str, at: Pointer, *, silent: bool = False) -> Mistakes:
    """The mistakes in an expectation. Pass `silent` where a mismatch fails nothing, as in `when`."""
    return _check(expected, _Place(at, _resolved({"$ref": shape_name}), silent))


@dataclass(frozen=True)
class _Place:
    at: Pointer
    shape: Mapping[str, Any]
    silent: bool
    """A mismatch here is no failure, as under `not`. So an expectation that never matches goes unnoticed."""
    optional: bool = False
    """The value may be absent, so even an expectation that fits every value can fail."""
    exact: bool = False

    def below(self, key: str | int) -> "_Place":
        """The same value, one level deeper in the expectation."""
        return replace(self, at=[*self.at, key])

    def of(self, shape: Mapping[str, Any], *, optional: bool = False) -> "_Place":
        return replace(self, shape=_resolved(shape), optional=optional)


def _resolved(shape: Mapping[str, Any]) -> Mapping[str, Any]:
    named: Mapping[str, Mapping[str, Any]] = load_schema("answers")["$defs"]
    return named[shape["$ref"].rpartition("/")[2]] if "$ref" in shape else shape


def _check(expected: Any, place: _Place) -> Mistakes:
    kind = place.shape.get("type")
    if kind is None or (isinstance(expected, str) and PLACEHOLDER.fullmatch(expected)):
        return
    if isinstance(expected, dict) and expected and (kind == "object" or not place.exact):
        for key, wanted in expected.items():
            yield from _member(key, wanted, place)
    elif type(expected) not in JSON_TYPES[kind.replace("integer", "number")]:
        if place.silent:
            yield place.at, f"{show(expected)} can never match: the value here is {TYPE_WORDS[kind]}"
    elif isinstance(expected, list):
        for index, item in enumerate(expected):
            yield from _check(item, place.below(index).of(place.shape.get("items", {})))
    elif place.silent and "pattern" in place.shape and not _fits(expected, place.shape):
        yield place.at, f"{show(expected)} can never match: {place.shape['description']}"
    if place.silent and place.exact and isinstance(expected, dict):
        for name in place.shape.get("required", ()):
            if name not in expected:
                yield place.at, f"can never match exactly without {name!r}"


def _member(key: str, wanted: Any, place: _Place) -> Mistakes:
    fields = place.shape.get("properties", {})
    if key in fields:
        optional = key not in place.shape.get("required", ())
        yield from _check(wanted, place.below(key).of(fields[key], optional=optional))
    elif key in MATCHERS and not place.exact:
        yield from _matcher(key, wanted, place)
    else:
        yield from _unknown_key(key, [*place.at, key], place, [*fields, *MATCHERS])


def _unknown_key(key: str, at: Pointer, place: _Place, known: list[str]) -> Mistakes:
    """A server may add fields of its own to an open object, so only a likely typo is refused there."""
    is_object = place.shape["type"] == "object"
    closed = not is_object or place.shape.get("additionalProperties") is False
    # `note` and `ids` are more likely a server's fields than slips for `not` and `is`.
    names = [name for name in known if closed or name not in ("is", "not")]
    if (meant := likely_meant(key, names) or likely_meant(key, known, cautious=True)) and (
        place.silent or closed
    ):
        yield at, f"unknown key; did you mean {meant!r}?"
    elif place.silent and closed:
        yield at, f"unknown key; expected one of: {', '.join(sorted(known))}"
    elif place.silent and (rule := place.shape.get("propertyNames")) and not _fits(key, rule):
        yield at, f"{show(key)} can never match: {rule['description']}"


def _matcher(name: str, wanted: Any, place: _Place) -> Mistakes:
    kind, inner = place.shape["type"], place.below(name)
    if name in ("not", "subset") and wanted == {} and kind == "object" and not place.optional:
        yield inner.at, f"`{name}` has nothing to match"
    elif name == "not":
        if not (wanted is None and place.optional):
            yield from _check(wanted, replace(inner, silent=True))
    elif name in ("exact", "subset"):
        yield from _check(wanted, replace(inner, exact=name == "exact"))
    elif name == "length" and kind in ("string", "array"):
        yield from _check(wanted, inner.of({"type": "integer"}))
    elif name == "regex" and kind == "string" and isinstance(wanted, str):
        yield from _regex(PLACEHOLDER.sub("x", wanted), inner)
    elif name == "json" and kind == "object" and place.silent:
        yield inner.at, "can never match: `json` needs text, and the value here is a mapping"
    elif name == "is" and not place.optional:
        yield inner.at, f"`is` decides nothing: the value here is always {TYPE_WORDS[kind]}"
    elif name == "contains":
        yield from _contains(wanted, inner)


def _regex(pattern: str, place: _Place) -> Mistakes:
    try:
        portable_regex.compile_pattern(pattern)
        if not place.optional and portable_regex.matches_everything(pattern):
            yield (
                place.at,
                f'{show(pattern)} matches every text; for any text but the empty one, write `not: ""`',
            )
    except portable_regex.PatternError as error:
        yield place.at, str(error)


def _contains(wanted: Any, place: _Place) -> Mistakes:
    kind = place.shape["type"]
    parts = (
        [(place.below(n), part) for n, part in enumerate(wanted)]
        if isinstance(wanted, list)
        else [(place, wanted)]
    )
    if not parts:
        yield place.at, NOTHING_TO_CONTAIN
    for inner, part in parts:
        if kind == "array":
            yield from _check(part, inner.of(place.shape.get("items", {})))
        elif part == "":
            yield inner.at, NOTHING_TO_CONTAIN
        elif kind == "object" and isinstance(part, str) and not PLACEHOLDER.search(part):
            fields = list(place.shape.get("properties", ()))
            yield from () if part in fields else _unknown_key(part, inner.at, place, fields)


def _fits(text: str, shape: Mapping[str, Any]) -> bool:
    return bool(PLACEHOLDER.search(text) or re.search(shape["pattern"], text))
