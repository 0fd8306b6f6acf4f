"""Finding out how this machine builds a sandbox, and proving that one holds."""

import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from mcp_lockstep.errors import LockstepError
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.launch.sandbox.session import Sandbox, Walls
from mcp_lockstep.toolchain.runtimes import fetch
from mcp_lockstep.toolchain.toolbox import SetupError

BUBBLEWRAP: Final = ("bubblewrap", "0.11")
_SECONDS: Final = 60
_ROOM_FOR_LAYERS: Final = 1 << 30
_ALLOW_NAMESPACES: Final = (
    "On Ubuntu, run `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`; "
    "start a container with `--privileged`"
)
# Making a folder where one was deleted needs extended attributes, which not every layer can store.
_ATTEMPTS: Final = """
import _socket, os, sys
os.rmdir(".old/empty"), os.rmdir(".old"), os.mkdir(".old"), open("written", "x").close()
for family, address in ((_socket.AF_INET, ("127.0.0.1", int(sys.argv[1]))), (_socket.AF_UNIX, "socket")):
    _socket.socket(family).connect_ex(address)
"""


class NoSandbox(Exception):
    """This machine cannot build a sandbox. The message is the cause."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.fix = fix


def proven_walls() -> Walls:
    """Settings with which a trial sandbox held. Raises NoSandbox, or LockstepError if one leaked."""
    if sys.platform != "linux":
        raise NoSandbox("only Linux has one", "Run the gate on Linux, as CI does, or in WSL")
    try:
        bwrap = str(fetch(*BUBBLEWRAP) / "bin/bwrap")
    except SetupError as error:
        fix = "Run this once with a network, or set MCP_LOCKSTEP_CHANNEL to a mirror of conda-forge"
        raise NoSandbox(f"bubblewrap could not be fetched ({_last_line(str(error))})", fix) from error
    faults = []
    for walls in _candidates(bwrap):
        if (fault := _why_it_fails(walls)) is None:
            return walls
        faults.append(fault)
    raise NoSandbox(f"this machine refuses to build one ({faults[0]})", _ALLOW_NAMESPACES)


def _candidates(bwrap: str) -> Iterator[Walls]:
    """The settings to try. A layer in memory comes first: a disk is flushed when an overlay on it goes."""
    places = [tempfile.gettempdir(), "/dev/shm"]
    with suppress(OSError):
        if shutil.disk_usage("/dev/shm").free > _ROOM_FOR_LAYERS:
            places.reverse()
    for user_namespace in (False, True) if os.getuid() == 0 else (True,):
        yield from (Walls(bwrap, user_namespace, place) for place in places if os.access(place, os.W_OK))


def _why_it_fails(walls: Walls) -> str | None:
    with (
        temporary_folder() as folder,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as unix,
    ):
        (folder / ".old/empty").mkdir(parents=True)  # A hidden folder is not copied into the layer.
        # The path of a socket has a limit that a deep temporary folder can pass.
        handle = os.open(folder, os.O_PATH)
        unix.bind(f"/proc/self/fd/{handle}/socket")
        os.close(handle)
        unix.listen()
        command = [sys.executable, "-I", "-S", "-c", _ATTEMPTS, str(tcp.getsockname()[1])]
        try:
            with (
                Sandbox(walls, command, folder, {}) as sandbox,
                Child(sandbox.command, cwd=folder, env={}, descriptors=sandbox.descriptors) as child,
            ):
                with suppress(OSError):  # Its log has the cause.
                    sandbox.started()
                if ended := child.wait(_SECONDS):
                    child.finish()
        except OSError as error:
            return str(error)
        reached = {"a file": (folder / "written").exists(), "a TCP port": _was_called(tcp)}
        reached["a Unix socket"] = _was_called(unix)
    if leaks := [name for name, leaked in reached.items() if leaked]:
        raise LockstepError(
            f"the sandbox does not hold: a trial in it reached {' and '.join(leaks)} outside, so no server "
            f"was started. Delete {Path(walls.bwrap).parents[1]} to fetch bubblewrap again, or pass "
            "--no-sandbox"
        )
    if not ended:
        return f"a trial did not end within {_SECONDS} s"
    return (_last_line(child.log()) or f"a trial {child.ending()}") if child.exit_code else None


def _was_called(listener: socket.socket) -> bool:
    listener.setblocking(False)
    with suppress(BlockingIOError):
        listener.accept()[0].close()
        return True
    return False


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:200]
