"""Which cells a run has: Nox's own list of sessions, less those that no changed file can affect."""

import contextlib
import io
import json
import sys
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mcp_lockstep.config import Config
from mcp_lockstep.errors import InputError
from mcp_lockstep.git import edited_files

NOX_FILTERS: Final = ("NOXPYTHON", "NOXSESSION")
"""Variables with which Nox would leave sessions out in silence."""


@dataclass(frozen=True)
class PlannedCell:
    session: str
    """What `nox -s` takes to run just this cell."""
    name: str
    python: str | None = None
    node: str | None = None
    era: str | None = None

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
        axes = {axis: str(parameters[axis]) for axis in ("python", "node", "era") if parameters.get(axis)}
        cells.append(PlannedCell(entry["session"], entry["name"], **axes))
    return cells


def on_first_versions(cells: Sequence[PlannedCell], names: Collection[str]) -> list[PlannedCell]:
    """Narrow the sessions with these names to the first Python and the first Node that each has."""
    first = {cell.name: cell.runtime for cell in reversed(cells)}
    return [cell for cell in cells if cell.name not in names or cell.runtime == first[cell.name]]


def list_cells(sessions: Sequence[str]) -> tuple[list[PlannedCell], set[str]]:
    """The cells of these sessions, or else of a pull request; and the sessions that must run alone."""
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
    return cells, {
        name for name, session in nox.registry.get().items() if session.requires or not session.allow_parallel
    }


def session_names() -> set[str]:
    import nox.registry

    list_cells([])
    return set(nox.registry.get())


_SUITES: Final = {"uv": "tests", "npm": "typescript"}
_ON_EVERY_SERVER: Final = frozenset({"inspector", "contract", "transport", "compare"})
# A user's own session is never left out, since the gate cannot know which files it reads.
_SKIPPABLE: Final = _ON_EVERY_SERVER | {"lint", *_SUITES.values()}


def changed_files(root: Path, since: str) -> list[Path]:
    try:
        return edited_files(root, since)
    except InputError as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"--changed needs a git repository with a commit to compare with; {cause}"
        ) from error


def untouched_sessions(files: Iterable[Path], config: Config) -> frozenset[str]:
    return _SKIPPABLE.difference(*(_touched(file, config) for file in files))


def _touched(file: Path, config: Config) -> frozenset[str]:
    if any(server.cases and file.is_relative_to(server.cases) for server in config.servers.values()):
        return _SKIPPABLE - {"lint", "contract"}
    if any(file == server.contract for server in config.servers.values()):
        return _SKIPPABLE - {"lint"}
    touched: frozenset[str] = frozenset()
    for server in config.servers.values():
        if not file.is_relative_to(server.cwd):
            continue
        if server.install is None or server.cwd == config.root:
            return _SKIPPABLE
        only_a_test = file.relative_to(server.cwd).parts[0] in ("test", "tests")
        touched |= {"lint", _SUITES[server.install], *(() if only_a_test else _ON_EVERY_SERVER)}
    if touched:
        return touched
    if file.is_relative_to(config.root / "inspector"):
        return frozenset({"inspector"})
    return frozenset() if is_manual(file, config.root) else _SKIPPABLE


def is_manual(file: Path, root: Path) -> bool:
    return file.suffix == ".md" and (file.parent == root or file.is_relative_to(root / "docs"))
