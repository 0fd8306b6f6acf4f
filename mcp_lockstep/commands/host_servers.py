"""`--config` with a host's own file: the servers chosen from it, and the settings that they run under."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mcp_lockstep import secrets
from mcp_lockstep.config import Config
from mcp_lockstep.config.host_files import Entry
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.errors import InputError
from mcp_lockstep.reports.policy import config_or_defaults


def chosen_entries(entries: Sequence[Entry], names: Sequence[str]) -> tuple[list[Entry], list[str]]:
    """The entries that `--server` names, or else all that are switched on, with a note on the others."""
    file = entries[0].document.name
    known = {name for entry in entries for name in (entry.name, entry.title)}
    for name in (name for name in names if name not in known):
        raise InputError(f"{file} has no server {name!r}; {suggestion(name, known)}")
    if names:
        return [entry for entry in entries if entry.name in names or entry.title in names], []
    if all(entry.disabled for entry in entries):
        raise InputError(f"{file}: every server is disabled; choose one with --server")
    notes = [f"Left out {entry.title}, which is disabled in {file}." for entry in entries if entry.disabled]
    return [entry for entry in entries if not entry.disabled], notes


def config_for(entries: Sequence[Entry], *, given_headers: bool) -> Config:
    """A server that the nearest lockstep.yml also names takes its contract, eras and waivers from there.

    It takes no `allow` list: that was meant for test data, and a host's server works on real data.
    """
    servers = _servers_of(entries, given_headers=given_headers)
    if given_headers and sum(bool(server.url) for server in servers) > 1:
        raise InputError("--header would be sent to several URLs; choose one server with --server")
    declared = config_or_defaults(None)
    if declared.servers.keys().isdisjoint(server.name for server in servers):
        declared = Config()
    placed = {}
    for server in servers:
        twin = declared.servers.get(server.name) or with_own_files(server, declared.root)
        placed[server.name] = replace(
            server, contract=twin.contract, cases=twin.cases, eras=server.eras or twin.eras
        )
    return replace(
        declared,
        servers=placed,
        identities={},
        mentions=(),
        generate=replace(declared.generate, allow=()),
        compare=declared.compare and replace(declared.compare, allow=()),
    )


def with_own_files(server: Server, root: Path) -> Server:
    """The server with its contract and cases where `init --config` puts them."""
    folder = root / Config.contract.parent / server.name
    return replace(server, contract=folder / Config.contract.name, cases=folder / Config.cases.name)


def _servers_of(entries: Sequence[Entry], *, given_headers: bool) -> list[Server]:
    servers, faults = [], []
    for entry in entries:
        try:
            servers.append(entry.server(given_headers=given_headers))
        except InputError as fault:
            faults.append(str(fault))
    if faults:
        raise InputError("\n".join([*faults, *how_to_go_on(servers)]))
    for server in servers:  # People write keys straight into these files, under any name.
        for name, value in (*server.env.items(), *server.headers.items()):
            for secret in secrets.secret_parts(name, value, hidden=True) if "{" not in value else ():
                secrets.register(name, secret)
    return servers


def how_to_go_on(sound: Sequence[Server]) -> list[str]:
    options = " ".join(f"--server {server.name}" for server in sound)
    return [f"To go on with the other servers alone, add: {options}"] if sound else []
