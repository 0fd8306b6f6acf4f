"""The engine's end of the TypeScript runner, typescript/lockstep/, with which it talks in JSON lines.

The runner defines the tests and makes the calls with the SDK's client. All else is done here: loading the
cases, fresh state, the sandbox, judging each answer, and masking what is printed.
"""

import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import Case, capabilities_for
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, Result, judge
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.model import Entry
from mcp_lockstep.eras import REVISIONS
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import log_excerpt
from mcp_lockstep.launch.launcher import Launcher
from mcp_lockstep.launch.state import turn
from mcp_lockstep.reports.sanitizing import printable, sanitize
from mcp_lockstep.secrets import mask_name
from mcp_lockstep.suites.backends import Backends, answers_to
from mcp_lockstep.suites.server_in_era import (
    CaseRun,
    ServerInEra,
    cells_of,
    choose_cases,
    pinned_lists,
    register_secrets_near,
    servers_in,
)
from mcp_lockstep.toolchain.installs import built, compile_cache

ENGINE_VARIABLE: Final = "MCP_LOCKSTEP_ENGINE"
"""The gate gives the runner the command that starts `serve`. Without it, the runner goes through test.sh."""
_START: Final = (
    "import sys; sys.path[0] = sys.argv.pop(1); from mcp_lockstep.cli import main; sys.exit(main())"
)


def engine_variables() -> dict[str, str]:
    return {ENGINE_VARIABLE: json.dumps([sys.executable, "-c", _START, str(Path(__file__).parents[2])])}


def serve() -> int:
    """Answer the runner's requests until it closes stdin, then end all that was started."""
    output = sys.stdout.buffer
    register_secrets_near(Path.cwd())
    with redirect_stdout(sys.stderr), _Session() as session:
        actions: dict[str, Callable[..., object]] = {
            "cells": session.cells,
            "cell": session.pass_to_cell,
            "sanitize": _sanitized,
            "withLog": _with_log,
        }
        for answer in answers_to(sys.stdin.buffer, actions):
            output.write(answer)
            output.flush()
    return 0


class _Session(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._cells: list[_Cell] = []

    def cells(self, project: str, node: str) -> list[dict[str, Any]]:
        """Each server and era that the project's suite tests. `node` is the program that runs the tests."""
        config, servers = servers_in(Path(project))
        servers = [_on_node(built(server, config), node) for server in servers if server.command]
        if not servers:
            raise InputError(f"{config.file}: no server with a command has {project} as its cwd")
        self.enter_context(turn(servers))
        first = len(self._cells)
        for cell in cells_of(config, servers):
            is_bare = ENGINE_VARIABLE not in os.environ and cell.sandbox == "none"
            self._cells.append(_Cell(replace(cell, sandbox="bare") if is_bare else cell))
            self.callback(self._cells[-1].stop)
        return [{"id": index, **cell.settings()} for index, cell in enumerate(self._cells) if index >= first]

    def pass_to_cell(self, cell: int, action: str, **arguments: Any) -> object:
        return getattr(self._cells[cell], action)(**arguments)


class _Cell:
    """One server in one era. typescript/lockstep/engine.ts declares what these methods take and give."""

    def __init__(self, cell: ServerInEra) -> None:
        self._cell = cell
        self._cases: list[Case] = []
        self._started = ExitStack()
        self._calls: str | None = None
        """The kind of calls that the running server's sandbox was made for."""
        self._written_at_start: Mapping[str, object] = {}

    def settings(self) -> dict[str, Any]:
        cell = self._cell
        revision = REVISIONS[cell.era][0]
        return {
            "server": cell.server.name,
            "era": cell.era,
            "revision": revision,
            "timeout": cell.config.timeout,
        }

    def cases(self) -> dict[str, Any]:
        config = self._cell.config
        self._cases, notes = choose_cases(
            self._cell, load_cases(config.cases, config.servers, config.identities)
        )
        cases = [
            {
                "index": index,
                "name": case.name,
                "skip": self._cell.why_skipped(case) or False,
                "capabilities": capabilities_for(ask for step in case.steps for ask in step.asks),
                "listens": case.listens,
                "seeded": bool(case.files),
            }
            for index, case in enumerate(self._cases)
        ]
        return {"cases": cases, "notes": notes}

    def keep(self, case: int | None = None) -> bool:
        """Freshen the state under the running server. False if the server has to start again."""
        server = self._server_for(case)
        if (
            server.restart
            or server.calls != self._calls
            or self._launcher.written() != self._written_at_start
        ):
            return False
        return self._begin(case)

    def prepare(self, case: int | None = None) -> dict[str, Any]:
        """Make fresh state for a new start of the server, and say how to start it."""
        self.stop()
        server = self._server_for(case)
        self._backends = self._started.enter_context(Backends(server, self._cell.config.timeout))
        self._begin(case)
        self._launcher = self._started.enter_context(Launcher(self._backends.server, self._backends.scratch))
        return {"scratch": str(self._backends.scratch), "launch": self._launcher.stdio_settings()}

    def started(self) -> None:
        if not self._cell.server.restart:
            self._backends.keep_start()
        self._calls, self._written_at_start = self._backends.server.calls, self._launcher.written()

    def stop(self) -> None:
        self._calls = None
        self._started.close()

    def lists(self) -> list[str]:
        return pinned_lists(load_contract(self._cell.config.contract))

    def contract(self, listed: Mapping[str, Sequence[Entry]]) -> None:
        self._cell.require_contract(load_contract(self._cell.config.contract), listed)

    def next(self) -> dict[str, Any] | None:
        request = self._run.next_request()
        if request is None:
            return None
        kind = None if request.step.subject == "resource" else f"{request.step.subject}s"
        return {"method": request.method, "params": request.params, "target": request.target, "list": kind}

    def listed(self, names: list[str]) -> None:
        self._run.require_listed(names)

    def answer(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any] | None:
        return self._run.questions.answer(method, params)

    def judge(self, outcome: Mapping[str, Any], heard: list[Mapping[str, Any]]) -> bool:
        return self._run.judge(_outcome(outcome), heard)

    def refused(self, method: str, outcome: Mapping[str, Any]) -> None:
        raise ServerError(f"{method}: {judge({}, _outcome(outcome))[0]}")

    def _server_for(self, case: int | None) -> Server:
        return self._cell.server_for(None if case is None else self._cases[case])

    def _begin(self, case: int | None) -> bool:
        if case is None:
            return self._backends.freshen({})
        self._run = CaseRun(self._cases[case], self._cell, self._backends)
        return self._backends.freshen(self._cases[case].files)


def _on_node(server: Server, node: str) -> Server:
    """The server with `node` in its commands replaced, since an editor's PATH may hold another or none."""
    command, reset = (
        (node, *words[1:]) if words[:1] == ("node",) else words for words in (server.command, server.reset)
    )
    return replace(server, command=command, reset=reset, env={**compile_cache(), **server.env})


def _outcome(sent: Mapping[str, Any]) -> Outcome:
    if "noAnswer" in sent:
        return NoAnswer(sent["noAnswer"])
    return ProtocolError(sent["error"]) if "error" in sent else Result(sent["result"])


def _sanitized(texts: list[str], names: list[str]) -> list[list[str]]:
    return [[sanitize(text) for text in texts], [printable(mask_name(name)) for name in names]]


def _with_log(message: str, log: str) -> str:
    lines = [f"  {line}" for line in log_excerpt(log).splitlines()]
    return sanitize("\n  ".join([message, "logged meanwhile:", *lines] if lines else [message]))
