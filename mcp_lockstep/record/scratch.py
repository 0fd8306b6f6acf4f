"""The folder that `{scratch}` names while calls are recorded, and which of its files a case may take."""

import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final
from urllib.parse import quote

from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver.connections import initial_scratch
from mcp_lockstep.errors import InputError
from mcp_lockstep.git import git_output, repository_of
from mcp_lockstep.launch.cleanup import temporary_folder

_GIT_SECONDS: Final = 60


def ignored_where_they_are(folder: Path, names: Collection[str], top: Path) -> set[str]:
    """The entries of a folder that git ignores. Without a repository, .gitignore files below `top` count."""
    if ".git" in folder.relative_to(top).parts:
        return set()
    if repository := repository_of(folder):
        with suppress(InputError):  # Git refuses a damaged repository, and another user's.
            return _check_ignore(folder, names)
        top = repository if top.is_relative_to(repository) else top
    if not any(
        (parent / ".gitignore").exists() for parent in (folder, *folder.parents) if parent.is_relative_to(top)
    ):
        return set()
    with temporary_folder() as empty:
        git_output(empty, "init", "--quiet", "--bare")
        return _check_ignore(folder, names, f"--git-dir={empty}", f"--work-tree={top}")


def ignored_at(destination: Path, names: Collection[str]) -> set[str]:
    """The names that git would ignore in a future folder. Empty if it ignores the folder itself."""
    repository = repository_of(destination)
    if repository is None:
        return set()
    prefix = f"{destination.resolve().relative_to(repository).as_posix()}/"
    ignored = _check_ignore(repository, [prefix, *(prefix + name for name in names)])
    return set() if prefix in ignored else {name.removeprefix(prefix) for name in ignored}


def _check_ignore(folder: Path, names: Collection[str], *options: str) -> set[str]:
    given = os.fsencode("".join(f"./{name}\0" for name in names))
    command = ["git", *options, "check-ignore", "--stdin", "-z"]
    try:
        done = subprocess.run(command, cwd=folder, input=given, capture_output=True, timeout=_GIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InputError(f"{folder}: git is needed to tell which files are ignored: {error}") from error
    if done.returncode not in (0, 1):
        raise InputError(
            f"{folder}: git cannot tell which files are ignored: {os.fsdecode(done.stderr).strip()}"
        )
    return {name.removeprefix("./") for name in os.fsdecode(done.stdout).split("\0")[:-1]}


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


@contextmanager
def scratch_for(server: Server, given: Path | None, timeout: float) -> Iterator[Scratch]:
    """The given folder, which is never emptied or reset, or else a temporary one."""
    if given is None:
        with initial_scratch(server, timeout) as path:
            yield Scratch(path)
        return
    given = given.expanduser()  # No shell reads a host's settings.
    try:
        given.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"--scratch {given}: cannot be a folder: {error.strerror}") from error
    yield Scratch(given.resolve(), given.absolute())


def copy_starting_files(scratch: Scratch, folder: Path, case_file: Path) -> list[str]:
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
