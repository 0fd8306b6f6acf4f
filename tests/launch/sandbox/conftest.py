import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

SERVER = Path(__file__).with_name("notes_server.py")
REAL_NOTES = {name: f"my {name}" for name in ("diary", "ideas", "recipes", "travel", "work")}


@dataclass(frozen=True)
class User:
    """Someone with five real notes in their home, and a repo that holds the notes server."""

    home: Path
    repo: Path
    command = (sys.executable, "-S", "server.py")

    @property
    def notes(self):
        return self.home / "notes.json"

    def write(self, name, content):
        path = self.repo / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def declare(self, server=(), **top):
        entry = {"command": self.command, **dict(server)}
        self.write("lockstep.yml", {"version": 1, "eras": ["legacy"], "servers": {"notes": entry}, **top})

    def kept_everything(self):
        texts = ((self.repo / name).read_text() for name in ("README.md", ".gitignore", "docs/guide.md"))
        return json.loads(self.notes.read_text()) == REAL_NOTES and all(text == "mine" for text in texts)


@pytest.fixture
def user(tmp_path, monkeypatch):
    from mcp_lockstep.toolchain.toolbox import cache_folder

    user = User(tmp_path / "home", tmp_path / "home/repo")
    user.write("server.py", SERVER.read_text())
    for name in ("README.md", ".gitignore", "docs/guide.md"):
        user.write(name, "mine")
    user.notes.write_text(json.dumps(REAL_NOTES))
    monkeypatch.setenv("MCP_LOCKSTEP_CACHE", str(cache_folder()))
    monkeypatch.setenv("HOME", str(user.home))
    monkeypatch.chdir(user.repo)
    return user
