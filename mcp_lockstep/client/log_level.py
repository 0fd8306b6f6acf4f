"""Asking a server for its log messages, which many send only once a level is set."""

from typing import Any, Final

from mcp_lockstep.client.client import Client
from mcp_lockstep.client.shapes import META

_SET_LEVEL_SECONDS: Final = 5


def ask_for_logs(client: Client) -> dict[str, Any]:
    """Set the lowest level on a legacy connection. Returns the `_meta` that does so for a modern request."""
    if client.era == "modern":  # SDKs log without declaring the capability.
        return {f"{META}logLevel": "debug"}
    if "logging" in client.capabilities:  # The wire checks judge the answer.
        client.request(
            "logging/setLevel", {"level": "debug"}, timeout=min(client.timeout, _SET_LEVEL_SECONDS)
        )
    return {}
