"""Finding the calls in the messages of a session, each with its questions and its final answer."""

import json
import math
import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final

from mcp_lockstep.cases.case import ACKNOWLEDGED, QUESTION_KINDS, Ask, ScriptedReply
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, Result
from mcp_lockstep.cases.playback import SUBSCRIBE
from mcp_lockstep.client.shapes import META
from mcp_lockstep.client.transport import MAX_MESSAGE_BYTES
from mcp_lockstep.documents.walk import member
from mcp_lockstep.eras import Era
from mcp_lockstep.record.tap import Chunk, Sender

UPDATED: Final = "notifications/resources/updated"
_CALLS: Final = ("tools/call", "prompts/get", "resources/read", "completion/complete", SUBSCRIBE)
_TASK_METHODS: Final = ("tasks/get", "tasks/result", "tasks/update")
# The server tells a modern host to try again in another way, which says nothing about the call.
_TRY_AGAIN: Final = (-32020, -32021, -32022)
_URL_ELICITATION_REQUIRED: Final = -32042
_MOST_OPEN: Final = 2000
_MOST_BETWEEN_CALLS: Final = 20
# An update that comes later than this after a call was caused by something else.
_AFTERMATH_SECONDS: Final = 0.2


@dataclass(frozen=True)
class RecordedExchange:
    request: Mapping[str, Any]
    reply: ScriptedReply
    is_own: bool
    """The call surely made the request. Any other came before it, or while calls overlapped."""


@dataclass(eq=False)
class RecordedCall:
    """A call. In its `asks`, each `expect` holds the question's params as they were sent."""

    method: str
    params: Mapping[str, Any]
    era: Era
    began: float
    ended: float = 0
    asks: list[Ask] = field(default_factory=list)
    outcome: Outcome = field(default_factory=lambda: NoAnswer("it got no answer"))
    asked_unprompted: bool = False
    """One of the `asks` came between calls, which only the legacy era allows."""
    updated: list[str] = field(default_factory=list)
    """The subscribed resources that this call changed, or the call before it just after its answer."""
    upstream: list[RecordedExchange] = field(default_factory=list)

    @property
    def target(self) -> str:
        named = member(self.params, "ref") or self.params
        return str(named.get("name") or named.get("uri", ""))


class Traffic:
    """Finds the calls in a session's bytes, and skips whatever it does not understand."""

    def __init__(self) -> None:
        self._unfinished: dict[Sender, bytearray] = {"host": bytearray(), "server": bytearray()}
        self._now = 0.0
        self._open: dict[tuple[str, str], RecordedCall] = {}
        """The unfinished calls, by what continues each: a request's id, a retry's params or a task's id."""
        self._task_requests: dict[str, tuple[str, str]] = {}
        """The method and the task of each open request about a task."""
        self._questions: dict[tuple[RecordedCall | None, str], Mapping[str, Any]] = {}
        """The questions that the host has yet to answer, by their call and their key."""
        self._roots: Mapping[str, Any] = {"roots": []}
        self._unprompted: list[Ask] = []
        self._subscribed: set[str] = set()
        self._updated: dict[str, None] = {}
        self._last_call_ended = -math.inf
        self._between_calls: list[RecordedExchange] = []

    def take(self, chunk: Chunk) -> Iterator[RecordedCall]:
        """The calls that end with this chunk."""
        self._now = chunk.time
        if chunk.sender == "upstream":
            self._note_upstream(pickle.loads(chunk.data))
            return
        for message in self._messages(chunk):
            key = json.dumps(message.get("id"))
            if "method" not in message:
                yield from (self._answered if chunk.sender == "host" else self._replied)(key, message)
            elif chunk.sender == "host":
                yield from self._requested(key, str(message["method"]), member(message, "params"))
            elif str(message["method"]) in QUESTION_KINDS and "id" in message:
                self._asked(key, message)
            else:
                yield from self._notified(message["method"], member(message, "params"))
        while len(self._questions) > _MOST_OPEN:
            del self._questions[next(iter(self._questions))]
        while len(self._open) > _MOST_OPEN:
            yield self._open.pop(next(iter(self._open)))

    def unanswered(self) -> list[RecordedCall]:
        return list(self._open.values())

    def _note_upstream(self, exchanges: list[RecordedExchange]) -> None:
        """A request names no call, so each open call gets its reply. With none open, the next one does."""
        calls = self._open.values()
        for call in calls:
            call.upstream += (replace(exchange, is_own=len(calls) == 1) for exchange in exchanges)
        if not calls:
            self._between_calls = [*self._between_calls, *exchanges][-_MOST_BETWEEN_CALLS:]

    def _messages(self, chunk: Chunk) -> Iterator[dict[str, Any]]:
        unfinished = self._unfinished[chunk.sender]
        *ends, rest = chunk.data.split(b"\n")
        for end in ends:
            line = unfinished + end
            unfinished.clear()
            try:
                parsed = json.loads(line.decode(errors="replace")) if len(line) <= MAX_MESSAGE_BYTES else []
            except (ValueError, RecursionError):
                continue
            batch = parsed if isinstance(parsed, list) else [parsed]
            yield from (message for message in batch if type(message) is dict)
        if len(unfinished) <= MAX_MESSAGE_BYTES:
            unfinished += rest

    def _requested(self, key: str, method: str, params: Mapping[str, Any]) -> Iterator[RecordedCall]:
        if method in _CALLS:
            exchange = self._open.pop(_retry_key(method, params, params.get("requestState")), None)
            exchange = exchange or RecordedCall(method, params, era_of(params), self._now)
            self._open["request", key] = exchange
            self._note_responses(exchange, params)
        elif method in _TASK_METHODS and (task := self._open.get(("task", str(params.get("taskId"))))):
            self._task_requests[key] = method, str(params.get("taskId"))
            self._note_responses(task, params)
        elif method == "notifications/cancelled":
            cancelled = self._open.pop(("request", json.dumps(params.get("requestId"))), None)
            yield from [self._ended(cancelled, NoAnswer("the host cancelled it"))] if cancelled else []

    def _replied(self, key: str, message: Mapping[str, Any]) -> Iterator[RecordedCall]:
        result, error = member(message, "result"), member(message, "error")
        if key in self._task_requests:
            yield from self._task_replied(*self._task_requests.pop(key), result, error)
        elif exchange := self._open.pop(("request", key), None):
            task = result if result.get("resultType") == "task" else member(result, "task")
            if result.get("resultType") == "input_required":
                self._note_questions(exchange, result)
                yield from self._await_retry(exchange, result.get("requestState"))
            elif error.get("code") == _URL_ELICITATION_REQUIRED:
                listed = member(error, "data").get("elicitations")
                questions = [item for item in listed if type(item) is dict] if type(listed) is list else []
                exchange.asks += (Ask("elicitation", params, {"action": "accept"}) for params in questions)
                yield from self._await_retry(exchange, None)
            elif "taskId" in task:
                self._open["task", str(task["taskId"])] = exchange
            elif error.get("code") not in _TRY_AGAIN or exchange.era == "legacy":
                yield self._ended(exchange, ProtocolError(error) if error else Result(result))

    def _notified(self, method: Any, params: Mapping[str, Any]) -> Iterator[RecordedCall]:
        granted = member(params, "notifications").get("resourceSubscriptions")
        if method == ACKNOWLEDGED and isinstance(granted, list):
            for uri in (uri for uri in map(str, granted) if uri not in self._subscribed):
                yield self._ended(RecordedCall(SUBSCRIBE, {"uri": uri}, "modern", self._now), Result({}))
        elif method == UPDATED and (uri := str(params.get("uri"))) in self._subscribed:
            is_calling = any(call.method == "tools/call" for call in self._open.values())
            if is_calling or self._now - self._last_call_ended < _AFTERMATH_SECONDS:
                self._updated[uri] = None

    def _await_retry(self, exchange: RecordedCall, state: Any) -> Iterator[RecordedCall]:
        key = _retry_key(exchange.method, exchange.params, state)
        if abandoned := self._open.pop(key, None):
            yield abandoned
        self._open[key] = exchange

    def _task_replied(
        self, method: str, task: str, result: dict[str, Any], error: dict[str, Any]
    ) -> Iterator[RecordedCall]:
        if exchange := self._open.get(("task", task)):
            self._note_questions(exchange, result)
            if (
                method == "tasks/get"
                and exchange.era == "modern"
                and ("result" in result or "error" in result)
            ):
                result, error = member(result, "result"), member(result, "error")
            elif method != "tasks/result":
                return
            yield self._ended(
                self._open.pop(("task", task)), ProtocolError(error) if error else Result(result)
            )

    def _note_questions(self, exchange: RecordedCall, result: Mapping[str, Any]) -> None:
        questions = member(result, "inputRequests")
        self._questions |= {(exchange, key): member(questions, key) for key in questions}

    def _note_responses(self, exchange: RecordedCall, params: Mapping[str, Any]) -> None:
        """Add a retry's `inputResponses` to the call's `asks`, in the order in which they were asked."""
        responses = member(params, "inputResponses")
        for owner, key in list(self._questions) if responses else []:
            if owner is exchange and key in responses:
                exchange.asks += _ask(self._questions.pop((owner, key)), member(responses, key))

    def _asked(self, key: str, question: Mapping[str, Any]) -> None:
        """Assign a legacy question to a call. It names none, so overlapping calls ask in turn."""
        related = member(member(member(question, "params"), "_meta"), f"{META}related-task")
        waiting = [owner for owner, _ in self._questions]
        exchange = self._open.get(("task", str(related.get("taskId")))) or min(
            self._open.values(), key=lambda call: len(call.asks) + waiting.count(call), default=None
        )
        self._questions[exchange, key] = question

    def _answered(self, key: str, message: Mapping[str, Any]) -> Iterator[RecordedCall]:
        for owner in [owner for owner, own_key in self._questions if own_key == key][-1:]:
            question, answer = self._questions.pop((owner, key)), member(message, "result")
            place = next((place for place, call in self._open.items() if call is owner), None)
            if question.get("method") == "roots/list":
                # Roots are a standing fact, which a legacy server asks for whenever it likes.
                if answer.get("roots", []) != self._roots["roots"] or place:
                    self._roots = {"roots": answer.get("roots", [])}
                    asks = _ask(question, self._roots)
                    if place:
                        self._open[place].asks += asks
                    else:
                        self._unprompted = asks
            elif place and "error" in message:
                yield self._ended(self._open.pop(place), NoAnswer("the host refused the server's question"))
            elif place:
                self._open[place].asks += _ask(question, answer)

    def _ended(self, exchange: RecordedCall, outcome: Outcome) -> RecordedCall:
        exchange.outcome, exchange.ended = outcome, self._now
        if isinstance(outcome, NoAnswer):
            return exchange
        if exchange.method == SUBSCRIBE:
            self._subscribed.add(exchange.target)
            return exchange
        if exchange.method == "tools/call":
            self._last_call_ended = self._now
        exchange.asks[:0], exchange.asked_unprompted = self._unprompted, bool(self._unprompted)
        exchange.upstream[:0], self._between_calls = self._between_calls, []
        exchange.updated, self._updated, self._unprompted = list(self._updated), {}, []
        return exchange


def era_of(params: Mapping[str, Any]) -> Era:
    return "modern" if f"{META}protocolVersion" in member(params, "_meta") else "legacy"


def _ask(question: Mapping[str, Any], answer: Mapping[str, Any]) -> list[Ask]:
    kind = QUESTION_KINDS.get(str(question.get("method")))
    return [Ask(kind, member(question, "params"), answer)] if kind else []


def _retry_key(method: str, params: Mapping[str, Any], state: Any) -> tuple[str, str]:
    same = [method, params.get("name"), params.get("uri"), params.get("arguments") or {}, state]
    return "retry", json.dumps(same, sort_keys=True)
