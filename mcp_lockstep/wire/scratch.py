"""The folder that `{scratch}` names, and the return to fresh state between cases."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp_lockstep.errors import ServerError
from mcp_lockstep.servers import Server
from mcp_lockstep.wire.excerpts import stderr_tail
from mcp_lockstep.wire.process import Process


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new, empty folder. The space in its name finds servers that forget to quote a path."""
    with tempfile.TemporaryDirectory(prefix="lockstep scratch ", ignore_cleanup_errors=True) as name:
        yield Path(name).resolve()


def empty(scratch: Path) -> None:
    """Remove what is in the folder. The folder stays, since a running server may hold it open."""
    scratch.mkdir(exist_ok=True)
    # TemporaryDirectory knows how to remove read-only files, which git leaves.
    with tempfile.TemporaryDirectory(dir=scratch) as trash:
        for entry in list(scratch.iterdir()):
            if entry != Path(trash):
                if entry.is_dir() and not entry.is_symlink():
                    entry.chmod(0o700)
                entry.rename(Path(trash, entry.name))


def reset(server: Server, scratch: Path, timeout: float) -> None:
    """Fresh state: empty the folder, then run the server's `reset` command if it has one."""
    empty(scratch)
    if not server.reset:
        return
    with Process(server, server.reset, {"scratch": str(scratch)}) as process:
        finished = process.wait(timeout)
    if not finished or process.exit_code:
        cause = process.ending() if finished else f"did not finish within {timeout:g} s"
        raise ServerError(f"{server.name}: the reset command {cause}{stderr_tail(process.log())}")
