"""Making text from a server or a test harmless in a terminal, in a CI runner's log and in XML."""

import re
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
