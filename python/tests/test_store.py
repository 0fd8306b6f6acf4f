import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp.server.mcpserver.exceptions import ToolError

from bookmarks.store import Bookmark, FileStore


@pytest.fixture
def file(tmp_path):
    return tmp_path / "store.json"


def add(file, number):
    with FileStore(file).edit() as saved:
        saved.append(Bookmark(url=f"https://example.com/{number}", title="Page"))


def test_concurrent_edits_lose_nothing(file):
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(add, [file] * 20, range(20)))
    assert len(FileStore(file).read()) == 20
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.parametrize("content", [b"[{", b"{}", b'[{"url": 1}]', b'[{"url": "\xff", "title": ""}]'])
def test_a_corrupt_file_is_reported_and_left_alone(file, content):
    file.write_bytes(content)
    with pytest.raises(ToolError, match="corrupt"):
        add(file, 1)
    assert file.read_bytes() == content


def test_unknown_fields_survive_an_edit(file):
    file.write_text('[{"url": "https://example.com", "title": "Example", "note": "mine"}]')
    add(file, 1)
    assert json.loads(file.read_text())[0]["note"] == "mine"


def test_the_lock_of_a_killed_process_is_taken_over(file):
    lock = file.with_name("store.json.lock")
    lock.mkdir()
    os.utime(lock, (0, 0))
    add(file, 1)
    assert len(FileStore(file).read()) == 1
