"""Giving a server the stand-ins that its settings ask for."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mcp_lockstep.config import Identity
from mcp_lockstep.config.servers import Server
from mcp_lockstep.toolchain.toolbox import ensure_library

if TYPE_CHECKING:
    from mcp_lockstep.launch.fakes.issuer import Issuer
    from mcp_lockstep.launch.fakes.upstream import FakeUpstream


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
    """Start the fakes that `auth` and `upstream` ask for. The result's `server` may be passed in again."""
    found = Fakes(server)
    with ExitStack() as stack:
        if server.upstream:
            from mcp_lockstep.launch.fakes.upstream import fake_upstream

            upstream = stack.enter_context(fake_upstream(server.upstream.idempotency_header))
            found = replace(found, server=upstream.used_by(found.server), upstream=upstream)
        if server.auth and http:
            ensure_library("cryptography", lock="auth")
            from mcp_lockstep.launch.fakes.issuer import local_issuer

            issuer = stack.enter_context(local_issuer())
            found = replace(found, server=issuer.trusted_by(found.server), issuer=issuer)
        yield found
