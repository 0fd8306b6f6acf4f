"""A sequence: a starting state and calls, with no expectations. Ids stand in it as captures."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal

from mcp_lockstep.cases.case import Case, Step
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, Result, fields
from mcp_lockstep.cases.placeholders import PLACEHOLDER, captured, fill, fill_text
from mcp_lockstep.cases.playback import StepRequest, filled_script
from mcp_lockstep.checks.calling.error_text import reports_failure
from mcp_lockstep.documents.walk import strings

SCRATCH: Final = "{scratch}"
_NO_CASE: Final = Case("", "", 0, ())

Consent = Literal["accept", "decline"]


@dataclass(frozen=True)
class Start:
    files: Mapping[str, Any] = field(default_factory=dict)
    """The starting files, as in `Case.files`."""
    env: Mapping[str, str] = field(default_factory=dict)
    consent: Consent | None = None
    """How the user answers questions. Without it, the client declares that it cannot be asked."""
    roots: Mapping[str, Any] | None = None
    """The client's answer to roots/list, if it has roots."""

    def without(self, names: Iterable[str]) -> "Start":
        gone = set(names)
        return replace(self, files={name: seed for name, seed in self.files.items() if name not in gone})


@dataclass(frozen=True)
class Sequence:
    start: Start
    steps: tuple[Step, ...]


class Replay:
    """One run of a sequence: send each of its requests, and `take` the outcome before the next."""

    def __init__(self, sequence: Sequence) -> None:
        self.sequence = sequence
        self.values: dict[str, Any] = {}
        """The captured values, by name."""

    def requests(self, scratch: str) -> Iterator[StepRequest | None]:
        """The request for each step, or None for one that needs a value which this server did not give."""
        self.values["scratch"] = scratch
        promised: set[str] = set()
        for step in self.sequence.steps:
            yield None if names_used(step) & promised - self.values.keys() else self.request(step)
            promised.update(capture.name for capture in step.captures)

    def take(self, step: Step, outcome: Outcome) -> None:
        if not isinstance(outcome, NoAnswer):
            for capture in step.captures:
                with suppress(ValueError):
                    self.values[capture.name] = captured(capture, fields(outcome))

    def request(self, step: Step) -> StepRequest:
        values = self.values
        target = fill_text(step.target, values) if step.kind == "resource" else step.target
        script = filled_script(step, values)
        return StepRequest(_NO_CASE, step, target, fill(step.arguments, values), {}, script=script)


def names_used(value: Any) -> set[str]:
    """The placeholders in a step, or in any JSON value."""
    value = [value.target, value.arguments] if isinstance(value, Step) else value
    return {name for _, text in strings(value) for name in PLACEHOLDER.findall(text)}


def filled(step: Step, values: Mapping[str, Any]) -> Step:
    """The step with these captures filled in."""
    return replace(step, target=fill_text(step.target, values), arguments=fill(step.arguments, values))


def succeeded(outcome: Outcome | None) -> bool:
    """Whether a call succeeded. A result that only says "Error: …", or that waits for input, did not."""
    return (
        isinstance(outcome, Result)
        and outcome.value.get("resultType", "complete") == "complete"
        and not reports_failure({"result": dict(outcome.value)})
    )
