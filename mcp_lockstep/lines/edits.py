"""What changed in a server's own code between two copies, and how near a call came to each change."""

import filecmp
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from collections.abc import Set as AbstractSet
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path
from typing import Final

from mcp_lockstep.git import repository_of
from mcp_lockstep.lines.own_code import SOURCE, TEST, OwnCode, files_below
from mcp_lockstep.lines.probe import Line
from mcp_lockstep.lines.syntax import Statement, Token, parse

Literal = str | int | float

_NO_EFFECT: Final = re.compile(
    r"(?i)(?:.*/)?(?:(?:readme|changelog|licen[cs]e|contributing)[^/]*|docs/.*|contract/.*"
    r"|vendor/mcp_lockstep-.*|.*\.(?:map|d\.[cm]?ts|tsbuildinfo))"
)
_CONSTRUCTORS: Final = ("__init__", "__post_init__", "constructor")
_CLOCKS: Final = frozenset(("today", "now", "utcnow", "Date", "dayjs", "moment"))
_PER_CALLER: Final = 100
_MOST_CALLERS: Final = 3
_NEAR_LINES: Final = 3
_MOST_LITERALS: Final = 40
# A word that more statements hold says little about where a value comes from.
_RARE: Final = 15
_ESCAPES: Final = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\"}


@dataclass(frozen=True)
class Edit:
    """A statement of the new side that is new or changed, or that stands where one was deleted."""

    statement: Statement
    line: Line
    former: Sequence[Statement]
    uses: Sequence[Statement]
    """If it sets a constant, the statements of functions that read it."""
    branches: Sequence[Statement] = ()
    """If it is a condition, the unchanged statements that it now chooses between."""

    def has_run(self, lines: AbstractSet[Line]) -> bool:
        if self.uses:
            return any(has_run(use, lines) for use in self.uses)
        return has_run(self.statement, lines)

    def went_both_ways(self, lines: AbstractSet[Line]) -> bool:
        """False for a changed condition with a branch that did not run."""
        return all(has_run(branch, lines) for branch in self.branches)


class Edits:
    def __init__(self, old: OwnCode, new: OwnCode, foreign: Sequence[Path] = ()) -> None:
        """What differs in the `foreign` folders of the new side's repository has no effect on the server."""
        self.code = new
        before, after = ({code.name_of(file): file for file in code.files} for code in (old, new))
        is_one_language = len({file.suffix for file in (*old.files, *new.files)}) == 1
        if len(before) == len(after) == 1 and is_one_language:  # Two scripts may lie in one folder.
            before = dict(zip(after, before.values(), strict=True))
        if before.keys().isdisjoint(after):  # These are two programs, and neither is an edit of the other.
            before = {}
        changed = _differing(before, after)
        self.is_opaque = not (before and after) or _differs_elsewhere(old, new, foreign)
        """Whether something else differs too, whose effect no line shows: data, a dependency, an option."""
        built = {new.name_of(file) for file in new.built}
        if self.is_opaque or changed - built:  # Then that explains the difference in what was built.
            changed -= built | {old.name_of(file) for file in old.built}
        self.edits: list[Edit] = []
        self._targets: dict[Line, tuple[Statement, Edit]] = {}
        self._distances: dict[Line, Mapping[Line, int]] = {}
        self._readers: dict[str, list[Statement]] = defaultdict(list)
        self._holders: dict[str, list[Statement]] = defaultdict(list)
        """By a name or a text, the statements that hold it."""
        try:
            if before and after and changed:
                sources = {name: file for name, file in after.items() if name in changed or name not in built}
                self._find({name: parse(before[name]) for name in changed & before.keys()}, sources, changed)
        except RecursionError:
            self.is_opaque = True

    @property
    def lines(self) -> list[Line]:
        """The lines to aim at: those that changed, read a changed constant, or follow a changed condition."""
        return list(self._targets)

    def distance(self, target: Line, run: AbstractSet[Line]) -> int | None:
        """How near a call came to one of `lines`. None if it was unrelated.

        0 if it ran the line, below 100 if it entered the function, and 100 more for each caller above that.
        """
        if target not in self._distances:
            self._distances[target] = self._distances_to(self._targets[target][0])
        distances = self._distances[target]
        return min((distances[line] for line in distances.keys() & run), default=None)

    def literals_near(self, target: Line) -> list[Literal]:
        """The literals that may decide whether the line runs and what it does, the nearest first.

        They are those of the line on both sides, of its guards and neighbours, of what sets their names, and
        of all that runs before it in its function and its callers.
        """
        statement, edit = self._targets[target]
        own = [edit.statement, *edit.former, statement, *statement.above()]
        siblings = (statement.function or statement).below()
        near = [other for other in siblings if abs(other.rows[0] - target.number) <= _NEAR_LINES]
        callers = self._callers(statement.function) if statement.function else []
        earlier = [part for goal in (statement, *callers[:_MOST_CALLERS]) for part in _leading_to(goal)]
        groups = ((own, self._setters(own), near, self._setters(near)), (earlier, self._setters(earlier)))
        first, further = (_literals(part for group in both for part in group) for both in groups)
        now, then = _literals([edit.statement]), _literals(edit.former)
        first.sort(key=lambda value: (value in now) == (value in then))  # What only one side has comes first.
        # A sentence is a message, and no value.
        further = [value for value in further if value not in first and str(value).count(" ") < 2]
        return [*first, *further][:_MOST_LITERALS]

    def turning_point(self, target: Line, run: AbstractSet[Line]) -> tuple[Line, list[Literal]] | None:
        """The last choice that a call made on its way to the line, and the literals that decide it."""
        goals = [self._targets[target][0]]
        for _ in range(_MOST_CALLERS + 1):
            for part in (part for goal in goals for part in _leading_to(goal)):
                if part.children and not part.is_function and not part.lines.isdisjoint(run):
                    return Line(part.file, part.rows[0]), _literals([part, *self._setters([part])])
            goals = [caller for goal in goals if goal.function for caller in self._callers(goal.function)]
            goals = goals[:_MOST_CALLERS]
        return None

    def reads_the_clock(self, target: Line) -> bool:
        """Whether the line works on today's date, as far as its own names and their sources tell."""
        statement = self._targets[target][0]
        parts = [statement, *self._setters([statement])]
        return any(not _CLOCKS.isdisjoint(part.names) for part in (*parts, *self._setters(parts)))

    def lines_akin_to(self, target: Line) -> frozenset[Line]:
        """The lines elsewhere that hold a rare word of this line or its guards. They may store its data."""
        statement, edit = self._targets[target]
        own = [edit.statement, statement, *(part for part in statement.above() if part.branches)]
        words = set().union(*(_words(part) for part in (*own, *self._setters(own))))
        rare = (self._holders[word] for word in words if len(self._holders[word]) <= _RARE)
        others = (part for parts in rare for part in parts if part.function not in (None, statement.function))
        return frozenset(line for part in others for line in part.lines)

    def _setters(self, statements: Sequence[Statement]) -> list[Statement]:
        """The statements that set the names which these read: constants, and those of the same functions."""
        names = set().union(*(part.names for part in statements))
        scopes = {None, *(part.function for part in statements)}
        readers = (reader for name in sorted(names) for reader in self._readers[name])
        return [reader for reader in readers if reader.defines & names and reader.function in scopes]

    def words_leading_to(self, function: Statement) -> Iterator[str]:
        """The names and strings around a function and its callers, the nearest first. One may be a tool's."""
        goals = [function]
        for _ in range(_MOST_CALLERS + 1):
            for part in (part for goal in goals for part in (goal, *goal.above())):
                yield from (part.name, *(token.value for token in part.tokens if token.kind == "text"))
            functions = dict.fromkeys(goal.function for goal in goals)
            goals = [caller for function in functions if function for caller in self._callers(function)]

    def _find(self, old: Mapping[str, Statement], sources: Mapping[str, Path], changed: set[str]) -> None:
        new = {name: parse(file) for name, file in sorted(sources.items())}
        for statement in (statement for module in new.values() for statement in module.below()):
            for name in statement.names:
                self._readers[name].append(statement)
            for word in _words(statement):
                self._holders[word].append(statement)
        unchanged = {part.digest for module in old.values() for part in module.below() if _is_movable(part)}
        for name in sorted(changed & new.keys()):
            differences = _differences(old.get(name, Statement("")), new[name], unchanged)
            for statement, former in differences.items():
                is_new = statement.function and former and former[0].kind == statement.kind
                branches = [part for part in statement.branches if is_new and part not in differences]
                # What a new file sets gets to the others only through an import, which is an edit itself.
                uses = [
                    use for use in self._uses(statement, former) if name in old or use.file == statement.file
                ]
                edit = Edit(statement, _first_change(statement, former), former, uses, branches)
                self.edits.append(edit)
                # A statement outside any function may register a handler that it holds.
                inner = (child for child in statement.children if child.is_function)
                for aim in (statement, *edit.uses) if statement.function else edit.uses or inner:
                    line = edit.line if aim is statement else Line(aim.file, aim.rows[0])
                    self._targets.setdefault(line, (aim, edit))
                for branch in branches:
                    self._targets.setdefault(Line(branch.file, branch.rows[0]), (branch, edit))

    def _uses(self, statement: Statement, former: Sequence[Statement]) -> list[Statement]:
        """The statements of other functions that read what this one sets, also through other constants."""
        function = statement.function
        names = statement.defines.union(*(other.defines for other in former))
        if statement.is_import:
            kept = set().union(*(other.names for other in former))
            names = statement.names - kept if kept < statement.names else statement.names
        is_local = function and function.name not in _CONSTRUCTORS
        uses: dict[Statement, None] = {}
        waiting, seen = sorted(names), set(names)
        while waiting:
            for reader in self._readers[waiting.pop()]:
                if reader.function is function:
                    waiting += sorted(reader.defines - seen)
                    seen |= reader.defines
                elif reader.function and (not is_local or function in [*reader.above()]):
                    uses[reader] = None
        # A local value matters in its own function too.
        return [] if is_local and not _only_defines(function) else list(uses)

    def _distances_to(self, target: Statement) -> dict[Line, int]:
        distances = dict.fromkeys(lines_showing(target), 0)
        goals, seen = [target], set[Statement]()
        for level in range(_MOST_CALLERS + 1):
            functions = {goal: goal.function for goal in goals if goal.function and goal.function not in seen}
            for goal, function in functions.items():
                body = function.below(into_functions=False)
                for line in (line for statement in body for line in statement.lines):
                    # A line after the goal only shows that the call went another way.
                    gap = goal.rows[0] - line.number
                    own = level * _PER_CALLER + min(gap + 1 if gap >= 0 else _PER_CALLER, _PER_CALLER - 1)
                    distances[line] = min(own, distances.get(line, own))
            seen.update(functions.values())
            goals = [caller for function in functions.values() for caller in self._callers(function)]
        return distances

    def _callers(self, function: Statement) -> list[Statement]:
        if function.name:
            return [reader for reader in self._readers[function.name] if reader is not function]
        return [function.parent] if function.parent else []


def lines_showing(statement: Statement) -> set[Line]:
    """The lines of which one runs when the statement does. `else` runs none, and `def` runs too early."""
    inner = {line for part in statement.below(into_functions=False) for line in part.lines}
    return inner if statement.is_function and inner else inner | statement.lines


def has_run(statement: Statement, lines: AbstractSet[Line]) -> bool:
    return not lines.isdisjoint(lines_showing(statement))


def _words(statement: Statement) -> set[str]:
    return {token.value for token in statement.tokens if token.kind in ("name", "text")}


def _leading_to(goal: Statement) -> list[Statement]:
    """The statement, and those before it in its function, the last first."""
    body = goal.function.below() if goal.function else ()
    return [part for part in body if part.rows[0] <= goal.rows[0]][::-1]


def _literals(statements: Iterable[Statement]) -> list[Literal]:
    tokens = (token for statement in statements if not statement.is_import for token in statement.tokens)
    return list(dict.fromkeys(value for token in tokens for value in _value_of(token)))


def _value_of(token: Token) -> Iterator[Literal]:
    if token.kind == "text":
        yield re.sub(r"\\([ntr\\])", lambda escape: _ESCAPES[escape[1]], token.value)
    elif token.kind == "number":
        with suppress(ValueError):
            yield float(token.value) if re.fullmatch(r"[\d]*[.e].*", token.value) else int(token.value, 0)


def _only_defines(function: Statement | None) -> bool:
    """Whether a function sets up handlers, as `createServer` does: most of it is in inner functions."""
    return bool(function and len([*function.below()]) > 3 * len([*function.below(into_functions=False)]))


def _is_movable(statement: Statement) -> bool:
    """Whether the statement means the same in another place, or in another file."""
    is_definition = statement.name or statement.defines or statement.is_import
    return bool(is_definition) and not (statement.parent and statement.parent.function)


def _differences(old: Statement, new: Statement, unchanged: set[str]) -> dict[Statement, list[Statement]]:
    """The changed statements below `new`, each with those that it replaces."""
    before, after = list(old.below()), list(new.below())
    then, now = ([(len([*part.above()]), *part.tokens) for part in parts] for parts in (before, after))
    found: dict[Statement, list[Statement]] = {}
    successors = {old: new}
    for tag, start, end, first, last in SequenceMatcher(None, then, now, autojunk=False).get_opcodes():
        successors |= zip(before[start:end], after[first:last], strict=False)
        if tag != "equal":
            found |= {
                part: before[start:end][index : index + 1] for index, part in enumerate(after[first:last])
            }
    kept = [part.tokens for part in new.children]
    for gone in (part for part in before if part not in successors and part.parent in successors):
        # The callers of a deleted function have changed too, and a moved constant is still there.
        is_harmless = _is_movable(gone) and (
            gone.name or gone.is_import or gone.children or gone.tokens in kept
        )
        if not is_harmless and (place := _place_of(gone, successors)):
            found.setdefault(place, []).extend([gone, *gone.below()])
    moved = [part for part in after if _is_movable(part) and part.digest in unchanged]
    same = {inner for part in moved for inner in (part, *part.below())}
    return {part: found[part] for part in after if part in found and part not in same}


def _place_of(gone: Statement, successors: Mapping[Statement, Statement]) -> Statement | None:
    """The statement that now runs where a deleted one did: the next in its block, or else one before."""
    assert gone.parent
    siblings = [part for part in gone.parent.children if part is gone or not part.is_function]
    index = siblings.index(gone)
    nearest = (*siblings[index:], *reversed(siblings[:index]), gone.parent)
    return next((successors[part] for part in nearest if part in successors), None)


def _first_change(statement: Statement, former: Sequence[Statement]) -> Line:
    pairs = zip(statement.rows, statement.tokens, former[0].tokens if former else (), strict=False)
    return Line(statement.file, next((row for row, now, then in pairs if now != then), statement.rows[0]))


def _differing(before: Mapping[str, Path], after: Mapping[str, Path]) -> set[str]:
    shared = before.keys() & after.keys()
    same = {name for name in shared if filecmp.cmp(before[name], after[name], shallow=False)}
    return (before.keys() | after.keys()) - same


def _differs_elsewhere(old: OwnCode, new: OwnCode, foreign: Sequence[Path]) -> bool:
    if old.libraries != new.libraries or _settings(old) != _settings(new):
        return True
    sides = (old, new)
    if old.root != new.root and _differing(*(_others(code, code.root, code.project_files) for code in sides)):
        return True
    # A server may read any file of its repository.
    first, second = (repository_of(code.server.cwd) for code in sides)
    if not (first and second) or first == second:
        return False
    names = _differing(_others(old, first, files_below(first)), _others(new, second, files_below(second)))
    return not all(any(map((second / name).is_relative_to, foreign)) for name in names)


def _others(code: OwnCode, root: Path, files: Iterable[Path]) -> dict[str, Path]:
    """Those of the files that may matter, but for the server's own code and the sources of that."""
    stems = {file.stem for file in code.files if file.suffix != ".py"}
    source = "".join(file.read_text("utf-8", "replace") for file in code.files)

    def is_served(name: str) -> bool:
        """Whether the code names the document, or its folder `docs`, as a path."""
        last = "docs" if "docs" in name.split("/") else name.rpartition("/")[2]
        return bool(re.search(rf"""["'`][\w./]*\b{re.escape(last)}["'`/]""", source))

    names = {file.relative_to(root).as_posix(): file for file in {*files} - {*code.files}}
    return {
        name: file
        for name, file in names.items()
        if not ((_NO_EFFECT.fullmatch(name) and not is_served(name)) or TEST.fullmatch(name))
        and not (SOURCE.fullmatch(name) and file.suffix != ".py" and file.stem in stems)
    }


def _settings(code: OwnCode) -> list[str]:
    """The server's arguments and variables, without what only says where this copy lies."""
    server, own = code.server, {str(file) for file in code.files}
    words = [word for word in server.command[1:] if str((server.cwd / word).resolve()) not in own]
    words += (f"{name}={value}" for name, value in sorted(server.env.items()) if not name.endswith("PATH"))
    folders = "|".join(re.escape(str(folder)) for folder in sorted({code.root, server.cwd}, reverse=True))
    return [re.sub(folders, "", word) for word in words if not word.startswith("VIRTUAL_ENV=")]
