"""Restarting a sandboxed Python server cheaply, as a fork of a process that has imported only its libraries.

That parent runs the server's own command, which `inside/fork_hook.py` holds before its first line. It
stays in its sandbox for as long as all that a fork has left there can be removed.
"""

import json
import os
import re
import shutil
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from mcp_lockstep.config.servers import Server
from mcp_lockstep.eras import Era
from mcp_lockstep.files import entries, stamp
from mcp_lockstep.launch.cleanup import KILL, MARK_VARIABLE, temporary_folder
from mcp_lockstep.launch.process import Process
from mcp_lockstep.launch.sandbox.policy import containment_of, traces_of
from mcp_lockstep.waiting import wait_until

if TYPE_CHECKING:
    import psutil

_ONLY_STARTS_PYTHON: Final = re.compile(rb"#!.*python|.*/(?:uvx?|python[\d.]*)$")
_CLEANUP_SECONDS: Final = 5


@dataclass(frozen=True)
class Libraries:
    files: Sequence[str] = ()
    """The resolved files of the libraries that a started Python server ran, in that order."""
    early: int = 0
    """How many of them ran before the server's own code set a variable or changed its folder."""
    offers: dict[Era, object] = field(default_factory=dict)
    """The greeting and the tools of a started server, in each era in which one has run so far."""


def may_be_forked(server: Server) -> bool:
    return bool(server.command and server.calls == "made-up" and containment_of(server).walls)


class Forks(ExitStack):
    """Forks one server, one process at a time. Closing ends the parent."""

    def __init__(self, server: Server, scratch: Path, libraries: Libraries, timeout: float) -> None:
        super().__init__()
        self.works = bool(libraries.files) and may_be_forked(server)
        """Whether to try a fork at all."""
        self._server, self._scratch, self.libraries, self._timeout = server, scratch, libraries, timeout
        self._parent: _Parent | None = None

    def fork(self) -> Process | None:
        """A new process of the server on stdio, or None if it has to be started."""
        # Any other wrapper may prepare state or read it, which it would have to do before each start.
        is_stateful = self._server.reset or self._server.services or any(self._scratch.iterdir())
        if not self.works or (is_stateful and not _only_starts_python(self._server)):
            return None
        try:
            if self._parent is None or self._parent.process.sandbox is None:
                self.close()
                parent = self.enter_context(_Parent())
                parent.start(self._server, self._scratch, self.libraries, self._timeout)
                self._parent = parent
            return _Fork(self._parent)
        except (OSError, ValueError):
            self.give_up()
            return None

    def give_up(self) -> None:
        self.works = False
        self.close()


def _only_starts_python(server: Server) -> bool:
    program = shutil.which(server.command[0]) or server.cwd / server.command[0]
    with suppress(OSError), Path(program).open("rb") as file:
        return any(map(_ONLY_STARTS_PYTHON.match, (os.fsencode(program), file.readline(500))))
    return False


class _Parent(ExitStack):
    def start(self, server: Server, scratch: Path, libraries: Libraries, timeout: float) -> None:
        """Raises OSError or ValueError if a fork would not be as good as a started server."""
        hook = self.enter_context(temporary_folder("lockstep-fork-"))
        shutil.copy(Path(__file__).with_name("inside") / "fork_hook.py", hook / "sitecustomize.py")
        # All forks of one parent put a set in the same order. So must those of the server's other version.
        env = {"PYTHONHASHSEED": "0", **server.env}
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(hook), env.get("PYTHONPATH"))))
        settings = {"libraries": libraries.files, "early": libraries.early, "scratch": str(scratch)}
        own = {"added": list(env.keys() - server.env.keys()), "mark": MARK_VARIABLE}
        (hook / "settings.json").write_text(json.dumps({**settings, **own}))
        files = _stamps(scratch)
        self.channel, far_end = map(self.enter_context, socket.socketpair())
        self._answers = self.enter_context(self.channel.makefile("rb"))
        with far_end, Path(os.devnull).open("wb") as log:
            ends = (far_end.fileno(), far_end.fileno(), log.fileno())
            self.process = self.enter_context(
                Process(replace(server, env=env), server.command, {"scratch": str(scratch)}, stdio=ends)
            )
        self.server, sandbox = server, self.process.sandbox
        if self.answer(timeout) != "ready" or not sandbox or _stamps(scratch) != files:
            raise ValueError("the command does more than start Python")
        self._layer, self._held = sandbox.layer, sandbox.layer.stamps()
        self.wrappers = self.process.family()
        if len({member.ppid() for member in self.wrappers}) < len(self.wrappers):
            raise ValueError("the command starts a helper, which would keep its state")

    def answer(self, seconds: float | None) -> Any:
        self.channel.settimeout(seconds)
        return json.loads(self._answers.readline())

    def undo_writes(self) -> bool:
        """Remove what a fork has written. False if the sandbox is not as it was before."""
        traces_of(self.server).in_working_folder |= self._layer.made_in(self.server.cwd)
        if (added := self._layer.added_since(self._held)) is None:
            return False
        with suppress(OSError, ValueError):
            # An overlay must be changed from inside, where no link leads to the machine's files either.
            self.channel.sendall(b"r" + json.dumps(added[::-1]).encode() + b"\n")
            return self.answer(_CLEANUP_SECONDS) is True
        return False


def _stamps(folder: Path) -> dict[str, object]:
    return {entry.name: stamp(entry.status) for entry in entries(folder)}


class _Fork(Process):
    def __init__(self, parent: _Parent) -> None:
        self._parent, self._closing = parent, threading.Lock()
        self.sandbox, self.as_found = parent.process.sandbox, parent.process.as_found
        self._code: int | None = None
        self._left_nothing = False
        (stdin, writer), (reader, stdout), (log, stderr) = os.pipe(), os.pipe(), os.pipe()
        self.stdin, self.stdout = os.fdopen(writer, "wb", 0), os.fdopen(reader, "rb", 0)
        self._follow(log, len)
        try:
            socket.send_fds(parent.channel, [b"f"], [stdin, stdout, stderr])
        finally:
            for pipe in (stdin, stdout, stderr):
                os.close(pipe)

    @property
    def exit_code(self) -> int | None:
        return self._code

    def family(self) -> list["psutil.Process"]:
        return [member for member in self._parent.process.family() if member not in self._parent.wrappers]

    def terminate(self, number: int = signal.SIGTERM) -> None:
        self._signal_family(number)

    def kill(self) -> None:
        with self._closing:
            if self.sandbox is None:
                return
            self.sandbox = None
            is_over = self._left_nothing or wait_until(self._kill_family, _CLEANUP_SECONDS)
            if not (is_over and self._parent.undo_writes()):
                self._parent.process.kill()
            self._logger.join(1)

    def _kill_family(self) -> bool:
        return not self._signal_family(KILL) and self._exited.is_set()

    def _signal_family(self, number: int) -> bool:
        import psutil

        members = self.family()
        for member in members:
            with suppress(psutil.Error):
                member.send_signal(number)
        return bool(members)

    def _await_exit(self) -> None:
        try:
            self._code, self._left_nothing = self._parent.answer(None)
        except (OSError, ValueError):  # The parent has gone, and its sandbox with it.
            self._code = -KILL
        self._exited.set()
