"""JSON as editors save their settings: with comments, and with a comma before a closing bracket."""

import re
from typing import Final

from mcp_lockstep.documents import Document
from mcp_lockstep.documents.strict_json import parse_json

# A string or a comment that is never closed runs to the end, so that nothing is searched twice.
_STRING: Final = r'"(?:[^"\\\n]|\\.)*"?'
_COMMENT: Final = re.compile(rf"{_STRING}|(//[^\n]*|/\*(?s:.*?)(?:\*/|\Z))")
_LAST_COMMA: Final = re.compile(rf"{_STRING}|(,)(?=\s*[\]}}])")


def parse_jsonc(text: str, name: str) -> Document:
    """Parse JSON with comments and last commas. They become blanks, so lines and columns stay the same."""

    def blanked(match: re.Match[str]) -> str:
        return re.sub(r"[^\n]", " ", match[0]) if match[1] else match[0]

    return parse_json(_LAST_COMMA.sub(blanked, _COMMENT.sub(blanked, text)), name)
