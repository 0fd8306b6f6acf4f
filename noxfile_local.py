"""The sessions for working on mcp-lockstep itself. A generated repo does not get this file."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from mcp_lockstep.gate import open_gate
from mcp_lockstep.gate.cell import Cell, Project
from mcp_lockstep.toolchain.installs import lead_path
from mcp_lockstep.toolchain.runtimes import NODE, fetch, find
from mcp_lockstep.toolchain.toolbox import tool_python

ROOT = Path(__file__).parent
LOOSE_SCRIPTS = (
    "inspector/*.mjs",
    "inspector/remote/*.mjs",
    "benchmarks/**/*.mjs",
    "tests/**/*.mjs",
    "mcp_lockstep/**/*.[cm]js",
)
# The tests often wait for a server, so one more process than there are cores ends sooner.
IN_PARALLEL = (f"--numprocesses={(os.cpu_count() or 1) + 1}", "--dist=loadfile", "--no-loadscope-reorder")
gate = open_gate(ROOT)


def with_dev_tools(cell: Cell) -> Project:
    programs = [tool_python("dev", ROOT / "tests/requirements.txt"), find(NODE, cell.node)]
    return Project(
        ROOT, lead_path(*(program.parent for program in programs), fetch("actionlint", "1.7") / "bin")
    )


@gate.session(None)
def selflint(cell: Cell) -> None:
    """Linters and type checkers on everything that `lint` does not cover."""
    tools = with_dev_tools(cell)
    cell.run("ruff", "check", project=tools)
    cell.run("ruff", "format", "--check", project=tools)
    sources = ["mcp_lockstep", "inspector", "benchmarks", "docs", ".ci", "noxfile.py", "noxfile_local.py"]
    cell.run("mypy", "--exclude=baseline/", *sources, project=tools)
    cell.run("lint-imports", "--no-cache", project=tools)
    cell.run("shellcheck", "test.sh", "new.sh", ".ci/run", "benchmarks/baseline/run.sh", project=tools)
    scripts = [str(file) for pattern in LOOSE_SCRIPTS for file in ROOT.glob(pattern)]
    style = ["--error-on-warnings", "--indent-style=space", "--line-width=110"]
    cell.run("biome", "check", *style, *scripts, project=Project(ROOT, cell.node_project("typescript").path))
    cell.run("actionlint", project=tools)
    cell.run("zizmor", "--offline", "--quiet", "--persona=pedantic", ".github", project=tools)


def run_tests(cell: Cell, *usual: str) -> None:
    cell.python_projects()
    cell.node_projects()
    cell.node_project("inspector")
    report = f"--junitxml={cell.reports / cell.session.name}.xml"
    cell = replace(cell, deadline_seconds=75 * 60)
    chosen = cell.session.posargs or [*usual, "--durations=10", report]
    cell.run("python", "-m", "pytest", "-c", "tests/pytest.ini", *chosen, project=with_dev_tools(cell))


@gate.session(None)
def selftest(cell: Cell) -> None:
    """The tests of the engine and of the template that .ci/run calls. Words after -- go to pytest."""
    run_tests(cell, "tests", "-m", "not lengthy and not wine", *IN_PARALLEL)


@gate.session(None)
def lengthy(cell: Cell) -> None:
    """The tests that would take .ci/run past its 20 minutes."""
    run_tests(cell, "tests", "-m", "lengthy", *IN_PARALLEL)


@gate.session(None)
def wine(cell: Cell) -> None:
    """The gate on Windows builds of Python and Node, under Wine."""
    run_tests(cell, "tests/windows")


@gate.session(None)
def benchmark(cell: Cell) -> None:
    """Run benchmarks/NAME.py, where NAME and its arguments come after --."""
    name, *arguments = cell.session.posargs or ["gate"]
    cell.run("python", "-m", f"benchmarks.{name}", *arguments, project=with_dev_tools(cell))


@gate.session(None)
def refresh(cell: Cell) -> None:
    """Move every pin and lock of this repo to its newest release."""
    tools = Project(ROOT, lead_path(Path(sys.executable).parent, find(NODE, cell.node).parent))
    cell.run("python", ".ci/refresh.py", *cell.session.posargs, project=tools)


@gate.session(None)
def new(cell: Cell) -> None:
    """Generate a repo from this checkout; new.sh calls it."""
    python = tool_python("copier", ROOT / "template/requirements.txt")
    cell.run(
        str(python),
        "-m",
        "copier",
        "copy",
        "--defaults",
        "--quiet",
        "--vcs-ref=HEAD",
        str(ROOT),
        *cell.session.posargs,
    )
