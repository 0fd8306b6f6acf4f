"""A small repo around the notes servers, on which the real suites run as child processes."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from mcp_lockstep.config import load_config
from mcp_lockstep.suites.backends import hosting_pytest
from mcp_lockstep.suites.node_session import engine_variables

ROOT = Path(__file__).parents[2]
FIXTURES = Path(__file__).with_name("fixtures")
TOOLS = [
    {"name": name, "inputSchema": {"type": "object"}}
    for name in ("add", "echo", "read", "refuse", "reject", "hang")
]
ELSEWHERE = {"name": "elsewhere", "inputSchema": {"type": "object"}}

PYTHON_TESTS = """
from notes import create_server

def test_contract(lockstep):
    lockstep.check_contract(create_server)

def test_case(lockstep, lockstep_case):
    lockstep.play(lockstep_case, create_server)
"""
TYPESCRIPT_TESTS = f"""
import {{ testCases, testContract }} from "{(ROOT / "typescript/lockstep/index.ts").as_uri()}";
testContract({{ project: import.meta.dirname }});
testCases({{ project: import.meta.dirname }});
"""


@dataclass(frozen=True)
class Run:
    failed: bool
    output: str
    tests: list[tuple[str, str | None]]
    """Each test's name, and its failure."""
    printed: str

    def failure(self, name):
        (failure,) = [failure for test, failure in self.tests if name in test]
        return failure


class NotesRepo:
    def __init__(self, folder, path):
        self.folder, self.path = folder / "notes repo", path
        self.cases = "tool: echo\ntags: [smoke]"
        self.contract = {
            "tools": TOOLS,
            "prompts": [{"name": "greet", "arguments": [{"name": "who", "required": True}]}],
        }
        self.config = {"eras": ["modern"]}
        self.files = {}
        self.by_the_gate = False
        """Whether pytest runs in the sandbox of its server."""
        self.env = engine_variables()
        self.server = {"command": ["node", "notes.mjs"], "env": {"NOTES": "{scratch}"}, "restart": False}

    def run(self, suite, *arguments, era=""):
        project = self._write(suite)
        report = self.folder / "junit.xml"
        pytest = [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "no:cacheprovider",
            f"--junitxml={report}",
            f"--basetemp={self.folder / 'tmp'}",
        ]
        command = {
            "python": [*pytest, "-p", "mcp_lockstep.pytest_plugin"],
            "typescript": [
                "node",
                "--test",
                "--test-reporter=junit",
                f"--test-reporter-destination={report}",
                *("--test-reporter=spec", "--test-reporter-destination=stdout"),
            ],
            "npm test": [
                *("node", ROOT / "typescript/lockstep/run.ts"),
                *("--test-reporter", "junit", f"--test-reporter-destination={report}"),
                *("--test-reporter=spec", "--test-reporter-destination=stdout"),
            ],
            "inspector": [*pytest, ROOT / "inspector"],
        }[suite]
        env = {
            **os.environ,
            **self.env,
            "PATH": self.path,
            "PYTHONPATH": str(ROOT),
            "MCP_PROTOCOL_ERA": era,
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        }
        config = load_config(self.folder / "lockstep.yml") if self.by_the_gate and suite == "python" else None
        with hosting_pytest([config.servers[suite]] if config else [], config, self.folder) as (
            start,
            variables,
        ):
            done = subprocess.run(
                [*start, *command, *arguments],
                cwd=project,
                env=env | variables,
                capture_output=True,
                text=True,
                timeout=300,
            )
        tests = [
            (test.get("name"), "".join(test.itertext()) if len(test) else None)
            for test in ElementTree.parse(report).iter("testcase")
        ]
        output = "\n".join(failure for _, failure in tests if failure)
        return Run(done.returncode != 0, output, tests, done.stdout)

    def _write(self, suite):
        name = "python" if suite == "python" else "typescript"
        servers = {
            "python": {"url": "http://127.0.0.1/never-called"},
            "other": {"url": "http://127.0.0.1/never-called"},
        }
        config = {
            "servers": {**servers, name: {"cwd": "server", **self.server}},
            "contract": "tools.json",
            "cases": "cases.yml",
            **self.config,
            "tools": {"elsewhere": {"servers": ["other"]}, **self.config.get("tools", {})},
        }
        project = self.folder / "server"
        project.mkdir(parents=True)
        (self.folder / "lockstep.yml").write_text(json.dumps(config))
        (self.folder / "tools.json").write_text(
            json.dumps({**self.contract, "tools": [*self.contract["tools"], ELSEWHERE]})
        )
        (self.folder / "cases.yml").write_text(self.cases)
        (project / "pytest.ini").touch()
        (project / "test_notes.py").write_text(PYTHON_TESTS)
        (project / "notes.test.mjs").write_text(TYPESCRIPT_TESTS)
        for file, text in self.files.items():
            (project / file).parent.mkdir(exist_ok=True)
            (project / file).write_text(text)
        for file in ("notes.py", "notes.mjs"):
            shutil.copy(FIXTURES / file, project)
        if suite != "python":
            (project / "node_modules").symlink_to(ROOT / "typescript/node_modules")
        return project
