"""A server on the real SDK that writes down each request, with faults and options that flags switch on."""

import json
import os
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import MCPServer
from mcp.server.transport_security import TransportSecuritySettings
from mcp_types import ToolAnnotations
from starlette.responses import JSONResponse, RedirectResponse


def build(flags=()):
    server = MCPServer("library", version="1", log_level="CRITICAL")

    @server.tool()
    def burn_books() -> str:
        """Listed first, and needs no argument: what a careless client would call."""
        return "burnt"

    destructive = "destructive-find" in flags or None

    @server.tool(annotations=ToolAnnotations(read_only_hint=True, destructive_hint=destructive))
    def find_book(title: str) -> str:
        """Says where a book is."""
        return f"{title}: shelf 3"

    @server.prompt()
    def recommend(genre: str) -> str:
        """Asks for a book."""
        return f"Recommend some {genre}"

    if "fixtures" in flags:

        @server.tool()
        def test_simple_text() -> str:
            """One of the harness's fixtures."""
            return "This is a simple text response for testing."

        @server.tool()
        def test_image_content() -> str:
            """Another, which ought to give an image."""
            return "no image"

    if "sse" in flags:
        return server.sse_app(sse_path="/mcp")
    guard = TransportSecuritySettings(enable_dns_rebinding_protection=False) if "any-host" in flags else None
    return server.streamable_http_app(transport_security=guard, stateless_http="stateless" in flags)


class Front:
    """Records what arrives, demands the given headers, and can send everything elsewhere."""

    def __init__(self, app, record, demands=None, redirect=None):
        self.app, self.record, self.demands, self.redirect = app, record, demands or {}, redirect

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers = {name.decode(): value.decode() for name, value in scope["headers"]}
        parts = [await receive()]
        while parts[-1].get("more_body"):
            parts.append(await receive())
        body = b"".join(part.get("body", b"") for part in parts)
        self.record({"headers": headers, **(json.loads(body) if body else {})})

        async def replay():
            return parts.pop(0) if parts else await receive()

        app = RedirectResponse(self.redirect) if self.redirect else self.app
        for name, value in self.demands.items():
            if headers.get(name) != value:
                # Quoting the credential is a real habit of servers, and must not reach our output.
                app = JSONResponse({"error": f"{headers.get(name)} will not do"}, 401)
        return await app(scope, replay, send)


def append(request):
    with Path("requests.jsonl").open("a") as log:
        print(json.dumps(request), file=log)


if __name__ == "__main__":
    app = Front(build(sys.argv[1:]), append)
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ["PORT"]), log_level="critical")
