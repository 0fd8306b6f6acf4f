"""The gate's sessions. Versions, eras and servers come from lockstep.yml.

`copier update` replaces this file: put sessions of your own in noxfile_local.py.
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

ROOT = Path(__file__).parent
sys.path.insert(0, str(ROOT))

from mcp_lockstep.gate import open_gate  # noqa: E402

if TYPE_CHECKING:
    from mcp_lockstep.gate.cell import Cell
    from mcp_lockstep.gate.plan import Input

gate = open_gate(ROOT)
CALLS: list[Input] = ["code", "contract", "cases"]
SUITE: list[Input] = [*CALLS, "tests"]


# >>> python
@gate.session("pr", over=["python", "era"], servers=lambda server: server.install == "uv", reads=SUITE)
def tests(cell: Cell) -> None:
    """pytest: handlers, then the contract and the cases through the in-process client."""
    for project in cell.python_projects():
        cell.pytest(project)


# <<< python
# >>> typescript
@gate.session("pr", over=["node", "era"], servers=lambda server: server.install == "npm", reads=SUITE)
def typescript(cell: Cell) -> None:
    """node:test: handlers, then the contract and the cases over stdio."""
    for project in cell.node_projects():
        cell.node_test(project)


# <<< typescript
@gate.session("pr", over=["node", "era"], servers=lambda server: server.command, reads=CALLS, seconds=15)
def inspector(cell: Cell) -> None:
    """Inspector CLI on every server: the handshake, a strict list and the smoke cases."""
    cell.inspector()


@gate.session("pr", reads=["code", "contract", "base"], seconds=5)
def contract(cell: Cell) -> None:
    """Every server and era against the contract; schema lint; breaks since the base branch."""
    cell.lockstep("check", "--only=lint,contract")
    cell.lockstep("diff", "--base=auto")


@gate.session("pr", over=["era"], reads=CALLS, seconds=20)
def transport(cell: Cell) -> None:
    """Wire checks, the cases and generated calls over each declared transport."""
    cell.lockstep("check", "--only=wire,cases,generate", "--skip-tag=slow", *cell.session.posargs)


@gate.session("pr", servers=lambda server: not server.url, reads=[*CALLS, "base"], seconds=30)
def compare(cell: Cell) -> None:
    """The same calls on each server and on its copy at the base branch; each reads what the other stored."""
    servers = [f"--server={server.name}" for server in cell.servers]
    cell.lockstep("compare", "--base=auto", *servers, *cell.session.posargs)


@gate.session("pr", servers=lambda server: server.publish, reads=CALLS, seconds=5, ubuntu_only=True)
def installed(cell: Cell) -> None:
    """Each server's package, installed with its locked run-time dependencies alone, and called."""
    from mcp_lockstep.gate.packages import check_packages

    check_packages(cell)


@gate.session("pr", servers=lambda server: server.install, reads=["code", "tests"])
def lint(cell: Cell) -> None:
    """Linters and type checkers."""
    codes: list[int] = []
    # >>> python
    for project in cell.python_projects():
        codes.append(cell.exit_code("ruff", "check", "--quiet", project=project))
        codes.append(cell.exit_code("ruff", "format", "--check", project=project))
        codes.append(cell.exit_code("mypy", "--strict", "--no-error-summary", "src", project=project))
    # <<< python
    # >>> typescript
    for project in cell.node_projects():
        codes.append(cell.exit_code("npm", "run", "--silent", "lint", project=project))
    # <<< typescript
    if not codes:
        cell.warn("nothing was checked, since no server is in a language that this file lints")
    if any(codes):
        cell.session.error("see above; `bash test.sh format` mends layout and imports")


@gate.session(None, servers=lambda server: server.install)
def format(cell: Cell) -> None:
    """Rewrite the servers' layout and imports as `lint` wants them."""
    # >>> python
    for project in cell.python_projects():
        cell.run("ruff", "check", "--fix-only", project=project)
        cell.run("ruff", "format", project=project)
    # <<< python
    # >>> typescript
    for project in cell.node_projects():
        cell.run("npm", "run", "--silent", "format", project=project)
    # <<< typescript


@gate.session("pr", servers=lambda server: gate.has_reference)
def docs(cell: Cell) -> None:
    """REFERENCE.md says what the contract and the cases do."""
    cell.lockstep("docs", "--check")


@gate.session("release", servers=lambda server: server.publish, ubuntu_only=True)
def package(cell: Cell) -> None:
    """Build each server's package into dist/, install that file alone, and check it."""
    from mcp_lockstep.gate.packages import build_release

    build_release(cell)


@gate.session("release", over=["era"])
def slow(cell: Cell) -> None:
    """Every case over each declared transport, with those tagged `slow` that `transport` leaves out."""
    cell.lockstep("check", "--only=cases", *cell.session.posargs)


@gate.session("release")
def versions(cell: Cell) -> None:
    """On a tag: the packages and serverInfo state its version, and that fits the contract's changes."""
    cell.lockstep("versions", *cell.session.posargs)


@gate.session("release" if gate.config.agent else None, shows_output=True, ubuntu_only=True)
def agent(cell: Cell) -> None:
    """The scenarios, run by the model that lockstep.yml names."""
    cell.lockstep("agent", *cell.session.posargs, tools="agent")


# >>> remote
@gate.session("release", over=["era"], servers=lambda server: server.http, seconds=60, shows_output=True)
def conformance(cell: Cell) -> None:
    """The official harness, with the era's frozen requirements, on every server that has `http`."""
    cell.deployment("conformance")


@gate.session(
    "release", over=["era"], servers=lambda server: server.http and server.http.proxy, ubuntu_only=True
)
def proxy(cell: Cell) -> None:
    """The cases and the HTTP checks through the repo's own nginx file, in front of two replicas."""
    cell.deployment("proxy")


@gate.session("deployed", shows_output=True, ubuntu_only=True)
def smoke(cell: Cell) -> None:
    """A read-only canary, through the Inspector, against MCP_SMOKE_URL or `smoke.url`."""
    cell.deployment("smoke", *cell.session.posargs)


# <<< remote
@gate.session("weekly", servers=lambda server: server.install)
def fresh(cell: Cell) -> None:
    """The suites on the newest dependencies allowed; then each server's package, from a clean install."""
    from mcp_lockstep.gate.packages import check_packages, unlocked

    with unlocked(cell) as copy:
        # >>> python
        tests(copy)
        # <<< python
        # >>> typescript
        typescript(copy)
        # <<< typescript
    check_packages(cell, newest=True)


gate.include("noxfile_local.py")
