"""Refusing to run on an update that is half merged: `copier update` exits 0 on a conflict.

This module runs before anything is installed, so it uses only the standard library.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from mcp_lockstep.errors import InputError

PIN: Final = "mcp_lockstep/pin.json"
"""Only a generated repo has this file, and each update rewrites it."""
_MERGED_BY_COPIER: Final = (
    *(".gitattributes", ".gitignore", "noxfile.py", "pyproject.toml", "test.sh", ".github/dependabot.yml"),
    *(f".github/workflows/{name}.yml" for name in ("cell", "ci", "deployed", "release", "weekly")),
    *("mcp_lockstep/**/*", "typescript/lockstep/*"),
)
_MARKER: Final = re.compile(rb"(?m)^(?:<<<<<<<|>>>>>>>) ")


def refuse_conflicts(root: Path) -> None:
    if (root / PIN).is_file() and (conflicts := "\n".join(_conflicts(root))):
        raise InputError(
            f"an update or a merge left conflicts in the template's files:\n{conflicts}\n"
            "Keep the lines that you want, delete the markers or the .rej file, and run this again."
        )


def _conflicts(root: Path) -> Iterator[str]:
    patterns = (*_MERGED_BY_COPIER, *(f"{pattern}.rej" for pattern in _MERGED_BY_COPIER))
    for file in sorted({file for pattern in patterns for file in root.glob(pattern)}):
        name = file.relative_to(root).as_posix()
        content = file.read_bytes() if file.is_file() and file.suffix != ".pyc" else b""
        if file.suffix == ".rej":
            yield f"  {name}: lines that could not be merged"
        elif marker := _MARKER.search(content):
            yield f"  {name}:{len(content[: marker.end()].splitlines())}: a conflict marker"
