"""The case that a session makes, while it grows. A later call can change how an earlier step is spelt."""

import math
import pickle
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.one_offs import Clock, words_of
from mcp_lockstep.documents import MAX_BYTES, MAX_VALUES
from mcp_lockstep.documents.walk import values
from mcp_lockstep.documents.yaml_writer import list_item
from mcp_lockstep.eras import Era
from mcp_lockstep.recording.loosening import Loosener
from mcp_lockstep.recording.origins import Origins, as_bytes
from mcp_lockstep.recording.redaction import said_in, secrets_of, without_secrets
from mcp_lockstep.recording.scratch import Scratch
from mcp_lockstep.recording.starting_files import StartingFiles
from mcp_lockstep.recording.steps import LeftOut, step_for
from mcp_lockstep.recording.stretches import Splitter
from mcp_lockstep.recording.traffic import Exchange
from mcp_lockstep.secrets import JudgedSecrets

_TABLES: Final = """
PRAGMA journal_mode = OFF;
CREATE TABLE exchanges (step INTEGER PRIMARY KEY, pickled, searched);
CREATE TABLE texts (step INTEGER PRIMARY KEY, text);
CREATE TABLE stale (step INTEGER PRIMARY KEY);
"""
_NAMED_IN_TITLE: Final = 3
_MOST_STALE: Final = 200
# The share of a case file's limits that steps may take. Their captures may yet be added.
_ROOM: Final = 0.8


class Full(Exception):
    """A case file can hold no more."""


class Draft:
    """A growing case. Its steps are in a temporary database, so memory stays small and nothing is left."""

    def __init__(self, scratch: Scratch, files: StartingFiles) -> None:
        self._scratch, self._files = scratch, files
        self._database = sqlite3.connect("", isolation_level=None)
        self._database.executescript(_TABLES)
        self._origins = Origins(self._database)
        self.count = 0
        """The number of steps, without the calls that were left out."""
        self.era: Era | None = None
        """The only era in which the case can pass, or None for any."""
        self._number = self._bytes = self._values = 0
        self._targets: dict[str, None] = {}
        self._variables: set[str] = set()
        self._keys: dict[str, Any] | None = None
        given = Loosener(0, Splitter(scratch, Clock(0, 0, 0), self._origins, (), JudgedSecrets(None)))
        for text in files.texts():
            given.sent(text[:50_000])
        self._origins.stale.clear()

    def close(self) -> None:
        self._database.close()

    def add(self, exchange: Exchange) -> None:
        self._number += 1
        text, step = self._spelt(self._number, exchange)
        self._bytes += len(as_bytes(text))
        self._values += _keys_and_values(step)
        if self._bytes > _ROOM * MAX_BYTES or self._values > _ROOM * MAX_VALUES:
            raise Full
        self._database.execute("INSERT INTO texts VALUES (?, ?)", [self._number, text])
        if step:
            self.count += 1
            self.era = "legacy" if exchange.asked_unprompted else self.era
            if len(self._targets) <= _NAMED_IN_TITLE and "subscribe" not in step:
                self._targets[str(step.get("resource", exchange.target))] = None
            searched = "\0".join(
                str(value) for _, value in values(said_in(exchange)) if type(value) is not list
            )
            row = [self._number, pickle.dumps(exchange), as_bytes(searched)]
            self._database.execute("INSERT INTO exchanges VALUES (?, ?, ?)", row)
        if len(self._origins.stale) > _MOST_STALE:
            self.respell()

    def lines(self, case_file: Path, name: str | None, era: Era | None) -> Iterator[str]:
        """The case as an entry of a list, in pieces."""
        self.respell()
        if self._keys is None:
            self._keys = self._files.keys(case_file)
        eras = {"eras": [era or self.era]} if era or self.era else {}
        variables = {"variables": sorted(self._variables)} if self._variables else {}
        yield from (comment(note, 0) for note in self._files.notes)
        yield list_item(
            {
                "name": name or without_secrets(self._title()),
                "tags": ["recorded"],
                **eras,
                **variables,
                **self._keys,
            }
        )
        yield "\n  steps:\n"
        for (text,) in self._database.execute("SELECT text FROM texts ORDER BY step"):
            yield text

    def _title(self) -> str:
        names = list(self._targets) or ["a subscription"]
        return ", ".join(names[:_NAMED_IN_TITLE]) + (" and more" if names[_NAMED_IN_TITLE:] else "")

    def _spelt(self, number: int, exchange: Exchange) -> tuple[str, dict[str, Any] | None]:
        clock = Clock(exchange.began, exchange.ended or time.time(), self._files.earliest)
        try:
            nouns, judged = words_of(exchange.target), secrets_of(exchange)
            builder = Loosener(number, Splitter(self._scratch, clock, self._origins, nouns, judged))
            step = step_for(exchange, builder)
            if (size := _keys_and_values(step)) > MAX_VALUES // 4:
                raise LeftOut(f"it has {size:,} keys and values")
            if not all(math.isfinite(value) for _, value in values(step) if isinstance(value, int | float)):
                raise ValueError
            text = list_item(step, 4)
        except (LeftOut, RecursionError, ValueError, OverflowError) as error:
            reason = error.reason if isinstance(error, LeftOut) else "it holds what a case file cannot"
            return comment(f"A call of {exchange.target} was left out: {reason}.", 4), None
        self._variables.update(name[1:] for name in builder.values if name.startswith("$"))
        for value, origin in builder.offered.items():
            self._origins.note(value, origin)
        return "".join(comment(note, 4) for note in sorted(builder.notes)) + text + "\n", step

    def respell(self) -> None:
        """Spell again each step that mentions a value which has since become a capture or a secret."""
        mark = "INSERT OR IGNORE INTO stale SELECT step FROM exchanges WHERE step >= ? AND instr(searched, ?)"
        query = "SELECT step, pickled FROM stale CROSS JOIN exchanges USING (step)"
        while self._origins.stale:
            self._database.execute("DELETE FROM stale")
            while self._origins.stale:
                value, first = self._origins.stale.popitem()
                self._database.execute(mark, [first, as_bytes(value)])
            for number, pickled in self._database.execute(query):
                text, _ = self._spelt(number, pickle.loads(pickled))
                self._database.execute("UPDATE texts SET text = ? WHERE step = ?", [text, number])


def comment(sentence: str, indent: int) -> str:
    text = "".join(char if char.isprintable() else " " for char in without_secrets(sentence)[:300])
    return f"{' ' * indent}# {text}\n"


def _keys_and_values(step: object) -> int:
    return sum(1 + (len(value) if isinstance(value, dict) else 0) for _, value in values(step))
