"""Servers that answer before they have registered everything, so that their first lists are not whole."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Final

from mcp_lockstep.client.client import RESOURCES, TOOLS, Client, Listing, ListKind, read_list
from mcp_lockstep.config.servers import Server
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.rules import Rule
from mcp_lockstep.waiting import wait_until

QUIET_SECONDS = 1.5
"""A list counts as whole once it has not grown for this long. Empty lists get twice the time."""
_GLANCE_SECONDS: Final = 0.1

ShouldWaitForLists = Callable[[Mapping[ListKind, Listing]], bool]
"""Decides whether lists that are not empty might still grow, and so are worth the wait."""


def always(listings: Mapping[ListKind, Listing]) -> bool:
    """Always wait, as for lists that are to be recorded."""
    return True


LIST_LATE: Final = Rule(
    "list-late",
    "warning",
    "Tools, prompts or resources are missing from the first list, and appear a moment later",
    group="wire",
    why="Many hosts list once and ignore list_changed, so their users never get the rest.",
    fix="Register everything before serving, or hold the first list back until it is whole.",
    source="https://github.com/openai/codex/issues/43642",
    clients=("Codex",),
    needs=("chance",),
)


def complete_lists(
    client: Client, first: Mapping[ListKind, Listing], doubt: ShouldWaitForLists | None
) -> dict[ListKind, Listing]:
    """The lists once they have stopped growing. Raises ServerError if they never do."""
    listings = dict(first)
    empty = bool(client.capabilities.keys() & {kind.capability for kind in first}) and not any(
        listing.items for listing in first.values()
    )
    toolless = TOOLS.capability in client.capabilities and not first[TOOLS].items
    if not (empty or toolless or (doubt and doubt(first))):
        return listings
    deadline, rounds = time.monotonic() + client.timeout, 2 if empty else 1
    while rounds and not client.closed:
        client.until(lambda: False, QUIET_SECONDS)
        grown = {kind: again for kind, listing in listings.items() if (again := _grown(client, listing))}
        listings |= grown
        rounds = 1 if grown else rounds - 1
        if grown and time.monotonic() > deadline:
            raise client.failure(
                next(iter(grown)).method, f"still adds to its list after {client.timeout:g} s"
            )
    for kind, listing in listings.items():
        if listing.late:
            message = (
                f"{kind.method} gave {len(first[kind].items)} {kind.key} at first and {len(listing.items)} "
                f"a moment later, among them {excerpt(listing.late[0], 60)}"
            )
            client.observer.add(LIST_LATE.finding(message, path=kind.key))
    return listings


def _grown(client: Client, known: Listing) -> Listing | None:
    # Resources are data, which comes and goes. Only their first arrival counts.
    if not known.whole or (known.kind is RESOURCES and known.items):
        return None
    again = read_list(client, known.kind)
    if not again.whole or len(again.items) <= len(known.items):
        return None
    early = set(known.names) - set(known.late)
    return replace(again, late=tuple(name for name in again.names if name not in early))


@dataclass(frozen=True)
class _LateServer(Server):
    late: tuple[Listing, ...] = ()


def with_late_lists(server: Server, listings: Iterable[Listing]) -> Server:
    """The server, marked so that `await_late_lists` knows what each new process still has to list."""
    late = tuple(listing for listing in listings if listing.late)
    settings = {field.name: getattr(server, field.name) for field in fields(Server)}
    return _LateServer(**settings, late=late) if late else server


def await_late_lists(client: Client) -> None:
    """Wait for late entries before a connection's first call. If they never come, that call fails."""
    missing = list(client.server.late) if isinstance(client.server, _LateServer) else []

    def have_come() -> bool:
        missing[:] = (own for own in missing if set(own.late) - set(read_list(client, own.kind).names))
        return not missing

    wait_until(
        lambda: client.closed or have_come(),
        min(client.timeout, 10 * QUIET_SECONDS),
        every=_GLANCE_SECONDS,
        pause=lambda seconds: client.until(lambda: False, seconds),
    )
