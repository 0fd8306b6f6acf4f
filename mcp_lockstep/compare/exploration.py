"""Running made-up sequences on both servers in one era, also on the files that the other has stored."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.cases.outcomes import NoAnswer
from mcp_lockstep.compare.causes import APPROVE_BREAK, severity
from mcp_lockstep.compare.changes import Runs, Signature, StepDiff
from mcp_lockstep.compare.confirmer import DifferenceConfirmer
from mcp_lockstep.compare.resets import LastingState, probe_reset
from mcp_lockstep.compare.sampling import OpenPair
from mcp_lockstep.compare.side import Side, Transcript
from mcp_lockstep.config import Config
from mcp_lockstep.contract.model import Contract, is_read_only
from mcp_lockstep.driver.caller import CALL_CRASHED, CALL_UNANSWERED
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.evidence import Shrinker, case_text, is_binary, outcome_demand
from mcp_lockstep.search.explorer import Explorer, Patience, Walk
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


_HAND_OVERS: Final = 3
_SHRINK_ATTEMPTS: Final = 6

COMPARE_OUT_OF_TIME: Final = Rule(
    "compare-out-of-time",
    "error",
    "A tool was too slow to get its share of the calls",
    group="compare",
    why="A faster machine would make the other calls too, and might find a difference in them.",
    fix="Raise `timeout`: a call counts as too slow from a sixth of it. Or give the tool a fake `upstream`.",
)


def patience_for(config: Config) -> Patience:
    """Limits so generous that the speed of the machine does not decide which calls are made."""
    return Patience(config.timeout / 6, config.timeout / 2, 3 * config.timeout)


class Exploration:
    def __init__(
        self,
        confirmer: DifferenceConfirmer,
        explorer: Explorer,
        contract: Contract,
        calls: int,
        first: "Exploration | None",
    ) -> None:
        """`first` is the exploration of the first era, which has found out how each side is reset."""
        self._confirmer, self._pair, self._explorer = confirmer, confirmer.pair, explorer
        self._contract, self._calls = contract, calls
        self.reached: set[str] = set()
        self._unreset: list[Side] = []
        self._probed: set[str] | None = None
        """The tools whose writes have been seen to be gone after a reset."""
        self._handed_over: int | None = None
        if first:
            self._probed, self._unreset = first._probed, first._unreset
            confirmer.lasting = first._confirmer.lasting
            for key in first._explorer.too_slow:
                explorer.retire(*key)
            for side, earlier in zip(self._pair, first._pair, strict=True):
                side.resets_without_restart = earlier.resets_without_restart

    @property
    def progress(self) -> str:
        return f"{min(self._explorer.calls, self._calls)} of {self._calls} calls"

    def run(self, open_pair: OpenPair, *, hand_over: bool) -> None:
        explorer, confirmer = self._explorer, self._confirmer
        written: list[Walk] = []
        for walk in explorer.walks(self._calls):
            old = self._pair.old.play(walk)
            if not walk.sequence.steps:
                continue
            new = confirmer.run_on_new(walk.sequence, old)
            self.reached |= _reached(walk, old) | _reached(walk, new)
            was_asked = any(seen.asked for run in (old, new) for seen in run.steps.values())
            if was_asked and walk.origin not in explorer.questioned:
                explorer.questioned.append(walk.origin)
            self._probe(walk, old, new)
            confirmer.examine(walk.sequence, old, new, walk.out_of_schema)
            if walk.writes and walk.reads:
                written = sorted([*written, walk], key=_tools_writing, reverse=True)[:_HAND_OVERS]
        confirmer.settle_noise(open_pair)
        if hand_over and not self._unreset:
            self._hand_over(written)

    def left_out(self) -> Iterator[str]:
        confirmer = self._confirmer
        if confirmer.lasting:
            servers = [side.caller.server for side in self._unreset]
            unjudged = sorted(confirmer.lasting.unjudged)
            advice = (
                "Its `reset` command leaves something behind."
                if all(server.reset for server in servers)
                else "Keep state below {scratch}, or give the server a `reset` command in lockstep.yml."
            )
            yield (
                f"The state of {' and '.join(server.name for server in servers)} cannot be reset, so what "
                f"depends on it was not judged{f', as in {some_of(unjudged)}' if unjudged else ''}. {advice}"
            )
        known = {signature[1] for cause in confirmer.causes for signature in cause.signatures}
        if unsteady := sorted(confirmer.unconfirmed - known):
            yield f"A difference in {some_of(unsteady)} did not show on every replay, so it is not reported."
        if waiting := sorted(name for _, name in self._explorer.too_slow & self._explorer.quick):
            yield f"Fewer calls were made to {some_of(waiting)}, since some of them take long."
        if confirmer.skipped and not known:
            yield f"{confirmer.skipped} calls were not compared: the new side gave no id for them."

    def notes(self) -> Iterator[str]:
        if self._handed_over:
            yield f"Handed the stored files of {self._handed_over} sequences across, in both directions."
        elif self._handed_over is not None:
            yield "No state was handed across: no call stored anything below {scratch}."

    def out_of_time(self) -> Iterator[Finding]:
        """A tool that is slow for some arguments only is so on any machine, and is only named as left out."""
        new = self._pair.new.caller
        for kind, name in sorted(self._explorer.too_slow - self._explorer.quick):
            where: dict[str, Any] = {kind: name, "server": new.server.name, "era": new.era}
            message = f"each call took over {patience_for(new.config).slow_call:g} s, so no more were made"
            yield COMPARE_OUT_OF_TIME.finding(message, **where)

    def _probe(self, walk: Walk, old: Transcript, new: Transcript) -> None:
        """Test the reset after the first writes, and after each new tool's if restarts are being skipped."""
        pair, explorer = self._pair, self._explorer
        writers = {walk.sequence.steps[index].target for index in walk.writes}
        sides = [(pair.old, old), (pair.new, new)]
        if self._probed is None:
            may_write = explorer.cases or any(
                not maker.operation.read_only for maker in explorer.makers.values()
            )
            if may_write and not writers and not any(side.caller.server.url for side, _ in sides):
                return
        elif writers <= self._probed or self._unreset:
            return
        else:
            sides = [
                (side, run)
                for side, run in sides
                if side.resets_without_restart and not side.declared_no_restart
            ]
        self._probed = {*(self._probed or ()), *writers}
        self._unreset = [
            side for side, first in sides if not probe_reset(side, walk.sequence, first, walk.opening)
        ]
        pair.old_again.resets_without_restart = pair.old.resets_without_restart
        if self._unreset:
            writing = {name for name, tool in self._contract.by_key().items() if not is_read_only(tool)}
            unseen = any(("tool", name) not in explorer.makers for name in writing)
            self._confirmer.lasting = LastingState(writers=bool(writing), unseen_writers=unseen)

    def _hand_over(self, walks: list[Walk]) -> None:
        directions = ((self._confirmer, STORED_STATE_MISREAD), (self._confirmer.backwards(), ROLLBACK_UNSAFE))
        self._handed_over = 0
        for walk in walks:
            found = {cause.first.rule for cause in self._confirmer.causes}
            handed = [hand_over(confirmer, walk, rule) for confirmer, rule in directions if rule not in found]
            self._handed_over += any(handed)


def explore_alone(side: Side, explorer: Explorer, calls: int, reached: set[str]) -> Iterator[Finding]:
    """Calls the tools in the explorer's focus, which no old server has. Only a lost call is a finding."""
    for walk in explorer.walks(calls):
        run = side.play(walk)
        reached |= _reached(walk, run)
        steps = walk.sequence.steps
        last = run.steps.get(len(steps) - 1)
        if last and isinstance(last.outcome, NoAnswer) and steps[-1].target in explorer.focus:
            explorer.retire("tool", steps[-1].target)
            yield from _lost_call(side, explorer, walk.sequence)


def _lost_call(side: Side, explorer: Explorer, sequence: Sequence) -> Iterator[Finding]:
    def is_lost(shorter: Sequence) -> bool:
        last = side.replay(shorter).steps.get(len(shorter.steps) - 1)
        return last is not None and last.status == "no answer"

    sequence = Shrinker(sequence, is_lost, explorer, {}, _SHRINK_ATTEMPTS).shrunk()
    run, tool = side.replay(sequence), sequence.steps[-1].target
    last = run.steps.get(len(sequence.steps) - 1)
    if last and isinstance(last.outcome, NoAnswer):
        seen = map(run.steps.get, range(len(sequence.steps)))
        evidence = case_text(
            f"{tool} answers", sequence, (outcome_demand(s.outcome) if s else {} for s in seen)
        )
        where: dict[str, Any] = {"server": side.caller.server.name, "era": side.caller.era, "tool": tool}
        rule = CALL_UNANSWERED if last.hung else CALL_CRASHED
        yield rule.finding(last.outcome.reason, evidence=evidence, **where)


def _reached(walk: Walk, run: Transcript) -> set[str]:
    steps = walk.sequence.steps
    return {
        steps[index].target
        for index, seen in run.steps.items()
        if steps[index:] and steps[index].kind == "tool" and (seen.status == "success" or seen.requests)
    }


def _tools_writing(walk: Walk) -> tuple[int, int]:
    return len({walk.sequence.steps[index].target for index in walk.writes}), len(walk.writes)
