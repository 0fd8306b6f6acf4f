"""How far each server is contained, and the proof that a sandbox holds. See docs/guides/sandbox.md."""

import os
import re
import shutil
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.launch.sandbox.session import Sandbox, Walls
from mcp_lockstep.toolchain.runtimes import fetch
from mcp_lockstep.toolchain.toolbox import SetupError

BUBBLEWRAP: Final = ("bubblewrap", "0.11")
_SECONDS: Final = 60
_ROOM_FOR_LAYERS: Final = 1 << 30
_ALLOW_NAMESPACES: Final = (
    "On Ubuntu, run `sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`; "
    "start a container with `--privileged`"
)
# Making a folder where one was deleted needs extended attributes, which not every layer can store.
_ATTEMPTS: Final = """
import _socket, os, sys
os.rmdir(".old/empty"), os.rmdir(".old"), os.mkdir(".old"), open("written", "x").close()
for family, address in ((_socket.AF_INET, ("127.0.0.1", int(sys.argv[1]))), (_socket.AF_UNIX, "socket")):
    _socket.socket(family).connect_ex(address)
"""


class NoSandbox(Exception):
    """This machine cannot build a sandbox. The message is the cause."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.fix = fix


def proven_walls() -> Walls:
    """Settings with which a trial sandbox held. Raises NoSandbox, or LockstepError if one leaked."""
    if sys.platform != "linux":
        raise NoSandbox("only Linux has one", "Run the gate on Linux, as CI does, or in WSL")
    try:
        bwrap = str(fetch(*BUBBLEWRAP) / "bin/bwrap")
    except SetupError as error:
        fix = "Run this once with a network, or set MCP_LOCKSTEP_CHANNEL to a mirror of conda-forge"
        raise NoSandbox(f"bubblewrap could not be fetched ({_last_line(str(error))})", fix) from error
    faults = []
    for walls in _candidates(bwrap):
        if (fault := _why_it_fails(walls)) is None:
            return walls
        faults.append(fault)
    raise NoSandbox(f"this machine refuses to build one ({faults[0]})", _ALLOW_NAMESPACES)


def _candidates(bwrap: str) -> Iterator[Walls]:
    """The settings to try. A layer in memory comes first: a disk is flushed when an overlay on it goes."""
    places = [tempfile.gettempdir(), "/dev/shm"]
    with suppress(OSError):
        if shutil.disk_usage("/dev/shm").free > _ROOM_FOR_LAYERS:
            places.reverse()
    for user_namespace in (False, True) if os.getuid() == 0 else (True,):
        yield from (Walls(bwrap, user_namespace, place) for place in places if os.access(place, os.W_OK))


def _why_it_fails(walls: Walls) -> str | None:
    with (
        temporary_folder() as folder,
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_UNIX) as unix,
    ):
        (folder / ".old/empty").mkdir(parents=True)  # A hidden folder is not copied into the layer.
        # The path of a socket has a limit that a deep temporary folder can pass.
        handle = os.open(folder, os.O_PATH)
        unix.bind(f"/proc/self/fd/{handle}/socket")
        os.close(handle)
        unix.listen()
        command = [sys.executable, "-I", "-S", "-c", _ATTEMPTS, str(tcp.getsockname()[1])]
        try:
            with (
                Sandbox(walls, command, folder, {}) as sandbox,
                Child(sandbox.command, cwd=folder, env={}, descriptors=sandbox.descriptors) as child,
            ):
                with suppress(OSError):  # Its log has the cause.
                    sandbox.started()
                if ended := child.wait(_SECONDS):
                    child.finish()
        except OSError as error:
            return str(error)
        reached = {"a file": (folder / "written").exists(), "a TCP port": _was_called(tcp)}
        reached["a Unix socket"] = _was_called(unix)
    if leaks := [name for name, leaked in reached.items() if leaked]:
        raise LockstepError(
            f"the sandbox does not hold: a trial in it reached {' and '.join(leaks)} outside, so no server "
            f"was started. Delete {Path(walls.bwrap).parents[1]} to fetch bubblewrap again, or pass "
            "--no-sandbox"
        )
    if not ended:
        return f"a trial did not end within {_SECONDS} s"
    return (_last_line(child.log()) or f"a trial {child.ending()}") if child.exit_code else None


def _was_called(listener: socket.socket) -> bool:
    listener.setblocking(False)
    with suppress(BlockingIOError):
        listener.accept()[0].close()
        return True
    return False


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:200]


if TYPE_CHECKING:
    from mcp_lockstep.launch.sandbox.session import Walls

MODE_VARIABLE: Final = "MCP_LOCKSTEP_SANDBOX"
# The work of these is done by a daemon or another machine, which no sandbox around them holds.
_HANDS_OVER: Final = re.compile(
    r"(?:\A|\s)(?:\S*/)?(docker(?:-compose)?|podman|nerdctl|kubectl|systemd-run|flatpak-spawn|ssh)(?:\.exe)?\s"
)
_WRAPPERS: Final = ("sudo", "doas", "env", "sh", "bash", "zsh", "timeout", "nice")
_OWN_URL: Final = re.compile(r"(?i)redirect|callback|public|origin|listen|webhook|audience")
# SSH, mail, LDAP, databases, queues, and HTTP beside its own ports.
_SERVICE_PORTS: Final = (
    *(21, 22, 25, 143, 389, 465, 587, 636, 993, 1433, 1521, 1883, 3306, 5432, 5671, 5672, 6379, 6380, 6443),
    *(6543, 7687, 8443, 8883, 9092, 9200, 9440, 26257, 27017),
)
_ROWS: Final = {
    1: "its writes are thrown away, and the network is closed",
    2: "its writes are thrown away, and the network is closed but for {connect}",
    3: "its writes are thrown away, and the network is {network}",
}
_proving: Final = threading.Lock()


@dataclass(frozen=True)
class Containment:
    row: int
    walls: "Walls | None" = None
    """None in row 4, which has no sandbox."""
    cause: str = ""
    fix: str = ""


@dataclass
class Traces:
    """What the processes of one server have tried, in sandboxes that are gone."""

    refused: dict[str, None] = field(default_factory=dict)
    """Addresses, in the order of the first attempts."""
    unanswered: dict[str, None] = field(default_factory=dict)
    """The hosts in whose place the fake upstream had nothing better to say than `{}`."""
    in_working_folder: set[str] = field(default_factory=set)
    """The names of the files and folders that were made there."""
    failed_download: str = ""


_traces: Final[dict[str, Traces]] = {}


def traces_of(server: Server) -> Traces:
    return _traces.setdefault(server.name, Traces())


def for_made_up_calls(server: Server) -> Server:
    """The server as `compare`, `--generate` and `init` start it."""
    return replace(server, calls="made-up")


def containment_of(server: Server) -> Containment:
    """How far a server is contained. Raises LockstepError for a leaky or a missing required sandbox."""
    settings = server.sandbox
    if server.url:
        return Containment(4, cause="it runs at a URL", fix="Give its command, to have it contained")
    if settings is None:
        return Containment(4, cause="it is turned off")
    if program := _daemon_of(server):
        return Containment(4, cause=f"{program} runs it elsewhere", fix="Give the server's own command")
    machine = _this_machine()
    if machine.walls is None:
        return machine
    compiled = server.env.get("NODE_COMPILE_CACHE")
    walls = replace(
        machine.walls,
        open_network=server.calls == "written" and not server.upstream,
        connect=(*settings.connect, *server.fakes),
        empty_home=server.calls == "made-up",
        read=[str(path) for path in settings.read],
        keep=[compiled] if compiled and Path(compiled).name == "node-compile-cache" else [],
    )
    if server.fake_upstream and not walls.open_network:
        from mcp_lockstep.launch.fakes.loopback import authority_certificate

        walls = replace(
            walls,
            upstream=server.fake_upstream,
            http_ports=_http_ports(server),
            authority=authority_certificate(),
            reaches_real_hosts=bool(settings.connect) or server.calls == "live",
        )
    if server.calls == "live":
        return Containment(5, replace(walls, real_files=True, open_ports=_service_ports(server)))
    return Containment(3 if server.calls == "written" else 2 if settings.connect else 1, walls)


def is_thrown_away(server: Server) -> bool:
    """Whether all of a server's state ends with its sandbox."""
    return containment_of(server).row == 1 and not server.reset


def summary(servers: Sequence[Server]) -> tuple[list[str], dict[str, Any]]:
    """Notes and JSON for a report: each server's row, and the connections that were refused so far.

    A server may stand in the list twice: for its cases, and for made-up calls.
    """
    names_by_line: dict[str, dict[str, None]] = {}
    data: dict[str, Any] = {}
    for server in servers:
        containment = containment_of(server)
        names_by_line.setdefault(_line(server, containment), {})[server.name] = None
        entry = data.setdefault(server.name, {"rows": [], "refused": [*traces_of(server).refused]})
        entry["rows"] = sorted({*entry["rows"], containment.row})
    notes = [f"{', '.join(names)}: {line}" for line, names in names_by_line.items()]
    refused = list(dict.fromkeys(address for entry in data.values() for address in entry["refused"]))
    notes += [refusal_advice(refused)] if refused else []
    hosts = (host for server in servers if not server.upstream for host in traces_of(server).unanswered)
    notes += [empty_answer_advice(unanswered)] if (unanswered := list(dict.fromkeys(hosts))) else []
    for name in data:
        _traces.pop(name, None)
    return notes, data


def empty_answer_advice(hosts: Sequence[str]) -> str:
    return (
        f"The fake upstream answered {{}} in place of {some_of(hosts, 5)}. To test what the server makes of "
        "real answers, pass --openapi FILE, or record a case with `mcp-lockstep call --save`."
    )


def refusal_advice(addresses: Sequence[str]) -> str:
    return (
        f"The sandbox refused a connection to {some_of(addresses, 5)}. If that is a service for tests, "
        f"allow it in lockstep.yml with `sandbox: {{connect: [{', '.join(addresses[:5])}]}}`, "
        "or with --connect."
    )


def mode() -> str:
    chosen = os.environ.get(MODE_VARIABLE, "").strip().lower()
    if chosen not in ("", "required", "unavailable"):
        raise InputError(f"{MODE_VARIABLE} is {chosen!r}; it can be `required` or `unavailable`")
    return chosen


def _settings_for_others(server: Server) -> list[str]:
    """The server's settings, but for any with a URL of its own, whose port it may need to listen on."""
    settings = [*server.command, *(f"{name}={value}" for name, value in server.env.items())]
    return [text for text in map(os.path.expandvars, settings) if not _OWN_URL.search(text)]


def _http_ports(server: Server) -> list[int]:
    """The usual ports, and those of the URLs in the server's settings."""
    named = map(
        int, re.findall(r"https?://[^/\s]+:(\d+)(?![^/?\s,])", " ".join(_settings_for_others(server)))
    )
    fakes = {int(address.rpartition(":")[2]) for address in server.fakes if address[0] != "/"}
    return sorted({80, 443, *(port for port in named if 0 < port < 1 << 16)} - fakes)


def _service_ports(server: Server) -> list[int]:
    """The ports that a server may use while it is recorded: usual ones, its settings', and this machine's."""
    named = re.findall(r"://[^/\s]+:(\d{2,5})\b", " ".join(_settings_for_others(server)))
    tables = (Path("/proc/net", name) for name in ("tcp", "tcp6"))
    text = "".join(table.read_text() for table in tables if table.exists())
    listening = (int(port, 16) for port in re.findall(r": \w+:(\w+) \S+ 0A ", text))
    return sorted(port for port in {*_SERVICE_PORTS, *map(int, named), *listening} if port < 1 << 16)


def _line(server: Server, containment: Containment) -> str:
    if containment.walls is None:
        fix = f" {containment.fix}." if containment.fix else ""
        return f"no sandbox (row 4), since {containment.cause}: its files and network are real.{fix}"
    facts: Mapping[str, str] = {
        "connect": ", ".join(server.sandbox.connect if server.sandbox else ()),
        "network": "open" if containment.walls.open_network else "closed but for the fakes",
    }
    return f"in the sandbox (row {containment.row}), {_ROWS[containment.row].format_map(facts)}."


def _daemon_of(server: Server) -> str | None:
    for words in (server.command, server.http.command if server.http else ()):
        # An argument of any other program is only text.
        said = words if words and Path(words[0]).name in _WRAPPERS else words[:1]
        if match := _HANDS_OVER.search(" ".join(said) + " "):
            return match[1]
    return None


def _this_machine() -> Containment:
    if mode() == "unavailable":
        return Containment(4, cause=f"{MODE_VARIABLE} is `unavailable`", fix="Unset that")
    with _proving:
        machine = _proven()
    if machine.walls is None and mode() == "required":
        raise InputError(f"{MODE_VARIABLE} requires a sandbox, but {machine.cause}. {machine.fix}")
    return machine


@cache
def _proven() -> Containment:
    try:
        return Containment(1, proven_walls())
    except NoSandbox as error:
        return Containment(4, cause=str(error), fix=error.fix)
