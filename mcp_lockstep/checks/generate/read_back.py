"""Whether the values that are easily mishandled read back as written: special text, `0`, `false` and "".

A server that trims or cleans on purpose does the same to a control, and so is not reported.
"""

import re
from collections.abc import Iterator, Mapping
from collections.abc import Sequence as Items
from dataclasses import dataclass, replace
from typing import Any, Final, Literal

from mcp_lockstep.cases.matchers import show
from mcp_lockstep.cases.volatile import may_name_an_id, words_of
from mcp_lockstep.checks.generate.experiments import Experiments, Played, SequenceRun
from mcp_lockstep.checks.generate.marked_writes import MARK, MOST_SLOTS, MarkedWrite, is_free_text
from mcp_lockstep.checks.generate.verdicts import matcher_at
from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.walk import values
from mcp_lockstep.driver.error_text import ReportedFailure
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.arguments import ArgumentMaker
from mcp_lockstep.search.slots import Slot, replaced

TEXT_NOT_KEPT: Final = Rule(
    "text-not-kept",
    "error",
    "Text with `$$`, `%s`, a quote or a bracket is stored otherwise than written, or cannot be found",
    group="generate",
    why="The server takes the user's text for a template, a regex or SQL. Code and prices are then damaged "
    "in silence, or a search misses what was just saved.",
    fix="Pass text as a value: give `replace` a function, escape what goes into a regex, and use the "
    "database's parameters. If the tool takes a pattern or a template, say so in its description.",
    source="https://github.com/modelcontextprotocol/servers/issues/4157",
    needs=("chance",),
)

_END: Final = "vzq"
_SPECIAL: Final = (
    "$$",
    "$&",
    "%%",
    "%s",
    "{0}",
    "{{1}}",
    "\\\\",
    "''",
    "a'b",
    "c+d",
    "(e",
    "[f]",
    "g?",
    "h-1",
)
_INTERPRETS: Final = re.compile(
    r"(?i)regex|regular expression|pattern|glob|wildcard|template|placeholder|render|syntax|operator"
    r"|expression|formula|\bsql\b"
)
_PARSER_FAILED: Final = re.compile(
    r"(?i)syntax ?error|unterminated|bad escape|invalid (?:group|regular)|unrecognized token|no such column"
    r"|format (?:string|character)|Replacement index|re\.(?:Pattern)?error"
)


@dataclass(frozen=True)
class _TextFault:
    kind: Literal["altered", "lost"]
    run: SequenceRun
    position: int
    mark: str = ""
    seen: str = ""


def check_special_text(experiments: Experiments, marked: MarkedWrite) -> Finding | None:
    if _interprets(marked.maker):
        return None
    marks = [mark for mark, slot in marked.shown.items() if is_free_text(slot)]
    texts = _SpecialTexts(experiments, marked)
    usable = [special for special in _SPECIAL if marks and texts.is_usable(marks[:1], special)]
    return texts.finding(marks, usable) if usable else None


def _interprets(maker: ArgumentMaker | None) -> bool:
    """Whether an operation says that it gives text a meaning. A schema's `pattern` keyword does not."""
    if maker is None:
        return False
    parts = values(maker.operation.schema)
    described = (text for place, text in parts if place[-1:] == ("description",) and isinstance(text, str))
    return bool(_INTERPRETS.search(" ".join([maker.operation.about, *maker.names, *described])))


class _SpecialTexts:
    def __init__(self, experiments: Experiments, marked: MarkedWrite) -> None:
        self._experiments, self._marked = experiments, marked
        self._at = len(marked.setup)

    def is_usable(self, marks: Items[str], text: str) -> bool:
        arguments = dict(self._with(marks, text).write.arguments)
        return self._marked.maker.is_usable(arguments, is_foreign=True)

    def finding(self, marks: Items[str], specials: Items[str]) -> Finding | None:
        """Try all the texts in all the marks at once, and only after a fault fewer."""
        text = " ".join(specials)
        fault = self._fault(marks, text) if self.is_usable(marks, text) else "refused"
        if fault is None:
            return None
        if marks[1:]:
            return next(filter(None, (self.finding([mark], specials) for mark in marks)), None)
        if fault == "refused":
            halves = (specials[: len(specials) // 2], specials[len(specials) // 2 :])
            parts = halves if len(specials) > len(_SPECIAL) // 2 + 1 else ()
            return next(filter(None, (self.finding(marks, part) for part in parts)), None)
        # A filter of characters changes them even where they stand apart. Letters show what length does.
        control = " ".join(text.replace(" ", "")) if fault.kind == "altered" else re.sub(r"[^\w ]", "x", text)
        if not self.is_usable(marks, control) or self._fault(marks, control):
            return None
        for special in specials:
            if isinstance(alone := self._fault(marks, special), _TextFault) and alone.kind == fault.kind:
                return self._report(marks[0], special, alone)
        return self._report(marks[0], text, fault)

    def _with(self, marks: Items[str], text: str) -> MarkedWrite:
        return self._marked.with_texts(lambda own: f"{own} {text} {_END}" if own.endswith((*marks,)) else own)

    def _fault(self, marks: Items[str], text: str) -> _TextFault | Literal["refused"] | None:
        run = self._experiments.run(self._marked.start, self._with(marks, text).steps)
        if len(run.calls) <= self._at or run.calls[-1].answer.reply.silence:
            return None
        if not (write := run.calls[self._at]).worked:
            return _TextFault("lost", run, self._at) if _is_a_bug(write) else "refused"
        maker_of = self._experiments.operations.maker_of
        reads = [
            at for at in range(self._at + 1, len(run.calls)) if not _interprets(maker_of(run.calls[at].step))
        ]
        for at in reads:
            for mark in marks:
                if seen := _altered(mark, text, run.calls[at]):
                    return _TextFault("altered", run, at, mark, seen)
        if any(_altered(mark, text, write) for mark in marks):
            return None  # The write has said what it made of the text.
        for at in reads:
            before, call = self._marked.answers[at - self._at - 1].words.lower(), run.calls[at]
            is_honest = not (call.worked or _is_a_bug(call) or call.failure.blames_the_world)
            for mark in () if is_honest else self._marked.shown:
                if (call.words.lower().count(mark) if call.worked else 0) < before.count(mark):
                    return _TextFault("lost", run, at, mark)
        return None

    def _report(self, mark: str, text: str, fault: _TextFault) -> Finding:
        call, slot = fault.run.calls[fault.position], self._marked.shown[mark]
        what = f"{self._marked.write.target} writes {show(text)} in {spell(slot.pointer)}"
        if fault.kind == "altered":
            how = f"it reads back as {show(fault.seen)}"
            expect = matcher_at(call.place_of(mark), {"contains": f"{mark} {text} {_END}"})
        elif call.worked:
            how = "the record is missing from the answer"
            plain = self._marked.answers[fault.position - self._at - 1]
            expect = matcher_at(plain.place_of(fault.mark), {"contains": fault.mark})
            if fault.mark in call.words:  # The answer repeats the query.
                expect = {"text": {"not": call.failure.text}}
        else:
            how, expect = f"the server {call.ending}", call.expectation_to_work
        message = f"when {what}, {how}; with plain text it does not"
        return fault.run.finding(TEXT_NOT_KEPT, message, {fault.position: expect}, range(self._at + 1))


def _altered(mark: str, written: str, call: Played) -> str | None:
    """What the answer has in place of the written text. Escaping only adds characters, and is no change."""

    def holds_all(seen: str) -> bool:
        rest = iter(seen.lower())
        return all(character in rest for character in written.replace(" ", ""))

    found = re.findall(rf"(?i){mark}(.{{0,400}}?){_END}", call.words)
    return None if not found or any(map(holds_all, found)) else found[0].strip() or " "


def _is_a_bug(call: Played) -> bool:
    said = f"{call.failure.text}\n{call.log if call.failure.is_internal else ''}"
    return bool(ReportedFailure(said).names_a_bug or _PARSER_FAILED.search(said))


FALSY_VALUE_LOST: Final = Rule(
    "falsy-value-lost",
    "error",
    "`0`, `false` or empty text is accepted, and reads back as something else",
    group="generate",
    why="The call succeeds, and the user's value is replaced by a default, or the old one stays.",
    fix="Test for a missing argument with `is None` or `??`, not with `or`, `||` or `if value`. If the value "
    'means "leave as it is", say so in its description.',
    needs=("chance",),
)

_TRUE_PAIRS: Final[Mapping[str, Items[tuple[Any, Any]]]] = {
    "boolean": [(True, True)],
    "integer": [(37, 38), (3, 4), (2, 1)],
    "number": [(37, 38), (3, 4), (0.5, 0.25)],
}
_NOT_STORED: Final = re.compile(r"dry|force|confirm|preview|overwrite|index|position|line|row|col(?:umn)?")
_HAS_A_MEANING: Final = re.compile(
    r"(?i)\b(?:0|zero|false|blank|empty(?: \w+)?)\W{0,3}(?:means|=|for\b|keeps|leaves|uses|to [a-z])"
    r"|\b(?:if|when|unless) (?:\w+ ){0,3}(?:0|zero|false|blank|empty)\b"
)
_IN_PROSE: Final = {"true": True, "yes": True, "false": False, "no": False, "none": None, "null": None}


def check_falsy_values(experiments: Experiments, marked: MarkedWrite) -> Finding | None:
    maker, arguments = marked.maker, dict(marked.write.arguments)

    def fits(slot: Slot, value: Any) -> bool:
        return maker.is_usable(replaced(arguments, slot.pointer, value), is_foreign=True)

    def may_store(slot: Slot, falsy: Any) -> bool:
        is_explained = _HAS_A_MEANING.search(f"{slot.schema.get('description')} {maker.operation.about}")
        is_default = "default" in slot.schema and slot.schema["default"] == falsy
        is_a_switch = may_name_an_id(slot.name) or any(map(_NOT_STORED.fullmatch, words_of(slot.name)))
        return not (is_explained or is_default or is_a_switch) and fits(slot, falsy)

    numbers = []
    for slot, _ in maker.slots_of(arguments):
        falsy = False if slot.schema["type"] == "boolean" else 0
        pairs = (
            pair for pair in _TRUE_PAIRS.get(slot.schema["type"], ()) if all(fits(slot, v) for v in pair)
        )
        if isinstance(slot.pointer[-1], str) and (pair := next(pairs, None)) and may_store(slot, falsy):
            numbers.append((slot, (pair[0], falsy, pair[1])))
    # Only an update has an old text to keep.
    shown = marked.shown.items() if marked.setup else ()
    texts = [(slot, (mark, "", f"{mark[:-1]}c")) for mark, slot in shown if may_store(slot, "")]
    found = (_falsy_finding(experiments, marked, own[:MOST_SLOTS]) for own in (numbers, texts) if own)
    return next(filter(None, found), None)


_Values = Items[tuple[Slot, tuple[Any, ...]]]
"""For each place, its value in each of three writes: a usual one, a falsy one, and another usual one."""


def _three_writes(experiments: Experiments, marked: MarkedWrite, wanted: _Values) -> SequenceRun:
    steps = list(marked.setup)
    for number in range(3):
        copy = marked.copy(number, own_setup=False)
        arguments = dict(copy.write.arguments)
        for slot, written in wanted:
            arguments = replaced(arguments, slot.pointer, written[number])
        steps += [replace(copy.write, arguments=arguments), *copy.reads]
    return experiments.run(marked.start, steps)


def _falsy_finding(experiments: Experiments, marked: MarkedWrite, wanted: _Values) -> Finding | None:
    run, first, length = _three_writes(experiments, marked, wanted), len(marked.setup), 1 + len(marked.reads)
    if not run.is_whole:
        return None
    if not all(call.worked for call in run.calls[first::length]):
        found = (_falsy_finding(experiments, marked, [own]) for own in wanted if wanted[1:])
        return next(filter(None, found), None)
    for slot, written in wanted:
        for at in range(first + 1, first + length):
            judge = _text_kept if written[1] == "" else _number_lost
            if not (fault := judge(slot.name, written, run.calls[at::length])):
                continue
            is_open_below = type(written[1]) is int and "minimum" not in slot.schema
            if is_open_below and _is_raised(experiments, marked, (slot, written), run, at + length):
                continue
            message = (
                f"{marked.write.target} takes {show(written[1])} for {spell(slot.pointer)}, and {fault[0]}"
            )
            before = [*range(first + 1), first + length]
            return run.finding(FALSY_VALUE_LOST, message, {at + length: fault[1]}, before)
    return None


def _is_raised(
    experiments: Experiments,
    marked: MarkedWrite,
    own: tuple[Slot, tuple[Any, ...]],
    zero: SequenceRun,
    at: int,
) -> bool:
    """Whether -1 reads back as 0 does: the server raises all small numbers to its least."""
    slot, (first, _, last) = own
    below = _three_writes(experiments, marked, [(slot, (first, -1, last))])
    if not below.has_worked:
        return False
    return list(_fields(slot.name, below.calls[at])) == list(_fields(slot.name, zero.calls[at]))


def _text_kept(
    name: str, written: tuple[Any, ...], reads: Items[Played]
) -> tuple[str, dict[str, Any]] | None:
    """The old text is there until the third write replaces it."""
    if [written[0] in read.words.lower() for read in reads] != [True, True, False] or not reads[2].worked:
        return None
    root, *rest = reads[0].place_of(written[0])
    return "the old text stays", {str(root): {"not": matcher_at(rest, {"contains": written[0]})}}


def _number_lost(
    name: str, written: tuple[Any, ...], reads: Items[Played]
) -> tuple[str, dict[str, Any]] | None:
    """The fields of that name show both usual values, and gain no falsy one. A field may be left out."""
    one, two, three = ([value for _, value in _fields(name, read)] for read in reads)
    is_shown = written[0] in one and written[2] in three and all(read.worked for read in reads)
    is_there = two and len(two) - len(one) == len(three) - len(two) >= 0
    is_stale = MARK.search(reads[0].words) and reads[0].words == reads[1].words
    if not (is_shown and is_there) or is_stale or two.count(0) > one.count(0):
        return None
    place = next(place for place, value in _fields(name, reads[0]) if value == written[0])
    matcher = {"regex": f"{name}\\W+(?:0|[Ff]alse|[Nn]o)\\b"} if place == ("text",) else written[1]
    return f"it reads back as {show(two[-1])}", matcher_at(place, matcher)


def _fields(name: str, read: Played) -> Iterator[tuple[Pointer, Any]]:
    """The numbers, truth values and nulls that an answer has under a name, in JSON or in prose."""
    for place, value in values(read.content):
        if place == ("text",) and isinstance(value, str):
            label = r"[ _-]?".join(words_of(name))
            pattern = rf"(?i)\b{label}\b[\"'*]*[:= ]+[*]* ?(-?\d+(?:\.\d+)?|{'|'.join(_IN_PROSE)})\b"
            for found in re.findall(pattern, value):
                yield place, _IN_PROSE[found.lower()] if found.isalpha() else float(found)
        elif (
            place and words_of(str(place[-1])) == words_of(name) and not isinstance(value, str | list | dict)
        ):
            yield place, value
