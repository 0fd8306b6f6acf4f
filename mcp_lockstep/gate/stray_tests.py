"""Finding the files that are plainly meant as tests, so that none is left out in silence."""

import os
import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Final

from mcp_lockstep.documents import display
from mcp_lockstep.errors import InputError

OPT_OUT: Final = "lockstep: not a test"
_MOST_BYTES: Final = 1 << 20
_TEST_FOLDERS: Final = {"test", "tests", "spec", "specs", "__tests__"}
_INSTALLED: Final = {"node_modules", "__pycache__", "site-packages", "mcp_lockstep"}
_GENERATED: Final = {"build", "coverage", "dist", "out"}
_OTHER_PROJECT: Final = ("package.json", "pyproject.toml", "pyvenv.cfg")
_FIXTURE_FOLDER: Final = re.compile(r"(?i)_*(fixtures?|test[_-]?data|snapshots|templates|vendor)_*")
_NO_SOURCE: Final = re.compile(
    r"(?i)(~|\.(md|mdx|rst|json|ya?ml|toml|html|log|map|pyc|snap|snapshot|patch|diff|jinja2?|j2|tmpl"
    r"|template|example|bak|old|orig|rej|sw.|tmp|disabled|skip))$"
)

_SCRIPT: Final = r"(?i)\.[cm]?[jt]sx?"
_NODE_TEST_NAME: Final = re.compile(r"(?i)\.(test|spec)s?\.[cm]?[jt]sx?$")
_NODE_TEST_IMPORT: Final = re.compile(r"""["'](node:test|[./]*lockstep/index\.ts)["']""")
_NODE_TEST_CALL: Final = re.compile(
    r"(?m)^[ \t]*(await |void )?(test|it|describe|suite|testCases|testContract|testWithClient)(\.\w+)?\("
    r"|; *(test|it|describe|suite)\("
)
_OTHER_RUNNER: Final = re.compile(r"""["'](vitest|@jest/globals|@playwright/test|mocha|chai|ava)["']""")

_PYTEST_TEST: Final = re.compile(r"(?m)^(async )?def test(_\w*|[A-Z0-9]\w*)?\(")
_PYTEST_CLASS: Final = re.compile(r"(?m)^class (Test|\w+\([\w.]*TestCase\b)")
_PYTEST_METHOD: Final = re.compile(r"(?m)^[ \t]+(async )?def test\w*\(self")
_PYTEST_FIXTURE: Final = re.compile(r"(?m)^@[\w.]*fixture\b.*\n(async )?def ")
_PYTHON_IMPORT: Final = re.compile(r"(?m)^[ \t]*(?:from (\.*)([\w.]*) )?import (\([^)]*|.*)")
_QUOTED: Final = re.compile(r"""["']([^"'\s]+)["']""")


def source_files(project: Path) -> list[Path]:
    """The project's own files, also those in linked folders, without installs, builds and fixtures."""

    def walk(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        for entry in sorted(folder.iterdir()):
            if not os.path.isdir(entry):  # noqa: PTH112 - Path.is_dir raises where access is denied.
                yield entry
            elif _is_own(entry, project) and entry.resolve() not in above:
                yield from walk(entry, above | {entry.resolve()})

    files = walk(project, frozenset({project.resolve(), *project.resolve().parents}))
    return [file for file in files if not _NO_SOURCE.search(file.name) and not file.name.startswith("._")]


def node_tests(project: Path, files: Iterable[Path]) -> Iterator[Path]:
    for file in files:
        text = _text(file)
        if _OTHER_RUNNER.search(text) and file.relative_to(project).parts[0] != "test":
            continue
        if _NODE_TEST_NAME.search(file.name) or (
            _NODE_TEST_IMPORT.search(text) and _NODE_TEST_CALL.search(text)
        ):
            yield file


def python_tests(project: Path, files: Iterable[Path]) -> Iterator[Path]:
    for file in files:
        text = _PYTEST_FIXTURE.sub("", _text(file))
        defines = _PYTEST_TEST.search(text) or (_PYTEST_CLASS.search(text) and _PYTEST_METHOD.search(text))
        # Outside the tests' folders, `test_connection` may well be one of the server's tools.
        if defines and (_among_tests(file, project) or re.search(r"\b(assert|pytest|unittest)\b", text)):
            yield file


def unexplained(strays: Iterable[Path], project: Path, files: Iterable[Path], root: Path) -> list[Path]:
    """The stray tests that no other file uses, no session of the user's names, and that do not opt out."""
    strays = [file for file in strays if OPT_OUT not in _text(file)]
    if not strays:
        return []
    used = {name for file in files for name in _used_by(file, project)}
    named = _QUOTED.findall(_text(root / "noxfile_local.py"))
    named += re.findall(r"""--ignore(?:-glob)?[= ]([^"'\s]+)""", _text(project / "pyproject.toml"))
    places = {(folder / word).as_posix() for folder in (root, project) for word in named}
    places -= {(project / word).as_posix() for word in ("", "src", "test", "tests")} | {root.as_posix()}
    patterns = [place.replace("**/", "*") + tail for place in places for tail in ("", "/*")]

    def is_used(file: Path) -> bool:
        parts = file.with_suffix("").relative_to(project).parts
        names = {file.name, file, file.with_suffix(""), *(".".join(parts[n:]) for n in range(len(parts)))}
        return not used.isdisjoint(names) or any(fnmatch(file.as_posix(), pattern) for pattern in patterns)

    return [file for file in strays if not is_used(file)]


def refusal(strays: Iterable[Path], advice: str) -> InputError:
    lines = [f"{display(file)}: looks like a test, but would not be run" for file in strays]
    lines.append(f"{advice} If it is no test of this suite, say `{OPT_OUT}` in a comment in it.")
    return InputError("\n".join(lines))


def _is_own(folder: Path, project: Path) -> bool:
    if folder.name in _INSTALLED or _FIXTURE_FOLDER.fullmatch(folder.name) or not os.access(folder, os.R_OK):
        return False
    if not _among_tests(folder.parent, project) and (folder.name[0] == "." or folder.name in _GENERATED):
        return False
    is_test_folder = folder.name.casefold() in _TEST_FOLDERS
    return is_test_folder or not any((folder / name).exists() for name in _OTHER_PROJECT)


def _among_tests(path: Path, project: Path) -> bool:
    return any(part.casefold() in _TEST_FOLDERS for part in path.relative_to(project).parts)


def _used_by(file: Path, project: Path) -> Iterator[Path | str]:
    """The files that `file` imports or names: as paths, as bare file names, or as Python's dotted names."""
    text = _text(file)
    for word in _QUOTED.findall(text):
        if "." in word and word != file.name:
            target = Path(os.path.normpath(file.parent / word))
            yield from (word, target, project / word)
            if re.fullmatch(_SCRIPT, target.suffix):
                yield target.with_suffix("")  # TypeScript imports `a.ts` as `a.js` too.
    for dots, package, names in _PYTHON_IMPORT.findall(text) if file.suffix == ".py" else ():
        for module in (package, *(f"{package}.{name}".lstrip(".") for name in re.findall(r"[\w.]+", names))):
            relative = Path(file, *[".."] * len(dots), *module.split("."))
            yield Path(os.path.normpath(relative)) if dots else module


def _text(file: Path) -> str:
    """A source file's text. It is empty for a broken link, a pipe, or over a mebibyte of data."""
    try:
        small = file.is_file() and file.stat().st_size < _MOST_BYTES
        return file.read_text("utf-8-sig", errors="replace") if small else ""
    except OSError:
        return ""
