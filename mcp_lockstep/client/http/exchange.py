"""One HTTP request and its answer, with the headers that mirror a POST's body in the modern era."""

import base64
import contextlib
import http.client
import json
import re
import socket
import ssl
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Final
from urllib.parse import unquote, urljoin, urlsplit

from mcp_lockstep import __version__
from mcp_lockstep.client.reply import METHOD_NOT_FOUND
from mcp_lockstep.client.shapes import META
from mcp_lockstep.client.transport import MAX_MESSAGE_BYTES, Head, Message, Oversized
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.launch.child import CHUNK_BYTES
from mcp_lockstep.launch.cleanup import interrupted
from mcp_lockstep.launch.endpoint import (
    TOKEN,
    Endpoint,
    Headers,
    is_loopback,
    merged,
    origin,
    shown,
    tls_context,
)

JSON: Final = "application/json"
STREAM: Final = "text/event-stream"
POST: Final = {"Content-Type": JSON, "Accept": f"{JSON}, {STREAM}"}
REVISION: Final = "MCP-Protocol-Version"
SESSION: Final = "Mcp-Session-Id"
METHOD: Final = "Mcp-Method"
NAME: Final = "Mcp-Name"

_NAMED_BY: Final = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
}

Mirrors = Mapping[str, tuple[str, ...]]
"""The headers that a tool asks for, each with the path of its argument."""


def modern_headers(message: Message, revision: str, tools: Mapping[str, Mirrors]) -> dict[str, str]:
    params, method = message.get("params", {}), message["method"]
    headers = {REVISION: params.get("_meta", {}).get(f"{META}protocolVersion", revision), METHOD: method}
    name = params.get(_NAMED_BY.get(method))
    if not isinstance(name, str):
        return headers
    headers[NAME] = encoded(name)
    for header, path in tools.get(name, {}).items() if method == "tools/call" else ():
        value = params.get("arguments")
        for key in path:
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, bool):
            headers[header] = str(value).lower()
        elif isinstance(value, str | int | float):
            headers[header] = encoded(str(value).removesuffix(".0" if isinstance(value, float) else ""))
    return headers


def mirrors(tool: Mapping[str, Any]) -> Mirrors:
    """The headers that a tool asks for. An invalid `x-mcp-header` is skipped here, and reported by lint."""
    return dict(_annotated(tool.get("inputSchema"), ()))


def _annotated(schema: Any, path: tuple[str, ...]) -> Iterator[tuple[str, tuple[str, ...]]]:
    if not isinstance(schema, dict):
        return
    if path and isinstance(name := schema.get("x-mcp-header"), str) and TOKEN.fullmatch(name):
        yield f"Mcp-Param-{name}", path
    if isinstance(properties := schema.get("properties"), dict):
        for key, subschema in properties.items():
            yield from _annotated(subschema, (*path, key))


def encoded(text: str) -> str:
    """A header's value: the text itself if a header can carry it unchanged, or else its Base64 form."""
    plain = re.fullmatch(r"[\x20-\x7e]+", text) and text == text.strip()
    return text if plain and not (text.startswith("=?base64?") and text.endswith("?=")) else in_base64(text)


def in_base64(text: str) -> str:
    return f"=?base64?{base64.b64encode(text.encode(errors='surrogatepass')).decode()}?="


HUNG_UP: Final = "closed the connection without an answer"
_USER_AGENT: Final = {"User-Agent": f"mcp-lockstep/{__version__}"}
_MOST_REDIRECTS: Final = 5

Posts = Sequence[tuple[Mapping[str, str], bytes]]
"""The headers and bodies of requests that go first on the same connection. Their answers are dropped."""


class ExchangeFailed(Exception):
    """The exchange broke off. Its text completes "the server …"."""


class HttpExchange:
    """`open` and `chunks` block for as long as the server likes. `close`, from another thread, ends them."""

    def __init__(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, after: Posts = ()
    ) -> None:
        self._method, self.url, self._body, self._after = method, url, body, after
        self._headers = merged(_USER_AGENT, headers)
        self._socket: socket.socket | None = None
        self._response: http.client.HTTPResponse | None = None
        self.written = threading.Event()
        self.closed = threading.Event()

    def open(self, connect_seconds: float) -> Head:
        """Send the request. A redirect is followed only within the origin, where credentials belong."""
        url = self.url
        for redirects in range(_MOST_REDIRECTS):
            head = self._send(url, connect_seconds)
            if not 300 <= head.status < 400 or "location" not in head.headers:
                return replace(head, redirected_to=url) if redirects else head
            try:
                url = urljoin(url, head.headers["location"])
                foreign = origin(url) != origin(self.url)
            except ValueError:
                raise ExchangeFailed(f"answered with {head} and a Location that is no URL") from None
            if foreign:
                raise ExchangeFailed(
                    f"redirects to {shown(url)}, another origin, where the gate sends nothing; "
                    "give that URL if it is the right one"
                )
            if head.status not in (307, 308) and self._method != "GET":
                raise ExchangeFailed(
                    f"redirects to {shown(url)} with {head}, which turns a {self._method} into a GET"
                )
            self.release()
        raise ExchangeFailed(f"redirects more than {_MOST_REDIRECTS - 1} times")

    def chunks(self) -> Iterator[bytes]:
        """The body, as it arrives."""
        try:
            while self._response and (chunk := self._response.read1(CHUNK_BYTES)):
                yield chunk
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise ExchangeFailed("closed the connection in the middle of its answer") from error
        if self._response and self._response.length:
            raise ExchangeFailed("closed the connection in the middle of its answer")

    def close(self) -> None:
        self.closed.set()
        self.written.set()
        if self._socket:
            with contextlib.suppress(OSError):
                # Not the TLS socket's own method, which pulls its state from under the reading thread.
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def release(self) -> None:
        """Free the socket. The thread that called `open` calls this, once it has finished reading."""
        for resource in (self._response, self._socket):
            if resource is not None:
                with contextlib.suppress(OSError):
                    resource.close()

    def _send(self, url: str, connect_seconds: float) -> Head:
        try:
            connection, target, headers = _route(url, connect_seconds)
            connection.connect()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise ExchangeFailed(f"could not be reached at {shown(url)}: {_cause(error)}") from error
        self._socket = connection.sock
        try:
            if self.closed.is_set():
                raise ConnectionAbortedError
            connection.sock.settimeout(None)
            for earlier, body in self._after:
                connection.request("POST", target, body, merged(_USER_AGENT, earlier, headers))
                with connection.getresponse() as answer:
                    while answer.read(CHUNK_BYTES):
                        pass
                if connection.sock is None:
                    raise ConnectionAbortedError
            # A server may refuse a request before it has read all of it, and that refusal is its answer.
            with contextlib.suppress(ConnectionError, ssl.SSLEOFError):
                connection.request(self._method, target, self._body, merged(self._headers, headers))
            self.written.set()
            response = self._response = http.client.HTTPResponse(self._socket, method=self._method)
            response.begin()
        except OSError as error:
            raise ExchangeFailed(HUNG_UP) from error
        except (ValueError, http.client.HTTPException) as error:
            raise ExchangeFailed(f"did not answer in HTTP: {excerpt(str(error), 80)}") from error
        names = {name.lower() for name in response.headers}
        return Head(response.status, {name: response.getheader(name, "").strip(" \t") for name in names})


def _route(url: str, seconds: float) -> tuple[http.client.HTTPConnection, str, dict[str, str]]:
    """A connection, the target to ask it for, and the headers that a proxy needs."""
    scheme, host, port = origin(url)
    parts = urlsplit(url)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    proxy = _proxy(scheme, host, port)
    address = origin(proxy)[1:] if proxy else (host, port)
    credentials = _proxy_credentials(proxy) if proxy else {}
    if scheme == "http":
        return http.client.HTTPConnection(*address, timeout=seconds), url if proxy else target, credentials
    connection = http.client.HTTPSConnection(*address, timeout=seconds, context=tls_context(url))
    if proxy:
        connection.set_tunnel(host, port, credentials)
    return connection, target, {}


def _proxy(scheme: str, host: str, port: int) -> str | None:
    """The one that HTTPS_PROXY, HTTP_PROXY, ALL_PROXY and NO_PROXY choose. Never one for loopback."""
    if is_loopback(host):
        return None
    from urllib.request import getproxies, proxy_bypass

    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{host}:{port}"):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not proxy.startswith("http://"):
        raise ValueError(f"the proxy {shown(proxy)} is not an http:// proxy, the only kind supported")
    return proxy


def _proxy_credentials(proxy: str) -> dict[str, str]:
    parts = urlsplit(proxy)
    if parts.username is None:
        return {}
    pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    return {"Proxy-Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def _cause(error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "--ca-file, `ca_file` or SSL_CERT_FILE can name a private CA"
        return f"its certificate is not trusted ({error.verify_message}); {advice}"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}); is it an http:// server?"
    return str(getattr(error, "strerror", None) or error)


_LINE_END: Final = re.compile(rb"\r\n|\r|\n")
_BOM: Final = b"\xef\xbb\xbf"


@dataclass(frozen=True)
class Event:
    data: bytes = b""
    type: bytes = b"message"
    id: bytes | None = None
    retry_ms: int | None = None

    @property
    def is_message(self) -> bool:
        """Clients ignore all other events, such as the empty one that only carries an id."""
        return self.type == b"message" and bool(self.data.strip())


def events(chunks: Iterable[bytes]) -> Iterator[Event]:
    """Parse server-sent events as the HTML standard says, dropping an unfinished one. Raises Oversized."""
    fields: dict[bytes, bytes] = {}
    data = bytearray()
    for number, line in enumerate(_lines(chunks)):
        name, _, value = (line if number else line.removeprefix(_BOM)).partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            data += value + b"\n"
            _limit(data)
        elif name in (b"event", b"id", b"retry"):
            fields[name] = value
        elif not line and (fields or data):
            retry = fields.get(b"retry", b"")
            retry_ms = int(retry) if retry.isdigit() and len(retry) < 10 else None
            yield Event(bytes(data[:-1]), fields.get(b"event") or b"message", fields.get(b"id"), retry_ms)
            fields, data = {}, bytearray()


def read_body(chunks: Iterable[bytes]) -> bytes:
    """Read a body that is not a stream. Raises Oversized."""
    body = bytearray()
    for chunk in chunks:
        body += chunk
        _limit(body)
    return bytes(body)


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    unfinished = bytearray()
    after_cr = False
    for chunk in chunks:
        *ended, rest = _LINE_END.split(chunk.removeprefix(b"\n") if after_cr else chunk)
        after_cr = chunk.endswith(b"\r")
        for piece in ended:
            yield bytes(unfinished + piece)
            unfinished.clear()
        unfinished += rest
        _limit(unfinished)


def _limit(data: bytearray) -> None:
    if len(data) > MAX_MESSAGE_BYTES:
        raise Oversized(bytes(data[:CHUNK_BYTES]))


# The shortest wait before each further attempt, even if the server names none.
_BACKOFF_SECONDS: Final = (0.25, 0.5, 1, 2, 4, 8)
_MOST_SECONDS: Final = 120


class RateLimit:
    """Sends one client's requests again after a 429. That is safe: a request that got a 429 did not run."""

    def __init__(self) -> None:
        self.paused_seconds = 0.0
        """The time in which any request waits, counted when the wait begins."""
        self._resumes = 0.0
        self._lock = threading.Lock()

    @property
    def waiting(self) -> bool:
        """Whether a request waits, or has only just been sent again."""
        return self.paused_seconds > 0 and time.monotonic() < self._resumes + 1

    def open(self, exchange: HttpExchange, connect_seconds: float) -> Head:
        """Send the request until it is let in, or until waiting for that would take too long."""
        head, waited = exchange.open(connect_seconds), 0.0
        for least in _BACKOFF_SECONDS:
            if head.status != 429:
                break
            seconds = max(_asked_seconds(head), least)
            if (waited := waited + seconds) > _MOST_SECONDS:
                break
            with self._lock:
                now = time.monotonic()
                self.paused_seconds += max(now + seconds - max(self._resumes, now), 0)
                self._resumes = max(self._resumes, now + seconds)
            if exchange.closed.wait(seconds):
                break
            exchange.release()
            head = exchange.open(connect_seconds)
        return head


def _asked_seconds(head: Head) -> float:
    """Retry-After holds a number of seconds or a date."""
    asked = head.headers.get("retry-after", "")
    if asked.replace(".", "", 1).isdecimal():
        return float(asked)
    moment = parsedate_tz(asked)
    return mktime_tz(moment) - time.time() if moment and moment[0] <= 9999 else 0


_POLL_SECONDS: Final = 0.2


@dataclass(frozen=True)
class Response:
    head: Head = field(default_factory=Head)
    body: bytes = b""
    """For a stream, the data of the event at which reading stopped."""
    failure: str | None = None
    """Why the answer is missing or incomplete, completing "the server …"."""
    event: bytes | None = None
    """For a stream, the type of the event at which reading stopped."""

    @property
    def status(self) -> int:
        """0 if there was no answer."""
        return self.head.status

    @property
    def message(self) -> dict[str, Any]:
        """The body, if it is a JSON object."""
        return json_object(self.body)

    @property
    def code(self) -> Any:
        error = self.message.get("error")
        return error.get("code") if isinstance(error, dict) else None

    @property
    def served(self) -> bool:
        """The request got past HTTP, to the code that looks up its method."""
        return self.head.ok and ("result" in self.message or self.code == METHOD_NOT_FOUND)

    @property
    def evidence(self) -> str | None:
        return f"{self.head} {excerpt(self.body.strip())}".strip() if self.status else None

    def describe(self) -> str:
        """What happened, completing "the server …"."""
        if not self.status:
            return str(self.failure)
        error = f" and error {excerpt(self.code, 20)}" if self.code is not None else ""
        return f"answered with {self.head}{' and a result' if 'result' in self.message else error}"


class Fetch(contextlib.AbstractContextManager["Fetch"]):
    """A request under way. A stream is read as far as its first response; leaving hangs up."""

    def __init__(
        self,
        endpoint: Endpoint,
        method: str,
        headers: Headers,
        body: bytes | None,
        *,
        timeout: float,
        after: Posts = (),
    ) -> None:
        earlier = [(merged(endpoint.headers, own), data) for own, data in after]
        self._exchange = HttpExchange(method, endpoint.url, merged(endpoint.headers, headers), body, earlier)
        self._timeout, self._deadline = timeout, time.monotonic() + timeout
        self.so_far = Response(failure=f"gave no answer within {round(timeout, 1):g} s")
        self._begun, self._ended = threading.Event(), threading.Event()
        threading.Thread(target=self._run, daemon=True).start()

    def __exit__(self, *exception: object) -> None:
        self._exchange.close()

    def sent(self) -> None:
        self._wait(self._exchange.written)

    def head(self) -> Response:
        self._wait(self._begun)
        return Response(self.so_far.head) if self.so_far.status else self.so_far

    def response(self) -> Response:
        self._wait(self._ended)
        return self.so_far

    def _wait(self, event: threading.Event) -> None:
        while (left := self._deadline - time.monotonic()) > 0 and not event.wait(min(left, _POLL_SECONDS)):
            if interrupted.is_set():
                raise KeyboardInterrupt

    def _run(self) -> None:
        try:
            self.so_far = replace(self.so_far, head=self._exchange.open(self._timeout))
            self._begun.set()
            self.so_far = _read(self._exchange, self.so_far.head)
        except (ExchangeFailed, Oversized) as failure:
            self.so_far = Response(self.so_far.head, failure=str(failure))
        finally:
            self._exchange.close()
            self._exchange.release()
            self._begun.set()
            self._ended.set()


def fetch(
    endpoint: Endpoint,
    method: str,
    headers: Headers | None = None,
    body: bytes | None = None,
    *,
    timeout: float,
    head_only: bool = False,
    after: Posts = (),
) -> Response:
    """Make one request. It returns within the timeout, whatever the server does."""
    with Fetch(endpoint, method, headers or {}, body, timeout=timeout, after=after) as request:
        return request.head() if head_only else request.response()


def _read(exchange: HttpExchange, head: Head) -> Response:
    if head.content_type != STREAM:
        return Response(head, read_body(exchange.chunks()))
    event = next(filter(_ends_reading, events(exchange.chunks())), None)
    return Response(head, event.data, event=event.type) if event else Response(head)


def _ends_reading(event: Event) -> bool:
    """Whether an event is a response, or the one with which the old HTTP+SSE transport begins."""
    return event.type == b"endpoint" or (event.is_message and is_response(json_object(event.data)))


def is_response(message: dict[str, Any]) -> bool:
    return "method" not in message and ("result" in message or "error" in message)


def json_object(data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data.decode(errors="replace"))
    except (ValueError, RecursionError):
        return {}
    value = value[-1] if isinstance(value, list) and value else value  # Revision 2025-03-26 has batches.
    return value if isinstance(value, dict) else {}
