"""Which release the working tree is, and which one came before it."""

from dataclasses import dataclass
from pathlib import Path

from mcp_lockstep.checks.contract.base_commit import (
    FETCH_HISTORY,
    ReleaseBase,
    find_base,
    highest_release,
    version_tags,
)
from mcp_lockstep.checks.contract.ci_event import ci_event
from mcp_lockstep.errors import InputError
from mcp_lockstep.git import Base, commit_of, git_answer, repository_of
from mcp_lockstep.semver import Version, VersionTag, parse_tag


@dataclass(frozen=True)
class Release:
    """An earlier state of the repo, which users have."""

    base: Base
    version: Version | None


def tag_under_test(folder: Path) -> str | None:
    """The tag that CI is building, or else the highest version tag of an unedited HEAD."""
    event, repository = ci_event(folder), repository_of(folder)
    if repository is None:
        return event.tag or None
    if not event.tag and git_answer(repository, "status", "--porcelain", "--untracked-files=no"):
        return None
    pushed = parse_tag(event.tag)
    if event.tag and not (pushed and pushed.is_short):
        return event.tag
    at_head = version_tags(repository, pushed.series if pushed else "", "--points-at=HEAD")
    return max(at_head).name if at_head else event.tag or None


def previous_release(folder: Path, tag: VersionTag | None) -> Release | None:
    """The highest version below the tag, on any branch. Without a tag, the highest in HEAD's history."""
    repository = repository_of(folder)
    if repository is None:
        return None
    if tag:
        earlier = [other for other in version_tags(repository, tag.series) if other.version < tag.version]
    else:
        earlier = version_tags(repository, "", "--merged=HEAD")
    if earlier:
        return release_at(folder, highest_release(earlier).name)
    if git_answer(repository, "rev-parse", "--is-shallow-repository") == "true":
        raise InputError(f"this shallow clone may lack the previous release: {FETCH_HISTORY}")
    return None


def overtaken_by(folder: Path, tag: VersionTag) -> VersionTag | None:
    """A release in HEAD's history whose version is not below the tag's."""
    repository = repository_of(folder)
    before = version_tags(repository, tag.series, "--merged=HEAD", "--no-contains=HEAD") if repository else []
    # A branch may try out 2.0.0-beta.1 and then release 1.9.0 after all.
    rivals = (e for e in before if not e.version.is_prerelease or e.version.numbers == tag.version.numbers)
    return max((rival for rival in rivals if rival.version >= tag.version), default=None)


def release_at(folder: Path, ref: str) -> Release:
    """A tag stands for its own commit, even on another branch: that is the one that users have."""
    repository, name = repository_of(folder), ref.removeprefix("refs/tags/")
    commit = commit_of(repository, f"refs/tags/{name}") if repository else None
    base = ReleaseBase(repository, name, commit) if repository and commit else find_base(folder, ref)
    named = parse_tag(name) if commit else None
    series = named.series if named else ""
    tag = max(version_tags(base.repository, series, f"--points-at={base.commit}"), default=None)
    tag = named if named and not named.is_short else tag
    return Release(base, tag.version if tag else None)
