"""Noticing that a repo has lost its contract or cases. Only one that never had them passes without."""

import difflib
from pathlib import Path

from mcp_lockstep.config import Config
from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError
from mcp_lockstep.git import git_answer, repository_of


def refuse_if_lost(key: str, path: Path, config: Config) -> None:
    """`path` is the default of that key in lockstep.yml, and does not exist."""
    name = path.relative_to(config.root).as_posix()
    repository = repository_of(config.root)
    if moved := _near_miss(name, config.root):
        cause = f"but there is {display(config.root / moved)}; move that back, or name it"
    elif repository and git_answer(config.root, "ls-tree", "HEAD", "--", name):
        cause = "though the last commit has it; restore it, commit its removal, or name its new place"
    else:
        return
    raise InputError(f"there is no {display(path)}, {cause} under `{key}` in {config.file}")


def _near_miss(name: str, root: Path) -> str | None:
    """Both defaults lie one folder down, so that is where a renamed folder or file would be."""
    if name.count("/") > 1:
        return None  # It is a server's own, and the files of other servers look much like it.
    others = [path.relative_to(root).as_posix() for path in root.glob("[!.]*/*")]
    moved = (
        other
        for other in others
        if other.endswith("/tools.contract.json") and other.endswith(Path(name).name)
    )
    return next(moved, None) or next(iter(difflib.get_close_matches(name, others, 1, 0.9)), None)
