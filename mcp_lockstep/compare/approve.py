"""Accepting what has changed, in the contract and in behaviour, and recording why."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path

from mcp_lockstep.checks.contract.approvals import (
    Reasons,
    code_edits,
    names_of,
    new_approval,
    place_of,
    record_of,
    with_breaks,
    write_approval,
)
from mcp_lockstep.checks.contract.base_branch import BREAK_APPROVED
from mcp_lockstep.checks.contract.base_commit import NoBase, find_base
from mcp_lockstep.checks.contract.proposals import Proposal, proposals_for, proposals_since
from mcp_lockstep.compare.behaviour_approvals import (
    LastRun,
    ShownDifference,
    accepting_command,
    check_kind,
    follows_from,
    from_token,
    is_approvable,
    kind_for,
    last_runs,
    scope_of,
    write_approvals,
)
from mcp_lockstep.compare.run import repeated, report_of
from mcp_lockstep.config import Config
from mcp_lockstep.contract.model import dumps
from mcp_lockstep.documents import display
from mcp_lockstep.driver.selection import Selection, ServerOptions
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import FAIL_ON_LEVELS, LEVELS, ChangeKind, Finding, Report
from mcp_lockstep.reports import print_progress
from mcp_lockstep.reports.policy import check_policy, config_or_defaults
from mcp_lockstep.secrets import register_config


@dataclass(frozen=True)
class ApproveRequest:
    """The flags of `approve` beside those that choose servers, each under its own name."""

    kind: ChangeKind | None = None
    reason: str | None = None
    reason_for: Sequence[tuple[str, str]] = ()
    finding: Sequence[str] = ()
    base: str | None = None
    contract: Path | None = None
    tool: Sequence[str] = ()

    def __post_init__(self) -> None:
        if os.environ.get("CI"):
            raise InputError(
                "approve does not run where CI is set: a person approves, and commits the result"
            )
        if blank := next((name for name, text in self.reason_for if not text.strip()), None):
            raise InputError(f"--reason-for {blank} must say why, in words")
        if (self.kind or self.finding) and not (self.reason or self.reason_for):
            raise InputError(f'{"--as" if self.kind else "--finding"} needs --reason "what changed, and why"')

    def select(self, options: ServerOptions) -> Selection:
        if self.base is None and not self.finding:
            selection = options.select()
            check_policy(selection.config)
            return selection
        chosen = (options.command, options.server, options.env, options.era, options.url, options.header)
        if self.tool or options.transport or any(chosen):
            raise InputError(
                f"approve {'--finding' if self.finding else '--base'} takes no options for a server"
            )
        config = config_or_defaults(options.config)
        register_config(config)
        return Selection(config, tuple(config.servers.values()), None, from_config=True, options=options)


@dataclass(frozen=True)
class Behaviour:
    """The differences of behaviour that `approve` is to accept."""

    differences: Sequence[ShownDifference] = ()
    left: Sequence[Finding] = ()
    """The findings that still fail afterwards."""
    notes: Sequence[str] = ()


def approve(request: ApproveRequest, selection: Selection) -> tuple[Report, list[Finding]]:
    """The report, and the changes that have now been accepted."""
    reasons = Reasons({name: text.strip() for name, text in request.reason_for}, request.reason, request.kind)
    config, runs = selection.config, _last_runs(request, selection)
    current = [run for run in runs if run.is_current(config)]
    proposals = _proposals(request, selection, current)
    if obstacles := tuple(
        replace(f, identity=proposal.identity) for proposal in proposals for f in proposal.obstacles
    ):
        note = "Nothing was written: the servers must list all that they offer, and agree on it."
        report = Report("approve", obstacles, frozenset(LEVELS), (note,), {"written": []})
        return report, []
    if request.finding:
        behaviour = Behaviour([shown for token in request.finding for shown in from_token(token, config)])
    elif current:
        behaviour = Behaviour([shown for run in current for shown in run.unapproved(config)])
    else:
        behaviour = _compared_again(request, selection, runs, proposals)
    return _approve(proposals, behaviour, reasons, config)


def _comparable_servers(request: ApproveRequest, selection: Selection) -> list[str]:
    """The names of the servers that `compare --base` can run."""
    is_declared = selection.from_config and not (selection.entries or request.contract or request.tool)
    return [server.name for server in selection.servers if is_declared and not server.url]


def _last_runs(request: ApproveRequest, selection: Selection) -> list[LastRun]:
    config = selection.config
    runs = last_runs(config, _comparable_servers(request, selection))
    if runs and request.base is not None:
        with suppress(NoBase):
            return runs if runs[0].base.commit == find_base(config.root, request.base).commit else []
    return runs


def _proposals(request: ApproveRequest, selection: Selection, current: Sequence[LastRun]) -> list[Proposal]:
    """No server is started for a contract that still held in the run whose findings are being accepted."""
    config = selection.config
    if request.base is not None:
        return proposals_since(config, request.base, request.contract)
    parts = [] if request.finding else selection.parts(attrgetter("contract"))
    if parts[1:] and (request.tool or request.contract):
        raise InputError("these servers do not share a contract, so choose one with --server")
    held = {run.server for run in current if run.contract_holds(config) and run.unapproved(config)}
    unknown = (part for part in parts if not any(server.name in held for server in part.servers))
    return [proposal for part in unknown for proposal in proposals_for(part, request.contract, request.tool)]


def _has_the_same_base(run: LastRun, config: Config) -> bool:
    """On the default branch, a commit moves the base, and what the run found is then in the past."""
    with suppress(InputError, NoBase):
        return find_base(config.root, run.base.ref).commit == run.base.commit
    return False


def _compared_again(
    request: ApproveRequest, selection: Selection, runs: Sequence[LastRun], proposals: Sequence[Proposal]
) -> Behaviour:
    """Run `compare` anew. If a run on earlier code failed, accept only the places that failed then."""
    config, servers = selection.config, _comparable_servers(request, selection)
    outdated = [run for run in runs if run.unapproved(config) and _has_the_same_base(run, config)]
    # A bare `--reason` may be meant for the contract alone.
    is_about_contract = request.base is not None or any(proposal.changes for proposal in proposals)
    if not (
        servers
        and (request.reason or request.reason_for)
        and (request.kind or outdated or not is_about_contract)
    ):
        return Behaviour()
    ref = outdated[0].base.ref if outdated else request.base or "auto"
    try:
        if not code_edits(find_base(config.root, ref), config):
            return Behaviour()
    except NoBase:
        return Behaviour()
    # The servers are those that `approve` was given, unless the last run's options say otherwise.
    again, options = repeated(outdated[0].options if outdated else {}, ref, selection.options)
    print_progress(f"approve: no comparison of this code was found, so running `compare --base {ref}`")
    report = report_of(again, replace(options, server=servers).select())
    found = [
        shown
        for run in last_runs(config, servers)
        if run.is_current(config)
        for shown in run.unapproved(config)
    ]
    seen = {scope_of(finding) for run in outdated for finding in run.findings}
    accepted = [shown for shown in found if not seen or scope_of(shown.finding) in seen]
    scopes = {scope_of(shown.finding) for shown in accepted}
    left = [
        finding for finding in report.findings if report.fails(finding) and scope_of(finding) not in scopes
    ]
    note = "The code has changed since the last comparison, which did not show all of this."
    return Behaviour(accepted, left, [note] if seen and left else [])


def _approve(
    proposals: Sequence[Proposal], behaviour: Behaviour, reasons: Reasons, config: Config
) -> tuple[Report, list[Finding]]:
    changes = tuple(
        replace(change, identity=proposal.identity) for proposal in proposals for change in proposal.changes
    )
    notes = [*(note for proposal in proposals for note in proposal.notes), *behaviour.notes]
    breaks = [change for change in changes if change.level == "breaking"]
    beyond_breaks = [
        shown
        for shown in behaviour.differences
        if not any(follows_from(record_of(change), shown.finding) for change in breaks)
    ]
    differences = [shown.finding for shown in beyond_breaks]
    reasons.check_names([*breaks, *differences])
    check_kind(beyond_breaks, reasons)
    if unexplained := [change for change in breaks if not reasons.of(change)]:
        names = ", ".join(dict.fromkeys(names_of(change)[-1] for change in unexplained))
        notes.append(
            'Nothing was written: a break needs a reason. Add --reason "why clients must adapt", '
            f"or --reason-for NAME TEXT for each of: {names}."
        )
        return Report("approve", changes, notes=tuple(notes), data={"written": []}), []
    # The reasons go first, so that a crash cannot leave a break without one.
    paths = _write_breaks(proposals, reasons) + write_approvals(beyond_breaks, reasons, config)
    paths = paths or _write_release_note(proposals, reasons)
    if breaks and reasons.kind not in (None, "break"):
        notes.append(f"A break of the contract is always recorded as a break, and not as a {reasons.kind}.")
    if reasons.others and not paths:
        notes.append("No change lacks a reason, so this one was not recorded.")
    for proposal in proposals:
        if proposal.path:
            write_atomically(proposal.path, dumps(proposal.contract))
            paths.append(proposal.path)
    written = list(map(display, paths))
    if written:
        notes.append(f"Wrote {' and '.join(written)}; commit the result.")
    judged = [
        replace(finding, approved=reasons.kind or kind_for([finding])) if reasons.of(finding) else finding
        for finding in differences
    ]
    accepted = [*changes, *(finding for finding in judged if finding.approved)] if written else []
    left = [*behaviour.left, *(f for f in judged if not f.approved and f.level in FAIL_ON_LEVELS["review"])]
    if not left:
        notes += [] if written else ["Nothing to approve."]
        return Report(
            "approve", (*changes, *judged), frozenset(), tuple(notes), {"written": written}
        ), accepted
    if waiting := list(filter(is_approvable, left)):
        notes.append(
            f"These changes of behaviour are not accepted. If meant, run: {accepting_command(waiting)}"
        )
    return Report(
        "approve", tuple(left), FAIL_ON_LEVELS["review"], tuple(notes), {"written": written}
    ), accepted


def _write_breaks(proposals: Sequence[Proposal], reasons: Reasons) -> list[Path]:
    written = []
    for proposal in proposals:
        breaks = (change for change in proposal.changes if change.level == "breaking")
        for (reason, kind), explained in replace(reasons, kind="break").group(breaks).items():
            approval = new_approval(reason, kind, proposal.config, proposal.identity)
            written.append(
                write_approval(with_breaks(approval, explained, proposal.contract), proposal.config)
            )
    return written


def _write_release_note(proposals: Sequence[Proposal], reasons: Reasons) -> list[Path]:
    """Record a reason that no break needed, as the release note of the contract's other changes."""
    written = []
    for proposal in proposals:
        noted = {place_of(record) for approval in proposal.approvals for record in approval.changes}
        changes = [
            record_of(change)
            for change in proposal.changes
            if change.rule != BREAK_APPROVED.id and place_of(record_of(change)) not in noted
        ]
        if changes and reasons.others:
            approval = new_approval(reasons.others, reasons.kind or "fix", proposal.config, proposal.identity)
            written.append(write_approval(replace(approval, changes=changes), proposal.config))
    return written
