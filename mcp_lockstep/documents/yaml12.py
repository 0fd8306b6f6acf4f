"""Reading and writing YAML by the 1.2 core schema, as JSON values.

PyYAML follows YAML 1.1, where `no` is false, `012` is ten and a bare date is an object. Editors
read the same files by 1.2, so PyYAML only parses here, and this module gives scalars their types.
"""

import json
import math
import re
from collections.abc import Mapping
from typing import Any, Final

import yaml

from mcp_lockstep.documents import MAX_BYTES, MAX_DEPTH, MAX_VALUES, Document, Pointer
from mcp_lockstep.errors import InputError

# Each value may have a key.
_MAX_NODES: Final = 2 * MAX_VALUES
# PyYAML's own parser takes seconds from here on, and libyaml a tenth of that.
_LONG_TEXT: Final = 400_000

_TAG: Final = "tag:yaml.org,2002:"
_PLAIN: Final = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}


class _TooLong(Exception):
    pass


class _Loader(yaml.BaseLoader):
    written = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.written += 1
        if self.written > _MAX_NODES:
            raise _TooLong
        return super().compose_node(parent, index)

    def scan_plain(self) -> Any:
        """Between brackets, YAML 1.1 ends unquoted text at a question mark. Hide those from the scanner."""
        if not self.flow_level:
            return super().scan_plain()
        peek = self.peek
        vars(self)["peek"] = lambda index=0: peek(index).replace("?", "x")
        try:
            return super().scan_plain()
        finally:
            del vars(self)["peek"]


for _kind, _pattern in _PLAIN.items():
    _Loader.add_implicit_resolver(_TAG + _kind, re.compile(rf"(?:{_pattern})\Z"), None)


def _compose(text: str) -> Any:
    loader = _Loader(text)
    if len(text) > _LONG_TEXT and yaml.__with_libyaml__:
        # Only its events: libyaml's own composer overflows the stack on deep nesting.
        parser = yaml.CBaseLoader(text)
        for method in ("check_event", "peek_event", "get_event"):
            setattr(loader, method, getattr(parser, method))
        try:
            return loader.get_single_node()
        except yaml.scanner.ScannerError as error:
            if "nesting depth" in str(error):
                raise RecursionError from error
            if "escape code" not in str(error):  # Unlike JSON, libyaml refuses an escaped surrogate pair.
                raise
            loader = _Loader(text)
    return loader.get_single_node()


def parse_yaml(text: str, name: str) -> Document:
    try:
        root = _compose(text)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{name}:{line}: broken YAML: {_plain_cause(error, text)}") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(f"{name}:{line}: broken YAML: {error.reason}") from error
    except (ValueError, OverflowError) as error:
        raise InputError(f"{name}: broken YAML: an escape names no character") from error
    except _TooLong as error:
        raise InputError(f"{name}: holds more than the limit of {MAX_VALUES:,} values") from error
    except RecursionError as error:
        raise InputError(f"{name}: nested deeper than the limit of {MAX_DEPTH} levels") from error
    if root is None:
        raise InputError(f"{name}:1: the file is empty")
    return Document(name, _Builder(name).build(root, 0), lambda pointer: _line(root, pointer))


def _plain_cause(error: yaml.MarkedYAMLError, text: str) -> str:
    cause = " ".join(filter(None, (error.context, error.problem)))
    if "'`'" in cause:
        cause = "a backtick cannot start a value; remove Markdown's fence, or put the text in quotes"
    if "'\\t'" in cause:
        cause = "a tab stands where YAML allows only spaces"
    if cause.startswith("expected a single document"):
        cause = "expected a single document; remove this ---, and make the entries one list"
    if pasted := re.search(r"(?m)(^ *|[:-])\xa0", text):
        where = text.count("\n", 0, pasted.end()) + 1
        cause += f"; line {where} has a no-break space where YAML needs a plain one"
    return cause


class _Builder:
    def __init__(self, name: str) -> None:
        self.name = name
        self.values = self.characters = 0

    def error(self, node: yaml.Node, cause: str) -> InputError:
        return InputError(f"{self.name}:{node.start_mark.line + 1}: {cause}")

    def build(self, node: yaml.Node, depth: int) -> Any:
        self.values += 1
        if depth > MAX_DEPTH:
            raise self.error(node, f"nested deeper than the limit of {MAX_DEPTH} levels")
        if self.values > MAX_VALUES:
            raise self.error(node, f"expands to more than the limit of {MAX_VALUES:,} values")
        self.characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if self.characters > MAX_BYTES:
            raise self.error(node, f"expands to more than the limit of {MAX_BYTES >> 20} MiB")
        kind = node.tag.removeprefix(_TAG)
        if isinstance(node, yaml.SequenceNode) and kind == "seq":
            return [self.build(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode) and kind == "map":
            return self.mapping(node, depth)
        if isinstance(node, yaml.ScalarNode) and (kind == "str" or kind in _PLAIN):
            return self.scalar(node, kind)
        raise self.error(node, f"the tag {node.tag} has no meaning in JSON; put the value in quotes")

    def mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self.error(key, "a key must be text; put a value that starts with { in quotes")
            self.characters += len(key.value)
            value = self.build(child, depth + 1)
            if key.tag == _TAG + "merge":
                sources = value if isinstance(value, list) else [value]
                if not all(isinstance(source, dict) for source in sources):
                    raise self.error(key, "<< takes a mapping or a list of mappings")
                for name, item in (pair for source in sources for pair in source.items()):
                    merged.setdefault(name, item)
            elif key.value in own:
                raise self.error(
                    key, f"duplicate key {key.value!r} (first on line {_line(node, [key.value])})"
                )
            else:
                own[key.value] = value
        return merged | own

    def scalar(self, node: yaml.ScalarNode, kind: str) -> Any:
        text: str = node.value
        if kind in ("str", "merge"):
            # A JSON-style escape such as "\ud83d\ude00" is one character, as it is to JavaScript.
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if kind == "null":
            return None
        if kind == "bool":
            return text.lower() == "true"
        try:
            number = int(text, 0 if text[:2] in ("0o", "0x") else 10) if kind == "int" else float(text)
            if math.isfinite(number):
                return number
        except (ValueError, OverflowError):
            pass
        raise self.error(node, f"{text[:40]} is not a number that JSON can hold; put it in quotes for text")


def _line(node: yaml.Node, pointer: Pointer) -> int:
    line: int = node.start_mark.line
    for part in pointer:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int) and part < len(node.value):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode) and (pairs := [p for p in node.value if p[0].value == part]):
            key, node = pairs[0]
            line = key.start_mark.line
        else:
            break
    return line + 1


_NEEDS_NO_QUOTES: Final = re.compile(
    r"(?!(?i:y|n|yes|no|on|off|true|false|null)\Z)[A-Za-z_][\w./-]*\Z", re.ASCII
)
_WIDTH: Final = 110
# YAML finds the colon of a longer key only if the key is announced.
_LONGEST_KEY: Final = 1000


def flow(value: Any) -> str:
    """The value on one line."""
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_key(key, '')}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if isinstance(value, str) and _NEEDS_NO_QUOTES.match(value):
        return value
    if isinstance(value, str) and value.isprintable() and re.search(r'[\\"]', value):
        return "'" + value.replace("'", "''") + "'"  # These quotes leave a regex as it is.
    text = json.dumps(value, ensure_ascii=False)
    if isinstance(value, float) and "." not in text:
        return text.replace("e", ".0e")  # YAML 1.1 reads 1e+20 as text.
    # JSON lets through characters that YAML refuses, or reads as the end of a line.
    return text if text.isprintable() else "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def list_item(entry: Mapping[str, Any], indent: int = 0) -> str:
    """One entry of a list, a key a line. A value that is too long for its line goes on those below."""
    return f"{' ' * indent}- {_entries(entry, indent + 2).lstrip(' ')}"


def _key(key: Any, before_colon: str) -> str:
    text = flow(key)
    return text if len(text) < _LONGEST_KEY else f"? {text}{before_colon}"


def _entries(mapping: Mapping[str, Any], indent: int) -> str:
    margin, line_break = " " * indent, "\n" + " " * indent
    return "\n".join(
        _after(f"{margin}{_key(key, line_break)}:", value, indent) for key, value in mapping.items()
    )


def _after(start: str, value: Any, indent: int) -> str:
    """Write a value after `start`, which is the line so far and ends in a colon or a dash."""
    margin = " " * (indent + 2)
    if _is_lines(value):
        lines = (f"{margin}{line}" if line else "" for line in value.removesuffix("\n").split("\n"))
        return "\n".join([f"{start} |" if value.endswith("\n") else f"{start} |-", *lines])
    line = f"{start} {flow(value)}"
    if not (value and isinstance(value, Mapping | list | tuple)) or (
        len(line) <= _WIDTH and "\\n" not in line
    ):
        return line
    if not isinstance(value, Mapping):
        return "\n".join([start, *(_after(f"{margin}-", item, indent + 2) for item in value)])
    return list_item(value, indent) if start.endswith("-") else f"{start}\n{_entries(value, indent + 2)}"


def _is_lines(value: Any) -> bool:
    """Whether a value is text of several lines that survives an editor's trimming of white space."""
    return (
        isinstance(value, str)
        and "\n" in value.removesuffix("\n")
        and value.replace("\n", "").isprintable()
        and not re.search(r"\A\s| \n| \Z|\n\n\Z", value)
    )
