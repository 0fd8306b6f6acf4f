"""What a live server offers in each era that it speaks. No tool is called."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Final

from mcp_lockstep.contract.load import contract_from_lists
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import eras as era_rules
from mcp_lockstep.rules import messages as message_rules
from mcp_lockstep.rules import wire as rules
from mcp_lockstep.servers import Server
from mcp_lockstep.wire.client import OPENING, Client, start
from mcp_lockstep.wire.detection import Overtaken, Pace, Refusal, open_era
from mcp_lockstep.wire.excerpts import stderr_tail
from mcp_lockstep.wire.lists import KINDS, TOOLS, Kind, Listing, read_list
from mcp_lockstep.wire.observer import Watcher
from mcp_lockstep.wire.reply import METHOD_NOT_FOUND
from mcp_lockstep.wire.workers import concurrently

Listings = Mapping[Kind, Listing]
Examiner = Callable[[Client, Listings], list[str]]
"""Goes on using the connection once the lists are read. It adds findings to the observer and returns notes."""

_UNDECLARED_SECONDS: Final = 5


@dataclass(frozen=True)
class Snapshot:
    """One server in one era."""

    era: Era
    revision: str
    listings: Listings = field(default_factory=dict)
    findings: tuple[Finding, ...] = ()
    """All that was seen on the connection."""
    gaps: tuple[Finding, ...] = ()
    """Those findings for which the contract may lack something."""
    notes: tuple[str, ...] = ()
    stderr: str = ""
    refusal: Refusal | None = None
    error: ServerError | None = None
    """The refusal in words, should the server speak no era at all."""

    @property
    def contract(self) -> Contract:
        return contract_from_lists({kind.key: listing.items for kind, listing in self.listings.items()})


@dataclass(frozen=True)
class Survey:
    """One server in every era that was tried."""

    server: Server
    snapshots: Mapping[Era, Snapshot]
    """The eras under test that it speaks."""
    others: Mapping[Era, Snapshot]
    """The eras that it refused, or that were only tried."""
    unspoken: tuple[Finding, ...]
    """One for each era that it had to speak and does not."""

    @property
    def contracts(self) -> dict[Era, Contract]:
        return {era: snapshot.contract for era, snapshot in self.snapshots.items()}

    @property
    def gaps(self) -> tuple[Finding, ...]:
        """Why the contracts cannot be taken for the whole of what the server should offer."""
        return (*self.unspoken, *(gap for snapshot in self.snapshots.values() for gap in snapshot.gaps))


def survey(
    server: Server,
    eras: Sequence[Era],
    timeout: float,
    *,
    also_try: Sequence[Era] = (),
    examiner: Examiner | None = None,
    watcher: Watcher | None = None,
) -> Survey:
    """Snapshot the given eras, or else those detected. Raises ServerError if the server does not answer."""
    tested = eras or ERAS
    pace = Pace()

    def attempt(era: Era, pace: Pace = pace) -> Snapshot:
        try:
            with start(server, era, timeout=timeout, grace=0, watcher=watcher) as client:
                if refusal := open_era(client, pace, required=era in eras):
                    error = client.failure(OPENING[era], refusal.cause)
                    return Snapshot(
                        era, client.revision, stderr=client.stderr(), refusal=refusal, error=error
                    )
                snapshot = _read(client, examiner) if era in tested else Snapshot(era, client.revision)
            return replace(snapshot, findings=tuple(client.findings), stderr=client.stderr())
        except Overtaken:
            return attempt(era, Pace())

    # Each era gets a process of its own: a server may keep to the era in which it was first addressed.
    tried = [era for era in ERAS if era in tested or era in also_try]
    attempts = dict(zip(tried, concurrently(attempt, tried), strict=True))
    for era, first in attempts.items():
        # Two copies of a server may fight over a port or a lock, so a failure counts only if it recurs alone.
        if len(tried) > 1 and first.refusal and not first.refusal.alive and not first.refusal.reply.explained:
            contended = first.refusal.reply.closed or (pace.seconds is not None and era not in eras)
            attempts[era] = attempt(era) if contended else first
    return _conclude(server, eras, attempts)


def _conclude(server: Server, required: Sequence[Era], attempts: Mapping[Era, Snapshot]) -> Survey:
    errors = [each.error for each in attempts.values() if each.error]
    alive = any(each.refusal and each.refusal.alive for each in attempts.values())
    if len(errors) == len(attempts) and not (required and alive):
        raise errors[0]
    spoken = {era: each for era, each in attempts.items() if not each.refusal and era in (required or ERAS)}
    unspoken = (
        era_rules.ERA_NOT_SPOKEN.finding(
            f"the {era} era is not spoken: on {OPENING[era]} the server {refusal.cause}",
            server=server.name,
            era=era,
            evidence=refusal.reply.evidence or stderr_tail(attempts[era].stderr).strip() or None,
        )
        for era in required
        if (refusal := attempts[era].refusal)
    )
    others = {era: each for era, each in attempts.items() if era not in spoken}
    return Survey(server, spoken, others, tuple(unspoken))


def _read(client: Client, examiner: Examiner | None) -> Snapshot:
    listings: dict[Kind, Listing] = {}
    gaps: list[Finding] = []
    for kind in KINDS:
        if kind.capability in client.capabilities:
            listing = listings[kind] = read_list(client, kind)
            gaps += (replace(gap, **client.observer.where) for gap in _gaps(client, listing))
            if listing.last.silence:
                return Snapshot(client.era, client.revision, listings, gaps=tuple(gaps))
    if TOOLS not in listings:  # Some hosts ask regardless, and some servers rely on that.
        listings[TOOLS] = read_list(client, TOOLS, min(client.timeout, _UNDECLARED_SECONDS))
    notes = examiner(client, listings) if examiner else []
    return Snapshot(client.era, client.revision, listings, gaps=tuple(gaps), notes=tuple(notes))


def _gaps(client: Client, listing: Listing) -> Iterator[Finding]:
    kind, last = listing.kind, listing.last
    if listing.looped or listing.overrun:
        how = f"never ends: {listing.looped}" if listing.looped else listing.overrun
        yield rules.ENDLESS_LIST.finding(f"{kind.method} {how}", path=kind.key, evidence=last.evidence)
    elif last.explained:
        yield from (each for each in client.findings if each.level == "error")
    elif last.silence:
        yield unanswered(client, kind.method, last.describe())
    elif last.error is not None and listing.pages:
        message = f"asked for page {len(listing.pages) + 1} of {kind.method}, the server {last.describe()}"
        yield rules.BROKEN_PAGING.finding(message, path=kind.key, evidence=last.evidence)
    elif last.error is not None and (kind is TOOLS or last.code != METHOD_NOT_FOUND):
        yield not_served(kind.capability, kind.method, listing)
    elif any(not isinstance(page.get(kind.key), list) for page in listing.pages):
        invalid = (each for each in client.findings if each.rule == message_rules.INVALID_MESSAGE.id)
        yield from (each for each in invalid if each.path == kind.key)


def unanswered(client: Client, what: str, cause: str) -> Finding:
    rule = rules.SERVER_EXITED if client.closed else rules.UNANSWERED
    return rule.finding(
        f"on {what} the server {cause}", evidence=stderr_tail(client.stderr()).strip() or None
    )


def not_served(capability: str, method: str, listing: Listing) -> Finding:
    message = f"{capability} is declared, but on {method} the server {listing.last.describe()}"
    return rules.NOT_SERVED.finding(message, path=capability, evidence=listing.last.evidence)


def contracts_of(surveys: Sequence[Survey]) -> dict[tuple[str, Era], Contract]:
    """Each contract by its server's name and its era."""
    return {(each.server.name, era): contract for each in surveys for era, contract in each.contracts.items()}
