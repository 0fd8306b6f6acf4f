"""How a request ends, after any rounds of questions and any task, and whether a step expects that end.

A runner follows a request like this:

    rounds = Rounds(method, params, capabilities, answer)
    outcome = send(method, params)
    while further := rounds.after(outcome):
        sleep(further.delay)
        outcome = send(further.method, further.params)
    return rounds.outcome
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.cases.case import Answerer
from mcp_lockstep.cases.matchers import differences, show
from mcp_lockstep.documents.walk import member


@dataclass(frozen=True)
class Result:
    """A success, or a tool error if it holds `isError: true`."""

    value: Mapping[str, Any]


@dataclass(frozen=True)
class ProtocolError:
    error: Mapping[str, Any]
    """The JSON-RPC error object."""


@dataclass(frozen=True)
class NoAnswer:
    reason: str


Outcome = Result | ProtocolError | NoAnswer


def judge(expect: Mapping[str, Any], outcome: Outcome) -> list[str]:
    wanted = (
        "a protocol error" if "error" in expect else "a tool error" if expect.get("isError") else "success"
    )
    if isinstance(outcome, NoAnswer):
        return [f"expected {wanted}, got no answer: {outcome.reason}"]
    answer = fields(outcome)
    if isinstance(outcome, ProtocolError):
        got, evidence = "a protocol error", outcome.error
    elif answer.get("resultType", "complete") != "complete" and "resultType" not in expect:
        got, evidence = "an unfinished result", outcome.value
    else:
        got, evidence = "a tool error" if answer["isError"] else "success", answer["text"] or outcome.value
    return (
        differences(expect, answer) if got == wanted else [f"expected {wanted}, got {got}: {show(evidence)}"]
    )


def fields(outcome: Result | ProtocolError) -> dict[str, Any]:
    """The outcome as the mapping that `expect` and `capture` look into."""
    if isinstance(outcome, ProtocolError):
        return {"error": dict(outcome.error)}
    result = outcome.value
    return {**result, "isError": bool(result.get("isError")), "text": text_of(result)}


def text_of(result: Mapping[str, Any]) -> str:
    """The text of a tool's content, a prompt's messages or a resource's contents, however malformed."""
    blocks = [
        *_objects(result.get("content")),
        *_objects(result.get("contents")),
        *_objects([message.get("content") for message in _objects(result.get("messages"))]),
    ]
    parts = (block["resource"] if isinstance(block.get("resource"), dict) else block for block in blocks)
    return "\n".join(part["text"] for part in parts if isinstance(part.get("text"), str))


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


# The official clients give up after as many, and wait as long between rounds that hold no question.
MOST_ROUNDS: Final = 10
_RETRY_SECONDS: Final = (0.05, 0.1, 0.2, 0.25)
_POLL_SECONDS: Final = (0.02, 1)
_TASKS: Final = "io.modelcontextprotocol/tasks"
_MISSING_CAPABILITY: Final = -32021
_URL_ELICITATION_REQUIRED: Final = -32042


@dataclass(frozen=True)
class FollowUp:
    """The next request to send."""

    method: str
    params: Mapping[str, Any]
    delay: float = 0


def as_task(tool: Mapping[str, Any] | None, params: Mapping[str, Any]) -> Mapping[str, Any]:
    """The params, with a request for a task if the legacy tool runs only as one."""
    required = member(tool, "execution").get("taskSupport") == "required"
    return {**params, "task": {}} if required else params


class Rounds:
    def __init__(
        self, method: str, params: Mapping[str, Any], capabilities: Mapping[str, Any], answer: Answerer
    ) -> None:
        self.outcome: Outcome = NoAnswer("nothing was sent")
        """How the request ended, once `after` has nothing further."""
        self._method, self._params, self._capabilities, self._answer = method, params, capabilities, answer
        self._rounds = 0
        self._with_tasks: dict[str, Any] = {}
        """Metadata that declares the tasks extension, once the server has asked for that."""
        self._task: str | None = None
        self._answered: set[str] = set()

    def after(self, outcome: Outcome) -> FollowUp | None:
        self.outcome = outcome
        if isinstance(outcome, ProtocolError):
            return None if self._task else self._after_refusal(outcome.error)
        if isinstance(outcome, NoAnswer):
            return None
        result = outcome.value
        if "task" in self._params:
            task = member(result, "task").get("taskId")
            if self._task is None and isinstance(task, str):
                self._task = task
                return FollowUp("tasks/result", {"taskId": task})
            return None
        if self._task is None and result.get("resultType") == "task" and self._with_tasks:
            self._task = str(result.get("taskId"))
            return self._poll(0)
        if self._task:
            return self._after_poll(result)
        return self._after_round(result) if result.get("resultType") == "input_required" else None

    def _after_refusal(self, error: Mapping[str, Any]) -> FollowUp | None:
        data = member(error, "data")
        wanted = member(member(data, "requiredCapabilities"), "extensions")
        if error.get("code") == _MISSING_CAPABILITY and _TASKS in wanted and not self._with_tasks:
            capabilities = {**self._capabilities, "extensions": {_TASKS: {}}}
            self._with_tasks = {"io.modelcontextprotocol/clientCapabilities": capabilities}
            return self._retry({})
        # The legacy era's other way to send a user to a URL. Once they have been there, the client retries.
        listed = data.get("elicitations")
        can_follow = "url" in member(self._capabilities, "elicitation")
        if error.get("code") == _URL_ELICITATION_REQUIRED and isinstance(listed, list) and can_follow:
            answers = self._answers(
                {str(n): {"method": "elicitation/create", "params": item} for n, item in enumerate(listed)}
            )
            if answers and all(answer.get("action") == "accept" for answer in answers.values()):
                return self._retry({})
        return None

    def _after_round(self, result: Mapping[str, Any]) -> FollowUp | None:
        state = {"requestState": result["requestState"]} if "requestState" in result else {}
        if questions := member(result, "inputRequests"):
            answers = self._answers(questions)
            return None if answers is None else self._retry({**state, "inputResponses": answers})
        return self._retry(state, _RETRY_SECONDS[min(self._rounds, 3)]) if state else None

    def _retry(self, more: Mapping[str, Any], delay: float = 0) -> FollowUp | None:
        self._rounds += 1
        if self._rounds > MOST_ROUNDS:
            self.outcome = NoAnswer(f"wanted more input after {MOST_ROUNDS} rounds, where clients give up")
            return None
        meta = {**member(self._params, "_meta"), **self._with_tasks}
        return FollowUp(self._method, {**self._params, **more, **({"_meta": meta} if meta else {})}, delay)

    def _after_poll(self, task: Mapping[str, Any]) -> FollowUp | None:
        """The request that follows a task's status, which is empty after tasks/update."""
        status = task.get("status")
        if status == "completed":
            self.outcome = Result(member(task, "result"))
        elif status == "failed":
            self.outcome = ProtocolError(member(task, "error"))
        elif status == "cancelled":
            self.outcome = NoAnswer(f"cancelled the task: {show(task.get('statusMessage', ''))}")
        elif new := {k: v for k, v in member(task, "inputRequests").items() if k not in self._answered}:
            self._answered.update(new)
            if (answers := self._answers(new)) is not None:
                return FollowUp("tasks/update", {**self._poll(0).params, "inputResponses": answers})
        else:
            interval = task.get("pollIntervalMs")
            return self._poll(interval / 1000 if isinstance(interval, int | float) else 0)
        return None

    def _poll(self, seconds: float) -> FollowUp:
        delay = min(max(seconds, _POLL_SECONDS[0]), _POLL_SECONDS[1])
        return FollowUp("tasks/get", {"taskId": self._task, "_meta": self._with_tasks}, delay)

    def _answers(self, questions: Mapping[str, Any]) -> dict[str, Mapping[str, Any]] | None:
        answers = {}
        for key in questions:
            question = member(questions, key)
            if (answer := self._answer(str(question.get("method")), member(question, "params"))) is None:
                return None
            answers[key] = answer
        return answers
