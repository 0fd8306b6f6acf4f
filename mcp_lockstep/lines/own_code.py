"""Which files are a server's own code, and which are its libraries.

A command such as `npx PACKAGE` or a wrapper script does not tell, so we start the server and see what
it loads.
"""

import json
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server, TransportName
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.driver.caller import calling
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.files import Entry, entries
from mcp_lockstep.launch.forks import Libraries, may_be_forked
from mcp_lockstep.lines.probe import Probe
from mcp_lockstep.toolchain.toolbox import digest

SOURCE: Final = re.compile(r".*(?<!\.d)\.(?:py|[cm]?[jt]sx?)")
TEST: Final = re.compile(
    r"(?:.*/)?(?:(?:tests?|__tests__|spec|e2e)/.*|test_[^/]*\.py|conftest\.py|[^/]*[._](?:test|spec)\.\w+)"
)
_NOT_PROJECT: Final = re.compile(r"\..*|node_modules|__pycache__|site-packages|.*\.(?:egg|dist)-info")
_PROJECT_MARKS: Final = ("package.json", "pyproject.toml", "setup.py", "requirements.txt")
_INSTALLED: Final = re.compile(
    r".*/(?:node_modules/(?:@[^/]+/)?[^/]+|(?:site|dist)-packages)(?=/)",
)
_PART_OF_PYTHON: Final = re.compile(r".*/(?:lib(?:64)?/(?:python|pypy)3[.\dt]*|Lib)/.*|.*/sitecustomize\.py")
# These start or carry a server, and are never one themselves.
_PYTHON_RUNNERS: Final = (
    *("mcp", "fastmcp", "uvicorn", "gunicorn", "hypercorn", "pipx", "poetry", "pdm", "hatch", "pipenv"),
    "dotenv",
)
_NODE_RUNNERS: Final = (
    *("tsx", "ts-node", "jiti", "esbuild", "dotenv", "dotenv-cli", "cross-env", "zod", "fastmcp"),
    *("@modelcontextprotocol/sdk", "@modelcontextprotocol/server"),
)
_NODE_PROGRAMS: Final = frozenset(("node", "npx", "npm", "tsx", "bun", "bunx", "deno"))
# esbuild, Bun and Rolldown start each module of a bundle with a comment that gives its path.
_MODULE_OF_BUNDLE: Final = re.compile(r" {,2}//(?:#region)? (\S+\.\w+)")
_LARGEST_LAUNCHER: Final = 600
_LARGEST_SOURCE: Final = 500_000
_MOST_PROJECT_FILES: Final = 20_000


@dataclass(frozen=True)
class OwnCode:
    """Empty for a server whose code we cannot see."""

    server: Server
    root: Path = Path()
    """The project or the installed package that holds the files."""
    files: Sequence[Path] = ()
    built: Mapping[Path, Sequence[Path]] = field(default_factory=dict)
    """The scripts that a compiler made, each with the sources that its map names."""
    libraries: frozenset[str] = frozenset()
    """The name and version of each dependency that the server loaded, or a hash if it is a loose file."""
    shipped: Sequence[Path] = ()
    """All files of an installed Python package, whose root also holds the other packages."""
    python: str | None = None
    """The interpreter of a Python server."""
    preloads: Libraries = field(default_factory=Libraries)
    """What a process may import, so that the server can be forked from it."""

    @cached_property
    def project_files(self) -> Sequence[Path]:
        """All files below the root, such as data and documents too."""
        return self.shipped or (files_below(self.root) if self.files else ())

    @property
    def tests(self) -> list[Path]:
        names = {file: self.name_of(file) for file in self.project_files if file not in self.files}
        return [file for file, name in names.items() if TEST.fullmatch(name) and SOURCE.fullmatch(name)]

    def name_of(self, file: Path) -> str:
        """The name that the file has in another copy of the server too."""
        return file.relative_to(self.root).as_posix()

    def probe(self) -> Probe:
        return Probe(self.files, self.built, {file: library_rows(file) for file in self.files})


def library_rows(file: Path) -> list[int]:
    """The lines of a bundle that come from installed packages, counted from 0."""
    rows, is_library = [], False
    for row, line in enumerate(_lines_of(file)):
        if module := _MODULE_OF_BUNDLE.fullmatch(line):
            is_library = "node_modules/" in module[1]
        if is_library:
            rows.append(row)
    return rows


def own_text(file: Path) -> str:
    """A file's text, with empty lines in place of the libraries that a bundle holds."""
    foreign = set(library_rows(file))
    return "\n".join("" if row in foreign else line for row, line in enumerate(_lines_of(file)))


def _lines_of(file: Path) -> list[str]:
    return file.read_bytes().decode("utf-8-sig", "replace").replace("\r\n", "\n").split("\n")


def _bundled_libraries(file: Path) -> Iterator[str]:
    lines = _lines_of(file)
    if rows := library_rows(file):
        yield digest(*(lines[row] for row in rows))


def own_code(server: Server, era: Era, config: Config, transport: TransportName | None = None) -> OwnCode:
    """Start the server once, in an era that it speaks."""
    if server.url:
        return OwnCode(server)
    with Probe(()) as probe, suppress(ServerError):
        with calling(probe.attached(server), era, Contract(), config, transport) as caller:
            caller.client()
            # uv fetches a server with a Python that runs no file.
            answers = [answer for answer in probe.answers() if any(map(os.path.isfile, answer["loaded"]))]
            is_one_python = len(answers) == 1 and "python" in answers[0]
            offers = {era: caller.offer()} if is_one_python and caller.transport == "stdio" else {}
        names = dict.fromkeys(name for answer in answers for name in answer["loaded"])
        maps = {Path(name): own for answer in answers for name, own in answer.get("sources", {}).items()}
        code = _sorted_out(server, [Path(name) for name in names if Path(name).is_file()], maps)
        if offers and code.files:
            code = replace(code, preloads=replace(_preloads(code, answers[0]), offers=offers))
        return replace(code, python=answers[-1].get("python") if answers else None)
    return OwnCode(server)


def preloads_of(server: Server, era: Era, config: Config, transport: TransportName | None) -> Libraries:
    """`OwnCode.preloads`, with no start of a server that plainly cannot be forked, or keeps running."""
    is_node = not _NODE_PROGRAMS.isdisjoint(Path(word).name for word in server.command[:1])
    if is_node or transport == "http" or not (server.restart and may_be_forked(server)):
        return Libraries()
    return own_code(server, era, config).preloads


def _preloads(code: OwnCode, answer: Mapping[str, Any]) -> Libraries:
    own = {*code.files, *code.shipped}

    def is_library(name: str) -> bool:
        is_installed = _package_of(Path(name)) or _PART_OF_PYTHON.fullmatch(name)
        return bool(is_installed) and Path(name) not in own and Path(name).name != "sitecustomize.py"

    # A library may read a setting as it is imported.
    first = min((count for name, count in answer["setters"].items() if not is_library(name)), default=None)
    files = list(filter(is_library, answer["loaded"]))
    return Libraries(files, len(files) if first is None else sum(map(is_library, answer["loaded"][:first])))


def _sorted_out(server: Server, loaded: Sequence[Path], maps: Mapping[Path, Sequence[str]]) -> OwnCode:
    """The own files are those outside any library, or else those of the first package that was loaded."""
    packages = {file: package for file in loaded if (package := _package_of(file))}
    own = [file for file in loaded if file not in packages and not _is_part_of_runtime(file)]
    distributions = _distributions_in({site for file, site in packages.items() if file.suffix == ".py"})
    first = _first_beyond_runners(packages, distributions)
    shipped: list[Path] = []
    apart: list[Path] = []
    if first and _is_only_a_launcher(own, packages):
        root = packages[first]
        shipped = _shipped_with(first, root, distributions) if first.suffix == ".py" else []
        own = [file for file in packages if (file in shipped if shipped else packages[file] == root)]
    elif own:
        root = _project_of(own)
        apart = [file for file in own if not file.is_relative_to(root)]
        own = [file for file in own if file not in apart]
    else:
        return OwnCode(server)
    built = {
        file: sources
        for file in own
        if (sources := [Path(name) for name in maps.get(file, ()) if _is_source_in(root, Path(name))])
        and file not in sources
    }
    libraries = _versions(
        {file: package for file, package in packages.items() if file not in own}, distributions
    )
    libraries |= {digest(file) for file in apart}
    libraries |= {hashed for file in own for hashed in _bundled_libraries(file)}
    own += (source for sources in built.values() for source in sources)
    files = _with_late_imports(own, shipped or files_below(root))
    return OwnCode(server, root, sorted(filter(_is_readable, files)), built, libraries, shipped)


def _is_only_a_launcher(own: Sequence[Path], packages: Mapping[Path, Path]) -> bool:
    """Whether the files just start an installed server. A script that turns to the SDK first is a server."""
    file, package = next(iter(packages.items()))
    if own and file.suffix == ".py" and file.relative_to(package).parts[0] in ("mcp", "fastmcp"):
        return False
    return not own[1:] and sum(script.stat().st_size for script in own) <= _LARGEST_LAUNCHER


def _package_of(file: Path) -> Path | None:
    """The installed Node package, or the folder of installed Python packages, that holds a file."""
    match = _INSTALLED.match(file.as_posix())
    return Path(match[0]) if match else None


def _is_part_of_runtime(file: Path) -> bool:
    """Whether the file is of the standard library, a script that an installer wrote, or our own."""
    is_script = any((folder / "pyvenv.cfg").exists() for folder in file.parents[:2])
    is_ours = file.parent.parent.name.startswith("lockstep-probe-")
    return is_script or is_ours or bool(_PART_OF_PYTHON.fullmatch(file.as_posix()))


def _distributions_in(sites: Iterable[Path]) -> dict[Path, Path]:
    """The .dist-info folder of each installed Python file."""
    return {
        site / line.partition(",")[0]: record.parent
        for site in sites
        for record in site.glob("*.dist-info/RECORD")
        for line in record.read_text("utf-8", "replace").splitlines()
    }


def _first_beyond_runners(packages: Mapping[Path, Path], distributions: Mapping[Path, Path]) -> Path | None:
    """The first loaded file that is neither of a runner nor of a Python library that a runner needs."""
    needed: set[str] = set()
    requirements_of = cache(_requirements_of)
    for file, package in packages.items():
        if file.suffix != ".py":
            if package.as_posix().rpartition("/node_modules/")[2] not in _NODE_RUNNERS:
                return file
            continue
        distribution = distributions.get(file)
        is_needed = distribution and _normalised(distribution.name.partition("-")[0]) in needed
        if not (is_needed or file.relative_to(package).parts[0] in _PYTHON_RUNNERS):
            return file
        needed.update(requirements_of(distribution) if distribution else ())
    return None


def _requirements_of(distribution: Path) -> list[str]:
    return [
        _normalised(re.split(r"[^\w.-]", line)[0]) for line in PathDistribution(distribution).requires or ()
    ]


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _is_source_in(root: Path, file: Path) -> bool:
    return file.is_relative_to(root) and not _package_of(file) and bool(SOURCE.fullmatch(file.name))


def _is_readable(file: Path) -> bool:
    """A bundle that names no modules is mostly libraries, and the lines of a minified file say nothing."""
    lines = list(filter(None, own_text(file).split("\n")))
    return sum(map(len, lines)) <= min(_LARGEST_SOURCE, 1000 + 300 * len(lines))


def _project_of(files: Sequence[Path]) -> Path:
    """The nearest marked folder that holds the files, or else the folder that they share.

    If they lie far apart, only the first counts.
    """
    common = Path(os.path.commonpath([file.parent for file in files if file.anchor == files[0].anchor]))
    common = files[0].parent if _is_shared(common) else common
    near = (folder for folder in (common, *common.parents[:3]) if not _is_shared(folder))
    return next(
        (folder for folder in near if any((folder / mark).exists() for mark in _PROJECT_MARKS)), common
    )


def _is_shared(folder: Path) -> bool:
    """Whether the folder holds much that is no part of any one project."""
    return any(place.resolve().is_relative_to(folder) for place in (Path.home(), Path(tempfile.gettempdir())))


def _shipped_with(module: Path, site: Path, distributions: Mapping[Path, Path]) -> list[Path]:
    """The files of the distribution that installed the module."""
    if module not in distributions:
        return files_below(site / module.relative_to(site).parts[0]) or [module]
    own = distributions[module]
    files = (file for file, owner in distributions.items() if owner == own and file.is_relative_to(site))
    kept = (file for file in files if not any(map(_NOT_PROJECT.fullmatch, file.relative_to(site).parts)))
    return list(filter(Path.is_file, kept))


def files_below(root: Path) -> list[Path]:
    """Without those in hidden folders, and without installed packages."""

    def is_foreign(entry: Entry) -> bool:
        path = Path(entry.path)
        is_installed = _NOT_PROJECT.fullmatch(path.name) or os.path.lexists(path / "pyvenv.cfg")
        return stat.S_ISDIR(entry.status.st_mode) and bool(is_installed or _is_shared(root))

    found = entries(root, most=_MOST_PROJECT_FILES, skip=is_foreign)
    return [
        Path(entry.path) for entry in found if os.access(entry.path, os.R_OK) and Path(entry.path).is_file()
    ]


def _with_late_imports(loaded: Iterable[Path], candidates: Sequence[Path]) -> set[Path]:
    """Add the files that an import names, in or below its folder: a handler may import as it runs."""
    found = set(loaded)
    waiting = list(found)
    while waiting:
        file = waiting.pop()
        text = own_text(file)
        names = set(
            re.findall(r"[\w-]+", " ".join(re.findall(r"(?m)^.*\b(?:import|require)\b.{,200}", text)))
        )
        for other in (other for other in candidates if other.suffix == file.suffix and other not in found):
            name = other.parent.name if other.stem in ("index", "__init__") else other.stem
            is_near = name in names and other.is_relative_to(file.parent)
            if is_near and not TEST.fullmatch(other.relative_to(file.parent).as_posix()):
                found.add(other)
                waiting.append(other)
    return found


def _versions(packages: Mapping[Path, Path], distributions: Mapping[Path, Path]) -> frozenset[str]:
    versions = {distributions[file].stem for file in packages if file in distributions}
    for package in set(packages.values()):
        with suppress(OSError, ValueError, KeyError):
            versions.add("{name}@{version}".format_map(json.loads((package / "package.json").read_bytes())))
    return frozenset(versions)
