"""Writing a file so that a crash leaves the old content or the new, never a mix, and no writer is lost."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Final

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
