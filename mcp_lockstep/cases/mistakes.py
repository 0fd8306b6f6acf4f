"""Mistakes in a case that its schema allows, and that would make it check less than it seems to.

schemas/answers.schema.json gives the shape of what is matched. Below a value whose shape is the server's own,
such as `structuredContent`, a key may be data. There matchers.py decides, once it has the answer.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

from mcp_lockstep.cases import portable_regex
from mcp_lockstep.cases.case import STEP_KINDS, TAGS
from mcp_lockstep.cases.matchers import JSON_TYPES, MATCHERS, NOTHING_TO_CONTAIN, show
from mcp_lockstep.cases.playback import PLACEHOLDER
from mcp_lockstep.config.servers import misspelt_placeholders
from mcp_lockstep.documents import Mistakes, Pointer
from mcp_lockstep.documents.validate import TYPE_WORDS, likely_meant, load_schema
from mcp_lockstep.documents.walk import values
from mcp_lockstep.eras import ERAS


def mistakes_in(expected: Any, shape_name: str, at: Pointer, *, silent: bool = False) -> Mistakes:
    """The mistakes in an expectation. Pass `silent` where a mismatch fails nothing, as in `when`."""
    return _check(expected, _Place(at, _resolved({"$ref": shape_name}), silent))


@dataclass(frozen=True)
class _Place:
    at: Pointer
    shape: Mapping[str, Any]
    silent: bool
    """A mismatch here is no failure, as under `not`. So an expectation that never matches goes unnoticed."""
    optional: bool = False
    """The value may be absent, so even an expectation that fits every value can fail."""
    exact: bool = False

    def below(self, key: str | int) -> "_Place":
        """The same value, one level deeper in the expectation."""
        return replace(self, at=[*self.at, key])

    def of(self, shape: Mapping[str, Any], *, optional: bool = False) -> "_Place":
        return replace(self, shape=_resolved(shape), optional=optional)


def _resolved(shape: Mapping[str, Any]) -> Mapping[str, Any]:
    named: Mapping[str, Mapping[str, Any]] = load_schema("answers")["$defs"]
    return named[shape["$ref"].rpartition("/")[2]] if "$ref" in shape else shape


def _check(expected: Any, place: _Place) -> Mistakes:
    kind = place.shape.get("type")
    if kind is None or (isinstance(expected, str) and PLACEHOLDER.fullmatch(expected)):
        return
    if isinstance(expected, dict) and expected and (kind == "object" or not place.exact):
        for key, wanted in expected.items():
            yield from _member(key, wanted, place)
    elif type(expected) not in JSON_TYPES[kind.replace("integer", "number")]:
        if place.silent:
            yield place.at, f"{show(expected)} can never match: the value here is {TYPE_WORDS[kind]}"
    elif isinstance(expected, list):
        for index, item in enumerate(expected):
            yield from _check(item, place.below(index).of(place.shape.get("items", {})))
    elif place.silent and "pattern" in place.shape and not _fits(expected, place.shape):
        yield place.at, f"{show(expected)} can never match: {place.shape['description']}"
    if place.silent and place.exact and isinstance(expected, dict):
        yield from _missing_keys(expected, place)


def _missing_keys(expected: Mapping[str, Any], place: _Place) -> Mistakes:
    for name in place.shape.get("required", ()):
        if name not in expected:
            yield place.at, f"can never match exactly without {name!r}"


def _member(key: str, wanted: Any, place: _Place) -> Mistakes:
    fields = place.shape.get("properties", {})
    if key in fields:
        optional = key not in place.shape.get("required", ())
        yield from _check(wanted, place.below(key).of(fields[key], optional=optional))
    elif key in MATCHERS and not place.exact:
        yield from _matcher(key, wanted, place)
    else:
        yield from _unknown_key(key, [*place.at, key], place, [*fields, *MATCHERS])


def _unknown_key(key: str, at: Pointer, place: _Place, known: list[str]) -> Mistakes:
    """A server may add fields of its own to an open object, so only a likely typo is refused there."""
    is_object = place.shape["type"] == "object"
    closed = not is_object or place.shape.get("additionalProperties") is False
    # `note` and `ids` are more likely a server's fields than slips for `not` and `is`.
    names = [name for name in known if closed or name not in ("is", "not")]
    if (meant := likely_meant(key, names) or likely_meant(key, known, cautious=True)) and (
        place.silent or closed
    ):
        yield at, f"unknown key; did you mean {meant!r}?"
    elif place.silent and closed:
        yield at, f"unknown key; expected one of: {', '.join(sorted(known))}"
    elif place.silent and (rule := place.shape.get("propertyNames")) and not _fits(key, rule):
        yield at, f"{show(key)} can never match: {rule['description']}"


def _matcher(name: str, wanted: Any, place: _Place) -> Mistakes:
    kind, inner = place.shape["type"], place.below(name)
    if name in ("not", "subset") and wanted == {} and kind == "object" and not place.optional:
        yield inner.at, f"`{name}` has nothing to match"
    elif name == "not":
        if not (wanted is None and place.optional):
            yield from _check(wanted, replace(inner, silent=True))
    elif name in ("exact", "subset"):
        yield from _check(wanted, replace(inner, exact=name == "exact"))
    elif name == "length" and kind in ("string", "array"):
        yield from _check(wanted, inner.of({"type": "integer"}))
    elif name == "regex" and kind == "string" and isinstance(wanted, str):
        yield from _regex(PLACEHOLDER.sub("x", wanted), inner)
    elif name == "json" and kind == "object" and place.silent:
        yield inner.at, "can never match: `json` needs text, and the value here is a mapping"
    elif name == "is" and not place.optional:
        yield inner.at, f"`is` decides nothing: the value here is always {TYPE_WORDS[kind]}"
    elif name == "contains":
        yield from _contains(wanted, inner)


def _regex(pattern: str, place: _Place) -> Mistakes:
    try:
        portable_regex.compile_pattern(pattern)
        if not place.optional and portable_regex.matches_everything(pattern):
            yield (
                place.at,
                f'{show(pattern)} matches every text; for any text but the empty one, write `not: ""`',
            )
    except portable_regex.PatternError as error:
        yield place.at, str(error)


def _contains(wanted: Any, place: _Place) -> Mistakes:
    kind = place.shape["type"]
    parts = (
        [(place.below(n), part) for n, part in enumerate(wanted)]
        if isinstance(wanted, list)
        else [(place, wanted)]
    )
    if not parts:
        yield place.at, NOTHING_TO_CONTAIN
    for inner, part in parts:
        if kind == "array":
            yield from _check(part, inner.of(place.shape.get("items", {})))
        elif part == "":
            yield inner.at, NOTHING_TO_CONTAIN
        elif kind == "object" and isinstance(part, str) and not PLACEHOLDER.search(part):
            fields = list(place.shape.get("properties", ()))
            yield from () if part in fields else _unknown_key(part, inner.at, place, fields)


def _fits(text: str, shape: Mapping[str, Any]) -> bool:
    return bool(PLACEHOLDER.search(text) or re.search(shape["pattern"], text))


# The keys of a step, and then of a scenario, in which placeholders are filled in.
_FILLED: Final = (
    *("resource", "arguments", "expect", "overrides", "observe", "upstream", "subscribe", "asks"),
    *("task", "system", "replies", "approve", "deny"),
)

Written = tuple[Pointer, Mapping[str, Any]]
"""A step as its file has it, with its place."""


def case_mistakes(entry: Mapping[str, Any], at: Pointer) -> Mistakes:
    for index, tag in enumerate(entry.get("tags", ())):
        if meant := likely_meant(tag, TAGS):
            yield [*at, "tags", index], f"no session knows the tag {tag!r}; did you mean {meant!r}?"
    yield from misspelt_placeholders(entry.get("env", {}), [*at, "env"], ["scratch"])
    own = written_steps(entry, at, "steps") if "steps" in entry else [(at, entry)]
    steps = [*written_steps(entry, at, "setup"), *own]
    for step in steps:
        yield from step_mistakes(step, entry)
    yield from placeholder_mistakes(steps)


def written_steps(owner: Mapping[str, Any], at: Pointer, key: str) -> list[Written]:
    steps: list[Written] = []
    for index, step in enumerate(owner.get(key, ())):
        place = [*at, key, index]
        steps += written_steps(step, place, "together") if "together" in step else [(place, step)]
    return steps


def step_mistakes(written: Written, case: Mapping[str, Any]) -> Mistakes:
    at, step = written
    kind = next(kind for kind in STEP_KINDS if kind in step)
    overrides = [([*at, "overrides", n], override) for n, override in enumerate(step.get("overrides", ()))]
    for place, owner in [written, *overrides]:
        yield from expect_mistakes(owner, place, kind)
    yield from mistakes_in(step.get("observe", {}), "observed", [*at, "observe"])
    yield from script_mistakes(step, at)
    for index, ask in enumerate(step.get("asks", ())):
        for asked in ask.keys() - {"answer"}:
            yield from mistakes_in(ask[asked], asked, [*at, "asks", index, asked])
    # None stands for every server that the case does not name.
    named = [name for _, override in overrides for name in override.get("servers", ())]
    runs = {(name, era) for name in case.get("servers", [None, *named]) for era in case.get("eras", ERAS)}
    left = set(runs)
    for place, override in overrides:
        fitting = {
            (s, e) for s, e in runs if s in override.get("servers", [s]) and e in override.get("eras", [e])
        }
        if not fitting:
            yield place, "is never used: the case does not run on these servers or in these eras"
        elif not fitting & left:
            yield place, "is never used: an earlier override fits wherever this one does"
        left -= fitting
    if not left and step.get("expect"):
        yield [*at, "expect"], "is never used: an override replaces it on every server and in every era"


def expect_mistakes(owner: Mapping[str, Any], at: Pointer, kind: str) -> Mistakes:
    expect = owner.get("expect", {})
    return mistakes_in(expect, "refusal" if "error" in expect else kind, [*at, "expect"])


def script_mistakes(owner: Mapping[str, Any], at: Pointer) -> Mistakes:
    script = owner.get("upstream", [])
    for index, reply in enumerate(script if isinstance(script, list) else [script]):
        place = [*at, "upstream", index] if isinstance(script, list) else [*at, "upstream"]
        yield from mistakes_in(reply.get("when", {}), "request", [*place, "when"], silent=True)


@dataclass(frozen=True)
class _PlaceholderUse:
    at: Pointer
    name: str
    step: int
    whole: bool = False
    """The placeholder is the whole string."""
    unquoted: bool = False
    """YAML read `{name}` as a mapping with one empty key."""


def placeholder_mistakes(steps: Sequence[Written]) -> Mistakes:
    """Misused captures. Braces around any other name are literal text, and so no mistake."""
    captured_in = _first_captures(steps)
    uses = [use for index, step in enumerate(steps) for use in _uses(step, index)]
    uses = [use for use in uses if use.name != "upstream" or use.name in captured_in]

    def is_ready(name: str, use: _PlaceholderUse) -> bool:
        source = captured_in.get(name, len(steps))
        if not 0 <= source < use.step:
            return source < 0
        # Steps that go together are all sent before any of them captures.
        at = steps[source][0]
        together = "together" in at and at[:-1] == steps[use.step][0][:-1]
        return not together or use.at[len(at)] in ("expect", "overrides")

    unused = captured_in.keys() - {use.name for use in uses if is_ready(use.name, use) and not use.unquoted}
    for use in uses:
        if use.unquoted:
            if use.name in unused and is_ready(use.name, use):
                yield use.at, f'YAML reads {{{use.name}}} as a mapping; write "{{{use.name}}}"'
        elif use.name not in captured_in:
            spare = (
                [name for name in captured_in if name in unused - {"scratch"} and is_ready(name, use)]
                if use.whole
                else []
            )
            if meant := likely_meant(use.name, [*captured_in, "upstream"]) or next(iter(spare), None):
                yield use.at, f"nothing captures {{{use.name}}}; did you mean {{{meant}}}?"
        elif not is_ready(use.name, use) and (use.whole or use.name in unused):
            yield use.at, f"{{{use.name}}} is not captured yet; only later steps can use a capture"


def _first_captures(steps: Sequence[Written]) -> dict[str, int]:
    """For each name, the index of the step that first captures it. `scratch` is known before any."""
    captured_in = {"scratch": -1}
    for index, (_, step) in enumerate(steps):
        for name in step.get("capture", ()):
            captured_in.setdefault(name, index)
    return captured_in


def _uses(written: Written, index: int) -> Iterator[_PlaceholderUse]:
    at, step = written
    for key in _FILLED:
        for pointer, value in values(step.get(key)):
            place = [*at, key, *pointer]
            if isinstance(value, dict) and pointer and list(value.values()) == [None]:
                yield _PlaceholderUse(place, next(iter(value)), index, unquoted=True)
            for text in value if isinstance(value, dict) else [value] if isinstance(value, str) else ():
                for name in PLACEHOLDER.findall(text):
                    yield _PlaceholderUse(place, name, index, whole=text == f"{{{name}}}")
