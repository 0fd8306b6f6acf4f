"""Two versions of one schema, with the budget and the state that the stages of their comparison share."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal

from mcp_lockstep.contract.changes.counterexamples import Counterexample, counterexamples
from mcp_lockstep.contract.changes.outline import LoneField, ObjectPair
from mcp_lockstep.findings import NO_WITNESS, Level
from mcp_lockstep.json_schema.limits import STEPS, STEPS_PER_CHARACTER, Undecided, budget
from mcp_lockstep.json_schema.solver.fitting import NONE, holds
from mcp_lockstep.json_schema.solver.rewriting import without_notes
from mcp_lockstep.json_schema.solver.search import Solver
from mcp_lockstep.json_schema.solver.terms import Term
from mcp_lockstep.json_schema.solver.translate import as_record, translate
from mcp_lockstep.json_schema.structure import ValuePath, count_parts, spell_path
from mcp_lockstep.json_schema.validation import Validator
from mcp_lockstep.rules import SPEC, Rule

# Processor time for one whole diff. With reading the files and the report, a command stays under 20 s.
SECONDS: Final = 13
# A witness of more parts than this is large. Large ones share one limit, which keeps a report readable.
SMALL_WITNESS: Final = 1_000
LARGE_WITNESS_PARTS: Final = 200_000


@dataclass
class BudgetShare:
    """The share of a budget that the next schema gets, so that costly ones leave time for the rest."""

    share: float = 2
    witness_parts: float = LARGE_WITNESS_PARTS

    def steps(self, characters: int) -> float:
        return STEPS * self.share + STEPS_PER_CHARACTER * characters

    def reduce(self) -> None:
        self.share = max(self.share / 4, 0.02)

    def take_room_for(self, witness: Any) -> bool:
        parts = count_parts(witness)
        if parts > max(self.witness_parts, SMALL_WITNESS):
            return False
        self.witness_parts -= parts if parts > SMALL_WITNESS else 0
        return True


# With only these keywords, no field's fate depends on another's.
_INDEPENDENT: Final = frozenset(
    {"type", "properties", "required", "additionalProperties", "title", "description", "$schema"}
    | {"$defs", "definitions"}
)
_MAY_NAME_A_FIELD: Final = re.compile(
    r'"\$ref": "(?!#/(\$defs|definitions)/)|"\$(id|anchor|dynamic\w+|recursive\w+)"|"id": "'
)


def without_common_fields(old: Any, new: Any) -> tuple[Any, Any]:
    """Both schemas without the optional top-level fields that they spell alike, if the verdict stays.

    Most edits touch one field of many, so this saves most of the work.
    """
    if not (_has_independent_fields(old) and _has_independent_fields(new)) or _text(
        _field_context(old)
    ) != _text(_field_context(new)):
        return old, new
    before, after = old["properties"], new["properties"]
    optional = (before.keys() & after.keys()) - {*old.get("required", ()), *new.get("required", ())}
    common = {name for name in optional if _text(before[name]) == _text(after[name])}
    if not (common and before.keys() - common and after.keys() - common):
        return old, new
    if _MAY_NAME_A_FIELD.search(_text([old, new])):
        return old, new
    return (
        {**old, "properties": {name: field for name, field in before.items() if name not in common}},
        {**new, "properties": {name: field for name, field in after.items() if name not in common}},
    )


def _has_independent_fields(schema: Any) -> bool:
    return (
        isinstance(schema, dict)
        and schema.keys() <= _INDEPENDENT
        and isinstance(schema.get("properties"), dict)
        and isinstance(schema.get("additionalProperties", True), bool)
        and isinstance(required := schema.get("required", []), list)
        and all(isinstance(name, str) for name in required)
    )


def _field_context(schema: dict[str, Any]) -> dict[str, Any]:
    """The keywords around a schema's fields, such as `$defs`, on which a field's meaning depends."""
    return {
        key: value for key, value in schema.items() if key not in ("properties", "required", "description")
    }


def _text(value: Any) -> str:
    # Not `==`, for which 1 equals true.
    return json.dumps(value, sort_keys=True)


SchemaSide = Literal["input", "output"]

APPROVE: Final = "If it is meant, record it with `mcp-lockstep approve`."
APPROVE_BREAK: Final = "If the break is meant, record why with `mcp-lockstep approve --reason`."


@dataclass(frozen=True)
class SchemaChange:
    rule: Rule
    message: str
    path: ValuePath = ()
    witness: Any = NO_WITNESS
    level: Level | None = None
    """The finding's level, if it is not the rule's own."""
    new_words: str | None = None


class SchemaVersion:
    def __init__(self, whole: Any, reduced: Any, side: SchemaSide) -> None:
        self.schema, self.side = reduced, side
        self.validator = Validator(whole)
        self.own_fields: dict[ValuePath, LoneField] = {}
        """The fields that the other version does not declare."""

    @cached_property
    def with_notes(self) -> Term:
        term = translate(self.schema)
        return as_record(self.schema, term) if self.side == "input" else term

    def term(self, tolerated: frozenset[str] = frozenset()) -> Term:
        return without_notes(self.with_notes, tolerated)

    def refused_by(self, other: "SchemaVersion", solver: Solver) -> Iterator[Counterexample]:
        """What this version allows and the other refuses. Fields that only it declares are let pass."""
        if self.term() is not other.term():
            tolerated = frozenset(field.name for field in self.own_fields.values())
            yield from counterexamples(self.term(), other.term(tolerated), solver)


COMPARISON_UNDECIDED: Final = Rule(
    "comparison-undecided",
    "review",
    "A schema changed in a way that could not be judged",
    group="contract",
    why="Neither a failing value nor a proof that there is none was found, and silence could hide a break.",
    fix=f"Mend the cause that the finding names, or compare the two versions yourself. {APPROVE}",
    source=f"{SPEC}/server/tools",
)


class SchemaPair:
    def __init__(self, old: Any, new: Any, side: SchemaSide, budget_share: BudgetShare) -> None:
        reduced = without_common_fields(old, new)
        self.old, self.new = SchemaVersion(old, reduced[0], side), SchemaVersion(new, reduced[1], side)
        self.is_input, self.budget_share = side == "input", budget_share
        self.steps = budget_share.steps(len(json.dumps([old, new])))
        """The budget of each stage."""
        self._optional_steps = self.steps / 4
        # Callers are safe if the target allows all that the source does.
        self.source, self.target = (self.old, self.new) if self.is_input else (self.new, self.old)
        self.is_same = False
        self.objects: list[ObjectPair] = []
        self.successors: dict[ValuePath, LoneField] = {}
        """For each field that seems renamed, the field that it became."""
        self.broken: dict[ValuePath, Any] = {}
        """Each path with a break, and an example of it."""

    def undecided(self, path: ValuePath, why: str) -> SchemaChange:
        message = f"{self.subject(path)} changed in a way that cannot be judged: {why}"
        return SchemaChange(COMPARISON_UNDECIDED, message, path)

    def subject(self, path: ValuePath) -> str:
        return spell_path(path) or ("the input" if self.is_input else "the result")

    def witness(self, example: Any) -> Any:
        """The example once it is confirmed, or NO_WITNESS if it is too large to print.

        Raises Undecided if it cannot be confirmed.
        """
        if self.budget_share.take_room_for(example):
            # `jsonschema` shares no code with the solver, and reads the schemas as they were written.
            if self.source.validator.accepts(example) and not self.target.validator.accepts(example):
                return example
        elif holds(self.source.with_notes, example) and not holds(self.target.with_notes, example):
            return NO_WITNESS
        raise Undecided("no example could be confirmed")

    def optional_witness(self, search: Callable[[], Any]) -> Any:
        """A witness for a finding that can do without. A pair's searches for these share one budget."""
        with suppress(Undecided), budget(self._optional_steps) as account:
            try:
                example = search()
                return NO_WITNESS if example is NONE else self.witness(example)
            finally:
                self._optional_steps -= account.spent
        return NO_WITNESS
