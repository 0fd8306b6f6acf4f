"""What one run of `check` is to do, and what it has found so far."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.model import Contract, narrowed
from mcp_lockstep.documents import display
from mcp_lockstep.driver.survey import Survey
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Finding
from mcp_lockstep.git import git_answer, repository_of

if TYPE_CHECKING:
    from mcp_lockstep.cases.case import Case

GROUPS: Final = ("lint", "contract", "wire", "cases", "generate")


@dataclass(frozen=True)
class Plan:
    """One run of `check`, with its contract and cases already loaded."""

    config: Config
    servers: Sequence[Server]
    eras: Mapping[str, Sequence[Era]]
    """The eras of each server. Empty where they are to be detected."""
    transports: Mapping[str, Sequence[TransportName]]
    groups: Sequence[str]
    contract: Contract | None = None
    tools: frozenset[str] = frozenset()
    """If any tools are named, only those are linted, compared and given generated calls."""
    identities: bool = False
    """Hold each identity to its own contract as well."""
    cases: Sequence["Case"] = ()
    tagged: bool = False
    """Only the cases with certain tags were asked for."""
    all_cases: bool = True
    """No case was left out for its tags."""
    heavy: bool = False
    notes: Sequence[str] = ()
    approve_options: Sequence[str] = ()
    """What `approve` must be told to reach the same contract and server."""

    def in_focus(self, served: Contract) -> Contract:
        return narrowed(served, self.tools) if self.tools else served


@dataclass(frozen=True)
class ServerReport:
    """What came of one server on one transport."""

    survey: Survey
    findings: list[Finding]
    notes: list[str] = field(default_factory=list)
    """Notes on the checks that could not run."""


@dataclass
class Results:
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)


def refuse_if_lost(key: str, path: Path, config: Config) -> None:
    """`path` is the default of that key in lockstep.yml, and does not exist."""
    name = path.relative_to(config.root).as_posix()
    repository = repository_of(config.root)
    if moved := _near_miss(name, config.root):
        cause = f"but there is {display(config.root / moved)}; move that back, or name it"
    elif repository and git_answer(config.root, "ls-tree", "HEAD", "--", name):
        cause = "though the last commit has it; restore it, commit its removal, or name its new place"
    else:
        return
    raise InputError(f"there is no {display(path)}, {cause} under `{key}` in {config.file}")


def _near_miss(name: str, root: Path) -> str | None:
    """Both defaults lie one folder down, so that is where a renamed folder or file would be."""
    if name.count("/") > 1:
        return None  # It is a server's own, and the files of other servers look much like it.
    others = [path.relative_to(root).as_posix() for path in root.glob("[!.]*/*")]
    moved = (
        other
        for other in others
        if other.endswith("/tools.contract.json") and other.endswith(Path(name).name)
    )
    return next(moved, None) or next(iter(difflib.get_close_matches(name, others, 1, 0.9)), None)
