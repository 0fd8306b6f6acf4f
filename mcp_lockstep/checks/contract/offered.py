"""The lint and contract groups, on what the servers list over each transport and to each identity."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Final

from mcp_lockstep.checks.contract.approvals import approve_command
from mcp_lockstep.checks.contract.drift import (
    Snapshots,
    check_contract,
    disagreement,
    disagreements,
    lint_servers,
    pins_less,
    whole_offers,
)
from mcp_lockstep.checks.plan import Plan, Results
from mcp_lockstep.config import Config, Identity
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.contract.tokens import cost_report, tool_list_tokens
from mcp_lockstep.documents import display
from mcp_lockstep.driver.survey import Survey, contracts_of, survey
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.rules import SPEC, Rule, group_of


def check_lists(plan: Plan, surveys: Sequence[Survey], results: Results) -> None:
    """What HTTP only repeats from stdio is one cause, and is reported once."""
    stdio, http = (_usable(surveys, transport) for transport in ("stdio", "http"))
    first = {**stdio, **{k: v for k, v in http.items() if k not in stdio}}
    if plan.contract and plan.contract.offer:
        # Only over the transport that `approve` asks: a stateless server on HTTP may honestly declare less.
        first |= whole_offers(
            [survey for survey in surveys if survey.transport == survey.server.transports[0]], plan.config
        )
    findings = _judge(plan, first)
    if "lint" in plan.groups:
        # Of a server's eras, the one with the costliest list comes last, and so counts.
        by_cost = sorted(first.items(), key=lambda entry: (entry[0][0], tool_list_tokens(entry[1])))
        lists = {server: contract for (server, _), contract in by_cost}
        cost = cost_report(lists, plan.config.limits.tool_list_tokens, "server")
        findings += cost.findings
        results.notes += cost.notes
        results.data |= cost.data
    all_asked = len(plan.servers) >= len(plan.config.servers_under(plan.config.contract))
    if plan.contract and not plan.tools and (not plan.contract.offer or all_asked):
        results.notes += pins_less(plan.contract, first.values())
    differing = {key for key in stdio if key in http and diff(stdio[key], http[key])}
    if differing:
        findings += _only_on_http(findings, _judge(plan, {**stdio, **http}))
        findings += _between_transports(stdio, {key: http[key] for key in sorted(differing)}, findings)
    results.findings += (finding for finding in findings if not plan.tools or finding.tool in plan.tools)


def _usable(surveys: Sequence[Survey], transport: str) -> Snapshots:
    return {
        (survey.server.name, era): snapshot.contract
        for survey in surveys
        for era, snapshot in survey.snapshots.items()
        if survey.transport == transport and snapshot.usable
    }


def _judge(plan: Plan, snapshots: Snapshots) -> list[Finding]:
    findings = lint_servers(snapshots) if "lint" in plan.groups else []
    if plan.contract is not None:
        return findings + check_contract(snapshots, plan.contract, plan.config)
    return findings + (disagreements(snapshots, plan.config) if "lint" in plan.groups else [])


def _only_on_http(known: Sequence[Finding], found: Sequence[Finding]) -> list[Finding]:
    repeated = set(known)
    return [replace(finding, transport="http") for finding in found if finding not in repeated]


TRANSPORTS_DISAGREE: Final = Rule(
    "transports-disagree",
    "error",
    "A server lists different things on stdio and on HTTP",
    group="agreement",
    needs=("both-transports",),
    why="One contract stands for both, so what was tested on one would not be what the other's users get.",
    fix="Build the server in one function that both entry points call.",
    source=f"{SPEC}/basic/transports",
)


def _between_transports(stdio: Snapshots, http: Snapshots, known: Sequence[Finding]) -> list[Finding]:
    """The differences that no drift from the contract explains."""

    drifted = {_subject(drift) for drift in known if group_of(drift) in ("contract", "agreement")}
    return [
        disagreement(TRANSPORTS_DISAGREE, finding, "stdio", "HTTP")
        for (server, era), served in http.items()
        for change in diff(stdio[server, era], served)
        if _subject(finding := replace(change, server=server, era=era)) not in drifted
    ]


def _subject(finding: Finding) -> tuple[str | None, ...]:
    return finding.server, finding.tool, finding.prompt, finding.resource


Eras = Mapping[str, Sequence[Era]]


def check_identities(servers: Iterable[Server], eras: Eras, config: Config) -> list[Finding]:
    """Check the contract of each identity but the default one, as which all other checks run."""
    findings: list[Finding] = []
    for name, surveys in survey_identities(servers, eras, config).items():
        found = [gap for result in surveys for gap in result.gaps]
        found = found or check_contract(contracts_of(surveys), _baseline(config.identities[name]), config)
        findings += (replace(finding, identity=name, transport="http") for finding in found)
    return findings


def survey_identities(servers: Iterable[Server], eras: Eras, config: Config) -> dict[str, list[Survey]]:
    """By identity, the surveys of the servers that have `auth`. The default identity is left out."""
    guarded = [server for server in servers if server.auth and not server.url]
    by_identity: dict[str, list[Survey]] = {}
    for surveys in concurrently(lambda server: _survey_as_each(server, eras[server.name], config), guarded):
        for name, result in surveys.items():
            by_identity.setdefault(name, []).append(result)
    return by_identity


def _survey_as_each(server: Server, eras: Sequence[Era], config: Config) -> dict[str, Survey]:
    """One process serves every identity, the default first, so that a list cached across callers shows."""
    default = config.identity(server)
    others = [other for other in config.identities.values() if other != default]
    if not others:
        return {}
    from mcp_lockstep.client.http.http_client import attach
    from mcp_lockstep.driver.connections import serving

    with serving(server, config) as served:

        def ask(identity: Identity) -> Survey:
            endpoint = served.endpoint.with_headers(served.fakes.headers(served.endpoint.audience, identity))
            try:
                return survey(
                    server,
                    eras,
                    config.timeout,
                    opener=lambda era, _: attach(server, era, endpoint, timeout=config.timeout),
                )
            except ServerError as error:
                raise ServerError(f"as {identity.name}: {error}", server=error.server) from error

        ask(default)
        return {identity.name: ask(identity) for identity in others}


def _baseline(identity: Identity) -> Contract:
    if not identity.contract.exists():
        raise InputError(
            f"{display(identity.contract)}: the contract of {identity.name} is missing; "
            f"run: {approve_command((), with_reason=False)}"
        )
    return load_contract(identity.contract)
