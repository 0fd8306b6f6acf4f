"""Which scopes a token needs, and tools that exist only for those who have them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mcp import MCPError
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.context import CallNext, HandlerResult, ServerRequestContext
from mcp_types import INVALID_PARAMS


@dataclass(frozen=True)
class Scopes:
    every_request: str
    tools: Mapping[str, str] = field(default_factory=dict)
    """The further scope that it takes to see and call a tool."""

    def supported(self) -> list[str]:
        return list(dict.fromkeys([self.every_request, *self.tools.values()]))

    async def enforce(self, ctx: ServerRequestContext[Any, Any], call_next: CallNext) -> HandlerResult:
        """Server middleware. It reads each request's own token, so a session keeps no earlier rights."""
        token = get_access_token()
        granted = token.scopes if token else []
        hidden = [tool for tool, scope in self.tools.items() if scope not in granted]
        if ctx.method == "tools/call" and (name := (ctx.params or {}).get("name")) in hidden:
            raise MCPError(INVALID_PARAMS, f"Tool {name} not found")
        result = await call_next(ctx)
        if ctx.method == "tools/list":
            assert isinstance(result, dict)
            result["tools"] = [tool for tool in result["tools"] if tool["name"] not in hidden]
        return result
