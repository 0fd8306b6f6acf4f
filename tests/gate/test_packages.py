"""What fails only once a server is installed from its package, with its run-time dependencies alone."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from compare.test_base_tree import SERVE, write
from repos import commit, edited, git, replace, run

from mcp_lockstep import documents
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.gate.packages import as_installed
from mcp_lockstep.toolchain import installs
from mcp_lockstep.toolchain.runtimes import NODE, find
from mcp_lockstep.toolchain.toolbox import cache_folder, digest

PYTHON_VERSION = "{}.{}".format(*sys.version_info)
NODE_VERSION = "22.19.0"
PYPROJECT = """\
[project]
name = "notes"
version = "1.0"
description = "Notes"
dependencies = []
scripts = {notes = "notes:main"}

[dependency-groups]
dev = ["iniconfig==2.0.0"]

[build-system]
requires = ["flit-core"]
build-backend = "flit_core.buildapi"
"""
PYTHON_SERVER = f"""{SERVE}
def about():
    return "Notes"

def main():
    serve(about)
"""
PACKAGE = {
    "name": "notes",
    "version": "1.0.0",
    "type": "module",
    "bin": "server.js",
    "files": ["server.js"],
    "devDependencies": {"ms": "2.1.2"},
}
NODE_SERVER = """\
#!/usr/bin/env node
import fs from "node:fs";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const about = async () => "Notes";
const serverInfo = { name: "notes", version: "1" };
const tool = { name: "about", description: "About.", inputSchema: { type: "object" } };
const error = { code: -32601, message: "No such method" };
const results = {
  initialize: () => ({ protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo }),
  "tools/list": () => ({ tools: [tool] }),
  "tools/call": () => about().then(
    (text) => ({ content: [{ type: "text", text }] }),
    ({ message }) => ({ content: [{ type: "text", text: message }], isError: true }),
  ),
};
if (fileURLToPath(import.meta.url) === fs.realpathSync(process.argv[1])) {
  for await (const line of createInterface({ input: process.stdin })) {
    const { id, method } = JSON.parse(line);
    const reply = results[method] ? { result: await results[method]() } : { error };
    if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...reply }));
  }
}
"""


@pytest.fixture
def repo(tmp_path, monkeypatch):
    folder = tmp_path / "their repo"
    folder.mkdir()
    monkeypatch.chdir(folder)
    yield folder
    for manifest in ("pyproject.toml", "package.json"):
        shutil.rmtree(kept_folder(folder / manifest), ignore_errors=True)


def kept_folder(manifest):
    return cache_folder() / "installed" / digest(str(manifest.resolve()))


@pytest.fixture
def gate(lockstep):
    def run_cell(cell="installed"):
        installs.python_environment.cache_clear()
        return lockstep("gate", f"--cell={cell}", "--format=json")

    return run_cell


@pytest.fixture
def adopt(repo, lockstep):
    """Writes the files, runs `init`, and deletes its cases: these faults must show with none."""

    def run_init(files, *command):
        write(repo, files | {".gitignore": "node_modules\n__pycache__\n"})
        git(repo, "init", "--quiet", "--initial-branch=main")
        outcome = lockstep("init", "--", *command)
        assert outcome.code == 0, outcome
        shutil.rmtree(repo / "contract/cases")
        settings = documents.read(repo / "lockstep.yml").data
        versions = {"python": [PYTHON_VERSION], "node": [NODE_VERSION]}
        write(repo, {"lockstep.yml": json.dumps(settings | versions)})
        commit(repo)

    return run_init


@pytest.fixture
def python_repo(repo, adopt):
    files = {"pyproject.toml": PYPROJECT, "notes/__init__.py": PYTHON_SERVER}
    adopt(files | {"notes/__main__.py": "from notes import main\nmain()\n"}, sys.executable, "-m", "notes")
    return repo


@pytest.fixture
def node_repo(repo, adopt, monkeypatch):
    monkeypatch.setenv("PATH", path := installs.lead_path(find(NODE, NODE_VERSION).parent))
    write(repo, {"package.json": json.dumps(PACKAGE)})
    installs.npm("install", "--prefer-offline", cwd=repo, path=path)
    adopt({"server.js": NODE_SERVER}, "node", "server.js")
    return repo


def steps(outcome):
    """Which of the slow steps a run took."""
    return [step for step in ("Building the package", "Installing the run-time") if step in outcome.err]


def files_of(repo):
    files = (file for file in repo.rglob("*") if ".lockstep" not in file.parts)
    return {file: file.read_bytes() for file in files if file.is_file()}


@pytest.mark.slow
def test_a_python_handler_may_import_only_run_time_dependencies(python_repo, gate):
    before = files_of(python_repo)
    assert gate().code == 0
    assert files_of(python_repo) == before
    again = gate()
    assert (again.code, steps(again)) == (0, [])

    replace(python_repo / "notes/__init__.py", 'return "Notes"', 'import iniconfig; return "Notes"')
    broken = gate()
    assert (broken.code, broken.rules, steps(broken)) == (1, ["package-broken"], ["Building the package"])
    assert "the tool about does not find iniconfig: list it among the run-time dependencies" in broken.message

    with edited(python_repo / "pyproject.toml", "dependencies = []", 'dependencies = ["iniconfig>=2"]'):
        assert gate().code == 0
    assert gate().rules == ["package-broken"]


@pytest.mark.slow
def test_only_the_weekly_cell_takes_the_newest_dependencies(python_repo, gate):
    replace(python_repo / "pyproject.toml", "dependencies = []", 'dependencies = ["iniconfig>=2"]')
    pinned = "import importlib.metadata as m; assert m.version('iniconfig') == '2.0.0'; serve(about)"
    replace(python_repo / "notes/__init__.py", "serve(about)", pinned)
    assert gate().code == 0
    [finding] = gate("fresh").findings
    assert finding["message"] == "the start fails only once the package is installed"
    assert "AssertionError" in finding["evidence"]

    workflow = documents.read(python_repo / ".github/workflows/mcp-lockstep-fresh.yml").data
    assert workflow["on"]["schedule"]
    assert "gate --cell fresh" in workflow["jobs"]["fresh"]["steps"][-1]["run"]
    assert run("actionlint", cwd=python_repo) == ""
    assert "No findings" in run("zizmor", "--offline", "--persona=pedantic", ".github", cwd=python_repo)


@pytest.mark.slow
def test_a_fault_that_the_checkout_has_too_is_left_to_the_other_cells(python_repo, gate):
    replace(python_repo / "notes/__init__.py", 'return "Notes"', "import absent")
    assert gate().findings == []
    replace(python_repo / "notes/__init__.py", "serve(about)", "raise SystemExit(1)")
    assert "the server does not start in its checkout either" in gate().out


@pytest.mark.slow
def test_an_adopted_project_is_judged_by_its_wheel_and_not_its_source_archive(python_repo, gate):
    write(python_repo, {"pyproject.toml": f'{PYPROJECT}[tool.flit.sdist]\nexclude = ["notes"]\n'})
    assert gate().code == 0


@pytest.mark.slow
def test_a_build_that_failed_is_made_again_when_its_edit_is_undone(node_repo, gate):
    assert gate().code == 0
    with edited(node_repo / "package.json", '"name"', '"scripts": {"prepack": "exit 1"}, "name"'):
        assert gate().rules == ["package-broken"]
    assert gate().code == 0


@pytest.mark.slow
def test_a_damaged_environment_is_installed_again(python_repo, gate):
    assert gate().code == 0
    [module] = kept_folder(python_repo / "pyproject.toml").glob("environment/**/notes/__init__.py")
    module.unlink()
    repaired = gate()
    assert (repaired.code, steps(repaired)) == (0, ["Building the package", "Installing the run-time"])


@pytest.mark.slow
def test_a_node_handler_may_import_only_run_time_dependencies(node_repo, gate):
    replace(node_repo / "server.js", '=> "Notes"', '=> (await import("ms")).default(1000)')
    with edited(node_repo / "package.json", "devDependencies", "dependencies"):
        assert gate().code == 0
    broken = gate()
    assert (broken.code, broken.rules) == (1, ["package-broken"])
    assert "the tool about does not find ms: list it among the run-time dependencies" in broken.message


@pytest.mark.slow
def test_a_main_guard_must_hold_through_the_bin_link(node_repo, gate):
    before = files_of(node_repo)
    assert gate().code == 0
    assert files_of(node_repo) == before

    replace(node_repo / "server.js", "fs.realpathSync(process.argv[1])", "process.argv[1]")
    broken = gate()
    assert (broken.code, broken.rules, steps(broken)) == (1, ["package-broken"], ["Building the package"])
    assert "a main guard must compare import.meta.url with the realpath" in broken.message

    replace(node_repo / "server.js", "#!/usr/bin/env node\n", "")
    assert "server.js has no shebang" in gate().message


@pytest.mark.parametrize(
    ("manifest", "text", "is_package"),
    [
        ("package.json", json.dumps(PACKAGE), True),
        ("package.json", json.dumps(PACKAGE | {"private": True}), False),
        ("package.json", json.dumps({"name": "notes"}), False),
        ("pyproject.toml", PYPROJECT, True),
        ("pyproject.toml", PYPROJECT.partition("[build-system]")[0], False),
        ("pyproject.toml", PYPROJECT.replace("scripts", "urls"), False),
        ("requirements.txt", "", False),
    ],
)
def test_only_a_package_with_a_command_has_the_cell(repo, lockstep, manifest, text, is_package):
    server = {"command": ["notes"], "runtime": "node" if manifest == "package.json" else "python"}
    write(repo, {manifest: text, "lockstep.yml": json.dumps({"servers": {"main": server}})})
    cells = [job["cell"] for job in lockstep("gate", "--list").report["include"]]
    assert ("installed" in cells, "fresh" in cells) == (is_package, False)


def test_a_command_that_may_be_something_else_is_not_started(repo, gate):
    server = {"command": ["node", "server.js"], "runtime": "node"}
    manifest = PACKAGE | {"bin": {"wipe-notes": "wipe.js"}}
    write(
        repo, {"package.json": json.dumps(manifest), "lockstep.yml": json.dumps({"servers": {"a": server}})}
    )
    outcome = gate()
    assert (outcome.code, steps(outcome)) == (0, [])
    assert "none of its commands is plainly the server" in outcome.out


@pytest.mark.parametrize(
    ("stdio", "http", "installed"),
    [
        ("node src/main.ts", None, ("notes", None)),
        ("uv run python -m notes --db x.db", None, ("notes --db x.db", None)),
        ("npm start -- --db x.db", None, ("notes --db x.db", None)),
        ("node src/main.ts", "", ("notes", "")),
        ("node src/main.ts", "node src/main.ts --http", ("notes", "notes --http")),
        ("node src/main.ts", "node src/http.ts", ("notes", None)),
        ("", "node --no-warnings src/main.ts --port {port}", ("", "notes --port {port}")),
        ("", "uvicorn notes:app", ("", "uvicorn notes:app")),
    ],
)
def test_the_packages_command_replaces_the_checkouts(stdio, http, installed):
    endpoint = None if http is None else Http(command=tuple(http.split()))
    server = as_installed(Server("main", tuple(stdio.split()), Path(), http=endpoint), "notes", ["notes"])
    assert (" ".join(server.command), server.http and " ".join(server.http.command)) == installed
