"""The values that a sequence has sent or picked out of answers, for its later calls to draw on."""

import posixpath
import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import count, islice
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import OUTSIDE_SCRATCH, Capture, Step, WithMode
from mcp_lockstep.cases.playback import PLACEHOLDER, captured, fill
from mcp_lockstep.cases.portable_regex import escape
from mcp_lockstep.cases.volatile import looks_random, may_name_an_id, parsed_json
from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.walk import values, with_texts
from mcp_lockstep.search.sequence import SCRATCH, Start

WORD: Final = "word"
"""The name of a value that stands in prose with no label."""

_MOST_PARTS: Final = 300
_LONGEST_VALUE: Final = 300
_SHORT_TEXT: Final = 1000
_GENERIC_NAMES: Final = ("id", "name", "key", "uuid", "index", "title")
_WRAPPERS: Final = ("structuredContent", "text", "json", "result", "data")
_TOKEN: Final = r"[\w-]+(?:[./:@+]+[\w-]+)*=*"
_ANY_TOKEN: Final = r"[\w./:@+=-]*[\w=-]"
_PROSE_TOKEN: Final = re.compile(rf"(?:\{{scratch\}}/|(?<![\w/<])/)?{_TOKEN}", re.ASCII)
_LABEL: Final = re.compile(r"(?:([A-Za-z_]+)[^\w\n]{1,4}|[#(\[])\Z")
TIME: Final = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d")


@dataclass(frozen=True)
class Returned:
    name: str
    value: str | int | float
    captures: tuple[Capture, ...]
    """Unnamed captures that may find the value again in another server's answer, the plainest first."""
    record: Pointer = ()
    """The place of the object that holds the value."""


def full_name(pointer: Pointer) -> str:
    """The name of a field, with that of its record if it needs one: "tasks id" for `tasks[0].id`."""
    *above, name = [part for part in ("", *pointer) if isinstance(part, str) and part not in _WRAPPERS[:3:2]]
    return f"{above[-1]} {name}".strip() if name in _GENERIC_NAMES and above[-1] not in _WRAPPERS else name


def harvest(answer: Mapping[str, Any]) -> Iterator[Returned]:
    """The reusable values of an answer. Structured ones come first, being the easiest to find again."""
    yield from _fields(answer.get("structuredContent"), ("structuredContent",))
    texts: list[tuple[Pointer, Any]] = [(("text",), answer["text"])]
    blocks = answer.get("content")
    blocks = blocks[:20] if isinstance(blocks, list) else []
    for index, block in enumerate(blocks):
        if isinstance(block, dict):
            yield from _fields({"uri": block.get("uri")}, ("content", index))
            texts += [(("content", index, "text"), block.get("text"))] if blocks[1:] else []
    for at, text in texts:
        if isinstance(text, str) and (value := parsed_json(text)) is not None:
            yield from _fields(value, (*at, "json"))
    if parsed_json(answer["text"]) is None:
        yield from _prose(answer["text"])


def _fields(root: Any, at: Pointer) -> Iterator[Returned]:
    for pointer, value in islice(values(root), _MOST_PARTS):
        if isinstance(value, str) and (not value or len(value) > _LONGEST_VALUE or TIME.search(value)):
            continue
        if type(value) in (str, int, float):
            keys = [index for index, part in enumerate(pointer) if isinstance(part, str)]
            captures = [Capture("", spell([*at, *pointer]))]
            if pointer and isinstance(pointer[-1], str):  # A key above it may differ from run to run.
                captures.append(Capture("", regex=f'"{escape(pointer[-1])}": ?"([^"]+)"'))
            record = pointer[: keys[-1]] if keys else ()
            yield Returned(full_name(pointer) or WORD, value, tuple(captures), record)


def _prose(text: str) -> Iterator[Returned]:
    any_token = _ANY_TOKEN if len(text) < _SHORT_TEXT else r"[\w./:@+=-]+"
    for match in islice(_PROSE_TOKEN.finditer(text), _MOST_PARTS):
        token = match.group()
        if len(token) > _LONGEST_VALUE or TIME.search(token):
            continue
        label = _LABEL.search(text[max(match.start() - 30, 0) : match.start()])
        # A regex that can backtrack on a long text must be timed in a child process.
        body = r"\d+" if token.isdecimal() else r"[\w-]+" if re.fullmatch(r"[\w-]+", token) else any_token
        patterns = [f"{escape(label.group())}({body})"] if label else []
        before = text[: match.start()] if match.start() < 5 else None
        patterns += [] if before is None else [f"^{escape(before)}({body})"]
        patterns += [rf"\b([\w-]{{{len(token)}}})\b"]
        name = "id" if label and label.group().endswith("#") else label[1] if label and label[1] else WORD
        yield Returned(name.lower(), token, tuple(Capture("", regex=pattern) for pattern in patterns))


_MOST_CAPTURES: Final = 8
# Each searches the whole answer.
_MOST_TRIED_CAPTURES: Final = 24
_MOST_FILES: Final = 50
_MOST_NAMES: Final = 80
_MOST_OF_A_NAME: Final = 60
_MOST_RECORDS: Final = 8
LONGEST_REUSED: Final = 150
"""A longer text is sent once, or the server's store would fill up with it."""
PATH: Final = "path"
"""The name of each known path. Its origin is its file ending."""


@dataclass(frozen=True)
class Known:
    name: str
    """The argument or field that the value stood under."""
    written: Any
    """What a step writes for it: the value itself, or a placeholder."""
    value: Any
    origin: str = ""
    """The operation that first returned it, if it was not sent first."""


class Memory:
    def __init__(self, start: Start, captured_values: dict[str, Any]) -> None:
        self.groups: dict[tuple[str, str], list[Known]] = {}
        """The known values by name and origin, the most recently used last."""
        self.latest: list[Known] = []
        """The values of the last call that succeeded, and of its answer's first record."""
        self.gone: set[tuple[str, str]] = set()
        """Each argument and text that the server has said it does not know, as after a deletion."""
        self.values = captured_values
        """The captured values by name, and `scratch`."""
        self.writers: dict[Any, str] = {}
        """For each value that was sent, the first operation that wrote it."""
        self.fields: set[str] = set()
        """The names of the values in the inner objects of writes and answers, as in records."""
        self.documents: list[str] = []
        """The whole texts of the last few files. A server is likely to accept what it has written."""
        self._seen: dict[Any, Known] = {}
        self._records: dict[str, list[list[Known]]] = {}
        """By a value's `record_key`, the last few sets of values that it stood in."""
        self._numbers = count(1)
        for path, content in islice(_seeded(start), _MOST_FILES):
            self.note_file(path, content)

    def beside(self, chosen: Iterable[str]) -> list[Known]:
        """The values that belong with the most of those chosen, such as the tasks of one request."""
        records = [record for key in dict.fromkeys(chosen) for record in self._records.get(key, ())]
        shared = Counter(map(id, records))
        most = max(shared.values(), default=0)
        best = {id(record): record for record in records if shared[id(record)] == most}
        return [known for record in best.values() for known in record]

    def follow(self, arguments: Mapping[str, Any]) -> None:
        """Let the next calls be about the records of this one, although it was refused."""
        self.latest = list(self._sent(arguments))

    def new_capture_name(self, stem: str) -> str:
        stem = re.sub(r"[^A-Za-z]+", "_", stem)[:20].strip("_") or "value"
        return next(name for number in self._numbers if (name := f"{stem}_{number}") not in self.values)

    def note_call(
        self, step: Step, arguments: Mapping[str, Any], answer: Mapping[str, Any], origin: str, *, wrote: bool
    ) -> Step:
        """The step, with a capture for each value that the server may have made up."""
        sent = list(self._sent(arguments))
        for own in sent if wrote else ():
            self.writers.setdefault(own.written, origin)
        inner = (at for at, _ in islice(values(arguments), _MOST_PARTS) if wrote and at[1:])
        self.fields.update(full_name(at) for at in inner if isinstance(at[-1], str))
        if wrote and self.gone:  # It may have made a record of that name.
            texts = {known.written for known in sent if known.written == known.value}
            self.gone = {gone for gone in self.gone if gone[1] not in texts}
        captures, tries = list(step.captures), 0
        by_value = {repr(self.values.get(capture.name)): capture.name for capture in captures}
        records: dict[Pointer, list[Known]] = {(): []}
        for found in harvest(with_texts(answer, lambda text: text.replace(self.values["scratch"], SCRATCH))):
            known = self._seen.get(found.value if isinstance(found.value, str) else (found.name, found.value))
            if known is None and repr(found.value) not in by_value and _may_be_made_up(found, wrote=wrote):
                tries += 1
                has_room = len(captures) < _MOST_CAPTURES and tries <= _MOST_TRIED_CAPTURES
                if not has_room or (capture := self._capture(found, answer)) is None:
                    continue
                captures.append(capture)
                by_value[repr(found.value)] = capture.name
            known = self._returned(found, known, by_value.get(repr(found.value)), origin)
            records.setdefault(found.record, []).extend([known] if known else [])
            self.fields.update([found.name] if found.record else [])
        self._note_records(sent, records)
        return replace(step, captures=tuple(captures))

    def note_file(self, path: str, content: Any) -> None:
        """Note a file that was there at the start or that a call wrote, and the values in it."""
        parts, paths = path.split("/"), []
        if not path.startswith(OUTSIDE_SCRATCH):
            paths = ["/".join([SCRATCH, *parts[: depth + 1]]) for depth in range(len(parts))]
        elif parts[0] == ".":
            paths = [path[2:]]
        record = [self._add(Known(PATH, own, own)) for own in paths if not looks_random(own)][-1:]
        if isinstance(content, str) and 0 < len(content) <= _SHORT_TEXT and not PLACEHOLDER.search(content):
            self.documents = [*self.documents[-_MOST_RECORDS:], content]
        for name, text in _texts_in(content):
            # An id that only a file shows cannot be captured, so the other server would not know it.
            if not (may_name_an_id(name) or TIME.search(text) or looks_random(text)):
                record.append(self._seen.get(text) or self._add(Known(name, text, text)))
        if record and record[0].name == PATH:
            self._records.setdefault(record[0].written, []).append(record)

    def _sent(self, arguments: Mapping[str, Any]) -> Iterator[Known]:
        for pointer, written in islice(values(arguments), _MOST_PARTS):
            if type(written) in (str, int, float) and 0 < len(str(written)) <= LONGEST_REUSED:
                value = fill(written, {**self.values, "scratch": SCRATCH})
                first = self._seen.get(value) if isinstance(value, str) else None
                if first and first.origin:
                    self._add(first)
                yield self._add(Known(full_name(pointer), written, value))

    def _returned(
        self, found: Returned, known: Known | None, capture: str | None, origin: str
    ) -> Known | None:
        if known and (isinstance(known.value, str) or known.written != known.value):
            return known if _in_prose(found) else self._add(replace(known, name=found.name))
        if capture:
            return self._add(Known(found.name, f"{{{capture}}}", found.value, origin))
        if (
            PLACEHOLDER.search(str(found.value).replace(SCRATCH, ""))
            or len(str(found.value)) > LONGEST_REUSED
        ):
            return None
        name = PATH if SCRATCH in str(found.value) else WORD if _in_prose(found) else found.name
        return self._add(Known(name, found.value, found.value, origin))

    def _note_records(self, sent: list[Known], found: Mapping[Pointer, list[Known]]) -> None:
        """Each object of an answer belongs with the objects around it, and with the call's arguments."""
        for place in reversed(list(found)[:_MOST_RECORDS]):
            around = (known for depth in range(len(place) + 1) for known in found.get(place[:depth], ()))
            self.latest = record = [*sent, *islice(around, _MOST_OF_A_NAME)]
            for key in {record_key(known.name, known.written) for known in record}:
                records = self._records.setdefault(key, [])
                records[:] = [*records[-2 * _MOST_RECORDS :], record]

    def _capture(self, found: Returned, answer: Mapping[str, Any]) -> Capture | None:
        for capture in found.captures:
            with suppress(ValueError):
                if captured(capture, answer) == found.value:
                    name = self.new_capture_name(found.name)
                    self.values[name] = found.value
                    return replace(capture, name=name)
        return None

    def _add(self, known: Known) -> Known:
        is_path = known.name == PATH
        key = (known.name, posixpath.splitext(str(known.value))[1][:6].lower() if is_path else known.origin)
        if key not in self.groups and len(self.groups) >= _MOST_NAMES:
            # The names that have been idle the longest make room, but for those of ids and paths.
            idle = (old for old in self.groups if not may_name_an_id(old[0]) and old[0] != PATH)
            del self.groups[next(idle, next(iter(self.groups)))]
        group = self.groups[key] = [old for old in self.groups.pop(key, ()) if old.written != known.written]
        group.append(known)
        del group[:-_MOST_OF_A_NAME]
        if isinstance(known.value, str):
            self._seen.setdefault(known.value, known)
        elif known.origin:
            self._seen.setdefault((known.name, known.value), known)
        return known


def record_key(name: str, written: Any) -> str:
    """What ties a value to the records that hold it. A number does so only under its own name."""
    return written if isinstance(written, str) else f"{name}={written}"


def recent(group: list[Known], chance: random.Random) -> Known:
    """Pick a recent value. About half of the time it is the last one, so that calls follow one record."""
    return group[-1] if chance.random() < 0.45 else group[max(chance.randrange(len(group)) for _ in range(2))]


def _seeded(start: Start) -> Iterator[tuple[str, Any]]:
    """Each file with its text or JSON. Of one that is copied, only the name."""
    for name, seed in start.files.items():
        content = seed.content if isinstance(seed, WithMode) else seed
        below = sorted(content.rglob("*")) if isinstance(content, Path) else []
        paths = [name.rstrip("/"), *(f"{name}/{child.relative_to(content).as_posix()}" for child in below)]
        yield from ((path, content) for path in paths if ".git" not in path.split("/"))


def _texts_in(content: Any) -> Iterator[tuple[str, str]]:
    """The first short texts of a file, each with its name: those of its JSON, or else its lines."""
    if isinstance(content, str):
        lines = [line.strip() for line in content[:2000].splitlines()[:20] if "{" not in line]
        content = parsed_json(content) or {"text": lines}
    for pointer, value in islice(values(content), 100):
        if isinstance(value, str) and 0 < len(value) <= LONGEST_REUSED and value.isprintable():
            yield full_name(pointer), value


def _in_prose(found: Returned) -> bool:
    return found.captures[0].regex is not None


def _may_be_made_up(found: Returned, *, wrote: bool) -> bool:
    if not isinstance(found.value, str):
        return may_name_an_id(found.name)
    if SCRATCH in found.value or " " in found.value:
        return False
    if _in_prose(found) and found.value.isdecimal():
        return wrote or may_name_an_id(found.name)
    if re.search(r"\d|\A/", found.value) or (may_name_an_id(found.name) and len(found.value) > 3):
        return True
    return wrote and (not _in_prose(found) or bool(re.search(r"[-_]|.[A-Z]|\A[a-f]{6}", found.value)))
