"""An nginx configuration as a tree that can be edited, and written out again with each line's origin."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Final

from mcp_lockstep.errors import InputError

_TOKEN: Final = re.compile(
    r"""(?P<blank>[ \t\r\n]+|\#[^\n]*) | (?P<mark>[;{}])
    | (?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')(?=[ \t\r\n;{)]|\Z)
    | (?!["'])(?:\\.|\$\{|[^ \t\r\n;{])+""",
    re.VERBOSE | re.DOTALL,
)
_MOST_DEPTH: Final = 50
# Their entries are data, whatever they are called.
_TABLES: Final = ("map", "geo", "types", "split_clients", "charset_map")


@dataclass(frozen=True)
class Directive:
    words: tuple[str, ...]
    """The name and the arguments as written, with their quotes."""
    block: "tuple[Directive, ...] | None" = None
    file: str = ""
    line: int = 0
    broken: bool = False
    """The syntax breaks down here. The words are what nginx must read in order to say how."""

    @property
    def name(self) -> str:
        return "" if self.broken else _unquoted(self.words[0])

    @property
    def arguments(self) -> tuple[str, ...]:
        return tuple(map(_unquoted, self.words[1:]))

    @property
    def first(self) -> str:
        return next(iter(self.arguments), "")

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def saying(self, *words: str) -> "Directive":
        """A directive with other words, at this one's file and line."""
        return replace(self, words=words)

    def with_first(self, argument: str) -> "Directive":
        """The directive with another first argument. One without arguments stays, for nginx to refuse."""
        return self.saying(self.words[0], argument, *self.words[2:]) if self.arguments else self

    def own(self, name: str) -> list["Directive"]:
        """The directives of this name that stand directly in this one's block."""
        return [directive for directive in self.block or () if directive.name == name]

    def __str__(self) -> str:
        return " ".join(self.words)


Tree = tuple[Directive, ...]
Edit = Callable[[Directive], Iterable[Directive]]
"""A function from a directive to the directives that take its place."""


def parse(text: str, file: str = "") -> Tree:
    """Parse an nginx file. Bad syntax is kept, since nginx says best what is wrong with it."""
    blocks: list[list[Directive]] = [[]]
    words: list[str] = []
    position, line, start = 0, 1, 1
    rest = ""
    while position < len(text):
        token = _TOKEN.match(text, position)
        mark = token and token["mark"]
        if not words:
            start = line
        if token is None or (mark in (";", "{") and not words) or (mark == "}" and words):
            rest = text[position:]
            break
        if mark == "}" and len(blocks) == 1:
            rest = "}" * _MOST_DEPTH**2  # However deep an `include` has put this file, one is too many.
            break
        if mark == "}":
            _close(blocks)
        elif mark:
            blocks[-1].append(Directive(tuple(words), file=file, line=start))
            words = []
            if mark == "{":
                blocks.append([])
            if len(blocks) > _MOST_DEPTH:
                raise InputError(f"{file}:{line}: blocks are nested more than {_MOST_DEPTH} deep")
        elif not token["blank"]:
            words.append(token[0])
        position, line = token.end(), line + token[0].count("\n")
    if words or rest or len(blocks) > 1:
        blocks[-1].append(Directive((*words, rest), file=file, line=start, broken=True))
    while len(blocks) > 1:
        _close(blocks)
    return tuple(blocks[0])


def _close(blocks: list[list[Directive]]) -> None:
    inner = tuple(blocks.pop())
    blocks[-1][-1] = replace(blocks[-1][-1], block=inner)


def edited(tree: Sequence[Directive], edit: Edit, *, tables: bool = False) -> Tree:
    """Each directive passes through the edit once, the innermost first."""
    result: list[Directive] = []
    for directive in tree:
        if directive.block is not None and (tables or directive.name not in _TABLES):
            directive = replace(directive, block=edited(directive.block, edit, tables=tables))
        result += edit(directive)
    return tuple(result)


def named(tree: Sequence[Directive], *names: str) -> Iterator[Directive]:
    """The directives with these names, at any depth."""
    for directive in tree:
        if directive.name in names:
            yield directive
        if directive.name not in _TABLES:
            yield from named(directive.block or (), *names)


def render(tree: Sequence[Directive]) -> tuple[str, list[Directive]]:
    """The text, and for each of its lines the directive that it belongs to."""
    lines: list[str] = []
    origins: list[Directive] = []
    for text, directive in _statements(tree):
        lines.append(text)
        origins += [directive] * (text.count("\n") + 1)
        if directive.broken:
            break
    return "\n".join(lines), origins


def _statements(tree: Sequence[Directive]) -> Iterator[tuple[str, Directive]]:
    for directive in tree:
        if directive.block is None:
            yield f"{directive}{'' if directive.broken else ';'}", directive
        else:
            yield f"{directive} {{", directive
            yield from _statements(directive.block)
            yield "}", directive


def _unquoted(word: str) -> str:
    return word[1:-1] if word.startswith(('"', "'")) else word
