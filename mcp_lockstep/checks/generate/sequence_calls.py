"""Generated calls that build on earlier answers, and so get past the look-ups that refuse a lone call."""

from collections.abc import Iterator, Mapping
from collections.abc import Sequence as Items
from dataclasses import dataclass, replace
from typing import Any, Final

from mcp_lockstep.cases.case import Case, Step
from mcp_lockstep.cases.outcomes import Outcome
from mcp_lockstep.checks.generate.bad_days import BadDays
from mcp_lockstep.checks.generate.verdicts import (
    HANDLER_RAISED,
    NON_ASCII_BROKEN,
    expectation_against,
    expectation_of,
    judge_tool_honesty,
    judge_valid,
)
from mcp_lockstep.driver.caller import CALL_CRASHED, CALL_UNANSWERED, Answer, Caller
from mcp_lockstep.driver.permission import allowed_tools, may_repeat
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.evidence import Shrinker, case_text, outcome_demand
from mcp_lockstep.search.explorer import Explorer, can_start_from, must_succeed
from mcp_lockstep.search.operations import Tally
from mcp_lockstep.search.sequence import Effects, Replay, Sequence, succeeded
from mcp_lockstep.search.trials import Trial
from mcp_lockstep.search.walk import Walk

CALLS_FOR_EACH_TOOL: Final = 20
MOST_CALLS: Final = 300
MOST_CASES: Final = 3
# Each may cost a new process.
_SHRINKING_ATTEMPTS: Final = 10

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
        found: list[tuple[Sequence, _Fault, list[Outcome]]] = []
        outcomes: list[Outcome] = []
        for step, answer in _answers(caller, walk):
            outcomes.append(answer.outcome)
            self.bad_days.note(replace(walk.sequence, steps=walk.sequence.steps[: len(outcomes)]), answer)
            for fault in () if walk.is_given else _faults(step, answer, explorer):
                if not any(_same_cause(known, fault.finding) for known in self._known):
                    self._known.append(fault.finding)
                    found.append((walk.sequence, fault, list(outcomes)))
            if answer.reply.silence:
                explorer.retire(step.kind, step.target)
        return [_with_evidence(caller, explorer, *occurrence) for occurrence in found]


def _answers(caller: Caller, replay: Replay) -> Iterator[tuple[Step, Answer]]:
    """Run a sequence from fresh state, up to the first call that has no answer or lacks a capture."""
    caller.freshen(replay.sequence.start.files)
    for request in replay.requests(str(caller.scratch)):
        if request is None:
            return
        answer = caller.call(request.method, request.params)
        replay.take(request.step, answer.outcome, Effects(sent_a_request=bool(answer.upstream)))
        yield request.step, answer
        if answer.reply.silence:
            return


def _faults(step: Step, answer: Answer, explorer: Explorer) -> Iterator[_Fault]:
    maker = explorer.maker_of(step)
    is_valid = maker is None or maker.is_valid(dict(step.arguments))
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
        answers = list(_answers(caller, Replay(sequence)))
        faults = _faults(*answers[-1], explorer) if len(answers) == len(sequence.steps) else ()
        if shown := any(_same_cause(seen_fault.finding, finding) for seen_fault in faults):
            outcomes[:] = (answer.outcome for _, answer in answers)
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
