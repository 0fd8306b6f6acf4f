"""The raw client on HTTP."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Final

from mcp_lockstep.client.client import PLAIN, Client, Persona, encode, greet
from mcp_lockstep.client.http.fetch import Response, fetch
from mcp_lockstep.client.http.headers import STREAM
from mcp_lockstep.client.http.http_observer import HttpObserver
from mcp_lockstep.client.http.http_transport import HttpTransport
from mcp_lockstep.client.http.sse_transport import SseTransport
from mcp_lockstep.client.lists import TOOLS, read_list
from mcp_lockstep.client.observer import Watcher
from mcp_lockstep.client.reply import Reply
from mcp_lockstep.client.transport import Delivery, Message
from mcp_lockstep.config.servers import Server
from mcp_lockstep.eras import Era
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.launch.endpoint import Endpoint, Headers

_OLD_TRANSPORT_SECONDS: Final = 2
_TOKEN_HEADER: Final = "'Authorization: Bearer ${TOKEN}'"


class HttpClient(Client):
    transport: HttpTransport

    def __init__(
        self, server: Server, era: Era, endpoint: Endpoint, timeout: float, watcher: Watcher | None = None
    ) -> None:
        transport = (SseTransport if server.sse else HttpTransport)(endpoint, era, timeout)
        super().__init__(server, era, transport, timeout, watcher)
        self._http_observer = HttpObserver(self.observer)

    @property
    def endpoint(self) -> Endpoint:
        return self.transport.endpoint

    @property
    def paused_seconds(self) -> float:
        return self.transport.rate_limit.paused_seconds

    def post(self, message: Message, changes: Headers | None = None) -> Response:
        """Send a message with changes to its usual headers, past the observer, and wait for the answer."""
        return self.fetch("POST", {**self.transport.headers(message), **(changes or {})}, encode(message))

    def fetch(
        self, method: str, headers: Headers, body: bytes | None = None, *, head_only: bool = False
    ) -> Response:
        """Make any request, with these headers added to the endpoint's."""
        self.transport.flush()
        return fetch(self.endpoint, method, headers, body, timeout=self.timeout, head_only=head_only)

    def open_stream(self) -> None:
        if self.era == "legacy":
            self.transport.listen()

    def explain(self, reply: Reply) -> str:
        return reply.describe() + self._diagnosis(reply)

    def _diagnosis(self, reply: Reply) -> str:
        head = reply.head
        if head is None or not head.status:
            return ""
        if head.status in (401, 403):
            challenge = head.headers.get("www-authenticate")
            said = f" (WWW-Authenticate: {excerpt(challenge.encode(), 200)})" if challenge else ""
            if self.server.auth and self.endpoint.process:
                return f"{said}; it refused the local issuer's token, so look at `auth.env` and the scopes"
            if self.endpoint.headers:
                return f"{said}; it did not accept the credentials"
            if self.endpoint.process:
                return f"{said}; if it needs a token, declare `auth` in lockstep.yml"
            return f"{said}; if it needs a token, pass --header {_TOKEN_HEADER} or set `headers`"
        if head.status == 429:
            asked = head.headers.get("retry-after")
            said = f" (Retry-After: {excerpt(asked.encode(), 40)})" if asked else ""
            return (
                f"{said}; its rate limit did not lift in time, so raise it for the gate or make fewer calls"
            )
        if not reply.silence or head.status > 429 or (head.status == 400 and self.era == "modern"):
            return ""
        if self.server.sse:
            return f"; is {self.endpoint} an endpoint of the old HTTP+SSE transport?"
        if self.is_old_transport():
            return (
                f"; {self.endpoint} is an endpoint of the old HTTP+SSE transport: give --transport sse or "
                "set `sse: true`, or use its Streamable HTTP endpoint, which is often at /mcp"
            )
        return f"; is {self.endpoint} its MCP endpoint?"

    def is_old_transport(self) -> bool:
        seconds = min(self.timeout, _OLD_TRANSPORT_SECONDS)
        return fetch(self.endpoint, "GET", {"Accept": STREAM}, timeout=seconds).event == b"endpoint"

    def _judge(self, arrival: bytes | Delivery) -> list[dict[str, Any]]:
        return (
            self._http_observer.judge(arrival) if isinstance(arrival, Delivery) else super()._judge(arrival)
        )


@contextmanager
def attach(
    server: Server, era: Era, endpoint: Endpoint, *, timeout: float, watcher: Watcher | None = None
) -> Iterator[HttpClient]:
    """A client that has sent nothing yet. On leaving, its session ends and the server runs on."""
    client = HttpClient(server, era, endpoint, timeout, watcher)
    try:
        yield client
        client.close(0)
    finally:
        client.transport.close(0)


@contextmanager
def connect_to(
    server: Server, era: Era, endpoint: Endpoint, *, timeout: float, persona: Persona = PLAIN
) -> Iterator[HttpClient]:
    """A client that is ready to call tools. Raises ServerError if the server does not get that far."""
    with attach(server, era, endpoint, timeout=timeout) as client:
        greet(client, persona)
        if era == "modern" and "tools" in client.capabilities:
            read_list(client, TOOLS)  # A tool's schema says which of its arguments go into headers.
        yield client


def speaks_only_sse(server: Server, endpoint: Endpoint, timeout: float) -> bool:
    """Detect HTTP+SSE as hosts do: a POST of `initialize` is refused, and a GET names where to post."""
    with attach(server, "legacy", endpoint, timeout=timeout) as client:
        head = client.wait(client.send(client.opening())).head
        return bool(head and head.status >= 400 and not head.denied and client.is_old_transport())
