"""A closed network: the server reaches only the addresses that it is given, and each refusal is noted.

In the server's namespace every IPv4 address is local and every name resolves, so a connection to anywhere
is refused at once. The gate listens there for the allowed addresses, and passes those connections on. It also
listens on the ports of HTTP, at every address, and takes those connections to the fake upstream.
"""

import ctypes
import ipaddress
import re
import selectors
import socket
import struct
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final

Address = tuple[str, int]
_Connect = Callable[[Address], socket.socket]
"""Makes the far end of a connection, given the address that the near end was meant for."""

_LOOPBACK: Final = "127.0.0.1"
_FIRST_NAMED: Final = ipaddress.ip_address("127.1.0.1")
_SECONDS: Final = 30
_CHUNK_BYTES: Final = 1 << 16
# The netlink request for `ip route add local 0.0.0.0/0 dev lo`.
_ALL_LOCAL: Final = struct.pack("IHHII8BIHHI", 36, 24, 0x401, 0, 0, 2, 0, 0, 0, 255, 3, 254, 2, 0, 8, 4, 1)
_RESET_AND_ACK: Final = 0x14
_SO_ATTACH_FILTER: Final = 26
# A BPF program, so that no other packet costs us time: skip the IP header, load TCP's flags, keep or drop.
_ONLY_RESETS: Final = (
    *((0xB1, 0, 0, 0), (0x50, 0, 0, 13), (0x15, 0, 1, _RESET_AND_ACK)),
    *((0x06, 0, 0, _CHUNK_BYTES), (0x06, 0, 0, 0)),
)
_TCP_STATES: Final = {"LISTEN": "0A", "CLOSE_WAIT": "08"}

_published: Final[dict[Address, _Connect]] = {}
"""The way into the sandbox behind each published address, which spares other sandboxes a second relay."""


def address_of(text: str) -> Address:
    host, _, port = text.rpartition(":")
    return host.strip("[]").lower(), int(port)


class ClosedNetwork:
    def __init__(self, allowed: Iterable[Address], ports: Mapping[int, Address | None]) -> None:
        """`ports` are open at every address. Each leads to a proxy, or (None) to the real host."""
        self._allowed, self._ports = list(dict.fromkeys(allowed)), ports
        self._channel, self.far_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        """`far_end` is for `socket_source.py`."""
        self._channel.settimeout(_SECONDS)
        self._lock = threading.Lock()
        self._selector = selectors.DefaultSelector()
        self._open: set[socket.socket] = set()
        self._names: dict[str, str] = {}
        self._own_ports: set[int] = {*ports, *(port for _, port in self._allowed)}
        self._refused: dict[Address, None] = {}
        self._watcher: socket.socket | None = None
        self._server_port: int | None = None

    def system_files(self) -> dict[Path, str]:
        hosts = f"{_LOOPBACK} localhost {socket.gethostname()}\n::1 localhost\n"
        return {Path("/etc/hosts"): hosts, Path("/etc/resolv.conf"): f"nameserver {_LOOPBACK}\n"}

    def open(self, *, listens: bool) -> None:
        """Once `socket_source.py` has been started: set the network up, then let the server start.

        A server that `listens` can be published later, for which that helper stays.
        """
        self.far_end.close()
        with self._inside(socket.AF_NETLINK, socket.SOCK_RAW) as routes:
            routes.send(_ALL_LOCAL)
        self._watcher = self._inside(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_TCP)
        self._watcher.setblocking(False)
        program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in _ONLY_RESETS))
        where = struct.pack("HP", len(_ONLY_RESETS), ctypes.addressof(program))
        self._watcher.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, where)
        self._serve(self._watcher, lambda _: self._note_refusals())
        resolver = self._inside(socket.AF_INET, socket.SOCK_DGRAM)
        resolver.bind((_LOOPBACK, 53))
        self._serve(resolver, self._answer_query)
        for host, port in self._allowed:
            for family, address in self._addresses_of(host):
                with suppress(OSError):  # There may be no IPv6.
                    self._forward(self._inside(family), (address, port), partial(_connect, (host, port)))
        for port, proxy in self._ports.items():
            connect = partial(_tunnel, proxy) if proxy else partial(_connect, None)
            self._forward(self._inside(socket.AF_INET), ("0.0.0.0", port), connect)
        self._channel.send(bytes([0, listens]))
        threading.Thread(target=self._run, daemon=True).start()

    def publish(self, port: int) -> bool:
        """If the server listens on this port by now, offer it on the machine's loopback too."""
        self._server_port = port
        try:
            self._connect_to_server((_LOOPBACK, port)).close()
        except OSError:
            return False
        self._forward(socket.socket(), (_LOOPBACK, port), self._connect_to_server)
        _published[_LOOPBACK, port] = self._connect_to_server
        return True

    def refused(self) -> list[str]:
        """The addresses that the server tried and could not reach, each as `HOST:PORT`."""
        self._note_refusals()
        return [f"{self._name_of(host)}:{port}" for host, port in self._refused.copy()]

    def addresses(self, member: int, status: str) -> set[Address]:
        """The local addresses of the server's TCP sockets in one of psutil's states. `member` is a pid."""
        found = set()
        for table in ("tcp", "tcp6"):
            with suppress(OSError):
                text = Path(f"/proc/{member}/net/{table}").read_text()
                for host, port in re.findall(rf": (\w+):(\w+) \S+ {_TCP_STATES[status]} ", text):
                    words = (int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", host))
                    found.add((str(ipaddress.ip_address(b"".join(words))), int(port, 16)))
        return {address for address in found if address[1] not in self._own_ports}

    def close(self) -> None:
        self._note_refusals()
        if _published.get(address := (_LOOPBACK, self._server_port or 0)) == self._connect_to_server:
            del _published[address]
        for end in (*self._open.copy(), self._channel, self.far_end):
            _hang_up(end)

    def _inside(self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> socket.socket:
        with self._lock:
            self._channel.send(bytes([family, kind, protocol]))
            _, descriptors, _, _ = socket.recv_fds(self._channel, 1, 1)
        if not descriptors:
            raise OSError("the sandbox's network cannot be set up")
        made = socket.socket(fileno=descriptors[0])
        made.set_inheritable(False)
        return made

    def _connect_to_server(self, meant: Address) -> socket.socket:
        """It takes IPv6 if binding to `localhost` gave the server that address alone."""
        for family, address in self._addresses_of("localhost"):
            end = self._inside(family)
            end.settimeout(_SECONDS)
            if end.connect_ex((address, meant[1])) == 0:
                return end
            end.close()
        raise ConnectionRefusedError

    def _addresses_of(self, host: str) -> Iterator[tuple[int, str]]:
        if host in ("localhost", _LOOPBACK, "::1", socket.gethostname().lower()):
            yield from ((socket.AF_INET, _LOOPBACK), (socket.AF_INET6, "::1"))
        else:
            yield socket.AF_INET, host if re.fullmatch(r"[\d.]+", host) else self._resolved(host)

    def _resolved(self, name: str) -> str:
        return self._names.setdefault(name, str(_FIRST_NAMED + len(self._names)))

    def _name_of(self, address: str) -> str:
        names = {own: name for name, own in self._names.copy().items()} | {_LOOPBACK: "localhost"}
        return names.get(address, address)

    def _serve(self, end: socket.socket, handle: Callable[[socket.socket], None]) -> None:
        self._open.add(end)
        self._selector.register(end, selectors.EVENT_READ, handle)

    def _run(self) -> None:
        with self._selector:
            while self._channel.fileno() >= 0:  # Until `close`.
                for key, _ in self._selector.select(0.5):
                    with suppress(OSError, ValueError, IndexError):
                        key.data(key.fileobj)

    def _answer_query(self, resolver: socket.socket) -> None:
        """Answer a DNS query. The names that made-up calls use, such as `example.invalid`, do not exist."""
        query, asker = resolver.recvfrom(512)
        labels, end = [], 12
        while query[end]:
            labels.append(query[end + 1 : end + 1 + query[end]].decode("ascii").lower())
            end += 1 + query[end]
        exists = labels[-1] != "invalid"
        record = b""
        if exists and query[end + 1 : end + 3] == b"\0\1":
            address = socket.inet_aton(self._resolved(".".join(labels)))
            record = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + address
        head = struct.pack("!5H", 0x8180 if exists else 0x8183, 1, bool(record), 0, 0)
        resolver.sendto(query[:2] + head + query[12 : end + 5] + record, asker)

    def _note_refusals(self) -> None:
        """Record the connections that the kernel refused, by its resets with the sequence number 0."""
        with suppress(OSError):
            while self._watcher and (packet := self._watcher.recv(80)):
                port, _, sequence = struct.unpack_from("!HHI", packet, (packet[0] & 15) * 4)
                if not sequence and port != self._server_port:
                    self._refused[socket.inet_ntoa(packet[12:16]), port] = None

    def _forward(self, listener: socket.socket, address: Address, connect: _Connect) -> None:
        def accept(_: socket.socket) -> None:
            threading.Thread(target=self._relay, args=(listener.accept()[0], connect), daemon=True).start()

        self._open.add(listener)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        # One port may have a listener for every address, and others for single ones, which come first.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, address[1] in self._ports)
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        self._serve(listener, accept)

    def _relay(self, near: socket.socket, connect: _Connect) -> None:
        host, port, *_ = near.getsockname()
        with near, suppress(OSError), connect((self._name_of(host), port)) as far:
            self._open |= {near, far}
            for end in (near, far):
                end.settimeout(None)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            back = threading.Thread(target=_pass_on, args=(far, near), daemon=True)
            back.start()
            _pass_on(near, far)
            back.join()  # `close` ends it at the latest.
            self._open -= {near, far}


def _connect(fixed: Address | None, meant: Address) -> socket.socket:
    address = fixed or meant
    shortcut = _published.get(address)
    return shortcut(address) if shortcut else socket.create_connection(address, _SECONDS)


def _tunnel(proxy: Address, meant: Address) -> socket.socket:
    end = socket.create_connection(proxy, _SECONDS)
    end.sendall(f"CONNECT {meant[0]}:{meant[1]} HTTP/1.1\r\n\r\n".encode())
    end.recv(_CHUNK_BYTES)  # The proxy accepts in one short write, and then waits for the client.
    return end


def _pass_on(source: socket.socket, target: socket.socket) -> None:
    """Copy one direction of a connection. A side that stops reading may still have an answer on its way."""
    with suppress(OSError):
        while chunk := source.recv(_CHUNK_BYTES):
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _hang_up(end: socket.socket) -> None:
    """Shut a socket down and close it. Closing alone does not wake a thread that waits on it."""
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()
