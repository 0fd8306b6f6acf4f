"""The two protocol eras and the revisions that belong to each."""

import os
from collections.abc import Sequence
from typing import Final, Literal

from mcp_lockstep.errors import InputError

Era = Literal["legacy", "modern"]

ERAS: Final[tuple[Era, ...]] = ("legacy", "modern")
ERA_VARIABLE: Final = "MCP_PROTOCOL_ERA"
EVERY_ERA_VARIABLE: Final = "MCP_LOCKSTEP_EVERY_ERA"
"""test.sh sets this where the session of an era's cell runs in the other eras too."""

# Newest first: a client offers the first.
REVISIONS: Final[dict[Era, tuple[str, ...]]] = {
    "legacy": ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"),
    "modern": ("2026-07-28",),
}


def requested_era() -> Era | None:
    """The era that MCP_PROTOCOL_ERA asks for, if it is set."""
    value = os.environ.get(ERA_VARIABLE)
    if not value:
        return None
    for era in ERAS:
        if value == era:
            return era
    raise InputError(f"{ERA_VARIABLE} is {value!r}; it must be 'legacy' or 'modern'")


def runs_beside_other_eras() -> bool:
    """Whether this is one era's cell, in a run of test.sh that has those of the other eras too."""
    return bool(os.environ.get(EVERY_ERA_VARIABLE) and requested_era())


def selected_eras(declared: Sequence[Era]) -> tuple[Era, ...]:
    """The declared eras, narrowed by MCP_PROTOCOL_ERA."""
    era = requested_era()
    if era is None:
        return tuple(declared)
    if era not in declared:
        raise InputError(f"{ERA_VARIABLE} is {era!r}, but lockstep.yml declares only {', '.join(declared)}")
    return (era,)
