"""One run of `check`: the chosen groups on every server, transport and era, with as few starts as will do."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from mcp_lockstep.checks.contract.drift import DRIFT_LEVELS, advice
from mcp_lockstep.checks.contract.offered import check_identities, check_lists
from mcp_lockstep.checks.plan import CheckOptions, Plan, Results, ServerReport, plan_of
from mcp_lockstep.checks.working_directory import WorkingDirectories
from mcp_lockstep.client.observer import cause_key
from mcp_lockstep.client.reply import UNEXPECTED_RESPONSE
from mcp_lockstep.client.revision import INVALID_MESSAGE
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.contract_files import load_contract, refuse_unknown_tools
from mcp_lockstep.contract.model import KEYS, Contract, Entry, refuse_unlisted, tool_names
from mcp_lockstep.driver.permission import allowed_tools, server_for
from mcp_lockstep.driver.selection import Selection, ServerOptions
from mcp_lockstep.driver.survey import Listings, Snapshot, Survey, survey_over, tested_note
from mcp_lockstep.eras import ERAS, requested_era
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.launch.sandbox.policy import containment_of, for_made_up_calls, summary
from mcp_lockstep.reports import now_doing, tell_first
from mcp_lockstep.reports.policy import WAIVER_STALE, RunScope, apply_policy
from mcp_lockstep.reports.wording import typed_program
from mcp_lockstep.rules import Condition, Group, group_of

Run = tuple[Survey, Snapshot]
"""One server on one transport in one era."""


def check_tokens(plan: Plan, runs: Sequence[Run]) -> list[Finding]:
    guarded = [run for run in runs if run[0].server.auth and run[0].transport == "http"]
    if not guarded:
        return []
    from mcp_lockstep.checks.wire.tokens import check_auth
    from mcp_lockstep.search.trials import trials_for

    def arguments_for(tool: Entry) -> dict[str, Any] | None:
        trials = trials_for(tool.get("inputSchema"), "auth", read_only=True)
        return trials[0].arguments if trials else None

    return _overlapped(lambda run: check_auth(run[0].server, run[1].era, plan.config, arguments_for), guarded)


def call_tools(plan: Plan, runs: Sequence[Run], results: Results) -> None:
    from mcp_lockstep.cases.case_files import can_run
    from mcp_lockstep.checks.cases import check_cases
    from mcp_lockstep.checks.generate import generated_calls
    from mcp_lockstep.checks.generate.sequence_calls import SequenceCalls
    from mcp_lockstep.driver import leaks
    from mcp_lockstep.driver.caller import distinct
    from mcp_lockstep.search.operations import counts_json, counts_note

    # A server's eras and transports share its handlers, so its first run alone makes sequences.
    sequences: dict[str, tuple[Snapshot, SequenceCalls]] = {}
    for survey, first in (run for run in runs if plan.makes_sequences(run[0].server)):
        cases = [c for c in plan.cases if can_run(c, survey.server, first.era, first.transport, plan.config)]
        sequences.setdefault(survey.server.name, (first, SequenceCalls(cases)))

    def call(run: Run) -> list[Finding]:
        server, contract, transport = run[0].server, plan.in_focus(run[1].contract), run[1].transport
        subject = (server, run[1].era, contract)
        own = next((calls for first, calls in sequences.values() if first is run[1]), None)
        where = f"{server.name} ({run[1].era}, {transport})"
        now_doing(f"the cases on {where}")
        findings = check_cases(*subject, plan.cases, plan.config, transport)
        _tell_first(findings, plan)
        if "generate" in plan.groups:
            now_doing(f"generated calls on {where}")
            generated = generated_calls.check_generated(*subject, plan.config, transport, own, findings)
            findings = distinct([*findings, *generated])
            _tell_first(findings, plan)
        if "generate" in plan.groups and transport == "http" and run[1].era == "modern":
            from mcp_lockstep.checks.generate.generated_calls import check_mirrored_arguments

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


def _tell_first(findings: Sequence[Finding], plan: Plan) -> None:
    tell_first(apply_policy(findings, plan.config)[0])


def _describe(plan: Plan, runs: Sequence[Run], results: Results) -> None:
    """Say what is called on one server, and what is not."""
    from mcp_lockstep.cases.case_files import can_run, left_by_server
    from mcp_lockstep.checks.case_coverage import coverage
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
                can_run(case, server, snapshot.era, snapshot.transport, plan.config) for snapshot in snapshots
            )
        ]
        allowed = [case for case in fitting if server_for(case, server, contract.by_key("tools"))]
        if unfaked := sum(case.uses_upstream for case in fitting if case not in allowed):
            results.left_out.append(
                f"{name}: left out {unfaked} case{'s' * (unfaked > 1)} for the fake upstream. With no "
                "sandbox, a setting must lead the server there, as in `--env 'API_URL={upstream}'`."
            )
        if unsafe := len(fitting) - len(allowed) - unfaked:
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
            add("coverage", coverage(contract, plan.cases, name, eras))
            if uncalled := results.data["coverage"][name]["without_case"]:
                results.left_out.append(f"No case calls {some_of(uncalled)}.")
    if "generate" in plan.groups:
        add("generated", generated_calls.plan(contract, plan.config, for_made_up_calls(server)))


def _overlapped(call: Callable[[Run], list[Finding]], runs: Sequence[Run]) -> list[Finding]:
    """Servers that may share state take turns. A closed sandbox, {scratch} or a service keeps it apart."""

    def isolated(survey: Survey) -> bool:
        server, http = survey.server, survey.server.http if survey.transport == "http" else None
        settings = (*(http or server).command, *{**server.env, **(http.env if http else {})}.values())
        in_scratch = any("{scratch}" in text for text in settings)
        walls = containment_of(server).walls
        closed = walls and not (walls.open_network or (server.sandbox and server.sandbox.connect))
        is_apart = bool(in_scratch or closed or server.services)
        return is_apart and not (server.reset or server.url or survey.exclusive)

    lanes = [[run] for run in runs if isolated(run[0])]
    shared = [run for run in runs if not isolated(run[0])]
    found = concurrently(lambda lane: [f for run in lane for f in call(run)], filter(None, [shared, *lanes]))
    return [finding for lane in found for finding in lane]


def check(options: CheckOptions, selection: Selection, *, beside_other_eras: bool = False) -> Report:
    selection = selection.at_newest_releases() if options.newest else selection
    # All plans come first, so that a bad file is named before a slow install.
    plans = [(plan_of(options, part, tools), part) for part, tools in _parts(selection, options.tool)]
    first, *others = (
        _run(replace(plan, beside_other_eras=beside_other_eras), part, options) for plan, part in plans
    )
    report = reduce(Report.joined, others, first)
    return replace(report, notes=(*selection.notes, *report.notes), verbose=options.verbose)


def _parts(selection: Selection, tools: Sequence[str]) -> list[tuple[Selection, frozenset[str]]]:
    """Where servers have contracts of their own, each of the tools is checked on those that pin it."""
    parts = selection.parts()
    if not (tools and parts[1:]):
        return [(part, frozenset(tools)) for part in parts]
    contracts = [load_contract(part.config.contract) for part in parts]
    refuse_unlisted(tools, contracts, "in any contract")
    own = (tool_names(contract).intersection(tools) for contract in contracts)
    return [(part, names) for part, names in zip(parts, own, strict=True) if names]


def _run(plan: Plan, selection: Selection, options: CheckOptions) -> Report:
    servers = selection.installed().servers
    report = run_checks(replace(plan, servers=servers, eras={s.name: selection.eras(s) for s in servers}))
    if not report.failed:
        _refuse_empty_run(
            plan, report, whole=not (selection.era or selection.transport or selection.options.server)
        )
    findings = (_with_rerun(finding, plan, options, selection.options) for finding in report.findings)
    return replace(report, findings=tuple(findings))


def _with_rerun(finding: Finding, plan: Plan, options: CheckOptions, servers: ServerOptions) -> Finding:
    if not finding.case or finding.level != "error":
        return finding
    alike = [case for case in plan.cases if finding.case.casefold() in case.name.casefold()]
    before = (case for case in alike if case.file == finding.file and case.line <= (finding.line or 0))
    case = max(before, key=lambda case: case.line, default=None)
    if case is None:
        return finding
    by_name = len(alike) == 1 and case.name.isprintable() and not case.name.startswith("-")
    flags = {
        "cases": options.cases,
        "server": finding.server
        if len(plan.config.servers) > 1 and not (servers.command or servers.url)
        else None,
        "era": finding.era,
        "transport": finding.transport if len(plan.transports.get(finding.server or "", ())) > 1 else None,
        "timeout": servers.timeout,
    }
    words = ["check", "--only=cases", "-k", case.name if by_name else f"{case.file}:{case.line}"]
    words += [f"--{name}={value}" for name, value in flags.items() if value]
    words += [word for word in plan.approve_options if word != f"--contract={options.contract}"]
    return replace(finding, rerun=f"{typed_program()} {shlex.join(words)}")


def _refuse_empty_run(plan: Plan, report: Report, *, whole: bool) -> None:
    """A narrowed run may leave its cases to another, but no run passes without checking anything."""
    ran_cases = any(report.data.get("cases", {}).values())
    generated = any(counts["calls"] for counts in report.data.get("generated", {}).values())
    idle = set(plan.groups) <= {"cases", "generate"} and not (ran_cases or generated)
    # A Nox cell of one era is part of a run over all of them.
    if plan.cases and not ran_cases and (whole or (idle and not requested_era())):
        cause = f"{plan.cases[0].file}: no case applies to the servers and eras that were tested"
        raise InputError("\n".join([cause, *report.left_out]))
    if idle and not plan.cases:
        raise InputError(" ".join(["nothing was checked, since no tool was called.", *report.notes]))


def run_checks(plan: Plan) -> Report:
    def visits(server: Server) -> list[ServerReport]:
        return [_visit(plan, server, transport) for transport in plan.transports[server.name]]

    made_up = [for_made_up_calls(server) for server in plan.servers if "generate" in plan.groups]
    for server in made_up:  # An allowance that could change real data is refused before any call.
        allowed_tools(server, (), plan.config.generate.allow)
    if made_up and not plan.cases:  # Nothing in this run needs the network or HOME.
        plan = replace(plan, servers=made_up)
    on_stdio = [server for server in plan.servers if "stdio" in plan.transports[server.name]]
    directories = WorkingDirectories(on_stdio if "wire" in plan.groups else [])
    results = Results()
    surveys = []
    names = some_of([server.name for server in plan.servers])
    now_doing(f"wire probes on {names}" if "wire" in plan.groups else f"listing {names}")
    for visit in (visit for of_server in concurrently(visits, plan.servers) for visit in of_server):
        surveys.append(visit.survey)
        results.findings += visit.findings
        results.notes += [*([tested_note(visit.survey)] if visit.survey.snapshots else []), *visit.notes]
    results.notes += plan.notes
    usable = [
        (survey, snapshot) for survey in surveys for snapshot in survey.snapshots.values() if snapshot.usable
    ]
    if usable:
        _refuse_unknown_names(plan, [snapshot.contract for _, snapshot in usable])
    if "lint" in plan.groups or plan.contract is not None:
        check_lists(plan, surveys, results)
    _tell_first(results.findings, plan)
    if plan.identities:
        results.findings += _check_identities(plan, surveys)
    if "wire" in plan.groups:
        results.findings += check_tokens(plan, usable)
    if plan.cases or made_up:
        call_tools(plan, usable, results)
    results.findings += directories.findings()
    notes, results.data["sandbox"] = summary([*plan.servers, *made_up])
    results.notes += notes
    return _report(plan, surveys, results)


def _refuse_unknown_names(plan: Plan, served: Sequence[Contract]) -> None:
    if [server.name for server in plan.servers] == plan.config.servers_under(plan.config.contract):
        refuse_unknown_tools(plan.config, served)
    refuse_unlisted(plan.tools, [*served, *filter(None, [plan.contract])], "on the server")


def _visit(plan: Plan, server: Server, transport: TransportName) -> ServerReport:
    eras, should_wait = plan.eras[server.name], partial(_may_grow, plan, server, transport)
    if "wire" not in plan.groups or server.sse:
        found = survey_over(transport, server, eras, plan.config, should_wait)
        note = f"{server.name}: the old HTTP+SSE transport gets no wire probe; its messages are still judged."
        return ServerReport(found, found.findings, [note] if "wire" in plan.groups else [])
    if transport == "http":
        from mcp_lockstep.checks.wire.http.http_probing import check_http

        return check_http(server, eras, plan.config, should_wait, heavy_probes=plan.heavy)
    from mcp_lockstep.checks.wire.stages import check_stdio

    return check_stdio(server, eras, plan.config, should_wait)


def _may_grow(plan: Plan, server: Server, transport: TransportName, listings: Listings) -> bool:
    """Waiting for a list takes time, so only a thorough run does it without a sign that something is late."""
    if "generate" in plan.groups and transport == plan.transports[server.name][0]:
        return True
    contract = plan.contract
    return contract is not None and any(
        contract.by_key(kind.key).keys() - set(listing.names) for kind, listing in listings.items()
    )


def _check_identities(plan: Plan, surveys: Sequence[Survey]) -> list[Finding]:
    on_http = [survey for survey in surveys if survey.transport == "http" and survey.snapshots]
    eras = {survey.server.name: tuple(survey.snapshots) for survey in on_http}
    return check_identities([survey.server for survey in on_http], eras, plan.config)


def _report(plan: Plan, surveys: Sequence[Survey], results: Results) -> Report:
    tested = [(survey.server.name, snapshot) for survey in surveys for snapshot in survey.snapshots.values()]
    stopped = [f"{name} ({snapshot.era})" for name, snapshot in tested if not snapshot.usable]
    stopped += [survey.server.name for survey in surveys if not survey.snapshots]
    stopped = list(dict.fromkeys(stopped))
    eras = [era for era in ERAS if any(snapshot.era == era for _, snapshot in tested)]
    reach = RunScope(
        groups=() if stopped else list(_completed_groups(plan)),
        conditions=list(_conditions(plan)),
        servers=[server.name for server in plan.servers],
        eras=eras,
        transports={snapshot.transport for _, snapshot in tested},
    )
    findings, policy_notes = apply_policy(_one_for_each_cause(results.findings), plan.config, reach)
    unjudged = _waivers_for_other_transports(plan)
    findings = tuple(
        finding for finding in findings if finding.rule != WAIVER_STALE.id or finding.line not in unjudged
    )
    left_out = (
        f"The lists of {', '.join(stopped)} could not be read, so the checks that need them did not run."
    )
    report = Report(
        "check",
        findings,
        DRIFT_LEVELS,
        notes=(
            *results.notes,
            *([left_out] if stopped else []),
            *policy_notes,
        ),
        accept=advice(findings, plan.approve_options, [server.name for server in plan.servers]),
        left_out=tuple(results.left_out),
        data={
            "groups": list(plan.groups),
            "eras": eras,
            "tested": [
                {
                    "server": name,
                    "era": snapshot.era,
                    "revision": snapshot.revision,
                    "transport": snapshot.transport,
                }
                for name, snapshot in tested
            ],
            **results.data,
        },
    )
    if stopped and not report.failed:  # The cause was waived, but a run that stopped short cannot pass.
        raise ServerError(left_out)
    return report


def _waivers_for_other_transports(plan: Plan) -> set[int]:
    """The lines of the waivers that name no transport, and may be needed on one that this run left out."""
    narrowed = {server.name for server in plan.servers if plan.transports[server.name] != server.transports}
    return {
        waiver.line
        for waiver in plan.config.waivers
        if not waiver.transport and narrowed and waiver.server in (None, *narrowed)
    }


def _completed_groups(plan: Plan) -> Iterator[Group]:
    """The groups of rules that this run gives every chance to fire."""
    if "lint" in plan.groups:
        yield from ("lint", "agreement")
    if "contract" in plan.groups:
        yield from ("contract", "agreement")
    if plan.cases and plan.all_cases:
        yield "cases"
    if "wire" not in plan.groups:
        return
    yield "wire"
    if "http" in _conditions(plan):
        yield from ("http", "auth")
    # Any call may be the one that provokes these, so all calls must have been made.
    if "generate" in plan.groups and not all(map(plan.makes_sequences, plan.servers)):
        return
    if (plan.cases and not plan.tagged) or not plan.config.cases.exists():
        yield "messages"
        if "generate" in plan.groups:
            yield from ("calls", "generate")


def _conditions(plan: Plan) -> Iterator[Condition]:
    if any("http" in transports for transports in plan.transports.values()):
        yield "http"
    if any(len(transports) > 1 for transports in plan.transports.values()):
        yield "both-transports"
    if plan.heavy or not any(server.url for server in plan.servers):
        yield "heavy"


def _one_for_each_cause(findings: Iterable[Finding]) -> list[Finding]:
    """A fault shows again on each connection, and a misshapen definition both on the wire and to lint."""
    every = list(findings)
    linted = {
        (finding.server, finding.era, finding.tool)
        for finding in every
        if group_of(finding) == "lint" and finding.level == "error"
    }
    # A response that also comes on the stream of a GET is a second one.
    echoing = {(finding.server, finding.era) for finding in every if finding.rule == "http-get"}
    first: dict[object, Finding] = {}
    for finding in every:
        if finding.rule == UNEXPECTED_RESPONSE.id and (finding.server, finding.era) in echoing:
            continue
        in_list = finding.rule == INVALID_MESSAGE.id and (finding.path or "").partition("[].")[0] in KEYS
        if in_list and "[]." in str(finding.path) and (finding.server, finding.era, finding.tool) in linted:
            continue
        key = (
            (finding.server, finding.era, finding.transport, *cause_key(finding))
            if group_of(finding) in ("wire", "messages", "http")
            else replace(finding, evidence=None)
        )
        first.setdefault(key, finding)
    return list(first.values())
