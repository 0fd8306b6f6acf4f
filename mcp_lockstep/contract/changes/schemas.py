"""Comparing two versions of one schema in stages, with the rule for each kind of change."""

import json
from collections.abc import Iterator
from typing import Any, Final

from mcp_lockstep.contract.changes import sentences
from mcp_lockstep.contract.changes.counterexamples import Counterexample
from mcp_lockstep.contract.changes.outline import (
    LoneField,
    NoteEdit,
    ObjectPair,
    outline_changes,
    renamed_fields,
)
from mcp_lockstep.contract.changes.schema_pair import (
    APPROVE,
    APPROVE_BREAK,
    BudgetShare,
    SchemaChange,
    SchemaPair,
    SchemaSide,
)
from mcp_lockstep.contract.changes.sentences import new_words
from mcp_lockstep.findings import NO_WITNESS
from mcp_lockstep.json_schema.limits import TooCostly, Undecided, budget
from mcp_lockstep.json_schema.solver.branches import Branch, declared, location_of, other_names
from mcp_lockstep.json_schema.solver.fitting import NONE, holds
from mcp_lockstep.json_schema.solver.search import Solver
from mcp_lockstep.json_schema.solver.terms import (
    FALSE,
    TRUE,
    EachField,
    Term,
    Type,
    all_of,
    not_,
    one_of_values,
    trim_caches,
)
from mcp_lockstep.json_schema.structure import ValuePath, spell_path
from mcp_lockstep.rules import SPEC, Rule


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


INPUT_NARROWED: Final = Rule(
    "input-narrowed",
    "breaking",
    "A call that the old input schema accepts is now refused",
    group="contract",
    why="Callers that kept to the old schema start to fail. The witness is one such call.",
    fix=f"Loosen the schema until it accepts the witness; give a new argument a default. {APPROVE_BREAK}",
    source=f"{SPEC}/server/tools",
)
OUTPUT_WIDENED: Final = Rule(
    "output-widened",
    "breaking",
    "A result that the old output schema refuses is now allowed",
    group="contract",
    why="Code written for the old schema meets a value that it does not handle. The witness "
    "is one such result.",
    fix=f"Keep results within the old schema, and put what is new in a new field. {APPROVE_BREAK}",
    source=f"{SPEC}/server/tools",
)


def breaks(pair: SchemaPair, solver: Solver) -> Iterator[SchemaChange]:
    told_as_removal = {*pair.old.own_fields, *(field.path for field in pair.successors.values())}
    for cause in () if pair.is_same else pair.source.refused_by(pair.target, solver):
        pair.broken[cause.path] = cause.example
        if cause.path not in told_as_removal:
            yield _breaking_change(pair, cause)


def _breaking_change(pair: SchemaPair, cause: Counterexample) -> SchemaChange:
    if cause.undecided_why:
        return pair.undecided(cause.path, cause.undecided_why)
    try:
        witness = pair.witness(cause.example)
    except Undecided as error:
        return pair.undecided(cause.path, str(error))
    rule = INPUT_NARROWED if pair.is_input else OUTPUT_WIDENED
    verbs = sentences.NOW_REFUSED if pair.is_input else sentences.NOW_POSSIBLE
    message = sentences.describe_cause(pair.subject(cause.path), cause, verbs)
    if witness is NO_WITNESS:
        message += " (the smallest witness is too large to show)"
    return SchemaChange(rule, message, cause.path, witness)


INPUT_WIDENED: Final = Rule(
    "input-widened",
    "compatible",
    "The input schema accepts more than it did",
    group="contract",
    why="Earlier calls still work, but the handler must cope with the new ones, and taking them "
    "back is a break.",
    fix=APPROVE,
    source=f"{SPEC}/server/tools",
)
OUTPUT_NARROWED: Final = Rule(
    "output-narrowed",
    "compatible",
    "The output schema promises more than it did",
    group="contract",
    why="Every new result is one that callers already handle. Taking the promise back later is a break.",
    fix=APPROVE,
    source=f"{SPEC}/server/tools",
)


def harmless_changes(pair: SchemaPair, solver: Solver) -> Iterator[SchemaChange]:
    rule = INPUT_WIDENED if pair.is_input else OUTPUT_NARROWED
    verbs = sentences.NOW_ACCEPTED if pair.is_input else sentences.NOW_IMPOSSIBLE
    told = {*pair.broken, *pair.old.own_fields, *pair.new.own_fields}
    for cause in () if pair.is_same else pair.target.refused_by(pair.source, solver):
        subject = pair.subject(cause.path)
        if cause.path in told:
            continue
        if cause.undecided_why:
            yield SchemaChange(rule, f"{subject} changed, but in no way that breaks a caller", cause.path)
        else:
            yield SchemaChange(rule, sentences.describe_cause(subject, cause, verbs), cause.path)


def unlisted_harmless_changes(pair: SchemaPair) -> SchemaChange:
    message = f"{pair.subject(())} may have changed in further ways, none of which breaks a caller"
    return SchemaChange(INPUT_WIDENED if pair.is_input else OUTPUT_NARROWED, message)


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


DESCRIPTION_CHANGED: Final = Rule(
    "description-changed",
    "review",
    "A description changed",
    group="contract",
    why="Models choose tools and fill in arguments by their descriptions, so an edit changes what they do.",
    fix=f"Read the new text as a model would. {APPROVE} A waiver covers "
    " dates, numbers and paths, but no new word.",
    source=f"{SPEC}/server/tools",
    needs=("chance",),
)
DEFAULT_CHANGED: Final = Rule(
    "default-changed",
    "review",
    "A default changed",
    group="contract",
    why="A call that leaves the argument out is still accepted, but may now do something else.",
    fix=f"Check the callers that rely on the old default. {APPROVE}",
    source=f"{SPEC}/server/tools",
)
FORMAT_CHANGED: Final = Rule(
    "format-changed",
    "review",
    "A value's format or a resource's media type changed",
    group="contract",
    why="Some validators enforce a format and others ignore it, so the schema alone cannot say who breaks.",
    fix=f"Check that earlier values still work. {APPROVE}",
    source=f"{SPEC}/server/tools",
)
ANNOTATION_CHANGED: Final = Rule(
    "annotation-changed",
    "review",
    "A hint or other metadata changed",
    group="contract",
    why="Hosts act on metadata: a tool that is marked read-only may be run without asking anyone.",
    fix=f"Check that it is true of the tool. {APPROVE}",
    source=f"{SPEC}/server/tools",
)


_NOTE_RULES: Final = {
    "description": DESCRIPTION_CHANGED,
    "default": DEFAULT_CHANGED,
    "format": FORMAT_CHANGED,
}


def note_change(pair: SchemaPair, note: NoteEdit) -> SchemaChange:
    before, after = (text and json.loads(text) for text in (note.before, note.after))
    message = sentences.describe_edit(
        f"the {note.keyword} of {pair.subject(note.location.path)}", before, after
    )
    added = new_words(before, after) if note.keyword == "description" else None
    return SchemaChange(
        _NOTE_RULES.get(note.keyword, ANNOTATION_CHANGED), message, note.location.path, new_words=added
    )
