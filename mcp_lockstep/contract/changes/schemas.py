"""Comparing two versions of one schema, in stages."""

from collections.abc import Iterator
from typing import Any

from mcp_lockstep.contract.changes.allowance import BudgetShare
from mcp_lockstep.contract.changes.allowed_values import breaks, harmless_changes, unlisted_harmless_changes
from mcp_lockstep.contract.changes.fields import field_changes
from mcp_lockstep.contract.changes.notes import note_change
from mcp_lockstep.contract.changes.outline import LoneField, NoteEdit, ObjectPair, outline_changes
from mcp_lockstep.contract.changes.renames import renamed_fields
from mcp_lockstep.contract.changes.schema_pair import SchemaChange, SchemaPair, SchemaSide
from mcp_lockstep.json_schema.limits import TooCostly, Undecided, budget
from mcp_lockstep.json_schema.paths import ValuePath
from mcp_lockstep.json_schema.solver.interned import trim_caches
from mcp_lockstep.json_schema.solver.search import Solver
from mcp_lockstep.json_schema.solver.terms import FALSE, EachField, Type


def schema_changes(old: Any, new: Any, side: SchemaSide, budget_share: BudgetShare) -> list[SchemaChange]:
    trim_caches()
    pair = SchemaPair(old, new, side, budget_share)
    found: dict[tuple[str, ValuePath, str], SchemaChange] = {}
    undecided_change = None
    # Each stage has its own budget, so that one which is too costly does not hide what another can find.
    for stage in (_read_outline, breaks, field_changes, harmless_changes):
        if undecided_change and stage is harmless_changes:
            break
        try:
            with budget(pair.steps):
                for change in stage(pair, Solver()):
                    found.setdefault((change.rule.id, change.path, change.message), change)
        except Undecided as error:
            if stage is not harmless_changes:
                undecided_change = undecided_change or pair.undecided((), str(error))
            elif not pair.broken:  # It is proved by now that nothing breaks.
                change = unlisted_harmless_changes(pair)
                found[change.rule.id, change.path, change.message] = change
            if isinstance(error, TooCostly):
                budget_share.reduce()
    return [*found.values(), *([undecided_change] if undecided_change else [])]


def _read_outline(pair: SchemaPair, _: Solver) -> Iterator[SchemaChange]:
    """Yield the edited notes, and record in `pair` the fields that came or went, for later stages."""
    before, after = pair.old.with_notes, pair.new.with_notes
    pair.is_same = before is after
    for change in outline_changes(before, after):
        if isinstance(change, NoteEdit):
            yield note_change(pair, change)
        elif isinstance(change, ObjectPair):
            pair.objects.append(change)
        elif not _became_free_form(pair, change):
            (pair.new if change.is_new else pair.old).own_fields.setdefault(change.path, change)
    pair.successors = renamed_fields(pair.old.own_fields, pair.new.own_fields)


def _became_free_form(pair: SchemaPair, field: LoneField) -> bool:
    """Whether an argument's fields gave way to a map or to any value, which is only wider."""
    holder = field.counterpart
    if not pair.is_input or field.is_new or not field.location.path or holder.is_record:
        return False
    is_open_on_purpose = holder.having(EachField) or not holder.having(Type)
    return bool(is_open_on_purpose) and holder.undeclared(field.name) is not FALSE
