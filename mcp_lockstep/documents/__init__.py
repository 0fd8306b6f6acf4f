"""Reading the JSON, YAML and TOML files that people write, and naming the line of each mistake."""

import json
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.errors import InputError

Pointer = Sequence[str | int]
Mistakes = Iterator[tuple[Pointer, str]]
"""What is wrong in a document: each place, with its cause."""

MAX_BYTES: Final = 32 * 1024 * 1024
MAX_DEPTH: Final = 128
# For YAML, whose aliases let a few lines stand for billions of values, and for case files.
MAX_VALUES: Final = 500_000


@dataclass(frozen=True)
class Document:
    name: str
    data: Any
    line: Callable[[Pointer], int]
    """The line of the value at a pointer, or of the nearest value above it that exists."""

    def error(self, pointer: Pointer, cause: str) -> InputError:
        place = f"{spell(pointer)}: " if pointer else ""
        return InputError(f"{self.name}:{self.line(pointer)}: {place}{cause}")

    def refuse(self, mistakes: Mistakes) -> None:
        """Raise the error of the first mistake, if there is one."""
        for pointer, cause in mistakes:
            raise self.error(pointer, cause)


def spell(pointer: Pointer) -> str:
    """A pointer as people write it: `servers.python.command[0]`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in pointer).removeprefix(".")


def display(path: Path) -> str:
    """A path from the working folder where it lies below it."""
    here = Path.cwd()
    return (path.relative_to(here) if path.is_relative_to(here) else path).as_posix()


def read(path: Path) -> Document:
    """Read a YAML file if its name says so, and anything else as JSON."""
    return _parse_text(read_text(path), display(path))


def parse(content: bytes, name: str) -> Document:
    """Like `read`, for content that is not in a file."""
    return _parse_text(_decode(content, name), name)


def read_text(path: Path) -> str:
    """The text of a UTF-8, UTF-16 or UTF-32 file, with every line ending turned into a newline."""
    try:
        with path.open("rb") as file:
            return _decode(file.read(MAX_BYTES + 1), display(path))
    except OSError as error:
        raise InputError(f"{display(path)}: cannot be read: {error.strerror}") from error


def _decode(content: bytes, name: str) -> str:
    if len(content) > MAX_BYTES:
        raise InputError(f"{name}: is larger than the limit of {MAX_BYTES >> 20} MiB")
    try:
        return content.decode(json.detect_encoding(content)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        cause = f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}"
        raise InputError(f"{name}:{line}: {cause}; save the file as UTF-8") from error


def _parse_text(text: str, name: str) -> Document:
    if name.lower().endswith((".yml", ".yaml")):
        from mcp_lockstep.documents.yaml12 import parse_yaml

        return parse_yaml(text, name)
    from mcp_lockstep.documents.json_parser import parse_json

    return parse_json(text, name)


if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_KEY: Final = re.compile(r""""([^"]*)"|'([^']*)'|([\w-]+)""")
_HEADER_OR_KEY: Final = re.compile(r"""\s*(?:\[+([^\],]+)\]|([\w"'][^=]*)=)""")


def parse_toml(text: str, name: str) -> Document:
    try:
        data = tomllib.loads(text)
    except ValueError as error:
        place = re.search(r"at line (\d+)", str(error))
        raise InputError(
            f"{name}:{place[1] if place else len(text.splitlines())}: broken TOML: {error}"
        ) from error
    except RecursionError as error:
        raise InputError(f"{name}: nested deeper than the limit of {MAX_DEPTH} levels") from error

    def line(pointer: Pointer) -> int:
        table: list[str] = []
        nearest, depth = 1, 0
        for number, written in enumerate(text.split("\n"), 1):
            if match := _HEADER_OR_KEY.match(written):
                keys = ["".join(parts) for parts in _KEY.findall(match[1] or match[2])]
                table, path = (keys, keys) if match[1] else (table, [*table, *keys])
                if len(path) > depth and path == list(pointer[: len(path)]):
                    nearest, depth = number, len(path)
        return nearest

    return Document(name, data, line)
