"""The list of cells: for test.sh, less those that no changed file can affect, and for CI's matrix."""

import contextlib
import io
import json
import os
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final, Literal

from mcp_lockstep.config import Config
from mcp_lockstep.eras import ERA_VARIABLE
from mcp_lockstep.errors import InputError
from mcp_lockstep.git import edited_files
from mcp_lockstep.secrets.ci import job_variables
from mcp_lockstep.toolchain.runtimes import requested_python
from mcp_lockstep.toolchain.toolbox import INSTALL_SECONDS, tool_python

NOX_FILTERS: Final = ("NOXPYTHON", "NOXSESSION")
"""Variables with which Nox would leave sessions out in silence."""


Input = Literal["code", "tests", "contract", "cases", "base"]
UBUNTU_ONLY: Final = "ubuntu-only"
"""The tag of a session that CI runs on no other system. It is a tag so that `nox --list` tells it."""
_MOST_JOBS: Final = 256


@dataclass(frozen=True)
class SessionTraits:
    """What a session says about itself in the noxfile. `Gate.session` explains each."""

    servers: tuple[str, ...] = ()
    reads: Collection[Input] = ()
    seconds: int = 0
    shows_output: bool = False
    runs_alone: bool = False


@dataclass(frozen=True)
class PlannedCell:
    session: str
    """What `nox -s`, or `gate --cell`, takes to run just this cell."""
    name: str
    python: str | None = None
    node: str | None = None
    era: str | None = None
    tags: tuple[str, ...] = ()
    traits: SessionTraits = field(default=SessionTraits(), compare=False)

    @property
    def runtime(self) -> str:
        versions = (("Python", self.python), ("Node", self.node))
        return ", ".join(f"{runtime} {version}" for runtime, version in versions if version)

    @property
    def title(self) -> str:
        details = ", ".join(filter(None, (self.runtime, self.era)))
        # A user's session may have further parameters. Then only Nox's name for it tells its cells apart.
        plain = self.session.count("=") <= bool(self.node) + bool(self.era) + ("python=" in self.session)
        return self.session if not plain or not details else f"{self.name} ({details})"


def parse_listing(listing: str) -> list[PlannedCell]:
    """The cells in the output of `nox --list --json`, which is its last line: a noxfile may print too."""
    cells = []
    for entry in json.loads(listing.splitlines()[-1]):
        parameters = {"python": entry["python"], **entry["call_spec"]}
        python, node, era = (str(parameters.get(axis) or "") or None for axis in ("python", "node", "era"))
        cells.append(PlannedCell(entry["session"], entry["name"], python, node, era, tuple(entry["tags"])))
    return cells


def versions_of(config: Config) -> dict[str, Sequence[str]]:
    """The versions of each runtime over which cells are made."""
    python = requested_python()
    return {"python": (python,) if python else config.python, "node": config.node}


def ci_matrix(
    cells: Iterable[PlannedCell], config: Config, job: Callable[[PlannedCell, str], dict[str, str]]
) -> str:
    """A matrix for GitHub Actions, with the `job` of each cell on each system."""
    jobs = [
        job(cell, system)
        for cell in cells
        for system in (["ubuntu"] if UBUNTU_ONLY in cell.tags else config.os)
    ]
    if len(jobs) > _MOST_JOBS:
        raise InputError(f"{config.file} gives {len(jobs)} jobs, and GitHub runs at most {_MOST_JOBS}")
    return json.dumps({"include": jobs})


def sessions_matrix(config: Config, tags: Sequence[str]) -> str:
    """The CI matrix of the sessions with these tags. It is whole, even if a variable narrows a run."""
    narrowing = (ERA_VARIABLE, "UV_PYTHON", *NOX_FILTERS)
    env = {name: value for name, value in os.environ.items() if name not in narrowing}
    command = [str(tool_python("gate")), "-m", "nox", "--list", "--json", "--tags", *tags]
    try:
        done = subprocess.run(
            command, cwd=config.root, env=env, capture_output=True, text=True, timeout=INSTALL_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise InputError(f"Nox did not list its sessions: {error}") from error
    if done.returncode:
        raise InputError(f"Nox could not list its sessions:\n{done.stderr.rstrip()}")
    if not (cells := parse_listing(done.stdout)):
        raise InputError(f"no Nox session has the tag {' or '.join(map(repr, tags))}")

    def job(cell: PlannedCell, system: str) -> dict[str, str]:
        # Every job gets both runtimes: the gate itself is Python, and the Inspector needs Node.
        return {
            "session": cell.session,
            "name": cell.title,
            "python": cell.python or config.python[0],
            "node": cell.node or config.node[0],
            "era": cell.era or "",
            **job_variables(config, cell.name),
        } | ({} if config.os == Config.os else {"name": f"{cell.title} on {system}", "os": system})

    return ci_matrix(cells, config, job)


def on_first_versions(cells: Sequence[PlannedCell], names: Collection[str]) -> list[PlannedCell]:
    """Narrow the sessions with these names to the first Python and the first Node that each has."""
    first = {cell.name: cell.runtime for cell in reversed(cells)}
    return [cell for cell in cells if cell.name not in names or cell.runtime == first[cell.name]]


def list_cells(sessions: Sequence[str]) -> list[PlannedCell]:
    """The cells of these sessions, or else of a pull request."""
    import nox.registry

    sys.argv = ["nox", "--list", "--json", *(["--sessions", *sessions] if sessions else ["--tags", "pr"])]
    try:
        with contextlib.redirect_stdout(io.StringIO()) as listing:
            nox.main()
    except SystemExit as end:
        if end.code == 3:
            known = ", ".join(nox.registry.get())
            raise InputError(f"nothing to run by that name; the sessions here are: {known}") from None
        if end.code:
            raise
    cells = parse_listing(listing.getvalue())
    if not cells:
        raise InputError("no session has the tag 'pr'")
    traits = {
        name: replace(
            getattr(session, "traits", SessionTraits()),
            runs_alone=bool(session.requires or not session.allow_parallel),
        )
        for name, session in nox.registry.get().items()
    }
    return [replace(cell, traits=traits[cell.name]) for cell in cells]


def session_names() -> set[str]:
    import nox.registry

    list_cells([])
    return set(nox.registry.get())


def changed_files(root: Path, since: str) -> list[Path]:
    try:
        return edited_files(root, since)
    except InputError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"--changed needs a git repository with a commit to compare with; {cause}"
        ) from error


def is_touched(session: SessionTraits, files: Iterable[Path], config: Config) -> bool:
    """A session that does not say what it reads, such as a user's own, is never left out."""
    return not session.reads or any(_reads(session, file, config) for file in files)


def _reads(session: SessionTraits, file: Path, config: Config) -> bool:
    servers = config.servers.values()
    if any(server.cases and file.is_relative_to(server.cases) for server in servers):
        return "cases" in session.reads
    if any(file == server.contract for server in servers):
        return "contract" in session.reads
    owners = [server for server in servers if file.is_relative_to(server.cwd)]
    if not owners:
        return not is_manual(file, config.root)
    if any(server.install is None or server.cwd == config.root for server in owners):
        return True
    return any(
        ("tests" if file.relative_to(server.cwd).parts[0] in ("test", "tests") else "code") in session.reads
        for server in owners
        if server.name in session.servers
    )


def is_manual(file: Path, root: Path) -> bool:
    return file.suffix == ".md" and (file.parent == root or file.is_relative_to(root / "docs"))
