import json
import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from repos import ROOT, replace, run

from mcp_lockstep.config.servers import Server
from mcp_lockstep.gate import script
from mcp_lockstep.toolchain import installs
from mcp_lockstep.toolchain.installs import workspace_of
from mcp_lockstep.toolchain.toolbox import BIN, SetupError

pytestmark = pytest.mark.slow
node_path = installs.node_path.__wrapped__

PROJECT = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["iniconfig"]\n'


def python_path(*arguments):
    """As in a new run."""
    installs.python_environment.cache_clear()
    return installs.python_path(*arguments)


def test_a_python_project_is_installed_again_only_when_its_dependencies_change(tmp_path, capsys):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    python_path(tmp_path, tmp_path, "3.10")
    python_path(tmp_path, tmp_path, "3.10")
    assert capsys.readouterr().err.count("for Python 3.10") == 1
    assert not (tmp_path / "uv.lock").exists()

    replace(tmp_path / "pyproject.toml", '"iniconfig"', '"iniconfig", "pluggy"')
    path = python_path(tmp_path, tmp_path, "3.10")
    program = "import pluggy, sys; print(sys.version)"
    assert run("python", "-c", program, cwd=tmp_path, PATH=path).startswith("3.10.")


def test_a_lock_is_obeyed_and_a_stale_one_fails(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    run("uv", "lock", "--upgrade-package", "iniconfig==2.0.0", cwd=tmp_path)
    path = python_path(tmp_path, tmp_path, "3.10")
    program = "from importlib.metadata import version; print(version('iniconfig'))"
    assert run("python", "-c", program, cwd=tmp_path, PATH=path) == "2.0.0\n"

    replace(tmp_path / "pyproject.toml", '"iniconfig"', '"pluggy"')
    with pytest.raises(SetupError, match="uv lock"):
        python_path(tmp_path, tmp_path, "3.10")


EXTRAS = '[project.optional-dependencies]\ndev = ["mcp"]\nserver = ["mcp"]\nplugins = ["pluggy"]\n'


@pytest.mark.parametrize(
    ("command", "is_locked", "wanted"),
    [
        ("uv run --extra plugins p", True, ["--extra=plugins"]),
        (
            "uv --quiet run --extra=plugins --extra dev p --extra own",
            False,
            ["--extra=plugins", "--extra=dev"],
        ),
        ("uv run --all-extras p", False, ["--all-extras"]),
        (".venv/bin/p --extra own", True, ["--extra=server"]),
    ],
)
def test_the_extras_of_the_command_are_installed_or_else_the_one_with_the_sdk(
    tmp_path, monkeypatch, command, is_locked, wanted
):
    (tmp_path / "pyproject.toml").write_text(PROJECT + EXTRAS)
    (tmp_path / ("uv.lock" if is_locked else "README.md")).touch()
    words = []
    monkeypatch.setattr(installs, "uv", lambda *own, **_: words.extend(own))
    installs.environment_of(Server("s", tuple(command.split()), cwd=tmp_path), "3.10", tmp_path)
    assert [word for word in words if "extra" in word.partition("=")[0] and word[0] == "-"] == wanted


@pytest.mark.parametrize("is_locked", [True, False])
def test_an_extra_reaches_the_environment(tmp_path, is_locked):
    (tmp_path / "pyproject.toml").write_text(
        f'{PROJECT}[project.optional-dependencies]\nplugins = ["pluggy"]'
    )
    if is_locked:
        run("uv", "lock", cwd=tmp_path)
    environment = installs.python_environment(tmp_path, tmp_path, "3.10", "--extra=plugins")
    assert run(environment / BIN / "python", "-c", "import pluggy, iniconfig", cwd=tmp_path) == ""


def test_cells_that_start_together_share_one_install(tmp_path, capsys):
    (tmp_path / "package.json").write_text(json.dumps({"dependencies": {"yaml": "2.9.1"}}))
    with ThreadPoolExecutor() as pool:
        list(pool.map(node_path, [tmp_path] * 3, ["22.19.0"] * 3))
    assert capsys.readouterr().err.count("with npm") == 1
    assert (tmp_path / "node_modules/yaml").is_dir()


def test_node_modules_that_are_not_the_locks_are_installed_again(tmp_path, capsys):
    manifest = json.dumps({"devDependencies": {"yaml": "2.9.1"}})
    (tmp_path / "package.json").write_text(manifest)
    path = node_path(tmp_path, "22.19.0")
    (tmp_path / "node_modules/.cache").mkdir()
    node_path(tmp_path, "22.19.0")
    assert capsys.readouterr().err.count("with npm") == 1
    for change in (["--no-save", "ms"], ["--omit=dev"]):
        installs.npm("install", *change, cwd=tmp_path, path=path)
        node_path(tmp_path, "22.19.0")
        assert [path.name for path in tmp_path.glob("node_modules/[!.]*")] == ["yaml"]


def test_a_python_environment_that_lacks_a_package_is_installed_again(tmp_path):
    (tmp_path / "pyproject.toml").write_text(PROJECT)
    python_path(tmp_path, tmp_path, "3.10")
    shutil.rmtree(next(tmp_path.glob(".lockstep/envs/*/lib/*/site-packages/iniconfig")))
    path = python_path(tmp_path, tmp_path, "3.10")
    assert run("python", "-c", "import iniconfig", cwd=tmp_path, PATH=path) == ""


def test_a_folder_that_cannot_be_on_a_path_is_named(tmp_path):
    with pytest.raises(SetupError, match=r"a.b: no program below this folder can be on a PATH"):
        installs.lead_path(tmp_path / f"a{os.pathsep}b/bin")


def test_without_a_uv_of_the_users_the_gates_own_gets_pips_mirror(tmp_path, monkeypatch):
    (own := tmp_path / "cache/bin").mkdir(parents=True)
    (own / "uv").touch(0o755)
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_PYTHON"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("MCP_LOCKSTEP_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIP_INDEX_URL", "https://mirror.invalid/simple")
    monkeypatch.setenv("MCP_LOCKSTEP_COMMAND", "any")
    monkeypatch.setenv("PATH", str(own))
    monkeypatch.setattr(script, "pip_mirror", installs.pip_mirror.__wrapped__)
    monkeypatch.setattr(script, "find", lambda *_: own / "python")
    monkeypatch.setattr(script, "exec_into", lambda command, env: sys.exit(env["UV_DEFAULT_INDEX"]))
    with pytest.raises(SystemExit, match=r"mirror\.invalid"):
        script.run_script(ROOT, ["uv", "lock"])


def workspace(root, declaration, text, version="*"):
    """Returns the member that depends on the other."""
    packages = {
        ".": {},
        "packages/shared": {"name": "shared", "version": "1.0.0"},
        "packages/server": {"name": "server", "dependencies": {"shared": version}},
    }
    for folder, package in packages.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        (root / folder / "package.json").write_text(json.dumps(package))
    (root / "packages/shared/index.js").write_text("console.log('shared')")
    (root / declaration).write_text(text)
    return root / "packages/server"


def test_a_member_of_an_npm_workspace_is_installed_from_the_roots_lock(tmp_path):
    server = workspace(tmp_path, "package.json", '{"workspaces": ["packages/*"]}')
    path = node_path(server, "22.19.0")
    assert run("node", "-e", "require('shared')", cwd=server, PATH=path) == "shared\n"
    assert str(tmp_path / "node_modules/.bin") in path

    (tmp_path / "package-lock.json").write_text('{"lockfileVersion": 3, "packages": {}}')
    with pytest.raises(SetupError, match="npm ci"):
        node_path(server, "22.19.0")


@pytest.mark.parametrize(
    ("manager", "declaration", "text", "lock"),
    [
        ("pnpm", "pnpm-workspace.yaml", "packages:\n  - 'packages/**'\n", "pnpm-lock.yaml"),
        ("yarn", "package.json", '{"workspaces": {"packages": ["./packages/*/"]}}', "yarn.lock"),
    ],
)
def test_another_managers_workspace_needs_that_manager(
    tmp_path, monkeypatch, manager, declaration, text, lock
):
    server = workspace(tmp_path, declaration, text, "workspace:*")
    (tmp_path / lock).touch()
    monkeypatch.setattr(installs, "find", lambda *_: tmp_path / "bin/node")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(SetupError, match=f"belongs to the {manager} workspace .* is not on the PATH"):
        node_path(server, "22.19.0")

    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / manager).write_text('#!/bin/sh\necho "$@" > called')
    (tmp_path / "bin" / manager).chmod(0o755)
    node_path(server, "22.19.0")
    assert (tmp_path / "called").read_text() == "install --frozen-lockfile\n"


def test_a_project_that_is_excluded_or_has_npms_lock_stands_alone(tmp_path):
    server = workspace(tmp_path, "pnpm-workspace.yaml", "packages: ['packages/*', '!packages/server']")
    shared = tmp_path / "packages/shared"
    assert (workspace_of(server).root, workspace_of(shared).root) == (server, tmp_path)
    (shared / "package-lock.json").touch()
    assert workspace_of(shared).root == shared
