"""What hosts do around a call: ping and cancel while it runs, send others beside it, and spell it their way.

Prompts and resources are called alike. Each call is first made plainly, as the yardstick for the rest.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from typing import Any, Final

from mcp_lockstep.cases.case import STEP_KINDS, Step
from mcp_lockstep.checks.generate.listed import prompt_arguments
from mcp_lockstep.checks.wire.probing import Stopwatch, processes_of
from mcp_lockstep.checks.wire.spellings import HOST_METADATA
from mcp_lockstep.client.reply import Reply, Request
from mcp_lockstep.contract.model import is_read_only
from mcp_lockstep.driver.caller import Caller
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import LEGACY_SPEC, Rule
from mcp_lockstep.search.trials import Trial

# A call that is unanswered after this long has reached its handler.
_UNDER_WAY_SECONDS: Final = 0.08
_BLOCKED_SECONDS: Final = 0.25
_STEP_SECONDS: Final = 0.04
_FINISH_SECONDS: Final = 2.5
_MOST_OF_A_KIND: Final = 3
_MOST_CANCELLED: Final = 3
_MOST_AT_ONCE: Final = 4
_TEXT_TOKEN: Final = "6f1c2a9e-0b7d-4c58-9a3e-5d2f8b7c4e10"


@dataclass(frozen=True)
class _Call:
    method: str
    params: dict[str, Any]
    where: dict[str, Any]
    """The fields of a finding that name the tool, prompt or resource."""
    read_only: bool = True
    slow: bool = False
    reply: Reply | None = None
    """The reply, once the call has been made, unless it was cancelled for taking too long."""

    @property
    def step(self) -> Step:
        kind = next(kind for kind in STEP_KINDS if kind in self.where)
        return Step(kind, self.where[kind], 0, self.params.get("arguments", {}))


class _ConnectionLost(Exception):
    """The connection is of no further use."""


def check_running_calls(
    caller: Caller, trials: Mapping[str, Sequence[Trial]], known: Sequence[Finding]
) -> tuple[list[Finding], list[Step]]:
    """The findings, and the calls that worked. Those with an error among the `known` ones may hang again."""
    broken = {
        finding.tool or finding.prompt or finding.resource for finding in known if finding.level == "error"
    }
    wanted = [
        call
        for call in _calls(caller, trials)
        if call.params.get("name", call.params.get("uri")) not in broken
    ]
    return _check(caller, wanted) if wanted else ([], [])


def check_slow_call(caller: Caller, tool: str, arguments: dict[str, Any]) -> list[Finding]:
    """Check a call that works only in the state that the server is in now."""
    params, where = {"name": tool, "arguments": arguments}, {"tool": tool, "witness": arguments}
    return _check(caller, [_Call("tools/call", params, where, is_read_only(caller.tools[tool]))])[0]


def _check(caller: Caller, wanted: Sequence[_Call]) -> tuple[list[Finding], list[Step]]:
    run, finished = _Run(caller), []
    with suppress(_ConnectionLost):
        run.begin()
        calls = [run.watch(call) for call in wanted]
        finished = sorted((call for call in calls if call.reply), key=lambda call: not call.slow)
        repeatable = [call for call in finished if call.read_only]
        run.respell([call for call in repeatable if call.method == "tools/call" and _succeeded(call.reply)])
        run.overlap(repeatable[: max(2, sum(call.slow for call in repeatable))])
        for call in [call for call in finished if call.slow][:_MOST_CANCELLED] or finished[:1]:
            run.cancel(call, run.start(call))
    return run.findings, [call.step for call in reversed(finished) if _succeeded(call.reply)]


def _calls(caller: Caller, trials: Mapping[str, Sequence[Trial]]) -> Iterator[_Call]:
    for name in trials:
        for arguments in _arguments(trials[name]):
            params, where = {"name": name, "arguments": arguments}, {"tool": name, "witness": arguments}
            yield _Call("tools/call", params, where, is_read_only(caller.tools[name]))
    for name, prompt in islice(caller.contract.by_key("prompts").items(), _MOST_OF_A_KIND):
        arguments = prompt_arguments(prompt)
        yield _Call(
            "prompts/get", {"name": name, "arguments": arguments}, {"prompt": name, "witness": arguments}
        )
    for uri in islice(caller.contract.by_key("resources"), _MOST_OF_A_KIND):
        yield _Call("resources/read", {"uri": uri}, {"resource": uri})


def _arguments(trials: Sequence[Trial]) -> Iterator[dict[str, Any]]:
    """The plainest call, and the one with the largest numbers, which may ask for more work or a delay."""

    def size(trial: Trial) -> float:
        return sum(value for value in trial.arguments.values() if type(value) in (int, float))

    yield trials[0].arguments
    if (largest := max((trial for trial in trials if trial.kind != "invalid"), key=size)) is not trials[0]:
        yield largest.arguments


def _succeeded(reply: Reply | None) -> bool:
    return reply is not None and reply.result is not None and reply.result.get("isError") is not True


CALL_BLOCKS_SERVER: Final = Rule(
    "call-blocks-server",
    "warning",
    "The server answers nothing else while a call runs",
    group="generate",
    why="Hosts ping during long calls, and restart a server that seems dead. Nor can the call be cancelled.",
    fix="Run blocking work on a thread or in a worker, and keep reading requests meanwhile.",
    source="https://github.com/omnigent-ai/omnigent/issues/2812",
    needs=("chance",),
)
CANCELLATION_FATAL: Final = Rule(
    "cancellation-fatal",
    "error",
    "The server exits, stops answering or fails the same call after one is cancelled",
    group="generate",
    why="A host cancels whenever its user presses Escape or a timeout passes. Every tool is then gone.",
    fix="End only the cancelled request, answer it at most once, and ignore a cancellation that comes too "
    "late. Upgrading the SDK often does it.",
    source="https://github.com/modelcontextprotocol/python-sdk/issues/1152",
    needs=("chance",),
)
PARALLEL_CALL_LOST: Final = Rule(
    "parallel-call-lost",
    "error",
    "A call that runs beside others gets no answer, or the answer to another",
    group="generate",
    why="Models ask for several calls in one turn, and hosts send them at once.",
    fix="Keep each call's state to itself, write one message at a time, and give child processes no stdin.",
    source="https://github.com/modelcontextprotocol/java-sdk/issues/686",
    needs=("chance",),
)
PARALLEL_CALL_REFUSED: Final = Rule(
    "parallel-call-refused",
    "warning",
    "A read-only call succeeds alone, and fails beside others",
    group="generate",
    why="Models ask for several calls in one turn, and take the failure for the tool's answer.",
    fix="Queue the calls that cannot run side by side.",
    source="https://github.com/n8n-io/n8n/issues/15710",
    needs=("chance",),
)
ARGUMENTS_REQUIRED: Final = Rule(
    "arguments-required",
    "warning",
    "A tool that needs no argument fails when `arguments` is left out",
    group="generate",
    why="The member is optional, and some hosts leave it out when it would be empty. Version 1 of the "
    "TypeScript SDK has this fault for a tool with an input schema.",
    fix="Take missing `arguments` for an empty object.",
    source="https://github.com/cline/cline/issues/10553",
    clients=("Cline",),
)
CALL_METADATA_REFUSED: Final = Rule(
    "call-metadata-refused",
    "error",
    "A call fails for what a host puts in its `_meta`",
    group="generate",
    why="A progress token is a number from some hosts and text from others, and hosts add members of their "
    "own. The tool fails for all of that host's users.",
    fix="Treat the progress token as opaque, and ignore members of `_meta` that you do not know.",
    source=f"{LEGACY_SPEC}/basic/utilities/progress",
)


class _Run:
    """Uses the client directly, since the caller's rules have judged these answers already."""

    def __init__(self, caller: Caller) -> None:
        self.findings: list[Finding] = []
        self._caller, self._client = caller, caller.client()
        self._ping = "ping" if caller.era == "legacy" else "server/discover"
        self._processes = list(processes_of(self._client)())

    def begin(self) -> None:
        """Choose what to ping with: tools/list if the server ignores ping, which the wire checks report."""
        if self._client.request(self._ping, timeout=min(self._client.timeout, _FINISH_SECONDS)).silence:
            self._ping = "tools/list"

    def start(self, call: _Call) -> Request:
        request = self._send(call)
        self._client.until(lambda: request.reply is not None, _UNDER_WAY_SECONDS)
        return request

    def watch(self, call: _Call) -> _Call:
        with self._clock() as clock:
            request = self.start(call)
            waited = request.reply is None and not self._has(CALL_BLOCKS_SERVER) and self._ping_waits(call)
            self._client.until(lambda: request.reply is not None, _FINISH_SECONDS)
        if self._client.closed:
            self._abandon_connection()
        call = replace(call, slow=clock.seconds > _UNDER_WAY_SECONDS, reply=request.reply)
        if call.reply is None:
            self.cancel(call, request)
        # The first wait could be chance, and a server that is as slow when idle is not blocked.
        elif waited and not self._ping_waits():
            again = self.start(call)
            if self._ping_waits(call):
                self._report(CALL_BLOCKS_SERVER, f"{self._ping} got no answer until the call was over", call)
            self._client.wait(again)
        return call

    def cancel(self, call: _Call, request: Request) -> None:
        """Cancel a call. A quick one is cancelled after its answer, so that no race decides the verdict."""
        client = self._client
        if not call.slow and (client.wait(request).silence or client.request(self._ping).silence):
            self._abandon_connection()
        running = request.reply is None
        client.cancel(request, "the user pressed Escape")
        if running:  # Some servers fail only when the handler returns.
            client.until(lambda: False, _FINISH_SECONDS / 2)
        for _ in range(2):  # The first answer may overtake the failure.
            if (reply := client.request(self._ping)).silence and not reply.denied:
                when = "while it ran" if running else "just after its answer"
                message = f"after the call was cancelled {when}, the server {reply.describe()}"
                self._report(CANCELLATION_FATAL, message, call, reply)
                self._abandon_connection()
        if running and call.read_only and _succeeded(call.reply):
            reply = client.wait(self._send(call))
            if reply.silence or not (_succeeded(reply) or reply.denied):
                message = (
                    f"on the same call, after one was cancelled while it ran, the server {reply.describe()}"
                )
                self._report(CANCELLATION_FATAL, message, call, reply)
                self._abandon_connection()

    def overlap(self, calls: Sequence[_Call]) -> None:
        calls = list(islice(cycle(calls), _MOST_AT_ONCE))
        for attempt in range(2):  # What a tool reads may have changed, so a wrong answer must recur.
            if not (faults := list(self._overlap_faults(calls))):
                return
            rule, message, call, reply = faults[0]
            alone = self._client.wait(self._send(call))
            as_before = call.reply is not None and alone.result == call.reply.result
            if not (as_before if rule is PARALLEL_CALL_LOST else _succeeded(alone)):
                return
            if attempt:
                self._report(rule, message, call, reply)

    def _overlap_faults(self, calls: Sequence[_Call]) -> Iterator[tuple[Rule, str, _Call, Reply]]:
        what = f"sent as one of {len(calls)} calls at once"
        requests = [self._send(call) for call in calls]
        results = [call.reply.result for call in calls if call.reply and _succeeded(call.reply)]
        for call, request in zip(calls, requests, strict=True):
            reply = self._client.wait(request)
            if reply.denied or reply.status == 503 or not call.reply or call.reply.silence:
                continue  # To shed load is no fault.
            if reply.silence:
                self._report(PARALLEL_CALL_LOST, f"{what}, the server {reply.describe()}", call, reply)
                self._abandon_connection()
            elif reply.result != call.reply.result and reply.result in results:
                yield PARALLEL_CALL_LOST, f"{what}, it got the result of another", call, reply
            elif _succeeded(call.reply) and not _succeeded(reply):
                yield PARALLEL_CALL_REFUSED, f"{what}, the server {reply.describe()}", call, reply

    def respell(self, calls: Sequence[_Call]) -> None:
        """Repeat tool calls as hosts spell them: without `arguments`, and with text as the progress token."""
        for call in calls:
            if not call.params["arguments"] and not self._has(ARGUMENTS_REQUIRED):
                self._compare(call, {"name": call.params["name"]}, ARGUMENTS_REQUIRED, "without `arguments`")
        for call in calls[-1:]:  # The quickest come last.
            params = {**call.params, "_meta": {"progressToken": _TEXT_TOKEN, **HOST_METADATA}}
            how = "with text as its progress token, and a further member in `_meta`"
            self._compare(call, params, CALL_METADATA_REFUSED, how)

    def _compare(self, call: _Call, params: dict[str, Any], rule: Rule, how: str) -> None:
        for _ in range(2):  # A tool may fail now and then for reasons of its own.
            reply = self._client.wait(self._send(replace(call, params=params)))
            if _succeeded(reply) or reply.denied:
                return
            if reply.silence:
                break
            if not _succeeded(self._client.wait(self._send(call))):
                return
        self._report(rule, f"on a call {how} the server {reply.describe()}", call, reply)
        if reply.silence and not reply.head:
            self._abandon_connection()

    def _send(self, call: _Call) -> Request:
        return self._client.send(self._client.message(call.method, call.params))

    def _clock(self) -> Stopwatch:
        return Stopwatch(lambda: self._processes, _STEP_SECONDS)

    def _ping_waits(self, call: _Call | None = None) -> bool:
        with self._clock() as clock:
            reply = self._client.request(self._ping)
        if reply.silence and not reply.head:
            if call:
                message = f"with a {self._ping} sent while the call ran, the server {reply.describe()}"
                self._report(PARALLEL_CALL_LOST, message, call, reply)
            self._abandon_connection()
        return clock.seconds >= _BLOCKED_SECONDS

    def _has(self, rule: Rule) -> bool:
        return any(finding.rule == rule.id for finding in self.findings)

    def _report(self, rule: Rule, message: str, call: _Call, reply: Reply | None = None) -> None:
        evidence = reply and (reply.evidence or stderr_tail(self._client.stderr()).strip() or None)
        self.findings.append(
            rule.finding(message, evidence=evidence, **self._client.observer.where, **call.where)
        )

    def _abandon_connection(self) -> None:
        self._client.close(0)
        self._caller.disconnect()
        raise _ConnectionLost
