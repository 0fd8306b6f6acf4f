"""What every check and runner returns: findings, in a report or in a suite that also lists what passed."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from textwrap import indent
from typing import Any, Final, Literal

from mcp_lockstep.eras import Era
from mcp_lockstep.errors import LockstepError

# A change is breaking, review or compatible; a fault is an error or a warning.
Level = Literal["breaking", "error", "review", "warning", "compatible"]
LEVELS: Final[tuple[Level, ...]] = ("breaking", "error", "review", "warning", "compatible")
# What a person says that a change is, as they approve it.
ChangeKind = Literal["fix", "feature", "break", "internal"]
FAIL_ON_LEVELS: Final[dict[str, frozenset[Level]]] = {
    "breaking": frozenset({"breaking", "error"}),
    "review": frozenset({"breaking", "error", "review"}),
    "compatible": frozenset({"breaking", "error", "review", "compatible"}),
    "never": frozenset(),
}

# For test.sh, whatever else fails a cell is a finding too. These stand in the place of its rule.
BAD_INPUT: Final = "(bad input)"
NO_START: Final = "(no start)"
OUTLINE_DIFFERS: Final = "(outline)"
"""A suite's own, shorter comparison with the contract. `shows_in` has the tools whose calls may now fail."""
SUITE_CASE_FAILED: Final = "(case)"
TEST_FAILED: Final = "(test)"
OUTPUT: Final = "(output)"
"""The message is all that is known: what a failed cell printed, or a warning that has no rule."""
SUITE_FINDINGS_VARIABLE: Final = "MCP_LOCKSTEP_SUITE_FINDINGS"
"""Names a file to which a suite adds a finding in JSON for each warning and each failure."""


class _Absent(Enum):
    WITNESS = "no witness"


# `{}` and `null` are real witnesses, so neither can stand for the lack of one.
NO_WITNESS: Final = _Absent.WITNESS


@dataclass(frozen=True)
class Finding:
    rule: str
    level: Level
    message: str
    server: str | None = None
    era: Era | None = None
    transport: Literal["stdio", "http"] | None = None
    identity: str | None = None
    tool: str | None = None
    prompt: str | None = None
    resource: str | None = None
    case: str | None = None
    side: Literal["input", "output"] | None = None
    path: str | None = None
    witness: Any = field(default=NO_WITNESS, hash=False)
    evidence: str | None = None
    """The offending line from the wire, or a case ready to paste."""
    file: str | None = None
    line: int | None = None
    log: str | None = field(default=None, compare=False)
    """What the server logged during a case that failed."""
    upstream: str | None = field(default=None, compare=False)
    """The requests that the fake upstream received meanwhile, one on each line."""
    rerun: str | None = field(default=None, compare=False)
    """A command that runs only that case."""
    shows_in: tuple[str, ...] | None = field(default=None, compare=False)
    """The other tools, prompts and resources in which the same difference of behaviour shows."""
    digest: str | None = field(default=None, compare=False)
    """A hash of every call that showed a difference of behaviour, with the new server's answers."""
    token: str | None = field(default=None, compare=False)
    """What `approve --finding` takes to accept a difference of behaviour."""
    approved: ChangeKind | None = None
    """What an approval has accepted this difference of behaviour as. It then fails no run."""
    new_words: str | None = field(default=None, compare=False)
    """The words that a description or the instructions gained. No waiver covers them."""

    @property
    def subjects(self) -> set[str]:
        """The tools, prompts and resources that the finding is about."""
        return set(filter(None, (self.tool, self.prompt, self.resource, *(self.shows_in or ()))))

    def as_json(self) -> dict[str, Any]:
        values = ((attribute.name, getattr(self, attribute.name)) for attribute in fields(self))
        return {
            name: value for name, value in values if value is not (NO_WITNESS if name == "witness" else None)
        }


@dataclass(frozen=True)
class Report:
    """The outcome of one command or test runner, ready for any reporter."""

    title: str
    findings: tuple[Finding, ...] = ()
    failing: frozenset[Level] = frozenset({"breaking", "error"})
    notes: tuple[str, ...] = ()
    """Sentences about the run that are not findings: what was tested, what to do next."""
    data: dict[str, Any] = field(default_factory=dict, hash=False)
    """The same facts for programs: further top-level keys of the JSON report."""
    verbose: bool = False
    """Show each finding, even those that are usually folded into another."""
    left_out: tuple[str, ...] = ()
    """One short sentence for each thing that the run did not cover. A summary of many runs shows them."""
    base: str = ""
    """The sentence that names the commit with which the run compared. It is shown before the notes."""
    accept: tuple[str, ...] = ()
    """The sentences that give the command which accepts the findings. They are shown after the notes."""
    headlines: tuple[str, ...] = ()
    """Notes that a summary of many runs shows too."""

    @property
    def all_notes(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.base, *self.notes, *self.headlines, *self.accept)))

    @property
    def failed(self) -> bool:
        return any(map(self.fails, self.findings))

    def fails(self, finding: Finding) -> bool:
        return finding.level in self.failing and not finding.approved

    @property
    def reach(self) -> str | None:
        """`9 of 10 tools, 14 of 15 changed lines`, for a run that counts what it reached."""
        counts = self.data.get("reach", {})
        keys = [key for key in ("tools", "changed_lines") if counts.get(key)]
        shares = (f"{counts[f'{key}_reached']} of {counts[key]} {key.replace('_', ' ')}" for key in keys)
        return ", ".join(shares) or None

    def joined(self, other: "Report") -> "Report":
        """This report together with that of the same command on other servers or files."""
        data = dict(self.data)
        for key, value in other.data.items():
            if isinstance(value, list):
                data[key] = [*data.get(key, ()), *(item for item in value if item not in data.get(key, ()))]
            else:
                data[key] = {**data.get(key, {}), **value} if isinstance(value, dict) else value
        return replace(
            self,
            findings=(*self.findings, *other.findings),
            notes=tuple(dict.fromkeys((*self.notes, *other.notes))),
            data=data,
            left_out=tuple(dict.fromkeys((*self.left_out, *other.left_out))),
            base=self.base or other.base,
            accept=tuple(dict.fromkeys((*self.accept, *other.accept))),
            headlines=tuple(dict.fromkeys((*self.headlines, *other.headlines))),
        )


class Status(Enum):
    PASSED = "passed"
    FAILED = "failed"
    NOT_APPLICABLE = "not applicable"
    EXPECTED = "expected failure"
    WARNING = "warning"


_ALWAYS_COUNTED: Final = (Status.PASSED, Status.FAILED, Status.NOT_APPLICABLE)


@dataclass(frozen=True)
class SuiteResult:
    name: str
    status: Status
    detail: str = ""
    seconds: float = 0
    part_of: str = ""
    """The conformance scenario to which this check belongs, if any."""

    @property
    def title(self) -> str:
        return f"{self.part_of}: {self.name}" if self.part_of else self.name


@dataclass(frozen=True)
class Suite:
    """The results for one server in one era."""

    title: str
    results: Sequence[SuiteResult]
    note: str = ""
    brief: bool = False
    """In text, list what passed or did not apply by name alone."""

    @classmethod
    def of(
        cls, title: str, results: Iterable[SuiteResult], note: str = "", *, brief: bool = False
    ) -> "Suite":
        """An error becomes a last, failed result. A suite in which nothing applied fails too."""
        found = []
        try:
            for result in results:
                found.append(result)
        except LockstepError as error:
            found.append(SuiteResult("run", Status.FAILED, str(error)))
        if all(result.status is Status.NOT_APPLICABLE for result in found):
            found.append(SuiteResult("run", Status.FAILED, "nothing applied, so nothing was tested"))
        return cls(title, found, note, brief)

    @property
    def findings(self) -> Iterator[Finding]:
        """The results that failed or warned, as a report holds them."""
        for result in self.results:
            text = f"{self.title}\n{result.detail}".strip()
            if result.status is Status.FAILED:
                yield Finding(TEST_FAILED, "error", text, case=result.title)
            elif result.status is Status.WARNING:
                yield Finding(OUTPUT, "warning", f"warning {result.title}\n{indent(text, '  ')}")

    @property
    def tally(self) -> str:
        counts = Counter(result.status for result in self.results)
        return ", ".join(
            f"{counts[status]} {status.value}{'s' * (counts[status] > 1 and status not in _ALWAYS_COUNTED)}"
            for status in Status
            if counts[status] or status in _ALWAYS_COUNTED
        )
