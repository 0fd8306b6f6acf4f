"""The Python and the TypeScript server on one bookmarks file."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack, contextmanager

import psutil
import pytest
from examples.running import CONFIG, SAVE, SEARCH, TIMEOUT, URL, eventually, text

from mcp_lockstep.driver.connections import connect
from mcp_lockstep.toolchain.installs import prepared

HELD = "https://example.com/held"
# Each takes the lock through its language's store, makes the file `holding`, and saves once stdin ends.
WRITERS = {
    "python": [
        "-c",
        f"""
import pathlib, sys
from bookmarks.store import Bookmark, FileStore
folder = pathlib.Path(sys.argv[1])
with FileStore(folder / "bookmarks.json").edit() as saved:
    (folder / "holding").touch()
    sys.stdin.read()
    saved.append(Bookmark(url="{HELD}", title="Held"))
""",
    ],
    "typescript": [
        "--input-type=module",
        "--eval",
        f"""
import fs from "node:fs";
import {{ FileStore }} from "./src/store.ts";
const folder = process.argv[1];
await new FileStore(folder + "/bookmarks.json").edit(async (saved) => {{
  fs.writeFileSync(folder + "/holding", "");
  await process.stdin.toArray();
  saved.push({{ url: "{HELD}", title: "Held", tags: [] }});
}});
""",
    ],
}


def connected(language, folder):
    return connect(prepared(CONFIG.servers[language], CONFIG), "legacy", scratch=folder, timeout=TIMEOUT)


@contextmanager
def holding_the_lock(language, folder):
    server = prepared(CONFIG.servers[language], CONFIG)
    command = [shutil.which(server.command[0], path=server.env["PATH"]), *WRITERS[language], folder]
    with psutil.Popen(command, cwd=server.cwd, stdin=subprocess.PIPE) as writer:
        try:
            eventually((folder / "holding").exists)
            yield writer
        finally:
            if writer.is_running():
                writer.kill()


def start_saving(client, url):
    return client.send(client.message("tools/call", {**SAVE, "arguments": {"url": url, "title": "Page"}}))


def stored_urls(file):
    return [each["url"] for each in json.loads(file.read_bytes())]


def test_a_python_and_a_typescript_server_share_one_file_and_lose_nothing(tmp_path):
    with connected("python", tmp_path) as python, connected("typescript", tmp_path) as typescript:
        saves = {f"{URL}/{number}": (python, typescript)[number % 2] for number in range(60)}
        pending = [(client, start_saving(client, url)) for url, client in saves.items()]
        totals = [client.wait(request).result["structuredContent"]["total"] for client, request in pending]
    assert sorted(totals) == list(range(1, 61))
    assert set(stored_urls(tmp_path / "bookmarks.json")) == set(saves)


@pytest.mark.slow
def test_a_paused_writer_keeps_its_lock_and_no_save_is_lost(tmp_path):
    """A writer in each language has a file of its own, and a server in each language waits for it."""
    folders = {language: tmp_path / language for language in WRITERS}
    with ExitStack() as stack:
        writers, clients = [], []
        for language, folder in folders.items():
            folder.mkdir()
            writers.append(stack.enter_context(holding_the_lock(language, folder)))
            clients += [(name, stack.enter_context(connected(name, folder))) for name in WRITERS]
        for writer in writers:
            writer.suspend()
        pending = [(client, start_saving(client, f"{URL}/{name}")) for name, client in clients]
        time.sleep(11)  # Locks that expire commonly do so after 10 seconds.
        assert list(tmp_path.glob("*/bookmarks.json")) == []
        for writer in writers:
            writer.resume()
            writer.stdin.close()
        assert [writer.wait(TIMEOUT) for writer in writers] == [0, 0]
        assert all(client.wait(request).result["structuredContent"]["saved"] for client, request in pending)
    for folder in folders.values():
        assert sorted(stored_urls(folder / "bookmarks.json")) == [HELD, f"{URL}/python", f"{URL}/typescript"]


@pytest.mark.parametrize(("killed", "survivor"), [("python", "typescript"), ("typescript", "python")])
def test_the_lock_of_a_killed_writer_is_free(killed, survivor, tmp_path):
    with holding_the_lock(killed, tmp_path) as writer, connected(survivor, tmp_path) as client:
        request = start_saving(client, URL)
        writer.kill()
        assert client.wait(request).result["structuredContent"] == {"saved": True, "total": 1}


@pytest.mark.parametrize("language", WRITERS)
def test_the_first_save_through_a_link_locks_and_writes_its_target(language, tmp_path):
    target = tmp_path / "synced" / "shared.json"
    (tmp_path / "bookmarks.json").symlink_to("synced/shared.json")
    with connected(language, tmp_path) as client:
        client.request("tools/call", SAVE)
    assert stored_urls(target) == [URL]
    assert sorted(each.name for each in target.parent.iterdir()) == ["shared.json", "shared.json.lock.db"]


def test_a_file_from_an_earlier_release_opens_and_takes_a_save(example):
    """That release could store half of a character, and left its lock, a folder, behind when killed."""
    file, lock = example.scratch / "bookmarks.json", example.scratch / "bookmarks.json.lock"
    old = {"url": HELD, "title": "cut \ud83d", "tags": ["é"], "owner": "alice", "note": {"stars": 3}}
    file.write_text(json.dumps([old], indent=2))
    lock.mkdir()
    try:
        with example.connect("modern") as client:
            assert text(client.request("tools/call", SEARCH)) == f"- cut \ufffd: {HELD}"
            assert text(client.request("tools/call", SAVE)) == "Saved 'Example'. Total bookmarks: 2"
    finally:
        lock.rmdir()
    assert json.loads(file.read_bytes())[0] == {**old, "title": "cut \ufffd"}


@pytest.mark.parametrize("field", ["url", "title", "tags"])
def test_half_of_a_character_is_refused_and_a_whole_one_is_saved(example, era, field):
    def save(character):
        value = f"{URL}/{character}"
        arguments = {**SAVE["arguments"], field: [value] if field == "tags" else value}
        return client.post(client.message("tools/call", {**SAVE, "arguments": arguments})).message

    with example.connect(era) as client:
        refused = save("\ud83d")
        assert "error" in refused or refused["result"]["isError"]
        assert not (example.scratch / "bookmarks.json").exists()
        assert save("\N{GRINNING FACE}")["result"]["structuredContent"] == {"saved": True, "total": 1}


def test_an_owner_with_half_of_a_character_saves_nothing(example):
    with example.connect("modern") as client:
        reply = client.post(client.message("tools/call", SAVE), example.header(sub="cut \ud83d"))
    assert reply.message["result"]["isError"]
    assert not (example.scratch / "bookmarks.json").exists()
