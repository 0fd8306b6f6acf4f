"""Small contracts and configurations for the tests in this folder."""

import json
import subprocess
import sys
from pathlib import Path

CONTRACT = Path("contract/tools.contract.json")
APPROVALS = Path("contract/approvals")
SHARED_APPROVALS = Path("contract/approvals.json")
TEXT = {"type": "string"}


def arguments(**properties):
    return {"type": "object", "properties": properties}


def tool(name="find", /, **properties):
    return {"name": name, "description": "Finds things.", "inputSchema": arguments(**properties)}


def write(path, data):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data, indent=2), encoding="utf-8")
    return path


def write_config(path="lockstep.yml", **keys):
    return write(path, {"servers": {"one": {"command": ["unused"]}}, **keys})


def at_least(length, name="find", **properties):
    """A tool whose argument narrows as the length grows."""
    return tool(name, q={**TEXT, "minLength": length}, **properties)


def serve(name="one", /, **lists):
    """Say what a server lists from now on, and return its command."""
    listed = write(f"{name}.served.json", lists).absolute()
    return [sys.executable, "-S", str(Path(__file__).with_name("listing_server.py")), str(listed)]


def git(*words):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    subprocess.run(["git", *identity, *map(str, words)], check=True, capture_output=True, timeout=60)


def commit():
    git("add", "-A")
    git("commit", "--allow-empty", "-m", "Change")


def merge_and_branch_again():
    commit()
    git("branch", "-f", "main")


def edit(*tools, path=CONTRACT):
    write(path, {"tools": list(tools)})
