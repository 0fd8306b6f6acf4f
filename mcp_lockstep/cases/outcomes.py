"""How a request can end, and whether that is the end a step expects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mcp_lockstep.cases.matchers import differences, show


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
