"""Serves over stdio, in both protocol eras. Stdout belongs to the protocol: log to stderr."""

from .server import server_from_environment


def main() -> None:
    server_from_environment().run()


if __name__ == "__main__":
    main()
