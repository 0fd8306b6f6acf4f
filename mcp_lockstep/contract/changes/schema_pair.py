"""Two versions of one schema, and what the stages of their comparison share."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Final, Literal

from mcp_lockstep.contract.changes.allowance import BudgetShare
from mcp_lockstep.contract.changes.common_fields import without_common_fields
from mcp_lockstep.contract.changes.counterexamples import Counterexample, counterexamples
from mcp_lockstep.contract.changes.outline import LoneField, ObjectPair
from mcp_lockstep.findings import NO_WITNESS, Level
from mcp_lockstep.json_schema.limits import Undecided, budget
from mcp_lockstep.json_schema.paths import ValuePath, spell_path
from mcp_lockstep.json_schema.solver.goal import NONE
from mcp_lockstep.json_schema.solver.rewriting import without_notes
from mcp_lockstep.json_schema.solver.search import Solver
from mcp_lockstep.json_schema.solver.terms import Term
from mcp_lockstep.json_schema.solver.translate import as_record, translate
from mcp_lockstep.json_schema.solver.truth import holds
from mcp_lockstep.json_schema.validation import Validator
from mcp_lockstep.rules import SPEC, Rule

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
