"""One run of a server, on either transport, with a client for each identity that calls it."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_lockstep.checks.calling.late_lists import await_late_lists
from mcp_lockstep.checks.calling.on_stdio import connect
from mcp_lockstep.client.client import Client, Persona
from mcp_lockstep.client.listening import settle_in
from mcp_lockstep.client.stdio import StdioTransport
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import TransportName
from mcp_lockstep.eras import Era
from mcp_lockstep.launch.fakes import Fakes
from mcp_lockstep.launch.process import Process
from mcp_lockstep.secrets import register_server
from mcp_lockstep.snapshot import Entry, stamp

if TYPE_CHECKING:
    from mcp_lockstep.launch.endpoint import Endpoint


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
        persona: Persona,
    ) -> None:
        super().__init__()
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
                self._over_http(identity) if self._transport == "http" else self._over_stdio()
            )
            await_late_lists(self.clients[name])
            settle_in(self.clients[name])
            if len(self.clients) == 1:
                self._written_at_start = self._stamps()
        return self.clients[name]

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
        return sandbox.network.refused() if sandbox and sandbox.network else []

    def log(self) -> str:
        return self.process.log() if self.process else ""

    def _stamps(self) -> dict[str, object]:
        return {name: entry and stamp(entry.status) for name, entry in self.written().items()}

    def _over_stdio(self) -> Client:
        server = replace(self._fakes.server, env={**self._fakes.server.env, **self._env})
        client = self.enter_context(
            connect(
                server, self._era, timeout=self._config.timeout, scratch=self._scratch, persona=self._persona
            )
        )
        assert isinstance(client.transport, StdioTransport)
        self.process = client.transport.process
        return client

    def _over_http(self, identity: str | None) -> Client:
        from mcp_lockstep.checks.calling.serving import on_http
        from mcp_lockstep.client.http.http_client import connect_to
        from mcp_lockstep.launch.endpoint import endpoint_of

        server, timeout = self._fakes.server, self._config.timeout
        if server.url:
            return self.enter_context(
                connect_to(server, self._era, endpoint_of(server), timeout=timeout, persona=self._persona)
            )
        if self._endpoint is None:
            register_server(replace(server, env=self._env))
            self._endpoint = self.enter_context(on_http(self._fakes, self._scratch, self._config, self._env))
            self.process = self._endpoint.process
        endpoint = self._endpoint
        if issuer := self._fakes.issuer:
            token = issuer.token(self._config.identity(server, identity), endpoint.audience)
            self.tokens.add(token)
            endpoint = endpoint.with_token(token)
        return self.enter_context(
            connect_to(server, self._era, endpoint, timeout=timeout, persona=self._persona)
        )
