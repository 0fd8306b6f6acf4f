"""The committed record of why each change was let through, and the hashes that tie it to the changed code.

Only the edited lines and their neighbours count, so a rebase or a merge of other work leaves the hashes
as they are.
"""

import hashlib
import json
import os
import re
import shlex
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.checks.contract.base_commit import is_merged
from mcp_lockstep.config import Config
from mcp_lockstep.config.model import REFERENCE_NAME
from mcp_lockstep.contract.model import SUBJECTS, Contract, Entry
from mcp_lockstep.documents import Document
from mcp_lockstep.documents.validate import suggestion, validate
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import ChangeKind, Finding
from mcp_lockstep.git import Base, git_answer, git_output, split_listing
from mcp_lockstep.reports.wording import typed_program
from mcp_lockstep.rules import rule_modules
from mcp_lockstep.secrets import mask, mask_name

_NOT_CODE: Final = (
    *("README", "README.*", "CHANGELOG.*", REFERENCE_NAME, "docs/**/*.md", ".github/**"),
    *("test/**", "tests/**", "*.test.*", "*_test.go"),
    *(".lockstep/**", ".nox/**", ".venv/**", "__pycache__/**", "node_modules/**"),
)
# The parts of a patch that depend on the rest of the file or on the machine. Only its index line tells
# what a binary file has become.
_INCIDENTAL: Final = re.compile(rb"(?m)^(?:@@ .*|index .*(?=\n---)|(?:old|new) mode .*)\n|\r$")
_LARGEST_UNTRACKED: Final = 10_000_000
_PATHS_PER_COMMAND: Final = 100
_MOST_COMMITS_IN_A_CHANGE: Final = 30


@dataclass(frozen=True)
class CodeState:
    """The edits at one moment, in the form that is stored."""

    code: str
    """One hash for the files that git tracks."""
    untracked: Mapping[str, str]
    """For each other file, the hash of its content by the hash of its path. It may be committed later."""


@dataclass(frozen=True)
class CodeEdits:
    patch: bytes
    """The patch of the files that were changed or deleted."""
    added: Mapping[str, str]
    untracked: Mapping[str, str]

    def __bool__(self) -> bool:
        return bool(self.patch or self.added or self.untracked)

    @property
    def state(self) -> CodeState:
        return CodeState(self._hash(self.added), self.untracked)

    def fits(self, state: CodeState) -> bool:
        """Whether these are the stored edits. Untracked files may since be committed, deleted or added."""
        known = {path: content for path, content in self.untracked.items() if path in state.untracked}
        new_files = {**self.added, **known}.items() - state.untracked.items()
        return self._hash(dict(new_files)) == state.code

    def _hash(self, new_files: Mapping[str, str]) -> str:
        return _short_hash(self.patch + repr(sorted(new_files.items())).encode())


def code_edits(base: Base, config: Config, start: str | None = None, end: str | None = None) -> CodeEdits:
    """The edits from the base, or the commit `start`, to the work tree, or the commit `end`."""
    repository, start = base.repository, start or base.commit
    patch = _diff(base, config, start, end, "--patch", "--unified=1", "--full-index", "--diff-filter=a")
    if end:
        raw = os.fsdecode(_diff(base, config, start, end, "--raw", "-z", "--diff-filter=A")).split("\0")
        blobs = {name: line.split()[3] for line, name in zip(raw[::2], raw[1::2], strict=False)}
        return CodeEdits(_INCIDENTAL.sub(b"", patch), _hashed(blobs.items()), {})
    added = split_listing(_diff(base, config, start, None, "--name-only", "-z", "--diff-filter=A"))
    listing = ("ls-files", "--others", "--exclude-standard", "-z", "--", *_only_code(base, config))
    others = split_listing(git_output(repository, *listing))
    small = [name for name in others if (repository / name).lstat().st_size <= _LARGEST_UNTRACKED]
    return CodeEdits(
        _INCIDENTAL.sub(b"", patch), _hashed(_blobs(repository, added)), _hashed(_blobs(repository, small))
    )


def edited_code(base: Base, config: Config, start: str, end: str | None) -> list[str]:
    """The paths of the tracked files that differ."""
    return split_listing(_diff(base, config, start, end, "--name-only", "-z"))


def start_of_change(base: Base, config: Config, state: CodeState, end: str | None) -> str | None:
    """The commit, not before the base, from which the edits up to `end` are those of the state."""
    span = f"{base.commit}..{f'{end}^' if end else 'HEAD'}"
    listing = ("rev-list", "--first-parent", f"--max-count={_MOST_COMMITS_IN_A_CHANGE}", span)
    starts = [*git_answer(base.repository, *listing).split(), base.commit]
    return next((start for start in starts if code_edits(base, config, start, end).fits(state)), None)


def commit_with(base: Base, config: Config, state: CodeState) -> str | None:
    """The newest commit of this branch whose edits are those of the state."""
    listing = (
        "rev-list",
        "--first-parent",
        f"--max-count={_MOST_COMMITS_IN_A_CHANGE}",
        f"{base.commit}..HEAD",
    )
    for commit in git_answer(base.repository, *listing).split():
        start = git_answer(base.repository, "merge-base", base.commit, commit)
        if code_edits(base, config, start, commit).fits(state):
            return commit
    return None


def _diff(base: Base, config: Config, start: str, end: str | None, *options: str) -> bytes:
    # These two commands ignore the user's settings for `git diff`.
    command = ("diff-tree", "-r", *options, start, end) if end else ("diff-index", *options, start)
    return git_output(base.repository, "-c", "core.quotePath=true", *command, "--", *_only_code(base, config))


def _only_code(base: Base, config: Config) -> list[str]:
    """Pathspecs that leave out documents, tests, and the contracts with their cases and approvals."""
    servers = config.servers.values()
    contracts = [config.contract, *(server.contract for server in servers)]
    contracts += (identity.contract for identity in config.identities.values())
    paths = [*contracts, config.cases, *(server.cases for server in servers)]
    paths += (path.with_name(name) for path in contracts if path for name in ("approvals", "approvals.json"))
    inside = {path.resolve() for path in paths if path and base.repository in path.resolve().parents}
    return [
        ".",
        *(f":(exclude,glob)**/{pattern}" for pattern in _NOT_CODE),
        *(f":(exclude,literal){path.relative_to(base.repository).as_posix()}" for path in inside),
    ]


def _blobs(repository: Path, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """The id that each file has once it is committed, whatever its line endings are here."""
    files = [name for name in names if (repository / name).is_file()]
    for first in range(0, len(files), _PATHS_PER_COMMAND):
        batch = files[first : first + _PATHS_PER_COMMAND]
        yield from zip(
            batch, git_output(repository, "hash-object", "--", *batch).decode().split(), strict=True
        )


def _hashed(blobs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The blobs by a hash of their names, since the name of a private file must not reach an approval."""
    return {_short_hash(os.fsencode(name)): blob[:10] for name, blob in blobs}


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:10]


_FOLDER: Final = "approvals"
# Earlier releases kept all approvals in this one file.
_SHARED_FILE: Final = "approvals.json"
_PLACE: Final = ("tool", "prompt", "resource", "side", "path")
_WORDS_IN_A_NAME: Final = 5

Record = Mapping[str, Any]
"""What an approval keeps of one finding."""


@dataclass(frozen=True)
class Approval:
    id: str
    """The name of its file, without `.json`."""
    date: str
    reason: str
    kind: ChangeKind = "break"
    breaks: Sequence[Record] = ()
    """The breaks of the contract, or of what lockstep.yml demands."""
    approved: Mapping[str, Sequence[Entry]] = field(default_factory=dict)
    """What was broken, as it stood afterwards: a further break in the same place shows against it."""
    changes: Sequence[Record] = ()
    """Changes of the contract that need no approval. The reason is only for the release notes."""
    behaviour: Sequence[Record] = ()
    """What `compare` found."""
    state: CodeState | None = None
    """The code that showed this behaviour. Earlier releases did not record it."""
    identity: str | None = None
    """Whose contract was broken, if not the main one."""
    contract: str | None = None
    """The contract's file name, if the file is a server's own: several contracts may share a folder."""
    commit: str | None = None
    """The commit that brought the approval to this branch, if it has been committed."""


@dataclass(frozen=True)
class Reasons:
    """The reasons given on the command line: `--reason-for` by name, and `--reason` for all others."""

    by_name: Mapping[str, str]
    others: str | None
    kind: ChangeKind | None = None

    def of(self, change: Finding) -> str | None:
        return next((self.by_name[name] for name in names_of(change) if name in self.by_name), self.others)

    def group(self, changes: Iterable[Finding]) -> dict[tuple[str, ChangeKind], list[Finding]]:
        """The changes that have a reason, grouped by that reason and by their kind."""
        explained: dict[tuple[str, ChangeKind], list[Finding]] = {}
        for change in changes:
            if reason := self.of(change):
                explained.setdefault((reason, self.kind or usual_kind([change])), []).append(change)
        return explained

    def check_names(self, changes: Iterable[Finding]) -> None:
        """Refuse a name that no change has: misspelt, it would give a change the wrong reason."""
        known = {name for change in changes for name in names_of(change)}
        for name in self.by_name.keys() - known:
            hint = suggestion(name, known) if known else "no break lacks a reason"
            raise InputError(f"--reason-for {name}: nothing of that name is broken; {hint}")


def usual_kind(changes: Iterable[Finding]) -> ChangeKind:
    return "break" if any(change.level == "breaking" for change in changes) else "fix"


def approve_command(options: Sequence[str], *, with_reason: bool) -> str:
    reason = ['--reason "why clients must adapt"'] if with_reason else []
    return " ".join([typed_program(), "approve", *reason, *map(shlex.quote, options)])


def unproven_as_breaking(change: Finding) -> Finding:
    """For clients' sake, a change that could not be proven safe needs a reason as a break does."""
    return replace(change, level="breaking") if change.rule == "comparison-undecided" else change


def names_of(change: Finding) -> list[str]:
    """What `approve --reason-for` can call a break, the most exact first: `find.query`, then `find`."""
    subject = change.tool or change.prompt or change.resource
    names = [f"{subject}.{change.path}" if subject and change.path else change.path, subject]
    return list(filter(None, names))


def place_of(change: Mapping[str, Any]) -> tuple[str | None, ...]:
    """Where a change is, without its rule or message: two steps on a branch may add up to other ones."""
    return tuple(change.get(key) for key in _PLACE)


def record_of(change: Finding) -> dict[str, Any]:
    place = {key: mask_name(value) for key in _PLACE if (value := getattr(change, key)) is not None}
    return {"rule": change.rule, **place, "message": mask(change.message)}


def new_approval(reason: str, kind: ChangeKind, config: Config, identity: str | None = None) -> Approval:
    """An approval that covers nothing yet. Its name ends at random, so that branches do not conflict."""
    reason, date = mask(reason), time.strftime("%Y-%m-%d")
    words = re.findall(r"[a-z0-9]{1,20}", reason.lower())[:_WORDS_IN_A_NAME]
    name = "-".join([date, *words, os.urandom(3).hex()])
    return Approval(name, date, reason, kind, identity=identity, contract=_file_name(config))


def with_breaks(approval: Approval, breaks: Sequence[Finding], contract: Contract) -> Approval:
    approved = {}
    for kind, subject in SUBJECTS.items():
        broken = {getattr(change, subject) for change in breaks}
        if entries := [
            entry for key, entry in contract.with_hidden_tools().by_key(kind).items() if key in broken
        ]:
            approved[kind] = entries
    return replace(approval, breaks=list(map(record_of, breaks)), approved=approved)


def _file_name(config: Config) -> str | None:
    return config.contract.name if config.own_contract else None


def write_approval(approval: Approval, config: Config) -> Path:
    """Write the approval, a line for each finding. Fails if approvals.json is broken, as the gate would."""
    if (shared := config.contract.with_name(_SHARED_FILE)).exists():
        _approvals_in(documents.read(shared), shared)
    keys = {
        "version": 1,
        "as": approval.kind,
        "reason": approval.reason,
        "date": approval.date,
        "contract": approval.contract,
        "identity": approval.identity,
        "breaks": approval.breaks,
        "approved": approval.approved,
        "changes": approval.changes,
        "behaviour": approval.behaviour,
        "code": approval.state and approval.state.code,
        "untracked": approval.state and approval.state.untracked,
    }
    lines = (f'  "{key}": {_json_lines(value)}' for key, value in keys.items() if value)
    path = config.contract.with_name(_FOLDER) / f"{approval.id}.json"
    write_atomically(path, "{\n" + ",\n".join(lines) + "\n}\n")
    return path


def _json_lines(value: object) -> str:
    """Only the reason is for people alone, and keeps its accents."""
    if isinstance(value, list):
        return "[\n" + ",\n".join(f"    {json.dumps(record)}" for record in value) + "\n  ]"
    return json.dumps(value, ensure_ascii=not isinstance(value, str))


def approvals_since(base: Base, config: Config, former_contract: Path | None = None) -> list[Approval]:
    """The approvals that the base does not have, oldest first. One that the base has excuses nothing.

    An approval that was merged still counts once its file is deleted. `former_contract` is where the
    contract stood at the base.
    """
    contracts = {config.contract, former_contract or base.former_path(config.contract) or config.contract}
    places = [path.with_name(name) for path in contracts for name in (_FOLDER, _SHARED_FILE)]
    at_base = set(_ids_at(base, places))
    committed: dict[str, Approval] = {}
    for approval in _in_history(base, places):
        first = committed.get(approval.id, approval)
        committed[approval.id] = replace(approval, commit=first.commit)
    files = [
        config.contract.with_name(_SHARED_FILE),
        *sorted(config.contract.parent.glob(f"{_FOLDER}/*.json")),
    ]
    present = {
        approval.id: approval
        for file in files
        if file.exists() and file.stem not in at_base
        for approval in _approvals_in(documents.read(file), file)
    }
    found = [
        replace(present.pop(name, approval), commit=approval.commit)
        for name, approval in committed.items()
        if name in present or is_merged(base, approval.commit)
    ]
    return [
        approval
        for approval in (*found, *present.values())
        if approval.id not in at_base and approval.contract == _file_name(config)
    ]


def stored_approvals(config: Config) -> list[Approval]:
    """All approvals in the folder, also those that the base has."""
    files = sorted(config.contract.parent.glob(f"{_FOLDER}/*.json"))
    return [approval for file in files for approval in _approvals_in(documents.read(file), file)]


def _ids_at(base: Base, places: Sequence[Path]) -> Iterator[str]:
    for file in base.files(*_pathspecs(places)):
        if file.name == _SHARED_FILE:
            yield from (approval.id for approval in _approvals_in(base.read(file), file))
        else:
            yield file.stem


def _in_history(base: Base, places: Sequence[Path]) -> Iterator[Approval]:
    """Each version of each approval, in the order of the commits and merges since the base."""
    walk = ("log", "--first-parent", "-m", "--reverse", "--no-show-signature", f"{base.commit}..HEAD")
    shown = ("--no-renames", "--diff-filter=AM", "--name-only", "-z", "--format=%x01%H")
    listing = os.fsdecode(git_output(base.repository, *walk, *shown, "--", *_pathspecs(places)))
    for entry in listing.split("\x01")[1:]:
        commit, *names = (word.strip("\n") for word in entry.split("\0"))
        for file in (base.repository / name for name in names if name.endswith(".json")):
            with suppress(InputError):  # A commit that held a broken file can never be fixed.
                document = Base(base.repository, commit, commit).read(file)
                yield from (replace(approval, commit=commit) for approval in _approvals_in(document, file))


def _pathspecs(places: Iterable[Path]) -> list[str]:
    return [f":(literal){place.resolve()}" for place in places]


def _approvals_in(document: Document, file: Path) -> list[Approval]:
    if file.name == _SHARED_FILE:
        validate(document, "approvals")
        return [_with_behaviour_apart(Approval(**entry)) for entry in document.data["approvals"]]
    validate(document, "approval")
    keys = {key: value for key, value in document.data.items() if key != "version"}
    code, untracked = keys.pop("code", None), keys.pop("untracked", {})
    return [Approval(file.stem, kind=keys.pop("as"), state=code and CodeState(code, untracked), **keys)]


def _with_behaviour_apart(approval: Approval) -> Approval:
    """The shared file lists what `compare` found among the breaks of the contract."""
    of_compare = {rule for rule, module in rule_modules().items() if ".compare." in module}
    behaviour = [record for record in approval.breaks if record.get("rule") in of_compare]
    breaks = [record for record in approval.breaks if record not in behaviour]
    return replace(approval, breaks=breaks, behaviour=behaviour)
