"""Which draft of JSON Schema a schema is written in."""

from typing import Any, Final

from mcp_lockstep.json_schema.keywords import subschemas

_DRAFTS: Final = {"draft-04": 4, "draft-06": 6, "draft-07": 7, "2019-09": 2019, "2020-12": 2020}


def stamped_dialect(schema: Any) -> int | None:
    """The draft that `$schema` names: 4, 6, 7, 2019 or 2020. None for any other."""
    stamp = schema.get("$schema") if isinstance(schema, dict) else None
    return next(
        (dialect for mark, dialect in _DRAFTS.items() if isinstance(stamp, str) and mark in stamp), None
    )


def dialect_of(schema: Any) -> int:
    """A schema without `$schema` is read as 2020-12, unless it has a list under `items`."""
    # Such a list means nothing in 2020-12, and 2019-09 differs from it in little else.
    lists = (isinstance(part.get("items"), list) for _, part in subschemas(schema))
    return stamped_dialect(schema) or (2019 if any(lists) else 2020)
