"""Giving a case the files that the scratch folder held when its recording began."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import secrets
from mcp_lockstep.errors import InputError
from mcp_lockstep.record.redaction import holds_secret, without_secrets

_MOST_INLINE: Final = 12
_LONGEST_INLINE: Final = 2000
_MOST_HIDDEN: Final = 200
_MOST_NAMED: Final = 5
# In a repository, git would obey these rather than store them.
_GITS_OWN: Final = (".git", ".gitignore", ".gitattributes", ".gitmodules")
_FOR_GIT: Final = {".gitattributes": "* -text\n", ".gitignore": "!*\n"}
_UNNAMEABLE: Final = re.compile(r"[\\:\x00-\x1f]")


class StartingFiles:
    """A copy of the scratch folder, cleaned of secrets and of whatever a case cannot hold."""

    def __init__(self, copy: Path, began: float, ignored: Sequence[str] = ()) -> None:
        """`ignored` names what was left out of the copy because git ignores it."""
        self._copy = copy
        self.notes = [ignored_note(ignored)] if ignored else []
        self._room_to_hide = _MOST_HIDDEN
        paths = sorted(copy.rglob("*"))
        self.earliest = min((path.lstat().st_mtime for path in paths), default=began)
        for path in reversed(paths):
            self._clean(path)
        self._paths = sorted(copy.rglob("*"))

    def texts(self) -> Iterator[str]:
        """The name of each file, and the content of each text file."""
        for path in self._paths:
            yield self._name(path)
            yield _text_of(path) or ""

    def keys(self, case_file: Path) -> dict[str, Any]:
        """The case's `files` and `copy` keys. Unless all files are short texts, they are stored beside it."""
        files = [path for path in self._paths if path.is_file()]
        empty = {
            f"{self._name(path)}/": "" for path in self._paths if path.is_dir() and not any(path.iterdir())
        }
        if len(files) <= _MOST_INLINE and all(map(_fits_inline, files)):
            keys = {"files": {self._name(path): _text_of(path) for path in files} | empty}
        else:
            keys = {"copy": self._store(files, case_file), "files": {**empty}}
        return {key: value for key, value in keys.items() if value}

    def _name(self, path: Path) -> str:
        return path.relative_to(self._copy).as_posix()

    def _clean(self, path: Path) -> None:
        name, text = self._name(path), _text_of(path)
        judged = secrets.JudgedSecrets(text)
        # An answer may repeat a secret without its name.
        for secret in sorted(judged.values)[: self._room_to_hide]:
            secrets.hide(secret)
            self._room_to_hide -= 1
        if path.is_symlink() or _UNNAMEABLE.search(path.name) or without_secrets(name) != name:
            self.notes.append(f"{name} was left out of the files: a case cannot hold a link, or such a name.")
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        elif text is not None and (redacted := without_secrets(text, judged)) != text:
            self.notes.append(f"A secret in {name} was replaced.")
            path.chmod(0o600)
            path.write_bytes(redacted.encode())
        elif text is None and path.is_file() and holds_secret(path.read_bytes().decode("latin-1")):
            self.notes.append(f"{name} was left out of the files: it holds a secret.")
            path.unlink()

    def _store(self, files: list[Path], case_file: Path) -> dict[str, Any]:
        """Store the files in a hidden folder beside the case file. Cases that start alike share it."""
        digest = hashlib.sha256()
        for path in files:
            digest.update(repr((self._name(path), path.stat().st_mode, path.stat().st_size)).encode())
            digest.update(path.read_bytes())
        folder = case_file.with_name(f".files-{digest.hexdigest()[:8]}")
        sources: dict[str, str] = {}
        try:
            for path in files:
                parts = path.relative_to(self._copy).parts
                cut = 1 + max((index for index, part in enumerate(parts) if part in _GITS_OWN), default=0)
                target = "/".join(parts[:cut])
                stored = f"_{len(sources)}{parts[cut - 1]}" if parts[cut - 1] in _GITS_OWN else target
                place = folder.joinpath(sources.setdefault(target, stored), *parts[cut:])
                place.parent.mkdir(parents=True, exist_ok=True)
                if not place.exists():
                    shutil.copy(path, place)
            for name, text in _FOR_GIT.items():
                (folder / name).write_text(text, encoding="utf-8")
        except OSError as error:
            raise InputError(f"{folder}: cannot be written: {error.strerror}") from error
        return {target: f"{folder.name}/{sources[target]}" for target in sorted(sources)}


def ignored_note(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return f"The case starts without what git ignores: {', '.join(names[:_MOST_NAMED])}{more}."


def _text_of(path: Path) -> str | None:
    try:
        text = path.read_bytes().decode() if path.is_file() and not path.is_symlink() else None
    except UnicodeDecodeError:
        return None
    return None if text is None or "\0" in text else text


def _fits_inline(path: Path) -> bool:
    is_program = os.name == "posix" and path.stat().st_mode & 0o100
    return path.stat().st_size <= _LONGEST_INLINE and not is_program and _text_of(path) is not None
