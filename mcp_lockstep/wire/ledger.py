"""Pairing responses with requests, even when the server gets the id wrong."""

from dataclasses import dataclass, field
from typing import Any

from mcp_lockstep.rules import messages as rules
from mcp_lockstep.wire.decoding import Complain, is_id
from mcp_lockstep.wire.excerpts import excerpt
from mcp_lockstep.wire.reply import Reply
from mcp_lockstep.wire.transport import Delivery, RequestId


@dataclass
class Request:
    """A request that was sent, and what has come of it so far."""

    id: RequestId
    method: str
    params: dict[str, Any] = field(default_factory=dict)
    reply: Reply | None = None
    abandoned: bool = False
    """Cancelled or timed out: an answer may still come, but nobody waits for it."""
    progress: float | None = None
    acknowledged: bool = False

    @property
    def meta(self) -> dict[str, Any]:
        meta = self.params.get("_meta")
        return meta if isinstance(meta, dict) else {}


class Ledger:
    def __init__(self) -> None:
        self.open: dict[RequestId, Request] = {}
        self._notifications = 0
        self._answers_since = 0
        self.provoked = False
        """The server was sent something malformed, which it may answer without an id."""
        self._answered: set[RequestId] = set()
        self._loses_ids = False

    def notified(self) -> None:
        self._notifications += 1
        self._answers_since = 0

    def settle(
        self, response: dict[str, Any], complain: Complain, delivery: Delivery | None = None
    ) -> Request | None:
        """The request that a response answers, if any."""
        if delivery:
            return self._settle_by_exchange(response, complain, delivery)
        found = response.get("id")
        request = self.open.get(found) if is_id(found) and found is not None else None
        if request is None and (request := self._meant(response, complain)):
            self._loses_ids = True
            back = excerpt(found, 60) if "id" in response else "nothing"
            complain(rules.ID_CHANGED, f"id {excerpt(request.id, 60)} came back as {back}")
        if request:
            self._answered.add(self.open.pop(request.id).id)
            # A few answers on, a stray response is no longer put down to a notification.
            self._answers_since += 1
            if self._answers_since >= 3:
                self._notifications = 0
        return request

    def _settle_by_exchange(
        self, response: dict[str, Any], complain: Complain, delivery: Delivery
    ) -> Request | None:
        """HTTP pairs the two by itself. A refusal there may come before the id has been read."""
        request, found = self.open.pop(delivery.sent["id"], None), response.get("id")
        if request is None:
            complain(rules.UNEXPECTED_RESPONSE, "the server answered one request twice")
        elif delivery.head.ok and (not is_id(found) or found != request.id):
            back = excerpt(found, 60) if "id" in response else "nothing"
            complain(rules.ID_CHANGED, f"id {excerpt(request.id, 60)} came back as {back}")
        return request

    def _meant(self, response: dict[str, Any], complain: Complain) -> Request | None:
        found = response.get("id")
        for request in self.open.values():
            if found is not None and (str(request.id) == str(found) or request.id == found):
                return request
        if self.provoked and found is None and "error" in response:
            return None
        awaited = [
            request
            for request in self.open.values()
            if not request.abandoned and request.method != "subscriptions/listen"
        ]
        if awaited and self._loses_ids and found is not None:
            return awaited[0]
        # An answer to a notification has nothing to say. So has one to a ping, but not with an id made up.
        hollow = not response.get("result")
        could_be_awaited = bool(awaited) and awaited[0].method == "ping" and "result" in response
        if self._notifications and hollow and not could_be_awaited:
            self._notifications -= 1
            complain(rules.NOTIFICATION_ANSWERED, "the server replied to a notification")
        elif is_id(found) and found in self._answered:
            complain(rules.UNEXPECTED_RESPONSE, "the server answered one request twice")
        elif awaited:
            return awaited[0]
        elif self._notifications:
            self._notifications -= 1
            complain(rules.NOTIFICATION_ANSWERED, "the server replied to a notification")
        else:
            complain(rules.UNEXPECTED_RESPONSE, "the server answered a request that nobody sent")
        return None
