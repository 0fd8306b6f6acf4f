"""Whether each of the two servers reads what the other has stored."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.compare.causes import APPROVE_BREAK, severity
from mcp_lockstep.compare.changes import Runs, Signature, StepDiff
from mcp_lockstep.compare.confirmer import DifferenceConfirmer
from mcp_lockstep.compare.sampling import Pair
from mcp_lockstep.compare.side import Side, prepare_together
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.walk import with_texts
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.databases import version_of
from mcp_lockstep.launch.services import ServiceError, Services, Stored, services_of
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.evidence import FolderWatch, case_text, contents, is_binary
from mcp_lockstep.search.sequence import Sequence, filled, names_used
from mcp_lockstep.search.walk import Walk
from mcp_lockstep.toolchain.toolbox import digest

STORED_STATE_MISREAD: Final = Rule(
    "stored-state-misread",
    "breaking",
    "The new server does not read what the old one stored",
    group="compare",
    why="Each server works by itself, and yet the upgrade loses or garbles the users' data.",
    fix=f"Read the old format too, or migrate it, in `setup` or as the server starts. {APPROVE_BREAK}",
)
ROLLBACK_UNSAFE: Final = Rule(
    "rollback-unsafe",
    "breaking",
    "The old server does not read what the new one stored",
    group="compare",
    why="Once the new release has written anything, going back to the old one loses or garbles data. Here "
    "the evidence passes on the new server and fails on the old.",
    fix=f"Release a version that reads the new format before one that writes it. {APPROVE_BREAK}",
)
_ANOTHER_FOLDER: Final = "/lockstep"
_CONTEXTS: Final = {
    STORED_STATE_MISREAD: "on the {} that the old server left, going from the old to the new: ",
    ROLLBACK_UNSAFE: "on the {} that the new server left, going from the new back to the old: ",
}
_ONLY_CREATES: Final = "No migration was tested: `setup` only creates a schema. Give a command that migrates."


@dataclass
class HandedOver:
    """What a hand-over has to report, besides the causes that it gives the confirmer."""

    notes: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    migrates: bool = False
    """Whether `setup` has been seen to be more than the creation of a schema."""


@dataclass(frozen=True)
class _Stored:
    writes: Sequence
    reads: Sequence
    """The reads, with the ids spelt out, starting from the files that the writes have left."""
    data: Stored
    """What the writes have left in the services."""
    migrated: Stored
    """Those data as the other side gets them."""


class _CannotMigrate(Exception):
    """The message says why the data of the old server's services cannot be handed to the new."""


def hand_state_over(
    confirmer: DifferenceConfirmer, walks: Iterable[Walk], *, only_reads_changed: bool
) -> HandedOver:
    """Hand what each walk stores from the old side to the new, and back."""
    directions = [(confirmer, STORED_STATE_MISREAD), (confirmer.backwards(), ROLLBACK_UNSAFE)]
    server, result, count = confirmer.pair.new.caller.server, HandedOver(), 0
    if only_reads_changed and not _setup_commands(confirmer.pair.new):
        # Both store the same. With nothing in memory, each read so far was also one of stored state.
        if all(side.declared_no_restart for side in confirmer.pair):
            return HandedOver(["No state was handed across: only the code of read-only tools has changed."])
        if server.services:  # Two databases cannot be told equal by their bytes.
            directions.pop()
    try:
        _require_the_same_services(confirmer.pair.old.caller.server, server)
        for walk in walks:
            found = {cause.first.rule for cause in confirmer.causes}
            found |= {STORED_STATE_MISREAD} if result.findings else set()
            read: list[Sequence] = []
            handed = [
                _hand_over(own, rule, walk, result, read) for own, rule in directions if rule not in found
            ]
            count += any(handed)
    except _CannotMigrate as reason:
        result.notes.append(str(reason))
        return result
    way = "in both directions" if directions[1:] else "to the new side, which writes as the old one does"
    result.notes.append(
        f"Handed the stored {_noun(server)} of {count} sequences across, {way}."
        if count
        else "No state was handed across: no sequence both stored something and read it back."
    )
    if any(isinstance(service.setup, str) for service in server.services):
        result.notes.append(_ONLY_CREATES)
    return result


def _noun(server: Server) -> str:
    return "data" if server.services else "files"


def _require_the_same_services(old: Server, new: Server) -> None:
    def programs(server: Server) -> set[tuple[str, str, str]]:
        return {(service.name, service.use, version_of(service)) for service in server.services}

    def files(server: Server) -> set[tuple[str, str]]:
        setups = ((service.name, service.setup) for service in server.services)
        return {(name, digest(server.cwd / setup)) for name, setup in setups if isinstance(setup, str)}

    if programs(old) != programs(new):
        raise _CannotMigrate("No state was handed across: the two sides differ in a service or its version.")
    if files(new) - files(old):
        raise _CannotMigrate(_ONLY_CREATES)


def _hand_over(
    confirmer: DifferenceConfirmer, rule: Rule, walk: Walk, result: HandedOver, read: list[Sequence]
) -> bool:
    """The old side stores, and both then read. False if the sequence leaves nothing to read.

    `read` holds the files and reads that showed no loss in the other direction, and gets those of this one.
    """
    pair, sequence = confirmer.pair, walk.sequence
    confirmer.doing = "each side reads what the other stored"
    # A read that is repeated shows nothing new. Its first call stays among the writes, since it may be one.
    firsts = {repr(sequence.steps[n]): n for n in reversed(walk.reads)}.values()
    reads, repeats = [sequence.steps[n] for n in sorted(firsts)], {*walk.reads} - {*firsts}
    kept = [(n, step) for n, step in enumerate(sequence.steps) if n not in repeats]
    found, stored = None, None
    # Once the whole sequence has shown a loss, its first writes may show it with less data.
    for length in dict.fromkeys((len(sequence.steps), *walk.writes[:1])):
        writes = replace(sequence, steps=tuple(step for n, step in kept if n <= length))
        if (stored := _stored_by(pair.old, writes, reads) or stored) is None:
            break
        # Going back to the old release runs no setup: it meets the new schema.
        if rule is STORED_STATE_MISREAD and stored.data and _setup_commands(pair.new):
            try:
                stored = replace(stored, migrated=_services(pair.new).migrated(stored.data))
            except ServiceError as error:
                _require_a_migration(pair, sequence, reads, result)
                result.findings[:] = [_failed_migration(pair.new, error, _writes_only(writes, reads))]
                continue
        # If both releases store the same bytes, going back meets only what the old one wrote itself.
        if (stored.reads in read and not stored.data) or not (loss := _loss(confirmer, stored, reads)):
            read.append(stored.reads)
            break
        _require_a_migration(pair, sequence, reads, result)
        with _on_data(pair, stored):
            difference = confirmer.settle(*loss)
        if difference:
            calls = _as_calls(stored, _writes_only(stored.writes, reads), stored.reads.steps[loss[1].index])
            found = replace(difference, evidence=calls or difference.evidence)
    if found:
        context = _CONTEXTS[rule].format(_noun(pair.new.caller.server))
        confirmer.causes.add(replace(found, rule=rule, context=context, beside=()))
    return stored is not None


def _writes_only(writes: Sequence, reads: list[Step]) -> Sequence:
    return replace(writes, steps=tuple(step for step in writes.steps if step not in reads or step.captures))


def _services(side: Side) -> Services:
    """The side's services, with no server connected to them."""
    side.caller.discard()
    return services_of(side.caller.server, side.caller.scratch)


@contextmanager
def _on_data(pair: Pair, stored: _Stored) -> Iterator[None]:
    """Within the block, each sequence finds the stored data in its services."""
    with ExitStack() as stack:
        for side in pair if stored.data else ():
            data = stored.migrated if side is pair.new else stored.data
            stack.enter_context(_services(side).starting_from(data))
        yield


def _stored_by(side: Side, writes: Sequence, reads: list[Step]) -> _Stored | None:
    others = replace(writes, steps=tuple(step for step in writes.steps if "scratch" not in names_used(step)))
    # A stored path would be the scratch folder to this side alone, which no real upgrade meets.
    # It can be replaced only in text.
    writes = others if side.caller.server.services else writes
    run, scratch = side.replay(writes), side.caller.scratch
    values = {name: value for name, value in run.values.items() if name != "scratch"}
    side.caller.disconnect()  # It may write as it exits.
    files = contents(scratch)
    data = _services(side).store() if side.caller.server.services else {}
    if 0 not in run.steps or not (data or (files and FolderWatch(scratch).files() != run.steps[0].before)):
        return None
    files = with_texts(files, lambda text: text.replace(str(scratch), _ANOTHER_FOLDER))
    if writes != others and any(isinstance(own, bytes) and bytes(scratch) in own for own in files.values()):
        return _stored_by(side, others, reads)
    steps = (replace(filled(s, values), captures=()) for s in reads if names_used(s) <= {"scratch", *values})
    return _Stored(writes, Sequence(replace(writes.start, files=files), tuple(steps)), data, data)


def _require_a_migration(pair: Pair, writes: Sequence, reads: list[Step], result: HandedOver) -> None:
    """A command that migrates can be run again on its own data, and keeps them. One side's must do so."""

    def migrates(side: Side) -> bool:
        if not (_setup_commands(side) and (stored := _stored_by(side, writes, reads))):
            return False
        try:
            again = _services(side).migrated(stored.data)
        except ServiceError:
            return False
        runs = []
        for data in (stored.data, stored.data, again):
            with _services(side).starting_from(data):
                runs.append(side.replay(stored.reads))
        return not any(map(_is_loss, Runs(stored.reads, runs[:2], runs[2:]).changes()))

    sides = (pair.new, pair.old)
    result.migrates = result.migrates or any(map(migrates, sides))
    if any(map(_setup_commands, sides)) and not result.migrates:
        raise _CannotMigrate(_ONLY_CREATES)


def _setup_commands(side: Side) -> list[tuple[str, ...]]:
    setups = (service.setup for service in side.caller.server.services)
    return [setup for setup in setups if setup and isinstance(setup, tuple)]


def _failed_migration(new: Side, error: ServiceError, writes: Sequence) -> Finding:
    calls = case_text("fills the database on the old server", writes, [{}] * len(writes.steps))
    return STORED_STATE_MISREAD.finding(
        "the new `setup` fails on the data that the old server left",
        server=new.caller.server.name,
        era=new.caller.era,
        evidence="".join(f"# {line}\n" for line in str(error).splitlines()) + calls,
        digest=digest(repr(_setup_commands(new)))[:12],
    )


def _loss(confirmer: DifferenceConfirmer, stored: _Stored, reads: list[Step]) -> tuple[Runs, StepDiff] | None:
    """The gravest difference on the stored state that the two do not also have on state of their own."""
    writes = stored.writes
    usual = {
        signature for cause in confirmer.causes if not cause.first.rule for signature in cause.signatures
    }

    def is_news(change: StepDiff) -> bool:
        return _is_loss(change) and not any(_may_cause(known, change) for known in usual)

    def changes(sequence: Sequence) -> tuple[Runs, list[StepDiff]]:
        prepare_together((confirmer.pair.old, confirmer.pair.new), sequence.start, "fork")
        old = confirmer.pair.old.replay(sequence, restart="fork")
        runs = Runs(sequence, [old], [confirmer.run_on_new(sequence, old, restart="fork")])
        return runs, confirmer.replayed(runs, is_news) if any(map(is_news, runs.changes())) else []

    with _on_data(confirmer.pair, stored):
        runs, found = changes(stored.reads)
    if found:
        _, own = changes(replace(writes, steps=(*writes.steps, *(replace(s, captures=()) for s in reads))))
        usual.update(change.signature for change in own)
        found = list(filter(is_news, found))
    return (runs, min(found, key=severity)) if found else None


def _as_calls(stored: _Stored, writes: Sequence, read: Step) -> str | None:
    """The evidence for state that no case can hold, such as a database: the calls that made it."""
    if not (stored.data or any(map(is_binary, stored.reads.start.files.values()))):
        return None
    calls = replace(writes, steps=(*writes.steps, read))
    return (
        "# The stored data are not text, so no case can hold them. To see it, make the last call on the\n"
        "# other server, with the data that the calls before it have left.\n"
        f"{case_text(f'{read.target} reads what was stored', calls, [{}] * len(calls.steps))}"
    )


def _may_cause(known: Signature, change: StepDiff) -> bool:
    """A change in what a call picks or sorts shows in other fields with other records, but loses none."""
    *subject, area, _, kind = known
    if (*subject, area) != change.signature[:3]:
        return False
    picks_others = kind in ("order", "value", "size") and change.kind != "size"
    return known == change.signature or picks_others or kind == change.kind == "size"


def _is_loss(change: StepDiff) -> bool:
    return change.area in ("outcome", "answer") and change.kind not in ("added", "succeeds", "refusal")
