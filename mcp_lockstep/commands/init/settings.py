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
from mcp_lockstep.documents.yaml_writer import flow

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
    # Each case gets a new process and an empty {scratch} folder. Point the server's state there, in
    # `command` or `env`, or name a `reset` command, before you write a case that changes anything.
"""
_URL_ADVICE: Final = """\
    # Cases run against this server as it is. Name a `reset` command before you write one that changes
    # anything.
"""

# Every machine has these, so they are no secrets to be set.
_ALWAYS_SET: Final = ("HOME", "PATH", "USER")


@dataclass(frozen=True)
class Settings:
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
) -> Settings:
    """`versions` is by runtime. `private` names, by server, the variables whose values are never copied.

    A server that has a `contract` comes from a host's file, and the others from the command line.
    """
    writer = _Writer(root, repository, taken=set(re.findall(r"\$\{(\w+)\}", repr(servers))))
    entries = {
        each.name: f"  {flow(each.name)}:\n"
        + "".join(f"    {line}\n" for line in writer.lines(each, private.get(each.name, ())))
        for each in servers
    }
    body = "".join(entries.values())
    text = _HEADING_FOR_SEVERAL if servers[0].contract else _HEADING.format(eras=flow(servers[0].eras))
    text += _VERSIONS * bool(versions) + "".join(f"{key}: {flow(each)}\n" for key, each in versions.items())
    text += f"\nservers:\n{body}{_URL_ADVICE if all(each.url for each in servers) else _ADVICE}"
    paths = tuple(dict.fromkeys(writer.local_paths))
    return Settings(text, entries, variables_in(body), paths, any(map(_is_local, servers)))


def variables_in(text: str) -> tuple[str, ...]:
    """The variables that a lockstep.yml names, and that must be set wherever the gate runs."""
    return tuple(dict.fromkeys(name for name in re.findall(r"\$\{(\w+)\}", text) if name not in _ALWAYS_SET))


def _is_local(server: Server) -> bool:
    if not server.url:
        return False
    from mcp_lockstep.launch.endpoint import endpoint_of

    return endpoint_of(server).loopback


class _Writer:
    def __init__(self, root: Path, repository: Path, taken: set[str]) -> None:
        self.root, self.repository, self.taken = root, repository, taken
        self.local_paths: list[str] = []
        self.variables: dict[str, str] = {}
        self.server = Server("", cwd=root)

    def lines(self, server: Server, private: Collection[str]) -> Iterator[str]:
        self.server = server
        if server.url:
            yield f"url: {flow(self.url(server.url))}"
            yield from ["sse: true"] * bool(server.sse)
        else:
            program, *words = (server.http or server).command
            arguments = [
                word.removesuffix(value) + self.value(name, value)
                for word, (name, value) in zip(words, secrets.named_arguments(words), strict=True)
            ]
            command = f"command: {flow([self.program(program), *arguments])}"
            yield from ["http:", f"  {command}"] if server.http else [command]
            if server.cwd != self.root:
                yield f"cwd: {flow(self.relative(server.cwd))}"
                self.local_paths += [str(server.cwd)] * (not server.cwd.is_relative_to(self.repository))
        if server.runtime:
            yield f"runtime: {server.runtime}"
        if server.build:
            yield f"build: {flow(server.build)}"
        for key, entries in (("env", server.env), ("headers", server.headers)):
            yield from [f"{key}:"] * bool(entries)
            for name, text in entries.items():
                hidden = name in private or bool(server.contract and _may_be_key(text))
                yield f"  {flow(name)}: {flow(self.value(name, text, hidden=hidden, in_env=key == 'env'))}"
        if server.contract and server.cases:
            yield f"eras: {flow(server.eras)}"
            yield f"contract: {flow(self.relative(server.contract))}"
            yield f"cases: {flow(self.relative(server.cases))}"

    def relative(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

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
        """With a variable for its password and for each secret in its query, or else for the whole of it."""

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
        if "${" in text or "{scratch}" in text or "{$}" in text:
            # A credential may stand beside a placeholder.
            for found in reversed(secrets.find(text)):
                variable = self.variable(name, text[found.start : found.end], in_env=in_env)
                text = f"{text[: found.start]}${{{variable}}}{text[found.end :]}"
            if "{$}" not in text or not hidden:
                return self.path(text)
        if not (hidden or _is_secret(name, text) or (self.server.contract and _holds_key(text))):
            return self.path(text)
        scheme = re.match(r"(?i)(?:(?:bearer|basic|token) +)?", text)
        prefix = scheme.group() if scheme else ""
        return f"{prefix}${{{self.variable(name, text.removeprefix(prefix), in_env=in_env)}}}"

    def variable(self, name: str, secret: str, *, in_env: bool = False) -> str:
        """The variable that already holds the secret, so that `check` works at once, or else a new one."""
        if secret not in self.variables:
            if self.server.contract and not in_env:  # Every server's header is called Authorization.
                name = f"{self.server.name}_{name or 'SECRET'}"
            own = (
                re.sub(r"[^A-Za-z0-9_]+", "_", name).strip("_").upper().lstrip("0123456789")
                or "SERVER_SECRET"
            )
            holders = sorted(
                key for key, value in os.environ.items() if value == secret and key.isidentifier()
            )
            # A short value, such as `true`, is in other variables by chance.
            if holders and own not in holders and len(secret) >= secrets.MIN_LENGTH:
                own = holders[0]
            while own in self.taken and own not in holders:
                own += "_2"
            self.taken.add(own)
            self.variables[secret] = own
        return self.variables[secret]

    def path(self, text: str) -> str:
        path = Path(text)
        if not path.is_absolute():
            self.local_paths += [text] * (self.repository.is_absolute() and f"{self.repository}/" in text)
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


def _is_secret(name: str, value: str) -> bool:
    """Bolder than the search for leaks: here a wrong guess costs one variable, and a miss is committed."""
    switch_or_path = re.fullmatch(
        r"(?i)|true|false|yes|no|on|off|none|[0-9]{1,3}|[.~]{0,2}/[\w .@/-]*", value
    )
    return bool(secrets.find(value)) or (secrets.says_secret(name) and not switch_or_path)


def _is_random(word: str) -> bool:
    uuid = re.fullmatch(r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", word)
    return bool(uuid or secrets.secret_parts("", word, hidden=True))


def _holds_key(text: str) -> bool:
    """For any word of a host's file: a random run of characters, or JSON with a field named like a secret."""
    if text.startswith("{"):
        fields = re.findall(r'"([\w-]+)"\s*:\s*"([^"]*)"', text)
        return any(_is_secret(name, value) or _is_random(value) for name, value in fields)
    return "@sha256:" not in text and _is_random(text)


def _may_be_key(value: str) -> bool:
    """For a variable or header of a host's file: one long word of letters and digits, and no address."""
    word = value.rpartition(" ")[2] if value.count(" ") == 1 else value
    address = re.match(r"[~.]{0,2}/|[A-Za-z]:[\\/]|\w+://|[\w.@:-]+\.[a-z]{2,}(?::\d+)?\Z", word)
    return bool(re.fullmatch(r"(?=.*[0-9])(?=.*[A-Za-z])[^\s{]{12,}", word)) and not address
