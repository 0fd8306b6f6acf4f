import json
import os
import sys
from pathlib import Path

import pytest
from agent.scripted import serving

from mcp_lockstep import secrets

SERVER = Path(__file__).with_name("notes_server.py")


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    monkeypatch.setattr(secrets, "_passed", {})
    for name in [name for name in os.environ if name.startswith("OPENAI_") or name == "MCP_PROTOCOL_ERA"]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def endpoint():
    with serving() as server:
        yield server


@pytest.fixture
def executed(tmp_path):
    """The calls that reached the notes server."""
    journal = tmp_path / "journal"
    journal.touch()
    return lambda: [tuple(json.loads(line)) for line in journal.read_text().splitlines()]


@pytest.fixture
def configure(tmp_path, monkeypatch, endpoint):
    """Writes the lockstep.yml of a repo that has the notes server and the scripted endpoint."""

    def write(env=(), server=(), **settings):
        env = {"NOTES": "{scratch}/notes.json", "JOURNAL": str(tmp_path / "journal"), **dict(env)}
        # The sandbox would throw the journal away.
        notes = {"command": [sys.executable, "-S", str(SERVER)], "env": env, "sandbox": False, **dict(server)}
        agent = {"base_url": endpoint.url, "model": "scripted", "scenarios": "scenarios.yml"}
        config = {"version": 1, "eras": ["legacy"], "servers": {"notes": notes}, "agent": agent, **settings}
        (tmp_path / "lockstep.yml").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))

    monkeypatch.chdir(tmp_path)
    write()
    return write


@pytest.fixture
def play(configure, endpoint, lockstep, tmp_path):
    """Plays scenarios on the notes server. Text that starts with a key is one scenario, given a task."""

    def run(scenarios, *script, flags=(), format="json"):
        text = scenarios if scenarios.lstrip().startswith("-") else f"task: Help me.\n{scenarios}"
        (tmp_path / "scenarios.yml").write_text(text, encoding="utf-8")
        endpoint.script = list(script) or endpoint.script
        return lockstep("agent", f"--format={format}", *flags)

    return run
