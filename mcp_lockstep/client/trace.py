"""Tracing the messages between the client and a server."""

import logging
import sys
from typing import Final, Literal

from mcp_lockstep.reports.inert import inert

_LOG: Final = logging.Logger("trace")


def set_tracing(wanted: bool) -> None:
    """Turn `--trace` on or off. It prints each message on stderr: `>` to a server, `<` from it."""
    _LOG.handlers[:] = [logging.StreamHandler(sys.stderr)] if wanted else []


def tracing() -> bool:
    return bool(_LOG.handlers)


def trace(connection: str, direction: Literal[">", "<"], message: bytes) -> None:
    if tracing() and message.strip():
        text = " ".join(inert(message.decode(errors="backslashreplace")).split("\n"))
        _LOG.warning("[%s] %s %s", connection, direction, text)
