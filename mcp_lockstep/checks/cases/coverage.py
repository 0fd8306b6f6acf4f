"""Which tools the cases leave untested. That is no fault of a server, so it gives notes, not findings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final

from mcp_lockstep.cases.case import Case, expects_failure
from mcp_lockstep.checks.cases.misfits import misspelt_arguments
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.eras import ERAS, Era

_MOST_SLIPS: Final = 10


@dataclass(frozen=True)
class Coverage:
    without_case: tuple[str, ...]
    without_failure_case: tuple[str, ...]
    """The tools that have cases, all of which expect success."""
    slips: tuple[str, ...] = ()
    """Notes on cases that pass, but have a misspelt argument and so hardly test what was meant."""

    @property
    def notes(self) -> tuple[str, ...]:
        gaps = [f"No case expects a failure of {some_of(self.without_failure_case)}."]
        return (*(gaps if self.without_failure_case else ()), *self.slips)

    def as_json(self) -> dict[str, Any]:
        return {
            "without_case": list(self.without_case),
            "without_failure_case": list(self.without_failure_case),
        }


def coverage(contract: Contract, cases: Sequence[Case], server: str, eras: Sequence[Era] = ERAS) -> Coverage:
    expectations = [
        (step.target, step.expectation(server, era))
        for case in cases
        for era in eras
        for step in case.steps
        if case.scope.covers(server, era) and step.kind == "tool" and not step.setup
    ]
    called = {tool for tool, _ in expectations}
    refused = {tool for tool, expect in expectations if expects_failure(expect)}
    tools = contract.by_key().keys()
    slips = tuple(islice(_slips(cases, contract), _MOST_SLIPS))
    return Coverage(tuple(sorted(tools - called)), tuple(sorted((tools & called) - refused)), slips)


def _slips(cases: Sequence[Case], contract: Contract) -> Iterator[str]:
    tools = contract.by_key()
    for name, step in ((case.name, step) for case in cases for step in case.steps):
        if step.kind == "tool" and not expects_failure(step.expect):
            schema = tools.get(step.target, {}).get("inputSchema")
            for misspelling in misspelt_arguments(schema, step.arguments):
                yield f"In the case {name!r}, {step.target} has no argument {misspelling}"


def some_of(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
