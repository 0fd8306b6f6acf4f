"""Arguments made from an input schema alone: harmless values, and trials that each test one of its rules."""

import copy
import json
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from typing import Any, Final, Literal

from mcp_lockstep.cases.volatile import may_name_an_id, words_of
from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.walk import values
from mcp_lockstep.json_schema.samples import SchemaSample, invalid_samples, valid_samples
from mcp_lockstep.json_schema.structure import map_subschemas
from mcp_lockstep.json_schema.validation import Undecided, violations

HOST: Final = "example.invalid"
MOST_ITEMS: Final = 200
MOST_CHARACTERS: Final = 20_000

# By the last word of an argument's name. RFC 2606 and RFC 5737 keep these from ever leading anywhere.
_ADDRESSES: Final = {
    r"url|uri|link|href|endpoint|webhook|website|origin|proxy": f"https://{HOST}/{{word}}",
    r"e?mail|recipient": f"{{word}}@{HOST}",
    r"ip|ipv4": "192.0.2.1",
    r"host|hostname|domain|server|addr|address|fqdn": f"{{word}}.{HOST}",
}
_RESERVED: Final = re.compile(
    r"(?i)(?:[\w-]+\.)*(?:invalid|test|example)\.?|(?:192\.0\.2|198\.51\.100|203\.0\.113)\.\d+|\[?2001:db8:.*"
)
_HOST_IN_TEXT: Final = re.compile(
    r"://(?:[^/@\s]*@)?(\[[^\]]*\]|[^/:?#\s]+)|@([\w-]+(?:\.[\w-]+)+)|\A(\d+\.\d+\.\d+\.\d+|localhost|::1?)\b"
)
# The largest number to send, by a word of the argument's name. The first that fits counts.
_LARGEST: Final = {
    r"ms|millis|milliseconds": 2000,
    r"duration|delay|sleep|wait|timeout|interval|seconds?|secs?": 2,
    r"year": 9999,
    r".*": 1000,
}
_RUNS_CODE: Final = re.compile(r"command|cmd|script|program|exec|shell|args?|argv")


def made_up(name: str, word: str) -> str:
    """Text for an argument of this name, whose schema says no more than that it is text."""
    return (_address(name) or "{word}").format(word=word)


def is_harmless(arguments: Any) -> bool:
    parts = [(name_at(pointer), value) for pointer, value in values(arguments)]
    # A process id is one of this machine's, and so is a port that has no host beside it.
    local = {"pid", "pids"} if HOST in str(arguments) else {"pid", "pids", "port", "ports"}
    return all(subject_of(name) not in local and _is_harmless(name, value) for name, value in parts)


@dataclass
class Limits:
    """Which values from answers, texts and other arguments, which may be anything, are safe to send."""

    is_contained: bool
    """Nothing that the server reaches is real, so a value can only do harm by taking long."""
    is_disposable: bool
    """The server's state is thrown away, so a write with an empty filter can do no harm."""
    _trusted: set[float] = field(default_factory=set)

    def trust(self, found: Iterable[Any]) -> None:
        """Let numbers from the server's own texts be sent in a sandbox, however large they are."""
        numbers = (value for value in found if type(value) in (int, float))
        self._trusted.update(number + step for number in numbers for step in (-1, 0, 1))

    def of_source(self, literals: Iterable[Any]) -> list[Any]:
        """The literals that may be sent. One of several words could be a statement, such as SQL."""
        return [value for value in literals if self.is_contained or len(str(value).split()) < 2]

    def allow(self, name: str, written: Any, value: Any, *, writes: bool, in_cwd: bool) -> bool:
        """`value` is `written` with its captures filled in. With `in_cwd`, it may be a relative path."""
        if isinstance(written, str) and re.search(r"(?s)\{scratch\}[^/]|.\{scratch\}", written):
            return False
        is_captured = value != written and not str(written).startswith("{scratch}")
        if is_captured and isinstance(value, int) and may_name_an_id(name):
            return True  # An id that the server gave is no count, however large.
        if self.is_contained:
            if type(value) in (int, float):
                return abs(value) <= _largest(name) or (value in self._trusted and not _is_a_wait(name))
            # A path that is spelt out would lead each of two servers somewhere else.
            return is_captured or not isinstance(value, str) or not re.match(r"[/\\~]\w|file:|\.\./", value)
        if writes and not self.is_disposable and written in ("", " ", "*"):
            return False  # To a tool that writes, an empty name or filter can mean "all of them".
        if writes and in_cwd and isinstance(written, str) and not written.startswith("{scratch}"):
            return False  # The server's working folder is the user's.
        return _is_harmless_reuse(name, value)


def runs_code(name: str) -> bool:
    """Whether an argument may be run, so that it gets no value but our own words and those of the cases."""
    return bool(_RUNS_CODE.fullmatch(subject_of(name))) or name == "code"


def _is_harmless_reuse(name: str, value: Any) -> bool:
    if isinstance(value, str):
        if re.search(r"(?:\A|[/\\])\.\.(?:\Z|[/\\])|\A\s*-|[`$;|&]|\A\s+[/\\~]", value):
            return False  # It could leave its folder, or be read as an option or by a shell.
        if _address(name) and ("." in value or ":" in value) and HOST not in value.lower():
            return False
    return is_harmless({name: value})


def is_address(name: str) -> bool:
    return _address(name) is not None


def name_at(pointer: Pointer) -> str:
    """The name of the argument or field that a value stands under, also within a list."""
    return next((part for part in reversed(pointer) if isinstance(part, str)), "")


def _is_harmless(name: str, value: Any) -> bool:
    if isinstance(value, list):
        return len(value) <= MOST_ITEMS
    if isinstance(value, int | float) and not isinstance(value, bool):
        # To a program that expects a host, a number is an address too.
        return not _is_host(name) and abs(value) <= _largest(name)
    if not isinstance(value, str):
        return True
    if len(value) > MOST_CHARACTERS or re.match(r"[/\\~]|[A-Za-z]:[/\\]|file:|\.\.", value):
        return False
    hosts = [match[match.lastindex or 0] for match in _HOST_IN_TEXT.finditer(value)]
    if not hosts and (_is_host(name) or (_address(name) and not value.strip("x"))):
        hosts = [value]  # An empty or bare name is this machine, or one on its network.
    return all(_RESERVED.fullmatch(host) for host in hosts)


@lru_cache(maxsize=4096)
def _largest(name: str) -> int:
    words = words_of(name)
    return next(most for kind, most in _LARGEST.items() if any(re.fullmatch(kind, word) for word in words))


def _is_a_wait(name: str) -> bool:
    return any(re.fullmatch(kind, word) for kind in list(_LARGEST)[:2] for word in words_of(name))


def _is_host(name: str) -> bool:
    return subject_of(name).removesuffix("s") in ("host", "hostname", "fqdn", "ip", "ipv4", "ipv6")


@lru_cache(maxsize=4096)
def _address(name: str) -> str | None:
    last = subject_of(name)
    return next(
        (form for kind, form in _ADDRESSES.items() if re.fullmatch(f"(?:{kind})(?:e?s)?", last)), None
    )


@lru_cache(maxsize=4096)
def subject_of(name: str) -> str:
    """The word that says what a name stands for: `url` in `baseUrl`, `host` in `host_name`."""
    *before, last = words_of(name)
    qualified = before[-1:] in (["host"], ["domain"], ["ip"], ["email"])
    return before[-1] if qualified and last in ("name", "names", "address", "addresses", "addr") else last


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
    odd_twin: dict[str, Any] | None = None
    """The same call with ASCII signs for the other characters. A parser refuses both alike."""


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
        odd = foreign.translate(str.maketrans(NON_ASCII, "~^@!="))
        arguments, odd_twin = (_replaced_at(base.arguments, pointer, own) for own in (foreign, odd))
        about = f"with non-ASCII text in {path}"
        yield Trial("non-ascii", arguments, about, path, twin=base.arguments, odd_twin=odd_twin)


def _replaced_at(arguments: Any, pointer: Pointer, value: Any) -> Any:
    if not pointer:
        return value
    changed = copy.copy(arguments)
    changed[pointer[0]] = _replaced_at(arguments[pointer[0]], pointer[1:], value)
    return changed
