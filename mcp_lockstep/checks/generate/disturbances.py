"""Whether a call that works still works after a failure, for another client, and in a later session."""

import re
from collections.abc import Iterator, Mapping
from collections.abc import Sequence as Items
from contextlib import suppress
from dataclasses import replace
from typing import Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.checks.generate.experiments import Experiments, Played, SequenceRun
from mcp_lockstep.checks.generate.marked_writes import with_other_marks
from mcp_lockstep.checks.generate.running_calls import PARALLEL_CALL_LOST
from mcp_lockstep.client.client import Client
from mcp_lockstep.client.reply import Reply, Request
from mcp_lockstep.driver.caller import Caller, outcome_of
from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import LEGACY_SPEC, Rule
from mcp_lockstep.search.evidence import Shrinker
from mcp_lockstep.search.sequence import Replay, Sequence, Start, names_used, succeeded

FAILURE_LINGERS: Final = Rule(
    "failure-lingers",
    "error",
    "A call fails only because an earlier one was refused or failed",
    group="generate",
    why="Models make wrong calls, and then correct them. Here the corrected call fails too, often until the "
    "server is restarted.",
    fix="Roll back, and release locks and connections, on every way out of the handler.",
    needs=("chance",),
)

_ON_PURPOSE: Final = re.compile(r"(?i)rate.?limit|too many (?:\w+ )?(?:attempts|requests)|locked out|circuit")
_SHRINKING_ATTEMPTS: Final = 8


def check_after_failures(experiments: Experiments, tour: Sequence, refused: Items[Step]) -> Finding | None:
    """After the `tour`, whose calls all work, make the `refused` ones, and calls that worked after each."""
    operations, run = experiments.operations, experiments.run(tour.start, tour.steps)
    latest = {call.step.target: call.step for call in run.calls if call.worked and not call.answer.upstream}
    removers = {maker.operation.name for maker in operations.makers.values() if maker.operation.removes}
    repeats = sorted((own for own in latest.values() if own.target not in removers), key=operations.writes)
    working: dict[str, Step] = {}
    suspects: list[int] = []
    # A write that is repeated as it was is often refused, and in the middle of its work.
    for step in (*(with_other_marks(own, 0) for own in repeats), *repeats, *refused):
        if not names_used(step) <= run.captured.keys() or not run.is_whole:
            continue
        if run.add(replace(step, captures=())).worked:
            working.setdefault(step.target, replace(step, captures=()))
            continue
        names = list(working)
        for name in dict.fromkeys(name for name in (step.target, *names[-1:], *names[:1]) if name in working):
            call = run.add(with_other_marks(working[name], len(run.calls)))
            if not call.worked:
                del working[name]
                suspects += [] if _ON_PURPOSE.search(call.failure.text) else [len(run.calls)]
    sequences = (replace(run.sequence, steps=run.sequence.steps[:end]) for end in suspects[:2])
    return next(filter(None, (_lingering(experiments, own) for own in sequences if run.is_whole)), None)


def _lingering(experiments: Experiments, suspect: Sequence) -> Finding | None:
    shown: list[SequenceRun] = []

    def shows(sequence: Sequence) -> bool:
        run = SequenceRun(experiments.caller, Replay(sequence))
        kept = tuple(call.step for call in run.calls[:-1] if call.worked)
        if not run.is_whole or run.calls[-1].worked or len(kept) == len(run.calls) - 1:
            return False
        control = SequenceRun(
            experiments.caller, Replay(replace(sequence, steps=(*kept, sequence.steps[-1])))
        )
        shown.extend([run] if control.is_whole and control.calls[-1].worked else [])
        return shown[-1:] == [run]

    if not shows(suspect):
        return None
    for start in range(len(suspect.steps))[-2:-5:-1]:  # The failure is most likely one of the last calls.
        earlier = (call.step for call in shown[0].calls[:start] if call.worked)
        if shows(shorter := replace(suspect, steps=(*earlier, *suspect.steps[start:]))):
            suspect = shorter
            break
    Shrinker(suspect, shows, experiments.operations, {}, _SHRINKING_ATTEMPTS).shrunk()
    *before, last = shown[-1].calls
    cause = next(call for call in reversed(before) if not call.worked)
    message = (
        f"after a failed call of {cause.step.target} the server {last.ending}; without it, this call works"
    )
    return shown[-1].finding(
        FAILURE_LINGERS, message, {len(before): last.expectation_to_work}, range(len(before))
    )


SESSION_DISTURBED: Final = Rule(
    "session-disturbed",
    "error",
    "A call works in the first session, and fails in a later one or after another client has left",
    group="generate",
    why="Each window and each reconnection is a new session, so the server works once for each start or "
    "install.",
    fix="Give each session a server object of its own, and close what sessions share only when the process "
    "ends. At the start, expect the files and tables of an earlier run.",
    source=f"{LEGACY_SPEC}/basic/transports#session-management",
    needs=("chance",),
)

_QUICK_SECONDS: Final = 0.5
_MOST_REPEATED: Final = 12
_BURST: Final = 4
_LEAVING_SECONDS: Final = 0.05
_CONTROL_REPEATS: Final = 8


class Sessions:
    """Repeats calls in other sessions of the server that made a run."""

    def __init__(self, caller: Caller, run: SequenceRun, lone: Items[Step]) -> None:
        """Of the `lone` calls, which need no other, those are used that work once more."""
        self._caller = caller
        self._first = {id(call.step): call for call in run.calls if call.worked}
        known = sorted((self._first[id(own)] for own in lone if id(own) in self._first), key=_seconds)
        known = [call for call in known if call.seconds < _QUICK_SECONDS] or known[:1]
        known = known[: _MOST_REPEATED - 2] + known[_MOST_REPEATED - 2 :][-2:]
        self._calls = [again for call in known if (again := run.add(call.step)).worked and run.is_whole]
        self._suspects: list[tuple[Played, Finding]] = []

    def try_other_clients(self) -> None:
        """On HTTP: two more clients, beside the first, with the same ids. One of them leaves in a call."""
        if not self._calls:
            return
        connections, slowest = self._caller.connections, max(self._calls, key=_seconds)
        with suppress(ServerError):  # The wire checks report a client that is turned away.
            with connections.another() as one, connections.another() as other:
                self._repeat(one, "for a second client")
                self._same_ids(one, other, slowest)
            self._repeat(self._caller.client(), "after two other clients have left")
            with connections.another() as later:
                self._repeat(later, "in a later session")
                if not connections.process:  # Others may be using a server at a URL.
                    return
                request = _send(later, slowest)
                later.until(lambda: request.reply is not None, min(slowest.seconds / 2, _LEAVING_SECONDS))
            if request.reply is None:  # Some servers fail only when the handler returns.
                self._caller.client().until(lambda: False, slowest.seconds + _LEAVING_SECONDS)
            self._repeat(self._caller.client(), f"after a client has left during {slowest.step.target}")

    def try_later_start(self) -> None:
        """On stdio: a new process on the files and the database that the last one has left."""
        when = "when it is started again on the data of its last run"
        if self._calls:
            try:
                self._repeat(self._caller.client(), when)
            except ServerError as error:
                subject = {**self._calls[0].answer.subject, "tool": None, "prompt": None, "resource": None}
                finding = SESSION_DISTURBED.finding(
                    f"{when}, the server fails", evidence=str(error), **subject
                )
                self._suspects.append((self._calls[0], finding))

    def findings(self) -> Iterator[Finding]:
        """The first fault of a call that, from fresh state, works any number of times in one session."""
        for call, finding in self._suspects[:3]:
            self._caller.disconnect()
            control = SequenceRun(self._caller, Replay(Sequence(Start(), (call.step,) * _CONTROL_REPEATS)))
            if control.has_worked:
                yield finding
                return

    def _repeat(self, client: Client, when: str) -> None:
        for call in self._calls.copy():
            reply = client.wait(_send(client, call))
            if not (reply.denied or succeeded(outcome_of(reply))):
                said = Played(call.request, replace(call.answer, reply=reply)).ending
                self._suspect(SESSION_DISTURBED, f"{when}, the server {said}", call, client, reply)
            if reply.silence:
                self._calls.clear()
                return

    def _same_ids(self, one: Client, other: Client, slowest: Played) -> None:
        """The second client's calls arrive while those of the first, which have the same ids, still run."""
        if not self._calls:
            return
        differing = [own for own in self._calls if own.answer.reply.result != slowest.answer.reply.result]
        pair: Mapping[Client, Played] = {one: slowest, other: max(differing, key=_seconds, default=slowest)}
        sent = [
            (client, _send(client, call, id=f"same-{number}"))
            for number in range(_BURST)
            for client, call in pair.items()
        ]
        what = "when two clients send calls with the same id at once"
        # Where answers are mixed up, the later call gets one, and the earlier none.
        for client, request in reversed(sent):
            reply, own, foreign = client.wait(request), pair[client], pair[other if client is one else one]
            if reply.denied or reply.status == 503:
                continue
            if reply.silence:
                self._suspect(
                    PARALLEL_CALL_LOST, f"{what}, the server {reply.describe()}", own, client, reply
                )
            elif reply.result == foreign.answer.reply.result and self._has_changed(own, reply):
                message = f"{what}, one gets the answer to the other's {foreign.step.target}"
                self._suspect(PARALLEL_CALL_LOST, message, own, client, reply)
            else:
                continue
            self._calls.clear()
            return

    def _has_changed(self, call: Played, reply: Reply) -> bool:
        """Whether a call that has given one and the same answer so far now gives another."""
        return self._first[id(call.step)].answer.reply.result == call.answer.reply.result != reply.result

    def _suspect(self, rule: Rule, message: str, call: Played, client: Client, reply: Reply) -> None:
        evidence = reply.evidence or stderr_tail(client.stderr()).strip() or None
        finding = rule.finding(
            message, witness=call.request.arguments, evidence=evidence, **call.answer.subject
        )
        self._suspects.append((call, finding))
        self._calls = [own for own in self._calls if own is not call]


def _send(client: Client, call: Played, id: str | None = None) -> Request:
    return client.send(client.message(call.request.method, call.request.params, id=id))


def _seconds(call: Played) -> float:
    return call.seconds
