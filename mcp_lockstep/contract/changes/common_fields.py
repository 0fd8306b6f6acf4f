"""Most edits touch one field of many. The others are set aside, where that cannot change the verdict."""

import json
import re
from typing import Any, Final

# With only these keywords, no field's fate depends on another's.
_INDEPENDENT: Final = frozenset(
    {"type", "properties", "required", "additionalProperties", "title", "description", "$schema"}
    | {"$defs", "definitions"}
)
_MAY_NAME_A_FIELD: Final = re.compile(
    r'"\$ref": "(?!#/(\$defs|definitions)/)|"\$(id|anchor|dynamic\w+|recursive\w+)"|"id": "'
)


def without_common_fields(old: Any, new: Any) -> tuple[Any, Any]:
    """Both schemas without the optional top-level fields that they spell alike, if the verdict stays.

    Most edits touch one field of many, so this saves most of the work.
    """
    if not (_has_independent_fields(old) and _has_independent_fields(new)) or _text(
        _field_context(old)
    ) != _text(_field_context(new)):
        return old, new
    before, after = old["properties"], new["properties"]
    optional = (before.keys() & after.keys()) - {*old.get("required", ()), *new.get("required", ())}
    common = {name for name in optional if _text(before[name]) == _text(after[name])}
    if not (common and before.keys() - common and after.keys() - common):
        return old, new
    if _MAY_NAME_A_FIELD.search(_text([old, new])):
        return old, new
    return (
        {**old, "properties": {name: field for name, field in before.items() if name not in common}},
        {**new, "properties": {name: field for name, field in after.items() if name not in common}},
    )


def _has_independent_fields(schema: Any) -> bool:
    return (
        isinstance(schema, dict)
        and schema.keys() <= _INDEPENDENT
        and isinstance(schema.get("properties"), dict)
        and isinstance(schema.get("additionalProperties", True), bool)
        and isinstance(required := schema.get("required", []), list)
        and all(isinstance(name, str) for name in required)
    )


def _field_context(schema: dict[str, Any]) -> dict[str, Any]:
    """The keywords around a schema's fields, such as `$defs`, on which a field's meaning depends."""
    return {
        key: value for key, value in schema.items() if key not in ("properties", "required", "description")
    }


def _text(value: Any) -> str:
    # Not `==`, for which 1 equals true.
    return json.dumps(value, sort_keys=True)
