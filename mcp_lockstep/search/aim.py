"""Spending a search's calls on the changed lines: on the calls that ran them, or came nearest."""

import itertools
import linecache
import math
import random
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.cases.outcomes import Outcome
from mcp_lockstep.cases.playback import StepRequest
from mcp_lockstep.lines.edits import Edits
from mcp_lockstep.lines.probe import Line
from mcp_lockstep.search.arguments import ArgumentMaker
from mcp_lockstep.search.hints import fitting, mentions
from mcp_lockstep.search.operations import Key, Operations
from mcp_lockstep.search.sequence import NO_EFFECTS, Effects, filled, names_used
from mcp_lockstep.search.slots import Arguments
from mcp_lockstep.search.walk import MadeCall, Plan, Seed, Walk, is_small

# A changed line is tried well once so many calls were aimed at it, and half as many have run it.
_ENOUGH: Final = 360
_ENOUGH_ONCE_FOUND: Final = 100
_MOST_AIMED: Final = 720
_LENGTH: Final = 120
_MOST_SEEDS: Final = 40
_MOST_REPAIRS: Final = 3
_ATTEMPTS: Final = 5
_MOST_DROPPED: Final = 8
_MOST_MISSES: Final = 6
_MOST_READS: Final = 3
_FEW_RECORDS: Final = 5
_REGEX: Final = re.compile(r"\\[dwsS[(]|\[[^]]+\][*+{]|\.[*+]")
_ANOTHER_FUNCTION: Final = 100

_Way = tuple[Key | None, frozenset[Line]]
"""An operation, and the lines that a call of it ran."""


@dataclass(frozen=True)
class Approach:
    """A call that comes near to a changed line."""

    seed: Seed
    line: Line
    edits: Edits
    akin: Collection[Key]
    """The operations that came as near, or whose code shares a rare word with the line."""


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

    def __init__(self, edits: Edits, startup: set[Line]) -> None:
        """`startup` gets the lines that run outside the calls."""
        self._edits, self._startup = edits, startup
        self._targets = [_Target(line) for line in edits.lines]
        self._in_new_functions, self._naming_new_handlers = _lines_of_new_code(edits)
        self._walks = 0
        self._aimed_at: list[_Target] = []
        self._lines_of: dict[Key, set[Line]] = {}
        self.has_found = False
        """Whether a difference is known already, so that less is needed to call a line tried."""

    @property
    def is_open(self) -> bool:
        return any(map(self._is_open, self._targets))

    @property
    def has_unreached(self) -> bool:
        return any(not (target.hits or self._is_new_code(target)) for target in self._targets)

    def is_confined_outside(self, lines: set[Line]) -> bool:
        """Whether every change is in a function, has been run by some call, and is not among these lines."""
        edits = self._edits
        in_functions = not edits.is_opaque and all(edit.statement.function for edit in edits.edits)
        elsewhere = (target.hits and edits.distance(target.line, lines) != 0 for target in self._targets)
        return bool(self._targets) and in_functions and all(elsewhere)

    def note(self, walk: Walk, lines: Mapping[int, frozenset[Line]]) -> None:
        """Take in the lines that each step of a walk ran."""
        while self._aimed_at:  # A walk that ends early leaves calls for another, but its start has a price.
            self._aimed_at.pop().aimed += max(min(len(walk.calls), _LENGTH), _LENGTH // 3)
        steps: dict[_Way, list[int]] = {}
        for index, run in lines.items():
            steps.setdefault((walk.calls[index].key, run), []).append(index)
        for key, run in steps:
            if key:
                self._lines_of.setdefault(key, set()).update(run)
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
        edits, way = self._edits, _next_way(target, operations)
        target.used.append(way)
        # Many changed lines share the calls, and the same calls also try the lines beside this one.
        length = min(_LENGTH, max(most // len(waiting), _LENGTH // 3))
        self._aimed_at = [other for other in waiting if way in other.seeds]
        self._walks += 1
        seed, kindred = target.seeds[way], edits.lines_akin_to(target.line)
        akin = {key for key, lines in self._lines_of.items() if not kindred.isdisjoint(lines)}
        approach = Approach(seed, target.line, edits, akin | {key for key, _ in target.seeds if key})
        plan = Plan(seed.start, len(seed.calls) + length, piles_up=self._walks == 2)
        return AimedWalk(operations, plan, chance, approach)

    def _is_open(self, target: _Target) -> bool:
        enough = _ENOUGH_ONCE_FOUND if self.has_found else _ENOUGH
        # An old tool gets to a new function only through another changed line, which is a target itself.
        is_entered = target.distance is not None and target.distance < _ANOTHER_FUNCTION
        if target.aimed >= _MOST_AIMED or (self._is_new_code(target) and not is_entered):
            return False
        return target.hits < enough // 2 or target.aimed < enough

    def _is_new_code(self, target: _Target) -> bool:
        """Whether the line is in a new function, or registers one as the server starts."""
        line = target.line
        registers = line in self._naming_new_handlers and self._edits.distance(line, self._startup) == 0
        return registers or line in self._in_new_functions


def _next_way(target: _Target, operations: Operations) -> _Way:
    """An unused seed of the least used operation.

    One comes first if it mostly succeeds, and if the line names an argument of it.
    """
    used, source = [key for key, _ in target.used], _text_around(target.line)

    def rank(way: _Way) -> tuple[int, ...]:
        key, lines = way
        assert key
        tally, names = operations.tallies[key], operations.makers[key].names
        promise = (4 * tally.succeeded > tally.calls) + any(mentions(source, name) for name in names)
        return target.used.count(way), used.count(key) - promise, -promise, -len(lines)

    return min(target.seeds, key=rank)


def _text_around(line: Line, before: int = 2, after: int = 1) -> str:
    rows = range(line.number - before, line.number + after + 1)
    return "".join(linecache.getline(line.file, row)[:300] for row in rows)


def _with_matches(literals: Sequence[Any]) -> Iterator[Any]:
    """The literals, with a text that it finds in place of each regex."""
    for literal in literals:
        is_regex = isinstance(literal, str) and len(literal) < 150 and _REGEX.search(literal)
        yield from (fitting(literal) if is_regex else None) or [literal]


def _lines_of_new_code(edits: Edits) -> tuple[set[Line], set[Line]]:
    """The lines in or around a wholly new function, and the added lines that name one with handlers in it."""
    changed = {edit.statement for edit in edits.edits}
    new = {part for part in changed if part.is_function and changed.issuperset(part.below())}
    inside = (
        e for e in edits.edits if e.statement.function in new or not new.isdisjoint(e.statement.children)
    )
    holders = {part.name for part in new if any(inner.is_function for inner in part.below())}
    naming = (edit for edit in edits.edits if not edit.former and holders & edit.statement.names)
    return {edit.line for edit in inside}, {edit.line for edit in naming}


class AimedWalk(Walk):
    """A seed's calls, and then variations of whichever calls come nearest, with the writes that they need."""

    def __init__(self, operations: Operations, plan: Plan, chance: random.Random, approach: Approach) -> None:
        super().__init__(operations, plan, chance)
        self._approach, self._aimed = approach, operations.makers[approach.seed.calls[-1].key or ("", "")]
        self._source = ""
        """The code that decides what happens next, which may name the arguments that matter."""
        self._distance = math.inf
        self._nearest: list[Seed] = []
        """The calls at that distance: one for each way through the code."""
        self._recent: list[Arguments] = []
        self._ways: set[frozenset[Line]] = set()
        self._misses = 0
        """How many of its calls in a row were refused, or stayed further away."""
        self._tried: set[tuple[Key | None, str]] = set()
        self._is_near = self._took_a_new_way = False
        """What holds for the last call of the operation that is aimed at."""
        self._uses_up: bool | None = None
        """Whether the nearest call goes another way when it is repeated. None until that is tried."""
        self._rewards: Counter[Key] = Counter()
        """For each write, how often the next call took a new way."""

    def requests(self, scratch: str) -> Iterator[StepRequest | None]:
        try:
            yield from super().requests(scratch)
        finally:
            self._operations.known.edited, self._operations.known.needs_today = (), False

    def take(self, step: Step, outcome: Outcome, effects: Effects = NO_EFFECTS) -> None:
        super().take(step, outcome, effects)
        call = self.calls[-1]
        self._tried.add((call.key, repr(call.arguments)))
        if call.key != self._aimed.key:
            return
        distance = self._approach.edits.distance(self._approach.line, effects.lines)
        if distance is not None and distance < self._distance:
            self._distance, self._nearest, self._recent, self._uses_up = distance, [], [], None
            self._take_hints(effects.lines if distance else frozenset())
        self._is_near = distance == self._distance
        self._took_a_new_way = self._is_near and effects.lines not in self._ways
        self._ways.add(effects.lines)
        if self._took_a_new_way and (is_small(call.arguments) or not self._nearest):
            self._nearest.append(self.seed_at(len(self.calls) - 1))
        if self._is_near and self._succeeded and is_small(call.arguments):
            self._recent.append(call.arguments)
        self._misses = 0 if self._is_near and self._succeeded else self._misses + 1

    def _middle(self, end: int) -> Iterator[MadeCall]:
        known = self._operations.known
        known.needs_today = self._approach.edits.reads_the_clock(self._approach.line)
        self._take_hints(frozenset())
        for call in self._rerun(self._approach.seed.calls, rename=False):
            yield call
            has_written = self._succeeded and self._operations.writes(call.step)
            if has_written and call.key and call.key in self._approach.akin:
                yield from self._observe(call.key)
        yield from self._until(end, self._aimed_turn)
        if self._plan.piles_up:
            known.edited = ()
            yield from self._many_records([call.key for call in self._approach.seed.core])

    def _take_hints(self, stopped_short: frozenset[Line]) -> None:
        """Take names and values from the changed line, but first from where the nearest call turned away."""
        edits, line, known = self._approach.edits, self._approach.line, self._operations.known
        turn, deciding = edits.turning_point(line, stopped_short) or (None, [])
        self._source = _text_around(turn, 0, 0) if turn else _text_around(line)
        literals = dict.fromkeys([*deciding, *edits.literals_near(line)])
        known.edited = known.limits.of_source(_with_matches([*literals]))

    def _aimed_turn(self) -> Iterator[MadeCall]:
        chance, aimed, reads = self._chance, self._aimed, self._aimed.operation.reads
        if aimed not in self._operations.callable():
            return
        if self._nearest and self._uses_up is None:
            yield from self._study(self._nearest[0].calls[-1].arguments)
        if reads and self._misses >= _MOST_MISSES and self._recent:
            yield from self._made(aimed, self._recent[-1])
            self._stopped |= not (self._succeeded and self._is_near)  # Some record spoils every read.
        core = self._seed().core
        # What a read does depends on what was written before it, and so may the way to a line.
        fed = 0.9 if reads and not aimed.names else 0.4 if reads or self._distance else 0.2
        if chance.random() < fed and (feeders := self._feeders()):
            yield from self._after_writes(feeders)
        elif chance.random() < (0.7 if self._uses_up or not self._nearest else 0.12):
            at = len(core) - 1 if self._uses_up and chance.random() < 0.7 else chance.randrange(len(core))
            yield from self._rerun(core, rename=True, changed=at)
        else:
            yield from self._try(self._variation(aimed, self._base()))
        if not reads and self._succeeded and self.calls[-1].key == aimed.key and not self._distance:
            yield from self._observe(aimed.key)

    def _study(self, nearest: Arguments) -> Iterator[MadeCall]:
        """Learn whether the nearest call can be repeated, and which of its arguments it can do without."""
        aimed, self._uses_up = self._aimed, False
        if not aimed.operation.reads:
            yield from self._made(aimed, nearest)
            self._uses_up = aimed.operation.removes or not self._is_near
            yield from self._observe(aimed.key)
            return
        # Each filter that a read keeps may hide what the line does.
        for name in [name for name in nearest if name not in aimed.required][:_MOST_DROPPED]:
            yield from self._made(aimed, fewer := {key: nearest[key] for key in nearest if key != name})
            if self._is_near:
                nearest = fewer
                self._nearest[:1] = [self.seed_at(len(self.calls) - 1)]

    def _observe(self, writer: Key) -> Iterator[MadeCall]:
        """Reads that may show a write. Code often treats the first few records in a way of their own."""
        chance, operations = self._chance, self._operations
        akin = [m for m in operations.callable() if m.operation.reads and m.key in self._approach.akin]
        is_early = len(self._worked.get(writer, ())) <= _FEW_RECORDS
        most = _MOST_READS if is_early else chance.choice((0, 0, 1))
        for maker in chance.sample(akin, min(most, len(akin))):
            yield from self._made(maker, maker.fresh(follows=True))
        if writer == self._aimed.key:
            is_seen = akin or writer in operations.storing
            yield from self._read_back(self._aimed, chance.choice((0, 1) if is_seen else (1, 1, 2)))

    def _try(self, arguments: Arguments | None) -> Iterator[MadeCall]:
        """A call of the operation that is aimed at. Short of the line, a refusal shows what to change."""
        yield from self._made(self._aimed, arguments)
        for attempt in range(_MOST_REPAIRS):
            is_hopeful = self._aimed.met_a_new_refusal or (self._is_near and not attempt)
            if arguments is None or self._succeeded or not (self._distance and is_hopeful):
                return
            yield from self._made(self._aimed, arguments := self._aimed.repaired(arguments))

    def _seed(self) -> Seed:
        """The smaller of two, since one change does most to a small call."""
        drawn = self._chance.choices(self._nearest[:1] * 2 + self._nearest or [self._approach.seed], k=2)
        return min(drawn, key=lambda seed: len(str(seed.calls[-1].arguments)))

    def _base(self) -> Arguments | None:
        """A call that came nearest: for its way through the code, or as one of the last that succeeded."""
        if self._recent and self._chance.random() < 0.35:
            return self._chance.choice(self._recent[-3:])
        return self._seed().calls[-1].arguments if self._nearest else None

    def _variation(self, maker: ArgumentMaker, base: Arguments | None) -> Arguments | None:
        """Other arguments, and if possible some that the operation has not had yet."""
        for _ in range(_ATTEMPTS):
            if (maker.key, repr(made := self._drawn(maker, base))) not in self._tried:
                break
        return made

    def _drawn(self, maker: ArgumentMaker, base: Arguments | None) -> Arguments | None:
        chance = self._chance
        if base is None or chance.random() < (0.4 if self._distance else 0.2):
            optional = chance.choice((0, 0.5, 0.9))
            return maker.fresh(optional=optional, plain=chance.random() < 0.7, follows=chance.random() < 0.4)
        if maker.key in self._operations.creators and chance.random() < 0.7:
            base = self._renamed(base)
        return self._changed(maker, maker.again(base) or base)

    def _changed(self, maker: ArgumentMaker, base: Arguments) -> Arguments | None:
        maker.aim_at(base, self._source)
        return (maker.probing(base) if self._chance.random() < 0.6 else None) or maker.varied(base)

    def _feeders(self) -> dict[ArgumentMaker, float]:
        """The other writes, each with the odds that it stores what the changed line works on."""
        operations, approach = self._operations, self._approach
        leading = {call.key for call in approach.seed.core}

        def odds(maker: ArgumentMaker) -> float:
            own_names = (name for name in maker.names if name not in self._aimed.names)
            return (
                (0.2 if maker.operation.removes else 0.5)
                + 3 * any(mentions(self._source, name) for name in own_names)
                + 2 * (maker.key in approach.akin)
                + 2 * (maker.key in leading)
                + 1 * (maker.key in operations.creators)
                + min(self._rewards[maker.key], 3)
            )

        makers = (maker for maker in operations.callable() if maker is not self._aimed)
        return {maker: odds(maker) for maker in makers if not maker.operation.reads}

    def _after_writes(self, feeders: Mapping[ArgumentMaker, float]) -> Iterator[MadeCall]:
        """A few writes that build on each other, with a call of the aimed operation after each."""
        chance = self._chance
        done: list[Key] = []
        for writer in chance.choices([*feeders], [*feeders.values()], k=chance.choice((1, 1, 2, 3))):
            if not (bases := self._worked.get(writer.key)):
                yield from self._first_turn(writer)
            elif done and chance.random() < 0.6:
                yield from self._made(writer, writer.fresh(optional=chance.choice((0, 0.9)), follows=True))
            else:
                yield from self._made(writer, self._variation(writer, chance.choice([bases[0], *bases[-2:]])))
            if self._succeeded:
                done.append(writer.key)
                written = self._memory.latest
                yield from self._try(self._after(self.calls[-1].arguments))
                self._rewards.update(done if self._took_a_new_way else ())
                self._memory.latest = written

    def _after(self, written: Arguments) -> Arguments | None:
        """A call of the aimed operation that may meet what was just written."""
        chance, aimed = self._chance, self._aimed
        base = self._base() if aimed.operation.reads and chance.random() < 0.5 else None
        base = base or aimed.fresh(optional=chance.choice((0, 0, 0.4)), follows=True)
        if base is None or not aimed.operation.reads or chance.random() < 0.5:
            return base
        return aimed.echoing(base, written, self._source) or base

    def _rerun(self, calls: Sequence[MadeCall], *, rename: bool, changed: int = -1) -> Iterator[MadeCall]:
        """Earlier calls again, on records of their own. The one at the position `changed` is varied."""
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
