"""`socket_source.py FD COMMAND...` runs in a new network namespace, and hands out sockets that belong to it.

Each request on the Unix socket FD is a family, a type and a protocol. At the request for family 0 it becomes
COMMAND, and with type 1 a copy of it serves on. It delays every start, so it imports only what is built in.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys


def serve(channel: _socket.socket) -> bytes:
    """Returns the request to start the command, or nothing once the gate has gone."""
    while (request := channel.recv(3)) and request[0]:
        try:
            made = _socket.socket(*request)
        except OSError:
            channel.send(b"-")
            continue
        descriptor = made.fileno().to_bytes(4, sys.byteorder)
        channel.sendmsg([b"+"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])
        made.close()
    return request


def main(channel: _socket.socket, command: list[str]) -> None:
    start = serve(channel)
    if not start:
        return
    if not start[1] or os.fork():
        channel.close()
        # Python has set LC_CTYPE and ignored these signals, which the server must not inherit.
        for number in (_signal.SIGPIPE, _signal.SIGXFSZ):
            _signal.signal(number, _signal.SIG_DFL)
        with open("/proc/self/environ", "rb") as file:  # noqa: PTH123 - pathlib is slow to import.
            pairs = [line.partition(b"=") for line in file.read().split(b"\0") if line]
        os.execve(command[0], command, {name: value for name, _, value in pairs})
    os.closerange(0, 3)
    serve(channel)


if __name__ == "__main__":
    main(_socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])
