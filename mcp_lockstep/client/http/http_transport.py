"""The HTTP transports: Streamable HTTP, and the older HTTP+SSE."""

import contextlib
import queue
import threading
from dataclasses import dataclass, field
from typing import Any, Final, Literal
from urllib.parse import urljoin

from mcp_lockstep.client.http.exchange import (
    POST,
    REVISION,
    SESSION,
    STREAM,
    Event,
    ExchangeFailed,
    HttpExchange,
    Mirrors,
    RateLimit,
    events,
    fetch,
    is_response,
    json_object,
    mirrors,
    modern_headers,
    read_body,
)
from mcp_lockstep.client.transport import Closed, Delivery, Head, Message, Oversized, RequestId
from mcp_lockstep.eras import REVISIONS, Era
from mcp_lockstep.launch.endpoint import Endpoint, merged, origin, shown

# A full queue stops the readers, and so the server: that is what bounds memory under a flood.
_QUEUE_LENGTH: Final = 8
_MOST_POSTS: Final = 64
_POLL_SECONDS: Final = 0.1
_EXIT_SECONDS: Final = 0.3
# How long a message waits for the one before it, and a session's DELETE for its answer.
_LONGEST_WAIT_SECONDS: Final = 5
# Some servers hold back the head of a stream until its first event.
_STREAM_HEAD_SECONDS: Final = 1
_RETRY_MS: Final = 1000


@dataclass(eq=False)
class Post:
    message: Message
    exchange: HttpExchange
    """Resuming a stream replaces the exchange."""
    head: Head = field(default_factory=Head)
    answered: threading.Event = field(default_factory=threading.Event)
    dropped: threading.Event = field(default_factory=threading.Event)

    @property
    def is_request(self) -> bool:
        return "id" in self.message and "method" in self.message

    def drop(self) -> None:
        self.dropped.set()
        self.exchange.close()


class HttpTransport:
    name: Final[Literal["http"]] = "http"

    def __init__(self, endpoint: Endpoint, era: Era, timeout: float) -> None:
        self.endpoint = endpoint
        """A caller may replace the endpoint between requests, to send the next one with another token."""
        self.session: str | None = None
        self.rate_limit = RateLimit()
        self._era, self._timeout = era, timeout
        self._revision = REVISIONS[era][0] if era == "modern" else None
        self._mirrors: dict[str, Mirrors] = {}
        self._posts: list[Post] = []
        self._incoming: queue.Queue[Delivery | Closed | None] = queue.Queue(_QUEUE_LENGTH)
        self._turn = threading.Event()
        self._turn.set()
        self._closed = False

    def headers(self, message: Message | None = None) -> dict[str, str]:
        """The headers that the protocol wants on the POST of a message, or else on a GET or DELETE."""
        method = message.get("method") if message else None
        base = POST if message else {"Accept": STREAM}
        if method == "initialize":
            return dict(base)
        if message and method and self._era == "modern":
            return base | modern_headers(message, str(self._revision), self._mirrors)
        return merged(base, {REVISION: self._revision, SESSION: self.session})

    def send(self, message: Message, encoded: bytes) -> None:
        if "method" not in message and len(self._posts) > _MOST_POSTS:
            return  # A server that floods the client with requests does not get a thread for each.
        headers = merged(self.endpoint.headers, self.headers(message))
        post = Post(message, HttpExchange("POST", self.endpoint.url, headers, encoded))
        # Each message has its own connection, so only waiting keeps the order in which they were sent.
        turn, self._turn = self._turn, post.exchange.written if post.is_request else post.answered
        self._posts.append(post)
        threading.Thread(target=self._run_post, args=(post, turn), daemon=True).start()

    def listen(self) -> None:
        """Open the GET stream on which a legacy server sends what belongs to no request."""
        self.flush()
        self._open_stream().answered.wait(_STREAM_HEAD_SECONDS)

    def _open_stream(self) -> Post:
        post = Post(
            {}, HttpExchange("GET", self.endpoint.url, merged(self.endpoint.headers, self.headers()), None)
        )
        self._posts.append(post)
        threading.Thread(target=self._run_post, args=(post, self._turn), daemon=True).start()
        return post

    def flush(self) -> None:
        """Wait until a request made by other means would come after all that was sent here."""
        self._turn.wait(min(self._timeout, _LONGEST_WAIT_SECONDS))

    def receive(self, timeout: float) -> Delivery | None:
        process = self.endpoint.process
        exited = process is not None and process.exit_code is not None
        over = self._closed or (exited and not self._posts)
        try:
            arrival = self._incoming.get(timeout=0 if over else timeout)
        except queue.Empty:
            if over:
                raise Closed(process.ending() if process and exited else "was disconnected") from None
            return None
        if isinstance(arrival, Closed):
            raise arrival
        return arrival

    def abandon(self, request: RequestId) -> bool:
        """Hang up on a request. In the modern era that cancels it; in the legacy era it only disconnects."""
        for post in tuple(self._posts):
            if post.is_request and post.message["id"] == request:
                post.exchange.written.wait(min(self._timeout, _LONGEST_WAIT_SECONDS))
                post.drop()
        return True

    def carries(self, request: RequestId) -> bool:
        """Whether a request's connection is still open."""
        return any(post.is_request and post.message["id"] == request for post in tuple(self._posts))

    def stderr(self) -> str:
        return self.endpoint.process.log() if self.endpoint.process else ""

    def close(self, grace: float) -> None:
        """End the session. The server itself runs on: whoever started it stops it."""
        if self._closed:
            return
        self._closed = True
        for post in tuple(self._posts):
            post.drop()
        if self.session:
            with contextlib.suppress(KeyboardInterrupt):  # The run is unwinding already.
                seconds = min(self._timeout, _LONGEST_WAIT_SECONDS)
                fetch(self.endpoint, "DELETE", self.headers(), timeout=seconds, head_only=True)

    def _run_post(self, post: Post, turn: threading.Event) -> None:
        try:
            self._await_turn(turn)
            self._send_and_read(post)
        except Oversized as end:
            self._queue(post, end)
        except ExchangeFailed as failure:
            process = self.endpoint.process
            if process and not post.dropped.is_set() and process.wait(_EXIT_SECONDS):
                self._queue(post, Closed(process.ending()))
            else:
                self._queue(post, Delivery(post.message, post.head, ending=str(failure)))
        finally:
            post.answered.set()
            post.exchange.close()
            post.exchange.release()
            self._posts.remove(post)
            with contextlib.suppress(queue.Full):
                self._incoming.put_nowait(None)  # Wakes a client that waits for the connection to end.

    def _await_turn(self, turn: threading.Event) -> None:
        """The message before this one may be waiting for a rate limit."""
        while not turn.wait(min(self._timeout, _LONGEST_WAIT_SECONDS)) and self.rate_limit.waiting:
            pass

    def _send_and_read(self, post: Post) -> None:
        head = post.head = self.rate_limit.open(post.exchange, self._timeout)
        if post.message.get("method") == "initialize" and head.ok and self._era == "legacy":
            session = head.headers.get(SESSION.lower())
            self.session = "".join(session.splitlines()) if session else None
        if head.content_type == STREAM and post.is_request:
            self._follow_stream(post)
        elif not post.message:
            post.answered.set()
            if head.ok and head.content_type == STREAM:  # A server need not offer the stream.
                self._follow_stream(post)
        else:
            post.answered.set()
            self._deliver(post, read_body(post.exchange.chunks()))

    def _follow_stream(self, post: Post) -> None:
        """Read a stream to its end. A legacy server may hang up early and expect the client to come back."""
        last_id, retry_ms = None, _RETRY_MS
        while True:
            try:
                for event in events(post.exchange.chunks()):
                    last_id = event.id or last_id
                    retry_ms = retry_ms if event.retry_ms is None else event.retry_ms
                    if event.is_message:
                        self._deliver(post, event.data, event)
            except ExchangeFailed:
                if not last_id or self._era == "modern":
                    raise
            if post.answered.is_set():
                return
            if not last_id or self._era == "modern":
                raise ExchangeFailed("ended its stream without a response")
            if post.dropped.wait(max(retry_ms / 1000, _POLL_SECONDS)):
                return
            self._resume(post, last_id.decode("latin-1"))

    def _resume(self, post: Post, last_id: str) -> None:
        post.exchange.release()
        headers = merged(self.endpoint.headers, self.headers(), {"Last-Event-ID": last_id})
        post.exchange = HttpExchange("GET", self.endpoint.url, headers, None)
        if post.dropped.is_set():
            post.exchange.close()
        head = self.rate_limit.open(post.exchange, self._timeout)
        if not head.ok or head.content_type != STREAM:
            raise ExchangeFailed(
                f"ended its stream without a response, and answered its resumption with {head}"
            )

    def _deliver(self, post: Post, line: bytes, event: Event | None = None) -> None:
        message = json_object(line)
        if is_response(message):
            post.answered.set()
            if isinstance(result := message.get("result"), dict):
                self._learn(post.message.get("method"), result)
        ending = None if event else f"answered with {post.head} and no JSON-RPC response"
        self._queue(post, Delivery(post.message, post.head, line, event.id if event else None, ending))

    def _learn(self, method: str | None, result: dict[str, Any]) -> None:
        """Note from a result what later requests must say in their headers."""
        if method == "initialize" and self._era == "legacy":
            chosen = result.get("protocolVersion")
            self._revision = chosen if chosen in REVISIONS["legacy"] else None
        elif method == "tools/list" and isinstance(tools := result.get("tools"), list):
            with contextlib.suppress(RecursionError):
                self._mirrors |= {
                    str(tool.get("name")): mirrors(tool) for tool in tools if isinstance(tool, dict)
                }

    def _queue(self, post: Post, arrival: Delivery | Closed) -> None:
        while not post.dropped.is_set():
            with contextlib.suppress(queue.Full):
                return self._incoming.put(arrival, timeout=_POLL_SECONDS)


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
        except ExchangeFailed as failure:
            if self._address is None:
                self._refusal = post.head, str(failure)
        finally:
            self._opened.set()
        if self._address:
            self._queue(post, Closed("closed its event stream"))

    def _read_stream(self, stream: Post) -> None:
        head = stream.head = stream.exchange.open(self._timeout)
        if not head.ok or head.content_type != STREAM:
            raise ExchangeFailed(f"answered a GET with {head} and no event stream")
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
            raise ExchangeFailed("sent an `endpoint` event that holds no URL") from None
        raise ExchangeFailed(
            f"wants messages at {shown(address)}, another origin, where the gate sends nothing"
        )

    def _post(self, post: Post) -> None:
        # This wait ends before the client's timeout, so that the client learns the cause.
        self._opened.wait(0.9 * self._timeout)
        if self._address is None:
            post.head, cause = self._refusal
            raise ExchangeFailed(cause)
        post.exchange.url = self._address
        post.head = self.rate_limit.open(post.exchange, self._timeout)
        post.answered.set()
        body = read_body(post.exchange.chunks())
        if not post.head.ok:
            self._deliver(post, body)
