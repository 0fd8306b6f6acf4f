"""The wire checks: which probes run on which process.

Starting a server is what takes time, so on stdio a correct one is started twice in each era. The first start
gives the snapshot, and ends by its stdin closing. The second is opened wrongly, and ends by SIGTERM.
The legacy era has a third, which is opened as a host would.
"""

import importlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.checks.plan import ServerReport
from mcp_lockstep.checks.wire import negotiation
from mcp_lockstep.checks.wire.hosts import check_host_handshake, check_second_copy, timed_start
from mcp_lockstep.checks.wire.probing import (
    PROBES,
    Connection,
    ConnectionLost,
    Probe,
    ProbeContext,
    RequestRefused,
)
from mcp_lockstep.client.client import Client, greet
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.driver import leaks
from mcp_lockstep.driver.late_lists import ShouldWaitForLists, await_late_lists, with_late_lists
from mcp_lockstep.driver.survey import REQUEST_UNANSWERED, Listings, Opener, Survey, on_stdio, survey
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.launch.fakes import with_fakes

_MOST_RESTARTS: Final = 3
_SILENT: Final = "stopped answering"


def check_stdio(
    server: Server, required: Sequence[Era], config: Config, doubt: ShouldWaitForLists
) -> ServerReport:
    with with_fakes(server, http=False) as fakes:
        report = ProbeRunner(fakes.server, config, probes_for("stdio")).run(required, doubt)
    return replace(report, survey=report.survey.about(server))


def probes_for(transport: TransportName) -> list[Probe]:
    """A transport's probes, in the order in which they run. The HTTP probes are imported only for HTTP."""
    package = Path(__file__).parent
    for file in (*package.glob("[!_]*.py"), *(package.glob("http/[!_]*.py") if transport == "http" else ())):
        importlib.import_module(".".join([__package__, *file.relative_to(package).with_suffix("").parts]))
    return sorted(
        (probe for probe in PROBES if probe.transport in (None, transport)),
        key=lambda probe: (probe.turn, probe.run.__module__, probe.run.__code__.co_firstlineno),
    )


def _greet(context: ProbeContext) -> None:
    greet(context.client)


def _timed_modern_opening(context: ProbeContext) -> None:
    with timed_start(context):
        negotiation.modern_opening(context)


def _logged_secrets(stderr: str, **where: Any) -> list[Finding]:
    return [replace(finding, **where) for finding in leaks.scan_stderr(stderr)]


@dataclass
class ProbeRunner:
    """Runs each probe on its connection: the snapshot's, or a second one that is opened wrongly."""

    server: Server
    config: Config
    probes: Sequence[Probe]
    opener: Opener | None = None
    """Connects to a shared server. Without it, each connection starts a new process on stdio."""
    context_type: type[ProbeContext] = ProbeContext
    _notes: set[str] = field(default_factory=set)
    _not_run: dict[Era, Sequence[Probe]] = field(default_factory=dict)
    _gave_up: dict[Era, str] = field(default_factory=dict)

    def run(self, required: Sequence[Era], doubt: ShouldWaitForLists) -> ServerReport:
        found = survey(
            self.server,
            required,
            self.config.timeout,
            also_try=[era for era in ERAS if era not in self.server.eras],
            examiner=self._run_first_probes,
            watcher=leaks.scan_message,
            opener=self.opener,
            doubt=doubt,
        )
        findings = [*found.findings, *negotiation.check_refusals(found), *check_second_copy(found)]
        for snapshot in found.snapshots.values():
            where = {"server": self.server.name, "era": snapshot.era, "transport": snapshot.transport}
            findings += _logged_secrets(snapshot.stderr, **where)
        finish = partial(self._run_other_probes, found)
        in_turn = found.exclusive or self.opener
        for more in map(finish, found.snapshots) if in_turn else concurrently(finish, found.snapshots):
            findings += more
        return ServerReport(found, findings, sorted(self._notes))

    def _run_first_probes(self, client: Client, listings: Listings) -> None:
        context = self.context_type(client, listings, self.config.limits)
        self._not_run[client.era] = self._run(context, self._probes("first", client.era))

    def _probes(self, connection: Connection, era: Era) -> list[Probe]:
        return [probe for probe in self.probes if probe.connection == connection and probe.era in (None, era)]

    def _run_other_probes(self, found: Survey, era: Era) -> list[Finding]:
        second = self._probes("second", era)
        if era not in self._not_run or era in self._gave_up:
            self._note_left_out(era, (*self._not_run.get(era, self._probes("first", era)), *second))
            return []
        opening = (
            partial(negotiation.legacy_opening, newest=found.snapshots[era].revision)
            if era == "legacy"
            else _timed_modern_opening
        )
        findings, left = self._on_new_connection(found, era, second, opening)
        for probes in (left, self._not_run[era]):
            for _ in range(_MOST_RESTARTS):
                if probes and era not in self._gave_up:
                    more, probes = self._on_new_connection(found, era, probes)
                    findings += more
            self._note_left_out(era, probes)
        if era == "legacy" and era not in self._gave_up:
            connect = partial(self._connection, found, era)
            findings += check_host_handshake(connect, found.snapshots[era].revision)
        return findings

    @contextmanager
    def _connection(self, found: Survey, era: Era) -> Iterator[ProbeContext]:
        legacy, listings = found.others.get("legacy"), found.snapshots[era].listings
        opener = self.opener or on_stdio(with_late_lists(self.server, listings.values()), self.config.timeout)
        with opener(era, leaks.scan_message) as client:
            yield self.context_type(client, listings, self.config.limits, bool(legacy and legacy.refusal))

    def _on_new_connection(
        self,
        found: Survey,
        era: Era,
        probes: Sequence[Probe],
        opening: Callable[[ProbeContext], None] = _greet,
    ) -> tuple[list[Finding], Sequence[Probe]]:
        with self._connection(found, era) as context, suppress(ConnectionLost):
            opening(context)
            await_late_lists(context.client)
            probes = self._run(context, probes)
        client = context.client
        return client.findings + _logged_secrets(client.stderr(), **client.observer.where), probes

    def _run(self, context: ProbeContext, probes: Sequence[Probe]) -> Sequence[Probe]:
        """Run the probes in order. Returns those that a broken connection kept from running."""
        for index, probe in enumerate(probes):
            try:
                probe.run(context)
            except RequestRefused as refusal:
                if refusal.denial:
                    self._note(context.client.era, f"probes that got HTTP {refusal.denial} were not judged")
            except ConnectionLost as broken:
                # Each further hang would cost another timeout, and the run has failed already.
                if broken.final or (not context.client.closed and context.has(REQUEST_UNANSWERED)):
                    self._gave_up[context.client.era] = broken.final or _SILENT
                return probes[index + 1 :]
        return ()

    def _note_left_out(self, era: Era, probes: Sequence[Probe]) -> None:
        if probes:
            count = "1 wire probe" if len(probes) == 1 else f"{len(probes)} wire probes"
            self._note(era, f"{count} did not run, since the server {self._gave_up.get(era, _SILENT)}")

    def _note(self, era: Era, text: str) -> None:
        over = " over HTTP" if self.opener else ""
        self._notes.add(f"{self.server.name}, {era}{over}: {text}.")
