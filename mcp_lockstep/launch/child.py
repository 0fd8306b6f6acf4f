"""Child processes that end, with all their descendants, when their `with` block or the run does.

The pytest plugin imports this in a server's own environment, so it needs only the standard library.
"""

import atexit
import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import IO, TYPE_CHECKING, Final, TypeVar

from mcp_lockstep.launch import cleanup
from mcp_lockstep.launch.cleanup import KILL, MARK_VARIABLE, ProcessTree, interrupted

if sys.platform == "win32":
    from mcp_lockstep.launch.windows import CREATION_FLAGS, Job, command_line
else:
    CREATION_FLAGS = 0

if TYPE_CHECKING:
    import psutil

CHUNK_BYTES: Final = 1 << 16
_LOG_BYTES: Final = 1 << 20
# On Windows a wait is deaf to Ctrl-C until it ends.
_LONGEST_WAIT: Final = 0.2

Stdio = bool | tuple[int, int, int]
_Self = TypeVar("_Self", bound="Child")
_running: Final[set["Child"]] = set()


class Child:
    """Starts `command`, or raises OSError. By default its stdin is empty, and all that it prints is logged.

    - `stdio`: the caller owns the pipes `stdin` and `stdout`, and only stderr is logged. Three descriptors
      are its stdin, stdout and stderr instead.
    - `interactive`: it reads our stdin, and prints to a terminal of its own if we print to one.
    - `on_output`: called, on another thread, with each piece of the log.
    - `grace`: seconds that it gets to clean up after an interrupt, before it is killed.
    - `descriptors`: open files that it inherits.
    """

    def __init__(
        self,
        command: Sequence[str],
        *,
        cwd: Path,
        env: Mapping[str, str],
        stdio: Stdio = False,
        interactive: bool = False,
        on_output: Callable[[bytes], object] = len,
        grace: float = 0,
        descriptors: Sequence[int] = (),
    ) -> None:
        if interrupted.is_set():
            raise KeyboardInterrupt
        line: str | Sequence[str] = command
        if sys.platform == "win32":
            line = command_line(command, cwd, env)
        else:
            cleanup.start_reaper()
        mark = os.urandom(8).hex()
        reader, writer = _terminal() if interactive and sys.stdout.isatty() else os.pipe()
        own_pipes = (subprocess.PIPE, subprocess.PIPE, writer)
        logged = (None if interactive else subprocess.DEVNULL, writer, writer)
        stdin, stdout, stderr = stdio if isinstance(stdio, tuple) else own_pipes if stdio else logged
        try:
            self._popen = subprocess.Popen(
                line,
                cwd=cwd,
                env={**env, MARK_VARIABLE: mark},
                bufsize=0,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                pass_fds=descriptors,
                start_new_session=True,
                creationflags=CREATION_FLAGS,
            )
            if sys.platform == "win32":
                self._tree = Job(self._popen, grace)
            else:
                self._tree = ProcessTree(self._popen.pid, mark, grace)
                cleanup.watch(self._tree)
        except BaseException:
            os.close(reader)
            raise
        finally:
            os.close(writer)
        self.stdin: IO[bytes] | None = self._popen.stdin
        self.stdout: IO[bytes] | None = self._popen.stdout
        self._follow(reader, on_output)
        _running.add(self)

    def _follow(self, log: int, on_output: Callable[[bytes], object]) -> None:
        """Start to keep the log, and to wait for the exit."""
        self.log_bytes = 0
        self._log = bytearray()
        self._exited = threading.Event()
        self._logger = threading.Thread(target=self._keep_log, args=(log, on_output), daemon=True)
        self._logger.start()
        threading.Thread(target=self._await_exit, daemon=True).start()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()

    @property
    def exit_code(self) -> int | None:
        return self._popen.returncode

    def ending(self) -> str:
        """How the process exited, as the end of a sentence."""
        code = self.exit_code or 0
        return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"

    def log(self) -> str:
        """The last mebibyte of the log."""
        return bytes(self._log).decode(errors="replace")

    def wait(self, seconds: float) -> bool:
        """Wait for the process to exit, and return whether it did so in time."""
        deadline = time.monotonic() + seconds
        while not self._exited.wait(min(deadline - time.monotonic(), _LONGEST_WAIT)):
            if time.monotonic() >= deadline:
                return False
        return True

    def family(self) -> list["psutil.Process"]:
        """The process and its descendants, as far as they still run."""
        return self._tree.members()

    def terminate(self) -> None:
        """Send SIGTERM to the process group. Windows has no such signal, and kills the process."""
        if sys.platform == "win32":
            with contextlib.suppress(OSError):
                self._popen.terminate()
        else:
            self._tree.signal(signal.SIGTERM)

    def kill(self) -> None:
        """End the process and every descendant. Safe to repeat, from any thread."""
        if self in _running:
            self._tree.end()
            if self.exit_code is None:  # Without psutil, the descendants cannot be listed.
                self._kill_group()
                with contextlib.suppress(OSError):
                    self._popen.kill()
            self.wait(1)
            self._logger.join(1)
            self.disown()

    def finish(self) -> None:
        """After the process has exited, end its group and read its last output. Daemons run on."""
        self._kill_group()
        self.disown()
        self._logger.join(2)

    def disown(self) -> None:
        """Let whatever the process started run on."""
        _running.discard(self)
        if sys.platform == "win32":
            self._tree.release()
        else:
            cleanup.forget(self._tree)

    def _kill_group(self) -> None:
        """Kill the process group, except on Windows, which cannot tell a daemon from other descendants."""
        if sys.platform != "win32":
            self._tree.signal(KILL)

    def _await_exit(self) -> None:
        self._popen.wait()
        self._exited.set()

    def _keep_log(self, reader: int, on_output: Callable[[bytes], object]) -> None:
        # Where a pipe ends, a terminal raises an error.
        with os.fdopen(reader, "rb", buffering=0) as output, contextlib.suppress(OSError):
            while chunk := output.read(CHUNK_BYTES):
                self.log_bytes += len(chunk)
                self._log += chunk
                del self._log[:-_LOG_BYTES]
                on_output(chunk)


def _terminal() -> tuple[int, int]:
    """The two ends of a pseudo-terminal, on which programs use their colours. Windows has none."""
    if sys.platform == "win32":
        return os.pipe()
    import fcntl
    import termios

    reader, writer = os.openpty()
    fcntl.ioctl(writer, termios.TIOCSWINSZ, fcntl.ioctl(sys.stdout, termios.TIOCGWINSZ, bytes(8)))
    return reader, writer


@atexit.register
def kill_all() -> None:
    """End every process that this run started."""
    for child in tuple(_running):
        child.kill()


Item = TypeVar("Item")
Result = TypeVar("Result")


def concurrently(work: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """`map` on threads. It returns or raises only once every thread has cleaned up after itself."""
    todo = list(items)
    if len(todo) < 2:
        return [work(item) for item in todo]
    try:
        with ThreadPoolExecutor(max(2, os.cpu_count() or 1)) as pool:
            try:
                futures = [pool.submit(work, item) for item in todo]
                while wait(futures, timeout=0.2).not_done:
                    pass  # On Windows a wait without a timeout is deaf to Ctrl-C.
            except BaseException:
                interrupted.set()
                kill_all()
                raise
    except BaseException:
        interrupted.clear()
        raise
    return [future.result() for future in futures]
