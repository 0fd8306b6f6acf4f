"""Finding nginx, and running the owner's file in it on loopback."""

import datetime
import ipaddress
import json
import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.client.http.exchange import json_object
from mcp_lockstep.config.servers import Server
from mcp_lockstep.deployment.proxy.proxy_file import (
    CERTIFICATE,
    Directive,
    Edit,
    ProxyFile,
    edited,
    parse,
    render,
)
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.launch.endpoint import reserved_port, trust
from mcp_lockstep.launch.process import Process
from mcp_lockstep.toolchain.runtimes import fetch
from mcp_lockstep.toolchain.toolbox import SetupError, ensure_library
from mcp_lockstep.waiting import wait_until


@cache
def throwaway_certificate() -> bytes:
    """The certificate and its key, in one PEM file. It is RSA, which the most cipher lists allow."""
    ensure_library("cryptography", lock="auth")
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    name = x509.Name.from_rfc4514_string("CN=mcp-lockstep")
    now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate = (
        x509.CertificateBuilder(
            name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        .add_extension(address, critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    return certificate.public_bytes(Encoding.PEM) + private


VERSION: Final = "1.30"
PROGRAM_VARIABLE: Final = "MCP_LOCKSTEP_NGINX"
_START_SECONDS: Final = 30
_LOG_LINES: Final = 3


@cache
def find_nginx() -> str:
    """The one that the variable names; else conda-forge's, so that every machine runs the same; else any."""
    if chosen := os.environ.get(PROGRAM_VARIABLE):
        if program := shutil.which(chosen):
            return str(Path(program).absolute())
        raise InputError(f"{PROGRAM_VARIABLE} is {chosen!r}, which is no program")
    try:
        return str(fetch("nginx", VERSION) / "sbin/nginx")
    except SetupError as error:
        if program := shutil.which("nginx"):
            return program
        raise SetupError(
            f"nginx is not on this machine, and could not be fetched. Install nginx {VERSION} or later, for "
            f"example with `brew install nginx` or from nginx.org, and put it on the PATH or in "
            f"{PROGRAM_VARIABLE}; or set MCP_LOCKSTEP_CHANNEL to a mirror of conda-forge. On Windows, use "
            f"WSL.\n{error}"
        ) from error


@dataclass(frozen=True)
class AccessLogEntry:
    """A request that has been through nginx."""

    tried: tuple[str, ...]
    """The addresses that it was offered to, in order."""
    seconds: float
    message: Mapping[str, Any]


@dataclass(frozen=True)
class Nginx:
    process: Process
    ports: Mapping[str, int]
    """By the address in a `listen`, the loopback port that stands for it."""
    folder: Path

    def origin(self, listen: Directive) -> str:
        return f"{'https' if is_tls(listen) else 'http'}://127.0.0.1:{self.ports[address_of(listen)]}"

    def passages(self) -> list[AccessLogEntry]:
        """Those that have ended."""
        lines = (self.folder / "trace.jsonl").read_text("utf-8", "replace").split("\n")[:-1]
        entries = {entry["id"]: entry for entry in map(json.loads, lines)}
        return [
            AccessLogEntry(
                tuple(re.findall(r"[^\s,]+:\d+", each["tried"])),
                float(each["seconds"]),
                json_object(each["body"].encode()),
            )
            for each in entries.values()
        ]

    def complaints(self) -> str:
        """The last errors that it logged."""
        lines = re.findall(
            r"\[(?:error|crit|alert)\] \S+ (?:\*\d+ )?(.*?)(?:, client: .*)?\n", self.process.log()
        )
        return "\n".join(f"nginx logged: {line}" for line in list(dict.fromkeys(lines))[-_LOG_LINES:])


def address_of(listen: Directive) -> str:
    """One spelling for each socket."""
    return re.sub(r"^(\*|0\.0\.0\.0):", "", listen.first)


def is_tls(listen: Directive) -> bool:
    return "ssl" in listen.arguments


def without_limits(directive: Directive) -> list[Directive]:
    """The gate calls faster than any client, and from one address."""
    return [] if directive.name in ("limit_req", "limit_conn") else [directive]


@contextmanager
def running_nginx(
    file: ProxyFile, upstreams: Mapping[str, Sequence[str]], edits: Sequence[Edit] = (without_limits,)
) -> Iterator[Nginx]:
    """`upstreams` has, for every upstream of the file, the loopback addresses to use in place of its own."""
    with ExitStack() as stack:
        folder = stack.enter_context(temporary_folder())
        addresses = dict.fromkeys(map(address_of, file.find("listen")))
        ports = {address: stack.enter_context(reserved_port()) for address in addresses}
        tree = edited(file.tree, _Wiring(ports, upstreams).edit)
        for edit in edits:
            tree = edited(tree, edit)
        text, origins = render([*parse(f"daemon off; pid nginx.pid; error_log stderr; {_user()}"), *tree])
        (folder / "nginx.conf").write_bytes(text.encode(errors="surrogateescape"))
        (folder / CERTIFICATE).write_bytes(throwaway_certificate())
        command = ["{program}", "-e", "stderr", "-p", "{folder}", "-c", "nginx.conf"]
        values = {"program": find_nginx(), "folder": str(folder)}
        process = stack.enter_context(Process(Server("nginx", cwd=folder, sandbox=None), command, values))
        # It writes this file once it has accepted its configuration, and listens on every port.
        started = (folder / "nginx.pid").exists
        wait_until(lambda: started() or process.exit_code is not None, _START_SECONDS)
        if not started():
            process.kill()
            raise InputError(_refusal(file, process.log(), origins, folder))
        for port in ports.values():
            trust(f"https://127.0.0.1:{port}", folder / CERTIFICATE)
        yield Nginx(process, ports, folder)


class _Wiring:
    def __init__(self, ports: Mapping[str, int], upstreams: Mapping[str, Sequence[str]]) -> None:
        self._ports, self._upstreams = ports, upstreams
        self._numbers: dict[tuple[tuple[str, ...], str], int] = {}

    def edit(self, directive: Directive) -> list[Directive]:
        if directive.name == "listen":
            return [directive.with_first(f"127.0.0.1:{self._ports[address_of(directive)]}")]
        if directive.name != "upstream" or directive.block is None:
            return [directive]
        replicas = tuple(self._upstreams[directive.first])
        servers = [each for each in directive.own("server") if "down" not in each.arguments[1:]]
        block: list[Directive] = []
        used: set[str] = set()
        for each in directive.block:
            if each.name != "server":
                block.append(each)
                continue
            each = each.saying(*(word for word in each.words if not re.fullmatch("resolve|service=.*", word)))
            if "down" in each.arguments[1:]:
                block.append(each.with_first(replicas[0]))
            # One address may be a name for many.
            elif len(servers) == 1 and self._is_sole(directive, replicas):
                block += (each.with_first(address) for address in replicas)
            elif (address := self._replica(each.first, replicas)) not in used or len(used) < len(replicas):
                used.add(address)
                block.append(each.with_first(address))
        return [replace(directive, block=tuple(block))]

    def _is_sole(self, upstream: Directive, replicas: tuple[str, ...]) -> bool:
        return not any(
            tuple(others) == replicas for name, others in self._upstreams.items() if name != upstream.first
        )

    def _replica(self, address: str, replicas: tuple[str, ...]) -> str:
        """An address stands for the same replica in every upstream that names it."""
        known = sum(key[0] == replicas for key in self._numbers)
        return replicas[self._numbers.setdefault((replicas, address), known) % len(replicas)]


def _user() -> str:
    """Started by root, nginx would run its workers as nobody, who cannot enter its folder."""
    if sys.platform == "win32" or os.geteuid():
        return ""
    import grp

    return f"user root {grp.getgrgid(0).gr_name};"


def _refusal(file: ProxyFile, log: str, origins: Sequence[Directive], folder: Path) -> str:
    """What nginx said, with the owner's file and line in place of those of the copy."""

    def place(match: re.Match[str]) -> str:
        origin = origins[min(int(match[1]), len(origins)) - 1]
        return origin.place if origin.file else file.name

    said = re.sub(rf"{re.escape(str(folder))}/+nginx\.conf:(\d+)", place, log)
    lines = dict.fromkeys(re.findall(r"\[emerg\] (?:\d+#\d+: )?(.*)", said))
    return f"{file.name}: nginx refuses it: {'; '.join(lines) or said.strip() or 'it did not start in time'}"
