"""Streamable HTTP: both protocol eras on one endpoint."""

import os
from socket import socket
from types import FrameType

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from sse_starlette.sse import AppStatus
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

from .auth import RequireToken
from .drain import exit_if_draining_takes_too_long
from .guards import MAX_BODY_BYTES, bounded_results, known_hosts_and_origins
from .log import log
from .scopes import Scopes
from .settings import HttpSettings, http_settings


def serve_http(server: MCPServer, scopes: Scopes) -> None:
    settings = http_settings(os.environ)
    log("starting", host=settings.host, port=settings.port, auth=settings.auth is not None)
    _DrainingServer(_build_app(server, scopes, settings), settings).run()


def _build_app(server: MCPServer, scopes: Scopes, settings: HttpSettings) -> ASGIApp:
    """A request passes these layers from the last to the first."""
    server.middleware.append(bounded_results)
    # The SDK keeps the legacy era's sessions, each for the caller who opened it, and cancels in both eras.
    app: ASGIApp = server.streamable_http_app(
        max_request_body_size=MAX_BODY_BYTES,
        # Our own guard does this, ahead of auth.
        transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
    )
    if settings.auth:
        server.middleware.append(scopes.enforce)
        app = RequireToken(app, settings.auth, scopes)
    app = CORSMiddleware(
        app,
        allow_origins=settings.allowed_origins,
        allow_methods=["GET", "POST", "DELETE"],
        allow_headers=["*"],
        expose_headers=["Mcp-Session-Id", "WWW-Authenticate"],
    )
    return known_hosts_and_origins(app, settings)


class _DrainingServer(uvicorn.Server):
    """On a signal: stop listening, end the streams that only wait for news, let calls finish, exit 0."""

    def __init__(self, app: ASGIApp, settings: HttpSettings) -> None:
        # Left on, this would cut every stream, also those of calls in flight.
        AppStatus.enable_automatic_graceful_drain = False
        self._app = app
        self._waiting: set[anyio.CancelScope] = set()
        host, port = settings.host, settings.port
        config = uvicorn.Config(self._handle, host, port, interface="asgi3", ws="none", log_level="warning")
        super().__init__(config)

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        listens = (b"mcp-method", b"subscriptions/listen") in scope.get("headers", [])
        with anyio.CancelScope() as stream:
            if listens or scope.get("method") == "GET":
                self._waiting.add(stream)
            try:
                await self._app(scope, receive, send)
            finally:
                self._waiting.discard(stream)
        if stream.cancelled_caught:
            await send({"type": "http.response.body"})

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        # Uvicorn's own would raise the signal again after draining, and so die of it.
        self.should_exit = True

    async def shutdown(self, sockets: list[socket] | None = None) -> None:
        exit_if_draining_takes_too_long()
        for stream in self._waiting:
            stream.cancel()
        await super().shutdown(sockets)
