"""Running a server's `build` command once for each run, however many cells and threads need the server."""

import os
import shlex
import shutil
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import ServerError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.git import git_answer, repository_of
from mcp_lockstep.toolchain.toolbox import SetupError, announce, digest, exclusive, install_step

RUN_VARIABLE: Final = "MCP_LOCKSTEP_RUN"
"""Processes that have the same value here belong to one run, and share its builds."""
_THIS_PROCESS: Final = os.urandom(8).hex()
_LINE_VARIABLE: Final = "MCP_LOCKSTEP_BUILD"
_UNKNOWN: Final = "unknown"
_trusts_last_run: Final = threading.Event()
NODE_INSTALLS: Final = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "pnpm-workspace.yaml": "pnpm install",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "package.json": "npm install",
}
"""The first of these files that a project has says how to install it."""


class BuildError(ServerError):
    """The message ends with the output of the build."""


def built(server: Server, config: Config) -> Server:
    """The server, after its `build` has run. An edit during the run makes it run again."""
    if not server.build:
        return server
    from mcp_lockstep.toolchain.installs import state_folder

    run = os.environ.get(RUN_VARIABLE, _THIS_PROCESS)
    stamp = state_folder(config.root) / "builds" / digest(str(server.cwd.resolve()), build_line(server))
    # One lock for all the servers of a repo, since their builds may write the same files.
    with exclusive(stamp.parent):
        sources, _, built_by = (stamp.read_text("utf-8") if stamp.is_file() else "").partition(" ")
        is_trusted = run == built_by or (_trusts_last_run.is_set() and sources != _UNKNOWN)
        if not is_trusted or sources != _state_of_sources(server, config):
            stamp.unlink(missing_ok=True)
            run_build(server)
            write_atomically(stamp, f"{_state_of_sources(server, config)} {run}")
    return server


@contextmanager
def reusing_builds() -> Iterator[None]:
    """Within the block, an earlier run's build is reused unless a source file has changed."""
    _trusts_last_run.set()
    try:
        yield
    finally:
        _trusts_last_run.clear()


def run_build(server: Server, defaults: Mapping[str, str] = {}) -> None:
    """Run `build`, with `defaults` and the server's variables that hold no placeholder added to ours."""
    env = {**defaults, **{name: value for name, value in server.env.items() if "{" not in value}}
    if not isinstance(server.build, str):
        program, *arguments = server.build
        # Windows finds npm.cmd only by this search.
        found = shutil.which(program, path=env.get("PATH")) if Path(program).name == program else None
        command = [found or program, *arguments]
    elif os.name == "nt":  # Quotes in the line reach cmd unchanged only through a variable.
        command, env[_LINE_VARIABLE] = ["cmd", "/d", "/c", f"%{_LINE_VARIABLE}%"], server.build
    else:
        command = ["sh", "-c", server.build]
    announce(f"Building {server.name}: {build_line(server)}")
    try:
        install_step(command, cwd=server.cwd, env=env)
    except SetupError as error:
        raise BuildError(f"{server.name}: the build did not succeed: {error}") from error


def build_line(server: Server) -> str:
    return server.build if isinstance(server.build, str) else shlex.join(server.build)


def _state_of_sources(server: Server, config: Config) -> str:
    """A hash of when each file that git tracks, or would track, was written. The gate's own do not count."""
    repository = repository_of(server.cwd)
    if repository is None:
        return _UNKNOWN
    contract = (server.contract or config.contract).resolve()
    own = (contract, contract.with_name("approvals"), (server.cases or config.cases).resolve())
    names = git_answer(repository, "ls-files", "--cached", "--others", "--exclude-standard", "-z").split("\0")
    files = (repository / name for name in names)
    sources = (file for file in files if file.is_file() and not any(map(file.is_relative_to, own)))
    return digest(*(f"{file!r} {file.stat().st_mtime_ns}" for file in sources))
