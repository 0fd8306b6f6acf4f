"""Cleaning up after a run that could not do so itself, as after `kill -9`.

A run tells one small process, through a pipe, of each process and folder that it makes and removes.
The pipe closes however the run ends, and `reap.py` then removes whatever is still on its list.
"""

import atexit
import contextlib
import json
import os
import subprocess
import sys
import threading
from functools import cache
from pathlib import Path
from typing import Final

from mcp_lockstep.launch.family import MARK_VARIABLE, SPARED, Family

_lock: Final = threading.Lock()


def start() -> None:
    """Start the reaper. Call this before starting a process: the reaper sees only younger processes."""
    with _lock:
        _reaper()


def watch(leftover: Family | Path) -> None:
    _tell_reaper("+", leftover)


def forget(leftover: Family | Path) -> None:
    _tell_reaper("-", leftover)


def _tell_reaper(sign: str, leftover: Family | Path) -> None:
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
