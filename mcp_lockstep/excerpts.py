"""Short quotations of what a server sent. Secrets are masked first: a cut one may not be recognised."""

import json
import re
from collections.abc import Sequence
from typing import Any, Final

from mcp_lockstep.secrets import mask

_MOST_READ: Final = 8192
_TAIL_LINES: Final = 15
# A frame of a Python traceback with its source, or one of a Node stack.
_FRAME: Final = re.compile(r'^( +)File ".*\n(?:\1 .*\n)*|^ +at \S.*(?:\d|\)|\{)\n', re.MULTILINE)
_IN_LIBRARY: Final = re.compile(r"\w-packages|[Ll]ib.python|<frozen |node_modules|<anonymous>")
_IN_NODE_ITSELF: Final = re.compile(r"^ +at .*\bnode:.*\n", re.MULTILINE)


def excerpt(value: Any, length: int = 300) -> str:
    """The start of a line from the wire, or of a value as JSON."""
    if isinstance(value, bytes):
        text = value[:_MOST_READ].decode(errors="backslashreplace")
    else:
        text = json.dumps(value, ensure_ascii=False)[:_MOST_READ]
    text = mask(text)
    return text if len(text) <= length else f"{text[:length]}…"


def log_excerpt(log: str) -> str:
    """The last lines of a log. Stack frames in libraries are left out, unless there are no others."""
    text = _IN_NODE_ITSELF.sub("", mask(log[-4 * _MOST_READ :]).replace("\r\n", "\n") + "\n")

    def own(frame: re.Match[str]) -> str:
        return "" if _IN_LIBRARY.search(frame[0].partition("\n")[0]) else frame[0]

    if any(map(own, _FRAME.finditer(text))):
        text = re.sub(r"\n\s*\n", "\n", _FRAME.sub(own, text))
        text = re.sub(r"(?m)^(?:The above exception.*\n)?Traceback .*\n(?! )", "", text)
    return "\n".join(line[-300:] for line in text.strip().splitlines()[-_TAIL_LINES:])


def stderr_tail(stderr: str) -> str:
    """The last lines of stderr, to end a message with."""
    lines = log_excerpt(stderr).splitlines()
    return "\nits stderr ends with:\n" + "\n".join(f"  {line}" for line in lines) if lines else ""


def some_of(names: Sequence[str], most: int = 12) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
