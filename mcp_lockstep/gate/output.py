"""What a session's commands print, made safe for a terminal or a CI log: no secrets or control codes."""

import re
import sys
from typing import Final

from mcp_lockstep.reports.sanitizing import printable, sanitize
from mcp_lockstep.secrets import mask_name

_COLOUR: Final = re.compile(r"\x1b\[[0-9;]*m")
_CONTROL: Final = re.compile(rf"{_COLOUR.pattern}|[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_OUR_ANNOTATION: Final = re.compile(r"^(::(?:error|warning|notice) [^:\n]*title=.*)", re.MULTILINE)
_PROMPT_ENDINGS: Final = (b") ", b"] ", b": ", b"? ", b"> ")


def safe_text(text: str, *, annotations: bool = False) -> str:
    """With `annotations`, the lines that `--format github` writes keep their meaning for GitHub."""
    text = _CONTROL.sub("", text)
    parts = _OUR_ANNOTATION.split(text) if annotations else [text]
    # Every second part is an annotation, in whose `file=` a folder such as ${HOME} has to stay.
    return "".join(
        f"::{printable(mask_name(part[2:]))}" if index % 2 else sanitize(part)
        for index, part in enumerate(parts)
    )


class OutputRelay:
    """Copies a command's output to ours in whole lines, so that a secret is never seen in halves."""

    def __init__(self, *, annotations: bool) -> None:
        self._annotations = annotations
        self._on_terminal = sys.stdout.isatty()
        self._pending = bytearray()

    def feed(self, chunk: bytes) -> None:
        # Someone at a terminal must see a prompt, such as pdb's, though no line break follows it.
        prompting = self._on_terminal and chunk.endswith(_PROMPT_ENDINGS)
        end = len(chunk) if prompting else chunk.rfind(b"\n") + 1
        if end:
            self._write(self._pending + chunk[:end])
            self._pending.clear()
        self._pending += chunk[end:]

    def close(self) -> None:
        if self._pending:
            self.feed(b"\n")

    def _write(self, content: bytearray) -> None:
        text = content.decode(errors="replace").replace("\r\n", "\n")
        shown = safe_text(text, annotations=self._annotations)
        if self._on_terminal and text != shown == _COLOUR.sub("", text):
            shown = f"{text}\x1b[0m"  # Only colours were taken out, and a terminal can have them.
        sys.stdout.flush()
        sys.stdout.buffer.write(shown.encode())
        sys.stdout.buffer.flush()
