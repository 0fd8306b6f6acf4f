"""Asking git which files it ignores. A case must not bring those into a repo."""

import os
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Final

from mcp_lockstep.errors import InputError
from mcp_lockstep.git import git_output, repository_of
from mcp_lockstep.launch.scratch import temporary_folder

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
