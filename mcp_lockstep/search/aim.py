"""Spending a search's calls on the changed lines: on the calls that ran them, or came nearest."""

import itertools
import linecache
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

from mcp_lockstep.lines.edits import Edits
from mcp_lockstep.lines.probe import Line
from mcp_lockstep.search.arguments import ArgumentMaker
from mcp_lockstep.search.hints import mentions
from mcp_lockstep.search.operations import Key, Operations
from mcp_lockstep.search.sequence import filled, names_used
from mcp_lockstep.search.slots import Arguments
from mcp_lockstep.search.walk import MadeCall, Plan, Seed, Walk, is_small

# A changed line is tried well once so many calls were aimed at it, and half as many have run it.
_ENOUGH: Final = 360
_ENOUGH_ONCE_FOUND: Final = 100
_MOST_AIMED: Final = 720
_LENGTH: Final = 120
_MOST_SEEDS: Final = 40
_ANOTHER_FUNCTION: Final = 100

_Way = tuple[Key | None, frozenset[Line]]
"""An operation, and the lines that a call of it ran."""


@dataclass(frozen=True)
class Approach:
    """A call that comes near to a changed line, and what that line suggests."""

    seed: Seed
    literals: Sequence[Any]
    source: str
    """The line and its neighbours, which may name the arguments that matter."""


@dataclass
class _Target:
    line: Line
    hits: int = 0
    aimed: int = 0
    distance: int | None = None
    seeds: dict[_Way, Seed] = field(default_factory=dict)
    """The calls that came nearest: one for each operation and each way through the code."""
    used: list[_Way] = field(default_factory=list)


class Aim:
    """The changed lines, and the calls that have run them or have come nearest."""

    def __init__(self, edits: Edits) -> None:
        self._edits = edits
        self._targets = [_Target(line) for line in edits.lines]
        self._in_new_code = _lines_of_new_functions(edits)
        self._walks = 0
        self.has_found = False
        """Whether a difference is known already, so that less is needed to call a line tried."""

    @property
    def is_open(self) -> bool:
        return any(map(self._is_open, self._targets))

    @property
    def has_unreached(self) -> bool:
        return any(not target.hits and target.line not in self._in_new_code for target in self._targets)

    def note(self, walk: Walk, lines: Mapping[int, frozenset[Line]]) -> None:
        """Take in the lines that each step of a walk ran."""
        steps: dict[_Way, list[int]] = {}
        for index, run in lines.items():
            steps.setdefault((walk.calls[index].key, run), []).append(index)
        seeds: dict[int, Seed] = {}
        for target, (way, indexes) in itertools.product(self._targets, steps.items()):
            distance = self._edits.distance(target.line, way[1])
            if distance is None or (target.distance is not None and distance > target.distance):
                continue
            if distance != target.distance:
                target.distance, target.seeds = distance, {}
            target.hits += len(indexes) * (distance == 0)
            if way not in target.seeds and way[0] and len(target.seeds) < _MOST_SEEDS:
                seed = seeds[indexes[0]] = seeds.get(indexes[0]) or walk.seed_at(indexes[0])
                target.seeds[way] = seed

    def walk(self, operations: Operations, most: int, chance: random.Random) -> "AimedWalk | None":
        """A sequence around a call that comes nearest to the line which has been tried least."""
        waiting = [target for target in self._targets if self._is_open(target) and target.seeds]
        target = min(waiting, key=lambda target: (target.aimed, target.hits), default=None)
        if target is None:
            return None
        # An unused seed of the least used operation. The longest way through the code comes first.
        used = [key for key, _ in target.used]
        way = min(target.seeds, key=lambda way: (target.used.count(way), used.count(way[0]), -len(way[1])))
        target.used.append(way)
        seed, (file, number) = target.seeds[way], target.line
        # Many changed lines share the calls, and the same calls also try the lines beside this one.
        length = min(_LENGTH, max(most // len(waiting), _LENGTH // 3))
        for other in (other for other in waiting if way in other.seeds):
            other.aimed += length
        source = "".join(linecache.getline(file, near)[:300] for near in range(number - 2, number + 2))
        self._walks += 1
        plan = Plan(seed.start, len(seed.calls) + length, piles_up=self._walks == 2)
        return AimedWalk(
            operations, plan, chance, Approach(seed, self._edits.literals_near(target.line), source)
        )

    def _is_open(self, target: _Target) -> bool:
        enough = _ENOUGH_ONCE_FOUND if self.has_found else _ENOUGH
        # An old tool gets to a new function only through another changed line, which is a target itself.
        is_entered = target.distance is not None and target.distance < _ANOTHER_FUNCTION
        if target.aimed >= _MOST_AIMED or (target.line in self._in_new_code and not is_entered):
            return False
        return target.hits < enough // 2 or target.aimed < enough


def _lines_of_new_functions(edits: Edits) -> set[Line]:
    """The changed lines in functions that are new as a whole, and those that register such a function."""
    changed = {edit.statement for edit in edits.edits}
    new = {part for part in changed if part.is_function and changed.issuperset(part.below())}
    return {
        edit.line
        for edit in edits.edits
        if edit.statement.function in new or not new.isdisjoint(edit.statement.children)
    }


class AimedWalk(Walk):
    """A seed's calls, and then variations of its last call and of those that lead to it."""

    def __init__(self, operations: Operations, plan: Plan, chance: random.Random, approach: Approach) -> None:
        super().__init__(operations, plan, chance)
        self._approach = approach

    def _middle(self, end: int) -> Iterator[MadeCall]:
        known = self._operations.known
        known.edited = known.limits.of_source(self._approach.literals)
        yield from self._around(self._approach.seed, end)
        known.edited = ()
        if self._plan.piles_up:
            yield from self._many_records([call.key for call in self._approach.seed.core])

    def _around(self, seed: Seed, end: int) -> Iterator[MadeCall]:
        chance = self._chance
        yield from self._rerun(seed.calls, rename=False)
        maker = self._operations.makers.get(seed.calls[-1].key or ("", ""))
        if maker is None or not self.calls or self.calls[-1].key != maker.key:
            return
        bases, uses_up = [self.calls[-1].arguments], False
        if self._succeeded and not maker.operation.reads:
            yield from self._made(maker, bases[0])
            uses_up = not self._succeeded or maker.operation.removes
        # What a read does depends on what was written before it.
        fed = 0.2 if not maker.operation.reads else 0.4 if maker.names else 0.9

        def turn() -> Iterator[MadeCall]:
            before = len(self.calls)
            if maker not in self._operations.callable():
                yield from self._any_turn({})
            elif chance.random() < fed and (writer := self._feeder(maker)):
                yield from self._after_a_write(writer, maker)
            elif uses_up or chance.random() < 0.15:
                last = len(seed.core) - 1
                at = last if uses_up and chance.random() < 0.7 else chance.randint(0, last)
                yield from self._rerun(seed.core, rename=True, changed=at)
            else:
                yield from self._made(maker, self._variation(maker, bases))
            if len(self.calls) > before and self.calls[-1].key == maker.key and self._succeeded:
                bases.extend(filter(is_small, [self.calls[-1].arguments]))
                if not maker.operation.reads:
                    is_seen = maker.key in self._operations.storing
                    yield from self._read_back(maker, chance.choice((0, 1) if is_seen else (1, 1, 2)))

        yield from self._until(end, turn)

    def _variation(self, maker: ArgumentMaker, bases: list[Arguments]) -> Arguments | None:
        chance = self._chance
        if chance.random() < 0.17:
            return maker.fresh(optional=chance.choice((0, 0.5, 0.9)), plain=chance.random() < 0.7)
        base = chance.choice([bases[0], bases[0], *bases[-2:]])
        base = (
            self._renamed(base) if maker.key in self._operations.creators and chance.random() < 0.7 else base
        )
        return self._changed(maker, maker.again(base) or base)

    def _changed(self, maker: ArgumentMaker, base: Arguments) -> Arguments | None:
        maker.aim_at(base, self._approach.source)
        return (maker.probing(base) if self._chance.random() < 0.65 else None) or maker.varied(base)

    def _feeder(self, aimed: ArgumentMaker) -> ArgumentMaker | None:
        """A write that may store what the changed line works on."""
        operations, leading = self._operations, {call.key for call in self._approach.seed.core}
        writers = [
            maker
            for maker in operations.callable()
            if maker is not aimed and not maker.operation.reads and maker.key in operations.seeds
        ]
        weights = [
            0.5
            + 3
            * any(mentions(self._approach.source, name) for name in maker.names if name not in aimed.names)
            + 2 * (maker.key in leading)
            + 1 * (maker.key in operations.creators)
            for maker in writers
        ]
        return self._chance.choices(writers, weights)[0] if writers else None

    def _after_a_write(self, writer: ArgumentMaker, aimed: ArgumentMaker) -> Iterator[MadeCall]:
        if bases := self._worked.get(writer.key):
            yield from self._made(writer, self._variation(writer, bases))
        else:
            yield from self._first_turn(writer)
        if self._succeeded:
            yield from self._made(aimed, aimed.fresh(optional=self._chance.choice((0, 0.4)), follows=True))

    def _rerun(self, calls: Sequence[MadeCall], *, rename: bool, changed: int = -1) -> Iterator[MadeCall]:
        """Calls of another sequence, on records of their own. The one at the position `changed` is varied."""
        names: dict[str, str] = {}
        offset = self._chance.randrange(100, 900) if rename else 0
        for position, call in enumerate(calls):
            step, maker = filled(call.step, names), self._operations.makers.get(call.key or ("", ""))
            arguments = dict(filled(replace(step, arguments=call.arguments), names).arguments)
            missing = {name.strip("{}") for name in names.values()} - self.values.keys()
            if names_used(arguments) & missing or (maker and maker not in self._operations.callable()):
                continue
            if maker:
                arguments = self._renamed(arguments, offset)
                arguments = (position == changed and self._changed(maker, arguments)) or arguments
                made = maker.operation.step(arguments)
                step = replace(step, target=made.target, arguments=made.arguments)
            captures = [replace(old, name=self._memory.new_capture_name(old.name)) for old in step.captures]
            names |= {old.name: f"{{{new.name}}}" for old, new in zip(step.captures, captures, strict=True)}
            yield MadeCall(replace(step, captures=tuple(captures)), call.key, arguments)
