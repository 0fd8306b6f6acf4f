"""Choosing the base: the commit whose contract clients have. docs/reference/base.md has the table."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mcp_lockstep import documents
from mcp_lockstep.errors import InputError
from mcp_lockstep.git import Base, commit_of, git_answer, git_output, repository_of
from mcp_lockstep.semver import VersionTag, parse_tag


@dataclass(frozen=True)
class CiEvent:
    """The event that started a CI job. A field is empty where the CI system does not give it."""

    in_ci: bool = False
    checked_out: bool = False
    """The folder is known to be the job's checkout, so it should have a history."""
    target: str = ""
    """The branch that a pull request is to be merged into."""
    target_commit: str = ""
    """That branch's commit, or the one that a merge queue builds on."""
    branch: str = ""
    before: str = ""
    """The branch's commit before a push: all zeros if the push created it."""
    tag: str = ""
    default_branch: str = ""


def ci_event(folder: Path) -> CiEvent:
    env = os.environ
    workspace = env.get("GITHUB_WORKSPACE") or env.get("CI_PROJECT_DIR")
    # A project that a job generates outside its checkout is no part of the change under test.
    if workspace and not folder.resolve().is_relative_to(Path(workspace).resolve()):
        return CiEvent()
    if env.get("GITLAB_CI"):
        return CiEvent(
            in_ci=True,
            checked_out=bool(workspace),
            target=env.get("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", ""),
            target_commit=env.get("CI_MERGE_REQUEST_DIFF_BASE_SHA", ""),
            branch=env.get("CI_COMMIT_BRANCH", ""),
            before=env.get("CI_COMMIT_BEFORE_SHA", "") if env.get("CI_PIPELINE_SOURCE") == "push" else "",
            tag=env.get("CI_COMMIT_TAG", ""),
            default_branch=env.get("CI_DEFAULT_BRANCH", ""),
        )
    file = env.get("GITHUB_EVENT_PATH")
    payload = documents.read(Path(file)).data if file else {}

    def field(*keys: str) -> str:
        value = payload
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value if isinstance(value, str) else ""

    ref = env.get("GITHUB_REF") or field("ref")
    return CiEvent(
        in_ci=env.get("CI", "").lower() not in ("", "0", "false") or bool(env.get("GITHUB_EVENT_NAME")),
        checked_out=bool(workspace),
        target=env.get("GITHUB_BASE_REF") or field("pull_request", "base", "ref"),
        target_commit=field("pull_request", "base", "sha") or field("merge_group", "base_sha"),
        branch=ref.removeprefix("refs/heads/"),
        before=field("before"),
        tag=ref.removeprefix("refs/tags/") if ref.startswith("refs/tags/") else "",
        default_branch=field("repository", "default_branch"),
    )


AUTO: Final = "auto"
BASE_VARIABLE: Final = "MCP_LOCKSTEP_BASE"

_MAIN_BRANCHES: Final = ("main", "master")
FETCH_HISTORY: Final = (
    "fetch the history with `git fetch --unshallow --tags origin`, or `fetch-depth: 0` in actions/checkout"
)
_NAME_IT: Final = f"name the commit that clients have in {BASE_VARIABLE}, or with --base"


class NoBase(Exception):
    """`auto` has nothing to compare with, and the run may pass all the same. The message says why."""


@dataclass(frozen=True)
class ReleaseBase(Base):
    """A base that clients have had for a while, so that many merged changes may lie between it and HEAD."""


def find_base(folder: Path, ref: str) -> Base:
    """The base that `ref` names. Raises InputError where a base should exist and cannot be found."""
    ref = (os.environ.get(BASE_VARIABLE) or AUTO) if ref == AUTO else ref
    event = ci_event(folder) if ref == AUTO else CiEvent()
    repository = repository_of(folder)
    if repository is None:
        cause = f"{folder} is not in a git repository"
        if ref == AUTO and not (event.target or event.checked_out):
            raise NoBase(cause)
        raise InputError(f"cannot compare with {event.target or ref}: {cause}; check it out with git")
    shallow = git_output(repository, "rev-parse", "--is-shallow-repository").strip() == b"true"
    history = _History(repository, shallow, event)
    return history.base_of_event() if ref == AUTO else history.merge_base(ref)


def is_merged(base: Base, commit: str | None) -> bool:
    """Whether a commit since the base has been through the gate, or is still part of the change in hand."""
    if commit is None or isinstance(base, ReleaseBase):
        return commit is not None
    history = _History(base.repository, shallow=False, event=ci_event(base.repository))
    branches = list(history.default_branches())
    listing = ("for-each-ref", f"--contains={commit}", *branches)
    return bool(branches and git_answer(base.repository, *listing))


def version_tags(repository: Path, series: str, *filters: str) -> list[VersionTag]:
    """The tags of one series that `git tag` lists with these options, but for a `v1` beside a `v1.2.0`."""
    commit = "%(if)%(*objectname)%(then)%(*objectname)%(else)%(objectname)%(end)"
    listing = ("tag", "--list", "--no-column", f"--format=%(refname:lstrip=2) {commit}", *filters)
    tagged = [tuple(line.split(" ")) for line in git_answer(repository, *listing).split("\n") if line]
    aliases = {(name.rsplit(".", cut)[0], at) for name, at in tagged for cut in range(1, name.count(".") + 1)}
    tags = ((parse_tag(name), (name, at) in aliases) for name, at in tagged)
    return [tag for tag, alias in tags if tag and tag.series == series and not (alias and tag.is_short)]


def highest_release(tags: Iterable[VersionTag]) -> VersionTag:
    """The highest of the tags. A pre-release counts only if all of them are pre-releases."""
    return max(tags, key=lambda tag: (not tag.version.is_prerelease, tag))


@dataclass(frozen=True)
class _History:
    repository: Path
    shallow: bool
    event: CiEvent

    def base_of_event(self) -> Base:
        event = self.event
        if event.target or event.target_commit:
            ref = self._branch(event.target) or event.target_commit or f"refs/remotes/origin/{event.target}"
            return self.merge_base(ref, "what this change is to be merged into")
        if not commit_of(self.repository, "HEAD"):
            raise NoBase("nothing has been committed yet")
        if event.tag:
            return self._earlier_release()
        if event.before and event.branch in (event.default_branch, *_MAIN_BRANCHES):
            return self._before_push()
        try:
            base = self._on_default_branch()
        except InputError as error:
            if self._is_first_commit():
                raise NoBase("this is the first commit") from error
            if event.in_ci:
                raise InputError(f"found no base to compare the contract with: {error}") from error
            raise NoBase(str(error)) from error
        if base.commit != commit_of(self.repository, "HEAD"):
            return base
        if event.in_ci and not self._is_first_commit():  # A checkout has no edits: HEAD would equal itself.
            return self._before_push() if event.before.strip("0") else self._earlier_release()
        return Base(self.repository, base.ref, base.commit, "which is HEAD, so only uncommitted edits count")

    def merge_base(self, ref: str, reason: str = "") -> Base:
        name = re.sub(r"^refs/(heads|remotes|tags)/", "", ref)
        commit = commit_of(self.repository, ref)
        if commit is None:
            fetched = self.shallow or "/" in ref or self.event.in_ci
            hint = "; fetch it, or set `fetch-depth: 0` in actions/checkout" if fetched else ""
            raise InputError(f"git knows no commit {name!r}{hint}")
        if common := git_answer(self.repository, "merge-base", "HEAD", commit):
            is_release = parse_tag(name) and commit_of(self.repository, f"refs/tags/{name}")
            return (ReleaseBase if is_release else Base)(self.repository, name, common, reason)
        hint = f" in this shallow clone; {FETCH_HISTORY}" if self.shallow else f"; {_NAME_IT}"
        raise InputError(f"HEAD and {name} have no commit in common{hint}")

    def _before_push(self) -> Base:
        """The commit itself and no merge base: after a forced push, clients have what was overwritten."""
        before = self.event.before
        if before.strip("0"):
            if commit := commit_of(self.repository, before) or self._fetched(before):
                return Base(
                    self.repository, commit, commit, f"where {self.event.branch} stood before the push"
                )
            if not self.shallow and (tag := self._release_tag()):
                reason = f"the last release, as the overwritten commit {before[:8]} could not be fetched"
                return self.merge_base(f"refs/tags/{tag}", reason)
            hint = FETCH_HISTORY if self.shallow else f"after a forced push, run `git fetch origin {before}`"
            raise InputError(f"the commit before this push, {before[:8]}, is missing: {hint}; or {_NAME_IT}")
        for ref in self.default_branches():
            if not ref.endswith(f"/{self.event.branch}"):
                return self.merge_base(ref, f"which the new branch {self.event.branch} started from")
        if self._release_tag():
            return self._earlier_release()
        raise NoBase(f"this is the first push of {self.event.branch}")

    def _fetched(self, commit: str) -> str | None:
        """A forced push leaves the overwritten commit on no branch, so even a whole clone lacks it."""
        if not self.shallow and re.fullmatch(r"[0-9a-f]{40,64}", commit):
            git_answer(self.repository, "fetch", "--no-tags", "--no-recurse-submodules", "origin", commit)
        return commit_of(self.repository, commit)

    def _earlier_release(self) -> Base:
        if tag := self._release_tag():
            return self.merge_base(f"refs/tags/{tag}", "the release before this commit")
        if self._is_first_commit():
            raise NoBase("this is the first commit")
        parent = commit_of(self.repository, "HEAD~1")
        if parent is None or (self.shallow and self.event.tag):
            raise InputError(
                f"this shallow clone lacks the commit that clients have: {FETCH_HISTORY}; or {_NAME_IT}"
            )
        reason = "the commit before this one, as no release is tagged"
        return ReleaseBase(self.repository, parent, parent, reason)

    def _release_tag(self) -> str | None:
        """The highest version before HEAD, in the series of the tag under test."""
        pushed = parse_tag(self.event.tag)
        tags = version_tags(
            self.repository, pushed.series if pushed else "", "--merged=HEAD", "--no-contains=HEAD"
        )
        return highest_release(tags).name if tags else None

    def _on_default_branch(self) -> Base:
        refs = list(self.default_branches())
        if not refs:
            hint = f"{FETCH_HISTORY}, or {_NAME_IT}" if self.shallow else _NAME_IT
            raise InputError(f"there is no default branch (origin/HEAD, main or master); {hint}")
        # A clone of a working copy takes whichever branch was checked out there for origin/HEAD.
        if refs[1:] and refs[0].endswith("/HEAD") and not self.event.default_branch:
            at_head = commit_of(self.repository, refs[0]) == commit_of(self.repository, "HEAD")
            refs = refs[1:] if at_head else refs
        return self.merge_base(refs[0], "where this branch left the default one")

    def default_branches(self) -> Iterator[str]:
        """The likeliest default branch first, each by its full ref: a tag may be called origin/main too."""
        usual = git_answer(self.repository, "config", "init.defaultBranch")
        names = (self.event.default_branch, "HEAD", *_MAIN_BRANCHES, usual, "trunk")
        refs = [f"refs/remotes/{remote}/{name}" for name in names for remote in self._remotes()]
        refs += (f"refs/heads/{name}" for name in names)
        known = git_answer(self.repository, "for-each-ref", "--format=%(refname)", *refs).splitlines()
        return (ref for ref in dict.fromkeys(refs) if ref in known)

    def _branch(self, name: str) -> str | None:
        refs = (*(f"refs/remotes/{remote}/{name}" for remote in self._remotes()), f"refs/heads/{name}")
        return next((ref for ref in refs if name and commit_of(self.repository, ref)), None)

    def _remotes(self) -> list[str]:
        return list(dict.fromkeys(["origin", *git_answer(self.repository, "remote").splitlines()]))

    def _is_first_commit(self) -> bool:
        """Whether HEAD has no parent, judged by its own text, since a shallow clone hides parents."""
        header = git_answer(self.repository, "cat-file", "commit", "HEAD").partition("\n\n")[0]
        return "\nparent " not in header
