"""Choosing the cases that a suite runs, and running one. The suite's own client only makes the calls.

run = CaseRun(case, cell, backends)
while request := run.next_request():
    run.require_listed(names)
    outcome = send(request.method, request.params)
    while not run.judge(outcome, notifications):
        sleep(GLANCE_SECONDS)
"""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from mcp_lockstep.cases.case import Case
from mcp_lockstep.cases.matchers import differences
from mcp_lockstep.cases.observations import ROOTS_SECONDS, SETTLE_SECONDS, observed
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome
from mcp_lockstep.cases.playback import Playback, StepRequest, unlisted
from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.findings import OUTPUT, SUITE_CASE_FAILED, Finding
from mcp_lockstep.suites.backends import Backends
from mcp_lockstep.suites.server_in_era import ServerInEra, tell_gate


def choose_cases(
    cell: ServerInEra, loaded: Sequence[Case], tag: str | None = None
) -> tuple[list[Case], list[str]]:
    """The cases that a suite runs, and notes on those that it leaves. Only the Inspector goes by a `tag`."""
    tagged = [case for case in loaded if tag is None or tag in case.tags]
    cases = [case for case in tagged if not case.left_to_check]
    notes = [f"Cases left to `mcp-lockstep check`: {len(tagged) - len(cases)}"] if cases != tagged else []
    if tag and (names := "; ".join(case.name for case in cases if case.converses)):
        notes.append(f"The Inspector's CLI cannot ask, listen or complete, so it leaves these cases: {names}")
        cases = [case for case in cases if not case.converses]
    applying = [case for case in cases if case.applies(cell.server.name, cell.era, cell.config.offers)]
    if not applying:
        path, where = display(cell.config.cases), f"{cell.server.name} in the {cell.era} era"
        if tag is None:
            raise InputError(f"{path}: no case applies to {where}")
        notes.append(f"warning {path}: no case with `tags: [{tag}]` applies to {where}")
        tell_gate(Finding(OUTPUT, "warning", notes[-1]))
    return applying, notes


class CaseRun:
    """One run of a case. Its methods raise LockstepError at the first step that does not go as expected."""

    def __init__(self, case: Case, cell: ServerInEra, backends: Backends) -> None:
        self._cell, self._backends = cell, backends
        self._playback = Playback(
            case,
            cell.server.name,
            cell.era,
            backends.scratch,
            env=backends.server.env,
            upstream=backends.upstream_url,
        )
        self.capabilities, self.questions = self._playback.capabilities, self._playback.questions
        self._request: StepRequest | None = None
        self._answered_at: float | None = None
        self._judged = False

    def next_request(self) -> StepRequest | None:
        """The request to send, or None once the case has passed. The upstream is ready for it."""
        self._request, self._answered_at, self._judged = self._playback.next_request(), None, False
        if self._request and self._request.script:
            self._backends.script(self._request.script)
        return self._request

    def require_listed(self, names: Collection[str]) -> None:
        """Fail unless the step's tool or prompt is among those that the server lists."""
        assert self._request
        step = self._request.step
        if why := unlisted(step, self._cell.server.name, self._cell.era, names):
            raise self._failure(f"{self._request.case.file}:{step.line}: {why}")

    def judge(self, outcome: Outcome, heard: Iterable[Mapping[str, Any]] = ()) -> bool:
        """Whether the step has passed. False means that something may still come: ask again in a moment."""
        assert self._request
        self._answered_at = self._answered_at or time.monotonic()
        waited, expected = time.monotonic() - self._answered_at, self._request.observe
        if not self._judged:
            may_ask = self._cell.era == "legacy" and not isinstance(outcome, NoAnswer)
            if may_ask and self.questions.awaits_roots and waited < ROOTS_SECONDS:
                return False
            if found := self._playback.take(outcome):
                raise self._failure(self._request.report(found))
            self._judged = True
            return not expected
        view = observed(expected, self._backends.scratch, heard) | self._backends.observed()
        if (found := differences(expected, view)) and waited > SETTLE_SECONDS:
            raise self._failure(self._request.report([f"observe.{difference}" for difference in found]))
        return not found

    def _failure(self, message: str) -> LockstepError:
        assert self._request
        case, step = self._request.case, self._request.step
        tool = step.target if step.subject == "tool" else None
        tell_gate(Finding(SUITE_CASE_FAILED, "error", f"{case.file}:{step.line}: ", tool=tool))
        return LockstepError(message)
