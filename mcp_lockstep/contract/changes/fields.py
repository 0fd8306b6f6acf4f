"""Arguments and fields of results that came or went, and the rules for undeclared ones."""

from collections.abc import Iterator
from typing import Any, Final

from mcp_lockstep.contract.changes.allowed_values import INPUT_WIDENED
from mcp_lockstep.contract.changes.outline import LoneField, ObjectPair
from mcp_lockstep.contract.changes.schema_pair import APPROVE, APPROVE_BREAK, SchemaChange, SchemaPair
from mcp_lockstep.json_schema.paths import spell_path
from mcp_lockstep.json_schema.solver.branches import Branch, declared, other_names
from mcp_lockstep.json_schema.solver.goal import NONE
from mcp_lockstep.json_schema.solver.locations import location_of
from mcp_lockstep.json_schema.solver.search import Solver
from mcp_lockstep.json_schema.solver.terms import FALSE, TRUE, EachField, Term, all_of, not_, one_of_values
from mcp_lockstep.json_schema.solver.truth import holds
from mcp_lockstep.rules import SPEC, Rule


def field_changes(pair: SchemaPair, solver: Solver) -> Iterator[SchemaChange]:
    yield from (_removal(pair, field) for field in pair.old.own_fields.values())
    told = {*pair.broken, *(field.path for field in pair.successors.values())}
    yield from (_addition(pair, field) for path, field in pair.new.own_fields.items() if path not in told)
    for objects in pair.objects if pair.is_input else ():
        yield from _undeclared_changes(pair, objects, solver)


ARGUMENT_REMOVED: Final = Rule(
    "argument-removed",
    "breaking",
    "An argument of a tool or prompt is gone",
    group="contract",
    why="A caller that still sends it is refused or, worse, is ignored and gets a different result.",
    fix=f"Keep accepting it, beside its new name if it has one. {APPROVE_BREAK}",
    source=f"{SPEC}/server/tools",
)
OUTPUT_FIELD_REMOVED: Final = Rule(
    "output-field-removed",
    "breaking",
    "A field of a result is gone",
    group="contract",
    why="Code that reads the field finds nothing there.",
    fix=f"Keep returning it, beside its new name if it has one. {APPROVE_BREAK}",
    source=f"{SPEC}/server/tools",
)


def _removal(pair: SchemaPair, field: LoneField) -> SchemaChange:
    successor = pair.successors.get(field.path)
    message, example = f"{spell_path(field.path)} is gone", pair.broken.get(field.path, NONE)
    if successor:
        message += f"; it was likely renamed to {successor.name}"
    if not pair.is_input:
        return SchemaChange(OUTPUT_FIELD_REMOVED, message, field.path, pair.optional_witness(lambda: example))
    if successor and successor.required and not field.required:
        message += ", which is required"
    if field.counterpart.undeclared(field.name) is not TRUE or (successor and successor.required):
        return SchemaChange(ARGUMENT_REMOVED, message, field.path, _refused_with(pair, field))
    return SchemaChange(ARGUMENT_REMOVED, message, field.path, pair.optional_witness(lambda: example))


def _refused_with(pair: SchemaPair, field: LoneField) -> Any:
    """A witness that holds a field which only the source declares, or NO_WITNESS."""

    def search() -> Any:
        # A field's own location lies in the old schema, which has no room for a new one.
        location = location_of(field.path) if field.is_new else field.location.field(field.name)
        return Solver().find(location.whole(TRUE), declared(pair.source.term()), not_(pair.target.term()))

    return pair.optional_witness(search)


ARGUMENT_ADDED: Final = Rule(
    "argument-added",
    "compatible",
    "An argument is new, and no earlier call needs it",
    group="contract",
    why="Earlier calls still work. Models will start to send it, so it belongs in the contract.",
    fix=APPROVE,
    source=f"{SPEC}/server/tools",
)
OUTPUT_FIELD_ADDED: Final = Rule(
    "output-field-added",
    "compatible",
    "A field of a result is new",
    group="contract",
    why="Code that reads the other fields still works. Taking this one back later is a break. If the old "
    "schema was closed, the level is `review`: a client that holds the old list refuses the result.",
    fix=APPROVE,
    source=f"{SPEC}/server/tools",
)


def _addition(pair: SchemaPair, field: LoneField) -> SchemaChange:
    if pair.is_input:
        what = "argument" if field.required else "optional argument"
        return SchemaChange(ARGUMENT_ADDED, f"{spell_path(field.path)} is a new {what}", field.path)
    message = f"{spell_path(field.path)} is a new field"
    closures = (atom for atom in field.counterpart.ever_having(EachField) if atom.value is FALSE)
    if not any(holds(atom.names, field.name) for atom in closures):
        return SchemaChange(OUTPUT_FIELD_ADDED, message, field.path)
    message += ", which a client that still holds the old, closed schema refuses"
    return SchemaChange(OUTPUT_FIELD_ADDED, message, field.path, _refused_with(pair, field), level="review")


UNDECLARED_ARGUMENTS_REFUSED: Final = Rule(
    "undeclared-arguments-refused",
    "review",
    "Arguments that the schema never declared are now refused",
    group="contract",
    why="No caller was promised that they work, yet models and hosts do send stray fields, which now fail.",
    fix=f"Check that your callers send only declared arguments. {APPROVE}",
    source=f"{SPEC}/server/tools",
)


def _undeclared_changes(pair: SchemaPair, objects: ObjectPair, solver: Solver) -> Iterator[SchemaChange]:
    before, after, path = objects.before, objects.after, objects.location.path
    subject, noun = pair.subject(path), "fields" if path else "arguments"
    old, new, extra_field = pair.old.term(), pair.new.term(), _with_refused_field(before, after)
    if before.is_record and solver.find(before.term, extra_field) is not NONE:
        # In a union, another alternative may still take what this one refuses.
        if (example := solver.find(old, objects.location.whole(extra_field), not_(new))) is not NONE:
            is_closed = any(
                (atom.value, atom.keyword) == (FALSE, "additionalProperties")
                for atom in after.having(EachField)
            )
            message = f"{subject} now refuses {'' if is_closed else 'some '}undeclared {noun}"
            yield SchemaChange(
                UNDECLARED_ARGUMENTS_REFUSED, message, path, pair.optional_witness(lambda: example)
            )
    elif (
        after.is_record
        and solver.find(after.term, _with_refused_field(after, before)) is not NONE
        and solver.find(new, not_(old)) is not NONE
    ):
        yield SchemaChange(INPUT_WIDENED, f"{subject} now accepts undeclared {noun}", path)


def _with_refused_field(ours: Branch, theirs: Branch) -> Term:
    """An object with a field that neither declares and that theirs refuses."""
    names = all_of(other_names(ours), not_(one_of_values(theirs.mentioned)))
    limits = (
        EachField(all_of(names, atom.names), atom.value, atom.keyword) for atom in theirs.having(EachField)
    )
    return not_(all_of(*limits))
