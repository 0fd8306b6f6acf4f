"""Edits of lockstep.yml that hold the servers to less than the base did. Each needs an approval."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Final, TypeVar

from mcp_lockstep.config import Config, Identity
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.findings import Finding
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
