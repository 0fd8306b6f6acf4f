"""Listing what a folder holds, and telling whether a file has changed."""

import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Final, NamedTuple

MOST_FILES: Final = 2000
_LARGEST_ARCHIVE: Final = 8 << 20
_MEMBER_TEXTS: Final[dict[tuple[int, int], str]] = {}
"""By checksum and size. Most members of a document stay as they are from one write to the next."""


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


def zip_members(path: str) -> dict[str, str] | None:
    """The texts in a zip file, with each XML tag on a line. A binary member stands as its checksum."""
    try:
        with zipfile.ZipFile(path) as archive:
            infos = archive.infolist()
            if sum(info.file_size for info in infos) > _LARGEST_ARCHIVE:
                return None
            if len(_MEMBER_TEXTS) > MOST_FILES:
                _MEMBER_TEXTS.clear()
            for info in (info for info in infos if (info.CRC, info.file_size) not in _MEMBER_TEXTS):
                content = archive.read(info)
                text = f"checksum {info.CRC:x}" if b"\0" in content else content.decode(errors="replace")
                _MEMBER_TEXTS[info.CRC, info.file_size] = text.replace("><", ">\n<")
            return {info.filename: _MEMBER_TEXTS[info.CRC, info.file_size] for info in infos}
    except (OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error):
        return None
