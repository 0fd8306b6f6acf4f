"""A call on its way, followed to its end through any questions and any task."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Final

from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, Result
from mcp_lockstep.cases.rounds import Rounds
from mcp_lockstep.client.client import Client
from mcp_lockstep.client.ledger import Request
from mcp_lockstep.client.reply import Reply

# Time to read an answer that arrived while another call was awaited.
_LAST_LOOK_SECONDS: Final = 0.05


@dataclass(frozen=True)
class Call:
    client: Client
    request: Request
    identity: str | None
    sent: float

    def wait(
        self, seconds: float, *, follow: bool = True, give_up: Callable[[], object] = lambda: False
    ) -> Reply:
        """The final reply, within `seconds` of the sending. Without `follow`, the first reply is final."""
        client, persona = self.client, self.client.persona
        reply = self._reply_to(self.request, seconds, give_up)
        if not follow:
            return reply
        rounds = Rounds(self.request.method, self.request.params, persona.capabilities, persona.answer)
        while further := rounds.after(outcome_of(reply)):
            client.until(lambda: False, further.delay)
            if self._left(seconds) < 0:
                return _timed_out(seconds)
            reply = self._reply_to(
                client.send(client.message(further.method, further.params)), seconds, give_up
            )
        match rounds.outcome:
            case Result(value):
                return replace(reply, result=dict(value))
            case ProtocolError(error):
                return replace(reply, result=None, error=dict(error))
            case NoAnswer(reason):
                return reply if reply.silence else Reply(silence=reason)

    def _left(self, seconds: float) -> float:
        return self.sent + seconds + self.client.paused_since(self.request) - time.monotonic()

    def _reply_to(self, request: Request, seconds: float, give_up: Callable[[], object]) -> Reply:
        left = max(self._left(seconds), _LAST_LOOK_SECONDS)
        self.client.until(lambda: request.reply is not None or bool(give_up()), left)
        reply = self.client.wait(request, 0)
        if request.reply is None and not reply.closed:
            return _timed_out(seconds)
        self.client.stop_if_rate_limited(request.method, reply)
        if reply.status in (401, 403):  # The protocol's own way to refuse a caller, which a case may expect.
            error = {"message": str(reply.head), **(reply.error or {}), "status": reply.status}
            return replace(reply, silence=None, error=error, result=None)
        return reply


def outcome_of(reply: Reply) -> Outcome:
    if reply.result is not None:
        return Result(reply.result)
    if reply.error is not None:
        return ProtocolError(reply.error)
    return NoAnswer(f"the server {reply.silence}")


def _timed_out(seconds: float) -> Reply:
    return Reply(silence=f"gave no answer within {round(seconds, 1):g} s")
