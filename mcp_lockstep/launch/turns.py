"""Making runs that share a `reset` take turns, since each would wipe out the other's state."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Final

from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.toolchain.toolbox import announce, cache_folder, digest, using_cache
from mcp_lockstep.waiting import take_lock

if TYPE_CHECKING:
    import filelock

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
