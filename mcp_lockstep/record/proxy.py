"""Standing in for a server on stdio or Streamable HTTP, while the calls of a host become a case."""

import contextlib
import os
import pickle
import re
import shutil
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Final

import psutil

from mcp_lockstep.client.client import encode
from mcp_lockstep.client.http.exchange import is_response, json_object
from mcp_lockstep.client.http.http_transport import HttpTransport
from mcp_lockstep.client.reply import INTERNAL_ERROR
from mcp_lockstep.client.transport import Closed, Delivery, Oversized, RequestId
from mcp_lockstep.config.servers import Server, expand
from mcp_lockstep.documents.walk import member
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.errors import InputError, LockstepError, ServerError
from mcp_lockstep.launch.child import CHUNK_BYTES, Child
from mcp_lockstep.launch.endpoint import Endpoint
from mcp_lockstep.launch.fakes import Fakes, with_fakes
from mcp_lockstep.launch.sandbox.policy import containment_of, traces_of
from mcp_lockstep.launch.sandbox.session import Sandbox
from mcp_lockstep.launch.state import environment, placeholders
from mcp_lockstep.record.origins import scratch_for
from mcp_lockstep.record.tap import RecordingJob, Tap, cause_of, log_line, write_all
from mcp_lockstep.record.traffic import era_of
from mcp_lockstep.record.upstream import recorded_exchanges, refusal_notes
from mcp_lockstep.secrets import mask
from mcp_lockstep.waiting import wait_until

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
        for process in child.family():
            with contextlib.suppress(psutil.Error, ValueError):
                if process.pid == inside if inside else process.ppid() == os.getpid():
                    process.send_signal(number)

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


_RELEASE_SECONDS: Final = 0.05
# A server may hold back the head of its stream, which must not hold up the host.
_STREAM_SECONDS: Final = 0.2


def relay_http(endpoint: Endpoint, timeout: float, tap: Tap) -> int:
    """Relay until the host closes stdin, and the requests still open have had `timeout` to end."""
    relay = _Relay(endpoint, timeout, tap)
    try:
        for line in sys.stdin.buffer:
            if line.strip():
                relay.send(line.rstrip(b"\r\n"))
        wait_until(lambda: not relay.is_busy(), timeout)
    finally:
        relay.close()
    return 0


class _Relay:
    """Passes messages both ways. A host may try one era and then the other, so each has a transport."""

    def __init__(self, endpoint: Endpoint, timeout: float, tap: Tap) -> None:
        self._tap = tap
        self._transports = {era: HttpTransport(endpoint, era, timeout) for era in ERAS}
        self._era: Era = "legacy"
        self._open: dict[RequestId, str] = {}
        """The method of each request that the host still waits on."""
        self._stdout = threading.Lock()
        for transport in self._transports.values():
            _in_background(self._receive, transport)

    def send(self, line: bytes) -> None:
        self._tap.copy("host", line + b"\n")
        # The transport reads the message only to derive headers. What is no object gets the plain ones.
        message = json_object(line) or {"jsonrpc": "2.0"}
        method, params = message.get("method"), member(message, "params")
        message = {**message, "params": {**params, "_meta": member(params, "_meta")}}
        if method and isinstance(message.get("id"), str | int):
            self._era = era_of(params)
            self._open[message["id"]] = method
        transport = self._transports[self._era]
        if method == "notifications/cancelled" and isinstance(params.get("requestId"), str | int):
            self._open.pop(params["requestId"], None)
            if self._era == "modern" and transport.abandon(params["requestId"]):
                return
        transport.send(message, line)
        if method == "notifications/initialized":
            _in_background(transport.listen).join(_STREAM_SECONDS)

    def is_busy(self) -> bool:
        return any(method != "subscriptions/listen" for method in list(self._open.values()))

    def close(self) -> None:
        for transport in self._transports.values():
            transport.flush()
            transport.close(0)

    def _receive(self, transport: HttpTransport) -> None:
        while True:
            try:
                if delivery := transport.receive(1):
                    self._deliver(delivery)
            except Closed as end:
                time.sleep(
                    _RELEASE_SECONDS
                )  # The transport lets go of a request just after it reports the end.
                for request in [key for key in list(self._open) if not transport.carries(key)]:
                    self._fail(request, str(end))
                if not isinstance(end, Oversized):
                    return

    def _deliver(self, delivery: Delivery) -> None:
        message = json_object(delivery.line)
        is_answer = is_response(message) and isinstance(message.get("id"), str | int)
        if (is_answer and (delivery.head.ok or message["id"] in self._open)) or "method" in message:
            # JSON has line breaks only between its tokens, and on stdio one would end the message.
            line = re.sub(rb"[\r\n]", b" ", delivery.line.strip()) + b"\n"
            if not delivery.head.denied:
                self._tap.copy("server", line)
            self._write(line)
            if is_answer:
                self._open.pop(message["id"], None)
        request = delivery.sent.get("id") if "method" in delivery.sent else None
        if delivery.ending and isinstance(request, str | int):
            hint = "; give it a token with --header" if delivery.head.status == 401 else ""
            self._fail(request, delivery.ending + hint, member(message, "error"))

    def _fail(self, request: RequestId, cause: str, error: dict[str, Any] | None = None) -> None:
        """Send the host an error for a request that ended without an answer, or it would wait for ever."""
        if method := self._open.get(request):
            if method != "server/discover":  # Hosts send it to find out the era.
                log_line(f"on {method} the server {cause}")
            ours = {"code": INTERNAL_ERROR, "message": mask(f"the server {cause}")}
            usable = error and isinstance(error.get("code"), int) and isinstance(error.get("message"), str)
            self._write(encode({"jsonrpc": "2.0", "id": request, "error": error if usable else ours}) + b"\n")
            self._open.pop(request, None)

    def _write(self, line: bytes) -> None:
        with self._stdout, contextlib.suppress(OSError):
            write_all(1, line)


def _in_background(work: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread


def record_host(
    selection: Selection, server: Server, out: Path, name: str | None, folder: Path | None, era: Era | None
) -> int:
    """Relay until the host or the server leaves, and end as the server did. `folder` is its {scratch}."""
    config = selection.config
    if "record" in server.command and any(word.endswith(str(out)) for word in server.command):
        raise InputError(f"{server.name} is this very recorder; end with `-- COMMAND...` of the real server")
    if selection.servers[1:]:
        log_line(f"serves {server.name}, the first server of {config.file}; --server picks another")
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_for(server, folder, config.timeout))
        tap = Tap(RecordingJob(out.expanduser().absolute(), server, scratch, name, era))
        stack.callback(tap.close)
        if selection.transports(server)[0] == "stdio":
            fakes = stack.enter_context(with_fakes(server, http=False))
            _copy_exchanges(fakes, tap)
            code = relay_stdio(fakes.server, scratch.path, tap)
        else:
            from mcp_lockstep.driver.connections import serving

            served = stack.enter_context(serving(server, config, scratch.path))
            _copy_exchanges(served.fakes, tap)
            code = relay_http(served.endpoint, config.timeout, tap)
    for note in refusal_notes(server):
        log_line(note)
    if code < 0:  # The host is to see the signal that ended the server.
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code


def _copy_exchanges(fakes: Fakes, tap: Tap) -> None:
    if fakes.upstream:
        fakes.upstream.hand_over(lambda done: tap.copy("upstream", pickle.dumps(recorded_exchanges(done))))
