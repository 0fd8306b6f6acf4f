"""What a live server offers in each era that it speaks. No tool is called."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Final

from mcp_lockstep.client.client import (
    KINDS,
    OPENING,
    TOOLS,
    Client,
    ClientProfile,
    Listing,
    ListKind,
    read_list,
)
from mcp_lockstep.client.observer import Watcher
from mcp_lockstep.client.opening import (
    AddressedInBothEras,
    Refusal,
    StartupTime,
    all_client_capabilities,
    open_era,
)
from mcp_lockstep.client.reply import METHOD_NOT_FOUND
from mcp_lockstep.client.revision import INVALID_MESSAGE
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.contract_files import contract_from_lists
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.connections import start
from mcp_lockstep.driver.late_lists import ShouldWaitForLists, always, complete_lists, with_late_lists
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.launch.fakes import with_fakes
from mcp_lockstep.rules import SPEC, Rule

Listings = Mapping[ListKind, Listing]
ConnectionCheck = Callable[[Client, Listings], None]
"""A check that uses the connection once the lists are read, and adds findings to its observer."""
Opener = Callable[[Era, Watcher | None], AbstractContextManager[Client]]
"""A function that gives a new client, which has sent nothing yet."""

_UNDECLARED_SECONDS: Final = 5


@dataclass(frozen=True)
class Snapshot:
    """One attempt on one server in one era."""

    era: Era
    revision: str
    transport: TransportName
    greeting: Mapping[str, Any]
    listings: Listings
    findings: tuple[Finding, ...]
    """What the observer saw on the connection."""
    gaps: tuple[Finding, ...]
    """Why the lists may lack something."""
    stderr: str
    refusal: Refusal | None = None
    error: ServerError | None = None
    """The refusal in words, should the server speak no era at all."""
    hides_nothing: bool = False
    """Whether a client with all capabilities is known to get the same tools. Only the modern era can ask."""

    @property
    def contract(self) -> Contract:
        return contract_from_lists({kind.key: listing.items for kind, listing in self.listings.items()})

    @property
    def usable(self) -> bool:
        """Whether further checks can build on the lists. One that only looped has shown all that it will."""
        return len(self.gaps) == sum(bool(listing.looped) for listing in self.listings.values())


@dataclass(frozen=True)
class Survey:
    """One server on one transport, in every era that was tried."""

    server: Server
    snapshots: Mapping[Era, Snapshot]
    """The eras under test that the server speaks."""
    others: Mapping[Era, Snapshot]
    """The eras that the server refused, or that were only tried."""
    unspoken: tuple[Finding, ...]
    """Why the server was not tested in an era that it had to speak."""
    exclusive: bool = False
    """Whether two copies of the server cannot run at once."""
    crowded_out: Snapshot | None = None
    """An attempt that ended with the server's exit, and succeeded once no other copy ran."""

    def about(self, server: Server) -> "Survey":
        """The survey, with the server as it was declared and marked with the lists that come late."""
        listings = (listing for snapshot in self.snapshots.values() for listing in snapshot.listings.values())
        return replace(self, server=with_late_lists(server, listings))

    @property
    def transport(self) -> TransportName:
        return next(iter({**self.snapshots, **self.others}.values())).transport

    @property
    def contracts(self) -> dict[Era, Contract]:
        return {era: snapshot.contract for era, snapshot in self.snapshots.items()}

    @property
    def gaps(self) -> tuple[Finding, ...]:
        """Why the contracts cannot be taken for the whole of what the server should offer."""
        return (*self.unspoken, *(gap for snapshot in self.snapshots.values() for gap in snapshot.gaps))

    @property
    def findings(self) -> list[Finding]:
        observed = (finding for snapshot in self.snapshots.values() for finding in snapshot.findings)
        return [*self.gaps, *observed]


def survey_over(
    transport: TransportName,
    server: Server,
    eras: Sequence[Era],
    config: Config,
    doubt: ShouldWaitForLists = always,
) -> Survey:
    """Survey a server as the default identity, with the fake upstream and the issuer that it declares."""
    if transport == "http":
        from mcp_lockstep.driver.connections import shared_server

        with shared_server(server, config) as host:
            return survey(server, eras, config.timeout, opener=host.attach, doubt=doubt).about(server)
    with with_fakes(server, http=False) as fakes:
        return survey(fakes.server, eras, config.timeout, doubt=doubt).about(server)


def survey(
    server: Server,
    eras: Sequence[Era],
    timeout: float,
    *,
    also_try: Sequence[Era] = (),
    examiner: ConnectionCheck | None = None,
    watcher: Watcher | None = None,
    opener: Opener | None = None,
    doubt: ShouldWaitForLists | None = None,
) -> Survey:
    """Snapshot the given eras, or else those detected. Raises ServerError if the server does not answer.

    Without an opener the server is started on stdio.
    """
    tested = eras or ERAS
    startup = StartupTime()

    def attempt(era: Era, startup: StartupTime = startup) -> Snapshot:
        listings: Listings = {}
        gaps: tuple[Finding, ...] = ()
        hides_nothing = False
        try:
            with (opener or on_stdio(server, timeout))(era, watcher) as client:
                refusal = open_era(client, startup, required=era in eras)
                if not refusal and era in tested:
                    listings, gaps = _read_lists(client, examiner, doubt)
                    if era == "modern" and not (gaps or examiner):
                        hides_nothing = _shown_to_capable(client) == listings[TOOLS].names
        except AddressedInBothEras:
            return attempt(era, StartupTime())
        return Snapshot(
            era=era,
            revision=client.revision,
            transport=client.transport.name,
            greeting=client.greeting,
            listings=listings,
            findings=tuple(client.findings),
            gaps=gaps,
            stderr=client.stderr(),
            refusal=refusal,
            hides_nothing=hides_nothing,
            error=client.failure(OPENING[era], refusal.cause) if refusal else None,
        )

    tried = [era for era in ERAS if era in tested or era in also_try]
    if opener:
        attempts = _attempt_in_turn(lambda era: attempt(era, StartupTime()), tried, tested)
        return _conclude(server, eras, attempts)
    # Each era gets a process of its own: a server may keep to the era in which it was first addressed.
    exclusive = bool(server.reset)  # One start's reset could take away what the other runs on.
    attempts = dict(zip(tried, (map if exclusive else concurrently)(attempt, tried), strict=True))
    crowded_out = None
    for era, first in attempts.items():
        # Two copies of a server may fight over a port or a lock, so a failure counts only if it recurs alone.
        refusal = first.refusal
        if len(tried) == 1 or not refusal or refusal.alive or refusal.reply.explained:
            continue
        if refusal.reply.closed or any(not one.refusal or one.refusal.alive for one in attempts.values()):
            again = attempts[era] = attempt(era)
            exclusive |= not again.refusal or again.refusal.alive
            if refusal.reply.closed and (not again.refusal or again.refusal.alive):
                crowded_out = first
    return replace(_conclude(server, eras, attempts), exclusive=exclusive, crowded_out=crowded_out)


def on_stdio(server: Server, timeout: float) -> Opener:
    return lambda era, watcher: start(server, era, timeout=timeout, grace=0, watcher=watcher)


def _attempt_in_turn(
    attempt: Callable[[Era], Snapshot], tried: Sequence[Era], tested: Sequence[Era]
) -> dict[Era, Snapshot]:
    """Try the eras one after the other, since they share a server and one could disturb the other."""
    attempts: dict[Era, Snapshot] = {}
    for era in sorted(tried, key=lambda era: era not in tested):
        found = attempts[era] = attempt(era)
        reply = found.refusal.reply if found.refusal else None
        # Where nothing at all answers, the other era would only cost a second timeout.
        if found.error and reply and not (reply.status or reply.closed) and len(attempts) == 1:
            raise found.error
    return attempts


ERA_NOT_SPOKEN: Final = Rule(
    "era-not-spoken",
    "error",
    "The server does not speak an era that is declared for it",
    group="wire",
    why="A client of that era cannot connect. Only initialize proves the legacy era and only server/discover "
    "the modern one: a legacy server often answers a modern tools/list.",
    fix="Serve the era, or take it out of `eras` in lockstep.yml.",
    source=f"{SPEC}/basic/versioning",
)


def _conclude(server: Server, required: Sequence[Era], attempts: Mapping[Era, Snapshot]) -> Survey:
    errors = [snapshot.error for snapshot in attempts.values() if snapshot.error]
    if len(errors) == len(attempts):
        for snapshot in attempts.values():
            if snapshot.refusal and snapshot.refusal.reply.explained:
                return Survey(server, {}, attempts, snapshot.findings)
        if not required or not any(
            snapshot.refusal and snapshot.refusal.alive for snapshot in attempts.values()
        ):
            raise errors[0]
    spoken = {
        era: snapshot
        for era, snapshot in attempts.items()
        if not snapshot.refusal and era in (required or ERAS)
    }
    unspoken = (
        ERA_NOT_SPOKEN.finding(
            f"the {era} era is not spoken: on {OPENING[era]} the server {refusal.cause}",
            server=server.name,
            era=era,
            transport=attempts[era].transport,
            evidence=refusal.reply.evidence or stderr_tail(attempts[era].stderr).strip() or None,
        )
        for era in required
        if (refusal := attempts[era].refusal)
    )
    others = {era: snapshot for era, snapshot in attempts.items() if era not in spoken}
    return Survey(server, spoken, others, tuple(unspoken))


def _shown_to_capable(client: Client) -> list[str]:
    client.persona = ClientProfile(all_client_capabilities(client.capabilities))
    return read_list(client, TOOLS).names if "tools" in client.capabilities else []


def _read_lists(
    client: Client, examiner: ConnectionCheck | None, doubt: ShouldWaitForLists | None
) -> tuple[Listings, tuple[Finding, ...]]:
    listings: dict[ListKind, Listing] = {}
    gaps: list[Finding] = []
    for kind in KINDS:
        if kind.capability in client.capabilities:
            listing = listings[kind] = read_list(client, kind)
            gaps += (replace(gap, **client.observer.where) for gap in _gaps(client, listing))
            if listing.last.silence or listing.overrun:
                return listings, tuple(gaps)
    if TOOLS not in listings:  # Some hosts ask regardless, and some servers rely on that.
        listings[TOOLS] = read_list(client, TOOLS, min(client.timeout, _UNDECLARED_SECONDS))
    if not gaps:
        listings = complete_lists(client, listings, doubt)
    if examiner:
        examiner(client, listings)
    return listings, tuple(gaps)


CAPABILITY_NOT_SERVED: Final = Rule(
    "capability-not-served",
    "error",
    "A declared capability is not served",
    group="wire",
    why="Hosts use each declared capability as they connect, and some give up on the server if that fails.",
    fix="Serve the method, with an empty list if need be, or do not declare the capability.",
    source=f"{SPEC}/server/resources#capabilities",
)
ENDLESS_LIST: Final = Rule(
    "endless-list",
    "error",
    "A list has no last page",
    group="wire",
    why="A client follows nextCursor until it is absent, so it loops forever. An empty string counts too.",
    fix="Leave nextCursor out of the last page.",
    source=f"{SPEC}/server/utilities/pagination",
)
BROKEN_PAGING: Final = Rule(
    "broken-paging",
    "error",
    "The server refuses a cursor that it has just given",
    group="wire",
    why="The client's listing fails, or ends without the later pages.",
    fix="Accept every nextCursor as the `cursor` of the next request.",
    source=f"{SPEC}/server/utilities/pagination",
)


def _gaps(client: Client, listing: Listing) -> Iterator[Finding]:
    kind, last = listing.kind, listing.last
    if last.denied:
        raise client.failure(kind.method, client.explain(last))
    if listing.looped or listing.overrun:
        how = f"never ends: {listing.looped}" if listing.looped else listing.overrun
        yield ENDLESS_LIST.finding(f"{kind.method} {how}", path=kind.key, evidence=last.evidence)
    elif last.explained:
        yield from (finding for finding in client.findings if finding.level == "error")
    elif last.silence:
        yield unanswered(client, kind.method, last.describe())
    elif last.error is not None and listing.pages:
        message = f"asked for page {len(listing.pages) + 1} of {kind.method}, the server {last.describe()}"
        yield BROKEN_PAGING.finding(message, path=kind.key, evidence=last.evidence)
    elif last.error is not None and (kind is TOOLS or last.code != METHOD_NOT_FOUND):
        message = f"{kind.capability} is declared, but on {kind.method} the server {last.describe()}"
        yield CAPABILITY_NOT_SERVED.finding(message, path=kind.capability, evidence=last.evidence)
    # Go spells an empty list as null. The observer reports that, but it hides nothing.
    elif any(not isinstance(page.get(kind.key, ""), list | None) for page in listing.pages):
        message = f"the result of {kind.method} has no list of {kind.key}"
        yield INVALID_MESSAGE.finding(message, path=kind.key, evidence=last.evidence)


REQUEST_UNANSWERED: Final = Rule(
    "request-unanswered",
    "error",
    "A valid request gets no answer",
    group="wire",
    why="Every request has a response, if only an error. Without one the client waits out its timeout.",
    fix="Answer every message that has an id, whatever its method, and whatever the id's type or value.",
    source=f"{SPEC}/basic#responses",
)
SERVER_EXITED: Final = Rule(
    "server-exited",
    "error",
    "The server exits on a valid message",
    group="wire",
    why="The request is lost, and in most hosts so is every tool until the user restarts the server.",
    fix="Catch errors for each message and answer with a JSON-RPC error. The evidence is the end of stderr.",
    source=f"{SPEC}/basic#responses",
)


def unanswered(client: Client, what: str, cause: str, rule: Rule | None = None) -> Finding:
    rule = rule or (SERVER_EXITED if client.closed else REQUEST_UNANSWERED)
    return rule.finding(
        f"on {what} the server {cause}", evidence=stderr_tail(client.stderr()).strip() or None
    )


def contracts_of(surveys: Sequence[Survey]) -> dict[tuple[str, Era], Contract]:
    """Each contract by its server's name and its era."""
    return {
        (found.server.name, era): contract for found in surveys for era, contract in found.contracts.items()
    }


def tested_note(survey: Survey) -> str:
    """Which eras were tested, and what came of the others that were tried."""
    tested = " and ".join(f"{era} ({snapshot.revision})" for era, snapshot in survey.snapshots.items())
    others = (
        f" It does not speak the {era} era."
        if snapshot.refusal
        else f" It also speaks the {era} era, untested here."
        for era, snapshot in survey.others.items()
    )
    over = " over HTTP" if survey.transport == "http" else ""
    return f"{survey.server.name}: tested {tested}{over}.{''.join(others)}"
