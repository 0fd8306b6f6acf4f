"""The case that a session makes: the files that it starts from, and a step for each call."""

import hashlib
import json
import math
import os
import pickle
import re
import shutil
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import secrets
from mcp_lockstep.cases.case import Ask
from mcp_lockstep.cases.case_files import cases_from_document
from mcp_lockstep.cases.outcomes import NoAnswer, ProtocolError, fields, judge
from mcp_lockstep.cases.playback import SUBSCRIBE, fill
from mcp_lockstep.cases.volatile import Clock, words_of
from mcp_lockstep.client.reply import INVALID_PARAMS, RESOURCE_NOT_FOUND
from mcp_lockstep.documents import MAX_BYTES, MAX_VALUES, Document
from mcp_lockstep.documents.walk import member, values
from mcp_lockstep.documents.yaml12 import list_item
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.record.matcher_builder import MatcherBuilder
from mcp_lockstep.record.origins import Origins, Scratch, SpanFinder, as_bytes
from mcp_lockstep.record.saving import holds_secret, said_in, secrets_of, without_secrets
from mcp_lockstep.record.traffic import UPDATED, RecordedCall
from mcp_lockstep.record.upstream import hide_credentials, upstream_keys
from mcp_lockstep.secrets import STAND_IN, JudgedSecrets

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
    return f"The case starts without what git ignores: {some_of(names, _MOST_NAMED)}."


def _text_of(path: Path) -> str | None:
    try:
        text = path.read_bytes().decode() if path.is_file() and not path.is_symlink() else None
    except UnicodeDecodeError:
        return None
    return None if text is None or "\0" in text else text


def _fits_inline(path: Path) -> bool:
    is_program = os.name == "posix" and path.stat().st_mode & 0o100
    return path.stat().st_size <= _LONGEST_INLINE and not is_program and _text_of(path) is not None


# The rest of a result differs between the eras, or is no part of the answer.
_ANSWER: Final = ("structuredContent", "content", "messages", "contents", "completion")
_ASKED: Final = {
    "elicitation": ("message", "url", "requestedSchema"),
    "sampling": ("systemPrompt", "messages", "tools", "includeContext"),
    "roots": (),
}


@dataclass(frozen=True)
class LeftOut(Exception):
    reason: str


def step_for(exchange: RecordedCall, builder: MatcherBuilder) -> dict[str, Any]:
    """A step that loads, and that the recorded answer passes. Raises LeftOut if there is none."""
    outcome = exchange.outcome
    if isinstance(outcome, NoAnswer):
        raise LeftOut(outcome.reason)
    if exchange.method == SUBSCRIBE:
        if isinstance(outcome, ProtocolError):
            raise LeftOut("the subscription was refused, which each era does in its own way")
        return {"subscribe": builder.sent(exchange.target, "uri")}
    call = _call(exchange, builder)
    if exchange.asks:
        call["asks"] = [_ask(ask, builder) for ask in exchange.asks]
    script, requests = upstream_keys(exchange.upstream, builder)
    call |= {"upstream": script} if script else {}
    answer = fields(outcome)
    if isinstance(outcome, ProtocolError):
        least: dict[str, Any] = {"error": _code(exchange, outcome.error)}
        words = {"message": outcome.error["message"]} if "message" in outcome.error else {}
        expect = {
            "error": least["error"] | (builder.seen(words, ["error"], capturable=False) if words else {})
        }
    else:
        least = {"isError": answer["isError"]}
        expect = (least if answer["isError"] else {}) | _matchers(answer, builder)
    updates = [{"method": UPDATED, "params": {"uri": builder.sent(uri, "uri")}} for uri in exchange.updated]
    seen = {
        key: {"contains": own} for key, own in (("notifications", updates), ("requests", requests)) if own
    }
    observe = {"observe": seen} if seen else {}
    capture = {"capture": builder.captures} if builder.captures else {}
    for wanted in (expect or least, least):
        step = {**call, "expect": wanted, **observe, **capture}
        refusal = _refusal(step, builder)
        if not refusal and not judge(_as_recorded(wanted, builder), outcome):
            return step
        builder.notes.add("No matcher could be made of this answer, so only its kind is checked.")
    raise LeftOut(f"a case cannot say it ({refusal or 'its result is unfinished'})")


def _as_recorded(expect: Mapping[str, Any], builder: MatcherBuilder) -> Any:
    """The expectation with the values that its placeholders and stand-ins had in the session."""
    names = {stand_in: f"_secret_{number}" for number, stand_in in enumerate(builder.stand_ins)}
    values = {
        **builder.values,
        **{names[stand_in]: secret for stand_in, secret in builder.stand_ins.items()},
    }
    text = re.sub(
        rf"{STAND_IN}-\d+",
        lambda match: f"{{{names[match[0]]}}}" if match[0] in names else match[0],
        json.dumps(expect),
    )
    return fill(json.loads(text), values, expectation=True)


def _call(exchange: RecordedCall, builder: MatcherBuilder) -> dict[str, Any]:
    params = exchange.params
    if exchange.method == "resources/read":
        return {"resource": builder.sent(params.get("uri"), "uri")}
    if exchange.method == "completion/complete":
        kind = "prompt" if "name" in member(params, "ref") else "resource"
        argument = member(params, "argument")
        name = str(argument.get("name"))
        asked = {kind: exchange.target, "argument": name, "value": builder.sent(argument.get("value"), name)}
        call: dict[str, Any] = {"complete": asked}
        arguments = member(params, "context").get("arguments")
    else:
        call = {"tool" if exchange.method == "tools/call" else "prompt": params.get("name")}
        arguments = params.get("arguments")
    return call | ({"arguments": builder.sent(arguments)} if arguments else {})


def _ask(ask: Ask, builder: MatcherBuilder) -> dict[str, Any]:
    asked = {key: ask.expect[key] for key in _ASKED[ask.kind] if ask.expect.get(key)}
    if "requestedSchema" in asked:  # Titles and the like differ from one version of an SDK to the next.
        properties = member(member(asked, "requestedSchema"), "properties")
        types = {name: {"type": member(properties, name).get("type")} for name in properties}
        asked["requestedSchema"] = {
            "properties": {name: schema for name, schema in types.items() if schema["type"]}
        }
        if not asked["requestedSchema"]["properties"]:
            del asked["requestedSchema"]
    if asked.get("includeContext") == "none":
        del asked["includeContext"]
    matchers = builder.seen(_without_meta(asked), [], capturable=False) if asked else {}
    return {ask.kind: matchers, "answer": builder.sent(_without_meta(ask.answer))}


def _code(exchange: RecordedCall, error: Mapping[str, Any]) -> dict[str, Any]:
    code = error.get("code")
    if exchange.method == "resources/read" and code in (RESOURCE_NOT_FOUND, INVALID_PARAMS):
        return {}  # Each era has its own code for a resource that is not there.
    return {"status": error["status"]} if "status" in error else {"code": code}


def _matchers(answer: Mapping[str, Any], builder: MatcherBuilder) -> dict[str, Any]:
    parts = {key: answer[key] for key in _ANSWER if answer.get(key) is not None}
    match parts.get("content"):
        case [{"type": "text", "text": str()}]:
            del parts["content"]
            parts["text"] = answer["text"]
    return {
        key: builder.seen(value if key == "structuredContent" else _without_meta(value), [key])
        for key, value in parts.items()
    }


def _without_meta(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_without_meta, value))
    if isinstance(value, Mapping):
        return {key: _without_meta(child) for key, child in value.items() if key != "_meta"}
    return value


def _refusal(step: Mapping[str, Any], builder: MatcherBuilder) -> str | None:
    """Why the case format refuses the step, given an earlier step that captures what it uses."""
    used = {name: "text" for name in builder.values if name != "scratch" and name.isidentifier()}
    steps = [{"tool": "earlier", "capture": used}, step] if used else [step]
    try:
        cases_from_document(Document("", {"steps": steps}, lambda at: 0))
    except InputError as error:
        return str(error).partition("\n")[0].rpartition(": ")[2]
    return None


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


class CaseFileFull(Exception):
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
        given = MatcherBuilder(0, SpanFinder(scratch, Clock(0, 0, 0), self._origins, (), JudgedSecrets(None)))
        for text in files.texts():
            given.sent(text[:50_000])
        self._origins.stale.clear()

    def close(self) -> None:
        self._database.close()

    def add(self, exchange: RecordedCall) -> None:
        self._number += 1
        hide_credentials(exchange)
        text, step = self._spelt(self._number, exchange)
        self._bytes += len(as_bytes(text))
        self._values += _keys_and_values(step)
        if self._bytes > _ROOM * MAX_BYTES or self._values > _ROOM * MAX_VALUES:
            raise CaseFileFull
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
        if self._keys is None:
            self._keys = self._files.keys(case_file)
        self.respell()
        eras = {"eras": [era or self.era]} if era or self.era else {}
        head = {"name": name or without_secrets(self._title()), "tags": ["recorded"], **eras}
        yield from (comment(note, 0) for note in self._files.notes)
        yield from self.lines_under(head | self._keys)

    def lines_under(self, head: Mapping[str, Any]) -> Iterator[str]:
        """The steps as a case with these other keys."""
        self.respell()
        yield list_item({**head, "variables": sorted(self._variables)} if self._variables else head)
        yield "\n  steps:\n"
        for (text,) in self._database.execute("SELECT text FROM texts ORDER BY step"):
            yield text

    def _title(self) -> str:
        names = list(self._targets) or ["a subscription"]
        return ", ".join(names[:_NAMED_IN_TITLE]) + (" and more" if names[_NAMED_IN_TITLE:] else "")

    def _spelt(self, number: int, exchange: RecordedCall) -> tuple[str, dict[str, Any] | None]:
        clock = Clock(exchange.began, exchange.ended or time.time(), self._files.earliest)
        try:
            nouns, judged = words_of(exchange.target), secrets_of(exchange)
            builder = MatcherBuilder(number, SpanFinder(self._scratch, clock, self._origins, nouns, judged))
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
