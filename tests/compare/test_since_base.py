"""`compare --base`, in a repo whose one server is the tracker."""

import json
import sys

import pytest
from repos import commit, git

from mcp_lockstep.checks.contract.base_commit import find_base
from mcp_lockstep.compare.since_base import untouched_servers
from mcp_lockstep.config import load_config
from mcp_lockstep.reports import GATE_FILE_VARIABLE, told_report

FIELD_GONE = ('"count": len(tasks), ', "")


@pytest.fixture
def since(lockstep, tracker, tmp_path, in_tmp_path):
    tracker("server")
    server = {"command": [sys.executable, "-S", "server.py"], "env": {"TRACKER_FILE": "{scratch}/tasks.json"}}
    config = {
        "eras": ["legacy"],
        "servers": {"main": server},
        "compare": {"allow": ["create_task"], "calls": 40},
    }
    (tmp_path / "lockstep.yml").write_text(json.dumps(config))
    commit(tmp_path)
    git(tmp_path, "switch", "--quiet", "--create", "work")
    return lambda base, *options: lockstep("compare", f"--base={base}", "--format=json", *options)


def test_a_break_fails_until_it_is_approved_and_the_work_tree_is_only_read(since, tracker, tmp_path):
    tracker("server", FIELD_GONE)
    broken = since("main")
    assert (broken.code, broken.rules) == (1, ["result-field-gone"])
    assert git(tmp_path, "status", "--porcelain") == " M server.py\n"
    assert since("main", "--reason=Nobody counts.").code == 0
    approved = since("main")
    assert approved.code == 0
    assert "Nobody counts." in approved.message


def test_the_gate_is_told_how_to_approve_a_break(since, tracker, tmp_path_factory, monkeypatch):
    told = tmp_path_factory.mktemp("gate") / "findings.json"
    monkeypatch.setenv(GATE_FILE_VARIABLE, str(told))
    tracker("server", FIELD_GONE)
    since("main")
    [advice] = told_report(told).accept
    assert 'mcp-lockstep approve --as break --reason "why clients must adapt"' in advice


def test_an_approval_that_the_base_holds_excuses_nothing(since, tracker, tmp_path):
    tracker("server", FIELD_GONE)
    since("main", "--reason=Nobody counts.")
    tracker("server")
    commit(tmp_path)
    tracker("server", FIELD_GONE)
    assert since("HEAD").code == 1


def test_nobody_approves_in_ci(since, tracker, tmp_path, monkeypatch):
    tracker("server", FIELD_GONE)
    monkeypatch.setenv("CI", "true")
    assert since("main", "--reason=Nobody counts.").code == 2
    assert not (tmp_path / "contract").exists()


def test_a_change_for_review_fails_unless_only_breaks_are_to(since, tracker):
    tracker("server", ("Nothing found.", "No match."))
    shown = since("main")
    assert (shown.code, shown.rules) == (1, ["result-changed"])
    assert since("main", "--fail-on=breaking").code == 0


def test_the_automatic_base_makes_calls_only_once_a_file_differs(since, tracker):
    assert "compared" not in since("auto").report
    tracker("server", ("import sys\n", "import sys  # For stdin.\n"))
    same = since("auto")
    assert (same.code, same.findings, len(same.report["compared"])) == (0, [], 1)


@pytest.mark.parametrize(
    ("file", "untouched"),
    [
        ("py/a", {"js", "js2"}),
        ("js/a", {"py"}),
        ("shared/a", set()),
        ("contract/tools.contract.json", set()),
        ("contract/cases/a.yml", {"py", "js", "js2"}),
        ("contract/approvals/a.json", {"py", "js", "js2"}),
        ("vendor/library.whl", set()),
        ("vendor/mcp_lockstep-0.1.0-py3-none-any.whl", {"py", "js", "js2", "plain"}),
        (None, {"py", "js", "js2", "plain"}),
    ],
)
def test_only_an_edit_in_another_language_leaves_a_server_out(tmp_path, file, untouched):
    installs = {"py": {"install": "uv"}, "js": {"install": "npm"}, "js2": {"install": "npm"}, "plain": {}}
    servers = {name: {"command": ["x"], "cwd": name, **more} for name, more in installs.items()}
    (tmp_path / "lockstep.yml").write_text(json.dumps({"servers": servers}))
    for name in (*servers, "shared"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a").touch()
    commit(tmp_path)
    if file:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / file).write_text("edited")
    assert untouched_servers(find_base(tmp_path, "HEAD"), load_config(tmp_path / "lockstep.yml")) == untouched
