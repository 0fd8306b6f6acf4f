"""A lockstep.yml for existing servers, fit to commit: no secret, no path of one machine."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mcp_lockstep import secrets
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.yaml12 import flow
from mcp_lockstep.secrets.judge import (
    SCHEME,
    looks_like_a_key,
    named_arguments,
    names_a_secret,
    reads_as_words,
    secrets_in,
)

_HEADING: Final = """\
# `mcp-lockstep check` holds this server to its contract, and to the cases in contract/cases/.
version: 1
contract: contract/tools.contract.json
# The eras that it spoke when this file was written. Losing one fails the check.
eras: {eras}
"""
_HEADING_FOR_SEVERAL: Final = """\
# `mcp-lockstep check` holds each server to its own contract and cases, and to the eras that it spoke
# when this file was written.
version: 1
"""
_VERSIONS: Final = "\n# `mcp-lockstep gate` uses the first version; `gate --matrix` and CI use them all.\n"
_ADVICE: Final = """\
    # Each case gets a new process, and the sandbox throws away the files that it writes. For a database,
    # declare `services`. For any other state, name a `reset` command before a case changes it.
"""
_URL_ADVICE: Final = """\
    # Cases run against this server as it is. Name a `reset` command before you write one that changes
    # anything.
"""

# Every machine has these, so they are no secrets to be set.
_ALWAYS_SET: Final = ("HOME", "PATH", "USER")
_PLACEHOLDER: Final = re.compile(r"\$\{\w+\}|\{(?:scratch|port|upstream)\}")


@dataclass(frozen=True)
class StarterConfig:
    text: str
    entries: Mapping[str, str]
    """Each server's part of the text."""
    variables: tuple[str, ...]
    """What the file takes from the environment."""
    local_paths: tuple[str, ...]
    """Paths that another machine will not have."""
    local_url: bool


def settings_for(
    servers: Sequence[Server],
    root: Path,
    repository: Path,
    versions: Mapping[str, Sequence[str]] = {},
    private: Mapping[str, Collection[str]] = {},
) -> StarterConfig:
    """`versions` is by runtime. `private` names, by server, the variables whose values are never copied.

    A server that has a `contract` comes from a host's file, and the others from the command line.
    """
    writer = _EntryWriter(root, repository, taken=set(re.findall(r"\$\{(\w+)\}", repr(servers))))
    entries = {
        server.name: f"  {flow(server.name)}:\n"
        + "".join(f"    {line}\n" for line in writer.lines(server, private.get(server.name, ())))
        for server in servers
    }
    body = "".join(entries.values())
    text = _HEADING_FOR_SEVERAL if servers[0].contract else _HEADING.format(eras=flow(servers[0].eras))
    if versions:
        text += _VERSIONS + "".join(f"{key}: {flow(numbers)}\n" for key, numbers in versions.items())
    text += f"\nservers:\n{body}{_URL_ADVICE if all(server.url for server in servers) else _ADVICE}"
    paths = tuple(dict.fromkeys(writer.local_paths))
    return StarterConfig(text, entries, variables_in(body), paths, any(map(_is_local, servers)))


def variables_in(text: str) -> tuple[str, ...]:
    """The variables that a lockstep.yml names, and that must be set wherever the gate runs."""
    return tuple(dict.fromkeys(name for name in re.findall(r"\$\{(\w+)\}", text) if name not in _ALWAYS_SET))


def _is_local(server: Server) -> bool:
    if not server.url:
        return False
    from mcp_lockstep.launch.endpoint import endpoint_of

    return endpoint_of(server).loopback


class _EntryWriter:
    def __init__(self, root: Path, repository: Path, taken: set[str]) -> None:
        self.root, self.repository, self.taken = root, repository, taken
        self.local_paths: list[str] = []
        self.variables: dict[tuple[str, str], str] = {}
        self.server = Server("", cwd=root)

    def lines(self, server: Server, private: Collection[str]) -> Iterator[str]:
        self.server = server
        if server.url:
            yield f"url: {flow(self.url(server.url))}"
            yield from ["sse: true"] if server.sse else []
        else:
            yield from self._command_lines(server)
        if server.runtime:
            yield f"runtime: {server.runtime}"
        if server.build:
            yield f"build: {flow(server.build)}"
        if server.sandbox is None:
            yield "sandbox: false"
        elif server.sandbox.connect or server.sandbox.read:
            lists = {"connect": server.sandbox.connect, "read": list(map(self.readable, server.sandbox.read))}
            yield f"sandbox: {flow({key: items for key, items in lists.items() if items})}"
        for key, entries in (("env", server.env), ("headers", server.headers)):
            if entries:
                yield f"{key}:"
            for name, text in entries.items():
                hidden = name in private or self.is_private(text, in_env=key == "env")
                yield f"  {flow(name)}: {flow(self.value(name, text, hidden=hidden, in_env=key == 'env'))}"
        if server.contract and server.cases:
            yield f"eras: {flow(server.eras)}"
            yield f"contract: {flow(self.relative(server.contract))}"
            yield f"cases: {flow(self.relative(server.cases))}"

    def _command_lines(self, server: Server) -> Iterator[str]:
        program, *words = (server.http or server).command
        # Such as the password in `mysql -pSECRET`, which only the other words give away.
        in_context = secrets_in([program, *words], setting=True)
        arguments = [
            word.removesuffix(value)
            + self.value(name, value, hidden=any(value.endswith(secret) for secret in in_context))
            for word, (name, value) in zip(words, named_arguments(words), strict=True)
        ]
        command = f"command: {flow([self.program(program), *arguments])}"
        yield from ["http:", f"  {command}"] if server.http else [command]
        if server.cwd != self.root:
            yield f"cwd: {flow(self.relative(server.cwd))}"
            if not server.cwd.is_relative_to(self.repository):
                self.local_paths.append(str(server.cwd))

    def is_private(self, text: str, *, in_env: bool) -> bool:
        """In a host's file, all values are private but repository paths in `env` and words in headers."""
        if not (self.server.contract and text):
            return False
        in_repository = Path(text).is_absolute() and Path(text).is_relative_to(self.repository)
        return not in_repository if in_env else not reads_as_words(text)

    def relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def readable(self, path: Path) -> str:
        """The path as `sandbox.read` takes it."""
        if path.is_relative_to(self.repository):
            return self.relative(path)
        return self.path(str(path)).replace("${HOME}", "~", 1)

    def program(self, word: str) -> str:
        path = Path(word)
        if (
            path.is_absolute()
            and not path.is_relative_to(self.repository)
            and shutil.which(path.name) == word
        ):
            return path.name
        return self.path(word)

    def url(self, text: str) -> str:
        """The URL with a variable for each secret in it, or else one variable for the whole URL."""

        def password(match: re.Match[str]) -> str:
            return match[1] + self.value("URL_PASSWORD", match[2])

        def parameter(match: re.Match[str]) -> str:
            return f"{match[1]}={self.value(match[1], match[2])}"

        def segment(match: re.Match[str]) -> str:
            # Hosted servers often have their key in the path.
            return f"${{{self.variable('URL_KEY', match[0])}}}" if _is_random(match[0]) else match[0]

        text = re.sub(r"(?<=[^/]/)[\w=%~+-]{20,}(?=[/?]|\Z)", segment, text)
        text = re.sub(r"^(\w+://(?:[^/:@]*:)?)([^/]+)(?=@)", password, text)
        text = re.sub(r"(?<=[?&])([^=&]+)=([^&#/][^&#]*)", parameter, text)
        return self.value("SERVER_URL", text)

    def value(self, name: str, text: str, *, hidden: bool = False, in_env: bool = False) -> str:
        """A text that holds a secret becomes a variable. Beside a placeholder, only the secret does."""
        judged = secrets_in(text, name, setting=True)
        judged.update(text[found.start : found.end] for found in secrets.find(text))
        if not _PLACEHOLDER.search(text):
            if not (hidden or judged or (self.server.contract and _holds_key(text))):
                return self.path(text)
            secret = text if in_env and hidden else SCHEME.sub("", text, count=1)
            return f"{text.removesuffix(secret)}${{{self.variable(name, secret, in_env=in_env)}}}"
        if self.server.contract:
            judged.update(filter(_is_random, re.findall(r"[\w+=-]+", _PLACEHOLDER.sub(" ", text))))
        written = sorted(
            (secret for secret in judged if not _PLACEHOLDER.search(secret)), key=len, reverse=True
        )
        pattern = "|".join([_PLACEHOLDER.pattern, *map(re.escape, written)])

        def spelt(match: re.Match[str]) -> str:
            return f"${{{self.variable(f'{name}_SECRET', match[0])}}}" if match[0] in written else match[0]

        return self.path(re.sub(pattern, spelt, text))

    def variable(self, name: str, secret: str, *, in_env: bool = False) -> str:
        """The variable that already holds the secret, so that `check` works at once, or else a new one."""
        is_distinctive = len(secret) >= secrets.MIN_LENGTH and (
            names_a_secret(name) or not reads_as_words(secret)
        )
        # A plain value, such as `true`, is in other variables by chance.
        key = ("" if is_distinctive else name, secret)
        if key not in self.variables:
            # Every server's header is called Authorization, and every shell has a HOME of its own.
            if self.server.contract and (not in_env or name in ("HOME", "USER")):
                name = f"{self.server.name}_{name.lstrip('-') or 'SECRET'}"
            own = (
                re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_").upper().lstrip("0123456789")
                or "SERVER_SECRET"
            )
            holders = sorted(
                holder for holder, value in os.environ.items() if value == secret and holder.isidentifier()
            )
            if holders and own not in holders and is_distinctive:
                own = holders[0]
            while own in self.taken and own not in holders:
                own += "_2"
            self.taken.add(own)
            self.variables[key] = own
            secrets.register_variable(own, secret)  # The starter cases must not hold it either.
        return self.variables[key]

    def path(self, text: str) -> str:
        path = Path(text)
        if not path.is_absolute():
            if self.repository.is_absolute() and f"{self.repository}/" in text:
                self.local_paths.append(text)
            return text
        if path.is_relative_to(self.repository):
            relative = Path(os.path.relpath(path, self.server.cwd)).as_posix()
            # Without a slash, a program would be looked for on PATH.
            return relative if "/" in relative or relative in (".", "..") else f"./{relative}"
        if os.path.lexists(path.parent) and path.parent != Path(path.anchor):
            self.local_paths.append(text)
        home = os.environ.get("HOME")
        if home and Path(home).parent != Path(home) and path.is_relative_to(home):
            return f"${{HOME}}/{path.relative_to(home).as_posix()}"
        return text


def _is_random(word: str) -> bool:
    uuid = re.fullmatch(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", word)
    return bool(uuid) or looks_like_a_key(word)


def _holds_key(text: str) -> bool:
    """Whether a value from a host's file has a random-looking word, also inside JSON or a URL's path."""
    return any(map(_is_random, re.split(r'["/]' if re.match(r"\{|\w+://", text) else r"\s", text)))
