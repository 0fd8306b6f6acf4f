"""Made-up values for an argument, by what its name and schema say of it, and near forms of known ones."""

import posixpath
import random
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Final

from mcp_lockstep.cases.case import WithMode
from mcp_lockstep.cases.volatile import words_of
from mcp_lockstep.search.harmless import HOST, is_address, made_up, subject_of
from mcp_lockstep.search.sequence import SCRATCH, Start
from mcp_lockstep.search.trials import NON_ASCII

SAMPLE_FILES: Final = Start(
    files={
        "alpha.txt": "Maple river\nsecond line\n\nthird Line  \nmaple again\n",
        "run.sh": WithMode("# lockstep\n", 0o755),
        "notes/Beta.md": "# Beta\n\nzebra crossing",
        "notes/deep/data.json": '{"name": "quartz"}\n',
    },
)
"""The starting files for a server whose tools take paths."""

# Their order differs with and without regard to case, and some hold others.
_WORDS: Final = ("maple", "Zebra", "apple", "Banana", "quartz", "pineapple", "River", "delta", "Ember", "oak")
_SEARCHES: Final = re.compile(
    r"q|quer(?:y|ies)|search|pattern|filter|term|keyword|prefix|contains|needle|glob"
)
_PATHS: Final = re.compile(
    r"(?:file|dir)?(?:path|name)(?<!^name)s?|files?|dirs?|director(?:y|ies)|folders?|cwd"
)
_MAYBE_PATHS: Final = re.compile(r"source|src|destination|dest|dst|target|output|input|from|to|root")
_DAYS: Final = ("2021-03-04", "2020-02-29", "2031-12-31", "2021-11-15")
_TABLE: Final = "lockstep_items"
# By a word of the argument's name, or by its `format`.
_USUAL: Final = {
    r"rev|revision|ref|commit|target|branch|base|head": ("HEAD", "HEAD~1", "HEAD~1..HEAD", "main", "master"),
    r"timezone|tz|zone": ("UTC", "Asia/Kathmandu", "Europe/Lisbon", "America/Lima"),
    r"date|day|due|deadline|since|until|before|after|start|end": _DAYS,
    r"date-time|datetime|timestamp|time|at|due|since|until|start|end": (
        *(f"{day}T09:30:00Z" for day in _DAYS),
        "2021-03-04T23:45:00+02:00",
    ),
    r"time": ("09:30", "00:00", "23:59"),
    r"uuid": ("00000000-0000-4000-8000-000000000001",),
    r"pattern|glob|exclude|include": ("*", "*.txt", "**/*", "**/*.md", "a*"),
    r"currency": ("EUR", "USD", "JPY"),
    r"language|lang|locale": ("en", "de", "en-GB"),
    r"expression|expr|formula": ("1 + 2 * 3", "7 / 2", "(2 - 5) * 1.5"),
    r"json": ('{"b": 1, "a": [true, null]}', "[]"),
    r"sql": (
        f"CREATE TABLE {_TABLE} (id INTEGER PRIMARY KEY, name TEXT)",
        f"INSERT INTO {_TABLE} (name) VALUES ('maple')",
        f"SELECT * FROM {_TABLE}",
        "SELECT 1",
    ),
}
_QUOTED: Final = re.compile(r"""(?<!\w)['"`]([^'"`\n]{1,40})['"`](?!\w)""")
_LISTED: Final = re.compile(
    r"(?i)(?:one of|either|e\.g\.|such as|:)[:,]? *((?:[\w-]+(?:,? or |, ?| ?\| ?))+[\w-]+)"
)


@lru_cache(maxsize=4096)
def is_search(name: str) -> bool:
    return any(_SEARCHES.fullmatch(word) for word in words_of(name))


@lru_cache(maxsize=4096)
def names_a_path(name: str, about: str = "") -> bool:
    """Whether an argument is a path. The tool's description, `about`, decides for a name like `source`."""
    last = words_of(name)[-2:]
    if _PATHS.fullmatch(last[-1]) or _PATHS.fullmatch("".join(last)):
        return True
    return bool(_MAYBE_PATHS.fullmatch(subject_of(name)) and re.search(r"(?i)file|director|\bpath", about))


def plain_text(name: str, chance: random.Random, *, numbered: bool = False) -> str:
    """An ordinary text for an argument. `numbered` texts seldom repeat."""
    number = str(chance.randrange(2, 100))
    word = chance.choice(_WORDS) + (number if numbered else chance.choice(("", "", number)))
    if is_address(name):
        return made_up(name, word)
    return word if chance.random() < 0.6 else f"{word} {chance.choice(_WORDS)}"


def odd_texts(name: str, schema: Mapping[str, Any], chance: random.Random) -> list[str]:
    """Texts that a handler may trim, cut, fold, split or escape. The likeliest to matter come first."""
    one, two = chance.sample(_WORDS, 2)
    most = schema.get("maxLength")
    sizes = [min(size, most) if type(most) is int else size for size in (1100, 130, 260, 65, 5000, 33, 520)]
    if is_address(name):
        tails = (f"{one}/", f"{one}?a=1#{two}", one + NON_ASCII, one.upper(), one * 60, one * 500)
        address = made_up(name, one)
        others = (address.replace("https:", "http:"), address.replace(HOST, HOST.upper()), f" {address} ")
        return [*(made_up(name, tail) for tail in tails), *others]
    long = [" ".join(chance.choices(_WORDS, k=size // 3))[: size - 1] + "z" for size in sizes]
    first = (f"É{one.upper()}ß {NON_ASCII}", f"  {one} ", long[1], "", f"{one}\n{two}", long[0])
    marks = (f'<{one}> "{two}", it\'s!', long[2], f"{one}  {two}\t{one}", " ", f"{one}_{two}-1.5%")
    return [*first, *marks, f"{one}\r\n\n{two}\n", *long[3:], "007"]


def usual_texts(name: str, schema: Mapping[str, Any], about: str) -> list[str]:
    """What arguments of this name tend to take, and what its description gives as examples."""
    description = str(schema.get("description", ""))
    words = [*words_of(name), str(schema.get("format", ""))]
    words += ["sql"] if is_search(name) and re.search(r"SQL|SELECT", about) else []
    usual = [
        text for kind, texts in _USUAL.items() if any(re.fullmatch(kind, w) for w in words) for text in texts
    ]
    listed = [
        word for group in _LISTED.findall(description) for word in re.split(r",? or |, ?| ?\| ?", group)
    ]
    return [*usual, *_QUOTED.findall(description), *listed, *(["", "a"] if is_search(name) else [])]


def near_text(text: str, chance: random.Random) -> str:
    """A part of the text, or the text in another case or with other characters."""
    words = re.findall(r"\w+", text) or [text]
    half = max(len(text) // 2, 1)
    word = chance.choice(words)
    parts = (text[:half], text[half:], text[1:-1], word, word[1:], word.upper(), word.lower())
    cases = (text.upper(), text.lower(), text.swapcase())
    longer = (f"{text} ", f" {text}", f"{text}x", f"{text}/", text + NON_ASCII[0], f"{text}..{text}")
    return chance.choice((*parts, *cases, *cases, *longer, " ".join(reversed(words))))


def new_path(chance: random.Random) -> str:
    one, two = chance.sample(_WORDS, 2)
    tails = (
        f"{one}.txt",
        f"{one}.txt",
        f"{one}.md",
        one,
        f"{one}/{two}/z",
        f"{one} {NON_ASCII}.txt",
        f".{one}",
    )
    return f"{SCRATCH}/{chance.choice(tails)}"


def near_path(path: str, chance: random.Random) -> str:
    """A path near a known one: its parent, a child, or another spelling."""
    parent, name = posixpath.split(path)
    word = chance.choice(_WORDS)
    children = (f"{path}/{word}.txt", f"{path}/{word}/y/z", f"{path}/")
    others = (parent, parent, f"{parent}/{word}.txt", f"{parent}/{name.swapcase()}", f"{parent}/./{name}")
    return chance.choice((*children, *(others if parent else ())))


def plain_number(schema: Mapping[str, Any], chance: random.Random) -> float:
    return chance.choice(
        (1, 1, 2, 2, 3, 4, 5, 7, 10, 25) + (() if schema["type"] == "integer" else (2.5, 19.99))
    )


def odd_numbers(schema: Mapping[str, Any]) -> list[float]:
    """The numbers at the schema's bounds, round numbers, and their neighbours."""
    keys = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "default")
    marks = [schema[key] for key in keys if type(schema.get(key)) in (int, float)]
    near = [mark + step for step in (0, 1, -1) for mark in marks]
    fractions = () if schema["type"] == "integer" else (0.125, -2.5, 0.5, 1.005, 33.3333)
    return list(dict.fromkeys((0, -1, 1000, *fractions[:2], *near, 100, 101, *fractions[2:], 50, 20, -7, 99)))


def odd_paths(chance: random.Random) -> list[str]:
    """Each kind of thing that a path can name, among the sample files."""
    word = chance.choice(_WORDS)
    tails = (f"{word}/y/z", *SAMPLE_FILES.files, "notes", "notes/", f"{word} {NON_ASCII}.txt", "alpha.txt/x")
    return [*(f"{SCRATCH}/{tail}" for tail in tails), SCRATCH]
