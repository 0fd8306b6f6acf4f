"""The calls to make to a tool, derived from its input schema."""

import copy
import json
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final, Literal

from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.walk import values
from mcp_lockstep.json_schema.samples import SchemaSample, invalid_samples, valid_samples
from mcp_lockstep.json_schema.structure import map_subschemas
from mcp_lockstep.json_schema.validation import Undecided, violations
from mcp_lockstep.search.harmless import HOST, MOST_ITEMS, is_harmless, made_up, name_at

MOST_TRIALS: Final = 60
# Two, three and four bytes in UTF-8. The last byte of ō is one that Windows-1252 does not have.
NON_ASCII: Final = "éōя語🙂"

_BOUNDS: Final = re.compile(r"(?:min|max)(?:imum|Length|Items)|enum")
# What a sample holds where any text would do.
_FILLER: Final = re.compile(r"x+")

TrialKind = Literal["minimal", "allowed", "boundary", "empty", "non-ascii", "invalid"]


@dataclass(frozen=True)
class Trial:
    kind: TrialKind
    arguments: dict[str, Any]
    about: str
    """What sets the trial apart, in words that complete "a call …"."""
    path: str = ""
    keyword: str = ""
    twin: dict[str, Any] | None = None
    """For text that is not ASCII, the same call with text that is."""


def trials_for(schema: Any, seed: str, *, read_only: bool) -> list[Trial]:
    """The trials for a schema, the minimal call first. Empty if no harmless call fits the schema."""
    schema, chance = _without_examples(schema), random.Random(seed)
    samples = [
        sample for sample in valid_samples(schema) if sample.keyword != "non-ascii" and _is_short(sample)
    ]
    if not samples or samples[0].keyword != "minimal" or not isinstance(samples[0].value, dict):
        return []
    word = "lockstep" + "".join(chance.choices("bcdfghjkmnpqrstvwz", k=4))
    maker = _Maker(schema, word, _filled_lists(samples))
    valid = [maker.trial(sample, valid=True) for sample in samples]
    if not maker.is_usable(valid[0]):
        return []
    # A handler that takes a list as a set drops the repeats, which is as good as refusing them.
    breaches = (
        sample for sample in invalid_samples(schema) if sample.keyword != "uniqueItems" and _is_short(sample)
    )
    invalid = [maker.trial(sample, valid=False) for sample in breaches]
    invalid.sort(key=lambda trial: (trial.keyword != "required", trial.keyword == "additionalProperties"))
    # To a tool that writes, an empty name or filter can mean "all of them".
    edges = [trial for trial in maker.edges(valid) if read_only or trial.kind != "empty"]
    unique: dict[str, Trial] = {}
    for trial in filter(maker.is_usable, [*valid, *edges, *invalid]):
        unique.setdefault(json.dumps(trial.arguments, sort_keys=True), trial)
    kept = sorted(unique, key=lambda key: (_rank(unique[key]), chance.random()))[:MOST_TRIALS]
    return [trial for key, trial in unique.items() if key in kept]


def _is_short(sample: SchemaSample) -> bool:
    return all(len(part) <= MOST_ITEMS for _, part in values(sample.value) if isinstance(part, list))


def _rank(trial: Trial) -> int:
    essential = trial.kind == "non-ascii" or (trial.keyword == "required" and "." not in trial.path)
    return 0 if trial.kind == "minimal" else 1 if essential else 2


def _without_examples(schema: Any) -> Any:
    """The schema without its `examples`, which may name things that exist."""
    if not isinstance(schema, dict):
        return schema
    return {
        key: value for key, value in map_subschemas(schema, _without_examples).items() if key != "examples"
    }


def _filled_lists(samples: Sequence[SchemaSample]) -> dict[str, Any]:
    """An item for each required list, since an empty one gives a handler nothing to do."""
    empty = [name for name, value in samples[0].value.items() if value == []]
    return {
        name: sample.value[name] for sample in reversed(samples) for name in empty if sample.value.get(name)
    }


@dataclass(frozen=True)
class _Maker:
    schema: Any
    word: str
    lists: dict[str, Any]

    def is_usable(self, trial: Trial) -> bool:
        """Whether a trial is safe to send, and is valid or invalid as it claims."""
        faults = self.faults(trial.arguments)
        confirmed = faults is not None and bool(faults) == (trial.kind == "invalid")
        return confirmed and isinstance(trial.arguments, dict) and is_harmless(trial.arguments)

    def trial(self, sample: SchemaSample, *, valid: bool) -> Trial:
        if sample.keyword == "minimal":
            return Trial("minimal", self.worded(sample), "with only the required arguments")
        kind: TrialKind = (
            "invalid" if not valid else "boundary" if _BOUNDS.fullmatch(sample.keyword) else "allowed"
        )
        about = f"where {sample.note}" if sample.path else f"that {sample.note}"
        return Trial(kind, self.worded(sample), about, sample.path, sample.keyword)

    def worded(self, sample: SchemaSample) -> Any:
        """The sample with our own words and addresses, wherever the validator's verdict stays the same."""
        arguments, faults = sample.value, self.faults(sample.value)

        def put(pointer: Pointer, choices: Iterable[Any]) -> Any:
            changed = (_replaced_at(arguments, pointer, choice) for choice in choices)
            return next((candidate for candidate in changed if self.faults(candidate) == faults), arguments)

        for name, items in self.lists.items():
            if name != sample.path and isinstance(arguments, dict) and arguments.get(name) == []:
                arguments = put([name], [items])
        for pointer, value in values(arguments):
            tested = sample.keyword if spell(pointer) == sample.path else ""
            arguments = put(pointer, self.in_place_of(value, name_at(pointer), tested))
        return arguments

    def in_place_of(self, value: Any, name: str, tested: str) -> list[Any]:
        """Better values, the best first. `tested` is the keyword that this very value is there to try."""
        if tested == "type" and type(value) is int:
            return [{self.word: value}]  # SDKs make a date or a text of a number, and no harm is done.
        if not isinstance(value, str) or tested.endswith("Length"):
            return []
        if _FILLER.fullmatch(value):
            return [made_up(name, self.word)]
        if "example.com" in value:  # Reserved too, but it does answer.
            return [value.replace("example.com", HOST)]
        if is_harmless({name: value}):
            return []
        scheme = value.partition("://")[0] if "://" in value else None
        forms = [f"{candidate}://{HOST}/{self.word}" for candidate in ("https", scheme) if scheme]
        return [*forms, made_up(name, self.word)]

    def edges(self, bases: Sequence[Trial]) -> Iterator[Trial]:
        """Trials with non-ASCII text and with empty values, which schemas allow by saying nothing."""
        seen = set()
        for base in filter(self.is_usable, bases):
            for pointer, value in values(base.arguments):
                path = re.sub(r"\[\d+\]", "[0]", spell(pointer))
                if path in seen or type(value) not in (str, list, int, float):
                    continue
                seen.add(path)
                nothing = type(value)()
                about = f"where {path} is {json.dumps(nothing)}"
                yield Trial("empty", _replaced_at(base.arguments, pointer, nothing), about, path)
                if isinstance(value, str) and (self.word in value or _FILLER.fullmatch(value)):
                    yield from islice(filter(self.is_usable, _non_ascii(base, pointer, value)), 1)

    def faults(self, arguments: Any) -> set[tuple[str, str]] | None:
        try:
            return {(violation.path, violation.keyword) for violation in violations(self.schema, arguments)}
        except Undecided:
            return None


def _non_ascii(base: Trial, pointer: Pointer, text: str) -> Iterator[Trial]:
    path = spell(pointer)
    # The second is no longer than the text, for a schema that limits the length.
    for foreign in (text + NON_ASCII, text[: -len(NON_ASCII)] + NON_ASCII[: len(text)]):
        arguments = _replaced_at(base.arguments, pointer, foreign)
        yield Trial("non-ascii", arguments, f"with non-ASCII text in {path}", path, twin=base.arguments)


def _replaced_at(arguments: Any, pointer: Pointer, value: Any) -> Any:
    if not pointer:
        return value
    changed = copy.copy(arguments)
    changed[pointer[0]] = _replaced_at(arguments[pointer[0]], pointer[1:], value)
    return changed
