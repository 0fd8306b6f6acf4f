"""Reading the servers in a host's own settings file."""

import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.config.hosts import (
    ANY_HOST,
    CURSOR,
    GEMINI_CLI,
    HOSTS,
    VS_CODE,
    Host,
    NoValue,
    Variables,
    env_file_values,
    from_environment,
    from_home,
)
from mcp_lockstep.config.servers import Server, expand
from mcp_lockstep.documents import Document, Pointer
from mcp_lockstep.documents.json_parser import parse_jsonc
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.errors import InputError

_FORMATS: Final = {".toml": "toml", ".yml": "yaml", ".yaml": "yaml"}
_TYPES: Final = {
    **dict.fromkeys(("stdio", "local"), "stdio"),
    **dict.fromkeys(("http", "streamablehttp", "remote"), "http"),
    "sse": "sse",
}
_HEADER_HELPERS: Final = ("headersHelper", "http_headers_helper")


@dataclass(frozen=True)
class HostEntry:
    """One server of a host's file. It is read only if it is chosen, so a fault in another does no harm."""

    name: str
    """A name that is valid in lockstep.yml and as a folder, which the host's `title` need not be."""
    title: str
    document: Document
    at: Pointer
    variables: Variables
    disabled: bool

    @property
    def settings(self) -> Mapping[str, Any]:
        settings = _value_at(self.document.data, self.at)
        if not isinstance(settings, dict):
            raise self._error([], "must be an object with a `command` or a `url`")
        return settings

    def server(self, *, given_headers: bool) -> Server:
        """The server that the entry describes. `given_headers` says that the command line has headers."""
        kind = self._type()
        if kind == "stdio":
            return self._stdio_server()
        for helper in () if given_headers else self.settings.keys() & _HEADER_HELPERS:
            raise self._error([helper], "is not run; pass the headers that it prints with --header")
        url = self._text("url")
        if not re.match(r"(?i)https?://", expand(url, {}).strip()):
            cause = "must start with http:// or https://, as the gate speaks nothing else"
            raise self._error(self._place("url"), cause)
        server = Server(self.name, url=url, headers=self._headers(given_headers=given_headers), sse=None)
        typed = self._value("type") is not None or "httpUrl" in self.settings
        tries_sse = self.variables.host.tries_sse
        certain = kind == "sse" or tries_sse == "never" or (tries_sse == "without a type" and typed)
        return server.on_sse(kind == "sse") if certain else server

    def from_env_file(self) -> dict[str, str]:
        """The variables from the entry's `envFile`, which people keep out of their repositories."""
        if not self.settings.get("envFile") or self._type() != "stdio":
            return {}
        try:
            values = env_file_values(documents.read_text(self._path("envFile")))
        except InputError as error:
            raise self._error(["envFile"], str(error)) from error
        return {name: value for name, value in values.items() if name not in self._collection("env", dict)}

    def _type(self) -> str:
        written = self._value("type") or ("http" if self._value("url") else "stdio")
        kind = _TYPES.get(re.sub(r"[-_]", "", str(written).lower()))
        if kind is None:
            hint = suggestion(str(written), ("stdio", "http", "sse"))
            raise self._error(self._place("type"), f"the gate does not speak {written!r}; {hint}")
        if not self._value("command" if kind == "stdio" else "url"):
            command, url = (documents.spell(self._place(key)) for key in ("command", "url"))
            if kind != "stdio":
                raise self._error([], f"needs a `{url}`")
            hint = "the gate cannot start a server that the host installs by itself"
            raise self._error([], f"needs a `{command}` or a `{url}`; {hint}")
        return kind

    def _stdio_server(self) -> Server:
        host = self.variables.host
        command = (
            self._words("command") if isinstance(self._value("command"), list) else [self._text("command")]
        )
        command += self._words("args")
        env = {**self.from_env_file(), **self._env()}
        cwd = self._path("cwd") if self.settings.get("cwd") else self.variables.workspace
        if not cwd.is_dir():
            raise self._error(["cwd"], f"there is no folder {documents.display(cwd)}")
        if host is CURSOR and len(command) == 1 and not os.path.lexists(cwd / command[0]):
            try:  # Cursor takes a whole command line here.
                command = shlex.split(command[0], posix=os.name != "nt") or command
            except ValueError as error:
                raise self._error(["command"], f"cannot be split into words: {error}") from error
        if host is VS_CODE:
            command = list(map(from_home, command))
            env |= {"PATH": f"${{PATH}}{os.pathsep}{env['PATH']}"} if "PATH" in env else {}
        return Server(self.name, tuple(command), cwd, env)

    def _env(self) -> dict[str, str]:
        """The entry's `env`, with Codex's `env_vars` that are set and Goose's `env_keys` from its keyring."""
        env = self._texts("env")
        listed = self._collection("env_vars", list)
        passed = [str(_value_at(item, ["name"]) or item) for item in listed]
        for index, name in enumerate(self._collection("env_keys", list)):
            if str(name) not in env:
                env[str(name)] = self._variable(["env_keys", index])
        return {name: f"${{{name}}}" for name in passed if name in os.environ} | env

    def _headers(self, *, given_headers: bool) -> dict[str, str]:
        """The entry's headers, with those that Codex takes from variables. An unset one is skipped."""
        headers = self._texts("headers")
        named = self._collection("env_http_headers", dict)
        headers |= {header: f"${{{name}}}" for header, name in named.items() if os.environ.get(str(name))}
        if self.settings.get("bearer_token_env_var") and not given_headers:
            headers["Authorization"] = f"Bearer {self._variable(['bearer_token_env_var'])}"
        return headers

    def _variable(self, place: Pointer) -> str:
        try:
            return from_environment(str(_value_at(self.settings, place)))
        except NoValue as cause:
            raise self._error(place, str(cause)) from None

    def _place(self, key: str) -> list[str]:
        """The path at which this host keeps the setting that most hosts call `key`."""
        places = [path.split(".") for path in self.variables.host.keys.get(key, [key])]
        return next((place for place in places if _value_at(self.settings, place) is not None), places[-1])

    def _value(self, key: str) -> Any:
        return _value_at(self.settings, self._place(key))

    def _path(self, key: str) -> Path:
        return self.variables.workspace / from_home(expand(self._text(key), {}))

    def _words(self, key: str) -> list[str]:
        return [self._text(key, index) for index in range(len(self._collection(key, list)))]

    def _texts(self, key: str) -> dict[str, str]:
        entries = self._collection(key, dict)
        return {name: self._text(key, name) for name in entries if entries[name] is not None}

    def _collection(self, key: str, kind: type) -> Any:
        value = self._value(key)
        if not isinstance(value, kind | None):
            raise self._error(self._place(key), "must be a list" if kind is list else "must be an object")
        return value or kind()

    def _text(self, key: str, item: str | int | None = None) -> str:
        place = [*self._place(key), *(() if item is None else [item])]
        value = _value_at(self.settings, place)
        if not isinstance(value, str | int | float):
            raise self._error(place, "must be text")
        own = self._env() if key in ("args", "url", "headers") else {}
        try:
            return self.variables.translated(value if isinstance(value, str) else json.dumps(value), key, own)
        except NoValue as cause:
            raise self._error(place, str(cause)) from None

    def _error(self, below: Pointer, cause: str) -> InputError:
        return self.document.error([*self.at, *below], cause)


def host_entries(path: Path) -> list[HostEntry] | None:
    """The servers in a host's settings file, or None if the file is not a host's."""
    file = Path(os.path.abspath(path))  # noqa: PTH100 - a link's own name and place say whose file it is.
    format = _FORMATS.get(path.suffix.lower(), "json")
    document = _read(path, format)
    host = _host_of(file, format, document.data)
    if host is None:
        return None
    entries: dict[str, HostEntry] = {}
    for at, variables in _sections(document.data, Variables(host, file, _workspace_of(file), {})):
        for title, place in _titles(document, at):
            settings = _value_at(document.data, place)
            if _value_at(settings, ["type"]) not in host.built_in_types:
                disabled = _is_switched_off(document.data, title, settings)
                entries[title] = HostEntry(title, title, document, place, variables, disabled)
    if not entries:
        cause = f"there is no server under `{host.sections[0]}`, where {host.name} keeps them"
        raise InputError(f"{document.name}: {cause}")
    return list(_with_plain_names(entries))


def _read(path: Path, format: str) -> Document:
    if format == "toml":
        from mcp_lockstep.documents import parse_toml

        return parse_toml(documents.read_text(path), documents.display(path))
    if format == "yaml":
        return documents.read(path)
    return parse_jsonc(documents.read_text(path), documents.display(path))


def _host_of(file: Path, format: str, data: Any) -> Host | None:
    """The host that a file is for: by its name and place, as most hosts share a layout, or its content."""
    hosts = [host for host in HOSTS if host.format == format]
    named = [host for host in hosts if _matching(file, (*host.user_files, *host.project_files))]
    found = next((host for host in (*named, *hosts) if _has_servers(host, file, data)), None)
    if found is ANY_HOST and any(_value_at(entry, ["httpUrl"]) for entry in _members(data["mcpServers"])):
        return GEMINI_CLI
    # A TOML file cannot be a lockstep.yml, so it gets a host's message in any case.
    return found or next(iter(named if format != "toml" else hosts), None)


def _has_servers(host: Host, file: Path, data: Any) -> bool:
    found = [section for section in host.sections if _value_at(data, section.split(".")) is not None]
    if found == ["mcp"]:  # Gemini CLI keeps other settings there.
        return any(isinstance(entry, dict) for entry in _members(data["mcp"]))
    if found != ["servers"]:
        return bool(found)
    # lockstep.yml has that key too, and may be written as JSON.
    entries = [entry for entry in _members(data["servers"]) if isinstance(entry, dict)]
    foreign = any("type" in entry or isinstance(entry.get("command"), str) for entry in entries)
    return data.keys() <= {"servers", "inputs", "sandbox", "$schema"} and (
        foreign or "inputs" in data or file.name.lower().lstrip(".") == "mcp.json"
    )


def _matching(file: Path, patterns: tuple[str, ...]) -> str | None:
    return next(
        (pattern for pattern in patterns if PurePosixPath(file.as_posix().lower()).match(pattern)), None
    )


def _workspace_of(file: Path) -> Path:
    """The project folder of a host's file. For a user-wide file that is the working folder."""
    for host in HOSTS:
        if _matching(file, host.user_files):
            break
        if pattern := _matching(file, host.project_files):
            workspace = file.parents[pattern.count("/")]
            return Path.cwd() if "/" in pattern and str(workspace) == from_home("~") else workspace
    return Path.cwd()


def _sections(data: Any, variables: Variables) -> Iterator[tuple[Pointer, Variables]]:
    """The places in the file that hold servers. A later section overrides an earlier one."""
    for section in variables.host.sections:
        *above, _ = at = section.split(".")
        asked = (question for question in _listed(data, [*above, "inputs"]) if isinstance(question, dict))
        yield at, replace(variables, inputs={str(question.get("id")): question for question in asked})
    if project := _claude_project(data):
        yield [*project, "mcpServers"], replace(variables, workspace=Path(project[1]))
    # The file of a Claude Code plugin, or of a project for Copilot CLI, may hold nothing but its servers.
    if isinstance(data, dict) and all(
        isinstance(_value_at(entry, ["command"]) or _value_at(entry, ["url"]), str) for entry in data.values()
    ):
        yield [], variables


def _claude_project(data: Any) -> list[str] | None:
    """The section of ~/.claude.json with the servers that the user added to the current project."""
    projects = (["projects", folder.as_posix()] for folder in (Path.cwd(), *Path.cwd().parents))
    return next((project for project in projects if _value_at(data, project)), None)


def _titles(document: Document, at: Pointer) -> Iterator[tuple[str, Pointer]]:
    section = _value_at(document.data, at)
    if isinstance(section, list) and _FORMATS.get(Path(document.name).suffix.lower()) == "yaml":
        titles = [
            str(_value_at(entry, ["name"]) or _value_at(entry, ["uses"]) or "server") for entry in section
        ]
        for index, title in enumerate(titles):
            yield (f"{title} {index + 1}" if title in titles[:index] else title), [*at, index]
    elif isinstance(section, dict | None):
        yield from ((title, [*at, title]) for title in section or ())
    else:
        raise document.error(at, "must be an object, with a key for each server")


def _is_switched_off(data: Any, title: str, settings: Any) -> bool:
    if _value_at(settings, ["disabled"]) is True or _value_at(settings, ["enabled"]) is False:
        return True
    project = _claude_project(data)
    if project and title in _listed(data, [*project, "disabledMcpServers"]):
        return True
    # Gemini CLI.
    return title in _listed(data, ["mcp", "excluded"]) or title not in (
        _listed(data, ["mcp", "allowed"]) or [title]
    )


def _with_plain_names(entries: Mapping[str, HostEntry]) -> Iterator[HostEntry]:
    taken = {"cases"}  # contract/cases is not one server's folder.
    for title, entry in entries.items():
        stem = name = re.sub(r"[^A-Za-z0-9._-]+", "-", title).lstrip("._-")[:60].rstrip(".-") or "server"
        while name.lower() in taken or (name != title and name in entries):
            name = f"{stem}-{int(name[len(stem) + 1 :] or 1) + 1}"
        taken.add(name.lower())
        yield replace(entry, name=name)


def _value_at(data: Any, pointer: Pointer) -> Any:
    for key in pointer:
        data = data[key] if isinstance(key, int) else data.get(key) if isinstance(data, dict) else None
    return data


def _listed(data: Any, pointer: Pointer) -> list[Any]:
    return found if isinstance(found := _value_at(data, pointer), list) else []


def _members(section: Any) -> list[Any]:
    return list(section.values()) if isinstance(section, dict) else []
