import json
import shlex
import sys
from pathlib import Path

import pytest
from repos import ROOT

SMALL = ROOT / "tests/compare/small_server.py"
KEY = "made-up-4f9a7c21d8e3"
# The start of each wrapper. `_api` is a correct client, which a test may edit.
CLIENT = """
import http.client, json, os, urllib.parse, urllib.request, uuid
def _quote(text):
    return urllib.parse.quote(text, safe="")
def _api(method, path, body=None):
    headers = {"Authorization": "Bearer " + os.environ["API_KEY"], "Content-Type": "application/json"}
    url = os.environ.get("API_URL", "https://api.example.test/v1") + path
    request = urllib.request.Request(url, body and json.dumps(body).encode(), headers, method=method)
    with urllib.request.urlopen(request, timeout=float(os.environ.get("API_SECONDS", 20))) as response:
        return json.load(response)
"""


class Wrapper:
    """A server whose tools are the functions in `tools`, written with each (old, new) text replaced."""

    def __init__(self, lockstep, folder):
        self._lockstep, self._folder = lockstep, folder
        self.key = KEY

    def command(self, tools, *edits, name="server"):
        source = CLIENT + tools
        for old, new in edits:
            assert old in source, old
            source = source.replace(old, new)
        (self._folder / f"{name}.py").write_text(source)
        return [sys.executable, "-S", str(SMALL), str(self._folder / f"{name}.py")]

    def run(self, verb, command, *options):
        return self._lockstep(verb, "--era=legacy", f"--env=API_KEY={KEY}", *options, "--", *command)

    def check(self, command, cases, *options):
        Path("cases.yml").write_text(cases if isinstance(cases, str) else json.dumps(cases))
        return self.run("check", command, "--only=cases", "--cases=cases.yml", "--format=json", *options)

    def compare(self, old, new, *options):
        sides = (f"--old={shlex.join(old)}", f"--new={shlex.join(new)}", f"--env=API_KEY={KEY}")
        return self._lockstep("compare", *sides, "--era=legacy", "--format=json", *options)


@pytest.fixture
def wrapper(lockstep, in_tmp_path, tmp_path):
    if sys.platform != "linux":
        pytest.skip("only Linux has a sandbox")
    return Wrapper(lockstep, tmp_path)
