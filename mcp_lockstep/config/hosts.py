"""The hosts that `--config` reads, with the translation of their variables into those of lockstep.yml.

docs/reference/host-files.md is the same table for users.
"""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, Literal

from mcp_lockstep.config.servers import DOLLAR
from mcp_lockstep.documents import read_text
from mcp_lockstep.errors import InputError

Syntax = Literal["editor", "${NAME}", "$NAME", "${env:NAME}", "{env:NAME}", "${file:PATH}", "${{ secrets }}"]
"""A variable syntax. `editor` is `${workspaceFolder}` and the like. `{env:NAME}` includes `{file:PATH}`."""


@dataclass(frozen=True)
class Host:
    name: str
    project_files: tuple[str, ...] = ()
    """Patterns for the end of the path, in lower case, from the workspace down."""
    user_files: tuple[str, ...] = ()
    """Patterns for the files that apply to all of a user's projects."""
    format: Literal["json", "toml", "yaml"] = "json"
    sections: tuple[str, ...] = ("mcpServers",)
    """Dotted paths to the servers: an object with a key for each, or a list in which each has a `name`."""
    keys: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The host's dotted paths for `command`, `args`, `env`, `url`, `headers` and `type`, in order."""
    variables: tuple[Syntax, ...] = ()
    tries_sse: Literal["always", "without a type", "never"] = "always"
    """When the host tries the old transport on a URL that refuses Streamable HTTP."""
    built_in_types: tuple[str, ...] = ()
    """Entries of these types are parts of the host, and no servers."""


_EDITOR: Final[tuple[Syntax, ...]] = ("editor", "${env:NAME}")
_SHELL: Final[tuple[Syntax, ...]] = ("${NAME}", "$NAME")

ANY_HOST: Final = Host(
    "a host",
    keys={"url": ("url", "serverUrl"), "type": ("type", "transportType")},
    variables=(*_EDITOR, "${NAME}"),
)
"""The host that is assumed for `mcpServers` in a file whose name matches no host."""
CLAUDE_CODE: Final = Host("Claude Code", (".mcp.json",), (".claude.json",), variables=ANY_HOST.variables)
CURSOR: Final = Host("Cursor", (".cursor/*",), variables=_EDITOR)
VS_CODE: Final = Host(
    "VS Code",
    (".vscode/*", ".devcontainer/*", "*.code-workspace", ".mcp.json", ".vs/mcp.json"),
    sections=("servers", "mcp.servers", "settings.mcp.servers", "customizations.vscode.mcp.servers"),
    variables=_EDITOR,
)
GEMINI_CLI: Final = Host(
    "Gemini CLI",
    (".gemini/settings.json", ".qwen/settings.json", "gemini-extension.json"),
    ("gemini-cli/settings.json", "geminicli/settings.json"),
    keys={"url": ("httpUrl", "url")},
    variables=(*_SHELL, "editor"),
    tries_sse="without a type",
)
GOOSE: Final = Host(
    "Goose",
    user_files=("goose/config.yaml", "goose/config/config.yaml"),
    format="yaml",
    sections=("extensions",),
    keys={"command": ("cmd",), "env": ("envs",), "url": ("uri",)},
    variables=_SHELL,
    tries_sse="never",
    built_in_types=("builtin", "platform", "frontend"),
)
HOSTS: Final = (
    ANY_HOST,
    CLAUDE_CODE,
    Host("Claude Desktop", user_files=("claude_desktop_config.json",)),
    CURSOR,
    VS_CODE,
    GEMINI_CLI,
    Host(
        "Codex",
        (".codex/config.toml",),
        format="toml",
        sections=("mcp_servers",),
        keys={"headers": ("http_headers",)},
        tries_sse="never",
    ),
    Host("Copilot CLI", (".github/mcp.json",), ("mcp-config.json",), variables=_SHELL),
    Host(
        "Windsurf",
        user_files=("mcp_config.json",),
        keys={"url": ("serverUrl", "url")},
        variables=("${env:NAME}", "${file:PATH}"),
    ),
    Host(
        "Zed",
        (".zed/settings.json",),
        ("zed/settings.json",),
        sections=("context_servers",),
        keys={
            "command": ("command.path", "command"),
            "args": ("command.args", "args"),
            "env": ("command.env", "env"),
        },
        tries_sse="never",
    ),
    Host(
        "Cline",
        user_files=("cline_mcp_settings.json",),
        keys={"type": ("type", "transportType")},
        variables=("${env:NAME}",),
        tries_sse="without a type",
    ),
    Host(
        "Roo Code", (".roo/mcp.json",), ("mcp_settings.json",), variables=_EDITOR, tries_sse="without a type"
    ),
    Host("Kiro", (".kiro/settings/mcp.json", ".kiro/agents/*"), variables=("${NAME}", "${env:NAME}")),
    Host(
        "Amazon Q",
        (".amazonq/*", ".amazonq/*agents/*"),
        (".aws/amazonq/*", ".aws/amazonq/*agents/*"),
        variables=("${env:NAME}",),
    ),
    Host(
        "OpenCode",
        (".opencode/opencode.json*", "opencode.json*"),
        (".config/opencode/*",),
        sections=("mcp",),
        keys={"env": ("environment",)},
        variables=("{env:NAME}",),
    ),
    Host(
        "Continue",
        (".continue/*", ".continue/*/*"),
        format="yaml",
        keys={"headers": ("requestOptions.headers",)},
        variables=("${{ secrets }}",),
        tries_sse="without a type",
    ),
    GOOSE,
)
"""All known hosts. Where several fit a file, the first counts."""


_NAME: Final = r"[A-Za-z_][A-Za-z0-9_]*"
_VARIABLE: Final = re.compile(
    rf"\$\{{\{{\s*(?:secrets|inputs)\.(?P<secret>{_NAME})\s*\}}\}}|\$(?P<bare>{_NAME})"
    r"|\$\{(?P<braced>[^{}]+)\}|\{(?P<unmarked>(?:env|file):[^{}]+)\}"
)
# The folder of a plugin or an extension, which holds its file.
_FILE_FOLDERS: Final = ("CLAUDE_PLUGIN_ROOT", "extensionPath")
_ENV_LINE: Final = re.compile(
    r"""(?m)^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*[=:][ \t]*"""
    r"""(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|`([^`]*)`|([^#\n]*))"""
)


class NoValue(Exception):
    """A variable has no value outside its host. The text says what to do."""


@dataclass(frozen=True)
class Variables:
    host: Host
    file: Path
    workspace: Path
    inputs: Mapping[str, Mapping[str, Any]]
    """VS Code's questions to its user, by id."""

    def translated(self, text: str, key: str, own: Mapping[str, str]) -> str:
        """The text in lockstep.yml's syntax. `key` is its place, as `args`. `own` is the entry's `env`."""

        def translate(match: re.Match[str]) -> str:
            if self.host is GOOSE:  # It fills in only the entry's own variables, and only in requests.
                value = own.get(match["bare"] or match["braced"]) if key in ("url", "headers") else None
            else:
                value = self._value(match, key, own)
            return literal(match[0]) if value is None else value

        return _VARIABLE.sub(translate, text)

    def _value(self, match: re.Match[str], key: str, own: Collection[str]) -> str | None:
        """The translation of one variable, or None where the host would leave the text as it is."""
        known = self.host.variables
        if name := match["secret"]:
            return from_environment(name) if "${{ secrets }}" in known else None
        if name := match["bare"]:
            # Among the arguments, one that is not set may be meant for a shell.
            left = "$NAME" not in known or (key == "args" and name not in os.environ)
            return None if left else from_environment(name)
        variable = match["braced"] or match["unmarked"]
        kind, _, rest = variable.partition(":")
        if match["unmarked"] and "{env:NAME}" not in known:
            return None
        if kind == "env" and re.fullmatch(_NAME, rest) and (match["unmarked"] or "${env:NAME}" in known):
            return from_environment(rest)
        if kind == "file" and rest and (match["unmarked"] or "${file:PATH}" in known):
            return self._from_file(rest, key)
        if "editor" in known and (value := self._of_editor(variable)) is not None:
            return value
        if "${NAME}" in known and (named := re.fullmatch(rf"({_NAME})(?::-(.*))?", variable)):
            # A program such as mcp-remote fills in its arguments from the entry's own `env`.
            return self._named(named[1], named[2], is_own=key == "args" and named[1] in own)
        if "editor" in known and re.match(
            r"(?:command|config|workspaceFolder|execPath)$|file|relativeFile", kind
        ):
            raise NoValue(f"${{{variable}}} has a value only inside the editor; write the value itself")
        return None

    def _named(self, name: str, default: str | None, *, is_own: bool) -> str | None:
        """The translation of `${NAME}` or `${NAME:-default}`."""
        if name in _FILE_FOLDERS or name == "CLAUDE_PROJECT_DIR":
            return literal(str(self.file.parent if name in _FILE_FOLDERS else self.workspace))
        if name not in os.environ and (default is not None or is_own):
            return default
        return from_environment(name)

    def _of_editor(self, variable: str) -> str | None:
        kind, _, rest = variable.partition(":")
        places = {
            **dict.fromkeys(
                ("workspaceFolder", "workspaceRoot", "workspacePath", "cwd"), str(self.workspace)
            ),
            **dict.fromkeys(("pathSeparator", "/"), os.sep),
            "workspaceFolderBasename": self.workspace.name,
            "userHome": from_home("~"),
        }
        if variable in places or variable == f"workspaceFolder:{self.workspace.name}":
            return literal(places[kind])
        return self._input(rest) if kind == "input" and rest else None

    def _from_file(self, path: str, key: str) -> str:
        """A file's content. It is a secret, so it may go only where values are masked."""
        if key not in ("env", "headers"):
            raise NoValue("a file's content is filled in only in variables and headers; name a variable here")
        try:
            return literal(read_text(self.file.parent / from_home(path)).strip())
        except InputError as error:
            raise NoValue(str(error)) from error

    def _input(self, name: str) -> str:
        variable = "INPUT_" + re.sub(r"[^A-Za-z0-9]+", "_", name).upper()
        default = self.inputs.get(name, {}).get("default")
        if variable in os.environ:
            return f"${{{variable}}}"
        if isinstance(default, str) and default:
            return literal(default)
        raise NoValue(f"the editor asks its user for ${{input:{name}}}; here, set {variable} to the answer")


def literal(text: str) -> str:
    """The text, escaped so that the gate fills in no variable."""
    return text.replace("${", f"{DOLLAR}{{")


def env_file_values(text: str) -> dict[str, str]:
    """An `envFile` as VS Code reads it: no variable in it is filled in."""
    return {
        name: literal(
            double.replace("\\n", "\n").replace("\\r", "\r") or single or backticked or bare.strip()
        )
        for name, double, single, backticked, bare in _ENV_LINE.findall(text)
    }


def from_environment(name: str) -> str:
    if name not in os.environ:
        raise NoValue(f"needs the variable {name}, which is not set in the environment")
    return f"${{{name}}}"


def from_home(word: str) -> str:
    """The word with a leading `~` replaced by the home folder."""
    return os.path.expanduser(word) if re.match(r"~(?:[/\\]|\Z)", word) else word  # noqa: PTH111
