"""Finding the ids, times, secrets and `{scratch}` files in a session's texts, and where each came from."""

import os
import re
import shutil
import sqlite3
import subprocess
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import combinations
from pathlib import Path
from typing import Final, Literal
from urllib.parse import quote

from mcp_lockstep import secrets
from mcp_lockstep.cases import volatile
from mcp_lockstep.cases.volatile import Clock, words_of
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.validate import likely_meant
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


OriginKind = Literal["sent", "secret", "random", "reading", "id", "plain"]
"""`sent` and `secret` came from the host. The others came from the server: an `id` is called one, but looks
ordinary, and a `plain` value is one only if a later call treats it so."""

_TABLES: Final = """
CREATE TABLE origins (value BLOB PRIMARY KEY, step, kind, label, is_number, name UNIQUE) WITHOUT ROWID;
CREATE TABLE names (label PRIMARY KEY, count);
"""
_MOST_BRACED: Final = 200


@dataclass(frozen=True)
class Origin:
    step: int
    kind: OriginKind
    label: str = ""
    """What the server called the value. For a secret, what is written in its place."""
    is_number: bool = False
    name: str | None = None
    """The name of the value's capture, once a later step has needed it."""


class Origins:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        database.executescript(_TABLES)
        self.stale: dict[str, int] = {}
        """The values that earlier steps must now spell otherwise, each with the first such step."""
        self._braced = {"scratch"}

    def of(self, value: str) -> Origin | None:
        query = "SELECT step, kind, label, is_number, name FROM origins WHERE value = ?"
        row = self._database.execute(query, [as_bytes(value)]).fetchone()
        return Origin(*row) if row else None

    def note(self, value: str, origin: Origin) -> None:
        """Record a value's origin, unless it has one already."""
        row = [as_bytes(value), origin.step, origin.kind, as_bytes(origin.label).decode(errors="replace")]
        self._database.execute(
            "INSERT OR IGNORE INTO origins VALUES (?,?,?,?,?,NULL)", [*row, origin.is_number]
        )

    def stand_in(self, secret: str, label: str) -> str:
        """The stand-in for a secret. Each secret gets its own, so that a wrong password is still wrong."""
        origin = self.of(secret)
        if origin is None or origin.kind != "secret":
            origin = Origin(0, "secret", f"{label}-{self._count(label)}")
            self._database.execute("DELETE FROM origins WHERE value = ? AND name IS NULL", [as_bytes(secret)])
            self.note(secret, origin)
            self.stale[secret] = 0
        return origin.label

    def capture(self, value: str, origin: Origin) -> str:
        """Make the step that first saw the value capture it, and return the capture's name."""
        if origin.name:
            return origin.name
        name = label = "_".join(filter(str.isalpha, words_of(origin.label)[-3:])) or "value"
        while (count := self._count(label)) > 1 or self._resembles_braced(name):
            if not self._resembles_braced(name := f"{label}_{count}"):
                break
        self._database.execute("UPDATE origins SET name = ? WHERE value = ?", [name, as_bytes(value)])
        self.stale[value] = origin.step
        return name

    def as_number(self, value: str, origin: Origin) -> Origin:
        """Capture the value as a number: an answer held it in text, and a call sends it as a number."""
        self._database.execute("UPDATE origins SET is_number = 1 WHERE value = ?", [as_bytes(value)])
        self.stale[value] = origin.step
        return replace(origin, is_number=True)

    def keep_clear_of(self, word: str) -> None:
        """Keep capture names from resembling `{word}`, which the session has as plain text."""
        if word not in self._braced and len(self._braced) < _MOST_BRACED:
            self._braced.add(word)
            query = "SELECT value, step, kind, label, is_number, name FROM origins WHERE name IS NOT NULL"
            for value, *fields, name in self._database.execute(query).fetchall():
                if name == word or likely_meant(word, [name]):
                    self.capture(value.decode(errors="surrogatepass"), Origin(*fields))

    def _resembles_braced(self, name: str) -> bool:
        return name in self._braced or bool(likely_meant(name, self._braced))

    def _count(self, label: str) -> int:
        self._database.execute("INSERT OR IGNORE INTO names VALUES (?, 0)", [label])
        self._database.execute("UPDATE names SET count = count + 1 WHERE label = ?", [label])
        return int(self._database.execute("SELECT count FROM names WHERE label = ?", [label]).fetchone()[0])


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


_WORD: Final = re.compile(r"[\w-]+", re.ASCII)
_PROSE: Final = re.compile("[A-Za-z][a-z]*")
_LABEL: Final = re.compile(r"""(?:([A-Za-z_]+)\\?["'*`]{0,2}(?: is|:|=)?[*]{0,2} ?\\?["'`(\[]?)?(#?)\Z""")
_LONGEST_VALUE: Final = 4000
_SHORTEST_INSIDE_A_WORD: Final = 6


@dataclass(frozen=True)
class TextSpan:
    start: int
    end: int
    kind: Literal["scratch", "secret", "reading", "random", "id", "plain"]
    regex: str
    """A regex for whatever may stand there on the next run."""
    label: str = ""
    """The name of the span's field, or the word before it."""


@dataclass(frozen=True)
class SpanFinder:
    scratch: Scratch
    clock: Clock
    origins: Origins
    nouns: tuple[str, ...]
    """The words of the tool's name. In the answer of `create_note`, the 7 of `note 7` is an id."""
    judged: secrets.JudgedSecrets
    """The secrets of this call and its answer."""

    def spans(self, text: str, name: str) -> list[TextSpan]:
        """The spans of a text, in order and without overlaps. `name` is the field that holds the text."""
        taken = bytearray(len(text))
        found = []
        for candidate in self._candidates(text, name):
            if candidate.kind == "secret":  # What is left of it beside an earlier one is secret too.
                free = re.finditer(b"\0+", bytes(taken[candidate.start : candidate.end]))
                spans = [(candidate.start + run.start(), candidate.start + run.end()) for run in free]
            else:
                spans = (
                    [] if any(taken[candidate.start : candidate.end]) else [(candidate.start, candidate.end)]
                )
            for start, end in spans:
                taken[start:end] = b"\1" * (end - start)
                found.append(TextSpan(start, end, candidate.kind, candidate.regex, candidate.label))
        return sorted(found, key=lambda span: span.start)

    def _candidates(self, text: str, name: str) -> Iterator[TextSpan]:
        """The possible spans. An earlier one wins over those that overlap it."""
        yield from (TextSpan(*match.span(), "scratch", ".+") for match in self.scratch.in_text.finditer(text))
        for start, end in secrets.secret_spans(text, self.judged):
            yield TextSpan(start, end, "secret", _any_like(text[start:end]), _label(text, start) or name)
        for start, end, regex, is_new in volatile.readings(text, self.clock):
            yield TextSpan(start, end, "reading" if is_new else "plain", regex, _label(text, start) or name)
        if volatile.is_weekday_now(text, name, self.clock):
            yield TextSpan(0, len(text), "reading", r"\w+", name)
        for start, end in volatile.base64_spans(text):
            yield TextSpan(start, end, "random", r"[\w+/=]+", _label(text, start) or name)
        if whole := self._whole(text, name):
            yield whole
        # Most words are prose, and a long answer has many of them.
        is_prose = cache(lambda word: _PROSE.fullmatch(word) and not self.origins.of(word))
        before = name
        for word in _WORD.finditer(text):
            is_named = volatile.names_an_id(before) or before == "is" or text.endswith("#", 0, word.start())
            if is_named or word[0] == text or not is_prose(word[0]):
                yield from self._in_word(text, word, name)
            before = word[0]

    def _whole(self, text: str, name: str) -> TextSpan | None:
        """A span for a whole text that is an id of several words, such as a cursor or `user:7`."""
        if not 0 < len(text) <= _LONGEST_VALUE or _WORD.fullmatch(text) or re.search(r"\s|://", text):
            return None
        if volatile.names_an_id(name) and volatile.looks_random(text):
            return TextSpan(0, len(text), "random", r"\S+", name)
        is_known = (origin := self.origins.of(text)) and origin.kind in ("random", "id")
        return TextSpan(0, len(text), "id", r"\S+", name) if is_known or volatile.names_an_id(name) else None

    def _in_word(self, text: str, match: re.Match[str], name: str) -> Iterator[TextSpan]:
        word, (start, end) = match[0], match.span()
        is_whole = len(word) == len(text)
        label = name if is_whole else _label(text, start)
        if not is_whole and word.isdecimal():
            if re.match(r"[.:,]\d", text[end : end + 2]) or re.match(
                r"\d[.:,]", text[max(start - 2, 0) : start]
            ):
                return
            label = f"{label}_id" if label.lower() in self.nouns else label
        is_id = volatile.names_an_id(label)
        is_random = len(word) <= _LONGEST_VALUE and volatile.looks_random(word, called_an_id=is_id)
        origin = self.origins.of(word)
        if origin is None and len(word) > _SHORTEST_INSIDE_A_WORD:
            yield from self._inside(word, start)
        if is_random:
            yield TextSpan(start, end, "random", volatile.shape_of(word), label or name)
        elif origin or is_whole or is_id or re.search(r"\d", word):
            kind: Literal["id", "plain"] = "id" if volatile.may_name_an_id(label) else "plain"
            yield TextSpan(start, end, kind, r"\d+" if word.isdecimal() else r"[\w-]+", label)

    def _inside(self, word: str, offset: int) -> Iterator[TextSpan]:
        """The spans of known ids inside a word such as `note-3f9a1c_v2`."""
        cuts = [-1, *(match.start() for match in re.finditer("[-_]", word)), len(word)]
        for before, end in combinations(cuts if 2 < len(cuts) < 12 else (), 2):
            part = word[before + 1 : end]
            origin = self.origins.of(part) if len(part) >= _SHORTEST_INSIDE_A_WORD else None
            if origin and origin.kind == "random":
                yield TextSpan(offset + before + 1, offset + end, "random", volatile.shape_of(part))


def _label(text: str, start: int) -> str:
    match = _LABEL.search(text[max(start - 30, 0) : start])
    return "" if not match else "id" if match[2] else match[1] or ""


def _any_like(secret: str) -> str:
    """A regex for a secret. It reveals only whether the secret has spaces and line breaks."""
    return r"[\s\S]+" if "\n" in secret else ".+" if re.search(r"\s", secret) else r"\S+"
