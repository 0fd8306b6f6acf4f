"""Whether the pages of a tool's list add up to the whole, and each record that it lists can be fetched."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from collections.abc import Sequence as Items
from dataclasses import dataclass, replace
from typing import Any, Final

from mcp_lockstep.cases.case import Capture
from mcp_lockstep.cases.matchers import show
from mcp_lockstep.cases.outcomes import Result, fields
from mcp_lockstep.cases.volatile import may_name_an_id, words_of
from mcp_lockstep.checks.generate.experiments import Experiments, Played, SequenceRun
from mcp_lockstep.checks.generate.marked_writes import MARK, MARK_START, MarkedWrite
from mcp_lockstep.checks.generate.verdicts import matcher_at
from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.walk import values, with_texts
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import Rule
from mcp_lockstep.search.arguments import ArgumentMaker
from mcp_lockstep.search.hints import Refusal
from mcp_lockstep.search.memory import Returned, harvest
from mcp_lockstep.search.sequence import names_used
from mcp_lockstep.search.slots import Arguments, Slot
from mcp_lockstep.search.walk import Seed

_RECORDS: Final = 5
_MOST_LISTS: Final = 12
_NOT_A_NOUN: Final = re.compile(
    r"get|list|read|search|find|show|query|view|fetch|lookup|describe|all|recent|available|my|by|id|name"
    r"|details?|contents?|info|full|one"
)


def check_record_lists(
    experiments: Experiments, writes: Items[MarkedWrite], fullest: Mapping[str, Seed]
) -> Iterator[Finding]:
    """`fullest` holds the call of each tool that has had the longest answer."""
    readers = [own for own in experiments.makers() if own.operation.reads and own.operation.kind == "tool"]
    getters = [
        own for own in experiments.operations.callable() if own.operation.reads and own.key[0] == "tool"
    ]
    listers = [own for own in readers if own.operation.name in fullest]
    listers.sort(key=lambda own: not {"list", "search"}.intersection(words_of(own.operation.name)))
    for lister in listers[:_MOST_LISTS]:
        paging = _paging_slots(lister)
        others = sorted(getters, key=lambda own: _nouns(own) != _nouns(lister))
        others = [own for own in others if own is not lister and any(map(_names_a_record, own.required))]
        if not (paging or others):
            continue
        run, arguments = _with_records(experiments, lister, writes, fullest[lister.operation.name])
        stock = range(len(run.calls))
        optional = {slot.name for slot in paging.values()}.difference(lister.required)
        arguments = {name: value for name, value in arguments.items() if name not in optional}
        # The fake upstream knows neither pages nor records.
        if not (listed := run.add(lister.operation.step(arguments))).worked or listed.answer.upstream:
            continue
        found = (_check_fetching(run, stock, lister, getter) for getter in others[:3])
        yield from filter(
            None, [next(filter(None, found), None), _Pages(run, stock, lister, arguments).check()]
        )


def _with_records(
    experiments: Experiments, lister: ArgumentMaker, writes: Items[MarkedWrite], seed: Seed
) -> tuple[SequenceRun, Arguments]:
    """A run that has made several records for the list, if any write does, and arguments that list them."""
    name, storing = lister.operation.name, [marked for marked in writes if marked.shown]
    storing.sort(key=lambda marked: len(names_used(marked.write)))  # One that makes a record names fewer.
    lists = [
        (marked, read.arguments)
        for marked in storing
        for read in marked.reads
        if read.target == name and _captured_by(marked).isdisjoint(names_used(read))
    ]
    # A list with a wrong first page shows no single record.
    if not names_used(arguments := seed.calls[-1].arguments):
        lists += [(marked, arguments) for marked in storing if _nouns(marked.maker) & _nouns(lister)]
    for marked, listing in lists:
        copies = (marked.copy(number, own_setup=False).write for number in range(_RECORDS))
        run = experiments.run(marked.start, [*marked.setup, *copies])
        return run, with_texts(listing, lambda text: MARK.sub(MARK_START, text))
    return experiments.run(seed.start, seed.sequence.steps[:-1]), arguments


def _captured_by(marked: MarkedWrite) -> set[str]:
    return {capture.name for step in (marked.write, *marked.reads) for capture in step.captures}


def _nouns(maker: ArgumentMaker) -> set[str]:
    """What a tool's name says that it is about, in the singular."""
    words = (word for word in words_of(maker.operation.name) if not _NOT_A_NOUN.fullmatch(word))
    return {re.sub(r"(?:ies|y|e?s|e)\Z", "", word) for word in words}


LISTED_RECORD_UNKNOWN: Final = Rule(
    "listed-record-unknown",
    "error",
    "One tool lists a record, and the tool that fetches such records says that it does not exist",
    group="generate",
    why="A model takes ids from lists. It is told that the record is gone, and tells the user so.",
    fix="Look records up by the very value, and type, that the list shows.",
    needs=("chance",),
)

_MOST_FETCHED: Final = 20


def _names_a_record(name: str) -> bool:
    return may_name_an_id(name) or words_of(name)[-1] == "name"


def _check_fetching(
    run: SequenceRun, stock: range, lister: ArgumentMaker, getter: ArgumentMaker
) -> Finding | None:
    listed = run.calls[stock.stop]
    given = {name: value for name, value in listed.step.arguments.items() if name in getter.required}
    missing = [name for name in getter.required if name not in given]
    if len(missing) != 1 or not (ids := _listed_ids(listed, missing[0])):
        return None
    is_about_them, unknown = _nouns(getter) == _nouns(lister), []
    for found in ids[:_MOST_FETCHED]:
        spellings = (
            found.value,
            str(found.value),
            *([int(found.value)] if str(found.value).isdecimal() else []),
        )
        arguments = next(filter(getter.is_usable, ({**given, missing[0]: own} for own in spellings)), None)
        if arguments is None or not run.is_whole:
            return None
        call = run.add(getter.operation.step(arguments))
        if not call.worked and (call.answer.upstream or not is_about_them):
            return None
        if not call.worked and Refusal(call.failure.text, ()).knows_no_such_record:
            unknown.append((len(run.calls) - 1, found))
    # In prose, some ids under the same label may be those of other things.
    if not unknown or (ids[0].captures[0].regex and len(unknown) < min(len(ids), _MOST_FETCHED)):
        return None
    at, found = unknown[0]
    message = (
        f"{listed.step.target} lists {show(found.value)}, and for that the server {run.calls[at].ending}"
    )
    if type(run.calls[at].step.arguments[missing[0]]) is type(found.value):
        placeholder = run.capture(stock.stop, replace(found.captures[0], name="listed"))
        run.rewrite(at, getter.operation.step({**given, missing[0]: placeholder}))
    return run.finding(
        LISTED_RECORD_UNKNOWN, message, {at: run.calls[at].expectation_to_work}, [*stock, stock.stop]
    )


def _listed_ids(listed: Played, argument: str) -> list[Returned]:
    """What the outermost records have under the argument's name, or else under its last word."""
    assert isinstance(listed.answer.outcome, Result)
    found = list(harvest(fields(listed.answer.outcome)))
    for name in (words_of(argument), words_of(argument)[-1:]):
        named = [own for own in found if words_of(own.name.rpartition(" ")[2]) == name]
        in_records = [own for own in named if "[" in own.captures[0].path]
        depth = min((len(own.record) for own in in_records), default=0)
        in_prose = [own for own in named if own.captures[0].regex]
        if ids := [own for own in in_records if len(own.record) == depth] or (in_prose[1:] and in_prose):
            return list({own.value: own for own in reversed(ids)}.values())[::-1]
    return []


PAGES_WRONG: Final = Rule(
    "pages-wrong",
    "error",
    "A page of a tool's list is larger than asked, repeats another, or leaves records out",
    group="generate",
    why="A model that reads page after page gets some records twice and others never, or fills its context.",
    fix="Cut the page from a list in one fixed order, and pass size and position on to where that happens.",
    needs=("chance",),
)

_PAGING: Final = {
    "size": r"limit|(?:page|batch) size|per page|top [kn]"
    r"|(?:max|num|n) (?:results|items|records|rows|entries)",
    "page": r"page(?: number| num| no| index)?",
    "offset": r"offset|skip|start (?:index|at)",
    "cursor": r"(?:(?:next|page|start) )?cursor|(?:next|page|next page|continuation) token",
    "size of a page": r"size|count",
}
_LARGE_PAGE: Final = 24
_MOST_PAGES: Final = 14
# So many like lines of prose may be advice, as after a search that found nothing.
_MOST_TIPS: Final = 8
_LIST_NAMES: Final = ("items", "results", "result", "data", "records", "rows", "entries", "hits", "matches")
_OF_THE_PAGE: Final = ("rank", "index", "position", "score")


def _paging_slots(lister: ArgumentMaker) -> dict[str, Slot]:
    slots = {
        role: slot
        for slot, _ in lister.slots_of({})
        for role, names in _PAGING.items()
        if re.fullmatch(names, " ".join(words_of(slot.name)))
        and (slot.schema["type"] == "string") == (role == "cursor")
        and not re.search(r"(?i)\b(?:per|each) (?!page|call|request)", str(slot.schema.get("description")))
    }
    size = slots.pop("size of a page", None)
    return {"size": size} | slots if size and slots else slots


@dataclass(frozen=True)
class _Page:
    at: int
    """The position of its call."""
    records: list[str]
    place: Pointer
    """Where its list stands. Empty for prose."""


class _Pages:
    def __init__(self, run: SequenceRun, stock: range, lister: ArgumentMaker, arguments: Arguments) -> None:
        self._run, self._stock, self._lister, self._arguments = run, stock, lister, dict(arguments)
        self._slots = _paging_slots(lister)
        self._shape = _shape_of_records(run.calls[stock.stop])

    def check(self) -> Finding | None:
        if "size" not in self._slots:
            return None
        schema = self._slots["size"].schema
        small, large = max(2, schema.get("minimum", 0)), min(_LARGE_PAGE, schema.get("maximum", _LARGE_PAGE))
        role = next((role for role in ("page", "offset", "cursor") if role in self._slots), None)
        if role and (name := self._slots[role].name) in self._lister.required:
            starts = (
                start for start in (0, 1) if (page := self._page(small, {name: start})) and page.records
            )
            self._arguments[name] = next(starts, 1)
        first, whole, again = self._page(small), self._page(large), self._page(large)
        if not (first and whole and again and small < large and whole.records == again.records):
            return None
        if len(first.records) > small:
            return self._too_large(first, whole, small)
        if role is None or len(first.records) != small:
            return None
        if len(whole.records) < small:
            index = next(at for at, own in enumerate(first.records) if own not in whole.records[: at + 1])
            return self._report(
                f"the first page of {large} lacks a record of the first page of {small}", first, index, whole
            )
        return self._add_up(first, whole, role)

    def _too_large(self, first: _Page, whole: _Page, size: int) -> Finding | None:
        one, other = (re.sub(r"\d+", "", self._run.calls[page.at].words) for page in (first, whole))
        if len(first.records) == len(whole.records) and one != other:
            return None  # The size is that of something else.
        if not (first.place or MARK.fullmatch(first.records[0]) or len(first.records) > _MOST_TIPS):
            return None
        message = f"with {self._slots['size'].name} {size} the answer has {len(first.records)} records"
        expect = matcher_at(first.place, {"length": size}) if first.place else None
        expect = expect or {"text": {"not": {"contains": first.records[size]}}}
        return self._run.finding(PAGES_WRONG, message, {first.at: expect}, self._stock)

    def _add_up(self, first: _Page, whole: _Page, role: str) -> Finding | None:
        pages, size, seen = [first], len(first.records), Counter(first.records)
        positions = self._positions(pages, role, size)
        while seen.total() < len(whole.records):
            position = next(positions, None)
            if len(pages) == _MOST_PAGES or not (page := position and self._page(size, position)):
                break
            for record in page.records:
                seen[record] += 1
                earlier = next((own for own in pages if record in own.records), None)
                if earlier and seen[record] > whole.records.count(record):
                    message = f"page {len(pages) + 1} of {size} records repeats one of an earlier page"
                    return self._report(message, earlier, earlier.records.index(record), page, repeats=True)
            pages.append(page)
            if not page.records and role != "cursor":
                break
        has_ended = seen.total() >= len(whole.records) or not pages[-1].records or position is None
        for index, record in enumerate(whole.records if has_ended else ()):
            if record not in seen:
                message = f"record {index + 1} of a large page is on none of the {len(pages)} pages of {size}"
                return self._report(message, whole, index, pages[min(index // size, len(pages) - 1)])
        return None

    def _positions(self, pages: Items[_Page], role: str, size: int) -> Iterator[Arguments]:
        """The argument for each next page. `pages` grows meanwhile."""
        name = self._slots[role].name
        if role != "cursor":
            at_one = self._page(size, {name: 1})
            start = 1 if at_one and at_one.records == pages[0].records else 0
            yield from ({name: start + n * (size if role == "offset" else 1)} for n in range(1, _MOST_PAGES))
            return
        while True:
            parts = values(self._run.calls[pages[-1].at].content)
            named = ((at, own) for at, own in parts if at and re.search(r"(?i)next|cursor", str(at[-1])))
            cursors = [
                (at, own)
                for at, own in named
                if isinstance(own, str) and own and "prev" not in spell(at).lower()
            ]
            cursors.sort(key=lambda pair: not re.search(r"(?i)next|end", spell(pair[0])))
            if not cursors:
                return
            yield {
                name: self._run.capture(pages[-1].at, Capture(f"cursor_{len(pages)}", spell(cursors[0][0])))
            }

    def _page(self, size: int, position: Mapping[str, Any] = {}) -> _Page | None:
        arguments = {**self._arguments, self._slots["size"].name: size, **position}
        if not self._lister.is_usable(arguments, is_foreign=True):
            return None
        call, at = self._run.add(self._lister.operation.step(arguments)), len(self._run.calls) - 1
        if not call.worked:
            return None
        if isinstance(text := call.content.get("text"), str):
            marks = {mark[-1]: mark for mark in MARK.findall(text)}
            lines = (line for line in text.splitlines() if _shape_of(line) == self._shape)
            return _Page(at, list(marks.values()) or [re.sub(r"\A\W*\d+[.)] ", "", own) for own in lines], ())
        lists = {
            at: own for at, own in values(call.content) if type(own) is list and int not in map(type, at)
        }
        names = (*_LIST_NAMES, *words_of(self._lister.operation.name))
        places = [place for place in lists if len(lists) == 1 or place[-1] in names]
        return _Page(at, list(map(_identity, lists[places[0]])), places[0]) if len(places) == 1 else None

    def _report(
        self, message: str, source: _Page, index: int, page: _Page, *, repeats: bool = False
    ) -> Finding:
        """The case takes a record from one page, and expects it on another, unless that `repeats` it."""
        matcher: dict[str, Any] = {"contains": source.records[index]}
        if source.place:
            matcher = {
                "contains": [self._run.capture(source.at, Capture("record", spell([*source.place, index])))]
            }
        expect = matcher_at(page.place or ("text",), {"not": matcher} if repeats else matcher)
        if source.at > page.at:  # The first page is read again, now that the record is known.
            self._run.add(self._run.sequence.steps[page.at])
            page = replace(page, at=len(self._run.calls) - 1)
        return self._run.finding(PAGES_WRONG, message, {page.at: expect}, [*self._stock, source.at])


def _identity(record: Any) -> str:
    kept = (
        {key: own for key, own in record.items() if key not in _OF_THE_PAGE}
        if type(record) is dict
        else record
    )
    return json.dumps(kept, sort_keys=True)


def _shape_of(line: str) -> str:
    """What a line has in common with those of other records. A label at its start, as of a field, stays."""
    label = re.match(r"\W*[^\W\d][^\W\d ]*(?: [^\W\d]+)?\W*:|", line)
    assert label
    return label[0] + re.sub(r"[^\W\d]+(?: [^\W\d]+)*", "a", re.sub(r"\d+", "9", line[label.end() :]))


def _shape_of_records(listed: Played) -> str | None:
    """The shape of the lines that are the records of an answer in prose."""
    text = listed.content.get("text")
    shapes = Counter(map(_shape_of, text.splitlines() if isinstance(text, str) else ()))
    return next(
        (own for own, count in shapes.most_common() if count > 2 and re.match(r".*9|[-*•] ", own)), None
    )
