"""Reading a list to its last page."""

import time
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.client.client import Client
from mcp_lockstep.client.reply import Reply
from mcp_lockstep.excerpts import excerpt

MAX_PAGES: Final = 2000
MAX_LIST_BYTES: Final = 32 << 20


@dataclass(frozen=True)
class ListKind:
    key: str
    """The member that holds the items, in a result and in a contract."""
    method: str
    capability: str
    identifier: str


TOOLS: Final = ListKind("tools", "tools/list", "tools", "name")
PROMPTS: Final = ListKind("prompts", "prompts/list", "prompts", "name")
RESOURCES: Final = ListKind("resources", "resources/list", "resources", "uri")
TEMPLATES: Final = ListKind("resourceTemplates", "resources/templates/list", "resources", "uriTemplate")
KINDS: Final = (TOOLS, PROMPTS, RESOURCES, TEMPLATES)


@dataclass(frozen=True)
class Listing:
    kind: ListKind
    pages: tuple[dict[str, Any], ...]
    last: Reply
    """The last reply. It is a refusal or a silence if one ended the list."""
    looped: str | None = None
    """Says which page repeated a cursor. Every page has been seen by then."""
    overrun: str | None = None
    """The limit that the list ran into."""
    late: tuple[str, ...] = ()
    """The names that the server's first answer lacked."""

    @property
    def whole(self) -> bool:
        return self.last.result is not None and not self.looped and not self.overrun

    @property
    def items(self) -> list[dict[str, Any]]:
        return [item for page in self.pages for item in self.items_on(page)]

    @property
    def names(self) -> list[str]:
        return [str(item.get(self.kind.identifier)) for item in self.items]

    def items_on(self, page: dict[str, Any]) -> list[dict[str, Any]]:
        items = page.get(self.kind.key)
        return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def read_list(client: Client, kind: ListKind, timeout: float | None = None) -> Listing:
    pages: list[dict[str, Any]] = []
    cursors: set[str] = set()
    params: dict[str, Any] = {}
    size, deadline = 0, time.monotonic() - client.paused_seconds + client.timeout
    while (reply := client.request(kind.method, params, timeout=timeout)).result is not None:
        pages.append(reply.result)
        size += len(reply.line)
        cursor = reply.result.get("nextCursor")
        # An empty string is a cursor like any other; a number is not, but it still leads to the next page.
        if not isinstance(cursor, str | int) or isinstance(cursor, bool):
            break
        if str(cursor) in cursors:
            looped = f"page {len(pages)} gives the cursor {excerpt(cursor, 60)} again"
            if any(page.get(kind.key) == reply.result.get(kind.key) for page in pages[:-1]):
                pages.pop()
            return Listing(kind, tuple(pages), reply, looped=looped)
        for limit, passed in (
            (f"{MAX_PAGES:,} pages", len(pages) >= MAX_PAGES),
            (f"{MAX_LIST_BYTES >> 20} MiB", size > MAX_LIST_BYTES),
            (f"{client.timeout:g} s", time.monotonic() - client.paused_seconds > deadline),
        ):
            if passed:
                return Listing(kind, tuple(pages), reply, overrun=f"has not ended after {limit}")
        cursors.add(str(cursor))
        params = {"cursor": cursor}
    return Listing(kind, tuple(pages), reply)
