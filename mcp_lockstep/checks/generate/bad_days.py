"""Calls that meet a failing upstream. The tool must fail as a tool, in time, and repeat no write."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any, Final

from mcp_lockstep.cases.case import ScriptedReply
from mcp_lockstep.cases.outcomes import text_of
from mcp_lockstep.checks.generate.verdicts import (
    FAILURE_AS_SUCCESS,
    expectation_against,
    expectation_of,
    quote_failure,
)
from mcp_lockstep.contract.model import is_read_only
from mcp_lockstep.driver.caller import CALL_CRASHED, Answer, Caller
from mcp_lockstep.driver.error_text import ReportedFailure, failure_in
from mcp_lockstep.driver.leaks import SECRET_LEAKED, SECRET_LOGGED, STACK_TRACE_LEAKED
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.fakes.loopback import READS
from mcp_lockstep.launch.fakes.upstream import NO_ANSWER_KNOWN, ReceivedRequest, script_for
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.search.evidence import case_text, outcome_demand
from mcp_lockstep.search.sequence import Effects, Replay, Sequence

REFUSED_WRITE_SUCCEEDS: Final = Rule(
    "refused-write-succeeds",
    "error",
    "A tool reports success although the upstream refused its write",
    group="generate",
    why="The user is told that something was saved, sent or changed, and it was not.",
    fix="Check the status of the upstream's answer, and return a failure with `isError: true`.",
    source=f"{SPEC}/server/tools#error-handling",
    needs=("chance",),
)
WRITE_REPEATED: Final = Rule(
    "write-repeated",
    "error",
    "A tool sends a write again although the first may have taken effect",
    group="generate",
    why="After a 5xx, a cut connection or a timeout, the upstream may have done the work. The user then has "
    "two orders, or two messages.",
    fix="Retry only reads, or send every attempt with the same `Idempotency-Key`.",
    source="https://www.rfc-editor.org/rfc/rfc9110#section-9.2.2",
    needs=("chance",),
)
UPSTREAM_FAILURE_HIDDEN: Final = Rule(
    "upstream-failure-hidden",
    "warning",
    "A failure of the upstream does not reach the model as a tool error",
    group="generate",
    why="The model takes an outage for an empty result. Or it gets a protocol error, which hosts need not "
    "show it.",
    fix="Check the status of the upstream's answer, catch the HTTP client's errors, and return them with "
    "`isError: true`.",
    source=f"{SPEC}/server/tools#error-handling",
    needs=("chance",),
)

_PAGE: Final = "<html><head><title>Down for maintenance</title></head><body>Back soon.</body></html>"
_STALL: Final = "never answers"
_DAYS: Final = {
    "answers 500": ScriptedReply(500, {"message": "Internal Server Error"}),
    "answers 401": ScriptedReply(401, {"message": "Unauthorized"}),
    "answers 404": ScriptedReply(404, {"message": "Not Found"}),
    "answers 429": ScriptedReply(429, {"message": "Too Many Requests"}, {"retry-after": "0"}),
    "answers with a page of HTML": ScriptedReply(200, _PAGE, {"content-type": "text/html"}),
    "cuts the connection": ScriptedReply(fault="lose-reply"),
    _STALL: ScriptedReply(fault="hang"),
}
# A client may wait for seconds between its retries, so the other tools meet only the first day.
_TOOLS_WITH_EVERY_DAY: Final = 10
# As many tools meet a stall as could each use up the timeout in this time.
_STALL_SECONDS: Final = 60
# A server whose own deadline equals the gate's is in time.
_GRACE: Final = 1.2
_LEAKS: Final = (SECRET_LEAKED.id, SECRET_LOGGED.id, STACK_TRACE_LEAKED.id)
_ONLY_ASKS: Final = re.compile(r"(?i)/(?:o?auth\w*|(?:access_?)?token|login|search|query)\b")
_ADMITS: Final = re.compile(
    r"(?i)\b(?:errors?|fail(?:ed|ure)|unable|could not|cannot|not found|unauthori[sz]ed)\b"
)

_Demand = Mapping[str, Any]


class BadDays:
    """Learns a call of each tool that reaches the upstream, and then makes it again on each bad day."""

    def __init__(self) -> None:
        self._working: dict[str, tuple[tuple[bool, int], Sequence]] = {}

    def note(self, sequence: Sequence, answer: Answer) -> None:
        """`answer` is that of the last step. A success is best, and then a short sequence."""
        if answer.upstream and not answer.reply.silence and sequence.steps[-1].kind == "tool":
            rank, name = (
                (failure_in(answer.message) is not None, len(sequence.steps)),
                sequence.steps[-1].target,
            )
            if name not in self._working or rank < self._working[name][0]:
                self._working[name] = rank, sequence

    def check(self, caller: Caller) -> list[Finding]:
        findings: dict[tuple[str, str], Finding] = {}
        stalls = max(2, int(_STALL_SECONDS / caller.config.timeout))
        # Tools that write and tools that read take turns, since they often use different code.
        kinds = (
            [name for name in self._working if is_read_only(caller.tools[name]) == own] for own in (0, 1)
        )
        ranked = sorted(
            ((rank, name) for names in kinds for rank, name in enumerate(names)), key=lambda at: at[0]
        )
        for index, (_, name) in enumerate(ranked):
            days = list(_DAYS) if index < _TOOLS_WITH_EVERY_DAY else list(_DAYS)[:1]
            tool = _ToolDays(caller, self._working[name][1])
            for day in (day for day in days if day != _STALL or index < stalls):
                for finding in tool.findings(day, {rule for rule, own in findings if own == name}):
                    findings.setdefault((finding.rule, name), finding)
                    stalls = 0 if day == _STALL else stalls
        return list(findings.values())


@dataclass(frozen=True)
class _Attempt:
    answer: Answer
    script: tuple[ScriptedReply, ...]
    failed: tuple[ReceivedRequest, ...]
    """The requests that met the bad day."""


class _ToolDays:
    def __init__(self, caller: Caller, sequence: Sequence) -> None:
        self._caller, self._sequence, self._step = caller, sequence, sequence.steps[-1]
        self._prepare()
        usual = self._call((), caller.config.timeout)
        self._usual = usual.upstream
        self._write = next(filter(self._is_write, usual.upstream), None)

    def findings(self, day: str, known: set[str]) -> Iterator[Finding]:
        """A fault must show from fresh state, as a pasted case starts. So no cache hides the day either."""
        if not self._usual:
            return
        if day != _STALL:
            attempt = self._attempt(day)
            if attempt.failed and all(found.rule in known for found, _ in self._faults(attempt)):
                return
        self._prepare()
        attempt = self._attempt(day)
        steps = (*self._earlier_steps, replace(self._step, script=attempt.script))
        name = f"{self._step.target} fails as a tool when the upstream {day}"
        for finding, demand in self._faults(attempt) if attempt.failed else ():
            evidence = case_text(name, replace(self._sequence, steps=steps), [*self._earlier_demands, demand])
            yield replace(finding, message=f"when the upstream {day}, {finding.message}", evidence=evidence)

    def _prepare(self) -> None:
        """Run the steps before the last, from fresh state."""
        caller, start = self._caller, self._sequence.start
        caller.disconnect()
        caller.freshen(start.files, start.env)
        self._replay = Replay(replace(self._sequence, steps=self._sequence.steps[:-1]))
        self._earlier_steps, self._earlier_demands = [], []
        for request in filter(None, self._replay.requests(str(caller.scratch))):
            caller.script(request.script)
            answer = caller.call(request.method, request.params)
            self._replay.take(request.step, answer.outcome, Effects())
            self._earlier_steps.append(replace(request.step, script=script_for(answer.upstream)))
            self._earlier_demands.append(outcome_demand(answer.outcome))

    def _call(self, script: tuple[ScriptedReply, ...], seconds: float) -> Answer:
        request = self._replay.request(self._step)
        self._caller.script(script or request.script)
        return self._caller.call(request.method, request.params, seconds)

    def _is_write(self, exchange: ReceivedRequest) -> bool:
        request = exchange.request
        query = request["body"].get("query") if isinstance(request["body"], dict) else None
        asks = _ONLY_ASKS.search(request["path"]) or re.match(r"\s*(?:query\b|\{)", str(query))
        return not (request["method"] in READS or asks or is_read_only(self._caller.tools[self._step.target]))

    def _attempt(self, day: str) -> _Attempt:
        """The first write fails, and the requests before it do not. With no write, all requests fail."""
        bad, before = _DAYS[day], []
        if self._write:
            bad = replace(bad, when={key: self._write.request[key] for key in ("method", "path")})
            before = list(takewhile(lambda exchange: exchange is not self._write, self._usual))
        script = (*script_for(before, named=True), bad)
        answer = self._call(script, self._caller.config.timeout * _GRACE)
        if not answer.reply.silence and (after := self._caller.client().request("tools/list")).closed:
            died = CALL_CRASHED.finding(f"the server {after.silence} after its answer", **answer.subject)
            answer = replace(answer, silence=died)
            self._caller.disconnect()
        return _Attempt(answer, script, tuple(own for own in answer.upstream if own.response == bad))

    def _faults(self, attempt: _Attempt) -> Iterator[tuple[Finding, _Demand]]:
        answer, as_tool = attempt.answer, {"expect": {"isError": True}}
        if repeats := self._repeats(attempt):
            assert self._caller.upstream
            request, sent = attempt.failed[0].request, self._caller.upstream.exchanges
            message = f"the server sends {request['method']} {request['path']} {repeats + 1} times"
            once = {"observe": {"requests": {"length": len(sent) - repeats}}}
            yield WRITE_REPEATED.finding(message, **answer.subject), outcome_demand(answer.outcome) | once
        if answer.silence:
            yield answer.silence, as_tool
        if answer.reply.silence:
            return
        for leak in (fault for fault in answer.faults if fault.rule in _LEAKS):
            yield leak, {"expect": expectation_of(answer) | (expectation_against(leak, answer) or {})}
        if verdict := self._dishonesty(answer, attempt.script[-1]):
            yield verdict[0].finding(verdict[1], **answer.subject), as_tool

    def _repeats(self, attempt: _Attempt) -> int:
        """How many more times a write was sent than on a good day, where each could take effect."""
        assert self._caller.upstream
        if not self._write or self._write.request["method"] in ("PUT", "DELETE"):
            return 0
        if 400 <= attempt.script[-1].status < 500:
            return 0
        path = self._write.request["path"]
        usual = sum(own.request["path"] == path and self._is_write(own) for own in self._usual)
        keys = {self._caller.upstream.idempotency_key(own) or id(own) for own in attempt.failed}
        return len(attempt.failed) - usual if len(keys) > usual else 0

    def _dishonesty(self, answer: Answer, bad: ScriptedReply) -> tuple[Rule, str] | None:
        """What is wrong with the way in which the call ended, unless it ended as a tool error."""
        text = text_of(answer.reply.result or {})
        said = quote_failure(failure_in(answer.message) or ReportedFailure(text))
        if answer.reply.error is not None:
            return UPSTREAM_FAILURE_HIDDEN, f"the call ends in a protocol error: {said}"
        is_gone = bad.status == 404 and (not self._write or self._write.request["method"] == "DELETE")
        known = (own.response for own in self._usual if own.response is not NO_ANSWER_KNOWN)
        takes_a_page = bad.body == _PAGE and (self._write or all(isinstance(own.body, str) for own in known))
        if expectation_of(answer)["isError"] or is_gone or takes_a_page:
            return None
        if (
            failure_in(answer.message)
            or _ADMITS.search(text)
            or (bad.status >= 400 and str(bad.status) in text)
        ):
            return FAILURE_AS_SUCCESS, f"the call succeeds, but says that it failed: {said}"
        is_refused = self._write is not None and bad.status >= 400
        return REFUSED_WRITE_SUCCEEDS if is_refused else UPSTREAM_FAILURE_HIDDEN, f"the call succeeds: {said}"
