"""The lint and contract groups, on what the servers list over each of their transports."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from mcp_lockstep.checks import contract as contract_checks
from mcp_lockstep.checks.contract import Snapshots
from mcp_lockstep.checks.plan import Plan
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.findings import Finding
from mcp_lockstep.snapshot import Survey


def check_lists(plan: Plan, surveys: Sequence[Survey]) -> list[Finding]:
    """What HTTP only repeats from stdio is one cause, and is reported once."""
    stdio, http = (_usable(surveys, transport) for transport in ("stdio", "http"))
    findings = _judge(plan, {**stdio, **{k: v for k, v in http.items() if k not in stdio}})
    differing = {key for key in stdio if key in http and diff(stdio[key], http[key])}
    if differing:
        findings += _only_on_http(findings, _judge(plan, {**stdio, **http}))
        findings += _between_transports(stdio, {key: http[key] for key in sorted(differing)}, findings)
    return findings


def _usable(surveys: Sequence[Survey], transport: str) -> Snapshots:
    return {
        (each.server.name, era): snapshot.contract
        for each in surveys
        for era, snapshot in each.snapshots.items()
        if each.transport == transport and snapshot.usable
    }


def _judge(plan: Plan, snapshots: Snapshots) -> list[Finding]:
    findings = contract_checks.lint_servers(snapshots) if "lint" in plan.groups else []
    if plan.contract is not None:
        return findings + contract_checks.check_contract(snapshots, plan.contract, plan.config)
    return findings + (contract_checks.disagreements(snapshots, plan.config) if "lint" in plan.groups else [])


def _only_on_http(known: Sequence[Finding], found: Sequence[Finding]) -> list[Finding]:
    repeated = set(known)
    return [replace(each, transport="http") for each in found if each not in repeated]


def _between_transports(stdio: Snapshots, http: Snapshots, known: Sequence[Finding]) -> list[Finding]:
    """The differences that no drift from the contract explains."""
    from mcp_lockstep.rules.http import TRANSPORTS_DISAGREE as RULE

    drifted = {_subject(each) for each in known if each.rule in contract_checks.DRIFT_RULES}

    def differences() -> Iterator[Finding]:
        for (server, era), served in http.items():
            for change in diff(stdio[server, era], served):
                message = f"going from stdio to HTTP: {change.message}"
                yield replace(change, rule=RULE.id, level=RULE.level, message=message, server=server, era=era)

    return [each for each in differences() if _subject(each) not in drifted]


def _subject(finding: Finding) -> tuple[str | None, ...]:
    return finding.server, finding.tool, finding.prompt, finding.resource
