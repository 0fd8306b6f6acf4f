"""Changes to the values that a schema allows: those that break a caller, and those that do not."""

from collections.abc import Iterator
from typing import Final

from mcp_lockstep.contract.changes import sentences
from mcp_lockstep.contract.changes.counterexamples import Counterexample
from mcp_lockstep.contract.changes.schema_pair import APPROVE, APPROVE_BREAK, SchemaChange, SchemaPair
from mcp_lockstep.findings import NO_WITNESS
from mcp_lockstep.json_schema.limits import Undecided
from mcp_lockstep.json_schema.solver.search import Solver
from mcp_lockstep.rules import SPEC, Rule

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
