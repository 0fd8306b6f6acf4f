"""Calls derived from each tool's schema: its handler must enforce it, and take what it allows.

One that does not will run the tool, so this is tried only on those that `--generate` may call.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

import psutil

from mcp_lockstep.cases.case import Step
from mcp_lockstep.checks.generate.disturbances import Sessions
from mcp_lockstep.checks.generate.experiments import Played, SequenceRun
from mcp_lockstep.checks.generate.listed import (
    JudgedAnswer,
    apps_of,
    follow_link,
    judge_listed_tool,
    judge_prompt,
    prompt_arguments,
    read_apps,
    read_resources,
)
from mcp_lockstep.checks.generate.other_settings import OtherSettings
from mcp_lockstep.checks.generate.resource_use import (
    check_ending,
    check_idle,
    check_memory,
    new_children,
    with_heap_hook,
)
from mcp_lockstep.checks.generate.running_calls import check_running_calls
from mcp_lockstep.checks.generate.sequence_calls import SequenceCalls
from mcp_lockstep.checks.generate.verdicts import (
    HANDLER_RAISED,
    INVALID_CALL_ACCEPTED,
    NON_ASCII_BROKEN,
    Verdict,
    expectation_against,
    expectation_of,
    judge_invalid,
    judge_non_ascii,
    judge_raised,
    judge_tool_honesty,
    judge_valid,
)
from mcp_lockstep.checks.wire.http.methods import HTTP_HEADER_UNCHECKED
from mcp_lockstep.client.http.exchange import mirrors
from mcp_lockstep.client.http.http_client import HttpClient
from mcp_lockstep.client.reply import HEADER_MISMATCH
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.model import Contract, Entry, is_read_only
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.documents.walk import member
from mcp_lockstep.documents.yaml12 import list_item
from mcp_lockstep.driver.caller import Answer, Caller, LoggedCalls, calling, distinct
from mcp_lockstep.driver.error_text import failure_in
from mcp_lockstep.driver.permission import allowed_tools, harms_nothing
from mcp_lockstep.driver.structured import OUTPUT_SCHEMA_VIOLATED
from mcp_lockstep.eras import Era
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.findings import NO_WITNESS, Finding
from mcp_lockstep.launch.sandbox.policy import for_made_up_calls
from mcp_lockstep.lines.own_code import preloads_of
from mcp_lockstep.search.sequence import Replay, Start, why_left_out
from mcp_lockstep.search.sequence import Sequence as Calls
from mcp_lockstep.search.trials import Trial, trials_for

_NO_CALL: Final = "no harmless arguments were found that fit the input schema"


@dataclass(frozen=True)
class GeneratedCalls:
    trials: Mapping[str, list[Trial]]
    left_out: Mapping[str, str]
    """Each tool that is not called, with the reason."""
    seed: int

    @property
    def notes(self) -> tuple[str, ...]:
        count = sum(map(len, self.trials.values()))
        made = f"Generated {count} calls to {some_of(list(self.trials))} (seed {self.seed})."
        reasons: dict[str, list[str]] = {}
        for tool, reason in self.left_out.items():
            reasons.setdefault(reason, []).append(tool)
        skipped = (f"No generated call to {some_of(tools)}: {reason}." for reason, tools in reasons.items())
        return (*([made] if self.trials else []), *skipped)

    def as_json(self) -> dict[str, Any]:
        calls = {tool: len(trials) for tool, trials in self.trials.items()}
        return {"seed": self.seed, "calls": calls, "left_out": dict(self.left_out)}


def plan(contract: Contract, config: Config, server: Server) -> GeneratedCalls:
    trials, left_out = {}, {}
    tools = contract.by_key("tools")
    allowed = allowed_tools(server, tools, config.generate.allow)
    for name, tool in tools.items():
        seed = f"{config.generate.seed}:{name}"
        if reason := why_left_out(tool, allowed):
            left_out[name] = reason
        elif found := trials_for(
            tool.get("inputSchema"), seed, read_only=is_read_only(tool) or harms_nothing(server)
        ):
            trials[name] = found
        else:
            left_out[name] = _NO_CALL
    for name in config.generate.allow:
        if name not in tools and name not in config.tools:
            left_out[name] = f"generate.allow names it, but it is not listed; {suggestion(name, tools)}"
    return GeneratedCalls(trials, left_out, config.generate.seed)


def check_generated(
    server: Server,
    era: Era,
    contract: Contract,
    config: Config,
    transport: TransportName | None = None,
    sequences: SequenceCalls | None = None,
    known: Sequence[Finding] = (),
) -> list[Finding]:
    """Make the generated calls to one server in one era. `known` holds the findings of the cases."""
    server = for_made_up_calls(server)
    libraries = preloads_of(server, era, config, transport)
    with calling(with_heap_hook(server), era, contract, config, transport, libraries) as caller:
        findings, lone = _make_calls(caller, known, sequences)
        tour = sequences.tour if sequences else Calls(Start(), ())
        # A server's eras and transports share its handlers, so the run with the sequences stands for all.
        more, settings = _check_session(caller, tour, lone, starts_again=bool(sequences))
    more += settings.findings() if settings and sequences and not server.url else ()
    return distinct([*findings, *more, *caller.findings])


def _check_session(
    caller: Caller, tour: Calls, lone: Sequence[Step], *, starts_again: bool
) -> tuple[list[Finding], OtherSettings | None]:
    """Make all the calls that work in one session, and look at the server after them and in later ones."""
    if not (lone or tour.steps):
        return [], None
    run = SequenceRun(caller, Replay(replace(tour, steps=())))
    at_start = new_children(caller)
    starters: dict[psutil.Process, Played] = {}
    for call in run.add_possible([*tour.steps, *lone]):
        if caller.transport == "stdio" and run.is_whole:
            starters |= dict.fromkeys(new_children(caller, [*at_start, *starters]), call)
    settings = OtherSettings(caller, run)
    if not run.is_whole:
        return list(filter(None, [run.calls[-1].answer.silence])), None
    sessions, findings = Sessions(caller, run, lone), list(check_idle(caller))
    if caller.transport == "http":
        sessions.try_other_clients()
        findings += check_memory(caller) if caller.era == "legacy" and not caller.server.url else ()
    else:
        # A new sandbox has none of the files that were written outside {scratch}.
        has_state = (any(caller.scratch.iterdir()) or caller.server.services) and not caller.written()
        findings += check_ending(caller, starters) if starters else ()
        caller.disconnect()
        if has_state and starts_again:
            sessions.try_later_start()
    return [*findings, *sessions.findings()], settings


def _make_calls(
    caller: Caller, known: Sequence[Finding], sequences: SequenceCalls | None
) -> tuple[list[Finding], list[Step]]:
    """The findings, and calls that work with no other before them."""
    findings: list[Finding] = []
    caller.freshen()
    planned = plan(caller.contract, caller.config, caller.server).trials
    for name, trials in planned.items():
        findings += _ToolRun(caller, name, sequences).findings(trials)
        if not is_read_only(caller.tools[name]):
            caller.freshen()
    for name, prompt in caller.contract.by_key("prompts").items():
        findings += _try_prompt(caller, name, prompt)
    findings += _findings_of(read_resources(caller, apps_of(caller.tools)))
    findings += _findings_of(read_apps(caller))
    running, lone = check_running_calls(caller, planned, findings)
    findings += running
    working = {step.target for step in lone}
    for name in (name for name in planned if name in working):
        lone += [Step("tool", name, 0, own.arguments) for own in planned[name] if own.kind == "non-ascii"][:1]
    findings += sequences.check(caller, [*known, *findings]) if sequences else []
    findings += sequences.bad_days.check(caller) if sequences else []
    return _shared_causes_joined(findings), lone


@dataclass(frozen=True)
class _FailedTrial:
    trial: Trial
    answer: Answer
    verdict: Verdict

    @property
    def cause(self) -> str:
        """The key that groups failures. All invalid calls share one cause: the handler does not validate."""
        return "invalid" if self.trial.kind == "invalid" else self.verdict.rule.id


class _ToolRun:
    def __init__(self, caller: Caller, name: str, sequences: SequenceCalls | None) -> None:
        self.caller, self.name, self.sequences = caller, name, sequences
        self.tool, self.calls = caller.tools[name], LoggedCalls(caller)

    def findings(self, trials: list[Trial]) -> Iterator[Finding]:
        minimal = self.call(trials[0].arguments)
        if self.sequences:
            alone = Calls(Start(), (Step("tool", self.name, 0, trials[0].arguments),))
            self.sequences.bad_days.note(alone, minimal)
        first = self.step(trials[0])
        if unknown := list(judge_listed_tool(self.caller, minimal, trials[0].arguments)):
            yield from _with_verdicts(minimal, first, unknown)
            return
        yield from _findings_of(follow_link(self.caller, minimal, first))
        yield from _findings_of(retry_below_scratch(self.caller, trials[0], minimal))
        causes: dict[str, list[_FailedTrial]] = {}
        refusal: Mapping[str, Any] | None = None
        for trial in trials:
            answer = minimal if trial is trials[0] else self.call(trial.arguments)
            verdict = self.judge(trial, answer, minimal)
            if verdict:
                fault = _FailedTrial(trial, answer, verdict)
                causes.setdefault(fault.cause, []).append(fault)
            elif trial.kind == "invalid" and answer.reply.error is not None:
                refusal = expectation_of(answer)
            if not (verdict and answer.reply.silence):
                yield from _with_cases(answer, self.step(trial), refused=trial.kind == "invalid")
            yield from _with_verdicts(answer, self.step(trial), judge_tool_honesty(trial, answer))
            if answer.reply.silence:
                break  # Each further call could cost a timeout or a start.
        for faults in causes.values():
            yield from self.report(faults, minimal, refusal)

    def judge(self, trial: Trial, answer: Answer, minimal: Answer) -> Verdict | None:
        if trial.twin is not None and judge_non_ascii(trial, answer, minimal):
            twin = self.call(trial.twin)
            failure = None if twin.reply.silence else failure_in(twin.message)
            is_sound = not twin.reply.silence and not (failure and failure.is_internal)
            if is_sound and not self.refuses_any_odd_text(trial, answer):
                return judge_non_ascii(trial, answer, twin)
        if answer.reply.silence or (answer.reply.result or {}).get("resultType", "complete") != "complete":
            return None
        if trial.kind == "invalid":
            return judge_invalid(trial, answer)
        return judge_valid(trial, answer, minimal, member(member(self.tool, "inputSchema"), "properties"))

    def refuses_any_odd_text(self, trial: Trial, answer: Answer) -> bool:
        """Whether ASCII signs fail as the non-ASCII text did, as in a parser whose SDK hides its reasons."""
        failure = None if answer.reply.silence else failure_in(answer.message)
        if failure is None or failure.blames_the_encoding or trial.odd_twin is None:
            return False
        odd = self.call(trial.odd_twin)
        other = None if odd.reply.silence else failure_in(odd.message)
        return other is not None and (other.is_internal or not other.gives_a_reason)

    def report(
        self, faults: list[_FailedTrial], minimal: Answer, refusal: Mapping[str, Any] | None
    ) -> Iterator[Finding]:
        """Report the plainest fault of a cause. `refusal` is set if the tool refuses by protocol errors."""
        faults = sorted(faults, key=lambda failed: failed.verdict.rule is HANDLER_RAISED)
        fault = next((failed for failed in faults if self.stands_alone(failed, minimal)), None)
        if fault is None:
            return
        trial, rule = fault.trial, fault.verdict.rule
        message = fault.verdict.message + (f" ({len(faults)} calls show this)" if faults[1:] else "")
        place = {"side": "input", "path": trial.path or None}
        place = {"side": "output"} if rule is OUTPUT_SCHEMA_VIOLATED else place
        expect = refusal if refusal and trial.kind == "invalid" else fault.verdict.expect
        yield _with_case(rule.finding(message, **place, **fault.answer.subject), self.step(trial), expect)

    def stands_alone(self, fault: _FailedTrial, minimal: Answer) -> bool:
        """Whether the fault recurs from fresh state, as a pasted case would start."""
        if is_read_only(self.tool) or fault.answer.reply.silence or fault.answer is minimal:
            return True
        self.caller.freshen()
        return self.judge(fault.trial, self.call(fault.trial.arguments), minimal) is not None

    def call(self, arguments: Mapping[str, Any]) -> Answer:
        answer = self.calls.call("tools/call", {"name": self.name, "arguments": arguments})
        if self.sequences:
            self.sequences.count(self.name, answer.outcome)
        return answer

    def step(self, trial: Trial) -> dict[str, Any]:
        return {
            "name": f"{self.name} handles a call {trial.about}",
            "tool": self.name,
            "arguments": trial.arguments,
        }


def _try_prompt(caller: Caller, name: str, prompt: Entry) -> Iterator[Finding]:
    required = prompt_arguments(prompt)
    calls = LoggedCalls(caller)
    for missing in (None, *required):
        given = {argument: value for argument, value in required.items() if argument != missing}
        step = {"prompt": name, "arguments": given}
        answer = calls.call("prompts/get", {"name": name, "arguments": given})
        yield from _with_cases(answer, step)
        yield from _with_verdicts(answer, step, () if missing else judge_prompt(caller, answer, given))
        if answer.reply.silence:
            return
        if missing and answer.reply.result is not None:
            message = f"a request without the required argument {missing} succeeds"
            finding = INVALID_CALL_ACCEPTED.finding(message, side="input", path=missing, **answer.subject)
            yield _with_case(finding, step, {"error": {"code": -32602}})
            return


def _findings_of(readings: Iterable[JudgedAnswer]) -> Iterator[Finding]:
    for reading in readings:
        yield from _with_cases(reading.answer, reading.step)
        yield from _with_verdicts(reading.answer, reading.step, reading.verdicts)


def _with_verdicts(answer: Answer, step: Mapping[str, Any], verdicts: Iterable[Verdict]) -> Iterator[Finding]:
    for verdict in verdicts:
        yield _with_case(verdict.rule.finding(verdict.message, **answer.subject), step, verdict.expect)


def _with_cases(answer: Answer, step: Mapping[str, Any], *, refused: bool = False) -> Iterator[Finding]:
    if answer.silence:
        yield _with_case(answer.silence, step, {"isError": refused})
    for fault in answer.faults:
        if demand := expectation_against(fault, answer):
            yield _with_case(fault, step, {**expectation_of(answer), **demand})
        elif fault.level == "error":  # The rule itself fails the case.
            yield _with_case(fault, step, expectation_of(answer))
        else:  # A case would pass with the same warning, and so prove nothing.
            yield replace(fault, witness=step.get("arguments", NO_WITNESS))


def _with_case(finding: Finding, step: Mapping[str, Any], expect: Mapping[str, Any]) -> Finding:
    """The finding with a case as its evidence. What was seen becomes a comment, so all can be pasted."""
    seen = ("".join(filter(str.isprintable, line)) for line in (finding.evidence or "").splitlines())
    evidence = "".join(f"# {line}\n" for line in seen) + list_item({**step, "expect": expect})
    witness = {"witness": step["arguments"]} if "arguments" in step else {}
    return replace(finding, evidence=evidence, **witness)


def _shared_causes_joined(findings: list[Finding]) -> list[Finding]:
    """The findings, with one for all the tools that break on non-ASCII text: the cause is the server's."""
    alike = [finding for finding in findings if finding.rule == NON_ASCII_BROKEN.id]
    if len(alike) < 2:
        return findings
    others = some_of([str(finding.tool) for finding in alike[1:]])
    joined = replace(alike[0], message=f"{alike[0].message} (likewise {others})")
    return [joined, *(finding for finding in findings if finding not in alike)]


_NAMES_A_PATH: Final = r"(?i)path|file|dir|folder"
_MADE_UP: Final = r"lockstep[a-z]*"


def retry_below_scratch(caller: Caller, minimal: Trial, refusal: Answer) -> Iterator[JudgedAnswer]:
    """Retry the minimal call with paths below {scratch}, if a local server asks for absolute ones."""
    failure = failure_in(refusal.message)
    if caller.server.url or not failure or not re.search(r"(?i)absolute", failure.text):
        return
    paths = {
        name: value
        for name, value in minimal.arguments.items()
        if re.search(_NAMES_A_PATH, name) and isinstance(value, str) and re.fullmatch(_MADE_UP, value)
    }
    if not paths:
        return
    tool = refusal.subject["tool"]
    sent = {**minimal.arguments, **{name: str(caller.scratch / value) for name, value in paths.items()}}
    written = {**minimal.arguments, **{name: f"{{scratch}}/{value}" for name, value in paths.items()}}
    trial = Trial("allowed", written, "with an absolute path")
    answer = caller.call("tools/call", {"name": tool, "arguments": sent})
    verdicts = [*judge_raised(f"a call {trial.about}", answer), *judge_tool_honesty(trial, answer)]
    yield JudgedAnswer(answer, {"tool": tool, "arguments": written}, verdicts)


def check_mirrored_arguments(server: Server, contract: Contract, config: Config) -> list[Finding]:
    """Check the first argument that goes into a header, in the modern era. It stands for all."""
    tools = {name: wanted for name, tool in contract.by_key("tools").items() if (wanted := mirrors(tool))}
    trials = plan(contract, config, server).trials if tools else {}
    calls = [(name, trial) for name in tools for trial in trials.get(name, ()) if trial.kind != "invalid"]
    if not calls:
        return []
    with calling(server, "modern", contract, config, "http") as caller:
        caller.freshen()
        client = caller.client()
        assert isinstance(client, HttpClient)
        for name, trial in calls:
            message = client.message("tools/call", {"name": name, "arguments": trial.arguments})
            headers = client.transport.headers(message)
            if header := next((mirrored for mirrored in tools[name] if mirrored in headers), None):
                other = {"true": "false", "false": "true", "1": "2"}.get(headers[header], "1")
                for how, value in (("without", None), ("with a false", other)):
                    response = client.post(message, {header: value})
                    is_refused = response.status == 400 and response.code == HEADER_MISMATCH
                    if not is_refused and not response.head.denied:
                        text = (
                            f"on a call {how} {header} the server {response.describe()}, "
                            f"not with 400 and error {HEADER_MISMATCH}"
                        )
                        where = {**client.observer.where, "tool": name, "evidence": response.evidence}
                        return [HTTP_HEADER_UNCHECKED.finding(text, **where)]
                break
    return []
