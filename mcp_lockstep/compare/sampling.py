"""Differences that no single pair of answers proves: a changed shape of noise, and a fault at random.

While the sequences run, each trait is counted for the side that shows it. One that keeps to the new side is
then tried on fresh servers, with a second old server as the control.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.compare.changes import Runs, Signature, StepDiff
from mcp_lockstep.compare.side import Side, Transcript
from mcp_lockstep.compare.traits import Trait
from mcp_lockstep.search.evidence import Shrinker
from mcp_lockstep.search.explorer import Explorer
from mcp_lockstep.search.sequence import Sequence

# A trait keeps to one side if that shows it more than so many times as often as the other.
_LOPSIDED: Final = 3
# Any trait of a random value comes up now and then. A rare failure is worth a look; a rare short id is not.
_RAREST_SHAPE: Final = 0.1
_FEWEST_HITS: Final = 5
_SHORTEST_ID: Final = 6
# An unchanged server wins a round by chance once in four times at most, so all of them once in thousands.
_ROUNDS: Final = 8
_MOST_LOST_ROUNDS: Final = 2
# A round repeats the last calls until the trait should have shown about so often.
_EXPECTED_HITS: Final = 4
_MOST_REPEATS: Final = 100
_REPEATED_STEPS: Final = 4
_SHRINK_ATTEMPTS: Final = 12

_Key = tuple[Signature, Trait | None]


@dataclass(frozen=True)
class Pair:
    old: Side
    old_again: Side
    """The same server with another scratch folder and upstream, so that what depends on those is noise."""
    new: Side

    def __iter__(self) -> Iterator[Side]:
        return iter((self.old, self.old_again, self.new))


OpenPair = Callable[[], AbstractContextManager[Pair]]
"""Gives sides that share no process, folder or port with any before."""


@dataclass(frozen=True)
class Suspect:
    change: StepDiff
    """A change without a trait is an exact difference that did not show on every replay."""
    sequence: Sequence
    """The calls, which end with the one that showed the change."""
    rate: float
    """The share of the calls that may be expected to show the change."""


class TraitCounts:
    def __init__(self) -> None:
        self._chances: Counter[tuple[str, ...]] = Counter()
        """How often each place could have shown a trait, by the start of a signature."""
        self._calls: Counter[tuple[str, str]] = Counter()
        self._on_new: Counter[_Key] = Counter()
        self._on_old: Counter[_Key] = Counter()
        self._examples: dict[_Key, tuple[StepDiff, Sequence]] = {}
        self._counted: set[int] = set()

    def count(self, runs: Runs, is_open: Callable[[StepDiff], bool]) -> None:
        """Count the traits of the first run of each side, as far as the runs' sequence goes."""
        old, new = runs.olds[0], runs.news[0]
        steps = enumerate(runs.sequence.steps)
        self._calls.update(runs.subject(step) for index, step in steps if index in new.steps)
        for on_new, on_old in runs.variations(old, new):
            if on_new and not (self._is_news(on_new[0]) and is_open(on_new[0])):
                continue
            self._chances.update(change.signature[:4] for change in on_new[:1])
            self._on_old.update(map(_key, on_old))
            for change in on_new:
                self.add(change, runs.sequence)

    def add(self, change: StepDiff, sequence: Sequence) -> None:
        key = _key(change)
        self._on_new[key] += 1
        if key not in self._examples or change.index < self._examples[key][0].index:
            self._examples[key] = (change, sequence)

    def suspects(self, writes: Callable[[Step], bool]) -> list[Suspect]:
        """The surest suspects first, then writes, then by name, so that the order is the same in each run."""
        found = {}
        for key, hits in self._on_new.items():
            change, sequence = self._examples[key]
            is_shape = change.trait is not None and change.area != "outcome"
            chances = self._chances[change.signature[:4]] if is_shape else self._calls[change.subject]
            # One value is the only one that was seen, until there are a few.
            is_always = hits == chances and (hits > 2 or not change.trait or change.trait.kind != "value")
            is_often = hits >= max(_FEWEST_HITS, _RAREST_SHAPE * chances)
            if hits > _LOPSIDED * self._on_old[key] and (is_always or is_often or not is_shape):
                steps = sequence.steps[: change.index + 1]
                suspect = Suspect(change, replace(sequence, steps=steps), hits / (max(chances, hits) + 2))
                doubt = (is_shape, is_shape and not is_always, not writes(steps[-1]))
                found[doubt, change.signature, repr(change.trait)] = suspect
        return [found[rank] for rank in sorted(found)]

    def _is_news(self, change: StepDiff) -> bool:
        """An id that is read again and again was drawn only once."""
        if change.area == "outcome" or change.kind != "value" or len(str(change.new)) < _SHORTEST_ID:
            return True
        before = len(self._counted)
        self._counted.add(hash((change.signature, str(change.olds), str(change.new))))
        return len(self._counted) > before


class SuspectTrial:
    """A test of whether a suspect keeps to the new side."""

    def __init__(self, suspect: Suspect, explorer: Explorer, listed: Collection[str]) -> None:
        self._suspect, self._explorer, self._listed = suspect, explorer, listed
        self.sequence = suspect.sequence
        self.shown: tuple[Runs, list[StepDiff]] | None = None
        """The last round that the suspect won, and its changes."""
        self.is_on_both_sides = False
        self._rounds = self._constant_rounds = 0

    @property
    def is_constant(self) -> bool:
        """Whether the suspect mostly showed on every repeat of a round."""
        return 2 * self._constant_rounds > self._rounds

    def holds(self, running: Pair, open_pair: OpenPair) -> bool:
        if not any(self._wins(running, self.sequence) for _ in range(2) if not self.is_on_both_sides):
            return False
        shrinker = Shrinker(
            self.sequence, lambda shorter: self._wins(running, shorter), self._explorer, {}, _SHRINK_ATTEMPTS
        )
        self.sequence, self.is_on_both_sides = shrinker.shrunk(), False
        for side in running:
            side.caller.disconnect()
        won = lost = 0
        while won < _ROUNDS and lost <= min(won + 1, _MOST_LOST_ROUNDS):
            with open_pair() as fresh:
                wins = self._wins(fresh, self.sequence)
            won, lost = won + wins, lost + (not wins)
        return won == _ROUNDS

    def _wins(self, pair: Pair, sequence: Sequence) -> bool:
        """Whether the new side shows the suspect far more often than the old, and more than the control."""
        repeats = self._repeats(sequence)
        repeated = replace(sequence, steps=sequence.steps + sequence.steps[-_REPEATED_STEPS:] * (repeats - 1))
        old, new = pair.old.replay(repeated), pair.new.replay(repeated)
        hits, reverse = self._hits(repeated, old, new)
        if len(hits) <= _LOPSIDED * reverse:
            self.is_on_both_sides |= reverse > 0
            return False
        control = pair.old_again.replay(repeated)
        factor = 1 if self._suspect.change.trait else _LOPSIDED
        if len(hits) <= factor * len(self._hits(repeated, old, control)[0]):
            self.is_on_both_sides = True
            return False
        self.shown = Runs(sequence, [old, control], [new], self._listed), hits
        self._rounds += 1
        self._constant_rounds += len({change.index for change in hits}) >= repeats
        return True

    def _repeats(self, sequence: Sequence) -> int:
        """A call that only a case may make is not repeated."""
        explorer, last = self._explorer, sequence.steps[-_REPEATED_STEPS:]
        if any(explorer.writes(step) and not explorer.maker_of(step) for step in last):
            return 1
        return min(math.ceil(_EXPECTED_HITS / self._suspect.rate), _MOST_REPEATS)

    def _hits(self, sequence: Sequence, old: Transcript, other: Transcript) -> tuple[list[StepDiff], int]:
        """Where the other run shows the suspect against the old one, and how often the reverse is so."""
        runs, wanted = Runs(sequence, [old], [other], self._listed), _key(self._suspect.change)
        pairs = list(runs.variations(old, other)) if wanted[1] else [(runs.changes(), [])]
        hits = [change for on_other, _ in pairs for change in on_other if _key(change) == wanted]
        return hits, sum(_key(change) == wanted for _, on_old in pairs for change in on_old)


def _key(change: StepDiff) -> _Key:
    return change.signature, change.trait
