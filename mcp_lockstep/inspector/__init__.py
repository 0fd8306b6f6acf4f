"""Running the published MCP Inspector on a server: its CLI for checks, and its page for `inspect`."""
