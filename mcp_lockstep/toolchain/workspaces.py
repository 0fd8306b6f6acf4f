"""Finding the npm, pnpm, Yarn or Bun workspace to which a Node project belongs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.documents import read

_MANAGERS_BY_LOCK: Final = {
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
}


@dataclass(frozen=True)
class Workspace:
    root: Path
    """The folder in which to install."""
    manager: str
    lock: Path
    members: tuple[Path, ...] = ()


def workspace_of(project: Path) -> Workspace:
    """The npm, pnpm, Yarn or Bun workspace of a project. One that has none is its own npm workspace."""
    alone = Workspace(project, "npm", project / "package-lock.json")
    for root in (project.resolve(), *project.resolve().parents):
        if (root / "pnpm-workspace.yaml").is_file():
            if alone.lock.exists():  # npm does not read pnpm's file, so it can install this project alone.
                return alone
            manager, lock, patterns = (
                "pnpm",
                "pnpm-lock.yaml",
                _setting(root / "pnpm-workspace.yaml", "packages"),
            )
        elif patterns := _setting(root / "package.json", "workspaces"):
            lock = next(
                (name for name in reversed(_MANAGERS_BY_LOCK) if (root / name).exists()), "package-lock.json"
            )
            manager = _MANAGERS_BY_LOCK[lock]
        else:
            continue
        members = _members(root, patterns.get("packages") if isinstance(patterns, dict) else patterns)
        if members and project.resolve() in (root, *members):
            return Workspace(root, manager, root / lock, members)
    return alone


def _setting(file: Path, name: str) -> Any:
    settings = read(file).data if file.is_file() and name.encode() in file.read_bytes() else None
    return settings.get(name) if isinstance(settings, dict) else None


def _members(root: Path, patterns: Any) -> tuple[Path, ...]:
    members: set[Path] = set()
    for pattern in map(str, patterns if isinstance(patterns, list) else ()):
        manifests = root.glob(f"./{pattern.removeprefix('!')}/package.json")
        found = {file.parent for file in manifests if "node_modules" not in file.relative_to(root).parts}
        members = members - found if pattern.startswith("!") else members | found
    return tuple(sorted(members))
