"""The gate as the owner of an existing server meets it: installed, far from this checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from driver.library import SCRIPT
from outcomes import variant

from mcp_lockstep import documents
from mcp_lockstep.adopt.workflow import scheduled_workflow_for, workflow_for
from mcp_lockstep.config.servers import Server

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
GIT = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")


def run(*command, cwd, code=0, **env):
    clean = {key: value for key, value in os.environ.items() if key not in ("PYTHONPATH", "MCP_PROTOCOL_ERA")}
    done = subprocess.run(command, cwd=cwd, env=clean | env, capture_output=True, text=True, timeout=300)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    for name in ("mcp_lockstep", "inspector", "docs"):
        shutil.copytree(
            ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "node_modules")
        )
    for name in ("pyproject.toml", "LICENSE", "CHANGELOG.md"):
        shutil.copy(ROOT / name, folder)
    return folder


def from_a_wheel(source, repo):
    run("uv", "build", "--wheel", "--out-dir", repo / "vendor", cwd=source)
    return next((repo / "vendor").glob("*.whl"))


def from_git(source, repo):
    for words in (["init"], ["add", "."], ["commit", "-m", "Release"]):
        run(*GIT, *words, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("origin", [from_a_wheel, variant(from_git)])
def test_init_then_check_gates_a_repo(tmp_path, source, origin):
    repo = tmp_path / "their repo"
    repo.mkdir()
    run(*GIT, "init", cwd=repo)
    shutil.copy(SCRIPT, repo / "server.py")
    run("uv", "venv", "--python", sys.executable, "tool", cwd=tmp_path)
    run("uv", "pip", "install", "--python", "tool", origin(source, repo), cwd=tmp_path)
    shutil.rmtree(source)
    command = tmp_path / "tool/bin/mcp-lockstep"

    assert "Commit ./vendor/" in run(command, "init", "--", sys.executable, "server.py", cwd=repo)
    pinned = documents.read(repo / ".github/workflows/mcp-lockstep.yml").data["env"]["MCP_LOCKSTEP_SOURCE"]
    run("uv", "pip", "uninstall", "--python", "tool", "mcp-lockstep", cwd=tmp_path)
    run("uv", "pip", "install", "--python", "../tool", f"mcp-lockstep @ {pinned}", cwd=repo)
    run(command, "check", cwd=repo)
    (repo / "server.py").write_text(SCRIPT.read_text().replace('else "query"', 'else "words"'))
    assert "query" in run(command, "check", cwd=repo, code=1)


@pytest.mark.lengthy
def test_the_workflow_installs_a_committed_wheel_and_runs_each_cell_of_a_python_project(tmp_path, source):
    repo = tmp_path / "repo"
    wheel = from_a_wheel(source, repo)
    shutil.copy(SCRIPT, repo / "server.py")
    (repo / "pyproject.toml").write_text(
        '[project]\nname = "a"\nversion = "1"\nrequires-python = "==3.10.*"\n'
    )
    run(*GIT, "init", cwd=repo)
    env = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    env |= {
        "PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "GITHUB_OUTPUT": str(tmp_path / "output"),
    }
    run("uv", "tool", "install", wheel, cwd=repo, **env)
    run("mcp-lockstep", "init", "--", "python3", "server.py", cwd=repo, **env)
    run("uv", "tool", "uninstall", "mcp-lockstep", cwd=repo, **env)
    workflow = documents.read(repo / ".github/workflows/mcp-lockstep.yml").data

    def steps_of(job):
        """Without the one that changes the machine's kernel settings."""
        return [
            each["run"] for each in workflow["jobs"][job]["steps"] if "sudo" not in each.get("run", "sudo")
        ]

    for step in steps_of("plan"):
        run("bash", "-ec", step, cwd=repo, **env, **workflow["env"])
    matrix = json.loads((tmp_path / "output").read_text().removeprefix("matrix="))
    cells = [each["cell"] for each in matrix["include"]]
    assert cells == ["python-3.10-legacy", "python-3.10-modern", "base"]
    shown = [run("bash", "-ec", steps_of("check")[-1], cwd=repo, CELL=cell, **env) for cell in cells]
    assert "server, modern: the Inspector made the handshake, listed the tools" in shown[1]

    (repo / "server.py").write_text(SCRIPT.read_text().replace('else "query"', 'else "words"'))
    assert "gate --cell python-3.10-legacy" in run("mcp-lockstep", "gate", cwd=repo, code=1, **env)


@pytest.mark.parametrize("variables", [[], ["API_KEY"]])
@pytest.mark.parametrize("linter", [("actionlint",), ("zizmor", "--offline", "--persona", "pedantic")])
def test_the_workflow_is_clean(tmp_path, linter, variables):
    (tmp_path / "server").mkdir()
    for name in ("package-lock.json", "uv.lock") if variables else ():
        (tmp_path / "server" / name).touch()
    workflow = workflow_for(tmp_path / "server", tmp_path, [Server("s", ("serve",))], variables, "./a.whl")
    scheduled = scheduled_workflow_for(tmp_path / "server", tmp_path, variables, "./a.whl")
    workflow.path.parent.mkdir(parents=True)
    for each in (workflow, scheduled):
        each.path.write_text(each.text)
    run(*linter, workflow.path, scheduled.path, cwd=tmp_path)
