"""Serves over stdio, in both protocol eras. Stdout belongs to the protocol: log to stderr."""

from .server import server_from_environment

# >>> remote
# isort: split
import sys

from .remote.drain import drain_stdio_on_sigterm
from .remote.scopes import Scopes

SCOPES = Scopes(
    every_request="bookmarks:read",
    tools=dict.fromkeys(["archive_bookmark", "delete_bookmark", "save_bookmark"], "bookmarks:write"),
)
# <<< remote


def main() -> None:
    server = server_from_environment()
    # >>> remote
    if "--http" in sys.argv:
        # Imported only here, so that stdio starts quickly.
        from .remote.http import serve_http

        return serve_http(server, SCOPES)
    drain_stdio_on_sigterm(server)
    # <<< remote
    server.run()


if __name__ == "__main__":
    main()
