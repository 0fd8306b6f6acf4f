"""Comparing an answer with what a case expects."""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Final, Literal

from mcp_lockstep.cases import portable_regex
from mcp_lockstep.cases.portable_regex import RegexTimer
from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.validate import likely_meant
from mcp_lockstep.secrets import mask

MATCHERS: Final = ("exact", "subset", "contains", "regex", "length", "is", "json", "not")
JSON_TYPES: Final[dict[str, tuple[type, ...]]] = {
    "array": (list,),
    "boolean": (bool,),
    "null": (type(None),),
    "number": (int, float),
    "object": (dict,),
    "string": (str,),
}
MATCH_SECONDS: Final = 10
NOTHING_TO_CONTAIN: Final = "`contains` has nothing to look for, so it cannot fail"
# The matchers whose names are keywords of Python.
_METHODS: Final = {"is": "json_type", "not": "negation"}
_LONGEST_SHOWN: Final = 400
_MOST_DIFFERENCES: Final = 50


@dataclass(frozen=True)
class _Difference:
    at: Pointer
    cause: Callable[[], str]
    """Builds the message. It is called only for a reported difference, as showing a large value is slow."""
    kind: Literal["unequal", "inapplicable", "doubt"] = "unequal"
    """`not` turns only what is unequal into a pass. An expectation is inapplicable if it makes no sense for
    such a value. A doubt follows an unequal difference that a typo may explain, and counts only under `not`.
    """


_Differences = Iterator[_Difference]


def differences(expected: Any, actual: Any) -> list[str]:
    """One sentence for each way in which the value falls short, starting with its path."""
    return _describe_differences(_Matching.subset, expected, actual)


def rules_out(expected: Any, actual: Any) -> bool:
    """Whether the value surely does not match: false also if the expectation is broken or too slow."""
    return not _describe_differences(_Matching.negation, expected, actual)


def parsed(text: Any) -> Any:
    """Parse JSON text. Raises ValueError unless JavaScript would read it as JSON too."""
    try:
        return json.loads(text, parse_constant=int)
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def show(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    if len(text) <= _LONGEST_SHOWN:
        return text
    # Mask before cutting: half of a secret is not recognised later.
    return f"{mask(text[: 10 * _LONGEST_SHOWN])[:_LONGEST_SHOWN]}..."


def _describe_differences(
    matcher: Callable[["_Matching", Any, Any, Pointer], _Differences], expected: Any, actual: Any
) -> list[str]:
    try:
        with RegexTimer() as timer:
            matching = _Matching(timer, time.monotonic() + MATCH_SECONDS)
            found = (diff for diff in matcher(matching, expected, actual, []) if diff.kind != "doubt")
            return [
                f"{spell(difference.at)}: {difference.cause()}" if difference.at else difference.cause()
                for difference in islice(found, _MOST_DIFFERENCES)
            ]
    except (portable_regex.PatternError, TimeoutError) as error:
        return [str(error)]


@dataclass(frozen=True)
class _Matching:
    timer: RegexTimer
    deadline: float

    def subset(self, expected: Any, actual: Any, at: Pointer) -> _Differences:
        if time.monotonic() > self.deadline:
            raise TimeoutError(
                f"matching ran past the limit of {MATCH_SECONDS} s; expect less of so large a result"
            )
        if isinstance(expected, dict) and expected:
            for key, wanted in expected.items():
                yield from self.member(key, wanted, actual, at)
        elif not (isinstance(expected, dict) and isinstance(actual, dict)):
            yield from _compare(expected, actual, at, self.subset)

    def member(self, key: str, wanted: Any, actual: Any, at: Pointer) -> _Differences:
        if isinstance(actual, dict) and key in actual:
            yield from self.subset(wanted, actual[key], [*at, key])
        elif key in MATCHERS and not (key == "json" and isinstance(actual, dict)):
            yield from getattr(self, _METHODS.get(key, key))(wanted, actual, at)
        elif isinstance(actual, dict):
            yield _missing(actual, [*at, key])
            meant = likely_meant(key, [*actual, *MATCHERS], cautious=True) or likely_meant(key, ["contains"])
            if meant:
                yield _Difference([*at, key], lambda: f"is missing; did you mean {meant!r}?", "doubt")
        else:
            yield _Difference(
                at,
                lambda: f"{show(key)} is not a matcher, and {show(actual)} has no fields",
                "unequal" if actual is None else "inapplicable",
            )

    def exact(self, expected: Any, actual: Any, at: Pointer) -> _Differences:
        if not (isinstance(expected, dict) and isinstance(actual, dict)):
            yield from _compare(expected, actual, at, self.exact)
            return
        for key in sorted({*expected, *actual}):
            if key not in actual:
                yield _missing(actual, [*at, key])
            elif key not in expected:
                yield _unexpected(actual[key], [*at, key])
            else:
                yield from self.exact(expected[key], actual[key], [*at, key])

    def contains(self, expected: Any, actual: Any, at: Pointer) -> _Differences:
        parts = expected if isinstance(expected, list) else [expected]
        if not parts or (isinstance(actual, str) and "" in parts):
            yield _Difference(at, lambda: NOTHING_TO_CONTAIN, "inapplicable")
            return
        items = actual if isinstance(actual, list) else []
        scalars = {_equality_key(item) for item in items if _is_scalar(item)}
        for part in parts:
            if not (_is_scalar(part) and _equality_key(part) in scalars):
                yield from self.contains_part(part, actual, at)

    def contains_part(self, part: Any, actual: Any, at: Pointer) -> _Differences:
        """Look for one part of `contains`. Scalars that are in the list were handled by the caller."""
        if isinstance(actual, list):
            found = not _is_scalar(part) and any(not any(self.subset(part, item, at)) for item in actual)
        elif isinstance(actual, str | dict) and isinstance(part, str):
            found = part in actual
        elif isinstance(actual, str) and type(part) in (int, float) and part == int(part):
            found = str(int(part)) in actual  # A captured id keeps its type.
        else:
            yield _Difference(at, lambda: f"cannot look for {show(part)} in {show(actual)}", "inapplicable")
            return
        if not found:
            yield _Difference(at, lambda: f"expected to contain {show(part)}, got {show(actual)}")
            if isinstance(actual, list) and isinstance(part, dict | list):
                yield from _doubt_about_all(
                    self.subset(part, item, [*at, n]) for n, item in enumerate(actual)
                )

    def regex(self, expected: Any, actual: Any, at: Pointer) -> _Differences:
        if not (isinstance(expected, str) and isinstance(actual, str)):
            yield _Difference(
                at, lambda: f"cannot match the regex {show(expected)} on {show(actual)}", "inapplicable"
            )
        elif not portable_regex.search(expected, actual, self.timer):
            yield _Difference(at, lambda: f"expected to match {show(expected)}, got {show(actual)}")

    def length(self, expected: Any, actual: Any, at: Pointer) -> _Differences:
        if not isinstance(actual, str | list):
            yield _Difference(at, lambda: f"{show(actual)} has no length", "inapplicable")
        elif found := list(self.subset(expected, len(actual), at)):
            yield _Difference(
                at,
                lambda: f"expected length {show(expected)}, got {len(actual)}: {show(actual)}",
                "unequal" if type(expected) in (int, float, dict) and expected != {} else "inapplicable",
            )
            yield from _doubt_about_all([found])

    def json_type(self, expected: Any, actual: Any, at: Pointer) -> _Differences:
        if not (isinstance(expected, str) and expected in JSON_TYPES):
            yield _Difference(
                at,
                lambda: f"`is` takes one of {show(list(JSON_TYPES))}, not {show(expected)}",
                "inapplicable",
            )
        elif type(actual) not in JSON_TYPES[expected]:
            yield _Difference(at, lambda: f"expected a value of type {expected}, got {show(actual)}")

    def json(self, expected: Any, actual: Any, at: Pointer) -> _Differences:
        try:
            value = parsed(actual)
        except ValueError:
            yield _Difference(at, lambda: f"{show(actual)} is not text that holds JSON", "inapplicable")
        else:
            yield from self.subset(expected, value, [*at, "json"])

    def negation(self, expected: Any, actual: Any, at: Pointer) -> _Differences:
        found = list(self.subset(expected, actual, at))
        if not found:
            yield _Difference(at, lambda: f"expected anything but {show(expected)}, got {show(actual)}")
        yield from (replace(diff, kind="inapplicable") for diff in found if diff.kind != "unequal")


def _doubt_about_all(attempts: Iterable[Iterable[_Difference]]) -> _Differences:
    """A difference of the kind "doubt", if the expectation was inapplicable or doubtful in every attempt."""
    first = None
    for attempt in attempts:
        suspect = next((difference for difference in attempt if difference.kind != "unequal"), None)
        if suspect is None:
            return
        first = first or suspect
    if first:
        yield replace(first, kind="doubt")


def _compare(
    expected: Any, actual: Any, at: Pointer, compare_item: Callable[[Any, Any, Pointer], _Differences]
) -> _Differences:
    if isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            yield _Difference(
                at, lambda: f"expected a list of {len(expected)}, got {len(actual)}: {show(actual)}"
            )
            return
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from compare_item(*pair, [*at, index])
    elif _equality_key(expected) != _equality_key(actual):
        yield _Difference(at, lambda: f"expected {show(expected)}, got {show(actual)}")


def _missing(actual: Mapping[str, Any], at: Pointer) -> _Difference:
    return _Difference(at, lambda: f"is missing; the fields are {show(sorted(actual))}")


def _unexpected(value: Any, at: Pointer) -> _Difference:
    return _Difference(at, lambda: f"is not expected, and holds {show(value)}")


def _is_scalar(value: Any) -> bool:
    return not isinstance(value, dict | list)


def _equality_key(value: Any) -> tuple[bool, Any]:
    """A key for comparing values that keeps `true` apart from 1, which Python takes to be equal."""
    return isinstance(value, bool), value
