"""Starting and ending processes on Windows.

There `npm` is the script npm.cmd, which only cmd.exe can run. A process tree is a job object, which
Windows itself ends once its owner has gone.
"""

import contextlib
import ctypes
import os
import re
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from ctypes import wintypes
from pathlib import Path
from typing import TYPE_CHECKING, Final

from mcp_lockstep.waiting import wait_until

_SCRIPTS: Final = (".bat", ".cmd")
_PROGRAMS: Final = (".com", ".exe", *_SCRIPTS)


def command_line(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> str:
    """The line that starts the program from the child's own folder or PATH, with these very arguments."""
    program, *arguments = command
    file = str(_find(program, cwd, env))
    if not file.lower().endswith(_SCRIPTS):
        return subprocess.list2cmdline([file, *arguments])
    shell = subprocess.list2cmdline([os.environ.get("COMSPEC", "cmd.exe")])
    return f'{shell} /d /e:on /v:off /s /c "{" ".join(map(_for_cmd, (file, *arguments)))}"'


def _find(program: str, cwd: Path, env: Mapping[str, str]) -> Path:
    """Find a program by its extension. npm also installs a bash script, which Windows cannot start."""
    bare = Path(program).name == program
    folders = [cwd / folder.strip('"') for folder in os.get_exec_path(env) if folder] if bare else [cwd]
    endings = ("",) if program.lower().endswith(_PROGRAMS) else _PROGRAMS
    for file in (folder / f"{program}{ending}" for folder in folders for ending in endings):
        if os.path.isfile(file):  # noqa: PTH113 - pathlib raises on a folder that we may not read.
            return file.absolute()
    raise FileNotFoundError(2, "no such program on PATH" if bare else "no such .exe, .cmd or .bat file")


def _for_cmd(word: str) -> str:
    """Quotes keep `&`, `|` and `^` from cmd.exe, also when the script passes its arguments on with `%*`."""
    if re.search(r"[\r\n]", word):
        raise OSError(22, "a .cmd or .bat script cannot be given an argument with a line break")
    if re.fullmatch(r"[\w./:@+-]+", word):
        return word
    word = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", word)
    # Nothing escapes `%`. An empty piece of %cd% after it keeps it from naming a variable.
    return '"' + word.replace("%", "%%cd:~,%") + '"'


assert sys.platform == "win32"

if TYPE_CHECKING:
    import psutil

CREATION_FLAGS: Final = subprocess.CREATE_NEW_PROCESS_GROUP | 0x4
"""0x4 starts the process suspended, so that it is in the job before it can start another."""

_KILL_ON_CLOSE: Final = 0x2000
_PROCESS_IDS: Final = 3
_EXTENDED_LIMITS: Final = 9
_CTRL_BREAK: Final = 1
_MOST_PROCESSES: Final = 4096
_KILL_SECONDS: Final = 5

_kernel: Final = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = wintypes.HANDLE


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, of which only the flags are set."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set", ctypes.c_size_t * 2),
        ("most_processes", wintypes.DWORD),
        ("affinity", ctypes.c_size_t),
        ("scheduling", wintypes.DWORD * 2),
        ("io_counters", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


class _ProcessIds(ctypes.Structure):
    """JOBOBJECT_BASIC_PROCESS_ID_LIST"""

    _fields_ = (
        ("assigned", wintypes.DWORD),
        ("listed", wintypes.DWORD),
        ("ids", ctypes.c_size_t * _MOST_PROCESSES),
    )


class Job:
    """Takes in a process that was started with CREATION_FLAGS, and lets it run. Raises OSError."""

    def __init__(self, leader: "subprocess.Popen[bytes]", grace: float) -> None:
        self._leader, self._grace = leader, grace
        self._lock = threading.Lock()
        self._handle = wintypes.HANDLE(_kernel.CreateJobObjectW(None, None))
        process = wintypes.HANDLE(int(leader._handle))  # type: ignore[attr-defined]
        if not (self._limit(_KILL_ON_CLOSE) and _kernel.AssignProcessToJobObject(self._handle, process)):
            error = ctypes.WinError(ctypes.get_last_error())
            leader.kill()
            self.release()
            raise error
        ctypes.WinDLL("ntdll").NtResumeProcess(process)

    def members(self) -> list["psutil.Process"]:
        import psutil

        found = []
        for pid in self._process_ids():
            with contextlib.suppress(psutil.Error):
                found.append(psutil.Process(pid))
        return found

    def end(self) -> None:
        """Send Ctrl-Break to the leader if it has a grace period, then kill every member."""
        try:
            # For a group that no longer exists, the whole console would get it.
            running = self._grace and self._leader.returncode is None
            if running and _kernel.GenerateConsoleCtrlEvent(_CTRL_BREAK, self._leader.pid):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self._leader.wait(self._grace)
        finally:
            with self._lock:
                _kernel.TerminateJobObject(self._handle, 1)
            wait_until(lambda: not self._process_ids(), _KILL_SECONDS)  # Until then they hold their files.

    def release(self) -> None:
        """Let the members that are left run on."""
        with self._lock:
            if self._handle:
                self._limit(0)
                _kernel.CloseHandle(self._handle)
                self._handle = wintypes.HANDLE()

    def _limit(self, flags: int) -> bool:
        limits = _Limits(flags=flags)
        size = ctypes.sizeof(limits)
        return bool(
            _kernel.SetInformationJobObject(self._handle, _EXTENDED_LIMITS, ctypes.byref(limits), size)
        )

    def _process_ids(self) -> list[int]:
        found = _ProcessIds()
        with self._lock:
            if self._handle:  # Without a handle, Windows would answer for the job that we are in ourselves.
                _kernel.QueryInformationJobObject(
                    self._handle, _PROCESS_IDS, ctypes.byref(found), ctypes.sizeof(found), None
                )
        return list(found.ids[: found.listed])
