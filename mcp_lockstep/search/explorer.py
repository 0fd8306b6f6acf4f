"""Choosing each next call from what the server has answered so far."""

import itertools
import random
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Final

from mcp_lockstep.cases.case import SLOW, Case, Step, expects_failure
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, Result, fields, text_of
from mcp_lockstep.cases.placeholders import with_variables
from mcp_lockstep.cases.playback import StepRequest
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.permission import harms_nothing
from mcp_lockstep.search.arguments import ArgumentMaker, Arguments, KnownValues
from mcp_lockstep.search.memory import Memory
from mcp_lockstep.search.sequence import (
    SCRATCH,
    Consent,
    Replay,
    Sequence,
    Start,
    names_used,
    operations_of,
    succeeded,
)
from mcp_lockstep.search.trials import Trial
from mcp_lockstep.search.vocabulary import SAMPLE_FILES

LONGEST_SEQUENCE: Final = 90
_CALLS: Final = ("tool", "prompt", "resource")
# More records than the usual page holds.
_MANY_RECORDS: Final = 55
_MOST_UNANSWERED: Final = 2
_MOST_READ_BACK: Final = 12
_MOST_OVER_A_PILE: Final = 30
_MOST_CHOICES: Final = 10
_KEPT_CALLS: Final = 20
_SHORTEST_SEQUENCE: Final = 12
# How many calls follow a case's own steps, however many cases there are.
_FEWEST_AFTER_A_CASE: Final = 5
# The share of the calls that is left for a client which cannot be asked, and a user who declines.
_UNWILLING_SHARE: Final = 0.15


@dataclass
class Tally:
    calls: int = 0
    succeeded: int = 0
    refusals: Counter[str] = field(default_factory=Counter)
    """How often each of the first few texts of a refusal came."""


@dataclass(frozen=True)
class Patience:
    """An operation is left alone once its slow calls have taken so many seconds together."""

    slow_call: float = 1
    """The seconds from which a call is slow."""
    total: float = 4
    total_if_never_quick: float = 4


def must_succeed(step: Step) -> bool:
    return not expects_failure(step.expect)


def can_start_from(case: Case) -> bool:
    """Whether a sequence can start from a case. Steps that overlap, wait or break off are not repeatable."""
    return SLOW not in case.tags and not any(
        step.identity
        or step.together
        or step.interrupt
        or step.within
        or (step.kind not in _CALLS and step.captures)
        or any(reply.fault or reply.delay for reply in step.script)
        for step in case.steps
    )


class Explorer:
    """Makes up calls to the read-only and the allowed tools. Any other is only called as a case has it."""

    def __init__(
        self,
        server: Server,
        contract: Contract,
        allowed: Collection[str],
        cases: Iterable[Case],
        seed: int,
        *,
        focus: Collection[str] = (),
        converses: bool = False,
        patience: Patience | None = None,
    ) -> None:
        """The tools in `focus` are called more often. If it `converses`, most sequences take questions."""
        self.converses = converses
        self.questioned: list[Case | None] = []
        """Where the sequences began in which a server asked a question. Whoever runs them notes that."""
        self.experience = KnownValues(disposable=server.uses_scratch or harms_nothing(server))
        self.cases = [with_variables(case, server.env) for case in cases]
        self.focus, self._chance = focus, random.Random(seed)
        self.makers = {
            (operation.kind, operation.name): ArgumentMaker(
                operation, self.experience, f"{seed}:{operation.name}"
            )
            for operation in operations_of(contract, allowed)
        }
        self.tallies: dict[tuple[str, str], Tally] = {key: Tally() for key in self.makers}
        self.worked: dict[tuple[str, str], list[Arguments]] = {}
        """Calls that succeeded and need no capture, so that any sequence can start from them."""
        self.too_slow: set[tuple[str, str]] = set()
        self.quick: set[tuple[str, str]] = set()
        """The operations with a call that succeeded and was not slow."""
        self._patience = patience or Patience()
        self._slow_seconds: defaultdict[tuple[str, str], float] = defaultdict(float)
        self._unanswered: Counter[tuple[str, str]] = Counter()
        self.validates_nothing: set[str] = set()
        self._trials: dict[str, list[Trial]] = {}
        for step in (step for case in self.cases for step in case.steps):
            if must_succeed(step):
                self.experience.note(step.arguments, given=True)

    @property
    def calls(self) -> int:
        return sum(tally.calls for tally in self.tallies.values())

    def walks(self, calls: int) -> Iterator["Walk"]:
        """Walks of about `calls` calls in all. Each case starts one, and long ones get half of the calls."""
        consent: Consent | None = "accept" if self.converses else None
        share = min(calls // 2 // max(len(self.cases), 1), LONGEST_SEQUENCE)
        for case in self.cases:
            yield self._walk(case, max(share, len(case.steps) + _FEWEST_AFTER_A_CASE), consent)
        calls = max(calls, self.calls + calls // 2)
        reserved = round(calls * _UNWILLING_SHARE) if self.converses else 0
        yield from self._long_walks(calls - reserved, consent)
        for origin in self.questioned[:2]:
            yield self._walk(origin, max(reserved // 2, 3 * _SHORTEST_SEQUENCE), "decline")
        for origin in self.questioned[:2]:
            yield self._walk(origin, max(reserved // 2, 3 * _SHORTEST_SEQUENCE), None)
        # Another kind of client costs a new process, so it comes only to a server that has asked something.
        yield from self._long_walks(calls, None if self.questioned else consent)

    def start_of(self, case: Case | None, consent: Consent | None) -> Start:
        asks = (ask for step in (case.steps if case else ()) for ask in step.asks)
        roots = next((ask.answer for ask in asks if ask.kind == "roots"), None)
        start = Start(case.files, case.env, consent, roots) if case else Start(consent=consent)
        takes_paths = any(maker.takes_paths for maker in self.makers.values())
        return _with_sample_files(start) if takes_paths else start

    def _long_walks(self, until: int, consent: Consent | None) -> Iterator["Walk"]:
        """Long walks. One in three starts from nothing, and the others favour the cases that set up much."""
        weights = [len(case.steps) ** 2 + 4 * bool(case.files) for case in self.cases]
        for number in itertools.count():
            before, left = self.calls, until - self.calls
            if left <= 0 or not self.callable():
                return
            from_case = self.cases and number % 3 != 1
            origin = self._chance.choices(self.cases, weights)[0] if from_case else None
            # Rather one sequence that is a little longer than a stub after it.
            length = left if left < LONGEST_SEQUENCE + _SHORTEST_SEQUENCE else LONGEST_SEQUENCE
            piles_up = number in (1, 5, 9) and length > _MANY_RECORDS
            yield self._walk(origin, length, consent, piles_up=piles_up)
            if self.calls == before:
                return

    def _walk(
        self, origin: Case | None, length: int, consent: Consent | None, *, piles_up: bool = False
    ) -> "Walk":
        chance = random.Random(self._chance.random())
        return Walk(self, self.start_of(origin, consent), origin, length, chance, piles_up=piles_up)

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

    def note_time(self, key: tuple[str, str], outcome: Outcome, seconds: float) -> None:
        patience = self._patience
        if isinstance(outcome, NoAnswer):
            self._unanswered[key] += 1
        elif seconds > patience.slow_call:
            self._slow_seconds[key] += seconds
        elif succeeded(outcome):
            self.quick.add(key)
        if self._slow_seconds[key] >= (
            patience.total if key in self.quick else patience.total_if_never_quick
        ):
            self.too_slow.add(key)

    def next_trial(self, maker: ArgumentMaker, chance: random.Random) -> Trial | None:
        """The next trial for an operation: each bound, enum member and breach of its schema in turn."""
        name = maker.operation.name
        if not self._trials.get(name):
            self._trials[name] = chance.sample(maker.trials, len(maker.trials))
        trial = self._trials[name].pop() if self._trials[name] else None
        return None if trial and trial.kind == "invalid" and name in self.validates_nothing else trial


class Walk(Replay):
    """A sequence that is made as it runs."""

    def __init__(
        self,
        explorer: Explorer,
        start: Start,
        origin: Case | None,
        length: int,
        chance: random.Random,
        *,
        piles_up: bool,
    ) -> None:
        super().__init__(Sequence(start, ()))
        self.opening = 0
        """How many steps came before the first write."""
        self.reads: list[int] = []
        self.writes: list[int] = []
        """The positions of the steps that only read, and of the writes that succeeded."""
        self.out_of_schema: list[Step] = []
        """The steps that succeeded, though the input schema refuses their arguments."""
        self.origin = origin
        self.is_given = False
        """Whether the step that was requested last is the case's own."""
        self._explorer, self._length, self._chance = explorer, length, chance
        self._piles_up = piles_up
        self._memory = Memory(start, self.values)
        self._worked: dict[tuple[str, str], list[Arguments]] = {}
        self._call: tuple[ArgumentMaker | None, Arguments] = (None, {})
        self._sent = 0.0
        self._succeeded = self._stopped = self._probed = False

    def requests(self, scratch: str) -> Iterator[StepRequest | None]:
        self.values["scratch"] = scratch
        for maker in self._explorer.makers.values():
            maker.begin(self._chance, self._memory, self.values)
        for step in self._steps():
            self._sent = time.monotonic()
            yield self.request(step)
            if self._stopped:
                return

    def take(self, step: Step, outcome: Outcome) -> None:
        super().take(step, outcome)
        explorer, (maker, arguments) = self._explorer, self._call
        key = (step.kind, maker.operation.name if maker else step.target)
        tally = explorer.tallies.setdefault(key, Tally())
        tally.calls += 1
        self._succeeded, self._stopped = succeeded(outcome), isinstance(outcome, NoAnswer)
        explorer.note_time(key, outcome, time.monotonic() - self._sent)
        writes = explorer.writes(step)
        valid = maker is None or maker.is_valid(arguments)
        if valid and (self._succeeded or not writes):
            (self.writes if writes else self.reads).append(len(self.sequence.steps))
        if maker and valid:
            maker.learn(arguments, success=self._succeeded)
        if self._succeeded and isinstance(outcome, Result):
            tally.succeeded += 1
            self._memory.note_sent(arguments)
            step = self._memory.note_answer(step, fields(outcome), key[1], wrote=writes)
            if valid:
                self._remember(key, arguments)
            else:
                explorer.validates_nothing.add(key[1])
                self.out_of_schema.append(step)
        elif valid:
            if not self._probed:
                self._memory.note_refused(arguments)
            if len(tally.refusals) < _KEPT_CALLS:
                tally.refusals[_refusal(outcome).replace(self.values["scratch"], SCRATCH)] += 1
        self.opening += self.opening == len(self.sequence.steps) and not writes
        self.sequence = replace(self.sequence, steps=(*self.sequence.steps, step))

    def _remember(self, key: tuple[str, str], arguments: Arguments) -> None:
        self._worked.setdefault(key, []).append(arguments)
        lasting = self._explorer.worked.setdefault(key, [])
        if names_used(arguments) <= {"scratch"} and arguments not in lasting and len(lasting) < _KEPT_CALLS:
            lasting.append(arguments)

    def _steps(self) -> Iterator[Step]:
        explorer, chance = self._explorer, self._chance
        makers = explorer.callable()
        readers = [maker for maker in makers if maker.operation.reads]
        closing = chance.sample(readers, min(len(readers), _MOST_READ_BACK, self._length // 4))
        for maker in closing if not explorer.calls else closing[:2]:
            yield from self._made(maker, maker.fresh(optional=0))
        for step in (given for given in (self.origin.steps if self.origin else ()) if given.kind in _CALLS):
            self._call = (explorer.maker_of(step), dict(step.arguments))
            self.is_given = True
            yield replace(step, expect={}, overrides=(), observe={}, setup=False, line=0)
        self.is_given = False
        if self._piles_up:
            yield from self._many_records(makers)
            yield from itertools.islice(self._in_every_order(closing), _MOST_OVER_A_PILE)
        # Each sequence favours other operations, and some delete hardly anything.
        liking = {maker: chance.choice((0.3, 1, 1, 2)) for maker in makers}
        while len(self.sequence.steps) < self._length - len(closing) and (makers := explorer.callable()):
            maker = chance.choices(makers, [liking[other] * self._weight(other) for other in makers])[0]
            before = len(self.sequence.steps)
            yield from self._turn(maker, [reader for reader in readers if reader in makers])
            if len(self.sequence.steps) == before:  # No harmless arguments fit, this time.
                self._length -= 1
        for maker in (reader for reader in closing if reader in explorer.callable()):
            yield from self._made(maker, maker.fresh(optional=0))

    def _weight(self, maker: ArgumentMaker) -> float:
        operation = maker.operation
        tally = self._explorer.tallies[operation.kind, operation.name]
        early = len(self.sequence.steps) < self._length / 5
        weight = 0.5 if operation.reads or operation.removes else 1.2
        weight *= 0.2 if early and (operation.reads or operation.removes) else 1
        weight *= 3 if operation.name in self._explorer.focus else 1
        weight *= 1 if operation.schema != {} and operation.kind == "tool" else 0.5
        # One that is hard to satisfy gets more tries, until it seems hopeless.
        return weight * (0.3 if tally.calls > 40 and not tally.succeeded else 1 + 2 / (1 + tally.succeeded))

    def _turn(self, maker: ArgumentMaker, readers: list[ArgumentMaker]) -> Iterator[Step]:
        """The steps for one call. A write that succeeds may be repeated, and is mostly read back."""
        chance, arguments = self._chance, self._arguments(maker)
        yield from self._made(maker, arguments)
        if arguments is None or maker.operation.reads or not self._succeeded:
            return
        if (roll := chance.random()) < 0.25:
            yield from self._made(maker, arguments if roll < 0.15 else maker.in_another_case(arguments))
        for reader in chance.sample(
            readers, min(len(readers), chance.choice((0, 1, 1, 2) if self._probed else (0, 0, 1, 1)))
        ):
            yield from self._made(reader, reader.fresh(optional=0.2))

    def _arguments(self, maker: ArgumentMaker) -> Arguments | None:
        chance, key = self._chance, (maker.operation.kind, maker.operation.name)
        bases = self._worked.get(key) or self._explorer.worked.get(key)
        roll = chance.random()
        self._probed = False
        if bases and chance.random() < 0.5:
            # A record with a name of its own is the likeliest to be stored.
            base = chance.choice(bases[-3:])
            base = (
                base
                if names_used(base) or maker.operation.reads
                else maker.fresh(optional=0, plain=True) or base
            )
            if (arguments := maker.probing(base)) is not None:
                self._probed = True
                return arguments
        # A call with one argument has nothing to keep while that is varied.
        if not bases or roll < (0.5 if any(len(base) > 1 for base in bases[-6:]) else 0.9):
            return maker.fresh(optional=chance.choice((0, 0.3, 0.5, 0.9)))
        base = chance.choice(bases[-6:])
        if roll < 0.85 or maker.operation.kind != "tool":
            return maker.varied(base)
        trial = self._explorer.next_trial(maker, chance)
        return (trial and maker.with_trial(base, trial)) or maker.varied(base)

    def _many_records(self, makers: list[ArgumentMaker]) -> Iterator[Step]:
        """Steps that make enough records for a second page, with a tool that needs no id."""
        lasting = self._explorer.worked
        writers = [maker for maker in makers if not (maker.operation.reads or maker.operation.removes)]
        creators = [maker for maker in writers if any(lasting.get(("tool", maker.operation.name), ()))]
        for maker in self._chance.sample(creators, len(creators)):
            refused = 0
            for made in range(_MANY_RECORDS):
                yield from self._made(maker, maker.fresh(optional=0.3, plain=True))
                refused += not self._succeeded
                if refused > 2 + made // 2:
                    break
            else:
                self._length += _MANY_RECORDS // 3
                return

    def _in_every_order(self, readers: list[ArgumentMaker]) -> Iterator[Step]:
        """Steps that read with each choice and the next page, to show how lists are sorted and paged."""
        for maker in (reader for reader in readers if reader.operation.kind == "tool"):
            base = maker.fresh(optional=0)
            yield from self._made(maker, base)
            if base is not None and self._succeeded:
                yield from self._made(maker, maker.next_page(base))
                for arguments in itertools.islice(maker.each_choice(base), _MOST_CHOICES):
                    yield from self._made(maker, arguments)

    def _made(self, maker: ArgumentMaker, arguments: Arguments | None) -> Iterator[Step]:
        self._succeeded = False
        if arguments is not None:
            self._call = (maker, arguments)
            yield maker.operation.step(arguments)


def _with_sample_files(start: Start) -> Start:
    taken = {path.split("/")[0] for path in start.files}
    sample = SAMPLE_FILES.without(path for path in SAMPLE_FILES.files if path.split("/")[0] in taken)
    return replace(start, files={**start.files, **sample.files})


def _refusal(outcome: Outcome) -> str:
    if isinstance(outcome, NoAnswer):
        return outcome.reason
    return str(outcome.error.get("message")) if isinstance(outcome, ProtocolError) else text_of(outcome.value)
