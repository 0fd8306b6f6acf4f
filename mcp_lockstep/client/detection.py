"""Finding out whether a server speaks an era, without sitting out the timeout on one that stays silent."""

import time
from dataclasses import dataclass
from typing import Final

from mcp_lockstep.client.client import Client
from mcp_lockstep.client.reply import Reply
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
