"""The places where a repo states its version: package manifests, server.json and each server's serverInfo."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.checks.calling.survey import Survey
from mcp_lockstep.checks.release.registry_entry import PLACEHOLDER
from mcp_lockstep.client.shapes import META
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents import Pointer, display
from mcp_lockstep.eras import Era
from mcp_lockstep.toolchain.installs import read_toml

# By a manifest's name, the keys under which it may hold the version.
_TOML_KEYS: Final = {
    "pyproject.toml": (("project", "version"), ("tool", "poetry", "version")),
    "Cargo.toml": (("package", "version"), ("workspace", "package", "version")),
}
_MANIFEST_OF: Final = {"uv": "pyproject.toml", "npm": "package.json"}
_ASSIGNMENT: Final = re.compile(r"""(?im)^[ \t]*_*version_*[ \t]*(?::[^=\n]*)?=[ \t]*["']([^"'\n]+)["']""")


@dataclass(frozen=True)
class Statement:
    version: str
    """The version, which is empty where a server reports none."""
    file: str | None = None
    line: int | None = None
    server: str | None = None
    era: Era | None = None

    @property
    def source(self) -> str:
        return self.file or f"the serverInfo of {self.server}"


def in_packages(server: Server) -> Iterator[Statement]:
    """A version that a build tool works out, as from git, stands in no file and is not found."""
    names = [_MANIFEST_OF[server.install]] if server.install else [*_TOML_KEYS, "package.json"]
    for file in filter(Path.is_file, (server.cwd / name for name in names)):
        if file.name in _TOML_KEYS:
            yield from _in_toml(file)
        else:
            document = documents.read(file)
            # Beside a server in another language, a private package holds only the repo's tools.
            if server.install or _at(document.data, ["private"]) is not True:
                yield from _in_json(document, ["version"])


def in_registry_entry(folder: Path) -> Iterator[Statement]:
    """server.json, by which the MCP registry lists a server. Other files of that name are passed over."""
    if (folder / "server.json").is_file():
        document = documents.read(folder / "server.json")
        packages = _at(document.data, ["packages"])
        if "modelcontextprotocol" in str(_at(document.data, ["$schema"])) or isinstance(packages, list):
            count = len(packages) if isinstance(packages, list) else 0
            pointers: list[Pointer] = [("version",)]
            pointers += [("packages", index, "version") for index in range(count)]
            found = (statement for pointer in pointers for statement in _in_json(document, pointer))
            yield from (statement for statement in found if statement.version != PLACEHOLDER)


def in_server_info(survey: Survey) -> Iterator[Statement]:
    """The modern era lets a server leave its serverInfo out, so one era that has it is enough."""
    found = {
        era: _at(snapshot.greeting, ["serverInfo"] if era == "legacy" else ["_meta", f"{META}serverInfo"])
        for era, snapshot in survey.snapshots.items()
    }
    for era, info in found.items():
        if info is not None or all(other is None for other in found.values()):
            yield Statement(str(_at(info, ["version"]) or ""), server=survey.server.name, era=era)


def _in_json(document: documents.Document, pointer: Pointer) -> Iterator[Statement]:
    if (version := _at(document.data, pointer)) is not None:
        yield Statement(str(version), document.name, document.line(pointer))


def _in_toml(file: Path) -> Iterator[Statement]:
    settings = read_toml(file)
    versions = (_at(settings, keys) for keys in _TOML_KEYS[file.name])
    if version := next((value for value in versions if isinstance(value, str)), None):
        yield next(
            (statement for statement in _assigned_in(file) if statement.version == version),
            Statement(version, display(file)),
        )
    elif isinstance(module := _at(settings, ["tool", "hatch", "version", "path"]), str):
        yield from _assigned_in(file.parent / module)[:1]


def _assigned_in(file: Path) -> list[Statement]:
    text = documents.read_text(file)
    return [
        Statement(match[1], display(file), text.count("\n", 0, match.start()) + 1)
        for match in _ASSIGNMENT.finditer(text)
    ]


def _at(value: Any, pointer: Pointer) -> Any:
    for step in pointer:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return value
