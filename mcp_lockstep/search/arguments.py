"""Making up the arguments of one operation, and learning from its answers where good values come from."""

import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, Final

from mcp_lockstep.cases.placeholders import fill
from mcp_lockstep.cases.volatile import words_of
from mcp_lockstep.documents.walk import values
from mcp_lockstep.json_schema.structure import References
from mcp_lockstep.json_schema.validation import Undecided, is_valid
from mcp_lockstep.search import vocabulary
from mcp_lockstep.search.harmless import is_harmless_reuse, name_at, subject_of
from mcp_lockstep.search.memory import Known, Memory, is_id_name, recent
from mcp_lockstep.search.sequence import SCRATCH, Operation, Start, names_used
from mcp_lockstep.search.trials import Trial, trials_for

_DEEPEST: Final = 5
_ATTEMPTS: Final = 8
_REMEMBERED_WEIGHT: Final = 12
# So many refusals of paths below {scratch}, and no success, show a tool that has a root folder of its own.
_ABSOLUTE_TRIES: Final = 10
_SCALAR_RULES: Final = {
    *("type", "pattern", "minLength", "maxLength"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_RUNS_CODE: Final = re.compile(r"command|cmd|script|code|program|exec|shell|args?|argv")

Arguments = dict[str, Any]
_Source = tuple[str, float, Callable[[], Any]]
"""A source of values: the name under which its successes are counted, a first weight, and a getter."""


@dataclass
class KnownValues:
    """The argument values that all operations of a server share, from one sequence to the next."""

    given: dict[str, list[Any]] = field(default_factory=dict)
    """By argument name, the values of the cases. The user chose them, so they may be sent as they are."""
    worked: dict[str, list[Any]] = field(default_factory=dict)
    disposable: bool = False
    """The server's state is in {scratch}, so a write with an empty filter can do no harm."""

    def note(self, arguments: Mapping[str, Any], *, given: bool = False) -> None:
        for pointer, value in values(arguments):
            if type(value) in (str, int, float) and names_used(value) <= {"scratch"}:
                known = (self.given if given else self.worked).setdefault(name_at(pointer), [])
                if value not in known and len(known) < 30:
                    known.append(value)


class ArgumentMaker:
    def __init__(self, operation: Operation, experience: KnownValues, seed: str) -> None:
        self.operation, self._experience, self._seed = operation, experience, seed
        self._references = References(operation.schema)
        self._tries: Counter[tuple[str, str]] = Counter()
        self._wins: Counter[tuple[str, str]] = Counter()
        self._used: set[tuple[str, str]] = set()
        """The argument and source of each value in the call that was made last."""
        self._unprobed: dict[tuple[str, str], list[Any]] = {}
        """The odd values that are still to be tried, by argument and by the name of the value within it."""
        self._argument = ""
        self._probe: tuple[str, Any] | None = None
        self._calls = self._successes = 0
        self._takes_relative_paths = False
        self._chance, self._memory, self._plain = random.Random(seed), Memory(Start(), {}), False
        self._values: Mapping[str, Any] = {}

    @cached_property
    def trials(self) -> list[Trial]:
        return trials_for(self.operation.schema, self._seed, read_only=self.operation.read_only)

    @cached_property
    def takes_paths(self) -> bool:
        return any(
            self._is_path(name) for name in self._merged_schema(self.operation.schema).get("properties", {})
        )

    @property
    def required(self) -> list[str]:
        return list(self._merged_schema(self.operation.schema)["required"])

    def begin(self, chance: random.Random, memory: Memory, captured: Mapping[str, Any]) -> None:
        self._chance, self._memory, self._values = chance, memory, captured

    def fresh(self, *, optional: float, plain: bool = False) -> Arguments | None:
        """New arguments. `optional` is the chance of each optional one. `plain` asks for ordinary values."""
        self._plain = plain
        made = self._first_usable(lambda: self._value(self.operation.schema, "", 0, optional))
        self._plain = False
        if made is None and self.trials:
            return self._first_usable(lambda: self._chance.choice(self.trials).arguments)
        return made

    def varied(self, base: Arguments) -> Arguments | None:
        """A call that worked, with one argument changed, added or left out."""
        properties = self._merged_schema(self.operation.schema)["properties"]

        def vary() -> Arguments:
            name = self._chance.choice(list(properties))
            if name in base and name not in self.required and self._chance.random() < 0.3:
                return {key: value for key, value in base.items() if key != name}
            return {**base, name: self._field(properties[name], name, 1, 0.5)}

        return self._first_usable(vary) if properties else base

    def probing(self, base: Arguments) -> Arguments | None:
        """A call with the next odd value that no call has had yet, for each text and number in turn."""
        properties = self._merged_schema(self.operation.schema)["properties"]
        while places := [place for place, left in self._unprobed.items() if left and place[0] in properties]:
            argument, name = place = places[0]
            left = self._unprobed[place] = self._unprobed.pop(place)
            self._probe = (name, left.pop(0))
            made = {**base, argument: self._field(properties[argument], argument, 1, 1)}
            self._probe, self._used = None, set()
            if self._is_safe(made) and self.is_valid(made):
                return made
        return None

    def each_choice(self, base: Arguments) -> Iterator[Arguments]:
        """A call that worked, with each enum member, each setting of a switch and the broadest searches."""
        self._used = set()
        for name, schema in self._merged_schema(self.operation.schema)["properties"].items():
            view = self._merged_schema(schema, self._chance)
            choices = [True, False] if view.get("type") == "boolean" else _typed(view, "enum", list)
            choices = choices or (["", "e", "E"] if vocabulary.is_search(name) else [])
            made = ({**base, name: choice} for choice in choices)
            yield from (call for call in made if self._is_safe(call) and self.is_valid(call))

    def in_another_case(self, base: Arguments) -> Arguments | None:
        """The same call, but for the letter case of the last word of one required text."""
        self._used = set()
        names = [
            name for name in self.required if isinstance(base.get(name), str) and not names_used(base[name])
        ]
        if not names:
            return None
        name = self._chance.choice(names)
        made = {**base, name: re.sub(r"\w{1,40}\Z", lambda word: word[0].swapcase(), base[name])}
        return made if self._is_safe(made) and self.is_valid(made) else None

    def next_page(self, base: Arguments) -> Arguments | None:
        """The same call, with the cursor that this operation gave last."""
        self._used = set()
        given = [
            group[-1] for group in self._memory.groups.values() if group[-1].origin == self.operation.name
        ]
        for name in self._merged_schema(self.operation.schema)["properties"]:
            for known in (value for value in given if {"cursor", "next"} & set(_stems(value.name))):
                made = {**base, name: known.written}
                if (
                    _stems(name)[-1:] == _stems(known.name)[-1:]
                    and self._is_safe(made)
                    and self.is_valid(made)
                ):
                    return made
        return None

    def with_trial(self, base: Arguments, trial: Trial) -> Arguments | None:
        """A call that worked, with the one argument that the trial is about."""
        self._used = set()
        name = re.split(r"[.\[]", trial.path)[0]
        if not name:
            return None
        made = {key: value for key, value in base.items() if key != name}
        made |= {name: trial.arguments[name]} if name in trial.arguments else {}
        return made if self._is_safe(made) and self.is_valid(made) == (trial.kind != "invalid") else None

    def learn(self, arguments: Mapping[str, Any], *, success: bool) -> None:
        self._tries.update(self._used)
        self._calls += 1
        if success:
            self._wins.update(self._used)
            self._successes += 1
            self._experience.note(arguments)
        self._used = set()
        self._takes_relative_paths |= self._calls >= _ABSOLUTE_TRIES and not self._successes

    def is_valid(self, arguments: Arguments) -> bool:
        try:
            return is_valid(self.operation.schema, fill(arguments, self._values))
        except Undecided:
            return True  # The server will say.

    def _first_usable(self, make: Callable[[], Any]) -> Arguments | None:
        for _ in range(_ATTEMPTS):
            self._used = set()
            made = make()
            if isinstance(made, dict) and self._is_safe(made) and self.is_valid(made):
                return made
        return None

    def _is_safe(self, arguments: Arguments) -> bool:
        return all(self._may_send(name_at(pointer), value) for pointer, value in values(arguments) if pointer)

    def _may_send(self, name: str, written: Any) -> bool:
        given = self._experience.given.get(name, ())
        if isinstance(written, dict) or written in given:
            return True
        if not self.operation.read_only and not self._experience.disposable and written in ("", " ", "*"):
            return False  # To a tool that writes, an empty name or filter can mean "all of them".
        value = fill(written, {**self._values, "scratch": "scratch"})
        if isinstance(value, int) and value != written and is_id_name(name):
            return True  # An id that the server gave is no count, however large.
        if isinstance(written, str) and self._is_path(name) and not written.startswith(SCRATCH):
            # A relative path may start from the server's working folder, which is the user's.
            shown = any(isinstance(value, str) and not value.startswith(SCRATCH) for value in given)
            if not (self.operation.read_only or shown or self._takes_relative_paths):
                return False
        if isinstance(written, str) and re.search(r"(?s)\{scratch\}[^/]|.\{scratch\}", written):
            return False
        return is_harmless_reuse(name, value)

    def _is_path(self, name: str) -> bool:
        return vocabulary.names_a_path(name, self.operation.about)

    def _merged_schema(self, schema: Any, chance: random.Random | None = None) -> dict[str, Any]:
        """The schema with its references and `allOf` merged in, and one alternative of each union."""
        merged: dict[str, Any] = {"properties": {}, "required": []}
        pending = [schema]
        for subschema in pending:
            if not isinstance(subschema, dict) or len(pending) > 30:
                continue
            merged |= {key: value for key, value in subschema.items() if key not in merged}
            merged["properties"] = {**_typed(subschema, "properties", dict), **merged["properties"]}
            merged["required"] += [
                name for name in _typed(subschema, "required", list) if isinstance(name, str)
            ]
            pending += _typed(subschema, "allOf", list)
            if target := self._references.follow(subschema, subschema.get("$ref")):
                pending.append(target[1])
            if chance and (options := _typed(subschema, "anyOf", list) or _typed(subschema, "oneOf", list)):
                weights = [0.15 if option == {"type": "null"} else 1 for option in options]
                pending += chance.choices(options, weights)
        return merged

    def _value(self, schema: Any, name: str, depth: int, optional: float) -> Any:
        chance = self._chance
        view = self._merged_schema(schema, chance)
        if "const" in view:
            return view["const"]
        if members := _typed(view, "enum", list):
            return chance.choice(members)
        kind = view.get("type") or ("object" if view["properties"] or not depth else None)
        kinds = kind if isinstance(kind, list) and kind else [kind or chance.choice(("string", "integer"))]
        view["type"] = kind = chance.choices(kinds, [0.15 if option == "null" else 1 for option in kinds])[0]
        if kind == "object":
            return self._object(view, depth, optional) if depth < _DEEPEST else {}
        if kind == "array":
            return self._list(view, name, depth, optional) if depth < _DEEPEST else []
        if kind in ("string", "integer", "number"):
            return self._scalar(view, name)
        return chance.random() < 0.5 if kind == "boolean" else None

    def _object(self, view: Mapping[str, Any], depth: int, optional: float) -> Arguments:
        properties, extra = view["properties"], view.get("additionalProperties", {})
        if depth and not properties and extra is not False:
            properties, optional = dict.fromkeys(("name", "size"), extra), 0.7
        chosen = [name for name in properties if name in view["required"] or self._chance.random() < optional]
        names = dict.fromkeys([*chosen, *view["required"]])
        return {name: self._field(properties.get(name, {}), name, depth + 1, optional) for name in names}

    def _field(self, schema: Any, name: str, depth: int, optional: float) -> Any:
        self._argument = name if depth == 1 else self._argument
        return self._value(schema, name, depth, optional)

    def _list(self, view: Mapping[str, Any], name: str, depth: int, optional: float) -> list[Any]:
        if places := _typed(view, "prefixItems", list) or _typed(view, "items", list):
            return [self._value(place, name, depth + 1, optional) for place in places]
        size = self._chance.choice((1, 1, 1, 2, 2, 2, 3, 3, 0, 12 if depth < 2 else 4))
        size = max(min(size, _typed(view, "maxItems", int) or size), min(_typed(view, "minItems", int), 50))
        items = [self._value(view.get("items", {}), name, depth + 1, optional) for _ in range(size)]
        return [*items, items[0]] if items and self._chance.random() < 0.1 else items

    def _scalar(self, view: Mapping[str, Any], name: str) -> Any:
        if (self._argument, name) not in self._unprobed:
            self._unprobed[self._argument, name] = self._odd_values(view, name)
        if self._probe and self._probe[0] == name:
            value, self._probe = self._probe[1], None
            return value
        remembered = [] if self._plain else list(self._remembered(view, name))
        # However much is known, new values keep their share.
        scale = min(_REMEMBERED_WEIGHT / (sum(weight for _, weight, _ in remembered) or 1), 1)
        sources = [*self._made_up(view, name), *((label, w * scale, make) for label, w, make in remembered)]
        weights = [weight * self._earned_weight(name, label) for label, weight, _ in sources]
        rules = {key: value for key, value in view.items() if key in _SCALAR_RULES}
        for label, _, make in self._chance.choices(sources, weights, k=2 * _ATTEMPTS):
            value = make()
            if self._may_send(name, value) and _fits(rules, fill(value, self._values)):
                self._used.add((name, label))
                return value
        return self._chance.choice(self._samples.get(name) or [None])

    def _earned_weight(self, name: str, label: str) -> float:
        """The weight that a source has earned. One that always fails keeps some: refusals count too."""
        return max(((self._wins[name, label] + 1) / (self._tries[name, label] + 2)) ** 1.5, 0.04)

    @cached_property
    def _samples(self) -> dict[str, list[Any]]:
        """Values from the solver, which alone can satisfy a pattern."""
        found = KnownValues()
        for trial in self.trials:
            if trial.kind != "invalid":
                found.note(trial.arguments)
        return found.worked

    def _made_up(self, view: Mapping[str, Any], name: str) -> Iterator[_Source]:
        chance, odd = self._chance, 0 if self._plain else 1
        # Once the server has given ids, one that is made up only shows the same refusal again.
        wanted = 0.3 if is_id_name(name) and self._successes else 1
        if view["type"] != "string":
            yield "plain", 3, partial(vocabulary.plain_number, view, chance)
        elif self._is_path(name):
            yield "new path", 3, partial(vocabulary.new_path, chance)
            yield "scratch", odd, lambda: SCRATCH
            yield "relative", 0.5, lambda: vocabulary.new_path(chance).removeprefix(f"{SCRATCH}/")
        else:
            yield "plain", 3 * wanted, partial(vocabulary.plain_text, name, chance, numbered=self._plain)
            usual = vocabulary.usual_texts(name, view, self.operation.about)
            if usual and not _RUNS_CODE.fullmatch(subject_of(name)):
                yield "usual", 2.5, partial(chance.choice, usual)
        yield "odd", 1.5 * odd * wanted, lambda: chance.choice(self._odd_values(view, name))
        if view.get("default") is not None:
            yield "default", 0.5 * odd, lambda: view["default"]

    def _odd_values(self, view: Mapping[str, Any], name: str) -> list[Any]:
        if view["type"] != "string":
            return vocabulary.odd_numbers(view)
        if self._is_path(name):
            return vocabulary.odd_paths(self._chance)
        usual = (
            []
            if _RUNS_CODE.fullmatch(subject_of(name))
            else vocabulary.usual_texts(name, view, self.operation.about)
        )
        odd = vocabulary.odd_texts(name, view, self._chance)
        return [*usual[:5], *(odd[1:4:2] if is_id_name(name) else odd)]

    def _remembered(self, view: Mapping[str, Any], name: str) -> Iterator[_Source]:
        chance, is_text = self._chance, view["type"] == "string"
        for label, known in (("given", self._experience.given), ("worked", self._experience.worked)):
            group = [Known(name, value, value) for value in known.get(name, ())]
            yield from self._from_group(label, group, 3 if label == "given" else 1, name, is_text=is_text)
        groups = {
            key: group
            for key, group in self._memory.groups.items()
            if _may_stand_for(group[-1], is_text=is_text)
        }
        similarities = {key: self._name_similarity(name, group[-1]) for key, group in groups.items()}
        unrelated = sum(not similarity for similarity in similarities.values())
        share = 0 if _RUNS_CODE.fullmatch(subject_of(name)) else 6 if vocabulary.is_search(name) else 1
        for key, group in groups.items():
            weight = similarities[key] or share / unrelated * (
                1 if group[-1].written == group[-1].value else 0.3
            )
            yield from self._from_group(" from ".join(key), group, weight, name, is_text=is_text)
        if is_text and self._is_path(name) and (paths := self._memory.groups.get(("path", ""))):
            yield "known relative", 1, lambda: str(recent(paths, chance).value).removeprefix(f"{SCRATCH}/")

    def _from_group(
        self, label: str, group: list[Known], weight: float, name: str, *, is_text: bool
    ) -> Iterator[_Source]:
        if not group or not weight:
            return
        chance = self._chance

        def same() -> Any:
            known = recent(group, chance)
            return known.written if isinstance(known.value, str) == is_text else _converted(known, is_text)

        def near() -> Any:
            known = recent(group, chance)
            if not is_text or not isinstance(known.written, str):
                return known.value + chance.choice((-1, 1)) if type(known.written) is int else known.written
            if known.written.startswith(SCRATCH):
                return vocabulary.near_path(known.written, chance)
            # A made-up value differs from run to run, so only what is put around it can be replayed.
            return (
                f"{known.written}x"
                if names_used(known.written)
                else vocabulary.near_text(known.written, chance)
            )

        yield label, weight, same
        yield (
            f"near {label}",
            weight * (1.2 if vocabulary.is_search(name) else 0.15 if is_id_name(name) else 0.35),
            near,
        )

    def _name_similarity(self, name: str, known: Known) -> float:
        """How likely a value of this name and origin is to suit the argument. 0 if nothing speaks for it."""
        ours, theirs = (_stems(text) for text in (name, known.name))
        made_up = known.written != known.value
        if ours == theirs:
            return 7 if made_up else 4
        if self._is_path(name):
            return 4 if str(known.value).startswith(SCRATCH) else 0
        if made_up and (is_id_name(name) or set(ours) & set(_stems(known.origin))):
            # `comment_id` is likelier to come from add_comment than from create_task.
            named = ours[0] in (*theirs, *_stems(known.origin)) or len(ours) == 1
            return (5 if is_id_name(known.name) else 3) * (1.5 if named else 0.4)
        if ours[-1] == theirs[-1] or ours[0] == theirs[-1]:
            return 3
        return 0.7 if theirs[-1] == "name" else 0


def _fits(rules: Mapping[str, Any], value: Any) -> bool:
    if len(rules) == 1:
        return type(value) in {"string": (str,), "integer": (int,), "number": (int, float)}[rules["type"]]
    try:
        return is_valid(dict(rules), value)
    except Undecided:
        return True


def _may_stand_for(known: Known, *, is_text: bool) -> bool:
    """Whether a known value suits the type. A number in prose is text, and so is an id in a URI."""
    if isinstance(known.value, str):
        return is_text or (known.value.isdecimal() and len(known.value) < 5)
    return not is_text or is_id_name(known.name)


def _converted(known: Known, to_text: bool) -> Any:
    """The value itself in the other type, since a placeholder keeps its type. This suits a counted id."""
    if to_text:
        return str(known.value)
    return int(known.value) if known.value.isdecimal() and len(known.value) < 20 else known.value


@lru_cache(maxsize=4096)
def _stems(name: str) -> tuple[str, ...]:
    return tuple(word.removesuffix("s") for word in words_of(name))


def _typed(schema: Mapping[str, Any], keyword: str, kind: type) -> Any:
    """The keyword's value, or an empty one where a faulty schema has another type."""
    value = schema.get(keyword)
    return value if type(value) is kind else kind()
