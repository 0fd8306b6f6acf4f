"""How far a run got: for each tool, how many calls succeeded, and what would help where none did."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from mcp_lockstep.cases.matchers import show
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.secrets import mask

_LONGEST_REFUSAL: Final = 160
_MOST_COUNTS: Final = 40


@dataclass
class Tally:
    calls: int = 0
    succeeded: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    """How often each of the first few texts of a refusal came."""


@dataclass(frozen=True)
class ToolReach:
    tools: dict[str, Tally]
    others: dict[str, Tally]
    """The counts of the prompts and resources."""
    left_out: dict[str, str]
    """The tools that got no made-up calls, with the reason."""

    @property
    def refused(self) -> list[str]:
        return [name for name, tally in self.tools.items() if tally.calls and not tally.succeeded]

    def notes(self, allow_with: str) -> Iterator[str]:
        called = {name: tally for name, tally in {**self.tools, **self.others}.items() if tally.calls}
        if called:
            yield counts_note(called)
        for name in self.refused:
            yield f"Not reached: {name}. {self.advice(name)}"
        if idle := [name for name in self.tools if name not in called and name not in self.left_out]:
            yield f"Not reached: {some_of(idle)}. Allow more calls, or write a case with arguments that fit."
        for reason in dict.fromkeys(self.left_out.values()):
            names = [name for name, own in self.left_out.items() if own == reason]
            advice = f" {allow_with}" if "readOnlyHint" in reason else ""
            yield f"No made-up call to {some_of(names)}: {reason}.{advice}"

    def advice(self, name: str) -> str:
        refusals = self.tools[name].refusals.most_common(1)
        example = f", as with {show(mask(refusals[0][0])[:_LONGEST_REFUSAL])}" if refusals else ""
        writers = ", or allow a tool that makes what it needs" if self.left_out else ""
        return f"Every call was refused{example}. Write one case in which it succeeds{writers}."

    def as_json(self) -> dict[str, Any]:
        return counts_json(self.tools)


def counts_note(tallies: Mapping[str, Tally]) -> str:
    counts = [f"{name} {tally.succeeded}/{tally.calls}" for name, tally in tallies.items()]
    return f"Calls that succeeded: {some_of(counts, _MOST_COUNTS)}."


def counts_json(tallies: Mapping[str, Tally]) -> dict[str, Any]:
    return {name: {"calls": tally.calls, "succeeded": tally.succeeded} for name, tally in tallies.items()}
