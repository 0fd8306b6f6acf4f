"""A server under test, as lockstep.yml or the command line describes it."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final, Literal
from urllib.parse import urlsplit

from mcp_lockstep.documents import Mistakes, Pointer
from mcp_lockstep.documents.validate import likely_meant
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError

_PLACEHOLDER: Final = re.compile(r"(\$?)\{([A-Za-z_][A-Za-z0-9_]*|services\.[\w.-]+)\}")
DOLLAR: Final = "{$}"
"""A dollar sign that starts no variable: `{$}{NAME}` reaches the server as `${NAME}`."""

TransportName = Literal["stdio", "http"]


@dataclass(frozen=True)
class Http:
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    path: str = "/mcp"
    proxy: Path | None = None
    """The config file of the nginx that the server is deployed behind."""


@dataclass(frozen=True)
class Auth:
    env: Mapping[str, str]
    scopes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Upstream:
    env: Mapping[str, str] = field(default_factory=dict)
    idempotency_header: str = "Idempotency-Key"
    openapi: Path | None = None


@dataclass(frozen=True)
class SandboxSettings:
    connect: tuple[str, ...] = ()
    """The addresses that the server may reach: each is `HOST:PORT`, or the path of a Unix socket."""
    read: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Service:
    name: str
    use: str = ""
    """One of launch/databases.py, or empty for a service that `command` starts."""
    version: str = ""
    command: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    setup: str | tuple[str, ...] = ()
    """A file, by its path from the server's `cwd`, or a command."""


@dataclass(frozen=True)
class Server:
    name: str
    command: tuple[str, ...] = ()
    cwd: Path = field(default_factory=Path.cwd)
    env: Mapping[str, str] = field(default_factory=dict)
    eras: tuple[Era, ...] = ()
    """The declared eras. Empty if they are to be detected."""
    install: Literal["uv", "npm"] | None = None
    runtime: Literal["python", "node"] | None = None
    """The runtime whose versions `mcp-lockstep gate` tries. Other commands start the server as it is."""
    build: str | tuple[str, ...] = ()
    """The command to run in `cwd` before the server starts: a line for a shell, or a list of words."""
    publish: bool = False
    restart: bool = True
    reset: tuple[str, ...] = ()
    url: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    ca_file: Path | None = None
    http: Http | None = None
    auth: Auth | None = None
    upstream: Upstream | None = None
    sse: bool | None = False
    """Whether `url` is on the old HTTP+SSE transport. None where a host's file leaves that open."""
    contract: Path | None = None
    cases: Path | None = None
    """The server's own, or else the one at the top of lockstep.yml. None for a server on the command line."""
    answers: Path | None = None
    """The cases whose replies the fake upstream gives to requests with no script, if not `cases`."""
    sandbox: SandboxSettings | None = SandboxSettings()
    """None if the sandbox is turned off."""
    calls: Literal["written", "recorded", "made-up", "live"] = "written"
    """The kind of calls that the server is started for, which decides how tight its sandbox is.

    Live calls are the user's own, made in order to be recorded.
    """
    fake_upstream: str = ""
    """The `HOST:PORT` of the running fake upstream, to which a sandbox takes every HTTP request."""
    fakes: tuple[str, ...] = ()
    """The `HOST:PORT` of each fake service that runs for the server."""
    services: tuple[Service, ...] = ()
    """The services that its settings name."""

    @property
    def uses_scratch(self) -> bool:
        http = self.http or Http()
        settings = (*self.command, *self.env.values(), *http.command, *http.env.values())
        return not self.url and any("{scratch}" in text for text in settings)

    @property
    def declares_state(self) -> bool:
        """Whether the user has said where the server's state lies, and so that tests may change it."""
        return self.uses_scratch or bool(self.reset or self.services)

    @property
    def transports(self) -> tuple[TransportName, ...]:
        declared: dict[TransportName, object] = {"stdio": self.command, "http": self.http or self.url}
        return tuple(name for name, settings in declared.items() if settings)

    def reaching(self, url: str) -> "Server":
        """The server with a way out of its sandbox to the fake at this URL."""
        return replace(self, fakes=(*self.fakes, urlsplit(url).netloc))

    def on_sse(self, sse: bool) -> "Server":
        """A copy with `sse` set. That transport has only the legacy era."""
        return replace(self, sse=sse, eras=("legacy",) if sse else self.eras)


def connect_mistake(text: str) -> str | None:
    """Why the text cannot stand under `sandbox.connect`."""
    match = re.fullmatch(r"(?:\[::1\]|[\w.-]+):(\d{1,5})|/.+", text)
    if match and 0 < int(match[1] or 1) < 1 << 16:
        return None
    return "must be HOST:PORT, as in localhost:5432, or the path of a Unix socket"


def expand(text: str, values: Mapping[str, str]) -> str:
    """Fill in `{name}` from the values, `${NAME}` from the environment, and `{$}`. Other braces stay."""
    if DOLLAR in text:
        return "$".join(expand(part, values) for part in text.split(DOLLAR))

    def fill(match: re.Match[str]) -> str:
        dollar, name = match.groups()
        if not dollar:
            return values.get(name, match.group())
        if name not in os.environ:
            raise InputError(f"a server's settings name ${{{name}}}, which is not set in the environment")
        return os.environ[name]

    return _PLACEHOLDER.sub(fill, text)


def fill_in(env: Mapping[str, str], values: Mapping[str, str]) -> dict[str, str]:
    return {name: fill_text(text, values) for name, text in env.items()}


def fill_text(text: str, values: Mapping[str, str]) -> str:
    """Fill in only these `{name}`s, and leave all others for when the server starts."""

    def fill(match: re.Match[str]) -> str:
        return match.group() if match[1] else values.get(match[2], match.group())

    return _PLACEHOLDER.sub(fill, text)


def misspelt_placeholders(settings: Any, at: Pointer, names: Sequence[str]) -> Mistakes:
    """The `{name}`s that would reach the server as they are, and are one slip away from one of these."""
    for pointer, text in strings(settings):
        for dollar, name in _PLACEHOLDER.findall(text):
            if not dollar and (meant := likely_meant(name, names)):
                yield [*at, *pointer], f"{{{name}}} is not filled in; did you mean {{{meant}}}?"
