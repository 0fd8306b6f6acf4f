"""The way through the owner's nginx file to the endpoint, and two replicas of a server at its end."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, replace
from email.message import Message
from functools import partial
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from mcp_lockstep.client.http.exchange import JSON, METHOD, POST, REVISION, SESSION, Fetch, Response
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.deployment.proxy.nginx import (
    AccessLogEntry,
    Nginx,
    address_of,
    is_tls,
    running_nginx,
    without_limits,
)
from mcp_lockstep.deployment.proxy.proxy_file import Directive, Edit, ProxyFile, named
from mcp_lockstep.driver.connections import Deployed
from mcp_lockstep.eras import REVISIONS, Era
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.launch.endpoint import Endpoint, Headers, launch
from mcp_lockstep.launch.fakes.loopback import OneRequestHandler, listening

CALL: Final = json.dumps(
    {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "x"}}
).encode()
ANSWER: Final = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"content": []}}).encode()
# Some files turn away a request that has no token at all.
HEADERS: Final = {**POST, "Authorization": "Bearer stand-in"}

Behaviour = Callable[[OneRequestHandler], None]


def answer(handler: OneRequestHandler, status: int = 200) -> None:
    handler.begin(status, {"content-type": JSON, "content-length": str(len(ANSWER))})
    handler.wfile.write(ANSWER)


@dataclass(frozen=True)
class Arrival:
    address: str
    path: str
    headers: Message


@dataclass
class StandIns:
    addresses: list[str] = field(default_factory=list)
    arrivals: list[Arrival] = field(default_factory=list)
    behaviour: Behaviour = answer

    def serve(self, address: str, handler: OneRequestHandler) -> None:
        handler.rfile.read(int(handler.headers.get("content-length", 0)))
        self.arrivals.append(Arrival(address, re.sub(r"\?.*", "", handler.path), handler.headers))
        self.behaviour(handler)


@contextmanager
def standing_in(count: int, behaviour: Behaviour = answer) -> Iterator[StandIns]:
    stand_ins = StandIns(behaviour=behaviour)
    with ExitStack() as stack:
        for _ in range(count):
            listener = stack.enter_context(listening())
            stand_ins.addresses.append(listener.url.removeprefix("http://"))
            listener.handle = partial(stand_ins.serve, stand_ins.addresses[-1])
        yield stand_ins


def begin_call(
    endpoint: Endpoint, timeout: float, headers: Headers | None = None, body: bytes = CALL
) -> Fetch:
    return Fetch(endpoint, "POST", {**HEADERS, **(headers or {})}, body, timeout=timeout)


def call(endpoint: Endpoint, timeout: float, headers: Headers | None = None, body: bytes = CALL) -> Response:
    with begin_call(endpoint, timeout, headers, body) as request:
        return request.response()


# A file may send each of these to an upstream of its own.
_KINDS_OF_REQUEST: Final = (
    {REVISION: REVISIONS["modern"][0], METHOD: "tools/call"},
    *({REVISION: REVISIONS["legacy"][0], SESSION: f"{digit}" * 32} for digit in "048c"),
)
_SHOWN_ATTEMPTS: Final = 4


@dataclass(frozen=True)
class Entrance:
    """A way in that a client might take."""

    listen: Directive
    host: str
    path: str

    @property
    def tls(self) -> bool:
        return is_tls(self.listen)

    @property
    def origin(self) -> str:
        """The public origin, without a port: the one in `listen` is often not the one that clients see."""
        return f"{'https' if self.tls else 'http'}://{self.host}"

    @property
    def url(self) -> str:
        """The public URL. Nothing is ever sent there."""
        return self.origin + self.path

    def through(self, nginx: Nginx) -> Endpoint:
        return Endpoint(nginx.origin(self.listen) + self.path, {"Host": self.host})


@dataclass(frozen=True)
class Route:
    file: ProxyFile
    entrance: Entrance
    upstreams: frozenset[str]
    """The names of the upstreams that hold the server's replicas."""

    @contextmanager
    def to(self, replicas: Sequence[str], edits: Sequence[Edit] = (without_limits,)) -> Iterator[Nginx]:
        """Run nginx in front of these addresses. The file's other services answer 404 to everything."""
        with standing_in(1, partial(answer, status=404)) as other:
            names = [upstream.first for upstream in self.file.find("upstream")]
            upstreams = {name: replicas if name in self.upstreams else other.addresses for name in names}
            with running_nginx(self.file, upstreams, edits) as nginx:
                yield nginx


def find_route(file: ProxyFile, path: str, timeout: float) -> Route:
    """Find the way through the file to `path`, where the server itself has its endpoint."""
    upstreams = file.find("upstream")
    attempts = []
    with standing_in(len(upstreams)) as stand_ins:
        wiring = {
            upstream.first: [address]
            for upstream, address in zip(upstreams, stand_ins.addresses, strict=True)
        }
        with running_nginx(file, wiring, edits=()):
            pass  # With nothing edited, so that nginx gets to refuse any line.
        with running_nginx(file, wiring) as nginx:
            for entrance in _entrances(file, path):
                stand_ins.arrivals.clear()
                response = call(entrance.through(nginx), timeout)
                if response.served and [arrival.path for arrival in stand_ins.arrivals] == [path]:
                    for headers in _KINDS_OF_REQUEST:
                        call(entrance.through(nginx), timeout, headers)
                    reached = {arrival.address for arrival in stand_ins.arrivals}
                    own = [upstream for upstream in upstreams if wiring[upstream.first][0] in reached]
                    return Route(file, entrance, _sharing_an_address(own, upstreams))
                arrived = "".join(f"arrived as {arrival.path}" for arrival in stand_ins.arrivals[:1])
                attempts.append(f"{entrance.url} {arrived or f'did not arrive: nginx {response.describe()}'}")
    cause = "\n".join([*attempts[:_SHOWN_ATTEMPTS], nginx.complaints()]).strip()
    raise InputError(
        f"{file.name}: no POST gets through to the server's {path}; look at `location` and `proxy_pass`\n"
        f"{cause or 'no `server` block has a proxy_pass'}"
    )


def _entrances(file: ProxyFile, path: str) -> list[Entrance]:
    """The ways in, the likeliest first: with TLS, in a block that names MCP, at the server's own path."""
    # `ssl` on one `listen` holds for all that share its socket.
    secure = {address_of(directive): directive for directive in file.find("listen") if is_tls(directive)}
    ranked = []
    for server in (block for block in file.find("server") if any(named([block], "proxy_pass"))):
        locations = [location.arguments[-1] for location in named([server], "location") if location.arguments]
        prefixes = [found[1] for location in locations if (found := re.match(r"\^?(/[\w/.-]*)", location))]
        paths = [
            path,
            *(candidate for prefix in prefixes for candidate in (prefix, prefix.rstrip("/") + path)),
        ]
        host = _host(server)
        rank = (not any(path in prefix for prefix in prefixes), "mcp" not in host)
        for listen in (secure.get(address_of(own), own) for own in server.own("listen")):
            ranked += [
                ((not is_tls(listen), *rank), Entrance(listen, host, candidate)) for candidate in paths
            ]
    return list(dict.fromkeys(entrance for _, entrance in sorted(ranked, key=lambda pair: pair[0])))


def _host(server: Directive) -> str:
    names = (name.lower() for directive in server.own("server_name") for name in directive.arguments)
    spelt = (re.sub(r"^\*?\.", "mcp.", name) for name in names)
    return next((name for name in spelt if re.fullmatch(r"[a-z0-9][\w.-]*", name, re.ASCII)), "localhost")


def _sharing_an_address(own: Sequence[Directive], upstreams: Sequence[Directive]) -> frozenset[str]:
    addresses = {server.first for upstream in own for server in upstream.own("server")}
    return frozenset(
        upstream.first
        for upstream in upstreams
        if any(server.first in addresses for server in upstream.own("server"))
    )


@dataclass(frozen=True, kw_only=True)
class Proxied(Endpoint):
    """An endpoint whose `url` is nginx on loopback, and whose Host header is the public name."""

    public_url: str
    replicas: tuple[Endpoint, ...]
    nginx: Nginx

    @property
    def audience(self) -> str:
        return self.public_url


@dataclass
class Cluster:
    """One server in one era. It gathers what nginx has to say from every start."""

    server: Server
    era: Era
    route: Route
    config: Config
    passages: list[AccessLogEntry] = field(default_factory=list)
    complaints: str = ""

    def behind_proxy(self, *edits: Edit, count: int = 2) -> Server:
        """The server as replicas behind nginx. They share {scratch}, as deployed ones share a database."""
        assert self.server.http
        settings = {setting.name: getattr(self.server.http, setting.name) for setting in fields(Http)}
        return replace(self.server, http=Deployed(**settings, start=partial(self._start, edits, count)))

    @contextmanager
    def _start(
        self, edits: Sequence[Edit], count: int, server: Server, scratch: Path, env: Mapping[str, str] | None
    ) -> Iterator[Endpoint]:
        entrance, timeout = self.route.entrance, self.config.timeout
        with ExitStack() as stack:
            replicas: list[Endpoint] = []
            while len(replicas) < count:
                replica = launch(server, scratch, timeout=timeout, env=env, values={"audience": entrance.url})
                try:
                    replicas.append(stack.enter_context(replica))
                except ServerError as error:
                    if not replicas:
                        raise
                    cause = "a second replica does not start; do both want one port or lock?"
                    raise ServerError(f"{cause}\n{error}") from error
            addresses = [address_of_replica(started) for started in replicas]
            nginx = stack.enter_context(self.route.to(addresses, (without_limits, *edits)))
            front = entrance.through(nginx)
            try:
                yield Proxied(
                    front.url, front.headers, public_url=entrance.url, replicas=tuple(replicas), nginx=nginx
                )
            finally:
                self.passages += nginx.passages()
                said = [nginx.complaints(), *map(_death, replicas), self.complaints]
                self.complaints = "\n".join(dict.fromkeys(filter(None, said)))


def address_of_replica(replica: Endpoint) -> str:
    return urlsplit(replica.url).netloc


def _death(replica: Endpoint) -> str:
    process = replica.process
    if process is None or process.exit_code is None:
        return ""
    return f"a replica {process.ending()}{stderr_tail(process.log())}"
