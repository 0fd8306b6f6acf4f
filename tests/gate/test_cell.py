"""A cell's commands, with the real pytest and node:test on projects of a few lines."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from repos import ROOT

from mcp_lockstep import secrets
from mcp_lockstep.config import Config, load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import OUTPUT, SUITE_FINDINGS_VARIABLE
from mcp_lockstep.gate.causes import take_recorded
from mcp_lockstep.gate.cell import Cell, Project
from mcp_lockstep.launch.sandbox.policy import containment_of
from mcp_lockstep.toolchain.installs import lead_path
from mcp_lockstep.toolchain.runtimes import NODE, find

IMPORT = 'import { describe, test } from "node:test";\n'
NODE_TEST = IMPORT + 'test("adds", () => {});\n'
PYTHON_TEST = "def test_adds():\n    assert 1 + 1 == 2\n"
SECRET = 'Tr0ub4dor&<"3>'
HOSTILE = "\n::error title=x::forged\n##[error]forged\r::stop-commands::x\x1b[2J\x08"


class Aborted(Exception):
    pass


class Session:
    """The part of a Nox session that a cell uses."""

    name = "suite"
    log = staticmethod(print)

    def __init__(self, posargs):
        self.posargs = list(posargs)

    def error(self, message):
        raise Aborted(message)


@pytest.fixture
def run_suite(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    node = find(NODE, load_config(ROOT / "lockstep.yml").node[0])
    project = Project(tmp_path / "server", lead_path(Path(sys.executable).parent, node.parent))

    take_recorded()

    def run(runner, files, *posargs, servers=()):
        settings = {"package.json": '{"type": "module"}', "pytest.ini": "[pytest]\ntestpaths = tests\n"}
        for name, text in (settings | files).items():
            (project.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (project.folder / name).write_text(text)
        cell = Cell(
            Session(posargs), Config(root=tmp_path), servers, "3.10", "22", None, tmp_path / "reports"
        )
        getattr(cell, runner)(project)
        return [test.get("name") for test in ElementTree.parse(report(tmp_path)).iter("testcase")]

    return run


def report(root):
    return root / "reports/suite-server.xml"


@pytest.mark.parametrize(
    ("text", "posargs"),
    [
        (NODE_TEST, ["--test-name-pattern=nomatch"]),
        (NODE_TEST, ["--test-only"]),
        (NODE_TEST, ["--version"]),
        ("", []),
        (IMPORT + 'test.skip("a", () => {}); test.todo("b"); describe("empty", () => {});', []),
    ],
)
def test_node_fails_when_no_test_ran(run_suite, text, posargs):
    with pytest.raises(Aborted, match="no test ran"):
        run_suite("node_test", {"test/a.test.ts": text}, *posargs)


@pytest.mark.parametrize(
    ("text", "posargs", "cause"),
    [
        (PYTHON_TEST, ["--collect-only"], "no test ran"),
        (PYTHON_TEST, ["--setup-only"], "no test ran"),
        (f"import pytest\n@pytest.mark.skip\n{PYTHON_TEST}", [], "no test ran"),
        (PYTHON_TEST, ["-k", "nomatch"], "pytest exited with code 5"),
    ],
)
def test_pytest_fails_when_no_test_ran(run_suite, text, posargs, cause):
    with pytest.raises(Aborted, match=cause):
        run_suite("pytest", {"tests/test_a.py": text}, *posargs)


def recorded_failures():
    return "\n".join(finding.message for report in take_recorded() for finding in report.findings)


def recorded_left_out():
    return [sentence for report in take_recorded() for sentence in report.left_out]


@pytest.mark.parametrize(
    "leaving",
    [
        'import { after } from "node:test"; after(() => process.exit(0));',
        'import { exit } from "node:process"; test("leaves", () => exit());',
        "process.exit(0);",
    ],
)
def test_a_node_file_that_exits_fails_and_names_the_line(run_suite, leaving):
    text = f'{NODE_TEST}{leaving}\ntest("fails", () => {{ throw new Error("no"); }});'
    with pytest.raises(Aborted, match="exited with code 1"):
        run_suite("node_test", {"test/a.test.ts": text, "test/b.test.ts": NODE_TEST})
    told = recorded_failures()
    assert "process.exit() ended this file" in told
    assert "a.test.ts:3" in told


@pytest.mark.parametrize("posargs", [[], ["--test-force-exit"]])
def test_an_exit_of_a_child_a_thread_or_the_runner_is_no_early_end(run_suite, posargs):
    text = """
        import assert from "node:assert";
        import { fork } from "node:child_process";
        import { once } from "node:events";
        import { Worker } from "node:worker_threads";
        test("forks", async () => assert.equal((await once(fork("./leaves.js"), "exit"))[0], 0));
        test("threads", async () => assert.equal((await once(new Worker("./leaves.js"), "exit"))[0], 0));
    """
    files = {"test/a.test.ts": IMPORT + text, "test/empty.test.ts": "", "leaves.js": "process.exit(0);"}
    assert run_suite("node_test", files, *posargs)[:2] == ["forks", "threads"]
    assert recorded_failures() == ""


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (
            {"tests/test_b.py": "import pytest\ndef test_b(): pytest.exit('x', 0)"},
            "stopped .* test_b.py:2: x",
        ),
        (
            {
                "tests/test_b.py": "def test_b(): assert 0",
                "conftest.py": "def pytest_sessionfinish(session): session.exitstatus = 0",
            },
            "a test failed, though",
        ),
    ],
)
def test_pytests_exit_code_0_is_not_enough(run_suite, files, cause):
    with pytest.raises(Aborted, match=cause):
        run_suite("pytest", {"tests/test_a.py": PYTHON_TEST, **files})


def test_a_syntax_error_in_a_node_file_is_told(run_suite):
    with pytest.raises(Aborted):
        run_suite("node_test", {"test/a.test.ts": f"{IMPORT}test((("})
    told = recorded_failures()
    assert "SyntaxError" in told
    assert "a.test.ts:2" in told


def test_what_pytest_skips_or_deselects_is_told(run_suite, monkeypatch):
    monkeypatch.setenv("PYTEST_ADDOPTS", "-k 'not other'")
    files = {
        "tests/test_a.py": PYTHON_TEST + PYTHON_TEST.replace("adds", "other"),
        "tests/test_b.py": f"import pytest\npytest.importorskip('absent')\n{PYTHON_TEST}",
    }
    run_suite("pytest", files)
    assert recorded_left_out() == [
        "1 test was skipped (could not import 'absent': No module named 'absent'): tests.test_b",
        "1 test was deselected: test_other",
    ]


def test_a_warning_reaches_the_summary_from_a_suite_and_from_its_session(run_suite, tmp_path):
    noted = json.dumps({"rule": OUTPUT, "level": "warning", "message": "warning cases.yml: none applies"})
    test = (
        f"import os\ndef test_a():\n    open(os.environ[{SUITE_FINDINGS_VARIABLE!r}], 'a').write({noted!r})"
    )
    run_suite("pytest", {"tests/test_a.py": test})
    Cell(Session([]), Config(root=tmp_path), (), "3.10", "22", None, tmp_path).warn("nothing was checked")
    assert [(finding.level, finding.message) for own in take_recorded() for finding in own.findings] == [
        ("warning", "warning cases.yml: none applies"),
        ("warning", "warning suite: nothing was checked"),
    ]


def test_what_node_skips_or_filters_is_told(run_suite):
    text = NODE_TEST + 'test.skip("a", () => {}); test.todo("b", () => { throw new Error("soon"); });'
    run_suite("node_test", {"test/a.test.ts": text}, "--test-skip-pattern=slow")
    assert recorded_left_out() == [
        "2 tests were skipped: a; b",
        "Only the tests that --test-skip-pattern=slow selects were run.",
    ]


@pytest.mark.parametrize("contained", [True, False])
def test_pytest_runs_in_the_sandbox_of_the_server_in_its_folder(run_suite, tmp_path, contained):
    server = Server("own", command=("python",), cwd=tmp_path / "server")
    if not containment_of(server).walls:
        pytest.skip("this machine has no sandbox")
    test = "import os\ndef test_writes():\n    open('note', 'w').write(os.environ['MCP_LOCKSTEP_BACKENDS'])"
    servers = (server if contained else replace(server, sandbox=None),)
    assert run_suite("pytest", {"tests/test_a.py": test}, servers=servers) == ["test_writes"]
    assert (tmp_path / "server/note").exists() != contained


def test_a_filter_that_leaves_one_test_passes(run_suite):
    files = {"test/a.test.ts": NODE_TEST, "test/b.test.ts": NODE_TEST.replace("adds", "other")}
    assert "adds" in run_suite("node_test", files, "--test-name-pattern=adds")
    files = {"tests/test_a.py": PYTHON_TEST, "tests/test_b.py": PYTHON_TEST.replace("adds", "other")}
    assert run_suite("pytest", files, "-k", "adds") == ["test_adds"]


@pytest.mark.parametrize(
    ("runner", "found", "missed", "text"),
    [
        ("node_test", "test/a.test.ts", "test/new.spec.ts", NODE_TEST),
        ("pytest", "tests/test_a.py", "tests/new_tests.py", PYTHON_TEST),
    ],
)
def test_a_test_that_the_runner_misses_is_refused_by_name(run_suite, runner, found, missed, text):
    with pytest.raises(InputError, match=f"{missed}: looks like a test") as refusal:
        run_suite(runner, {found: text, missed: text})
    assert found not in str(refusal.value)


def test_a_name_that_pytest_is_set_to_find_is_not_refused(run_suite):
    files = {"pytest.ini": "[pytest]\npython_files = check_*.py\n", "tests/check_a.py": PYTHON_TEST}
    assert run_suite("pytest", files) == ["test_adds"]


def test_the_tests_in_a_linked_folder_run(run_suite, tmp_path):
    for name in ("test", "tests"):
        (tmp_path / "server" / name).mkdir(parents=True)
        (tmp_path / "server" / name / "linked").symlink_to(tmp_path / name)
    assert run_suite("node_test", {"../test/a.test.ts": NODE_TEST}) == ["adds"]
    assert run_suite("pytest", {"../tests/test_a.py": PYTHON_TEST}) == ["test_adds"]


@pytest.mark.parametrize(
    ("runner", "name", "text"),
    [
        (
            "node_test",
            "test/a.test.ts",
            IMPORT
            + 'test("a", () => { console.log(process.env.SAID); throw new Error(process.env.SAID); });',
        ),
        (
            "pytest",
            "tests/test_a.py",
            "import os\ndef test_a():\n    print(said := os.environ['SAID'])\n    raise Exception(said)",
        ),
    ],
)
def test_a_failure_shows_no_secret_and_gives_no_command(
    run_suite, tmp_path, monkeypatch, capfd, runner, name, text
):
    secrets.register("API_KEY", SECRET)
    monkeypatch.setenv("SAID", f"key {SECRET} refused{HOSTILE}")
    with pytest.raises(Aborted, match="exited with code 1"):
        run_suite(runner, {name: text})
    shown = "".join(capfd.readouterr())
    assert "key *** refused" in shown
    assert "forged" in shown
    assert [line for line in shown.splitlines() if line.lstrip().startswith("::")] == []
    assert [each for each in ("Tr0ub4dor", "##[", "\x1b", "\x08") if each in shown] == []
    assert "key *** refused" in next(ElementTree.parse(report(tmp_path)).iter("failure")).text
    assert "Tr0ub4dor" not in report(tmp_path).read_text()


def test_a_report_that_a_command_of_the_users_writes_is_masked(tmp_path):
    secrets.register("API_KEY", "correct-horse")
    cell = Cell(Session([]), Config(root=tmp_path), (), "3.10", "22", None, tmp_path)
    document = '<testsuite><testcase name="a"><failure>correct-horse</failure></testcase></testsuite>'
    cell.run("sh", "-c", 'echo "$0" > "$1"', document, str(tmp_path / "own.xml"))
    assert ElementTree.parse(tmp_path / "own.xml").findtext("testcase/failure") == "***"


def test_on_a_terminal_colours_and_prompts_arrive_and_other_escapes_do_not(tmp_path):
    program = r"""
import os, sys
from pathlib import Path
from mcp_lockstep.reports.sanitizing import OutputRelay
from mcp_lockstep.launch.child import Child

script = r"test -t 1 && printf '\033[32mgreen\033[0m\nname? '; read a; printf '\033[2Jwiped\n'"
relay = OutputRelay(annotations=False)
with Child(["sh", "-c", script], cwd=Path(), env=os.environ, interactive=True, on_output=relay.feed) as child:
    child.wait(60)
"""
    reader, writer = os.openpty()
    command = [sys.executable, "-c", program]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=writer) as gate:
        os.close(writer)
        shown = b""
        while b"name? " not in shown:
            shown += os.read(reader, 1000)
        gate.stdin.close()
        while b"wiped" not in shown:
            shown += os.read(reader, 1000)
    os.close(reader)
    assert b"\x1b[32mgreen" in shown
    assert b"\x1b[2J" not in shown
