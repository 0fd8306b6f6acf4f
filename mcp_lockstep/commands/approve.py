"""`mcp-lockstep approve`: accept what has changed, in the contract and in behaviour, and record why."""

import argparse
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Final, get_args

from mcp_lockstep import documents
from mcp_lockstep.checks.calling.leaks import passed_secrets
from mcp_lockstep.checks.calling.survey import Survey, contracts_of
from mcp_lockstep.checks.contract import drift as contract_checks
from mcp_lockstep.checks.contract.approvals import (
    Approval,
    Reasons,
    names_of,
    new_approval,
    place_of,
    record_of,
    unproven_as_breaking,
    usual_kind,
    with_breaks,
    write_approval,
)
from mcp_lockstep.checks.contract.base_branch import BREAK_APPROVED, compare_with_base
from mcp_lockstep.checks.contract.base_commit import NoBase, find_base
from mcp_lockstep.checks.contract.behaviour_approvals import (
    ShownDifference,
    accepting_command,
    check_kind,
    from_token,
    is_approvable,
    scope_of,
    write_approvals,
)
from mcp_lockstep.checks.contract.code_edits import code_edits
from mcp_lockstep.checks.contract.identities import survey_identities
from mcp_lockstep.checks.contract.last_run import LastRun, last_runs
from mcp_lockstep.checks.contract.whole_offer import whole_offers, worth_pinning
from mcp_lockstep.commands.diff import FAILING
from mcp_lockstep.commands.options import Selection, add_server_options, add_tool_option, select_servers
from mcp_lockstep.config import Config
from mcp_lockstep.contract.contract_files import contract_from_document, load_contract
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.contract.model import Contract, dumps, key_of
from mcp_lockstep.contract.pins import narrowed, pin_of, refuse_unlisted
from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import LEVELS, ChangeKind, Finding, Report
from mcp_lockstep.reports import add_format_option, emit, print_progress
from mcp_lockstep.reports.policy import apply_policy, check_policy, config_or_defaults
from mcp_lockstep.rules import SPEC, Rule


@dataclass(frozen=True)
class Proposal:
    """What one baseline is to become: the main contract, or an identity's."""

    config: Config
    """Its `contract` is the one beside which the approvals are kept."""
    identity: str | None
    contract: Contract
    changes: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    path: Path | None = None
    """The file to write, unless it is to stay as it is."""
    obstacles: tuple[Finding, ...] = ()
    """Why the servers have no one contract to approve."""
    approvals: tuple[Approval, ...] = ()
    """With `--base`, those that it already has."""


@dataclass(frozen=True)
class Behaviour:
    """The differences of behaviour that `approve` is to accept."""

    differences: Sequence[ShownDifference] = ()
    left: Sequence[Finding] = ()
    """The findings that still fail afterwards."""
    notes: Sequence[str] = ()


def add_kind_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--as",
        dest="kind",
        choices=get_args(ChangeKind),
        help="what the change is, for the release notes and the version (default: break for a breaking "
        "finding, else fix)",
    )


def configure(parser: argparse.ArgumentParser) -> None:
    add_kind_option(parser)
    parser.add_argument(
        "--reason",
        type=_words,
        metavar="TEXT",
        help="the release note; a break and a change of behaviour need one",
    )
    parser.add_argument(
        "--finding",
        action="append",
        default=[],
        metavar="TOKEN",
        help="start no server: accept this finding, as `compare` printed it in CI; repeatable",
    )
    parser.add_argument(
        "--reason-for",
        action="append",
        default=[],
        nargs=2,
        metavar=("NAME", "TEXT"),
        help="the reason for the changes of one tool, prompt or resource, or of one TOOL.ARGUMENT",
    )
    parser.add_argument(
        "--base",
        metavar="GITREF",
        help="leave the contract as it is, and record the reason for what has changed since GITREF",
    )
    parser.add_argument(
        "--contract", type=Path, metavar="FILE", help="this file, not the one in lockstep.yml"
    )
    add_tool_option(parser, "pin")
    add_server_options(parser)
    add_format_option(parser)


def run(args: argparse.Namespace) -> int:
    if os.environ.get("CI"):
        raise InputError("approve does not run where CI is set: a person approves, and commits the result")
    if blank := next((name for name, text in args.reason_for if not text.strip()), None):
        raise InputError(f"--reason-for {blank} must say why, in words")
    reasons = Reasons({name: text.strip() for name, text in args.reason_for}, args.reason, args.kind)
    if (args.kind or args.finding) and not (args.reason or args.reason_for):
        raise InputError(f'{"--as" if args.kind else "--finding"} needs --reason "what changed, and why"')
    if args.base is None and not args.finding:
        selection = select_servers(args)
        config = selection.config
        check_policy(config)
        parts = selection.parts(attrgetter("contract"))
        if parts[1:] and (args.tool or args.contract):
            raise InputError("these servers do not share a contract, so choose one with --server")
        proposals = [each for part in parts for each in _for_servers(part, args.contract, args.tool)]
        servers = selection.servers if selection.from_config and not selection.entries else ()
    elif any(
        (args.tool, args.command, args.server, args.env, args.era, args.url, args.header, args.transport)
    ):
        option = "--finding" if args.finding else "--base"
        raise InputError(f"approve {option} takes no options for a server")
    else:
        config = config_or_defaults(args.config)
        proposals = [] if args.base is None else _from_base(config, args.base, args.contract)
        servers = tuple(config.servers.values())
    if obstacles := tuple(replace(f, identity=each.identity) for each in proposals for f in each.obstacles):
        note = "Nothing was written: the servers must list all that they offer, and agree on it."
        report = Report("approve", obstacles, frozenset(LEVELS), (note,), {"written": []})
    else:
        names = [server.name for server in servers if not server.url]
        report = _approve(proposals, _behaviour(args, config, names, proposals), reasons, config)
    return emit(report, args.format, args.junit)


def _behaviour(
    args: argparse.Namespace, config: Config, servers: Sequence[str], proposals: Sequence[Proposal]
) -> Behaviour:
    """What the last comparison found. If the code has changed since, the servers are compared again."""
    if args.finding:
        return Behaviour([shown for token in args.finding for shown in from_token(token, config)])
    if args.contract or args.tool or not servers:
        return Behaviour()
    runs = last_runs(config, servers)
    if args.base is not None and runs and runs[0].base.commit != find_base(config.root, args.base).commit:
        runs = []
    if current := [run for run in runs if run.is_current(config)]:
        return Behaviour([shown for run in current for shown in run.unapproved(config)])
    outdated = [run for run in runs if run.unapproved(config) and _has_the_same_base(run, config)]
    # A bare `--reason` may be meant for the contract alone.
    of_the_contract = args.base is not None or any(proposal.changes for proposal in proposals)
    if (args.reason or args.reason_for) and (args.kind or outdated or not of_the_contract):
        return _compared_again(args, config, servers, outdated)
    return Behaviour()


def _has_the_same_base(run: LastRun, config: Config) -> bool:
    """On the default branch, a commit moves the base, and what the run found is then in the past."""
    with suppress(InputError, NoBase):
        return find_base(config.root, run.base.ref).commit == run.base.commit
    return False


def _compared_again(
    args: argparse.Namespace, config: Config, servers: Sequence[str], outdated: Sequence[LastRun]
) -> Behaviour:
    """The reason is for what the outdated runs showed, so a difference in another place is not accepted."""
    from mcp_lockstep.commands import compare

    ref = outdated[0].base.ref if outdated else args.base or "auto"
    try:
        if not code_edits(find_base(config.root, ref), config):
            return Behaviour()
    except NoBase:
        return Behaviour()
    parser = argparse.ArgumentParser()
    compare.configure(parser)
    # The servers are those that `approve` was given, unless the last run's options say otherwise.
    given = {key: value for key, value in vars(args).items() if key not in ("reason", "kind")}
    words = [f"--base={ref}", *(outdated[0].options if outdated else ())]
    options = parser.parse_args(words, argparse.Namespace(**given))
    options.server = list(servers)
    print_progress(f"approve: no comparison of this code was found, so running `compare --base {ref}`")
    report = compare.report_of(options, select_servers(options))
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


def _for_servers(selection: Selection, file: Path | None, tools: Sequence[str]) -> list[Proposal]:
    """For servers that share a contract. `file` replaces that, and `tools` make it a pin."""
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
    """One for each further file, and obstacles where identities that share a file differ."""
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
    drift = contract_checks.check_contract(contracts_of(surveys), first.contract, config)
    changes, _ = apply_policy(drift, config)
    for change in (each for each in changes if each.level in contract_checks.FAILING):
        message = f"going from {first.identity or 'the main contract'} to {identity}: {change.message}"
        yield replace(change, rule=IDENTITIES_DISAGREE.id, level=IDENTITIES_DISAGREE.level, message=message)


def _proposal(
    selection: Selection,
    surveys: Sequence[Survey],
    path: Path,
    old: Contract | None,
    identity: str | None = None,
    tools: Collection[str] = (),
) -> Proposal:
    config = selection.config
    asked = "; ".join(f"{each.server.name} ({', '.join(each.snapshots)})" for each in surveys)
    if gaps := tuple(gap for each in surveys for gap in each.gaps):
        return Proposal(config, identity, Contract(), obstacles=gaps)
    # An identity's contract and a short one pin only lists.
    lists_only = identity or (old and old.short and not old.offer)
    snapshots = contracts_of(surveys) if lists_only else whole_offers(surveys, config)
    refuse_unlisted(tools, snapshots.values(), "on the server")
    if pinned := frozenset(tools or (old.pinned if old else ())):
        snapshots = {key: narrowed(each, pinned) for key, each in snapshots.items()}
    obstacles, waived = apply_policy(contract_checks.disagreements(snapshots, config), config)
    if any(finding.level in contract_checks.FAILING for finding in obstacles):
        return Proposal(config, identity, Contract(), obstacles=obstacles)
    served = _with_unasked_entries(contract_checks.merged(snapshots, config), old, selection)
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
    """Read back from the text, which gives changes their lines and proves that the file will load."""
    text = dumps(contract)
    for kind in passed_secrets(text):
        raise InputError(f"what the servers list holds {kind}, which must not be committed")
    try:
        return contract_from_document(documents.parse(text.encode(), display(path)))
    except InputError as error:
        raise InputError(
            f"what the servers list makes no valid contract, so it was not written: {error}"
        ) from error


def _from_base(config: Config, ref: str, only: Path | None) -> list[Proposal]:
    try:
        base = find_base(config.root, ref)
    except NoBase as cause:
        raise InputError(f"there is no base to compare the contract with: {cause}") from cause
    return [
        Proposal(
            each.config, each.identity, each.contract, each.findings, each.notes, approvals=each.approvals
        )
        for each in compare_with_base(config, base, only)
    ]


def _approve(proposals: Sequence[Proposal], behaviour: Behaviour, reasons: Reasons, config: Config) -> Report:
    changes = tuple(replace(change, identity=each.identity) for each in proposals for change in each.changes)
    notes = [*(note for each in proposals for note in each.notes), *behaviour.notes]
    breaks = [change for change in changes if change.level == "breaking"]
    differences = [shown.finding for shown in behaviour.differences]
    reasons.check_names([*breaks, *differences])
    check_kind(behaviour.differences, reasons)
    if unexplained := [change for change in breaks if not reasons.of(change)]:
        names = ", ".join(dict.fromkeys(names_of(change)[-1] for change in unexplained))
        notes.append(
            'Nothing was written: a break needs a reason. Add --reason "why clients must adapt", '
            f"or --reason-for NAME TEXT for each of: {names}."
        )
        return Report("approve", changes, notes=tuple(notes), data={"written": []})
    # The reasons go first, so that a crash cannot leave a break without one.
    paths = _write_breaks(proposals, reasons) + write_approvals(behaviour.differences, reasons, config)
    paths = paths or _write_release_note(proposals, reasons)
    if breaks and reasons.kind not in (None, "break"):
        notes.append(f"A break of the contract is always recorded as a break, and not as a {reasons.kind}.")
    if reasons.others and not paths:
        notes.append("No change lacks a reason, so this one was not recorded.")
    for each in proposals:
        if each.path:
            write_atomically(each.path, dumps(each.contract))
            paths.append(each.path)
    written = list(map(display, paths))
    if written:
        notes.append(f"Wrote {' and '.join(written)}; commit the result.")
    judged = [
        replace(finding, approved=reasons.kind or usual_kind([finding])) if reasons.of(finding) else finding
        for finding in differences
    ]
    left = [*behaviour.left, *(f for f in judged if not f.approved and f.level in FAILING["review"])]
    if not left:
        notes += [] if written else ["Nothing to approve."]
        return Report("approve", (*changes, *judged), frozenset(), tuple(notes), {"written": written})
    if waiting := list(filter(is_approvable, left)):
        notes.append(
            f"These changes of behaviour are not accepted. If meant, run: {accepting_command(waiting)}"
        )
    return Report("approve", tuple(left), FAILING["review"], tuple(notes), {"written": written})


def _write_breaks(proposals: Sequence[Proposal], reasons: Reasons) -> list[Path]:
    written = []
    for each in proposals:
        breaks = (change for change in each.changes if change.level == "breaking")
        for (reason, kind), explained in replace(reasons, kind="break").share_out(breaks).items():
            approval = new_approval(reason, kind, each.config, each.identity)
            written.append(write_approval(with_breaks(approval, explained, each.contract), each.config))
    return written


def _write_release_note(proposals: Sequence[Proposal], reasons: Reasons) -> list[Path]:
    """For a reason that nothing needed: it goes with the contract's other changes."""
    written = []
    for each in proposals:
        noted = {place_of(record) for approval in each.approvals for record in approval.changes}
        changes = [
            record_of(change)
            for change in each.changes
            if change.rule != BREAK_APPROVED.id and place_of(record_of(change)) not in noted
        ]
        if changes and reasons.others:
            approval = new_approval(reasons.others, reasons.kind or "fix", each.config, each.identity)
            written.append(write_approval(replace(approval, changes=changes), each.config))
    return written


def _words(text: str) -> str:
    if not text.strip():
        raise argparse.ArgumentTypeError("must say why, in words")
    return text.strip()
