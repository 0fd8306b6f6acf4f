"""Running made-up sequences on both servers in one era."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep.cases.outcomes import NoAnswer
from mcp_lockstep.compare.causes import rule_for
from mcp_lockstep.compare.confirmer import DifferenceConfirmer
from mcp_lockstep.compare.hand_over import HandedOver, hand_state_over
from mcp_lockstep.compare.resets import LastingState, probe_reset
from mcp_lockstep.compare.sampling import OpenPair
from mcp_lockstep.compare.side import Side, Transcript
from mcp_lockstep.config import Config
from mcp_lockstep.contract.model import Contract, is_read_only
from mcp_lockstep.driver.caller import CALL_CRASHED, CALL_UNANSWERED
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.findings import Finding
from mcp_lockstep.lines.probe import Line
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.aim import AimedWalk
from mcp_lockstep.search.evidence import Shrinker, case_text, outcome_demand
from mcp_lockstep.search.explorer import Explorer
from mcp_lockstep.search.operations import Patience
from mcp_lockstep.search.sequence import Sequence
from mcp_lockstep.search.walk import Walk

_HAND_OVERS: Final = 3
_SHRINK_ATTEMPTS: Final = 6
_PROBED_STEPS: Final = 70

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
        self._contract, self._calls, self._era = contract, calls, confirmer.pair.new.caller.era
        self.reached: set[str] = set()
        self._unreset: list[Side] = []
        self._probed: set[str] | None = None
        """The tools whose writes have been seen to be gone after a reset."""
        self.handed_over = HandedOver()
        self._run_by_writes: set[Line] = set()
        if first:
            self._probed, self._unreset = first._probed, first._unreset
            confirmer.lasting = first._confirmer.lasting
            explorer.seeds = dict(first._explorer.seeds)
            for key in first._explorer.too_slow:
                explorer.retire(*key)

    @property
    def progress(self) -> str:
        return f"{min(self._explorer.calls, self._calls)} of {self._calls} calls"

    def run(self, open_pair: OpenPair, *, hand_over: bool) -> None:
        explorer, confirmer = self._explorer, self._confirmer
        written: list[Walk] = []
        for walk in explorer.walks(self._calls):
            if not (runs := self._played(walk)):
                continue
            old, new = runs
            self.reached |= _reached(walk, old) | _reached(walk, new)
            was_asked = any(seen.asked for run in (old, new) for seen in run.steps.values())
            if was_asked and walk.origin not in explorer.questioned:
                explorer.questioned.append(walk.origin)
            self._probe(walk, old, new)
            taken = (n for n in walk.out_of_schema if n in old.steps and old.steps[n].status == "success")
            confirmer.examine(walk.sequence, old, new, [walk.sequence.steps[index] for index in taken])
            if explorer.aim:
                explorer.aim.has_found = any(
                    rule_for(cause.first.change).level != "compatible" for cause in confirmer.causes
                )
            if walk.writes and walk.reads:
                written = sorted([*written, walk], key=_tools_writing, reverse=True)[:_HAND_OVERS]
        confirmer.settle_noise(open_pair)
        if hand_over and not self._unreset:
            self.handed_over = hand_state_over(
                confirmer, written, only_reads_changed=self._only_reads_changed()
            )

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
        if own := sorted(key[1] for key, maker in self._explorer.makers.items() if maker.avoids_own_files):
            yield f"Answers about the server's own checkout were not compared, in {some_of(own)}."
        if confirmer.skipped and not known:
            yield f"{confirmer.skipped} calls were not compared: the new side gave no id for them."

    def out_of_time(self) -> Iterator[Finding]:
        """A tool that is slow for some arguments only is so on any machine, and is only named as left out."""
        new = self._pair.new.caller
        for kind, name in sorted(self._explorer.too_slow - self._explorer.quick):
            where: dict[str, Any] = {kind: name, "server": new.server.name, "era": self._era}
            message = f"each call took over {patience_for(new.config).slow_call:g} s, so no more were made"
            yield COMPARE_OUT_OF_TIME.finding(message, **where)

    def _played(self, walk: Walk) -> tuple[Transcript, Transcript] | None:
        """The old and the new side's run of a walk, unless it made no call. The aim hears of their lines."""
        aim, pair = self._explorer.aim, self._pair
        if isinstance(walk, AimedWalk):  # It steers by each call's lines, which only the new side tells.
            pair.new.traces, pair.new.timeout = True, pair.old.timeout
            new = pair.new.play(walk)
            if not walk.sequence.steps:
                return None
            old = pair.old.replay(walk.sequence)
        else:
            old = pair.old.play(walk)
            if not walk.sequence.steps:
                return None
            new = self._confirmer.run_on_new(walk.sequence, old, traced=bool(aim))
        if aim:
            aim.note(walk, {index: seen.lines for index, seen in new.steps.items() if seen.lines})
            for step, seen in ((walk.sequence.steps[index], seen) for index, seen in new.steps.items()):
                maker = self._explorer.maker_of(step)
                self._run_by_writes.update(() if maker and maker.operation.read_only else seen.lines)
        return old, new

    def _only_reads_changed(self) -> bool:
        """Whether all changes are in code that only tools which are marked read-only have run."""
        aim, lines = self._explorer.aim, self._run_by_writes
        return bool(aim and lines and aim.is_confined_outside(lines | self._pair.new.startup))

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
        # What the whole walk has left behind shows in its first calls too.
        start = replace(walk.sequence, steps=walk.sequence.steps[: walk.opening + _PROBED_STEPS])
        sides = [(side, run) for side, run in sides if not (side.writes_outside and side.is_thrown_away)]
        self._unreset = [side for side, first in sides if not probe_reset(side, start, first, walk.opening)]
        pair.old_again.resets_without_restart = pair.old.resets_without_restart
        if self._unreset:
            writing = {name for name, tool in self._contract.by_key().items() if not is_read_only(tool)}
            unseen = any(("tool", name) not in explorer.makers for name in writing)
            self._confirmer.lasting = LastingState(writers=bool(writing), unseen_writers=unseen)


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
