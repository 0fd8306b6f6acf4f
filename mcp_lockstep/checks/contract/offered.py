"""The lint and contract groups, on what the servers list over each of their transports."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from mcp_lockstep.checks.calling.survey import Survey
from mcp_lockstep.checks.contract.drift import (
    Snapshots,
    check_contract,
    disagreement,
    disagreements,
    lint_servers,
)
from mcp_lockstep.checks.contract.whole_offer import pins_less, whole_offers
from mcp_lockstep.checks.plan import Plan, Results
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.rules.registry import group_of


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
