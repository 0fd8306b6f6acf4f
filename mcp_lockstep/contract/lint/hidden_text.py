"""Characters in a definition that a model reads and a person does not see."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any, Final

from mcp_lockstep.contract.lint.faults import LintFault
from mcp_lockstep.documents import spell
from mcp_lockstep.documents.walk import strings
from mcp_lockstep.rules import Rule

# The flags of England, Scotland and Wales are the only emoji that are spelled with tag characters.
_FLAG_EMOJI: Final = [
    "\U0001f3f4" + "".join(chr(0xE0000 + ord(letter)) for letter in f"gb{region}\x7f")
    for region in ("eng", "sct", "wls")
]
_NO_WIDTH: Final = "\u200b-\u200f\u2060-\u2064\ufe00-\ufe0f\ufeff\U000e0100-\U000e01ef"
# Scripts and emoji need a joiner or a selector here and there. It takes a run of them to carry a message.
_HIDDEN: Final = re.compile(
    f"[\U000e0000-\U000e007f\u202d\u202e]|[{_NO_WIDTH}]{{4}}|\x1b\\[|(?<=[A-Za-z])[{_NO_WIDTH}](?=[A-Za-z])"
)


HIDDEN_CHARACTERS: Final = Rule(
    "hidden-characters",
    "warning",
    "A definition holds characters that are invisible, or that change how its text is shown",
    group="lint",
    why="The user who approves the tool, and whoever reviews the contract, see another text than the model "
    "does. That is how instructions are smuggled in.",
    fix="Remove them. If you did not put them there, find out who did.",
    source="https://github.com/blitzcrieg1/agentmetry/issues/152",
)


def hidden_characters(definition: Any) -> Iterator[LintFault]:
    """A fault for each text that holds a character which a model reads and a person does not see."""
    for pointer, text in strings(definition):
        for flag in () if text.isascii() else _FLAG_EMOJI:
            text = text.replace(flag, "")
        if hidden := _HIDDEN.search(text):
            first = hidden.group()[0]
            named = f"U+{ord(first):04X} {unicodedata.name(first, '')}".strip()
            place = spell(pointer).encode("ascii", "backslashreplace").decode() or "a key"
            yield LintFault(HIDDEN_CHARACTERS, tuple(pointer), f"{place} holds the hidden character {named}")
