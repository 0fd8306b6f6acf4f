"""What a starter case may expect: the part of an answer that holds tomorrow, and on another machine."""

import json
import os
import re
import socket
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.cases.matchers import JSON_TYPES, differences
from mcp_lockstep.cases.one_offs import parsed_json, words_of
from mcp_lockstep.cases.outcomes import Result, fields
from mcp_lockstep.cases.placeholders import fill
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.git import commit_of, repository_of
from mcp_lockstep.launch.scratch import temporary_folder
from mcp_lockstep.recording.draft import Draft
from mcp_lockstep.recording.scratch import Scratch
from mcp_lockstep.recording.starting_files import StartingFiles
from mcp_lockstep.recording.traffic import Exchange

_LONGEST_EXPECTATION: Final = 4000
_SHORTEST_TEXT: Final = 4
# No number of calls in one minute shows what changes with the day or the month.
_CALENDAR: Final = (
    r"(?i:\b(?:date|time|timezone|clock|(?:week|to|yester|mon|tues|wednes|thurs|fri|satur|sun)?day|tomorrow|now"
    r"|week|month|quarter|year|hour|minute|morning|afternoon|evening|ago|age|expire|expiry|overdue)s?\b)"
)
_VERSION: Final = r"\d+\.\d+\.\d+"
_NOT_EMPTY: Final = {"regex": r"\S"}
_NOTHING: Final = object()


@dataclass(frozen=True)
class Sample:
    exchange: Exchange
    scratch: Path

    @property
    def answer(self) -> dict[str, Any]:
        assert isinstance(self.exchange.outcome, Result)
        return fields(self.exchange.outcome)


def stable_expectation(samples: Sequence[Sample], server: Server, *, from_outside: bool) -> dict[str, Any]:
    """The `expect` that `record` would write, less what the samples disagree on or is true only here.

    An answer that may come `from_outside` the server is only expected to have some text.
    """
    answers = [sample.answer for sample in samples]
    least: dict[str, Any] = {"isError": False} if samples[0].exchange.method == "tools/call" else {}
    least |= {"text": _NOT_EMPTY} if all(answer["text"].strip() for answer in answers) else {}
    if from_outside or _lists_surroundings(answers[0], server) or _names_a_time(samples[0].exchange.target):
        return least
    this_year = rf"\b{time.localtime().tm_year}\b(?!-)"
    local = re.compile("|".join([_CALENDAR, _VERSION, this_year, *map(re.escape, _local_texts(server))]))
    matcher = _MatcherPruner([str(sample.scratch) for sample in samples], local).kept(
        _recorded_expectation(samples[0]), answers
    )
    return matcher if matcher and len(json.dumps(matcher)) <= _LONGEST_EXPECTATION else least


def _lists_surroundings(answer: Mapping[str, Any], server: Server) -> bool:
    """Whether the answer lists the files of the server's folder, or its variables."""
    text = json.dumps(answer)
    files = [entry.name for entry in server.cwd.iterdir() if "." in entry.name]
    return any(sum(name in text for name in names) > 1 for names in (files, ("PATH", "HOME")))


def _names_a_time(name: str) -> bool:
    return bool(re.search(_CALENDAR, " ".join(words_of(name))))


def _recorded_expectation(sample: Sample) -> Any:
    """The `expect` that `record` writes for a sample, with secrets, times and random ids as patterns."""
    with temporary_folder() as empty:
        files = StartingFiles(empty, sample.exchange.began)
        with closing(Draft(Scratch(sample.scratch), files)) as draft:
            draft.add(sample.exchange)
            text = "".join(draft.lines(empty / "case.yml", None, None))
    case = documents.parse(text.encode(), "case.yml").data[0]
    return case["steps"][0]["expect"] if draft.count and "variables" not in case else {}


def _local_texts(server: Server) -> Iterator[str]:
    """Texts that belong to this machine, this checkout or this shell."""
    repository = repository_of(server.cwd) or server.cwd
    texts = [str(repository), str(Path.home()), f"{tempfile.gettempdir()}/", socket.gethostname()]
    texts.append((commit_of(repository, "HEAD") or "")[:7])
    variables = ("USER", "SHELL", *re.findall(r"\$\{(\w+)\}", repr(server)))
    texts += (os.environ.get(name, "") for name in variables)
    for file in {*server.cwd.glob(".env*"), *repository.glob(".env*")}:
        if file.is_file():
            texts += re.findall(
                r"""(?m)^[^#=\n]*= *["']?([^"'#\r\n]*[^"'#\s])""", file.read_text("utf-8", "replace")
            )
    return (text for text in texts if len(text) >= _SHORTEST_TEXT)


def _type_of(values: Sequence[Any]) -> Any:
    kinds = (kind for kind, types in JSON_TYPES.items() if all(type(value) in types for value in values))
    return next(({"is": kind} for kind in kinds), _NOTHING)


@dataclass(frozen=True)
class _MatcherPruner:
    scratches: Sequence[str]
    local: re.Pattern[str]

    def kept(self, matcher: Any, values: Sequence[Any]) -> Any:
        """As much of the matcher as each sample's value meets."""
        if self._holds(matcher, values) and not self._is_local(values[0]):
            return matcher
        if isinstance(matcher, Mapping) and all(isinstance(value, dict) for value in values):
            shared = (key for key in matcher if all(key in value for value in values))
            parts = {
                key: self._of_field(key, matcher[key], [value[key] for value in values]) for key in shared
            }
            return {key: part for key, part in parts.items() if part is not _NOTHING}
        if isinstance(matcher, list) and all(isinstance(v, list) and len(v) == len(matcher) for v in values):
            items = [self.kept(item, [value[at] for value in values]) for at, item in enumerate(matcher)]
            return items if _NOTHING not in items else {"length": len(items)}
        if all(isinstance(value, str) and value.strip() for value in values):
            return self._of_text(matcher, values)
        return _type_of(values)

    def _of_field(self, name: str, matcher: Any, values: Sequence[Any]) -> Any:
        return _type_of(values) if _names_a_time(name) else self.kept(matcher, values)

    def _of_text(self, matcher: Any, texts: Sequence[str]) -> Any:
        if isinstance(matcher, Mapping) and "json" in matcher:
            inner = self.kept(matcher["json"], list(map(parsed_json, texts)))
            return _NOT_EMPTY if inner is _NOTHING else {"json": inner}
        if not isinstance(matcher, str):
            return _NOT_EMPTY
        # The words that lead up to a value, such as "Rolled" in "Rolled 4".
        columns = zip(*(self.local.split(text)[0].split(" ")[:-1] for text in texts), strict=False)
        start = " ".join(words[0] for words in takewhile(lambda words: len(set(words)) == 1, columns))
        lines = [line for line in matcher.split("\n") if not self._is_local(line)]
        for pieces in (lines, [start] if matcher.startswith(start) else []):
            stable = [piece for piece in pieces if piece.strip() and self._holds({"contains": piece}, texts)]
            if stable:
                return {"contains": list(dict.fromkeys(stable))}
        return _NOT_EMPTY

    def _holds(self, matcher: Any, values: Sequence[Any]) -> bool:
        filled = (fill(matcher, {"scratch": scratch}, expectation=True) for scratch in self.scratches)
        return not any(map(differences, filled, values))

    def _is_local(self, value: Any) -> bool:
        texts = (text.replace(self.scratches[0], "") for _, text in strings(value))
        names = re.findall(r'(\w+)\\?": ', json.dumps(value))
        return any(map(self.local.search, texts)) or any(map(_names_a_time, names))
