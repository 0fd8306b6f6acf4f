"""A synchronous MCP client that sends what it is told to, and has an observer judge all that comes back."""

import itertools
import json
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from mcp_lockstep import __version__
from mcp_lockstep.cases.case import QUESTION_KINDS, Answerer
from mcp_lockstep.client.observer import REVISION_NEGOTIATION, Observer, Watcher
from mcp_lockstep.client.reply import METHOD_NOT_FOUND, Reply, Request
from mcp_lockstep.client.shapes import META
from mcp_lockstep.client.transport import Closed, Delivery, Message, RequestId, Transport, trace
from mcp_lockstep.config.servers import Server
from mcp_lockstep.eras import REVISIONS, Era
from mcp_lockstep.errors import LockstepError, ServerError
from mcp_lockstep.excerpts import excerpt, stderr_tail
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.cleanup import interrupted
from mcp_lockstep.launch.process import start_advice

OPENING: Final[dict[Era, str]] = {"legacy": "initialize", "modern": "server/discover"}
_CLIENT_INFO: Final = {"name": "mcp-lockstep", "version": __version__}
# How soon a worker thread notices that the run was interrupted.
_POLL_SECONDS: Final = 0.2
_KEPT_NOTIFICATIONS: Final = 1000
_KEPT_BYTES: Final = 1 << 16
_CONNECTIONS: Final = itertools.count(1)


@dataclass(frozen=True)
class ClientProfile:
    """How a client presents itself. By default it declares no capability, and refuses every question."""

    capabilities: Mapping[str, Any] = field(default_factory=dict)
    listens: bool = False
    """The client asks for every notification that a server sends only on request."""
    answer: Answerer = field(default=lambda method, params: None, compare=False)


PLAIN_PROFILE: Final = ClientProfile()


class RateLimited(LockstepError):
    """A 429 outlasted the client's waits. It says nothing about the request, so it ends the run."""

    exit_code = ServerError.exit_code


class Client:
    """One connection, for one thread. To overlap requests, `send` several and then `wait` for each."""

    def __init__(
        self, server: Server, era: Era, transport: Transport, timeout: float, watcher: Watcher | None = None
    ) -> None:
        self.server = server
        self.era: Era = era
        self.transport = transport
        self.timeout = timeout
        self.observer = Observer(server.name, era, transport.name, watcher)
        self.notifications: deque[dict[str, Any]] = deque(maxlen=_KEPT_NOTIFICATIONS)
        self.greeting: dict[str, Any] = {}
        """The result of `initialize` or `server/discover`."""
        self.closed: Reply | None = None
        """The reply that every request gets once the connection is gone."""
        self.meta: dict[str, Any] = {}
        """Members to add to the `_meta` of every modern request."""
        self.persona = PLAIN_PROFILE
        self._ids = itertools.count(1)
        self._label = f"{server.name} {era} {transport.name} #{next(_CONNECTIONS)}"

    @property
    def revision(self) -> str:
        return self.observer.revision

    @property
    def capabilities(self) -> dict[str, Any]:
        return self.observer.capabilities or {}

    @property
    def findings(self) -> list[Finding]:
        """What the observer has seen. Read it after the `with` block, to include the last output."""
        return list(self.observer.findings.values())

    @property
    def paused_seconds(self) -> float:
        """How long a rate limit has told this client to wait. That time counts against no deadline."""
        return 0

    def open_stream(self) -> None:
        """Be ready for messages that belong to no request. On stdio a client always is."""

    def stderr(self) -> str:
        return self.transport.stderr()

    def request(
        self,
        method: str,
        params: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
        escaped: bool = False,
    ) -> Reply:
        """Send a request and wait. Text travels as raw UTF-8 unless `escaped`."""
        return self.wait(self.send(self.message(method, params), escaped=escaped), timeout)

    def message(
        self, method: str, params: Mapping[str, Any] | None = None, *, id: RequestId | None = None
    ) -> dict[str, Any]:
        """A request as the era wants it. A `_meta` in the params adds to the era's own, or overrides it."""
        body = dict(params or {})
        if self.era == "modern" and method != "initialize":
            body["_meta"] = {
                f"{META}protocolVersion": self.revision,
                f"{META}clientCapabilities": self.persona.capabilities,
                f"{META}clientInfo": _CLIENT_INFO,
                **self.meta,
                **body.get("_meta", {}),
            }
        return {
            "jsonrpc": "2.0",
            "id": next(self._ids) if id is None else id,
            "method": method,
            "params": body,
        }

    def send(self, message: Message, *, escaped: bool = False) -> Request:
        request = self.expect(message)
        self._transmit(message, escaped=escaped)
        return request

    def expect(self, message: Message) -> Request:
        """Register a request that the caller sends by other means, so that its answer is recognised."""
        request = Request(message["id"], message["method"], message.get("params", {}))
        request.paused_before = self.paused_seconds
        self.observer.ledger.sent(request)
        return request

    def notify(self, method: str, params: Mapping[str, Any] | None = None) -> None:
        message = {"jsonrpc": "2.0", "method": method, **({"params": params} if params else {})}
        self.observer.ledger.notified()
        self._transmit(message)

    def cancel(self, request: Request, reason: str = "no longer needed") -> None:
        request.abandoned = True
        if not (self.era == "modern" and self.transport.abandon(request.id)):
            self.notify("notifications/cancelled", {"requestId": request.id, "reason": reason})

    def wait(self, request: Request, timeout: float | None = None) -> Reply:
        """The request's reply. Nothing that the server sends meanwhile extends the deadline."""
        seconds = self.timeout if timeout is None else timeout
        # A pause is counted when it begins, which may have been before this wait.
        self.until(lambda: request.reply is not None, seconds and seconds + self.paused_since(request))
        request.abandoned = request.abandoned or request.reply is None
        return request.reply or self.closed or Reply(silence=f"gave no answer within {round(seconds, 1):g} s")

    def paused_since(self, request: Request) -> float:
        return self.paused_seconds - request.paused_before

    def until(self, done: Callable[[], bool], seconds: float) -> bool:
        """Take in messages until `done()`, the deadline or the end of the connection."""
        deadline = self._clock() + seconds
        while not done() and not self.closed and (left := deadline - self._clock()) > 0:
            try:
                if (arrival := self.transport.receive(min(left, _POLL_SECONDS))) is not None:
                    self._handle(arrival)
            except Closed as end:
                self.closed = Reply(silence=str(end), closed=True, explained=self.observer.ended(end))
            if interrupted.is_set():
                raise KeyboardInterrupt
        return done()

    def opening(self, era: Era | None = None, revision: str | None = None) -> dict[str, Any]:
        """The first request of an era, offering its newest revision or the given one."""
        era = era or self.era
        revision = revision or REVISIONS[era][0]
        declared = self.persona.capabilities
        if era == "legacy":
            params = {"protocolVersion": revision, "capabilities": declared, "clientInfo": _CLIENT_INFO}
        else:
            params = {"_meta": {f"{META}protocolVersion": revision, f"{META}clientCapabilities": declared}}
        return self.message(OPENING[era], params)

    def accept(self, reply: Reply) -> str | None:
        """Finish the opening with its reply, or say why the era is not spoken."""
        older = [revision for revision in REVISIONS["legacy"][1:] if revision in json.dumps(reply.error)]
        if self.era == "legacy" and older and REVISIONS["modern"][0] not in json.dumps(reply.error):
            message = f"initialize was refused, where the answer should have been revision {older[0]}"
            self.observer.add(REVISION_NEGOTIATION.finding(message, evidence=reply.evidence))
            reply = self.wait(self.send(self.opening(revision=older[0])))
        if reply.result is None:
            return self.explain(reply)
        if self.era == "legacy":
            if reply.result.get("protocolVersion") in REVISIONS["modern"]:
                return f"chose revision {reply.result['protocolVersion']}, which has no handshake"
            self.notify("notifications/initialized")
        else:
            versions = reply.result.get("supportedVersions")
            # A result without the list is modern but malformed, unless it lacks capabilities too.
            modern = (
                self.revision in versions if isinstance(versions, list) else "capabilities" in reply.result
            )
            if not modern:
                return f"does not name {self.revision} among its supportedVersions"
        self.greeting = reply.result
        return None

    def explain(self, reply: Reply) -> str:
        """Describe a reply that stops the run, with its likely cause if the transport shows one."""
        return reply.describe()

    def failure(self, method: str, cause: str) -> ServerError:
        """The error for a request that the run cannot go on without."""
        self.close(0)
        seen = "".join(
            f"\n{finding.message}: {finding.evidence}" for finding in self.findings[:3] if finding.evidence
        )
        place = f"{self.server.name}, {self.era} era"
        advice = "" if self.greeting else start_advice(self.server)
        return ServerError(
            f"{place}: on {method} the server {cause}{seen}{advice}{stderr_tail(self.stderr())}",
            server=self.server.name,
        )

    def stop_if_rate_limited(self, method: str, reply: Reply) -> None:
        if reply.status == 429:
            raise RateLimited(str(self.failure(method, self.explain(reply))))

    def close(self, grace: float) -> None:
        """Stop the server, and judge whatever it wrote on its way out."""
        self.transport.close(0 if self.closed else grace)
        if not interrupted.is_set():
            self.until(lambda: False, 1)
            self.observer.finish(self.transport)

    def _clock(self) -> float:
        return time.monotonic() - self.paused_seconds

    def _transmit(self, message: Message, *, escaped: bool = False) -> None:
        encoded = encode(message, escaped=escaped)
        trace(self._label, ">", encoded)
        self.transport.send(message, encoded)

    def _judge(self, arrival: bytes | Delivery) -> list[dict[str, Any]]:
        return self.observer.judge(arrival if isinstance(arrival, bytes) else arrival.line)

    def _handle(self, arrival: bytes | Delivery) -> None:
        line = arrival if isinstance(arrival, bytes) else arrival.line
        trace(self._label, "<", line)
        for message in self._judge(arrival):
            if "id" in message:
                self._answer(message)
            else:
                self.notifications.append(message if len(line) < _KEPT_BYTES else {**message, "params": {}})

    def _answer(self, request: dict[str, Any]) -> None:
        if self.era == "modern":
            return  # That era has no requests from servers, and forbids responses from clients.
        refusal = {"error": {"code": METHOD_NOT_FOUND, "message": "Method not found"}}
        method, params = request["method"], request.get("params")
        result: Mapping[str, Any] | None = None
        if method == "ping":
            result = {}
        # Many servers ask any client for its roots as they start, which is no part of a call.
        elif method in QUESTION_KINDS and (method != "roots/list" or "roots" in self.persona.capabilities):
            result = self.persona.answer(method, params if isinstance(params, dict) else {})
        body = refusal if result is None else {"result": result}
        response = {"jsonrpc": "2.0", "id": request["id"], **body}
        self._transmit(response)


def encode(message: Message, *, escaped: bool = False) -> bytes:
    # `backslashreplace` turns a lone surrogate, which UTF-8 cannot hold, into its JSON escape.
    return json.dumps(message, ensure_ascii=escaped, separators=(",", ":")).encode(errors="backslashreplace")


def greet(client: Client, persona: ClientProfile = PLAIN_PROFILE) -> None:
    client.persona = persona
    reply = client.wait(client.send(client.opening()))
    client.stop_if_rate_limited(OPENING[client.era], reply)
    if cause := client.accept(reply):
        raise client.failure(OPENING[client.era], cause)


MAX_PAGES: Final = 2000
MAX_LIST_BYTES: Final = 32 << 20


@dataclass(frozen=True)
class ListKind:
    key: str
    """The member that holds the items, in a result and in a contract."""
    method: str
    capability: str
    identifier: str


TOOLS: Final = ListKind("tools", "tools/list", "tools", "name")
PROMPTS: Final = ListKind("prompts", "prompts/list", "prompts", "name")
RESOURCES: Final = ListKind("resources", "resources/list", "resources", "uri")
TEMPLATES: Final = ListKind("resourceTemplates", "resources/templates/list", "resources", "uriTemplate")
KINDS: Final = (TOOLS, PROMPTS, RESOURCES, TEMPLATES)


@dataclass(frozen=True)
class Listing:
    kind: ListKind
    pages: tuple[dict[str, Any], ...]
    last: Reply
    """The last reply. It is a refusal or a silence if one ended the list."""
    looped: str | None = None
    """Says which page repeated a cursor. Every page has been seen by then."""
    overrun: str | None = None
    """The limit that the list ran into."""
    late: tuple[str, ...] = ()
    """The names that the server's first answer lacked."""

    @property
    def whole(self) -> bool:
        return self.last.result is not None and not self.looped and not self.overrun

    @property
    def items(self) -> list[dict[str, Any]]:
        return [item for page in self.pages for item in self.items_on(page)]

    @property
    def names(self) -> list[str]:
        return [str(item.get(self.kind.identifier)) for item in self.items]

    def items_on(self, page: dict[str, Any]) -> list[dict[str, Any]]:
        items = page.get(self.kind.key)
        return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def read_list(client: Client, kind: ListKind, timeout: float | None = None) -> Listing:
    pages: list[dict[str, Any]] = []
    cursors: set[str] = set()
    params: dict[str, Any] = {}
    size, deadline = 0, time.monotonic() - client.paused_seconds + client.timeout
    while (reply := client.request(kind.method, params, timeout=timeout)).result is not None:
        pages.append(reply.result)
        size += len(reply.line)
        cursor = reply.result.get("nextCursor")
        # An empty string is a cursor like any other; a number is not, but it still leads to the next page.
        if not isinstance(cursor, str | int) or isinstance(cursor, bool):
            break
        if str(cursor) in cursors:
            looped = f"page {len(pages)} gives the cursor {excerpt(cursor, 60)} again"
            if any(page.get(kind.key) == reply.result.get(kind.key) for page in pages[:-1]):
                pages.pop()
            return Listing(kind, tuple(pages), reply, looped=looped)
        for limit, passed in (
            (f"{MAX_PAGES:,} pages", len(pages) >= MAX_PAGES),
            (f"{MAX_LIST_BYTES >> 20} MiB", size > MAX_LIST_BYTES),
            (f"{client.timeout:g} s", time.monotonic() - client.paused_seconds > deadline),
        ):
            if passed:
                return Listing(kind, tuple(pages), reply, overrun=f"has not ended after {limit}")
        cursors.add(str(cursor))
        params = {"cursor": cursor}
    return Listing(kind, tuple(pages), reply)
