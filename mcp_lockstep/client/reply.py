"""What came of a request."""

from dataclasses import dataclass
from typing import Any

from mcp_lockstep.client.transport import Head
from mcp_lockstep.excerpts import excerpt

METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
RESOURCE_NOT_FOUND = -32002
HEADER_MISMATCH = -32020
MISSING_CAPABILITY = -32021
UNSUPPORTED_REVISION = -32022


@dataclass(frozen=True)
class Reply:
    """What came of a request. Exactly one of `result`, `error` and `silence` is set."""

    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None
    silence: str | None = None
    """Why there is no answer, completing "the server …": "exited with code 1"."""
    closed: bool = False
    """The silence is final, rather than a timeout."""
    explained: bool = False
    """The silence has its cause among the connection's findings, such as a flood."""
    line: bytes = b""
    """The response as it arrived."""
    head: Head | None = None
    """The HTTP status and headers. A status with no JSON-RPC response counts as a silence."""

    @property
    def status(self) -> int:
        """The HTTP status, or 0."""
        return self.head.status if self.head else 0

    @property
    def denied(self) -> bool:
        return self.head is not None and self.head.denied

    @property
    def code(self) -> Any:
        return None if self.error is None else self.error.get("code")

    @property
    def evidence(self) -> str | None:
        return excerpt(self.line) if self.line else None

    def describe(self) -> str:
        """What happened, completing "the server …"."""
        if self.error is not None:
            error = f"error {excerpt(self.code, 20)} {excerpt(self.error.get('message'), 120)}"
            return f"answered with {f'{self.head} and ' if self.status >= 300 else ''}{error}"
        if self.result is not None:
            return f"answered with {'a tool error' if self.result.get('isError') is True else 'a result'}"
        return str(self.silence)
