"""Going through a JSON value, however deep it is."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from mcp_lockstep.documents import Pointer


def values(value: Any) -> Iterator[tuple[Pointer, Any]]:
    """The value and all that it holds, in order, each with its place."""
    pending: list[tuple[Pointer, Any]] = [((), value)]
    while pending:
        pointer, value = pending.pop()
        yield pointer, value
        if isinstance(value, Mapping | list):
            parts = value.items() if isinstance(value, Mapping) else enumerate(value)
            pending += reversed([((*pointer, key), part) for key, part in parts])


def strings(value: Any) -> Iterator[tuple[Pointer, str]]:
    """Every string in the value. A key has the place of its object."""
    for pointer, part in values(value):
        if isinstance(part, str):
            yield pointer, part
        elif isinstance(part, Mapping):
            yield from ((pointer, key) for key in part)


def with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """The value with each text in it changed. Keys stay as they are."""
    if isinstance(value, Mapping):
        return {key: with_texts(part, change) for key, part in value.items()}
    if isinstance(value, list):
        return [with_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def member(parent: Mapping[str, Any] | None, name: str) -> dict[str, Any]:
    """The object of that name, or an empty one."""
    value = parent.get(name) if parent else None
    return value if isinstance(value, dict) else {}
