"""Each host that `--config` reads: where its file lies, and how that file spells a server.

docs/reference/host-files.md is the same table for users.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Final, Literal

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
