"""The headers of a POST, most of which mirror its body in the modern era."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, Final

from mcp_lockstep.client.shapes import META
from mcp_lockstep.client.transport import Message
from mcp_lockstep.launch.endpoint import TOKEN

JSON: Final = "application/json"
STREAM: Final = "text/event-stream"
POST: Final = {"Content-Type": JSON, "Accept": f"{JSON}, {STREAM}"}
REVISION: Final = "MCP-Protocol-Version"
SESSION: Final = "Mcp-Session-Id"
METHOD: Final = "Mcp-Method"
NAME: Final = "Mcp-Name"

_NAMED_BY: Final = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
}

Mirrors = Mapping[str, tuple[str, ...]]
"""The headers that a tool asks for, each with the path of its argument."""


def modern_headers(message: Message, revision: str, tools: Mapping[str, Mirrors]) -> dict[str, str]:
    params, method = message.get("params", {}), message["method"]
    headers = {REVISION: params.get("_meta", {}).get(f"{META}protocolVersion", revision), METHOD: method}
    name = params.get(_NAMED_BY.get(method))
    if not isinstance(name, str):
        return headers
    headers[NAME] = encoded(name)
    for header, path in tools.get(name, {}).items() if method == "tools/call" else ():
        value = params.get("arguments")
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, bool):
            headers[header] = str(value).lower()
        elif isinstance(value, str | int | float):
            headers[header] = encoded(str(value).removesuffix(".0" if isinstance(value, float) else ""))
    return headers


def mirrors(tool: Mapping[str, Any]) -> Mirrors:
    """The headers that a tool asks for. An invalid `x-mcp-header` is skipped here, and reported by lint."""
    return dict(_annotated(tool.get("inputSchema"), ()))


def _annotated(schema: Any, path: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    if not isinstance(schema, dict):
        return
    if path and isinstance(name := schema.get("x-mcp-header"), str) and TOKEN.fullmatch(name):
        yield f"Mcp-Param-{name}", path
    if isinstance(properties := schema.get("properties"), dict):
        for key, subschema in properties.items():
            yield from _annotated(subschema, (*path, key))


def encoded(text: str) -> str:
    """A header's value: the text itself if a header can carry it unchanged, or else its Base64 form."""
    plain = re.fullmatch(r"[\x20-\x7e]+", text) and text == text.strip()
    return text if plain and not (text.startswith("=?base64?") and text.endswith("?=")) else in_base64(text)


def in_base64(text: str) -> str:
    return f"=?base64?{base64.b64encode(text.encode(errors='surrogatepass')).decode()}?="
