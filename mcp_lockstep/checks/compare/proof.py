"""Turning a difference into cases that should pass on the old server and fail on the new."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.cases.case import Case
from mcp_lockstep.cases.case_files import cases_from_document
from mcp_lockstep.cases.matchers import differences
from mcp_lockstep.cases.outcomes import judge
from mcp_lockstep.cases.placeholders import fill
from mcp_lockstep.cases.secret_free import secret_free
from mcp_lockstep.checks.compare.changes import Change, Runs
from mcp_lockstep.checks.compare.expectations import Demand, any_asks, demands
from mcp_lockstep.checks.compare.normal_form import Normaliser
from mcp_lockstep.checks.compare.side import Observation, Transcript
from mcp_lockstep.checks.generate.sequences.as_case import case_text, outcome_demand
from mcp_lockstep.documents.yaml_writer import list_item
from mcp_lockstep.errors import InputError

_MOST_DEMANDS: Final = 40


@dataclass(frozen=True)
class Candidate:
    text: str
    """A whole case file, without secrets."""
    case: Case
    """The case with its secrets, so that a difference in a secret is proven too."""


def candidates(change: Change, runs: Runs) -> Iterator[Candidate]:
    """The cases that tell the recorded runs apart, the plainest first. The change is at the last step."""
    for demand in _telling(change, runs):
        with suppress(InputError, UnicodeError):
            document = documents.parse(_case_file(change, runs, demand).encode(), "evidence.yml")
            [case] = cases_from_document(document)
            yield Candidate(list_item(secret_free(document.data[0])) + "\n", case)


def calls_only(change: Change, runs: Runs) -> str:
    return f"# No case can state this difference. These calls show it.\n{_case_file(change, runs, {})}"


def _case_file(change: Change, runs: Runs, last: Demand) -> str:
    steps, roots = runs.olds[0].steps, runs.sequence.start.roots
    keys: list[Demand] = [
        {"asks": any_asks(seen), **outcome_demand(seen.outcome)} if seen else {"asks": []}
        for seen in map(steps.get, range(change.index + 1))
    ]
    keys[-1] |= last
    if roots:
        asking = keys[next((index for index, seen in steps.items() if seen.gave_roots), 0)]
        asking["asks"] = [{"roots": {}, "answer": roots}, *asking["asks"]]
    return case_text(f"{change.subject[1]} behaves as it did", runs.sequence, keys)


def _telling(change: Change, runs: Runs) -> Iterator[Demand]:
    olds = [old.steps[change.index] for old in runs.olds]
    normalisers = [Normaliser(old, runs.made_up()).at(change.index) for old in runs.olds]
    for demand in islice(demands(change, olds, normalisers), _MOST_DEMANDS):
        if all(_meets(demand, old, change.index) for old in runs.olds) and not any(
            _meets(demand, new, change.index) for new in runs.news
        ):
            yield demand


def _meets(demand: Demand, run: Transcript, index: int) -> bool:
    seen = run.steps[index]
    filled: dict[str, Any] = fill(demand, run.values, expectation=True)
    effects = {
        "files": {name: file.text for name, file in seen.after.items()},
        "modes": {name: file.mode for name, file in seen.after.items()},
        "requests": [request for at, step in run.steps.items() if at <= index for request in step.requests],
    }
    return ("asks" not in filled or _was_asked(filled["asks"], seen)) and not (
        judge(filled.get("expect", {}), seen.outcome) or differences(filled.get("observe", {}), effects)
    )


def _was_asked(asks: list[dict[str, Any]], seen: Observation) -> bool:
    return len(asks) == len(seen.asked) and all(
        question.kind in ask and not differences(ask[question.kind], question.params)
        for ask, question in zip(asks, seen.asked, strict=True)
    )
