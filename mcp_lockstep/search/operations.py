"""The operations that a search may call, what it has learnt of each, and how far it got with them."""

import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.cases.matchers import show
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome
from mcp_lockstep.cases.volatile import words_of
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.search.arguments import ArgumentMaker
from mcp_lockstep.search.sequence import operations_of, why_left_out
from mcp_lockstep.search.sources import KnownValues
from mcp_lockstep.search.trials import Trial
from mcp_lockstep.secrets import mask

_LONGEST_REFUSAL: Final = 160
_MOST_COUNTS: Final = 40
_ENOUGH_SUCCESSES: Final = 2
_ENOUGH_TRIES: Final = 36


@dataclass
class Tally:
    calls: int = 0
    succeeded: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    """How often each of the first few texts of a refusal came."""

    @property
    def has_had_its_turn(self) -> bool:
        return self.succeeded >= _ENOUGH_SUCCESSES or self.calls >= _ENOUGH_TRIES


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


if TYPE_CHECKING:
    from mcp_lockstep.search.walk import Seed

_MOST_UNANSWERED: Final = 2
_KEPT_REFUSALS: Final = 20
_RARE_SHARE: Final = 0.15

Key = tuple[str, str]
"""An operation's kind and name."""


@dataclass(frozen=True)
class Patience:
    """An operation is left alone once its slow calls have taken so many seconds together."""

    slow_call: float = 1
    """The seconds from which a call is slow."""
    total: float = 4
    total_if_never_quick: float = 4


class Operations:
    """The read-only and the allowed tools, the prompts and the resources."""

    def __init__(
        self, contract: Contract, allowed: Collection[str], known: KnownValues, seed: int, patience: Patience
    ) -> None:
        self.known = known
        self.makers: dict[Key, ArgumentMaker] = {
            (operation.kind, operation.name): ArgumentMaker(operation, known, f"{seed}:{operation.name}")
            for operation in operations_of(contract, allowed)
        }
        self.tallies = {key: Tally() for key in self.makers}
        told = Counter(word for maker in self.makers.values() for word in {*maker.operation.told})
        rare = {word for word in told if told[word] <= _RARE_SHARE * len(self.makers) + 2 and word[3:]}
        self.words = {
            key: (*words_of(key[1]), *(word for word in maker.operation.told[1:] if word in rare))
            for key, maker in self.makers.items()
        }
        """What each operation does, and then what it does that to."""
        self.calls = 0
        self.focus: Collection[str] = ()
        """The names of the tools that are called more often."""
        self.seeds: dict[Key, Seed] = {}
        """For each operation, the first call that succeeded, with the calls that led to it."""
        self.creators: set[Key] = set()
        """The writes that need no earlier call, so that each call may make a record of its own."""
        self.storing: set[Key] = set()
        """The operations that have been seen to write a file."""
        self.validates_nothing: set[Key] = set()
        self.too_slow: set[Key] = set()
        self.quick: set[Key] = set()
        """The operations with a call that succeeded and was not slow."""
        self._contract, self._allowed, self._patience = contract, allowed, patience
        self._slow_seconds: defaultdict[Key, float] = defaultdict(float)
        self._unanswered: Counter[Key] = Counter()
        self._trials: dict[Key, list[Trial]] = {}

    def lacks_breadth(self) -> bool:
        return not all(self.tallies[maker.key].has_had_its_turn for maker in self.callable())

    def maker_of(self, step: Step) -> ArgumentMaker | None:
        """The maker of a step's arguments. None for a resource, and for a tool that only a case may call."""
        return self.makers.get((step.kind, step.target)) if step.kind != "resource" else None

    def writes(self, step: Step) -> bool:
        maker = self.maker_of(step)
        return step.kind == "tool" and not (maker and maker.operation.reads)

    def callable(self) -> list[ArgumentMaker]:
        return [
            maker
            for key, maker in self.makers.items()
            if key not in self.too_slow and self._unanswered[key] < _MOST_UNANSWERED
        ]

    def retire(self, kind: str, name: str) -> None:
        self._unanswered[kind, name] = _MOST_UNANSWERED

    def count(self, key: Key, outcome: Outcome, seconds: float, refusal: str | None, *, worked: bool) -> None:
        tally, patience = self.tallies.setdefault(key, Tally()), self._patience
        self.calls += 1
        tally.calls += 1
        tally.succeeded += worked
        if refusal is not None and (len(tally.refusals) < _KEPT_REFUSALS or refusal in tally.refusals):
            tally.refusals[refusal] += 1
        if isinstance(outcome, NoAnswer):
            self._unanswered[key] += 1
        elif seconds > patience.slow_call:
            self._slow_seconds[key] += seconds
        elif worked:
            self.quick.add(key)
        if self._slow_seconds[key] >= (
            patience.total if key in self.quick else patience.total_if_never_quick
        ):
            self.too_slow.add(key)

    def next_trial(self, maker: ArgumentMaker, chance: random.Random) -> Trial | None:
        """The next trial for a tool: each bound, enum member and breach of its schema in turn."""
        if maker.operation.kind != "tool":
            return None
        if not self._trials.get(maker.key):
            self._trials[maker.key] = chance.sample(maker.trials, len(maker.trials))
        trial = self._trials[maker.key].pop() if self._trials[maker.key] else None
        return None if trial and trial.kind == "invalid" and maker.key in self.validates_nothing else trial

    def reach(self) -> ToolReach:
        tools = self._contract.by_key("tools")
        return ToolReach(
            {name: self.tallies.get(("tool", name), Tally()) for name in tools},
            {name: tally for (kind, name), tally in self.tallies.items() if kind != "tool"},
            {name: reason for name, tool in tools.items() if (reason := why_left_out(tool, self._allowed))},
        )
