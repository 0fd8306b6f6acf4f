"""Letting one process at a time install into a folder, across the cells of a run and across runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mcp_lockstep.toolchain.toolbox import (
    INSTALL_SECONDS,
    SetupError,
    cache_folder,
    digest,
    using_cache,
)


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Let one process at a time install into a folder, across the cells of a run and across runs."""
    import filelock

    lock = cache_folder() / "locks" / digest(str(folder))
    with using_cache():
        lock.parent.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(lock).acquire(timeout=2 * INSTALL_SECONDS)
        except filelock.Timeout as error:
            raise SetupError(f"gave up waiting for another run to finish installing into {folder}") from error
    with held:
        yield
