"""Running sequences on one of the two servers as its client, and keeping all that each call did."""

import re
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any, Final, Literal

from mcp_lockstep.cases.case import (
    OUTSIDE_SCRATCH,
    QUESTION_KINDS,
    Ask,
    Case,
    QuestionKind,
    ScriptedReply,
    capabilities_for,
)
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError
from mcp_lockstep.cases.playback import StepRequest, fill
from mcp_lockstep.checks.cases import CASE_FAILED, CASE_UNMATCHED, play, profile_for
from mcp_lockstep.client.client import ClientProfile
from mcp_lockstep.contract.model import Contract, Entry
from mcp_lockstep.documents.walk import member, strings
from mcp_lockstep.driver.caller import CALL_CRASHED, CALL_UNANSWERED, Caller, outcome_of
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.git import repository_of
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.launch.fakes.answers import FieldsInCode, Variant
from mcp_lockstep.launch.fakes.upstream import script_for
from mcp_lockstep.launch.sandbox.policy import is_thrown_away
from mcp_lockstep.lines.probe import Line, Probe
from mcp_lockstep.search.evidence import DELETED, Files, FolderWatch, read_file
from mcp_lockstep.search.sequence import Effects, Replay, Sequence, Start, succeeded
from mcp_lockstep.search.trials import made_up

ANSWERED: Final[tuple[QuestionKind, ...]] = ("elicitation", "sampling")
_COMPLETION: Final = {"role": "assistant", "content": {"type": "text", "text": "lockstep"}, "model": "none"}


@dataclass(frozen=True)
class Question:
    kind: QuestionKind
    params: Mapping[str, Any]
    answer: Mapping[str, Any]


class AutoAnswerer:
    def __init__(self, scratch: str) -> None:
        self.asked: list[Question] = []
        """The questions of this step. Roots are left out, since a server may ask for those at any time."""
        self.gave_roots = False
        self._start, self._scratch = Start(), scratch
        self._given: list[Ask] = []

    def persona(self, start: Start) -> ClientProfile:
        self._start = start
        kinds: list[QuestionKind] = [*(ANSWERED if start.consent else ())]
        kinds += ["roots"] if start.roots else []
        return ClientProfile(capabilities_for(Ask(kind, {}, {}) for kind in kinds), answer=self._answer)

    def begin_step(self, given: Iterable[Ask]) -> None:
        """A user who accepts gives the answers of the case that the step came from."""
        self.asked.clear()
        self.gave_roots = False
        self._given = list(given) if self._start.consent == "accept" else []

    def _answer(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any] | None:
        kind = QUESTION_KINDS.get(method)
        if kind == "roots" and self._start.roots:
            self.gave_roots = True
            return dict(fill(self._start.roots, {"scratch": self._scratch}))
        if not self._start.consent or kind is None or kind not in ANSWERED:
            return None
        if given := next((ask for ask in self._given if ask.kind == kind), None):
            self._given.remove(given)
        answer = given.answer if given else self._made_up_answer(kind, params)
        shown = {key: value for key, value in params.items() if key not in ("_meta", "mode", "elicitationId")}
        self.asked.append(Question(kind, shown, answer))
        return answer

    def _made_up_answer(self, kind: QuestionKind, params: Mapping[str, Any]) -> Mapping[str, Any]:
        if kind == "sampling":
            return _COMPLETION
        if self._start.consent == "decline" or params.get("mode") == "url":  # Nobody goes to that URL.
            return {"action": "decline"}
        fields = member(member(params, "requestedSchema"), "properties")
        content = {name: _filled_in(name, member(fields, name)) for name in fields}
        return {"action": "accept", "content": content}


def _filled_in(name: str, field: Mapping[str, Any]) -> Any:
    if field.get("type") == "boolean":
        return True
    if "default" in field:
        return field["default"]
    if isinstance(members := field.get("enum"), list) and members:
        return members[0]
    if field.get("type") in ("integer", "number"):
        return field.get("minimum", 1)
    return [] if field.get("type") == "array" else made_up(name, "lockstep")


_FAILURES: Final = (CASE_FAILED.id, CASE_UNMATCHED.id, CALL_CRASHED.id, CALL_UNANSWERED.id)
# The files and requests were there when the call was answered, so there is little to wait for.
_SETTLE_SECONDS: Final = 0.2
_MOST_KEYS: Final = 4

Status = Literal["success", "error text", "tool error", "protocol error", "no answer"]
Restart = Literal["if needed", "fork", "command"]
"""Whether a sequence gets a new process. A fork is made where one can be. A finding needs the command."""


@dataclass(frozen=True)
class Observation:
    outcome: Outcome
    before: Files = field(default_factory=dict)
    after: Files = field(default_factory=dict)
    requests: tuple[Mapping[str, Any], ...] = ()
    """The requests that the fake upstream got during the call."""
    replies: tuple[ScriptedReply, ...] = ()
    """A script that answers those requests as they were answered."""
    earlier_requests: int = 0
    asked: tuple[Question, ...] = ()
    gave_roots: bool = False
    seconds: float = 0
    hung: bool = False
    lines: frozenset[Line] = frozenset()
    """The lines of the server's own code that the call ran, if the run was traced."""
    at: float = field(default_factory=time.time)
    """When the answer came, by the wall clock."""
    as_found: Callable[[str], Path | None] = field(default=lambda _: None, compare=False)
    """Finds the machine's file of a name such as `~/notes.json`."""

    def files_after(self, names: Iterable[str]) -> Files:
        """`after`, and those of the named files outside {scratch} that the run has left as they were."""
        outside = (name for name in names if name not in self.after and name.startswith(OUTSIDE_SCRATCH))
        untouched = {name: read_file(path) for name in outside if (path := self.as_found(name))}
        return {name: file for name, file in {**untouched, **self.after}.items() if file != DELETED}

    @property
    def effects(self) -> Effects:
        after = {} if self.after is self.before else self.after
        written = (name for name, file in after.items() if file not in (self.before.get(name), DELETED))
        return Effects({name: after[name].text for name in written}, bool(self.requests), self.lines)

    @cached_property
    def status(self) -> Status:
        if isinstance(self.outcome, NoAnswer):
            return "no answer"
        if isinstance(self.outcome, ProtocolError):
            return "protocol error"
        if self.outcome.value.get("isError"):
            return "tool error"
        return "success" if succeeded(self.outcome) else "error text"


@dataclass(frozen=True)
class Transcript:
    steps: Mapping[int, Observation]
    """The steps by position, less any that wanted a missing capture, and all after one with no answer."""
    values: Mapping[str, Any]
    """The captures, and `scratch`."""
    places: tuple[str, ...] = ()
    """Texts that only say where this server runs."""
    rank: int = field(default_factory=count().__next__)
    """Its place in the order of all runs."""


class Side:
    def __init__(self, caller: Caller, probe: Probe | None, fields: FieldsInCode, *, restarts: bool) -> None:
        """The caller's server has `restart: false`: `restarts` says what was declared.

        All sides take the same `fields`, so that the upstream gives them the same answers.
        """
        self.caller, self._probe, self._fields = caller, probe, fields
        self.is_thrown_away = is_thrown_away(caller.server)
        caller.awaits_exit = not self.is_thrown_away
        self.traces = False
        """Whether to ask the probe after each call, and not only after each sequence."""
        self.timeout = caller.config.timeout
        self.resets_without_restart = self.declared_no_restart = not restarts
        """Emptying {scratch} is enough for fresh state, with no new process."""
        self.writes_outside = False
        """A call has written outside {scratch}, which only a new sandbox undoes."""
        self._last: Start | None = None
        self._untouched = False
        """Nothing has been called since the last start."""
        self._answerer = AutoAnswerer(str(caller.scratch))
        self._folders = (str(caller.server.cwd), str(repository_of(caller.server.cwd) or caller.server.cwd))

    @property
    def calls(self) -> int:
        """How many calls the server was sent, replays included."""
        return self.caller.calls

    @property
    def restarts(self) -> bool:
        """Whether fresh state takes a new process."""
        return not self.resets_without_restart or self.writes_outside

    @property
    def startup(self) -> set[Line]:
        """The lines that ran outside the calls, if the server is traced."""
        return self._probe.startup if self._probe else set()

    def change_era(self, era: Era, contract: Contract) -> None:
        self.caller.change_era(era, contract)
        self._untouched = False

    def prepare(self, start: Start, restart: Restart) -> None:
        """Get ready for a sequence. If the server does not start, that sequence will say so."""
        try:
            self._begin(start, restart)
        except ServerError:
            self.caller.disconnect()

    def tools_at(self, start: Start) -> Mapping[str, Entry]:
        """The tools that the client of such a sequence is shown. Raises ServerError."""
        self._begin(start, "if needed")
        self.caller.relist("tools", None)
        return self.caller.listed("tools", None)

    def replay(self, sequence: Sequence, *, restart: Restart = "if needed") -> Transcript:
        return self.play(Replay(sequence), restart=restart)

    def play(self, replay: Replay, *, restart: Restart = "if needed") -> Transcript:
        caller, steps = self.caller, {}
        try:
            self._begin(replay.sequence.start, restart)
        except ServerError as error:
            caller.disconnect()
            return Transcript({0: Observation(NoAnswer(str(error)))}, {"scratch": str(caller.scratch)})
        self._untouched = False
        watch = FolderWatch(caller.scratch, caller.written)
        files = watch.files()
        for index, request in enumerate(replay.requests(str(caller.scratch))):
            if request is not None:
                self._answerer.begin_step(
                    replace(ask, answer=fill(ask.answer, replay.values)) for ask in request.step.asks
                )
                seen = steps[index] = self._observe(request, files, watch)
                files = seen.after
                replay.take(request.step, seen.outcome, seen.effects)
                if isinstance(seen.outcome, NoAnswer):
                    break
        self.writes_outside |= caller.connections.has_written
        if self._probe:
            self._probe.take()
        places = (caller.upstream.url.partition("//")[2],) if caller.upstream else ()
        return Transcript(steps, replay.values, (*places, *self._folders))

    def passes(self, case: Case) -> bool:
        """Whether the case passes on a new process, through the runner that `check --cases` uses."""
        caller, self._untouched = self.caller, False
        try:
            caller.discard()
            caller.freshen(case.files, case.env, profile_for(case), may_fork=False)
            self._connect()
            return not any(
                finding.rule in _FAILURES for finding in play(caller, case, settle=_SETTLE_SECONDS)
            )
        except ServerError:
            return False
        finally:
            if self._probe:  # Or its lines would count as those of the next start.
                self._probe.take()
            caller.discard()

    def _begin(self, start: Start, restart: Restart) -> None:
        server = self.caller.server
        # Another side may have written to a database that the two share.
        if self._untouched and start == self._last and not (server.reset or server.url):
            return
        # A server may read its files only as it starts.
        same_files = self._last is not None and start.files == self._last.files
        same_roots = self._last is not None and start.roots == self._last.roots
        if restart != "if needed" or not (
            self.resets_without_restart and same_roots and (same_files or self.declared_no_restart)
        ):
            self.caller.discard()
        self._last, self._untouched = start, False
        self.caller.freshen(
            start.files, start.env, self._answerer.persona(start), may_fork=restart != "command"
        )
        self.caller.findings.clear()
        self._connect()
        self._untouched = True

    def _connect(self) -> None:
        self.caller.client()
        if self._probe:
            self._probe.started()

    def _observe(self, request: StepRequest, before: Files, watch: FolderWatch) -> Observation:
        caller, upstream = self.caller, self.caller.upstream
        if request.script:
            caller.script(request.script)
        if upstream:
            seed = repr((caller.config.generate.seed, request.step.target, request.step.arguments))
            ids = [text for _, text in strings(request.arguments) if re.fullmatch(r"[\w :.-]{1,40}", text)]
            upstream.vary(Variant(seed, self._fields, ids[:_MOST_KEYS]))
        sent = time.monotonic()
        call = caller.send(request.method, request.params)
        process = caller.connections.process
        reply = call.wait(self.timeout)
        seconds = time.monotonic() - sent
        lines = self._probe.take() if self._probe and self.traces and not reply.silence else frozenset()
        exchanges = upstream.exchanges[call.earlier_requests :] if upstream else []
        if reply.silence is not None:
            call.client.close(0)
            caller.disconnect()
        return Observation(
            outcome_of(reply),
            before,
            after=watch.files(),
            requests=tuple(exchange.request for exchange in exchanges),
            replies=script_for(exchanges),
            earlier_requests=call.earlier_requests,
            asked=tuple(self._answerer.asked),
            gave_roots=self._answerer.gave_roots,
            seconds=seconds,
            lines=lines,
            hung=reply.silence is not None and not reply.closed,
            as_found=process.as_found if process else lambda _: None,
        )


def prepare_together(sides: Collection[Side], start: Start, restart: Restart = "if needed") -> None:
    """Start the servers side by side, if they share nothing. Their calls still take turns."""
    if all(side.is_thrown_away and (side.restarts or restart != "if needed") for side in sides):
        concurrently(lambda side: side.prepare(start, restart), set(sides))
