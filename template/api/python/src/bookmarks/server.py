"""Builds the server from its tools."""

import os
from importlib.metadata import version

from mcp.server import MCPServer

# >>> remote
from .remote.settings import request_state_security

# isort: split
# <<< remote
from .api import Api
from .strict import StrictServer
from .tools import issues

NAME = "bookmarks"
VERSION = version("bookmarks")  # From pyproject.toml.


def server_from_environment() -> MCPServer:
    """Read your settings here, and pass each tool what it depends on."""
    api = Api(os.environ.get("API_URL", "https://tracker.example.com/v1"), os.environ.get("API_KEY", ""))
    server = StrictServer(
        NAME,
        version=VERSION,
        log_level="WARNING",
        # >>> remote
        request_state_security=request_state_security(os.environ),
        # <<< remote
    )
    issues.register(server, api)
    return server
