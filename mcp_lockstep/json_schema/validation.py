"""Holding a value to a schema with `jsonschema`: offline, and in bounded time."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any, Final

from mcp_lockstep.documents import spell
from mcp_lockstep.json_schema.limits import Exhausted, Undecided, budget, deadline
from mcp_lockstep.json_schema.patterns import matches
from mcp_lockstep.json_schema.structure import dialect_of, map_subschemas, masked, subschemas

__all__ = ["Keyword", "Undecided", "Validator", "Violation", "is_valid", "violations"]

# How many subschemas may be visited: each a few times, and a narrow union at each part of the value.
BASE_STEPS: Final = 10_000
STEPS_PER_SUBSCHEMA: Final = 4
STEPS_PER_VALUE: Final = 200
_SECONDS: Final = 10
_MOST_PARTS: Final = 1_000_000
MOST_VIOLATIONS: Final = 20


@dataclass(frozen=True)
class Violation:
    path: str
    """The place in the value, such as `hits[0].url`. Empty for the whole value."""
    message: str
    keyword: str


Keyword = Callable[[Any, Any], str | None]
"""Given a keyword's setting and a value, what is wrong with the value, or None."""
Keywords = tuple[tuple[str, Keyword], ...]


def violations(
    schema: Any, value: Any, most: int = MOST_VIOLATIONS, keywords: Keywords = ()
) -> list[Violation]:
    """What is wrong with a value, in the schema's own dialect. `format` is a note, not a rule.

    `keywords` replace the usual checks of those names.
    Raises Undecided if the schema is invalid, needs another document or costs too much.
    """
    return [_violation(error) for error in _validator_of(json.dumps(schema), keywords).errors(value, most)]


def is_valid(schema: Any, value: Any) -> bool:
    """Whether a value fits a schema. Raises Undecided as `violations` does."""
    return _validator_of(json.dumps(schema)).accepts(value)


@lru_cache(maxsize=32)
def _validator_of(text: str, keywords: Keywords = ()) -> "Validator":
    return Validator(json.loads(text), keywords)


class Validator:
    """One schema, prepared once for many values."""

    def __init__(self, schema: Any, keywords: Keywords = ()) -> None:
        self._schema, self._keywords = schema, keywords

    def accepts(self, value: Any) -> bool:
        return not self.errors(value, 1)

    def errors(self, value: Any, most: int) -> list[Any]:
        from referencing.exceptions import Unresolvable

        with deadline(_SECONDS), budget() as account:
            parts = list(islice(_parts(value), _MOST_PARTS + 1))
            if len(parts) > _MOST_PARTS:
                raise Undecided(f"the value has more than {_MOST_PARTS:,} parts")
            account.steps = (
                BASE_STEPS + STEPS_PER_SUBSCHEMA * len(self._subschemas) + STEPS_PER_VALUE * len(parts)
            )
            try:
                if self._has_name_patterns:
                    validator = self._for_names(
                        {name for part in parts if isinstance(part, dict) for name in part}
                    )
                else:
                    validator = self._for_any_value
                return list(validator.errors(value, most))
            except (Undecided, Exhausted, RecursionError):
                raise
            except Unresolvable as error:
                raise Undecided(
                    f"the reference {error.ref} is not in the schema, and is never fetched"
                ) from None
            except Exception as error:  # jsonschema fails in any way on an invalid schema.
                cause = str(error).partition("\n")[0].removesuffix(" for validator with schema:")[:80]
                raise Undecided(f"the schema is not valid: {cause}") from error

    @cached_property
    def _subschemas(self) -> list[dict[str, Any]]:
        return [part for _, part in subschemas(self._schema)]

    @cached_property
    def _has_name_patterns(self) -> bool:
        return any("patternProperties" in part for part in self._subschemas)

    @cached_property
    def _for_any_value(self) -> Any:
        return self._for_names(set())

    def _for_names(self, names: set[str]) -> Any:
        from mcp_lockstep.json_schema.bounded_keywords import BoundedValidator

        return BoundedValidator(_prepared(self._schema, names), dialect_of(self._schema), self._keywords)


def _violation(error: Any) -> Violation:
    from jsonschema.exceptions import best_match

    error = best_match([error])
    message = error.message
    if error.validator == "additionalProperties":  # It would quote the patterns that `_prepared` wrote.
        message = re.sub(r"(?s)( not match any of the) regexes: .*", r"\1 declared names", message)
    if len(message) > 300 and len(message := masked(message)) > 300:
        message = f"{message[:150]} ... {message[-140:]}"
    return Violation(spell(list(error.absolute_path)), message, str(error.validator or "false"))


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _parts(part)


def _prepared(schema: Any, names: set[str]) -> Any:
    """A copy of a schema that judges values with these field names alike, within our limits."""
    if not isinstance(schema, dict):
        return schema
    copy = map_subschemas(schema, lambda child: _prepared(child, names))
    copy.pop("$schema", None)  # Where it finds one, jsonschema drops our keywords for its own.
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(copy.get(flag), bool) and copy.pop(flag) and bound in copy:  # Draft 4's spelling.
            copy[flag] = copy.pop(bound)
    if "patternProperties" in copy:
        # Three keywords hand these to `re`, which has no time limit: give it the names that match instead.
        copy["patternProperties"] = {
            _names_pattern([name for name in names if matches(pattern, name)], index): child
            for index, (pattern, child) in enumerate(copy["patternProperties"].items())
        }
    return copy


def _names_pattern(names: list[str], index: int) -> str:
    choices = "|".join(map(re.escape, sorted(names))) if names else "(?!)"
    return rf"^(?:{choices})\Z(?#{index})"
