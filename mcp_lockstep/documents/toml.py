"""TOML, whose parser keeps no lines: a value's line is that of the nearest table header or key."""

import re
import sys
from typing import Final

from mcp_lockstep.documents import MAX_DEPTH, Document, Pointer
from mcp_lockstep.errors import InputError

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
