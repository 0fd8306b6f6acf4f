"""server.json, by which the MCP registry lists a server, against the packages that were built."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.documents import Document, Mistakes
from mcp_lockstep.documents.validate import validate

PLACEHOLDER: Final = "0.0.0"
"""In server.json, this stands for the version that is filled in as the packages are built."""
_CLAIMS: Final = {"npm": '"mcpName": "{}"', "pypi": "a readme with <!-- mcp-name: {} -->"}


@dataclass(frozen=True)
class Package:
    registry: str
    name: str
    version: str
    claimed: str | None
    """The entry of the MCP registry to which the package says it belongs."""
    manifest: str


def filled_in(entry: Document, packages: Sequence[Package]) -> str:
    """The entry with the packages' versions. Raises InputError for what the registry would refuse."""
    validate(entry, "registry-entry")
    entry.refuse(_mistakes(entry.data, packages))
    listed = [_versioned(item, _built(item, packages)) for item in entry.data.get("packages", [])]
    filled = _versioned(entry.data, packages[-1]) | ({"packages": listed} if listed else {})
    return json.dumps(filled, indent=2, ensure_ascii=False) + "\n"


def _versioned(data: dict[str, Any], package: Package | None) -> dict[str, Any]:
    return {**data, "version": package.version} if package and data.get("version") == PLACEHOLDER else data


def _built(listed: dict[str, Any], packages: Sequence[Package]) -> Package | None:
    def spelt(name: str) -> str:
        return re.sub(r"[-_.]+", "-", name.lower()) if listed["registryType"] == "pypi" else name

    wanted = listed["registryType"], spelt(listed["identifier"])
    return next((package for package in packages if (package.registry, spelt(package.name)) == wanted), None)


def _mistakes(data: dict[str, Any], packages: Sequence[Package]) -> Mistakes:
    # Only GitHub knows how an account is spelt: its addresses work in any letter case.
    granted = f"io.github.{os.environ.get('GITHUB_REPOSITORY_OWNER')}"
    namespace = data["name"].partition("/")[0]
    if namespace != granted and namespace.lower() == granted.lower():
        yield ["name"], f"the registry minds letter case, and lets this repo publish only under {granted}/"
    for index, listed in enumerate(data.get("packages", [])):
        package = _built(listed, packages)
        if package is None and listed.get("version") == PLACEHOLDER:
            names = ", ".join(f"{built.name} ({built.registry})" for built in packages)
            yield ["packages", index], f"{listed['identifier']} was not built; the packages are {names}"
        elif package and package.claimed != data["name"]:
            claim = _CLAIMS[package.registry].format(data["name"])
            yield ["name"], f"the registry takes a package only if it agrees: give {package.manifest} {claim}"
