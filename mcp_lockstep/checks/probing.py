"""What the wire probes share: a connection, and a way to tell an ignored request from a slow one."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Final

from mcp_lockstep.config import Limits
from mcp_lockstep.findings import Rule
from mcp_lockstep.rules import messages as message_rules
from mcp_lockstep.rules import wire as rules
from mcp_lockstep.snapshot import Listings, unanswered
from mcp_lockstep.wire.client import Client
from mcp_lockstep.wire.ledger import Request
from mcp_lockstep.wire.lists import TOOLS
from mcp_lockstep.wire.reply import METHOD_NOT_FOUND, Reply

# Only a faulty server is waited on for this long. A correct one answers, which ends the wait.
_BEFORE_BARRIER_SECONDS: Final = 1
_BARRIER_SECONDS: Final = 10
_AFTER_BARRIER_SECONDS: Final = 3
_SMALL_REPLY_BYTES: Final = 1 << 16
_GLANCE_SECONDS: Final = 0.03


class Broken(Exception):
    """The connection is of no further use. A finding says why."""

    def __init__(self, *, final: str | None = None) -> None:
        self.final = final
        """Why another connection would fare no better, completing "the server …"."""


class Refused(Broken):
    """HTTP refused one request, which ends its probe and no other. Unless denied, a finding says why."""

    def __init__(self, denial: int | None = None) -> None:
        super().__init__()
        self.denial = denial
        """The status that turned the gate away, such as 403 for a token that may not call tools."""


@dataclass(frozen=True)
class Subject:
    """A connection under test, with the lists that the server gave at first."""

    client: Client
    listings: Listings
    limits: Limits
    only_modern: bool = False
    """The server is known to refuse the legacy era."""

    def report(self, rule: Rule, message: str, reply: Reply | None = None, path: str | None = None) -> None:
        self.client.observer.add(rule.finding(message, path=path, evidence=reply.evidence if reply else None))

    def has(self, rule: Rule) -> bool:
        return any(finding.rule == rule.id for finding in self.client.findings)

    def declares(self, capability: str, flag: str | None = None) -> bool:
        settings = self.client.capabilities.get(capability)
        return isinstance(settings, dict) and (flag is None or settings.get(flag) not in (None, False))

    @property
    def harmless(self) -> str:
        """A method that changes nothing, and that this server is known to answer."""
        if self.client.era == "modern":
            return "server/discover"
        tools = self.listings[TOOLS].last
        return TOOLS.method if tools.result and len(tools.line) < _SMALL_REPLY_BYTES else "ping"

    def ask(self, what: str, method: str, params: Mapping[str, Any] | None = None) -> Reply:
        """The reply to a request that may take real work. A silence is reported here."""
        reply = self.client.request(method, params)
        if reply.silence or reply.denied:
            raise self.broken(what, reply)
        return reply

    def expect(self, what: str, request: Request, rule: Rule | None = None) -> Reply:
        """The reply to a request that takes no work. A silence is reported here, under `rule` if given."""
        self.settle(what, lambda: request.reply is not None, rule)
        if request.reply is None:
            request.abandoned = True
            self.report(rule or rules.UNANSWERED, f"{what} got no answer, although a later request did")
        elif request.reply.silence or request.reply.denied:
            raise self.broken(what, request.reply, rule)
        return request.reply or Reply(silence="gave no answer")

    def settle(self, what: str, done: Callable[[], bool], rule: Rule | None = None) -> None:
        """Wait for `done()`, or until the server has dealt with a later request and had time to spare."""
        client = self.client
        if not client.until(done, min(client.timeout, _BEFORE_BARRIER_SECONDS)):
            self.barrier(what, rule)
            if not client.until(done, min(client.timeout, _AFTER_BARRIER_SECONDS)) and client.closed:
                raise self.broken(what, client.closed, rule)

    def barrier(self, what: str, rule: Rule | None = None) -> None:
        """Wait until the server has read all that was sent, and see that it survived `what`."""
        reply = self.client.request(self.harmless, timeout=min(self.client.timeout, _BARRIER_SECONDS))
        if reply.silence:
            raise self.broken(what, reply, rule)

    def broken(self, what: str, reply: Reply, rule: Rule | None = None) -> Broken:
        if reply.denied:
            return Refused(reply.status)
        if not reply.explained:
            finding = unanswered(self.client, what, reply.describe(), rule)
            self.client.observer.add(replace(finding, evidence=reply.evidence or finding.evidence))
        return Refused() if reply.head else Broken()

    @property
    def budget(self) -> float:
        """The seconds that a server has for letting go of something."""
        return min(self.limits.shutdown_seconds, self.client.timeout)

    def within_budget(self, done: Callable[[], bool]) -> bool:
        """Keeps reading meanwhile: a server with a full pipe could not exit."""
        deadline = time.monotonic() + self.budget
        while not done():
            if time.monotonic() > deadline:
                return False
            if self.client.closed:
                time.sleep(_GLANCE_SECONDS)
            self.client.until(lambda: False, _GLANCE_SECONDS)
        return True

    def expect_code(self, what: str, reply: Reply, *codes: int) -> None:
        """The first code is the one that the specification recommends."""
        if not reply.silence and reply.code not in codes:
            message = f"on {what} the server {reply.describe()}, not with error {codes[0]}"
            self.report(rules.ERROR_CODE, message, reply, path=what.partition(" ")[0])

    def served(self, capability: str, method: str, reply: Reply) -> bool:
        """Report a method of a declared capability that the server does not know."""
        missing: bool = reply.code == METHOD_NOT_FOUND
        # A server that asked this client for something may only be passing on our own refusal.
        if missing and not self.has(message_rules.UNSOLICITED):
            message = f"{capability} is declared, but on {method} the server {reply.describe()}"
            self.report(rules.NOT_SERVED, message, reply, path=capability)
        return not missing


Probe = Callable[[Subject], None]
"""Reports through the subject. It may raise Broken."""
