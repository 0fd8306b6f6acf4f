"""Cleaning up the processes and temporary folders of a run, however it ends: by a signal, or `kill -9`.

A run tells one small process, through a pipe, of each process and folder that it makes and removes.
The pipe closes however the run ends, and `reap.py` then removes whatever is still on its list.
"""

import atexit
import contextlib
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Final, NoReturn

from mcp_lockstep.waiting import wait_until

if TYPE_CHECKING:
    import psutil

interrupted: Final = threading.Event()
"""Tells worker threads that the run is stopping: Python delivers a signal to the main thread alone."""


class Terminated(KeyboardInterrupt):
    """SIGTERM or a closed terminal. Whatever handles Ctrl-C handles this too."""

    def __init__(self, number: int) -> None:
        self.number = number


def interrupt_on_termination() -> None:
    """Make SIGTERM, SIGHUP and Windows' Ctrl-Break raise `Terminated`."""

    def terminate(number: int, frame: FrameType | None) -> NoReturn:
        raise Terminated(number)

    for name in ("SIGTERM", "SIGHUP", "SIGBREAK"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), terminate)


def exit_code_after(interrupt: KeyboardInterrupt) -> int:
    """What a shell reports for a program that the signal ended."""
    return 128 + (interrupt.number if isinstance(interrupt, Terminated) else signal.SIGINT)


MARK_VARIABLE: Final = "MCP_LOCKSTEP_PROCESS"
SPARED: Final = "reaper"
"""The mark of a process that belongs to no process tree, because it has to clean up after them."""
KILL: Final = getattr(signal, "SIGKILL", signal.SIGTERM)
_KILL_SECONDS: Final = 5


@dataclass(frozen=True)
class ProcessTree:
    leader: int
    """The id of the first process, and so of the session and the process group that it leads."""
    mark: str
    """The value of MARK_VARIABLE, which finds a descendant that has left both its parent and its session."""
    grace: float = 0
    """Seconds that the leader gets to clean up before it is killed."""

    def members(self) -> list["psutil.Process"]:
        """The processes that still run. The list is empty in a server's own environment without psutil."""
        try:
            import psutil
        except ImportError:
            return []
        since = psutil.Process().create_time() - 1  # The clock may be adjusted.
        younger = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error):
                if (process := psutil.Process(pid)).create_time() >= since:
                    younger.append(process)
        found: dict[int, psutil.Process] = {}
        for process in sorted(younger, key=psutil.Process.create_time):  # Parents before their children.
            mark = None
            with contextlib.suppress(psutil.Error, OSError):
                mark = process.environ().get(MARK_VARIABLE)
            with contextlib.suppress(psutil.Error, OSError):
                in_session = sys.platform != "win32" and os.getsid(process.pid) == self.leader
                related = in_session or mark == self.mark or process.ppid() in found
                if related and mark != SPARED and process.status() != psutil.STATUS_ZOMBIE:
                    found[process.pid] = process
        return list(found.values())

    def signal(self, number: int) -> None:
        """Signal the leader's process group."""
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self.leader, number)

    def end(self) -> None:
        """Interrupt the leader if it has a grace period, then kill every member."""
        # Listed first, since some members cannot be traced once their parent has gone.
        members = self.members()
        try:
            if self.grace and members:
                self._interrupt()
        finally:
            deadline = time.monotonic() + _KILL_SECONDS
            while members and time.monotonic() < deadline:
                self._kill(members)
                time.sleep(0.005)
                members = self.members()

    def _interrupt(self) -> None:
        # A shell's background job ignores SIGINT, and its children inherit that.
        ignored = signal.getsignal(signal.SIGINT) is signal.SIG_IGN
        self.signal(signal.SIGTERM if ignored else signal.SIGINT)
        wait_until(
            lambda: all(member.pid != self.leader for member in self.members()), self.grace, every=0.02
        )

    def _kill(self, members: list["psutil.Process"]) -> None:
        import psutil

        self.signal(KILL)  # One signal for the whole group outruns a process that keeps forking.
        for member in members:
            with contextlib.suppress(psutil.Error):
                member.kill()


_lock: Final = threading.Lock()


def start_reaper() -> None:
    """Start the reaper. Call this before starting a process: the reaper sees only younger processes."""
    with _lock:
        _reaper()


def watch(leftover: ProcessTree | Path) -> None:
    _tell_reaper("+", leftover)


def forget(leftover: ProcessTree | Path) -> None:
    _tell_reaper("-", leftover)


def _tell_reaper(sign: str, leftover: ProcessTree | Path) -> None:
    entry = json.dumps(str(leftover) if isinstance(leftover, Path) else vars(leftover))
    # If someone has killed the reaper, the run still cleans up in the ordinary way.
    with _lock, contextlib.suppress(OSError, ValueError):
        pipe = _reaper().stdin
        assert pipe is not None
        pipe.write(f"{sign}{entry}\n".encode())


@cache
def _reaper() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-S", str(Path(__file__).with_name("reap.py"))],
        env={**os.environ, MARK_VARIABLE: SPARED},
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Out of Ctrl-C's reach on Windows.
    )


@atexit.register
def _dismiss() -> None:
    if _reaper.cache_info().currsize:
        with contextlib.suppress(subprocess.TimeoutExpired):
            _reaper().communicate(timeout=10)


@contextmanager
def temporary_folder(prefix: str = "lockstep-", parent: Path | None = None) -> Iterator[Path]:
    """Python removes tempfile's own as it starts to exit, when a database may still have to save there."""
    start_reaper()
    with _removed_afterwards(Path(tempfile.mkdtemp(prefix=prefix, dir=parent)).resolve()) as path:
        yield path


def scratch_folder() -> AbstractContextManager[Path]:
    """The folder that `{scratch}` names. The space in its name finds servers that forget to quote a path.

    All such names have the same rare letters, so that a search for "2" or "a" cannot find one server's
    paths and miss another's.
    """
    letters = ("".join(random.SystemRandom().sample("jqxz" * 3, k=12)) for _ in itertools.count())
    return first_free_folder(f"lockstep scratch {own}" for own in letters)


@contextmanager
def first_free_folder(names: Iterable[str]) -> Iterator[Path]:
    """A temporary folder with the first of these endless names that is not taken."""
    start_reaper()
    for name in names:
        path = Path(tempfile.gettempdir()).resolve() / name
        with contextlib.suppress(FileExistsError):
            path.mkdir(0o700)
            break
    with _removed_afterwards(path):
        yield path


@contextmanager
def _removed_afterwards(folder: Path) -> Iterator[Path]:
    watch(folder)
    try:
        yield folder
    finally:
        remove_folder(folder)
        forget(folder)


def remove_folder(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.is_dir() and not folder.is_symlink():  # TemporaryDirectory can remove read-only files.
        with contextlib.suppress(OSError), tempfile.TemporaryDirectory(dir=folder.parent) as trash:
            folder.chmod(0o700)
            folder.rename(Path(trash, folder.name))
