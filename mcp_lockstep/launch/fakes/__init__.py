"""Giving a server the stand-ins for the services that it calls."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeVar

from mcp_lockstep.config import Identity
from mcp_lockstep.config.servers import Http, Server, Upstream, fill_in
from mcp_lockstep.launch.sandbox.policy import containment_of, traces_of
from mcp_lockstep.toolchain.toolbox import ensure_library

if TYPE_CHECKING:
    from mcp_lockstep.launch.fakes.issuer import Issuer
    from mcp_lockstep.launch.fakes.upstream import FakeUpstream

_Started = TypeVar("_Started", Server, Http)


@dataclass(frozen=True)
class Fakes:
    server: Server
    """The server to start. Only `{scratch}`, `{port}` and `{audience}`, its URL, are left to fill."""
    issuer: "Issuer | None" = None
    upstream: "FakeUpstream | None" = None

    def headers(self, url: str, identity: Identity) -> dict[str, str]:
        """What a request to the endpoint must carry to come from the identity."""
        return self.issuer.headers(identity, url) if self.issuer else {}


@contextmanager
def with_fakes(server: Server, *, http: bool = True) -> Iterator[Fakes]:
    """Start the fakes that the server needs. The result's `server` may be passed in again."""
    found = Fakes(server)
    with ExitStack() as stack:
        if reaches_fake(server) or server.upstream:
            found = stack.enter_context(_with_upstream(server))
        if server.auth and http:
            ensure_library("cryptography", lock="auth")
            from mcp_lockstep.launch.fakes.issuer import local_issuer

            issuer = stack.enter_context(local_issuer())
            found = replace(found, server=issuer.trusted_by(found.server), issuer=issuer)
        yield found


def names_fake(server: Server) -> bool:
    """Whether the server's settings hold `{upstream}`, and so need no sandbox to lead to the fake."""
    started = (server, server.http) if server.http else (server,)
    texts = [text for part in started for text in (*part.command, *part.env.values())]
    texts += server.upstream.env.values() if server.upstream else ()
    return not server.url and any("{upstream}" in text for text in texts)


def reaches_fake(server: Server) -> bool:
    """Whether the server's HTTP requests go to the fake upstream, once it is started `with_fakes`."""
    if names_fake(server):
        return True
    walls = containment_of(server).walls
    return walls is not None and not walls.open_network


@contextmanager
def _with_upstream(server: Server) -> Iterator[Fakes]:
    from mcp_lockstep.launch.fakes.upstream import fake_upstream

    settings = server.upstream or Upstream()
    with fake_upstream(settings.idempotency_header) as upstream:
        upstream.cases, upstream.traces = server.answers or server.cases, traces_of(server)
        if server.calls == "live":
            from mcp_lockstep.launch.fakes.upstream import Relay

            upstream.relay = relay = Relay(server, upstream.url)
            server = relay.server
        elif settings.openapi:
            from mcp_lockstep.launch.fakes.openapi import load_api

            upstream.api = load_api(settings.openapi)
        yield Fakes(using_upstream(server, upstream.url), upstream=upstream)


def using_upstream(server: Server, url: str) -> Server:
    """The server with `{upstream}` filled in. `upstream.env` wins over any other setting of its variables."""
    own = server.upstream.env if server.upstream else {}

    def filled(part: _Started) -> _Started:
        command = tuple(word.replace("{upstream}", url) for word in part.command)
        return replace(part, command=command, env=fill_in({**part.env, **own}, {"upstream": url}))

    declared = server.upstream or (Upstream() if names_fake(server) else None)
    server = filled(server.reaching(url))
    http = server.http and filled(server.http)
    return replace(server, http=http, upstream=declared, fake_upstream=server.fakes[-1])
