"""Opening a connection: detecting the era, declaring capabilities, asking for notifications."""

import time
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.cases.case import ACKNOWLEDGED
from mcp_lockstep.client.client import Client
from mcp_lockstep.client.reply import Reply
from mcp_lockstep.client.shapes import META
from mcp_lockstep.eras import Era

OTHER_ERA: Final[dict[Era, Era]] = {"legacy": "modern", "modern": "legacy"}
_POLL_SECONDS: Final = 0.05


@dataclass
class StartupTime:
    """How long a server took to start. The attempts in both eras share it, and the first to know sets it."""

    seconds: float | None = None


@dataclass(frozen=True)
class Refusal:
    cause: str
    """Completes "the server …"."""
    reply: Reply
    alive: bool
    """The server answered something."""


class AddressedInBothEras(Exception):
    """The server was only slow, and has now been addressed in both eras. Start a fresh process."""


def open_era(client: Client, startup: StartupTime, *, required: bool) -> Refusal | None:
    """Send the era's opening. None means that the client is ready for use."""
    began = time.monotonic()
    opening = client.send(client.opening())

    # Many legacy servers ignore server/discover, while a server that is silent on initialize is mostly slow.
    least = client.timeout / 2 if client.era == "legacy" else 0

    def answered() -> bool:
        return opening.reply is not None

    def elapsed() -> float:
        return time.monotonic() - began

    while not client.until(answered, _POLL_SECONDS) and not client.closed and elapsed() < client.timeout:
        if startup.seconds is None or elapsed() < max(2 * startup.seconds + 0.5, least):
            continue
        # The other era's attempt was answered long ago. If that opening works here, ours was ignored.
        barrier = client.send(client.opening(OTHER_ERA[client.era]))
        left = client.timeout - elapsed()
        patience = left if required else min(left, 4 * startup.seconds + 2)
        client.until(lambda: answered() or barrier.reply is not None, patience)  # noqa: B023
        if client.until(answered, _POLL_SECONDS):
            raise AddressedInBothEras
        if barrier.reply and barrier.reply.result is not None:
            return Refusal("stayed silent", Reply(silence="stayed silent"), alive=True)
        if barrier.reply and client.until(answered, patience):
            raise AddressedInBothEras
        break
    reply = opening.reply or client.closed or Reply(silence=f"gave no answer within {elapsed():.0f} s")
    if cause := client.accept(reply):
        # A bare 400 is how a legacy server on HTTP refuses a modern request.
        alive = (reply.silence is None and not reply.denied) or (
            reply.status == 400 and client.era == "modern"
        )
        return Refusal(cause, reply, alive)
    startup.seconds = startup.seconds or elapsed()
    return None


_CORE: Final[dict[str, Any]] = {"roots": {}, "sampling": {}, "elicitation": {"form": {}, "url": {}}}
_EXTENSIONS: Final[dict[str, Any]] = {
    "io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]},
    "io.modelcontextprotocol/tasks": {},
}


def all_client_capabilities(server_capabilities: Any) -> dict[str, Any]:
    """Every client capability for which a server may show further tools."""
    return {**_CORE, "extensions": _extensions(server_capabilities)}


def single_client_capabilities(server_capabilities: Any) -> dict[str, dict[str, Any]]:
    """Each of those capabilities as a declaration of its own, by name."""
    extensions = _extensions(server_capabilities).items()
    return {name: {name: settings} for name, settings in _CORE.items()} | {
        name: {"extensions": {name: settings}} for name, settings in extensions
    }


def _extensions(server_capabilities: Any) -> dict[str, Any]:
    """The official extensions, and those that the server declares."""
    match server_capabilities:
        case {"extensions": dict(own)}:
            return _EXTENSIONS | {name: {} for name in own if name not in _EXTENSIONS}
    return _EXTENSIONS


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


def prepare_client(client: Client) -> None:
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
