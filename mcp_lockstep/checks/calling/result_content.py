"""What the specification asks of a result beyond its shape, which the wire checks hold it to."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, Final

from mcp_lockstep.cases.questions import QUESTION_KINDS, undeclared
from mcp_lockstep.checks.calling.model_input import refused_by_models
from mcp_lockstep.checks.calling.structured import check_structured
from mcp_lockstep.client.shapes import is_timestamp
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule

_MIME_TYPE: Final = re.compile(r"[\w!#$&^.+-]+/[\w!#$&^.+-]+\s*(;.*)?", re.ASCII)
_URI: Final = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:[^\x00-\x1f]*")


RESULT_TOO_LARGE: Final = Rule(
    "result-too-large",
    "error",
    "A result is larger than `limits.result_bytes`",
    group="calls",
    why="A result goes into the model's context whole. Hosts cut or refuse one that does not fit.",
    fix="Page or shorten the result, or return a resource link. Raise the limit in lockstep.yml if your "
    "clients can take more.",
    source=f"{SPEC}/server/tools#resource-links",
)


def check_result(
    result: Mapping[str, Any], most_bytes: int, declared: Mapping[str, Any] = {}
) -> Iterator[Finding]:
    """Check the result of a tool, prompt or resource, for a client that `declared` these capabilities."""
    size = len(json.dumps(result, ensure_ascii=False, separators=(",", ":")).encode(errors="replace"))
    if size > most_bytes:
        yield RESULT_TOO_LARGE.finding(f"the result has {size:,} bytes; the limit is {most_bytes:,}")
    if result.get("resultType") == "input_required":
        yield from _check_input_request(result, declared)
    for path, block in blocks_of(result):
        yield from list(_check_block(path, block)) or refused_by_models(path, block)


EMBEDDED_RESOURCE_UNDECLARED: Final = Rule(
    "embedded-resource-undeclared",
    "warning",
    "A tool returns an embedded resource, but the server does not declare the resources capability",
    group="calls",
    why="A host cannot read the resource again by its URI.",
    fix="Serve resources, or return the content as a text or image block.",
    source=f"{SPEC}/server/tools#embedded-resources",
)


def check_tool_result(
    tool: Mapping[str, Any], result: Mapping[str, Any], revision: str, capabilities: Mapping[str, Any]
) -> Iterator[Finding]:
    if result.get("resultType", "complete") != "complete":
        return
    if "resources" not in capabilities and any(
        block.get("type") == "resource" for _, block in blocks_of(result)
    ):
        yield EMBEDDED_RESOURCE_UNDECLARED.finding("embeds a resource, but the server declares none")
    yield from check_structured(tool, result, revision)


INPUT_REQUEST_UNANSWERABLE: Final = Rule(
    "input-request-unanswerable",
    "error",
    "A result asks for more input in a way that the client cannot answer",
    group="calls",
    why="A server must ask only for what the client's capabilities allow, and must say what it needs. The "
    "gate declares no capability, like many hosts, and in those the call can never finish.",
    fix="Read the request's clientCapabilities first, and refuse with -32021 if one is missing. Put "
    "inputRequests or requestState in every input_required result.",
    source=f"{SPEC}/basic/patterns/mrtr",
)


def _check_input_request(result: Mapping[str, Any], declared: Mapping[str, Any]) -> Iterator[Finding]:
    requests = result.get("inputRequests")
    if requests and isinstance(requests, dict):
        asked = [
            (str(request.get("method")), request.get("params"))
            for request in requests.values()
            if isinstance(request, dict)
        ]
        methods = {
            method
            for method, params in asked
            if method not in QUESTION_KINDS
            or undeclared(method, params if isinstance(params, dict) else {}, declared)
        }
        if methods or not asked:
            message = f"asks for {', '.join(sorted(methods))}, which the client's capabilities do not allow"
            yield INPUT_REQUEST_UNANSWERABLE.finding(message)
    elif "inputRequests" not in result and "requestState" not in result:
        yield INPUT_REQUEST_UNANSWERABLE.finding("asks for input without inputRequests or requestState")


CONTENT_UNREADABLE: Final = Rule(
    "content-unreadable",
    "error",
    "A result holds broken base64, a malformed MIME type, or a URI that is not one",
    group="calls",
    why="The specification requires each of them to be valid, and clients fail on decoding the result.",
    fix="Send plain base64 with no `data:` prefix, a MIME type such as image/png, and URIs with a scheme.",
    source=f"{SPEC}/server/prompts#image-content",
)
TIMESTAMP_MALFORMED: Final = Rule(
    "timestamp-malformed",
    "error",
    "The lastModified annotation of a result is not a time with seconds and an offset",
    group="calls",
    why="The TypeScript client refuses the whole result for any other form, even one that ISO 8601 allows.",
    fix="Write it like 2026-01-12T15:00:58Z.",
    source=f"{SPEC}/server/resources#annotations",
)


def _check_block(path: str, block: Mapping[str, Any]) -> Iterator[Finding]:
    for field, sound, wanted in (
        ("data", _is_base64, "base64"),
        ("blob", _is_base64, "base64"),
        ("mimeType", _MIME_TYPE.fullmatch, "a MIME type"),
        ("uri", _URI.fullmatch, "a URI"),
    ):
        belongs = field != "data" or block.get("type") in ("image", "audio")
        if belongs and isinstance(value := block.get(field), str) and not sound(value):
            yield CONTENT_UNREADABLE.finding(f"{path}.{field} is not {wanted}", path=f"{path}.{field}")
    notes = block.get("annotations")
    time = notes.get("lastModified") if isinstance(notes, dict) else None
    if isinstance(time, str) and not is_timestamp(time):
        place = f"{path}.annotations.lastModified"
        yield TIMESTAMP_MALFORMED.finding(f"{place} is not a time like 2026-01-12T15:00:58Z", path=place)


def blocks_of(result: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Each piece of content, with a path that leaves out its index: the same fault in all is one fault."""
    for field in ("content", "contents", "messages"):
        items = result.get(field)
        for block in items if isinstance(items, list) else ():
            path = f"{field}[]"
            if field == "messages" and isinstance(block, dict):
                path, block = f"{path}.content", block.get("content")
            if isinstance(block, dict):
                yield path, block
                if isinstance(block.get("resource"), dict):
                    yield f"{path}.resource", block["resource"]


def _is_base64(text: str) -> bool:
    """Whether JavaScript's `atob` takes the text: it skips line breaks, and padding is whole or absent."""
    bare = re.sub(r"[ \t\n\f\r]+", "", text)
    if len(bare) % 4 == 0:
        bare = bare.removesuffix("=").removesuffix("=")
    return len(bare) % 4 != 1 and bool(re.fullmatch(r"[A-Za-z0-9+/]*", bare))
