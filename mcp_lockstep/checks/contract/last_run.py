"""What the last `compare --base` found, kept so that `approve` need not compare again.

The last run is kept in git's own folder, where no commit takes it and no watcher sees it.
"""

import hashlib
import json
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from mcp_lockstep.checks.contract.behaviour_approvals import BehaviourApprovals, ShownDifference
from mcp_lockstep.checks.contract.code_edits import CodeState, code_edits
from mcp_lockstep.config import Config
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import Finding
from mcp_lockstep.git import Base, commit_of, git_answer, repository_of
from mcp_lockstep.secrets import mask


@dataclass(frozen=True)
class LastRun:
    """The last comparison of one server. A gate's cells run side by side, so each has a file of its own."""

    server: str
    base: Base
    options: Sequence[str]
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
        "options": list(map(mask, run.options)),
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
            run = LastRun(keys["server"], base, keys["options"], state, findings, keys["contracts"])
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
