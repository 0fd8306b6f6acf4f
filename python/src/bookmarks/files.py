"""Changing a file that other threads and processes change too."""

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

ABANDONED_AFTER_SECONDS = 10
GIVE_UP_AFTER_SECONDS = 20


@contextmanager
def locked(file: Path) -> Iterator[None]:
    """Hold FILE.lock. It is a folder, because making one is atomic on every system and in every language."""
    lock = file.with_name(f"{file.name}.lock")
    file.parent.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + GIVE_UP_AFTER_SECONDS
    while not _take(lock):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{lock} is still held")
        _clear_if_abandoned(lock)
        time.sleep(0.01)
    try:
        yield
    finally:
        lock.rmdir()


def write_atomically(file: Path, text: str) -> None:
    """A reader, or a crash, finds the old content or the new, never a mix."""
    descriptor, name = tempfile.mkstemp(dir=file.parent, prefix=f"{file.name}.", suffix=".tmp")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as stream:
            stream.write(text.encode())
            stream.flush()
            os.fsync(descriptor)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _take(lock: Path) -> bool:
    try:
        lock.mkdir()
    except FileExistsError:
        return False
    return True


def _clear_if_abandoned(lock: Path) -> None:
    """Remove the lock of a process that was killed: one waiter at a time, lest two both take its place."""
    turn = lock.with_name(f"{lock.name}.clearing")
    if _is_abandoned(lock) and _take(turn):
        try:
            if _is_abandoned(lock):
                lock.rmdir()
        finally:
            turn.rmdir()


def _is_abandoned(lock: Path) -> bool:
    with suppress(FileNotFoundError):
        return time.time() - lock.stat().st_mtime > ABANDONED_AFTER_SECONDS
    return False
