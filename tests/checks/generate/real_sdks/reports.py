"""A stdio server on version 1 of the Python SDK, with one tool that takes a while."""

import anyio
from mcp.server.fastmcp import FastMCP

server = FastMCP("reports", log_level="ERROR")


@server.tool()
async def build_report() -> str:
    """Build the weekly report."""
    await anyio.sleep(0.3)
    return "All is well."


server.run()
