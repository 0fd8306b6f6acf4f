"""One command in a sandbox of its own, from bubblewrap's options to the removal of all that it wrote."""

# Unlike Path's tests, those of os.path raise nothing for a name that is too long or may not be looked up.
# ruff: noqa: PTH110, PTH112

import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mcp_lockstep.launch.cleanup import KILL, temporary_folder
from mcp_lockstep.launch.sandbox.layer import Layer
from mcp_lockstep.launch.sandbox.network import Address, ClosedNetwork, address_of
from mcp_lockstep.launch.sandbox.paths import ServerPaths
from mcp_lockstep.waiting import wait_until

# What lets root work on the files of other users, as it does outside.
_ROOTS_RIGHTS: Final = ("CHOWN", "DAC_OVERRIDE", "FOWNER", "SETGID", "SETUID")
# With no network, these launchers would otherwise wait for their registry.
_OFFLINE: Final = {"npm_config_offline": "true", "npm_config_update_notifier": "false", "UV_OFFLINE": "1"}
TRUST_VARIABLES: Final = (
    *("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "AWS_CA_BUNDLE"),
    *("HTTPLIB2_CA_CERTS", "DENO_CERT"),
)
_SYSTEM_BUNDLES: Final = (
    Path("/etc/ssl/certs/ca-certificates.crt"),
    Path("/etc/pki/tls/certs/ca-bundle.crt"),
)


@dataclass(frozen=True)
class Walls:
    """What a sandbox lets through, and how this machine builds one."""

    bwrap: str
    user_namespace: bool
    """Whether to use a user namespace. Only a root that may mount does without one."""
    layers: str
    """The folder in which layers are made."""
    open_network: bool = False
    connect: Sequence[str] = ()
    """What the server may connect to: `HOST:PORT`, or the path of a Unix socket."""
    upstream: str = ""
    """The `HOST:PORT` of the fake that takes every connection to one of the `http_ports`."""
    http_ports: Sequence[int] = ()
    authority: str = ""
    """The certificate in PEM that vouches for that fake."""
    reaches_real_hosts: bool = False
    real_files: bool = False
    """The sandbox is only there to record the upstream. Files, processes and the `open_ports` are real."""
    open_ports: Sequence[int] = ()
    empty_home: bool = False
    read: Sequence[str] = ()
    keep: Sequence[str] = ()
    """Folders whose writes are real, such as {scratch}."""


class Sandbox(ExitStack):
    """Start `command` with `descriptors` passed on, then call `started`. Closing it discards the layer."""

    def __init__(self, walls: Walls, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        super().__init__()
        self._walls = walls
        try:
            self._build(walls, command, cwd, env)
        except BaseException:
            self.close()
            raise

    def started(self, *, listens: bool = False) -> None:
        """Open the sandbox's network. Raises OSError if bubblewrap has given up."""
        if self.network:
            self.network.open(listens=listens)

    @property
    def first_process(self) -> int | None:
        """The id of bubblewrap's process, which leads the server's process group and adopts its orphans."""
        with suppress(OSError, ValueError):
            return int(json.loads(self._report.read_bytes())["child-pid"])
        return None

    def end_processes(self) -> bool:
        """Kill the first process, which no other in its namespace outlives. False if some may be left."""
        import psutil

        if self._walls.real_files or not (pid := self.first_process):
            return False
        try:
            first = psutil.Process(pid)
            self.signal(KILL)
            return wait_until(lambda: first.status() == psutil.STATUS_ZOMBIE, 1, every=0.002)
        except psutil.NoSuchProcess:
            return True

    def refused(self) -> list[str]:
        """The addresses that it has kept the server from. An open network refuses none."""
        return self.network.refused() if self.network else []

    def signal(self, number: int) -> bool:
        """Signal the server's process group. False if there is none yet, or none any more."""
        with suppress(OSError):
            if leader := self.first_process:
                os.killpg(leader, number)
                return True
        return False

    def _build(self, walls: Walls, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        folder = self.enter_context(temporary_folder("lockstep-layer-", Path(walls.layers)))
        self.layer = _layer(walls, folder, ServerPaths(command, cwd, env))
        self.callback(self.layer.keep_byte_code)
        self._report = folder / "started.json"
        self.descriptors = [self.enter_context(self._report.open("wb")).fileno()]
        options = ["--new-session", "--info-fd", str(self.descriptors[0]), "--chdir", os.path.realpath(cwd)]
        if not walls.real_files:
            options += ["--unshare-pid", "--unshare-ipc"]
        options += ["--cap-drop", "ALL"]
        if os.getuid() == 0:
            options += (word for name in _ROOTS_RIGHTS for word in ("--cap-add", f"CAP_{name}"))
        if walls.user_namespace:
            options += ["--unshare-user", "--uid", str(os.getuid()), "--gid", str(os.getgid())]
        self.network: ClosedNetwork | None = None
        outer: list[str] = []
        if not walls.open_network:
            allowed = [address_of(text) for text in walls.connect if text[0] != "/"]
            ports: dict[int, Address | None] = dict.fromkeys(walls.open_ports)
            ports |= {port: address_of(walls.upstream) for port in walls.http_ports}
            self.network = ClosedNetwork(allowed, ports)
            self.callback(self.network.close)
            self.descriptors.append(self.network.far_end.fileno())
            outer = _in_new_network(walls, self.descriptors[-1])
            for path, text in self.network.system_files().items():
                self.layer.replace_file(path, text)
            variables = _trust_authority(walls, self.layer, env) if walls.authority else {}
            variables |= {} if walls.real_files else _OFFLINE
            options += (word for pair in variables.items() for word in ("--setenv", *pair))
        self.layer.finish()
        self.command = [*outer, walls.bwrap, *options, *self.layer.options, "--", *command]


def _layer(walls: Walls, folder: Path, paths: ServerPaths) -> Layer:
    layer = Layer(folder, paths)
    if walls.real_files:
        layer.show_machine()
        return layer
    layer.cover_machine(sockets=walls.open_network)
    writable = [paths.temporary, Path("/var/tmp"), *paths.named, *map(Path, walls.read)]
    if not walls.empty_home:
        writable.append(paths.home)
    if not (walls.empty_home and paths.cwd.resolve() == paths.home):
        writable.append(paths.cwd)
    writable = [path for path in writable if os.path.isdir(path.parent)]
    layer.show(paths.runtimes(), writable, paths.home if walls.empty_home else None)
    if walls.empty_home:
        _show_npm_registries(layer, paths.home / ".npmrc")
    sockets = [Path(text) for text in walls.connect if text[0] == "/"]
    if walls.open_network:
        sockets += (path for path in paths.named if os.path.exists(path) and path.is_socket())
    else:
        layer.cover_sockets()
    for kept in map(Path, walls.keep):
        with suppress(OSError):  # A cache may not exist yet.
            kept.mkdir(parents=True, exist_ok=True)
    for path in (*map(Path, walls.keep), *sockets):
        layer.keep(path)
    layer.copy_small_folders([paths.cwd, paths.home])
    layer.copy_small_folders(filter(os.path.isdir, paths.named))
    return layer


def _trust_authority(walls: Walls, layer: Layer, env: Mapping[str, str]) -> dict[str, str]:
    """Put the run's certificate authority where HTTP clients look. Returns the variables that name it."""
    bundle = walls.authority
    if walls.reaches_real_hosts:  # Otherwise a short bundle spares each client the parsing of a long one.
        own = (layer.paths.cwd / env[name] for name in TRUST_VARIABLES if env.get(name))
        for file in dict.fromkeys((*own, *_SYSTEM_BUNDLES)):
            with suppress(OSError):
                bundle += f"\n{file.read_text('ascii', 'ignore')}"
    for file in (*_SYSTEM_BUNDLES, *layer.paths.certifi_bundles()):
        if os.path.exists(file):
            layer.replace_file(file, bundle)
    return dict.fromkeys(TRUST_VARIABLES, str(layer.add_file("authorities.pem", bundle)))


def _show_npm_registries(layer: Layer, settings: Path) -> None:
    """Show only the registries of .npmrc, by which npm finds cached packages. The rest may hold tokens."""
    with suppress(OSError):
        if lines := re.findall(r"(?m)^(?:\S+:)?registry *=[^@\n]*$", settings.read_text(errors="replace")):
            layer.replace_file(settings, "\n".join(lines))


def _in_new_network(walls: Walls, channel: int) -> list[str]:
    """An outer bubblewrap, so that `socket_source.py` has rights over the network which the server lacks."""
    options = ["--unshare-net", "--dev-bind", "/", "/"]
    if walls.user_namespace:
        options += ["--unshare-user", "--uid", "0", "--gid", "0", "--cap-add", "ALL"]
    source = [sys.executable, "-I", "-S", str(Path(__file__).with_name("socket_source.py")), str(channel)]
    return [walls.bwrap, *options, "--", *source]
