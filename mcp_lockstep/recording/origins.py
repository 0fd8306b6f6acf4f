"""Where each value of a session was first seen. It is kept on disk, so that memory does not grow."""

import sqlite3
from dataclasses import dataclass, replace
from typing import Final, Literal

from mcp_lockstep.cases.one_offs import words_of
from mcp_lockstep.documents.spelling import likely_meant

Kind = Literal["sent", "secret", "random", "reading", "id", "plain"]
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
    kind: Kind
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
