"""The files that a server has left: below its scratch folder, and wherever its sandbox saw it write."""

import os
import stat
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import filterfalse
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import WithMode
from mcp_lockstep.snapshot import Entry, entries, zip_members

LARGEST_FILE: Final = 1 << 20
# Two writes within one tick of the file system's clock leave the same time on a file.
_TICK_SECONDS: Final = 0.02


@dataclass(frozen=True)
class Stored:
    mode: str
    text: str | None
    """The content. None for a folder, a link, or a large or binary file, of which only presence counts."""
    written: int = 0
    """When a file that is no text was last written."""
    members: Mapping[str, str] | None = field(default=None, hash=False)
    """The texts in a zip file, such as a spreadsheet or a slide deck, by their names."""


Files = Mapping[str, Stored]
DELETED: Final = Stored("", None)
"""Stands for a file of the machine that the server has deleted in its sandbox."""


class FolderWatch:
    """Snapshots of a server's files. It reads again only those that have changed."""

    def __init__(self, root: Path, written: Callable[[], Mapping[str, Entry | None]] = dict) -> None:
        self._root, self._written = root, written
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._files: Files = {}
        self._looked = 0.0

    def files(self) -> Files:
        stamps: dict[str, tuple[int, ...]] = {}
        now, written = time.time(), self._written()
        files = {name: DELETED for name, entry in written.items() if entry is None}
        outside = [entry._replace(name=name) for name, entry in written.items() if entry]
        found = [*entries(self._root, skip=_is_inside_git), *filterfalse(_is_inside_git, outside)]
        for name, path, status in found:
            stamps[name] = (status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
            same = self._stamps.get(name) == stamps[name] and status.st_ctime < self._looked - _TICK_SECONDS
            files[name] = self._files[name] if same else _read(path, status)
            if files[name] == self._files.get(name):
                files[name] = self._files[name]
        self._stamps, self._looked = stamps, now
        if files != self._files:
            self._files = files
        return self._files


def contents(root: Path) -> dict[str, Any]:
    """All that a folder holds, as a case's `files` would seed it. Of a mode only the right to run is kept."""
    found: dict[str, Any] = {}
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root).as_posix()
        if path.is_file():
            found[name] = content_of(path)
        elif path.is_dir() and not any(path.iterdir()):
            found[f"{name}/"] = ""
    return found


def content_of(file: Path) -> str | bytes | WithMode:
    status = file.stat()
    text = _read(str(file), status).text
    content = file.read_bytes() if text is None else text
    return WithMode(content, status.st_mode & 0o777) if status.st_mode & stat.S_IXUSR else content


def read_file(path: Path) -> Stored:
    return _read(str(path), path.lstat())


def _is_inside_git(entry: Entry) -> bool:
    """Whether a file is below .git, where names are hashes of times."""
    return "/.git/" in f"/{entry.name}"


def _read(path: str, status: os.stat_result) -> Stored:
    mode = f"{status.st_mode & 0o777:03o}"
    if not stat.S_ISREG(status.st_mode):
        return Stored(mode, None)
    with suppress(OSError, UnicodeDecodeError):
        if status.st_size <= LARGEST_FILE and "\0" not in (text := Path(path).read_bytes().decode()):
            return Stored(mode, text)
    members = zip_members(path) if status.st_size <= LARGEST_FILE else None
    return Stored(mode, None, 0 if members else status.st_mtime_ns, members)
