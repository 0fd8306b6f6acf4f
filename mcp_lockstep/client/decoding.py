"""Parsing a line into its messages, noting what a strict client would refuse.

A message is rescued wherever it can be, so that one fault does not also cost a timeout.
"""

import json
from collections.abc import Callable
from typing import Any, Final

from mcp_lockstep.documents import MAX_DEPTH
from mcp_lockstep.rules import SPEC, Rule

Complain = Callable[[Rule, str], None]

_BATCHING_REVISION: Final = "2025-03-26"
_MEMBERS: Final = frozenset({"jsonrpc", "id", "method", "params", "result", "error"})
_MOST_RESCUE_ATTEMPTS: Final = 20


STDOUT_NOISE: Final = Rule(
    "stdout-noise",
    "error",
    "Something other than a message is on stdout",
    group="messages",
    why="Clients parse each line of stdout as one message. A banner or a log line makes some of them report "
    "errors or disconnect, and it destroys any message that shares its line.",
    fix="Send logs and prints, a dependency's too, to stderr. Write each message on one line of its own.",
    source=f"{SPEC}/basic/transports/stdio",
)
CRLF_LINE_ENDING: Final = Rule(
    "crlf-line-ending",
    "warning",
    "Lines end in CRLF",
    group="messages",
    why="Messages are delimited by a newline. Most clients skip a carriage return before it; a strict one "
    "takes it for trailing data and disconnects.",
    fix="Write to stdout in binary mode, or turn off newline translation.",
    source=f"{SPEC}/basic/transports/stdio",
)
INVALID_UTF8: Final = Rule(
    "invalid-utf8",
    "error",
    "A message is not UTF-8",
    group="messages",
    why="Clients decode messages as UTF-8. Anything else loses characters or ends the connection.",
    fix="Set the encoding of the output to UTF-8 rather than leaving it to the locale.",
    source=f"{SPEC}/basic/transports",
)
INVALID_JSONRPC: Final = Rule(
    "invalid-jsonrpc",
    "error",
    "A message is not strict JSON-RPC 2.0",
    group="messages",
    why="SDK clients drop a message whose envelope they cannot validate, so its request times out.",
    fix='Send "jsonrpc": "2.0", exactly one of an object result and an error with an integer code and a '
    "message, and no other members. Keep NaN and Infinity out of JSON.",
    source=f"{SPEC}/basic#messages",
)


def decode(line: bytes, revision: str, complain: Complain) -> list[dict[str, Any]]:
    try:
        text = line.decode()
    except UnicodeDecodeError as error:
        complain(INVALID_UTF8, f"byte 0x{line[error.start]:02x} of a message is not UTF-8")
        text = line.decode(errors="replace")

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            lenient.append("an object has the same key twice")
        return mapping

    def constant(name: str) -> None:
        lenient.append(f"{name} is not JSON")

    lenient: list[str] = []
    decoder = json.JSONDecoder(object_pairs_hook=unique, parse_constant=constant)
    values = _messages_in(text, decoder, revision, complain)
    if values and text.endswith("\r"):
        complain(CRLF_LINE_ENDING, "lines end in CRLF")
    for message in values:
        if _prune(message):
            lenient.append(f"a message is nested deeper than the limit of {MAX_DEPTH} levels")
        if fault := next(iter(lenient), None) or _envelope_fault(message):
            complain(INVALID_JSONRPC, fault)
    return values


def _messages_in(
    text: str, decoder: json.JSONDecoder, revision: str, complain: Complain
) -> list[dict[str, Any]]:
    try:
        value = decoder.decode(text)
    except (ValueError, RecursionError):
        values = _rescue(text, decoder)
        mixed = "a message shares its line with other output"
        complain(STDOUT_NOISE, mixed if values else "the server wrote a line that is not a message")
        return values
    if isinstance(value, list) and value and all(map(_is_message, value)):
        if revision != _BATCHING_REVISION:
            complain(INVALID_JSONRPC, f"only revision {_BATCHING_REVISION} has batches")
        return value
    if _is_message(value):
        return [value]
    complain(STDOUT_NOISE, "the server wrote JSON that is not a message")
    return []


def is_id(value: Any) -> bool:
    return isinstance(value, str | int) and not isinstance(value, bool)


def _is_message(value: Any) -> bool:
    """A JSON log line may well have a `method`, an `error` or an `id`, but seldom two of them alone."""
    if not isinstance(value, dict):
        return False
    return "jsonrpc" in value or (len(value) > 1 and value.keys() <= _MEMBERS)


def _rescue(text: str, decoder: json.JSONDecoder) -> list[dict[str, Any]]:
    """The responses in a line that also holds other text."""
    found, position = [], 0
    for _ in range(_MOST_RESCUE_ATTEMPTS):
        if (position := text.find("{", position)) < 0:
            break
        try:
            value, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError):
            position += 1
        else:
            # A request among other text is a server logging its input.
            if _is_message(value) and "method" not in value:
                found.append(value)
    return found


def _prune(message: dict[str, Any]) -> bool:
    """Empty the parts of a message that are too deep for recursive code. Returns whether there were any."""
    level: list[Any] = [message]
    for _ in range(MAX_DEPTH):
        children = (parent.values() if isinstance(parent, dict) else parent for parent in level)
        level = [child for group in children for child in group if isinstance(child, dict | list)]
        if not level:
            return False
    for container in level:
        container.clear()
    return True


def _envelope_fault(message: dict[str, Any]) -> str | None:
    if message.get("jsonrpc") != "2.0":
        return 'a message lacks "jsonrpc": "2.0"'
    if "method" in message:
        members = {"jsonrpc", "id", "method", "params"}
        if not isinstance(message["method"], str):
            return "a method is not a string"
        if not isinstance(message.get("params", {}), dict):
            return "params is not an object"
        if "id" in message and not is_id(message["id"]):
            return "a request's id is neither a string nor an integer; a notification has none"
    else:
        members = {"jsonrpc", "id", "result", "error"}
        error = message.get("error")
        if ("result" in message) == ("error" in message):
            return "a response must have exactly one of result and error"
        if not isinstance(message.get("result", {}), dict):
            return "a result is not an object"
        if "error" in message and not (
            isinstance(error, dict) and type(error.get("code")) is int and type(error.get("message")) is str
        ):
            return "an error needs an integer code and a string message"
    return "a message has a member that JSON-RPC does not define" if message.keys() - members else None
