"""The wire checks: which probes run on which process.

Starting a server is what takes time, so a correct one is started twice in each era. The first process is the
one that gave the snapshot, and ends by its stdin closing. The second is opened wrongly, and ends by SIGTERM.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Final

from mcp_lockstep.checks import capabilities, eras, leaks, requests, stdio
from mcp_lockstep.checks.probing import Broken, Probe, Subject
from mcp_lockstep.config import Config
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import wire as rules
from mcp_lockstep.servers import Server
from mcp_lockstep.snapshot import Listings, Survey, survey
from mcp_lockstep.wire.client import Client, greet, start
from mcp_lockstep.wire.detection import OTHER_ERA
from mcp_lockstep.wire.workers import concurrently

_FIRST: Final[tuple[Probe, ...]] = (
    *capabilities.PROBES,
    *requests.PROBES,
    *(stdio.split_message, stdio.joined_messages, stdio.stdin_close),
)
# Order can depend on a hash seed, which only another process shows.
_SECOND: Final[tuple[Probe, ...]] = (capabilities.stable_lists, stdio.malformed_lines, stdio.sigterm)
_MOST_RESTARTS: Final = 3


def check_wire(
    server: Server, required: Sequence[Era], config: Config
) -> tuple[Survey, list[Finding], list[str]]:
    """The server's survey, all findings on the way, and notes on what could not run."""
    checks = _Checks(server, config)
    found = survey(
        server,
        required,
        config.timeout,
        also_try=[era for era in ERAS if era not in server.eras],
        examiner=checks.examine,
        watcher=leaks.scan_message,
    )
    findings = [*found.findings, *eras.check_refusals(found)]
    for each in found.snapshots.values():
        findings += _logged_secrets(each.stderr, server=server.name, era=each.era, transport=each.transport)
    finish = partial(checks.finish, found)
    for more in map(finish, found.snapshots) if found.exclusive else concurrently(finish, found.snapshots):
        findings += more
    return found, findings, sorted(checks.notes)


def _greet(subject: Subject) -> None:
    greet(subject.client)


def _logged_secrets(stderr: str, **where: Any) -> list[Finding]:
    return [replace(each, **where) for each in leaks.scan_stderr(stderr)]


@dataclass
class _Checks:
    server: Server
    config: Config
    notes: list[str] = field(default_factory=list)
    _left: dict[Era, Sequence[Probe]] = field(default_factory=dict)
    _hung: set[Era] = field(default_factory=set)

    def examine(self, client: Client, listings: Listings) -> None:
        self._left[client.era] = self._run(Subject(client, listings, self.config.limits), _FIRST)

    def finish(self, found: Survey, era: Era) -> list[Finding]:
        if era not in self._left or era in self._hung:
            self._note_left_out(era, (*self._left.get(era, _FIRST), *_SECOND))
            return []
        listings, other = found.snapshots[era].listings, found.others.get(OTHER_ERA[era])
        opening = (
            partial(eras.legacy_opening, newest=found.snapshots[era].revision)
            if era == "legacy"
            else partial(eras.modern_opening, only_modern=bool(other and other.refusal))
        )
        findings, left = self._on_new_process(era, listings, _SECOND, opening)
        for probes in (left, self._left[era]):
            for _ in range(_MOST_RESTARTS):
                if probes and era not in self._hung:
                    more, probes = self._on_new_process(era, listings, probes)
                    findings += more
            self._note_left_out(era, probes)
        return findings

    def _on_new_process(
        self, era: Era, listings: Listings, probes: Sequence[Probe], opening: Probe = _greet
    ) -> tuple[list[Finding], Sequence[Probe]]:
        timeout = self.config.timeout
        with start(self.server, era, timeout=timeout, grace=0, watcher=leaks.scan_message) as client:
            subject = Subject(client, listings, self.config.limits)
            with suppress(Broken):
                opening(subject)
                probes = self._run(subject, probes)
        return client.findings + _logged_secrets(client.stderr(), **client.observer.where), probes

    def _run(self, subject: Subject, probes: Sequence[Probe]) -> Sequence[Probe]:
        """Returns the probes that a broken connection kept from running."""
        for index, probe in enumerate(probes):
            try:
                probe(subject)
            except Broken:
                # Each further hang would cost another timeout, and the run has failed already.
                if not subject.client.closed and subject.has(rules.UNANSWERED):
                    self._hung.add(subject.client.era)
                return probes[index + 1 :]
        return ()

    def _note_left_out(self, era: Era, probes: Sequence[Probe]) -> None:
        if probes:
            count = f"{len(probes)} wire probe{'s' * (len(probes) != 1)}"
            self.notes.append(
                f"{self.server.name}, {era}: {count} did not run, since the server stopped answering."
            )
