"""One run of `check`: the chosen groups on every server, transport and era, with as few starts as will do."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from mcp_lockstep.checks.calling.permission import allowed_tools
from mcp_lockstep.checks.calling.survey import Listings, Survey, survey_over, tested_note
from mcp_lockstep.checks.contract.drift import FAILING, advice
from mcp_lockstep.checks.contract.identities import check_identities
from mcp_lockstep.checks.contract.offered import check_lists
from mcp_lockstep.checks.plan import Plan, Results, ServerReport
from mcp_lockstep.checks.schedule import call_tools, check_tokens
from mcp_lockstep.checks.working_directory import WorkingDirectories
from mcp_lockstep.client.ledger import UNEXPECTED_RESPONSE
from mcp_lockstep.client.observer import cause
from mcp_lockstep.client.revision import INVALID_MESSAGE
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.contract_files import refuse_unknown_tools
from mcp_lockstep.contract.model import KEYS
from mcp_lockstep.contract.pins import refuse_unlisted
from mcp_lockstep.eras import ERAS
from mcp_lockstep.errors import ServerError
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.launch.sandbox.policy import for_made_up_calls, summary
from mcp_lockstep.launch.workers import concurrently
from mcp_lockstep.reports.policy import WAIVER_STALE, Reach, apply_policy
from mcp_lockstep.rules import Condition, Group
from mcp_lockstep.rules.registry import group_of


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
    for visit in (visit for of_server in concurrently(visits, plan.servers) for visit in of_server):
        surveys.append(visit.survey)
        results.findings += visit.findings
        results.notes += [*([tested_note(visit.survey)] if visit.survey.snapshots else []), *visit.notes]
    results.notes += plan.notes
    usable = [
        (survey, snapshot) for survey in surveys for snapshot in survey.snapshots.values() if snapshot.usable
    ]
    if usable and [server.name for server in plan.servers] == plan.config.servers_under(plan.config.contract):
        refuse_unknown_tools(plan.config, [snapshot.contract for _, snapshot in usable])
    if usable:
        known = [*(snapshot.contract for _, snapshot in usable), *filter(None, [plan.contract])]
        refuse_unlisted(plan.tools, known, "on the server")
    if "lint" in plan.groups or plan.contract is not None:
        check_lists(plan, surveys, results)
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


def _visit(plan: Plan, server: Server, transport: TransportName) -> ServerReport:
    eras, should_wait = plan.eras[server.name], partial(_may_grow, plan, server, transport)
    if "wire" not in plan.groups or server.sse:
        found = survey_over(transport, server, eras, plan.config, should_wait)
        note = f"{server.name}: the old HTTP+SSE transport gets no wire probe; its messages are still judged."
        return ServerReport(found, found.findings, [note] if "wire" in plan.groups else [])
    if transport == "http":
        from mcp_lockstep.checks.wire.http.http_stages import check_http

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
    reach = Reach(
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
        FAILING,
        notes=(
            *results.notes,
            *([left_out] if stopped else []),
            *policy_notes,
            *advice(findings, plan.approve_options, [server.name for server in plan.servers]),
        ),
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
            (finding.server, finding.era, finding.transport, *cause(finding))
            if group_of(finding) in ("wire", "messages", "http")
            else replace(finding, evidence=None)
        )
        first.setdefault(key, finding)
    return list(first.values())
