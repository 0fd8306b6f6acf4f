"""Where a server is reached over HTTP, and starting its `http` command on a free loopback port."""

import base64
import contextlib
import ipaddress
import os
import random
import re
import socket
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Final
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from mcp_lockstep import secrets
from mcp_lockstep.config.servers import Server, expand
from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.launch.cleanup import interrupted
from mcp_lockstep.launch.process import Process, start_advice
from mcp_lockstep.secrets import register_server
from mcp_lockstep.secrets.judge import SCHEME, names_a_secret

_authorities: Final[dict[str, str]] = {}


def trust(url: str, ca_file: Path) -> None:
    """For the rest of the run. Raises InputError unless the file holds certificates in PEM."""
    try:
        pem = _pem(ca_file)
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem)
    except (ssl.SSLError, ValueError) as error:
        advice = "convert a binary one with `openssl x509 -inform der`"
        raise InputError(f"{display(ca_file)}: holds no certificate in PEM; {advice}") from error
    except OSError as error:
        raise InputError(f"{display(ca_file)}: cannot be read: {error.strerror}") from error
    _authorities[_place(url)] = pem


def tls_context(url: str) -> ssl.SSLContext:
    return _context(os.environ.get("SSL_CERT_FILE"), _authorities.get(_place(url)))


def private_authorities(url: str) -> str:
    """In PEM, for a program that reads only NODE_EXTRA_CA_CERTS."""
    files = (Path(os.environ.get(name, "")) for name in ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"))
    return "\n".join([_authorities.get(_place(url), ""), *(_pem(each) for each in files if each.is_file())])


def _pem(file: Path) -> str:
    """A bundle may have a byte order mark, and comments in any encoding."""
    return file.read_bytes().decode("ascii", "ignore")


def _place(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.hostname}:{parts.port or 443}"


@cache
def _context(system: str | None, private: str | None) -> ssl.SSLContext:
    """OpenSSL reads SSL_CERT_FILE by itself. As an argument it keeps a context from outliving the setting."""
    context = ssl.create_default_context()
    if private:
        context.load_verify_locations(cadata=private)
    return context


TOKEN: Final = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
"""What HTTP allows as the name of a header."""

Headers = Mapping[str, str | None]
"""Changes to a request's headers. None leaves one out."""


@dataclass(frozen=True)
class Endpoint:
    url: str
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    process: Process | None = None
    """The server's process, if the gate started it."""

    def with_headers(self, changes: Headers) -> "Endpoint":
        return replace(self, headers=merged(self.headers, changes))

    def with_token(self, token: str | None) -> "Endpoint":
        return self.with_headers({"Authorization": None if token is None else f"Bearer {token}"})

    @property
    def audience(self) -> str:
        """What `{audience}` stood for, which was settled before the server chose its loopback address."""
        return self.url.replace("[::1]", "127.0.0.1", 1)

    @property
    def loopback(self) -> bool:
        return is_loopback(urlsplit(self.url).hostname or "")

    def __str__(self) -> str:
        return shown(self.url)


def merged(*layers: Headers) -> dict[str, str]:
    """Combine sets of headers. A later set wins, whatever the letter case of the name."""
    last = {name.lower(): (name, value) for layer in layers for name, value in layer.items()}
    return {name: value for name, value in last.values() if value is not None}


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host.rstrip('.')}".endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def origin(url: str) -> tuple[str, str, int]:
    """A URL's scheme, host and port. Raises ValueError for a port that is not a number in range."""
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)


def shown(url: str) -> str:
    """A URL for a message: without its userinfo, and without the values in its query."""
    url = re.sub(r"^((?:[^/]*//)?)[^/]*@", r"\1", url.partition("#")[0])
    address, mark, query = url.partition("?")
    return secrets.mask(address + mark + re.sub(r"=[^&]*", f"={secrets.MASK}", query))


def endpoint_of(server: Server) -> Endpoint:
    """The endpoint that a server's `url` and `headers` describe. Their credentials are masked from now on."""
    secrets.register_server(server)
    url = _checked_url(server, expand(server.url or "", {}).strip())
    if server.ca_file:
        trust(url, server.ca_file)
    parts = urlsplit(url)
    headers = {name: _header_value(server, name, text) for name, text in server.headers.items()}
    for name, value in parse_qsl(parts.query):
        for secret in [value] if names_a_secret(name) else secrets.secret_parts(name, value, hidden=True):
            secrets.register(f"{name} in the URL", secret)
    if parts.username is not None:
        user, password = unquote(parts.username), unquote(parts.password or "")
        basic = base64.b64encode(f"{user}:{password}".encode()).decode()
        for secret in (password or user, basic):
            secrets.register("the URL's password", secret)
        headers = merged({"Authorization": f"Basic {basic}"}, headers)
    return Endpoint(parts._replace(netloc=parts.netloc.rpartition("@")[2], fragment="").geturl(), headers)


def _checked_url(server: Server, url: str) -> str:
    try:
        scheme, host, _ = origin(url)
        host.encode("idna")
        if scheme in ("http", "https") and host and not re.search(r"[\x00-\x20\x7f]", url):
            parts = urlsplit(url)
            path, query = (quote(text, safe="%/:?@!$&'()*+,;=[]") for text in (parts.path, parts.query))
            return parts._replace(path=path, query=query).geturl()
    except ValueError:
        pass
    raise InputError(
        f"{server.name}: {shown(url)!r} is not a URL like https://example.com/mcp", server=server.name
    )


def _header_value(server: Server, name: str, text: str) -> str:
    if not TOKEN.fullmatch(name):
        raise InputError(
            f"{server.name}: {secrets.mask(name)!r} cannot be the name of a header", server=server.name
        )
    value = expand(text, {}).strip()
    for variable in re.findall(r"\$\{(\w+)\}", text):
        # GitHub passes a secret that was never set as an empty text.
        if not os.environ[variable].strip():
            raise InputError(
                f"{server.name}: the header {name} names ${{{variable}}}, which is empty", server=server.name
            )
        if names_a_secret(name) or names_a_secret(variable):
            secrets.register(variable, SCHEME.sub("", os.environ[variable].strip(), count=1))
    if names_a_secret(name):
        secrets.register(f"the header {name}", SCHEME.sub("", value, count=1))
    if not re.fullmatch(r"[\t\x20-\x7e]*", value):
        raise InputError(
            f"{server.name}: the header {name} holds a line break or a character outside ASCII",
            server=server.name,
        )
    return value


# Below the ports that systems hand out by themselves, so that no connection takes ours in the meantime.
_PORTS: Final = range(20_000, 32_768)
_ATTEMPTS: Final = 3
_POLL_SECONDS: Final = 0.02
_PORT_TAKEN: Final = r"(?i)EADDRINUSE|address (already )?in use|only one usage of each socket address"


@contextmanager
def launch(
    server: Server,
    scratch: Path,
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    values: Mapping[str, str] | None = None,
) -> Iterator[Endpoint]:
    """The server, listening, until the block ends. Raises ServerError if it does not get that far.

    `env` adds to its environment, and `values` to the placeholders {scratch}, {port} and {audience}, its URL.
    """
    if server.http is None or not server.http.command:
        raise InputError(
            f"{server.name}: has no 'http' command that starts it on Streamable HTTP", server=server.name
        )
    register_server(server)
    settings = {**server.env, **server.http.env, **(env or {})}
    if not any("{port}" in text for text in (*server.http.command, *settings.values())):
        settings["PORT"] = "{port}"
    for attempt in range(1, _ATTEMPTS + 1):
        with reserved_port() as port:
            url = f"http://127.0.0.1:{port}{server.http.path}"
            filled = {"scratch": str(scratch), "port": str(port), "audience": url, **(values or {})}
            with Process(replace(server, env=settings), server.http.command, filled) as process:
                if host := await_listener(process, port, timeout):
                    yield Endpoint(url.replace("127.0.0.1", host, 1), process=process)
                    return
                cause = _why_not_listening(process, port, timeout)
        if attempt == _ATTEMPTS or process.exit_code is None or not re.search(_PORT_TAKEN, process.log()):
            details = start_advice(server) + stderr_tail(process.log())
            raise ServerError(f"{server.name}: on HTTP the server {cause}{details}", server=server.name)


def listeners(process: Process) -> set[tuple[str, int]]:
    """The addresses on which a process and its descendants accept connections."""
    return _addresses(process, "LISTEN")


def has_half_closed_socket(process: Process, port: int) -> bool:
    """Whether the process holds a connection on the port that the client has closed."""
    return any(number == port for _, number in _addresses(process, "CLOSE_WAIT"))


def _addresses(process: Process, status: str) -> set[tuple[str, int]]:
    """`status` is one of psutil's. A bare pytest, which starts services, may lack that library."""
    import psutil

    members = process.family()
    if members and process.sandbox and process.sandbox.network:
        return process.sandbox.network.addresses(members[0].pid, status)
    found = set()
    for member in members:
        with contextlib.suppress(psutil.Error):
            sockets = member.net_connections("tcp")
            found |= {(end.laddr.ip, end.laddr.port) for end in sockets if end.status == status}
    return found


@contextmanager
def reserved_port() -> Iterator[int]:
    """A free TCP port. The UDP port of the same number is held as a lock against other runs of the gate."""
    for port in random.SystemRandom().sample(_PORTS, 200):
        with socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                claim.bind(("127.0.0.1", port))
                with socket.socket() as trial:
                    trial.bind(("127.0.0.1", port))
            except OSError:
                continue
            yield port
            return
    raise ServerError(f"no loopback port from {_PORTS.start} to {_PORTS.stop - 1} is free")


def await_listener(process: Process, port: int, timeout: float) -> str | None:
    """The host on which the server listens, or None. Binding to `localhost` may give it IPv6 alone."""
    deadline = time.monotonic() + timeout
    network = process.sandbox and process.sandbox.network
    while not process.wait(_POLL_SECONDS) and time.monotonic() < deadline:
        if interrupted.is_set():
            raise KeyboardInterrupt
        if network:
            if network.publish(port):
                return "127.0.0.1"
            continue
        on_ipv6 = _accepts("::1", port)
        if _accepts("127.0.0.1", port):
            return "127.0.0.1"
        if on_ipv6:
            return "[::1]"
    return None


def _accepts(host: str, port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False


def _why_not_listening(process: Process, port: int, timeout: float) -> str:
    if process.exit_code is not None:
        return f"{process.ending()} before it listened on port {port}"
    others = ", ".join(f"{host}:{number}" for host, number in sorted(listeners(process)))
    hint = f", but on {others}; pass it {{port}} in `http.command` or `http.env`" if others else ""
    return f"did not listen on loopback port {port} within {timeout:g} s{hint}"
