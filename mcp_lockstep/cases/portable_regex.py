"""Regular expressions that mean the same in Python as in JavaScript, and cannot run for ever.

The pytest plugin cannot count on the `regex` package, and a signal reaches only the main thread. So a risky
search is first tried in a child process, which ends itself when the time is up or its parent is gone.
"""

import pickle
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Final

SEARCH_SECONDS: Final = 2

_CHILD: Final = f"""
import faulthandler, os, pickle, sys
while True:
    pattern, text = pickle.load(sys.stdin.buffer)
    faulthandler.dump_traceback_later({SEARCH_SECONDS}, exit=True)
    pattern.search(text)
    faulthandler.cancel_dump_traceback_later()
    os.write(1, b".")
"""


class RegexTimer:
    """Tries searches in a child process, which starts on first use and ends with the `with` block."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "RegexTimer":
        return self

    def __exit__(self, *_: object) -> None:
        if self._child:
            with suppress(OSError), self._child:
                self._child.kill()

    def ends_in_time(self, pattern: re.Pattern[str], text: str) -> bool:
        self._child = self._child or subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _CHILD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        assert self._child.stdin
        assert self._child.stdout
        try:
            pickle.dump((pattern, text), self._child.stdin)
            self._child.stdin.flush()
        except OSError:
            return False
        return self._child.stdout.read(1) == b"."


_FLAGS: Final = re.compile(r"\(\?([ims]+)\)")
_SURROGATE_PAIR: Final = r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
_TOKEN_IN_CLASS: Final = re.compile(_SURROGATE_PAIR + r"|\\.|.", re.DOTALL)
_TOKEN: Final = re.compile(
    _SURROGATE_PAIR + r"|\\.|\[(?!\^?\][^\]]*\Z)\^?\]?(?:\\.|[^\]\\])*\]"
    r"|\(\?(?:<[=!]|.)|(?:[*+?]|\{\d+(?:,\d*)?\})[+?]?|\{,\d*\}|.",
    re.DOTALL,
)
# Syntax that only one of the two languages knows, or that each reads differently.
_UNSHARED: Final = re.compile(r"\\[AZzpPkNUac]|\(\?[^:=!<]|[*+?{].*\+|\{,")
_WORD: Final = "A-Z_a-z0-9"
# Python's own classes take in all of Unicode.
_ASCII_CLASSES: Final = {
    r"\d": "0-9",
    r"\D": r"\x00-/:-\U0010ffff",
    r"\w": _WORD,
    r"\W": r"\x00-/:-@\[-\^`{-\U0010ffff",
}
# Where case is ignored, the four letters left out here equal an ASCII letter, so they are word characters.
_NOT_WORD_IN_ANY_CASE: Final = r"\x00-/:-@\[-\^`{-\u012f\u0132-\u017e\u0180-\u2129\u212b-\U0010ffff"
_BOUNDARY: Final = f"(?:(?<=[{_WORD}])(?![{_WORD}])|(?<![{_WORD}])(?=[{_WORD}]))"
_SPELT_OUT: Final = {r"\b": _BOUNDARY, r"\B": f"(?!{_BOUNDARY})", "(?<": "(?P<"}
_ANY_TEXT: Final = re.compile(r"\(\?[im]*[sm][ims]*\)\^\.\*\??\$|\^(\[\\s\\S\]|\[\\S\\s\])\*\??\$")
# A search that cannot take more steps than this needs no timer.
_FEW_STEPS: Final = 20_000_000


class PatternError(ValueError):
    """The case's pattern is broken or too slow. The server is not at fault."""


def search(pattern: str, text: str, timer: RegexTimer | None = None) -> re.Match[str] | None:
    """Search within the time limit. Many searches can share one timer, and so one child process."""
    compiled = compile_pattern(pattern)
    if len(text) > _longest_safe_text(pattern):
        if timer is None:
            with RegexTimer() as own:
                return search(pattern, text, own)
        if not timer.ends_in_time(compiled, text):
            raise PatternError(
                f"the regex {pattern} ran past the limit of {SEARCH_SECONDS} s; simplify it, above all "
                "a repeat inside a repeat"
            )
    return compiled.search(text)


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> re.Pattern[str]:
    flags, tokens = _split(pattern)
    if unshared := next(filter(_UNSHARED.match, tokens), None):
        raise PatternError(f"the regex {pattern} uses {unshared}, which Python and JavaScript do not share")
    try:
        return re.compile(flags + "".join(_translated(token, flags) for token in tokens))
    except (re.error, OverflowError, RecursionError) as error:
        raise PatternError(f"the regex {pattern} is broken: {getattr(error, 'msg', error)}") from error


def matches_everything(pattern: str) -> bool:
    """True if the pattern is satisfied by no characters at all, at the start or the end of any text."""
    flags, tokens = _split(pattern)
    if any(re.match(r"\(\?<?[=!]|\\[bB1-9]", token) for token in tokens):
        return False
    variants = ("".join("(?!)" if token == anchor else token for token in tokens) for anchor in "^$")
    return bool(_ANY_TEXT.fullmatch(pattern)) or any(search(flags + variant, "") for variant in variants)


def escape(text: str) -> str:
    return re.sub(r"[\\^$.*+?()[\]{}|]", r"\\\g<0>", text)


def _split(pattern: str) -> tuple[str, list[str]]:
    flags = start.group() if (start := _FLAGS.match(pattern)) else ""
    return flags, _TOKEN.findall(pattern.removeprefix(flags))


def _translated(token: str, flags: str) -> str:
    if token == "$" and "m" not in flags:
        return r"\Z"  # Python's $ also matches before a last newline.
    if token == "[":
        raise re.error("a [ is never closed")
    if token in _ASCII_CLASSES:
        token = f"[{token}]"
    if token.startswith("["):
        return "".join(_class_members(token, flags))
    if token.startswith(r"\u") and len(token) > 2:
        return bytes.fromhex(token.replace(r"\u", "")).decode("utf-16-be")
    return _SPELT_OUT.get(token, token)


def _class_members(token: str, flags: str) -> Iterator[str]:
    members = _TOKEN_IN_CLASS.findall(token[1:])
    yield "["
    for index, member in enumerate(members):
        if member in _ASCII_CLASSES:
            if members[index + 1] == "-" and index + 3 < len(members):
                raise re.error(f"a range cannot start at {member}")
            if index > 1 + (members[0] == "^") and members[index - 1] == "-":
                raise re.error(f"a range cannot end at {member}")
            yield _NOT_WORD_IN_ANY_CASE if member == r"\W" and "i" in flags else _ASCII_CLASSES[member]
        elif len(member) > 2:
            yield _translated(member, flags)
        else:
            yield f"\\{member}" if member in "[&|~" else member


@lru_cache(maxsize=256)
def _longest_safe_text(pattern: str) -> float:
    """The longest text on which even the worst backtracking of the pattern takes few steps."""
    _, tokens = _split(pattern)
    repeats = [index for index, token in enumerate(tokens) if re.match(r"[*+]|\{\d", token)]
    if any(tokens[index - 1] == ")" for index in repeats) or re.search(r"\\[1-9]", pattern):
        return -1
    choices = 2 ** sum(token[0] in "|?" for token in tokens)
    # A fixed count only makes the pattern longer, and nothing can fail after a repeat that ends it.
    counts = [index for index in repeats if re.fullmatch(r"\{\d+\}", tokens[index])]
    choices *= 1 + sum(int(tokens[index][1:-1]) for index in counts)
    is_plain = not any(token.startswith("(?") for token in tokens)
    last = [
        index for index in repeats if is_plain and set(tokens[index + 1 :]) <= {")"} and tokens[index] in "*+"
    ]
    repeats = [index for index in repeats if index not in (*counts, *last)]
    return float((_FEW_STEPS // (choices * (len(tokens) + 1))) ** (1 / (len(repeats) + 1))) - 1
