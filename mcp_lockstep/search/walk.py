"""A sequence that is made as it runs: each next call is chosen from what the server has answered so far."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Final

from mcp_lockstep.cases.case import Case, Step
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, fields, text_of
from mcp_lockstep.cases.playback import StepRequest
from mcp_lockstep.cases.volatile import may_name_an_id, parsed_json
from mcp_lockstep.documents.walk import strings, values, with_texts
from mcp_lockstep.search import vocabulary
from mcp_lockstep.search.arguments import ArgumentMaker
from mcp_lockstep.search.memory import LONGEST_REUSED, Memory
from mcp_lockstep.search.operations import Key, Operations
from mcp_lockstep.search.sequence import (
    CALL_KINDS,
    NO_EFFECTS,
    SCRATCH,
    Effects,
    Replay,
    Sequence,
    Start,
    mentions,
    succeeded,
    with_providers,
)
from mcp_lockstep.search.slots import Arguments

# More records than the usual page holds.
MANY_RECORDS: Final = 55
_READS_OF_MANY_RECORDS: Final = 30
_MOST_READ_BACK: Final = 12
_MOST_REPAIRS: Final = 4
_FIRST_WRITERS: Final = 6
_MOST_ADVANCES: Final = 6
_MOST_FURTHER_PAGES: Final = 3
_SHORT_SETUP: Final = 15


@dataclass(frozen=True)
class MadeCall:
    step: Step
    key: Key | None
    """The operation, unless only a case may call it."""
    arguments: Arguments


@dataclass(frozen=True)
class Seed:
    """The calls that lead to one call, which later sequences start from and vary."""

    start: Start
    origin: Case | None
    calls: tuple[MadeCall, ...]
    """The calls from fresh state. The last is the one that matters."""
    core: tuple[MadeCall, ...]
    """Those of the calls that are about the same records as the last."""

    @property
    def sequence(self) -> Sequence:
        return Sequence(self.start, tuple(call.step for call in self.calls))


@dataclass(frozen=True)
class Plan:
    start: Start
    length: int
    origin: Case | None = None
    piles_up: bool = False
    catches_up: bool = False
    """Whether it is for the operations that have not had their turn, and ends once they have."""


class Walk(Replay):
    def __init__(self, operations: Operations, plan: Plan, chance: random.Random) -> None:
        super().__init__(Sequence(plan.start, ()))
        self.origin = plan.origin
        self.calls: list[MadeCall] = []
        self.opening = 0
        """How many steps came before the first write."""
        self.reads: list[int] = []
        self.writes: list[int] = []
        """The positions of the steps that only read, and of the writes that succeeded."""
        self.out_of_schema: list[int] = []
        """The positions of the steps whose arguments the input schema refuses."""
        self.is_given = False
        """Whether the step that was requested last is the case's own."""
        self._operations, self._plan, self._chance = operations, plan, chance
        self._memory = Memory(plan.start, self.values)
        self._worked: dict[Key, list[Arguments]] = {}
        self._followed_up: Counter[tuple[Key, Key]] = Counter()
        self._pages: Counter[Key] = Counter()
        self._pending: MadeCall | None = None
        self._sent = 0.0
        self._succeeded = self._stopped = False

    def requests(self, scratch: str) -> Iterator[StepRequest | None]:
        self.values["scratch"] = scratch
        for maker in self._operations.makers.values():
            maker.begin(self._chance, self._memory)
        for call in self._calls():
            self._pending, self._sent = call, time.monotonic()
            yield self.request(call.step)
            if self._stopped:
                return

    def take(self, step: Step, outcome: Outcome, effects: Effects = NO_EFFECTS) -> None:
        super().take(step, outcome, effects)
        assert self._pending
        call, operations, index = self._pending, self._operations, len(self.calls)
        key, maker = call.key or (step.kind, step.target), operations.makers.get(call.key or ("", ""))
        self._stopped = isinstance(outcome, NoAnswer)
        # A call that fails on a made-up answer of the upstream has still got through.
        self._succeeded = succeeded(outcome) or (effects.sent_a_request and not self._stopped)
        writes, valid = operations.writes(step), maker is None or maker.is_valid(call.arguments)
        refusal = None if self._succeeded else _refusal(outcome)
        shown = refusal.replace(self.values["scratch"], SCRATCH) if refusal is not None and valid else None
        operations.count(key, outcome, time.monotonic() - self._sent, shown, worked=self._succeeded)
        may_tell_of_files = self._succeeded and not (self.is_given or effects.sent_a_request)
        if maker and may_tell_of_files and maker.names_own_files(call.arguments, self.values):
            # Its answer tells of the checkout, and after a write so may any later answer.
            maker.avoids_own_files, self._stopped, self._succeeded = True, writes, False
        elif valid:
            self._learn(call, refusal, writes=writes)
        if self._succeeded and not isinstance(outcome, NoAnswer):
            step = self._memory.note_call(
                step, call.arguments, {"text": ""} | fields(outcome), key[1], wrote=writes
            )
        self._note_files(key, effects.files)
        self.opening += self.opening == index and not writes
        self.calls.append(replace(call, step=step))
        self.sequence = replace(self.sequence, steps=(*self.sequence.steps, step))
        self.out_of_schema += [] if valid else [index]
        if self._succeeded and not valid:
            operations.validates_nothing.add(key)
        elif self._succeeded:
            if key not in self._worked or is_small(call.arguments):
                self._worked.setdefault(key, []).append(call.arguments)
            if key not in operations.seeds:
                seed = operations.seeds[key] = self.seed_at(index)
                if writes and not any(mentions(step) & mentions(other.step) for other in seed.core[:-1]):
                    operations.creators.add(key)

    def _learn(self, call: MadeCall, refusal: str | None, *, writes: bool) -> None:
        """Note the valid call that has just been answered."""
        if self._succeeded or not writes:
            (self.writes if writes else self.reads).append(len(self.calls))
        if maker := self._operations.makers.get(call.key or ("", "")):
            maker.learn(call.arguments, refusal)

    def seed_at(self, index: int) -> Seed:
        steps, writes = self.sequence.steps, [earlier for earlier in self.writes if earlier < index]

        def about(last: int) -> list[int]:
            named, related = mentions(steps[last]), []
            for earlier in reversed(writes):
                if named & mentions(steps[earlier]):
                    related.append(earlier)
                    named |= mentions(steps[earlier])
            # The first make the records, and the last bring them into the state that the call met.
            return [*related[:3], *related[-4:]]

        core = {*(about(index) or writes[-2:]), index}
        firsts = {steps[earlier].target: earlier for earlier in reversed(writes)}
        setup = writes
        if len(writes) > _SHORT_SETUP:
            setup = [*sorted(firsts.values())[:8], *about(writes[-1]), *writes[-3:]]
        whole, short = (
            tuple(self.calls[kept] for kept in with_providers(steps, part))
            for part in ({*setup, *core}, core)
        )
        return Seed(self.sequence.start, self.origin, whole, short)

    def _note_files(self, key: Key, written: Mapping[str, str | None]) -> None:
        if written:
            self._operations.storing.add(key)
        for name in list(written)[:3]:
            self._memory.note_file(name, written[name])

    def _calls(self) -> Iterator[MadeCall]:
        plan, chance, operations = self._plan, self._chance, self._operations
        readers = [maker for maker in operations.callable() if maker.operation.reads]
        chance.shuffle(readers)
        readers.sort(key=lambda maker: maker.operation.name not in operations.focus)
        closing = readers[: min(_MOST_READ_BACK, plan.length // 4)]
        for maker in closing[:2] if operations.calls else closing:
            yield from self._made(maker, maker.fresh())
        self.is_given = True
        for step in (step for step in (plan.origin.steps if plan.origin else ()) if step.kind in CALL_KINDS):
            bare = replace(step, expect={}, overrides=(), observe={}, setup=False, line=0)
            key = (step.kind, step.target) if operations.maker_of(step) else None
            yield MadeCall(bare, key, dict(step.arguments))
        self.is_given = False
        yield from self._middle(plan.length - len(closing))
        for maker in (reader for reader in closing if reader in operations.callable()):
            yield from self._made(maker, maker.fresh())

    def _middle(self, end: int) -> Iterator[MadeCall]:
        # Each sequence favours other operations, and some delete hardly anything.
        liking = {key: self._chance.choice((0.3, 1, 1, 2)) for key in self._operations.makers}
        # The writes that succeeded first have made what the others need.
        for maker in [maker for maker in self._first_writers() if maker.key not in self._worked]:
            yield from self._first_turn(maker)
        if self._plan.piles_up:
            yield from self._until(
                end - MANY_RECORDS - _READS_OF_MANY_RECORDS, lambda: self._any_turn(liking)
            )
            yield from self._many_records(())
        yield from self._until(end, lambda: self._any_turn(liking))

    def _until(self, end: int, turn: Callable[[], Iterator[MadeCall]]) -> Iterator[MadeCall]:
        operations = self._operations
        while len(self.calls) < end and operations.callable():
            if self._plan.catches_up and not operations.lacks_breadth():
                return
            before = len(self.calls)
            yield from turn()
            end -= len(self.calls) == before  # No arguments fit, this time.

    def _any_turn(self, liking: Mapping[Key, float]) -> Iterator[MadeCall]:
        makers = self._operations.callable()
        weights = [liking.get(maker.key, 1) * self._weight(maker) for maker in makers]
        [maker] = self._chance.choices(makers, weights)
        if bases := self._worked.get(maker.key):
            yield from self._turn(
                maker, self._from_known(maker, bases), repairs=self._chance.choice((0, 0, 2))
            )
        else:
            yield from self._first_turn(maker)

    def _first_writers(self) -> list[ArgumentMaker]:
        makers = {maker.key: maker for maker in self._operations.callable()}
        reached = (makers[key] for key in self._operations.seeds if key in makers)
        writers = [maker for maker in reached if not (maker.operation.reads or maker.operation.removes)]
        return writers[: min(_FIRST_WRITERS, self._plan.length // 20)]

    def _first_turn(self, maker: ArgumentMaker) -> Iterator[MadeCall]:
        seed, chance = self._operations.seeds.get(maker.key), self._chance
        first = (
            maker.again(seed.calls[-1].arguments, is_foreign=True) if seed and chance.random() < 0.5 else None
        )
        first = first or maker.fresh(optional=chance.choice((0, 0, 0.3)), follows=chance.random() < 0.4)
        yield from self._turn(maker, first, repairs=_MOST_REPAIRS)

    def _weight(self, maker: ArgumentMaker) -> float:
        operation, tally = maker.operation, self._operations.tallies[maker.key]
        needs_records = operation.reads or operation.removes
        weight = 3.0 if operation.name in self._operations.focus else 1.0
        weight *= 8 if self._plan.catches_up and not tally.has_had_its_turn else 1
        if len(self.writes) < 4:  # At first only the calls that need little can succeed.
            needs_ids = needs_records or any(map(may_name_an_id, maker.required))
            weight *= 0.01 if needs_ids else 1 / (1 + len(maker.required)) ** 2
        if not tally.succeeded:  # One that is hard to satisfy gets more tries, until it seems hopeless.
            return weight * 60 / math.pow(1 + tally.calls / 4, 1.5)
        weight *= 0.4 if operation.removes else 0.7 if operation.reads else 1.2
        weight *= 2.5 if not needs_records and maker.key not in self._worked else 1
        weight *= 1.5 if maker.key in self._operations.creators else 1
        return weight * (1 + 4 / (1 + tally.succeeded)) * (1 if maker.names else 0.5)

    def _from_known(self, maker: ArgumentMaker, bases: list[Arguments]) -> Arguments | None:
        chance, roll = self._chance, self._chance.random()
        base = chance.choice([bases[0], bases[0], *bases[-3:]])
        base = maker.again(base) or base
        if (roll < 0.3 or len(bases) == 1) and (
            probe := maker.probing(self._renamed(base) if maker.key in self._operations.creators else base)
        ):
            return probe
        if roll < 0.55:
            return maker.varied(base)
        if roll < 0.62 and (trial := self._operations.next_trial(maker, chance)):
            return maker.with_trial(base, trial)
        optional = chance.choice((0, 0.3, 0.5, 0.9))
        return maker.fresh(optional=optional, plain=chance.random() < 0.7, follows=chance.random() < 0.3)

    def _turn(self, maker: ArgumentMaker, arguments: Arguments | None, *, repairs: int) -> Iterator[MadeCall]:
        """One call, repaired while it is refused. Then a read's next page, or a write's repeat and reads."""
        yield from self._made(maker, arguments)
        for attempt in range(3 * repairs):
            # A refusal that has not been seen before is progress.
            if attempt >= repairs and not maker.met_a_new_refusal:
                break
            if arguments is None or self._succeeded or maker not in self._operations.callable():
                break
            if maker.awaits_state and not self._operations.tallies[maker.key].succeeded:
                yield from self._advance(maker, arguments)
                break
            yield from self._made(maker, arguments := maker.repaired(arguments))
        is_unreached = not (self._operations.tallies[maker.key].succeeded or maker.operation.removes)
        if arguments and is_unreached and not maker.operation.reads and maker in self._operations.callable():
            yield from self._made(maker, arguments := maker.with_free_names(arguments))
        if self._succeeded and maker.operation.reads:
            following = maker.next_page(arguments or {})
            if following and self._pages[maker.key] < _MOST_FURTHER_PAGES:
                self._pages[maker.key] += 1
                yield from self._made(maker, following)
        elif self._succeeded:
            if self._chance.random() < 0.12:
                yield from self._made(maker, arguments)
            yield from self._follow_up(maker)
            yield from self._read_back(maker, self._chance.choice((0, 0, 1, 1, 2)))

    def _follow_up(self, writer: ArgumentMaker) -> Iterator[MadeCall]:
        """An operation that is not reached yet may need what the writer has made, as its name suggests."""
        words, tallies = self._operations.words, self._operations.tallies
        waiting = [
            maker
            for maker in self._operations.callable()
            if not tallies[maker.key].succeeded and {*words[writer.key][1:]} & {*words[maker.key][1:]}
        ]
        if maker := min(waiting, key=lambda maker: self._followed_up[writer.key, maker.key], default=None):
            self._followed_up[writer.key, maker.key] += 1
            if self._followed_up[writer.key, maker.key] <= 2:
                yield from self._turn(maker, maker.fresh(follows=True), repairs=2)

    def _advance(self, maker: ArgumentMaker, refused: Arguments) -> Iterator[MadeCall]:
        """Other writes to the records of a refused call, until that call succeeds."""
        writers = [
            other
            for other in self._operations.callable()
            if other is not maker and not (other.operation.reads or other.operation.removes)
            if other.key in self._worked and set(other.required) & refused.keys()
        ]
        # A write that takes nothing but ids moves a record on to its next state.
        weights = [1 if all(map(may_name_an_id, other.names)) else 0.05 for other in writers]
        self._memory.follow(refused)
        for other in self._chance.choices(writers, weights, k=_MOST_ADVANCES) if writers else ():
            yield from self._made(other, other.fresh(follows=True))
            if self._succeeded:
                yield from self._made(maker, refused)
                if self._succeeded:
                    return
            else:
                self._memory.follow(refused)

    def _read_back(self, writer: ArgumentMaker, count: int) -> Iterator[MadeCall]:
        """Calls that may show what a write did: reads, and a save if the write left no file."""
        operations, words = self._operations, set(self._operations.words[writer.key])
        savers = () if writer.key in operations.storing else operations.storing
        makers = [maker for maker in operations.callable() if maker.operation.reads or maker.key in savers]
        weights = [
            (1 + 2 * len(words.intersection(operations.words[maker.key])) + 3 * (maker.key in savers))
            * (1 if operations.tallies[maker.key].succeeded else 0.3)
            for maker in makers
        ]
        for maker in self._chance.choices(makers, weights, k=count) if makers else ():
            yield from self._made(maker, maker.fresh(optional=self._chance.choice((0, 0.3)), follows=True))

    def _renamed(self, arguments: Arguments, offset: int | None = None) -> Arguments:
        offset = self._chance.randrange(100, 900) if offset is None else offset
        return dict(with_texts(arguments, lambda text: vocabulary.renamed(text, offset)))

    def _many_records(self, aimed: Collection[Key | None]) -> Iterator[MadeCall]:
        """Enough records for a second page, and reads that show how lists are sorted, cut and paged."""
        chance, makers = self._chance, self._operations.callable()
        writers = [
            m for m in makers if m.key in self._worked and not (m.operation.reads or m.operation.removes)
        ]
        chance.shuffle(writers)
        writers.sort(key=lambda maker: (maker.key not in aimed, maker.key not in self._operations.creators))
        for maker in writers[:3]:
            refused = 0
            for made in range(MANY_RECORDS):
                yield from self._made(maker, maker.fresh(optional=0.3))
                refused += not self._succeeded
                if refused > 2 + made // 2:
                    break
            else:
                break
        readers = [maker for maker in makers if maker.operation.reads and maker.operation.kind == "tool"]
        readers = [maker for maker in readers if maker.key in aimed] or readers
        for turn in range(_READS_OF_MANY_RECORDS // 2 if readers and writers else 0):
            maker = readers[turn % len(readers)]
            base = maker.fresh()
            base = maker.varied(base) if base is not None and turn >= len(readers) else base
            yield from self._made(maker, base)
            if base is not None and self._succeeded:
                yield from self._made(maker, maker.next_page(base))

    def _made(self, maker: ArgumentMaker, arguments: Arguments | None) -> Iterator[MadeCall]:
        self._succeeded = False
        if arguments is not None:
            yield MadeCall(maker.operation.step(arguments), maker.key, arguments)


def is_small(arguments: Arguments) -> bool:
    return all(len(text) <= LONGEST_REUSED for _, text in strings(arguments))


def _refusal(outcome: Outcome) -> str:
    if isinstance(outcome, NoAnswer):
        return outcome.reason
    if isinstance(outcome, ProtocolError):
        return str(outcome.error.get("message"))
    text = text_of(outcome.value)
    if (body := parsed_json(text)) is None:
        return text
    return "\n".join(part for _, part in values(body) if isinstance(part, str)) or text
