"""The contracts and lockstep.yml against the base commit's, so that editing a file cannot hide a break."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final, TypeVar

from mcp_lockstep.checks.contract.approvals import (
    Approval,
    approvals_since,
    approve_command,
    place_of,
    unproven_as_breaking,
)
from mcp_lockstep.checks.contract.base_commit import NoBase, find_base
from mcp_lockstep.config import Config, Identity, config_from_document
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import contract_from_document, contract_from_lists, load_contract
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.contract.model import Contract, refuse_unlisted
from mcp_lockstep.contract.tokens import cost_change_report
from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.git import Base
from mcp_lockstep.reports.policy import apply_policy, relevelled
from mcp_lockstep.rules import Rule

_Named = TypeVar("_Named", Server, Identity)
_APPROVE: Final = "If it is meant, record why with `mcp-lockstep approve --base auto --reason`."


def weakenings(old: Config, new: Config, published: Contract, contract: Contract) -> list[Finding]:
    """What `new` demands less than `old`. `published` is the base's contract, and `contract` today's."""
    servers = server_successors(old, new)
    findings = [*_of_servers(old, servers), *_of_scopes(old, new, servers, published, contract)]
    findings += _of_identities(old, new, grown=bool(contract.by_key().keys() - published.by_key().keys()))
    return [replace(finding, file=new.file) for finding in findings]


def server_successors(old: Config, new: Config) -> dict[str, Server]:
    """By its name in `old`, what each server is in `new`. The only server stays itself under any name."""
    if len(old.servers) == len(new.servers) == 1:
        return dict(zip(old.servers, new.servers.values(), strict=True))
    return _successors(old.servers, new.servers, lambda server: (server.command, server.http, server.url))


def _successors(
    old: Mapping[str, _Named], new: Mapping[str, _Named], identity_of: Callable[[_Named], object]
) -> dict[str, _Named]:
    """By its old name, each entry that is still there: under that name, or unchanged under a new one."""
    added = [entry for name, entry in new.items() if name not in old]
    found = {}
    for name, before in old.items():
        if name in new:
            found[name] = new[name]
        elif renamed := next((entry for entry in added if identity_of(entry) == identity_of(before)), None):
            added.remove(renamed)
            found[name] = renamed
    return found


SERVER_DROPPED: Final = Rule(
    "server-dropped",
    "breaking",
    "lockstep.yml no longer names a server that it named at the base",
    group="review",
    why="Its users keep running it, and nothing holds it to the contract any more.",
    fix=f"Put the server back. {_APPROVE}",
)
ERA_DROPPED: Final = Rule(
    "era-dropped",
    "breaking",
    "lockstep.yml no longer demands an era that it demanded at the base",
    group="review",
    why="The server may now stop speaking that era unnoticed, and no client of that era could connect.",
    fix=f"Put the era back under `eras`. {_APPROVE}",
)
TRANSPORT_DROPPED: Final = Rule(
    "transport-dropped",
    "breaking",
    "lockstep.yml no longer checks a server over a transport that it checked at the base",
    group="review",
    why="Clients that connect that way could break unnoticed.",
    fix=f"Put the server's `command` or `http` back. {_APPROVE}",
)
AUTH_DROPPED: Final = Rule(
    "auth-dropped",
    "breaking",
    "lockstep.yml no longer demands that a server on HTTP check tokens, or one of their scopes",
    group="review",
    why="The server may now let in callers whom it refused, unnoticed.",
    fix=f"Put `auth` or the scope back. {_APPROVE}",
)


def _of_servers(old: Config, successors: Mapping[str, Server]) -> Iterator[Finding]:
    """What several servers lose alike is one finding."""
    affected: dict[tuple[Rule, str, str], list[str]] = {}
    for name, before in old.servers.items():
        if name not in successors:
            yield SERVER_DROPPED.finding(f"the server {name} is no longer checked", path=f"servers.{name}")
            continue
        for loss in _losses(before, successors[name]):
            affected.setdefault(loss, []).append(name)
    for (rule, key, what), names in affected.items():
        path = key if len(names) == len(successors) else f"servers.{'+'.join(names)}.{key}"
        yield rule.finding(f"{what} of {_listed(names)}", path=path)


def _losses(old: Server, new: Server) -> Iterator[tuple[Rule, str, str]]:
    for era in (era for era in old.eras if era not in new.eras):
        yield ERA_DROPPED, f"eras.{era}", f"the {era} era is no longer demanded"
    for transport in (transport for transport in old.transports if transport not in new.transports):
        yield TRANSPORT_DROPPED, transport, f"the {transport} transport is no longer demanded"
    if old.auth and "http" in new.transports and not new.auth:
        yield AUTH_DROPPED, "auth", "checking tokens is no longer demanded"
    elif old.auth and new.auth:
        for scope in (scope for scope in old.auth.scopes if scope not in new.auth.scopes):
            yield AUTH_DROPPED, f"auth.scopes.{scope}", f"checking the scope {scope} is no longer demanded"


TOOL_WITHDRAWN: Final = Rule(
    "tool-withdrawn",
    "breaking",
    "lockstep.yml takes a published tool, prompt or resource away from a server that had it at the base",
    group="review",
    why="The contract still lists it, but that server's users can no longer use it.",
    fix=f"Name the server in its entry under `tools`, `prompts` or `resources`. {_APPROVE}",
)


def _of_scopes(
    old: Config, new: Config, successors: Mapping[str, Server], published: Contract, contract: Contract
) -> Iterator[Finding]:
    kept = {*published.subjects()} & {*contract.subjects()}  # A removal has its own finding.
    for subject, key in sorted(kept):
        affected = [
            name
            for name, server in successors.items()
            if old.offers(name, key, subject) and not new.offers(server.name, key, subject)
        ]
        if affected:
            message = f"it is no longer offered by {_listed(affected)}"
            yield TOOL_WITHDRAWN.finding(message, path=f"servers.{'+'.join(affected)}", **{subject: key})


IDENTITY_DROPPED: Final = Rule(
    "identity-dropped",
    "breaking",
    "lockstep.yml no longer calls the servers as an identity did at the base",
    group="review",
    why="Callers whose tokens have that identity's scopes could lose tools unnoticed. An identity that "
    "gains a scope, with no new tool to use it on, no longer stands for them either.",
    fix=f"Keep the identity as it was, and add another for the new scopes. {_APPROVE}",
)


def _of_identities(old: Config, new: Config, *, grown: bool) -> Iterator[Finding]:
    successors = _successors(
        old.identities, new.identities, lambda identity: (set(identity.scopes), identity.claims)
    )
    for name, before in old.identities.items():
        if name not in successors:
            yield IDENTITY_DROPPED.finding(f"no check runs as {name} any more", path=f"identities.{name}")
        elif not grown and (gained := [s for s in successors[name].scopes if s not in before.scopes]):
            message = f"no check runs as {name} without {_listed(gained)} any more"
            yield IDENTITY_DROPPED.finding(message, path=f"identities.{name}.scopes")


def _listed(names: Iterable[str]) -> str:
    return " and ".join(names)


@dataclass(frozen=True)
class ContractSinceBase:
    """One contract since the base. The findings that are still `breaking` have no recorded reason."""

    config: Config
    """The approvals are kept beside `config.contract`."""
    identity: str | None
    contract: Contract
    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    published: Contract | None
    """The base's contract, unless it has none that can be read. The first note then says why."""
    changes: tuple[Finding, ...]
    """The findings before any waiver, level or approval."""
    reasons: Mapping[tuple[str | None, ...], str]
    """By `place_of`, why each approved break was let through."""
    approvals: tuple[Approval, ...]
    """The approvals of this contract since the base."""


@dataclass(frozen=True)
class _ContractPair:
    """A contract, and the file that the same server or identity had at the base."""

    config: Config
    path: Path
    former: Path | None
    server: str | None = None
    identity: str | None = None


def compare_with_base(config: Config, base: Base, only: Path | None = None) -> Iterator[ContractSinceBase]:
    """Compare each contract of lockstep.yml, or only one file. The first also gets lockstep.yml's edits."""
    # The base's own lockstep.yml knows best where a contract was: git sees no move in a rewritten file.
    old_config, config_notes = (None, ()) if only else _config_at(base, config)
    pairs = (
        [_ContractPair(replace(config, contract=only), only, base.former_path(only))]
        if only
        else _contract_pairs(config, old_config, base)
    )
    for pair in pairs:
        contract, is_first = load_contract(pair.path), pair is pairs[0]
        old, note = _contract_at(base, pair.former, pair.path)
        found = diff(old, contract) if old else []
        changes = [replace(change, server=pair.server, identity=pair.identity) for change in found]
        if old_config and is_first:
            changes += weakenings(old_config, config, old or Contract(), contract)
            changes += _dropped_cases(old_config, config, base)
        findings, notes = apply_policy(map(unproven_as_breaking, changes), config)
        since = approvals_since(base, pair.config, (pairs[0] if pair.identity else pair).former)
        approvals = tuple(approval for approval in since if approval.identity == pair.identity)
        reasons = _reasons(approvals, contract, config)
        judged = tuple(_judged(finding, reasons, pair.path) for finding in findings)
        notes = (note, *notes, *(config_notes if is_first else ()))
        yield ContractSinceBase(
            pair.config, pair.identity, contract, judged, notes, old, tuple(changes), reasons, approvals
        )


def _contract_pairs(config: Config, old: Config | None, base: Base) -> list[_ContractPair]:
    """Each contract with its file at the base. Servers and identities that share both files count once."""

    def former(path: Path, owner: Config | Server | Identity | None) -> Path | None:
        declared = owner.contract if owner else None
        return declared if declared and base.holds(declared) else base.former_path(path)

    found = []
    if not config.servers or config.servers_under(config.contract):
        found.append(_ContractPair(config, config.contract, former(config.contract, old)))
    for name, server in config.servers.items():
        own, before = config.for_server(server), old.servers.get(name) if old else None
        if before or own.own_contract:
            found.append(_ContractPair(own, own.contract, former(own.contract, before), name))
    for name, identity in config.identities.items():
        earlier = old.identities.get(name) if old else None
        if identity.contract != config.contract or config.servers_under(config.contract):
            was = former(identity.contract, earlier)
            found.append(_ContractPair(config, identity.contract, was, identity=name))
    first: dict[tuple[Path, Path | None], _ContractPair] = {}
    for pair in found:
        first.setdefault((pair.path, pair.former), pair)
    return list(first.values())


def _config_at(base: Base, config: Config) -> tuple[Config | None, tuple[str, ...]]:
    file = base.former_path(config.root / Path(config.file).name)
    try:
        return config_from_document(base.read(file), file.parent) if file else None, ()
    except InputError as error:
        return None, (f"Not compared, as the base's {config.file} is broken: {error}",)


def _contract_at(base: Base, old_path: Path | None, path: Path) -> tuple[Contract | None, str]:
    if old_path is None:
        return None, f"{display(path)} is new since {base}: nothing to compare."
    try:
        old = contract_from_document(base.read(old_path))
    except InputError as error:  # To fail here would block the very change that fixes the file.
        return None, f"Not compared, as the base's contract is broken: {error}"
    # The base's lines are in no file that an editor or an annotation could show.
    return replace(old, document=None), f"Compared {display(path)} with {base}."


CASES_DROPPED: Final = Rule(
    "cases-dropped",
    "breaking",
    "The base had cases, and now there are none, or a server no longer plays those that it did",
    group="review",
    why="No tool is called with real arguments any more, so any answer could change unnoticed.",
    fix="Put the cases back, or name their new place under `cases` in lockstep.yml. If it is meant, record "
    "why with `mcp-lockstep approve --base auto --reason`.",
)


def _dropped_cases(old: Config, config: Config, base: Base) -> Iterator[Finding]:
    moves = (
        {(old.cases, config.cases): "cases"}
        if config.cases in {s.cases for s in config.servers.values()}
        else {}
    )
    for name, server in config.servers.items():
        if (before := old.servers.get(name)) and before.cases and server.cases:
            moves.setdefault((before.cases, server.cases), f"servers.{name}.cases")
    for (was, now), key in moves.items():
        if not (was.resolve().is_relative_to(base.repository) and base.holds(was)):
            continue
        if not now.exists():
            yield CASES_DROPPED.finding(f"{display(now)} is gone", path=key, file=config.file)
        elif key != "cases" and was != now:
            had = {file.name for file in base.files(str(was))}
            if lost := sorted(had - {path.name for path in (now, *now.rglob("*"))}):
                message = (
                    f"{display(now)} lacks {', '.join(lost)}, which the server played from {display(was)}"
                )
                yield CASES_DROPPED.finding(message, path=key, file=config.file)


def _reasons(
    approvals: Sequence[Approval], contract: Contract, config: Config
) -> dict[tuple[str | None, ...], str]:
    """The reasons for each place that has not been broken further since its last approval."""
    given: dict[tuple[str | None, ...], dict[str, None]] = {}
    standing = set()
    for approval in (approval for approval in approvals if approval.breaks):
        # An approval holds a short tool in the full spelling.
        approved = replace(contract_from_lists(approval.approved), short=contract.short)
        since = (
            relevelled(unproven_as_breaking(change), config)
            for change in diff(approved, contract.with_hidden_tools())
        )
        broken_again = {place_of(change.as_json()) for change in since if change.level == "breaking"}
        for place in map(place_of, approval.breaks):
            given.setdefault(place, {})[approval.reason] = None
            if place not in broken_again:
                standing.add(place)
    return {place: "; ".join(given[place]) for place in standing}


BREAK_APPROVED: Final = Rule(
    "break-approved",
    "review",
    "A change since the base commit breaks clients, and its reason is recorded",
    group="review",
    why="Clients written for the old server still fail. The break no longer fails the run, but whoever "
    "reviews the pull request should see it beside its reason.",
    fix="Nothing, if the reason holds. Tell the server's users before the release.",
)


def _judged(finding: Finding, reasons: dict[tuple[str | None, ...], str], path: Path) -> Finding:
    finding = replace(finding, file=finding.file or display(path))
    reason = reasons.get(place_of(finding.as_json()))
    if finding.level != "breaking" or reason is None:
        return finding
    message = f"{finding.message} (approved: {reason})"
    return replace(finding, rule=BREAK_APPROVED.id, level=BREAK_APPROVED.level, message=message)


def diff_since(
    ref: str,
    config: Config,
    only: Path | None = None,
    tools: Sequence[str] = (),
    config_file: Path | None = None,
) -> Report:
    """The report of `diff --base`. `only` is one contract, in place of those of lockstep.yml."""
    title = f"diff --base {ref}"
    try:
        base = find_base(config.root, ref)
    except NoBase as cause:
        declared = [server.contract for server in config.servers.values()] or [config.contract]
        for path in dict.fromkeys([only] if only else declared):
            load_contract(path or config.contract)
        note = f"Base: none. There is no base to compare the contract with: {cause}."
        return Report(title, base=note, data={"base": None}, left_out=("no base to compare with",))
    comparisons = list(compare_with_base(config, base, only))
    findings = tuple(finding for comparison in comparisons for finding in comparison.findings)
    if tools:
        known = (
            side for comparison in comparisons for side in (comparison.contract, comparison.published) if side
        )
        refuse_unlisted(tools, known, "in the contract, now or at the base")
        # An era or a transport that lockstep.yml drops is lost to the users of every tool.
        findings = tuple(f for f in findings if f.tool in tools or (f.file == config.file and not f.tool))
    notes = tuple(note for comparison in comparisons for note in comparison.notes)
    report = Report(
        title,
        findings,
        notes=notes,
        data={"base": base.commit},
        base=f"Base: {base}{base.reason and f', {base.reason}'}.",
    )
    mains = (comparison for comparison in comparisons if not comparison.identity)
    versions = ((display(main.config.contract), main.published, main.contract) for main in mains)
    report = report.joined(cost_change_report(versions))
    if any(finding.level == "breaking" for finding in findings):
        options = {"--base": base.ref, "--contract": only, "--config": config_file}
        command = approve_command(
            [str(word) for pair in options.items() if pair[1] for word in pair], with_reason=True
        )
        accept = f"A break needs a recorded reason. If it is meant, run this and commit the result: {command}"
        return replace(report, accept=(accept,))
    return report
