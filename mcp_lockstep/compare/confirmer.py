"""From a sequence that both servers have run to its differences: replayed, shrunk and proven."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.compare.causes import ConfirmedDiff, DiffCauses, severity
from mcp_lockstep.compare.changes import Runs, Signature, StepDiff
from mcp_lockstep.compare.proof import calls_only, candidates
from mcp_lockstep.compare.resets import LastingState
from mcp_lockstep.compare.sampling import OpenPair, Pair, Suspect, SuspectTrial, TraitCounts
from mcp_lockstep.compare.side import Restart, Side, Status, Transcript, prepare_together
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.lines.probe import Line
from mcp_lockstep.search.evidence import MOST_ATTEMPTS, Shrinker
from mcp_lockstep.search.explorer import Explorer
from mcp_lockstep.search.sequence import Sequence

# After a write that only one side did, all that follows may differ. So it is dropped, and the rest replayed.
_MOST_PASSES: Final = 3
# Where the old server tosses a coin, each round lets a false difference through once in four times.
_ROUNDS_BEFORE_SHRINKING: Final = 3
_ROUNDS: Final = 3
_ROUNDS_IN_NOISE: Final = 8
_MOST_DISMISSED: Final = 12
# A server that reports its own load has no end of suspects, each at the end of a long sequence.
_MOST_DISMISSED_CALLS: Final = 12_000
_MOST_TRIES: Final = 3
_ATTEMPTS_WITH_RESTARTS: Final = 18
_MOST_CANDIDATES: Final = 4
# Until a hang is confirmed with the whole timeout, the new server gets this long beyond ten times the old's.
_PATIENCE_SECONDS: Final = 2

Excuse = Callable[[Step, Mapping[str, Any]], bool]
"""Whether a step, with these captures, may fail on the new server."""


class DifferenceConfirmer:
    def __init__(
        self,
        pair: Pair,
        explorer: Explorer,
        causes: DiffCauses,
        tick: Callable[[str], None],
        is_excused: Excuse = lambda step, values: False,
    ) -> None:
        self.pair, self.causes, self._is_excused = pair, causes, is_excused
        self.lasting: LastingState | None = None
        self.unconfirmed: set[str] = set()
        """The names of what showed a difference on the new side alone, but too seldom to prove it."""
        self.edits_in: Callable[[frozenset[Line]], frozenset[Line]] | None = None
        """Gives the changed lines among those that a call ran. None if more than code has changed."""
        self._failed_tries: Counter[Signature] = Counter()
        self._traits = TraitCounts()
        self.doing = ""
        """What a line of progress says beside the count of calls."""
        self.skipped = 0
        """Calls that the new server never got, as its answers lacked an id that they need."""
        self._explorer, self._tick = explorer, tick
        self._listed = {name for kind, name in explorer.makers if kind == "resource"}
        self._noise: set[tuple[str, ...]] = set()
        self._impatient = True
        self._makes_up_ids = False
        """Whether the old server makes up ids. If so, nothing can be told from one run of it."""

    def backwards(self) -> "DifferenceConfirmer":
        """A confirmer that takes the new server for the old, and adds to the same causes."""
        return DifferenceConfirmer(
            Pair(self.pair.new, self.pair.new, self.pair.old), self._explorer, self.causes, self._tick
        )

    def run_on_new(
        self, sequence: Sequence, old: Transcript, *, restart: Restart = "if needed", traced: bool = False
    ) -> Transcript:
        side, slowest = self.pair.new, max((seen.seconds for seen in old.steps.values()), default=0)
        whole = side.caller.config.timeout
        side.timeout = min(_PATIENCE_SECONDS + 10 * slowest, whole) if self._impatient else whole
        side.traces = traced
        self._tick(self.doing)
        return side.replay(sequence, restart=restart)

    def examine(
        self, sequence: Sequence, old: Transcript, new: Transcript, ignored: Collection[Step]
    ) -> None:
        """Only the old server took the `ignored` steps, which its schemas forbid: no case could make them."""
        for passes_left in reversed(range(_MOST_PASSES - any(self.causes))):
            runs = Runs(sequence, [old], [new], self._listed)
            self.doing = ""
            forks = self._examine(runs, ignored)
            if forks is None:  # State outlived a reset that spared the process.
                forks = set()
            elif not (forks and passes_left and self._may_differ_further(new, forks)):
                break
            sequence = replace(
                sequence, steps=tuple(s for n, s in enumerate(sequence.steps) if n not in forks)
            )
            old = self.pair.old.replay(sequence)
            new = self.run_on_new(sequence, old, traced=True)
        self.skipped += sum(
            index < max(new.steps, default=0) for index in old.steps.keys() - new.steps.keys()
        )

    def settle_noise(self, open_pair: OpenPair) -> None:
        """After the last sequence, confirm changed shapes of noise, and what the new side does at random."""
        dismissed: list[int] = []
        for suspect in self._traits.suspects(self._explorer.writes):
            change = suspect.change
            is_exact = change.trait is None
            if self.causes.covers(change) or (is_exact and self._varies(change)) or not self._judges(suspect):
                continue
            trial = SuspectTrial(suspect, self._explorer, self._listed)
            self._tick(f"measuring how {change.subject[1]} varies")
            before = sum(side.calls for side in self.pair)
            if len(dismissed) >= _MOST_DISMISSED or sum(dismissed) >= _MOST_DISMISSED_CALLS:
                self.unconfirmed.add(change.subject[1])
            elif trial.holds(self.pair, open_pair):
                self.causes.add(self._sampled(trial))
            else:
                dismissed.append(sum(side.calls for side in self.pair) - before)
                is_noise = trial.is_on_both_sides or self._varies(change)
                if (is_exact or change.area == "outcome") and not is_noise:
                    self.unconfirmed.add(change.subject[1])

    def replayed(
        self, runs: Runs, wanted: Callable[[StepDiff], bool], *, restart: Restart = "if needed"
    ) -> list[StepDiff]:
        """The changes that are left after one more round on each side."""
        if len(runs.olds) > 1:
            prepare_together((self.pair.new, self.pair.old_again), runs.sequence.start, restart)
            runs.news.append(self.run_on_new(runs.sequence, runs.olds[-1], restart=restart))
        runs.olds.append(self.pair.old_again.replay(runs.sequence, restart=restart))
        return list(filter(wanted, self._changes(runs)))

    def settle(self, runs: Runs, change: StepDiff) -> ConfirmedDiff | None:
        """Shrink, replay on new processes, and prove. None if the change does not hold up."""
        whole = replace(runs.sequence, steps=runs.sequence.steps[: change.index + 1])
        self.doing = f"confirming a difference in {change.subject[1]}"
        steady = {
            name: value
            for name, value in runs.olds[0].values.items()
            if name != "scratch" and all(run.values.get(name) == value for run in (*runs.olds, *runs.news))
        }
        ids = runs.made_up()
        # Only where the old runs differed can one more of them tell anything.
        noisy = change.area != "outcome" and len(set(map(repr, change.olds))) > 1
        status = runs.olds[0].steps[change.index].status
        found: dict[int, Runs] = {}

        def shows(sequence: Sequence) -> bool:
            own = self._showing(sequence, change.signature, status, ids, replay=noisy)
            found.update({id(sequence): own} if own else {})
            return own is not None

        seen = [runs.olds[0].steps, runs.news[0].steps]
        refused = [n for n in seen[0] if all(n not in run or run[n].status != "success" for run in seen)]
        attempts = _ATTEMPTS_WITH_RESTARTS if self.pair.old.restarts else MOST_ATTEMPTS
        short = Shrinker(whole, shows, self._explorer, steady, attempts).shrunk(change.words, refused)
        for sequence in (short, whole) if short is not whole else (whole,):
            own = found.get(id(sequence)) or self._showing(sequence, change.signature, status, ids)
            if own and (difference := self._proven(own, change.signature)):
                return difference
        self._failed_tries[change.signature] += 1
        self._impatient &= change.kind != "unanswered"
        self._restart_from_now_on()
        return None

    def _examine(self, runs: Runs, ignored: Collection[Step]) -> set[int] | None:
        """Confirm the changes. Returns the steps after which the two servers were in different states."""
        steps = runs.sequence.steps
        is_new = partial(self._is_new, runs, ignored)

        def is_open(change: StepDiff) -> bool:
            return self._failed_tries[change.signature] < _MOST_TRIES and is_new(change)

        if (rounds := self._without_noise(runs, is_open)) is None:
            return None
        changes, against_two = rounds
        forks = [change for change in changes if self._forks(change, steps[change.index])]
        before_fork = [change for change in changes if not forks or change.index <= forks[0].index]
        tried: set[Signature] = set()
        for change in sorted(before_fork, key=lambda found: (found.index, severity(found))):
            if is_open(change) and change.signature not in tried:
                self.causes.absorb_echoes(changes)
                self._absorb_consequence(runs, change, changes)
                tried.add(change.signature)
                if is_open(change) and (difference := self.settle(runs, change)):
                    self.causes.add(difference)
                    self._tick("")
        self._count_traits(runs, changes, is_new)
        last = self._last_in_step(runs, changes)
        for change in (*against_two, *(before_fork if runs.olds[1:] else ())):
            if change.area != "outcome" and change.index <= last and is_new(change):
                self._traits.add(change, runs.sequence)
        self.causes.note_calls(changes, steps, self._varies)
        # A call that ends the process once would most likely end it again.
        fatal = {fork.subject for fork in forks if fork.kind == "unanswered"}
        for fork in (
            fork for fork in forks if runs.news[0].steps[fork.index].hung and self.causes.explain(fork)
        ):
            self._explorer.retire(*fork.subject)
        later = (n for n, step in enumerate(steps) if runs.subject(step) in fatal and n > forks[0].index)
        return {fork.index for fork in forks}.union(later)

    def _may_differ_further(self, new: Transcript, forks: set[int]) -> bool:
        """Whether a call after the first of these steps, and beside them, may have run changed code."""
        later = (seen for index, seen in new.steps.items() if index > min(forks) and index not in forks)
        edits_in, last = self.edits_in, new.steps[max(new.steps)]
        if not edits_in or last.status == "no answer":
            return True
        return any(edits_in(seen.lines) or (seen.status == "success" and not seen.lines) for seen in later)

    def _is_new(self, runs: Runs, ignored: Collection[Step], change: StepDiff) -> bool:
        focus, steps = self._explorer.focus, runs.sequence.steps
        return (
            not self.causes.explain(change)
            and not self.causes.follows_a_faulty_write(change, steps)
            and steps[change.index] not in ignored
            and not self._excused(change, runs)
            and (not focus or change.subject[1] in focus)
        )

    def _without_noise(
        self, runs: Runs, is_open: Callable[[StepDiff], bool]
    ) -> tuple[list[StepDiff], list[StepDiff]] | None:
        """The changes that outlast a few replays, and those that outlasted only two runs of the old side.

        None if state has outlived a reset that spared the process.
        """
        against_two: list[StepDiff] = []
        changes = self.replayed(runs, lambda _: True) if self._makes_up_ids else self._changes(runs)
        if runs.news[0].rank < runs.olds[0].rank and any(map(is_open, changes)):
            # Only old runs on either side of the new one show a tick of the clock as noise.
            del runs.olds[:-1]
            runs.news[0] = self.run_on_new(runs.sequence, runs.olds[0], traced=True)
            changes = self.replayed(runs, lambda _: True)
            self._makes_up_ids |= bool(runs.made_up())
        for _ in range(_ROUNDS_BEFORE_SHRINKING):
            if runs.unsteady and not self.lasting and self._restart_from_now_on():
                return None
            doubtful = [change for change in changes if is_open(change)]
            if not doubtful or (len(runs.olds) > 1 and not any(map(self._varies, doubtful))):
                break
            against_two += doubtful if len(runs.olds) == 2 else []
            changes = self.replayed(runs, lambda _: True)
            self._makes_up_ids |= bool(runs.made_up())
        return changes, against_two

    def _absorb_consequence(self, runs: Runs, change: StepDiff, changes: list[StepDiff]) -> None:
        """Add a change to a known cause, with no proof of its own, if the lines that ran leave no other."""
        seen, steps, edits_in = runs.news[0].steps, runs.sequence.steps, self.edits_in
        if not edits_in or not seen[change.index].lines:
            return
        ran = {index: edits_in(seen[index].lines) for index in seen if index <= change.index}
        shown: dict[tuple[str, str], StepDiff] = {}
        for other in filter(self.causes.explain, changes):
            shown.setdefault(other.subject, other)
        if len(frozenset().union(*ran.values())) == 1:  # One changed statement is one cause.
            suspects = [other.subject for other in shown.values() if other.index <= change.index][:1]
        else:  # A call that ran no changed code only shows what an earlier write did.
            writes = (steps[index] for index in ran if ran[index] and self._explorer.writes(steps[index]))
            suspects = [] if ran[change.index] else sorted(set(map(runs.subject, writes)))
        # A changed write that has shown no difference itself may have a fault of its own.
        cause = self.causes.explain(shown[suspects[0]]) if suspects and shown.keys() >= {*suspects} else None
        if cause and severity(change)[0] >= severity(cause.first.change)[0]:
            cause.signatures.add(change.signature)

    def _count_traits(self, runs: Runs, exact: list[StepDiff], is_new: Callable[[StepDiff], bool]) -> None:
        known = [change for change in exact if self.causes.explain(change)]
        timeout = self.pair.new.caller.config.timeout

        def is_open(change: StepDiff) -> bool:
            seen = runs.news[0].steps[change.index]
            was_not_awaited = seen.hung and seen.seconds < timeout
            return not was_not_awaited and is_new(change) and not any(own.holds(change) for own in known)

        steps = runs.sequence.steps[: self._last_in_step(runs, exact) + 1]
        self._traits.count(replace(runs, sequence=replace(runs.sequence, steps=steps)), is_open)

    def _last_in_step(self, runs: Runs, changes: list[StepDiff]) -> int:
        """The first write that only one side did, or else the last step."""
        old, new, steps = runs.olds[0].steps, runs.news[0].steps, runs.sequence.steps
        parted = (index for index in old if index in new and old[index].status != new[index].status)
        # Files that are known to differ part the two states as well.
        stored = (
            change.index
            for change in changes
            if change.area == "files" and change.kind != "added" and self.causes.explain(change)
        )
        return min(
            [*(index for index in parted if self._explorer.writes(steps[index])), *stored, len(steps) - 1]
        )

    def _judges(self, suspect: Suspect) -> bool:
        return not self.lasting or self.lasting.judges(suspect.change, suspect.sequence)

    def _sampled(self, trial: SuspectTrial) -> ConfirmedDiff:
        assert trial.shown
        runs, last = trial.shown[0], len(trial.sequence.steps) - 1
        at_the_end = [change for change in trial.shown[1] if change.index == last]
        change = at_the_end[0] if at_the_end else replace(trial.shown[1][0], index=last)
        evidence = self._evidence(change, runs, 1) if at_the_end and trial.is_constant else None
        return ConfirmedDiff(change, evidence or calls_only(change, runs), at_random=not trial.is_constant)

    def _changes(self, runs: Runs) -> list[StepDiff]:
        changes = runs.changes()
        self._noise |= runs.noise
        if not self.lasting:
            return changes
        self.lasting.watch(runs)
        return [change for change in changes if self.lasting.judges(change, runs.sequence)]

    def _forks(self, change: StepDiff, step: Step) -> bool:
        parts = change.kind in ("fails", "succeeds") or change.asks_more_or_less
        return change.kind == "unanswered" or (parts and self._explorer.writes(step))

    def _varies(self, change: StepDiff) -> bool:
        """Whether the old server has been seen to differ from itself in the change's place."""
        return any(
            noise[:2] == change.subject and (noise[2] == "outcome" or change.path.startswith(noise[3]))
            for noise in self._noise
            if change.kind not in ("gone", "added") or noise[3] != change.path
        )

    def _showing(
        self,
        sequence: Sequence,
        signature: Signature,
        status: Status,
        ids: Collection[str],
        *,
        replay: bool = False,
    ) -> Runs | None:
        """The runs, if the sequence shows the change and its last call ends in `status` on the old server."""
        old = self.pair.old.replay(sequence)
        last = old.steps.get(len(sequence.steps) - 1)
        if last is None or last.status != status:
            return None
        runs = Runs(sequence, [old], [self.run_on_new(sequence, old)], self._listed, ids)
        wanted = _at_the_end(sequence, signature)
        shown = any(wanted(change) and not self._excused(change, runs) for change in self._changes(runs))
        return runs if shown and (not replay or self.replayed(runs, wanted)) else None

    def _excused(self, change: StepDiff, runs: Runs) -> bool:
        step = runs.sequence.steps[change.index]
        maker, seen = self._explorer.maker_of(step), runs.olds[0].steps.get(change.index)
        may_tell_of_files = change.area in ("answer", "files", "modes") and not (seen and seen.requests)
        if may_tell_of_files and maker and maker.names_own_files(step.arguments, runs.olds[0].values):
            return True
        return change.kind in ("fails", "refusal") and self._is_excused(step, runs.news[0].values)

    def _proven(self, runs: Runs, signature: Signature) -> ConfirmedDiff | None:
        sequence, wanted = runs.sequence, _at_the_end(runs.sequence, signature)
        left = (
            self.replayed(runs, wanted) if len(runs.olds) == 1 else list(filter(wanted, self._changes(runs)))
        )
        rounds = 0
        while left and not runs.news[-1].steps[left[0].index].hung:
            in_noise = left[0].kind == "order" or self._varies(left[0])
            if (rounds := rounds + 1) > (_ROUNDS_IN_NOISE if in_noise else _ROUNDS if self._noise else 2):
                break
            # A server may draw a value only once, as it starts.
            may_be_drawn = in_noise or left[0].kind in ("value", "size")
            left = self.replayed(runs, wanted, restart="command" if may_be_drawn else "if needed")
        evidence = self._evidence(left[0], runs, 1) if left else None
        if left and not evidence and left[0].kind != "unanswered":  # A hang that no case shows was slowness.
            for _ in range(_ROUNDS_BEFORE_SHRINKING):
                left = left and self.replayed(runs, wanted, restart="command")
            evidence = self._evidence(left[0], runs, _MOST_CANDIDATES) if left else None
            # It shows on every new process, so it is reported though no case proves it.
            evidence = evidence or (calls_only(left[0], runs) if left and not self.lasting else None)
        if not evidence:
            return None
        change, changes = left[0], self._changes(runs)
        in_step = [other for other in changes if other.index == change.index]
        return ConfirmedDiff(
            change,
            evidence,
            beside=tuple(other for other in in_step if not self.causes.explain(other)),
            known_beside=tuple(filter(self.causes.explain, in_step)),
            earlier=tuple(other for other in changes if other.index < change.index),
            writers=tuple(step.target for step in sequence.steps[:-1] if self._explorer.writes(step)),
            can_be_asked=bool(sequence.start.consent),
        )

    def _evidence(self, change: StepDiff, runs: Runs, most: int) -> str | None:
        """The first of so many cases that passes on the old server and fails on the new."""
        sides = (self.pair.old, self.pair.new)
        # Servers that may share state take turns, and the new one is spared a case that fails on the old.
        run = concurrently if all(side.is_thrown_away for side in sides) else map
        for candidate in islice(candidates(change, runs), most):
            passes = iter(run(partial(Side.passes, case=candidate.case), sides))
            if next(passes) and not next(passes):
                return candidate.text
        return None

    def _restart_from_now_on(self) -> bool:
        """Stops keeping a process between sequences on a guess. False if none was kept."""
        guessed = [side for side in self.pair if side.resets_without_restart and not side.declared_no_restart]
        for side in guessed:
            side.resets_without_restart = False
        return bool(guessed)


def _at_the_end(sequence: Sequence, signature: Signature) -> Callable[[StepDiff], bool]:
    return lambda change: change.index == len(sequence.steps) - 1 and change.signature == signature
