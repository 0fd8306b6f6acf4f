"""Where the value of one argument comes from, and how often each source has given one that was accepted."""

import random
import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import product
from typing import Any, Final

from mcp_lockstep.cases.playback import fill
from mcp_lockstep.cases.volatile import looks_random, may_name_an_id, names_an_id, words_of
from mcp_lockstep.documents.walk import member, values
from mcp_lockstep.json_schema.validation import Undecided, is_valid
from mcp_lockstep.search import hints, vocabulary
from mcp_lockstep.search.memory import LONGEST_REUSED, PATH, Known, Memory, full_name, recent, record_key
from mcp_lockstep.search.sequence import SCRATCH, Operation, Start, names_used
from mcp_lockstep.search.slots import Slot
from mcp_lockstep.search.trials import Limits, name_at, runs_code

REMEMBERED: Final = "known"
"""How the name of each source begins that gives what the sequence has sent or been given."""
# A source's first odds count as so many calls.
_TRUST: Final = 1.5
# By how much chance reorders sources of about equal odds.
_DOUBT: Final = 0.35
# The tables whose likeliest values come first, and for how much one refused value counts against each.
_PATIENCE_WITH: Final = {
    "tables": 0.2,
    "usual": 0.3,
    "described": 0.4,
    "just asked for": 0.4,
    "asked for": 0.7,
    "source": 0.4,
}
_ATTEMPTS: Final = 16
_ANY_PATH: Final = "*"
_MOST_KEPT: Final = 40
_MOST_PROBES_OF_A_KIND: Final = 25
_SCALAR_RULES: Final = {
    *("type", "pattern", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_TYPES: Final[dict[str, tuple[type, ...]]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "array": (list,),
    "object": (dict,),
}

_Source = tuple[str, float, Callable[[], Any]]
"""A source of values: the name under which its successes are counted, its first odds, and a getter."""


def _by_name() -> defaultdict[str, list[Any]]:
    return defaultdict(list)


@dataclass
class KnownValues:
    """What all operations of a server share, from one sequence to the next. Values go by argument name."""

    limits: Limits
    literals: hints.SourceLiterals
    tables: Sequence[vocabulary.Table] = ()
    """The tables of a database that the gate has started, and throws away."""
    given: defaultdict[str, list[Any]] = field(default_factory=_by_name)
    """The values of the cases. The user chose them, so they may be sent as they are."""
    worked: defaultdict[str, list[Any]] = field(default_factory=_by_name)
    described: defaultdict[str, list[Any]] = field(default_factory=_by_name)
    endings: defaultdict[str, list[Any]] = field(default_factory=_by_name)
    """The file endings that descriptions and refusals name."""
    picky: set[str] = field(default_factory=set)
    """The arguments for which a plain value has been refused. Any other seems to take anything."""
    tool_names: set[str] = field(default_factory=set)
    """Texts often name tools, and those are no values."""
    is_own_file: Callable[[str], bool] = lambda _: False
    """Whether a path leads into the server's checkout, to what may differ in the other side's."""
    edited: Sequence[Any] = ()
    """The literals around the changed line that the search is aiming at."""
    needs_today: bool = False
    """Whether that line reads the clock. Only then do dates follow it, since such a case soon goes stale."""
    tries: defaultdict[tuple[str, ...], float] = field(default_factory=lambda: defaultdict(float))
    wins: defaultdict[tuple[str, ...], float] = field(default_factory=lambda: defaultdict(float))
    """By argument name and source, and also with the operation's name after those."""


def note_values(table: defaultdict[str, list[Any]], arguments: Any) -> None:
    for pointer, value in values(arguments):
        is_short = type(value) in (str, int, float) and len(str(value)) <= LONGEST_REUSED
        if is_short and names_used(value) <= {"scratch"}:
            keep(table[name_at(pointer)], [value])


def keep(known: list[Any], new: Iterable[Any], most: int = _MOST_KEPT) -> None:
    for value in new:
        if len(known) < most and value not in known:
            known.append(value)


class ValueSources:
    """The values for the arguments of one operation."""

    def __init__(self, operation: Operation, known: KnownValues) -> None:
        self._operation, self._known = operation, known
        self._described: dict[tuple[str, ...], list[Any]] = {}
        self._in_source: dict[str, list[Any]] = {}
        self._matching: dict[str, list[str]] = {}
        self._asked_for = _by_name()
        self._refused: Counter[tuple[str, str]] = Counter()
        self._just_asked_for = _by_name()
        self._unknown_records: dict[str, tuple[str, ...]] = {}
        """By argument, the words with which the server has said that it knows no such record."""
        self._folders: set[str] = set()
        """The arguments that name a folder, by their description or a refusal."""
        self.has_worked = False
        known.tool_names.add(operation.name)
        self._chance, self._memory = random.Random(0), Memory(Start(), {})

    def begin(self, chance: random.Random, memory: Memory) -> None:
        self._chance, self._memory = chance, memory

    def pick(
        self, slot: Slot, chosen: Sequence[str], other_than: Any, *, plain: bool
    ) -> tuple[Any, str] | None:
        """A text or number, and its source. `chosen` holds the keys of the call's other values.

        A `plain` value is the one likeliest to be accepted. Any other may also be odd, or near a known one.
        """
        name, rules = slot.name, {key: value for key, value in slot.schema.items() if key in _SCALAR_RULES}
        chance, sources = self._chance, [*self._made_up(slot, plain=plain), *self._suggested(slot)]
        sources += self._remembered(slot, chosen, plain=plain)
        odds = [self._odds(name, label, prior) for label, prior, _ in sources]
        if plain and self.has_worked and name not in self._known.picky:
            tried = chance.choices(sources, [prior for _, prior, _ in sources], k=_ATTEMPTS)
        elif plain:
            scores = [own * chance.lognormvariate(0, _DOUBT) for own in odds]
            ranked = sorted(range(len(sources)), key=scores.__getitem__, reverse=True)
            tried = [sources[index] for index in ranked[:_ATTEMPTS] for _ in range(2)]
        else:
            tried = chance.choices(sources, odds, k=_ATTEMPTS)
        # Some servers take paths only from their own folder on.
        worked = self._known.worked[name] if name in self._known.picky and self.is_path(slot) else []
        is_relative = worked and not str(chance.choice(worked)).startswith(SCRATCH)
        for label, _, make in tried:
            value = make()
            value = value.removeprefix(f"{SCRATCH}/") if is_relative and isinstance(value, str) else value
            is_spent = plain and chance.random() > 0.2 ** self._refused[name, repr(value)]
            is_spent |= plain and (name, value) in self._memory.gone
            # What the server has just named, or has shown with the other values, may be there after all.
            is_spent &= not label.startswith(("just", f"{REMEMBERED} together")) or bool(names_used(value))
            is_new = not is_spent and value != other_than
            if is_new and self.may_send(name, value) and _fits(rules, fill(value, self._memory.values)):
                return value, label
        return None

    def example(self, slot: Slot) -> Any:
        """A whole list or object from the server's texts or a refusal, or None."""
        found = _of_type([*self.described(slot), *self._asked_for[slot.name]], slot)
        return self._chance.choice(found) if found else None

    def row(self, slot: Slot) -> dict[str, Any] | None:
        """Mostly a row of one of the tables, for an object whose schema names no fields."""
        if not (slot.is_open and self._known.tables and self._chance.random() < 0.7):
            return None
        return dict(self._chance.choice(self._known.tables).row)

    def selection(self, slot: Slot, chosen: Sequence[str]) -> dict[str, Any] | None:
        """For an open object that picks records: mostly one field of a stored record, or no field at all."""
        chance, memory = self._chance, self._memory
        if not (slot.is_open and vocabulary.is_search(slot.name) and chance.random() < 0.8):
            return None
        beside, id_fields = memory.beside(chosen), sorted(filter(names_an_id, memory.fields))
        pairs = [(known.name, known) for known in beside if known.name in memory.fields]
        # A write may call an id `inserted_id`, where the record says `_id`.
        ids = [(name, known) for known in beside if names_used(known.written) for name in id_fields]
        if not (pairs or ids) or chance.random() < 0.2:
            return {}
        name, known = chance.choice(chance.choice([kind for kind in (pairs, ids) if kind]))
        return {name.rpartition(" ")[2]: known.written}

    def field_names(self, slot: Slot) -> list[str]:
        """Keys for an object whose schema names none."""
        found = [*self._asked_for[slot.name], *self.described(slot), *self._literals(slot.name)[:12]]
        texts = (key for value in found for key in (value if isinstance(value, dict) else [value]))
        names = [text for text in texts if isinstance(text, str) and text.isidentifier()]
        return list(dict.fromkeys([*names, "name", "size"]))

    def likeliest(self, slot: Slot) -> list[Any]:
        """The first few values that the argument's description and its name suggest."""
        kinds = () if self.is_path(slot) else (self.described(slot)[:6], self._usual(slot)[:3])
        return _of_type(interleaved(*kinds), slot)

    def probes(self, slot: Slot) -> list[Any]:
        """The values that deserve one call each, the likeliest to matter first."""
        kinds = [[""], self.described(slot), self._asked_for[slot.name], self._odd(slot), self._usual(slot)]
        if not runs_code(slot.name):
            kinds += [self._literals(slot.name), self._of_tables(slot), _phrases(self._operation.about)]
        ranked = interleaved(*(_of_type(kind, slot)[:_MOST_PROBES_OF_A_KIND] for kind in kinds))
        return list({repr(value): value for value in ranked}.values())

    def edit_probes(self, slot: Slot, worked: Any) -> list[Any]:
        """The literals around the changed line, alone and with a value that `worked`, and near numbers."""
        edited = () if runs_code(slot.name) else self._known.edited
        numbers = [value + step for value in edited if type(value) in (int, float) for step in (0, 1, -1)]
        if slot.schema["type"] != "string":
            return _of_type(numbers, slot)
        texts = [value for value in edited if isinstance(value, str) and value.count(" ") < 4]
        if self.is_path(slot):
            tails = (tail for text in texts if len(text) < 9 for tail in dict.fromkeys((text, text.upper())))
            return [f"{SCRATCH}/{vocabulary.new_name(self._chance)}{tail}" for tail in tails]
        sizes = (size for size in numbers if type(size) is int and 0 < size <= 5000)
        base = worked if isinstance(worked, str) and not names_used(worked) else "maple"
        forms = ("{base}{text}x", "{text} {base}", "{base} {text} {base}", "{base}{text}", "{text}{base}")
        within = (form.format(base=base, text=text) for text in texts[:4] for form in forms)
        if days := self._around_today(slot):
            return days
        long = (("maple oak " * size)[: size - 1] + "z" for size in sizes)
        return list(dict.fromkeys(interleaved(texts, long, within, map(str.swapcase, texts[:4]))))

    def with_a_literal(self, slot: Slot, text: str) -> str:
        """The text with a literal from around the changed line before it, in it or after it."""
        chance, literals = self._chance, [value for value in self._known.edited if isinstance(value, str)]
        if not literals or runs_code(slot.name) or names_used(text):
            return str(near(text, chance))
        literal, word = _early(literals, chance), vocabulary.new_name(chance)
        gap, cut = chance.choice(("", " ", "\n")), chance.choice((0, len(text), chance.randint(0, len(text))))
        added = chance.choice((literal, literal, literal + word, literal + "x"))
        return gap.join(filter(None, (text[:cut], added, text[cut:])))

    def described(self, slot: Slot) -> list[Any]:
        """The values that the argument's own description gives, or the tool's where it names the argument."""
        if slot.general not in self._described:
            schema, about = slot.schema, self._operation.about
            examples = schema.get("examples") if isinstance(schema.get("examples"), list) else []
            text = f"{schema.get('description', '')}\n{hints.passages_on(slot.name, about)}"
            text += f"\n{about}" if len(member(self._operation.schema, "properties")) == 1 else ""
            in_objects = (part for example in hints.suggested(about) for part in values(example))
            found = [*(examples or ()), *(value for at, value in in_objects if at and at[-1] == slot.name)]
            found += (
                value for value in hints.suggested(text) if value not in (slot.name, *self._known.tool_names)
            )
            found[:0] = hints.as_texts(found) if schema["type"] == "string" else ()
            self._described[slot.general] = found = [] if runs_code(slot.name) else found
            keep(self._known.described[slot.name], found)
            self._known.limits.trust(found)
            self._note_endings(slot.name, text)
            if vocabulary.wants_a_folder(f"{slot.name} {text}"):
                self._folders.add(slot.name)
        return self._described[slot.general]

    def note_refusal(self, slot: Slot, value: Any, refusal: str, *, is_named: bool) -> None:
        """Note what a refusal asks for. With `is_named` it points to this argument, and to few others."""
        name = slot.name
        if is_named and not names_used(value) and value not in self._known.worked[name]:
            self._refused[name, repr(value)] += 1
        if is_named and hints.Refusal(refusal, ()).knows_no_such_record:
            self._unknown_records[name] = _stems(refusal[:200])
        if not runs_code(name):
            asked = [new for new in hints.asked_for(refusal) if new not in (value, name)]
            # A parser quotes the first sign that it stumbled on.
            asked = [new for new in asked if not (isinstance(value, str) and new == value[:1])]
            asked = [new for new in asked if not isinstance(new, str) or self._is_lasting(new)]
            self._just_asked_for[name] = asked if is_named else []
            keep(self._asked_for[name], asked, 2 * _MOST_KEPT)
        self._note_endings(name, refusal)
        if not self.has_worked and re.search(r"(?i)(?:not|be) an? (?:\w+ )?(?:directory|folder)", refusal):
            self._folders.add(name)

    def _is_lasting(self, text: str) -> bool:
        """Whether a text in a refusal may be a value. An id or a time in one holds for this run alone."""
        return not (text in self._known.tool_names or looks_random(text) or time.strftime("%Y-") in text)

    def forget_refusal(self) -> None:
        self._just_asked_for.clear()

    def count(self, name: str, label: str, credit: float, share: float = 1) -> None:
        """Count a value of this source. `credit` is 1 if it was accepted, 0 for a `share` of blame."""
        # Of a table, only one value may fit.
        weight = share * (1 if credit else _PATIENCE_WITH.get(label, 1))
        # One hard operation must not spoil a source for all the others.
        weights = {
            (name, label): weight if credit else weight / 3,
            (name, label, self._operation.name): weight,
        }
        for key, own in weights.items():
            self._known.tries[key] += own
            self._known.wins[key] += own * credit

    def is_path(self, slot: Slot) -> bool:
        return slot.schema["type"] == "string" and vocabulary.names_a_path(slot.name, self._operation.about)

    def may_send(self, name: str, written: Any) -> bool:
        if isinstance(written, dict) or written in self._known.given[name]:
            return True
        is_path = vocabulary.names_a_path(name, self._operation.about)
        given = [value for value in self._known.given[name] if isinstance(value, str)]
        is_shown = any(not value.startswith(SCRATCH) for value in given)
        value = fill(written, {**self._memory.values, "scratch": "scratch"})
        writes = not self._operation.read_only
        return self._known.limits.allow(name, written, value, writes=writes, in_cwd=is_path and not is_shown)

    def _note_endings(self, name: str, text: str) -> None:
        keep(self._known.endings[name], hints.file_endings(text))
        if vocabulary.names_a_path(name, self._operation.about):
            keep(self._known.endings[_ANY_PATH], self._known.endings[name][:1])

    def _endings(self, slot: Slot) -> list[str]:
        """The endings that descriptions and refusals give for this argument or others, or else the source."""
        self.described(slot)
        if slot.name in self._folders:
            return []
        known = self._known.endings
        told = known[slot.name] or hints.file_endings(self._operation.about) or known[_ANY_PATH]
        return (told or self._known.literals.endings[:3])[:5]

    def _odds(self, name: str, label: str, prior: float) -> float:
        """How likely a source's value is to be accepted, by its record here and in other operations."""
        tries, wins, own = self._known.tries, self._known.wins, (name, label, self._operation.name)
        elsewhere = (wins[name, label] + _TRUST * prior) / (tries[name, label] + _TRUST)
        # An argument that takes anything should still get what its own texts suggest.
        return (wins[own] + _TRUST * elsewhere) / (tries[own] + _TRUST) * (0.5 + prior) + 0.003

    def _made_up(self, slot: Slot, *, plain: bool) -> Iterator[_Source]:
        chance = self._chance
        if slot.schema["type"] != "string":
            counts_from_zero = words_of(slot.name)[-1] in ("index", "idx", "offset", "position")
            yield "zero", 0.45 if counts_from_zero else 0.1, lambda: 0
            yield "one", 0.25, lambda: 1
            yield "plain", 0.35, partial(vocabulary.plain_number, slot.schema, chance)
        elif self.is_path(slot):
            yield from self._new_paths(slot)
        else:
            prior = 0.1 if may_name_an_id(slot.name) else 0.3
            yield "plain", prior, partial(vocabulary.plain_text, slot.name, chance, numbered=plain)
            yield "word", prior / 2, partial(vocabulary.new_name, chance)
            yield "number", 0.04, lambda: str(chance.randrange(12))
            yield "path", 0.02, lambda: f"{SCRATCH}/{vocabulary.new_name(chance)}{self._ending(slot)}"
        if not plain:
            yield "odd", 0.6, lambda: _early(self._odd(slot), chance)

    def _new_paths(self, slot: Slot) -> Iterator[_Source]:
        chance, groups, named = self._chance, self._memory.groups.values(), self._endings(slot)

        def below(folder: str, ending: str) -> str:
            return f"{folder}{vocabulary.new_name(chance)}{ending}"

        endings = dict.fromkeys((".txt", ""), 0.12 if named else 0.3) | dict.fromkeys(named, 0.35)
        roots = {f"{SCRATCH}/": 1.0, "": 0.4}
        # A folder that the server has named is captured, so each server gets its own.
        shown = [group[-1] for group in groups if str(group[-1].value)[:1] == "/"]
        roots |= {f"{known.written}/": 0.4 for known in shown[:1]}
        for (root, share), (ending, prior) in product(roots.items(), endings.items()):
            yield f"new {re.sub(r'[0-9]', '', root)}{ending}", share * prior, partial(below, root, ending)
        yield "scratch", 0.1 if named else 0.25, lambda: SCRATCH
        yield "here", 0.05, lambda: "."
        if slot.name in self._folders:
            yield "top folder", 0.6, lambda: SCRATCH
            yield "folder", 0.6, lambda: f"{SCRATCH}/notes"

    def _ending(self, slot: Slot) -> str:
        return self._chance.choice(self._endings(slot) or [".txt"])

    def _suggested(self, slot: Slot) -> Iterator[_Source]:
        name, known, default = slot.name, self._known, slot.schema.get("default")
        # What a text says of a path is mostly its ending, or a file that is not there.
        share = 0.2 if self.is_path(slot) else 1
        tables: dict[str, tuple[float, Sequence[Any]]] = {
            "given": (0.5, known.given[name]),
            "just asked for": (0.7 * share, self._just_asked_for[name]),
            "asked for": (0.3 * share, self._asked_for[name]),
            "described": (0.45 * share, self.described(slot)),
            "tables": (1.2, self._of_tables(slot)),
            "usual": (0.45, self._usual(slot)),
            "today": (0.9, self._around_today(slot)),
            "file": (0.6, self._memory.documents if vocabulary.takes_a_document(name) else ()),
            "default": (0.3, [default]),
            "worked": (0.25 * share, known.worked[name]),
            "described elsewhere": (0.12 * share, known.described[name]),
        }
        if not runs_code(name):
            tables |= {
                "source": (0.15 * share, self._literals(name)),
                "regex": (0.2 * share, self._matches(name) if name in known.picky else ()),
                "about": (0.08 * share, hints.suggested(self._operation.about)),
                "edit": (0.25 * share, known.edited),
                "any format": (0.06 * share, vocabulary.ANY_FORMAT),
            }
        for label, (prior, table) in tables.items():
            if fitting := _of_type(table, slot):
                yield (
                    label,
                    prior,
                    partial(_early if label in _PATIENCE_WITH else _any, fitting, self._chance),
                )

    def _literals(self, name: str) -> list[Any]:
        if name not in self._in_source:
            near_it = self._known.literals.near(name, self._operation.name)
            self._in_source[name] = self._known.limits.of_source(near_it)
        return self._in_source[name]

    def _matches(self, name: str) -> list[str]:
        if name not in self._matching:
            self._matching[name] = self._known.limits.of_source(self._known.literals.matches(name))
        return self._matching[name]

    def _usual(self, slot: Slot) -> Sequence[str]:
        if runs_code(slot.name) or self.is_path(slot):
            return ()
        return vocabulary.usual_texts(slot.name, str(slot.schema.get("format", "")), self._about(slot))

    def _around_today(self, slot: Slot) -> list[str]:
        return vocabulary.around_today(self._usual(slot)) if self._known.needs_today else []

    def _of_tables(self, slot: Slot) -> list[str]:
        return [
            text for table in self._known.tables for text in table.texts_for(slot.name, self._about(slot))
        ]

    def _about(self, slot: Slot) -> str:
        return f"{self._operation.about} {slot.schema.get('description', '')}"

    def _odd(self, slot: Slot) -> list[Any]:
        if slot.schema["type"] != "string":
            return vocabulary.odd_numbers(slot.schema)
        if self.is_path(slot):
            return vocabulary.odd_paths(self._chance, self._ending(slot))
        odd = vocabulary.odd_texts(slot.name, slot.schema, self._chance)
        return [*odd[1:3], odd[4]] if may_name_an_id(slot.name) else odd

    def _remembered(self, slot: Slot, chosen: Sequence[str], *, plain: bool) -> list[_Source]:
        """The values that this sequence has sent or been given, and above all those that go with `chosen`."""
        is_text, is_path = slot.schema["type"] == "string", self.is_path(slot)
        wanted, endings = full_name(slot.pointer), tuple(self._endings(slot) if is_path else ())

        def fit(known: Known) -> float:
            if not _may_stand_for(known, is_text=is_text):
                return 0
            own = _similarity(wanted, known.name, known.origin, known.written != known.value)
            if is_path and (known.name == PATH or str(known.value).startswith((SCRATCH, "/"))):
                return 0.3 if not endings else 0.5 if str(known.value).endswith(endings) else 0.1
            # "Agent not found" asks for a name from register_agent, whatever the argument is called.
            maker = known.origin or self._memory.writers.get(known.written, "")
            made = _stems(maker.removesuffix("_tool"))[-1]
            is_asked_for = maker and made in self._unknown_records.get(slot.name, ())
            return 0.4 if is_asked_for and own < 0.15 and _stems(known.name)[-1] in ("id", "name") else own

        fits = {key: fit(group[-1]) for key, group in self._memory.groups.items()}
        groups = [(" from ".join(key), self._memory.groups[key], own) for key, own in fits.items() if own]
        others = [self._memory.groups[key][-1] for key, own in fits.items() if not own and key[0] != PATH]
        if is_text and not is_path and not runs_code(slot.name) and others:
            groups.append(("other", others, 0.45 if vocabulary.is_search(slot.name) else 0.06))
        companions: defaultdict[tuple[str, str], list[Known]] = defaultdict(list)
        for known in (beside := self._memory.beside(chosen)):
            if record_key(known.name, known.written) not in chosen or known.name == wanted:
                companions[known.name, known.origin].append(known)
        for (name, origin), group in companions.items():
            if (own := fit(group[-1])) >= 0.15:
                groups.append((f"together {name} from {origin}", group, own + 0.3))
        if is_text and vocabulary.quotes_stored_text(slot.name):
            stored = [own for group in companions.values() for own in group if _is_own_text(own)]
            groups += [("together stored", sorted(stored, key=beside.index), 1.5)] if stored else []
        return [
            source
            for label, group, prior in groups
            for source in self._from_group(slot, label, group, prior, plain=plain)
        ]

    def _from_group(
        self, slot: Slot, label: str, group: list[Known], prior: float, *, plain: bool
    ) -> Iterator[_Source]:
        chance, is_text = self._chance, slot.schema["type"] == "string"

        def same() -> Any:
            known = recent(group, chance)
            return known.written if isinstance(known.value, str) == is_text else _converted(known, is_text)

        yield f"{REMEMBERED} {label}", prior, same
        if self.is_path(slot) and str(group[-1].written).startswith(f"{SCRATCH}/"):
            yield f"{REMEMBERED} relative {label}", prior / 3, lambda: str(same()).removeprefix(f"{SCRATCH}/")
        if not plain:
            share = 1.2 if vocabulary.is_search(slot.name) else 0.15 if may_name_an_id(slot.name) else 0.35
            yield f"near {label}", prior * share, lambda: near(same(), chance)


def near(written: Any, chance: random.Random) -> Any:
    """A value that differs a little from one that is known."""
    if not isinstance(written, str):
        return written + chance.choice((-1, 1)) if type(written) in (int, float) else written
    if written.startswith(SCRATCH):
        return vocabulary.near_path(written, chance)
    # A captured value differs from run to run, so only what is put around it can be replayed.
    return f"{written}x" if names_used(written) else vocabulary.near_text(written, chance)


def interleaved(*kinds: Iterable[Any]) -> list[Any]:
    """The first value of each kind, then the second of each, and so on."""
    ranked = (pair for kind in kinds for pair in enumerate(kind))
    return [value for _, value in sorted(ranked, key=lambda pair: pair[0])]


def _phrases(about: str) -> list[str]:
    """The examples in a description that are more than a word, such as a formula."""
    return [text for text in hints.suggested(about) if isinstance(text, str) and re.search(r"[^\w ]", text)][
        :6
    ]


def _any(table: Sequence[Any], chance: random.Random) -> Any:
    return chance.choice(table)


def _early(table: Sequence[Any], chance: random.Random) -> Any:
    return table[int(len(table) * chance.random() ** 2)]


def _of_type(table: Iterable[Any], slot: Slot) -> list[Any]:
    kinds = _TYPES.get(slot.schema["type"], ())
    return [value for value in table if type(value) in kinds]


@lru_cache(maxsize=65536)
def _similarity(wanted: str, name: str, origin: str, is_captured: bool) -> float:
    """How likely a value of this name and origin is to suit the argument. 0 if nothing speaks for it."""
    ours, theirs = _stems(wanted), _stems(name)
    around = {*theirs, *_stems(origin)}
    if ours == theirs:
        return 0.6 if is_captured else 0.45
    if ours[-1] == theirs[-1] or (may_name_an_id(wanted) and (is_captured or may_name_an_id(name))):
        # `comment_id` is likelier to come from add_comment than from create_task.
        return 0.45 if set(ours[:-1]) <= around else 0.15
    if ours[0] in theirs or ours[-1] in theirs or (is_captured and ours[0] in around):
        return 0.3
    return 0.08 if theirs[-1] == "name" or around.intersection(ours) else 0


@lru_cache(maxsize=4096)
def _stems(name: str) -> tuple[str, ...]:
    return tuple(re.sub(r"ies\Z", "y", word).removesuffix("s") for word in words_of(name))


def _fits(rules: Mapping[str, Any], value: Any) -> bool:
    if len(rules) == 1:
        return type(value) in _TYPES[rules["type"]]
    try:
        return is_valid(dict(rules), value)
    except Undecided:
        return True


def _may_stand_for(known: Known, *, is_text: bool) -> bool:
    """Whether a known value suits the type. A number in prose is text, and so is an id in a URI."""
    if isinstance(known.value, str):
        return is_text or (known.value.isdecimal() and len(known.value) < 5)
    return not is_text or may_name_an_id(known.name)


def _is_own_text(known: Known) -> bool:
    """Whether a value is text that was sent or that a file holds, and no path."""
    return isinstance(known.value, str) and not (known.origin or known.name == PATH or SCRATCH in known.value)


def _converted(known: Known, to_text: bool) -> Any:
    """The value itself in the other type, since a placeholder keeps its type. This suits a counted id."""
    if to_text:
        return str(known.value)
    return int(known.value) if known.value.isdecimal() and len(known.value) < 20 else known.value
