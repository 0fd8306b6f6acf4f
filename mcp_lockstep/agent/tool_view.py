"""A server's tools and results as a host shows them to a model."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any, Final

from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, text_of
from mcp_lockstep.client.lists import is_visible_to_model
from mcp_lockstep.secrets import mask_credentials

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
