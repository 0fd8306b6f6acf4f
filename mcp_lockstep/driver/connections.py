"""Starting a server on stdio or HTTP with all that it needs around it, and connecting to it."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Final

from mcp_lockstep.client.client import PLAIN_PROFILE, Client, ClientProfile, encode, greet
from mcp_lockstep.client.http.exchange import JSON, STREAM, fetch
from mcp_lockstep.client.http.http_client import HttpClient, attach
from mcp_lockstep.client.observer import Watcher
from mcp_lockstep.client.opening import prepare_client
from mcp_lockstep.client.transport import StdioTransport
from mcp_lockstep.config import Config, Identity
from mcp_lockstep.config.servers import Http, Server, TransportName
from mcp_lockstep.driver.late_lists import await_late_lists
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import Entry, stamp
from mcp_lockstep.launch import services
from mcp_lockstep.launch.cleanup import scratch_folder
from mcp_lockstep.launch.endpoint import Endpoint, endpoint_of, launch
from mcp_lockstep.launch.fakes import Fakes, with_fakes
from mcp_lockstep.launch.process import Process
from mcp_lockstep.launch.state import freshen, turn
from mcp_lockstep.secrets import register_server

if TYPE_CHECKING:
    from mcp_lockstep.launch.fakes.issuer import Issuer

# Servers may share what they reset, such as a database.
_resetting: Final = threading.Lock()


@contextmanager
def initial_scratch(server: Server, timeout: float) -> Iterator[Path]:
    """A scratch folder for a start outside any case. The server may need what its `reset` makes."""
    with turn([server]), scratch_folder() as scratch:
        if server.reset:
            with _resetting:
                freshen(server, scratch, {}, timeout)
        else:
            services.reset(server, scratch)  # Their start must not count as the server's.
        with services.watched(server, scratch):
            yield scratch


@contextmanager
def start(
    server: Server,
    era: Era,
    *,
    timeout: float,
    scratch: Path | None = None,
    grace: float = 1,
    watcher: Watcher | None = None,
    fork: Process | None = None,
) -> Iterator[Client]:
    """A stdio client that has sent nothing yet. On leaving, the server has `grace` seconds to exit."""
    if not server.command:
        raise InputError(f"{server.name}: has no 'command' that starts it on stdio", server=server.name)
    register_server(server)
    with ExitStack() as stack:
        scratch = scratch or stack.enter_context(initial_scratch(server, timeout))
        process = fork or Process(server, server.command, {"scratch": str(scratch)}, stdio=True)
        transport = StdioTransport(process)
        stack.callback(transport.close, 0)
        client = Client(server, era, transport, timeout, watcher)
        yield client
        client.close(grace)


@contextmanager
def connect(
    server: Server,
    era: Era,
    *,
    timeout: float,
    scratch: Path | None = None,
    grace: float = 1,
    persona: ClientProfile = PLAIN_PROFILE,
) -> Iterator[Client]:
    """A client that has done its era's handshake. Raises ServerError if the server does not get that far."""
    with start(server, era, timeout=timeout, scratch=scratch, grace=grace) as client:
        greet(client, persona)
        yield client


class Connections(ExitStack):
    """Starts the server when a client is first asked for. Leaving ends every session, and the server."""

    def __init__(
        self,
        fakes: Fakes,
        era: Era,
        transport: TransportName,
        config: Config,
        scratch: Path,
        env: Mapping[str, str],
        persona: ClientProfile,
    ) -> None:
        super().__init__()
        self.fork: Process | None = None
        """A process to connect to on stdio, in place of starting one."""
        self.clients: dict[str, Client] = {}
        self.process: Process | None = None
        """The server's process, once it runs and if the gate started it."""
        self.tokens: set[str] = set()
        """The tokens that the local issuer signed for the clients."""
        self._fakes, self._transport, self._config = fakes, transport, config
        self._era: Era = era
        self._scratch, self._env, self._persona = scratch, env, persona
        self._endpoint: Endpoint | None = None
        self._written_at_start: Mapping[str, object] = {}

    def client(self, identity: str | None = None) -> Client:
        """The identity's client. Raises ServerError if the server does not start, or refuses the identity."""
        name = self._config.identity(self._fakes.server, identity).name
        if name not in self.clients:
            self.clients[name] = (
                self.enter_context(self._over_http(identity))
                if self._transport == "http"
                else self._over_stdio()
            )
            await_late_lists(self.clients[name])
            prepare_client(self.clients[name])
            if len(self.clients) == 1:
                self._written_at_start = self._stamps()
        return self.clients[name]

    def another(self) -> AbstractContextManager[Client]:
        """One more client of the default identity, on HTTP."""
        return self._over_http(None)

    def written(self) -> Mapping[str, Entry | None]:
        """What the server has changed or (None) deleted outside {scratch}. Only a sandbox shows that."""
        sandbox = self.process and self.process.sandbox
        return sandbox.layer.written() if sandbox else {}

    @property
    def has_written(self) -> bool:
        """Whether the server has written outside {scratch} since it started."""
        return self._stamps() != self._written_at_start

    def locate(self, name: str) -> Path | None:
        """Where the file is that the server sees under a name such as `~/notes.json`."""
        written = self.written()
        if name in written:
            entry = written[name]
            return Path(entry.path) if entry else None
        return self.process.as_found(name) if self.process else None

    def refused(self) -> list[str]:
        """The addresses that the sandbox has kept the server from."""
        sandbox = self.process and self.process.sandbox
        return sandbox.refused() if sandbox else []

    def log(self) -> str:
        return self.process.log() if self.process else ""

    def _stamps(self) -> dict[str, object]:
        return {name: entry and stamp(entry.status) for name, entry in self.written().items()}

    def _over_stdio(self) -> Client:
        server = replace(self._fakes.server, env={**self._fakes.server.env, **self._env})
        with ExitStack() as stack:
            client = stack.enter_context(
                start(server, self._era, timeout=self._config.timeout, scratch=self._scratch, fork=self.fork)
            )
            greet(client, self._persona)
            self.push(stack.pop_all())
        assert isinstance(client.transport, StdioTransport)
        self.process = client.transport.process
        return client

    def _over_http(self, identity: str | None) -> AbstractContextManager[Client]:
        from mcp_lockstep.client.http.http_client import connect_to

        server, timeout = self._fakes.server, self._config.timeout
        if server.url:
            return connect_to(server, self._era, endpoint_of(server), timeout=timeout, persona=self._persona)
        if self._endpoint is None:
            register_server(replace(server, env=self._env))
            self._endpoint = self.enter_context(on_http(self._fakes, self._scratch, self._config, self._env))
            self.process = self._endpoint.process
        endpoint = self._endpoint
        if issuer := self._fakes.issuer:
            token = issuer.token(self._config.identity(server, identity), endpoint.audience)
            self.tokens.add(token)
            endpoint = endpoint.with_token(token)
        return connect_to(server, self._era, endpoint, timeout=timeout, persona=self._persona)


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
