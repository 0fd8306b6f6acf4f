"""One HTTP request on a connection of its own, so that closing it says something about that request alone."""

import base64
import contextlib
import http.client
import socket
import ssl
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Final
from urllib.parse import unquote, urljoin, urlsplit

from mcp_lockstep import __version__
from mcp_lockstep.client.transport import Head
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.launch.child import CHUNK_BYTES
from mcp_lockstep.launch.endpoint import is_loopback, merged, origin, shown
from mcp_lockstep.launch.trust import tls_context

HUNG_UP: Final = "closed the connection without an answer"
_USER_AGENT: Final = {"User-Agent": f"mcp-lockstep/{__version__}"}
_MOST_REDIRECTS: Final = 5

Posts = Sequence[tuple[Mapping[str, str], bytes]]
"""The headers and bodies of requests that go first on the same connection. Their answers are dropped."""


class Failed(Exception):
    """The exchange broke off. Its text completes "the server …"."""


class Exchange:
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
        for _ in range(_MOST_REDIRECTS):
            head = self._send(url, connect_seconds)
            if not 300 <= head.status < 400 or "location" not in head.headers:
                return head
            try:
                url = urljoin(url, head.headers["location"])
                foreign = origin(url) != origin(self.url)
            except ValueError:
                raise Failed(f"answered with {head} and a Location that is no URL") from None
            if foreign:
                raise Failed(
                    f"redirects to {shown(url)}, another origin, where the gate sends nothing; "
                    "give that URL if it is the right one"
                )
            if head.status not in (307, 308) and self._method != "GET":
                raise Failed(
                    f"redirects to {shown(url)} with {head}, which turns a {self._method} into a GET"
                )
            self.release()
        raise Failed(f"redirects more than {_MOST_REDIRECTS - 1} times")

    def chunks(self) -> Iterator[bytes]:
        """The body, as it arrives."""
        try:
            while self._response and (chunk := self._response.read1(CHUNK_BYTES)):
                yield chunk
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Failed("closed the connection in the middle of its answer") from error
        if self._response and self._response.length:
            raise Failed("closed the connection in the middle of its answer")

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
            raise Failed(f"could not be reached at {shown(url)}: {_cause(error)}") from error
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
            raise Failed(HUNG_UP) from error
        except (ValueError, http.client.HTTPException) as error:
            raise Failed(f"did not answer in HTTP: {excerpt(str(error), 80)}") from error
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
