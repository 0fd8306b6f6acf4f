"""First cases for an existing server: calls just made, with the part of each answer that will last."""

import json
import os
import re
import socket
import tempfile
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import cycle, islice, takewhile
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.cases.case import RECORDED, Case, expects_failure
from mcp_lockstep.cases.matchers import JSON_TYPES, differences
from mcp_lockstep.cases.outcomes import Result, fields
from mcp_lockstep.cases.playback import fill
from mcp_lockstep.cases.volatile import parsed_json, words_of
from mcp_lockstep.checks.generate.generated_calls import plan
from mcp_lockstep.checks.generate.listed import prompt_arguments
from mcp_lockstep.checks.generate.verdicts import expectation_of
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.model import Contract, is_read_only
from mcp_lockstep.documents.walk import member, strings
from mcp_lockstep.documents.yaml12 import list_item
from mcp_lockstep.driver.caller import Caller, calling
from mcp_lockstep.driver.error_text import failure_in
from mcp_lockstep.driver.permission import harms_nothing
from mcp_lockstep.eras import Era
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.files import write_atomically
from mcp_lockstep.git import commit_of, repository_of
from mcp_lockstep.json_schema.samples import valid_samples
from mcp_lockstep.json_schema.validation import Undecided, is_valid
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.launch.process import dotenv_settings
from mcp_lockstep.launch.sandbox.policy import for_made_up_calls
from mcp_lockstep.lines.own_code import preloads_of
from mcp_lockstep.record.draft import Draft, StartingFiles
from mcp_lockstep.record.origins import Scratch
from mcp_lockstep.record.saving import register_environment
from mcp_lockstep.record.traffic import RecordedCall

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
class SampledAnswer:
    exchange: RecordedCall
    scratch: Path

    @property
    def answer(self) -> dict[str, Any]:
        assert isinstance(self.exchange.outcome, Result)
        return fields(self.exchange.outcome)


def stable_expectation(
    samples: Sequence[SampledAnswer], server: Server, *, from_outside: bool
) -> dict[str, Any]:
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


def _recorded_expectation(sample: SampledAnswer) -> Any:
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
    texts += (text for _, text in dotenv_settings(server.cwd))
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


SNAPSHOT_TAG: Final = "snapshot"
# Each case costs a start of the server, in each era.
_MOST_CASES: Final = {"tool": 6, "refusal": 2, "prompt": 3, "resource": 3}
_MOST_TRIED: Final = 12
_PATIENCE_SECONDS: Final = 3
# A value that is one of a few, at random, seldom repeats this often.
_REPEATS: Final = 6
_ROUNDS: Final = 3
_SETTLE_SECONDS: Final = 0.1
_METHODS: Final = {"tool": "tools/call", "prompt": "prompts/get", "resource": "resources/read"}
# Capitals and spaces show more of what a handler does with a text than one small word.
_PHRASE: Final = "Lockstep Example Text"

_HEADING: Final = f"""\
# Each case starts from fresh state. Objects match by subset, and without `isError: true` or
# `error: {{code: ...}}` a call must succeed. When you approve a change, the cases tagged `{SNAPSHOT_TAG}` get
# the new answers: take the tag off a case that you edit.
"""
_DRAFTS: Final = """
# Drafts, which have not passed yet. Give them real arguments, and take away the #.
"""


@dataclass(frozen=True)
class StarterCases:
    text: str
    count: int
    note: str = ""
    """Which tools got no case, and why."""


@dataclass
class _Call:
    name: str
    kind: str
    target: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
    refused: bool = False
    connects: bool = False
    """The sandbox has refused a connection of the process that got the call."""
    refusal: dict[str, Any] | None = None
    samples: list[SampledAnswer] = field(default_factory=list)

    @property
    def group(self) -> str:
        return "refusal" if self.refused else self.kind


def starter_cases(server: Server, contracts: Mapping[Era, Contract], config: Config) -> StarterCases:
    contract = next(iter(contracts.values()))
    planned = plan(contract, config, for_made_up_calls(server))
    calls = _confirmed(server, contracts, config, list(_candidates(server, contract, config)))
    cases = [_case(call, server, contract) for call in calls]
    # The Inspector runs the cases with this tag.
    reads = (case for case in cases if "tool" in case and RECORDED not in case["tags"])
    for case in islice((case for case in reads if not expects_failure(case["expect"])), 1):
        case["tags"].insert(0, "smoke")
    covered = {call.target for call in calls if call.group == "tool"}
    others = {name: tool for name, tool in contract.by_key().items() if name not in covered}
    text = _HEADING + "".join(f"\n{list_item(case)}\n" for case in cases)
    text += _DRAFTS + "#\n".join(map(_draft, others, others.values())) if others else ""
    reasons: dict[str, list[str]] = {}
    for name in others:
        is_full = len(covered) == _MOST_CASES["tool"] or name not in list(planned.trials)[:_MOST_TRIED]
        tried = (
            "there are enough for a start"
            if is_full
            else "a made-up call failed, or tried to connect somewhere"
        )
        reason = f"not called: {planned.left_out[name]}" if name in planned.left_out else tried
        reasons.setdefault(reason, []).append(name)
    note = " ".join(f"No case for {some_of(names)} ({reason})." for reason, names in reasons.items())
    return StarterCases(text, len(cases), note)


def refresh_cases(
    cases: Sequence[Case], server: Server, eras: Iterable[Era], config: Config
) -> Iterator[str]:
    """Rewrite cases of one step with the server's answers of today. Yields notes on what was done."""
    contract = load_contract(config.contract)
    contracts = dict.fromkeys(eras, contract)
    fresh = list(_candidates(server, contract, config, {case.steps[0].target for case in cases}))
    for case in sorted(cases, key=lambda case: case.line, reverse=True):
        [step] = case.steps
        refused = expects_failure(step.expect)
        choices = [_Call(case.name, step.kind, step.target, step.arguments, refused)]
        choices += (call for call in fresh if (call.target, call.refused) == (step.target, refused))
        if not any(call.target == step.target for call in fresh):
            choices = []  # It is gone, or may not be called.
        entry = ""
        for call in _confirmed(server, contracts, config, choices):
            new = _case(call, server, contract)
            entry = list_item(
                new | {"name": case.name, "tags": list(dict.fromkeys([*case.tags, *new["tags"]]))}
            )
        is_listed = any(step.target in contract.by_key(kind) for kind in ("tools", "prompts", "resources"))
        if (entry or not is_listed) and _replace_entry(Path(case.file), case.line, entry):
            yield f"{'Recorded again' if entry else 'Removed'}: the case {case.name!r} in {case.file}."
        elif not entry:
            yield f"The case {case.name!r} in {case.file} could not be recorded again; edit it if it fails."


def _replace_entry(file: Path, line: int, entry: str) -> bool:
    """Replace or remove the case at that line, but never the file's only case. False if nothing changed."""
    original = file.read_bytes().decode()
    lines = re.findall(r".*\n", original.replace("\r\n", "\n").removesuffix("\n") + "\n")
    before, rest = "".join(lines[: line - 1]), "".join(lines[line - 1 :])
    old = re.match(r"- .*\n(?:\n* .*\n)*", rest)
    if old is None:
        return False
    after = rest[old.end() :]
    text = f"{before}{entry}\n{after}" if entry else before + after.lstrip("\n")
    text = text.replace("\n", "\r\n") if "\r\n" in original else text
    if text == original or not re.search(r"(?m)^- ", text):
        return False
    write_atomically(file, text)
    return True


def _candidates(
    server: Server, contract: Contract, config: Config, only: Collection[str] | None = None
) -> Iterator[_Call]:
    """The calls to try. Of several with one name, the first that succeeds becomes the case."""

    def some(names: Iterable[str]) -> list[str]:
        return [name for name in names if only is None or name in only][:_MOST_TRIED]

    tools, planned = contract.by_key("tools"), plan(contract, config, for_made_up_calls(server)).trials
    for name in some(planned):
        minimal = planned[name][0].arguments
        phrased = json.loads(re.sub(r'(?<=: )"lockstep[a-z]{4}"', f'"{_PHRASE}"', json.dumps(minimal)))
        with suppress(Undecided):
            if phrased != minimal and is_valid(tools[name].get("inputSchema"), phrased):
                yield _Call(f"{name} answers", "tool", name, phrased)
        yield _Call(f"{name} answers", "tool", name, minimal)
    for name in some(planned):
        for trial in islice((trial for trial in planned[name] if trial.keyword == "required"), 1):
            yield _Call(f"{name} refuses a call {trial.about}", "tool", name, trial.arguments, refused=True)
    prompts = contract.by_key("prompts")
    for name in some(prompts):
        yield _Call(f"the prompt {name} answers", "prompt", name, prompt_arguments(prompts[name]))
    for uri in some(uri for uri in contract.by_key("resources") if not uri.startswith("file:")):
        yield _Call(f"{uri} can be read", "resource", uri)


def _confirmed(
    server: Server, contracts: Mapping[Era, Contract], config: Config, candidates: Sequence[_Call]
) -> list[_Call]:
    """The calls that the server answers soundly in each era, and last of all on a process of their own.

    That process also sees the real HOME, as it will under `check`.
    """
    register_environment()
    calls, made_up = candidates, for_made_up_calls(server)
    libraries = preloads_of(made_up, next(iter(contracts)), config, None) if calls[2:] else None
    for number, (era, contract) in enumerate(islice(cycle(contracts.items()), _ROUNDS)):
        kept: dict[str, _Call] = {}
        is_last = number == _ROUNDS - 1
        started = replace(server, calls="recorded") if is_last else made_up
        with calling(started, era, contract, config, libraries=libraries) as caller:
            is_used = True
            for call in calls:
                is_full = sum(other.group == call.group for other in kept.values()) >= _MOST_CASES[call.group]
                is_repeat = any(
                    (other.target, other.group) == (call.target, call.group) for other in kept.values()
                )
                if is_full or is_repeat:
                    continue
                if is_used:
                    caller.freshen()
                is_used = _may_write(call, contract) or is_last
                if all(_sampled(caller, call) for _ in range(1 if is_used or call.refused else _REPEATS)):
                    caller.listen(None, _SETTLE_SECONDS if is_used else 0)
                    call.connects = is_used and bool(caller.connections.refused())
                    # Under `check` the network may be open, and the write would then be real.
                    if not (call.connects and _may_write(call, contract)):
                        kept[call.name] = call
        calls = list(kept.values())
    return list(calls)


def _sampled(caller: Caller, call: _Call) -> bool:
    """Make the call and keep its answer. False if that is not sound, or not of the kind that is wanted."""
    filled = fill(call.arguments, {"scratch": str(caller.scratch)})
    params = {"uri": call.target} if call.kind == "resource" else {"name": call.target, "arguments": filled}
    known, began = caller.client().findings, time.time()
    answer = caller.call(_METHODS[call.kind], params, timeout=min(caller.config.timeout, _PATIENCE_SECONDS))
    if answer.reply.silence or answer.faults or caller.client().findings != known:
        return False
    if answer.upstream and not caller.server.upstream:  # Under `check` the real service would get the call.
        return False
    expect, failure = expectation_of(answer), failure_in(answer.message)
    if call.refused:
        call.refusal = call.refusal or expect
        return expects_failure(expect) and expect == call.refusal and not (failure and failure.is_internal)
    exchange = RecordedCall(
        _METHODS[call.kind], params, caller.era, began, time.time(), outcome=answer.outcome
    )
    call.samples.append(SampledAnswer(exchange, caller.scratch))
    is_complete = (answer.reply.result or {}).get("resultType", "complete") == "complete"
    return failure is None and not expects_failure(expect) and is_complete


def _may_write(call: _Call, contract: Contract) -> bool:
    return call.kind == "tool" and not is_read_only(contract.by_key("tools").get(call.target, {}))


def _case(call: _Call, server: Server, contract: Contract) -> dict[str, Any]:
    hints = member(contract.by_key("tools").get(call.target), "annotations")
    # By the specification, a tool without this hint may reach the world outside.
    is_open = call.kind == "tool" and hints.get("openWorldHint") is not False
    from_outside = call.connects or (is_open and not harms_nothing(for_made_up_calls(server)))
    expect = call.refusal or stable_expectation(call.samples, server, from_outside=from_outside)
    # No runner lets a recorded write reach real state.
    tags = [SNAPSHOT_TAG, RECORDED] if _may_write(call, contract) else [SNAPSHOT_TAG]
    case = {
        "name": call.name,
        "tags": tags,
        call.kind: call.target,
        "arguments": call.arguments,
        "expect": expect,
    }
    return {key: value for key, value in case.items() if value}


def _draft(name: str, tool: Mapping[str, Any]) -> str:
    arguments: Any = next((sample.value for sample in valid_samples(tool.get("inputSchema"))), {})
    return "".join(f"# {line}\n" for line in list_item({"tool": name, "arguments": arguments}).split("\n"))
