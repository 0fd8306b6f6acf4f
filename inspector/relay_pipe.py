"""What the Inspector starts in place of a stdio server. It joins its own pipes to the engine's relay."""

import os
import socket
import sys
import threading
from contextlib import suppress


def send_stdin(relay: socket.socket) -> None:
    with suppress(OSError):
        while chunk := os.read(0, 1 << 16):
            relay.sendall(chunk)
        relay.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    with suppress(OSError), socket.create_connection(("127.0.0.1", int(os.environ["RELAY_PORT"]))) as relay:
        relay.sendall(f"{os.environ['RELAY_KEY']}\n".encode())
        threading.Thread(target=send_stdin, args=(relay,), daemon=True).start()
        while chunk := relay.recv(1 << 16):
            sys.stdout.buffer.write(chunk)
            sys.stdout.flush()
