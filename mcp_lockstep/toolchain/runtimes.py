"""Finding the Python or Node that a version names: on this machine if it is there, else on conda-forge."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Final

from mcp_lockstep.errors import InputError
from mcp_lockstep.toolchain.toolbox import (
    CacheError,
    SetupError,
    announce,
    cache_folder,
    exclusive,
    install_step,
    tool_python,
    using_cache,
)


@dataclass(frozen=True)
class Runtime:
    title: str
    package: str
    """The runtime's name on conda-forge."""
    programs: tuple[str, ...]
    """What the executable may be called; {minor} is the version's first two numbers."""
    probe: tuple[str, ...]
    """Arguments that print the version, then the executable that a shim stands for."""
    homes: tuple[tuple[str, str, str], ...]
    """Where version managers install: a variable that moves the folder, its default, a glob below it."""
    advice: str


_RUNNER_TOOLS: Final = "/opt/hostedtoolcache"
_UV_PYTHONS: Final = "~/AppData/Roaming/uv/python" if os.name == "nt" else "~/.local/share/uv/python"
# PyPy is also called python3.10. It answers `pypy3.10.14` here, and so is not taken for CPython 3.10.
_PYTHON_PROBE: Final = (
    "import sys; print(sys.implementation.name.replace('cpython', '') + '%d.%d.%d' % sys.version_info[:3]);"
    "print(sys.executable)"
)
_SHARED_HOMES: Final = (
    ("ASDF_DATA_DIR", "~/.asdf", "installs/{package}/*/bin"),
    ("MISE_DATA_DIR", "~/.local/share/mise", "installs/{program}/*/bin"),
    ("HOMEBREW_PREFIX", "/opt/homebrew", "opt/{program}@*/bin"),
)
PYTHON: Final = Runtime(
    title="Python",
    package="python",
    programs=("python{minor}", "python3", "python"),
    probe=("-I", "-S", "-Xutf8", "-c", _PYTHON_PROBE),
    homes=(
        ("UV_PYTHON_INSTALL_DIR", _UV_PYTHONS, "cpython-*/bin"),
        ("PYENV_ROOT", "~/.pyenv", "versions/*/bin"),
        ("RUNNER_TOOL_CACHE", _RUNNER_TOOLS, "Python/*/*/bin"),
        *_SHARED_HOMES,
    ),
    advice="`uv python install {version}` or `pyenv install {version}`",
)
NODE: Final = Runtime(
    title="Node",
    package="nodejs",
    programs=("node",),
    probe=("-p", "process.versions.node + '\\n' + process.execPath"),
    homes=(
        ("NVM_DIR", "~/.nvm", "versions/node/*/bin"),
        ("FNM_DIR", "~/.local/share/fnm", "node-versions/*/installation/bin"),
        ("VOLTA_HOME", "~/.volta", "tools/image/node/*/bin"),
        ("NODENV_ROOT", "~/.nodenv", "versions/*/bin"),
        ("N_PREFIX", "/usr/local", "n/versions/node/*/bin"),
        ("RUNNER_TOOL_CACHE", _RUNNER_TOOLS, "node/*/*/bin"),
        *_SHARED_HOMES,
    ),
    advice="`nvm install {version}` or `fnm install {version}`",
)


@cache
def find(runtime: Runtime, version: str) -> Path:
    """The executable of that version: "24" is any 24.x.y, "22.19.0" only itself."""
    if found := _first_match(runtime, version, _folders(runtime, version)):
        return found
    try:
        folder = fetch(runtime.package, version)
    except CacheError:
        raise
    except SetupError as error:
        raise SetupError(
            f"{runtime.title} {version} is not on this machine, and could not be fetched. Install it, for "
            f"example with {runtime.advice.format(version=version)}, or set MCP_LOCKSTEP_CHANNEL to a mirror "
            f"of conda-forge.\n{error}"
        ) from error
    if found := _first_match(runtime, version, [folder / "bin", folder]):
        return found
    raise SetupError(
        f"the {runtime.title} {version} in {folder} does not run; delete that folder and try again"
    )


def fetch(package: str, version: str, *platform: str) -> Path:
    """The folder in the user's cache that holds a package of conda-forge, installed on first use.

    `platform` names another than this machine's, such as `win-64`.
    """
    folder = _fetched(package, "-".join((version, *platform)))
    if _is_complete(folder):
        return folder
    with exclusive(folder), using_cache():
        if not _is_complete(folder):
            announce(f"Fetching {package} {version} into {folder}")
            shutil.rmtree(folder, ignore_errors=True)
            with exclusive(cache_folder() / "tools" / "fetch"):
                python = tool_python("fetch")
            channel = os.environ.get("MCP_LOCKSTEP_CHANNEL") or "conda-forge"
            script = Path(__file__).with_name("conda.py")
            downloads = cache_folder() / "downloads" / "conda"
            install_step(
                [python, "-I", script, channel, f"{package}={version}", folder, downloads, *platform]
            )
            (folder / ".complete").touch()
    return folder


def node_on_path() -> str:
    """The version of the Node on the PATH. Empty if there is none."""
    program = shutil.which("node")
    return _output(program, "--version").strip().removeprefix("v") if program else ""


def requested_python() -> str | None:
    """The version that UV_PYTHON asks for, as a number (`3.12`, `cpython@3.12`) or by an executable."""
    request = os.environ.get("UV_PYTHON")
    if not request:
        return None
    if named := re.fullmatch(r"(?:c?python[@-]?)?(3\.\d+(?:\.\d+)?)", request):
        return named[1]
    if (program := _requested_program()) and (probed := _probe(PYTHON, program)):
        return probed[0].rpartition(".")[0]
    raise InputError(f"UV_PYTHON is {request!r}, which is neither a version like 3.12 nor a Python that runs")


def _requested_program() -> str | None:
    request = os.environ.get("UV_PYTHON", "")
    return request and (shutil.which(request) or shutil.which("python", path=str(Path(request, "bin"))))


def _folders(runtime: Runtime, version: str) -> Iterator[Path]:
    """The folders that may hold a version, the likeliest first. Shims, which are slow, come last."""
    if runtime is PYTHON and (program := _requested_program()):
        yield Path(program).parent
    on_path = [Path(entry) for entry in os.get_exec_path() if entry]
    yield from (folder for folder in on_path if folder.name != "shims")
    named = re.compile(rf"(?<![\d.]){re.escape(version)}(?!\d)")
    for variable, default, pattern in runtime.homes:
        home = Path(os.path.expanduser(os.environ.get(variable) or default))  # noqa: PTH111 - may have no home.
        if not os.access(home, os.R_OK):
            continue
        pattern = pattern.removesuffix("/bin") if os.name == "nt" else pattern  # Windows has no such folder.
        folders = home.glob(pattern.format(package=runtime.package, program=runtime.title.lower()))
        matching = [folder for folder in folders if named.search(folder.relative_to(home).as_posix())]
        yield from sorted(
            matching, key=lambda path: [int(n) for n in re.findall(r"\d+", str(path))], reverse=True
        )
    fetched = _fetched(runtime.package, version)
    if _is_complete(fetched):
        yield from (fetched / "bin", fetched)
    if runtime is PYTHON:
        yield from (Path(sys.base_prefix, "bin"), Path(sys.base_prefix))
    yield from (folder for folder in on_path if folder.name == "shims")


def _first_match(runtime: Runtime, version: str, folders: Iterable[Path]) -> Path | None:
    names = [name.format(minor=".".join(version.split(".")[:2])) for name in runtime.programs]
    seen: set[Path] = set()
    for folder in folders:
        program = next(filter(None, (shutil.which(name, path=str(folder)) for name in names)), None)
        if program is None or (real := Path(program).resolve()) in seen:
            continue
        seen.add(real)
        # Node prints its version much sooner than it runs a script, which only a shim needs.
        if runtime is NODE and real.stem == "node" and folder.name != "shims":
            if f"{_output(program, '--version').strip()}.".startswith(f"v{version}."):
                return real
            continue
        if (probed := _probe(runtime, program)) and f"{probed[0]}.".startswith(f"{version}."):
            return probed[1]
    return None


def _probe(runtime: Runtime, program: str) -> tuple[str, Path] | None:
    lines = _output(program, *runtime.probe).splitlines()
    return (lines[0], Path(lines[1]).resolve()) if len(lines) == 2 else None


def _output(*command: str) -> str:
    try:
        return os.fsdecode(subprocess.check_output(command, input=b"", stderr=subprocess.DEVNULL, timeout=30))
    except (OSError, subprocess.SubprocessError):
        return ""


def _is_complete(fetched: Path) -> bool:
    with using_cache():
        return (fetched / ".complete").exists()


def _fetched(package: str, version: str) -> Path:
    return cache_folder() / "runtimes" / f"{package}-{version}"
