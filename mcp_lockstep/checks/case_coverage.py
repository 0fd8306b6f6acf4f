"""Where cases test less than they seem to: tools without a case, and arguments that miss the schema."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Final

from mcp_lockstep.cases.case import Case, expects_failure
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.validate import likely_meant, suggestion
from mcp_lockstep.documents.walk import member
from mcp_lockstep.eras import ERAS, Era
from mcp_lockstep.excerpts import some_of
from mcp_lockstep.json_schema.validation import Undecided, violations


def misspelt_arguments(schema: Any, arguments: Mapping[str, Any]) -> Iterator[str]:
    """Each argument that the schema lacks, with the likely name. Most servers would silently ignore it."""
    return _unknown_arguments(schema, arguments, [], schema)


def misfits(schema: Any, arguments: Mapping[str, Any]) -> list[str]:
    try:
        found = violations(schema or {}, dict(arguments))
    except Undecided:
        return []
    return [
        f"the arguments break the input schema{fault.path and f' at {fault.path}'}: {fault.message}"
        for fault in found
    ]


def _unknown_arguments(schema: Any, value: Any, at: Pointer, root: Any) -> Iterator[str]:
    choices = list(_choices(schema, root, 4))
    if isinstance(value, list):
        items = {"anyOf": [choice["items"] for choice in choices if "items" in choice]}
        for index, item in enumerate(value):
            yield from _unknown_arguments(items, item, [*at, index], root)
    if not isinstance(value, Mapping):
        return
    known = {name: below for choice in choices for name, below in member(choice, "properties").items()}
    takes_others = not known or any(
        choice.get("additionalProperties") or "patternProperties" in choice for choice in choices
    )
    absent = [name for name in known if name not in value]
    for name, item in value.items():
        if name in known:
            yield from _unknown_arguments(known[name], item, [*at, name], root)
        elif meant := likely_meant(name, absent):
            yield f"{spell([*at, name])!r}; did you mean {meant!r}?"
        elif not takes_others:
            near = difflib.get_close_matches(name, absent, n=1)
            yield f"{spell([*at, name])!r}; {suggestion(name, near or known)}"


def _choices(schema: Any, root: Any, depth: int) -> Iterator[Mapping[str, Any]]:
    """The schema, and those that it refers to or combines."""
    if not isinstance(schema, dict) or not depth:
        return
    yield schema
    if str(schema.get("$ref")).startswith("#/"):
        target = root
        for key in schema["$ref"].split("/")[1:]:
            target = member(target, key)
        yield from _choices(target, root, depth - 1)
    for keyword in ("allOf", "anyOf", "oneOf"):
        for subschema in schema[keyword] if isinstance(schema.get(keyword), list) else []:
            yield from _choices(subschema, root, depth - 1)


_MOST_SLIPS: Final = 10


@dataclass(frozen=True)
class Coverage:
    without_case: tuple[str, ...]
    without_failure_case: tuple[str, ...]
    """The tools that have cases, all of which expect success."""
    slips: tuple[str, ...] = ()
    """Notes on cases that pass, but have a misspelt argument and so hardly test what was meant."""

    @property
    def notes(self) -> tuple[str, ...]:
        gaps = [f"No case expects a failure of {some_of(self.without_failure_case)}."]
        return (*(gaps if self.without_failure_case else ()), *self.slips)

    def as_json(self) -> dict[str, Any]:
        return {
            "without_case": list(self.without_case),
            "without_failure_case": list(self.without_failure_case),
        }


def coverage(contract: Contract, cases: Sequence[Case], server: str, eras: Sequence[Era] = ERAS) -> Coverage:
    expectations = [
        (step.target, step.expectation(server, era))
        for case in cases
        for era in eras
        for step in case.steps
        if case.scope.covers(server, era) and step.kind == "tool" and not step.setup
    ]
    called = {tool for tool, _ in expectations}
    refused = {tool for tool, expect in expectations if expects_failure(expect)}
    tools = contract.by_key().keys()
    slips = tuple(islice(_slips(cases, contract), _MOST_SLIPS))
    return Coverage(tuple(sorted(tools - called)), tuple(sorted((tools & called) - refused)), slips)


def _slips(cases: Sequence[Case], contract: Contract) -> Iterator[str]:
    tools = contract.by_key()
    for name, step in ((case.name, step) for case in cases for step in case.steps):
        if step.kind == "tool" and not expects_failure(step.expect):
            schema = tools.get(step.target, {}).get("inputSchema")
            for misspelling in misspelt_arguments(schema, step.arguments):
                yield f"In the case {name!r}, {step.target} has no argument {misspelling}"
