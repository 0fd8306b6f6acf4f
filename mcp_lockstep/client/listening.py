"""Asking a server for the notifications that it sends only on request, in either era."""

from typing import Any

from mcp_lockstep.cases.observations import ACKNOWLEDGED
from mcp_lockstep.client.client import Client
from mcp_lockstep.client.log_level import ask_for_logs
from mcp_lockstep.client.reply import Reply


def settle_in(client: Client) -> None:
    """Do what the client's profile asks for between the opening and the first call."""
    if client.persona.listens or client.persona.capabilities:
        client.open_stream()
    if client.persona.listens:
        _ask_for_notifications(client)
    if "roots" in client.persona.capabilities and client.era == "legacy":
        for _ in range(2):  # Many servers ask for roots at once. The second ping lets them take effect.
            client.request("ping")


def _ask_for_notifications(client: Client) -> None:
    """Ask for log messages of every level and for list changes. The wire checks report a refusal."""
    client.meta |= ask_for_logs(client)
    changing = {
        f"{name}ListChanged": True
        for name in ("tools", "prompts", "resources")
        if isinstance(settings := client.capabilities.get(name), dict) and settings.get("listChanged")
    }
    if changing and client.era == "modern":
        _listen(client, changing, client.timeout)


def subscribe(client: Client, uri: str, seconds: float) -> Reply:
    """Subscribe to one resource's updates. A modern server's acknowledgement counts as the result."""
    if client.era == "legacy":
        return client.request("resources/subscribe", {"uri": uri}, timeout=seconds)
    reply = _listen(client, {"resourceSubscriptions": [uri]}, seconds)
    granted = (reply.result or {}).get("resourceSubscriptions")
    if reply.result is None or (isinstance(granted, list) and uri in granted):
        return reply
    return Reply(error={"message": "the server's acknowledgement leaves this resource out"})


def _listen(client: Client, wanted: dict[str, Any], seconds: float) -> Reply:
    """Open a modern subscription. The reply's result is the part of `wanted` that the server granted."""
    request = client.send(client.message("subscriptions/listen", {"notifications": wanted}))
    client.until(lambda: request.acknowledged or request.reply is not None, seconds)
    if not request.acknowledged:
        return request.reply or client.closed or Reply(silence="did not acknowledge the subscription")
    last = next(
        notification
        for notification in reversed(client.notifications)
        if notification["method"] == ACKNOWLEDGED
    )
    return Reply(result=last["params"].get("notifications", {}))
