"""What the observer holds every HTTP answer to, whichever check sent the request."""

import re
from typing import Any, Final

from mcp_lockstep.findings import Rule
from mcp_lockstep.rules import http as rules
from mcp_lockstep.wire.excerpts import excerpt
from mcp_lockstep.wire.http.fetch import Response, is_response, json_object
from mcp_lockstep.wire.http.headers import JSON, SESSION, STREAM
from mcp_lockstep.wire.observer import Observer
from mcp_lockstep.wire.reply import HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_REVISION, Reply
from mcp_lockstep.wire.transport import Delivery

_KEPT_EVENT_IDS: Final = 10_000
_BAD_REQUEST_CODES: Final = (HEADER_MISMATCH, MISSING_CAPABILITY, UNSUPPORTED_REVISION)


class Conduct:
    def __init__(self, observer: Observer) -> None:
        self._observer = observer
        self._event_ids: set[int] = set()

    def judge(self, delivery: Delivery) -> list[dict[str, Any]]:
        """Hand the answer to its request, and return the server's own requests and notifications."""
        sent, line = delivery.sent, delivery.line.strip()
        if "id" not in sent or "method" not in sent:
            self._judge_acceptance(delivery)
            return []
        request = self._observer.ledger.open.get(sent["id"])
        own = []
        if _holds_message(delivery):
            self._judge_head(delivery)
            own = self._observer.judge(line, delivery)
        if request and request.reply is None and delivery.ending:
            del self._observer.ledger.open[request.id]
            request.reply = Reply(silence=delivery.ending, line=line, head=delivery.head)
        return own

    def _judge_acceptance(self, delivery: Delivery) -> None:
        if delivery.head.ok and (delivery.head.status != 202 or delivery.line):
            what = delivery.sent.get("method", "a response")
            body = " and a body" if delivery.line else ""
            self._report(rules.NOTIFICATION, f"{what} got {delivery.head}{body}, not an empty 202", delivery)

    def _judge_head(self, delivery: Delivery) -> None:
        head, modern = delivery.head, self._observer.where["era"] == "modern"
        method = delivery.sent["method"]
        if modern or not head.ok:
            self._judge_status(delivery)
        if not head.ok:
            return
        if modern and head.content_type == STREAM and head.headers.get("x-accel-buffering") != "no":
            self._report(rules.BUFFERING, f"the stream of {method} lacks `X-Accel-Buffering: no`", delivery)
        if head.content_type not in (JSON, STREAM):
            label = f"the type {excerpt(head.content_type, 60)}" if head.content_type else "no Content-Type"
            self._report(rules.CONTENT_TYPE, f"the response to {method} has {label}", delivery)
        session = head.headers.get(SESSION.lower())
        if session is not None and modern and self._observer.capabilities is not None:
            self._report(rules.SESSION_MODERN, f"the response to {method} has an {SESSION}", delivery)
        elif session is not None and not modern and not re.fullmatch(r"[\x21-\x7e]+", session):
            self._report(rules.SESSION_INVALID, f"the session id is {excerpt(session, 60)}", delivery)
        if delivery.event_id and not modern:
            self._judge_event_id(delivery)

    def _judge_status(self, delivery: Delivery) -> None:
        head, method = delivery.head, delivery.sent["method"]
        response = Response(head, delivery.line)
        if not head.ok and "result" in response.message:
            self._report(rules.STATUS, f"the result of {method} came with {head}", delivery)
        # A stream has sent its status before it knows how the request ends.
        elif head.status != 400 and head.content_type != STREAM and response.code in _BAD_REQUEST_CODES:
            self._report(
                rules.STATUS, f"on {method} the server {response.describe()}, not with 400", delivery
            )

    def _judge_event_id(self, delivery: Delivery) -> None:
        if hash(delivery.event_id) in self._event_ids:
            self._report(
                rules.EVENT_ID, f"the event id {excerpt(delivery.event_id, 60)} came twice", delivery
            )
        elif len(self._event_ids) < _KEPT_EVENT_IDS:
            self._event_ids.add(hash(delivery.event_id))

    def _report(self, rule: Rule, message: str, delivery: Delivery) -> None:
        self._observer.add(
            rule.finding(message, evidence=f"{delivery.head} {excerpt(delivery.line)}".strip())
        )


def _holds_message(delivery: Delivery) -> bool:
    """A refusal by a gateway, or a web page, is no malformed message: it is no message at all."""
    head, line = delivery.head, delivery.line.strip()
    if head.ok and head.content_type in (JSON, STREAM):
        return bool(line)
    message = json_object(line)
    return "jsonrpc" in message and is_response(message)
