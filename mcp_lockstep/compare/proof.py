"""Turning a difference into cases that hold no secret, pass on the old server and fail on the new."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Final

from mcp_lockstep import documents, secrets
from mcp_lockstep.cases.case import Case
from mcp_lockstep.cases.case_files import cases_from_document
from mcp_lockstep.cases.matchers import differences
from mcp_lockstep.cases.outcomes import Result, judge, text_of
from mcp_lockstep.cases.playback import fill
from mcp_lockstep.cases.portable_regex import escape
from mcp_lockstep.compare.causes import first_departing_lines
from mcp_lockstep.compare.changes import Runs, StepDiff
from mcp_lockstep.compare.requests import side_by_side
from mcp_lockstep.compare.side import Observation, Transcript
from mcp_lockstep.compare.traits import Trait
from mcp_lockstep.compare.values import (
    JSON,
    JsonText,
    MadeUpNumber,
    Normaliser,
    Place,
    as_regex,
    is_literal,
    order_varies,
    pattern_of,
    type_of,
)
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.documents.yaml12 import list_item
from mcp_lockstep.errors import InputError
from mcp_lockstep.search.evidence import case_text, outcome_demand
from mcp_lockstep.secrets import STAND_IN, JudgedSecrets

_EXPECTED: Final = ("expect", "observe", "when", "elicitation", "sampling")
_SENT: Final = ("arguments", "resource", "answer", "body", "headers")
_ANY: Final = r"[\s\S]+"


def secret_free(case: Mapping[str, Any]) -> dict[str, Any]:
    """The case with `${NAME}` for a variable's value, and a wildcard or stand-in for other secrets.

    What the case itself sends or starts with is made up, or is in the repo already, whatever it is called.
    """
    parts = list(_parts(case["steps"]))
    expected = [part for key, part in parts if key in _EXPECTED]
    own = [case.get("files"), case.get("env"), *(part for key, part in parts if key in _SENT)]
    own_text = "\0".join(text for _, text in strings(own))
    judged = JudgedSecrets(expected, but=lambda secret: secret in own_text or not _is_written_out(secret))
    rewriter = _Rewriter(judged)
    steps = rewriter.steps(case["steps"])
    variables = {"variables": sorted(rewriter.variables)} if rewriter.variables else {}
    return {**{key: value for key, value in case.items() if key != "steps"}, **variables, "steps": steps}


def _is_written_out(text: str) -> bool:
    """Whether a text in a matcher is a value, rather than a type, or holds a capture or a wildcard."""
    return not re.fullmatch(r"number|object|array|boolean", text) and not re.search(
        r"\{\w+\}|\\[SsWwd]|\.[*+]", text
    )


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """What the steps send and expect, each under its key."""
    for key, child in value.items() if isinstance(value, Mapping) else enumerate(value):
        if key in (*_EXPECTED, *_SENT):
            yield str(key), child
        elif isinstance(child, Mapping | list):
            yield from _parts(child)


class _Rewriter:
    def __init__(self, judged: JudgedSecrets) -> None:
        self._judged = judged
        self.variables: set[str] = set()

    def steps(self, value: Any, key: str = "") -> Any:
        if key in _EXPECTED:
            return self._matcher(value)
        if key in _SENT:
            return self._sent(value)
        if isinstance(value, Mapping):
            return {name: self.steps(child, name) for name, child in value.items()}
        return [self.steps(child) for child in value] if isinstance(value, list) else value

    def _sent(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {self._sent(key): self._sent(child) for key, child in value.items()}
        if isinstance(value, list):
            return list(map(self._sent, value))
        if isinstance(value, str):
            return "".join(
                plain + (STAND_IN if secret is None else secret) for plain, secret in self._split(value)
            )
        return value

    def _matcher(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._matcher, value))
        if isinstance(value, str):
            return self._sent(value) if self._can_be_named(value) else {"regex": f"^{self._regex(value)}$"}
        if not isinstance(value, Mapping):
            return {"is": "number"} if str(value) in self._judged.values else value
        matchers = {}
        for key, child in value.items():
            if key == "regex" and isinstance(child, str):
                matchers[key] = self._regex(child, is_regex=True)
            elif key == "contains" and isinstance(child, str) and not self._can_be_named(child):
                matchers["regex"] = self._regex(child)
            elif self._can_be_named(key):
                matchers[self._sent(key)] = self._matcher(child)
        return matchers

    def _can_be_named(self, text: str) -> bool:
        return all(secret is not None for _, secret in self._split(text))

    def _regex(self, text: str, *, is_regex: bool = False) -> str:
        return "".join(
            (plain if is_regex else re.sub(r"\\\{(\w+)\\\}", r"{\1}", escape(plain)))
            + (_ANY if secret is None else secret)
            for plain, secret in self._split(text, is_regex=is_regex)
        )

    def _split(self, text: str, *, is_regex: bool = False) -> Iterator[tuple[str, str | None]]:
        """Each plain piece, with what follows it: `${NAME}`, None for a secret without a name, or nothing."""
        done = 0
        for start, end in secrets.secret_spans(text, self._judged):
            secret = re.sub(r"\\(\W)", r"\1", text[start:end]) if is_regex else text[start:end]
            if name := secrets.variable_holding(secret):
                self.variables.add(name)
            elif secret in self._judged.values:
                secrets.hide(secret)  # The finding that this case proves would show it too.
            yield text[done:start], name and f"${{{name}}}"
            done = end
        yield text[done:], ""


_SHORT: Final = 160
_VALUE_STARTS: Final = {"number": r"-?\d", "string": '"', "boolean": "[tf]", "array": r"\[", "object": r"\{"}

Demand = dict[str, Any]
"""Keys of a step: `expect`, `observe`, `asks`."""


def demands(
    change: StepDiff, olds: Sequence[Observation], normalisers: Sequence[Normaliser]
) -> Iterator[Demand]:
    """Candidates for the step that shows the change, the most telling first."""
    seen, usual = olds[0], outcome_demand(olds[0].outcome)
    if change.area == "outcome":
        yield usual or {"expect": {"isError": False}}
    elif change.trait and change.kind == "value":
        yield from _of_a_trait(change, change.trait)
        return
    elif change.area == "answer":
        yield from (
            {"expect": _shortened(matcher)} for matcher in _placed(change, change.place, change.whole)
        )
    elif change.area == "asks":
        yield from (usual | {"asks": asks} for asks in _asks(change, seen))
    else:
        for matcher in _effects(change, seen):
            yield usual | {"observe": {change.area: matcher}}
    # The whole text, where no field can be pointed at.
    pairs = list(zip(normalisers, olds, strict=True))
    if change.area in ("outcome", "answer") and isinstance(seen.outcome, Result):
        texts = [
            normaliser.text(text_of(own.outcome.value))
            for normaliser, own in pairs
            if isinstance(own.outcome, Result)
        ]
        for matcher in _in_raw_text(change, texts):
            yield {"expect": {**usual.get("expect", {}), "text": matcher}}
    elif change.area == "files" and change.place[1:]:
        name = str(change.place[0])
        texts = [
            normaliser.text(file.text or "")
            for normaliser, own in pairs
            for n, file in own.after.items()
            if normaliser.text(n) == name
        ]
        for matcher in _in_raw_text(change, texts):
            yield usual | {"observe": {"files": {name: matcher}}}


def _of_a_trait(change: StepDiff, trait: Trait) -> Iterator[Demand]:
    """The old format, or the lack of the value that the new server keeps to. No matcher states a range."""
    regex = trait.pattern or (escape(trait.name) if trait.kind == "value" else None)
    if regex is None or change.area != "answer":
        return
    key, word = change.place[-1], rf"{regex}(?:[^\w.:+-]|[.:](?:\s|$)|$)"
    in_json = isinstance(key, str) and JSON in change.place[:-1]
    named = [rf'{escape(str(key))}"\s*:\s*"?{word}'] if in_json else []
    for pattern in (*named, rf"(?:^|[^\w.:+-]){word}"):
        matcher = {"regex": pattern} if trait.pattern else {"not": {"regex": pattern}}
        yield {"expect": {"text": matcher}}
        yield from ({"expect": placed} for placed in _wrapped(matcher, change.place, None))


def any_asks(seen: Observation) -> list[dict[str, Any]]:
    """The same answers to as many questions of the same kinds, whatever their words."""
    return [{question.kind: {}, "answer": question.answer} for question in seen.asked]


def _asks(change: StepDiff, seen: Observation) -> Iterator[list[dict[str, Any]]]:
    asks = any_asks(seen)
    yield asks
    if change.place[1:]:
        at = int(change.place[0])
        for matcher in _placed(change, change.place[1:], change.whole[at]):
            yield [*asks[:at], {**asks[at], seen.asked[at].kind: matcher}, *asks[at + 1 :]]


def matcher_of(olds: Sequence[Any]) -> Any:
    """A matcher for as much as the old runs agree on."""
    first = olds[0]
    if len(set(map(type, olds))) > 1 and not all(type(old) in (int, float) for old in olds):
        return {"not": {"exact": {"never": True}}}
    if isinstance(first, JsonText):
        return {JSON: matcher_of([old.value for old in olds])} if not first.lines else {"is": "string"}
    if isinstance(first, dict):
        keys = (key for key in first if is_literal(key) and all(key in old for old in olds))
        return {key: matcher_of([old[key] for old in olds]) for key in keys}
    if isinstance(first, list):
        if len(set(map(len, olds))) > 1:
            return {"is": "array"}
        return (
            {"length": len(first)} if order_varies(olds) else list(map(matcher_of, zip(*olds, strict=True)))
        )
    if isinstance(first, str):
        pattern = pattern_of(olds)
        text = "\n".join(pattern.lines)
        if pattern.partial or pattern.unordered:
            return {"is": "string"}
        return text if is_literal(text) else {"regex": f"^{as_regex(text)}$"}
    if any(old != first for old in olds):
        return {"is": type_of(first)}
    return first.placeholder or {"is": "number"} if isinstance(first, MadeUpNumber) else first


def _effects(change: StepDiff, seen: Observation) -> Iterator[Any]:
    """Matchers for files, modes or requests. `observe.requests` also holds those of earlier steps."""
    if change.area != "requests":
        yield from _placed(change, change.place, change.whole)
    elif not change.place:
        yield {"length": seen.earlier_requests + len(seen.requests)}
        yield [*[{}] * seen.earlier_requests, *matcher_of(change.olds)]
    else:
        place = (seen.earlier_requests + int(change.place[0]), *change.place[1:])
        yield from _placed(change, place, [*[{}] * seen.earlier_requests, *change.whole])
        # The old server may spell a path otherwise than its meaning does.
        yield {"contains": [{"path": request["path"]} for request in seen.requests]}


def _placed(change: StepDiff, place: Place, whole: Any) -> Iterator[Any]:
    if change.kind in ("gone", "added"):
        present = {"contains": place[-1]}
        yield from _wrapped(present if change.kind == "gone" else {"not": present}, place[:-1], whole)
    if change.kind != "added":
        for matcher in _at_the_place(change):
            yield from _wrapped(matcher, place, whole)


def _at_the_place(change: StepDiff) -> Iterator[Any]:
    olds, new = change.olds, change.new
    if change.kind == "size" and isinstance(olds[0], list):
        yield {"length": len(olds[0])}
    if change.kind == "order" and isinstance(olds[0], list) and isinstance(olds[0][0], dict):
        whole = matcher_of(olds)
        for key in whole[0] if isinstance(whole, list) else ():
            yield [{key: item[key]} if isinstance(item, dict) and key in item else item for item in whole]
    if isinstance(olds[0], str) and isinstance(new, str) and (len(olds[0]) > _SHORT or len(set(olds)) > 1):
        yield from _in_lines(olds, new)
    yield matcher_of(olds)


def _in_lines(olds: Sequence[str], new: str) -> Iterator[Any]:
    old_line, new_line = first_departing_lines(olds, new)
    absent = [line for line in pattern_of(olds).lines if line not in new]
    stray = [line for line in new.split("\n") if line not in olds[0]]
    for line in (old_line, *absent[:2]):
        if line.strip():
            yield {"contains": line} if is_literal(line) else {"regex": as_regex(line)}
    for line in (new_line, *stray[:2]):
        if line.strip() and is_literal(line):
            yield {"not": {"contains": line}}
    yield {"regex": f"(?m)^{as_regex(old_line)}$"}
    count = olds[0].count("\n")
    yield {"regex": rf"^[^\n]*(?:\n[^\n]*){{{count}}}$"}


def _in_raw_text(change: StepDiff, texts: Sequence[str]) -> Iterator[Any]:
    key = change.place[-1] if change.place else None
    if isinstance(key, str) and JSON in change.place[:-1]:
        named = escape(f'"{key}"')
        if change.kind == "added":
            yield {"not": {"regex": named}}
        else:
            yield {"regex": rf"{named}\s*:\s*{_VALUE_STARTS.get(type_of(change.olds[0]), 'null')}"}
    if texts:
        yield matcher_of(texts)


def _wrapped(matcher: Any, place: Place, whole: Any) -> Iterator[Any]:
    """The matcher nested at its place: first with each list only searched, then by position."""
    if not place:
        yield matcher
        return
    part, whole = place[0], whole.value if isinstance(whole, JsonText) and not whole.lines else whole
    if isinstance(part, str):
        below = whole.get(part) if isinstance(whole, dict) and (part != JSON or part in whole) else whole
        yield from ({part: wrapped} for wrapped in _wrapped(matcher, place[1:], below))
    elif isinstance(whole, list) and part < len(whole):
        inner = list(_wrapped(matcher, place[1:], whole[part]))
        any_element = [{} if isinstance(item, dict) else {"is": type_of(item)} for item in whole]
        if whole[1:]:
            yield {"contains": inner[:1]}
        yield from ([*any_element[:part], wrapped, *any_element[part + 1 :]] for wrapped in inner)


def _shortened(expect: Any) -> Any:
    """The expectation with `text` in place of the only block's text."""
    match expect:
        case {"content": [{"text": text}]}:
            return {"text": text}
    return expect


_MOST_DEMANDS: Final = 40


@dataclass(frozen=True)
class Candidate:
    text: str
    """A whole case file, without secrets."""
    case: Case
    """The case with its secrets, so that a difference in a secret is proven too."""


def candidates(change: StepDiff, runs: Runs) -> Iterator[Candidate]:
    """The cases that tell the recorded runs apart, the plainest first. The change is at the last step."""
    for demand in _telling(change, runs):
        with suppress(InputError, UnicodeError):
            document = documents.parse(_case_file(change, runs, demand).encode(), "evidence.yml")
            [case] = cases_from_document(document)
            yield Candidate(
                _requests_shown(change, runs) + list_item(secret_free(document.data[0])) + "\n", case
            )


def calls_only(change: StepDiff, runs: Runs) -> str:
    heading = "# No case can state this difference. These calls show it.\n"
    return heading + _requests_shown(change, runs) + _case_file(change, runs, {})


def _requests_shown(change: StepDiff, runs: Runs) -> str:
    """As a comment, the requests of the step in which the two servers differ."""
    if change.area not in ("requests", "outcome", "answer") or change.index not in runs.news[-1].steps:
        return ""
    old, new = (run.steps[change.index].requests for run in (runs.olds[0], runs.news[-1]))
    return "".join(f"# {line}\n" for line in side_by_side(old, new))


def _case_file(change: StepDiff, runs: Runs, last: Demand) -> str:
    steps, roots = runs.olds[0].steps, runs.sequence.start.roots
    keys: list[Demand] = [
        {"asks": any_asks(seen), **outcome_demand(seen.outcome)} if seen else {"asks": []}
        for seen in map(steps.get, range(change.index + 1))
    ]
    keys[-1] |= last
    if roots:
        asking = keys[next((index for index, seen in steps.items() if seen.gave_roots), 0)]
        asking["asks"] = [{"roots": {}, "answer": roots}, *asking["asks"]]
    scripted = (
        replace(step, script=steps[index].replies or step.script) if index in steps else step
        for index, step in enumerate(runs.sequence.steps)
    )
    sequence = replace(runs.sequence, steps=tuple(scripted))
    return case_text(f"{change.subject[1]} behaves as it did", sequence, keys)


def _telling(change: StepDiff, runs: Runs) -> Iterator[Demand]:
    olds = [old.steps[change.index] for old in runs.olds]
    normalisers = [Normaliser(old, runs.made_up()).at(change.index) for old in runs.olds]
    for demand in islice(demands(change, olds, normalisers), _MOST_DEMANDS):
        if all(_meets(demand, old, change.index) for old in runs.olds) and not any(
            _meets(demand, new, change.index) for new in runs.news
        ):
            yield demand


def _meets(demand: Demand, run: Transcript, index: int) -> bool:
    seen = run.steps[index]
    filled: dict[str, Any] = fill(demand, run.values, expectation=True)
    effects = {
        "files": {name: file.text for name, file in seen.after.items()}
        | {
            f"{name}/{member}": text
            for name, file in seen.after.items()
            for member, text in (file.members or {}).items()
        },
        "modes": {name: file.mode for name, file in seen.after.items()},
        "requests": [request for at, step in run.steps.items() if at <= index for request in step.requests],
    }
    return ("asks" not in filled or _was_asked(filled["asks"], seen)) and not (
        judge(filled.get("expect", {}), seen.outcome) or differences(filled.get("observe", {}), effects)
    )


def _was_asked(asks: list[dict[str, Any]], seen: Observation) -> bool:
    return len(asks) == len(seen.asked) and all(
        question.kind in ask and not differences(ask[question.kind], question.params)
        for ask, question in zip(asks, seen.asked, strict=True)
    )
