"""Writing a file so that no crash or other writer spoils it, and telling which files of a folder changed."""

import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Final, NamedTuple

from mcp_lockstep.errors import InputError
from mcp_lockstep.waiting import take_lock, wait_until

_BUSY_SECONDS: Final = 2 if os.name == "nt" else 0
_TURN_SECONDS: Final = 120


def write_atomically(path: Path, text: str | bytes) -> None:
    content = text if isinstance(text, bytes) else text.encode("utf-8", errors="backslashreplace")
    target = path.resolve()  # Replace what a link points to, not the link.
    draft = target.with_name(f".{target.name}.{os.urandom(6).hex()}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            move(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror}") from error


@contextmanager
def only_writer(folder: Path) -> Iterator[None]:
    """Wait for other processes that read and then write files in the folder, and keep them out meanwhile."""
    file = folder / ".mcp-lockstep.lock"
    busy = InputError(f"{folder}: another run is still writing there; if none is, delete {file}")
    try:
        lock = take_lock(file, _TURN_SECONDS, busy, leave_no_file=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def move(source: Path, target: Path) -> None:
    """Rename a file. On Windows, try again while a reader or a virus scanner has either file open."""

    def moved() -> bool:
        with suppress(PermissionError):
            source.replace(target)
            return True
        return False

    if not wait_until(moved, _BUSY_SECONDS):
        source.replace(target)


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
