"""The gate's own tools: one environment for each hashed lock, installed into the user's cache on first use.

This module runs before anything is installed, so at its top it imports only the standard library.
"""

import hashlib
import importlib.util
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Final, NoReturn

from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.waiting import take_lock

SETUP_PREFIX: Final = "[setup] "
INSTALL_SECONDS: Final = 900
BIN: Final = "Scripts" if os.name == "nt" else "bin"
PYTHON: Final = "python.exe" if os.name == "nt" else "python"
_LOCKS: Final = Path(__file__).parent / "locks"
_FILE_LIST: Final = "installed-files"
_CACHE_ADVICE: Final = "Set MCP_LOCKSTEP_CACHE to a folder that you can write to, on a disk with free space."
_DISK_FAULT: Final = (
    r"(?i)no space left|quota exceeded|read-only file system|permission denied|not a directory"
    r"|ENOSPC|EDQUOT|EROFS|EACCES|ENOTDIR"
)


class SetupError(LockstepError):
    """A runtime or a dependency could not be found or installed."""


class CacheError(SetupError):
    """The cache cannot be read or written."""


def cache_folder() -> Path:
    if chosen := os.environ.get("MCP_LOCKSTEP_CACHE"):
        return Path(chosen).absolute()
    try:
        base = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or Path.home() / ".cache"
    except RuntimeError as error:
        raise CacheError(f"there is no home folder for the cache. {_CACHE_ADVICE}") from error
    return Path(base, "mcp-lockstep")


@contextmanager
def using_cache() -> Iterator[None]:
    """Give advice in place of a traceback when the block cannot read or write the cache."""
    try:
        yield
    except (OSError, InputError) as error:
        cause = error.__cause__ if isinstance(error, InputError) else error
        raise CacheError(f"the cache {cache_folder()} cannot be used: {cause}\n{_CACHE_ADVICE}") from error


def announce(step: str) -> None:
    print(f"{SETUP_PREFIX}{step}", file=sys.stderr, flush=True)


def digest(*parts: str | Path) -> str:
    """A short hash of texts and of the contents of files, which may be absent."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(
            part.encode() if isinstance(part, str) else part.read_bytes() if part.is_file() else b""
        )
        hashed.update(b"\0")
    return hashed.hexdigest()[:16]


def tool_python(name: str, lock: Path | None = None) -> Path:
    """The interpreter of the environment that a lock (by default locks/<name>.txt) describes."""
    lock = lock or _LOCKS / f"{name}.txt"
    pointer = cache_folder() / "tools" / f"{name}-{digest(lock, sysconfig.get_platform())}"
    with using_cache():
        if pointer.is_file() and _is_whole(python := Path(os.fsdecode(pointer.read_bytes())), lock):
            return python
        # Built under a name of its own and published by one rename: two first runs cannot mix their files.
        folder = pointer.with_name(f"{pointer.name}-{os.urandom(3).hex()}")
        folder.mkdir(parents=True)
        announce(f"Installing the {name} tools into {folder}")
        try:
            _install(folder, lock)
            write_atomically(pointer, str(folder / BIN / PYTHON))
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
    return folder / BIN / PYTHON


def _is_whole(python: Path, lock: Path) -> bool:
    """Whether an environment still has every file that was installed. Cleaners of caches take single ones."""
    if not python.is_file():
        return False
    folder = python.parents[1]
    if not (folder / _FILE_LIST).is_file() or digest(folder / "requirements.txt") != digest(lock):
        return False
    return _files_in(folder).issuperset((folder / _FILE_LIST).read_bytes().split(b"\0"))


def _files_in(folder: Path) -> set[bytes]:
    """The relative paths of the files below a folder, without byte code, which Python makes again."""
    top, files = os.fsencode(folder), set[bytes]()
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != b"__pycache__"]
        files.update(b"%s/%s" % (parent[len(top) :], name) for name in names)
    return files


def enter_gate(arguments: Sequence[str]) -> None:
    """Outside the gate's own environment, replace this process with that Python and these arguments."""
    if digest(Path(sys.prefix, "requirements.txt")) != digest(_LOCKS / "gate.txt"):
        with using_cache():
            exec_into([str(tool_python("gate")), *arguments], os.environ)


def exec_into(command: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    sys.stdout.flush()
    if os.name == "nt":  # There, exec returns to the shell while the command still runs.
        signal.signal(signal.SIGINT, lambda *_: None)  # The command gets Ctrl-C too, and must clean up.
        raise SystemExit(subprocess.call(command, env=env))
    os.execve(command[0], list(command), env)


def install_step(
    command: Sequence[str | Path], *, cwd: Path | None = None, env: Mapping[str, str] = {}
) -> None:
    """Run an installer quietly; its output is shown only if it fails."""
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words,
            cwd=cwd,
            env={**_installer_caches(), **os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            timeout=INSTALL_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(str(error)) from error
    if done.returncode:
        from mcp_lockstep.secrets import mask

        place = f" in {cwd}" if cwd else ""
        message = mask(f"`{' '.join(words)}` failed{place}:\n") + mask(done.stdout)[-4000:].rstrip()
        in_cache = str(cache_folder()) in message or re.search(r"(?i)cache", done.stdout)
        if in_cache and re.search(_DISK_FAULT, done.stdout):
            raise CacheError(f"{message}\n{_CACHE_ADVICE}")
        raise SetupError(message)


def _installer_caches() -> dict[str, str]:
    """Variables that move the installers' downloads to our cache, if the home folder cannot hold them."""
    home = os.environ.get("HOME") or os.environ.get("USERPROFILE") or ""
    folders = (home, os.environ.get("XDG_CACHE_HOME") or f"{home}/.cache", f"{home}/.npm")
    existing = [folder for folder in folders if folder == home or os.access(folder, os.F_OK)]
    # Reading `folder/.` fails if it is a file.
    if all(folder and os.access(f"{folder}/.", os.R_OK | os.W_OK) for folder in existing):
        return {}
    names = {"UV_CACHE_DIR": "uv", "npm_config_cache": "npm"}
    return {variable: str(cache_folder() / "downloads" / name) for variable, name in names.items()}


def _install(folder: Path, lock: Path) -> None:
    python = folder / BIN / PYTHON
    requirements = ["--require-hashes", "--no-deps", "--requirement", str(lock)]
    if uv := shutil.which("uv"):
        install_step([uv, "venv", "--no-project", "--python", sys.executable, folder])
        install_step([uv, "pip", "install", "--python", python, "--compile-bytecode", *requirements])
    else:
        try:
            install_step([sys.executable, "-m", "venv", folder])
        except CacheError:
            raise
        except SetupError as error:
            raise SetupError(f"{error}\nInstall uv, or this Python's venv module (python3-venv).") from error
        install_step([python, "-m", "pip", "install", *requirements], env={"PIP_USER": "0"})
    shutil.copyfile(lock, folder / "requirements.txt")
    (folder / _FILE_LIST).write_bytes(b"\0".join(_files_in(folder)))


@contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Let one process at a time install into a folder, across the cells of a run and across runs."""
    late = SetupError(f"gave up waiting for another run to finish installing into {folder}")
    with using_cache():
        lock = take_lock(cache_folder() / "locks" / digest(str(folder)), 2 * INSTALL_SECONDS, late)
    try:
        yield
    finally:
        lock.release()


def ensure_library(module: str, *, lock: str) -> None:
    """Make a module that the gate's environment leaves out importable, from locks/<lock>.txt."""
    if importlib.util.find_spec(module):
        return
    # Compiled libraries fit only the Python that they were installed for.
    name = f"{lock}-{sysconfig.get_config_var('SOABI') or sys.implementation.cache_tag}"
    with exclusive(cache_folder() / "tools" / name):
        environment = tool_python(name, Path(__file__).parent / "locks" / f"{lock}.txt").parents[1]
    sys.path.extend(map(str, environment.glob("[Ll]ib/**/site-packages")))
