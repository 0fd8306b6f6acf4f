"""A case file that is rewritten as its session grows, and that never takes the place of another."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from mcp_lockstep.files import only_writer


class NewFile:
    def __init__(self, wanted: Path) -> None:
        self.path = self._wanted = wanted
        self._written: tuple[int, ...] | None = None

    def write(self, lines: Callable[[Path], Iterable[str]]) -> None:
        """Write atomically, under the first free name. A file that someone has edited meanwhile stays."""
        draft = self._wanted.with_name(f".{self._wanted.name}.{os.getpid()}.tmp")
        with only_writer(self._wanted.parent):
            try:
                with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
                    file.writelines(lines(self._wanted))
                if self._written is None or self._written != _stamp(self.path):
                    self.path = next(path for path in _numbered(self._wanted) if not os.path.lexists(path))
                self._written = _stamp(draft)
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)


def _numbered(path: Path) -> Iterator[Path]:
    """The names to try: `a.yml`, `a-2.yml`, `a-3.yml` and so on."""
    yield path
    for number in range(2, 1_000_000):
        yield path.with_name(f"{path.stem}-{number}{path.suffix}")


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
