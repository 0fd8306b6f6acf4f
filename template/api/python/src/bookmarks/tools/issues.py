from typing import Annotated

from mcp.server import MCPServer
from mcp_types import CallToolResult, ToolAnnotations
from pydantic import Field

from ..api import Api
from ..strict import Output, reply


class Issue(Output):
    number: Annotated[int, Field(ge=1, le=1_000_000_000)]
    title: str
    state: str


def shown(issue: Issue) -> CallToolResult:
    return reply(f"#{issue.number} {issue.title} ({issue.state})", issue)


def register(server: MCPServer, api: Api) -> None:
    @server.tool(annotations=ToolAnnotations(read_only_hint=True, open_world_hint=True))
    async def get_issue(
        number: Annotated[int, Field(description="The issue's number.", ge=1, le=1_000_000_000)],
    ) -> Annotated[CallToolResult, Issue]:
        """Read an issue of the tracker."""
        return shown(await api.request("GET", f"/issues/{number}", Issue))

    @server.tool(
        annotations=ToolAnnotations(read_only_hint=False, destructive_hint=False, open_world_hint=True)
    )
    async def create_issue(
        title: Annotated[str, Field(description="What is wrong, in one line.", min_length=1)],
    ) -> Annotated[CallToolResult, Issue]:
        """Open a new issue in the tracker."""
        return shown(await api.request("POST", "/issues", Issue, {"title": title}))
