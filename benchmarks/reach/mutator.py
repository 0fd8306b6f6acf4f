"""Small edits of Python and JavaScript functions, found with a parser and drawn with a seed."""

import ast
import hashlib
import json
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any, Final, NamedTuple

from benchmarks.reach.catalog import installed, node

ACORN: Final = "acorn@8.15.0"
# The operator's name, and what it writes in place of each token.
_SWAPS: Final = {
    "comparison": {
        **{"==": "!=", "!=": "==", "===": "!==", "!==": "==="},
        **{"is": "is not", "is not": "is", "in": "not in", "not in": "in"},
    },
    "boundary": {"<": "<=", "<=": "<", ">": ">=", ">=": ">"},
    "arithmetic": {"+": "-", "-": "+", "*": "/", "/": "*", "//": "*", "%": "*", "+=": "-=", "-=": "+="},
    "boolean": {"and": "or", "or": "and", "&&": "||", "||": "&&"},
}
_BOOLEANS: Final = {"True": "False", "False": "True", "true": "false", "false": "true"}
# These methods return a value of their receiver's type, so the code still runs without the call.
_REMOVABLE: Final = re.compile(
    r"[lr]?strip|lower|upper|title|capitalize|casefold|replace(All)?|remove(pre|suf)fix|copy|resolve"
    r"|expanduser|trim(Start|End)?|to(Lower|Upper)Case|filter|slice|substring|sort|reverse|pad(Start|End)"
)
# Calls that log, or that build a schema.
_SKIPPED_CALLS: Final = re.compile(r"(self\.|this\.)?_?(print|log|logger|logging|console|warnings|z|Field)\b")
_SKIPPED_KEYS: Final = ("inputSchema", "outputSchema", "annotations")

Span = tuple[int, int]


class Edit(NamedTuple):
    """Offsets count the characters of the source."""

    operator: str
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Mutant:
    file: str
    line: int
    column: int
    edit: Edit

    @property
    def name(self) -> str:
        return f"{self.file}:{self.line}:{self.column}:{self.edit.operator}"

    def applied_to(self, source: str) -> str:
        return source[: self.edit.start] + self.edit.text + source[self.edit.end :]


def read_source(file: Path) -> str:
    """The text with its line endings as they are, so that a mutant differs in one place only."""
    return file.read_bytes().decode()


def mutants_of(root: Path, handlers: Iterable[str]) -> list[Mutant]:
    """Every mutant of the code that `handlers` name, each as `GLOB` or `GLOB:FIRST-LAST`."""
    mutants = []
    for handler in handlers:
        pattern, _, lines = handler.partition(":")
        first, _, last = lines.partition("-")
        if not (files := sorted(root.glob(pattern))):
            raise ValueError(f"{root} has no file that matches {pattern}")
        for file in files:
            source = read_source(file)
            for edit in python_edits(source) if file.suffix == ".py" else javascript_edits(file):
                line = source.count("\n", 0, edit.start) + 1
                column = edit.start - source.rfind("\n", 0, edit.start)
                if not lines or int(first) <= line <= int(last):
                    mutants.append(Mutant(file.relative_to(root).as_posix(), line, column, edit))
    return mutants


def drawn(mutants: Iterable[Mutant], seed: str) -> list[Mutant]:
    """The mutants in a seeded order in which the operators take turns, and no line comes twice."""
    by_operator = defaultdict(list)
    for mutant in sorted(mutants, key=lambda mutant: rank(seed, mutant.name)):
        by_operator[mutant.edit.operator].append(mutant)
    operators = sorted(by_operator, key=lambda operator: rank(seed, operator))
    by_line: dict[tuple[str, int], Mutant] = {}
    for turn in zip_longest(*(by_operator[operator] for operator in operators)):
        for mutant in filter(None, turn):
            by_line.setdefault((mutant.file, mutant.line), mutant)
    return list(by_line.values())


def rank(seed: str, name: str) -> bytes:
    """A key for a seeded shuffle, in which no name's place depends on the other names."""
    return hashlib.sha256(f"{seed} {name}".encode()).digest()


def _swap(source: str, left: Span, right: Span) -> Iterator[Edit]:
    """The edit of the token between two operands."""
    gap = source[left[1] : right[0]]
    token = gap.strip("() \t\r\n\\")
    start = left[1] + gap.index(token)
    for operator, swaps in _SWAPS.items():
        if token in swaps:
            yield Edit(operator, start, start + len(token), swaps[token])


def _literal(source: str, span: Span, value: object, *, in_error: bool) -> Iterator[Edit]:
    """The edit of a literal. The wording of an error is no behaviour, so it has none."""
    text = source[span[0] : span[1]]
    if isinstance(value, bool):
        yield Edit("boolean", *span, _BOOLEANS[text])
    elif isinstance(value, int | float):
        yield Edit("constant", *span, repr(value + 1))
    elif isinstance(value, str) and not in_error:
        quote = text[-3:] if text.endswith(('"""', "'''")) else text[-1]
        yield Edit("string", *span, f"{text.removesuffix(quote)}X{quote}")


def python_edits(source: str) -> Iterator[Edit]:
    return _PythonSource(source).edits_below(ast.parse(source), in_function=False, in_error=False)


class _PythonSource:
    def __init__(self, source: str) -> None:
        self.source = source
        self.line_starts = [0, *(match.end() for match in re.finditer("\n", source))]

    def span(self, tree: ast.expr | ast.stmt) -> Span:
        def offset(line: int, utf8_column: int) -> int:
            start = self.line_starts[line - 1]
            return start + len(self.source[start : start + utf8_column].encode()[:utf8_column].decode())

        return offset(tree.lineno, tree.col_offset), offset(tree.end_lineno or 0, tree.end_col_offset or 0)

    def edits_below(self, tree: ast.AST, *, in_function: bool, in_error: bool) -> Iterator[Edit]:
        children: Iterable[ast.AST] = ast.iter_child_nodes(tree)
        match tree:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                # A function that holds decorated functions registers handlers, which is start-up code.
                in_function = not any(getattr(child, "decorator_list", None) for child in tree.body)
                children = tree.body
            case ast.Call(func=callee) | ast.Expr(value=ast.Call(func=callee)) if _SKIPPED_CALLS.match(
                ast.unparse(callee)
            ):
                return
            case ast.Expr(value=ast.Constant()) | ast.Assert():
                return
            case ast.AnnAssign(value=value):
                children = [value] if value else []
            case ast.JoinedStr():
                children = []  # Positions inside an f-string differ between versions of Python.
            case ast.Raise() | ast.ExceptHandler():
                in_error = True
        if in_function:
            yield from self._expression_edits(tree, in_error=in_error)
            yield from self._statement_edits(tree)
        for child in children:
            yield from self.edits_below(child, in_function=in_function, in_error=in_error)

    def _expression_edits(self, tree: ast.AST, *, in_error: bool) -> Iterator[Edit]:
        match tree:
            case (
                ast.Compare(left=left, comparators=[right, *_])
                | ast.BoolOp(values=[left, right, *_])
                | ast.BinOp(left=left, right=right)
                | ast.AugAssign(target=left, value=right)
            ) if isinstance(tree, ast.Compare | ast.BoolOp) or not any(map(_is_python_text, (left, right))):
                yield from _swap(self.source, self.span(left), self.span(right))
            case ast.Constant(value=value):
                yield from _literal(self.source, self.span(tree), value, in_error=in_error)
            case ast.JoinedStr():
                yield from _literal(self.source, self.span(tree), "", in_error=in_error)
            case ast.Call(func=ast.Attribute(attr=method) as callee) if _REMOVABLE.fullmatch(method):
                dot = self.source.rindex(".", 0, self.span(callee)[1])
                yield Edit("removed-call", dot, self.span(tree)[1], "")

    def _statement_edits(self, tree: ast.AST) -> Iterator[Edit]:
        match tree:
            case ast.If(test=test) | ast.IfExp(test=test):
                start, end = self.span(test)
                yield Edit("negated-condition", start, end, f"not ({self.source[start:end]})")
            case (
                ast.Expr()
                | ast.AugAssign()
                | ast.Assign(targets=[ast.Attribute() | ast.Subscript()])
                | ast.Raise()
                | ast.Delete()
                | ast.Break()
                | ast.Continue()
            ):
                yield Edit("dropped-statement", *self.span(tree), "pass")


def _is_python_text(tree: ast.expr) -> bool:
    return isinstance(tree, ast.JoinedStr) or (isinstance(tree, ast.Constant) and isinstance(tree.value, str))


def javascript_edits(file: Path) -> Iterator[Edit]:
    acorn = installed("acorn", npm=[ACORN]) / "original/bin/acorn"
    source = read_source(file)
    # Acorn counts UTF-16 units. With one unit for each character, its offsets are those of Python.
    narrowed = re.sub("[\U00010000-\U0010ffff]", "_", source)
    command = [str(node()), str(acorn), "--ecma2025", "--module", "--allow-hash-bang", "--compact"]
    tree = json.loads(subprocess.check_output(command, input=narrowed.encode(), timeout=120))
    return _javascript_edits_below(source, tree, in_function=False, in_error=False)


def _javascript_edits_below(source: str, tree: Any, *, in_function: bool, in_error: bool) -> Iterator[Edit]:
    children: Sequence[Any] = ()
    match tree:
        case list():
            children = tree
        case {"type": "CallExpression"} | {"expression": {"type": "CallExpression"}} if _SKIPPED_CALLS.match(
            source, tree["start"]
        ):
            return
        case {"type": "Property", "key": {"name": key}} if key in _SKIPPED_KEYS:
            return
        case {"type": "FunctionDeclaration" | "FunctionExpression" | "ArrowFunctionExpression"}:
            in_function, children = True, [tree["params"], tree["body"]]
        case {"type": kind}:
            in_error = in_error or kind in ("ThrowStatement", "CatchClause")
            children = list(tree.values())
            if in_function:
                yield from _javascript_node_edits(source, tree, in_error=in_error)
    for child in children:
        yield from _javascript_edits_below(source, child, in_function=in_function, in_error=in_error)


def _javascript_node_edits(source: str, tree: dict[str, Any], *, in_error: bool) -> Iterator[Edit]:
    match tree:
        case {"operator": operator, "left": left, "right": right}:
            joins_text = operator in ("+", "+=") and any(map(_is_javascript_text, (left, right)))
            if not joins_text and operator != "in":
                yield from _swap(source, _span(left), _span(right))
        case {"type": "Literal", "value": value}:
            yield from _literal(source, _span(tree), value, in_error=in_error)
        case {"type": "TemplateLiteral"}:
            yield from _literal(source, _span(tree), "", in_error=in_error)
        case {"type": "IfStatement" | "ConditionalExpression", "test": {"start": start, "end": end}}:
            yield Edit("negated-condition", start, end, f"!({source[start:end]})")
        case {"type": "ExpressionStatement" | "ThrowStatement" | "BreakStatement" | "ContinueStatement"}:
            yield Edit("dropped-statement", *_span(tree), ";")
        case {
            "type": "CallExpression",
            "callee": {"optional": optional, "property": {"name": name} as method},
        }:
            if _REMOVABLE.fullmatch(name):
                dot = source.rindex("?." if optional else ".", 0, method["start"])
                yield Edit("removed-call", dot, tree["end"], "")


def _span(tree: dict[str, Any]) -> Span:
    return tree["start"], tree["end"]


def _is_javascript_text(tree: dict[str, Any]) -> bool:
    if tree.get("operator") == "+" and "left" in tree:
        return _is_javascript_text(tree["left"]) or _is_javascript_text(tree["right"])
    return tree["type"] == "TemplateLiteral" or isinstance(tree.get("value"), str)
