"""Making the arguments of one operation: from nothing, or from a call that worked or was refused."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, Final

from mcp_lockstep.cases.playback import fill
from mcp_lockstep.cases.volatile import may_name_an_id, words_of
from mcp_lockstep.documents.walk import strings, values
from mcp_lockstep.json_schema.validation import Undecided, is_valid, violations
from mcp_lockstep.search import hints, vocabulary
from mcp_lockstep.search.hints import Refusal, read_refusal
from mcp_lockstep.search.memory import LONGEST_REUSED, Memory, record_key
from mcp_lockstep.search.sequence import SCRATCH, Operation, Start, names_used
from mcp_lockstep.search.slots import ABSENT, Arguments, Place, Slot, Slots, replaced, typed
from mcp_lockstep.search.sources import REMEMBERED, KnownValues, ValueSources, interleaved, near, note_values
from mcp_lockstep.search.trials import Trial, name_at, trials_for

_DEEPEST: Final = 6
# Past so many values, a call gets nothing that is optional. A schema that refers to itself has no end.
_MOST_VALUES: Final = 120
_ATTEMPTS: Final = 8
_FIRST_PROBES: Final = 4
_SCALARS: Final = ("string", "integer", "number")


class ArgumentMaker:
    def __init__(self, operation: Operation, known: KnownValues, seed: str) -> None:
        self.operation, self._known, self._seed = operation, known, seed
        self.key = (str(operation.kind), operation.name)
        self._slots = Slots(operation.schema, random.Random(seed))
        self._sources = ValueSources(operation, known)
        self._used: dict[Place, str] = {}
        """The source of each new value in the call that was made last."""
        self._chosen: list[Any] = []
        """The values of the call that is being made, with which its other values should belong."""
        self._unprobed: dict[tuple[str, ...], list[Any]] = {}
        """By place, the values that no call has had yet."""
        self._untried: dict[tuple[str, ...], list[Any]] = {}
        """By place, the values that the server's texts suggest, and that no repair has had yet."""
        self._blamed: list[Slot] = []
        self._refusals: dict[str, bool] = {}
        """Each kind of refusal so far, and whether a value that the server had not given has met it."""
        self.met_a_new_refusal = False
        self.awaits_state = False
        """Whether the last call was refused for the state of its record, which other calls may change."""
        self.avoids_own_files = False
        """Whether a call that names files of the server's checkout has succeeded, so that none follows."""
        self._aimed_at: set[str] = set()
        self._named: set[tuple[str, ...]] = set()
        """The places that the changed line names."""
        self._chance, self._memory = random.Random(seed), Memory(Start(), {})
        self._optional, self._plain, self._room, self._list_size = 0.0, True, 0, 1

    @cached_property
    def trials(self) -> list[Trial]:
        return trials_for(self.operation.schema, self._seed, read_only=self.operation.read_only)

    @cached_property
    def takes_paths(self) -> bool:
        return any(
            vocabulary.names_a_path(name, self.operation.about) for name in self._slots.top["properties"]
        )

    @property
    def required(self) -> list[str]:
        return list(self._slots.top["required"])

    @property
    def names(self) -> Collection[str]:
        """The names of the arguments."""
        return list(self._slots.top["properties"])

    def begin(self, chance: random.Random, memory: Memory) -> None:
        self._chance, self._slots.chance, self._memory = chance, chance, memory
        self._sources.begin(chance, memory)

    def aim_at(self, base: Arguments, source: str) -> None:
        """Probe again, first with what a changed line suggests, and in the places that its `source` names."""
        if source in self._aimed_at:
            return
        self._aimed_at.add(source)
        self._known.limits.trust(self._known.edited)
        for slot, value in {slot.general: (slot, value) for slot, value in self._slots.of(base)}.values():
            self._unprobed.pop(slot.general, None)
            if slot.schema["type"] in _SCALARS:
                usual, edited = self._probes(slot), self._sources.edit_probes(slot, value)
                usual[:] = [*edited[:_FIRST_PROBES], *interleaved(usual, edited[_FIRST_PROBES:])]
        self._named = {place for place in self._unprobed if hints.mentions(source, place[-1] or place[-2])}

    def fresh(self, *, optional: float = 0, plain: bool = True, follows: bool = False) -> Arguments | None:
        """New arguments. `optional` is the chance of each optional one.

        If the call `follows`, it is about the same records as the last call that succeeded.
        """

        def make() -> Any:
            self._chosen = (
                [record_key(known.name, known.written) for known in self._memory.latest[:4]]
                if follows
                else []
            )
            made = self._value(self._slots.root())
            return self._about_the_last(made) if follows and isinstance(made, dict) else made

        made = self._usable(make, optional=optional, plain=plain)
        if made is None and self.trials:  # Only the solver can satisfy some schemas.
            return self._usable(lambda: self._chance.choice(self.trials).arguments)
        return made

    def varied(self, base: Arguments) -> Arguments | None:
        """A call that worked, with one value changed, added or left out, and now and then with two."""

        def vary() -> Any:
            made = base
            for _ in range(self._chance.choice((1, 1, 1, 2))):
                slots = self._slots.of(made)
                made = self._changed(made, *self._chance.choice(slots)) if slots else made
            return made

        return self._usable(vary, optional=0.4, plain=self._chance.random() < 0.35)

    def probing(self, base: Arguments) -> Arguments | None:
        """A call that worked, with the next value that no call has had yet, for each place in turn."""
        slots = {slot.general: slot for slot, _ in reversed(self._slots.of(base))}
        left = {place: self._probes(slot) for place, slot in slots.items()}
        while places := [place for place in self._unprobed if left.get(place)]:
            places = [
                place for place in places if place in self._named and self._chance.random() < 0.7
            ] or places
            self._unprobed[places[0]] = self._unprobed.pop(places[0])
            made = replaced(base, slots[places[0]].pointer, left[places[0]].pop(0))
            self._used = {}
            if made != base and self.is_usable(made):
                return dict(made)
        return None

    def echoing(self, base: Arguments, written: Arguments, source: str) -> Arguments | None:
        """A call that looks for a text that was just written, as it is or in another letter case.

        Texts and places come first if the changed line's `source` names them.
        """
        chance = self._chance
        texts = [(name_at(at), text) for at, text in strings(written) if 0 < len(text) <= LONGEST_REUSED]
        slots = [slot for slot, _ in self._slots.of(base) if slot.schema["type"] in ("string", "array")]
        pairs = [(slot, name, text) for slot in slots for name, text in texts]
        odds = [
            (4 * (slot.name == name) + 2 * vocabulary.is_search(slot.name) + 0.1)
            * (4 if hints.mentions(source, slot.name) else 1)
            * (4 if hints.mentions(source, name) else 1)
            for slot, name, _ in pairs
        ]

        def echo() -> Any:
            [(slot, _, text)] = chance.choices(pairs, odds)
            if not names_used(text):
                text = chance.choice((text, text, chance.choice(text.split() or [text])))
                text = chance.choice((text, text, text.lower(), text.upper()))
            return replaced(base, slot.pointer, text if slot.schema["type"] == "string" else [text])

        return self._usable(echo) if pairs else None

    def repaired(self, refused: Arguments) -> Arguments | None:
        """The call that was refused last, with other values where the refusal points."""
        chance, blamed = self._chance, self._blamed
        if not blamed:
            return self.fresh(optional=chance.choice((0, 0, 0.3, 0.7)), follows=chance.random() < 0.5)

        def repair() -> Any:
            made, old = refused, dict(values(refused))
            for slot in chance.sample(blamed, chance.choice((1, 1, len(blamed)))):
                self._chosen = _leaves(made, without=slot.pointer)
                is_dropped = (
                    slot.pointer in old and self._slots.is_optional(made, slot) and chance.random() < 0.5
                )
                new = ABSENT if is_dropped else self._another(slot, old.get(slot.pointer))
                made = replaced(made, slot.pointer, new)
            return made if made != refused else None

        kept = dict(self._used)
        made = self._usable(repair, optional=chance.choice((0, 0, 0.3)))
        self._used = kept | self._used
        return made

    def with_free_names(self, refused: Arguments) -> Arguments | None:
        """The call with a new name in place of each that another write has taken. None if it has none."""
        made, writers, self._used = refused, self._memory.writers, {}
        for slot, text in self._slots.of(refused):
            writer = writers.get(text) if isinstance(text, str) and not names_used(text) else None
            if writer not in (None, self.operation.name):
                made = replaced(
                    made, slot.pointer, vocabulary.plain_text("name", self._chance, numbered=True)
                )
        return dict(made) if made != refused and self.is_usable(made) else None

    def again(self, base: Arguments, *, is_foreign: bool = False) -> Arguments | None:
        """A call that worked, with other records for those that are gone or are of a `foreign` sequence."""
        if not is_foreign and not any(self._is_gone(name_at(at), value) for at, value in values(base)):
            return base

        def redraw() -> Any:
            made = base
            for slot, value in self._slots.of(base):
                if isinstance(value, str) and (
                    self._is_gone(slot.name, value) or (is_foreign and names_used(value) - {"scratch"})
                ):
                    self._chosen = _leaves(made, without=slot.pointer)
                    made = replaced(made, slot.pointer, self._value(slot))
            return made

        return self._usable(redraw)

    def next_page(self, base: Arguments) -> Arguments | None:
        """The same call, with the cursor that its answer gave."""
        self._used = {}
        cursors = (known for known in self._memory.latest if re.search(r"(?i)cursor|next", known.name))
        calls = (
            base | {name: known.written}
            for known in cursors
            for name in self._slots.top["properties"]
            if words_of(name)[-1] == words_of(known.name)[-1] and known.written != base.get(name)
        )
        return next(filter(self.is_usable, calls), None)

    def with_trial(self, base: Arguments, trial: Trial) -> Arguments | None:
        """A call that worked, with the one argument that the trial is about."""
        self._used = {}
        name = re.split(r"[.\[]", trial.path)[0]
        if not name:
            return None
        made = {key: value for key, value in base.items() if key != name}
        made |= {name: trial.arguments[name]} if name in trial.arguments else {}
        return made if self._is_safe(made) and self.is_valid(made) == (trial.kind != "invalid") else None

    def learn(self, arguments: Arguments, refusal: str | None) -> None:
        """Credit the sources of a call's new values, or blame those that its refusal points to."""
        self._blamed, self.awaits_state, self.met_a_new_refusal = [], False, False
        self._sources.forget_refusal()
        if refusal is not None:
            slots = self._slots.of(arguments)
            self._blame(read_refusal(refusal, self.operation.name, slots, self._memory.values), slots)
            return
        note_values(self._known.worked, arguments)
        self._sources.has_worked = True
        for place, label in self._used.items():
            self._sources.count(name_at(place), label, 1)
        self._used = {}

    def _blame(self, refusal: Refusal, slots: list[tuple[Slot, Any]]) -> None:
        used = {place: label for place, label in self._used.items() if refusal.may_mean(place)}
        self._blamed, self.met_a_new_refusal = list(refusal.blamed), refusal.kind not in self._refusals
        was_guessed = not all(label.startswith(REMEMBERED) for label in used.values())
        self._refusals[refusal.kind] = self._refusals.get(refusal.kind, False) or was_guessed
        # A refusal that only values from the server's own answers have met is about a record's state.
        self.awaits_state = bool(used) and not (self._refusals[refusal.kind] or refusal.rejects_a_value)
        for place in self._used if self.awaits_state else used:
            self._sources.count(name_at(place), self._used[place], 0.6 * self.awaits_state, 1 / len(used))
        self._known.picky.update(name_at(place) for place in used if self._plain)
        for slot, value in slots:
            is_blamed = slot in refusal.blamed
            if is_blamed and isinstance(value, str) and refusal.knows_no_such_record:
                self._memory.gone.add((slot.name, value))
            if (is_blamed or slot.pointer in used) and not self.awaits_state:
                self._sources.note_refusal(slot, value, refusal.text, is_named=is_blamed or len(used) == 1)

    def slots_of(self, arguments: Arguments) -> list[tuple[Slot, Any]]:
        return self._slots.of(arguments)

    def is_usable(self, made: Any, *, is_foreign: bool = False) -> bool:
        """Whether a call is safe and valid. The values that a `foreign` sequence captures are not judged."""
        if not (isinstance(made, dict) and self._is_safe(made)):
            return False
        own = {name: value for name, value in made.items() if not (is_foreign and names_used(value))}
        if own == made:
            return self.is_valid(made)
        try:
            faults = violations(self.operation.schema, made)
        except Undecided:
            return True
        return all(re.split(r"[.\[]", fault.path)[0] in made.keys() - own.keys() for fault in faults)

    def names_own_files(self, arguments: Mapping[str, Any], captured: Mapping[str, Any]) -> bool:
        """Whether a made-up path, or the default of one, leads into the server's checkout."""
        known, about = self._known, self.operation.about
        sent = fill({**self._default_folders, **arguments}, {**captured, "scratch": SCRATCH})
        texts = ((name_at(at), text) for at, text in strings(sent))
        paths = (
            text
            for name, text in texts
            if vocabulary.names_a_path(name, about) and text not in known.given[name]
        )
        return any(map(known.is_own_file, paths))

    @cached_property
    def _default_folders(self) -> dict[str, str]:
        """The arguments that name the working folder when they are left out."""
        schemas = self._slots.top["properties"].items()
        return {
            name: "." for name, own in schemas if isinstance(own, dict) and own.get("default") in (".", "./")
        }

    def is_valid(self, arguments: Arguments) -> bool:
        try:
            return is_valid(self.operation.schema, fill(arguments, self._memory.values))
        except Undecided:
            return True  # The server will say.

    def _is_gone(self, name: str, value: Any) -> bool:
        return isinstance(value, str) and (name, value) in self._memory.gone

    def _about_the_last(self, made: Arguments) -> Arguments:
        """The call, with each name and id that the last call also had, or gave."""
        latest = {known.name: known.written for known in reversed(self._memory.latest)}
        for name in self._slots.top["properties"]:
            is_a_name = isinstance(latest.get(name), str) or may_name_an_id(name) or "index" in name.lower()
            if (
                name in latest
                and is_a_name
                and not self._is_gone(name, latest[name])
                and (name in made or names_used(latest[name]))
            ):
                made = made | {name: latest[name]}
                self._used.pop((name,), None)
        return made

    def _usable(
        self, make: Callable[[], Any], *, optional: float = 0, plain: bool = True
    ) -> Arguments | None:
        self._optional, self._plain = optional, plain
        for _ in range(_ATTEMPTS):
            self._used, self._room = {}, _MOST_VALUES
            # The lists of one call often have to be equally long, and short ones are refused less.
            self._list_size = self._chance.choice((1, 2, 2, 3) if self._sources.has_worked else (1, 1, 1, 2))
            if self.is_usable(made := make()):
                return dict(made)
        return None

    def _is_safe(self, arguments: Arguments) -> bool:
        if self.avoids_own_files and self.names_own_files(arguments, self._memory.values):
            return False
        return all(self._sources.may_send(name_at(at), value) for at, value in values(arguments) if at)

    def _probes(self, slot: Slot) -> list[Any]:
        if slot.general not in self._unprobed:
            members = [True, False] if slot.schema["type"] == "boolean" else typed(slot.schema, "enum", list)
            empty: Any = {"array": [[]], "object": [{}]}.get(slot.schema["type"])
            self._unprobed[slot.general] = list(members or empty or self._sources.probes(slot))
        return self._unprobed[slot.general]

    def _another(self, slot: Slot, refused: Any) -> Any:
        """A value in place of one that was refused. Chance alone could miss the one example that fits."""
        if isinstance(refused, str) and refused.startswith(f"{SCRATCH}/") and self._chance.random() < 0.3:
            return refused.removeprefix(f"{SCRATCH}/")
        if slot.schema["type"] in _SCALARS and slot.general not in self._untried:
            self._untried[slot.general] = self._sources.likeliest(slot)
        if (untried := self._untried.get(slot.general)) and self._chance.random() < 0.5:
            self._used.pop(slot.pointer, None)
            return untried.pop(0)
        return self._value(slot, refused)

    def _changed(self, call: Arguments, slot: Slot, value: Any) -> Any:
        chance, roll = self._chance, self._chance.random()
        self._chosen = _leaves(call, without=slot.pointer)
        if value is not ABSENT and roll < 0.15 and self._slots.is_optional(call, slot):
            return replaced(call, slot.pointer, ABSENT)
        if isinstance(value, list) and value and roll < 0.8:
            item = self._value(self._slots.child(slot, len(value)))
            forms = ([*value, item], [item, *value], [*value, value[0]], value[::-1], value[1:])
            return replaced(call, slot.pointer, chance.choice(forms))
        if type(value) in (str, int, float) and roll > 0.8 and "enum" not in slot.schema:
            return replaced(call, slot.pointer, near(value, chance))
        if isinstance(value, str) and roll > 0.6 and self._known.edited and "enum" not in slot.schema:
            return replaced(call, slot.pointer, self._sources.with_a_literal(slot, value))
        if type(value) in (str, int, float) and 0.15 < roll < 0.25:
            # Code often asks whether two of its arguments are the same.
            others = [own for at, own in values(call) if type(own) is type(value) and at != slot.pointer]
            if others:
                return replaced(call, slot.pointer, chance.choice(others))
        return replaced(call, slot.pointer, self._value(slot, value))

    def _value(self, slot: Slot, other_than: Any = None) -> Any:
        chance, schema, kind = self._chance, slot.schema, slot.schema["type"]
        self._room -= 1
        if members := [schema["const"]] if "const" in schema else typed(schema, "enum", list):
            return chance.choice(members)
        if kind in _SCALARS:
            return self._scalar(slot, other_than)
        if kind not in ("object", "array"):
            return chance.random() < 0.5 if kind == "boolean" else None
        if (selection := self._sources.selection(slot, self._chosen)) is not None:
            return selection
        if row := self._sources.row(slot):
            return row
        if slot.pointer and chance.random() < 0.35 and (example := self._sources.example(slot)) is not None:
            return example
        if len(slot.pointer) >= _DEEPEST or self._room < -_MOST_VALUES:
            return {} if kind == "object" else []
        return self._object(slot) if kind == "object" else self._list(slot)

    def _object(self, slot: Slot) -> Arguments:
        chance, schema = self._chance, slot.schema
        # Of many optional fields, a few at a time are likelier to fit together.
        optional = (
            self._optional * min(6 / (len(schema["properties"]) or 1), 1) if self._plain else self._optional
        )
        names = [
            name
            for name in schema["properties"]
            if name in schema["required"] or (self._room > 0 and chance.random() < optional)
        ]
        names += self._default_folders if self.avoids_own_files and not slot.pointer else ()
        if slot.is_open and schema.get("additionalProperties") is not False:
            keys = self._sources.field_names(slot)
            names = [key for rank, key in enumerate(keys[:12]) if chance.random() < 2.5 / (3 + rank)]
        return {
            name: self._value(self._slots.child(slot, name))
            for name in dict.fromkeys([*names, *schema["required"]])
        }

    def _list(self, slot: Slot) -> list[Any]:
        chance, schema = self._chance, slot.schema
        size = self._list_size if self._plain else chance.choice((0, 1, 2, 3, 4, 5, 12 // len(slot.pointer)))
        size = min(size if self._room > 0 else 0, typed(schema, "maxItems", int) or size)
        size = max(size, min(typed(schema, "minItems", int), 50))
        size = len(typed(schema, "prefixItems", list) or typed(schema, "items", list)) or size
        items, before = [], len(self._chosen)
        for index in range(size):
            del self._chosen[before:]  # The items of a list do not belong together.
            items.append(self._value(self._slots.child(slot, index)))
        return items

    def _scalar(self, slot: Slot, other_than: Any) -> Any:
        if picked := self._sources.pick(slot, self._chosen, other_than, plain=self._plain):
            value, self._used[slot.pointer] = picked
            self._chosen.append(record_key(slot.name, value))
            return value
        return self._chance.choice(self._samples[slot.name] or [None])

    @cached_property
    def _samples(self) -> Mapping[str, list[Any]]:
        """Values from the solver, which alone can satisfy any pattern."""
        found: defaultdict[str, list[Any]] = defaultdict(list)
        note_values(found, [trial.arguments for trial in self.trials if trial.kind != "invalid"])
        return found


def _leaves(call: Arguments, without: Place) -> list[str]:
    others = ((at, value) for at, value in values(call) if at[: len(without)] != without)
    return [record_key(name_at(at), value) for at, value in others if type(value) in (str, int)]
