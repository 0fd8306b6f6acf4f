"""The groups that start a server afresh for themselves: cases, generated calls and the auth checks."""

from collections.abc import Callable, Sequence
from typing import Any

from mcp_lockstep.checks.calling.permission import server_for
from mcp_lockstep.checks.calling.survey import Snapshot, Survey
from mcp_lockstep.checks.plan import Plan, Results
from mcp_lockstep.contract.model import Entry
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.sandbox.policy import for_made_up_calls
from mcp_lockstep.launch.workers import concurrently

Run = tuple[Survey, Snapshot]
"""One server on one transport in one era."""


def check_tokens(plan: Plan, runs: Sequence[Run]) -> list[Finding]:
    guarded = [run for run in runs if run[0].server.auth and run[0].transport == "http"]
    if not guarded:
        return []
    from mcp_lockstep.checks.generate.trials import trials_for
    from mcp_lockstep.checks.wire.auth.tokens import check_auth

    def arguments_for(tool: Entry) -> dict[str, Any] | None:
        trials = trials_for(tool.get("inputSchema"), "auth", read_only=True)
        return trials[0].arguments if trials else None

    return _overlapped(lambda run: check_auth(run[0].server, run[1].era, plan.config, arguments_for), guarded)


def call_tools(plan: Plan, runs: Sequence[Run], results: Results) -> None:
    from mcp_lockstep.cases.selection import playable
    from mcp_lockstep.checks.calling import leaks
    from mcp_lockstep.checks.calling.caller import distinct
    from mcp_lockstep.checks.cases import play
    from mcp_lockstep.checks.generate import generated_calls
    from mcp_lockstep.checks.generate.sequence_calls import SequenceCalls
    from mcp_lockstep.checks.generate.sequences.reach import counts_json, counts_note

    # A server's eras and transports share its handlers, so its first run alone makes sequences.
    sequences: dict[str, tuple[Snapshot, SequenceCalls]] = {}
    for survey, first in runs if "generate" in plan.groups else ():
        cases = [c for c in plan.cases if playable(c, survey.server, first.era, first.transport, plan.config)]
        sequences.setdefault(survey.server.name, (first, SequenceCalls(cases)))

    def call(run: Run) -> list[Finding]:
        server, contract, transport = run[0].server, plan.in_focus(run[1].contract), run[1].transport
        subject = (server, run[1].era, contract)
        own = next((calls for first, calls in sequences.values() if first is run[1]), None)
        findings = play.check_cases(*subject, plan.cases, plan.config, transport)
        if sequences:
            generated = generated_calls.check_generated(*subject, plan.config, transport, own, findings)
            findings = distinct([*findings, *generated])
        if sequences and transport == "http" and run[1].era == "modern":
            from mcp_lockstep.checks.generate.header_arguments import check_mirrored_arguments

            findings += check_mirrored_arguments(for_made_up_calls(server), contract, plan.config)
        return findings

    for server in plan.servers:
        if own := [run for run in runs if run[0].server.name == server.name]:
            _describe(plan, own, results)
    results.findings += _overlapped(call, runs)
    for name, (_, made) in sequences.items():
        results.data["generated"][name]["tools"] = counts_json(made.tallies)
        if made.tallies:
            prefix = f"{name}: " if len(plan.servers) > 1 else ""
            results.notes.append(prefix + counts_note(made.tallies))
    results.findings += leaks.check_case_files(plan.cases)


def _describe(plan: Plan, runs: Sequence[Run], results: Results) -> None:
    """Say what is called on one server, and what is not."""
    from mcp_lockstep.cases.selection import left_by_server, playable
    from mcp_lockstep.checks.cases import coverage
    from mcp_lockstep.checks.generate import generated_calls

    server, snapshots = runs[0][0].server, [snapshot for _, snapshot in runs]
    name = server.name
    contract = max(
        (snapshot.contract for snapshot in reversed(snapshots)), key=lambda served: len(served.tools)
    )
    contract = plan.in_focus(contract)

    def add(key: str, summary: Any) -> None:
        results.data.setdefault(key, {})[name] = summary.as_json()
        results.notes += (f"{name}: {note}" if len(plan.servers) > 1 else note for note in summary.notes)

    if plan.cases:
        fitting = [
            case
            for case in plan.cases
            if any(
                playable(case, server, snapshot.era, snapshot.transport, plan.config)
                for snapshot in snapshots
            )
        ]
        allowed = [case for case in fitting if server_for(case, server, contract.by_key("tools"))]
        if unsafe := len(fitting) - len(allowed):
            results.left_out.append(
                f"{name}: left out {unsafe} recorded case{'s' * (unsafe > 1)}, whose writes would reach real "
                "data. Keep its state below {scratch}, give it a `reset` command, or pass --no-sandbox."
            )
        results.notes.append(f"{name}: played {len(allowed)} of {len(plan.cases)} cases.")
        results.notes += left_by_server(plan.cases, server, {snapshot.transport for snapshot in snapshots})
        results.data.setdefault("cases", {})[name] = len(allowed)
        if server.url and not server.reset:
            results.notes.append(
                f"{name}: the cases did not start from fresh state; only a `reset` command can give that "
                "to a server at a URL."
            )
        if not plan.tagged:  # Cases with one tag are not meant to cover every tool.
            eras = tuple(dict.fromkeys(snapshot.era for snapshot in snapshots))
            add("coverage", coverage.coverage(contract, plan.cases, name, eras))
            if uncalled := results.data["coverage"][name]["without_case"]:
                results.left_out.append(f"No case calls {coverage.some_of(uncalled)}.")
    if "generate" in plan.groups:
        add("generated", generated_calls.plan(contract, plan.config, for_made_up_calls(server)))


def _overlapped(call: Callable[[Run], list[Finding]], runs: Sequence[Run]) -> list[Finding]:
    """Servers that may share state take turns. Only one that keeps it in {scratch} is known not to."""

    def isolated(survey: Survey) -> bool:
        server, http = survey.server, survey.server.http if survey.transport == "http" else None
        settings = (*(http or server).command, *{**server.env, **(http.env if http else {})}.values())
        in_scratch = any("{scratch}" in text for text in settings)
        return in_scratch and not (server.reset or server.url or survey.exclusive)

    lanes = [[run] for run in runs if isolated(run[0])]
    shared = [run for run in runs if not isolated(run[0])]
    found = concurrently(lambda lane: [f for run in lane for f in call(run)], filter(None, [shared, *lanes]))
    return [finding for lane in found for finding in lane]
