"""Asking git about a repository, and reading files as they were at an earlier commit."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Final

from mcp_lockstep import documents
from mcp_lockstep.documents import Document
from mcp_lockstep.errors import InputError

_SECONDS: Final = 60
HOOK_VARIABLES: Final = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
"""Git sets these for a hook. They would turn a command in any other folder to the hook's repository."""


@dataclass(frozen=True)
class Base:
    """The commit that the working tree is compared with."""

    repository: Path
    ref: str
    commit: str
    reason: str = ""
    """Why this commit was chosen, where the user did not name it."""

    def __str__(self) -> str:
        return self.commit[:8] if self.ref == self.commit else f"{self.ref} ({self.commit[:8]})"

    def holds(self, path: Path) -> bool:
        """Whether the commit has such a file or folder."""
        return bool(git_answer(self.repository, "cat-file", "-t", self._object(path)))

    def files(self, *pathspecs: str) -> list[Path]:
        """The commit's files at or below these places."""
        listing = git_output(self.repository, "ls-tree", "-rz", "--name-only", self.commit, "--", *pathspecs)
        return [self.repository / name for name in split_listing(listing)]

    def read(self, path: Path) -> Document:
        content = git_output(self.repository, "cat-file", "blob", self._object(path))
        return documents.parse(content, f"{self.commit[:8]}:{self._name(path)}")

    def extract_to(self, folder: Path) -> None:
        """Write the commit's files there as a checkout would, with those of its submodules."""
        with tempfile.TemporaryDirectory(dir=folder) as private:
            env = {"GIT_INDEX_FILE": f"{private}/index"}
            git_output(self.repository, "read-tree", "--no-sparse-checkout", self.commit, env=env)
            done = _git(self.repository, "checkout-index", "--all", f"--prefix={folder.as_posix()}/", env=env)
        if done.returncode:
            cause = os.fsdecode(done.stderr).strip().partition("\n")[0] or f"git ended with {done.returncode}"
            raise InputError(f"the files of {self} cannot be written to {folder}: {cause}")
        for name, submodule in self.submodules().items():
            submodule.extract_to(folder / name)

    def submodules(self) -> dict[str, "Base"]:
        """By path, the submodules that are checked out now, each at the commit that it had at the base."""
        found = {}
        for entry in split_listing(git_output(self.repository, "ls-tree", "-rdz", self.commit)):
            about, _, name = entry.partition("\t")
            _, kind, commit = about.split()
            if kind == "commit" and (self.repository / name / ".git").exists():
                if not commit_of(self.repository / name, commit):
                    raise InputError(
                        f"the submodule {name} lacks {commit[:8]}, its commit at the base: "
                        f"run `git -C {shlex.quote(name)} fetch origin {commit}`"
                    )
                found[name] = Base(self.repository / name, commit, commit)
        return found

    def former_path(self, path: Path) -> Path | None:
        """Where a file stood at the base: in the same place, or the one that it was moved from."""
        return path if self.holds(path) else self._renames.get(self._name(path))

    @cached_property
    def _renames(self) -> dict[str, Path]:
        listing = ("diff", "--no-ext-diff", "--find-renames", "--diff-filter=R", "--name-status", "-z")
        words = os.fsdecode(git_output(self.repository, *listing, self.commit, "--")).split("\0")
        return {new: self.repository / old for old, new in zip(words[1::3], words[2::3], strict=True)}

    def _object(self, path: Path) -> str:
        return f"{self.commit}:{self._name(path)}"

    def _name(self, path: Path) -> str:
        if not path.resolve().is_relative_to(self.repository):
            raise InputError(f"{path} lies outside the git repository {self.repository}, so it has no base")
        return path.resolve().relative_to(self.repository).as_posix()


def repository_of(folder: Path) -> Path | None:
    folder = folder.resolve()
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def commit_of(repository: Path, ref: str) -> str | None:
    if not ref or ref.startswith(("-", "^")):  # No ref does, and git would read an option or a range.
        return None
    return git_answer(repository, "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}") or None


def edited_files(folder: Path, since: str) -> list[Path]:
    """What differs from a commit below the folder, staged or not, with what git does not track yet."""
    edited = git_output(
        folder, "diff", "--name-only", "--no-renames", "--relative", "-z", "--end-of-options", since, "--"
    )
    added = git_output(folder, "ls-files", "--others", "--exclude-standard", "-z")
    return [folder / name for name in split_listing(edited + added)]


def split_listing(listing: bytes) -> list[str]:
    """The entries that a git command printed with `-z`."""
    return os.fsdecode(listing).split("\0")[:-1]


def git_answer(repository: Path, *words: str) -> str:
    """Git's output as stripped text, or the empty string if git fails."""
    done = _git(repository, *words)
    return "" if done.returncode else os.fsdecode(done.stdout).strip()


def git_output(repository: Path, *words: str, env: Mapping[str, str] = {}, stdin: bytes = b"") -> bytes:
    done = _git(repository, *words, env=env, stdin=stdin)
    if done.returncode:
        raise InputError(f"git {words[0]} failed in {repository}: {os.fsdecode(done.stderr).strip()}")
    return done.stdout


def _git(
    repository: Path, *words: str, env: Mapping[str, str] = {}, stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES} | dict(env)
    try:
        return subprocess.run(
            ["git", *words], cwd=repository, env=env, input=stdin, capture_output=True, timeout=_SECONDS
        )
    except OSError as error:
        raise InputError(f"git is needed to read the history, and cannot be run: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise InputError(f"git {words[0]} gave no answer within {_SECONDS} s") from error
