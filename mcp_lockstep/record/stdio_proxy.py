"""Standing between a host and the server that it meant to start, so that neither can tell."""

import contextlib
import os
import shutil
import signal
import threading
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Final

import psutil

from mcp_lockstep.config.servers import Server, expand
from mcp_lockstep.errors import LockstepError, ServerError
from mcp_lockstep.launch.child import CHUNK_BYTES, Child
from mcp_lockstep.launch.sandbox.policy import containment_of, traces_of
from mcp_lockstep.launch.sandbox.session import Sandbox
from mcp_lockstep.launch.state import environment, placeholders
from mcp_lockstep.record.tap import Tap, cause_of, log_line, write_all

_PASSED_ON: Final = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2")
_POLL_SECONDS: Final = 0.2
# For a host to read what the server wrote before it exited.
_DRAIN_SECONDS: Final = 60


def relay_stdio(server: Server, scratch: Path, tap: Tap) -> int:
    """Relay until the server exits. Returns its exit code, or minus the signal that ended it."""
    with _started(server, scratch) as (child, sandbox), _signals_passed_to(child, sandbox):
        threading.Thread(target=_to_server, args=(child.stdin, tap), daemon=True).start()
        answers = threading.Thread(target=_to_host, args=(child.stdout, tap), daemon=True)
        answers.start()
        while not child.wait(_POLL_SECONDS):
            pass
    answers.join(_DRAIN_SECONDS)
    code = child.exit_code or 0
    return 128 - code if sandbox and 128 < code < 128 + signal.NSIG else code  # Bubblewrap counts as a shell.


@contextlib.contextmanager
def _started(server: Server, scratch: Path) -> Iterator[tuple[Child, Sandbox | None]]:
    # As the host passed it: Python adds LC_CTYPE to `os.environ` where no locale is set.
    env = psutil.Process().environ() | environment(server, scratch)
    command = [expand(word, placeholders(server, scratch)) for word in server.command]
    with contextlib.ExitStack() as stack:
        sandbox = _sandbox_for(replace(server, env=env), command, stack)
        try:
            words, passed = (sandbox.command, sandbox.descriptors) if sandbox else (command, [])
            child = stack.enter_context(
                Child(words, cwd=server.cwd, env=env, stdio=True, on_output=_to_log, descriptors=passed)
            )
            if sandbox:
                sandbox.started()
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ServerError(
                f"{server.name}: cannot start {server.command[0]!r}: {cause}", server=server.name
            ) from error
        yield child, sandbox
        traces_of(server).refused |= dict.fromkeys(sandbox.refused() if sandbox else ())


def _sandbox_for(server: Server, command: list[str], stack: contextlib.ExitStack) -> Sandbox | None:
    """The sandbox in which the upstream is recorded. The host is served even if there can be none."""
    program = shutil.which(command[0], path=server.env.get("PATH")) or shutil.which(server.cwd / command[0])
    try:
        walls = containment_of(server).walls if program else None
        return stack.enter_context(Sandbox(walls, command, server.cwd, server.env)) if walls else None
    except (OSError, LockstepError) as error:
        log_line(f"records no upstream: {cause_of(error)}")
        return None


@contextlib.contextmanager
def _signals_passed_to(child: Child, sandbox: Sandbox | None) -> Iterator[None]:
    def pass_on(number: int, frame: object) -> None:
        inside = sandbox and sandbox.first_process
        for member in child.family():
            with contextlib.suppress(psutil.Error, ValueError):
                if member.pid == inside if inside else member.ppid() == os.getpid():
                    member.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    before = {number: signal.signal(number, pass_on) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _to_server(pipe: IO[bytes], tap: Tap) -> None:
    with contextlib.suppress(OSError), pipe:
        while data := os.read(0, CHUNK_BYTES):
            tap.copy("host", data)
            write_all(pipe.fileno(), data)


def _to_host(pipe: IO[bytes], tap: Tap) -> None:
    with contextlib.suppress(OSError), pipe:
        while data := pipe.read(CHUNK_BYTES):
            tap.copy("server", data)
            write_all(1, data)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # The host sees the end of the output at once.


def _to_log(data: bytes) -> None:
    with contextlib.suppress(OSError):
        write_all(2, data)
