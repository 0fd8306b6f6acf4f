"""What the example servers must do that no case can say."""

import json
from contextlib import ExitStack

from examples.running import ROOT

from mcp_lockstep.config import load_config
from mcp_lockstep.gate.installs import prepared
from mcp_lockstep.wire.client import connect


def test_a_python_and_a_typescript_server_share_one_file_and_lose_nothing(tmp_path):
    config = load_config(ROOT / "lockstep.yml")
    with ExitStack() as stack:
        clients = [
            stack.enter_context(connect(prepared(server, config), "legacy", scratch=tmp_path, timeout=60))
            for server in config.servers.values()
        ]
        saves = {f"https://example.com/{number}": clients[number % len(clients)] for number in range(60)}
        pending = [
            (
                client,
                client.send(
                    client.message(
                        "tools/call", {"name": "save_bookmark", "arguments": {"url": url, "title": "Page"}}
                    )
                ),
            )
            for url, client in saves.items()
        ]
        totals = [client.wait(request).result["structuredContent"]["total"] for client, request in pending]
    assert sorted(totals) == list(range(1, 61))
    assert {each["url"] for each in json.loads((tmp_path / "bookmarks.json").read_text())} == set(saves)
