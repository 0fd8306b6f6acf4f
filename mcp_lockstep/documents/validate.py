"""Validating a document against one of the JSON Schemas in schemas/, and telling a typo from another word."""

import json
import re
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from mcp_lockstep.documents import Document, Pointer
from mcp_lockstep.errors import InputError

if TYPE_CHECKING:
    from jsonschema import ValidationError


def likely_meant(word: str, names: Iterable[str], *, cautious: bool = False) -> str | None:
    """The first name that the word is one slip away from: letter case, or one letter swapped, added,
    dropped or changed.

    Use `cautious` where the names are someone's data. It lets `date` stand beside `data`, and `errors`
    beside `error`.
    """
    return next((name for name in names if name != word and _is_slip(word, name, cautious)), None)


def _is_slip(word: str, name: str, cautious: bool) -> bool:
    if abs(len(word) - len(name)) > 4:
        return False
    word, name = (re.sub("[-_]", "", text.lower()) for text in (word, name))
    start = _shared_start(word, name)
    end = _shared_start(word[start:][::-1], name[start:][::-1])
    typed, meant = word[start : len(word) - end], name[start : len(name) - end]
    if re.search("[0-9]", typed + meant):
        return False
    if len(typed) <= 2 and typed == meant[::-1]:
        return True
    longest = max(len(word), len(name))
    if start and len(typed + meant) == 1:
        return (longest >= 5 and end > 0) if cautious else longest >= 3
    return start > 0 and len(typed) == len(meant) == 1 and longest >= 5 and not cautious


def _shared_start(one: str, other: str) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))


_SCHEMAS: Final = Path(__file__).parent.parent / "schemas"
_MOST_ERRORS: Final = 10
TYPE_WORDS: Final = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "null": "null",
    "number": "a number",
    "object": "a mapping",
    "string": "text",
}


def validate(document: Document, schema_name: str) -> None:
    """Raise an InputError that lists what breaks `schemas/<schema_name>.schema.json`.

    A subschema's `errorMessage` (a keyword that editors show too) replaces the general wording. Its
    `alsoSuggest` lists keys that another subschema takes in the same place.
    """
    if _surely_valid(schema_name, document.data):
        return
    from jsonschema import Draft202012Validator
    from referencing import Registry, Resource

    siblings = ((file.name, Resource.from_contents(_sibling(file.name))) for file in _SCHEMAS.glob("*.json"))
    validator = Draft202012Validator(load_schema(schema_name), registry=Registry().with_resources(siblings))
    errors = validator.iter_errors(document.data)
    problems = list(islice((problem for error in errors for problem in _explain(error)), 10 * _MOST_ERRORS))
    problems.sort(key=lambda problem: document.line(problem[0]))
    messages = dict.fromkeys(str(document.error(*problem)) for problem in problems[:_MOST_ERRORS])
    if messages:
        raise InputError("\n".join(messages))


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown word: the nearest known one, or all of them."""
    import difflib

    choices = sorted(known)
    meant = likely_meant(word, choices)
    near = [meant] if meant else difflib.get_close_matches(word.lower(), choices, n=1)
    if near:
        return f"did you mean {near[0]!r}?"
    return f"expected one of: {', '.join(choices[:20])}" if choices else "none is declared"


@cache
def load_schema(name: str) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads((_SCHEMAS / f"{name}.schema.json").read_bytes())
    return schema


def _sibling(uri: str) -> dict[str, Any]:
    """Another of our schemas, for one that uses its definitions."""
    return load_schema(uri.rpartition("/")[2].removesuffix(".schema.json"))


def _surely_valid(schema_name: str, data: Any) -> bool:
    """A quick check that spares valid files the slow import of jsonschema. False without jsonschema_rs."""
    try:
        return _compiled(schema_name)(data)
    except (ImportError, ValueError):
        return False


@cache
def _compiled(schema_name: str) -> Callable[[Any], bool]:
    import jsonschema_rs

    return jsonschema_rs.validator_for(load_schema(schema_name), retriever=_sibling).is_valid


def _explain(error: "ValidationError") -> list[tuple[Pointer, str]]:
    pointer = list(error.absolute_path)
    schema = error.schema if isinstance(error.schema, dict) else {}
    wanted: Any = error.validator_value
    found: Any = error.instance
    if error.validator == "additionalProperties":
        known = schema.get("properties", {})
        unknown = [key for key in found if key not in known][:_MOST_ERRORS]
        offered = {*known, *schema.get("alsoSuggest", ())} - set(unknown)
        return [([*pointer, key], f"unknown key; {suggestion(key, offered)}") for key in unknown]
    if "errorMessage" in schema:
        return [(pointer, schema["errorMessage"])]
    if error.validator == "required":
        return [(pointer, f"{key!r} is missing") for key in wanted if key not in found]
    if error.validator == "enum" and found is None:
        return [(pointer, f"is empty; expected one of: {', '.join(map(str, wanted))}")]
    if error.validator == "enum":
        return [(pointer, f"{found!r} is not allowed; {suggestion(str(found), map(str, wanted))}")]
    if error.validator == "type":
        types = [wanted] if isinstance(wanted, str) else wanted
        hint = "; put it in quotes" if "string" in types and isinstance(found, int | float) else ""
        shown = json.dumps(found, ensure_ascii=False)[:60]
        return [(pointer, f"must be {' or '.join(TYPE_WORDS[name] for name in types)}, not {shown}{hint}")]
    return [(pointer, error.message[:300])]
