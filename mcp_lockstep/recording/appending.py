"""Adding a case to a file that a person wrote, with all that is there left as it is."""

import codecs
import json
import re
import textwrap
from pathlib import Path
from typing import Any

import yaml

from mcp_lockstep import documents
from mcp_lockstep.cases.case_files import cases_from_document
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import only_writer, write_atomically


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
