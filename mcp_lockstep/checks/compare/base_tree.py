"""A copy of the base's files in which a server finds all else as it does in the working tree.

The copy must resemble the working tree in all else: any difference between the two folders can show in an
answer, and would be blamed on the change.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Final

from mcp_lockstep.errors import InputError
from mcp_lockstep.git import Base, commit_of, git_answer, git_output
from mcp_lockstep.launch.scratch import temporary_folder
from mcp_lockstep.toolchain.toolbox import digest

# A build may need these, and makes none of them.
_SETTINGS: Final = (".env", ".env.*", "*.env", ".npmrc", ".dev.vars")
_BUILT_SUFFIXES: Final = (
    *(".js", ".mjs", ".cjs", ".ts", ".tsbuildinfo", ".py", ".pyc", ".wasm", ".node"),
    *(".so", ".dylib", ".dll", ".pyd", ".exe", ".o", ".jar", ".class"),
)
_MOST_COPIED_BYTES: Final = 512 << 20


@dataclass(frozen=True)
class BaseTree:
    base: Base
    folder: Path

    def moved(self, path: Path) -> Path:
        """The same place in this tree. A path outside the repository stays."""
        inside = path.resolve().is_relative_to(self.base.repository)
        return self.folder / path.resolve().relative_to(self.base.repository) if inside else path

    def in_working_tree(self, path: Path) -> Path:
        inside = path.is_relative_to(self.folder)
        return self.base.repository / path.relative_to(self.folder) if inside else path

    def differs(self, file: Path) -> bool:
        """Whether a file of this tree has other contents in the working tree."""
        return digest(file) != digest(self.in_working_tree(file))

    def copy_ignored_data(self) -> None:
        """Copy what git ignores and the base lacks after its build, unless it is or holds a program.

        A program that git ignores was built from today's source.
        """
        for path in _untracked(self.base.repository, "--ignored", "--exclude-standard"):
            if not os.path.lexists(self._twin(path)) and _is_data(path):
                self.copy(path)

    def copy(self, path: Path, *left_out: str) -> None:
        """Copy a file or folder of the working tree. A link into that tree then leads into this one."""
        target = self._twin(path)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.is_file():
                shutil.copy2(path, target)
                return
            shutil.copytree(path, target, symlinks=True, ignore=shutil.ignore_patterns(*left_out))
            for link in (entry for entry in _below(target) if entry.is_symlink()):
                if (goal := link.readlink()).is_absolute() and self.moved(goal) != goal:
                    link.unlink()
                    link.symlink_to(self.moved(goal))
        except OSError as error:
            raise InputError(f"{path} cannot be copied to the base in {self.folder}: {error}") from error

    def _twin(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.base.repository)


@contextmanager
def base_tree(base: Base) -> Iterator[BaseTree]:
    """A temporary copy of the base. The working tree and its repository are only read."""
    with temporary_folder("lockstep-base-") as parent:
        tree = BaseTree(base, parent / (base.repository.name or "base"))
        tree.folder.mkdir()
        base.extract_to(tree.folder)
        _copy_history(base, tree.folder)
        for path in _untracked(base.repository):
            is_setting = path.is_file() and any(fnmatch(path.name, pattern) for pattern in _SETTINGS)
            if is_setting and not (tree.folder / path.relative_to(base.repository)).exists():
                tree.copy(path)
        yield tree


def _copy_history(base: Base, folder: Path) -> None:
    """Make git give today's commit, branch, tags and uncommitted state in the folder, for a version text."""
    source, copy = base.repository, folder / ".git"
    git_output(source, "clone", "--quiet", "--mirror", "--template=", ".", str(copy))
    git_output(copy, "config", "core.bare", "false")
    git_output(folder, "config", "--remove-section", f"remote.{git_answer(folder, 'remote')}")
    if url := git_answer(source, "config", "remote.origin.url"):
        git_output(folder, "config", "remote.origin.url", url)
    if branch := git_answer(source, "symbolic-ref", "--quiet", "HEAD"):
        git_output(folder, "symbolic-ref", "HEAD", branch)
    else:
        git_output(folder, "update-ref", "--no-deref", "HEAD", commit_of(source, "HEAD") or base.commit)
    # Git takes the base's files for unchanged. If the working tree has edits, its own entries are missing.
    git_output(folder, "read-tree", "HEAD")
    names = git_output(folder, "ls-files", "-z")
    git_output(folder, "update-index", "--assume-unchanged", "-z", "--stdin", stdin=names)
    edited = git_output(source, "diff", "--name-only", "--no-renames", "-z", "HEAD", "--")
    git_output(folder, "update-index", "--force-remove", "-z", "--stdin", stdin=edited)
    for name, submodule in base.submodules().items():
        _copy_history(submodule, folder / name)


def _untracked(repository: Path, *options: str) -> list[Path]:
    """The untracked paths. A folder stands for its files, if git tracks none of them."""
    names = os.fsdecode(git_output(repository, "ls-files", "--others", "--directory", "-z", *options))
    return [repository / name for name in names.split("\0")[:-1]]


def _is_data(path: Path) -> bool:
    if path.name == ".lockstep" or not (path.is_file() or path.is_dir()):
        return False
    size = 0
    for file in _below(path) if path.is_dir() else [path]:
        if file.is_dir():
            continue
        if not (file.is_file() and os.access(file, os.R_OK)) or file.suffix in _BUILT_SUFFIXES:
            return False
        size += file.stat().st_size
        if size > _MOST_COPIED_BYTES or (not file.suffix and os.name != "nt" and os.access(file, os.X_OK)):
            return False
    return True


def _below(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in (*files, *folders))
