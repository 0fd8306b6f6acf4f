"""Running the two sessions on a small repo, and reading what they report."""

import json
import socket
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import uvicorn
from deployment.library_server import Front, build

LIBRARY = [sys.executable, str(Path(__file__).with_name("library_server.py"))]


@dataclass
class Run:
    code: int
    output: str
    junit: str

    def verdicts(self, era=""):
        """Each JUnit test's name, with `passed` or the type of its failure or skip."""
        return {test.get("name"): test[0].get("type") if len(test) else "passed" for test in self._tests(era)}

    def detail(self, name):
        return "\n".join(test[0].text for test in self._tests("") if test.get("name") == name)

    def named(self, verdict, era=""):
        return [name for name, each in self.verdicts(era).items() if each == verdict]

    def _tests(self, era):
        tests = ElementTree.fromstring(self.junit).iter("testcase")
        return [test for test in tests if era in test.get("classname")]


def write_config(folder, *, flags=(), **settings):
    servers = {"library": {"http": {"command": [*LIBRARY, *flags]}}}
    (folder / "lockstep.yml").write_text(json.dumps({"servers": servers, **settings}, indent=1))


def called_tools(requests):
    return {request["params"]["name"] for request in requests if request.get("method") == "tools/call"}


@contextmanager
def deployed(*flags, certificate=None, **front):
    """The library server's URL on loopback, and the requests that it has had."""
    requests = []
    app = Front(build(flags), requests.append, **front)
    settings = uvicorn.Config(
        app, log_level="critical", timeout_graceful_shutdown=1, ssl_certfile=certificate
    )
    server = uvicorn.Server(settings)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        url = f"http{'s' * bool(certificate)}://127.0.0.1:{listener.getsockname()[1]}/mcp"
        thread.start()
        try:
            yield url, requests
        finally:
            server.should_exit = True
            thread.join(30)
