"""The HTTP+SSE transport of revision 2024-11-05: one stream for all answers, and a POST for each message."""

import threading
from urllib.parse import urljoin

from mcp_lockstep.client.http.events import events, whole
from mcp_lockstep.client.http.exchange import Failed
from mcp_lockstep.client.http.headers import STREAM
from mcp_lockstep.client.http.http_transport import HttpTransport, Post
from mcp_lockstep.client.transport import Closed, Head
from mcp_lockstep.eras import Era
from mcp_lockstep.launch.endpoint import Endpoint, origin, shown


class SseTransport(HttpTransport):
    """HTTP+SSE, of revision 2024-11-05: one stream for all answers, and a POST for each message."""

    def __init__(self, endpoint: Endpoint, era: Era, timeout: float) -> None:
        super().__init__(endpoint, era, timeout)
        self._address: str | None = None
        """Where to post, once the stream has said so."""
        self._refusal = Head(), "sent no `endpoint` event on its stream"
        self._opened = threading.Event()
        self._open_stream()

    def listen(self) -> None:
        """The stream is open from the start."""

    def _send_and_read(self, post: Post) -> None:
        if post.message:
            return self._post(post)
        try:
            self._read_stream(post)
        except Failed as failure:
            if self._address is None:
                self._refusal = post.head, str(failure)
        finally:
            self._opened.set()
        if self._address:
            self._queue(post, Closed("closed its event stream"))

    def _read_stream(self, stream: Post) -> None:
        head = stream.head = stream.exchange.open(self._timeout)
        if not head.ok or head.content_type != STREAM:
            raise Failed(f"answered a GET with {head} and no event stream")
        for event in events(stream.exchange.chunks()):
            if event.type == b"endpoint":
                self._address = self._same_origin_url(event.data.decode(errors="replace").strip())
                self._opened.set()
            elif event.is_message:
                self._deliver(stream, event.data, event)

    def _same_origin_url(self, reference: str) -> str:
        """Credentials belong to the stream's origin, so nothing is posted elsewhere."""
        try:
            address = urljoin(self.endpoint.url, reference)
            if origin(address) == origin(self.endpoint.url):
                return address
        except ValueError:
            raise Failed("sent an `endpoint` event that holds no URL") from None
        raise Failed(f"wants messages at {shown(address)}, another origin, where the gate sends nothing")

    def _post(self, post: Post) -> None:
        # This wait ends before the client's timeout, so that the client learns the cause.
        self._opened.wait(0.9 * self._timeout)
        if self._address is None:
            post.head, cause = self._refusal
            raise Failed(cause)
        post.exchange.url = self._address
        post.head = self.rate_limit.open(post.exchange, self._timeout)
        post.answered.set()
        body = whole(post.exchange.chunks())
        if not post.head.ok:
            self._deliver(post, body)
