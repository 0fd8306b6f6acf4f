"""Whether a release's version is the same everywhere, and high enough for what changed."""

from collections.abc import Iterator, Sequence
from typing import Final

from mcp_lockstep.checks.release.stated import Statement
from mcp_lockstep.findings import Finding
from mcp_lockstep.reports.release_notes import ReleaseNotes
from mcp_lockstep.rules import Rule
from mcp_lockstep.semver import Version, VersionTag, parse_tag, parse_version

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


def mismatches(statements: Sequence[Statement], tag: str | None) -> Iterator[Finding]:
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
