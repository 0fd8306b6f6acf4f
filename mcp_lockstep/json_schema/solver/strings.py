"""Building a string: one that suits its format if that fits, else a plain one, else by its patterns."""

import json
import re
from collections.abc import Iterator
from typing import Any, Final

from mcp_lockstep.json_schema.limits import Undecided
from mcp_lockstep.json_schema.solver.automata import INEXACT, shortest_match
from mcp_lockstep.json_schema.solver.goal import NONE, Goal
from mcp_lockstep.json_schema.solver.terms import Note, Pattern, Values
from mcp_lockstep.json_schema.values import canonical

_LONGEST_STRING: Final = 1 << 21

# Examples may be sent to a real program, so every host and address is one that is reserved and leads nowhere.
_FORMAT_EXAMPLES: Final = {
    "base64": "eA==",
    "byte": "eA==",
    "date": "2024-01-02",
    "date-time": "2024-01-02T03:04:05Z",
    "duration": "P1D",
    "email": "user@example.invalid",
    "hostname": "example.invalid",
    "idn-email": "user@example.invalid",
    "idn-hostname": "example.invalid",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "iri": "https://example.invalid/",
    "json-pointer": "/x",
    "relative-json-pointer": "0/x",
    "time": "03:04:05Z",
    "uri": "https://example.invalid/",
    "url": "https://example.invalid/",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "uuid4": "123e4567-e89b-42d3-a456-426614174000",
}
# Regex engines disagree about line breaks and about letters beyond ASCII: avoid both if possible.
_PREFERRED_PATTERNS: Final = ("^[ -~]+$", r"^[^\x00-\x1f\u2028\u2029]*$", "[ -~]$")


def build_string(goal: Goal) -> Any:
    """A string that suits its format if that fits, else a plain one, else one from its patterns, or NONE."""
    least, most = goal.sizes("string")
    if least > most:
        return NONE
    if least > _LONGEST_STRING:
        raise Undecided(f"an example would be longer than {_LONGEST_STRING:,} characters")
    wanted = [atom.text for atom in goal.having(Pattern)]
    barred = [atom.text for atom in goal.failing(Pattern)]
    if not set(wanted).isdisjoint(barred):
        return NONE
    text = goal.pick(_string_guesses(goal, int(min(max(least, 1), most))))
    if text is not NONE:
        return text
    excluded = {value for atom in goal.failing(Values) for value in atom.texts}
    while (text := shortest_match(wanted, barred, least, most)) is not None:
        for preferred in () if re.search(_PREFERRED_PATTERNS[0] + r"(?!\n)", text) else _PREFERRED_PATTERNS:
            if (better := shortest_match([*wanted, preferred], barred, least, most)) is not None:
                text = better
                break
        if canonical(text) not in excluded:
            if goal.pick([text]) is NONE:
                raise Undecided(INEXACT)
            return text
        barred.append(f"^{re.escape(text)}$")
    return NONE


def _string_guesses(goal: Goal, length: int) -> Iterator[str]:
    formats = (str(json.loads(note.text)) for note in goal.having(Note))
    yield from (_FORMAT_EXAMPLES[name] for name in formats if name in _FORMAT_EXAMPLES)
    yield "x" * length
    taken = sum(len(atom.texts) for atom in goal.failing(Values))
    if taken and not goal.having(Pattern):
        yield "y" * length
        yield f"x{taken}".ljust(length, "x")
    # Long runs are guessed, because the search takes a step for each character.
    yield from (letter * length for letter in "a0A" if length > 100)
