"""Whether each of the two servers reads what the other has stored."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.compare.causes import APPROVE_BREAK, severity
from mcp_lockstep.compare.changes import Runs, Signature, StepDiff
from mcp_lockstep.compare.confirmer import DifferenceConfirmer
from mcp_lockstep.compare.side import Side
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.evidence import case_text, is_binary
from mcp_lockstep.search.explorer import Walk
from mcp_lockstep.search.sequence import Sequence, filled, names_used
from mcp_lockstep.search.stored import FolderWatch, contents

STORED_STATE_MISREAD: Final = Rule(
    "stored-state-misread",
    "breaking",
    "The new server does not read what the old one stored",
    group="compare",
    why="Each server works by itself, and yet the upgrade loses or garbles the users' data.",
    fix=f"Read the old format too, or migrate it as the server starts. {APPROVE_BREAK}",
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
_CONTEXTS: Final = {
    STORED_STATE_MISREAD: "on the files that the old server left, going from the old to the new: ",
    ROLLBACK_UNSAFE: "on the files that the new server left, going from the new back to the old: ",
}


def hand_over(confirmer: DifferenceConfirmer, walk: Walk, rule: Rule) -> bool:
    """The old side stores, and both then read. False if the sequence leaves nothing to read."""
    pair, sequence = confirmer.pair, walk.sequence
    reads = [step for index, step in enumerate(sequence.steps) if index in walk.reads]
    found, stored = None, None
    # Once the whole sequence has shown a loss, its first writes may show it with smaller files.
    for length in dict.fromkeys((len(sequence.steps), *walk.writes[:1])):
        writes = replace(sequence, steps=sequence.steps[: length + 1])
        stored = _stored_by(pair.old, writes, reads) or stored
        if stored is None or not (loss := _loss(confirmer, stored, writes, reads)):
            break
        if difference := confirmer.settle(*loss):
            made = [step for step in writes.steps if step not in reads or step.captures]
            calls = _as_calls(stored, replace(writes, steps=tuple(made)), stored.steps[loss[1].index])
            found = replace(difference, evidence=calls or difference.evidence)
    if found:
        confirmer.causes.add(replace(found, rule=rule, context=_CONTEXTS[rule], beside=()))
    return stored is not None


def _stored_by(side: Side, writes: Sequence, reads: list[Step]) -> Sequence | None:
    """The reads, on the files that the writes leave, with the ids spelt out."""
    run = side.replay(writes)
    values = {name: value for name, value in run.values.items() if name != "scratch"}
    side.caller.disconnect()  # It may write as it exits.
    files = contents(side.caller.scratch)
    if not files or 0 not in run.steps or FolderWatch(side.caller.scratch).files() == run.steps[0].before:
        return None
    steps = (replace(filled(s, values), captures=()) for s in reads if names_used(s) <= {"scratch", *values})
    return Sequence(replace(writes.start, files=files), tuple(steps))


def _loss(
    confirmer: DifferenceConfirmer, stored: Sequence, writes: Sequence, reads: list[Step]
) -> tuple[Runs, StepDiff] | None:
    """The gravest difference on the stored files that the two do not also have on files of their own."""
    usual = {
        signature for cause in confirmer.causes if not cause.first.rule for signature in cause.signatures
    }

    def is_news(change: StepDiff) -> bool:
        return _is_loss(change) and not any(_may_cause(known, change) for known in usual)

    def changes(sequence: Sequence) -> tuple[Runs, list[StepDiff]]:
        old = confirmer.pair.old.replay(sequence, restart=True)
        runs = Runs(sequence, [old], [confirmer.run_on_new(sequence, old, restart=True)])
        return runs, confirmer.replayed(runs, is_news) if any(map(is_news, runs.changes())) else []

    runs, found = changes(stored)
    if found:
        _, own = changes(replace(writes, steps=(*writes.steps, *(replace(s, captures=()) for s in reads))))
        usual.update(change.signature for change in own)
        found = list(filter(is_news, found))
    return (runs, min(found, key=severity)) if found else None


def _as_calls(stored: Sequence, writes: Sequence, read: Step) -> str | None:
    """The evidence for stored files that no case can hold, such as a database: the calls that made them."""
    if not any(map(is_binary, stored.start.files.values())):
        return None
    calls = replace(writes, steps=(*writes.steps, read))
    return (
        "# The stored files are not text, so no case can hold them. To see it, make the last call on the\n"
        "# other server, with the files that the calls before it have left.\n"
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


def hand_over_both_ways(confirmer: DifferenceConfirmer, walks: Iterable[Walk]) -> int:
    """Hand what each walk stores from the old side to the new, and back. Returns how many stored anything."""
    directions = ((confirmer, STORED_STATE_MISREAD), (confirmer.backwards(), ROLLBACK_UNSAFE))
    count = 0
    for walk in walks:
        found = {cause.first.rule for cause in confirmer.causes}
        handed = [hand_over(direction, walk, rule) for direction, rule in directions if rule not in found]
        count += any(handed)
    return count
