"""Which wire probes run on which process, and the probes of how a server opens a connection.

Starting a server is what takes time, so on stdio a correct one is started twice in each era. The first start
gives the snapshot, and ends by its stdin closing. The second is opened wrongly, and ends by SIGTERM.
The legacy era has a third, which is opened as a host would.
"""

import importlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.checks.plan import ServerReport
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
from mcp_lockstep.client.observer import REVISION_NEGOTIATION
from mcp_lockstep.client.reply import HEADER_MISMATCH, INVALID_PARAMS, UNSUPPORTED_REVISION, Reply
from mcp_lockstep.client.shapes import META, REFUSED_REVISION, shape_mismatches
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.driver import leaks
from mcp_lockstep.driver.late_lists import ShouldWaitForLists, await_late_lists, with_late_lists
from mcp_lockstep.driver.survey import (
    ERA_NOT_SPOKEN,
    REQUEST_UNANSWERED,
    Listings,
    Opener,
    Survey,
    on_stdio,
    survey,
)
from mcp_lockstep.eras import ERAS, REVISIONS, Era
from mcp_lockstep.excerpts import excerpt, stderr_tail
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.launch.fakes import with_fakes
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

_FUTURE_REVISION: Final = "2099-01-01"


REVISION_NOT_NEWEST: Final = Rule(
    "revision-not-newest",
    "warning",
    "A client with an unknown revision is offered an old one",
    group="wire",
    why="A newer client then goes without features that both sides have, such as structured results.",
    fix="Answer an unknown revision with the newest that the server supports.",
    source=f"{LEGACY_SPEC}/basic/lifecycle#version-negotiation",
)


def legacy_opening(context: ProbeContext, *, newest: str) -> None:
    """Open a new connection with an unknown revision. Leaves it ready for use, or raises ConnectionLost."""
    client, what = context.client, f"initialize with the unknown revision {_FUTURE_REVISION}"
    reply = client.wait(client.send(client.opening(revision=_FUTURE_REVISION)))
    if reply.silence or reply.denied:
        raise context.broken(what, reply, REVISION_NEGOTIATION)
    chosen = (reply.result or {}).get("protocolVersion")
    if reply.result is not None and chosen not in REVISIONS["legacy"]:
        context.report(REVISION_NEGOTIATION, f"on {what} the server chose {excerpt(chosen, 40)}", reply)
    elif reply.result is not None and str(chosen) < newest:
        context.report(REVISION_NOT_NEWEST, f"on {what} the server chose {chosen}, not {newest}", reply)
    # The specification's own example refuses with a list of revisions, so that passes too.
    elif reply.result is None and not _names_a_revision(reply):
        context.report(
            REVISION_NEGOTIATION, f"on {what} the server {reply.describe()}, and named none", reply
        )
    if reply.result is None or client.accept(reply):
        raise ConnectionLost


METADATA_NOT_REQUIRED: Final = Rule(
    "metadata-not-required",
    "error",
    "A modern request is served although it lacks required metadata",
    group="wire",
    why="The revision and the client's capabilities come with each request. Without them the server guesses.",
    fix="Refuse a request that lacks either in its _meta with error -32602.",
    source=f"{SPEC}/basic#_meta",
)
METADATA_CHECKED_ONCE: Final = Rule(
    "metadata-checked-once",
    "warning",
    "Modern metadata is checked only until one request has passed",
    group="wire",
    why="Each request stands alone, so each must be checked. The specification requires it, but the official "
    "TypeScript SDK checks only the first on stdio, and a client that keeps to one revision is not hurt.",
    fix="Check the revision and capabilities of every request, or waive this while your SDK does not.",
    source=f"{SPEC}/basic#statelessness",
)
DISCOVER_REQUIRED: Final = Rule(
    "discover-required",
    "error",
    "A modern server serves requests only after server/discover",
    group="wire",
    why="The modern era has no handshake. A client may open with any request.",
    fix="Take the revision and the capabilities from each request's _meta.",
    source=f"{SPEC}/server/discover",
)


def modern_opening(context: ProbeContext) -> None:
    """Open a new connection with wrong metadata. Leaves it ready for use, or raises ConnectionLost."""
    client = context.client
    method = next(
        (kind.method for kind, listing in context.listings.items() if listing.pages), context.harmless
    )
    _send_bad_metadata(context, method, REVISION_NEGOTIATION, METADATA_NOT_REQUIRED)
    if context.only_modern:  # To a server of both eras, this is a legacy request.
        reply = _request_without(context, method, "protocolVersion")
        _expect_refusal(context, f"{method} without a protocolVersion", reply, METADATA_NOT_REQUIRED)
    what = f"{method} before server/discover"
    if (reply := context.ask(what, method)).error is not None:
        context.report(DISCOVER_REQUIRED, f"on {what} the server {reply.describe()}", reply)
    if client.accept(context.ask("server/discover", "server/discover")):
        raise ConnectionLost
    if not context.has(REVISION_NEGOTIATION) and not context.has(METADATA_NOT_REQUIRED):
        _send_bad_metadata(context, method, METADATA_CHECKED_ONCE, METADATA_CHECKED_ONCE)


def _send_bad_metadata(context: ProbeContext, method: str, revision_rule: Rule, metadata_rule: Rule) -> None:
    when = "a later " if revision_rule is METADATA_CHECKED_ONCE else ""
    what = f"{when}{method} with the unknown revision {_FUTURE_REVISION}"
    reply = context.ask(what, method, {"_meta": {f"{META}protocolVersion": _FUTURE_REVISION}})
    if reply.code != UNSUPPORTED_REVISION:
        context.report_code(revision_rule, what, reply, UNSUPPORTED_REVISION)
    elif any(shape_mismatches(REFUSED_REVISION, reply.error)) or not _names_a_revision(reply):
        message = f"the refusal of {what} lacks data.supported or data.requested"
        context.report(revision_rule, message, reply)
    reply = _request_without(context, method, "clientCapabilities")
    _expect_refusal(context, f"{when}{method} without clientCapabilities", reply, metadata_rule)


def _request_without(context: ProbeContext, method: str, key: str) -> Reply:
    message = context.client.message(method)
    del message["params"]["_meta"][META + key]
    if (reply := context.client.wait(context.client.send(message))).silence:
        raise context.broken(f"{method} without {key}", reply)
    return reply


def _expect_refusal(context: ProbeContext, what: str, reply: Reply, rule: Rule) -> None:
    # Over HTTP a missing revision is also one that differs from the header.
    if reply.code != INVALID_PARAMS and not (reply.head and reply.code == HEADER_MISMATCH):
        context.report_code(rule, what, reply, INVALID_PARAMS)


def _names_a_revision(reply: Reply) -> bool:
    return any(date != _FUTURE_REVISION for date in re.findall(r"20\d\d-\d\d-\d\d", json.dumps(reply.error)))


DISCOVER_KILLS_SERVER: Final = Rule(
    "discover-kills-server",
    "warning",
    "A legacy server exits or hangs on server/discover",
    group="wire",
    why="A client of both eras opens with server/discover, and falls back to initialize on the same process.",
    fix="Answer an unknown method with error -32601 and keep reading, also before initialize. Upgrading "
    "the SDK usually does it.",
    source=f"{SPEC}/basic/transports/stdio#backward-compatibility",
)
INITIALIZE_REFUSAL_UNCLEAR: Final = Rule(
    "initialize-refusal-unclear",
    "warning",
    "A modern-only server does not tell a legacy client which revisions it speaks",
    group="wire",
    why="The error from initialize is all that the user of a legacy client gets to see.",
    fix="Answer initialize with an error that names the supported revisions.",
    source=f"{SPEC}/basic/versioning",
)


def check_refusals(survey: Survey) -> Iterator[Finding]:
    """A client of the other era is owed a clear answer, even by a server that does not claim that era."""
    required = {finding.era for finding in survey.unspoken}
    for era, attempt in survey.others.items():
        refusal = attempt.refusal
        if refusal is None or era in required or not survey.snapshots:
            continue
        # The finding belongs to the era that the server speaks: its users are hurt, and its run finds this.
        where: dict[str, Any] = {"server": survey.server.name, "era": next(iter(survey.snapshots))}
        where["transport"] = survey.transport
        if era == "modern" and not refusal.alive and not 400 <= refusal.reply.status < 500:
            finding = DISCOVER_KILLS_SERVER.finding(f"on server/discover the server {refusal.cause}", **where)
            yield replace(finding, evidence=stderr_tail(attempt.stderr).strip() or None)
        elif era == "legacy" and (claimed := _legacy_claims(survey)):
            message = (
                f"server/discover names revision {claimed[0]}, but on initialize the server {refusal.cause}"
            )
            yield ERA_NOT_SPOKEN.finding(message, evidence=refusal.reply.evidence, **where)
        elif era == "legacy" and REVISIONS["modern"][0] not in json.dumps(refusal.reply.error):
            message = f"on initialize the server {refusal.cause}, and named no revision"
            yield INITIALIZE_REFUSAL_UNCLEAR.finding(message, evidence=refusal.reply.evidence, **where)


def _legacy_claims(survey: Survey) -> list[str]:
    versions = survey.snapshots["modern"].greeting.get("supportedVersions")
    return [
        revision for revision in REVISIONS["legacy"] if isinstance(versions, list) and revision in versions
    ]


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
        modern_opening(context)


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
        findings = [*found.findings, *check_refusals(found), *check_second_copy(found)]
        for snapshot in found.snapshots.values():
            where = {"server": self.server.name, "era": snapshot.era, "transport": snapshot.transport}
            findings += _logged_secrets(snapshot.stderr, **where)
        finish = partial(self._run_other_probes, found)
        in_turn = found.exclusive or self.opener
        for more in map(finish, found.snapshots) if in_turn else concurrently(finish, found.snapshots):
            findings += more
        return ServerReport(found, findings, sorted(self._notes))

    def _run_first_probes(self, client: Client, listings: Listings) -> None:
        context = self.context_type(client, listings, self.config)
        self._not_run[client.era] = self._run(context, self._probes("first", client.era))

    def _probes(self, connection: Connection, era: Era) -> list[Probe]:
        return [probe for probe in self.probes if probe.connection == connection and probe.era in (None, era)]

    def _run_other_probes(self, found: Survey, era: Era) -> list[Finding]:
        second = self._probes("second", era)
        if era not in self._not_run or era in self._gave_up:
            self._note_left_out(era, (*self._not_run.get(era, self._probes("first", era)), *second))
            return []
        opening = (
            partial(legacy_opening, newest=found.snapshots[era].revision)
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
            yield self.context_type(client, listings, self.config, bool(legacy and legacy.refusal))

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
