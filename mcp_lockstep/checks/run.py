"""One run of `check`: the chosen groups of checks on every server and era, with as few starts as will do."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Final

from mcp_lockstep.checks import contract as contract_checks
from mcp_lockstep.config import Config
from mcp_lockstep.contract.model import KEYS, Contract
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.policy import Scope, apply_policy, rule_ids
from mcp_lockstep.rules import calls as call_rules
from mcp_lockstep.rules import eras as era_rules
from mcp_lockstep.rules import messages as message_rules
from mcp_lockstep.rules import wire as wire_rules
from mcp_lockstep.servers import Server
from mcp_lockstep.snapshot import Snapshot, Survey, survey, tested_note
from mcp_lockstep.wire.observer import cause
from mcp_lockstep.wire.workers import concurrently

if TYPE_CHECKING:
    from mcp_lockstep.cases.model import Case

GROUPS: Final = ("lint", "contract", "wire", "cases", "generate")
_WIRE_RULES: Final = rule_ids(message_rules, wire_rules, era_rules)


@dataclass(frozen=True)
class Plan:
    """What to check, with its files already read."""

    config: Config
    servers: Sequence[Server]
    eras: Mapping[str, Sequence[Era]]
    """By server. Empty where they are to be detected."""
    groups: Sequence[str]
    contract: Contract | None = None
    cases: Sequence["Case"] = ()
    notes: Sequence[str] = ()
    approve_options: Sequence[str] = ()
    """What `approve` must be told to reach the same contract and server."""


@dataclass
class _Results:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)


def run_checks(plan: Plan) -> Report:
    results = _Results()
    surveys = []
    for each, found, notes in concurrently(lambda server: _visit(plan, server), plan.servers):
        surveys.append(each)
        results.findings += found
        results.notes += [*([tested_note(each)] if each.snapshots else []), *notes]
    results.notes += plan.notes
    usable = [(each, snapshot) for each in surveys for snapshot in each.snapshots.values() if snapshot.usable]
    contracts = {(each.server.name, snapshot.era): snapshot.contract for each, snapshot in usable}
    if "lint" in plan.groups:
        results.findings += contract_checks.lint_servers(contracts)
    if plan.contract is not None:
        results.findings += contract_checks.check_contract(contracts, plan.contract, plan.config)
    elif "lint" in plan.groups:
        results.findings += contract_checks.disagreements(contracts, plan.config)
    if plan.cases or "generate" in plan.groups:
        _call_tools(plan, usable, results)
    return _report(plan, surveys, results)


def _visit(plan: Plan, server: Server) -> tuple[Survey, list[Finding], list[str]]:
    eras, timeout = plan.eras[server.name], plan.config.timeout
    if "wire" not in plan.groups:
        found = survey(server, eras, timeout)
        return found, found.findings, []
    from mcp_lockstep.checks.wire import check_wire

    return check_wire(server, eras, plan.config)


def _call_tools(plan: Plan, usable: Sequence[tuple[Survey, Snapshot]], results: _Results) -> None:
    from mcp_lockstep.checks import cases, coverage, generated, leaks

    def call(pair: tuple[Survey, Snapshot]) -> list[Finding]:
        subject = (pair[0].server, pair[1].era, pair[1].contract)
        findings = cases.check_cases(*subject, plan.cases, plan.config) if plan.cases else []
        if "generate" in plan.groups:
            findings += generated.check_generated(*subject, plan.config)
        return findings

    def describe(key: str, name: str, summary: Any) -> None:
        results.data.setdefault(key, {})[name] = summary.as_json()
        results.notes += (f"{name}: {note}" if len(plan.servers) > 1 else note for note in summary.notes)

    for name, (each, snapshot) in {pair[0].server.name: pair for pair in usable}.items():
        if plan.cases:
            eras = tuple(each.snapshots)
            played = sum(any(c.applies(name, era, plan.config.offers) for era in eras) for c in plan.cases)
            results.notes.append(f"{name}: played {played} of {len(plan.cases)} cases.")
            results.data.setdefault("cases", {})[name] = played
            describe("coverage", name, coverage.coverage(snapshot.contract, plan.cases, name, eras))
        if "generate" in plan.groups:
            describe("generated", name, generated.plan(snapshot.contract, plan.config))
    results.findings += _overlapped(call, usable)
    results.findings += leaks.check_case_files(plan.cases)


def _overlapped(
    call: Callable[[tuple[Survey, Snapshot]], list[Finding]], pairs: Sequence[tuple[Survey, Snapshot]]
) -> list[Finding]:
    """Servers that may share state take turns. Only one that keeps it in {scratch} is known not to."""

    def isolated(each: Survey) -> bool:
        settings = (*each.server.command, *each.server.env.values())
        return any("{scratch}" in text for text in settings) and not each.server.reset and not each.exclusive

    lanes = [[pair] for pair in pairs if isolated(pair[0])]
    shared = [pair for pair in pairs if not isolated(pair[0])]
    found = concurrently(
        lambda lane: [f for pair in lane for f in call(pair)], filter(None, [shared, *lanes])
    )
    return [finding for lane in found for finding in lane]


def _report(plan: Plan, surveys: Sequence[Survey], results: _Results) -> Report:
    tested = [(each.server.name, snapshot) for each in surveys for snapshot in each.snapshots.values()]
    stopped = [f"{name} ({snapshot.era})" for name, snapshot in tested if not snapshot.usable]
    stopped += [each.server.name for each in surveys if not each.snapshots]
    eras = [era for era in ERAS if any(snapshot.era == era for _, snapshot in tested)]
    scope = Scope(
        rules=() if stopped else _rules_exercised(plan),
        servers=[server.name for server in plan.servers],
        eras=eras,
        transports={snapshot.transport for _, snapshot in tested},
    )
    findings, policy_notes = apply_policy(_one_for_each_cause(results.findings), plan.config, scope)
    left_out = (
        f"The lists of {', '.join(stopped)} could not be read, so the checks that need them did not run."
    )
    report = Report(
        "check",
        findings,
        contract_checks.FAILING,
        notes=(
            *results.notes,
            *([left_out] if stopped else []),
            *policy_notes,
            *contract_checks.advice(findings, plan.approve_options),
        ),
        data={
            "groups": list(plan.groups),
            "eras": eras,
            "tested": [
                {"server": name, "era": each.era, "revision": each.revision, "transport": each.transport}
                for name, each in tested
            ],
            **results.data,
        },
    )
    if stopped and not report.failed:  # The cause was waived, but a run that stopped short cannot pass.
        raise ServerError(left_out)
    return report


def _rules_exercised(plan: Plan) -> frozenset[str]:
    rules: set[str] = set()
    if "lint" in plan.groups:
        rules |= contract_checks.LINT_RULES | contract_checks.AGREEMENT_RULES
    if "contract" in plan.groups:
        rules |= contract_checks.DRIFT_RULES
    if "wire" in plan.groups:
        rules |= rule_ids(wire_rules, era_rules)
    # Any call may be the one that provokes these, so they are exercised only once all calls were made.
    if "wire" in plan.groups and (plan.cases or not plan.config.cases.exists()):
        rules |= rule_ids(message_rules)
        if "generate" in plan.groups:
            rules |= rule_ids(call_rules)
    if plan.cases:
        rules |= {each for each in rule_ids(call_rules) if each.startswith("case-")}
    return frozenset(rules)


def _one_for_each_cause(findings: Iterable[Finding]) -> list[Finding]:
    """A fault shows again on each connection, and a misshapen definition both on the wire and to lint."""
    every = list(findings)
    linted = {
        (each.server, each.era, each.tool)
        for each in every
        if each.rule in contract_checks.LINT_RULES and each.level == "error"
    }
    first: dict[object, Finding] = {}
    for each in every:
        in_list = (
            each.rule == message_rules.INVALID_MESSAGE.id and (each.path or "").partition("[].")[0] in KEYS
        )
        if in_list and "[]." in str(each.path) and (each.server, each.era, each.tool) in linted:
            continue
        key = (
            (each.server, each.era, *cause(each))
            if each.rule in _WIRE_RULES
            else replace(each, evidence=None)
        )
        first.setdefault(key, each)
    return list(first.values())
