"""What the specification and the APIs of models ask of a result's content, beyond its shape."""

import re
import struct
from base64 import b64decode
from collections.abc import Iterator, Mapping
from typing import Any, Final

from mcp_lockstep.cases.case import QUESTION_KINDS, undeclared
from mcp_lockstep.client.shapes import is_timestamp
from mcp_lockstep.config import Limits
from mcp_lockstep.contract.model import is_visible_to_model
from mcp_lockstep.contract.tokens import compact_json, estimate_tokens
from mcp_lockstep.documents.walk import member
from mcp_lockstep.driver.structured import check_structured
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule

_MOST_PIXELS: Final = 8000
# Each type's signature, and where in the file it stands.
_SIGNATURES: Final = {
    "image/png": (b"\x89PNG\r\n\x1a\n", 0),
    "image/jpeg": (b"\xff\xd8\xff", 0),
    "image/gif": (b"GIF8", 0),
    "image/webp": (b"WEBP", 8),
}
_JPEG_FRAMES: Final = (0xC0, 0xC1, 0xC2)


HOST_IMAGE_REFUSED: Final = Rule(
    "host-image-refused",
    "warning",
    "An image is empty, mislabelled, over 8,000 pixels long, or not PNG, JPEG, GIF or WebP",
    group="calls",
    why="The Claude API refuses the request. The image stays in the conversation, so every later request "
    "fails too.",
    fix="Convert it to PNG or JPEG, scale it down, and take the MIME type from the bytes. Send SVG as text.",
    source="https://github.com/anthropics/claude-code/issues/28279",
    clients=("Claude",),
)
HOST_TEXT_EMPTY: Final = Rule(
    "host-text-empty",
    "warning",
    "A text block of a tool or a prompt is empty",
    group="calls",
    why="Model APIs refuse an empty text block, so under a host that passes it on the request fails.",
    fix='Say it in words, such as "No matches.", or leave the block out.',
    source="https://github.com/HKUDS/nanobot/pull/949",
    clients=("Claude",),
)


def refused_by_models(path: str, block: Mapping[str, Any]) -> Iterator[Finding]:
    data, declared = block.get("data"), block.get("mimeType")
    if block.get("type") == "text" and block.get("text") == "":
        yield HOST_TEXT_EMPTY.finding(f"{path}.text is empty, which Claude refuses", path=f"{path}.text")
    elif block.get("type") == "image" and isinstance(data, str) and isinstance(declared, str):
        try:
            fault = _image_fault(b64decode(data + "=="), declared)
        except ValueError:  # Broken base64 has a rule of its own.
            return
        if fault:
            yield HOST_IMAGE_REFUSED.finding(f"the image in {path} {fault}, which Claude refuses", path=path)


def fault_matcher(block: Mapping[str, Any]) -> dict[str, Any] | None:
    """A matcher for a refused block and any other with the same fault, if a matcher can tell."""
    if block["type"] == "text":
        return {"text": ""}
    kind, data = block["mimeType"], block["data"]
    if kind not in _SIGNATURES or not data:
        return {"mimeType": kind} if data else {"data": ""}
    if kind == "image/jpeg" and data.startswith("/9j/"):  # Its size stands at no fixed place.
        return None
    # The signature; if that is right, also the size.
    start = data[: 32 if _real_type(b64decode(data + "==")) == kind else 4]
    return {"mimeType": kind, "data": {"regex": f"^{start.replace('+', '[+]')}"}}


def _real_type(image: bytes) -> str | None:
    return next((kind for kind, (mark, at) in _SIGNATURES.items() if image.startswith(mark, at)), None)


def _image_fault(image: bytes, declared: str) -> str | None:
    real = _real_type(image)
    if not image:
        return "is empty"
    if declared not in _SIGNATURES:
        return f"has the type {declared}"
    if real != declared:
        return f"is labelled {declared} but holds {real or 'something else'}"
    try:
        longest = max(_size(image, real))
    except struct.error:
        return "is cut short"
    return f"is {longest:,} pixels long" if longest > _MOST_PIXELS else None


def _size(image: bytes, kind: str) -> tuple[int, ...]:
    """The image's width and height in pixels, in either order. A WebP image is not measured."""
    if kind == "image/png":
        return struct.unpack_from(">II", image, 16)
    if kind == "image/gif":
        return struct.unpack_from("<HH", image, 6)
    at = 2
    while kind == "image/jpeg" and image[at : at + 1] == b"\xff":
        marker, length = struct.unpack_from(">BH", image, at + 1)
        if marker in _JPEG_FRAMES:
            return struct.unpack_from(">HH", image, at + 5)
        at += 1 if marker == 0xFF else 2 + length
    return (0, 0)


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
    result: Mapping[str, Any],
    limits: Limits,
    declared: Mapping[str, Any] = {},
    tool: Mapping[str, Any] | None = None,
) -> Iterator[Finding]:
    """Check the result of a tool, prompt or resource, for a client that `declared` these capabilities."""
    size = len(compact_json(result).encode(errors="replace"))
    if size > limits.result_bytes:
        yield RESULT_TOO_LARGE.finding(f"the result has {size:,} bytes; the limit is {limits.result_bytes:,}")
    elif size > limits.result_tokens and tool and is_visible_to_model(tool):
        yield from _check_tokens(tool, result, limits.result_tokens)
    if result.get("resultType") == "input_required":
        yield from _check_input_request(result, declared)
    for path, block in blocks_of(result):
        yield from list(_check_block(path, block)) or refused_by_models(path, block)


HOST_RESULT_TOKENS: Final = Rule(
    "host-result-tokens",
    "warning",
    "The text of a tool's result has more tokens than `limits.result_tokens`",
    group="calls",
    why="Above 25,000 tokens Claude Code keeps a result from the model, and at best names a file with it.",
    fix="Page, filter or shorten the result. A tool that needs more can allow itself up to 500,000 "
    'characters with `_meta["anthropic/maxResultSizeChars"]` in its definition.',
    source="https://code.claude.com/docs/en/mcp",
    clients=("Claude Code",),
)
_OWN_LIMIT: Final = "anthropic/maxResultSizeChars"
_HIGHEST_OWN_LIMIT: Final = 500_000


def _check_tokens(tool: Mapping[str, Any], result: Mapping[str, Any], limit: int) -> Iterator[Finding]:
    """A host shows the model either the text or the structured content, so the two are not added up."""
    text = "\n".join(block["text"] for _, block in blocks_of(result) if isinstance(block.get("text"), str))
    own = member(tool, "_meta").get(_OWN_LIMIT)
    allowed = min(own, _HIGHEST_OWN_LIMIT) if isinstance(own, int | float) else 0
    forms = (text, compact_json(result.get("structuredContent")))
    tokens = max((estimate_tokens(form) for form in forms if len(form) > allowed), default=0)
    if tokens > limit:
        beyond = f", and its {_OWN_LIMIT} does not cover it" if allowed else ""
        yield HOST_RESULT_TOKENS.finding(
            f"the result has about {tokens:,} tokens; the limit is {limit:,}{beyond}"
        )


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
