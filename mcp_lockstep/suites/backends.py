"""The state behind one running server: its scratch folder, its databases and its fake upstream.

Every suite gets them from `Backends`. Under the gate pytest itself is in the sandbox, while the fake and the
databases stay outside: `RemoteBackends` then asks the gate's process, which `hosting_pytest` has set up.
"""

import json
import os
import socket
import socketserver
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.launch import services
from mcp_lockstep.launch.cleanup import scratch_folder
from mcp_lockstep.launch.fakes import with_fakes
from mcp_lockstep.launch.launcher import Launcher
from mcp_lockstep.launch.state import freshen
from mcp_lockstep.reports.sanitizing import sanitize

HOSTED_VARIABLE: Final = "MCP_LOCKSTEP_BACKENDS"
"""The gate tells pytest here where each server's backends are. A bare pytest has no such variable."""
_ANSWER_SECONDS: Final = 600


class Backends(ExitStack):
    def __init__(self, server: Server, timeout: float) -> None:
        super().__init__()
        self._timeout = timeout
        with ExitStack() as stack:
            self.scratch = stack.enter_context(scratch_folder())
            fakes = stack.enter_context(with_fakes(server, http=False))
            self.server = services.filled(fakes.server, self.scratch)
            """The server with the settings that lead it to these backends."""
            self.push(stack.pop_all())
        self._declared, self._upstream = fakes.server, fakes.upstream
        self.upstream_url = fakes.upstream.url if fakes.upstream else None
        self._is_used = False

    def freshen(self, files: Mapping[str, Any], *, run_reset: bool = True) -> bool:
        """Go back to the state that a case starts from. `run_reset` is about the server's own command.

        Returns False if a server that is still running has lost its connections to a service.
        """
        lost: list[bool] = []
        if self._is_used:
            services.reset(self._declared, self.scratch, stop=lambda: lost.append(True))
        self._is_used = True
        server = self.server if run_reset else replace(self.server, reset=())
        freshen(server, self.scratch, files, self._timeout)
        if self._upstream:
            self._upstream.reset()
        return not lost

    def keep_start(self) -> None:
        """Have `freshen` keep the tables that the server has made as it started."""
        services.keep_start(self._declared, self.scratch)

    def script(self, replies: Sequence[ScriptedReply]) -> None:
        assert self._upstream
        self._upstream.script(replies)

    def observed(self) -> dict[str, Any]:
        """What `observe` sees of the upstream."""
        return self._upstream.observed() if self._upstream else {}


class RemoteBackends(Backends):
    """The files and the `reset` command stay on this side of the sandbox, where the server sees them."""

    def __init__(self, server: Server, timeout: float, hosted: Mapping[str, Any]) -> None:
        env, reset = {**server.env, **hosted["env"]}, tuple(hosted["reset"])
        super().__init__(Server(server.name, cwd=server.cwd, env=env, reset=reset, sandbox=None), timeout)
        self.upstream_url = hosted["upstream_url"]
        connection = self.enter_context(socket.create_connection(hosted["address"], _ANSWER_SECONDS))
        self._lines = self.enter_context(connection.makefile("rwb"))
        self._lines.write(f"{hosted['key']}\n".encode())

    def freshen(self, files: Mapping[str, Any], *, run_reset: bool = True) -> bool:
        is_connected = self._ask("freshen")
        return super().freshen(files, run_reset=run_reset) and is_connected

    def keep_start(self) -> None:
        self._ask("keep_start")

    def script(self, replies: Sequence[ScriptedReply]) -> None:
        self._ask("script", replies=[asdict(reply) for reply in replies])

    def observed(self) -> dict[str, Any]:
        return dict(self._ask("observed"))

    def _ask(self, action: str, **arguments: Any) -> Any:
        self._lines.write(json.dumps([action, arguments]).encode() + b"\n")
        self._lines.flush()
        answer = json.loads(self._lines.readline())
        if "error" in answer:
            raise LockstepError(answer["error"])
        return answer["result"]


def answers_to(lines: Iterable[bytes], actions: Mapping[str, Callable[..., object]]) -> Iterator[bytes]:
    """For each JSON line `[action, arguments]`, a line with that action's `result` or its `error`."""
    for line in lines:
        action, arguments = json.loads(line)
        try:
            answer = {"result": actions[action](**arguments)}
        except LockstepError as error:
            answer = {"error": sanitize(str(error))}
        yield json.dumps(answer).encode() + b"\n"


@contextmanager
def hosting_pytest(
    servers: Sequence[Server], config: Config, kept: Path
) -> Iterator[tuple[list[str], dict[str, str]]]:
    """The words that put pytest in its servers' sandbox, and its variables. Writes in `kept` are real."""
    if not servers:
        yield [], {}
        return
    with ExitStack() as stack:
        hosted, reaching = {}, []
        for server in servers:
            settings = config.for_server(server)
            own = replace(server, calls="recorded") if _has_upstream_case(server, settings) else server
            backends = stack.enter_context(Backends(own, settings.timeout))
            key = os.urandom(16).hex()  # Any user of the machine can connect to a loopback port.
            port = stack.enter_context(_serving(backends, key))
            reaching.append(backends.server.reaching(f"http://127.0.0.1:{port}"))
            hosted[server.name] = {
                "address": ["127.0.0.1", port],
                "key": key,
                "upstream_url": backends.upstream_url,
                "reset": backends.server.reset,
                "env": dict(backends.server.env.items() - server.env.items()),
            }
        # All of them run in one process, so they share the tightest sandbox.
        reaching.sort(key=lambda server: (not server.sandbox, not hosted[server.name]["upstream_url"]))
        fakes = tuple(address for server in reaching for address in server.fakes)
        words = stack.enter_context(Launcher(replace(reaching[0], fakes=fakes), kept)).words
        is_closed = bool(words and (reaching[0].upstream or reaching[0].calls != "written"))
        sandbox = "closed" if is_closed else "open" if words else "none"
        # A closed network has no way to the user's proxy.
        variables = {"NO_PROXY": "*", "no_proxy": "*"} if is_closed else {}
        yield words, {**variables, HOSTED_VARIABLE: json.dumps({"sandbox": sandbox, "servers": hosted})}


def _has_upstream_case(server: Server, config: Config) -> bool:
    with suppress(LockstepError):  # The suite reports a bad case file.
        return any(
            case.uses_upstream and not case.left_to_check and case.applies(server.name, era, config.offers)
            for case in load_cases(config.cases)
            for era in server.eras
        )
    return False


@contextmanager
def _serving(backends: Backends, key: str) -> Iterator[int]:
    """Serve one connection at a time, so that tests in parallel processes take turns with the backends."""
    actions: dict[str, Callable[..., object]] = {
        "freshen": lambda: backends.freshen({}, run_reset=False),
        "script": lambda replies: backends.script([ScriptedReply(**reply) for reply in replies]),
        "keep_start": backends.keep_start,
        "observed": backends.observed,
    }

    class Handler(socketserver.StreamRequestHandler):
        disable_nagle_algorithm = True
        timeout = _ANSWER_SECONDS

        def handle(self) -> None:
            with suppress(OSError):
                if self.rfile.readline(len(key) + 1).strip() == key.encode():
                    self.wfile.writelines(answers_to(self.rfile, actions))

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield listener.server_address[1]
        finally:
            listener.shutdown()
