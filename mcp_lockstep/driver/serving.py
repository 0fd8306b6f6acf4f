"""A server on HTTP with all that it needs around it, and the default caller's credentials."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_lockstep.client.client import encode
from mcp_lockstep.client.http.exchange import fetch
from mcp_lockstep.client.http.headers import JSON, STREAM
from mcp_lockstep.client.http.http_client import HttpClient, attach
from mcp_lockstep.client.observer import Watcher
from mcp_lockstep.config import Config, Identity
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.driver.connections import initial_scratch
from mcp_lockstep.eras import Era
from mcp_lockstep.launch.endpoint import Endpoint, endpoint_of
from mcp_lockstep.launch.fakes import Fakes, with_fakes
from mcp_lockstep.launch.listener import launch
from mcp_lockstep.launch.process import Process

if TYPE_CHECKING:
    from mcp_lockstep.launch.fakes.issuer import Issuer


@dataclass(frozen=True)
class Serving:
    endpoint: Endpoint
    """The endpoint, with the default identity's token under `auth`, and the `headers` of a `url`."""
    fakes: Fakes


@dataclass(frozen=True, kw_only=True)
class Deployed(Http):
    """A server's `http`, where more than its own process must be started, such as a proxy and replicas."""

    start: Callable[[Server, Path, Mapping[str, str] | None], AbstractContextManager[Endpoint]]


@contextmanager
def on_http(
    fakes: Fakes, scratch: Path, config: Config, env: Mapping[str, str] | None = None
) -> Iterator[Endpoint]:
    """The server, listening, with its issuer set to sign the type of token that it takes."""
    server = fakes.server
    with (
        server.http.start(server, scratch, env)
        if isinstance(server.http, Deployed)
        else launch(server, scratch, timeout=config.timeout, env=env)
    ) as endpoint:
        if fakes.issuer:
            _choose_token_type(fakes.issuer, endpoint, config.identity(fakes.server), config.timeout)
        yield endpoint


def _choose_token_type(issuer: "Issuer", endpoint: Endpoint, identity: Identity, timeout: float) -> None:
    """Find a token type that the server takes, by a ping. If it takes none, the auth checks say so."""
    from mcp_lockstep.launch.fakes.issuer import TOKEN_TYPES

    ping = encode({"jsonrpc": "2.0", "id": 0, "method": "ping"})
    for token_type in TOKEN_TYPES:
        issuer.token_type = token_type
        headers = {"Content-Type": JSON, "Accept": f"{JSON}, {STREAM}"}
        headers |= issuer.headers(identity, endpoint.audience)
        if fetch(endpoint, "POST", headers, ping, timeout=timeout, head_only=True).status not in (401, 403):
            return


@contextmanager
def serving(server: Server, config: Config, scratch: Path | None = None) -> Iterator[Serving]:
    """Start the server, its issuer and its fake upstream. One with a `url` runs already."""
    with ExitStack() as stack:
        fakes = stack.enter_context(with_fakes(server))
        if server.url:
            endpoint = endpoint_of(server)
        else:
            if scratch is None:
                scratch = stack.enter_context(initial_scratch(fakes.server, config.timeout))
            endpoint = stack.enter_context(on_http(fakes, scratch, config))
            endpoint = endpoint.with_headers(fakes.headers(endpoint.audience, config.identity(server)))
        yield Serving(endpoint, fakes)


class SharedServer:
    """Keeps a server running for one client after another, and so starts it again once it has exited."""

    def __init__(self, server: Server, config: Config, stack: ExitStack) -> None:
        self._server, self._config, self._stack = server, config, stack
        self._endpoint = stack.enter_context(serving(server, config)).endpoint

    @property
    def process(self) -> Process | None:
        return self._endpoint.process

    def attach(self, era: Era, watcher: Watcher | None = None) -> AbstractContextManager[HttpClient]:
        if self.process and self.process.exit_code is not None:
            self._stack.close()
            self._endpoint = self._stack.enter_context(serving(self._server, self._config)).endpoint
        return attach(self._server, era, self._endpoint, timeout=self._config.timeout, watcher=watcher)


@contextmanager
def shared_server(server: Server, config: Config) -> Iterator[SharedServer]:
    with ExitStack() as stack:
        yield SharedServer(server, config, stack)
