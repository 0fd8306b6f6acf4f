"""The options that say which servers a command talks to, from lockstep.yml, a host's file or the flags."""

import argparse
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from pathlib import Path
from typing import Final

from mcp_lockstep import secrets
from mcp_lockstep.client.transport import set_tracing
from mcp_lockstep.config import Config, load_config, nearest_config
from mcp_lockstep.config.host_files import HostEntry, host_entries
from mcp_lockstep.config.servers import Http, SandboxSettings, Server, TransportName, connect_mistake
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.survey import Survey, survey_over
from mcp_lockstep.eras import ERA_VARIABLE, ERAS, Era, requested_era
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.child import concurrently
from mcp_lockstep.reports.policy import config_or_defaults
from mcp_lockstep.secrets import register_config, register_server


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


COMMAND_LINE_SERVER: Final = "server"
_LONGEST_TIMEOUT: Final = 86_400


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


def add_server_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "servers", "End with `-- COMMAND...`, or give --url. The default is the servers of lockstep.yml."
    )
    group.add_argument("--url", help="the Streamable HTTP endpoint of a server that is running")
    group.add_argument(
        "--header",
        action="append",
        default=[],
        type=_header,
        metavar="'NAME: VALUE'",
        help="send this to the URL; ${NAME} in VALUE comes from the environment, and is masked",
    )
    group.add_argument(
        "--ca-file",
        type=Path,
        metavar="FILE",
        help="for the URL, also trust this certificate authority (PEM)",
    )
    group.add_argument(
        "--env",
        action="append",
        default=[],
        type=_variable,
        metavar="K=V",
        help="set a variable for the server, which inherits almost none; V may name {scratch} and ${NAME}",
    )
    group.add_argument(
        "--server", action="append", default=[], metavar="NAME", help="only this server of the file"
    )
    group.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="use this file, not the nearest lockstep.yml; it may be a host's, such as .mcp.json",
    )
    group.add_argument("--era", choices=ERAS, help=f"only this era (or set {ERA_VARIABLE})")
    group.add_argument(
        "--transport",
        choices=("stdio", "http", "sse"),
        help="only this transport; with http, COMMAND is to listen on {port} or $PORT; "
        "with sse, --url is on the old HTTP+SSE transport",
    )
    add_sandbox_options(group)
    group.add_argument("--trace", action="store_true", help="print every message, both ways, to stderr")
    group.add_argument(
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help=f"how long to wait for the start and for each answer (default: {Config.timeout})",
    )


def add_sandbox_options(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--connect",
        action="append",
        default=[],
        type=_address,
        metavar="HOST:PORT",
        help="let the server reach this service for tests from its sandbox",
    )
    group.add_argument(
        "--read",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="let the server see this file or folder in its sandbox, where HOME is empty",
    )
    group.add_argument(
        "--no-sandbox", action="store_true", help="run the server on your real files and network"
    )


def add_tool_option(parser: argparse.ArgumentParser, verb: str) -> None:
    parser.add_argument(
        "--tool", action="append", default=[], metavar="NAME", help=f"{verb} only this tool; repeatable"
    )


def select_servers(args: argparse.Namespace) -> Selection:
    """The servers that the options choose. Nothing is started or installed yet."""
    set_tracing(args.trace)
    era = requested_era()
    era = args.era or era
    from_config = not args.command and args.url is None
    entries = host_entries(args.config) if args.config else None
    notes: list[str] = []
    if args.transport == "sse" and (not args.url or era == "modern"):
        raise InputError("--transport sse goes with --url, and has only the legacy era")
    transport: TransportName | None = "http" if args.transport == "sse" else args.transport
    if entries and not from_config:
        raise InputError(f"{args.config} names its own servers, so it cannot go with a command or --url")
    if not from_config:
        config = load_config(args.config) if args.config else Config()
        servers = [_from_command_line(args)]
    elif entries:
        entries, notes = chosen_entries(entries, args.server)
        config = config_for(entries, given_headers=bool(args.header))
        servers = _named(config, list(config.servers) if args.server else [], era)
    else:
        config = load_config(args.config) if args.config else nearest_config(Path.cwd())
        servers = _named(config, args.server, era)
    register_config(config)
    servers = _on_transport(servers, transport, each_is_wanted=bool(args.server))
    if (args.header or args.ca_file) and not any(server.url for server in servers):
        raise InputError(f"{'--header' if args.header else '--ca-file'} is for a server at a URL; add --url")
    servers = [_with_options(server, args) for server in servers]
    config = replace(config, timeout=args.timeout or config.timeout)
    selection = Selection(config, tuple(servers), era, from_config, transport, (*(entries or ()),), (*notes,))
    first, *others = selection.parts()
    return selection if others else first


def _from_command_line(args: argparse.Namespace) -> Server:
    if args.command and args.url is not None:
        raise InputError("give either --url or `-- COMMAND`, not both")
    if args.server:
        other = "`-- COMMAND`" if args.command else "--url"
        raise InputError(f"--server names a server of lockstep.yml, so it cannot go with {other}")
    if not args.command and not args.url:
        raise InputError("--url is empty")
    if args.url and args.env:
        raise InputError("--env is for a server that the gate starts; one at a URL takes --header")
    if args.command and args.transport == "http":
        return Server(COMMAND_LINE_SERVER, http=Http(args.command))
    return Server(COMMAND_LINE_SERVER, args.command, url=args.url).on_sse(args.transport == "sse")


def _on_transport(servers: list[Server], transport: str | None, *, each_is_wanted: bool) -> list[Server]:
    lacking = [server for server in servers if transport and transport not in server.transports]
    if lacking == servers or (lacking and each_is_wanted):
        names = ", ".join(server.name for server in lacking)
        needs = "`http` or a URL" if transport == "http" else "a `command`"
        raise InputError(f"--transport {transport} needs a server with {needs}, which is lacking in {names}")
    return [server for server in servers if server not in lacking]


def _with_options(server: Server, args: argparse.Namespace) -> Server:
    server = replace(server, env={**server.env, **dict(args.env)}, sandbox=_sandbox(server.sandbox, args))
    if server.url:
        from mcp_lockstep.launch.endpoint import endpoint_of, merged

        headers = merged(server.headers, dict(args.header))
        server = replace(server, headers=headers, ca_file=args.ca_file or server.ca_file)
        endpoint_of(server)  # A bad URL or an unset variable is named before anything starts.
    register_server(server)
    return server


def _sandbox(declared: SandboxSettings | None, args: argparse.Namespace) -> SandboxSettings | None:
    if declared is None or args.no_sandbox:
        return None
    for path in (path for path in args.read if not path.exists()):
        raise InputError(f"--read {path}: there is no such file or folder")
    read = (path.absolute() for path in args.read)
    return SandboxSettings((*declared.connect, *args.connect), (*declared.read, *read))


def sandbox_options(args: argparse.Namespace) -> list[str]:
    """The sandbox's options as they were typed, for a command that repeats this run."""
    words = [f"--{name}={value}" for name in ("connect", "read") for value in getattr(args, name)]
    return [*words, "--no-sandbox"] if args.no_sandbox else words


def _named(config: Config, names: list[str], era: Era | None) -> list[Server]:
    for name in names:
        if name not in config.servers:
            raise InputError(f"{config.file} has no server {name!r}; {suggestion(name, config.servers)}")
    servers = [server for name, server in config.servers.items() if not names or name in names]
    in_era = [server for server in servers if not era or not server.eras or era in server.eras]
    if not in_era or (names and in_era != servers):
        others = ", ".join(server.name for server in servers if server not in in_era)
        raise InputError(f"the {era} era was asked for, but {config.file} does not declare it for {others}")
    return in_era


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    return name, value


def _address(text: str) -> str:
    if mistake := connect_mistake(text):
        raise argparse.ArgumentTypeError(mistake)
    return text


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon or len(name.split()) != 1 or "=" in name:
        raise argparse.ArgumentTypeError("must be 'NAME: VALUE'")
    return name.strip(), value.strip()


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= _LONGEST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, up to {_LONGEST_TIMEOUT}")
    return seconds
