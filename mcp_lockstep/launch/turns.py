"""Making runs that share a `reset` take turns, since each would wipe out the other's state."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Final

from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.toolchain.toolbox import announce, cache_folder, digest, using_cache

if TYPE_CHECKING:
    import filelock

HELD_VARIABLE: Final = "MCP_LOCKSTEP_HAS_TURN"
"""Set for a command whose caller holds the turn for it."""
_WAIT_MINUTES: Final = 25
_QUIET_SECONDS: Final = 2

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
    import filelock

    with _guard, using_cache():
        if state not in _locks:
            file = cache_folder() / "locks" / f"reset-{digest(state)}"
            file.parent.mkdir(parents=True, exist_ok=True)
            _locks[state] = filelock.FileLock(file, thread_local=False)
        for seconds in (_QUIET_SECONDS, _WAIT_MINUTES * 60):
            try:
                _locks[state].acquire(timeout=seconds)
                return _locks[state]
            except filelock.Timeout:
                announce("Waiting for another run that has the same `reset`")
    raise LockstepError(f"another run with the same `reset` did not end within {_WAIT_MINUTES} minutes")


def _release(lock: "filelock.BaseFileLock") -> None:
    with _guard:
        lock.release()
