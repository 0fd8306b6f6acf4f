"""What the Inspector, a client that shares no code with the gate, makes of a server.

inspector/test_servers.py runs these checks in a generated repo, and `mcp-lockstep gate` anywhere else.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Final

from mcp_lockstep.cases.case import GLANCE_SECONDS, Case, expects_failure
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.eras import ERAS
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.findings import Finding
from mcp_lockstep.inspector.cli import Exit, Inspector
from mcp_lockstep.inspector.relay import Relay, relaying
from mcp_lockstep.launch.cleanup import scratch_folder
from mcp_lockstep.launch.endpoint import endpoint_of
from mcp_lockstep.launch.state import turn
from mcp_lockstep.rules import Rule
from mcp_lockstep.suites.backends import Backends
from mcp_lockstep.suites.server_in_era import CaseRun, ServerInEra, sandboxing_of


class InspectedServer(ExitStack):
    """The checks of one server in one era. They share a process, as long as that can have fresh state."""

    def __init__(self, cell: ServerInEra, inspector: Inspector) -> None:
        super().__init__()
        self.cell, self._inspector = cell, inspector
        self._relay: Relay | None = None
        self._was_called = False

    def check_handshake(self) -> None:
        # In a sandbox the engine starts each server. Elsewhere the Inspector does it once, as a host would.
        with self._on_fresh_state(relayed=self.cell.sandbox != "none") as inspector:
            self.cell.require_era([inspector.handshake().succeeded()["protocolVersion"]])

    def check_strict_list(self) -> None:
        cell = self.cell
        contract = load_contract(cell.config.contract) if cell.config.contract.exists() else None
        with self._on_fresh_state() as inspector:
            listed = inspector.list_tools()
            if contract is None:
                listed.succeeded()
                return
            if contract.pinned and listed.unportable and listed.unportable.isdisjoint(contract.pinned):
                listed = replace(listed, exit=Exit.OK)  # A pin promises nothing about the other tools.
            cell.require_contract(contract, {"tools": contract.shown_to_all(listed.succeeded()["tools"])})

    def play_smoke_case(self, case: Case) -> None:
        with self._on_fresh_state(case) as inspector:
            run, self._was_called = CaseRun(case, self.cell, self._backends), True
            while request := run.next_request():
                if "error" in request.expect:
                    cause = "the Inspector does not report a protocol error's code"
                    raise InputError(request.report([f"{cause}; take the smoke tag off this case"]))
                output = inspector.send(request)
                try:
                    while not run.judge(output.outcome()):
                        time.sleep(GLANCE_SECONDS)
                except LockstepError as error:
                    raise LockstepError("\n  ".join([str(error), *output.logged()])) from None

    def close(self) -> None:
        self._relay, self._was_called = None, False
        super().close()

    @contextmanager
    def _on_fresh_state(self, case: Case | None = None, *, relayed: bool = True) -> Iterator[Inspector]:
        server, files = self.cell.server_for(case), case.files if case else {}
        if not self._kept(server, files):
            self.close()
            self._backends = self.enter_context(Backends(server, self.cell.config.timeout))
            self._backends.freshen(files)
            self._calls = server.calls
            if relayed and not server.url:
                self._relay = self.enter_context(relaying(self._backends.server, self._backends.scratch))
        inspector = self._inspector.on(self.cell.server, self._backends, self._relay)
        try:
            with inspector.showing_commands(seeded=bool(files), faked=bool(self._backends.upstream_url)):
                yield inspector
        except BaseException:
            self.close()  # A server that is stuck would fail every later check too.
            raise

    def _kept(self, server: Server, files: Mapping[str, Any]) -> bool:
        """Freshen the state under the running server. False if the server has to start again."""
        if not (self._relay and self._relay.is_running and server.calls == self._calls):
            return False
        if not (self._was_called or files):
            return True
        has_more_state = server.restart or server.services or self._relay.has_written
        return not has_more_state and self._backends.freshen(files)


def stand_in_case(cell: ServerInEra) -> Case | None:
    """If no smoke case can be run, the shortest other case that expects only successes."""
    playable = [case for case in _applying(cell) if _playable(cell, case)]
    if any("smoke" in case.tags for case in playable):
        return None
    succeeding = (
        case
        for case in playable
        if not any(expects_failure(step.expectation(cell.server.name, cell.era)) for step in case.steps)
    )
    return min(succeeding, key=lambda case: len(case.steps), default=None)


def _applying(cell: ServerInEra) -> list[Case]:
    loaded = load_cases(cell.config.cases) if cell.config.cases.exists() else []
    return [case for case in loaded if case.applies(cell.server.name, cell.era, cell.config.offers)]


def _playable(cell: ServerInEra, case: Case) -> bool:
    return not (case.left_to_check or case.converses or cell.why_skipped(case))


INSPECTOR_FAILED: Final = Rule(
    "inspector-failed",
    "error",
    "The official Inspector cannot connect, refuses the list of tools, or fails a smoke case",
    group="review",
    why="It is built on the TypeScript SDK, as many hosts are, and shares no code with the gate. What it "
    "refuses, those hosts are likely to refuse too.",
    fix="Read its output in the message. To accept a fault, waive this rule with the `path` handshake, "
    "strict-list or smoke.",
    source="https://github.com/modelcontextprotocol/inspector",
)


def inspect_servers(
    servers: Sequence[Server], spoken: Collection[tuple[str, str]], config: Config
) -> tuple[list[Finding], list[str]]:
    """The findings, and notes on what was checked. `spoken` holds the server and era of each run."""
    findings: list[Finding] = []
    notes = [
        f"{server.name}: left out of the Inspector checks, which need a `command` or a `url`."
        for server in servers
        if not (server.command or server.url)
    ]
    with turn(servers), scratch_folder() as home:
        for server in (server for server in servers if server.command or server.url):
            for era in (era for era in ERAS if (server.name, era) in spoken):
                cell = ServerInEra(config.for_server(server), server, era, sandboxing_of(server))
                inspector = Inspector(_target(server), era, home, config.timeout)
                with InspectedServer(cell, inspector) as inspected:
                    findings += _findings(inspected, notes)
    return findings, notes


def _target(server: Server) -> dict[str, Any]:
    if not server.url:
        return {}
    endpoint = endpoint_of(server)
    return {"type": "sse" if server.sse else "http", "url": endpoint.url, "headers": dict(endpoint.headers)}


def _findings(inspected: InspectedServer, notes: list[str]) -> Iterator[Finding]:
    cell, name = inspected.cell, inspected.cell.server.name
    tagged = [case for case in _applying(cell) if "smoke" in case.tags]
    cases = [case for case in tagged if _playable(cell, case)]
    stand_ins = list(filter(None, [stand_in_case(cell)]))
    checks: list[tuple[str, str | None, Callable[[], None]]] = [
        ("handshake", None, inspected.check_handshake),
        ("strict-list", None, inspected.check_strict_list),
        *(("smoke", case.name, partial(inspected.play_smoke_case, case)) for case in cases + stand_ins),
    ]
    for path, case, check in checks:
        try:
            check()
        except LockstepError as error:
            yield INSPECTOR_FAILED.finding(str(error), server=name, era=cell.era, path=path, case=case)
            if path == "handshake":
                return
    notes.append(
        f"{name}, {cell.era}: the Inspector made the handshake, listed the tools, "
        f"and played {len(cases)} of {len(tagged)} smoke cases."
        + "".join(f" In their place it played {case.name}." for case in stand_ins)
    )
