"""Finds the owner's edits to template files that `copier update` then moved or removed.

Copier deletes such a file silently, and a template cannot read the repo that it updates. So the gate looks
afterwards: it compares each deleted file, as git last saw it, with the checksum of what Copier had written.
"""

import hashlib
import os
import shlex
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mcp_lockstep.errors import InputError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.gate.conflicts import CHECKSUMS
from mcp_lockstep.git import git_output

_LAST_REPORTED: Final = ".lockstep/last-update-reported"


@dataclass(frozen=True)
class LostEdit:
    path: str
    edited_commit: str
    # None if the file was edited before it was first committed.
    unedited_commit: str | None


def lost_edits_notice(root: Path) -> str:
    """What to tell the owner about the latest update, or an empty text.

    The notice stays while the update is uncommitted or is the newest commit. After that, each checkout
    outside CI gets it once, in case the gate did not run there in time.
    """
    if not (root / CHECKSUMS).is_file():
        return ""
    try:
        return _describe(_edits_to_report(root))
    except InputError:  # No git, no repository, or no commit before the update: nothing to compare with.
        return ""


def _edits_to_report(root: Path) -> list[LostEdit]:
    # An update that removes a file rewrites the list of checksums.
    if _git_lines(root, "status", "--porcelain", "--untracked-files=all", "--", CHECKSUMS):
        return _find_lost_edits(root, "HEAD")
    updates = _git_lines(root, "rev-list", "--max-count=1", "HEAD", "--", CHECKSUMS)
    if not updates:
        return []
    update, record = updates[0], root / _LAST_REPORTED
    reported = record.is_file() and record.read_text("utf-8") == update
    if updates != _git_lines(root, "rev-parse", "HEAD") and (reported or os.environ.get("CI")):
        return []
    edits = _find_lost_edits(root, f"{update}^")
    with suppress(InputError):  # In a read-only checkout the notice repeats.
        write_atomically(record, update)
    return edits


def _find_lost_edits(root: Path, before_update: str) -> list[LostEdit]:
    (commit,) = _git_lines(root, "rev-parse", "--short", "--verify", before_update)
    listing = git_output(root, "ls-tree", "-r", "-z", "--name-only", commit)
    old_paths = set(os.fsdecode(listing).split("\0"))
    if CHECKSUMS not in old_paths:
        return []
    written = _parse_checksums(_read(root, commit, CHECKSUMS))
    gone = {path for _, path in written if not (root / path).is_file()}

    def is_unedited(revision: str, path: str) -> bool:
        return (hashlib.sha256(_read(root, revision, path)).hexdigest()[:16], path) in written

    edits = []
    for path in sorted(gone & old_paths):
        if is_unedited(commit, path):
            continue
        history = _git_lines(
            root,
            "log",
            "--no-follow",
            "--no-show-signature",
            "--format=%h",
            "--diff-filter=AM",
            commit,
            "--",
            path,
        )
        unedited = next((revision for revision in history if is_unedited(revision, path)), None)
        edits.append(LostEdit(path, commit, unedited))
    return edits


def _describe(edits: Sequence[LostEdit]) -> str:
    if not edits:
        return ""
    lines = ["", "warning: `copier update` deleted files that you had edited. Your edits are still in git:"]
    for edit in edits:
        path = shlex.quote(edit.path)
        lines.append(f"  {edit.path} is gone")
        if edit.unedited_commit:
            lines.append(f"    your edit: git diff {edit.unedited_commit} {edit.edited_commit} -- {path}")
        lines.append(f"    your file: git show {edit.edited_commit}:./{path}")
    lines.append("If you still need an edit, make it again in the new code, or move it to noxfile_local.py.")
    return "\n".join(lines) + "\n"


def _parse_checksums(content: bytes) -> set[tuple[str, str]]:
    """Pairs of a checksum and a path."""
    rows = (line.partition(" ") for line in os.fsdecode(content).splitlines() if not line.startswith("#"))
    return {(checksum, path) for checksum, _, path in rows if path}


def _read(root: Path, commit: str, path: str) -> bytes:
    return git_output(root, "cat-file", "blob", f"{commit}:./{path}").replace(b"\r\n", b"\n")


def _git_lines(root: Path, *words: str) -> list[str]:
    return os.fsdecode(git_output(root, *words)).splitlines()
