"""Running cases over the raw client, with steps that go alone, together, or through an interruption."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Final
from urllib.parse import urlencode

from mcp_lockstep.cases.case import (
    GLANCE_SECONDS,
    ROOTS_SECONDS,
    SETTLE_SECONDS,
    Case,
    Questions,
    Step,
    capabilities_for,
    expects_failure,
    observed,
)
from mcp_lockstep.cases.case_files import can_run
from mcp_lockstep.cases.matchers import differences, show
from mcp_lockstep.cases.playback import SUBSCRIBE, Playback, StepRequest, unlisted
from mcp_lockstep.client.client import ClientProfile
from mcp_lockstep.client.opening import subscribe
from mcp_lockstep.client.reply import Reply
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.caller import Answer, Call, Caller, calling, distinct
from mcp_lockstep.driver.permission import server_for
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import log_excerpt, stderr_tail
from mcp_lockstep.findings import Finding
from mcp_lockstep.json_schema.validation import Undecided, violations
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.waiting import wait_until

_POLL_SECONDS: Final = 0.01
_REQUESTS_SHOWN: Final = 5
# A server that does not drain gets this long to show it, before the upstream lets its call finish.
_SIGNAL_SECONDS: Final = 0.5
# After draining, some servers raise the signal again, and a shell reports that as 128 + 15.
_CLEAN_EXITS: Final = (0, -15, 143)


@dataclass(frozen=True)
class StepEnd:
    """How a step ended. A cancelled call has no answer, and neither has one that broke off."""

    answer: Answer | None = None
    failure: Finding | None = None
    uninterrupted: Reply | None = None
    """The reply to a call that was to be interrupted, but left no upstream request open."""


def send_steps(caller: Caller, requests: Sequence[StepRequest], questions: Questions) -> list[StepEnd]:
    """Send all the requests, then await them."""
    for request in requests:
        caller.client(request.step.identity)  # No step's time goes to a start or a handshake.
    if script := [response for request in requests for response in request.script]:
        caller.script(script)
    if requests[0].step.interrupt:
        return [_interrupted(caller, requests[0])]
    if requests[0].method == SUBSCRIBE:
        return [_subscribed(caller, requests[0])]
    calls = [caller.send(request.method, request.params, request.step.identity) for request in requests]
    replies: dict[int, Reply] = {}
    # The nearest deadline first, or waiting for another call would lend this one time.
    for index in sorted(range(len(calls)), key=lambda index: _seconds(caller, requests[index])):
        request = requests[index]
        replies[index] = calls[index].wait(
            _seconds(caller, request), follow=request.follows, give_up=lambda: questions.wrong
        )
        if questions.wrong and replies[index].silence:
            caller.disconnect()  # It may still be at work, and would write into the next case's state.
            return [StepEnd()] * len(requests)
    if caller.era == "legacy" and not calls[0].client.closed:
        calls[0].client.until(lambda: not questions.awaits_roots, ROOTS_SECONDS)
    return [
        _step_end(caller, request, calls[index], replies[index]) for index, request in enumerate(requests)
    ]


class SideEffects:
    """What the server leaves behind from now on."""

    def __init__(self, caller: Caller, identity: str | None) -> None:
        caller.client(identity)  # What a server logs as it starts belongs to no step.
        self._connections, self._upstream = caller.connections, caller.upstream
        self._caller, self._identity = caller, identity
        self._logged = self._connections.log()

    def differences(self, expected: Any, seconds: float) -> list[str]:
        """How the side effects differ from what is expected, after up to `seconds` for them to match."""

        def look() -> list[str]:
            return differences(expected, self._view(expected))

        return [] if wait_until(lambda: not look(), seconds, every=_POLL_SECONDS) else look()

    def beside(self, failure: Finding) -> Finding:
        """The failure of a case, with the log and the upstream's requests that may explain it."""
        time.sleep(2 * _POLL_SECONDS)  # The log comes through another pipe than the answer did.
        log = "" if "its stderr ends with" in (failure.evidence or "") else log_excerpt(self._log())
        exchanges = self._upstream.exchanges if self._upstream else []
        requests = [_request_line(exchange.request) for exchange in exchanges]
        if (left := len(requests) - _REQUESTS_SHOWN) > 0:
            requests[_REQUESTS_SHOWN:] = [f"and {left} more"]
        return replace(failure, log=log or None, upstream="\n".join(requests) or None)

    def _log(self) -> str:
        log, before = self._connections.log(), self._logged
        # A long log loses its start.
        return log[len(before) :] if log.startswith(before) else log.rpartition(before[-500:])[2]

    def _view(self, expected: Any) -> dict[str, Any]:
        if "notifications" in expected:
            self._caller.listen(self._identity, GLANCE_SECONDS)
        view: dict[str, Any] = {"log": self._log()}
        view |= observed(expected, self._caller.scratch, self._caller.heard, self._connections.locate)
        if self._upstream:
            view |= self._upstream.observed()
        return view


def _request_line(request: Mapping[str, Any]) -> str:
    """An upstream request in one line, without its headers, which hold the credentials."""
    target = "?".join(filter(None, (request["path"], urlencode(request["query"], doseq=True))))
    return " ".join(filter(None, (request["method"], target, request["body"] and show(request["body"]))))


def _seconds(caller: Caller, request: StepRequest) -> float:
    return request.step.within or caller.config.timeout


DEADLINE_MISSED: Final = Rule(
    "deadline-missed",
    "error",
    "A call was not answered `within` the time that its case allows",
    group="cases",
    why="An upstream that stalls or trickles holds the handler, its connection and the user for as long as "
    "it likes. A timeout on each read does not help, and neither does reporting progress.",
    fix="Put one deadline around the whole of the work, retries included, and answer with `isError: true` "
    "when it passes.",
    source=f"{SPEC}/basic/patterns/cancellation#timeouts",
)


def _step_end(caller: Caller, request: StepRequest, call: Call, reply: Reply) -> StepEnd:
    answer = caller.judge(call, reply)
    if answer.silence and request.step.within and not (reply.closed or reply.head):
        return StepEnd(failure=_with_rule(DEADLINE_MISSED, answer.silence))
    return StepEnd(answer)


def _subscribed(caller: Caller, request: StepRequest) -> StepEnd:
    client = caller.client(request.step.identity)
    reply = subscribe(client, request.target, _seconds(caller, request))
    return StepEnd(Answer(reply, {**client.observer.where, "resource": request.target}))


def _interrupted(caller: Caller, request: StepRequest) -> StepEnd:
    upstream = caller.upstream
    assert upstream
    earlier = len(upstream.exchanges)
    upstream.held = True
    try:
        call = caller.send(request.method, request.params, request.step.identity)

        def in_flight() -> bool:
            return any(exchange.open for exchange in upstream.exchanges[earlier:])

        seconds = _seconds(caller, request)
        call.poll(lambda: in_flight() or call.request.reply is not None, seconds)
        if call.request.reply is not None or not in_flight():
            reply = call.wait(seconds)
            caller.disconnect()
            return StepEnd(uninterrupted=reply)
        if request.step.interrupt == "cancel":
            return _cancelled(caller, call, in_flight, seconds)
        return _terminated(caller, call, seconds)
    finally:
        upstream.held = False


CANCELLATION_IGNORED: Final = Rule(
    "cancellation-ignored",
    "error",
    "A cancelled call kept its upstream request open",
    group="cases",
    why="The user has stopped the call, yet the work goes on, and abandoned requests pile up.",
    fix="Pass the handler's cancellation signal to the HTTP client, and do not block the event loop. On "
    "legacy HTTP a cancellation arrives as a request of its own, so the server needs sessions to place it.",
    source=f"{SPEC}/basic/patterns/cancellation#behavior-requirements",
)


def _cancelled(caller: Caller, call: Call, in_flight: Callable[[], bool], seconds: float) -> StepEnd:
    call.client.cancel(call.request)
    call.poll(lambda: not in_flight(), seconds)
    if in_flight() and not call.client.closed:
        caller.disconnect()
        message = (
            f"the call was cancelled, but {seconds:g} s after it began its upstream request is still open"
        )
        return StepEnd(failure=CANCELLATION_IGNORED.finding(message))
    # A server that dies of the cancellation releases the upstream too.
    if (reply := call.client.request("tools/list")).silence:
        silence = caller.judge(call, reply).silence
        return StepEnd(
            failure=silence and replace(silence, message=f"after the cancellation {silence.message}")
        )
    return StepEnd()


NOT_DRAINED: Final = Rule(
    "not-drained",
    "error",
    "On SIGTERM the server dropped a call in flight, or did not exit cleanly after it",
    group="cases",
    why="Every deployment sends SIGTERM. The caller of a dropped write cannot know whether it happened.",
    fix="On SIGTERM take no new calls, answer those in flight, then exit with 0.",
    source=f"{SPEC}/basic/transports/stdio#shutdown",
)


def _terminated(caller: Caller, call: Call, seconds: float) -> StepEnd:
    process, budget = caller.connections.process, caller.config.limits.shutdown_seconds
    assert process
    assert caller.upstream
    process.terminate()
    process.wait(_SIGNAL_SECONDS)
    caller.upstream.held = False
    answer = caller.judge(call, call.wait(seconds + _SIGNAL_SECONDS))
    if answer.silence:
        message = f"after SIGTERM with a call in flight, {answer.silence.message}"
        return StepEnd(failure=replace(_with_rule(NOT_DRAINED, answer.silence), message=message))
    ending = process.ending() if process.wait(budget) else f"still runs {budget:g} s later"
    clean = process.exit_code in _CLEAN_EXITS
    caller.disconnect()
    if clean:
        return StepEnd(answer)
    message = f"after SIGTERM the server answered its call, but {ending}"
    return StepEnd(failure=NOT_DRAINED.finding(message, evidence=stderr_tail(process.log()).strip()))


def _with_rule(rule: Rule, finding: Finding) -> Finding:
    return replace(finding, rule=rule.id, level=rule.level)


# One case may seed a file that stops the server from starting. So many in a row mean that it is broken.
_FAILED_STARTS: Final = 3


CASE_FAILED: Final = Rule(
    "case-failed",
    "error",
    "A call did not give what its case expects",
    group="cases",
    told_apart_by=("file", "line", "case"),
    why="A case records behaviour that callers rely on and that no schema can state.",
    fix="Mend the server, or change the case if the new behaviour is meant.",
    source=f"{SPEC}/server/tools#error-handling",
)


def check_cases(
    server: Server,
    era: Era,
    contract: Contract,
    cases: Iterable[Case],
    config: Config,
    transport: TransportName | None = None,
) -> list[Finding]:
    """Run each case that applies, from fresh state. The contract is what the server lists now."""
    transport, tools = transport or server.transports[0], contract.by_key("tools")
    groups: dict[str, tuple[Server, list[Case]]] = {}
    for case in cases:
        if can_run(case, server, era, transport, config) and (own := server_for(case, server, tools)):
            groups.setdefault(own.calls, (own, []))[1].append(case)
    callers = ((calling(own, era, contract, config, transport), group) for own, group in groups.values())
    return distinct(finding for caller, group in callers for finding in _run_all(caller, group))


def _run_all(context: AbstractContextManager[Caller], cases: Iterable[Case]) -> list[Finding]:
    findings: list[Finding] = []
    failed_starts = 0
    with context as caller:
        for case in cases:
            caller.freshen(case.files, case.env, profile_for(case))
            try:
                watch = SideEffects(caller, case.steps[0].identity)
                found = play(caller, case, settle=SETTLE_SECONDS)
                findings += (
                    watch.beside(finding) if finding.level == "error" else finding for finding in found
                )
                failed_starts = 0
            except ServerError as error:
                if (failed_starts := failed_starts + 1) == _FAILED_STARTS:
                    raise
                place = _place(caller, case, case.steps[0])
                findings.append(CASE_FAILED.finding("the server did not start", evidence=str(error), **place))
    return [*findings, *caller.findings]


CASE_UNMATCHED: Final = Rule(
    "case-unmatched",
    "error",
    "A case names a tool or prompt that the server does not offer",
    group="cases",
    told_apart_by=("file", "line", "case"),
    why="Such a case tests nothing. One that expects a refusal would even pass, since a server refuses "
    "whatever it does not know.",
    fix="Correct the name or delete the case. If only some servers offer the tool, say so under `tools` in "
    "lockstep.yml.",
    source=f"{SPEC}/server/tools#listing-tools",
)


def unmatched_steps(caller: Caller, case: Case, steps: Sequence[Step] = ()) -> list[Finding]:
    """A finding for each tool or prompt of these steps, or of all, that no caller in the case is offered."""
    identities = {step.identity for step in case.steps}
    first: dict[str, Finding] = {}
    for step in steps or case.steps:
        listed = {name for identity in identities for name in caller.listed(f"{step.subject}s", identity)}
        if why := unlisted(step, caller.server.name, caller.era, listed):
            first.setdefault(step.target, CASE_UNMATCHED.finding(why, **_place(caller, case, step)))
    return list(first.values())


def _still_unmatched(caller: Caller, case: Case, steps: Sequence[Step]) -> list[Finding]:
    """The unmatched steps after listing again, since a step or a capability may have added to a list."""
    if not unmatched_steps(caller, case, steps):
        return []
    for step in (candidate for candidate in steps if candidate.subject != "resource"):
        caller.relist(f"{step.subject}s", step.identity)
    return unmatched_steps(caller, case, steps)


def profile_for(case: Case) -> ClientProfile:
    return ClientProfile(capabilities_for(ask for step in case.steps for ask in step.asks), case.listens)


def play(
    caller: Caller, case: Case, values: dict[str, Any] | None = None, *, settle: float = SETTLE_SECONDS
) -> list[Finding]:
    """Run a case's steps on the present state. The caller must have the case's client profile.

    Captures go into `values`, if given. What a step observes may lag behind its answer by `settle` seconds.
    """
    server, upstream = caller.server, caller.upstream.url if caller.upstream else None
    playback = Playback(
        case, server.name, caller.era, caller.scratch, values, env=server.env, upstream=upstream
    )
    findings: list[Finding] = []
    caller.answer_with(playback.questions.answer)
    while requests := playback.next_requests():
        if unmatched := _still_unmatched(caller, case, [request.step for request in requests]):
            return findings + unmatched
        watch = SideEffects(caller, requests[0].step.identity)
        for request, done in zip(requests, send_steps(caller, requests, playback.questions), strict=True):
            place = {**_place(caller, case, request.step), "transport": caller.transport}
            place |= done.answer.subject if done.answer else {}
            findings += (
                replace(finding, **place)
                for finding in _conclude(caller, playback, request, done, watch, settle)
            )
            if not playback.next_request():
                break
    return [_portable(finding, str(caller.scratch)) for finding in findings]


def _conclude(
    caller: Caller, playback: Playback, request: StepRequest, done: StepEnd, watch: SideEffects, settle: float
) -> Iterator[Finding]:
    failure = done.failure
    if reply := done.uninterrupted:
        message = f"no upstream request was open to interrupt: the server {reply.describe()}"
        failure = CASE_FAILED.finding(message, evidence=reply.evidence)
    if failure:
        playback.stop()
        yield replace(failure, evidence=request.report((failure.evidence or "").splitlines()))
        return
    differences = playback.take(done.answer.outcome if done.answer else None)
    if done.answer:
        yield from _judge(caller, request, done.answer, differences)
    elif differences:
        yield CASE_FAILED.finding(differences[0], evidence=request.report([]))
    if request.observe and not differences and (unseen := watch.differences(request.observe, settle)):
        playback.stop()
        yield CASE_FAILED.finding(f"observe.{unseen[0]}", evidence=request.report(unseen[1:]))


def _portable(finding: Finding, scratch: str) -> Finding:
    """The finding with `{scratch}` for the temporary folder, whose name would set equal findings apart."""
    evidence = finding.evidence and finding.evidence.replace(scratch, "{scratch}")
    return replace(finding, message=finding.message.replace(scratch, "{scratch}"), evidence=evidence)


CASE_ARGUMENTS_INVALID: Final = Rule(
    "case-arguments-invalid",
    "error",
    "A case expects success from arguments that the tool's input schema refuses",
    group="cases",
    told_apart_by=("file", "line", "case"),
    why="Hosts and models follow the schema, so none of them makes this call. Either the case is stale or "
    "the schema forbids something that should work.",
    fix="Correct the arguments or the schema. If the refusal is the point, expect `isError: true`.",
    source=f"{SPEC}/server/tools#tool",
)


def _judge(caller: Caller, request: StepRequest, answer: Answer, differences: list[str]) -> Iterator[Finding]:
    yield from answer.faults
    misfit = _schema_misfit(caller, request)
    if answer.silence:
        yield replace(answer.silence, evidence=request.report((answer.silence.evidence or "").splitlines()))
    elif differences:
        more = f" (and {len(differences) - 1} more)" if differences[1:] else ""
        evidence = request.report([*differences[1:], *filter(None, [misfit])])
        yield CASE_FAILED.finding(differences[0] + more, evidence=evidence)
    elif misfit:
        yield CASE_ARGUMENTS_INVALID.finding(misfit, side="input", evidence=request.report([]))


def _schema_misfit(caller: Caller, request: StepRequest) -> str | None:
    """Why the input schema refuses the arguments of a step that expects success."""
    tool = (
        caller.listed("tools", request.step.identity).get(request.target)
        if request.step.kind == "tool"
        else None
    )
    if tool is None or expects_failure(request.expect):
        return None
    try:
        found = violations(tool.get("inputSchema", {}), dict(request.arguments), most=1)
    except Undecided:
        return None  # The fault is the schema's, which lint reports.
    if not found:
        return None
    return (
        f"the arguments break the input schema{found[0].path and f' at {found[0].path}'}: {found[0].message}"
    )


def _place(caller: Caller, case: Case, step: Step) -> dict[str, Any]:
    where = {
        "server": caller.server.name,
        "era": caller.era,
        "identity": step.identity,
        step.subject: step.target,
    }
    return {**where, "case": case.name, "file": case.file, "line": step.line}
