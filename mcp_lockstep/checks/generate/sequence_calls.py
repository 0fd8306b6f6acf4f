"""Generated calls that build on earlier answers, and so get past the look-ups that refuse a lone call."""

import re
from collections.abc import Collection, Iterator, Mapping
from collections.abc import Sequence as Items
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Final

from mcp_lockstep.cases.case import Case, Step
from mcp_lockstep.cases.outcomes import Outcome
from mcp_lockstep.checks.generate.bad_days import BadDays
from mcp_lockstep.checks.generate.disturbances import check_after_failures
from mcp_lockstep.checks.generate.experiments import Experiments, Played, played
from mcp_lockstep.checks.generate.marked_writes import (
    READ_STALE,
    WRITE_LOST,
    check_other_calls,
    marked_writes,
)
from mcp_lockstep.checks.generate.read_back import check_falsy_values, check_special_text
from mcp_lockstep.checks.generate.record_lists import check_record_lists
from mcp_lockstep.checks.generate.running_calls import check_slow_call
from mcp_lockstep.checks.generate.verdicts import (
    HANDLER_RAISED,
    NON_ASCII_BROKEN,
    expectation_against,
    expectation_of,
    judge_tool_honesty,
    judge_valid,
)
from mcp_lockstep.driver.caller import CALL_CRASHED, CALL_UNANSWERED, Caller
from mcp_lockstep.driver.permission import allowed_tools, may_repeat
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.evidence import Shrinker, case_text, outcome_demand
from mcp_lockstep.search.explorer import Explorer, can_start_from, must_succeed
from mcp_lockstep.search.operations import Tally
from mcp_lockstep.search.sequence import Replay, Sequence, Start, names_used, succeeded
from mcp_lockstep.search.trials import Trial
from mcp_lockstep.search.walk import Seed, Walk

CALLS_FOR_EACH_TOOL: Final = 20
MOST_CALLS: Final = 300
MOST_CASES: Final = 3
# Each may cost a new process.
_SHRINKING_ATTEMPTS: Final = 10
_MOST_REFUSED: Final = 16
_SLOW_SECONDS: Final = 0.08
_MOST_SLOW_CALLS: Final = 2
_SHARED_FAULTS: Final = {READ_STALE.id, WRITE_LOST.id}

TOOL_NOT_REACHED: Final = Rule(
    "tool-not-reached",
    "warning",
    "Every generated call to a tool was refused",
    group="generate",
    needs=("chance",),
    why="The calls show only how the tool refuses. Its real work and its results were not checked.",
    fix="Write one case in which the tool succeeds: generated calls start from its files and values. Or "
    "allow a tool that makes what this one needs.",
)


@dataclass(frozen=True)
class _Fault:
    finding: Finding
    expect: Mapping[str, Any] | None
    """What a case must expect in order to fail until this is fixed, if any can."""


class SequenceCalls:
    """The sequences of calls to one server in one era."""

    def __init__(self, cases: Items[Case]) -> None:
        """Sequences may start from the cases, once those have run."""
        self.tallies: dict[str, Tally] = {}
        """The counts by tool, of lone calls and of those in sequences."""
        self.bad_days = BadDays()
        self._cases = cases
        self._known: list[Finding] = []
        self.tour = Sequence(Start(), ())
        """A few calls of each tool that have worked in this order."""
        self._refused: list[Step] = []
        """One call for each kind of refusal in the sequence that the tour is from."""
        self._fullest: dict[str, tuple[int, Seed]] = {}
        """For each tool, the length of its longest answer, and the calls that gave it."""
        self._least_seconds: dict[str, float] = {}
        """For each tool, the seconds that its quickest working call took."""

    def count(self, tool: str, outcome: Outcome) -> None:
        """Count a call that was made outside any sequence."""
        tally = self.tallies.setdefault(tool, Tally())
        tally.calls += 1
        tally.succeeded += succeeded(outcome)

    def check(self, caller: Caller, earlier: Items[Finding]) -> list[Finding]:
        """Run the sequences. `earlier` holds the findings of the cases and of the lone calls."""
        self._known += earlier
        allowed = allowed_tools(caller.server, caller.tools, caller.config.generate.allow)
        seed = caller.config.generate.seed
        explorer = Explorer(caller.server, caller.contract, allowed, self._starting_cases(caller), seed)
        # Prompts and resources have checks of their own. A tool that hung or crashed would do so again.
        fatal = {
            finding.tool for finding in self._known if finding.rule in (CALL_CRASHED.id, CALL_UNANSWERED.id)
        }
        for kind, name in explorer.makers:
            if kind != "tool" or name in fatal:
                explorer.retire(kind, name)
        findings: list[Finding] = []
        calls = min(CALLS_FOR_EACH_TOOL * len(explorer.callable()), MOST_CALLS)
        for walk in explorer.walks(calls) if calls else ():
            findings += self._run_walk(caller, explorer, walk)
        for (subject, name), tally in explorer.tallies.items():
            if subject == "tool" and (subject, name) in explorer.makers:
                lone = self.tallies.get(name, Tally())
                tally.calls, tally.succeeded = tally.calls + lone.calls, tally.succeeded + lone.succeeded
                self.tallies[name] = tally
        findings += self._experiment(caller, explorer) if calls else []
        reach = explorer.reach()
        explained = {finding.tool for finding in self._known if finding.level == "error"}
        explained |= {step.target for case in self._cases for step in case.steps if must_succeed(step)}
        where: dict[str, Any] = {"server": caller.server.name, "era": caller.era}
        return findings + [
            TOOL_NOT_REACHED.finding(reach.advice(name), tool=name, transport=caller.transport, **where)
            for name in reach.refused
            if name in self.tallies and name not in explained
        ]

    def _starting_cases(self, caller: Caller) -> list[Case]:
        """The cases that reach the most tools which no lone call reached. A server at a URL gets none."""
        wanted = {name for name, tally in self.tallies.items() if not tally.succeeded}
        failed = {finding.case for finding in self._known}
        usable = [
            case
            for case in self._cases
            if can_start_from(case)
            and may_repeat(case, caller.server, caller.tools)
            and not (case.env or case.converses or case.name in failed or caller.server.url)
            and all(must_succeed(step) and not step.script for step in case.steps)
        ]
        chosen: list[Case] = []
        while usable and len(chosen) < MOST_CASES and (wanted or not chosen):
            case = max(usable, key=lambda case: (len(wanted & _targets(case)), len(case.steps)))
            if chosen and not wanted & _targets(case):
                break
            chosen.append(case)
            wanted -= _targets(case)
        return chosen

    def _run_walk(self, caller: Caller, explorer: Explorer, walk: Walk) -> list[Finding]:
        calls: list[Played] = []
        given: set[int] = set()
        for call in played(caller, walk):
            given |= {len(calls)} if walk.is_given else set()
            calls.append(call)
            self.bad_days.note(walk.sequence, call.answer)
            if call.answer.reply.silence:
                explorer.retire(call.step.kind, call.step.target)
        self._note_walk(walk, calls, given)
        return self._findings_in(caller, explorer, walk.sequence, calls, given)

    def _note_walk(self, walk: Walk, calls: Items[Played], given: Collection[int]) -> None:
        working: dict[str, list[int]] = {}
        for at, call in enumerate(calls):
            if call.worked and (at in walk.reads or at in walk.writes):
                working.setdefault(name := call.step.target, []).append(at)
                self._least_seconds[name] = min(call.seconds, self._least_seconds.get(name, call.seconds))
        for name, positions in working.items():
            at = max(positions, key=lambda at: len(calls[at].words))
            if len(calls[at].words) > self._fullest.get(name, (-1, None))[0]:
                self._fullest[name] = len(calls[at].words), walk.seed_at(at)
        if len(working) <= len({step.target for step in self.tour.steps}):
            return
        # Each tool's first call shows that it works, and its last what the others have written since.
        needed = {
            id(own) for ats in working.values() for at in (ats[0], ats[-1]) for own in walk.seed_at(at).core
        }
        self.tour = replace(walk.sequence, steps=tuple(own.step for own in walk.calls if id(own) in needed))
        kinds = {
            (call.step.target, re.sub(r"\d+|'[^']*'", "", call.failure.text)[:40]): call.step
            for at, call in reversed(list(enumerate(calls)))
            if not (call.worked or call.answer.reply.silence or at in given)
        }
        self._refused = list(kinds.values())[::-1][:_MOST_REFUSED]

    def _experiment(self, caller: Caller, explorer: Explorer) -> list[Finding]:
        """Hold the calls that have worked against each other."""
        experiments, findings = Experiments(caller, explorer), list[Finding | None]()
        has_fresh_state = not caller.server.url or caller.server.reset
        writes = list(marked_writes(experiments)) if has_fresh_state else []
        for marked, check in product(writes, (check_special_text, check_falsy_values, check_other_calls)):
            # A missing lock or a stale cache shows in every write, and is reported once.
            is_known = check is check_other_calls and _SHARED_FAULTS & {own.rule for own in findings if own}
            if marked.maker in experiments.makers() and not is_known:
                findings.append(check(experiments, marked))
        findings += self._disturb_slow_calls(experiments)
        fullest = {name: seed for name, (_, seed) in self._fullest.items()}
        findings += check_record_lists(experiments, writes, fullest)
        quick = {maker.operation.name for maker in experiments.makers()}
        steps = [step for step in self.tour.steps if step.target in quick or not explorer.maker_of(step)]
        for number, marked in enumerate(writes, 1):
            if marked.shown and marked.start == self.tour.start:
                steps += marked.beyond_ascii().copy(number).steps
        run = experiments.run(self.tour.start, ())
        self.tour = replace(
            self.tour, steps=tuple(call.step for call in run.add_possible(steps) if call.worked)
        )
        if has_fresh_state:
            refused = [
                step for step in self._refused if step.target in {own.key[1] for own in explorer.callable()}
            ]
            findings.append(check_after_failures(experiments, self.tour, refused))
        for run in experiments.runs:
            findings += self._findings_in(caller, explorer, run.sequence, run.calls, ())
        return list(filter(None, findings))

    def _disturb_slow_calls(self, experiments: Experiments) -> Iterator[Finding]:
        """Ping, overlap and cancel the calls that last, and that work only after other calls."""
        seeds = experiments.operations.seeds
        slow = [
            own for own in self._least_seconds.items() if own[1] > _SLOW_SECONDS and ("tool", own[0]) in seeds
        ]
        for name, _ in sorted(slow, key=lambda pair: -pair[1])[:_MOST_SLOW_CALLS]:
            seed = seeds["tool", name]
            *setup, last = (call.step for call in seed.core)
            run = experiments.run(seed.start, setup) if setup else None
            if run and run.is_whole and names_used(last) <= run.captured.keys():
                yield from check_slow_call(experiments.caller, name, dict(run.request(last).arguments))

    def _findings_in(
        self, caller: Caller, explorer: Explorer, run: Sequence, calls: Items[Played], given: Collection[int]
    ) -> list[Finding]:
        """The faults of single answers that are not known yet. The `given` steps are a case's own."""
        findings = []
        for at, call in enumerate(calls):
            for fault in () if at in given else _faults(call, explorer):
                if not any(_same_cause(known, fault.finding) for known in self._known):
                    self._known.append(fault.finding)
                    outcomes = [own.answer.outcome for own in calls[: at + 1]]
                    whole = replace(run, steps=run.steps[: at + 1])
                    findings.append(_with_evidence(caller, explorer, whole, fault, outcomes))
        return findings


def _faults(call: Played, explorer: Explorer) -> Iterator[_Fault]:
    step, answer, maker = call.step, call.answer, explorer.maker_of(call.step)
    is_valid = maker is None or maker.is_valid(dict(call.request.arguments))
    if answer.silence:
        yield _Fault(answer.silence, {"isError": not is_valid})
    for fault in answer.faults:
        demand = expectation_against(fault, answer)
        provable = demand or fault.level == "error"
        yield _Fault(fault, {**expectation_of(answer), **(demand or {})} if provable else None)
    if is_valid and not answer.reply.silence:
        trial = Trial("allowed", dict(step.arguments), "in a sequence")
        for verdict in (judge_valid(trial, answer, answer, ()), *judge_tool_honesty(trial, answer)):
            if verdict:
                yield _Fault(verdict.rule.finding(verdict.message, **answer.subject), verdict.expect)


def _with_evidence(
    caller: Caller, explorer: Explorer, whole: Sequence, fault: _Fault, outcomes: list[Outcome]
) -> Finding:
    finding = fault.finding
    if fault.expect is None:
        return replace(finding, witness=dict(whole.steps[-1].arguments))

    def shows(sequence: Sequence) -> bool:
        calls = list(played(caller, Replay(sequence)))
        faults = _faults(calls[-1], explorer) if len(calls) == len(sequence.steps) else ()
        if shown := any(_same_cause(seen_fault.finding, finding) for seen_fault in faults):
            outcomes[:] = (call.answer.outcome for call in calls)
        return shown

    attempts = 2 if finding.rule == CALL_UNANSWERED.id else _SHRINKING_ATTEMPTS
    short = Shrinker(whole, shows, explorer, {}, attempts).shrunk()
    demands = [*map(outcome_demand, outcomes[:-1]), {"expect": fault.expect}]
    seen = ("".join(filter(str.isprintable, line)) for line in (finding.evidence or "").splitlines())
    case = case_text(f"{finding.tool} handles a call in a sequence", short, demands)
    return replace(finding, evidence="".join(f"# {line}\n" for line in seen) + case)


def _same_cause(one: Finding, other: Finding) -> bool:
    """Whether two findings have one cause. An encoding fault also shows as a crash or an internal error."""
    return (one.rule, one.tool) == (other.rule, other.tool) or (
        one.rule == NON_ASCII_BROKEN.id and other.rule in (HANDLER_RAISED.id, CALL_CRASHED.id)
    )


def _targets(case: Case) -> set[str]:
    return {step.target for step in case.steps}
