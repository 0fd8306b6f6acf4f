"""The server at the base runs the base's code, and sees all else as the branch does."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from outcomes import variant
from repos import ROOT, commit, git

from mcp_lockstep.checks.contract.base_commit import find_base
from mcp_lockstep.compare.since_base import base_tree, untouched_servers
from mcp_lockstep.config import load_config
from mcp_lockstep.errors import InputError
from mcp_lockstep.toolchain.installs import (
    PYTHON_VARIABLE,
    RUN_VARIABLE,
    built,
    copied_node_packages,
    copy_install,
    node_path,
    reusing_builds,
)
from mcp_lockstep.toolchain.newest_release import with_edits
from mcp_lockstep.toolchain.toolbox import digest

SERVE = Path(__file__).with_name("one_tool_server.py").read_text()
PYTHON = [sys.executable, "-S"]


def answering(expression):
    return f"{SERVE}\nimport os, pathlib, subprocess\nserve(lambda: {expression})\n"


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def repo(tmp_path, monkeypatch):
    folder = tmp_path / "their repo"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def start(repo):
    """Commits the files and a lockstep.yml with that server, and starts a branch."""

    def run(files, **server):
        settings = {"eras": ["legacy"], "servers": {"main": {"command": [*PYTHON, "server.py"], **server}}}
        write(repo, {"README.md": "Old", "lockstep.yml": json.dumps(settings), **files})
        commit(repo)
        git(repo, "switch", "--quiet", "--create", "work")

    return run


@pytest.fixture
def compare(lockstep):
    return lambda: lockstep("compare", "--base=main", "--calls=5", "--fail-on=review", "--format=json")


@pytest.mark.parametrize("build", ["mkdir -p dist && cp source.py dist/server.py", [*PYTHON, "build.py"]])
def test_each_side_is_built_from_its_own_source(repo, start, compare, build):
    script = "import os, shutil; os.makedirs('dist', 0o777, True); shutil.copy('source.py', 'dist/server.py')"
    files = {".gitignore": "dist/\n", "source.py": answering("'old'"), "build.py": script}
    start(files, command=[*PYTHON, "dist/server.py"], build=build)
    assert compare().code == 0
    write(repo, {"source.py": answering("'new'")})
    assert compare().rules == ["result-changed"]


def test_an_ignored_program_without_a_build_is_named_and_not_copied(start, compare):
    start({".gitignore": "dist/\n", "dist/server.py": answering("'a'")}, command=[*PYTHON, "dist/server.py"])
    run = compare()
    assert run.code == 2
    assert "git ignores dist/server.py" in run.err
    assert "build:" in run.err


def test_a_build_that_the_branch_declares_also_builds_an_older_base(repo, start, compare):
    start({".gitignore": "out.py\n", "source.py": answering("'a'")}, command=[*PYTHON, "out.py"])
    settings = json.loads((repo / "lockstep.yml").read_text())
    settings["servers"]["main"]["build"] = "cp source.py out.py"
    write(repo, {"lockstep.yml": json.dumps(settings)})
    assert compare().findings == []


def test_the_cells_of_one_run_share_one_build_and_the_next_run_builds_again(repo, start):
    start({".gitignore": "count\n"}, build="echo x >> count")
    program = (
        "from pathlib import Path; from mcp_lockstep.config import load_config\n"
        "from mcp_lockstep.toolchain.installs import built\n"
        "config = load_config(Path('lockstep.yml')); built(config.servers['main'], config)"
    )

    def cell(run):
        env = {**os.environ, RUN_VARIABLE: run, "PYTHONPATH": str(ROOT)}
        subprocess.run([sys.executable, "-c", program], env=env, check=True, timeout=120)

    with ThreadPoolExecutor() as pool:
        list(pool.map(cell, ["first"] * 3))
    assert (repo / "count").read_text() == "x\n"
    cell("second")
    assert (repo / "count").read_text() == "x\nx\n"


def test_a_follow_up_reuses_the_last_build_until_a_source_changes(repo, start, monkeypatch):
    start({".gitignore": "count\n"}, build="echo x >> count")
    config = load_config(repo / "lockstep.yml")
    built(config.servers["main"], config)
    monkeypatch.setenv(RUN_VARIABLE, "another")
    with reusing_builds():
        write(repo, {"contract/approvals/new.json": "{}"})
        built(config.servers["main"], config)
        assert (repo / "count").read_text() == "x\n"
        write(repo, {"source.py": ""})
        built(config.servers["main"], config)
    assert (repo / "count").read_text() == "x\nx\n"


def test_a_build_that_fails_on_the_branch_shows_its_output(start, lockstep):
    start({}, build="echo no compiler; exit 1")
    run = lockstep("check")
    assert run.code == 3
    assert "no compiler" in run.err


@pytest.mark.parametrize("committed", [False, True])
def test_a_readme_edit_is_green_on_a_server_that_reports_its_surroundings(repo, start, compare, committed):
    asked = "git rev-parse HEAD; git describe --tags --dirty; git branch --show-current; git log -1"
    answer = (
        f"subprocess.getoutput({asked!r}) + open('.env').read() + open('data/words.txt').read()"
        " + open('fixtures/a').read() + pathlib.Path.cwd().name"
    )
    files = {".gitignore": ".env\ndata/\n", ".env": "REGION=north", "data/words.txt": "one"}
    files |= {".gitattributes": "fixtures export-ignore\n", "fixtures/a": "a", "server.py": answering(answer)}
    start(files)
    git(repo, "tag", "v1.0.0")
    write(repo, {"README.md": "New"})
    if committed:
        commit(repo, "Reword")
    before = git(repo, "status", "--porcelain", "--ignored"), git(repo, "for-each-ref")
    run = compare()
    assert (run.code, run.findings) == (0, [])
    after = git(repo, "status", "--porcelain", "--ignored", "--", ":!.lockstep"), git(repo, "for-each-ref")
    assert after == before


def test_a_submodule_is_at_the_commit_that_the_base_had(repo, tmp_path, start, compare):
    write(tmp_path / "library", {"word": "old"})
    commit(tmp_path / "library")
    git(repo, "init", "--quiet", "--initial-branch=main")
    git(repo, "-c", "protocol.file.allow=always", "submodule", "add", tmp_path / "library", "vendor/library")
    start({"server.py": answering("open('vendor/library/word').read()")})
    assert compare().code == 0
    write(repo, {"vendor/library/word": "new"})
    commit(repo / "vendor/library")
    assert compare().rules == ["result-changed"]


@pytest.fixture
def environment(repo):
    """The site-packages of the repo's own .venv."""
    venv.create(repo / ".venv", symlinks=True)
    return Path(sysconfig.get_path("purelib", vars={"base": repo / ".venv", "platbase": repo / ".venv"}))


def record_install(repo, environment, *, editable):
    origin = {"url": repo.as_uri(), "dir_info": {"editable": editable}}
    files = {"METADATA": "Name: notes\nVersion: 1\n", "direct_url.json": json.dumps(origin)}
    files |= {"top_level.txt": "notes\n", "entry_points.txt": "[console_scripts]\nnotes = notes.main:run\n"}
    write(environment / "notes-1.dist-info", files)


FINDER = """\
import importlib.machinery, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.machinery.PathFinder.find_spec(name, [{source!r}]) if name == "notes" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.parametrize("hook", ["path", "finder"])
def test_an_editable_install_runs_the_code_of_the_base(repo, start, compare, environment, hook):
    source = str(repo / "src")
    write(environment, {"notes.pth": source if hook == "path" else "import _notes_finder"})
    write(environment, {"_notes_finder.py": FINDER.format(source=source)})
    record_install(repo, environment, editable=True)
    files = {
        ".gitignore": ".venv\n*.pyc\n",
        "src/notes/__init__.py": "",
        "src/notes/main.py": answering("'old'"),
    }
    start(files, command=[".venv/bin/python", "-m", "notes.main"])
    assert compare().findings == []
    write(repo, {"src/notes/main.py": answering("'newer'")})
    assert compare().rules == ["result-changed"]


def test_the_base_gets_the_dependency_that_it_asks_for(repo, start, compare, environment):
    with zipfile.ZipFile(repo / "greeting-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greeting.py", "TEXT = 'hello'")
        wheel.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        wheel.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr("greeting-1.dist-info/RECORD", "")
    python = ".venv/bin/python"
    write(environment, {"greeting.py": "TEXT = 'bye'"})
    files = {"server.py": answering("__import__('greeting').TEXT"), ".gitignore": ".venv\n"}
    start({**files, "requirements.txt": "./greeting-1-py3-none-any.whl\n"}, command=[python, "server.py"])
    write(repo, {"requirements.txt": "./greeting-1-py3-none-any.whl  # Says hello.\n"})
    assert compare().code == 0
    write(repo, {"requirements.txt": "greeting==2\n"})
    assert compare().rules == ["result-changed"]


def test_a_copy_that_was_installed_from_the_repo_is_an_error(repo, start, compare, environment):
    write(environment, {"notes/__init__.py": answering("'a'")})
    record_install(repo, environment, editable=False)
    start({".gitignore": ".venv\n", "server.py": "import notes"}, command=[".venv/bin/python", "server.py"])
    run = compare()
    assert (run.code, run.rules) == (1, ["same-files"])


def test_a_program_outside_the_repo_is_an_error_and_the_base_is_not_built(tmp_path, start, compare):
    write(tmp_path, {"installed.py": answering("'a'")})
    start({}, command=[*PYTHON, str(tmp_path / "installed.py")], build=f"echo x >> '{tmp_path}/builds'")
    run = compare()
    assert (run.code, run.rules) == (1, ["same-files"])
    assert "installed.py" in run.message
    assert (tmp_path / "builds").read_text() == "x\n"


def test_an_absolute_path_into_the_repo_leads_into_the_base(repo, start, compare):
    files = {"server.py": answering("open(os.environ['WORD']).read()"), "word": "old"}
    start(files, command=[*PYTHON, str(repo / "server.py")], env={"WORD": str(repo / "word")})
    write(repo, {"word": "new"})
    assert compare().rules == ["result-changed"]


def test_the_base_gets_its_own_copy_of_node_modules(repo, start, compare):
    files = {".gitignore": "node_modules\n", "package.json": "{}", "packages/own/word": "old"}
    start({**files, "server.py": answering("open('node_modules/own/word').read()")})
    (repo / "node_modules").mkdir()
    (repo / "node_modules/own").symlink_to(repo / "packages/own")
    assert compare().findings == []
    write(repo, {"packages/own/word": "new"})
    assert compare().rules == ["result-changed"]


@pytest.mark.parametrize("server", [{}, {"install": "npm"}], ids=["the user's install", "the gate's install"])
def test_a_node_package_that_is_installed_as_a_copy_is_the_one_of_each_side(repo, start, compare, server):
    files = {
        ".gitignore": "node_modules\npackage-lock.json\n",
        ".npmrc": "install-links=true",
        "package.json": '{"dependencies": {"own": "file:own"}}',
        "own/package.json": '{"name": "own", "version": "1.0.0"}',
        "own/word": "old",
    }
    start({**files, "server.py": answering("open('node_modules/own/word').read()")}, **server)

    def install():
        shutil.rmtree(repo / "node_modules", ignore_errors=True)
        subprocess.run(["npm", "install", "--no-audit"], check=True, capture_output=True)

    install()
    assert compare().findings == []
    write(repo, {"own/word": "new"})
    node_path.cache_clear()
    if not server:
        assert "node_modules/own/word, which was installed before the last edit of own/" in compare().message
        install()
    assert compare().rules == ["result-changed"]


def listing(expression, default):
    path = {"type": "string", "default": default} if default else {"type": "string"}
    schema = {"type": "object", "properties": {"path": path}, "required": [] if default else ["path"]}
    return f"""{SERVE}
import os
TOOL["inputSchema"] = {schema}

def names(path):
    return sorted(os.listdir(path or ".")) if isinstance(path, str) and os.path.isdir(path or ".") else []

serve(lambda: " ".join({expression}))
"""


@pytest.mark.parametrize("default", [None, "."])
def test_a_tool_that_lists_the_checkout_is_compared_on_other_folders(repo, start, lockstep, default):
    names = "names(ARGUMENTS.pop('path', '.'))"
    start({"server.py": listing(names, default)})
    write(repo, {"NEWS.md": "A file that only the branch has"})
    run = lockstep("compare", "--base=main", "--calls=150")
    assert run.code == 0, run.out
    assert "the server's own checkout were not compared, in about" in run.out
    write(repo, {"server.py": listing(f"{names}[::-1]", default)})
    run = lockstep("compare", "--base=main", "--calls=150", "--format=json")
    assert run.rules
    assert all("{scratch}" in finding["evidence"] for finding in run.findings)


def test_a_checkout_that_the_server_names_is_not_compared(repo, start, lockstep):
    shown = "names(ARGUMENTS['path']) if str(ARGUMENTS.get('path'))[:1] == '/' else []"
    answer = f"[json.dumps(dict(shown={shown}, path='/' + os.getcwd().split('/')[1]))]"
    start({"server.py": listing(answer, None)}, env={"STORE": "{scratch}"})
    write(repo, {"NEWS.md": "A file that only the branch has"})
    run = lockstep("compare", "--base=main", "--calls=150")
    assert run.code == 0, run.out
    assert "the server's own checkout were not compared, in about" in run.out


def test_a_call_on_the_checkout_that_now_fails_is_found(repo, start, lockstep):
    start({"server.py": listing("names(ARGUMENTS.pop('path', '.'))", ".")})
    write(repo, {"server.py": listing("names(ARGUMENTS.pop('path'))", ".")})
    assert lockstep("compare", "--base=main", "--calls=150", "--format=json").rules == ["call-now-unanswered"]


def test_a_new_tool_that_is_listed_late_is_called(repo, start, lockstep):
    start({"server.py": answering("'a'")})
    late = """
at_once, asked = result_of, []

def result_of(method, *rest):
    asked.append(method)
    if method == "tools/list" and asked.count(method) > 1:
        return {"tools": [TOOL, {**TOOL, "name": "later"}]}
    return at_once(method, *rest)

serve(lambda: 'a')
"""
    write(repo, {"server.py": SERVE + late})
    tools = [{"name": name, "inputSchema": {"type": "object"}} for name in ("about", "later")]
    write(repo, {"contract/tools.contract.json": json.dumps({"tools": tools})})
    assert "which added it: later" in lockstep("compare", "--base=main", "--calls=5").out


def test_copies_are_found_behind_links_and_in_workspaces(repo):
    """The layout is pnpm's: `inner` is needed by `outer`, which is a link to its source."""
    manifests = {
        ".": {"workspaces": ["*"], "dependencies": {"outer": "workspace:*", "absent": "file:outer"}},
        "outer": {"name": "outer", "dependencies": {"inner": "workspace:^", "outer": "./"}},
        "inner": {"name": "inner", "dependencies": ["not", "a", "mapping"]},
        "node_modules/.pnpm/inner": {},
    }
    write(repo, {f"{name}/package.json": json.dumps(settings) for name, settings in manifests.items()})
    (repo / "node_modules/outer").symlink_to("../outer")
    (repo / "node_modules/inner").symlink_to(".pnpm/inner")
    assert copied_node_packages(repo) == {repo / "node_modules/.pnpm/inner": repo / "inner"}


@pytest.mark.parametrize("server", [{}, {"build": [*PYTHON, "-m", "py_compile", "server.py"]}])
def test_a_base_that_does_not_start_or_build_is_a_finding(repo, start, compare, server):
    start({"server.py": "def ("}, **server)
    write(repo, {"server.py": answering("'a'")})
    run = compare()
    assert (run.code, run.rules) == (1, ["base-unusable"])
    assert "SyntaxError" in run.findings[0]["evidence"]


def test_the_base_is_not_blamed_if_the_branch_does_not_start_either(start, compare):
    start({"server.py": "def ("})
    assert compare().code == 3


def test_a_server_that_is_as_new_as_lockstep_yml_has_no_base(repo, compare):
    write(repo, {"README.md": "Old"})
    commit(repo)
    settings = {"servers": {"main": {"command": [*PYTHON, "server.py"]}}}
    write(repo, {"lockstep.yml": json.dumps(settings), "server.py": answering("'a'")})
    assert compare().findings == []


def test_a_file_that_cannot_be_written_at_the_base_is_one_message(repo, start):
    start({})
    blob = git(repo, "hash-object", "-w", "README.md").strip()
    git(repo, "update-index", "--add", "--cacheinfo", f"100644,{blob},{'n' * 300}")
    git(repo, "commit", "--quiet", "--no-gpg-sign", "--message", "Add a name that no folder can hold")
    with pytest.raises(InputError, match="cannot be written to"), base_tree(find_base(repo, "HEAD")):
        pass


def test_a_base_gets_the_same_folder_each_time_but_never_one_in_use(repo, start):
    start({})
    base = find_base(repo, "main")
    with base_tree(base) as first, base_tree(base) as beside:
        assert first.folder != beside.folder
        (first.folder / "left").touch()
    with base_tree(base) as later:
        assert (later.folder, (later.folder / "left").exists()) == (first.folder, False)


def test_a_git_hook_keeps_its_index(repo, start, monkeypatch):
    start({})
    write(repo, {"README.md": "New"})
    git(repo, "add", "README.md")
    monkeypatch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
    monkeypatch.setenv("GIT_DIR", str(repo / ".git"))
    with base_tree(find_base(repo, "main")) as tree:
        assert (tree.folder / "README.md").read_text() == "Old"
    assert git(repo, "status", "--porcelain") == "M  README.md\n"


@pytest.mark.parametrize(
    ("command", "files", "untouched"),
    [
        (["npx", "-y", "books@1.0"], {"README.md": "New"}, {"main"}),
        (["npx", "-y", "books@1.0"], {"lockstep.yml": "servers: {main: {command: [npx, books@2]}}"}, set()),
        (["npx", "books"], {"package.json": '{"name": "books"}'}, set()),
        (["docker", "run", "-i", "books"], {"Dockerfile": ""}, set()),
    ],
)
def test_a_published_server_changes_only_with_its_entry(repo, start, command, files, untouched):
    start({}, command=command)
    write(repo, files)
    assert untouched_servers(find_base(repo, "main"), load_config(repo / "lockstep.yml")) == untouched


def npm_project(repo, start, **manifest):
    """A project whose installed library says "installed", as no real install would leave it."""
    settings = {"name": "notes", "version": "1.0.0", **manifest}
    files = {".gitignore": "node_modules\n", "package.json": json.dumps(settings), "server.js": ""}
    start(files, command=["node", "server.js"], install="npm")
    write(repo, {"node_modules/.package-lock.json": "{}", "node_modules/library/word": "installed"})


def given_to_base(repo, *, may_link=True):
    """Yields the base's server, after it has been offered the working tree's install."""
    config = load_config(repo / "lockstep.yml")
    with base_tree(find_base(repo, "main")) as tree:
        then = load_config(tree.folder / "lockstep.yml")
        copy_install(config.servers["main"], config, then.servers["main"], then, may_link=may_link)
        yield then.servers["main"]


@pytest.mark.parametrize("may_link", [True, False])
def test_the_base_gets_the_packages_that_it_would_install(repo, start, may_link):
    npm_project(repo, start)
    for old in given_to_base(repo, may_link=may_link):
        word = old.cwd / "node_modules/library/word"
        assert word.read_text() == "installed"
        assert word.samefile(repo / "node_modules/library/word") == may_link


@pytest.mark.parametrize(
    ("manifest", "edits"),
    [
        ({}, {"package.json": "{}"}),
        ({}, {"package-lock.json": "{}"}),
        ({}, {"npm-shrinkwrap.json": "{}"}),
        ({}, {".npmrc": "omit=optional"}),
        ({}, {"node_modules/.package-lock.json": '{"packages": {"a": {"hasInstallScript": true}}}'}),
        ({}, {"node_modules/.package-lock.json": '{"packages": {"a": {"link": true}}}'}),
        ({}, {"node_modules/.package-lock.json": '{"packages": {"a": {"resolved": "file:a.tgz"}}}'}),
        ({"scripts": {"postinstall": "patch-package"}}, {}),
        ({"scripts": {"prepare": "tsc"}}, {}),
        ({"workspaces": ["own"]}, {"own/package.json": "{}"}),
    ],
)
def test_packages_that_may_differ_at_the_base_are_not_copied(repo, start, manifest, edits):
    npm_project(repo, start, **manifest)
    write(repo, edits)
    if ".npmrc" in edits:  # An untracked one would be given to the base too.
        git(repo, "add", ".npmrc")
    assert [(old.cwd / "node_modules").exists() for old in given_to_base(repo)] == [False]


PYPROJECT = """
[project]
name = "notes"
version = "1"
scripts = {notes = "notes:main"}
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"
"""


def uv_project(repo, start, monkeypatch, command, pyproject=PYPROJECT, **files):
    monkeypatch.setenv(PYTHON_VARIABLE, "{}.{}".format(*sys.version_info))
    source = {"src/notes/__init__.py": answering("'old'"), "src/notes/__main__.py": "", **files}
    start({".gitignore": "*.pyc\n", "pyproject.toml": pyproject, **source}, command=command, install="uv")


@pytest.mark.parametrize("command", [["notes"], ["python", "-I", "-m", "notes"]])
def test_a_copied_environment_runs_the_code_of_the_base(repo, start, compare, monkeypatch, command):
    uv_project(repo, start, monkeypatch, command)
    write(repo, {"src/notes/__init__.py": answering("'newer'")})
    run = compare()
    assert run.rules == ["result-changed"]
    assert '"old", and is now "newer"' in run.message
    assert run.err.count("Installing") == 1
    assert [file.read_text() for file in repo.glob(".lockstep/**/*notes.pth")] == [str(repo / "src")]


COPYING = f"""{PYPROJECT}
[tool.hatch.build.targets.wheel.force-include]
"notes.py" = "notes.py"
"""
"""Even an editable install of this project holds a copy of notes.py."""


@pytest.mark.parametrize(
    "server",
    [
        {"command": ["notes"], "install": "uv"},
        {"command": [".venv/bin/notes"], "build": "uv sync --inexact"},
    ],
    ids=["the gate's environment", "the project's environment"],
)
def test_an_edit_reaches_a_package_that_is_installed_as_a_copy(repo, start, lockstep, monkeypatch, server):
    monkeypatch.setenv(PYTHON_VARIABLE, "{}.{}".format(*sys.version_info))
    start(
        {".gitignore": "*.pyc\n.venv\n", "pyproject.toml": COPYING, "notes.py": answering("'old'")}, **server
    )
    command = [sys.executable, "-m", "mcp_lockstep", "call", "about"]
    for word in ("old", "newer"):
        write(repo, {"notes.py": answering(repr(word))})
        env = {**os.environ, "PYTHONPATH": str(ROOT), RUN_VARIABLE: word}
        assert word in subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "server",
    [
        {"command": ["uvx", "--from", "./lib", "notes"]},
        variant({"command": ["uv", "run", "--no-editable", "notes"], "cwd": "lib", "build": "uv sync"}),
        variant({"command": ["uv", "run", "notes"], "build": "uv sync"}),
    ],
    ids=["uvx", "no-editable", "a dependency"],
)
def test_an_edit_reaches_a_folder_that_uv_keeps_in_its_cache(repo, start, monkeypatch, tmp_path, server):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("MCP_LOCKSTEP_CACHE", str(tmp_path / "cache"))
    outer = 'project = {name = "a", version = "1", dependencies = ["notes"]}\n'
    outer += 'tool.uv.sources.notes.path = "lib"'
    files = {"pyproject.toml": outer, "lib/pyproject.toml": PYPROJECT}
    start({**files, ".gitignore": "*.pyc\n.venv\n", "lib/notes/__init__.py": answering("'old'")}, **server)
    for word, code in (("old", 0), ("newer", 1)):
        write(repo, {"lib/notes/__init__.py": answering(repr(word))})
        command = [sys.executable, "-m", "mcp_lockstep", "compare", "--base=main", "--calls=5"]
        env = {**os.environ, "PYTHONPATH": str(ROOT), RUN_VARIABLE: word}
        done = subprocess.run([*command, "--fail-on=review"], env=env, capture_output=True, text=True)
        assert (done.returncode, "result-changed" in done.stdout) == (code, bool(code)), done.stderr


@pytest.mark.parametrize(
    ("command", "started"),
    [
        ("uvx .", "uvx --with-editable=. ."),
        (
            "uv -q tool run --from=./lib[cli] a",
            "uv -q tool run --with-editable=./lib[cli] --from=./lib[cli] a",
        ),
        ("uv --directory lib run -w ../lib a", "uv --directory lib run --with-editable=../lib -w ../lib a"),
        ("uv run --no-editable a --no-editable", "uv run a --no-editable"),
        *(
            (same, same)
            for same in ("uvx lib", "uvx a --from .", "uvx --from ./a.whl a", "uv run .", "npx .", "uv")
        ),
    ],
)
def test_only_the_folders_that_uv_installs_are_made_editable(repo, command, started):
    (repo / "lib").mkdir()
    assert with_edits(command.split(), repo) == started.split()


def test_an_isolated_uv_run_still_installs_the_project(start, lockstep):
    files = {"pyproject.toml": PYPROJECT, "src/notes/__init__.py": answering("'a'")}
    start(files, command=["uv", "run", "--isolated", "notes"])
    assert '"about"' in lockstep("snapshot").out


def test_uv_run_does_not_build_the_project_again_in_the_sandbox(repo, start, lockstep):
    built = "pathlib.Path(next(pathlib.Path('.venv').rglob('notes-1.dist-info/uv_cache.json'))).read_text()"
    files = {"pyproject.toml": PYPROJECT, "src/notes/__init__.py": answering(built)}
    start(files, command=["uv", "run", "notes"])
    assert lockstep("snapshot").code == 0
    built_at = json.dumps(next(repo.rglob("notes-1.dist-info/uv_cache.json")).read_text())
    write(repo, {"contract/cases/about.yml": f"- name: a\n  tool: about\n  expect:\n    text: {built_at}"})
    run = lockstep("check")
    assert "played 1 of 1 cases" in run.out
    assert "case-failed" not in run.out


@pytest.mark.parametrize(("word", "is_outdated"), [("old", False), ("newer", True)])
def test_a_copy_from_before_the_edit_is_an_error(repo, start, compare, environment, word, is_outdated):
    """The base asks for other packages, so it does not share the environment that holds the copy."""
    record_install(repo, environment, editable=True)
    write(environment, {"notes.py": answering("'old'"), "notes-1.dist-info/RECORD": "notes.py,,\n"})
    files = {".gitignore": "*.pyc\n.venv\n", "requirements.txt": "", "notes.py": answering("'old'")}
    start(files, command=[".venv/bin/python", "-m", "notes"])
    write(repo, {"notes.py": answering(repr(word)), "requirements.txt": "greeting==2\n"})
    run = compare()
    assert run.rules == ["same-files"] * is_outdated
    assert not is_outdated or "installed before the last edit of notes.py" in run.message


@pytest.mark.parametrize(
    ("pyproject", "installed", "edits", "is_copied"),
    [
        (PYPROJECT, {}, {}, True),
        (PYPROJECT, {}, {"pyproject.toml": f"{PYPROJECT}# An edit"}, False),
        *((PYPROJECT, {}, {name: "#"}, False) for name in ("uv.lock", "requirements.txt", "uv.toml")),
        (f"{PYPROJECT}[tool.hatch.build.hooks.custom]", {}, {}, False),
        (PYPROJECT.replace('version = "1"', 'dynamic = ["version"]'), {}, {}, False),
        (PYPROJECT.replace("hatchling.build", "maturin"), {}, {}, False),
        (PYPROJECT, {"notes-1.dist-info/RECORD": "notes/data.json,,"}, {}, False),
        (PYPROJECT, {"own-1.dist-info/direct_url.json": '{"url": "file:///own"}'}, {}, False),
        (PYPROJECT, {"notes.pth": "/another/project"}, {}, False),
    ],
)
def test_an_environment_is_copied_only_if_it_holds_nothing_of_the_branch(
    repo, start, monkeypatch, pyproject, installed, edits, is_copied
):
    uv_project(repo, start, monkeypatch, ["notes"], pyproject)
    version = os.environ[PYTHON_VARIABLE]
    environment = repo / f".lockstep/envs/{repo.name}-{digest(str(repo))[:6]}-{version}"
    write(environment, {"bin/notes": f"#!{environment}/bin/python"})
    record = {
        "notes-1.dist-info/direct_url.json": json.dumps({"url": repo.as_uri()}),
        "notes-1.dist-info/RECORD": "notes.pth,,\n../../../bin/notes,,\nnotes-1.dist-info/RECORD,,",
    }
    write(environment / "lib/python3/site-packages", {**record, "notes.pth": str(repo / "src"), **installed})
    write(repo, edits)
    assert [any(old.cwd.glob(".lockstep/envs/*")) for old in given_to_base(repo)] == [is_copied]
