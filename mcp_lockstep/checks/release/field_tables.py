"""A schema as a Markdown table, with a row for each field at any depth."""

import json
from collections.abc import Iterator
from itertools import islice
from typing import Any, Final

from mcp_lockstep.json_schema.references import References
from mcp_lockstep.reports.markdown import code, escaped

_MOST_ROWS: Final = 200
_MOST_VALUES: Final = 30
_NOTED: Final = {
    "default": "default",
    "format": "format",
    "pattern": "pattern",
    "minimum": "at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
    "multipleOf": "a multiple of",
    "minLength": "least length",
    "maxLength": "greatest length",
    "minItems": "fewest items",
    "maxItems": "most items",
}

_Schemas = list[dict[str, Any]]
"""All the schemas that apply to one value."""


def field_table(heading: str, schema: Any) -> str:
    """The table of a schema's fields. Empty for a schema without fields."""
    references = References(schema)
    rows = list(islice(_rows(references, _applying(references, [schema]), "", set()), _MOST_ROWS + 1))
    more = f"\n\nOnly the first {_MOST_ROWS} fields are listed." if len(rows) > _MOST_ROWS else ""
    return table((heading, "Type", "Required", "Description"), rows[:_MOST_ROWS]) + more


def table(headings: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows] if rows else []
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def cell_code(text: str) -> str:
    return code(text).replace("|", "\\|")


def _applying(references: References, schemas: list[Any]) -> _Schemas:
    return [part for schema in schemas for _, part in references.in_place((), schema)]


def _rows(references: References, schemas: _Schemas, path: str, above: set[int]) -> Iterator[tuple[str, ...]]:
    """A row for each field at any depth. A schema that holds itself is spelt out once."""
    schemas = [schema for schema in schemas if id(schema) not in above]
    above = above | set(map(id, schemas))
    forms = [schema for schema in schemas if isinstance(schema.get("properties"), dict)]
    has_choice = len(forms) > 1 and any("anyOf" in schema or "oneOf" in schema for schema in schemas)
    fields: dict[str, list[Any]] = {}
    for name, field in (pair for form in forms for pair in form["properties"].items()):
        fields.setdefault(name, []).append(field)
    for name, declared in fields.items():
        field, own = _applying(references, declared), f"{path}.{name}" if path else name
        needs = [name in _listed(schema, "required") for schema in (forms if has_choice else schemas)]
        required = "no" if not any(needs) else "in some forms" if has_choice and not all(needs) else "yes"
        yield cell_code(own), _type(references, field), required, _description(field)
        yield from _rows(references, field, own, above)
    if items := [schema["items"] for schema in schemas if "items" in schema]:
        yield from _rows(references, _applying(references, items), f"{path}[]", above)


def _type(references: References, schemas: _Schemas, *, nested: bool = False) -> str:
    words: list[str] = []
    for schema in schemas:
        values = [schema["const"]] if "const" in schema else _listed(schema, "enum")
        words += map(_value, values)
        for name in () if values else _listed(schema, "type") or filter(None, [schema.get("type")]):
            items = [] if nested or name != "array" else _applying(references, [schema.get("items")])
            words.append(f"array of {_type(references, items, nested=True)}" if items else escaped(str(name)))
    words = sorted(dict.fromkeys(words), key=lambda word: word == "null")
    if len(words) > _MOST_VALUES:
        words[_MOST_VALUES:] = [f"one of {len(words) - _MOST_VALUES} more"]
    return " or ".join(words) or "any"


def _description(schemas: _Schemas) -> str:
    text = next((escaped(str(schema["description"])) for schema in schemas if "description" in schema), "")
    notes = [
        f"{word} {_value(schema[key])}" for key, word in _NOTED.items() for schema in schemas if key in schema
    ]
    if any(schema.get("deprecated") is True for schema in schemas):
        notes.append("deprecated")
    return f"{text} ({', '.join(dict.fromkeys(notes))})".lstrip() if notes else text


def _listed(schema: dict[str, Any], keyword: str) -> list[Any]:
    return value if isinstance(value := schema.get(keyword), list) else []


def _value(value: Any) -> str:
    return cell_code(json.dumps(value, ensure_ascii=False))
