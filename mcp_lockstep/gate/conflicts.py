"""Refusing to run on an update that is half merged: `copier update` exits 0 on a conflict.

This module runs before anything is installed, so it uses only the standard library.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final

from mcp_lockstep.errors import InputError

CHECKSUMS: Final = "mcp_lockstep/checksums.txt"
_MARKER: Final = re.compile(rb"(?m)^(?:<<<<<<<|>>>>>>>) ")


def refuse_conflicts(root: Path) -> None:
    if conflicts := "\n".join(_conflicts(root)):
        raise InputError(
            f"an update or a merge left conflicts in the template's files:\n{conflicts}\n"
            "Keep the lines that you want, delete the markers or the .rej file, and run this again."
        )


def _conflicts(root: Path) -> Iterator[str]:
    """A line for each conflict in the template's files, which the list of checksums names."""
    if not (root / CHECKSUMS).is_file():
        return
    listed = re.findall(r"(?m)^[0-9a-f]{16} (.+)", (root / CHECKSUMS).read_text("utf-8", errors="replace"))
    for name in sorted({CHECKSUMS, *listed}):
        content = (root / name).read_bytes() if (root / name).is_file() else b""
        if marker := _MARKER.search(content):
            yield f"  {name}:{len(content[: marker.end()].splitlines())}: a conflict marker"
        if (root / f"{name}.rej").exists():
            yield f"  {name}.rej: lines that could not be merged"
