"""Serves over stdio, in both protocol eras. Stdout belongs to the protocol: log to stderr."""

import gc


def main() -> None:
    # A host waits for this import at each start. The SDK's objects live until exit, so keeping the
    # garbage collector away from them saves a fifth of the time.
    gc.disable()
    from .server import server_from_environment

    gc.freeze()
    gc.enable()

    server = server_from_environment()
    # >>> remote
    import sys

    from .remote.drain import drain_stdio_on_sigterm

    if "--http" in sys.argv:
        # Imported only here, so that stdio starts quickly.
        from .remote.http import serve_http
        from .remote.scopes import Scopes

        writers = dict.fromkeys(["archive_bookmark", "delete_bookmark", "save_bookmark"], "bookmarks:write")
        return serve_http(server, Scopes(every_request="bookmarks:read", tools=writers))
    drain_stdio_on_sigterm(server)
    # <<< remote
    server.run()


if __name__ == "__main__":
    main()
