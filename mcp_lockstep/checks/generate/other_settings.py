"""Whether calls get the same answers on a machine with another encoding, locale, time zone or folder."""

import os
import re
import time
from collections.abc import Iterator, Mapping
from collections.abc import Sequence as Items
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.matchers import show
from mcp_lockstep.cases.volatile import Clock, looks_random, names_a_measurement, readings
from mcp_lockstep.checks.generate.experiments import Played, SequenceRun
from mcp_lockstep.checks.generate.verdicts import matcher_at
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.walk import strings, values
from mcp_lockstep.driver.caller import Caller, calling
from mcp_lockstep.errors import ServerError
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.sequence import Replay, operation_of

SETTING_BREAKS_CALL: Final = Rule(
    "setting-breaks-call",
    "error",
    "A call fails, or loses what was written, under another encoding, locale, time zone or working folder",
    group="generate",
    why="The user's machine and host choose these. On Windows, Python's streams and files are not UTF-8; "
    "Claude Desktop starts servers in a folder of its own; and most users do not live in UTC.",
    fix="Name UTF-8 for every stream and file, find the server's own files from its code's place, and keep a "
    "date as text or in UTC. To fix a setting instead, give it under `env` here and in the users' config.",
    needs=("chance",),
)
SETTING_CHANGES_ANSWER: Final = Rule(
    "setting-changes-answer",
    "warning",
    "An answer differs under another encoding, locale, time zone or working folder",
    group="generate",
    why="What your tests see is then not what users get: a weekday, a number's format, or the data itself.",
    fix="Name the time zone and the locale where you format or parse. If the answer is meant to follow the "
    "user's machine, waive this.",
    needs=("chance",),
)


@dataclass(frozen=True)
class _Setting:
    about: str
    env: Mapping[str, str] = field(default_factory=dict)
    """With none, the setting is another working folder."""


_STREAMS: Final = _Setting("with PYTHONIOENCODING=cp1252, as on Windows", {"PYTHONIOENCODING": "cp1252"})
# Few machines have this locale. Node brings its own, and for C programs it is then plain ASCII.
_LOCALE: Final = _Setting(
    "in a locale that is not UTF-8",
    {"LC_ALL": "tr_TR.ISO-8859-9", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
)
_WEST: Final = _Setting("in the time zone of Los Angeles", {"TZ": "America/Los_Angeles"})
_EAST: Final = _Setting("in the time zone of Auckland", {"TZ": "Pacific/Auckland"})
_FOLDER: Final = _Setting("in another working folder")
_CHOSEN_BY: Final = {"LANG": "LC_ALL", "LC_CTYPE": "LC_ALL", "PYTHONUTF8": "PYTHONIOENCODING"}
# These look for their project in the working folder.
_PROJECT_RUNNERS: Final = re.compile(
    r"uv|poetry|pdm|hatch|pipenv|p?np[mx]|yarn|bunx?|deno|go|cargo|dotnet|mvn|gradle|make|bundle|(?:ba)?sh"
)
_MISSING_FILE: Final = re.compile(r"(?i)(?:ENOENT|no such file)[^'\"\n]*['\"]([^'\"\n]+)")
_DATE: Final = re.compile(r"\d{4}-\d\d-\d\d")
_REPEATS: Final = 10


@dataclass(frozen=True)
class _Answers:
    """What a run of the calls gave."""

    run: SequenceRun | None
    words: Items[Items[str]] = ()
    """For each call, the words of its answer that do not depend on the moment or on the run's own folders."""
    failure: str = ""
    """Why the server did not get as far as the first call."""


@dataclass(frozen=True)
class _Difference:
    at: int
    rule: Rule
    text: str
    expect: Mapping[str, Any] = field(default_factory=dict)
    fails: bool = False


class OtherSettings:
    def __init__(self, caller: Caller, usual: SequenceRun) -> None:
        """Takes the calls that have worked in the caller's latest run, whose files must still be there."""
        self._caller, self._began = caller, time.time()
        self._usual = [call for call in usual.calls if call.worked]
        self._sequence = replace(usual.sequence, steps=tuple(call.step for call in self._usual))
        self._words = [self._steady_words(caller, usual, call) for call in self._usual]
        self._sent = {text for call in self._usual for _, text in strings(call.request.arguments) if text[3:]}
        self._noisy: set[int] | None = None
        self._always_work: set[int] = set()
        names = (*caller.written(), *map(str, caller.scratch.rglob("*")))
        # An ASCII locale also forbids other names of files, which no user's machine does.
        self._settings = [_STREAMS, *([_LOCALE] if all(map(str.isascii, names)) else []), _WEST]
        command = caller.server.command if caller.transport == "stdio" else ()
        if os.name == "posix" and command and not _PROJECT_RUNNERS.fullmatch(Path(command[0]).name):
            self._settings.append(_FOLDER)

    def findings(self) -> Iterator[Finding]:
        """All settings share one start, and get one each only once that has shown a difference."""
        server = self._caller.server
        own = {
            _CHOSEN_BY.get(name, name) for name in {**server.env, **(server.http.env if server.http else {})}
        }
        settings = [setting for setting in self._settings if own.isdisjoint(setting.env)]
        has_dates = _WEST in settings and any(map(_DATE.search, self._sent))
        for group in (settings, [_EAST]) if has_dates else (settings,):
            if not (self._usual and (together := self._fault(group))):
                continue
            alone = (self._fault([setting]) for setting in group) if group[1:] else [together]
            if found := list(filter(None, alone)):
                yield from found
                return

    def _fault(self, settings: Items[_Setting]) -> Finding | None:
        answers = self._answers(settings)
        differences = list(self._differences(answers, moved=_FOLDER in settings))
        if differences and self._noisy is None:
            self._noisy = self._noise()
        noisy = self._noisy or ()
        steady = [
            own for own in differences if own.at not in noisy or (own.fails and own.at in self._always_work)
        ]
        if not (worst := min(steady, key=lambda own: own.rule.level != "error", default=None)):
            return None
        message, env = f"{settings[0].about}, {worst.text}", settings[0].env
        if answers.run is None:
            where: dict[str, Any] = {"server": self._caller.server.name, "era": self._caller.era}
            return worst.rule.finding(
                message, evidence=answers.failure, transport=self._caller.transport, **where
            )
        call = answers.run.calls[worst.at]
        if not env:  # A case cannot name a working folder.
            evidence = call.log.strip() or None
            return worst.rule.finding(
                message, witness=call.request.arguments, evidence=evidence, **call.answer.subject
            )
        writes = [at for at in range(worst.at) if not self._is_a_read(at)]
        return answers.run.finding(worst.rule, message, {worst.at: worst.expect}, writes, env)

    def _is_a_read(self, at: int) -> bool:
        step = self._sequence.steps[at]
        return step.kind != "tool" or operation_of(self._caller.tools[step.target]).reads

    def _noise(self) -> set[int]:
        """The calls whose answers differ with no other setting too. Before them all stands the start."""
        control = self._answers([], repeats=True)
        noisy = {own.at for own in self._differences(control, moved=False)}
        steps = self._sequence.steps
        refused = {call.step.target for call in (control.run.calls if control.run else ()) if not call.worked}
        self._always_work = {at for at in range(len(control.words)) if steps[at].target not in refused}
        varying = {
            steps[at].target for at in noisy if at >= 0 and control.words[at:] and not control.words[at]
        }
        noisy |= {at for at, step in enumerate(steps) if step.target in varying}
        return noisy | set(range(len(control.words), len(self._usual)))

    def _answers(self, settings: Items[_Setting], *, repeats: bool = False) -> _Answers:
        """With `repeats`, an answer counts as empty if its call gives different ones, as dice do."""
        usual = self._caller
        env = {name: value for setting in settings for name, value in setting.env.items()}
        server = replace(usual.server, env={**usual.server.env, **env})
        with temporary_folder("lockstep-elsewhere-") as folder:
            server = _moved(server, folder) if _FOLDER in settings else server
            with calling(server, usual.era, usual.contract, usual.config, usual.transport) as caller:
                try:
                    run = SequenceRun(caller, Replay(self._sequence))
                    if (
                        run.is_whole
                        and caller.tools
                        and (reply := caller.client().request("tools/list")).silence
                    ):
                        raise caller.client().failure("tools/list", reply.describe())
                except ServerError as error:
                    return _Answers(None, failure=str(error).replace(f"{folder}/", ""))
                words = [self._steady_words(caller, run, call, folder) for call in run.calls]
                for at in filter(self._is_quick, range(len(words)) if repeats else ()):
                    again = (run.add(self._sequence.steps[at]) for _ in range(_REPEATS))
                    seen = {tuple(self._steady_words(caller, run, call)) for call in again}
                    words[at] = words[at] if len(seen) == 1 else []
        return _Answers(run, words)

    def _is_quick(self, at: int) -> bool:
        return self._usual[at].seconds < 0.1

    def _differences(self, answers: _Answers, *, moved: bool) -> Iterator[_Difference]:
        if answers.run is None:
            if "unsupported locale" not in answers.failure and (
                not moved or self._is_own_fault(answers.failure)
            ):
                yield _Difference(-1, SETTING_BREAKS_CALL, "the server does not get as far as its tools")
            return
        for at, words in enumerate(answers.words):
            usual, call = self._usual[at], answers.run.calls[at]
            if not call.worked:
                is_proven = not moved or self._is_own_fault(f"{call.failure.text}\n{call.log}")
                rule = SETTING_BREAKS_CALL if is_proven else SETTING_CHANGES_ANSWER
                yield _Difference(at, rule, f"the server {call.ending}", call.expectation_to_work, fails=True)
                return  # What follows may only lack what this call should have made.
            if sorted(words) != sorted(self._words[at]):
                yield self._changed(at, usual, words, is_proven=not moved)

    def _changed(self, at: int, usual: Played, words: Items[str], *, is_proven: bool) -> _Difference:
        gone = [word for word in self._words[at] if word not in words] or ["nothing"]
        new = [word for word in words if word not in self._words[at]] or ["nothing"]
        lost = [word for word in gone if any(word in text.split() for text in self._sent)]
        is_damaged = is_proven and bool(lost or "\ufffd" in "".join(new))
        word = (lost or gone)[0]
        text = f"the answer has {show(' '.join(new[:4]))} where it had {show(' '.join((lost or gone)[:4]))}"
        expect = matcher_at(usual.place_of(word.lower()), {"contains": word})
        return _Difference(at, SETTING_BREAKS_CALL if is_damaged else SETTING_CHANGES_ANSWER, text, expect)

    def _is_own_fault(self, said: str) -> bool:
        """Whether a file is missed that lies in the server's own folder, and that no call has named."""
        names = (re.sub(r".*lockstep-elsewhere-\w+/", "", name) for name in _MISSING_FILE.findall(said))
        relative = (name for name in names if not (Path(name).is_absolute() or name in self._sent))
        return any(os.path.lexists(self._caller.server.cwd / name) for name in relative)

    def _steady_words(self, caller: Caller, run: SequenceRun, call: Played, *folders: Path) -> list[str]:
        clock, words = Clock(self._began, time.time(), self._began), list[str]()
        own = [str(value) for value in run.captured.values() if isinstance(value, str) and value[5:]]
        own += [*map(str, (*folders, caller.server.cwd)), *([caller.upstream.url] if caller.upstream else [])]
        for place, value in values(call.content):
            if isinstance(value, dict | list) or names_a_measurement(str(place[-1])):
                continue
            text = str(value)
            for name in sorted(own, key=len, reverse=True):
                text = text.replace(name, "")
            # A time of day may well be shown in the user's own zone.
            for start, end, _, is_new in sorted(readings(text, clock), reverse=True):
                text = text[:start] + text[end:] if is_new or ":" in text[start:end] else text
            words += (word for word in re.findall(r"[^\s\"'`*()\[\]]+", text) if not looks_random(word))
        return [word.rstrip(".,:;") for word in words]


def _moved(server: Server, folder: Path) -> Server:
    """The server as a host's config would start it from that folder: with absolute paths."""

    def absolute(word: str) -> str:
        flag, equals, path = word.rpartition("=")
        is_path = re.search(r"[./]", path) and os.path.lexists(server.cwd / path)
        return f"{flag}{equals}{(server.cwd / path).absolute()}" if is_path else word

    env = {name: absolute(value) for name, value in server.env.items()}
    if "-m" in server.command:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, (env.get("PYTHONPATH"), str(server.cwd.absolute()))))
    command = ("sh", "-c", 'cd "$0" && exec "$@"', str(folder), *map(absolute, server.command))
    return replace(server, command=command, env=env)
