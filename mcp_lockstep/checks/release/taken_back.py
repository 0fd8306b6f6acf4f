"""Which approved changes of behaviour were taken back before the release, judging by their code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from mcp_lockstep.checks.contract.approvals import Approval
from mcp_lockstep.checks.contract.code_edits import code_edits, edited_code, start_of_change
from mcp_lockstep.config import Config
from mcp_lockstep.git import Base, git_answer, git_output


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
