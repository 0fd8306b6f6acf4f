"""Driving a server object with the SDK's own client."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio
from mcp import Client
from mcp.server import MCPServer, Server

from mcp_lockstep.cases.case import Case
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.eras import REVISIONS
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.state import freshen
from mcp_lockstep.pytest_plugin.conversation import Conversation
from mcp_lockstep.pytest_plugin.sdk_requests import list_all, send, succeeded
from mcp_lockstep.suites.contract_outline import pinned_lists
from mcp_lockstep.suites.pytest_cells import without_traceback
from mcp_lockstep.suites.server_in_era import ServerInEra

CreateServer = Callable[[], object]
"""A function that returns the SDK's `MCPServer` or low-level `Server`, or a `fastmcp.FastMCP`."""


class Lockstep:
    """Tests a server in process. Each method builds it with `create_server` once the state is fresh."""

    def __init__(self, cell: ServerInEra, scratch: Path) -> None:
        self._cell = cell
        self.era = cell.era
        self.scratch = scratch

    def check_contract(self, create_server: CreateServer) -> None:
        """Fail unless every page of the server's lists has the contract's outline."""

        async def check(client: Client) -> None:
            contract = load_contract(self._cell.config.contract)
            listed = {kind: await list_all(client, kind, self._cell) for kind in pinned_lists(contract)}
            self._cell.require_contract(contract, listed)

        self._run(create_server, {}, check)

    def play(self, case: Case, create_server: CreateServer) -> None:
        """Fail at the first step of the case that does not go as expected."""
        conversation = Conversation(case, self._cell, self.scratch)
        self._run(create_server, dict(case.files), conversation.run, **conversation.client_options())

    @asynccontextmanager
    async def connect(self, create_server: CreateServer, **options: Any) -> AsyncIterator[Client]:
        """A client connected in this era, for tests of your own. The options are those of `mcp.Client`."""
        mode = "legacy" if self.era == "legacy" else REVISIONS["modern"][0]
        failure = None
        server = create_server()  # Kept in a name: FastMCP's inner server refers to it only weakly.
        async with Client(_sdk_server(server), mode=mode, **options) as client:
            try:
                self._cell.require_era(await self._revisions(client))
                yield client
            except Exception as error:
                failure = error  # Raised inside the client, it would be wrapped in an ExceptionGroup.
        if failure:
            raise failure

    def _run(
        self,
        create_server: CreateServer,
        files: dict[str, Any],
        test: Callable[[Client], Awaitable[None]],
        **options: Any,
    ) -> None:
        async def run() -> None:
            async with self.connect(create_server, **options) as client:
                await test(client)

        with without_traceback():
            freshen(self._cell.server, self.scratch, files, self._cell.config.timeout)
            anyio.run(run)

    async def _revisions(self, client: Client) -> list[str]:
        if self.era == "legacy":
            return [client.protocol_version]
        # A client pinned to a modern revision does not negotiate, so the server has to be asked.
        outcome = await send(client, "server/discover", {}, self._cell.config.timeout)
        return list(succeeded("server/discover", outcome, self._cell)["supportedVersions"])


def _sdk_server(server: object) -> MCPServer[Any] | Server[Any]:
    # FastMCP has no public name for the SDK's server inside it, which also runs its lifespan and middleware.
    inner = getattr(server, "_mcp_server", server)
    if not isinstance(inner, MCPServer | Server):
        raise InputError(
            f"the function that builds the server returned {type(server).__name__}; it must return "
            "an MCPServer or a Server of mcp 2, or a FastMCP of fastmcp 4"
        )
    return inner
