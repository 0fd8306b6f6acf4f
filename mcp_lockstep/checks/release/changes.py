"""The changes since a release that reach the server's users, each with the bump that it needs."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Final

from mcp_lockstep.checks.contract.approvals import place_of, unproven_as_breaking
from mcp_lockstep.checks.contract.base_branch import Comparison, compare_with_base
from mcp_lockstep.checks.release.tags import Release
from mcp_lockstep.checks.release.taken_back import still_in_effect
from mcp_lockstep.config import Config
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.findings import ChangeKind, Finding, Level
from mcp_lockstep.git import Base
from mcp_lockstep.reports.policy import relevelled, stated_reason
from mcp_lockstep.reports.release_notes import Change, ReleaseNotes
from mcp_lockstep.semver import BUMPS, Bump

_BUMPS: Final[dict[ChangeKind, Bump]] = {
    "fix": "patch",
    "feature": "minor",
    "break": "major",
    "internal": "none",
}
# No call is accepted, refused or answered differently after one of these.
_WORDING: Final = ("description-changed", "title-changed", "instructions-changed", "annotation-changed")
# These need an approval because the gate tests less. They take nothing from a client.
_GATE_ONLY: Final = ("cases-dropped", "auth-dropped")
# Findings about lockstep.yml speak of what the gate tests. Users need to know what they can rely on.
_FOR_USERS: Final = {
    "era-dropped": ("is no longer demanded of", "is no longer supported by the server"),
    "transport-dropped": ("is no longer demanded of", "is no longer supported by the server"),
    "server-dropped": ("is no longer checked", "is no longer supported"),
}


def release_notes(config: Config, since: Release | None, only: Path | None = None) -> ReleaseNotes:
    """The changes since a release. `only` names one contract file, in place of those of lockstep.yml."""
    if since is None:
        return ReleaseNotes(_all_new(load_contract(only or config.contract)))
    main, *others = compare_with_base(config, since.base, only)
    if main.published is None:
        return ReleaseNotes(_all_new(main.contract), since.base, since.version, not_compared=main.notes[0])
    changes = list(_of_contract(main, config))
    known = {
        (change.finding.rule, place_of(change.finding.as_json()), change.finding.message)
        for change in changes
    }
    changes += (
        change
        for comparison in others
        for change in _of_contract(comparison, config)
        if (change.finding.rule, place_of(change.finding.as_json()), change.finding.message) not in known
    )
    by_file = {
        comparison.config.contract: comparison
        for comparison in (*reversed(others), main)
        if not comparison.identity
    }
    changes += (change for comparison in by_file.values() for change in _of_behaviour(comparison, since.base))
    return ReleaseNotes(tuple(changes), since.base, since.version)


def _all_new(contract: Contract) -> tuple[Change, ...]:
    return tuple(Change(finding, "minor") for finding in diff(Contract(), contract.with_hidden_tools()))


def _of_contract(comparison: Comparison, config: Config) -> Iterator[Change]:
    """A waiver keeps a break from failing the gate. Clients break all the same, so it is listed."""
    for found in (change for change in comparison.changes if change.rule not in _GATE_ONLY):
        finding = relevelled(unproven_as_breaking(found), config)
        if words := _FOR_USERS.get(finding.rule):
            finding = replace(finding, message=finding.message.replace(*words), path=None)
        bump = _bump(finding)
        approved = comparison.reasons.get(place_of(found.as_json())) if bump == "major" else None
        explained = "breaking" in (found.level, finding.level)
        reason = approved or (stated_reason(found, config) if explained else None)
        for approval in comparison.approvals if bump != "major" else ():
            if (found.rule, place_of(found.as_json())) in (
                (r["rule"], place_of(r)) for r in approval.changes
            ):
                bump, reason = max(bump, _BUMPS[approval.kind], key=BUMPS.index), approval.reason
        yield Change(finding, bump, reason)


def _bump(change: Finding) -> Bump:
    if change.level in ("breaking", "error"):
        return "major"
    return "patch" if change.rule in _WORDING else "minor"


def _of_behaviour(comparison: Comparison, base: Base) -> Iterator[Change]:
    """What `compare --base` found behind the schemas, for the tools that users had and still have."""
    published, contract = comparison.published or Contract(), comparison.contract
    kept = published.with_hidden_tools().by_key().keys() & contract.with_hidden_tools().by_key().keys()
    approvals = [approval for approval in comparison.approvals if approval.behaviour]
    for approval in still_in_effect(approvals, base, comparison.config) if approvals else ():
        for record in approval.behaviour:
            if approval.kind != "internal" and record.get("tool") in (None, *kept):
                where = {key: record[key] for key in ("tool", "prompt", "resource", "path") if key in record}
                level: Level = "breaking" if approval.kind == "break" else "review"
                message = record.get("message", "its behaviour changed")
                finding = Finding(record["rule"], level, message, approved=approval.kind, **where)
                yield Change(finding, _BUMPS[approval.kind], approval.reason)
