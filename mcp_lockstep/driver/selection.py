"""Choosing the servers that a command talks to, from lockstep.yml, a host's file or the flags."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Final, Literal

from mcp_lockstep import secrets
from mcp_lockstep.client.transport import set_tracing
from mcp_lockstep.config import Config, load_config, nearest_config
from mcp_lockstep.config.host_files import HostEntry, host_entries
from mcp_lockstep.config.servers import Http, SandboxSettings, Server, TransportName, Upstream
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.survey import Survey, survey_over
from mcp_lockstep.eras import Era, requested_era
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.reports.policy import config_or_defaults
from mcp_lockstep.secrets import register_config, register_server

COMMAND_LINE_SERVER: Final = "server"


@dataclass(frozen=True)
class ServerOptions:
    """The flags that choose servers, each under its own name. `mcp-lockstep check --help` explains them."""

    command: tuple[str, ...] = ()
    url: str | None = None
    header: Sequence[tuple[str, str]] = ()
    ca_file: Path | None = None
    env: Sequence[tuple[str, str]] = ()
    server: Sequence[str] = ()
    config: Path | None = None
    era: Era | None = None
    transport: Literal["stdio", "http", "sse"] | None = None
    connect: Sequence[str] = ()
    read: Sequence[Path] = ()
    no_sandbox: bool = False
    openapi: Path | None = None
    cases: Path | None = None
    trace: bool = False
    timeout: float | None = None

    def select(self) -> "Selection":
        """The servers that the options choose. Nothing is started or installed yet."""
        return _select(self)

    def sandbox_words(self) -> list[str]:
        """The sandbox's options as they were typed, for a command that repeats this run."""
        words = [f"--{name}={value}" for name in ("connect", "read") for value in getattr(self, name)]
        words += [f"--openapi={self.openapi}"] if self.openapi else []
        return [*words, "--no-sandbox"] if self.no_sandbox else words


@dataclass(frozen=True)
class Selection:
    config: Config
    """The settings, with `--timeout` applied, and the servers' own contract and cases if they share them."""
    servers: tuple[Server, ...]
    era: Era | None
    """The one era that `--era` or MCP_PROTOCOL_ERA asks for."""
    from_config: bool
    transport: TransportName | None = None
    """The one transport that `--transport` asks for."""
    entries: tuple[HostEntry, ...] = ()
    """The servers as they stand in a host's file, if they come from one."""
    notes: tuple[str, ...] = ()
    """Notes on servers that were left out, or that start otherwise than they are declared."""
    options: ServerOptions = field(default_factory=ServerOptions)

    def parts(self, key: Callable[[Server], object] = attrgetter("contract", "cases")) -> list["Selection"]:
        """A selection for each group of servers that share a contract and cases, which its `config` names."""
        groups: dict[object, list[Server]] = {}
        for server in self.servers:
            groups.setdefault(key(server), []).append(server)
        return [
            replace(self, config=self.config.for_server(group[0]), servers=tuple(group))
            for group in groups.values()
        ]

    @property
    def has_contract(self) -> bool:
        return self.from_config and self.config.contract.exists()

    @property
    def inherits_cases(self) -> bool:
        """Whether the cases of lockstep.yml apply. A host's servers work on real data, so they get none."""
        return self.from_config and not self.entries

    def eras(self, server: Server) -> tuple[Era, ...]:
        """The eras that a server must speak in this run. Empty where they are to be detected."""
        return (self.era,) if self.era else server.eras

    def transports(self, server: Server) -> tuple[TransportName, ...]:
        return (self.transport,) if self.transport else server.transports

    def installed(self) -> "Selection":
        """Install and build each server. This can be slow, so check the input files first."""
        return replace(self, servers=tuple(map(self._ready, self.servers)))

    def _ready(self, server: Server) -> Server:
        if server.sse is None:
            from mcp_lockstep.client.http.http_client import speaks_only_sse
            from mcp_lockstep.launch.endpoint import endpoint_of

            return server.on_sse(speaks_only_sse(server, endpoint_of(server), self.config.timeout))
        if server.install or server.build:
            from mcp_lockstep.toolchain.installs import prepared

            return prepared(server, self.config)
        return server

    def at_newest_releases(self) -> "Selection":
        """The selection with each server at its newest release. A server at a URL stays as it is."""
        from mcp_lockstep.toolchain.newest_release import LAUNCHER_NAMES, newest_release

        servers, notes = [], list(self.notes)
        for server in self.servers:
            if newest := newest_release(server.command):
                servers.append(replace(server, command=newest[0], http=None, auth=None))
                notes.append(f"{server.name}: started {newest[1]}, its newest release.")
            elif server.url:
                servers.append(server)
            else:
                notes.append(f"Left out {server.name}, which {LAUNCHER_NAMES} does not take from a registry.")
        if not servers:
            raise InputError(
                "no server has a newest release to check: that takes a URL, or a package that "
                f"{LAUNCHER_NAMES} starts"
            )
        return replace(self, servers=tuple(servers), notes=tuple(notes))

    def surveys(self) -> list[Survey]:
        """Install, start and snapshot every server in its eras, on stdio where it has both transports."""
        return concurrently(
            lambda server: survey_over(self.transports(server)[0], server, self.eras(server), self.config),
            self.installed().servers,
        )


def _select(options: ServerOptions) -> Selection:
    set_tracing(options.trace)
    era = requested_era()
    era = options.era or era
    from_config = not options.command and options.url is None
    entries = host_entries(options.config) if options.config else None
    notes: list[str] = []
    if options.transport == "sse" and (not options.url or era == "modern"):
        raise InputError("--transport sse goes with --url, and has only the legacy era")
    transport: TransportName | None = "http" if options.transport == "sse" else options.transport
    if entries and not from_config:
        raise InputError(f"{options.config} names its own servers, so it cannot go with a command or --url")
    if not from_config:
        config = load_config(options.config) if options.config else Config()
        servers = [_from_command_line(options)]
    elif entries:
        entries, notes = chosen_entries(entries, options.server)
        config = config_for(entries, given_headers=bool(options.header))
        servers = _named(config, list(config.servers) if options.server else [], era)
    else:
        config = load_config(options.config) if options.config else nearest_config(Path.cwd())
        servers = _named(config, options.server, era)
    register_config(config)
    servers = _on_transport(servers, transport, each_is_wanted=bool(options.server))
    if (options.header or options.ca_file) and not any(server.url for server in servers):
        flag = "--header" if options.header else "--ca-file"
        raise InputError(f"{flag} is for a server at a URL; add --url")
    servers = [_with_options(server, options) for server in servers]
    config = replace(config, timeout=options.timeout or config.timeout)
    selection = Selection(
        config, tuple(servers), era, from_config, transport, (*(entries or ()),), (*notes,), options
    )
    first, *others = selection.parts()
    return selection if others else first


def _from_command_line(options: ServerOptions) -> Server:
    if options.command and options.url is not None:
        raise InputError("give either --url or `-- COMMAND`, not both")
    if options.server:
        other = "`-- COMMAND`" if options.command else "--url"
        raise InputError(f"--server names a server of lockstep.yml, so it cannot go with {other}")
    if not options.command and not options.url:
        raise InputError("--url is empty")
    if options.url and options.env:
        raise InputError("--env is for a server that the gate starts; one at a URL takes --header")
    if options.command and options.transport == "http":
        return Server(COMMAND_LINE_SERVER, http=Http(options.command))
    return Server(COMMAND_LINE_SERVER, options.command, url=options.url).on_sse(options.transport == "sse")


def _on_transport(servers: list[Server], transport: str | None, *, each_is_wanted: bool) -> list[Server]:
    lacking = [server for server in servers if transport and transport not in server.transports]
    if lacking == servers or (lacking and each_is_wanted):
        names = ", ".join(server.name for server in lacking)
        needs = "`http` or a URL" if transport == "http" else "a `command`"
        raise InputError(f"--transport {transport} needs a server with {needs}, which is lacking in {names}")
    return [server for server in servers if server not in lacking]


def _with_options(server: Server, options: ServerOptions) -> Server:
    server = replace(
        server, env={**server.env, **dict(options.env)}, sandbox=_sandbox(server.sandbox, options)
    )
    if options.cases:
        server = replace(server, answers=options.cases.absolute())
    if options.openapi:
        upstream = replace(server.upstream or Upstream(), openapi=options.openapi.absolute())
        server = replace(server, upstream=upstream)
    if server.upstream and server.upstream.openapi:
        from mcp_lockstep.launch.fakes.openapi import load_api

        load_api(server.upstream.openapi)  # A broken document is named before anything starts.
    if server.url:
        from mcp_lockstep.launch.endpoint import endpoint_of, merged

        headers = merged(server.headers, dict(options.header))
        server = replace(server, headers=headers, ca_file=options.ca_file or server.ca_file)
        endpoint_of(server)  # A bad URL or an unset variable is named before anything starts.
    register_server(server)
    return server


def _sandbox(declared: SandboxSettings | None, options: ServerOptions) -> SandboxSettings | None:
    if declared is None or options.no_sandbox:
        return None
    for path in (path for path in options.read if not path.exists()):
        raise InputError(f"--read {path}: there is no such file or folder")
    read = (path.absolute() for path in options.read)
    return SandboxSettings((*declared.connect, *options.connect), (*declared.read, *read))


def _named(config: Config, names: Sequence[str], era: Era | None) -> list[Server]:
    for name in names:
        if name not in config.servers:
            raise InputError(f"{config.file} has no server {name!r}; {suggestion(name, config.servers)}")
    servers = [server for name, server in config.servers.items() if not names or name in names]
    in_era = [server for server in servers if not era or not server.eras or era in server.eras]
    if not in_era or (names and in_era != servers):
        others = ", ".join(server.name for server in servers if server not in in_era)
        raise InputError(f"the {era} era was asked for, but {config.file} does not declare it for {others}")
    return in_era


def chosen_entries(entries: Sequence[HostEntry], names: Sequence[str]) -> tuple[list[HostEntry], list[str]]:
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


def config_for(entries: Sequence[HostEntry], *, given_headers: bool) -> Config:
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


def _servers_of(entries: Sequence[HostEntry], *, given_headers: bool) -> list[Server]:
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
