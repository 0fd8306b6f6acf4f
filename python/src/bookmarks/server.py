"""Builds the server from its tools and what they depend on."""

import os
from pathlib import Path

from mcp.server import MCPServer

from .store import FileStore, Store
from .strict import StrictServer
from .tools import save_bookmark, search_bookmarks

NAME = "bookmarks"
VERSION = "0.1.0"


def build_server(store: Store) -> MCPServer:
    server = StrictServer(NAME, version=VERSION, log_level="WARNING")
    save_bookmark.register(server, store)
    search_bookmarks.register(server, store)
    return server


def server_from_environment() -> MCPServer:
    file = os.environ.get("BOOKMARKS_FILE") or Path.home() / ".bookmarks.json"
    return build_server(FileStore(Path(file)))
