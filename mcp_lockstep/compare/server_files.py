"""Which files a server's command runs, by their resolved paths."""

import json
import os
import re
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.toolchain.installs import PYTHON_PROGRAM
from mcp_lockstep.toolchain.newest_release import newest_release
from mcp_lockstep.toolchain.toolbox import BIN, digest

_PROJECT_RUNNERS: Final = (
    *("npm", "npx", "pnpm", "yarn", "bun", "deno", "uv", "uvx", "poetry", "pdm", "pipenv", "hatch", "pixi"),
    *("go", "cargo", "dotnet", "mvn", "gradle", "bundle", "mix", "swift", "make", "just", "env"),
)
"""These find the project in their folder by themselves."""
_INTERPRETERS: Final = ("node", "tsx", "java", "sh", "bash", "cmd")
"""These run the first file or folder that they are given, or else a line of code."""
_PROBE_SECONDS: Final = 30
# It imports no module of the project: finding a top-level module runs none.
_PROBE: Final = """
import json, sys
from importlib import metadata, util
from pathlib import Path

repository, names, installed = Path(sys.argv[1]).as_uri() + "/", set(sys.argv[2:]), set()
for package in metadata.distributions():
    scripts = (each for each in package.entry_points if each.group == "console_scripts")
    names |= {each.value.split(":")[0].split(".")[0] for each in scripts if each.name in sys.argv[2:]}
    if (json.loads(package.read_text("direct_url.json") or "{}").get("url", "") + "/").startswith(repository):
        installed |= set((package.read_text("top_level.txt") or "").split())
        installed |= {Path(each.parts[0]).stem for each in package.files or () if each.suffix == ".py"}

def places(modules):
    wanted = (name for name in modules if name.isidentifier() and not name.startswith("_"))
    specs = filter(None, map(util.find_spec, wanted))
    return [next(iter(each.submodule_search_locations or ()), each.origin) or "" for each in specs]

facts = ["%d.%d" % sys.version_info[:2], sys.prefix, sys.path, places(names), places(installed)]
print("\\n" + json.dumps(facts))
"""


@dataclass(frozen=True)
class PythonImports:
    version: str
    environment: Path
    search_path: list[Path]
    named: list[Path]
    """The modules that the command names, itself or through a script of its environment."""
    installed: list[Path]
    """The top-level modules of the packages that were installed from the repository, editable or not."""


@dataclass(frozen=True)
class ServerFiles:
    server: Server
    program: Path | None
    arguments: list[Path]
    """The files and folders that the words after the program name."""
    python: PythonImports | None

    @property
    def code(self) -> list[Path]:
        paths = [self.program] if self.program else []
        paths += (path for path in self.arguments if path.is_file() or (path / "__main__.py").is_file())
        return [*paths, *self.python.named, *self.python.installed] if self.python else paths

    def come_from(self, tree: Path) -> bool:
        """Whether the command runs code of that tree, or may do so."""
        name = Path(command_of(self.server)[0]).stem
        if any(path.is_relative_to(tree) for path in self.code):
            return True
        if name in _INTERPRETERS:
            return all(path.is_relative_to(tree) for path in self.arguments[:1])
        return name in _PROJECT_RUNNERS and not is_published(self.server)


def command_of(server: Server) -> tuple[str, ...]:
    return server.command or (server.http.command if server.http else ())


def is_published(server: Server) -> bool:
    """Whether the server is a package or an image from a registry, and not one made in its folder."""
    release = newest_release(server.command)
    if release is None or server.build:
        return False
    name = re.sub(r"[@:]latest\Z", "", release[1])
    if release[1].endswith(":latest"):
        return "/" in name or not (server.cwd / "Dockerfile").exists()
    manifest = server.cwd / "package.json"
    text = manifest.read_text("utf-8", "replace") if manifest.is_file() else ""
    return not re.search(rf'"name" *: *"{re.escape(name)}"', text)


def files_of(server: Server, repository: Path) -> ServerFiles:
    command, program = command_of(server), _program(server, command_of(server)[0])
    parts = (part for word in command[1:] for part in (word, word.partition("=")[2], word.partition(":")[0]))
    paths = (server.cwd / _with_variables(part) for part in dict.fromkeys(parts) if part)
    python = _interpreter_of(program) if program else None
    if python is None and any((server.cwd / name).is_file() for name in ("pyproject.toml", "setup.py")):
        # A script or a launcher most likely starts the first of these.
        names = ("python",) if "VIRTUAL_ENV" in server.env else (f".venv/{BIN}/python", "python", "python3")
        python = next(filter(None, (_program(server, name) for name in names)), None)
    return ServerFiles(
        server,
        program.resolve() if program else None,
        [path.resolve() for path in paths if os.path.lexists(path)],
        _imports(python, server, repository) if python else None,
    )


def _program(server: Server, word: str) -> Path | None:
    word = _with_variables(word)
    if Path(word).name != word:
        found = shutil.which(server.cwd / word)
    else:
        folders = _with_variables(server.env.get("PATH", os.environ.get("PATH", ""))).split(os.pathsep)
        found = shutil.which(word, path=os.pathsep.join(str(server.cwd / folder) for folder in folders))
    return Path(found).absolute() if found else None


def _with_variables(text: str) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda match: os.environ.get(match[1], match[0]), text)


def _interpreter_of(program: Path) -> Path | None:
    """The program itself, or the Python that installed it as a script."""
    if PYTHON_PROGRAM.fullmatch(program.name):
        return program
    if not os.access(program, os.R_OK):
        return None
    with program.open("rb") as file:
        start = file.read(500)
    if line := re.match(rb"#!(/\S*python[\d.]*)\s", start):
        return Path(os.fsdecode(line[1]))
    folder = program.resolve().parent
    is_script = (folder.parent / "pyvenv.cfg").is_file() and (start[:2] == b"#!" or os.name == "nt")
    return Path(found) if is_script and (found := shutil.which(folder / "python")) else None


def _imports(python: Path, server: Server, repository: Path) -> PythonImports | None:
    first, *words = command_of(server)
    names = [Path(first).stem, *(re.split("[.:]", word)[0] for word in words)]
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    env |= {name: _with_variables(value) for name, value in server.env.items()}
    try:
        done = subprocess.run(
            [python, "-B", "-c", _PROBE, repository, *names],
            cwd=server.cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
        version, environment, *lists = json.loads(done.stdout.rstrip().rpartition(b"\n")[2])
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return None  # Starting the server will say what is wrong with this Python.
    resolved = ([(server.cwd / path).resolve() for path in paths if path] for paths in lists)
    return PythonImports(version, Path(environment).resolve(), *resolved)


def differs_between(old: Server, new: Server, path: str) -> bool:
    """Whether a path shows each side its own checkout, or another file.

    A server that is given {scratch} most likely takes a relative path from there.
    """
    if Path(path).is_absolute():
        return any(side.cwd.resolve().is_relative_to(path) for side in (old, new))
    if new.uses_scratch or old.cwd == new.cwd:
        return False
    with suppress(OSError, ValueError):
        before, after = old.cwd / path, new.cwd / path
        return before.is_dir() or after.is_dir() or digest(before) != digest(after)
    return False


def foreign_folders(server: Server, config: Config) -> list[Path]:
    """What an installed project does not run or read: projects of another language, cases and approvals.

    A project may depend on a neighbour in the same language, and on anything inside its own folder.
    """
    servers, own = config.servers.values(), server.cwd.resolve()
    folders = [other.cwd for other in servers if other.install not in (None, server.install)]
    for settings in map(config.for_server, servers):
        folders += (settings.cases, settings.contract.with_name("approvals"))
    resolved = (folder.resolve() for folder in folders if server.install)
    return [folder for folder in resolved if not (folder.is_relative_to(own) or own.is_relative_to(folder))]
