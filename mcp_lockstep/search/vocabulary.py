"""Made-up values for an argument, by what its name and schema say of it, and near forms of known ones."""

import posixpath
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from functools import lru_cache
from typing import Any, Final

from mcp_lockstep.cases.case import WithMode
from mcp_lockstep.cases.volatile import words_of
from mcp_lockstep.search.sequence import SCRATCH
from mcp_lockstep.search.trials import HOST, NON_ASCII, is_address, made_up, subject_of

_SAMPLE_FILES: Final = {
    "alpha.txt": "Maple river\nsecond line\n\nthird Line  \nmaple again\n",
    "run.sh": WithMode("# lockstep\n", 0o755),
    "notes/Beta.md": "---\ntags: [oak]\n---\n# Beta\n\nzebra [oak](alpha.txt) #oak\n\n## Delta\n- [ ] apple",
    "notes/deep/data.json": '{"name": "quartz", "items": [{"name": "oak", "size": 2}, {"name": "Ember"}]}\n',
}
_CSV: Final = (
    "name,size,day\nmaple,3,2021-03-04\nZebra,10,2020-02-29\napple,,2021-03-04\nmaple,-2.5,2021-11-15\n"
)
_HTML: Final = '<h1>Maple</h1>\n<p>Zebra <b>apple</b> <a href="/oak">oak</a></p>\n<ul><li>River</li></ul>\n'
_XML: Final = '<items><item size="2">maple</item><item>Zebra</item></items>\n'
_PYTHON: Final = (
    'import os\n\n\nclass Oak:\n    """A tree."""\n\n    def maple(self, size):\n'
    "        return os.sep if size > 2 else apple()\n\n\ndef apple():\n    return 1  # River\n"
)


def _pdf(*pages: str) -> str:
    """A PDF that is all text, so that a case can hold it."""
    font = "/Resources<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * page} 0 R" for page in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for words in pages:
        stream = f"BT /F1 12 Tf 20 100 Td ({words}) Tj ET"
        objects.append(
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 200]{font}/Contents {len(objects) + 2} 0 R>>"
        )
        objects.append(f"<</Length {len(stream)}>>\nstream\n{stream}\nendstream")
    text, table = "%PDF-1.4\n", f"xref\n0 {len(objects) + 1}\n0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += f"{len(text):010} 00000 n \n"
        text += f"{number} 0 obj\n{body}\nendobj\n"
    return f"{text}{table}trailer\n<</Size {len(objects) + 1}/Root 1 0 R>>\nstartxref\n{len(text)}\n%%EOF\n"


# By a word of the tools' descriptions.
_FURTHER_FILES: Final[dict[str, dict[str, str]]] = {
    "csv": {"items.csv": _CSV},
    "html": {"page.html": _HTML},
    "xml": {"items.xml": _XML},
    "yaml": {"items.yaml": "name: quartz\nitems: [oak, Ember]\n"},
    "pdf": {"paper.pdf": _pdf("Maple river", "Zebra apple", "oak")},
    "code": {"notes/tally.py": _PYTHON},
    # Programs tell a picture's format by its content, and a GIF can be all ASCII.
    "image": {"picture.png": "GIF89a\1\0\1\0\0\0\0,\0\0\0\0\1\0\1\0\0\2\2D\1\0;"},
    "git": {
        ".git/HEAD": "ref: refs/heads/main\n",
        ".git/config": f"[user]\nname = maple\nemail = maple@{HOST}\n",
        ".git/objects/": "",
        ".git/refs/": "",
    },
}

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
_SAYS_NOTHING: Final = ("text", "value", "input", "string", "data")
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
    r"pattern|glob|exclude|include": (
        "*",
        "*.txt",
        "*.md",
        "**/*",
        "deep",
        "**/*.md",
        "notes/*",
        "a*",
        "*.TXT",
    ),
    r"currency": ("EUR", "USD", "JPY"),
    r"language|lang|locale": ("en", "python", "de", "en-GB"),
    r"expression|expr|formula": ("1 + 2 * 3", "7 / 2", "(2 - 5) * 1.5", "sqrt(16) + abs(-2)", "x**2 - 4"),
    r"json": ('{"b": 1, "a": [true, null]}', "[]", '[{"name": "maple", "size": 2}, {"name": "oak"}]'),
    r"csv": (_CSV,),
    r"html": (_HTML,),
    r"xml": (_XML,),
    r"markdown|md|content|body": ("# Maple\n\nZebra **apple** [oak](oak.md)\n\n## River\n\n- one\n- two\n",),
    r"regex|regexp|pattern": (r"[Mm]a\w+", r"^(\w)\w*", "."),
    r"colou?r|fill": ("FF0000", "#00aa55", "red"),
    r"cell": ("A1", "B2", "C5"),
    r"range": ("A1:C3", "B2:B4", "1-2"),
    r"url|uri|link": (f"https://{HOST}/maple?a=1#oak",),
    r"e?mail": (f"maple@{HOST}",),
    r"ip|ipv4": ("192.0.2.1",),
    r"version": ("1.2.3", "2.0.0-rc.1"),
    r"base64|encoded": ("bWFwbGU=",),
    r"table": (_TABLE,),
    r"column|field|key|sort|group": ("name", "size", "id"),
    r"sql": (
        f"CREATE TABLE {_TABLE} (id INTEGER PRIMARY KEY, name TEXT NOT NULL DEFAULT 'oak', size REAL)",
        f"INSERT INTO {_TABLE} (id, name, size) VALUES (1, 'maple', 3), (2, 'Zebra', NULL)",
        f"SELECT * FROM {_TABLE}",
        "SELECT 1",
        f"insert into {_TABLE} (name) values ('apple')",
        f"  select name, size from {_TABLE} order by name desc;",
        f"UPDATE {_TABLE} SET size = 7 WHERE id = 1",
        f"DELETE FROM {_TABLE} WHERE id = 2",
        "create table lockstep_others (name text)",
        "WITH one AS (SELECT 1 AS id) SELECT * FROM one",
        "DROP TABLE lockstep_others",
    ),
}
ANY_FORMAT: Final = tuple(dict.fromkeys(texts[0] for texts in _USUAL.values()))
"""One text of each usual format, for an argument whose name tells nothing."""
_NUMBERED_WORD: Final = re.compile(rf"\b({'|'.join(_WORDS)})(\d+)\b")


def sample_files(descriptions: str) -> dict[str, Any]:
    """The starting files for a server whose tools take paths."""
    words = set(words_of(descriptions.lower()))
    further = (files for word, files in _FURTHER_FILES.items() if word in words)
    return _SAMPLE_FILES | {name: text for files in further for name, text in files.items()}


def renamed(text: str, offset: int) -> str:
    """The text with other made-up names in it, so that a call which is made again makes another record."""
    return _NUMBERED_WORD.sub(lambda match: f"{match[1]}{(int(match[2]) + offset) % 1000}", text)


@lru_cache(maxsize=4096)
def quotes_stored_text(name: str) -> bool:
    """Whether an argument must repeat text that the record holds, as the `oldText` of an edit does."""
    return not {"old", "original", "existing", "find", "match", "anchor"}.isdisjoint(words_of(name))


def takes_a_document(name: str) -> bool:
    return subject_of(name) in ("content", "contents", "body", "markdown")


def is_search(name: str) -> bool:
    return any(_SEARCHES.fullmatch(word) for word in words_of(name))


@lru_cache(maxsize=4096)
def names_a_path(name: str, about: str = "") -> bool:
    """Whether an argument is a path. The tool's description, `about`, decides for a name like `source`."""
    last = words_of(name)[-2:]
    if _PATHS.fullmatch(last[-1]) or _PATHS.fullmatch("".join(last)):
        return True
    return bool(_MAYBE_PATHS.fullmatch(subject_of(name)) and re.search(r"(?i)file|director|\bpath", about))


def wants_a_folder(told: str) -> bool:
    """Whether what is told of a path, such as its name and description, speaks of a folder and of no file."""
    words = set(words_of(told))
    return bool(words & {"dir", "directory", "folder", "cwd"}) and "file" not in words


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
    first = (
        f"É{one.upper()}ß {NON_ASCII}",
        f"  {one} ",
        f"{one}/{two} é?a=1&b#c+%",
        long[1],
        "",
        f"{one}\n{two}",
        long[0],
    )
    marks = (f'<{one}> "{two}", it\'s!', long[2], f"{one}  {two}\t{one}", " ", f"{one}_{two}-1.5%")
    return [*first, *marks, f"{one}\r\n\n{two}\n", *long[3:], "007", f"$& $$ {one}.*\\1"]


@lru_cache(maxsize=4096)
def usual_texts(name: str, format_name: str, about: str) -> tuple[str, ...]:
    """What arguments of this name or `format` tend to take. `about` describes the argument and its tool."""
    words = [*(word.removesuffix("s") for word in words_of(name)), *words_of(name), format_name]
    if _takes_sql(name, about):
        return _named_kinds_first(_USUAL["sql"], about)
    # The tool's name tells what a `text` is: that of `is_url` is a URL.
    words += words_of(about.partition(" ")[0]) if subject_of(name) in _SAYS_NOTHING else ()
    usual = [
        text for kind, texts in _USUAL.items() if any(re.fullmatch(kind, w) for w in words) for text in texts
    ]
    return (*usual, *(["", "a"] if is_search(name) else []))


def around_today(usual: Sequence[str]) -> list[str]:
    """For an argument that takes a date, the days at which "this week" and the like begin and end."""
    if (example := next((text for text in usual if text.startswith(_DAYS)), None)) is None:
        return []
    today = date.today()
    months = (divmod(12 * today.year + today.month - 1 + ahead, 12) for ahead in (1, 2, 3, 6, 12, 0))
    firsts = [date(year, month + 1, 1) for year, month in months]
    near = [today + timedelta(days) for days in (0, 1, -1, 2, 6, 7, 8, -7)]
    days = (*near[:3], *firsts, *near[3:], *(first - timedelta(1) for first in firsts))
    return [f"{day}{example[10:]}" for day in dict.fromkeys(days)]


def _takes_sql(name: str, about: str) -> bool:
    return bool(re.search(r"SQL|SELECT", about)) and (
        is_search(name) or subject_of(name) in ("statement", "sql")
    )


def _named_kinds_first(statements: Iterable[str], about: str) -> tuple[str, ...]:
    return tuple(sorted(statements, key=lambda text: text.split()[0].lower() not in words_of(about)))


_CREATED: Final = re.compile(
    r"(?is)\bcreate table (?:if not exists )?[\w.\"`]*?(\w+)[\"`]?\s*\(([^;]*)\)[^;()]*;"
)
_NO_OWN_VALUE: Final = re.compile(r"(?i)serial|identity|auto_?increment|generated")
_BY_SQL_TYPE: Final = {
    "int|num|dec|real|float|double": 1,
    "bool": True,
    "date|time": _DAYS[0],
    "uuid": _USUAL["uuid"][0],
    "json": "{}",
    "": "maple",
}
_MOST_TABLES: Final = 4


@dataclass(frozen=True)
class Table:
    name: str
    columns: Sequence[str]
    row: Mapping[str, Any]
    """A value for each column that the database does not fill itself."""

    def texts_for(self, argument: str, about: str) -> Sequence[str]:
        words, (first, *_), name = set(words_of(argument)), self.columns, self.name
        conditions = (f"{first} IS NOT NULL", f"{first} IS NULL", f"{first} = '1'")
        if _takes_sql(argument, about):
            literals = ", ".join(f"'{value}'" if value is not True else "TRUE" for value in self.row.values())
            statements = (
                f"INSERT INTO {name} ({', '.join(self.row)}) VALUES ({literals})",
                f"SELECT * FROM {name} ORDER BY {first}",
                f"  select {first} from {name} order by {first} limit 1",
                f"UPDATE {name} SET {self.columns[-1]} = {self.columns[-1]} WHERE {conditions[0]}",
                f"DELETE FROM {name} WHERE {conditions[2]}",
            )
            return _named_kinds_first(statements, about)
        if words & {"where", "condition"}:
            return conditions
        if words & {"column", "columns", "field", "fields", "sort", "returning"}:
            return self.columns
        return [name] if words & {"table", "tables"} else []


def tables_in(schema: str) -> list[Table]:
    """The first tables that an SQL file creates."""
    tables = []
    for name, body in _CREATED.findall(re.sub(r"--.*", "", schema))[:_MOST_TABLES]:
        parts = (part.split() for part in re.sub(r"\([^()]*\)", "", body).split(","))
        columns = {
            words[0].strip('"`'): " ".join(words[1:])
            for words in parts
            if words[1:]
            and not re.fullmatch(r"(?i)primary|foreign|unique|check|constraint|key|index", words[0])
        }
        row = {
            column: next(
                value for kind, value in _BY_SQL_TYPE.items() if re.match(rf"(?i)\w*(?:{kind})", rest)
            )
            for column, rest in columns.items()
            if not (_NO_OWN_VALUE.search(rest) or "default" in rest.lower())
        }
        tables += [Table(name, list(columns), row)] if columns else []
    return tables


def near_text(text: str, chance: random.Random) -> str:
    """A part of the text, or the text in another case or with other characters."""
    words = re.findall(r"\w+", text) or [text]
    half = max(len(text) // 2, 1)
    word = chance.choice(words)
    parts = (text[:half], text[half:], text[1:-1], word, word[1:], word.upper(), word.lower())
    cases = (text.upper(), text.lower(), text.swapcase())
    longer = (
        f"{text} ",
        f" {text}",
        f"\t{text} ",
        f"{text}x",
        f"{text}/",
        text + NON_ASCII[0],
        f"{text}..{text}",
    )
    return chance.choice((*parts, *cases, *cases, *longer, " ".join(reversed(words))))


def new_name(chance: random.Random) -> str:
    """The name of a new file or folder, without its ending."""
    return f"{chance.choice(_WORDS)}{chance.randrange(2, 100)}"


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


def odd_paths(chance: random.Random, ending: str) -> list[str]:
    """Each kind of thing that a path can name, among the sample files."""
    word = chance.choice(_WORDS)
    new = (f"{word}/y/z{ending}", f"{word} {NON_ASCII}{ending}", f".{word}", word, word + ending.upper())
    tails = (*new, *_SAMPLE_FILES, "notes", "notes/", "alpha.txt/x")
    return [*(f"{SCRATCH}/{tail}" for tail in tails), SCRATCH, word + ending]
