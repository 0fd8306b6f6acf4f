"""Showing the answer to one call."""

import json
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from mcp_lockstep.reports.sanitizing import sanitize
from mcp_lockstep.secrets import mask_json


def print_result(result: Mapping[str, Any], format: str) -> None:
    """Stdout gets the answer alone, so that it can be piped."""
    if format == "json":
        print(json.dumps(mask_json(dict(result)), indent=2))
        return
    if result.get("isError"):
        print_note("The tool answered with an error:")
    print(sanitize("\n".join(_parts(result)).removesuffix("\n")) or "(no content)")


def print_protocol_error(error: Mapping[str, Any], format: str) -> None:
    if format == "json":
        print_result({"error": dict(error)}, format)
        return
    print(sanitize(f"protocol error {error.get('code')}: {error.get('message')}"))
    if error.get("data"):
        print(sanitize(_laid_out(error["data"])))


def print_note(sentence: str) -> None:
    sys.stdout.flush()
    print(sanitize(sentence), file=sys.stderr)


def _parts(result: Mapping[str, Any]) -> Iterator[str]:
    blocks = result.get("content")
    parts = [_block(block) for block in blocks] if isinstance(blocks, list) else []
    yield from parts
    structured = result.get("structuredContent")
    # SDKs repeat the text there, as JSON or as the only field.
    only = next(iter(structured.values())) if isinstance(structured, dict) and len(structured) == 1 else None
    if structured is not None and not any(_laid_out(value) in parts for value in (structured, only)):
        yield "\n" * bool(parts) + f"structuredContent: {_laid_out(structured)}"


def _block(block: Any) -> str:
    if not isinstance(block, dict):
        return _laid_out(block)
    inner = block["resource"] if isinstance(block.get("resource"), dict) else block
    if block.get("type") == "text":
        return _laid_out(block.get("text"))
    data = inner.get("data", inner.get("blob"))
    size = f"{len(data.rstrip('=')) * 3 // 4:,} bytes" if isinstance(data, str) else None
    about = ", ".join(str(fact) for fact in (inner.get("uri"), inner.get("mimeType"), size) if fact)
    return f"[{block.get('type')}: {about}]" + (f"\n{inner['text']}" if "text" in inner else "")


def _laid_out(value: Any) -> str:
    """A value as indented JSON. A text stays as it is, unless it holds a JSON object or array."""
    if isinstance(value, str):
        try:
            parsed = json.loads(value)
        except (ValueError, RecursionError):
            return value
        return _laid_out(parsed) if isinstance(parsed, dict | list) else value
    return json.dumps(value, ensure_ascii=False, indent=2)
