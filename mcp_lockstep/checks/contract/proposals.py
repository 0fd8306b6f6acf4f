"""What the contracts would become if the servers were approved as they are now."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from mcp_lockstep import documents
from mcp_lockstep.checks.contract.approvals import Approval, unproven_as_breaking
from mcp_lockstep.checks.contract.base_branch import compare_with_base
from mcp_lockstep.checks.contract.base_commit import NoBase, find_base
from mcp_lockstep.checks.contract.drift import (
    DRIFT_LEVELS,
    check_contract,
    disagreement,
    disagreements,
    merged,
    whole_offers,
    worth_pinning,
)
from mcp_lockstep.checks.contract.offered import survey_identities
from mcp_lockstep.config import Config
from mcp_lockstep.contract.contract_files import contract_from_document, load_contract
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.contract.model import Contract, dumps, key_of, narrowed, pin_of, refuse_unlisted
from mcp_lockstep.documents import display
from mcp_lockstep.driver.leaks import passed_secrets
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.driver.survey import Survey, contracts_of
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.sandbox.policy import for_made_up_calls
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.rules import SPEC, Rule


@dataclass(frozen=True)
class Proposal:
    """What one baseline is to become: the main contract, or an identity's."""

    config: Config
    """The approvals are kept beside `config.contract`."""
    identity: str | None
    contract: Contract
    changes: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    path: Path | None = None
    """The file to write, unless it is to stay as it is."""
    obstacles: tuple[Finding, ...] = ()
    """Why the servers have no one contract to approve."""
    approvals: tuple[Approval, ...] = ()
    """With `--base`, the approvals that the contract already has."""


def proposals_for(selection: Selection, file: Path | None, tools: Sequence[str]) -> list[Proposal]:
    """Proposals for servers that share a contract. `file` replaces its path, and `tools` make it a pin."""
    declared = selection.config.contract
    path = file or declared
    selection = replace(selection, config=replace(selection.config, contract=path))
    main = _proposal(selection, selection.surveys(), path, _existing(path), tools=tools)
    if selection.from_config and path.resolve() == declared.resolve() and not main.contract.pinned:
        return [
            main,
            *_for_identities(replace(selection, config=replace(selection.config, contract=declared)), main),
        ]
    return [main]


def _existing(path: Path) -> Contract | None:
    return load_contract(path) if path.exists() else None


def _for_identities(selection: Selection, main: Proposal) -> Iterator[Proposal]:
    """A proposal for each identity's own file, and obstacles where identities that share a file differ."""
    config = selection.config
    if main.obstacles or not config.identities or selection.transport == "stdio":
        return
    eras = {server.name: selection.eras(server) for server in selection.servers}
    first = {config.contract: main}
    for name, surveys in survey_identities(selection.installed().servers, eras, config).items():
        path = config.identities[name].contract
        own = _proposal(selection, surveys, path, _existing(path), name)
        if own.obstacles or first.setdefault(path, own) is own:
            yield own
        elif obstacles := tuple(_differences(first[path], surveys, config, name)):
            yield replace(own, obstacles=obstacles)


IDENTITIES_DISAGREE: Final = Rule(
    "identities-disagree",
    "error",
    "Two identities that share a contract are offered different things",
    group="review",
    why="One file cannot hold both, and whichever was approved, the other caller's contract would fail.",
    fix="Give one of them a `contract` of its own in lockstep.yml, or mend the server.",
    source=f"{SPEC}/server/tools#capabilities",
)


def _differences(
    first: Proposal, surveys: Sequence[Survey], config: Config, identity: str
) -> Iterator[Finding]:
    drift = check_contract(contracts_of(surveys), first.contract, config)
    changes, _ = apply_policy(drift, config)
    for change in (change for change in changes if change.level in DRIFT_LEVELS):
        yield disagreement(IDENTITIES_DISAGREE, change, first.identity or "the main contract", identity)


def _proposal(
    selection: Selection,
    surveys: Sequence[Survey],
    path: Path,
    old: Contract | None,
    identity: str | None = None,
    tools: Collection[str] = (),
) -> Proposal:
    config = selection.config
    asked = "; ".join(f"{survey.server.name} ({', '.join(survey.snapshots)})" for survey in surveys)
    if gaps := tuple(gap for survey in surveys for gap in survey.gaps):
        return Proposal(config, identity, Contract(), obstacles=gaps)
    # An identity's contract and a short one pin only lists.
    lists_only = identity or (old and old.short and not old.offer)
    snapshots = contracts_of(surveys) if lists_only else whole_offers(surveys, config)
    refuse_unlisted(tools, snapshots.values(), "on the server")
    if pinned := frozenset(tools or (old.pinned if old else ())):
        snapshots = {key: narrowed(snapshot, pinned) for key, snapshot in snapshots.items()}
    obstacles, waived = apply_policy(disagreements(snapshots, config), config)
    if any(finding.level in DRIFT_LEVELS for finding in obstacles):
        return Proposal(config, identity, Contract(), obstacles=obstacles)
    served = _with_unasked_entries(merged(snapshots, config), old, selection)
    served = (
        replace(pin_of(served, pinned), pinned=pinned)
        if pinned
        else _with_unasked_promises(served, old, selection)
    )
    contract = _as_written(_in_old_spelling(served, old), path)
    found = diff(replace(old, document=None), contract) if old else ()
    changes, notes = apply_policy(map(unproven_as_breaking, found), config)
    notes = (f"Asked {asked}{f' as {identity}' if identity else ''}.", *waived, *notes)
    if old and old.short and changes:
        notes += ("The contract was in the short form; approve writes the full one.",)
    unchanged = old is not None and (not changes if old.short else dumps(old) == dumps(contract))
    return Proposal(config, identity, contract, (*obstacles, *changes), notes, None if unchanged else path)


def _with_unasked_entries(served: Contract, old: Contract | None, selection: Selection) -> Contract:
    """What only other servers offer is not gone just because they were left out of this run."""
    if old is None or not selection.from_config:
        return served
    asked = {server.name for server in selection.servers}

    def is_unasked(subject: str, key: str) -> bool:
        return not any(selection.config.offers(server, key, subject) for server in asked)

    return served.plus(old.only(is_unasked))


def _with_unasked_promises(served: Contract, old: Contract | None, selection: Selection) -> Contract:
    """A run on one era keeps the other's capabilities, and one on some servers pins no new ones."""
    if served.offer is None or old is None:
        return served
    config = selection.config
    partial = selection.from_config and len(selection.servers) < len(config.servers_under(config.contract))
    if old.offer is None:
        return replace(served, offer=None) if partial or selection.era else served
    kept = old.offer.features if selection.era else {}
    offered = worth_pinning(served.offer, [served], old.offer).features
    features = {era: own & old.offer.features[era] if partial else own for era, own in offered.items()}
    return replace(served, offer=replace(served.offer, features={**kept, **features}))


def _in_old_spelling(served: Contract, old: Contract | None) -> Contract:
    """SDKs spell one schema in many ways. A reviewer should see only the tools whose meaning changed."""
    if old is None or old.short:
        return served
    changed = {change.tool for change in diff(replace(old, document=None), served)}
    same = {name: tool for name, tool in old.by_key().items() if name not in changed}
    return replace(served, tools=tuple(same.get(key_of("tools", tool), tool) for tool in served.tools))


def _as_written(contract: Contract, path: Path) -> Contract:
    """The contract read back from its text, which gives changes their lines and proves that it loads."""
    text = dumps(contract)
    for kind in passed_secrets(text):
        raise InputError(f"what the servers list holds {kind}, which must not be committed")
    try:
        return contract_from_document(documents.parse(text.encode(), display(path)))
    except InputError as error:
        raise InputError(
            f"what the servers list makes no valid contract, so it was not written: {error}"
        ) from error


def proposals_since(config: Config, ref: str, only: Path | None) -> list[Proposal]:
    try:
        base = find_base(config.root, ref)
    except NoBase as cause:
        raise InputError(f"there is no base to compare the contract with: {cause}") from cause
    return [
        Proposal(
            comparison.config,
            comparison.identity,
            comparison.contract,
            comparison.findings,
            comparison.notes,
            approvals=comparison.approvals,
        )
        for comparison in compare_with_base(config, base, only)
    ]


def contract_holds(selection: Selection) -> bool:
    """Whether servers that share a contract offer exactly that contract, in the sandbox of a comparison."""
    contained = replace(selection, servers=tuple(map(for_made_up_calls, selection.servers)))
    try:
        proposals = proposals_for(contained, None, ())
    except LockstepError:
        return False
    return not any(proposal.path or proposal.changes or proposal.obstacles for proposal in proposals)
