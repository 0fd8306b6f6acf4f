"""`__main__.py ADDRESS COMMAND...` has the engine run a command in a sandbox, on this process's own pipes.

launch/launcher.py is the other end. This runs before every start of a server, so it imports only built-ins.
"""

import _signal  # type: ignore[import-not-found]
import _socket
import os
import sys

if __name__ == "__main__":
    engine = _socket.socket(_socket.AF_UNIX)
    engine.connect(f"\0{sys.argv[1]}")
    pipes = b"".join(descriptor.to_bytes(4, sys.byteorder) for descriptor in (0, 1, 2))
    engine.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, pipes)])
    for number in (_signal.SIGINT, _signal.SIGTERM, _signal.SIGHUP):
        _signal.signal(number, lambda received, _: engine.send(bytes([received])))
    os.close(0)
    os.close(1)
    exit_code = engine.recv(1)  # Whoever started this process has the deadline.
    os._exit(exit_code[0] if exit_code else 1)
