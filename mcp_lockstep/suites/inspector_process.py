"""The Node process that keeps the Inspector's CLI loaded between calls. inspector/calls.mjs runs in it."""

import contextlib
import json
import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import IO, Final

from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.process import Process

INSPECTOR_FOLDER: Final = Path(__file__).absolute().parents[2] / "inspector"
# What `mcp-inspector --cli` loads.
_ENTRY: Final = "node_modules/@modelcontextprotocol/inspector/clients/cli/build/index.js"
# What calls.mjs writes to both of its outputs after a call, with the exit code.
_END: Final = r"\x00(\d)\x00"
_END_BYTES: Final = 3
_STOP_SECONDS: Final = 5


class InspectorProcess:
    """Starts on the first call, and again after each failure but a tool's. A stdio server ends with it."""

    def __init__(self, home: Path, folder: Path = INSPECTOR_FOLDER, path: str | None = None) -> None:
        """The Inspector is installed in `folder`. `path` is a PATH with its Node, if ours lacks that."""
        self._folder, self._env = folder, {"PATH": path} if path else {}
        self.home = home
        """An empty folder that stands in for the user's own settings and tokens."""
        self.serving: object = None
        """For the caller, to note which server the calls have been going to."""
        self._process: Process | None = None

    def __enter__(self) -> "InspectorProcess":
        return self

    def __exit__(self, error: type[BaseException] | None, *details: object) -> None:
        self._stop(0 if error else _STOP_SECONDS)

    def call(
        self, words: Sequence[str], env: Mapping[str, str], seconds: float
    ) -> tuple[int | None, bytes, str]:
        """The exit code (None if time ran out), stdout and stderr. `env` applies only to a new process."""
        process = self._process = self._process or self._start(env)
        logged = process.log_bytes
        assert process.stdin is not None
        assert process.stdout is not None
        with ThreadPoolExecutor(1) as worker:
            exchange = worker.submit(_exchange, process.stdin, process.stdout, json.dumps(words).encode())
            code, exited = None, False
            try:
                if wait([exchange], seconds).done:
                    code = exchange.result()[1]
                    exited = code is None and process.wait(_STOP_SECONDS)
            finally:
                if code is None:
                    process.kill()
        if code is None:
            self._stop(0)
            return process.exit_code if exited else None, exchange.result()[0], _log_since(process, logged)
        deadline = time.monotonic() + _STOP_SECONDS  # Another thread reads stderr, and may lag behind.
        while not re.search(_END, log := _log_since(process, logged)) and time.monotonic() < deadline:
            time.sleep(0.002)
        return code, exchange.result()[0], re.sub(_END, "", log)

    def end_server(self) -> None:
        """The next call on stdio starts a new one."""
        if self._process:
            self.call([], {}, 2 * _STOP_SECONDS)

    def _start(self, env: Mapping[str, str]) -> Process:
        if not (self._folder / _ENTRY).is_file():
            raise InputError(
                "the Inspector is not installed; run `npm ci` in inspector/, or `bash test.sh inspector`"
            )
        paths = {"script": str(self._folder / "calls.mjs"), "entry": str(self._folder / _ENTRY)}
        node = Server("Inspector", cwd=self.home, env={**env, **self._env}, sandbox=None)
        return Process(node, ["node", "{script}", "{entry}"], paths, stdio=True)

    def _stop(self, grace: float) -> None:
        process, self._process = self._process, None
        if process and process.stdin and process.stdout:
            with process.stdout, process:
                process.stdin.close()
                process.wait(grace)


def _log_since(process: Process, logged: int) -> str:
    new = process.log_bytes - logged
    return process.log().encode()[-new:].decode(errors="replace") if new else ""


def _exchange(stdin: IO[bytes], stdout: IO[bytes], line: bytes) -> tuple[bytes, int | None]:
    """What a call printed, and its exit code unless the process ended."""
    with contextlib.suppress(BrokenPipeError):  # It died while loading, and its stderr says why.
        stdin.write(line + b"\n")
    output = bytearray()
    while chunk := stdout.read(1 << 16):
        output += chunk
        if end := re.fullmatch(_END.encode(), output[-_END_BYTES:]):
            return bytes(output[:-_END_BYTES]), int(end[1])
    return bytes(output), None
