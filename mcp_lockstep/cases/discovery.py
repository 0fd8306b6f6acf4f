"""Finding case and scenario files. A file that was plainly meant as one is returned, or refused by name."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final, Literal

from mcp_lockstep.documents import display, read_text
from mcp_lockstep.documents.spelling import likely_meant
from mcp_lockstep.errors import InputError

FileKind = Literal["case", "scenario"]

_SUFFIXES: Final = ("yml", "yaml", "json")
_READ: Final = re.compile(r"\.(ya?ml|json)\Z", re.IGNORECASE)
# Hidden files, editors' backups, files that were switched off on purpose, documentation and logs.
_IGNORED: Final = re.compile(
    r"^\.(?!(ya?ml|json)\Z)|~\Z|^#.*#\Z|^(readme|license)(\.txt)?\Z"
    r"|\.(bak|backup|old|orig|rej|save|sw[a-p]|te?mp|disabled|off|skip|example|sample|template"
    r"|j2|jinja|md|mdx|rst|log|jsonl|ndjson)\Z",
    re.IGNORECASE,
)
_FIRST_KEY: Final = re.compile(
    r'[-\[{\s]*"?(name|tags|servers|eras|files|env|as|setup|steps|tool|prompt|resource|task|system)"?\s*:'
)
_TELLING_KEY: Final = re.compile(r'\b(tool|resource|steps|arguments|expect)"?\s*:')
_LARGEST_SNIFFED: Final = 1024 * 1024


def find_files(path: Path, kind: FileKind) -> list[Path]:
    """The given file, or the files below a folder. Links are followed, and a folder is read once."""
    if not path.is_dir():
        return [path]
    files = list(_below(path, kind, set(), ()))
    if not files:
        wanted = "case file" if kind == "case" else kind
        raise InputError(f"{display(path)}: holds no {wanted} (.yml, .yaml or .json)")
    return sorted(files, key=Path.as_posix)


def _below(folder: Path, kind: FileKind, seen: set[Path], above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        raise InputError(f"{display(folder)}: is a link to a folder that holds it; remove the link")
    if real in seen:
        return
    seen.add(real)
    try:
        for entry in sorted(folder.iterdir(), key=Path.as_posix):
            if entry.is_dir():
                if not entry.name.startswith("."):
                    yield from _below(entry, kind, seen, (*above, real))
            elif not _IGNORED.search(entry.name) and _is_wanted(entry, kind):
                yield entry
    except OSError as error:
        raise InputError(f"{display(folder)}: cannot be read: {error.strerror}") from error


def _is_wanted(file: Path, kind: FileKind) -> bool:
    if not file.exists():
        raise InputError(f"{display(file)}: is a broken link; mend or remove it")
    if _READ.search(file.name):
        if not file.is_file():
            raise InputError(f"{display(file)}: is not a regular file")
        return True
    if file.is_file() and (_has_misspelt_suffix(file.name) or _starts_like_an_entry(file)):
        raise InputError(
            f"{display(file)}: looks like a {kind} file, but only .yml, .yaml and .json are read; "
            "rename it, or move it out of this folder"
        )
    return False


def _has_misspelt_suffix(name: str) -> bool:
    _, dot, suffix = name.strip().lower().rpartition(".")
    misspelt = dot and (suffix in _SUFFIXES or likely_meant(suffix, ("yml", "yaml")))
    return bool(misspelt) or name.lower().endswith((".yml.txt", ".yaml.txt"))


def _starts_like_an_entry(file: Path) -> bool:
    try:
        text = read_text(file) if file.stat().st_size <= _LARGEST_SNIFFED else ""
    except InputError:
        return False  # A fixture may hold any bytes.
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    return bool(_FIRST_KEY.match(text) and _TELLING_KEY.search(text))
