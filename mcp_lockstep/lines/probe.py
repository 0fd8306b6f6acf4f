"""Learning which lines of a Python or Node server each call ran, with no change to the server.

Variables make each Python and Node process load a small script from `inside/`, which connects to a socket
of ours and answers questions. We ask after the server has answered, so the same calls give the same lines.
"""

import json
import os
import shutil
import socket
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final, NamedTuple

from mcp_lockstep.config.servers import Server
from mcp_lockstep.launch.cleanup import temporary_folder

_ANSWER_SECONDS: Final = 5
_LONGEST_SOCKET_FOLDER: Final = 60


class Line(NamedTuple):
    file: str
    """The resolved path."""
    number: int


@dataclass
class _Process:
    channel: socket.socket
    received: bytes = b""
    is_asked: bool = False
    has_answered: bool = False


class Probe(ExitStack):
    """Follows every process of the servers that it is attached to, also after a restart."""

    def __init__(
        self, files: Iterable[Path], scripts: Iterable[Path] = (), foreign: Mapping[Path, Sequence[int]] = {}
    ) -> None:
        """Trace the `files`, less their `foreign` rows. Node may load them through `scripts` with a map."""
        super().__init__()
        self.startup: set[Line] = set()
        """The lines that ran outside the calls."""
        self.seen: set[Line] = set()
        """All lines that have run."""
        self._files = [str(file) for file in files]
        self._processes: list[_Process] = []
        self._newest_answers = True
        is_short = os.name == "nt" or len(tempfile.gettempdir()) <= _LONGEST_SOCKET_FOLDER
        folder = self.enter_context(temporary_folder("lockstep-probe-", None if is_short else Path("/tmp")))
        self._address = self._listen(folder)
        self.callback(self._hang_up)
        inside = folder / "inside"
        shutil.copytree(Path(__file__).with_name("inside"), inside, ignore=shutil.ignore_patterns("__*"))
        self._variables = {
            "PYTHONPATH": str(inside),
            "NODE_OPTIONS": f"--require {json.dumps(str(inside / 'probe.cjs'), ensure_ascii=False)}",
        }
        if self._files:  # V8 counts no blocks in code that comes from this cache.
            self._variables["NODE_DISABLE_COMPILE_CACHE"] = "1"
        settings = {
            "address": self._address,
            "files": self._files,
            "scripts": [*self._files, *map(str, scripts)],
            "foreign": {str(file): rows for file, rows in foreign.items()},
            "variables": self._variables,
        }
        (inside / "settings.json").write_text(json.dumps(settings), "utf-8")

    def attached(self, server: Server) -> Server:
        """The server with the variables that load the probe, and a way out of its sandbox to the socket."""
        if server.url:
            return server
        env = self.variables(server.env)
        http = server.http and replace(server.http, env=self.variables({**server.env, **server.http.env}))
        sockets = [self._address] if isinstance(self._address, str) else []
        return replace(server, env=env, http=http, fakes=(*server.fakes, *sockets))

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """The variables, with ours in front of any that have the same name."""
        joined = dict(env)
        for name, value in self._variables.items():
            separator = os.pathsep if name == "PYTHONPATH" else " "
            joined[name] = separator.join(filter(None, (value, env.get(name))))
        return joined

    def started(self) -> None:
        """Call this after each handshake. It sets start-up aside, and hides the probe's variables."""
        self.startup |= self._lines(b"s")

    def take(self) -> frozenset[Line]:
        """The lines that ran since the last `take` or `started`."""
        return self._lines(b"t")

    def answers(self, question: bytes = b"t") -> Iterator[dict[str, Any]]:
        """What the processes say, the oldest process first."""
        with suppress(BlockingIOError):
            while True:
                self._processes.append(_Process(self._listener.accept()[0]))
        for process in self._processes:
            if not process.is_asked:
                process.is_asked = True
                with suppress(OSError):
                    process.channel.send(question)
        for process in self._processes.copy():
            yield from map(json.loads, self._read(process))

    def _lines(self, question: bytes) -> frozenset[Line]:
        pairs = (pair for answer in self.answers(question) for pair in answer.get("lines", ()))
        lines = frozenset(Line(self._files[file], number) for file, number in pairs)
        self.seen |= lines
        return lines

    def _read(self, process: _Process) -> list[bytes]:
        """A wrapper that waits for its child may never answer, so wait only for a likely server."""
        waits = process.has_answered or (process is self._processes[-1] and self._newest_answers)
        try:
            while True:
                is_due = waits and not process.received.endswith(b"\n")
                process.channel.settimeout(_ANSWER_SECONDS if is_due else 0)
                if not (chunk := process.channel.recv(1 << 20)):
                    raise ConnectionResetError
                process.received += chunk
        except BlockingIOError:
            pass
        except TimeoutError:
            self._newest_answers &= process.has_answered
            process.has_answered = False
        except OSError:
            process.channel.close()
            self._processes.remove(process)
        *answers, process.received = process.received.split(b"\n")
        if answers:
            process.is_asked, process.has_answered = False, True
        return answers

    def _hang_up(self) -> None:
        for process in self._processes:
            process.channel.close()

    def _listen(self, folder: Path) -> str | int:
        """A Unix socket's path, or on Windows a port."""
        if os.name == "nt":
            self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        else:
            self._listener = self.enter_context(socket.socket(socket.AF_UNIX))
            self._listener.bind(str(folder / "socket"))
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        address = self._listener.getsockname()
        return address if isinstance(address, str) else int(address[1])
