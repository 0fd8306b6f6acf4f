"""Saving a recorded case: without secrets, since it is committed, and without harm to what is there."""

import codecs
import json
import os
import re
import textwrap
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Final

import yaml

from mcp_lockstep import documents, secrets
from mcp_lockstep.cases.case_files import cases_from_document
from mcp_lockstep.cases.outcomes import Result, text_of
from mcp_lockstep.documents.walk import member
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import only_writer, write_atomically
from mcp_lockstep.record.traffic import RecordedCall
from mcp_lockstep.secrets import STAND_IN, JudgedSecrets
from mcp_lockstep.secrets.judge import reads_as_words

REAL_DATA: Final = (
    "The case holds real data: what was sent and answered, but for the secrets that were recognised. "
    "Read it for personal data before you commit it."
)


def register_environment() -> None:
    """Register the secrets in our environment, all of which the host passes on to the server."""
    for name, value in os.environ.items():
        if name not in ("PWD", "OLDPWD"):
            secrets.register_setting(name, value, is_variable=True)


def said_in(exchange: RecordedCall) -> list[Any]:
    upstream = [
        [
            *(own.request.get(part, "") for part in ("query", "body", "form")),
            own.reply.headers,
            own.reply.body,
        ]
        for own in exchange.upstream
    ]
    return [exchange.params, exchange.updated, vars(exchange.outcome), *map(vars, exchange.asks), *upstream]


def secrets_of(exchange: RecordedCall) -> JudgedSecrets:
    """The secrets of a call. A tool name like `get_api_key` also names its `value` and a one-word answer."""
    unnamed = [member(exchange.params, "arguments").get("value")]
    if isinstance(exchange.outcome, Result):
        text = text_of(exchange.outcome.value).strip()
        unnamed.append(None if reads_as_words(text) or re.search(r"\s|^[\[{]|^\w+[.!]$", text) else text)
    return JudgedSecrets([said_in(exchange), {"name": exchange.target, "value": unnamed}])


def holds_secret(text: str) -> bool:
    """Whether the text holds a registered secret, or something with the shape of a credential."""
    return secrets.mask(text) != text


def without_secrets(text: str, judged: JudgedSecrets | None = None) -> str:
    pieces, done = [], 0
    for start, end in secrets.secret_spans(text, judged or JudgedSecrets(text)):
        pieces += [text[done:start], STAND_IN]
        done = end
    return "".join([*pieces, text[done:]])


class NewFile:
    def __init__(self, wanted: Path) -> None:
        self.path = self._wanted = wanted
        self._written: tuple[int, ...] | None = None

    def write(self, lines: Callable[[Path], Iterable[str]]) -> None:
        """Write atomically, under the first free name. A file that someone has edited meanwhile stays."""
        draft = self._wanted.with_name(f".{self._wanted.name}.{os.getpid()}.tmp")
        with only_writer(self._wanted.parent):
            try:
                with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
                    file.writelines(lines(self._wanted))
                if self._written is None or self._written != _stamp(self.path):
                    self.path = next(path for path in _numbered(self._wanted) if not os.path.lexists(path))
                self._written = _stamp(draft)
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)


def _numbered(path: Path) -> Iterator[Path]:
    """The names to try: `a.yml`, `a-2.yml`, `a-3.yml` and so on."""
    yield path
    for number in range(2, 1_000_000):
        yield path.with_name(f"{path.stem}-{number}{path.suffix}")


def _stamp(path: Path) -> tuple[int, ...] | None:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def append_case(path: Path, case: str) -> None:
    """Add a case, given as an entry of a YAML list, to the end of a file."""
    with only_writer(path.resolve().parent):
        write_atomically(path, with_case(path, case))


def with_case(path: Path, case: str) -> str:
    """The file's new text, with its line endings. Raises InputError if it is no case file."""
    name = documents.display(path)
    if path.suffix.lower() not in (".yml", ".yaml", ".json"):
        raise InputError(f"{name}: a case file's name ends in .yml, .yaml or .json")
    text = documents.read_text(path) if path.exists() else ""
    entries: list[Any] = []
    if re.search(r"(?m)^\s*(?!#|---\s*$|\[\]\s*$)\S", text):
        document = documents.read(path)
        cases_from_document(document)
        entries = document.data if isinstance(document.data, list) else [document.data]
    entries = [*entries, *documents.parse(case.encode(), "case.yml").data]
    if path.suffix.lower() == ".json":
        text = json.dumps(entries, ensure_ascii=False, indent=2) + "\n"
    elif entries[1:]:
        text = _appended(text, case)
    else:
        text = re.sub(r"(?m)^\[\]\s*$", "", text).rstrip("\n") + ("\n" if text.strip() else "") + case
    if documents.parse(text.encode(errors="backslashreplace"), name).data != entries:
        raise InputError(
            f"{name}: a case cannot be added to this layout; make the file a list of `- ` entries"
        )
    return as_saved(path, text)


def as_saved(path: Path, text: str) -> str:
    """The text with the file's line endings and byte order mark."""
    content = path.read_bytes() if path.exists() else b""
    mark = "\ufeff" if content.startswith(codecs.BOM_UTF8) else ""
    return mark + (text.replace("\n", "\r\n") if b"\r\n" in content else text)


def _appended(text: str, case: str) -> str:
    text = re.sub(r"(?m)^\.\.\.[ \t]*$\n?", "", text if text.endswith("\n") else f"{text}\n")
    root = yaml.compose(text, yaml.BaseLoader)
    assert isinstance(root, yaml.CollectionNode)
    start = root.start_mark.index
    if isinstance(root, yaml.MappingNode):  # A single case becomes the first of a list.
        first, *others = text[start:].splitlines(keepends=True)
        text = f"{text[:start]}- {first}" + "".join(f"  {line}" if line != "\n" else line for line in others)
    elif root.flow_style:
        [entry] = documents.parse(case.encode(), "case.yml").data
        last = root.value[-1].end_mark.index
        return f"{text[:last]},\n  {json.dumps(entry, ensure_ascii=False)}{text[last:]}"
    return text + textwrap.indent(case, " " * root.start_mark.column)
