"""The fresh state that each case starts from, and the turns of runs that share a `reset`."""

import json
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from mcp_lockstep.cases.case import WithMode
from mcp_lockstep.config.servers import Server, expand
from mcp_lockstep.errors import InputError, LockstepError, ServerError
from mcp_lockstep.files import move
from mcp_lockstep.launch import services
from mcp_lockstep.launch.child import Child
from mcp_lockstep.secrets import mask
from mcp_lockstep.toolchain.toolbox import announce, cache_folder, digest, using_cache
from mcp_lockstep.waiting import take_lock

if TYPE_CHECKING:
    import filelock

_SHOWN_CHARACTERS: Final = 2000


def freshen(
    server: Server,
    scratch: Path,
    files: Mapping[str, Any],
    timeout: float,
    stop: Callable[[], object] | None = None,
) -> None:
    """Reset the services, empty the scratch folder, write a case's files there and run the reset command.

    Stopping a server that needs a restart comes before this, and starting it comes after. For one that
    keeps running, `stop` ends it, and is called if a service cannot keep its connections.
    """
    services.reset(server, scratch, stop)
    try:
        _empty(scratch)
    except PermissionError as error:
        hint = ""
        if os.name == "nt" and not server.restart:
            hint = "; Windows cannot remove an open file, so take `restart: false` out"
        raise ServerError(
            f"{server.name}: {error.filename} cannot be removed: {error.strerror}{hint}", server=server.name
        ) from error
    for name, content in files.items():
        _seed(scratch, name, content)
    if server.reset:
        _reset(server, scratch, timeout)


def placeholders(server: Server, scratch: Path) -> dict[str, str]:
    """The values for `expand`: {scratch}, and those of the services, which start if they have not yet."""
    return {
        "scratch": str(scratch),
        **(services.services_of(server, scratch).values if server.services else {}),
    }


def environment(server: Server, scratch: Path) -> dict[str, str]:
    values = placeholders(server, scratch)
    return {name: expand(value, values) for name, value in server.env.items()}


def _empty(scratch: Path) -> None:
    """Remove what a folder holds. The folder stays: a server that is not restarted may hold it open."""
    scratch.mkdir(parents=True, exist_ok=True)
    entries = list(scratch.iterdir())
    # TemporaryDirectory knows how to remove read-only files, which git leaves.
    with tempfile.TemporaryDirectory(dir=scratch) as trash:
        for entry in entries:
            if entry.is_dir() and not entry.is_symlink():
                entry.chmod(0o700)
            move(entry, Path(trash, entry.name))


def _seed(scratch: Path, name: str, content: Any) -> None:
    path, mode = scratch / name, None
    if isinstance(content, WithMode):
        content, mode = content.content, content.mode
    try:
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            # Links are followed: one that was copied could lead a later file out of the scratch folder.
            if content.is_dir():
                shutil.copytree(content, path, dirs_exist_ok=True)
            else:
                shutil.copy(content, path)
        elif not name.endswith("/"):
            path.write_bytes(_bytes(content))
        if mode is not None:
            path.chmod(mode)
    except OSError as error:
        raise InputError(f"the case's file {name} cannot be written: {error.strerror or error}") from error


def _bytes(content: Any) -> bytes:
    if isinstance(content, bytes):
        return content
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False, indent=2) + "\n"
    return text.encode(errors="replace")


def _reset(server: Server, scratch: Path, timeout: float) -> None:
    failed = f"{server.name}: the reset command ({' '.join(server.reset)})"
    command = [expand(word, placeholders(server, scratch)) for word in server.reset]
    try:
        child = Child(command, cwd=server.cwd, env={**os.environ, **environment(server, scratch)})
    except OSError as error:
        raise ServerError(f"{failed} did not start: {error.strerror}", server=server.name) from error
    with child:
        if not child.wait(timeout):
            raise ServerError(f"{failed} did not end within {timeout:g} s", server=server.name)
        if child.exit_code == 0:
            child.disown()  # It may have started a database that the server needs.
    if child.exit_code:
        output = mask(child.log())[-_SHOWN_CHARACTERS:]
        raise ServerError(f"{failed} exited with {child.exit_code}\n{output}".rstrip(), server=server.name)


HELD_VARIABLE: Final = "MCP_LOCKSTEP_HAS_TURN"
"""Set for a command whose caller holds the turn for it."""
_WAIT_MINUTES: Final = 25

_guard: Final = threading.Lock()
_locks: Final[dict[str, "filelock.BaseFileLock"]] = {}


@contextmanager
def turn(servers: Iterable[Server]) -> Iterator[None]:
    """Keep out other processes that share a server's `reset`, which would wipe out this run's state.

    Threads of this process are not kept apart.
    """
    shared: set[str] = set()
    for server in (server for server in servers if server.reset and not os.environ.get(HELD_VARIABLE)):
        shared |= {" ".join(server.reset), *(server.sandbox.connect if server.sandbox else ())}
    with ExitStack() as stack:
        for state in sorted(shared):
            stack.callback(_release, _acquire(state))
        yield


def _acquire(state: str) -> "filelock.BaseFileLock":
    late = LockstepError(f"another run with the same `reset` did not end within {_WAIT_MINUTES} minutes")
    say = partial(announce, "Waiting for another run that has the same `reset`")
    with _guard, using_cache():
        if state in _locks and _locks[state].is_locked:
            _locks[state].acquire()
        else:
            file = cache_folder() / "locks" / f"reset-{digest(state)}"
            _locks[state] = take_lock(file, _WAIT_MINUTES * 60, late, on_delay=say)
        return _locks[state]


def _release(lock: "filelock.BaseFileLock") -> None:
    with _guard:
        lock.release()
