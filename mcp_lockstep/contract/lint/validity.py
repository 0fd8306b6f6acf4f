"""The parts of a schema as lint walks them, and whether the schema is valid at all."""

import graphlib
import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any, Final

import jsonschema_rs

from mcp_lockstep.documents import spell
from mcp_lockstep.json_schema.structure import (
    References,
    Trail,
    children,
    map_subschemas,
    resolve,
)
from mcp_lockstep.rules import SPEC, Rule


@dataclass(frozen=True)
class LintFault:
    """What lint finds in one definition, before it is known whose that is or on which line it stands."""

    rule: Rule
    pointer: Trail
    message: str
    path: str = ""
    """The argument or field, as a caller would name it."""


def as_json(value: Any) -> str:
    """A value for a message. A long one is left out whole: cut short, a secret in it could not be masked."""
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= 200 else "a long value"


DEFAULT_DIALECT: Final = "2020-12"
DIALECTS: Final = {
    "2020-12": "https://json-schema.org/draft/2020-12/schema",
    "2019-09": "https://json-schema.org/draft/2019-09/schema",
    "draft-07": "http://json-schema.org/draft-07/schema",
    "draft-06": "http://json-schema.org/draft-06/schema",
    "draft-04": "http://json-schema.org/draft-04/schema",
}
# The keywords whose subschemas describe the very value that their parent describes.
IN_PLACE: Final = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
)

_BY_ADDRESS: Final = {address.partition("://")[2]: name for name, address in DIALECTS.items()}
_ELEMENTS: Final = frozenset({"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"})
_MEMBERS: Final = frozenset(
    {"additionalProperties", "patternProperties", "unevaluatedProperties", "propertyNames"}
)


@dataclass(frozen=True)
class Subschema:
    """One schema object inside a schema, and how it is reached."""

    schema: dict[str, Any]
    pointer: Trail = ()
    keywords: tuple[str, ...] = ()
    """The keywords that lead here from the root."""
    path: str = ""
    dialect: str = DEFAULT_DIALECT

    @property
    def name(self) -> str:
        return self.path or "the schema"

    @property
    def types(self) -> list[str]:
        declared = self.schema.get("type", [])
        return [declared] if isinstance(declared, str) else list(declared)

    def fault(self, rule: Rule, keyword: str, predicate: str) -> LintFault:
        return LintFault(rule, (*self.pointer, keyword), f"{self.name} {predicate}", self.path)

    def without_children(self) -> dict[str, Any]:
        """This part alone, with the parts inside it emptied."""
        return map_subschemas(self.schema, lambda child: {} if isinstance(child, dict) else child)


class SchemaTree:
    """Every part of a schema, each visited once. References are looked up, never expanded or fetched."""

    def __init__(self, schema: dict[str, Any]) -> None:
        self.references = References(schema)
        self._parts: dict[Trail, Subschema] = {}
        self._referring: list[Subschema] = []
        self._targets: dict[Trail, Subschema | bool] = {}
        self._walk(Subschema(schema, dialect=declared_dialect(schema) or DEFAULT_DIALECT))
        # The list grows on the way, because a target may stand under an unknown keyword, such as OpenAPI's.
        for part in self._referring:
            trail, target = self.references.follow(part.schema, part.schema["$ref"]) or ((), None)
            if isinstance(target, dict) and trail not in self._parts:
                self._walk(Subschema(target, trail, ("$ref",), ".".join(map(str, trail)), self.root.dialect))
            if isinstance(target, dict | bool):
                self._targets[part.pointer] = target if isinstance(target, bool) else self._parts[trail]

    def __iter__(self) -> Iterator[Subschema]:
        return iter(self._parts.values())

    @property
    def root(self) -> Subschema:
        return self._parts[()]

    def target(self, part: Subschema) -> Subschema | bool | None:
        """What the part's `$ref` leads to, if it has one that leads anywhere."""
        return self._targets.get(part.pointer)

    def below(self, part: Subschema, keyword: str) -> list[Subschema]:
        return [
            self._parts[part.pointer + steps] for steps, _ in children({keyword: part.schema.get(keyword)})
        ]

    def _walk(self, part: Subschema) -> None:
        self._parts[part.pointer] = part
        if isinstance(part.schema.get("$ref"), str):
            self._referring.append(part)
        for steps, schema in children(part.schema):
            if (pointer := part.pointer + steps) not in self._parts:
                # Only a part with an address of its own may declare another dialect.
                has_address = isinstance(schema.get("id" if part.dialect == "draft-04" else "$id"), str)
                dialect = (has_address and declared_dialect(schema)) or part.dialect
                keywords = (*part.keywords, str(steps[0]))
                self._walk(Subschema(schema, pointer, keywords, _path(part.path, steps), dialect))


def declared_dialect(schema: dict[str, Any]) -> str | None:
    return _BY_ADDRESS.get(str(schema.get("$schema")).partition("://")[2].removesuffix("#"))


def _path(above: str, steps: Trail) -> str:
    keyword, last = steps[0], steps[-1]
    if keyword in IN_PLACE:
        return above
    if keyword in _ELEMENTS:
        return f"{above}[{last if isinstance(last, int) else ''}]"
    name = "*" if keyword in _MEMBERS else str(last) if keyword == "properties" else ".".join(map(str, steps))
    return f"{above}.{name}" if above else name


LONGEST_PATTERN: Final = 10_000

_HINTS: Final = {
    ("exclusiveMinimum", bool): "give the bound itself, as a number",
    ("exclusiveMaximum", bool): "give the bound itself, as a number",
    ("required", bool): "name the property in its parent's `required` list",
    ("items", list): "a tuple is written with `prefixItems`",
    ("type", str): "the types are array, boolean, integer, null, number, object and string",
}
# How `re` begins its message for the mistakes that every regex engine refuses.
_BROKEN: Final = (
    "unterminated",
    "missing )",
    "unbalanced",
    "nothing to repeat",
    "min repeat",
    "bad escape (end",
)


SCHEMA_INVALID: Final = Rule(
    "schema-invalid",
    "error",
    "A schema is not valid in its dialect of JSON Schema",
    group="lint",
    why="Hosts that validate the schema drop the tool, or fail every request while the server is connected. "
    "A schema without `$schema` is read as 2020-12.",
    fix="Correct the keyword. Schemas converted from OpenAPI 3.0 often keep spellings that 2020-12 dropped.",
    source=f"{SPEC}/basic#json-schema-usage",
)


def invalid_keywords(parts: SchemaTree) -> Iterator[LintFault]:
    for part in parts:
        for place, value, cause in dialect_errors(part, part.dialect):
            cause = _HINTS.get((spell(place), type(value)), cause)
            message = f"{part.name} is not valid JSON Schema {part.dialect}: {cause}"
            if place:
                message = (
                    f"{part.name} has {spell(place)}: {as_json(value)}, which {part.dialect} refuses; {cause}"
                )
            yield LintFault(SCHEMA_INVALID, part.pointer + place, message, part.path)


def dialect_errors(part: Subschema, dialect: str) -> list[tuple[Trail, Any, str]]:
    # Part by part, an error names the keyword at fault and not some combinator far above it.
    return errors(_metaschema(dialect), part.without_children())


def errors(validator: jsonschema_rs.Validator, value: Any) -> list[tuple[Trail, Any, str]]:
    """The place, the value there and the cause of each error; one for each place."""
    try:
        found = [] if validator.is_valid(value) else list(validator.iter_errors(value))
    except UnicodeError:  # JSON can spell half of a surrogate pair, and Rust cannot hold one.
        return errors(validator, json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace")))
    by_place = {(tuple(error.instance_path), _missing(error)): error for error in reversed(found)}
    return [(place, error.instance, _cause(error)) for (place, _), error in reversed(by_place.items())]


DIALECT_UNSUPPORTED: Final = Rule(
    "dialect-unsupported",
    "warning",
    "A schema declares a dialect that is older than draft-06, or unknown",
    group="lint",
    why="Clients need only support 2020-12, and must refuse a dialect that they do not support.",
    fix="Write the schema in 2020-12, and leave `$schema` out.",
    source=f"{SPEC}/basic#json-schema-usage",
)


def unsupported_dialect(root: Subschema) -> Iterator[LintFault]:
    if "$schema" in root.schema and declared_dialect(root.schema) in (None, "draft-04"):
        stamp = as_json(root.schema["$schema"])
        yield root.fault(DIALECT_UNSUPPORTED, "$schema", f"declares {stamp}, which clients may refuse")


REF_UNRESOLVED: Final = Rule(
    "ref-unresolved",
    "error",
    "A `$ref` leads to no schema: its target is missing, or it only leads back to itself",
    group="lint",
    why="No validator can use the schema, so clients fail as they list or call the tool.",
    fix="Ship the definition inside this schema. Each input and output schema is a document of its own.",
    source="https://github.com/google-labs-code/stitch-sdk/issues/367",
)
REF_REMOTE: Final = Rule(
    "ref-remote",
    "warning",
    "A `$ref` points to a network address",
    group="lint",
    why="Clients must not fetch it by default, and should reject the schema.",
    fix="Copy the definition under `$defs`, and refer to it there.",
    source=f"{SPEC}/basic#json-schema-usage",
)


def broken_references(parts: SchemaTree) -> Iterator[LintFault]:
    referring = [part for part in parts if isinstance(part.schema.get("$ref"), str)]
    for part in referring:
        reference = part.schema["$ref"]
        if parts.target(part) is not None:
            continue
        base = parts.references.base_of(part.schema)
        document = resolve(base, reference)[0]
        if document != base and document.startswith(("http://", "https://")):
            yield part.fault(
                REF_REMOTE, "$ref", f"refers to {as_json(reference)}, which clients do not fetch"
            )
        else:
            yield part.fault(
                REF_UNRESOLVED, "$ref", f"refers to {as_json(reference)}, where there is no schema"
            )
    if referring and (loop := _reference_cycle(parts)):
        part = next(part for part in referring if part.pointer in loop)
        yield part.fault(REF_UNRESOLVED, "$ref", "refers back to itself, so validation never ends")


PATTERN_UNPORTABLE: Final = Rule(
    "pattern-unportable",
    "warning",
    "A pattern is not a JavaScript regular expression in Unicode mode",
    group="lint",
    why="That is the syntax of JSON Schema. Validators written in JavaScript cannot compile the schema.",
    fix="Drop what only one engine knows, such as `(?P<name>`, `(?i)` and `\\Z`, and escape a literal hyphen "
    "that follows `\\w` in brackets.",
    source=f"{SPEC}/basic#json-schema-usage",
)


def bad_patterns(part: Subschema) -> Iterator[LintFault]:
    for keyword, pattern in patterns(part):
        if len(pattern) > LONGEST_PATTERN or not errors(format_validator("regex"), pattern):
            continue
        if (mistake := python_error(pattern)) and mistake.startswith(_BROKEN):
            yield part.fault(SCHEMA_INVALID, keyword, f"has the broken pattern {as_json(pattern)}: {mistake}")
        else:
            predicate = f"has the pattern {as_json(pattern)}, which JavaScript validators cannot compile"
            yield part.fault(PATTERN_UNPORTABLE, keyword, predicate)


def patterns(part: Subschema) -> Iterator[tuple[str, str]]:
    if "pattern" in part.schema:
        yield "pattern", part.schema["pattern"]
    for pattern in part.schema.get("patternProperties", ()):
        yield "patternProperties", pattern


@cache
def format_validator(name: str) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for({"format": name}, validate_formats=True)


@cache
def _metaschema(dialect: str) -> jsonschema_rs.Validator:
    # The library holds the metaschemas, so this reference fetches nothing.
    schema = {"$schema": DIALECTS[dialect], "$ref": DIALECTS[dialect]}
    return jsonschema_rs.validator_for(schema, validate_formats=False, mask="the value")


def _missing(error: jsonschema_rs.ValidationError) -> str:
    return error.message if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Required) else ""


def _cause(error: jsonschema_rs.ValidationError) -> str:
    if isinstance(error.kind, jsonschema_rs.ValidationErrorKind.AnyOf):
        return "the value has none of the forms that the keyword takes"
    return error.message


def _reference_cycle(parts: SchemaTree) -> frozenset[Trail]:
    """The parts of a circle of references that never descends into the value, if there is one."""
    graph: graphlib.TopologicalSorter[Trail] = graphlib.TopologicalSorter()
    for part in parts:
        nested = [
            child
            for keyword in sorted(IN_PLACE.intersection(part.schema))
            for child in parts.below(part, keyword)
        ]
        graph.add(
            part.pointer,
            *(other.pointer for other in (*nested, parts.target(part)) if isinstance(other, Subschema)),
        )
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        return frozenset(error.args[1])
    return frozenset()


def python_error(pattern: str) -> str | None:
    """Why Python's `re` cannot compile a pattern, or None if it can."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            re.compile(pattern)
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            return str(error)
    return None
