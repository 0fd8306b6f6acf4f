"""What a stdio server leaves in its working directory, which the host chooses."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import Final

from mcp_lockstep.config.servers import Server
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.sandbox.policy import traces_of
from mcp_lockstep.rules import Rule

# What launchers, compilers and the test runners beside the gate leave in a project's folder.
_TOOLING: Final = (
    *("__pycache__", "*.egg-info", "*.lock", "*-lock.*", "*.tsbuildinfo", "*.sw[a-p]", "*~", ".coverage*"),
    *(".*_cache", ".DS_Store", ".git", ".gradle", ".hypothesis", ".lockstep", ".nox", ".venv"),
    *("node_modules", "bin", "build", "dist", "obj", "target"),
)

WRITES_WORKING_DIRECTORY: Final = Rule(
    "writes-working-directory",
    "warning",
    "A stdio server makes a file or folder in its working directory",
    group="wire",
    why="The host chooses that directory. Under Claude Desktop on macOS it is read-only, so the server "
    "crashes; under an editor it is the user's project.",
    fix="Write below the user's data or cache folder, or to a path that a setting names. Log to stderr.",
    source="https://github.com/rohitg00/kubectl-mcp-server/issues/8",
    clients=("Claude Desktop",),
    needs=("chance",),
)


class WorkingDirectories:
    """Remembers what the servers' working directories hold before any of the servers starts."""

    def __init__(self, servers: Sequence[Server]) -> None:
        self._servers = servers
        self._before = {server.cwd: _entries(server.cwd) for server in servers}

    def findings(self) -> Iterator[Finding]:
        for folder, before in self._before.items():
            servers = [server for server in self._servers if server.cwd == folder]
            named = [path for server in servers for path in _named_paths(server)]
            # A reset command may make what it likes, and so may a server that was given the folder.
            if folder.resolve() in named or any(server.reset for server in servers):
                continue
            # In a sandbox, what a server makes never reaches the folder itself.
            in_sandbox = {name for server in servers for name in traces_of(server).in_working_folder}
            made = [
                name
                for name in sorted((_entries(folder) | in_sandbox) - before)
                if not any(fnmatch(name, pattern) for pattern in _TOOLING)
                and not any(_is_part_of(folder.resolve() / name, path) for path in named)
            ]
            if made:
                names = ", ".join(excerpt(name, 60) for name in made[:5])
                yield WRITES_WORKING_DIRECTORY.finding(
                    f"{names} appeared in the working directory while the server ran",
                    server=None if servers[1:] else servers[0].name,
                    transport="stdio",
                )


def _entries(folder: Path) -> set[str]:
    with suppress(OSError):  # Starting the server says what is wrong with the folder.
        return {entry.name for entry in folder.iterdir()}
    return set()


def _named_paths(server: Server) -> Iterator[Path]:
    """Each argument and variable, read as a path: `x.db`, `--db=x.db` or `sqlite:///x.db`."""
    for word in (*server.command[1:], *server.env.values()):
        if text := os.path.expandvars(word).rpartition("=")[2].rpartition(":///")[2]:
            with suppress(OSError, ValueError, RuntimeError):
                yield (server.cwd / text).resolve()


def _is_part_of(entry: Path, named: Path) -> bool:
    """Whether the entry is the named path, a folder above it, or a companion such as `x.db-wal`."""
    companion = entry.parent == named.parent and entry.name.startswith((f"{named.name}-", f"{named.name}."))
    return named.is_relative_to(entry) or companion
