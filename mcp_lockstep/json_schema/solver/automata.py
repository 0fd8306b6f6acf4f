"""The shortest text that matches some patterns and no others, by a search over their derivatives.

A state is what is left to match. Its derivative by a letter is what is left after that letter.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import count
from typing import TYPE_CHECKING, Final

from mcp_lockstep.json_schema.limits import Undecided, spend
from mcp_lockstep.json_schema.patterns import Token, compiled, repeat_bounds, tokens
from mcp_lockstep.json_schema.solver.terms import Interned, remembered

if TYPE_CHECKING:
    import regex

INEXACT: Final = "a pattern looks far behind, refers back to a group or sets a flag"


class _Piece(Interned):
    """A part of a parsed pattern."""


class _Character(_Piece):
    text: str


class _Anchor(_Piece):
    text: str


class _Group(_Piece):
    options: tuple[tuple[_Piece, ...], ...]


class _Repeat(_Piece):
    body: _Piece
    least: int
    most: int | None


class _LookAhead(_Piece):
    body: _Piece
    wanted: bool


class _LookBehind(_Piece):
    character: str
    wanted: bool


class _State(Interned):
    """What is left to match."""


class _Then(_State):
    piece: _Piece
    rest: _State


class _Complement(_State):
    state: _State


class _Joined(_State):
    needs_all: bool
    states: frozenset[_State]


_Position = tuple[_State, str]
"""A state, and what the patterns need to know of the letter before it."""

_YES: Final = _Joined(True, frozenset())
_NO: Final = _Joined(False, frozenset())
_ANYTHING: Final = _Repeat(_Character(r"[\x00-\U0010ffff]"), 0, None)
_WORD: Final = "[A-Za-z0-9_]"
_FRIENDLY: Final = "xabcdefghijklmnopqrstuvwyz0123456789XABCDEFGHIJKLMNOPQRSTUVWYZ-_."
_ASCII: Final = _FRIENDLY + "".join(map(chr, (*range(33, 127), 32, 10, 9, *range(32), 127)))
_BEHIND: Final = ("(?<=", "(?<!")
_START: Final = "start"
_END: Final = ""


@dataclass(frozen=True)
class _ParsedPattern:
    start: _State
    characters: frozenset[str]
    looks_back: bool
    exact: bool
    """False if a part of the pattern was skipped, so that a failed search proves nothing."""


def shortest_match(wanted: list[str], barred: list[str], least: int, most: float) -> str | None:
    """The shortest text that matches all `wanted` and no `barred`, or None. May raise Undecided."""
    patterns = [_parse(pattern) for pattern in (*wanted, *barred)]
    starts = [
        parsed.start if i < len(wanted) else _complement(parsed.start) for i, parsed in enumerate(patterns)
    ]
    alphabet = _alphabet(frozenset({_WORD}).union(*(parsed.characters for parsed in patterns)))
    looks_back = any(parsed.looks_back for parsed in patterns)
    text = _search(
        _join(starts, needs_all=True),
        {letter: letter if looks_back else "" for letter in alphabet},
        least,
        most,
    )
    if text is None and not all(parsed.exact for parsed in patterns):
        raise Undecided(INEXACT)
    return text


_Layer = dict[_Position, tuple[_Position, str]]
"""The positions that texts of one length reach, and how each was first reached."""


def _search(start: _State, alphabet: dict[str, str], least: int, most: float) -> str | None:
    """`alphabet` gives for each letter what a pattern needs to know of it once it is passed."""
    layers: list[_Layer] = [{(start, _START): ((start, ""), "")}]
    moves: dict[_Position, dict[_Position, str]] = {}
    seen: set[_Position] = set()
    for length in count():
        if not layers[-1] or length > most:
            break
        if length >= least:
            seen.update(layers[-1])
            for position in layers[-1]:
                if _derive(*position, _END) is _YES:
                    return _text_to(position, layers)
        following: _Layer = {}
        for position in layers[-1]:
            if position not in moves:
                moves[position] = _moves_from(position, alphabet)
            spend(len(moves[position]))
            for reached, letter in moves[position].items():
                if reached not in seen:
                    following.setdefault(reached, (position, letter))
        layers.append(following)
    return None


def _moves_from(position: _Position, alphabet: dict[str, str]) -> dict[_Position, str]:
    spend(3 * len(alphabet))
    moves: dict[_Position, str] = {}
    for letter in alphabet:
        if (state := _derive(*position, letter)) is not _NO:
            moves.setdefault((state, alphabet[letter]), letter)
    return moves


def _text_to(position: _Position, layers: list[_Layer]) -> str:
    letters = []
    for layer in reversed(layers):
        position, letter = layer[position]
        letters.append(letter)
    return "".join(reversed(letters))


@remembered
def _derive(state: _State, before: str, letter: str) -> _State:
    """What is left to match after one letter. `before` is the letter before it, or _START."""
    if isinstance(state, _Joined):
        return _join([_derive(part, before, letter) for part in state.states], needs_all=state.needs_all)
    if isinstance(state, _Complement):
        return _complement(_derive(state.state, before, letter))
    return _advance(state, before, letter, set())


def _advance(state: _State, before: str, letter: str, seen: set[_State]) -> _State:  # noqa: C901  # One flat match.
    pending, reached = [state], []
    while pending:
        state = pending.pop()
        if not isinstance(state, _Then):  # A chain of pieces ends in _YES.
            return _YES
        if state in seen:
            continue
        seen.add(state)
        spend()
        piece, rest = state.piece, state.rest
        match piece:
            case _Character():
                reached.append(rest if letter and _fits(piece.text, letter) else _NO)
            case _Group():
                pending += [_chain(pieces, rest) for pieces in piece.options]
            case _Repeat(body, least, most):
                if most != 0:
                    pending.append(_chain((body, _Repeat(body, max(least - 1, 0), most and most - 1)), rest))
                if not least:
                    pending.append(rest)
            case _LookAhead(body, wanted):
                test = _advance(_Then(body, _YES), before, letter, set())
                after = _advance(rest, before, letter, set(seen))
                reached.append(_join([test if wanted else _complement(test), after], needs_all=True))
            case _LookBehind(character, wanted) if _fits(character, before) == wanted:
                pending.append(rest)
            case _Anchor(text) if _is_at(text, before, letter):
                pending.append(rest)
    return _join(reached, needs_all=False)


def _is_at(anchor: str, before: str, letter: str) -> bool:
    if anchor in ("^", r"\Z"):
        return before == _START if anchor == "^" else letter == _END
    return (_fits(_WORD, before) != _fits(_WORD, letter)) == (r"\b" in anchor)


@remembered
def _fits(character: str, letter: str) -> bool:
    return _compiled_class(character).fullmatch(letter) is not None


@lru_cache(maxsize=4096)
def _compiled_class(character: str) -> "regex.Pattern[str]":
    import regex

    return regex.compile(character)


def _chain(pieces: tuple[_Piece, ...], rest: _State) -> _State:
    for piece in reversed(pieces):
        rest = _Then(piece, rest)
    return rest


def _join(states: Iterable[_State], *, needs_all: bool) -> _State:
    neutral, absorbing = (_YES, _NO) if needs_all else (_NO, _YES)
    parts: set[_State] = set()
    for state in states:
        parts.update(
            state.states if isinstance(state, _Joined) and state.needs_all == needs_all else (state,)
        )
    if absorbing in parts:
        return absorbing
    return _Joined(needs_all, frozenset(parts)) if len(parts) > 1 else next(iter(parts), neutral)


def _complement(state: _State) -> _State:
    return _NO if state is _YES else _YES if state is _NO else _Complement(state)


@lru_cache(maxsize=1024)
def _parse(pattern: str) -> _ParsedPattern:
    compiled(pattern)  # Raises, with the cause, if the pattern is invalid.
    parts = tokens(pattern.removeprefix("(?i)"))
    if pattern.startswith("(?i)"):  # No part of ECMA-262, but Python, Go and Rust programs write it.
        parts = [Token(t.kind, f"(?i:{t.text})") if t.kind == "character" else t for t in parts]
    return _ParsedPattern(
        _chain((_ANYTHING, _group(iter(parts))), _YES),
        frozenset(token.text for token in parts if token.kind == "character"),
        looks_back=any(token.text in (*_BEHIND, r"(?a:\b)", r"(?a:\B)") for token in parts),
        exact=not any(_is_skipped(token, parts[i + 1 : i + 3]) for i, token in enumerate(parts)),
    )


def _is_skipped(token: Token, following: list[Token]) -> bool:
    if token.text in _BEHIND:
        return [later.kind for later in following] != ["character", "close"]
    is_plain = token.text in ("(", "(?:", "(?=", "(?!") or (token.text.endswith(">") and token.text != "(?>")
    return token.kind == "other" or (token.kind == "open" and not is_plain)


def _group(parts: Iterator[Token]) -> _Group:
    options: list[list[_Piece]] = [[]]
    for token in parts:
        if token.kind == "close":
            break
        pieces = options[-1]
        if token.kind == "bar":
            options.append([])
        elif token.kind == "repeat" and pieces:
            pieces[-1] = _Repeat(pieces[-1], *repeat_bounds(token.text))
        elif token.kind == "open":
            pieces.append(_opened_by(token.text, _group(parts)))
        elif token.kind in ("character", "anchor"):
            pieces.append(_Character(token.text) if token.kind == "character" else _Anchor(token.text))
    return _Group(tuple(map(tuple, options)))


def _opened_by(opening: str, group: _Group) -> _Piece:
    if opening in ("(?=", "(?!"):
        return _LookAhead(group, opening == "(?=")
    if opening not in _BEHIND:
        return group
    match [piece for option in group.options for piece in option]:
        case [_Character(text)]:
            return _LookBehind(text, opening == "(?<=")
    return _Group(((),))  # A longer look behind is skipped.


@lru_cache(maxsize=256)
def _alphabet(characters: frozenset[str]) -> str:
    """One letter for each group of letters that the patterns cannot tell apart, the plainest first."""
    edges = sorted({0x80}.union(*map(_edges, characters)) - {0xD800, 0x110000} | {0xE000})
    letters = _ASCII + "é" + "".join(chr(edge) for edge in edges if not 0xD800 <= edge < 0xE000)
    groups: dict[tuple[bool, ...], str] = {}
    for letter in dict.fromkeys(letters):
        groups.setdefault(tuple(_fits(character, letter) for character in characters), letter)
    return "".join(groups.values())


@lru_cache(maxsize=4096)
def _edges(character: str) -> frozenset[int]:
    """The code points beyond ASCII at which a class starts or stops matching."""
    plain = character.replace(r"\U0010ffff", "")
    if plain.isascii() and not any(mark in plain for mark in (r"\p", r"\P", r"\u", r"\U", r"\x", "[:")):
        return frozenset()
    if len(character) == 1:
        return frozenset({ord(character), ord(character) + 1})
    runs = _compiled_class(f"(?:{character})+").finditer(_all_letters(), 0x80)
    return frozenset(edge for run in runs for edge in run.span())


@cache
def _all_letters() -> str:
    from array import array

    return array("I", range(0x110000)).tobytes().decode("utf-32", "surrogatepass")
