"""Finding out which reads show what a tool writes, and whether a write can go missing from them.

Nothing is guessed from names. A write gets made-up words, its marks, and the reads that show a mark must show
the next write too. Each fault is held against a control: the same sequence without what is suspected.
"""

import random
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any, Final

from mcp_lockstep.cases.case import Step
from mcp_lockstep.cases.playback import fill_text
from mcp_lockstep.cases.volatile import may_name_an_id, words_of
from mcp_lockstep.checks.generate.experiments import Experiments, Played, SequenceRun
from mcp_lockstep.checks.generate.running_calls import PARALLEL_CALL_REFUSED
from mcp_lockstep.checks.generate.verdicts import matcher_at
from mcp_lockstep.documents.walk import with_texts
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule
from mcp_lockstep.search import vocabulary
from mcp_lockstep.search.arguments import ArgumentMaker
from mcp_lockstep.search.sequence import Start, mentions, names_used, with_providers
from mcp_lockstep.search.slots import ABSENT, Arguments, Slot, replaced
from mcp_lockstep.search.trials import NON_ASCII, is_address
from mcp_lockstep.search.walk import MadeCall, Plan, Seed, Walk

MARK_START: Final = "qzv"
# The fourth letter says which argument a mark stands in, and the fifth which copy of the write.
MARK: Final = re.compile(rf"(?i){MARK_START}[a-z]{{2}}")
_MOST_WRITERS: Final = 12
_MOST_READERS: Final = 8
MOST_SLOTS: Final = 6
_AT_ONCE: Final = 4


@dataclass(frozen=True)
class MarkedWrite:
    """A write with a mark in some of its texts, the calls that lead to it, and the reads that show it."""

    maker: ArgumentMaker
    start: Start
    setup: tuple[Step, ...]
    write: Step
    reads: tuple[Step, ...]
    answers: tuple[Played, ...]
    """What those reads gave."""
    shown: Mapping[str, Slot]
    """The marks that some read shows."""

    @property
    def steps(self) -> tuple[Step, ...]:
        return (*self.setup, self.write, *self.reads)

    def with_texts(self, change: Callable[[str], str]) -> "MarkedWrite":
        write, *reads = (_with_texts(step, change) for step in (self.write, *self.reads))
        return replace(self, write=write, reads=tuple(reads))

    def beyond_ascii(self) -> "MarkedWrite":
        """The same calls, with letters of other alphabets in the free texts."""
        free = [mark for mark, slot in self.shown.items() if is_free_text(slot)]
        return self.with_texts(lambda text: f"{text} {NON_ASCII}" if text in free else text)

    def copy(self, number: int, *, own_setup: bool = True) -> "MarkedWrite":
        """The same calls with other marks and captures and, given their `own_setup`, on other records."""
        letter, own = ascii_lowercase[number], self.steps[0 if own_setup else len(self.setup) :]
        names = {capture.name: f"{{{capture.name}{letter}}}" for step in own for capture in step.captures}

        def change(text: str) -> str:
            text = fill_text(text, names)
            return vocabulary.renamed(text, 100 * number) if own_setup else text

        def copied(step: Step) -> Step:
            captures = tuple(replace(capture, name=capture.name + letter) for capture in step.captures)
            return replace(with_other_marks(_with_texts(step, change), number), captures=captures)

        setup = tuple(map(copied, self.setup)) if own_setup else self.setup
        return replace(self, setup=setup, write=copied(self.write), reads=tuple(map(copied, self.reads)))


def _with_texts(step: Step, change: Callable[[str], str]) -> Step:
    target = change(step.target) if step.kind == "resource" else step.target
    return replace(step, target=target, arguments=with_texts(step.arguments, change))


def with_other_marks(step: Step, number: int) -> Step:
    """The same call for another record, if it has marks."""
    letter = ascii_lowercase[number % len(ascii_lowercase)]
    return _with_texts(step, lambda text: MARK.sub(lambda mark: mark[0][:-1] + letter, text))


def marked_writes(experiments: Experiments) -> Iterator[MarkedWrite]:
    """One for each tool that writes, those that need the fewest calls before them first."""
    seeds = experiments.operations.seeds
    writers = [own for own in experiments.makers() if not (own.operation.reads or own.operation.removes)]
    writers.sort(key=lambda maker: len(seeds[maker.key].core))
    return filter(None, (_marked(experiments, maker) for maker in writers[:_MOST_WRITERS]))


class _ReadingBack(Walk):
    """Some calls that end in a write, and then the readers' calls about that record."""

    def __init__(self, experiments: Experiments, seed: Seed, write: MadeCall) -> None:
        super().__init__(experiments.operations, Plan(seed.start, 0), random.Random(0))
        self._given, words = (*seed.core[:-1], write), set(words_of(write.step.target))
        self._readers = [maker for maker in experiments.makers() if maker.operation.reads]
        self._readers.sort(key=lambda maker: -len(words.intersection(words_of(maker.operation.name))))

    def _calls(self) -> Iterator[MadeCall]:
        yield from self._given
        if not self._succeeded:
            return
        written, marks = self._memory.latest, MARK.findall(str(self._given[-1].arguments))
        for maker in self._readers[:_MOST_READERS]:
            tried: list[Arguments | None] = []
            for _ in range(3):
                self._memory.latest = written
                tried.append(maker.fresh(follows=True))
            for name in filter(vocabulary.is_search, maker.names if tried[0] is not None else ()):
                tried += [{**(tried[0] or {}), name: mark} for mark in marks[:2]]
            for index, arguments in enumerate(tried):
                if arguments not in tried[:index] and maker.is_usable(arguments):
                    yield from self._made(maker, arguments)


def _marked(experiments: Experiments, maker: ArgumentMaker) -> MarkedWrite | None:
    """The tool's first working call after as few others as it needs."""
    seed = experiments.operations.seeds[maker.key]
    *before, last = steps = [call.step for call in seed.core]
    # The last call that has named each of its texts has most likely made the record.
    namers = {text: at for at, step in enumerate(before) for text in mentions(step) & mentions(last)}
    needed = with_providers(
        steps, {len(before), *(() if names_used(last) - {"scratch"} else namers.values())}
    )
    short = replace(seed, core=tuple(seed.core[at] for at in needed))
    is_enough = short != seed and experiments.run(seed.start, (steps[at] for at in needed)).has_worked
    return _with_marks(experiments, maker, short if is_enough else seed)


def _with_marks(experiments: Experiments, maker: ArgumentMaker, seed: Seed) -> MarkedWrite | None:
    """The last call of the seed with as many marks as it takes."""
    base, count = seed.core[-1].arguments, len(seed.core)
    for slots in _slots_to_mark(maker, seed):
        marks = {f"{MARK_START}{letter}a": own for letter, own in zip(ascii_lowercase, slots, strict=False)}
        arguments = base
        for mark, (slot, value) in marks.items():
            arguments = replaced(arguments, slot.pointer, mark if _is_words(value) else value + mark)
        if not maker.is_usable(arguments, is_foreign=True):
            continue
        write = MadeCall(maker.operation.step(arguments), maker.key, arguments)
        run = experiments.follow(_ReadingBack(experiments, seed, write))
        # The fake upstream keeps nothing that it is sent.
        if not run.is_whole or any(call.answer.upstream for call in run.calls[:count]):
            return None
        if not run.calls[count - 1].worked:
            continue
        reads = [at for at, call in enumerate(run.calls) if call.worked and not call.answer.upstream]
        showing = [at for at in reads if at >= count and _shows_a_mark(run, run.calls[at])]
        kept = with_providers(run.sequence.steps, {*range(count), *(showing or reads)})[count:]
        steps, answers = run.sequence.steps, tuple(run.calls[at] for at in kept)
        said = " ".join(run.calls[at].words.lower() for at in showing)
        shown = {mark: slot for mark, (slot, _) in marks.items() if mark in said}
        calls = (steps[: count - 1], steps[count - 1], tuple(steps[at] for at in kept))
        return MarkedWrite(maker, seed.start, *calls, answers, shown) if kept else None
    return None


def _shows_a_mark(run: SequenceRun, read: Played) -> bool:
    """Whether an answer has more marks than one that only repeats a query for what was never written."""
    count, control = len(MARK.findall(read.words)), with_other_marks(replace(read.step, captures=()), -1)
    if not (count and MARK.search(f"{read.step.target}{read.step.arguments}")):
        return bool(count)
    return count > len(MARK.findall(run.add(control).words))


def _slots_to_mark(maker: ArgumentMaker, seed: Seed) -> list[list[tuple[Slot, Any]]]:
    """Sets of texts to mark, the largest first. A text that names an earlier record should not be marked."""
    earlier = set().union(*(mentions(call.step) for call in seed.core[:-1]))
    texts = [
        (slot, value)
        for slot, value in maker.slots_of(seed.core[-1].arguments)
        if slot.schema["type"] == "string"
        and not (slot.schema.keys() & {"enum", "const"} or names_used(value))
        and not vocabulary.names_a_path(slot.name, maker.operation.about)
        and (isinstance(value, str) or (value is ABSENT and is_free_text(slot)))
    ][:MOST_SLOTS]
    given = [(slot, value) for slot, value in texts if value is not ABSENT]
    new = [(slot, value) for slot, value in texts if value not in earlier or slot.name not in maker.required]
    sets = [new, [own for own in new if own in given], *([own] for own in given[::-1][:3])]
    return [*(own for index, own in enumerate(sets) if own and own not in sets[:index]), []]


def _is_words(value: Any) -> bool:
    return value is ABSENT or bool(re.fullmatch(r"[^\W\d][\w ]*|", value))


def is_free_text(slot: Slot) -> bool:
    is_formal = slot.schema.keys() & {"pattern", "format"} or is_address(slot.name)
    return not (is_formal or may_name_an_id(slot.name))


WRITE_LOST: Final = Rule(
    "write-lost",
    "error",
    "Writes that overlap all succeed, and one of them is missing afterwards",
    group="generate",
    why="Models ask for several calls in one turn, and hosts send them at once. The user's data is lost, and "
    "nobody is told.",
    fix="Hold a lock from reading the stored data until it is written, or let a database make the change.",
    needs=("chance",),
)
READ_STALE: Final = Rule(
    "read-stale",
    "error",
    "A read shows a write only if the same read was not made before it",
    group="generate",
    why="The model looks, writes, and looks again. It takes the write for failed, and repeats it.",
    fix="Drop the cached answer on each write. If the tool's answers may be old, say that it has a cache.",
    needs=("chance",),
)


class _Copies:
    """A run of several copies of a marked write, and then of their reads."""

    def __init__(self, experiments: Experiments, marked: MarkedWrite, count: int, *, at_once: bool) -> None:
        """Each read that can be made before the writes is made then too."""
        copies = [marked.copy(number) for number in range(count)]
        setup = [step for copy in copies for step in copy.setup]
        known = {"scratch", *(capture.name for step in setup for capture in step.captures)}
        reads = [read for copy in copies for read in copy.reads]
        early = [replace(read, captures=()) for read in reads if names_used(read) <= known]
        writes = [replace(copy.write, together=1 if at_once else None) for copy in copies]
        self.run = experiments.run(marked.start, [*setup, *early, *writes, *reads])
        self.setup = range(len(setup))
        self.writes = range(len(setup) + len(early), len(setup) + len(early) + count)
        self.refused = [call for call in self.run.calls[self.writes.start :][:count] if not call.worked]
        self.expected: dict[int, dict[str, Any]] = {}
        """By its position, what a read should show."""
        self.lacking: list[int] = []
        for at, call in list(enumerate(self.run.calls))[self.writes.stop :]:
            number, position = divmod(at - self.writes.stop, len(marked.reads))
            for mark in MARK.findall(marked.answers[position].words.lower()):
                wanted = mark[:-1] + ascii_lowercase[number]
                self.expected[at] = matcher_at(marked.answers[position].place_of(mark), {"contains": wanted})
                if wanted not in call.words.lower():
                    self.lacking.append(at)
                    break


def check_other_calls(experiments: Experiments, marked: MarkedWrite) -> Finding | None:
    """Several such writes at once, after their reads. If one is missing, either of the two did it."""
    tool = marked.write.target
    overlapping = _Copies(experiments, marked, _AT_ONCE, at_once=True) if marked.shown else None
    if not (overlapping and (overlapping.refused or overlapping.lacking)):
        return None
    if overlapping.run.calls[-1].answer.reply.silence:
        return None  # That has a rule of its own.
    single = _Copies(experiments, marked, 1, at_once=False)
    if single.lacking and not single.refused:
        at = single.lacking[0]
        reader = experiments.operations.maker_of(single.run.calls[at].step)
        if reader and "cach" in reader.operation.about.lower():
            return None
        message = f"the answer lacks what {tool} has just written, but only if a read came before that"
        return single.run.finding(READ_STALE, message, {at: single.expected[at]}, range(single.writes.stop))
    in_turn = _Copies(experiments, marked, _AT_ONCE, at_once=False)
    if in_turn.refused or in_turn.lacking or not in_turn.run.is_whole:
        return None
    for call in overlapping.refused:
        message = f"sent as one of {_AT_ONCE} calls at once, the server {call.ending}"
        return PARALLEL_CALL_REFUSED.finding(message, witness=call.request.arguments, **call.answer.subject)
    calls, reader_name = overlapping.run.calls, overlapping.run.calls[overlapping.lacking[0]].step.target
    expected = {at: own for at, own in overlapping.expected.items() if calls[at].step.target == reader_name}
    message = (
        f"of {_AT_ONCE} calls at once, which all succeed, {reader_name} lacks one; one by one, it has all"
    )
    before = [*overlapping.setup, *overlapping.writes]
    return replace(overlapping.run.finding(WRITE_LOST, message, expected, before), tool=tool, resource=None)
