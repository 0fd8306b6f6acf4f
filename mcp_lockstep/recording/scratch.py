"""The folder that `{scratch}` names while calls are recorded."""

import argparse
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final
from urllib.parse import quote

from mcp_lockstep.checks.calling.on_stdio import first_state
from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import InputError
from mcp_lockstep.recording.ignored_files import ignored_at, ignored_where_they_are

_MOST_FILES: Final = 2000
_MOST_BYTES: Final = 32 << 20
_LONGEST_PATH: Final = 1000


@dataclass(frozen=True)
class Scratch:
    path: Path
    given: Path | None = None
    """The user's own folder, as they spelt it. Without one, `path` is temporary."""

    @cached_property
    def in_text(self) -> re.Pattern[str]:
        """A regex for the folder's path in a text. It does not match the start of a longer name."""
        paths = {str(path) for path in (self.path, self.given) if path}
        spellings = sorted(
            {*paths, *(quote(path, errors="replace") for path in paths)}, key=len, reverse=True
        )
        return re.compile(f"(?:{'|'.join(map(re.escape, spellings))})(?![\\w-]|\\.\\w)")

    def is_elsewhere(self, text: str) -> bool:
        """Whether the text names another place on this machine, in a folder that exists."""
        path = Path(text[:_LONGEST_PATH].removeprefix("file://"))
        if not path.is_absolute() or len(path.parts) < 3 or self.in_text.search(text):
            return False
        return os.path.isdir(path.parent)  # noqa: PTH112  # Path.is_dir raises on a name that is too long.


def add_scratch_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scratch",
        type=Path,
        metavar="FOLDER",
        help="the folder that {scratch} names; the case gets its present files (default: a temporary one)",
    )


@contextmanager
def scratch_for(server: Server, given: Path | None, timeout: float) -> Iterator[Scratch]:
    """The given folder, which is never emptied or reset, or else a temporary one."""
    if given is None:
        with first_state(server, timeout) as path:
            yield Scratch(path)
        return
    given = given.expanduser()  # No shell reads a host's settings.
    try:
        given.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--scratch {given}: cannot be a folder: {error.strerror}") from error
    yield Scratch(given.resolve(), given.absolute())


def set_aside(scratch: Scratch, folder: Path, case_file: Path) -> list[str]:
    """Copy the files that the user's folder holds now into another, with links as links.

    Returns the names of those that it leaves out because git ignores them, there or beside the case file.
    """
    count = size = 0
    left_out: list[str] = []

    def unwanted(parent: str, names: list[str]) -> list[str]:
        nonlocal count, size
        below = Path(parent).relative_to(scratch.path)
        shown = {
            (below / name).as_posix() + ("/" if Path(parent, name).is_dir() else ""): name for name in names
        }
        ignored = ignored_where_they_are(Path(parent), names, scratch.path)
        ignored.update(shown[path] for path in ignored_at(case_file.with_name(".files"), shown))
        left_out.extend(path for path, name in shown.items() if name in ignored)
        paths = [Path(parent, name) for name in names if name not in ignored]
        count, size = count + len(paths), size + sum(path.lstat().st_size for path in paths)
        if count > _MOST_FILES or size > _MOST_BYTES:
            raise InputError(
                f"--scratch {scratch.given}: holds more than a case can take, "
                f"which is {_MOST_FILES:,} files and {_MOST_BYTES >> 20} MiB"
            )
        special = [path.name for path in paths if not (path.is_file() or path.is_dir() or path.is_symlink())]
        return [*ignored, *special]

    try:
        if scratch.given:
            shutil.copytree(scratch.path, folder, symlinks=True, ignore=unwanted, dirs_exist_ok=True)
    except OSError as error:
        raise InputError(f"--scratch {scratch.given}: cannot be copied: {error}") from error
    return sorted(left_out)
