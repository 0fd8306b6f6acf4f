"""Validating a document against one of the JSON Schemas in schemas/, with errors that name the line."""

import json
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from mcp_lockstep.documents import Document, Pointer
from mcp_lockstep.documents.spelling import likely_meant
from mcp_lockstep.errors import InputError

if TYPE_CHECKING:
    from jsonschema import ValidationError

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
