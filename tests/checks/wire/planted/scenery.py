"""Servers for the tests of the client and the commands."""

import os
import sys
import time
from pathlib import Path

from .correct import Correct, tool


class InvalidSchema(Correct):
    def tools(self):
        return [{**tool("echo"), "inputSchema": {"$schema": "http://json-schema.org/draft-07/schema#"}}]


class ErasDiffer(Correct):
    def tools(self):
        return super().tools()[: 2 if self.era == "modern" else 3]


class RecordsCalls(Correct):
    def call(self, text, meta):
        Path("called").touch()
        return super().call(text, meta)


class TellsItsSurroundings(Correct):
    def call(self, text, meta):
        return {"content": [], "structuredContent": {"env": dict(os.environ), "argv": sys.argv}}


class HoldsALockUntilItMeetsACopy(Correct):
    def serve(self):
        import fcntl

        with Path("server.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError:
                Path("met.lock").touch()
                raise
            deadline = time.monotonic() + 10
            while not Path("met.lock").exists() and time.monotonic() < deadline:
                time.sleep(0.02)
            super().serve()
