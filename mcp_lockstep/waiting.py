"""Waiting with a deadline: for a condition, and for a lock that other processes may hold."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import filelock

_Answer = TypeVar("_Answer")


def wait_until(
    done: Callable[[], _Answer],
    seconds: float,
    *,
    every: float = 0.01,
    pause: Callable[[float], object] = time.sleep,
) -> _Answer:
    """The first true answer of `done()`, or its last false one. It is asked at once, and at the deadline."""
    deadline = time.monotonic() + seconds
    while not (answer := done()) and time.monotonic() < deadline:
        pause(every)
    return answer


def take_lock(
    file: Path,
    seconds: float,
    gave_up: Exception,
    *,
    on_delay: Callable[[], object] = lambda: None,
    leave_no_file: bool = False,
) -> "filelock.BaseFileLock":
    """Take a lock, or raise `gave_up`. Any thread may release it. `on_delay` is called after 2 seconds."""
    import filelock

    file.parent.mkdir(parents=True, exist_ok=True)
    lock = (filelock.SoftFileLock if leave_no_file else filelock.FileLock)(file, thread_local=False)
    try:
        try:
            lock.acquire(timeout=min(seconds, 2))
        except filelock.Timeout:
            on_delay()
            lock.acquire(timeout=seconds)
    except filelock.Timeout as error:
        raise gave_up from error
    return lock
