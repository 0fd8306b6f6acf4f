"""Sequences of calls that test one guess about a server, each from fresh state, and their evidence."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Final

from mcp_lockstep.cases.case import Capture, Step
from mcp_lockstep.cases.outcomes import text_of
from mcp_lockstep.cases.playback import StepRequest
from mcp_lockstep.cases.volatile import parsed_json
from mcp_lockstep.checks.generate.verdicts import quote_failure
from mcp_lockstep.documents import Pointer
from mcp_lockstep.documents.walk import member, strings
from mcp_lockstep.driver.caller import Answer, Call, Caller
from mcp_lockstep.driver.error_text import ReportedFailure, failure_in
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.arguments import ArgumentMaker
from mcp_lockstep.search.evidence import case_text, outcome_demand
from mcp_lockstep.search.operations import Operations
from mcp_lockstep.search.sequence import (
    Effects,
    Replay,
    Sequence,
    Start,
    names_used,
    succeeded,
    with_providers,
)

_KEPT_LOG: Final = 2000


@dataclass(frozen=True)
class Played:
    """A call that was made, with its answer."""

    request: StepRequest
    answer: Answer
    seconds: float = 0
    log: str = ""
    """The end of what the server logged during the call, if it failed."""

    @property
    def step(self) -> Step:
        return self.request.step

    @cached_property
    def worked(self) -> bool:
        return succeeded(self.answer.outcome)

    @cached_property
    def content(self) -> dict[str, Any]:
        """The result in its most structured form, under the keys by which a case reaches it."""
        result = self.answer.reply.result or {}
        structured, text = member(result, "structuredContent"), text_of(result)
        if structured and structured != {"result": text}:
            return {"structuredContent": structured}
        if (data := parsed_json(text)) is not None:
            return {"text": {"json": data}}
        blocks = result.get("content")
        parts = [parsed_json(text_of({"content": [own]})) for own in blocks] if type(blocks) is list else []
        if parts and None not in parts:
            return {"content": [{"text": {"json": part}} for part in parts]}
        return {"text": text}

    @cached_property
    def words(self) -> str:
        """Every text and key of the result, each on a line."""
        return "\n".join(text for _, text in strings(self.content))

    def place_of(self, word: str) -> Pointer:
        """Where the result has a word, which is given in small letters."""
        return next((place for place, text in strings(self.content) if word in text.lower()), ("text",))

    @property
    def failure(self) -> ReportedFailure:
        """What a call that did not work says."""
        return failure_in(self.answer.message) or ReportedFailure(text_of(self.answer.reply.result or {}))

    @property
    def expectation_to_work(self) -> dict[str, Any]:
        """What a case must expect in order to fail for as long as this call does."""
        result = self.answer.reply.result
        only_says_so = result is not None and not result.get("isError")
        return {"text": {"not": text_of(result or {})}} if only_says_so else {"isError": False}

    @property
    def ending(self) -> str:
        """How a call that did not work ended. It completes "the server …"."""
        return self.answer.reply.silence or f"says: {quote_failure(self.failure)}"


def played(caller: Caller, replay: Replay) -> Iterator[Played]:
    """Run a sequence from fresh state, up to the first call that has no answer or lacks a capture."""
    caller.freshen(replay.sequence.start.files)
    steps, waiting = replay.sequence.steps, []
    for index, request in enumerate(replay.requests(str(caller.scratch))):
        if request is None:
            return
        waiting.append((request, caller.send(request.method, request.params)))
        group = request.step.together
        if group is None or all(step.together != group for step in steps[index + 1 : index + 2]):
            for sent, call in waiting:
                yield (done := _finished(caller, replay, sent, call))
                if done.answer.reply.silence:
                    return
            waiting.clear()


def _finished(caller: Caller, replay: Replay, request: StepRequest, call: Call) -> Played:
    reply = call.wait(caller.config.timeout)
    seconds = time.monotonic() - call.sent
    answer = caller.judge(call, reply)
    replay.take(request.step, answer.outcome, Effects(sent_a_request=bool(answer.upstream)))
    log = "" if succeeded(answer.outcome) else call.client.stderr()[-_KEPT_LOG:]
    return Played(request, answer, seconds, log)


class SequenceRun:
    """One run of a sequence. Until the next run begins, further calls can be added to it."""

    def __init__(self, caller: Caller, replay: Replay) -> None:
        self._caller, self._replay = caller, replay
        self.calls = list(played(caller, replay))
        self.is_whole = len(self.calls) == len(replay.sequence.steps) and not any(
            call.answer.reply.silence for call in self.calls
        )

    @property
    def sequence(self) -> Sequence:
        return self._replay.sequence

    @property
    def has_worked(self) -> bool:
        return self.is_whole and all(call.worked for call in self.calls)

    @property
    def captured(self) -> Mapping[str, Any]:
        return self._replay.values

    def request(self, step: Step) -> StepRequest:
        return self._replay.request(step)

    def add(self, step: Step) -> Played:
        """Make one more call. After one with no answer, that call stands for all others."""
        if self.is_whole:
            request = self.request(step)
            call = self._caller.send(request.method, request.params)
            self.calls.append(_finished(self._caller, self._replay, request, call))
            self._replay.sequence = replace(self.sequence, steps=(*self.sequence.steps, step))
            self.is_whole = not self.calls[-1].answer.reply.silence
        return self.calls[-1]

    def add_possible(self, steps: Collection[Step]) -> Iterator[Played]:
        """Make each of the calls for which the values that it takes from the others are known."""
        promised = {capture.name for step in steps for capture in step.captures}
        for step in steps:
            if self.is_whole and names_used(step) & promised <= self.captured.keys():
                yield self.add(step)

    def capture(self, at: int, capture: Capture) -> str:
        """Let a step that has run capture a value after all. Returns its placeholder."""
        step = self.sequence.steps[at]
        self.rewrite(at, replace(step, captures=(*step.captures, capture)))
        self._replay.take(self.sequence.steps[at], self.calls[at].answer.outcome)
        return f"{{{capture.name}}}"

    def rewrite(self, at: int, step: Step) -> None:
        steps = self.sequence.steps
        self._replay.sequence = replace(self.sequence, steps=(*steps[:at], step, *steps[at + 1 :]))

    def finding(
        self,
        rule: Rule,
        message: str,
        expected: Mapping[int, Mapping[str, Any]],
        before: Collection[int],
        env: Mapping[str, str] = {},
    ) -> Finding:
        """A finding on the last of the `expected` steps. Its case has those, and the steps `before`."""
        kept = with_providers(self.sequence.steps, {*before, *expected})
        demands = [
            {"expect": expected[at]} if at in expected else outcome_demand(self.calls[at].answer.outcome)
            for at in kept
        ]
        case = Sequence(replace(self.sequence.start, env=env), tuple(self.sequence.steps[at] for at in kept))
        evidence = case_text(f"{case.steps[-1].target} is free of {rule.id}", case, demands)
        return rule.finding(message, evidence=evidence, **self.calls[kept[-1]].answer.subject)


class Experiments:
    """Runs sequences, and keeps them, since any of their answers may break a rule of its own."""

    def __init__(self, caller: Caller, operations: Operations) -> None:
        self.caller, self.operations = caller, operations
        self.runs: list[SequenceRun] = []

    def makers(self) -> list[ArgumentMaker]:
        """The operations that have worked, in little time, and have never been left without an answer."""
        for last in (run.calls[-1] for run in self.runs if run.calls):
            if last.answer.reply.silence:
                self.operations.retire(last.step.kind, last.step.target)
        known = self.operations.quick & self.operations.seeds.keys()
        return [maker for maker in self.operations.callable() if maker.key in known]

    def run(self, start: Start, steps: Iterable[Step]) -> SequenceRun:
        return self.follow(Replay(Sequence(start, tuple(steps))))

    def follow(self, replay: Replay) -> SequenceRun:
        self.runs.append(SequenceRun(self.caller, replay))
        return self.runs[-1]
