"""Telling a typo from another word. typescript/lockstep/spelling.ts follows the same rules."""

import re
from collections.abc import Iterable


def likely_meant(word: str, names: Iterable[str], *, cautious: bool = False) -> str | None:
    """The first name that the word is one slip away from: letter case, or one letter swapped, added,
    dropped or changed.

    Use `cautious` where the names are someone's data. It lets `date` stand beside `data`, and `errors`
    beside `error`.
    """
    return next((name for name in names if name != word and _is_slip(word, name, cautious)), None)


def _is_slip(word: str, name: str, cautious: bool) -> bool:
    if abs(len(word) - len(name)) > 4:
        return False
    word, name = (re.sub("[-_]", "", text.lower()) for text in (word, name))
    start = _shared_start(word, name)
    end = _shared_start(word[start:][::-1], name[start:][::-1])
    typed, meant = word[start : len(word) - end], name[start : len(name) - end]
    if re.search("[0-9]", typed + meant):
        return False
    if len(typed) <= 2 and typed == meant[::-1]:
        return True
    longest = max(len(word), len(name))
    if start and len(typed + meant) == 1:
        return (longest >= 5 and end > 0) if cautious else longest >= 3
    return start > 0 and len(typed) == len(meant) == 1 and longest >= 5 and not cautious


def _shared_start(one: str, other: str) -> int:
    differing = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differing, min(len(one), len(other)))
