"""Listing what a folder holds, and telling whether a file has changed."""

import os
import stat
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Final, NamedTuple

MOST_FILES: Final = 2000


class Entry(NamedTuple):
    name: str
    """The path below the listed folder, with forward slashes."""
    path: str
    status: os.stat_result


def entries(
    folder: Path,
    prefix: str = "",
    *,
    most: int | None = MOST_FILES,
    skip: Callable[[Entry], bool] = lambda _: False,
) -> list[Entry]:
    """The files and folders below `folder`, each folder before what it holds. Links are not followed."""

    def below(parent: str, start: str) -> Iterator[Entry]:
        try:
            found = sorted(os.scandir(parent), key=lambda child: child.name)
        except OSError:
            return
        for child in found:
            try:
                entry = Entry(start + child.name, child.path, child.stat(follow_symlinks=False))
            except OSError:
                continue  # The server is still at work.
            if not skip(entry):
                yield entry
                if stat.S_ISDIR(entry.status.st_mode):
                    yield from below(entry.path, f"{entry.name}/")

    return list(islice(below(str(folder), prefix), most))


def stamp(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns
