"""First cases for an existing server: calls that have just been made, with the answers that they got."""

import json
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.case import RECORDED, Case, expects_failure
from mcp_lockstep.cases.placeholders import fill
from mcp_lockstep.checks.calling.caller import Caller, calling
from mcp_lockstep.checks.calling.error_text import failure_in
from mcp_lockstep.checks.calling.permission import harms_nothing
from mcp_lockstep.checks.cases.coverage import some_of
from mcp_lockstep.checks.generate.generated_calls import plan
from mcp_lockstep.checks.generate.harmless import made_up
from mcp_lockstep.checks.generate.verdicts import expectation_of
from mcp_lockstep.commands.init.stable_answers import Sample, stable_expectation
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.model import Contract, is_read_only
from mcp_lockstep.documents.walk import member
from mcp_lockstep.documents.yaml_writer import list_item
from mcp_lockstep.eras import Era
from mcp_lockstep.files import write_atomically
from mcp_lockstep.json_schema.samples import valid_samples
from mcp_lockstep.json_schema.validation import Undecided, is_valid
from mcp_lockstep.launch.sandbox.policy import for_made_up_calls
from mcp_lockstep.recording.redaction import register_environment
from mcp_lockstep.recording.traffic import Exchange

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
    samples: list[Sample] = field(default_factory=list)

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
        listed = prompts[name].get("arguments")
        declared = [item for item in listed if isinstance(item, dict)] if isinstance(listed, list) else []
        required = [str(argument.get("name")) for argument in declared if argument.get("required") is True]
        yield _Call(
            f"the prompt {name} answers", "prompt", name, {key: made_up(key, "lockstep") for key in required}
        )
    for uri in some(uri for uri in contract.by_key("resources") if not uri.startswith("file:")):
        yield _Call(f"{uri} can be read", "resource", uri)


def _confirmed(
    server: Server, contracts: Mapping[Era, Contract], config: Config, candidates: Sequence[_Call]
) -> list[_Call]:
    """The calls that the server answers soundly in each era, and last of all on a process of their own.

    That process also sees the real HOME, as it will under `check`.
    """
    register_environment()
    calls = candidates
    for number, (era, contract) in enumerate(islice(cycle(contracts.items()), _ROUNDS)):
        kept: dict[str, _Call] = {}
        is_last = number == _ROUNDS - 1
        started = replace(server, calls="recorded") if is_last else for_made_up_calls(server)
        with calling(started, era, contract, config) as caller:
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
    expect, failure = expectation_of(answer), failure_in(answer.message)
    if call.refused:
        call.refusal = call.refusal or expect
        return expects_failure(expect) and expect == call.refusal and not (failure and failure.is_internal)
    exchange = Exchange(_METHODS[call.kind], params, caller.era, began, time.time(), outcome=answer.outcome)
    call.samples.append(Sample(exchange, caller.scratch))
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
