"""Temporary folders that go even if the run is killed."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from mcp_lockstep.launch import reaper


@contextmanager
def temporary_folder(prefix: str = "lockstep-", parent: Path | None = None) -> Iterator[Path]:
    reaper.start()
    folder = tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True)
    path = Path(folder.name).resolve()
    reaper.watch(path)
    try:
        yield path
    finally:
        folder.cleanup()
        reaper.forget(path)


def scratch_folder() -> AbstractContextManager[Path]:
    """The folder that `{scratch}` names. The space in its name finds servers that forget to quote a path."""
    return temporary_folder("lockstep scratch ")
