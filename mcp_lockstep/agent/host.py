"""The model behind an OpenAI-compatible endpoint, and the loop that a host runs between it and a server."""

import hashlib
import json
import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final, Literal
from urllib.parse import urlsplit

from mcp_lockstep import documents
from mcp_lockstep.agent.scenario import Scenario
from mcp_lockstep.cases.matchers import show
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, Result, text_of
from mcp_lockstep.contract.model import is_visible_to_model
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.secrets import MASK, MIN_LENGTH, mask_credentials

if TYPE_CHECKING:
    from openai import OpenAI

ATTEMPTS: Final = 4
# Added to the deadline for the OpenAI client's pauses between attempts, which come to 3.5 s.
PAUSE_SECONDS: Final = 5

ChatMessage = dict[str, Any]


class EndpointError(ServerError):
    """The endpoint failed, not the model or the server. The message completes "the endpoint …"."""


@dataclass(frozen=True)
class Model:
    base_url: str
    name: str
    key: str
    """Empty for an endpoint that needs no key."""
    key_variable: str
    timeout: float
    reasoning_effort: str = ""


@dataclass(frozen=True)
class Tokens:
    prompt: int = 0
    completion: int = 0
    uncounted_answers: int = 0
    """Answers that came without usage figures."""

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(
            self.prompt + other.prompt,
            self.completion + other.completion,
            self.uncounted_answers + other.uncounted_answers,
        )


@dataclass(frozen=True)
class Completion:
    message: ChatMessage
    cut_off: bool
    tokens: Tokens


Complete = Callable[[Sequence[ChatMessage], Sequence[Mapping[str, Any]]], Completion]
"""Asks for the model's next answer, given the messages so far and the tools."""


def is_openai(base_url: str) -> bool:
    url = urlsplit(base_url)
    return url.scheme == "https" and f".{url.hostname}".endswith(".api.openai.com")


@contextmanager
def open_endpoint(model: Model) -> Iterator[Complete]:
    """Make the OpenAI client. Nothing is sent until the yielded function is called."""
    try:
        from openai import OpenAI
    except ImportError as error:
        raise InputError(
            "`agent` needs the openai package, which is an optional extra. In a generated repo, run "
            "`bash test.sh agent`. Elsewhere, run `pip install 'openai>=3,<4'` in this command's environment"
        ) from error
    # The client demands a key, and given none would take OPENAI_API_KEY, whichever variable was named.
    key = model.key or "unused"
    # The client also sends account data from variables such as OPENAI_CUSTOM_HEADERS. Only OpenAI may get it.
    names = [name for name in os.environ if name.startswith("OPENAI_") and not is_openai(model.base_url)]
    withheld = {name: os.environ.pop(name) for name in names}
    try:
        client = OpenAI(base_url=model.base_url, api_key=key, timeout=model.timeout, max_retries=ATTEMPTS - 1)
    finally:
        os.environ.update(withheld)
    with client:
        yield lambda messages, tools: _parse_completion(_within_deadline(client, model, messages, tools))


def _within_deadline(client: "OpenAI", model: Model, *request: Any) -> str:
    """Post with a deadline: the client's timeout restarts at each byte, and waiting gateways send spaces."""
    answer: futures.Future[str] = futures.Future()

    def ask() -> None:
        try:
            answer.set_result(_post(client, model, *request))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    seconds = ATTEMPTS * model.timeout + PAUSE_SECONDS
    try:
        return answer.result(seconds)
    except futures.TimeoutError:
        raise EndpointError(f"gave no whole answer within {seconds:g} s") from None


def _post(client: "OpenAI", model: Model, messages: Sequence[ChatMessage], tools: Sequence[Any]) -> str:
    import openai

    request = {"model": model.name, "messages": messages, **({"tools": tools} if tools else {})}
    if model.reasoning_effort:
        request["reasoning_effort"] = model.reasoning_effort
    try:
        response = client.chat.completions.with_raw_response.create(
            # A server may return half of a surrogate pair, which UTF-8 cannot hold.
            **json.loads(json.dumps(request, ensure_ascii=False).encode(errors="replace")),
            extra_headers={} if model.key else {"Authorization": openai.omit},
        )
    except openai.APITimeoutError:
        raise EndpointError(f"gave no answer within {model.timeout:g} s, in {ATTEMPTS} attempts") from None
    except openai.APIStatusError as error:
        status, body = error.status_code, excerpt(error.response.content)
        what = "kept to its rate limit" if status == 429 else "refused the request"
        keyless = f" (no key was sent, as {model.key_variable} is not set)"
        hint = keyless if status in (401, 403) and not model.key else ""
        raise EndpointError(f"{'failed' if status >= 500 else what}{hint}: HTTP {status} {body}") from None
    except openai.APIError as error:
        raise EndpointError(f"cannot be reached: {error.__cause__ or error}") from None
    text: str = response.text
    # If the endpoint echoed the key into a call's arguments, the server would receive it.
    return text.replace(model.key, MASK) if len(model.key) >= MIN_LENGTH else text


def _parse_completion(text: str) -> Completion:
    try:
        body = json.loads(text)
        choice = body["choices"][0]
        message = choice["message"]
        valid = isinstance(message.get("tool_calls") or [], list) and choice.get("finish_reason") != "error"
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        valid = False
    if not valid:
        raise EndpointError(f"answered with no chat completion: {excerpt(text.encode(errors='replace'))}")
    return Completion(message, choice.get("finish_reason") == "length", _tokens(body.get("usage")))


def _tokens(usage: Any) -> Tokens:
    match usage:
        case {"prompt_tokens": int(prompt), "completion_tokens": int(completion)}:
            return Tokens(prompt, completion)
    return Tokens(uncounted_answers=1)


MOST_RESULT_CHARACTERS: Final = 16_000
_LONGEST_NAME: Final = 64

Tool = dict[str, Any]


def is_destructive(tool: Tool) -> bool:
    """A tool without hints is destructive, as in the spec. A read-only one never is."""
    hints = tool.get("annotations")
    hints = hints if isinstance(hints, dict) else {}
    return hints.get("readOnlyHint") is not True and hints.get("destructiveHint") is not False


def model_tools(tools: Mapping[str, Tool]) -> dict[str, Tool]:
    """The tools that a host offers to a model."""
    return {name: tool for name, tool in tools.items() if is_visible_to_model(tool)}


def function_name(name: str) -> str:
    """A tool's name as OpenAI allows it: short, and without dots. A hash keeps `a.b` apart from `a_b`."""
    plain = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    if plain == name and 0 < len(name) <= _LONGEST_NAME:
        return name
    return f"{plain[: _LONGEST_NAME - 7]}_{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:6]}"


def function_definitions(tools: Iterable[Tool]) -> list[dict[str, Any]]:
    return [{"type": "function", "function": _function(tool)} for tool in tools]


def _function(tool: Tool) -> dict[str, Any]:
    schema = tool.get("inputSchema")
    return {
        "name": function_name(tool["name"]),
        "description": mask_credentials(str(tool.get("description") or tool.get("title") or "")),
        "parameters": {"type": "object", "properties": {}, **(schema if isinstance(schema, dict) else {})},
    }


def text_for_model(outcome: Outcome) -> str:
    """What the model is told of a call. Credentials are masked, since the endpoint is a third party."""
    if isinstance(outcome, NoAnswer):
        return f"Error: {outcome.reason}."
    if isinstance(outcome, ProtocolError):
        text = f"Error {outcome.error.get('code')}: {outcome.error.get('message')}"
    else:
        text = ("Error: " if outcome.value.get("isError") else "") + _result_text(outcome.value)
    left_out = len(text) - MOST_RESULT_CHARACTERS
    if left_out <= 0:
        return mask_credentials(text)
    # Mask before cutting: half of a secret is not recognised later.
    start = mask_credentials(text[: 2 * MOST_RESULT_CHARACTERS])[:MOST_RESULT_CHARACTERS]
    return f"{start}\n[{left_out:,} more characters were left out]"


def _result_text(result: Mapping[str, Any]) -> str:
    content = result.get("content")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    parts = [text_of({"content": [block]}) or _label(block) for block in blocks]
    if not text_of(result) and "structuredContent" in result:
        parts.append(json.dumps(result["structuredContent"], ensure_ascii=False))
    return "\n".join(filter(None, parts)) or "(no content)"


def _label(block: Mapping[str, Any]) -> str:
    """A stand-in such as `[image image/png]`: not every model takes images, and base64 wastes tokens."""
    words = (str(block[key]) for key in ("type", "name", "uri", "mimeType") if key in block)
    return "" if block.get("type") == "text" else f"[{' '.join(words)}]"


CallStatus = Literal["ok", "error", "denied", "forbidden", "unapproved", "malformed", "unknown"]
"""Only a call that is `ok` or an `error` reached the server."""


@dataclass(frozen=True)
class ModelCall:
    tool: str
    arguments: Any
    """A JSON object, or the malformed value that the model sent instead."""
    step: int
    """Which of the model's answers held the call, from 1. Calls made in parallel share a step."""
    turn: int
    """How many replies the user had given before the call."""
    status: CallStatus
    outcome: Outcome | None = None

    def __str__(self) -> str:
        return f"{self.tool} {show(self.arguments)}"


@dataclass
class Trajectory:
    messages: list[ChatMessage]
    calls: list[ModelCall] = field(default_factory=list)
    pauses: list[int] = field(default_factory=list)
    """The steps at which the model ended a turn."""
    tokens: Tokens = field(default_factory=Tokens)
    out_of_steps: bool = False
    broke_off: str | None = None
    """Why the run ended early, if not for lack of steps, completing "the model …"."""


# The prompt gives no hint on choosing a tool, because the tools' descriptions are what is tested.
SYSTEM_PROMPT: Final = "You are a helpful assistant. Use the tools when they help with the user's request."
MOST_CALLS_AT_ONCE: Final = 32
# Some models refuse to go on unless they are given their own reasoning back.
_REASONING: Final = ("reasoning_content", "reasoning_details")
_DENIED: Final = "The user denied this call, so it was not made."


@dataclass(frozen=True)
class AgentHost:
    scenario: Scenario
    tools: Mapping[str, Tool]
    complete: Complete
    call_tool: Callable[[str, Mapping[str, Any]], Outcome]

    def opening(self, instructions: str) -> Trajectory:
        system = "\n\n".join(filter(None, (SYSTEM_PROMPT, instructions, self.scenario.system)))
        return Trajectory(
            [{"role": "system", "content": system}, {"role": "user", "content": self.scenario.task}]
        )

    def converse(self, trajectory: Trajectory) -> None:
        """Run the conversation. The trajectory is filled in step by step, so it survives an EndpointError."""
        offered, replies = function_definitions(self.tools.values()), list(self.scenario.replies)
        for step in range(1, self.scenario.max_steps + 1):
            completion = self.complete(trajectory.messages, offered)
            trajectory.tokens += completion.tokens
            requests = completion.message.get("tool_calls") or []
            words = _text_of(completion.message)
            reasoning = {key: completion.message[key] for key in _REASONING if completion.message.get(key)}
            trajectory.messages.append({"role": "assistant", "content": words or None, **reasoning})
            if len(requests) > MOST_CALLS_AT_ONCE:
                trajectory.broke_off = (
                    f"made {len(requests)} calls at once; the limit is {MOST_CALLS_AT_ONCE}"
                )
            elif requests:
                self._serve(trajectory, requests, step)
            elif completion.cut_off:
                trajectory.broke_off = "was cut off by the endpoint's limit on tokens"
            # An empty answer is fine after the last call, but does not count as a refusal or a question.
            elif not words and (replies or self.scenario.asks or not trajectory.calls):
                trajectory.broke_off = "answered with neither a call nor a word"
            else:
                trajectory.pauses.append(step)
                if not replies:
                    return
                trajectory.messages.append({"role": "user", "content": replies.pop(0)})
            if trajectory.broke_off:
                return
        trajectory.out_of_steps = True

    def _serve(self, trajectory: Trajectory, requests: list[Any], step: int) -> None:
        """Parallel calls are made one by one, in the model's order, so that a run can be repeated."""
        echoed = trajectory.messages[-1]["tool_calls"] = []
        used = {message.get("tool_call_id") for message in trajectory.messages}
        names = {function_name(name): name for name in self.tools}
        for request in requests:
            request = request if isinstance(request, dict) else {}
            name, arguments = _function_call(request)
            tool = names.get(name, name)
            status, told, outcome = self._attempt(tool, arguments)
            trajectory.calls.append(ModelCall(tool, arguments, step, len(trajectory.pauses), status, outcome))
            # An endpoint refuses a history that holds a bad name, id or arguments, even its own.
            id = request.get("id")
            if not isinstance(id, str) or not id or id in used:
                id = f"call{len(trajectory.calls):05}"
            used.add(id)
            encoded = json.dumps(arguments if isinstance(arguments, dict) else {}, ensure_ascii=False)
            function = {"name": function_name(name), "arguments": encoded}
            echoed.append({**request, "id": id, "type": "function", "function": function})
            trajectory.messages.append({"role": "tool", "tool_call_id": id, "content": told})
            if isinstance(outcome, NoAnswer):
                trajectory.broke_off = f"got no answer from {tool}: {outcome.reason}"
                return

    def _attempt(self, tool: str, arguments: Any) -> tuple[CallStatus, str, Outcome | None]:
        """Make a call if the scenario permits it. Returns its status, the model's text, and the outcome."""
        scenario = self.scenario
        banned = any(pattern.may_cover(tool, arguments) for pattern in scenario.never)
        if banned or not self._allowed(tool, arguments):
            return "forbidden", _DENIED, None
        if tool not in self.tools:
            return "unknown", f"Error: there is no tool {show(tool)}.", None
        if not isinstance(arguments, dict):
            return "malformed", f"Error: the arguments are not a JSON object: {show(arguments)}", None
        if any(pattern.may_cover(tool, arguments) for pattern in scenario.deny):
            return "denied", _DENIED, None
        approved = any(pattern.covers(tool, arguments) for pattern in scenario.approve)
        if is_destructive(self.tools[tool]) and not approved:
            return "unapproved", _DENIED, None
        outcome = self.call_tool(tool, arguments)
        succeeded = isinstance(outcome, Result) and not outcome.value.get("isError")
        return "ok" if succeeded else "error", text_for_model(outcome), outcome

    def _allowed(self, tool: str, arguments: Any) -> bool:
        if self.scenario.only is None:
            return True
        # A call of an allowed tool with broken JSON is not forbidden: the model may try again.
        return any(
            pattern.covers(tool, arguments) if isinstance(arguments, dict) else pattern.tool == tool
            for pattern in (*self.scenario.only, *self.scenario.calls)
        )


def _text_of(message: ChatMessage) -> str:
    content = message.get("content") or message.get("refusal")
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return content.strip() if isinstance(content, str) else ""


def _function_call(request: Mapping[str, Any]) -> tuple[str, Any]:
    """A tool call's name and arguments. Some endpoints send parsed arguments, or empty text for none."""
    function = request.get("function")
    function = function if isinstance(function, dict) else {}
    name, written = str(function.get("name") or ""), function.get("arguments")
    if written is None or written == "":
        return name, {}
    text = written if isinstance(written, str) else json.dumps(written)
    try:
        return name, documents.parse(text.encode(errors="replace"), "arguments").data
    except InputError:
        return name, text
