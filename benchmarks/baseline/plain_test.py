import pytest
from bookmarks.server import server_from_environment
from mcp import Client

pytestmark = pytest.mark.anyio
PAGE = {"url": "https://example.com", "title": "Example"}


@pytest.fixture
async def client(tmp_path, monkeypatch):
    monkeypatch.setenv("BOOKMARKS_FILE", str(tmp_path / "bookmarks.json"))
    async with Client(server_from_environment()) as client:
        yield client


async def test_lists_both_tools(client):
    assert len((await client.list_tools()).tools) == 2


async def test_finds_what_it_saved(client):
    await client.call_tool("save_bookmark", PAGE)
    assert "example.com" in (await client.call_tool("search_bookmarks", {"query": "example"})).content[0].text


async def test_saves_once(client):
    await client.call_tool("save_bookmark", PAGE)
    assert "Already" in (await client.call_tool("save_bookmark", PAGE)).content[0].text


async def test_refuses_a_missing_argument(client):
    assert (await client.call_tool("save_bookmark", {})).is_error
