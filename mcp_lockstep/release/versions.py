"""Whether a release's version is the same wherever it is stated, and server.json fit for the MCP registry."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.client.shapes import META
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents import Document, Mistakes, Pointer, display
from mcp_lockstep.documents.validate import validate
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.driver.survey import Survey
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.release.changes import overtaken_by, previous_release, release_notes, tag_under_test
from mcp_lockstep.reports.policy import apply_policy, check_policy
from mcp_lockstep.reports.release_notes import ReleaseNotes, verdict
from mcp_lockstep.rules import Rule
from mcp_lockstep.semver import Version, VersionTag, parse_tag, parse_version
from mcp_lockstep.toolchain.installs import read_toml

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


# By a manifest's name, the keys under which it may hold the version.
_TOML_KEYS: Final = {
    "pyproject.toml": (("project", "version"), ("tool", "poetry", "version")),
    "Cargo.toml": (("package", "version"), ("workspace", "package", "version")),
}
_MANIFEST_OF: Final = {"uv": "pyproject.toml", "npm": "package.json"}
_ASSIGNMENT: Final = re.compile(r"""(?im)^[ \t]*_*version_*[ \t]*(?::[^=\n]*)?=[ \t]*["']([^"'\n]+)["']""")


@dataclass(frozen=True)
class StatedVersion:
    version: str
    """The version, which is empty where a server reports none."""
    file: str | None = None
    line: int | None = None
    server: str | None = None
    era: Era | None = None

    @property
    def source(self) -> str:
        return self.file or f"the serverInfo of {self.server}"


def package_versions(server: Server) -> Iterator[StatedVersion]:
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


def registry_entry_versions(folder: Path) -> Iterator[StatedVersion]:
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


def server_info_versions(survey: Survey) -> Iterator[StatedVersion]:
    """The modern era lets a server leave its serverInfo out, so one era that has it is enough."""
    found = {
        era: _at(snapshot.greeting, ["serverInfo"] if era == "legacy" else ["_meta", f"{META}serverInfo"])
        for era, snapshot in survey.snapshots.items()
    }
    for era, info in found.items():
        if info is not None or all(other is None for other in found.values()):
            yield StatedVersion(str(_at(info, ["version"]) or ""), server=survey.server.name, era=era)


def _in_json(document: documents.Document, pointer: Pointer) -> Iterator[StatedVersion]:
    if (version := _at(document.data, pointer)) is not None:
        yield StatedVersion(str(version), document.name, document.line(pointer))


def _in_toml(file: Path) -> Iterator[StatedVersion]:
    settings = read_toml(file)
    versions = (_at(settings, keys) for keys in _TOML_KEYS[file.name])
    if version := next((value for value in versions if isinstance(value, str)), None):
        yield next(
            (statement for statement in _assigned_in(file) if statement.version == version),
            StatedVersion(version, display(file)),
        )
    elif isinstance(module := _at(settings, ["tool", "hatch", "version", "path"]), str):
        yield from _assigned_in(file.parent / module)[:1]


def _assigned_in(file: Path) -> list[StatedVersion]:
    text = documents.read_text(file)
    return [
        StatedVersion(match[1], display(file), text.count("\n", 0, match.start()) + 1)
        for match in _ASSIGNMENT.finditer(text)
    ]


def _at(value: Any, pointer: Pointer) -> Any:
    for step in pointer:
        try:
            value = value[step]
        except (LookupError, TypeError):
            return None
    return value


_CAUSES_SHOWN: Final = 10

VERSION_MISMATCH: Final = Rule(
    "version-mismatch",
    "error",
    "The tag, a package and a server's serverInfo do not state the same version",
    group="release",
    why="Users would install one version and be told another, so a bug report could not be traced to its "
    "code. A package registry also refuses a version that it already has.",
    fix="Set each package's version to the tag's, and have the server read its version from its package. "
    "Then commit, and move the tag.",
)


def mismatches(statements: Sequence[StatedVersion], tag: str | None) -> Iterator[Finding]:
    """Without a tag, the first statement takes its place, and a mismatch only warns."""
    parsed = parse_tag(tag) if tag else None
    if tag and not parsed:
        yield VERSION_MISMATCH.finding(f"the tag {tag} names no version; write it like v1.2.0")
        return
    for statement in statements:
        wanted = str(parsed.version) if parsed else statements[0].version
        if statement.version and _same(statement.version, wanted):
            continue
        said = (
            f"{statement.source} says {statement.version}"
            if statement.version
            else f"{statement.source} has no version"
        )
        other = f"the tag is {tag}" if tag else f"{statements[0].source} says {wanted}"
        yield VERSION_MISMATCH.finding(
            f"{said}, but {other}" if wanted else said,
            level="error" if tag else "warning",
            server=statement.server,
            era=statement.era,
            file=statement.file,
            line=statement.line,
        )


def _same(one: str, other: str) -> bool:
    return (parse_version(one) or one) == (parse_version(other) or other)


BUMP_TOO_SMALL: Final = Rule(
    "bump-too-small",
    "error",
    "A release's version promises less change than it holds",
    group="release",
    why="Users let updates in by version range. A break under a minor or patch number reaches them unasked.",
    fix="Release under the version that the finding names, or take the change back. "
    "`mcp-lockstep changelog` lists every change.",
    source="https://semver.org/spec/v2.0.0.html",
)


def not_raised(tag: VersionTag, earlier: VersionTag) -> Finding:
    if earlier.name == tag.name:
        return BUMP_TOO_SMALL.finding(f"{tag.name} is already the tag of an earlier commit")
    return BUMP_TOO_SMALL.finding(f"{tag.name} is not above {earlier.name}, which an earlier commit has")


def too_small(tag: VersionTag, notes: ReleaseNotes) -> Iterator[Finding]:
    """A pre-release is held to the version that it leads to."""
    least = notes.least_version
    if least is None or notes.bump in ("none", "patch") or Version(tag.version.numbers) >= least:
        return
    causes = [str(change) for change in notes.changes if change.bump == notes.bump]
    if len(causes) > _CAUSES_SHOWN:
        causes[_CAUSES_SHOWN:] = [f"and {len(causes) - _CAUSES_SHOWN} more"]
    what = "break clients" if notes.bump == "major" else "add to what clients can rely on"
    yield BUMP_TOO_SMALL.finding(
        f"the changes since {notes.since} {what}, so this must be {least} or higher, not {tag.version}",
        evidence="\n".join(causes),
    )


def check_versions(selection: Selection, given_tag: str | None) -> Report:
    config = selection.config
    check_policy(config)
    name = given_tag or tag_under_test(config.root)
    tag = parse_tag(name or "")
    bump = _check_bump(config, tag)
    agreement = _check_agreement(
        selection if selection.options.server else _released_by(tag, selection), name
    )
    findings, policy = apply_policy((*bump.findings, *agreement.findings), config)
    notes = (*agreement.notes, *bump.notes, *policy)
    if name is None:
        notes += ("No tag is being released, so no version was demanded. `--tag v1.2.0` tries one out.",)
    return Report(f"versions {name or ''}".strip(), findings, notes=notes, data={"tag": name, **bump.data})


def _released_by(tag: VersionTag | None, selection: Selection) -> Selection:
    """A tag such as `python-v1.2.0` releases only the server that it names."""
    prefix = tag.series.rstrip("-_/@") if tag else ""
    named = tuple(
        server for server in selection.servers if prefix and prefix in (server.name, server.cwd.name)
    )
    return replace(selection, servers=named or selection.servers)


def _check_bump(config: Config, tag: VersionTag | None) -> Report:
    previous = previous_release(config.root, tag)
    changes = release_notes(config, previous)
    findings: tuple[Finding, ...] = ()
    if tag and (earlier := overtaken_by(config.root, tag)):
        findings, note = (not_raised(tag, earlier),), f"Base: none. {earlier.name} is not an earlier version."
    elif previous is None:
        note = "Base: none. No earlier release is tagged, so any version will do."
    elif changes.not_compared:
        note = f"Base: {previous.base}. The size of the bump was not checked. {changes.not_compared}"
    else:
        findings = tuple(too_small(tag, changes)) if tag else ()
        note = f"Base: {previous.base}, the previous release. {verdict(changes)}"
    least = changes.least_version
    data = {
        "base": previous and previous.base.commit,
        "bump": changes.bump,
        "least_version": least and str(least),
    }
    return Report("bump", findings, notes=(note,), data=data)


def _check_agreement(selection: Selection, tag: str | None) -> Report:
    notes, statements = [], []
    for server in selection.servers:
        statements += (packages := list(package_versions(server)))
        if not packages:
            notes.append(f"{server.name}: found no package with a version in its folder.")
    for folder in dict.fromkeys([selection.config.root, *(server.cwd for server in selection.servers)]):
        statements += registry_entry_versions(folder)
    # What lockstep.yml has at a URL was deployed earlier, and is not the code under test.
    deployed = [server for server in selection.servers if server.url and selection.from_config]
    notes += (f"{server.name} runs at a URL, so its serverInfo was not read." for server in deployed)
    surveys = replace(selection, servers=tuple(s for s in selection.servers if s not in deployed)).surveys()
    statements += (statement for survey in surveys for statement in server_info_versions(survey))
    if sources := dict.fromkeys(statement.source for statement in statements):
        notes.append(f"Read the version in {', '.join(sources)}.")
    unanswered = (gap for survey in surveys for gap in survey.unspoken)
    return Report("agreement", (*unanswered, *mismatches(statements, tag)), notes=tuple(notes))
