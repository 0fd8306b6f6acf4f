"""Handlers on an injected store. What a client can see belongs in contract/cases/."""

from contextlib import nullcontext

import pytest

from bookmarks.store import Bookmark
from bookmarks.strict import StrictServer
from bookmarks.tools.save_bookmark import save_bookmark
from bookmarks.tools.search_bookmarks import register, search_bookmarks

PAGE = Bookmark(url="https://example.com", title="Example", tags=["demo"])


class MemoryStore:
    def __init__(self, *saved):
        self.saved = list(saved)

    def read(self):
        return self.saved

    def edit(self):
        return nullcontext(self.saved)


class BrokenStore(MemoryStore):
    def read(self):
        raise OSError("disk /dev/sda1 is gone")


def test_saving_stores_the_bookmark():
    store = MemoryStore()
    save_bookmark(store, PAGE)
    assert store.saved == [PAGE]


def test_saving_a_url_again_keeps_the_first():
    store = MemoryStore(PAGE)
    save_bookmark(store, Bookmark(url=PAGE.url, title="Another title"))
    assert store.saved == [PAGE]


def test_searching_returns_only_matches():
    store = MemoryStore(Bookmark(url="https://example.org", title="Other"), PAGE)
    assert search_bookmarks(store, "DEMO").structured_content == {"matches": [PAGE.model_dump()]}


@pytest.mark.anyio
async def test_an_unexpected_failure_shows_no_internals(lockstep):
    server = StrictServer("broken")
    register(server, BrokenStore())
    async with lockstep.connect(lambda: server) as client:
        result = await client.call_tool("search_bookmarks", {"query": "x"})
    assert result.is_error
    assert result.content[0].text == "Error executing tool search_bookmarks"
