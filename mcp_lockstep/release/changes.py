"""The changes since the previous release that reach its users, each with the bump that it needs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from pathlib import Path
from typing import Final

from mcp_lockstep.checks.contract.approvals import (
    Approval,
    code_edits,
    edited_code,
    place_of,
    start_of_change,
    unproven_as_breaking,
)
from mcp_lockstep.checks.contract.base_branch import ContractSinceBase, compare_with_base
from mcp_lockstep.checks.contract.base_commit import (
    FETCH_HISTORY,
    ReleaseBase,
    ci_event,
    find_base,
    highest_release,
    version_tags,
)
from mcp_lockstep.config import Config
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.diff import diff
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import ChangeKind, Finding, Level
from mcp_lockstep.git import Base, commit_of, git_answer, git_output, repository_of
from mcp_lockstep.reports.policy import relevelled, stated_reason
from mcp_lockstep.reports.release_notes import ReleaseChange, ReleaseNotes
from mcp_lockstep.semver import BUMPS, Bump, Version, VersionTag, parse_tag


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


@dataclass(frozen=True)
class _Step:
    """The commits that made one approved change. An `end` of None is the work tree."""

    start: str
    end: str | None


def still_in_effect(approvals: Sequence[Approval], base: Base, config: Config) -> list[Approval]:
    """The approvals, less any whose old lines are all back, and any that only put such lines back."""
    if not code_edits(base, config):
        return [approval for approval in approvals if approval.state is None]
    steps = {approval.id: _step_of(approval, base, config) for approval in approvals}
    history = _CodeHistory(base, config)
    standing: list[_Step] = []
    for step in dict.fromkeys(filter(None, steps.values())):
        undone = [old for old in standing if history.has_lines(old.start, old.end, at=step.end)]
        standing = [old for old in standing if old not in undone]
        if not (undone and history.has_lines(step.end, step.start, at=undone[0].start)):
            standing.append(step)
    standing = [step for step in standing if not history.has_lines(step.start, step.end, at=None)]
    return [approval for approval in approvals if steps[approval.id] in (None, *standing)]


def _step_of(approval: Approval, base: Base, config: Config) -> _Step | None:
    """If the code was edited after the approval, its step is taken to be the commit or merge that has it."""
    start = approval.state and start_of_change(base, config, approval.state, approval.commit)
    if approval.commit:
        start = start or git_answer(
            base.repository, "rev-parse", "--verify", "--quiet", f"{approval.commit}^"
        )
    return _Step(start, approval.commit) if start else None


@dataclass(frozen=True)
class _CodeHistory:
    """A version of the code is a commit, or None for the work tree."""

    base: Base
    config: Config

    def has_lines(self, version: str | None, other: str | None, *, at: str | None) -> bool:
        """Whether the code `at` has the lines of `version`, wherever those differ from the `other`'s."""
        start, end = (version, other) if version else (other, version)
        assert start
        found = self._matches(edited_code(self.base, self.config, start, end), version, other, at)
        return next(found, False) and all(found)

    def _matches(self, names: list[str], *versions: str | None) -> Iterator[bool]:
        for name in names:
            wanted, other, actual = (self._lines(name, version) for version in versions)
            for hunk in SequenceMatcher(None, wanted, other).get_grouped_opcodes(1):
                lines = wanted[hunk[0][1] : hunk[-1][2]]
                # Such lines may also stand elsewhere in the file, where nothing changed.
                yield _count(lines, actual) >= _count(lines, wanted) > _count(lines, other)

    def _lines(self, name: str, version: str | None) -> list[bytes]:
        """Between two marks, so that the start and the end of the file are neighbours like any line."""
        repository, content = self.base.repository, b""
        if version is None and (repository / name).is_file():
            content = (repository / name).read_bytes()
        elif version and git_answer(repository, "cat-file", "-t", f"{version}:{name}") == "blob":
            content = git_output(repository, "cat-file", "blob", f"{version}:{name}")
        return [b"\n", *content.splitlines(), b"\n"]


def _count(lines: list[bytes], file: list[bytes]) -> int:
    return sum(
        file[index : index + len(lines)] == lines for index, line in enumerate(file) if line == lines[0]
    )


_BUMPS: Final[dict[ChangeKind, Bump]] = {
    "fix": "patch",
    "feature": "minor",
    "break": "major",
    "internal": "none",
}
# No call is accepted, refused or answered differently after one of these.
_WORDING: Final = ("description-changed", "title-changed", "instructions-changed", "annotation-changed")
# These need an approval because the gate tests less. They take nothing from a client.
_GATE_ONLY: Final = ("cases-dropped", "auth-dropped")
# Findings about lockstep.yml speak of what the gate tests. Users need to know what they can rely on.
_FOR_USERS: Final = {
    "era-dropped": ("is no longer demanded of", "is no longer supported by the server"),
    "transport-dropped": ("is no longer demanded of", "is no longer supported by the server"),
    "server-dropped": ("is no longer checked", "is no longer supported"),
}


def release_notes(config: Config, since: Release | None, only: Path | None = None) -> ReleaseNotes:
    """The changes since a release. `only` names one contract file, in place of those of lockstep.yml."""
    if since is None:
        return ReleaseNotes(_all_new(load_contract(only or config.contract)))
    main, *others = compare_with_base(config, since.base, only)
    if main.published is None:
        return ReleaseNotes(_all_new(main.contract), since.base, since.version, not_compared=main.notes[0])
    changes = list(_of_contract(main, config))
    known = {
        (change.finding.rule, place_of(change.finding.as_json()), change.finding.message)
        for change in changes
    }
    changes += (
        change
        for comparison in others
        for change in _of_contract(comparison, config)
        if (change.finding.rule, place_of(change.finding.as_json()), change.finding.message) not in known
    )
    by_file = {
        comparison.config.contract: comparison
        for comparison in (*reversed(others), main)
        if not comparison.identity
    }
    changes += (change for comparison in by_file.values() for change in _of_behaviour(comparison, since.base))
    return ReleaseNotes(tuple(changes), since.base, since.version)


def _all_new(contract: Contract) -> tuple[ReleaseChange, ...]:
    return tuple(
        ReleaseChange(finding, "minor") for finding in diff(Contract(), contract.with_hidden_tools())
    )


def _of_contract(comparison: ContractSinceBase, config: Config) -> Iterator[ReleaseChange]:
    """A waiver keeps a break from failing the gate. Clients break all the same, so it is listed."""
    for found in (change for change in comparison.changes if change.rule not in _GATE_ONLY):
        finding = relevelled(unproven_as_breaking(found), config)
        if words := _FOR_USERS.get(finding.rule):
            finding = replace(finding, message=finding.message.replace(*words), path=None)
        bump = _bump(finding)
        approved = comparison.reasons.get(place_of(found.as_json())) if bump == "major" else None
        explained = "breaking" in (found.level, finding.level)
        reason = approved or (stated_reason(found, config) if explained else None)
        for approval in comparison.approvals if bump != "major" else ():
            if (found.rule, place_of(found.as_json())) in (
                (r["rule"], place_of(r)) for r in approval.changes
            ):
                bump, reason = max(bump, _BUMPS[approval.kind], key=BUMPS.index), approval.reason
        yield ReleaseChange(finding, bump, reason)


def _bump(change: Finding) -> Bump:
    if change.level in ("breaking", "error"):
        return "major"
    return "patch" if change.rule in _WORDING else "minor"


def _of_behaviour(comparison: ContractSinceBase, base: Base) -> Iterator[ReleaseChange]:
    """What `compare --base` found behind the schemas, for the tools that users had and still have."""
    published, contract = comparison.published or Contract(), comparison.contract
    kept = published.with_hidden_tools().by_key().keys() & contract.with_hidden_tools().by_key().keys()
    approvals = [approval for approval in comparison.approvals if approval.behaviour]
    for approval in still_in_effect(approvals, base, comparison.config) if approvals else ():
        for record in approval.behaviour:
            if approval.kind != "internal" and record.get("tool") in (None, *kept):
                where = {key: record[key] for key in ("tool", "prompt", "resource", "path") if key in record}
                level: Level = "breaking" if approval.kind == "break" else "review"
                message = record.get("message", "its behaviour changed")
                finding = Finding(record["rule"], level, message, approved=approval.kind, **where)
                yield ReleaseChange(finding, _BUMPS[approval.kind], approval.reason)
