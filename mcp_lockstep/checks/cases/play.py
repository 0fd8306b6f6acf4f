"""Running the cases on a server, over the raw client."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Final

from mcp_lockstep.cases.case import Case, Step, expects_failure
from mcp_lockstep.cases.observations import SETTLE_SECONDS
from mcp_lockstep.cases.playback import Playback, StepRequest, unlisted
from mcp_lockstep.cases.questions import capabilities_for
from mcp_lockstep.cases.selection import playable
from mcp_lockstep.checks.calling.caller import Answer, Caller, calling, distinct
from mcp_lockstep.checks.calling.permission import server_for
from mcp_lockstep.checks.cases.steps import SideEffects, StepEnd, carry_out
from mcp_lockstep.client.client import Persona
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.findings import Finding
from mcp_lockstep.json_schema.validation import Undecided, violations
from mcp_lockstep.rules import SPEC, Rule

# One case may seed a file that stops the server from starting. So many in a row mean that it is broken.
_FAILED_STARTS: Final = 3


CASE_FAILED: Final = Rule(
    "case-failed",
    "error",
    "A call did not give what its case expects",
    group="cases",
    told_apart_by=("file", "line", "case"),
    why="A case records behaviour that callers rely on and that no schema can state.",
    fix="Mend the server, or change the case if the new behaviour is meant.",
    source=f"{SPEC}/server/tools#error-handling",
)


def check_cases(
    server: Server,
    era: Era,
    contract: Contract,
    cases: Iterable[Case],
    config: Config,
    transport: TransportName | None = None,
) -> list[Finding]:
    """Run each case that applies, from fresh state. The contract is what the server lists now."""
    transport, tools = transport or server.transports[0], contract.by_key("tools")
    groups: dict[str, tuple[Server, list[Case]]] = {}
    for case in cases:
        if playable(case, server, era, transport, config) and (own := server_for(case, server, tools)):
            groups.setdefault(own.calls, (own, []))[1].append(case)
    callers = ((calling(own, era, contract, config, transport), group) for own, group in groups.values())
    return distinct(finding for caller, group in callers for finding in _run_all(caller, group))


def _run_all(context: AbstractContextManager[Caller], cases: Iterable[Case]) -> list[Finding]:
    findings: list[Finding] = []
    failed_starts = 0
    with context as caller:
        for case in cases:
            caller.freshen(case.files, case.env, persona_for(case))
            try:
                watch = SideEffects(caller, case.steps[0].identity)
                found = play(caller, case, settle=SETTLE_SECONDS)
                findings += (
                    watch.beside(finding) if finding.level == "error" else finding for finding in found
                )
                failed_starts = 0
            except ServerError as error:
                if (failed_starts := failed_starts + 1) == _FAILED_STARTS:
                    raise
                place = _place(caller, case, case.steps[0])
                findings.append(CASE_FAILED.finding("the server did not start", evidence=str(error), **place))
    return [*findings, *caller.findings]


CASE_UNMATCHED: Final = Rule(
    "case-unmatched",
    "error",
    "A case names a tool or prompt that the server does not offer",
    group="cases",
    told_apart_by=("file", "line", "case"),
    why="Such a case tests nothing. One that expects a refusal would even pass, since a server refuses "
    "whatever it does not know.",
    fix="Correct the name or delete the case. If only some servers offer the tool, say so under `tools` in "
    "lockstep.yml.",
    source=f"{SPEC}/server/tools#listing-tools",
)


def unmatched_steps(caller: Caller, case: Case, steps: Sequence[Step] = ()) -> list[Finding]:
    """A finding for each tool or prompt of these steps, or of all, that no caller in the case is offered."""
    identities = {step.identity for step in case.steps}
    first: dict[str, Finding] = {}
    for step in steps or case.steps:
        listed = {name for identity in identities for name in caller.listed(f"{step.subject}s", identity)}
        if why := unlisted(step, caller.server.name, caller.era, listed):
            first.setdefault(step.target, CASE_UNMATCHED.finding(why, **_place(caller, case, step)))
    return list(first.values())


def _still_unmatched(caller: Caller, case: Case, steps: Sequence[Step]) -> list[Finding]:
    """The unmatched steps after listing again, since a step or a capability may have added to a list."""
    if not unmatched_steps(caller, case, steps):
        return []
    for step in (candidate for candidate in steps if candidate.subject != "resource"):
        caller.relist(f"{step.subject}s", step.identity)
    return unmatched_steps(caller, case, steps)


def persona_for(case: Case) -> Persona:
    return Persona(capabilities_for(ask for step in case.steps for ask in step.asks), case.listens)


def play(
    caller: Caller, case: Case, values: dict[str, Any] | None = None, *, settle: float = SETTLE_SECONDS
) -> list[Finding]:
    """Run a case's steps on the present state. The caller must have the case's client profile.

    Captures go into `values`, if given. What a step observes may lag behind its answer by `settle` seconds.
    """
    playback = Playback(case, caller.server.name, caller.era, caller.scratch, values, env=caller.server.env)
    findings: list[Finding] = []
    caller.answer_with(playback.questions.answer)
    while requests := playback.next_requests():
        if unmatched := _still_unmatched(caller, case, [request.step for request in requests]):
            return findings + unmatched
        watch = SideEffects(caller, requests[0].step.identity)
        for request, done in zip(requests, carry_out(caller, requests, playback.questions), strict=True):
            place = {**_place(caller, case, request.step), "transport": caller.transport}
            place |= done.answer.subject if done.answer else {}
            findings += (
                replace(finding, **place)
                for finding in _conclude(caller, playback, request, done, watch, settle)
            )
            if not playback.next_request():
                break
    return [_portable(finding, str(caller.scratch)) for finding in findings]


def _conclude(
    caller: Caller, playback: Playback, request: StepRequest, done: StepEnd, watch: SideEffects, settle: float
) -> Iterator[Finding]:
    failure = done.failure
    if reply := done.uninterrupted:
        message = f"no upstream request was open to interrupt: the server {reply.describe()}"
        failure = CASE_FAILED.finding(message, evidence=reply.evidence)
    if failure:
        playback.stop()
        yield replace(failure, evidence=request.report((failure.evidence or "").splitlines()))
        return
    differences = playback.take(done.answer.outcome if done.answer else None)
    if done.answer:
        yield from _judge(caller, request, done.answer, differences)
    elif differences:
        yield CASE_FAILED.finding(differences[0], evidence=request.report([]))
    if request.observe and not differences and (unseen := watch.differences(request.observe, settle)):
        playback.stop()
        yield CASE_FAILED.finding(f"observe.{unseen[0]}", evidence=request.report(unseen[1:]))


def _portable(finding: Finding, scratch: str) -> Finding:
    """The finding with `{scratch}` for the temporary folder, whose name would set equal findings apart."""
    evidence = finding.evidence and finding.evidence.replace(scratch, "{scratch}")
    return replace(finding, message=finding.message.replace(scratch, "{scratch}"), evidence=evidence)


CASE_ARGUMENTS_INVALID: Final = Rule(
    "case-arguments-invalid",
    "error",
    "A case expects success from arguments that the tool's input schema refuses",
    group="cases",
    told_apart_by=("file", "line", "case"),
    why="Hosts and models follow the schema, so none of them makes this call. Either the case is stale or "
    "the schema forbids something that should work.",
    fix="Correct the arguments or the schema. If the refusal is the point, expect `isError: true`.",
    source=f"{SPEC}/server/tools#tool",
)


def _judge(caller: Caller, request: StepRequest, answer: Answer, differences: list[str]) -> Iterator[Finding]:
    yield from answer.faults
    misfit = _schema_misfit(caller, request)
    if answer.silence:
        yield replace(answer.silence, evidence=request.report((answer.silence.evidence or "").splitlines()))
    elif differences:
        more = f" (and {len(differences) - 1} more)" if differences[1:] else ""
        evidence = request.report([*differences[1:], *filter(None, [misfit])])
        yield CASE_FAILED.finding(differences[0] + more, evidence=evidence)
    elif misfit:
        yield CASE_ARGUMENTS_INVALID.finding(misfit, side="input", evidence=request.report([]))


def _schema_misfit(caller: Caller, request: StepRequest) -> str | None:
    """Why the input schema refuses the arguments of a step that expects success."""
    tool = (
        caller.listed("tools", request.step.identity).get(request.target)
        if request.step.kind == "tool"
        else None
    )
    if tool is None or expects_failure(request.expect):
        return None
    try:
        found = violations(tool.get("inputSchema", {}), dict(request.arguments), most=1)
    except Undecided:
        return None  # The fault is the schema's, which lint reports.
    if not found:
        return None
    return (
        f"the arguments break the input schema{found[0].path and f' at {found[0].path}'}: {found[0].message}"
    )


def _place(caller: Caller, case: Case, step: Step) -> dict[str, Any]:
    where = {
        "server": caller.server.name,
        "era": caller.era,
        "identity": step.identity,
        step.subject: step.target,
    }
    return {**where, "case": case.name, "file": case.file, "line": step.line}
