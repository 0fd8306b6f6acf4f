"""Content that every client takes, and that a model's API refuses once the host passes it on."""

import struct
from base64 import b64decode
from collections.abc import Iterator, Mapping
from typing import Any, Final

from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule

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


def telltale(block: Mapping[str, Any]) -> dict[str, Any] | None:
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
