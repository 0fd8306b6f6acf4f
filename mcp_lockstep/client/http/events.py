"""Server-sent events, read as the HTML standard says."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Final

from mcp_lockstep.client.transport import MAX_MESSAGE_BYTES, Oversized
from mcp_lockstep.launch.child import CHUNK_BYTES

_LINE_END: Final = re.compile(rb"\r\n|\r|\n")
_BOM: Final = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class Event:
    data: bytes = b""
    type: bytes = b"message"
    id: bytes | None = None
    retry_ms: int | None = None

    @property
    def is_message(self) -> bool:
        """Clients ignore all other events, such as the empty one that only carries an id."""
        return self.type == b"message" and bool(self.data.strip())


def events(chunks: Iterable[bytes]) -> Iterator[Event]:
    """Parse server-sent events as the HTML standard says, dropping an unfinished one. Raises Oversized."""
    fields: dict[bytes, bytes] = {}
    data = bytearray()
    for number, line in enumerate(_lines(chunks)):
        name, _, value = (line if number else line.removeprefix(_BOM)).partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            data += value + b"\n"
            _limit(data)
        elif name in (b"event", b"id", b"retry"):
            fields[name] = value
        elif not line and (fields or data):
            retry = fields.get(b"retry", b"")
            retry_ms = int(retry) if retry.isdigit() and len(retry) < 10 else None
            yield Event(bytes(data[:-1]), fields.get(b"event") or b"message", fields.get(b"id"), retry_ms)
            fields, data = {}, bytearray()


def whole(chunks: Iterable[bytes]) -> bytes:
    """Read a body that is not a stream. Raises Oversized."""
    body = bytearray()
    for chunk in chunks:
        body += chunk
        _limit(body)
    return bytes(body)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unfinished = bytearray()
    after_cr = False
    for chunk in chunks:
        *ended, rest = _LINE_END.split(chunk.removeprefix(b"\n") if after_cr else chunk)
        after_cr = chunk.endswith(b"\r")
        for piece in ended:
            yield bytes(unfinished + piece)
            unfinished.clear()
        unfinished += rest
        _limit(unfinished)


def _limit(data: bytearray) -> None:
    if len(data) > MAX_MESSAGE_BYTES:
        raise Oversized(bytes(data[:CHUNK_BYTES]))
