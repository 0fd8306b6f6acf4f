"""What a change has done to the servers' code, as hashes. An approval of behaviour is tied to them.

Only the edited lines and their neighbours count, so a rebase or a merge of other work leaves the hashes
as they are.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mcp_lockstep.config import Config
from mcp_lockstep.config.model import REFERENCE_NAME
from mcp_lockstep.git import Base, git_answer, git_output, split_listing

_NOT_CODE: Final = (
    *("README", "README.*", "CHANGELOG.*", REFERENCE_NAME, "docs/**/*.md", ".github/**"),
    *("test/**", "tests/**", "*.test.*", "*_test.go"),
    *(".lockstep/**", ".nox/**", ".venv/**", "__pycache__/**", "node_modules/**"),
)
# The parts of a patch that depend on the rest of the file or on the machine. Only its index line tells
# what a binary file has become.
_INCIDENTAL: Final = re.compile(rb"(?m)^(?:@@ .*|index .*(?=\n---)|(?:old|new) mode .*)\n|\r$")
_LARGEST_UNTRACKED: Final = 10_000_000
_PATHS_PER_COMMAND: Final = 100
_MOST_COMMITS_IN_A_CHANGE: Final = 30


@dataclass(frozen=True)
class CodeState:
    """The edits at one moment, in the form that is stored."""

    code: str
    """One hash for the files that git tracks."""
    untracked: Mapping[str, str]
    """For each other file, the hash of its content by the hash of its path. It may be committed later."""


@dataclass(frozen=True)
class CodeEdits:
    patch: bytes
    """The patch of the files that were changed or deleted."""
    added: Mapping[str, str]
    untracked: Mapping[str, str]

    def __bool__(self) -> bool:
        return bool(self.patch or self.added or self.untracked)

    @property
    def state(self) -> CodeState:
        return CodeState(self._hash(self.added), self.untracked)

    def fits(self, state: CodeState) -> bool:
        """Whether these are the stored edits. Untracked files may since be committed, deleted or added."""
        known = {path: content for path, content in self.untracked.items() if path in state.untracked}
        new_files = {**self.added, **known}.items() - state.untracked.items()
        return self._hash(dict(new_files)) == state.code

    def _hash(self, new_files: Mapping[str, str]) -> str:
        return _short_hash(self.patch + repr(sorted(new_files.items())).encode())


def code_edits(base: Base, config: Config, start: str | None = None, end: str | None = None) -> CodeEdits:
    """The edits from the base, or the commit `start`, to the work tree, or the commit `end`."""
    repository, start = base.repository, start or base.commit
    patch = _diff(base, config, start, end, "--patch", "--unified=1", "--full-index", "--diff-filter=a")
    if end:
        raw = os.fsdecode(_diff(base, config, start, end, "--raw", "-z", "--diff-filter=A")).split("\0")
        blobs = {name: line.split()[3] for line, name in zip(raw[::2], raw[1::2], strict=False)}
        return CodeEdits(_INCIDENTAL.sub(b"", patch), _hashed(blobs.items()), {})
    added = split_listing(_diff(base, config, start, None, "--name-only", "-z", "--diff-filter=A"))
    listing = ("ls-files", "--others", "--exclude-standard", "-z", "--", *_only_code(base, config))
    others = split_listing(git_output(repository, *listing))
    small = [name for name in others if (repository / name).lstat().st_size <= _LARGEST_UNTRACKED]
    return CodeEdits(
        _INCIDENTAL.sub(b"", patch), _hashed(_blobs(repository, added)), _hashed(_blobs(repository, small))
    )


def edited_code(base: Base, config: Config, start: str, end: str | None) -> list[str]:
    """The paths of the tracked files that differ."""
    return split_listing(_diff(base, config, start, end, "--name-only", "-z"))


def start_of_change(base: Base, config: Config, state: CodeState, end: str | None) -> str | None:
    """The commit, not before the base, from which the edits up to `end` are those of the state."""
    span = f"{base.commit}..{f'{end}^' if end else 'HEAD'}"
    listing = ("rev-list", "--first-parent", f"--max-count={_MOST_COMMITS_IN_A_CHANGE}", span)
    starts = [*git_answer(base.repository, *listing).split(), base.commit]
    return next((start for start in starts if code_edits(base, config, start, end).fits(state)), None)


def commit_with(base: Base, config: Config, state: CodeState) -> str | None:
    """The newest commit of this branch whose edits are those of the state."""
    listing = (
        "rev-list",
        "--first-parent",
        f"--max-count={_MOST_COMMITS_IN_A_CHANGE}",
        f"{base.commit}..HEAD",
    )
    for commit in git_answer(base.repository, *listing).split():
        start = git_answer(base.repository, "merge-base", base.commit, commit)
        if code_edits(base, config, start, commit).fits(state):
            return commit
    return None


def _diff(base: Base, config: Config, start: str, end: str | None, *options: str) -> bytes:
    # These two commands ignore the user's settings for `git diff`.
    command = ("diff-tree", "-r", *options, start, end) if end else ("diff-index", *options, start)
    return git_output(base.repository, "-c", "core.quotePath=true", *command, "--", *_only_code(base, config))


def _only_code(base: Base, config: Config) -> list[str]:
    """Pathspecs that leave out documents, tests, and the contracts with their cases and approvals."""
    servers = config.servers.values()
    contracts = [config.contract, *(server.contract for server in servers)]
    contracts += (identity.contract for identity in config.identities.values())
    paths = [*contracts, config.cases, *(server.cases for server in servers)]
    paths += (path.with_name(name) for path in contracts if path for name in ("approvals", "approvals.json"))
    inside = {path.resolve() for path in paths if path and base.repository in path.resolve().parents}
    return [
        ".",
        *(f":(exclude,glob)**/{pattern}" for pattern in _NOT_CODE),
        *(f":(exclude,literal){path.relative_to(base.repository).as_posix()}" for path in inside),
    ]


def _blobs(repository: Path, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The id that each file has once it is committed, whatever its line endings are here."""
    files = [name for name in names if (repository / name).is_file()]
    for first in range(0, len(files), _PATHS_PER_COMMAND):
        batch = files[first : first + _PATHS_PER_COMMAND]
        yield from zip(
            batch, git_output(repository, "hash-object", "--", *batch).decode().split(), strict=True
        )


def _hashed(blobs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The blobs by a hash of their names, since the name of a private file must not reach an approval."""
    return {_short_hash(os.fsencode(name)): blob[:10] for name, blob in blobs}


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]
