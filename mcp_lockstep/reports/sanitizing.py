"""Making text from a server, a test or a command harmless in a terminal, in a CI runner's log and in XML."""

import re
import sys
from typing import Final

from mcp_lockstep.secrets import mask, mask_name

# Control characters, direction overrides, and the code points that XML cannot hold.
_UNPRINTABLE: Final = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
# A CI runner obeys a line of the log that starts with `::` or holds `##[`.
_RUNNER_COMMAND: Final = re.compile(r"^[^\S\n]*::|##(vso)?\[", re.MULTILINE)
_COLOUR_OR_CR: Final = re.compile(r"\x1b\[[0-9;]*m|\r(?=\n)")
_JUNIT_NUMBERS: Final = ("tests", "failures", "errors", "skipped", "time", "timestamp", "line")
_JUNIT_NAMES: Final = ("name", "classname", "file", "type")


def printable(text: str) -> str:
    """Text that cannot steer a terminal or a CI runner, or break XML. Such characters become `\\uXXXX`."""
    return _RUNNER_COMMAND.sub(lambda match: match[0][:-1] + _escaped(match[0][-1]), _without_controls(text))


def sanitize(text: str) -> str:
    """Another program's output, one line or many: without colours, masked and printable."""
    return printable(mask(_COLOUR_OR_CR.sub("", text)))


def sanitize_junit(document: str) -> str:
    """Another program's JUnit XML, with every text inert, and well-formed unless its markup was broken."""
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(_without_controls(_COLOUR_OR_CR.sub("", document)))
    except ElementTree.ParseError:
        return sanitize(document)
    for element in root.iter():
        element.text, element.tail = sanitize(element.text or ""), sanitize(element.tail or "")
        for key, value in element.items():
            if key not in _JUNIT_NUMBERS:
                element.set(key, printable(mask_name(value)) if key in _JUNIT_NAMES else sanitize(value))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _without_controls(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: _escaped(match[0]), text)


def _escaped(character: str) -> str:
    return f"\\u{ord(character):04x}"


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
