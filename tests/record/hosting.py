"""Starting `record` as a host does, and speaking to it line by line."""

import json
import subprocess
import sys
import time
from pathlib import Path

from repos import ROOT

from mcp_lockstep import documents

HERE = Path(__file__).parent
PLAIN = [sys.executable, "-S", str(HERE / "plain_server.py")]
NOTES = ["node", str(HERE / "notes_server.mjs")]
_MAIN = f"import sys; sys.path[0] = {str(ROOT)!r}; from mcp_lockstep.cli import main; sys.exit(main())"


def record(out, *words):
    return [sys.executable, "-c", _MAIN, "record", "--out", str(out), *map(str, words)]


def steps_in(path):
    [case] = documents.read(path).data
    return case["steps"]


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Host(subprocess.Popen):
    def __init__(self, command, **options):
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, stderr=pipe, **options)

    def request(self, method, **params):
        message = {"jsonrpc": "2.0", "id": time.monotonic_ns(), "method": method, "params": params}
        self.stdin.write(json.dumps(message).encode() + b"\n")
        self.stdin.flush()
        return json.loads(self.stdout.readline())

    def call(self, tool, **arguments):
        return self.request("tools/call", name=tool, arguments=arguments)["result"]["content"][0]["text"]

    def leave(self):
        """Returns stderr."""
        return self.communicate(timeout=60)[1].decode()
