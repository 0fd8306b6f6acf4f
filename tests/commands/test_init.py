import json
import shutil
import sys
from pathlib import Path

import pytest
from driver.library import KEY, SCRIPT, journal
from hypothesis import given, settings
from hypothesis import strategies as st
from repos import git

from mcp_lockstep import documents
from mcp_lockstep.adopt.project import with_build
from mcp_lockstep.adopt.settings import settings_for
from mcp_lockstep.adopt.workflow import source_for_ci, updated, with_record, workflow_for
from mcp_lockstep.cli import main
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.yaml12 import flow

FILES = [
    ".github/workflows/mcp-lockstep.yml",
    "contract/cases/starter.yml",
    "contract/tools.contract.json",
    "lockstep.yml",
]
COMMIT = "1a" * 20
PUBLIC_COPY = {"url": "https://git.test/b", "vcs_info": {"vcs": "git", "commit_id": COMMIT}}


@pytest.fixture
def repo(tmp_path, monkeypatch):
    root = tmp_path / "their repo"
    (root / ".git").mkdir(parents=True)
    shutil.copy(SCRIPT, root / "server.py")
    monkeypatch.chdir(root)
    monkeypatch.setattr("mcp_lockstep.adopt.workflow.installed_from", lambda: PUBLIC_COPY)
    monkeypatch.delenv("MCP_PROTOCOL_ERA", raising=False)
    return root


def init(*faults, options=()):
    return main(["init", *options, "--", sys.executable, "-S", str(Path("server.py").absolute()), *faults])


def files_in(root):
    found = (path for path in root.rglob("*") if path.is_file() and path.name != "server.py")
    return {path.relative_to(root).as_posix(): path.read_text(encoding="utf-8") for path in sorted(found)}


def yaml(text):
    return documents.parse(text.encode(), "file.yml").data


def step_named(name, job):
    [step] = [step for step in job["steps"] if step.get("name") == name]
    return step


def test_check_passes_straight_after_init_and_fails_on_a_renamed_argument(repo, capsys):
    assert init() == 0
    assert list(files_in(repo)) == FILES
    assert yaml(files_in(repo)["lockstep.yml"])["eras"] == ["legacy", "modern"]
    capsys.readouterr()
    assert main(["check", "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["findings"] == []
    (repo / "server.py").write_text(SCRIPT.read_text().replace('else "query"', 'else "words"'))
    assert main(["check"]) == 1
    assert "query" in capsys.readouterr().out


def test_a_tool_that_writes_gets_a_case_that_no_runner_lets_out_of_the_sandbox(repo, tmp_path):
    (tmp_path / "shelf").write_text("Emma\n")
    assert init(options=["--env", f"SHELF={tmp_path / 'shelf'}"]) == 0
    assert (tmp_path / "shelf").read_text() == "Emma\n"
    cases = {case["name"]: case for case in yaml(files_in(repo)["contract/cases/starter.yml"])}
    assert cases["add_book answers"]["tags"] == ["snapshot", "recorded"]
    assert cases["find_books answers"]["tags"] == ["smoke", "snapshot"]


def test_without_a_sandbox_no_tool_that_writes_is_called(repo, tmp_path, capsys):
    assert init(options=["--no-sandbox", "--env", f"JOURNAL={tmp_path / 'journal'}"]) == 0
    assert "add_book" not in {event.get("tool") for event in journal(tmp_path / "journal")}
    assert "# - tool: add_book" in files_in(repo)["contract/cases/starter.yml"]
    assert "No case for add_book (not called: " in capsys.readouterr().out


def test_a_call_that_shows_a_fault_does_not_become_a_case(repo):
    assert init("wrong-structure", options=["--no-sandbox"]) == 0
    assert "find_books answers" not in files_in(repo)["contract/cases/starter.yml"]


def test_nothing_is_overwritten(repo, capsys):
    (repo / "lockstep.yml").write_text("contract: api.json\nservers: {mine: {command: [mine]}}\n")
    (repo / "api.json").write_text("mine")
    (repo / "contract/cases").mkdir(parents=True)
    (repo / "contract/cases/mine.yml").write_text("tool: mine")
    before = files_in(repo)
    assert init(options=["--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)["written"] == [FILES[0]]
    assert before.items() < files_in(repo).items()


def test_nothing_is_written_if_the_server_does_not_answer(repo):
    assert main(["init", "--", sys.executable, "-S", "-c", "raise SystemExit('no config')"]) == 3
    assert files_in(repo) == {}


def test_nothing_is_left_if_a_file_cannot_be_written(repo):
    (repo / ".github").write_text("a file")
    assert init(options=["--no-sandbox"]) == 2
    assert list(files_in(repo)) == [".github"]


def test_init_needs_a_server(repo, capsys):
    assert main(["init"]) == 2
    assert "-- COMMAND" in capsys.readouterr().err


def test_no_secret_is_written_or_printed(repo, capsys):
    assert init(options=["--no-sandbox", "--env", f"SHELF_KEY={KEY}"]) == 0
    files = files_in(repo)
    assert KEY not in "".join([*files.values(), *capsys.readouterr()])
    assert yaml(files["lockstep.yml"])["servers"]["server"]["env"] == {"SHELF_KEY": "${SHELF_KEY}"}
    assert "SHELF_KEY: ${{ secrets.SHELF_KEY || vars.SHELF_KEY " in files[FILES[0]]


def test_a_secret_in_a_description_is_not_copied_into_the_contract(repo):
    assert init(options=["--env", "SHELF_KEY=Does what its name"]) == 1
    assert files_in(repo) == {}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["--api-key", "abc", "--port", "80"], ["--api-key", "${API_KEY}", "--port", "80"]),
        (["--token=" + KEY], ["--token=${TOKEN}"]),
        (
            ["--header", f"Authorization: Bearer {KEY}"],
            ["--header", "Authorization: Bearer ${AUTHORIZATION}"],
        ),
        ([f"postgres://app:{KEY}@db.test/x"], ["${SERVER_SECRET}"]),
        (["--auth", "none", "--key-file", "id.pem"], ["--auth", "none", "--key-file", "id.pem"]),
        (["/repo/mcp/dist/a.js", "--root=/repo", "/repo/mcp/b"], ["dist/a.js", "--root=..", "./b"]),
        (["/home/ann/notes", "{scratch}"], ["${HOME}/notes", "{scratch}"]),
    ],
)
def test_a_command_is_written_without_secrets_or_paths_of_this_machine(words, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    text = settings_for(
        [Server("s", ("serve", *words), Path("/repo/mcp"))], Path("/repo/mcp"), Path("/repo")
    ).text
    assert yaml(text)["servers"]["s"]["command"] == ["serve", *expected]


def test_a_secret_is_named_after_the_variable_that_holds_it(monkeypatch):
    monkeypatch.setenv("MY_SHELF", KEY)
    assert settings_for([Server("s", ("serve", "--token", KEY))], Path(), Path()).variables == ("MY_SHELF",)


@pytest.mark.parametrize(
    ("record", "source"),
    [
        (
            {"url": f"https://ann:{KEY}@git.test/a/b", "vcs_info": {"vcs": "git", "commit_id": COMMIT}},
            f"git+https://git.test/a/b@{COMMIT}",
        ),
        (
            {
                "url": "ssh://git@git.test/b",
                "vcs_info": {"vcs": "git", "commit_id": COMMIT},
                "subdirectory": "x",
            },
            None,
        ),
        (
            {"url": f"https://files.test/a.whl?sig={KEY}", "archive_info": {"hashes": {"sha256": "ab"}}},
            "https://files.test/a.whl#sha256=ab",
        ),
        ({"url": "file:///repo/vendor/a.whl", "archive_info": {}}, "./vendor/a.whl"),
        ({"url": "file:///downloads/a.whl", "archive_info": {}}, None),
        ({"url": "file:///src/a", "vcs_info": {"vcs": "git", "commit_id": COMMIT}}, None),
        ({"url": "file:///src/a", "dir_info": {"editable": True}}, None),
        ({}, None),
    ],
)
def test_ci_installs_from_where_this_copy_came_without_credentials(record, source):
    assert source_for_ci(record, Path("/repo")) == source


def test_a_server_in_a_folder_gets_a_workflow_in_the_root_that_builds_it_there(tmp_path):
    (tmp_path / "my server").mkdir()
    (tmp_path / "my server/package-lock.json").touch()
    workflow = workflow_for(
        tmp_path / "my server", tmp_path, [Server("s", ("node",))], ["GITHUB_PAT"], "./a.whl"
    )
    assert workflow.path == tmp_path / ".github/workflows/mcp-lockstep-my-server.yml"
    job = yaml(workflow.text)["jobs"]["check"]
    assert job["defaults"]["run"]["working-directory"] == "my server"
    assert step_named("Install the server", job)["run"].startswith("npm ci\n")
    assert (
        job["steps"][-1]["env"]["GITHUB_PAT"]
        == "${{ secrets.MCP_GITHUB_PAT || vars.MCP_GITHUB_PAT || env.GITHUB_PAT }}"
    )


@pytest.mark.parametrize(
    ("files", "install"),
    [
        (
            {"pnpm-workspace.yaml": "", "pnpm-lock.yaml": ""},
            "(cd ../.. && corepack enable && pnpm install --f",
        ),
        ({"package.json": '{"workspaces": []}', "package-lock.json": ""}, "(cd ../.. && npm ci)"),
        ({"package.json": "{}", "package-lock.json": ""}, "npm install"),
        ({"pnpm-workspace.yaml": "", "packages/mcp/package-lock.json": ""}, "npm ci"),
    ],
)
def test_a_member_of_a_workspace_is_installed_from_its_root(tmp_path, files, install):
    (tmp_path / "packages/mcp").mkdir(parents=True)
    for name, text in {"packages/mcp/package.json": "{}", **files}.items():
        (tmp_path / name).write_text(text)
    workflow = yaml(
        workflow_for(tmp_path / "packages/mcp", tmp_path, [Server("s", ("node",))], [], "./a.whl").text
    )
    lines = step_named("Install the server", workflow["jobs"]["check"])["run"].splitlines()
    assert lines[-2].startswith(install)
    assert ("npm install --global --force corepack" in lines[0]) == ("corepack" in install)


def test_the_workflow_compares_with_the_base_on_every_event(repo, tmp_path, lockstep):
    (repo / "lockstep.yml").write_text("servers: {mine: {command: [mine]}}")
    assert "base" in [each["cell"] for each in lockstep("gate", "--matrix", "--list").report["include"]]
    workflow = yaml(workflow_for(tmp_path, tmp_path, [Server("s", ("serve",))], [], "./a.whl").text)
    assert set(workflow["on"]) == {"pull_request", "merge_group", "push"}
    assert workflow["jobs"]["check"]["strategy"]["fail-fast"] is False


def test_the_workflow_requires_the_sandbox_and_fetches_submodules(tmp_path):
    (tmp_path / ".gitmodules").touch()
    job = yaml(workflow_for(tmp_path, tmp_path, [Server("s", ("serve",))], [], "./a.whl").text)["jobs"][
        "check"
    ]
    assert job["steps"][1]["with"] == {
        "fetch-depth": 0,
        "persist-credentials": False,
        "submodules": "recursive",
    }
    assert job["steps"][-2]["run"] == "sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0"
    assert "'required'" in job["steps"][-1]["env"]["MCP_LOCKSTEP_SANDBOX"]


def test_a_lock_that_git_ignores_is_not_installed_from(tmp_path):
    git(tmp_path, "init", "--quiet")
    for name, text in {"package.json": "{}", "package-lock.json": "", ".gitignore": "*-lock.json"}.items():
        (tmp_path / name).write_text(text)
    job = yaml(workflow_for(tmp_path, tmp_path, [Server("s", ("node",))], [], "./a.whl").text)["jobs"][
        "check"
    ]
    assert step_named("Install the server", job)["run"].startswith("npm install\n")


@pytest.mark.parametrize(
    ("url", "options", "file", "folder"),
    [("ssh://git@git.test/b", [], "a", "vendor"), ("https://git.test/b", ["--vendor"], "go.mod", ".vendor")],
)
def test_a_copy_that_ci_cannot_fetch_is_kept_as_a_wheel(
    repo, lockstep, monkeypatch, url, options, file, folder
):
    monkeypatch.setattr("mcp_lockstep.adopt.workflow.installed_from", lambda: PUBLIC_COPY | {"url": url})
    (repo / "lockstep.yml").write_text("servers: {mine: {command: [mine]}}")
    (repo / file).touch()
    assert f"Commit ./{folder}/mcp_lockstep-" in lockstep("init", *options).out
    [wheel] = repo.glob(f"{folder}/*")

    newer = repo.parent / "mcp_lockstep-9.0-0sabc-py3-none-any.whl"
    newer.touch()
    monkeypatch.setattr("mcp_lockstep.adopt.workflow.own_wheel", lambda: newer)
    assert lockstep("init").code == 0
    assert yaml((repo / FILES[0]).read_text())["env"] == {"MCP_LOCKSTEP_SOURCE": f"./{folder}/{newer.name}"}
    assert list(wheel.parent.iterdir()) == [wheel.with_name(newer.name)]


NPM = {"package.json": '{"scripts": {"build": "tsc"}}'}
GO = {"go.mod": "", "cmd/slug/main.go": "func main() {}", "cmd/other/main.go": "func main() {}"}
CARGO = {"Cargo.toml": '[package]\nname = "slug"'}
UV = {"pyproject.toml": '[project]\nname = "a"\nscripts = {slug = "a:main"}'}


@pytest.mark.parametrize(
    ("files", "command", "build", "started"),
    [
        (NPM, "node dist/index.js", "npm run build", None),
        (NPM, "npx -y books", (), None),
        ({"package.json": '{"scripts": {"compile": "tsc"}}'}, "node out/index.js", "npm run compile", None),
        ({"package.json": "{}", "index.js": ""}, "node index.js", (), None),
        (
            {"../package.json": '{"workspaces": ["mcp"], "scripts": {"build": "turbo"}}', **NPM},
            "npm start",
            "npm run build --prefix ..",
            None,
        ),
        ({**UV, "uv.lock": ""}, ".venv/bin/slug", "uv sync --frozen --inexact", None),
        (UV, "uv run slug", "uv sync --inexact", None),
        (UV, "slug", (), None),
        (GO, "bin/slug --stdio", "go build -o bin/slug ./cmd/slug", None),
        ({"go.mod": "", "main.go": "func main() {}"}, "./server", "go build -o server .", None),
        ({**GO, "run": "#!/bin/sh"}, "./run", (), None),
        (
            GO,
            "go run -tags x ./cmd/slug -v",
            "go build -o .lockstep/bin/server -tags x ./cmd/slug",
            ".lockstep/bin/server -v",
        ),
        (GO, "go run example.test/slug@v1", (), None),
        (CARGO, "target/release/slug", "cargo build --release --bin slug", None),
        (CARGO, "cargo run -q -- --stdio", "cargo build -q", "target/debug/slug --stdio"),
    ],
)
def test_the_build_of_a_project_is_found(tmp_path, files, command, build, started):
    for name, text in files.items():
        (tmp_path / "mcp" / name).resolve().parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "mcp" / name).resolve().write_text(text)
    server = with_build(Server("s", tuple(command.split()), tmp_path / "mcp"), tmp_path)
    assert (server.build, " ".join(server.command)) == (build, started or command)


class TestInitAgain:
    """It brings the workflow up to date, and keeps what the owner has changed."""

    EDITS = (
        ("[main, master]", "[develop]"),
        ("  merge_group:\n", ""),
        ("MCP_LOCKSTEP_SOURCE: ", "MCP_LOCKSTEP_SOURCE: ./vendor/mine.whl # Not "),
        ("      - name: Run the gate\n", "      - run: make fixtures\n      - name: Run the gate\n"),
    )

    @pytest.fixture
    def workflow(self, repo, lockstep):
        (repo / "lockstep.yml").write_text("servers: {mine: {command: [mine]}}")
        assert lockstep("init").code == 0
        return repo / FILES[0]

    def edit(self, workflow, line_end="\n"):
        text = workflow.read_text()
        for old, new in self.EDITS:
            assert old in text
            text = text.replace(old, new)
        workflow.write_bytes(text.replace("\n", line_end).encode())

    def assert_edited(self, workflow):
        data = yaml(workflow.read_text())
        assert data["on"] == {"pull_request": None, "push": {"branches": ["develop"]}}
        assert data["env"] == {"MCP_LOCKSTEP_SOURCE": "./vendor/mine.whl"}
        assert {"run": "make fixtures"} in data["jobs"]["check"]["steps"]
        return data["jobs"]["check"]["steps"]

    def test_with_nothing_new_it_changes_nothing(self, workflow, lockstep):
        before = workflow.read_bytes()
        assert lockstep("init", "--format=json").report["kept"] == [FILES[0]]
        assert workflow.read_bytes() == before

    @pytest.mark.parametrize("line_end", ["\n", "\r\n"])
    def test_a_new_secret_is_passed_on(self, repo, workflow, lockstep, line_end):
        self.edit(workflow, line_end)
        (repo / "lockstep.yml").write_text("servers: {mine: {command: [mine], env: {KEY: '${KEY}'}}}")
        assert lockstep("init", "--format=json").report["updated"] == [FILES[0]]
        assert self.assert_edited(workflow)[-1]["env"]["KEY"] == "${{ secrets.KEY || vars.KEY || env.KEY }}"
        assert (b"\r\n" in workflow.read_bytes()) == (line_end == "\r\n")
        assert lockstep("init", "--format=json").report["updated"] == []

    def test_a_secret_that_the_owner_passes_on_is_not_doubled(self, repo, workflow, lockstep):
        cell = "          CELL: ${{ matrix.cell }}\n"
        workflow.write_text(
            workflow.read_text().replace(cell, f"          KEY: ${{{{ secrets.OTHER }}}}\n{cell}")
        )
        (repo / "lockstep.yml").write_text("servers: {mine: {command: [mine, '${KEY}', '${MORE}']}}")
        assert lockstep("init").code == 0
        env = yaml(workflow.read_text())["jobs"]["check"]["steps"][-1]["env"]
        assert (env["KEY"], "secrets.MORE" in env["MORE"]) == ("${{ secrets.OTHER }}", True)

    def test_the_workflow_of_an_earlier_release_gains_the_sandbox(self, workflow, lockstep, monkeypatch):
        monkeypatch.setattr("mcp_lockstep.adopt.workflow.installed_from", dict)
        workflow.write_text(Path(__file__).with_name("earlier-workflow.yml").read_text())
        self.edit(workflow)
        assert lockstep("init").code == 0
        steps = self.assert_edited(workflow)
        assert "sysctl" in steps[-2]["run"]
        assert "MCP_LOCKSTEP_SANDBOX" in steps[-1]["env"]

    def test_where_both_have_changed_a_line_the_edit_stays_and_is_named(self):
        update = updated(with_record("a: 1\nb: 1\nc: 1\n").replace("a: 1", "a: 5"), "a: 2\nb: 1\nc: 2\n")
        assert (yaml(update.text), update.unapplied) == ({"a": 5, "b": 1, "c": 2}, ("a: 2",))

    def test_a_workflow_of_another_kind_is_left_alone(self, workflow, lockstep):
        workflow.write_text("name: mine\n")
        assert "cannot be brought up to date" in lockstep("init").out
        assert workflow.read_text() == "name: mine\n"


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(
    st.recursive(
        st.none()
        | st.booleans()
        | st.integers()
        | st.floats(allow_nan=False, allow_infinity=False)
        | st.text()
        | st.sampled_from(["no", "3.10", "1e3", "0o7", "<<", "~", "2026-01-01", "a\n", "\u2028", "\x85"]),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=8,
    )
)
def test_any_value_is_written_as_yaml_that_reads_back_the_same(value):
    assert yaml(f"key: {flow(value)}") == {"key": value}
