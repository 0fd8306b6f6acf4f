"""Finding out what it takes to give a server fresh state, and whether that can be done at all."""

from dataclasses import replace
from typing import Final

from mcp_lockstep.compare.changes import Runs, StepDiff
from mcp_lockstep.compare.side import Side, Transcript
from mcp_lockstep.compare.values import Normaliser, skeleton
from mcp_lockstep.search.sequence import Sequence, names_used

_REPLAYS: Final = 8


def probe_reset(side: Side, sequence: Sequence, first: Transcript, opening: int) -> bool:
    """Whether a reset gives fresh state. Also notes on the side if that needs no restart.

    `first` is the side's first run that wrote anything, and its `opening` steps only read.
    """
    if side.caller.server.url and not side.caller.server.reset:
        return False
    declared, side.resets_without_restart = side.resets_without_restart, True
    kept_running = side.replay(sequence)
    if not Runs(sequence, [first], [kept_running]).changes():
        return True
    restarted = side.replay(sequence, restart="fork")
    runs = Runs(sequence, [first, restarted], [kept_running])
    side.resets_without_restart = declared or not (runs.changes() or runs.unsteady)
    if not runs.unsteady:
        return True
    # Either the server is random, or the first run has left something behind that now stays as it is.
    reads = replace(sequence, steps=sequence.steps[:opening])
    return not (
        _lasts(side, Runs(sequence, [kept_running, restarted], [first]), "succeeds")
        or (opening and _lasts(side, Runs(reads, [side.replay(reads, restart="fork")], [first]), "size"))
    )


def _lasts(side: Side, runs: Runs, kind: str) -> bool:
    """Whether the first run has this kind of change from all later ones, in a call that is not random."""
    for _ in range(_REPLAYS):
        changes = [change for change in runs.changes() if change.kind == kind]
        random = {noise[:2] for noise in runs.noise if noise[2] == "outcome"} if kind == "succeeds" else set()
        if all(change.subject in random for change in changes):
            return False
        runs.olds.append(side.replay(runs.sequence, restart="fork"))
    return True


class LastingState:
    """Which differences count, where the two servers cannot be put into the same state."""

    def __init__(self, *, writers: bool, unseen_writers: bool) -> None:
        """With `unseen_writers`, some tool that may write is never called, so no state is seen to move."""
        self.unjudged: set[str] = set()
        self._writers, self._unseen_writers = writers, unseen_writers
        self._answers: dict[tuple[str, str, str], int] = {}
        self._stateful: set[str] = set()

    def watch(self, runs: Runs) -> None:
        """A tool whose answer to the same call changes, on either side, depends on state."""
        for side, run in (*(("old", run) for run in runs.olds), *(("new", run) for run in runs.news)):
            normaliser = Normaliser(run, {})
            for index, seen in run.steps.items():
                step = runs.sequence.steps[index]
                answer = hash(skeleton(normaliser.value(getattr(seen.outcome, "value", seen.status))))
                if self._answers.setdefault((side, step.target, repr(step.arguments)), answer) != answer:
                    self._stateful.add(step.target)

    def judges(self, change: StepDiff, sequence: Sequence) -> bool:
        step = sequence.steps[change.index]
        is_field = change.kind in ("gone", "added") and not change.path.endswith("*")
        is_null = change.new is None or None in change.olds
        in_a_list = change.kind in ("size", "order") or "[]" in change.path
        # A page of a store may stay the same while the store grows. A count of it would not.
        reads_a_store = in_a_list or bool(names_used(step)) or (self._unseen_writers and not step.arguments)
        has_state = self._unseen_writers or (self._writers and bool(self._stateful))
        depends = step.target in self._stateful or (has_state and reads_a_store)
        if change.kind == "unanswered" or is_field or (change.kind == "type" and not is_null) or not depends:
            return True
        self.unjudged.add(change.subject[1])
        return False
