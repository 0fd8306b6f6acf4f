"""Finds the owner's edits to template files that `copier update` then removed, such as a copy of the engine.

Copier deletes such a file silently, and a template cannot read the repo that it updates. So the gate looks
afterwards, in git: a commit that changed the file but not Copier's answers is an edit.
"""

import hashlib
import io
import json
import os
import shlex
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from mcp_lockstep.errors import InputError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.gate.conflicts import PIN
from mcp_lockstep.git import git_output, split_listing

_FOLDERS: Final = ("mcp_lockstep", "inspector", "typescript/lockstep")
_LOADER: Final = ("mcp_lockstep/__init__.py", "mcp_lockstep/gate/__main__.py")
# Repos that held the engine may have this list. It also shows an edit that has no commit of its own.
_CHECKSUMS: Final = "mcp_lockstep/checksums.txt"
_LAST_REPORTED: Final = ".lockstep/last-update-reported"


def lost_edits_notice(root: Path) -> str:
    """What to tell the owner about the latest update, or an empty text.

    The notice stays while the update is uncommitted or is the newest commit. After that, each checkout
    outside CI gets it once, in case the gate did not run there in time.
    """
    try:
        before = _commit_before_update(root) if (root / PIN).is_file() else None
        lines = list(_losses(root, before)) if before else []
    except InputError:  # No git, no repository, or no commit before the update: nothing to compare with.
        return ""
    heading = (
        "warning: after `copier update`, the gate runs without these edits of yours. They are still in git:"
    )
    advice = "If you still need one, move it to noxfile_local.py, or to a fork of the template."
    return "\n".join(["", heading, *lines, advice, ""]) if lines else ""


def _commit_before_update(root: Path) -> str | None:
    if _git(root, "status", "--porcelain", "--untracked-files=all", "--", PIN):
        return _git(root, "rev-parse", "--short", "--verify", "HEAD")
    update, record = _git(root, "rev-list", "--max-count=1", "HEAD", "--", PIN), root / _LAST_REPORTED
    reported = record.is_file() and record.read_text("utf-8") == update
    if not update or (update != _git(root, "rev-parse", "HEAD") and (reported or os.environ.get("CI"))):
        return None
    with suppress(InputError):  # In a read-only checkout the notice repeats.
        write_atomically(record, update)
    return _git(root, "rev-parse", "--short", "--verify", f"{update}^")


def _losses(root: Path, commit: str) -> Iterator[str]:
    files, edits = _files_at(root, commit), _edits_until(root, commit)
    listed = (line.partition(" ") for line in os.fsdecode(files.get(_CHECKSUMS, b"")).splitlines())
    checksums = {path: checksum for checksum, _, path in listed}
    for path, content in files.items():
        if (root / path).is_file():
            if path.startswith("mcp_lockstep/") and path.endswith(".py") and path not in _LOADER:
                yield f"  {path} is not loaded, since the engine now comes from its wheel"
            continue
        checksum = hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]
        if checksums[path] != checksum if path in checksums else edits.get(path):
            yield f"  {path} is gone"
            if edits.get(path):
                yield f"    your edit: git show {' '.join(edits[path])} -- {shlex.quote(path)}"
            yield f"    your file: git show {commit}:./{shlex.quote(path)}"


def _files_at(root: Path, commit: str) -> dict[str, bytes]:
    folders = split_listing(git_output(root, "ls-tree", "-z", "--name-only", commit, "--", *_FOLDERS))
    if not folders:
        return {}
    with tarfile.open(fileobj=io.BytesIO(git_output(root, "archive", commit, "--", *folders))) as archive:
        members = (member for member in archive if member.isfile())
        return {member.name: file.read() for member in members if (file := archive.extractfile(member))}


def _edits_until(root: Path, commit: str) -> dict[str, list[str]]:
    """For each file that Copier wrote, the other commits that changed it, oldest first."""
    answers = json.loads((root / PIN).read_bytes())["answers"]
    log = (
        "log",
        "--reverse",
        "--no-renames",
        "--no-show-signature",
        "--relative",
        "--name-only",
        "--format=//%h",
    )
    edits: dict[str, list[str]] = {}
    for entry in _git(root, *log, commit, "--", answers, *_FOLDERS).split("//")[1:]:
        changer, *paths = filter(None, entry.splitlines())
        for path in paths:
            if answers in paths:
                edits.setdefault(path, [])
            elif path in edits:
                edits[path].append(changer)
    return edits


def _git(root: Path, *words: str) -> str:
    return os.fsdecode(git_output(root, *words)).strip()
