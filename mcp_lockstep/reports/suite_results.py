"""The results of `conformance` and `smoke`, which list what passed as well as what failed."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Final

from mcp_lockstep.errors import LockstepError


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
    def tally(self) -> str:
        counts = Counter(result.status for result in self.results)
        return ", ".join(
            f"{counts[status]} {status.value}{'s' * (counts[status] > 1 and status not in _ALWAYS_COUNTED)}"
            for status in Status
            if counts[status] or status in _ALWAYS_COUNTED
        )
