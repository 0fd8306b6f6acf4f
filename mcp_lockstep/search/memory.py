"""The values that a sequence has sent or picked out of answers, for its later calls to draw on."""

import random
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import Capture, Step, WithMode
from mcp_lockstep.cases.placeholders import PLACEHOLDER, captured, fill
from mcp_lockstep.cases.portable_regex import escape
from mcp_lockstep.cases.volatile import parsed_json
from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.walk import values
from mcp_lockstep.search.harmless import name_at, subject_of
from mcp_lockstep.search.sequence import SCRATCH, Start, names_used

WORD: Final = "word"
"""The name of a value that stands in prose with no label."""

_MOST_PARTS: Final = 300
_LONGEST_VALUE: Final = 300
_ID_NAMES: Final = re.compile(
    r"(?:id|uid|uuid|guid|key|token|cursor|next|after|slug|sha|hash|ref|handle|etag|code|number|uri|version)s?"
)
_TOKEN: Final = r"[\w-]+(?:[./:@+]+[\w-]+)*=*"
_ANY_TOKEN: Final = r"[\w./:@+=-]*[\w=-]"
_PROSE_TOKEN: Final = re.compile(rf"(?:\{{scratch\}}/)?{_TOKEN}", re.ASCII)
_LABEL: Final = re.compile(r"(?:([A-Za-z_]+)[^\w\n]{1,4}|[#(\[])\Z")
TIME: Final = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d")


@dataclass(frozen=True)
class Returned:
    name: str
    value: str | int | float
    captures: tuple[Capture, ...]
    """Unnamed captures that may find the value again in another server's answer, the plainest first."""


@lru_cache(maxsize=4096)
def is_id_name(name: str) -> bool:
    return bool(_ID_NAMES.fullmatch(subject_of(name)))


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
            yield Returned(name_at(pointer) or WORD, value, (Capture("", spell([*at, *pointer])),))


def _prose(text: str) -> Iterator[Returned]:
    for match in islice(_PROSE_TOKEN.finditer(text), _MOST_PARTS):
        token = match.group()
        if len(token) > _LONGEST_VALUE or TIME.search(token):
            continue
        label = _LABEL.search(text[max(match.start() - 30, 0) : match.start()])
        # One repeat each: a regex with more must be timed in a child process.
        body = r"\d+" if token.isdecimal() else r"[\w-]+" if re.fullmatch(r"[\w-]+", token) else _ANY_TOKEN
        patterns = [f"{escape(label.group())}({body})"] if label else []
        before = text[: match.start()] if match.start() < 5 else None
        patterns += [] if before is None else [f"^{escape(before)}({body})"]
        patterns += [rf"\b([\w-]{{{len(token)}}})\b"]
        name = "id" if label and label.group().endswith("#") else label[1] if label and label[1] else WORD
        yield Returned(name.lower(), token, tuple(Capture("", regex=pattern) for pattern in patterns))


_MOST_CAPTURES: Final = 8
_MOST_FILES: Final = 50
_MOST_NAMES: Final = 80
_MOST_OF_A_NAME: Final = 60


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
        self._values = captured_values
        self._seen: dict[Any, Known] = {}
        for path, content in islice(_seeded(start), _MOST_FILES):
            self._add_file(path, content)

    def note_sent(self, arguments: Mapping[str, Any]) -> None:
        for pointer, written in values(arguments):
            if type(written) in (str, int, float) and written != "":
                value = fill(written, {**self._values, "scratch": SCRATCH})
                first = self._seen.get(value) if isinstance(value, str) else None
                if first and first.origin:
                    self._add(first)
                self._add(Known(name_at(pointer), written, value))

    def note_refused(self, arguments: Mapping[str, Any]) -> None:
        """Make a refused call's ids the least recent, since they may name a record that is gone."""
        used = {f"{{{name}}}" for name in names_used(arguments)}
        for group in self.groups.values() if used else ():
            group.sort(key=lambda known: known.written not in used)

    def note_answer(self, step: Step, answer: Mapping[str, Any], origin: str, *, wrote: bool) -> Step:
        """The step, with a capture for each value that the server may have made up."""
        captures = list(step.captures)
        by_value = {repr(self._values.get(capture.name)): capture.name for capture in captures}
        for found in harvest(_with_scratch_named(answer, self._values["scratch"])):
            value = found.value
            if known := self._seen.get(value if isinstance(value, str) else (found.name, value)):
                if not _in_prose(found):
                    self._add(known if known.name == found.name else replace(known, name=found.name))
                continue
            name = by_value.get(repr(value))
            if name is None and _may_be_made_up(found, wrote=wrote):
                capture = self._capture(found, answer) if len(captures) < _MOST_CAPTURES else None
                if capture is None:
                    continue
                captures.append(capture)
                name = capture.name
            if name:
                self._add(Known(found.name, f"{{{name}}}", value, origin))
            elif not PLACEHOLDER.search(str(value).replace(SCRATCH, "")):
                label = "path" if SCRATCH in str(value) else WORD if _in_prose(found) else found.name
                self._add(Known(label, value, value, origin))
        return replace(step, captures=tuple(captures))

    def _capture(self, found: Returned, answer: Mapping[str, Any]) -> Capture | None:
        stem = re.sub(r"[^A-Za-z_]", "", found.name)[:20] or "value"
        name = f"{stem}_{len(self._values)}"
        for capture in found.captures:
            with suppress(ValueError):
                if captured(capture, answer) == found.value:
                    self._values[name] = found.value
                    return replace(capture, name=name)
        return None

    def _add(self, known: Known) -> None:
        key = (known.name, known.origin)
        if key not in self.groups and len(self.groups) >= _MOST_NAMES and not is_id_name(known.name):
            return
        group = self.groups.setdefault(key, [])
        if known in group:
            group.remove(known)
        group.append(known)
        del group[:-_MOST_OF_A_NAME]
        if isinstance(known.value, str):
            self._seen.setdefault(known.value, known)
        elif known.origin:
            self._seen.setdefault((known.name, known.value), known)

    def _add_file(self, path: str, content: Any) -> None:
        parts = path.split("/")
        for depth in range(1, len(parts) + 1):
            below = "/".join([SCRATCH, *parts[:depth]])
            self._add(Known("path", below, below))
        if isinstance(content, str) and (data := parsed_json(content)) is not None:
            content = data
        if isinstance(content, str):
            content = {"text": [line for line in content.splitlines()[:20] if "{" not in line]}
        for name, value in list(_scalars(content))[:100]:
            self._add(Known(name, value, value))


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


def _scalars(value: Any) -> Iterator[tuple[str, Any]]:
    return (
        (name_at(at), part) for at, part in values(value) if type(part) in (str, int, float) and part != ""
    )


def _in_prose(found: Returned) -> bool:
    return found.captures[0].regex is not None


def _may_be_made_up(found: Returned, *, wrote: bool) -> bool:
    if not isinstance(found.value, str):
        return is_id_name(found.name)
    if SCRATCH in found.value or " " in found.value:
        return False
    if _in_prose(found) and found.value.isdecimal():
        return wrote or is_id_name(found.name)
    if re.search(r"\d", found.value) or (is_id_name(found.name) and len(found.value) > 3):
        return True
    return wrote and (not _in_prose(found) or bool(re.search(r"[-_]|.[A-Z]|\A[a-f]{6}", found.value)))


def _with_scratch_named(value: Any, scratch: str) -> Any:
    if isinstance(value, Mapping):
        return {key: _with_scratch_named(child, scratch) for key, child in value.items()}
    if isinstance(value, list):
        return [_with_scratch_named(item, scratch) for item in value]
    return value.replace(scratch, SCRATCH) if isinstance(value, str) else value
