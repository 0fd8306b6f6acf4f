"""Letting another program, such as an SDK's client or the Inspector, start a server in its sandbox.

That program starts `Launcher.words` and then its command. The small process behind those words hands its
pipes to the engine, which starts the command on them as it starts any server, and ends as the command does.
"""

import os
import socket
import struct
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.config.servers import DOLLAR, Server, expand
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.files import stamp
from mcp_lockstep.launch.process import Process
from mcp_lockstep.launch.sandbox.policy import containment_of, refusal_advice
from mcp_lockstep.launch.state import environment

_SCRIPT: Final = Path(__file__).with_name("sandbox") / "__main__.py"
_CLEANUP_SECONDS: Final = 30


class Launcher(ExitStack):
    """Writes in `scratch` are real. Closing the launcher ends all that it has started."""

    def __init__(self, server: Server, scratch: Path) -> None:
        super().__init__()
        self.words: list[str] = []
        """Empty if the server has no sandbox."""
        self._server, self._scratch = server, scratch
        self._newest: Process | None = None
        if containment_of(server).walls is None:
            return
        address = f"mcp-lockstep-{os.urandom(16).hex()}"
        self.words = [sys.executable, "-I", "-S", str(_SCRIPT), address]
        listener = self.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(f"\0{address}")  # An abstract address has no file, whose path could be too long.
        listener.listen()
        self._callers = self.enter_context(ExitStack())
        _serve_until_closed(self, listener, threading.Thread(target=self._accept, args=(listener,)))

    def stdio_settings(self) -> dict[str, Any]:
        """How a client starts the server, as in a host's file of settings."""
        server, values = self._server, {"scratch": str(self._scratch)}
        program, *arguments = (*self.words, *(expand(word, values) for word in server.command))
        # Without a PATH of its own, the server would inherit the client's Node.
        env = {"PATH": os.pathsep.join(os.get_exec_path()), **environment(server, self._scratch)}
        return {"command": program, "args": arguments, "cwd": str(server.cwd), "env": env}

    def written(self) -> dict[str, object]:
        """A stamp for each file that the running command has changed outside `scratch`."""
        sandbox = self._newest and self._newest.sandbox
        entries = sandbox.layer.written() if sandbox else {}
        return {name: entry and stamp(entry.status) for name, entry in entries.items()}

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                caller = self._callers.enter_context(listener.accept()[0])
                _serve_until_closed(self._callers, caller, threading.Thread(target=self._run, args=(caller,)))

    def _run(self, caller: socket.socket) -> None:
        pid, uid, _ = struct.unpack("3i", caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        exit_code = 1
        with suppress(OSError), ExitStack() as stack:
            pipes = socket.recv_fds(caller, 1, 3)[1] if uid == os.getuid() else []
            for pipe in pipes:
                stack.callback(os.close, pipe)
            if len(pipes) == 3:
                try:
                    exit_code = self._exit_code(caller, pid, (pipes[0], pipes[1], pipes[2]))
                except LockstepError as error:
                    os.write(pipes[2], f"{error}\n".encode(errors="replace"))
        with suppress(OSError):
            caller.send(bytes([exit_code]))

    def _exit_code(self, caller: socket.socket, pid: int, pipes: tuple[int, int, int]) -> int:
        command = _strings_of(pid, "cmdline")[len(self.words) :]
        env = {
            name: value for name, _, value in (pair.partition("=") for pair in _strings_of(pid, "environ"))
        }
        values = {"scratch": str(self._scratch)}
        with Process(replace(self._server, env=env), command, values, stdio=pipes) as process:
            self._newest, sandbox = process, process.sandbox
            assert sandbox
            threading.Thread(target=_pass_signals, args=(caller, process), daemon=True).start()
            while not process.wait(1):  # The caller has the deadline, and its end ends the process.
                pass
            if refused := sandbox.refused():
                os.write(pipes[2], f"{refusal_advice(refused)}\n".encode())
        code = process.exit_code or 0
        return 128 - code if code < 0 else code


def _serve_until_closed(stack: ExitStack, end: socket.socket, thread: threading.Thread) -> None:
    """Start a thread that reads from a socket. Closing the stack wakes the thread, and waits for it."""

    def stop() -> None:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        thread.join(_CLEANUP_SECONDS)

    thread.daemon = True
    thread.start()
    stack.callback(stop)


def _strings_of(pid: int, file: str) -> list[str]:
    """The words or the variables that a process was started with, escaped so that `Process` keeps them."""
    return os.fsdecode(Path(f"/proc/{pid}/{file}").read_bytes()).replace("$", DOLLAR).split("\0")[:-1]


def _pass_signals(caller: socket.socket, process: Process) -> None:
    with suppress(OSError):
        while (number := caller.recv(1)) and process.sandbox and process.sandbox.signal(number[0]):
            pass
    process.kill()
