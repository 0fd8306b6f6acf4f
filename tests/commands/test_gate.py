"""From `init` to a red and then a green `gate`, in a repo that had its server first."""

import shutil
import socket
from pathlib import Path

import pytest
from compare.test_base_tree import PYTHON, SERVE, write
from repos import commit, git

from mcp_lockstep import documents
from mcp_lockstep.toolchain.toolbox import cache_folder

STARTER = Path("contract/cases/starter.yml")
TAKES_TEXT = "TOOL['inputSchema'] |= {'properties': {'text': {'type': 'string'}}, 'required': ['text']}"


def server(answer, kind="tools", setup=""):
    imports = "import os, random, time, uuid"
    Path("server.py").write_text(f"{SERVE}\n{imports}\n{setup}\nserve(lambda: {answer}, {kind!r})\n")


@pytest.fixture
def adopt(lockstep, tmp_path, in_tmp_path):
    """Runs `init`, commits its files and starts a branch. Returns what init printed."""

    def run(*words):
        git(tmp_path, "init", "--quiet", "--initial-branch=main")
        outcome = lockstep("init", *(words or ("--", *PYTHON, "server.py")))
        assert outcome.code == 0, outcome
        with Path("lockstep.yml").open("a") as settings:
            settings.write("compare: {calls: 10}\n")
        commit(tmp_path)
        git(tmp_path, "switch", "--quiet", "--create", "work")
        return outcome.out

    return run


def cases(lockstep):
    return lockstep("check", "--only=cases", "--format=json")


def test_a_changed_answer_is_red_until_it_is_approved(adopt, lockstep):
    server("'old'")
    adopt()
    Path("README.md").write_text("New")
    same = lockstep("gate", "--cell=base")
    assert same.code == 0
    assert same.out.splitlines()[-1] == "gate: passed: 1 of 1 tools"
    server("'new'")
    changed = lockstep("gate", "--cell=base", "--format=json")
    assert (changed.code, changed.rules, cases(lockstep).code) == (1, ["result-changed"], 1)
    assert lockstep("approve", "--as=fix", "--reason=Says new.").code == 0
    assert (lockstep("gate", "--cell=base").code, cases(lockstep).code) == (0, 0)
    assert documents.read(STARTER).data[0]["expect"] == {"text": "new"}


def test_approving_leaves_a_case_without_the_tag_alone(adopt, lockstep):
    server("'old'")
    adopt()
    STARTER.write_text(own := STARTER.read_text().replace(", snapshot]", "]"))
    server("'new'")
    assert lockstep("approve", "--as=fix", "--reason=Says new.").code == 0
    assert STARTER.read_text() == own


def test_a_fix_of_a_base_that_does_not_start_can_be_approved(adopt, lockstep, tmp_path):
    server("'a'")
    adopt()
    git(tmp_path, "switch", "--quiet", "main")
    Path("server.py").write_text("def (")
    commit(tmp_path)
    git(tmp_path, "switch", "--quiet", "--create", "fix")
    server("'a'")
    assert lockstep("gate", "--cell=base", "--format=json").rules == ["base-unusable"]
    assert lockstep("approve", "--reason=Starts again.").code == 0
    assert lockstep("gate", "--cell=base").code == 0


def test_a_starter_case_shows_that_lower_casing_is_gone(adopt, lockstep):
    server("ARGUMENTS['text'].lower().replace(' ', '-')", setup=TAKES_TEXT)
    adopt()
    assert cases(lockstep).code == 0
    server("ARGUMENTS['text'].replace(' ', '-')", setup=TAKES_TEXT)
    assert cases(lockstep).code == 1


@pytest.mark.parametrize("kind", ["prompts", "resources"])
def test_a_server_without_tools_gets_a_case(adopt, lockstep, kind):
    server("'Tell me more.'", kind)
    adopt()
    assert cases(lockstep).code == 0
    server("''", kind)
    assert cases(lockstep).code == 1


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        ("f'Rolled a {random.randrange(6)}'", {"contains": ["Rolled a"]}),
        (
            "json.dumps({'unit': 'm', 'at': time.time(), 'n': random.randrange(9)})",
            {"json": {"unit": "m", "at": {"is": "number"}, "n": {"is": "number"}}},
        ),
        (
            "f'Notes\\nin {os.getcwd()}\\non {sys.version.split()[0]}\\n{open(\".env\").read()[7:]}'.strip()",
            {"contains": ["Notes"]},
        ),
        ("f'Notes\\nThis month has {31} days'", {"contains": ["Notes"]}),
        ("json.dumps({'unit': 'm', 'daysLeft': 3})", {"json": {"unit": "m", "daysLeft": {"is": "number"}}}),
        ("json.dumps(dict(os.environ))", {"regex": r"\S"}),
        ("' '.join(sorted(os.listdir()))", {"regex": r"\S"}),
    ],
)
def test_what_varies_or_belongs_to_this_machine_is_not_expected(adopt, lockstep, answer, text):
    Path(".env").write_text("REGION=north\n")
    server(answer.replace("\\n", "{chr(10)}").replace('".env"', "ENV"), setup="ENV = '.env'")
    adopt()
    assert documents.read(STARTER).data[0]["expect"]["text"] == text
    assert cases(lockstep).code == 0


def test_a_tool_of_the_open_world_is_called(adopt):
    server("'Sunny'", setup="TOOL['annotations']['openWorldHint'] = True")
    assert "no case" not in adopt().lower()
    assert documents.read(STARTER).data[0]["tool"] == "about"


def test_without_a_sandbox_an_answer_that_may_come_from_outside_is_not_kept(adopt):
    server("'Sunny'", setup="del TOOL['annotations']['openWorldHint']")
    adopt("--no-sandbox", "--", *PYTHON, "server.py")
    assert documents.read(STARTER).data[0]["expect"] == {"isError": False, "text": {"regex": r"\S"}}


def test_a_write_that_tries_to_connect_gets_only_a_draft(adopt, lockstep):
    with socket.create_server(("127.0.0.1", 0)) as mail:
        answer = f"socket.socket().connect_ex({mail.getsockname()}) and 'Sent'"
        server(answer, setup="import socket; del TOOL['annotations']")
        assert "No case for about (a made-up call failed, or tried to connect" in adopt()
    assert not STARTER.exists()
    assert "# - tool: about" in Path("contract/draft-cases.yml").read_text()
    assert lockstep("check", "--only=contract,cases").code == 0


def test_what_the_server_finds_in_the_home_folder_reaches_no_case(adopt, tmp_path_factory, monkeypatch):
    home = tmp_path_factory.mktemp("home")
    (home / "notes").write_text("Dear diary")
    monkeypatch.setenv("MCP_LOCKSTEP_CACHE", str(cache_folder()))
    monkeypatch.setenv("HOME", str(home))
    server(
        "'Notes:\\n' + (open(NOTES).read() if os.path.exists(NOTES) else 'none')",
        setup="NOTES = os.path.expanduser('~/notes')",
    )
    adopt()
    assert documents.read(STARTER).data[0]["expect"] == {"text": {"contains": ["Notes:"]}}


def test_a_build_given_to_init_runs_on_both_sides(adopt, lockstep):
    server("'old'")
    Path(".gitignore").write_text("out.py\n")
    adopt("--build=cp server.py out.py", "--", *PYTHON, "out.py")
    server("'new'")
    assert lockstep("gate", "--cell=base", "--format=json").rules == ["result-changed"]


def test_the_summary_names_what_was_left_out(lockstep, tmp_path, in_tmp_path):
    server("'a'")
    assert lockstep("init", "--", *PYTHON, "server.py").code == 0
    assert "Left out: the comparison, since there is no base." in lockstep("gate", "--cell=base").out


def test_every_cell_of_a_node_project_gets_a_node_that_it_allows(lockstep, in_tmp_path):
    Path("lockstep.yml").write_text("node: ['20']\nservers: {main: {command: [node, a.js], runtime: node}}")
    assert {job["node"] for job in lockstep("gate", "--matrix", "--list").report["include"]} == {"20"}


def test_a_run_of_dependabot_is_told_why_it_has_no_secret(adopt, lockstep, monkeypatch):
    monkeypatch.setenv("NOTES_KEY", "open-sesame-4711")
    server("'a'", setup="assert os.environ['NOTES_KEY']")
    adopt("--env=NOTES_KEY=${NOTES_KEY}", "--", *PYTHON, "server.py")
    monkeypatch.setenv("NOTES_KEY", "")
    monkeypatch.setenv("GITHUB_ACTOR", "dependabot[bot]")
    run = lockstep("gate", "--cell=legacy")
    assert run.code == 3
    assert "NOTES_KEY has no value in this run. Dependabot" in run.err


@pytest.mark.lengthy
def test_a_go_server_that_stops_lower_casing_is_red(adopt, lockstep, tmp_path):
    if not shutil.which("go"):
        pytest.skip("go is not installed")
    source = Path(__file__).with_name("slugify.go").read_text()
    write(tmp_path, {"go.mod": "module slug\n\ngo 1.21\n", "main.go": source})
    adopt("--", "go", "run", ".")
    assert lockstep("gate", "--cell=base").code == 0
    Path("main.go").write_text(source.replace("strings.ToLower", "strings.TrimSpace"))
    assert lockstep("gate", "--cell=base", "--format=json").rules == ["result-changed"]
