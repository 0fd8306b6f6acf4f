"""The paths that a server needs, found in its command and variables, and the names of what it writes."""

# Unlike Path's tests, those of os.path raise nothing for a name that is too long or may not be looked up.
# ruff: noqa: PTH110, PTH112, PTH113

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final

# Where installers keep runtimes and packages, below HOME.
_RUNTIMES: Final = (
    *(".asdf", ".bun", ".deno", ".nvm", ".pyenv", ".rustup", ".volta", ".npm", ".m2/repository", "go/pkg"),
    *(".cache/uv", ".cache/node", ".cache/ms-playwright", ".cache/go-build", ".config/mise", ".config/uv"),
    *(f".local/share/{name}" for name in ("uv", "mise", "fnm", "pipx", "pnpm")),
    *(".local/lib", ".tool-versions", ".python-version"),
)
_PROJECT_MARKS: Final = ("package.json", "pyproject.toml", "pyvenv.cfg")
_TREE_MARKS: Final = (*_PROJECT_MARKS, ".git", "lockstep.yml", "node_modules")
_SCRIPT: Final = re.compile(r".*\.(?:py|[cm]?[jt]sx?|rb|sh|jar|php)")
_INSTALLED_PACKAGE: Final = re.compile(r".*/(?:node_modules(?:/@[^/]+)?|site-packages)/[^/]+(?=/)")
_NOT_DATA: Final = ("HOME", "PATH", "SHELL", "TMPDIR", "PWD", "OLDPWD", "NODE_COMPILE_CACHE")
_LONGEST_PATH: Final = 4096


class ServerPaths:
    def __init__(self, command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> None:
        """The command's first word is the path of its program."""
        self.cwd = cwd.absolute()
        self.home = Path(os.path.realpath(env.get("HOME") or "/nonexistent"))
        self.temporary = Path(os.path.realpath(env.get("TMPDIR") or "/tmp"))
        self._command, self._env = command, env

    @cached_property
    def named(self) -> list[Path]:
        """The paths that the server's arguments and variables name, as in `--db=x.db` or `sqlite:///x.db`.

        A file need not exist yet, but its folder does.
        """
        settings = (value for name, value in self._env.items() if name not in _NOT_DATA)
        found = (path for word in (*self._command[1:], *settings) for path in self._paths_in(word))
        return list(dict.fromkeys(found))

    def runtimes(self) -> Iterator[Path]:
        """The server's program, its runtimes, and the projects that hold its code. Some do not exist."""
        yield from (self.home / name for name in _RUNTIMES)
        for folder in set(os.get_exec_path(self._env)):
            yield from self._installation(self.cwd / folder)
        for program in (Path(self._command[0]), *self._scripts):
            yield from self._behind(program)
        for place in (self.cwd, *self.named):
            yield from self._trees_around(place)
        yield from self._node_packages()
        if self.cwd.resolve() != self.home:
            yield self.cwd

    def certifi_bundles(self) -> set[Path]:
        """The authorities in the server's Python environment, which some programs name in their code."""
        environments = (Path(self._command[0]).parent.parent, self.cwd / ".venv")
        return {file for top in environments for file in top.glob("lib/*/site-packages/certifi/cacert.pem")}

    def name_of(self, file: str) -> str:
        """A file's name that is the same on both sides of a comparison: `./x`, `~/x` or `$TMPDIR/x`."""
        package = _INSTALLED_PACKAGE.match(file)
        places = [(package[0], ".")] if package else []
        places += ((str(folder), name) for name, folder in self._places)
        inside = [place for place in places if file.startswith(f"{place[0]}/")]
        folder, name = max(inside, key=lambda place: len(place[0]), default=("", ""))
        return name + file[len(folder) :]

    def existing(self, name: str) -> Path | None:
        """The machine's file to which `name_of` gives this name, if any."""
        start, _, rest = name.partition("/")
        paths = [folder / rest for own, folder in self._places if own == start] if start else [Path(name)]
        return next(filter(os.path.lexists, paths), None)

    def leads_to_server(self, path: str) -> bool:
        """Whether a path is, or holds, the server's HOME, one of its own folders, or what it was told of."""
        own = (*(folder for _, folder in self._places), *self.named)
        return any(f"{place}/".startswith(f"{path}/") for place in own)

    @cached_property
    def _places(self) -> list[tuple[str, Path]]:
        """The folders that `name_of` shortens, with their names. If two are one folder, the first wins."""
        programs = (script.resolve() for script in self._scripts[:1])
        own = [self.cwd.resolve(), *map(self._project_of, programs)]
        return [("~", self.home), ("$TMPDIR", self.temporary), *((".", folder) for folder in own)]

    @cached_property
    def _scripts(self) -> list[Path]:
        """The files of code that the command names; failing that, its program."""
        named = (path for word in self._command[1:] for path in self._paths_in(word))
        scripts = [path for path in named if _SCRIPT.fullmatch(path.name) and os.path.isfile(path)]
        return scripts or [Path(self._command[0])]

    def _project_of(self, script: Path) -> Path:
        """The nearest folder that is marked as a project, unless the working folder lies in there too."""
        own = (folder for folder in script.parents if not self.cwd.resolve().is_relative_to(folder))
        return next((folder for folder in own if _holds(folder, _PROJECT_MARKS)), script.parent)

    def _paths_in(self, word: str) -> Iterator[Path]:
        parts = (word, word.partition("=")[2], *re.split(r"""[\s"',;:=?\[\]]+""", word))
        for text in dict.fromkeys(part for part in parts if 0 < len(part) < _LONGEST_PATH):
            text = re.sub(r"\A(?:~|\$HOME)(?=/|\Z)", lambda _: str(self.home), text)
            path = Path(os.path.normpath(self.cwd / re.sub(r"\A/+", "/", text)))
            if path.name and (os.path.exists(path) or ("/" in text and os.path.isdir(path.parent))):
                yield path

    def _installation(self, folder: Path) -> Iterator[Path]:
        """A folder of programs, with the libraries beside it."""
        is_bin = folder.name in ("bin", ".bin", "shims")
        if is_bin and Path(os.path.realpath(folder.parent)) not in self._shared:
            yield folder.parent
        if is_bin or Path(os.path.realpath(folder)) != self.home:
            yield folder
        with suppress(OSError):
            settings = (folder.parent / "pyvenv.cfg").read_text(errors="replace")
            for base in re.findall(r"(?m)^home *= *(/.*)", settings):
                yield from (Path(base), Path(base).parent)
            # Each line of these may name the source of an editable install.
            for file in folder.parent.glob("lib/*/site-packages/*.pth"):
                yield from map(Path, re.findall(r"(?m)^/.*", file.read_text(errors="replace")))

    def _behind(self, program: Path, *, is_interpreter: bool = False) -> Iterator[Path]:
        for file in dict.fromkeys((program, program.resolve())):
            yield from (file, *self._installation(file.parent), *self._trees_around(file))
        with suppress(OSError), program.open("rb") as opened:
            if not is_interpreter and (line := re.match(rb"#! ?(/\S+)", opened.read(_LONGEST_PATH))):
                yield from self._behind(Path(os.fsdecode(line[1])), is_interpreter=True)

    def _node_packages(self) -> Iterator[Path]:
        """Each node_modules that the code imports from, and its linked packages. A link may lead anywhere."""
        starts = (self.cwd.resolve(), *(script.resolve().parent for script in self._scripts))
        for modules in {folder / "node_modules" for start in starts for folder in (start, *start.parents)}:
            if not os.path.isdir(modules):
                continue
            yield modules
            real = modules.resolve()
            for link in filter(os.path.islink, (*real.glob("*"), *real.glob("@*/*"))):
                if os.path.exists(link) and not link.resolve().is_relative_to(real):
                    yield from (link, *self._trees_around(link))

    def _trees_around(self, path: Path) -> Iterator[Path]:
        """The projects and repositories below HOME that hold a path: code imports from further up."""
        real = path.resolve()
        below = (folder for folder in real.parents if folder.is_relative_to(self.home))
        yield from (folder for folder in below if folder not in self._shared and _holds(folder, _TREE_MARKS))

    @cached_property
    def _shared(self) -> tuple[Path, ...]:
        """Folders that hold private files beside programs."""
        return self.home, self.home / ".local"


def _holds(folder: Path, names: Sequence[str]) -> bool:
    return any(os.path.exists(folder / name) for name in names)
