"""Turning a sequence into evidence: shrinking it, reading the files it left, and writing it as a case."""

import os
import stat
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import filterfalse, groupby
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import Capture, ScriptedReply, Step, WithMode
from mcp_lockstep.cases.outcomes import Outcome, ProtocolError, Result
from mcp_lockstep.documents.walk import strings, with_texts
from mcp_lockstep.documents.yaml12 import list_item
from mcp_lockstep.files import Entry, entries, zip_members
from mcp_lockstep.search.operations import Operations
from mcp_lockstep.search.sequence import Sequence, filled, mentions, names_used, with_providers

LARGEST_FILE: Final = 1 << 20
# Two writes within one tick of the file system's clock leave the same time on a file.
_TICK_SECONDS: Final = 0.02


@dataclass(frozen=True)
class Stored:
    mode: str
    text: str | None
    """The content. None for a folder, a link, or a large or binary file, of which only presence counts."""
    written: int = 0
    """When a file that is no text was last written."""
    members: Mapping[str, str] | None = field(default=None, hash=False)
    """The texts in a zip file, such as a spreadsheet or a slide deck, by their names."""


Files = Mapping[str, Stored]
DELETED: Final = Stored("", None)
"""Stands for a file of the machine that the server has deleted in its sandbox."""


class FolderWatch:
    """Snapshots of a server's files. It reads again only those that have changed."""

    def __init__(self, root: Path, written: Callable[[], Mapping[str, Entry | None]] = dict) -> None:
        self._root, self._written = root, written
        self._stamps: dict[str, tuple[int, ...]] = {}
        self._files: Files = {}
        self._looked = 0.0

    def files(self) -> Files:
        stamps: dict[str, tuple[int, ...]] = {}
        now, written = time.time(), self._written()
        files = {name: DELETED for name, entry in written.items() if entry is None}
        outside = [entry._replace(name=name) for name, entry in written.items() if entry]
        found = [*entries(self._root, skip=_is_inside_git), *filterfalse(_is_inside_git, outside)]
        for name, path, status in found:
            stamps[name] = (status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns)
            same = self._stamps.get(name) == stamps[name] and status.st_ctime < self._looked - _TICK_SECONDS
            files[name] = self._files[name] if same else _read(path, status)
            if files[name] == self._files.get(name):
                files[name] = self._files[name]
        self._stamps, self._looked = stamps, now
        if files != self._files:
            self._files = files
        return self._files


def contents(root: Path) -> dict[str, Any]:
    """All that a folder holds, as a case's `files` would seed it. Of a mode only the right to run is kept."""
    found: dict[str, Any] = {}
    for path in sorted(root.rglob("*")):
        name = path.relative_to(root).as_posix()
        if path.is_file():
            found[name] = content_of(path)
        elif path.is_dir() and not any(path.iterdir()):
            found[f"{name}/"] = ""
    return found


def content_of(file: Path) -> str | bytes | WithMode:
    status = file.stat()
    text = _read(str(file), status).text
    content = file.read_bytes() if text is None else text
    return WithMode(content, status.st_mode & 0o777) if status.st_mode & stat.S_IXUSR else content


def read_file(path: Path) -> Stored:
    return _read(str(path), path.lstat())


def _is_inside_git(entry: Entry) -> bool:
    """Whether a file is below .git, where names are hashes of times."""
    return "/.git/" in f"/{entry.name}"


def _read(path: str, status: os.stat_result) -> Stored:
    mode = f"{status.st_mode & 0o777:03o}"
    if not stat.S_ISREG(status.st_mode):
        return Stored(mode, None)
    with suppress(OSError, UnicodeDecodeError):
        if status.st_size <= LARGEST_FILE and "\0" not in (text := Path(path).read_bytes().decode()):
            return Stored(mode, text)
    members = zip_members(path) if status.st_size <= LARGEST_FILE else None
    return Stored(mode, None, 0 if members else status.st_mtime_ns, members)


MOST_ATTEMPTS: Final = 45
_LONG: Final = 70


class Shrinker:
    """Shrinks a sequence. `shows` runs a candidate, and says whether its last call still shows the fault."""

    def __init__(
        self,
        sequence: Sequence,
        shows: Callable[[Sequence], bool],
        operations: Operations,
        steady: Mapping[str, Any],
        attempts: int = MOST_ATTEMPTS,
    ) -> None:
        """`steady` holds the captures that have the same value in every run."""
        self.best, self._shows, self._operations, self._steady = sequence, shows, operations, steady
        self._failed: list[Sequence] = []
        self._attempts = attempts

    def shrunk(self, hints: Collection[str] = (), refused: Collection[int] = ()) -> Sequence:
        """The smallest sequence found.

        `hints` are words of the difference that may point to its cause, and `refused` the steps that failed.
        """
        self._keep_likely_steps(hints, refused)
        whole = self.best
        self._keep_needed(len(whole.steps) - 1, lambda kept: self._only(whole, kept))
        for index in range(len(self.best.steps))[-3:]:
            while any(self._try(candidate) for candidate in self._with_smaller_arguments(index)):
                pass
        self._shorten_texts()
        self._drop_files()  # Last, since other files can cost a new process.
        self._try(replace(self.best, start=replace(self.best.start, env={})))
        return self.best

    def _try(self, candidate: Sequence | None) -> bool:
        """Keep the candidate as the best if it still shows the fault, and attempts are left to find out."""
        if candidate is None or candidate in self._failed:
            return False
        if candidate != self.best:
            self._attempts -= 1
            if self._attempts < 0 or not self._shows(candidate):
                self._failed.append(candidate)
                return False
            self.best = candidate
        return True

    def _keep_likely_steps(self, hints: Collection[str], refused: Collection[int]) -> None:
        """Try the last call alone, then with the writes that name the same things, then with all writes."""
        whole, steps = self.best, self.best.steps
        all_writes = [index for index, step in enumerate(steps[:-1]) if self._operations.writes(step)]
        writes = [index for index in all_writes if index not in refused]
        named = mentions(steps[-1]) | {hint.strip("{}") for hint in hints}
        words = [hint for hint in sorted(hints) if len(hint) > 3 and not hint.isalpha()][:8]
        related = [
            index
            for index in writes
            if named & mentions(steps[index]) or any(word in str(steps[index].arguments) for word in words)
        ]
        scripted = [index for index, step in enumerate(steps) if step.script]
        # The first write makes a record, and the last one changes it.
        ends = [*(related or writes)[:1], *(related or writes)[-1:]]
        for kept in ([], ends, related, writes[-1:], [*writes, *scripted], [*all_writes, *scripted]):
            if self._try(self._only(whole, set(kept))):
                return

    def _keep_needed(self, count: int, only: Callable[[set[int]], Sequence | None]) -> None:
        """Finds the last part that is needed by halving, then the last before that, and so on."""
        needed: set[int] = set()
        in_a_row = False
        while count and not self._try(only(needed)) and self._attempts > 0:
            low, high = 0, count  # The first `high` parts are enough, and the first `low` are not.
            while high - low > 1:
                middle = high - 1 if in_a_row and high == count else (low + high) // 2
                low, high = (low, middle) if self._try(only({*range(middle), *needed})) else (middle, high)
            needed.add(high - 1)
            count, in_a_row = high - 1, high == count
        self._try(only(needed))

    def _only(self, whole: Sequence, kept: set[int]) -> Sequence:
        """The kept steps, the last one, and those whose captures they need. A steady capture is filled in."""
        positions = with_providers(whole.steps, {*kept, len(whole.steps) - 1}, self._steady)
        steps = [whole.steps[index] for index in positions]
        captured = {capture.name for step in steps for capture in step.captures}
        spelt = {name: value for name, value in self._steady.items() if name not in captured}
        return replace(whole, steps=tuple(filled(step, spelt) for step in steps))

    def _drop_files(self) -> None:
        whole, names = self.best, list(self.best.start.files)
        said = " ".join(text for step in whole.steps for _, text in strings(step.arguments))

        def only(kept: set[int]) -> Sequence:
            gone = (name for index, name in enumerate(names) if index not in kept)
            return replace(whole, start=whole.start.without(gone))

        named = {index for index, name in enumerate(names) if name in said}
        if not self._try(only(set())) and not self._try(only(named)):
            self._keep_needed(len(names), only)

    def _shorten_texts(self) -> None:
        texts = {text for step in self.best.steps for _, text in strings(step.arguments)}
        for text in sorted((text for text in texts if len(text) > _LONG), key=len)[-2:]:
            for size in (size for size in (12, _LONG, 260) if size < len(text) and not names_used(text)):
                steps = (replace(s, arguments=_cut(s.arguments, text, size)) for s in self.best.steps)
                shorter = replace(self.best, steps=tuple(steps))
                # A call that only a case may make keeps its arguments.
                changed = [new for new, old in zip(shorter.steps, self.best.steps, strict=True) if new != old]
                if all(map(self._is_allowed, changed)) and self._try(shorter):
                    break

    def _is_allowed(self, step: Step) -> bool:
        maker = self._operations.maker_of(step)
        holds_an_id = names_used(step.arguments) - {"scratch"}
        return maker is not None and bool(holds_an_id or maker.is_valid(dict(step.arguments)))

    def _with_smaller_arguments(self, index: int) -> Iterator[Sequence]:
        steps = self.best.steps
        step, maker = steps[index], self._operations.maker_of(steps[index])
        if maker is None:
            return
        given = dict(step.arguments)
        optional = [name for name in given if name not in maker.required]
        smaller = [
            {name: given[name] for name in given if name not in gone} for gone in (optional, *zip(optional))
        ]
        for name, value in given.items():
            if isinstance(value, list) and value[1:]:
                smaller += [
                    {**given, name: part} for part in (value[:1], value[-1:], value[: len(value) // 2])
                ]
        for changed in (replace(step, arguments=arguments) for arguments in smaller if arguments != given):
            if self._is_allowed(changed):
                yield replace(self.best, steps=(*steps[:index], changed, *steps[index + 1 :]))


def _cut(value: Any, text: str, size: int) -> Any:
    return with_texts(value, lambda own: own[:size] if own == text else own)


# A larger fixture, or one that is not text, is named under `copy`, by its path from the working folder.
LARGEST_INLINED: Final = 1 << 20


def case_text(name: str, sequence: Sequence, demands: Iterable[Mapping[str, Any]]) -> str:
    """The sequence as a case in YAML. `demands` holds each step's further keys, such as `expect`."""
    demands = list(demands)
    scripts = [list(map(_reply_entry, step.script)) for step in sequence.steps]
    used = names_used([demands, scripts]).union(*map(names_used, sequence.steps))
    steps = [
        {
            step.kind: step.target,
            "arguments": step.arguments,
            "upstream": script,
            **demand,
            "capture": {
                capture.name: _capture_entry(capture) for capture in step.captures if capture.name in used
            },
        }
        for step, script, demand in zip(sequence.steps, scripts, demands, strict=True)
    ]
    entries: list[Any] = []
    for number, group in groupby(zip(sequence.steps, steps, strict=True), lambda pair: pair[0].together):
        written = [_without_empty(step) for _, step in group]
        entries += [{"together": written}] if number is not None and written[1:] else written
    entry = {"name": name, **_seed_keys(sequence.start.files), "env": sequence.start.env}
    return list_item(_without_empty({**entry, "steps": entries})) + "\n"


def outcome_demand(outcome: Outcome) -> dict[str, Any]:
    """The step keys that expect no more than that the call ends as it did."""
    if isinstance(outcome, ProtocolError):
        key = "status" if "status" in outcome.error else "code"
        return {"expect": {"error": {key: outcome.error.get(key)}}}
    return (
        {"expect": {"isError": True}} if isinstance(outcome, Result) and outcome.value.get("isError") else {}
    )


def _seed_keys(files: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    keys: dict[str, dict[str, Any]] = {"copy": {}, "files": {}, "modes": {}}
    flat: dict[str, Any] = {}
    for name, content in files.items():
        if not isinstance(content, Path):
            flat[name] = content
        elif not _can_be_inlined(content):
            keys["copy"][name] = Path(os.path.relpath(content)).as_posix()
        elif content.is_dir():
            flat |= {f"{name}/{below}": seed for below, seed in contents(content).items()} or {f"{name}/": ""}
        else:
            flat[name] = content_of(content)
    for name, seed in flat.items():
        if not is_binary(seed):
            keys["files"][name] = seed.content if isinstance(seed, WithMode) else seed
            keys["modes"] |= {name: f"{seed.mode:03o}"} if isinstance(seed, WithMode) else {}
    return keys


def _can_be_inlined(fixture: Path) -> bool:
    files = [path for path in (fixture, *fixture.rglob("*")) if path.is_file()]
    is_small = sum(path.stat().st_size for path in files) <= LARGEST_INLINED
    return is_small and not any(is_binary(content_of(path)) for path in files)


def is_binary(seed: Any) -> bool:
    return isinstance(seed.content if isinstance(seed, WithMode) else seed, bytes)


def _without_empty(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entry.items() if value}


def _capture_entry(capture: Capture) -> Any:
    if capture.regex is None:
        return capture.path
    entry = {"regex": capture.regex} | ({} if capture.path == "text" else {"path": capture.path})
    return entry | ({} if capture.type == "string" else {"type": capture.type})


def _reply_entry(reply: ScriptedReply) -> dict[str, Any]:
    optional = _without_empty({"headers": reply.headers, "when": reply.when, "fault": reply.fault})
    return {"status": reply.status, "body": reply.body} | optional
