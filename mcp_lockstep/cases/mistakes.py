"""Mistakes in a case that its schema allows, and that would make it check less than it seems to."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep.cases.case import KINDS, TAGS
from mcp_lockstep.cases.expectations import mistakes_in
from mcp_lockstep.cases.placeholders import PLACEHOLDER
from mcp_lockstep.config.servers import misspelt_placeholders
from mcp_lockstep.documents import Mistakes, Pointer
from mcp_lockstep.documents.spelling import likely_meant
from mcp_lockstep.documents.walk import values
from mcp_lockstep.eras import ERAS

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
    kind = next(kind for kind in KINDS if kind in step)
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
    in_reply: bool = False
    """The placeholder is in a scripted reply, where `{upstream}` is filled in too."""


def placeholder_mistakes(steps: Sequence[Written]) -> Mistakes:
    """Misused captures. Braces around any other name are literal text, and so no mistake."""
    captured_in = {"scratch": -1}
    for index, (_, step) in enumerate(steps):
        for name in step.get("capture", ()):
            captured_in.setdefault(name, index)
    uses = [use for index, step in enumerate(steps) for use in _uses(step, index)]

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
            if use.in_reply and use.name == "upstream":
                continue
            spare = (
                [name for name in captured_in if name in unused - {"scratch"} and is_ready(name, use)]
                if use.whole
                else []
            )
            known = [*captured_in, "upstream"] if use.in_reply else list(captured_in)
            if meant := likely_meant(use.name, known) or next(iter(spare), None):
                yield use.at, f"nothing captures {{{use.name}}}; did you mean {{{meant}}}?"
        elif not is_ready(use.name, use) and (use.whole or use.name in unused):
            yield use.at, f"{{{use.name}}} is not captured yet; only later steps can use a capture"


def _uses(written: Written, index: int) -> Iterator[_PlaceholderUse]:
    at, step = written
    for key in _FILLED:
        for pointer, value in values(step.get(key)):
            place = [*at, key, *pointer]
            if isinstance(value, dict) and pointer and list(value.values()) == [None]:
                yield _PlaceholderUse(place, next(iter(value)), index, unquoted=True)
            for text in value if isinstance(value, dict) else [value] if isinstance(value, str) else ():
                for name in PLACEHOLDER.findall(text):
                    yield _PlaceholderUse(
                        place, name, index, whole=text == f"{{{name}}}", in_reply=key == "upstream"
                    )
