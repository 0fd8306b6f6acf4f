"""What live servers offer, held against the approved contract and against each other."""

import itertools
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any, Final

from mcp_lockstep.checks.contract.approvals import approve_command
from mcp_lockstep.client.client import TOOLS, ClientProfile, read_list
from mcp_lockstep.client.opening import all_client_capabilities, single_client_capabilities
from mcp_lockstep.config import Config
from mcp_lockstep.config.model import SCOPE_KEYS
from mcp_lockstep.contract.dates import with_pinned_dates
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.contract.lint import in_era, lint
from mcp_lockstep.contract.model import (
    Contract,
    Entry,
    Offer,
    features_of,
    key_of,
    narrowed,
    pin_of,
    refuse_unlisted,
)
from mcp_lockstep.driver.caller import calling
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.driver.survey import REQUEST_UNANSWERED, SERVER_EXITED, Snapshot, Survey
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.findings import LEVELS, Finding, Level
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.reports.policy import apply_policy, check_policy
from mcp_lockstep.rules import Rule


def comparable(snapshot: Contract, era: Era, reference: Contract) -> Contract:
    """A snapshot without those differences from the reference that its era forces on it."""
    adapt = _unwrapped if era == "legacy" else _with_execution
    others = reference.by_key()
    tools = (adapt(tool, others.get(key_of("tools", tool), {})) for tool in snapshot.tools)
    return replace(snapshot, tools=tuple(tools))


def _unwrapped(tool: Entry, reference: Entry) -> Entry:
    """A legacy result must be an object, so an SDK wraps any other as `{"result": ...}` in that era."""
    match tool.get("outputSchema"), reference.get("outputSchema"):
        case {"required": ["result"], "properties": {"result": dict(inner)}}, dict(bare) if (
            bare.get("type") != "object"
        ):
            unwrapped = json.loads(json.dumps(inner).replace('"#/properties/result', '"#'))
            return {**tool, "outputSchema": unwrapped}
    return tool


def _with_execution(tool: Entry, reference: Entry) -> Entry:
    """The modern era has no such field, so its absence there says nothing."""
    return {"execution": reference["execution"], **tool} if "execution" in reference else tool


def whole_offers(surveys: Sequence[Survey], config: Config) -> dict[tuple[str, Era], Contract]:
    """Each contract with its offer, by its server's name and its era."""

    def of_server(survey: Survey) -> dict[tuple[str, Era], Contract]:
        return {
            (survey.server.name, era): replace(snapshot.contract, offer=_offer(survey, snapshot, config))
            for era, snapshot in survey.snapshots.items()
            if snapshot.usable
        }

    return {key: contract for found in concurrently(of_server, surveys) for key, contract in found.items()}


def _offer(survey: Survey, snapshot: Snapshot, config: Config) -> Offer:
    capabilities = snapshot.greeting.get("capabilities")
    offer = Offer({snapshot.era: features_of(capabilities)}, _instructions(snapshot.greeting))
    if snapshot.hides_nothing:
        return offer
    server = replace(survey.server, reset=()) if survey.server.url else survey.server
    with calling(server, snapshot.era, snapshot.contract, config, snapshot.transport) as caller:

        def shown_to(declared: Mapping[str, Any]) -> dict[str, Entry]:
            roots = {"roots": [{"uri": caller.scratch.as_uri()}]}
            caller.freshen(
                persona=ClientProfile(
                    declared, answer=lambda method, _: roots if method == "roots/list" else None
                )
            )
            return {key_of("tools", tool): tool for tool in read_list(caller.client(), TOOLS).items}

        try:
            everything, plain = shown_to(all_client_capabilities(capabilities)), snapshot.contract.by_key()
            if _instructions(caller.client().greeting) != offer.instructions:
                offer = replace(offer, instructions=None)
            hidden = {name: tool for name, tool in everything.items() if name not in plain}
            shown = {
                need: shown_to(alone)
                for need, alone in single_client_capabilities(capabilities).items()
                if hidden
            }
        except ServerError:  # It turns capable clients away, which the wire checks report.
            return offer
    needs = {
        name: tuple(need for need in shown if name in shown[need]) or (" and ".join(shown),)
        for name in hidden
    }
    return replace(offer, tools=tuple(hidden.values()), needs=needs)


def _instructions(greeting: Mapping[str, Any]) -> str:
    return str(greeting.get("instructions") or "")


def common_offer(contracts: Iterable[Contract]) -> Offer | None:
    """What every server promises in each era. Their SDKs each declare more, which is no disagreement."""
    offers = [contract.offer for contract in contracts if contract.offer]
    if not offers:
        return None
    features = {
        era: frozenset.intersection(*(own.features[era] for own in offers if era in own.features))
        for offer in offers
        for era in offer.features
    }
    alike = len({own.instructions for own in offers}) == 1
    tools = {key_of("tools", tool): tool for own in offers for tool in own.tools}
    needs = {name: need for own in offers for name, need in own.needs.items()}
    return Offer(features, offers[0].instructions if alike else None, tuple(tools.values()), needs)


def as_pinned(served: Contract, approved: Contract) -> tuple[Contract, Contract]:
    """The approved and the served contract, each without what the other does not speak of."""
    if served.offer is None or approved.offer is None:
        return replace(approved, offer=None), replace(served, offer=None)
    features = {era: own & approved.offer.features[era] for era, own in served.offer.features.items()}
    return approved, replace(served, offer=replace(served.offer, features=features))


def worth_pinning(offer: Offer, contracts: Iterable[Contract], approved: Offer) -> Offer:
    """Some SDKs declare prompts and resources for every server. That is no gain until one is listed."""
    listed = {subject for contract in contracts for subject, _ in contract.subjects()}
    empty = {f"{subject}s" for subject in ("prompt", "resource") if subject not in listed}
    features = {
        era: frozenset(
            feature for feature in own if feature[0] not in empty or feature in approved.features[era]
        )
        for era, own in offer.features.items()
    }
    return replace(offer, features=features)


def pins_less(approved: Contract, contracts: Collection[Contract]) -> list[str]:
    """A note, if `approve` would pin more than the contract does."""
    if approved.offer is None:
        more = "capabilities, instructions, and tools that only capable clients are shown"
        return [] if approved.short else [f"The contract pins only lists. `approve` would also pin {more}."]
    served = common_offer(contracts)
    served = served and worth_pinning(served, contracts, approved.offer)
    gains = (
        {feature for era, own in served.features.items() for feature in own - approved.offer.features[era]}
        if served
        else ()
    )
    names = ", ".join(sorted(".".join(feature) for feature in gains))
    return [f"`approve` would also pin these capabilities: {names}."] if names else []


Snapshots = Mapping[tuple[str, Era], Contract]

DRIFT_LEVELS: Final[frozenset[Level]] = frozenset(LEVELS) - {"warning"}
"""A live server must equal its contract, so even a compatible change fails."""
ERAS_DISAGREE: Final = Rule(
    "eras-disagree",
    "error",
    "A server offers different things in the two protocol eras",
    group="agreement",
    why="Users do not choose the era; their host does. A tool that differs between the eras works for some "
    "of them and fails for the others, and one contract cannot describe both.",
    fix="Register tools, prompts and resources in one place that both eras use.",
)
SERVERS_DISAGREE: Final = Rule(
    "servers-disagree",
    "error",
    "Two servers that share a contract offer different things",
    group="agreement",
    why="The servers in lockstep.yml are meant to stand in for each other. Whoever switches from one to the "
    "other meets every difference as a change that nobody approved.",
    fix="Make the same change in each server. Mind optional arguments: pydantic's `X | None = None` accepts "
    "null, as zod's `.nullish()` does and its `.optional()` does not. To let one server lead, name the "
    "tool's servers under `tools` in lockstep.yml.",
)
TOOL_OUT_OF_SCOPE: Final = Rule(
    "tool-out-of-scope",
    "error",
    "A server offers a tool, prompt or resource that lockstep.yml gives only to other servers",
    group="agreement",
    why="Its cases are not run on this server, so it would ship untested.",
    fix="Add the server to its entry under `tools`, `prompts` or `resources` in lockstep.yml, or remove the "
    "entry if every server has caught up.",
)


def lint_servers(snapshots: Snapshots) -> list[Finding]:
    lint_once = _cached(lint)
    return [
        replace(finding, server=server)
        for (server, era), snapshot in snapshots.items()
        for finding in in_era(lint_once(snapshot), era)
    ]


def check_contract(snapshots: Snapshots, approved: Contract, config: Config) -> list[Finding]:
    """Drift from the contract, and any disagreement that the drift does not already explain."""
    changes = _cached(diff)
    drift = []
    for (server, era), snapshot in snapshots.items():
        expected, served = (_offered(side, config, server) for side in as_pinned(snapshot, approved))
        found = changes(expected, with_pinned_dates(comparable(served, era, expected), expected))
        drift += [replace(change, server=server, era=era) for change in found]
    drifted = {_subject(finding) for finding in drift}
    if not (drift or approved.short):  # Whatever equals one contract agrees.
        return list(_out_of_scope(snapshots, config))
    return drift + [clash for clash in disagreements(snapshots, config) if _subject(clash) not in drifted]


def disagreements(snapshots: Snapshots, config: Config) -> list[Finding]:
    snapshots = {key: snapshot.with_hidden_tools() for key, snapshot in snapshots.items()}
    in_eras = list(_between_eras(snapshots))
    explained = {_subject(finding) for finding in in_eras}
    in_servers = (
        finding for finding in _between_servers(snapshots, config) if _subject(finding) not in explained
    )
    return [*_out_of_scope(snapshots, config), *in_eras, *in_servers]


def merged(snapshots: Snapshots, config: Config) -> Contract:
    """The one contract of servers that agree: the first's, and what is scoped to the others."""
    first, *others = (
        _whole(snapshots, server) for server in dict.fromkeys(server for server, _ in snapshots)
    )
    for other in others:
        first = first.plus(other.only(lambda subject, key: key in config.scoped(subject)))
    return replace(first, offer=common_offer(snapshots.values()))


def advice(
    findings: Iterable[Finding], options: Sequence[str] = (), servers: Sequence[str] = ()
) -> tuple[str, ...]:
    """What to do about any drift. The options name a contract or a server that lockstep.yml does not."""
    drift = [finding for finding in findings if finding.level in ("breaking", "review", "compatible")]
    if not drift:
        return ()
    command = approve_command(options, with_reason=any(finding.level == "breaking" for finding in drift))
    drifted = {finding.server for finding in drift}
    if None not in drifted and (steady := [name for name in servers if name not in drifted]):
        return (
            f"Not every server has changed. If the change is meant, make it in {', '.join(steady)} too "
            f"(unless lockstep.yml scopes it), then run: {command}",
        )
    return (f"What is served differs from the contract. If that is meant, run: {command}",)


def _cached(judge: Callable[..., list[Finding]]) -> Callable[..., list[Finding]]:
    """Cache a judge's findings, since servers and eras mostly list the same thing."""
    verdicts: dict[tuple[str, ...], list[Finding]] = {}

    def remembering(*contracts: Contract) -> list[Finding]:
        key = tuple(map(_cache_key, contracts))
        if key not in verdicts:
            verdicts[key] = judge(*contracts)
        return verdicts[key]

    return remembering


def _cache_key(contract: Contract) -> str:
    # As text, because Python takes `true` and `1` for equal.
    return json.dumps(contract.lists(), sort_keys=True) + repr((contract.offer, contract.pinned))


def _whole(snapshots: Snapshots, server: str) -> Contract:
    """A server's contract in the modern spelling, with what only the legacy era can say."""
    legacy, modern = snapshots.get((server, "legacy")), snapshots.get((server, "modern"))
    return comparable(modern, "modern", legacy or modern) if modern else snapshots[server, "legacy"]


def _between_eras(snapshots: Snapshots) -> Iterator[Finding]:
    for (server, era), legacy in snapshots.items():
        if era == "legacy" and (modern := snapshots.get((server, "modern"))):
            for change in diff(comparable(legacy, "legacy", modern), comparable(modern, "modern", legacy)):
                yield disagreement(ERAS_DISAGREE, replace(change, server=server), "legacy", "modern")


def _between_servers(snapshots: Snapshots, config: Config) -> Iterator[Finding]:
    """Each entry is compared with that of the first server that is meant to offer it."""
    eras: dict[str, Era] = {
        name: "modern" if (name, "modern") in snapshots else era for name, era in snapshots
    }
    names = list(eras)
    for first, second in itertools.combinations(names, 2):
        old, new = (_offered(snapshots[name, eras[name]], config, first, second) for name in (first, second))
        for change in diff(comparable(old, eras[first], new), comparable(new, eras[second], old)):
            about = [(subject, key) for subject, key in zip(SCOPE_KEYS, _subject(change), strict=True) if key]
            if first == next(name for name in names if all(_offers(config, name, *entry) for entry in about)):
                yield disagreement(SERVERS_DISAGREE, replace(change, server=second), first, second)


def _subject(finding: Finding) -> tuple[str | None, ...]:
    return finding.tool, finding.prompt, finding.resource


def _offers(config: Config, server: str, subject: str, key: str) -> bool:
    # A server given on the command line is none of those that a scope could name.
    return server not in config.servers or config.offers(server, key, subject)


def _offered(contract: Contract, config: Config, *servers: str) -> Contract:
    """The contract without what one of these servers is not meant to offer."""
    return contract.only(lambda *entry: all(_offers(config, server, *entry) for server in servers))


def _out_of_scope(snapshots: Snapshots, config: Config) -> Iterator[Finding]:
    for (server, era), snapshot in snapshots.items():
        for subject, key in snapshot.subjects():
            if not _offers(config, server, subject, key):
                owners = ", ".join(config.offered_by(key, subject))
                message = f"{config.file} gives this {subject} only to {owners}"
                yield TOOL_OUT_OF_SCOPE.finding(
                    message, server=server, era=era, file=config.file, **{subject: key}
                )


def disagreement(rule: Rule, change: Finding, old: str, new: str) -> Finding:
    """A change between two things that should be equal, as a finding of the rule that they must be."""
    message = f"going from {old} to {new}: {change.message}"
    return replace(change, rule=rule.id, level=rule.level, message=message)


def offered_contract(servers: Selection, tools: Sequence[str]) -> tuple[Contract | None, tuple[Finding, ...]]:
    """What the servers offer, as a contract or a pin of `tools`. There is none if a list cannot be read."""
    selection, *others = servers.parts(attrgetter("contract"))
    if others:
        names = ", ".join(server.name for part in (selection, *others) for server in part.servers)
        raise InputError(f"these servers do not share a contract, so choose one with --server: {names}")
    check_policy(selection.config)
    surveys = selection.surveys()
    gaps = tuple(gap for survey in surveys for gap in survey.gaps)
    for gap in gaps:
        if gap.rule in (REQUEST_UNANSWERED.id, SERVER_EXITED.id):
            message = f"{gap.server}, {gap.era} era: {gap.message}\n{gap.evidence or ''}"
            raise ServerError(message.strip(), server=gap.server)
    if gaps:
        return None, gaps
    contracts = whole_offers(surveys, selection.config)
    if tools:
        refuse_unlisted(tools, contracts.values(), "on the server")
        contracts = {key: narrowed(contract, tools) for key, contract in contracts.items()}
    findings, _ = apply_policy(disagreements(contracts, selection.config), selection.config)
    contract = merged(contracts, selection.config)
    return pin_of(contract, tools) if tools else contract, findings
