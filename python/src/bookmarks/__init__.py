"""An MCP server. server.py builds it."""
