"""Valid schemas that work against themselves. What is reported is certain, but not all is found."""

import math
from collections.abc import Iterator
from typing import Any, Final

import jsonschema_rs

from mcp_lockstep.contract.lint.validity import IN_PLACE, LintFault, SchemaTree, Subschema, as_json
from mcp_lockstep.json_schema.structure import BOUNDS, SIZE_UNITS, SIZES, TYPE_NAMES, Trail
from mcp_lockstep.rules import SPEC, Rule

# References multiply the work. Past these limits a part is judged by fewer of the schemas that bind it.
_MOST_JOINED: Final = 16
_MOST_VALUES: Final = 1000
_MOST_JOINED_CHARACTERS: Final = 1_000_000

# Keywords that take no time to check: no pattern, no reference.
_PLAIN: Final = frozenset({"type", "enum", "const", *BOUNDS, *SIZES})
# Keywords that can leave no value in ways that only the solver sees.
_INTRICATE: Final = IN_PLACE | {
    *("$ref", "pattern", "multipleOf", "minItems", "contains"),
    *("minProperties", "maxProperties", "propertyNames", "dependentRequired"),
}
_SOLVER_STEPS: Final = 20_000


SCHEMA_UNSATISFIABLE: Final = Rule(
    "schema-unsatisfiable",
    "error",
    "A schema contradicts itself",
    group="lint",
    why="No value fits it, so every call or result that holds one is refused.",
    fix="Correct one of the keywords that conflict.",
    source=f"{SPEC}/basic#json-schema-usage",
)


def contradictions(parts: SchemaTree, is_input: bool) -> Iterator[LintFault]:
    budget = _MOST_JOINED_CHARACTERS
    impossible: dict[Trail, tuple[Subschema, str]] = {}
    for part in parts:
        if "not" in part.keywords or "if" in part.keywords:  # There, fitting nothing is no fault.
            continue
        joined = _joined(parts, part) if budget > 0 else [part]
        budget -= sum(len(repr(other.without_children())) for other in joined[1:])
        schemas = [other.schema for other in joined if not _ignored(other)]
        if reason := _conflict(schemas):
            impossible[part.pointer] = part, reason
        else:
            yield from _refused_values(part, schemas)
            yield from _undeclared(part)
    for part, reason in impossible.values():
        if not any(other.pointer in impossible for other in _also_required(parts, part)):
            yield LintFault(SCHEMA_UNSATISFIABLE, part.pointer, f"{part.name} {reason}", part.path)
    intricate = any(not _INTRICATE.isdisjoint(part.schema) for part in parts)
    if is_input and intricate and not impossible and _nothing_fits(parts.root):
        yield LintFault(SCHEMA_UNSATISFIABLE, (), "no call can fit all that the input schema requires")


def _nothing_fits(root: Subschema) -> bool:
    """Ask the solver, which sees conflicts that span several parts. It is slow to import."""
    from mcp_lockstep.json_schema.limits import Undecided, budget
    from mcp_lockstep.json_schema.solver.rewriting import without_notes
    from mcp_lockstep.json_schema.solver.search import Solver
    from mcp_lockstep.json_schema.solver.translate import translate

    try:
        with budget(_SOLVER_STEPS):
            return Solver().is_empty(without_notes(translate(root.schema)))
    except Undecided:
        return False


def _ignored(part: Subschema) -> bool:
    """Whether a part's keywords mean nothing, as they do beside a reference up to draft-07."""
    return "$ref" in part.schema and part.dialect.startswith("draft-")


def _also_required(parts: SchemaTree, part: Subschema) -> list[Subschema]:
    target = parts.target(part)
    members = [] if _ignored(part) else parts.below(part, "allOf")
    return [target, *members] if isinstance(target, Subschema) else members


def _joined(parts: SchemaTree, part: Subschema) -> list[Subschema]:
    """The part, and the others that a value must fit in order to fit it."""
    joined = [part]
    for member in joined:
        joined += _also_required(parts, member)[: _MOST_JOINED - len(joined)]
    return joined


def _conflict(schemas: list[dict[str, Any]]) -> str | None:
    types = set(TYPE_NAMES)
    declared = [schema["type"] for schema in schemas if "type" in schema]
    for named in declared:
        names = {named} if isinstance(named, str) else set(named)
        types &= names | ({"integer"} if "number" in names else set())
    if not types:
        return f"must have the types {' and '.join(dict.fromkeys(map(as_json, declared)))} at once"
    for kind, unit in SIZE_UNITS.items():
        least, most = f"min{unit}", f"max{unit}"
        low, high = max(_numbers(schemas, least), default=0), min(_numbers(schemas, most), default=math.inf)
        if kind in types and low > high:
            return f"has {least} {low} above {most} {high}"
    return (
        ("integer" in types and _empty_range(schemas, whole="number" not in types))
        or ("object" in types and _forbidden_requirement(schemas))
        or _no_value_left(schemas)
    )


def _numbers(schemas: list[dict[str, Any]], keyword: str) -> list[float]:
    return [schema[keyword] for schema in schemas if type(schema.get(keyword)) in (int, float)]


def _empty_range(schemas: list[dict[str, Any]], whole: bool) -> str | None:
    bounds = [(keyword, value) for keyword in BOUNDS for value in _numbers(schemas, keyword)]
    for lower, low in (bound for bound in bounds if bound[0] in BOUNDS[:2]):
        for upper, high in (bound for bound in bounds if bound[0] in BOUNDS[2:]):
            first = math.ceil(low) if lower == "minimum" else math.floor(low) + 1
            last = math.floor(high) if upper == "maximum" else math.ceil(high) - 1
            closed = (lower, upper) == ("minimum", "maximum")
            if first > last if whole else low > high or (low == high and not closed):
                return (
                    f"allows no {'integer' if whole else 'number'} between {lower} {low} and {upper} {high}"
                )
    return None


def _forbidden_requirement(schemas: list[dict[str, Any]]) -> str | None:
    required = [name for schema in schemas for name in schema.get("required", ())]
    for schema in schemas:
        others = "patternProperties" in schema or schema.get("additionalProperties", True)
        for name in required:
            if schema.get("properties", {}).get(name, others) is False:
                cause = "its schema" if name in schema.get("properties", {}) else "additionalProperties"
                return f"requires {as_json(name)}, which is forbidden because {cause} is false"
    return None


def _no_value_left(schemas: list[dict[str, Any]]) -> str | None:
    for schema in schemas:
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        if values == []:
            return "has an empty enum"
        if values is not None:
            refused = _refused(values, schemas)
            return (
                f"allows only {as_json(values)}, which its other keywords refuse"
                if refused == values
                else None
            )
    return None


SCHEMA_REFUSES_OWN_VALUE: Final = Rule(
    "schema-refuses-own-value",
    "warning",
    "A default or an enum value does not fit the schema that it stands in",
    group="lint",
    why="Models and forms send the values that a schema shows them, and are then refused.",
    fix="Correct the value, or widen the schema.",
    source=f"{SPEC}/basic#json-schema-usage",
)


def _refused_values(part: Subschema, schemas: list[dict[str, Any]]) -> Iterator[LintFault]:
    # Python's `name: str = None` says `default: null` and means no default.
    if (default := part.schema.get("default")) is not None and _refused([default], schemas):
        yield part.fault(SCHEMA_REFUSES_OWN_VALUE, "default", f"refuses its own default, {as_json(default)}")
    if refused := _refused(part.schema.get("enum", []), schemas[:1] if not _ignored(part) else []):
        yield part.fault(SCHEMA_REFUSES_OWN_VALUE, "enum", f"refuses {as_json(refused)} from its own enum")


def _refused(values: list[Any], schemas: list[dict[str, Any]]) -> list[Any]:
    if not values or not schemas:
        return []
    plain = [
        {
            key: value
            for key, value in schema.items()
            if key in _PLAIN and (key != "enum" or len(value) <= _MOST_VALUES)
        }
        for schema in schemas
    ]
    try:
        validator = jsonschema_rs.Draft202012Validator({"allOf": plain})
        return [value for value in values[:_MOST_VALUES] if not validator.is_valid(value)]
    except ValueError:  # Draft-04's boolean bounds, or text that is not Unicode: nothing is certain.
        return []


REQUIRED_UNDECLARED: Final = Rule(
    "required-undeclared",
    "error",
    "A required property is not among the declared ones",
    group="lint",
    why="It is usually left over from a rename. The model is not told what to send, and the Gemini API "
    "refuses the whole request.",
    fix="Declare the property, or take it out of `required`.",
    source="https://github.com/google-gemini/gemini-cli/issues/1458",
)


def _undeclared(part: Subschema) -> Iterator[LintFault]:
    schema = part.schema
    declared_elsewhere = (
        not IN_PLACE.isdisjoint((*part.keywords[-1:], *schema))
        or part.keywords[-1:] in (("$defs",), ("definitions",))
        or any(schema.get(keyword) for keyword in ("$ref", "patternProperties", "additionalProperties"))
    )
    missing = [name for name in schema.get("required", ()) if name not in schema.get("properties", {})]
    if missing and "object" in part.types and not declared_elsewhere:
        names = ", ".join(map(as_json, missing))
        yield part.fault(REQUIRED_UNDECLARED, "required", f"requires {names}, which it does not declare")
