"""Running a suite or a session under a deadline, and leaving none of its processes behind."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Final

DEADLINE_SECONDS: Final = 30 * 60
_GRACE_SECONDS: Final = 5


def interrupt_on_termination() -> None:
    """Make SIGTERM and a closed terminal unwind as Ctrl-C does, so that clean-up runs."""
    for name in ("SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.default_int_handler)


@contextlib.contextmanager
def started(
    command: Sequence[str], *, cwd: Path, env: Mapping[str, str], log: IO[bytes] | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """A child in a process group of its own, which ends with the block."""
    process = subprocess.Popen(
        command,
        cwd=cwd,
        env=env,
        stdin=subprocess.DEVNULL if log else None,
        stdout=log,
        stderr=log,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        if process.poll() is None:
            _interrupt(process)
        _signal_group(process, getattr(signal, "SIGKILL", signal.SIGTERM))


def _interrupt(process: "subprocess.Popen[bytes]") -> None:
    import psutil

    # Servers lead groups of their own, and cannot be traced to their parent once it has gone.
    descendants = []
    with contextlib.suppress(psutil.Error):
        descendants = psutil.Process(process.pid).children(recursive=True)
    try:
        _signal_group(process, signal.SIGTERM if _ignores_interrupts() else signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_GRACE_SECONDS)
    finally:
        for descendant in descendants:
            with contextlib.suppress(psutil.Error):
                descendant.kill()
        process.kill()
        process.wait(_GRACE_SECONDS)


def _ignores_interrupts() -> bool:
    """A shell's background job does, and its children inherit that."""
    return signal.getsignal(signal.SIGINT) is signal.SIG_IGN


def _signal_group(process: "subprocess.Popen[bytes]", number: int) -> None:
    if hasattr(os, "killpg"):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, number)
