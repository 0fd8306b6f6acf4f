"""The owner's nginx file as a tree, edited to run on this machine without root and to reach nothing else."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError

_TOKEN: Final = re.compile(
    r"""(?P<blank>[ \t\r\n]+|\#[^\n]*) | (?P<mark>[;{}])
    | (?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')(?=[ \t\r\n;{)]|\Z)
    | (?!["'])(?:\\.|\$\{|[^ \t\r\n;{])+""",
    re.VERBOSE | re.DOTALL,
)
_MOST_DEPTH: Final = 50
# Their entries are data, whatever they are called.
_TABLES: Final = ("map", "geo", "types", "split_clients", "charset_map")


@dataclass(frozen=True)
class Directive:
    words: tuple[str, ...]
    """The name and the arguments as written, with their quotes."""
    block: "tuple[Directive, ...] | None" = None
    file: str = ""
    line: int = 0
    broken: bool = False
    """The syntax breaks down here. The words are what nginx must read in order to say how."""

    @property
    def name(self) -> str:
        return "" if self.broken else _unquoted(self.words[0])

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(map(_unquoted, self.words[1:]))

    @property
    def first(self) -> str:
        return next(iter(self.arguments), "")

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def saying(self, *words: str) -> "Directive":
        """A directive with other words, at this one's file and line."""
        return replace(self, words=words)

    def with_first(self, argument: str) -> "Directive":
        """The directive with another first argument. One without arguments stays, for nginx to refuse."""
        return self.saying(self.words[0], argument, *self.words[2:]) if self.arguments else self

    def own(self, name: str) -> list["Directive"]:
        """The directives of this name that stand directly in this one's block."""
        return [directive for directive in self.block or () if directive.name == name]

    def __str__(self) -> str:
        return " ".join(self.words)


Tree = tuple[Directive, ...]
Edit = Callable[[Directive], Iterable[Directive]]
"""A function from a directive to the directives that take its place."""


def parse(text: str, file: str = "") -> Tree:
    """Parse an nginx file. Bad syntax is kept, since nginx says best what is wrong with it."""
    blocks: list[list[Directive]] = [[]]
    words: list[str] = []
    position, line, start = 0, 1, 1
    rest = ""
    while position < len(text):
        token = _TOKEN.match(text, position)
        mark = token and token["mark"]
        start = start if words else line
        if token is None or (mark in (";", "{") and not words) or (mark == "}" and words):
            rest = text[position:]
            break
        if mark == "}" and len(blocks) == 1:
            rest = "}" * _MOST_DEPTH**2  # However deep an `include` has put this file, one is too many.
            break
        if mark == "}":
            _close(blocks)
        elif mark:
            blocks[-1].append(Directive(tuple(words), file=file, line=start))
            words = []
            if mark == "{":
                _open(blocks, f"{file}:{line}")
        elif not token["blank"]:
            words.append(token[0])
        position, line = token.end(), line + token[0].count("\n")
    if words or rest or len(blocks) > 1:
        blocks[-1].append(Directive((*words, rest), file=file, line=start, broken=True))
    while len(blocks) > 1:
        _close(blocks)
    return tuple(blocks[0])


def _open(blocks: list[list[Directive]], place: str) -> None:
    if len(blocks) >= _MOST_DEPTH:
        raise InputError(f"{place}: blocks are nested more than {_MOST_DEPTH} deep")
    blocks.append([])


def _close(blocks: list[list[Directive]]) -> None:
    inner = tuple(blocks.pop())
    blocks[-1][-1] = replace(blocks[-1][-1], block=inner)


def edited(tree: Sequence[Directive], edit: Edit, *, tables: bool = False) -> Tree:
    """Each directive passes through the edit once, the innermost first."""
    result: list[Directive] = []
    for directive in tree:
        if directive.block is not None and (tables or directive.name not in _TABLES):
            directive = replace(directive, block=edited(directive.block, edit, tables=tables))
        result += edit(directive)
    return tuple(result)


def named(tree: Sequence[Directive], *names: str) -> Iterator[Directive]:
    """The directives with these names, at any depth."""
    for directive in tree:
        if directive.name in names:
            yield directive
        if directive.name not in _TABLES:
            yield from named(directive.block or (), *names)


def render(tree: Sequence[Directive]) -> tuple[str, list[Directive]]:
    """The text, and for each of its lines the directive that it belongs to."""
    lines: list[str] = []
    origins: list[Directive] = []
    for text, directive in _statements(tree):
        lines.append(text)
        origins += [directive] * (text.count("\n") + 1)
        if directive.broken:
            break
    return "\n".join(lines), origins


def _statements(tree: Sequence[Directive]) -> Iterator[tuple[str, Directive]]:
    for directive in tree:
        if directive.block is None:
            yield f"{directive}{'' if directive.broken else ';'}", directive
        else:
            yield f"{directive} {{", directive
            yield from _statements(directive.block)
            yield "}", directive


def _unquoted(word: str) -> str:
    return word[1:-1] if word.startswith(('"', "'")) else word


CERTIFICATE: Final = "certificate.pem"
"""The file with the certificate and its key, in the folder that nginx runs in."""
_NGINX_HOME: Final = r"^(/usr/local|/opt/homebrew)?/etc/nginx/"
_MOST_INCLUDES: Final = 100
_MOST_BYTES: Final = 4 << 20
_TEMPORARY: Final = [f"{kind}_temp_path" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")]
# These directives are about the deployment's machine, and of no consequence to a client.
_OF_THE_MACHINE: Final = (
    *("daemon", "user", "pid", "lock_file", "error_log", "working_directory", "use", "master_process"),
    *("worker_priority", "worker_cpu_affinity", "worker_rlimit_*", "proxy_bind", "proxy_store", "state"),
    *("ssl_dhparam", "ssl_password_file", "ssl_session_ticket_key", "ssl_trusted_certificate", "proxy_ssl_*"),
    *("ssl_stapling*", "ssl_key_log", "resolver_timeout"),
)
# These directives would turn the gate away, or need another service or another build of nginx.
_UNTRIED: Final = (
    *("allow", "deny", "auth_basic*", "auth_request", "load_module", "http3*", "quic_*"),
    *("ssl_verify_client", "ssl_client_certificate", "ssl_crl", "ssl_ocsp*"),
)
# A directive with more arguments lacks a semicolon and has swallowed the next. nginx must get to see that.
_MOST_ARGUMENTS: Final = 2


@dataclass(frozen=True)
class ProxyFile:
    name: str
    tree: Tree
    """The file and its includes. Each proxy_pass leads to an `upstream`, whose addresses are to be set."""
    left_out: Sequence[str]
    """What the file has and this tree does not, each with its place."""

    def find(self, *names: str) -> list[Directive]:
        return list(named(self.tree, *names))


def load_proxy_file(path: Path) -> ProxyFile:
    """Load a whole nginx.conf, or a part for conf.d/ that holds `upstream` and `server` blocks."""
    reader = _Reader(path.parent)
    tree = reader.read(path)
    if not any(directive.name in ("http", "events") for directive in tree):
        tree = (*parse("events {}"), Directive(("http",), tree))
    router = _Router({upstream.first.lower() for upstream in named(tree, "upstream")}, reader.left_out)
    tree = edited(edited(tree, reader.localise), router.keep_default_host)
    tree = edited(edited(tree, router.to_upstream), lambda directive: _with_settings(directive, router.added))
    return ProxyFile(display(path), tree, reader.left_out)


@dataclass
class _Reader:
    home: Path
    left_out: list[str] = field(default_factory=list)
    files_read: int = 0

    def read(self, path: Path) -> Tree:
        self.files_read += 1
        if self.files_read > _MOST_INCLUDES:
            raise InputError(f"{display(path)}: includes itself, or is one of over {_MOST_INCLUDES} includes")
        try:
            if path.stat().st_size > _MOST_BYTES:
                raise InputError(f"{display(path)}: is larger than the limit of {_MOST_BYTES >> 20} MiB")
            text = path.read_bytes().decode(errors="surrogateescape")
        except OSError as error:
            raise InputError(f"{display(path)}: cannot be read: {error.strerror}") from error
        if text.startswith("\ufeff") or "\0" in text:
            raise InputError(f"{display(path)}: nginx reads only UTF-8 without a byte order mark; save it so")
        return edited(parse(text, display(path)), self._included, tables=True)

    def _included(self, directive: Directive) -> Sequence[Directive]:
        """Replace an `include` with its files. /etc/nginx stands for the folder of the owner's file."""
        if directive.name != "include" or len(directive.arguments) != 1 or directive.block is not None:
            return [directive]
        pattern = re.sub(_NGINX_HOME, "", directive.first)
        files = [] if pattern.startswith("/") or not pattern else sorted(self.home.glob(pattern))
        if not files and Path(pattern).name not in ("mime.types", "fastcgi_params", "uwsgi_params"):
            if not (directive.first.startswith("/") or "*" in pattern):
                raise InputError(f"{directive.place}: there is no {display(self.home / pattern)} to include")
            self.left_out.append(f"{directive.place}: {directive} (not in the repo)")
        return [included for file in files for included in self.read(file)]

    def localise(self, directive: Directive) -> Iterator[Directive]:
        name, plain = directive.name, directive.block is None and len(directive.arguments) <= _MOST_ARGUMENTS
        directive = directive.saying(
            *(re.sub(r"\$(server_port\b|\{server_port\})", "${lockstep_port}", w) for w in directive.words)
        )
        if name == "resolver" or (plain and _is_one_of(name, _OF_THE_MACHINE)):
            return
        if name in ("stream", "mail") or (plain and _is_one_of(name, _UNTRIED)):
            self.left_out.append(f"{directive.place}: {directive}")
        elif name.endswith("_pass") and name != "proxy_pass":
            self.left_out.append(f"{directive.place}: {directive}")
            yield directive.saying("return", "404")
        elif name in ("ssl_certificate", "ssl_certificate_key"):
            yield directive.with_first(CERTIFICATE)
        elif name == "ssl_reject_handshake":  # The gate connects by address, and so sends no name with TLS.
            yield from parse(f"ssl_certificate {CERTIFICATE}; ssl_certificate_key {CERTIFICATE};")
        elif name.endswith(("_temp_path", "_cache_path")):
            yield directive.with_first(f"{name}-{directive.line}")
        elif name == "access_log":
            yield from [] if directive.arguments == ("off",) else [directive.with_first(os.devnull)]
            yield from parse("access_log trace.jsonl lockstep;")
        elif name == "listen":
            yield from self._listen(directive)
        elif name == "server" and directive.block is not None and not directive.own("listen"):
            yield replace(directive, block=(Directive(("listen", "80")), *directive.block))
        else:
            yield directive

    def _listen(self, directive: Directive) -> Iterator[Directive]:
        unfit = [word for word in directive.arguments if word in ("quic", "proxy_protocol")]
        self.left_out += (f"{directive.place}: {word} in {directive}" for word in unfit)
        if "quic" not in unfit:
            yield directive.saying(*(w for w in directive.words if w not in unfit and "ipv6only=" not in w))


@dataclass
class _Router:
    upstreams: set[str]
    left_out: list[str]
    added: list[Directive] = field(default_factory=list)
    """The upstreams and maps to add to the `http` block."""

    def keep_default_host(self, directive: Directive) -> list[Directive]:
        """By default nginx sends the address in proxy_pass as the Host, and `to_upstream` replaces that."""
        return [self._with_host(directive, []) if directive.name == "http" else directive]

    def _with_host(self, directive: Directive, inherited: list[Directive]) -> Directive:
        if directive.name not in ("http", "server", "location") or directive.block is None:
            return directive
        headers = directive.own("proxy_set_header") or inherited
        block = [self._with_host(child, headers) for child in directive.block]
        address = next((_split(target.first)[0] for target in directive.own("proxy_pass")), "$")
        sets_host = any(
            header.first.lower() == "host" and "$proxy_host" not in str(header) for header in headers
        )
        if not (sets_host or "$" in address or address.lower() in self.upstreams):
            others = [header for header in headers if header.first.lower() != "host"]
            host = "localhost" if address.startswith("unix:") else address
            block = [child for child in block if child.name != "proxy_set_header"]
            block = [*others, Directive(("proxy_set_header", "Host", f'"{host}"')), *block]
        return replace(directive, block=tuple(block))

    def to_upstream(self, directive: Directive) -> list[Directive]:
        if directive.name != "proxy_pass" or not re.match(r"(?i)https?://|.*\$", directive.first):
            return [directive]
        if directive.first.lower().startswith("https:"):
            self.left_out.append(f"{directive.place}: TLS between nginx and the server")
        address, path = _split(directive.first)
        if "$" not in directive.first:
            target = address if address.lower() in self.upstreams else self._upstream_for(address, directive)
            return [directive.with_first(f'"http://{target}{path}"')]
        # A variable may hold any address, so all but the file's own upstreams are mapped to the gate's.
        variable = f"lockstep_url_{len(self.added)}"
        own = "|".join(map(re.escape, sorted(self.upstreams))) or "(?!)"
        other = self._upstream_for(address, directive)
        table = f"""map {directive.words[1]} ${variable} {{
            volatile;
            "~*^https?://(?<lockstep_rest>({own})([/?].*)?)$" "http://$lockstep_rest";
            "~^[^/]*//[^/?]*(?<lockstep_rest>.*)" "http://{other}$lockstep_rest";
        }}"""
        self.added += parse(table)
        return [directive.with_first(f"${variable}")]

    def _upstream_for(self, address: str, source: Directive) -> str:
        for upstream in self.added:
            if [server.first for server in upstream.own("server")] == [address]:
                return upstream.first
        name = f"direct-{len(self.added)}"
        server = source.saying("server", f'"{address}"')
        self.added.append(replace(source, words=("upstream", name), block=(server,)))
        return name


def _split(url: str) -> tuple[str, str]:
    """The address and the path of a proxy_pass."""
    rest = url.partition("://")[2] or url
    parts = re.fullmatch(r"(unix:[^:]*):?(.*)|([^/]*)(.*)", rest, re.DOTALL)
    assert parts
    return parts[1] or parts[3], parts[2] or parts[4] or ""


def _with_settings(directive: Directive, added: Sequence[Directive]) -> list[Directive]:
    if directive.name != "http" or directive.block is None:
        return [directive]
    fields = {"id": "request_id", "tried": "upstream_addr", "status": "status"}
    fields |= {"seconds": "request_time", "body": "request_body"}
    entry = ",".join(f'"{name}":"${variable}"' for name, variable in fields.items())
    settings = f"log_format lockstep escape=json '{{{entry}}}'; access_log trace.jsonl lockstep;"
    settings += "".join(f"{name} {name};" for name in _TEMPORARY if not directive.own(name))
    # Last, since nginx refuses a map that comes before the owner's `map_hash_bucket_size`.
    port = parse("map $scheme $lockstep_port { https 443; default 80; }")
    return [replace(directive, block=(*parse(settings), *directive.block, *added, *port))]


def _is_one_of(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatch(name, pattern) for pattern in patterns)


def place_in(file: ProxyFile, name: str, holding: str = "") -> dict[str, Any]:
    """A finding's place: the last directive of this name that holds the text, or else the file."""
    found = [
        directive
        for directive in file.find(name)
        if directive.file and holding.lower() in str(directive).lower()
    ]
    return {"file": found[-1].file, "line": found[-1].line} if found else {"file": file.name}
