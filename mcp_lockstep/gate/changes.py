"""Which sessions an edit cannot affect, for `--changed` and `--watch`. An unknown file affects them all."""

from collections.abc import Iterable
from pathlib import Path
from typing import Final

from mcp_lockstep.config import Config
from mcp_lockstep.errors import InputError
from mcp_lockstep.git import edited_files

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
