"""test.sh, with sessions of the user's own that do little, so that nothing needs installing."""

import json
import re
import signal
import subprocess
import sys
import time

import psutil
import pytest
from repos import commit, edited, gate, generate, git, run, user_environment

pytestmark = pytest.mark.slow

SESSIONS = """
import os
import sys
from pathlib import Path

import nox
from mcp_lockstep.gate import open_gate

gate = open_gate(Path(__file__).parent)

@gate.session("pr", over=["node", "era"])
def where(cell):
    cell.run(sys.executable, "-c", "import os; print('in', os.environ['MCP_PROTOCOL_ERA'])")

@gate.session(None, over=["era"])
def modern_fails(cell):
    say = f"print('said in {cell.era}' + chr(27) + '[2J')"
    cell.run(sys.executable, "-c", f"{say}; exit({cell.era == 'modern'})")

@gate.session(None, over=["era"])
def every_era(cell):
    print("every era:", bool(os.environ["MCP_LOCKSTEP_EVERY_ERA"]))

@gate.session(None)
def forks(cell):
    cell.run("bash", "-c", "setsid sleep 600 & echo $! > child.tmp; mv child.tmp child.pid; wait")

@gate.session(None)
def tells(cell):
    cell.run("bash", "-c", 'echo "is $API_KEY"; echo "::error title=a::forged" >&2')

@gate.session(None)
def no_tests(cell):
    from mcp_lockstep.gate.cell import Project
    cell.node_test(Project(cell.config.root, ""), "absent/*.test.ts")

@nox.session(python=False)
@nox.parametrize("turn", [1, 2, 3])
def meddles(session, turn):
    print("left over:", os.environ.get("LEFT"), sys.stdin.read(), "in", os.getpid())
    os.environ["LEFT"] = "yes"
    if turn == 2:
        os._exit(0)

@nox.session(python=False)
def skips(session):
    session.skip("not today")

@nox.session(python=False, tags=["pr"])
@nox.parametrize("size", [1, 2])
def plain(session, size):
    print("size", size)
"""


@pytest.fixture(scope="module")
def repo(template, tmp_path_factory):
    repo = generate(template, tmp_path_factory.mktemp("script") / "my repo")
    (repo / "noxfile_local.py").write_text(SESSIONS)
    gate(repo, "vendor")  # Or the wheel would count as a change.
    commit(repo)
    return repo


@pytest.mark.parametrize(
    ("session", "era", "told"),
    [("every_era", "", True), ("every_era", "modern", False), ("every_era(era='modern')", "", False)],
)
def test_a_cell_is_told_whether_the_other_eras_run_too(repo, session, era, told):
    assert f"every era: {told}" in gate(repo, session, "--verbose", MCP_PROTOCOL_ERA=era)


def cells(output):
    return sorted(
        line.split("s  ", 1)[1] for line in output.splitlines() if line.startswith("[") and "/" in line[:6]
    )


def test_a_quick_run_takes_the_first_version_and_every_era(repo):
    output = gate(repo, "where", "plain")
    assert cells(output) == [
        "plain(size=1)",
        "plain(size=2)",
        "where (Node 22.19.0, legacy)",
        "where (Node 22.19.0, modern)",
    ]
    assert output.endswith("\nAll checks passed\n")
    assert "\x1b" not in output
    assert "in legacy" not in output


def test_matrix_takes_every_version_and_the_era_variable_narrows(repo):
    output = gate(repo, "where", "--matrix", "-v", MCP_PROTOCOL_ERA="modern")
    assert cells(output) == ["where (Node 22.19.0, modern)", "where (Node 24, modern)"]
    assert "in modern" in output


def test_only_failures_are_shown_each_with_a_command_that_reruns_it(repo):
    output = gate(repo, "modern_fails", code=1)
    assert "said in modern[2J" in output
    assert "said in legacy" not in output
    assert "said in legacy" in (repo / ".lockstep/logs/modern_fails-legacy.log").read_text()
    assert "All checks passed" not in output
    again = run("bash", "-c", output.splitlines()[-1], cwd=repo, code=1)
    assert cells(again) == ["modern_fails (modern)"]


@pytest.mark.parametrize(("session", "cause"), [("skips", "not today"), ("no_tests", "no test file matches")])
def test_a_session_that_ran_nothing_fails(repo, session, cause):
    assert cause in gate(repo, session, code=1)


def test_cells_share_a_process_but_no_variable_and_one_that_ends_it_fails_alone(repo):
    output = gate(repo, "meddles", "--jobs=1", "--verbose", code=1)
    assert re.findall(r"(?m)^\[\d/3\] (\w+)", output) == ["ok", "FAIL", "ok"]
    first, second, third = re.findall(r"(?m)^left over: None  in (\d+)", output)
    assert first == second != third


def test_bad_usage_is_refused_before_anything_runs(repo):
    assert "the sessions here are: tests, typescript" in gate(repo, "tets", code=2)
    assert "must be 'legacy' or 'modern'" in gate(repo, code=2, MCP_PROTOCOL_ERA="new")
    with edited(repo / "lockstep.yml", '"3.10"', "3.10"):
        assert "lockstep.yml:7: python[0]: must be a Python version" in gate(repo, code=2)


def test_a_conflict_or_an_exit_in_the_local_noxfile_stops_the_run(repo):
    with edited(repo / ".github/workflows/ci.yml", "name: CI", "<<<<<<< before updating\nname: CI"):
        assert re.search(r"ci.yml:\d+: a conflict marker", gate(repo, "plain", code=2))
    with edited(repo / "noxfile_local.py", "import os", "raise SystemExit(0)"):
        assert gate(repo, code=2) == "error: noxfile_local.py:2: cannot be loaded: SystemExit: 0\n"


def test_compare_runs_on_a_pull_request_without_its_key(repo):
    (settings := repo / "lockstep.yml").write_text("servers: {a: {command: [a]}}")
    try:
        listed = json.loads(gate(repo, "nox", "--list", "--json", "--tags", "pr"))
    finally:
        git(repo, "checkout", settings.name)
    assert "compare" in [entry["session"] for entry in listed]


def test_changed_says_what_it_left_out_and_keeps_sessions_it_does_not_know(repo):
    with edited(repo / "README.md", "Run the server", "Running"):
        output = gate(repo, "--changed", "lint", "tests", "plain")
    assert cells(output) == ["plain(size=1)", "plain(size=2)"]
    assert "Left out, since no changed file touches them: tests, lint" in output
    assert "All checks passed" not in output


@pytest.mark.parametrize(
    ("words", "number", "code"),
    [
        ([], signal.SIGINT, 130),
        ([], signal.SIGTERM, 130),
        ([], signal.SIGKILL, -9),
        (["nox", "-s"], signal.SIGKILL, -9),
    ],
)
def test_an_interrupted_run_leaves_no_process_or_scratch_file(repo, tmp_path, words, number, code):
    note = repo / "child.pid"
    with subprocess.Popen(
        ["bash", "test.sh", *words, "forks"],
        cwd=repo,
        env=user_environment(TMPDIR=str(tmp_path)),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as script:
        deadline = time.monotonic() + 120
        while not note.exists() and time.monotonic() < deadline:
            time.sleep(0.05)
        family = psutil.Process(script.pid).children(recursive=True)
        script.send_signal(number)
        assert script.wait(60) == code
    assert int(note.read_text()) in {process.pid for process in family}
    note.unlink()
    deadline = time.monotonic() + 20
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert list(filter(is_alive, family)) == []
    assert list(tmp_path.iterdir()) == []


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("words", [["--verbose"], ["nox", "-s"]])
def test_a_session_shows_no_value_of_a_variable_and_no_command_for_github(repo, words):
    with edited(repo / "lockstep.yml", "    env:", "    reset: [echo, '${API_KEY}']\n    env:"):
        output = gate(repo, *words, "tells", API_KEY="correct-horse")
    assert "is ***\n" in output
    assert "correct-horse" not in output
    assert "forged" in output
    assert "\n::" not in output


def test_a_variable_of_nox_leaves_no_session_out(repo):
    assert cells(gate(repo, "plain", NOXPYTHON="3.10")) == ["plain(size=1)", "plain(size=2)"]


def test_a_new_version_and_a_session_of_the_user_reach_the_ci_matrix(repo):
    with edited(repo / "lockstep.yml", '"3.14"]', '"3.14", "3.12"]'):
        output = gate(
            repo, "mcp-lockstep", "matrix", "--tag", "pr", MCP_PROTOCOL_ERA="legacy", UV_PYTHON="3.10"
        )
    include = json.loads(output)["include"]
    assert {
        "session": "tests-3.12(era='modern')",
        "name": "tests (Python 3.12, modern)",
        "python": "3.12",
        "node": "22.19.0",
        "era": "modern",
    } in include
    listed = json.loads(gate(repo, "nox", "--list", "--json", "--tags", "pr"))
    assert {"plain(size=2)", *(entry["session"] for entry in listed)} <= {cell["session"] for cell in include}
    assert len({cell["name"] for cell in include}) == len(include) == len(listed) + 2
    assert "no Nox session has the tag 'rp'" in gate(repo, "mcp-lockstep", "matrix", "--tag", "rp", code=2)


def test_only_a_release_with_a_model_has_the_agent_session(repo):
    def sessions(tag):
        return {
            cell["session"]
            for cell in json.loads(gate(repo, "mcp-lockstep", "matrix", "--tag", tag))["include"]
        }

    assert "agent" not in sessions("release")
    assert "no model" in gate(repo, "agent", code=1).lower()
    model = "agent: {base_url: 'http://127.0.0.1:1/v1', model: any}\nservers:"
    with edited(repo / "lockstep.yml", "\nservers:", f"\n{model}"):
        assert "agent" in sessions("release") - sessions("pr")


def test_a_nox_without_the_gates_libraries_runs_the_sessions(repo, tmp_path):
    run("uv", "venv", "--python", sys.executable, tmp_path / "plain", cwd=tmp_path)
    run("uv", "pip", "install", "--python", tmp_path / "plain", "nox", cwd=tmp_path)
    nox = tmp_path / "plain/bin/nox"
    assert "size 2" in run(nox, "-f", f"{repo.name}/noxfile.py", "-s", "plain", cwd=repo.parent)
    selected = json.loads(run(nox, "--list", "--json", "-s", "tests-3.10", cwd=repo))
    assert [entry["session"] for entry in selected] == [
        "tests-3.10(era='legacy')",
        "tests-3.10(era='modern')",
    ]


def test_without_python_the_script_says_what_to_install(repo, tmp_path):
    (tmp_path / "dirname").symlink_to("/usr/bin/dirname")
    output = run("/bin/bash", "test.sh", cwd=repo, code=2, PATH=str(tmp_path), PYENV_ROOT=str(tmp_path))
    assert "needs Python 3.10 or newer" in output
