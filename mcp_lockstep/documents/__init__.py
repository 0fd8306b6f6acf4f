"""Reading the JSON and YAML files that people write, and naming the line of whatever is wrong in them."""

import codecs
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.errors import InputError

Pointer = Sequence[str | int]

MAX_BYTES: Final = 32 * 1024 * 1024
MAX_DEPTH: Final = 128

# UTF-32 first: its little-endian mark begins with that of UTF-16.
_MARKS: Final = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


@dataclass(frozen=True)
class Document:
    name: str
    data: Any
    line: Callable[[Pointer], int]
    """The line of the value at a pointer, or of the nearest value above it that exists."""

    def error(self, pointer: Pointer, cause: str) -> InputError:
        place = f"{spell(pointer)}: " if pointer else ""
        return InputError(f"{self.name}:{self.line(pointer)}: {place}{cause}")


def spell(pointer: Pointer) -> str:
    """A pointer as people write it: `servers.python.command[0]`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in pointer).removeprefix(".")


def display(path: Path) -> str:
    """A path from the working folder where it lies below it."""
    here = Path.cwd()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def read(path: Path) -> Document:
    """Read a YAML file if its name says so, and anything else as JSON."""
    name = display(path)
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}") from error
    return parse(content, name)


def parse(content: bytes, name: str) -> Document:
    if len(content) > MAX_BYTES:
        raise InputError(f"{name}: is larger than the limit of {MAX_BYTES >> 20} MiB")
    text = _decode(content, name).replace("\r\n", "\n").replace("\r", "\n")
    if name.lower().endswith((".yml", ".yaml")):
        from mcp_lockstep.documents.yaml12 import parse_yaml

        return parse_yaml(text, name)
    from mcp_lockstep.documents.strict_json import parse_json

    return parse_json(text, name)


def _decode(content: bytes, name: str) -> str:
    encoding = next((encoding for mark, encoding in _MARKS if content.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{name}:{line}: byte 0x{error.object[error.start]:02x} is not valid "
            f"{encoding.removesuffix('-sig').upper()}; save the file as UTF-8"
        ) from error
