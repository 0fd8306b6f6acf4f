"""Approving what `compare --base` finds, and judging which findings an approval still covers.

The last run is kept in git's own folder, where no commit takes it and no watcher sees it.
"""

import hashlib
import json
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Final
from urllib.parse import quote, unquote

from mcp_lockstep.checks.contract.approvals import (
    Approval,
    CodeEdits,
    CodeState,
    Reasons,
    Record,
    approvals_since,
    code_edits,
    commit_with,
    new_approval,
    place_of,
    record_of,
    start_of_change,
    usual_kind,
    write_approval,
)
from mcp_lockstep.checks.contract.base_branch import BREAK_APPROVED
from mcp_lockstep.checks.contract.base_commit import ReleaseBase, is_merged
from mcp_lockstep.config import Config
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import FAIL_ON_LEVELS, ChangeKind, Finding
from mcp_lockstep.git import Base, commit_of, git_answer, repository_of
from mcp_lockstep.reports.policy import relevelled, unknown_rule
from mcp_lockstep.reports.wording import typed_program
from mcp_lockstep.rules import Rule, rule_modules, rule_named
from mcp_lockstep.secrets import mask

_KINDS_OF_SUBJECT: Final = ("tool", "prompt", "resource")
_TOKEN: Final = re.compile(
    r"([\w-]+):([^:]+):(?:(tool|prompt|resource)=([^:]+))?:([^:]*):([0-9a-f]{10}(?:\.[0-9a-f]+)*)"
)
_FIELD_RULES: Final = ("result-field-gone", "result-type-changed")

Comparer = Callable[[Base, str | None], Iterable[Finding]]
"""Compares a commit with a later one, or else with the working tree and then applies the approvals."""

CHANGE_APPROVED: Final = Rule(
    "change-approved",
    "review",
    "A server behaves differently than at the base commit, and an approval says why",
    group="review",
    why="It no longer fails the run, but whoever reviews the pull request should see it beside its reason.",
    fix="Nothing, if the reason holds.",
)


@dataclass(frozen=True)
class ShownDifference:
    """A finding of `compare --base`, with the code that showed it."""

    finding: Finding
    state: CodeState


def is_approvable(finding: Finding) -> bool:
    """Any other error says that the comparison itself failed, so there is no change to accept."""
    is_change = {finding.level, rule_named(finding.rule).level}.isdisjoint(["error"])
    return (
        not finding.approved
        and finding.rule != "lines-not-reached"
        and (is_change or is_about_reach(finding))
    )


def is_about_reach(finding: Finding) -> bool:
    return finding.rule in ("change-not-reached", "too-little-compared")


def kind_for(findings: Sequence[Finding]) -> ChangeKind:
    """What an approval of the findings is, if `--as` does not say."""
    return "internal" if all(map(is_about_reach, findings)) else usual_kind(findings)


def scope_of(finding: Finding) -> tuple[str | None, ...]:
    """What one approval of the finding covers, in any era."""
    return finding.server, finding.rule, *place_of(record_of(finding))


class BehaviourApprovals:
    """The approvals since a base, for servers that share a contract."""

    def __init__(self, base: Base, config: Config) -> None:
        self._base, self._config = base, config
        self._approvals = approvals_since(base, config)

    @property
    def with_broken_contract(self) -> set[str]:
        """The tools and prompts whose contract was broken with an approval."""
        breaks = (record for approval in self._approvals for record in approval.breaks)
        return {record[key] for record in breaks for key in ("tool", "prompt") if key in record}

    def covering(self, finding: Finding, is_current: Callable[[CodeState], bool]) -> list[Approval]:
        """An approval holds while the code is as it was. After an edit, it holds if no answer has changed."""
        found = [
            approval
            for approval, record in self._in_place_of(finding)
            if approval.state is None
            or is_current(approval.state)
            or finding.digest in record.get("digests", ())
        ]
        return found or [
            approval
            for approval in self._approvals
            if any(follows_from(record, finding) for record in approval.breaks)
        ]

    def judged(self, finding: Finding, edits: CodeEdits, compared: Comparer) -> Finding:
        """The finding, marked if it is approved."""
        if not is_approvable(finding):
            return finding
        approvals = self.covering(finding, edits.fits)
        merged = self._merged_for(finding) if not approvals or isinstance(self._base, ReleaseBase) else []
        if approvals or (merged and not self._changed_around(merged, finding, compared)):
            return _as_approved(finding, [*merged, *approvals])
        lapsed = [approval for approval, _ in self._in_place_of(finding)]
        # A later edit draws other calls, and so other digests, although it may change none of these answers.
        commit = self._approved_commit(lapsed[-1]) if lapsed and not merged else None
        if commit and not is_about_reach(finding) and not self._changed_since(commit, finding, compared):
            return _as_approved(finding, lapsed[-1:])
        if lapsed or merged:
            cause = f"the code has changed again, beyond the approval {(lapsed or merged)[-1].id}"
            finding = replace(finding, message=f"{finding.message} ({cause})")
        return finding

    def _in_place_of(self, finding: Finding) -> list[tuple[Approval, Record]]:
        return [
            (approval, record)
            for approval in self._approvals
            for record in approval.behaviour
            if (record.get("server", finding.server), record["rule"], *place_of(record)) == scope_of(finding)
        ]

    def _merged_for(self, finding: Finding) -> list[Approval]:
        """The merged approvals for the same tool. Their changes may add up to another finding."""
        return [
            approval
            for approval in self._approvals
            if any(self._shares_subject(record, finding) for record in approval.behaviour)
            and is_merged(self._base, approval.commit)
            and (isinstance(self._base, ReleaseBase) or self._held_when_merged(approval))
        ]

    def _shares_subject(self, record: Record, finding: Finding) -> bool:
        # A server that lockstep.yml no longer names may have been renamed.
        if record.get("server") != finding.server and record.get("server") in self._config.servers:
            return False
        subject = next((record[kind] for kind in _KINDS_OF_SUBJECT if kind in record), None)
        return subject in finding.subjects if subject else record["rule"] == finding.rule

    def _held_when_merged(self, approval: Approval) -> bool:
        state = approval.state
        return bool(state and start_of_change(self._base, self._config, state, approval.commit))

    def _approved_commit(self, approval: Approval) -> str | None:
        return commit_with(self._base, self._config, approval.state) if approval.state else None

    def _changed_around(self, merged: Sequence[Approval], finding: Finding, compared: Comparer) -> bool:
        """Whether the finding's tools changed without an approval before, between or after these."""
        last = self._base.commit
        for approval in merged:
            assert approval.commit
            state = approval.state
            start = state and start_of_change(self._base, self._config, state, approval.commit)
            if start and self._changed_between(last, start, finding, compared):
                return True
            last = approval.commit
        return self._changed_since(last, finding, compared)

    def _changed_between(self, start: str, end: str, finding: Finding, compared: Comparer) -> bool:
        has_commits = git_answer(self._base.repository, "rev-list", "--max-count=1", f"{start}..{end}")
        return bool(has_commits and code_edits(self._base, self._config, start, end)) and any(
            _fails_on(other, finding.server)
            and finding.subjects & other.subjects
            and not self.covering(other, lambda _: False)
            for other in compared(replace(self._base, ref=start, commit=start), end)
        )

    def _changed_since(self, commit: str, finding: Finding, compared: Comparer) -> bool:
        """Whether the finding's tools have changed without an approval since the commit."""
        later, subjects = replace(self._base, ref=commit, commit=commit), finding.subjects
        return bool(code_edits(later, self._config)) and any(
            _fails_on(other, finding.server)
            and (subjects & other.subjects or not subjects or not other.subjects)
            for other in compared(later, None)
        )


def _fails_on(finding: Finding, server: str | None) -> bool:
    is_failure = finding.level in FAIL_ON_LEVELS["review"] and not finding.approved
    return is_failure and finding.server == server and not is_about_reach(finding)


def follows_from(record: Record, finding: Finding) -> bool:
    """Whether a break of the contract says the same: that a tool is gone, or a field of its results."""
    if finding.rule in _FIELD_RULES and (record.get("side"), record.get("tool")) == ("output", finding.tool):
        return _field_of(record.get("path")) == _field_of(finding.path)
    return (record.get("rule"), *place_of(record)) == scope_of(finding)[1:]


def _field_of(path: str | None) -> str:
    return re.split(r"[.\[\]]+", (path or "").rstrip("[]*."))[-1]


def _as_approved(finding: Finding, approvals: Sequence[Approval]) -> Finding:
    kinds: tuple[ChangeKind, ...] = ("break", "feature", "fix", "internal")
    kind = min((approval.kind for approval in approvals), key=kinds.index)
    rule = BREAK_APPROVED if kind == "break" else CHANGE_APPROVED
    reasons = "; ".join(dict.fromkeys(approval.reason for approval in approvals))
    message = f"{finding.message} (approved: {reasons})"
    return replace(finding, rule=rule.id, level=rule.level, message=message, approved=kind, evidence=None)


def check_kind(differences: Iterable[ShownDifference], reasons: Reasons) -> None:
    seen = (shown.finding for shown in differences if not is_about_reach(shown.finding))
    if reasons.kind == "internal" and any(finding.rule != "base-unusable" for finding in seen):
        raise InputError(
            "--as internal is only for code that no call reached, and a client can see this change; "
            "approve it as a fix, a feature or a break"
        )


def write_approvals(differences: Sequence[ShownDifference], reasons: Reasons, config: Config) -> list[Path]:
    """Write one approval for each contract, reason and kind of change."""
    groups: dict[tuple[Path, str], list[ShownDifference]] = {}
    for shown in differences:
        own = config.for_server(config.servers[shown.finding.server or ""])
        groups.setdefault((own.contract, shown.state.code), []).append(shown)
    written = []
    for group in groups.values():
        own = config.for_server(config.servers[group[0].finding.server or ""])
        found = [shown.finding for shown in group]
        # What nothing reached needs no release note of its own beside a change that a client sees.
        unreached = [
            f for f in found if is_about_reach(f) and not (reasons.kind and kind_for(found) == "internal")
        ]
        explained = reasons.group(finding for finding in found if finding not in unreached)
        for key, findings in replace(reasons, kind="internal").group(unreached).items():
            explained.setdefault(key, []).extend(findings)
        for (reason, kind), findings in explained.items():
            records = [
                {**record_of(same[0]), "server": same[0].server, "digests": _digests(same)}
                for same in _by_scope(findings).values()
            ]
            approval = replace(new_approval(reason, kind, own), behaviour=records, state=group[0].state)
            written.append(write_approval(approval, own))
    return written


def _by_scope(findings: Iterable[Finding]) -> dict[tuple[str | None, ...], list[Finding]]:
    groups: dict[tuple[str | None, ...], list[Finding]] = {}
    for finding in findings:
        groups.setdefault(scope_of(finding), []).append(finding)
    return groups


def _digests(findings: Iterable[Finding]) -> list[str]:
    return sorted({finding.digest for finding in findings if finding.digest})


def with_tokens(findings: Sequence[Finding], state: CodeState) -> list[Finding]:
    """A token is `RULE:SERVER:tool=NAME:PATH:HASHES`, spelt so that no shell needs it quoted."""
    groups = _by_scope(filter(is_approvable, findings))

    def token(finding: Finding) -> str:
        record = record_of(finding)
        subject = "".join(f"{kind}={quote(record[kind])}" for kind in _KINDS_OF_SUBJECT if kind in record)
        hashes = ".".join([state.code, *_digests(groups[scope_of(finding)])])
        path = quote(record.get("path", ""))
        return ":".join((finding.rule, quote(finding.server or ""), subject, path, hashes))

    return [
        replace(finding, token=token(finding)) if is_approvable(finding) else finding for finding in findings
    ]


def from_token(token: str, config: Config) -> list[ShownDifference]:
    """One difference for each era that gave other answers."""
    match = _TOKEN.fullmatch(token.strip())
    if match is None:
        raise InputError(f"--finding {token}: that is no whole token; copy it from the report of `compare`")
    rule, server, kind, name, path, hashes = (unquote(part or "") for part in match.groups())
    if rule not in rule_modules():
        raise InputError(f"--finding {token}: {unknown_rule(rule, rule_modules())}")
    if server not in config.servers:
        hint = suggestion(server, config.servers)
        raise InputError(f"--finding {token}: {config.file} has no server {server!r}; {hint}")
    place = {"server": server, "path": path or None} | ({kind: name} if kind else {})
    summary = rule_named(rule).summary
    finding = relevelled(rule_named(rule).finding(summary[0].lower() + summary[1:], **place), config)
    if not is_approvable(finding):
        raise InputError(f"--finding {token}: {rule} is an error, which no approval covers")
    code, *digests = hashes.split(".")
    return [
        ShownDifference(replace(finding, digest=digest), CodeState(code, {})) for digest in digests or [""]
    ]


def accepting_command(findings: Sequence[Finding], options: Sequence[str] = ()) -> str:
    """The `approve` command that accepts the findings. The options must be quoted for a shell already."""
    kind = kind_for(findings)
    reasons = {"break": "why clients must adapt", "internal": "why this needs no case"}
    reason = reasons.get(kind, "what changed, for the release notes")
    return " ".join([typed_program(), "approve", "--as", kind, f'--reason "{reason}"', *options])


@dataclass(frozen=True)
class LastRun:
    """The last comparison of one server. A gate's cells run side by side, so each has a file of its own."""

    server: str
    base: Base
    options: Mapping[str, Any]
    """The options with which `compare` makes the same calls again."""
    state: CodeState
    findings: Sequence[Finding]
    """The findings that had no approval."""
    contracts: str | None = None
    """A hash of the contracts, if the server was seen to offer just what they hold."""

    def contract_holds(self, config: Config) -> bool:
        return self.contracts == contracts_hash(config.for_server(config.servers[self.server]))

    def is_current(self, config: Config) -> bool:
        return code_edits(self.base, config).fits(self.state)

    def unapproved(self, config: Config) -> list[ShownDifference]:
        approvals = BehaviourApprovals(self.base, config.for_server(config.servers[self.server]))
        return [
            ShownDifference(finding, self.state)
            for finding in self.findings
            if not approvals.covering(finding, lambda state: state == self.state)
        ]


def contracts_hash(config: Config) -> str:
    files = (config.contract, *(identity.contract for identity in config.identities.values()))
    return _hash(repr([file.read_bytes() for file in files if file.is_file()]))


def save_run(run: LastRun, era: str | None, config: Config) -> None:
    """A run of all eras replaces those of single ones."""
    folder, name = _folder(run.base.repository, config), _hash(run.server)
    findings = (replace(finding, evidence=None).as_json() for finding in run.findings)
    keys = {
        "time": time.time(),
        "branch": _branch(run.base.repository),
        "server": run.server,
        "base": [run.base.ref, run.base.commit],
        "options": run.options,
        "contracts": run.contracts,
        "state": asdict(run.state),
        "findings": [finding | {"message": mask(finding["message"])} for finding in findings],
    }
    with suppress(InputError, OSError):  # Without the file, `approve` only takes longer.
        for file in () if era else folder.glob(f"{name}-*.json"):
            file.unlink()
        write_atomically(folder / f"{name}-{era or 'all'}.json", json.dumps(keys))


def last_runs(config: Config, servers: Iterable[str]) -> list[LastRun]:
    """The runs on this branch against the base that was used last, the newest first."""
    repository = repository_of(config.root)
    if repository is None:
        return []
    folder, branch = _folder(repository, config), _branch(repository)
    found: list[tuple[float, LastRun]] = []
    for file in (file for server in servers for file in folder.glob(f"{_hash(server)}-*.json")):
        with suppress(OSError, ValueError, KeyError, TypeError):  # Another release may have written it.
            keys = json.loads(file.read_bytes())
            base, findings = (
                Base(repository, *keys["base"]),
                [Finding(**finding) for finding in keys["findings"]],
            )
            state = CodeState(**keys["state"])
            run = LastRun(keys["server"], base, dict(keys["options"]), state, findings, keys["contracts"])
            if keys["branch"] == branch and commit_of(repository, base.commit):
                found.append((keys["time"], run))
    runs = [run for _, run in sorted(found, key=lambda pair: -pair[0])]
    return [run for run in runs if run.base.commit == runs[0].base.commit]


def _folder(repository: Path, config: Config) -> Path:
    git_folder = Path(git_answer(repository, "rev-parse", "--absolute-git-dir"))
    return git_folder / "mcp-lockstep" / _hash(str(config.root.resolve() / Path(config.file).name))


def _branch(repository: Path) -> str:
    return git_answer(repository, "symbolic-ref", "--quiet", "HEAD")


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]
