"""The model behind an OpenAI-compatible endpoint. Its answers are read as text that may be anything."""

import json
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent import futures
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import urlsplit

from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.secrets import MASK, MIN_LENGTH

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
