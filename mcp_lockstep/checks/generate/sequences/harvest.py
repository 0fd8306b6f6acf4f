"""Picking out of an answer the values that a later call could use: ids, names, cursors."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any, Final

from mcp_lockstep.cases.case import Capture
from mcp_lockstep.cases.one_offs import parsed_json
from mcp_lockstep.cases.portable_regex import escape
from mcp_lockstep.checks.generate.harmless import name_at, subject_of
from mcp_lockstep.documents import Pointer, spell
from mcp_lockstep.documents.walk import values

WORD: Final = "word"
"""The name of a value that stands in prose with no label."""

_MOST_PARTS: Final = 300
_LONGEST_VALUE: Final = 300
_ID_NAMES: Final = re.compile(
    r"(?:id|uid|uuid|guid|key|token|cursor|next|after|slug|sha|hash|ref|handle|etag|code|number|uri|version)s?"
)
_TOKEN: Final = r"[\w-]+(?:[./:@+]+[\w-]+)*=*"
_ANY_TOKEN: Final = r"[\w./:@+=-]*[\w=-]"
_PROSE_TOKEN: Final = re.compile(rf"(?:\{{scratch\}}/)?{_TOKEN}", re.ASCII)
_LABEL: Final = re.compile(r"(?:([A-Za-z_]+)[^\w\n]{1,4}|[#(\[])\Z")
TIME: Final = re.compile(r"\d{4}-\d\d-\d\d|\d\d:\d\d:\d\d")


@dataclass(frozen=True)
class Returned:
    name: str
    value: str | int | float
    captures: tuple[Capture, ...]
    """Unnamed captures that may find the value again in another server's answer, the plainest first."""


@lru_cache(maxsize=4096)
def is_id_name(name: str) -> bool:
    return bool(_ID_NAMES.fullmatch(subject_of(name)))


def harvest(answer: Mapping[str, Any]) -> Iterator[Returned]:
    """The reusable values of an answer. Structured ones come first, being the easiest to find again."""
    yield from _fields(answer.get("structuredContent"), ("structuredContent",))
    texts: list[tuple[Pointer, Any]] = [(("text",), answer["text"])]
    blocks = answer.get("content")
    blocks = blocks[:20] if isinstance(blocks, list) else []
    for index, block in enumerate(blocks):
        if isinstance(block, dict):
            yield from _fields({"uri": block.get("uri")}, ("content", index))
            texts += [(("content", index, "text"), block.get("text"))] if blocks[1:] else []
    for at, text in texts:
        if isinstance(text, str) and (value := parsed_json(text)) is not None:
            yield from _fields(value, (*at, "json"))
    if parsed_json(answer["text"]) is None:
        yield from _prose(answer["text"])


def _fields(root: Any, at: Pointer) -> Iterator[Returned]:
    for pointer, value in islice(values(root), _MOST_PARTS):
        if isinstance(value, str) and (not value or len(value) > _LONGEST_VALUE or TIME.search(value)):
            continue
        if type(value) in (str, int, float):
            yield Returned(name_at(pointer) or WORD, value, (Capture("", spell([*at, *pointer])),))


def _prose(text: str) -> Iterator[Returned]:
    for match in islice(_PROSE_TOKEN.finditer(text), _MOST_PARTS):
        token = match.group()
        if len(token) > _LONGEST_VALUE or TIME.search(token):
            continue
        label = _LABEL.search(text[max(match.start() - 30, 0) : match.start()])
        # One repeat each: a regex with more must be timed in a child process.
        body = r"\d+" if token.isdecimal() else r"[\w-]+" if re.fullmatch(r"[\w-]+", token) else _ANY_TOKEN
        patterns = [f"{escape(label.group())}({body})"] if label else []
        before = text[: match.start()] if match.start() < 5 else None
        patterns += [] if before is None else [f"^{escape(before)}({body})"]
        patterns += [rf"\b([\w-]{{{len(token)}}})\b"]
        name = "id" if label and label.group().endswith("#") else label[1] if label and label[1] else WORD
        yield Returned(name.lower(), token, tuple(Capture("", regex=pattern) for pattern in patterns))
