"""A server's process, downloaded and started as a host would do it, in its sandbox if it has one."""

import os
import re
import shutil
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Final

from mcp_lockstep.config.servers import Server, expand
from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.git import repository_of
from mcp_lockstep.launch.child import Child, Stdio
from mcp_lockstep.launch.databases import service_advice
from mcp_lockstep.launch.sandbox.paths import ServerPaths
from mcp_lockstep.launch.sandbox.policy import containment_of, refusal_advice, traces_of
from mcp_lockstep.launch.sandbox.session import Sandbox
from mcp_lockstep.toolchain.newest_release import download_command, keeps_its_environment, with_edits
from mcp_lockstep.toolchain.toolbox import INSTALL_SECONDS

if TYPE_CHECKING:
    import psutil

REGISTRY_SETTINGS: Final = (
    *("NPM_CONFIG_REGISTRY", "npm_config_registry", "npm_config_cache", "NPM_CONFIG_CACHE"),
    *("UV_DEFAULT_INDEX", "UV_INDEX_URL", "UV_CACHE_DIR", "UV_PYTHON_INSTALL_DIR", "PIP_INDEX_URL"),
)
NETWORK_SETTINGS: Final = ("HTTPS_PROXY", "https_proxy", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE")

_lock: Final = threading.Lock()
_failures: Final[dict[object, str]] = {}


def download(command: Sequence[str], cwd: Path, env: Mapping[str, str]) -> tuple[dict[str, str], str]:
    """Let npx or uv fetch a server outside the sandbox, which would throw the download away.

    Returns the variables with which the launcher then finds the server, and why the download failed, if so.
    A failure stops nothing: without a network, the cache may have the server already.
    """
    words = download_command(command, cwd)
    program = words and shutil.which(words[0], path=os.pathsep.join(os.get_exec_path(env)))
    if not (words and program):
        return {}, ""
    names = (*REGISTRY_SETTINGS, *NETWORK_SETTINGS)
    settings = {name: os.environ[name] for name in names if name in os.environ and name not in env}
    key = (*words, cwd, env.get("HOME"))
    with _lock:
        if key not in _failures:
            with Child([program, *words[1:]], cwd=cwd, env={**env, **settings}) as child:
                ending = child.ending() if child.wait(INSTALL_SECONDS) else "did not end"
            failure = f"Fetching it with {Path(program).name} {ending}{stderr_tail(child.log())}"
            _failures[key] = failure if child.exit_code else ""
    # The sandbox copies a small `src`, which `uv run` would take for new, and build at each start.
    is_synced = "sync" not in words and keeps_its_environment(command, cwd) and not _failures[key]
    return settings | ({"UV_NO_SYNC": "1"} if is_synced else {}), _failures[key]


# What the official SDKs' clients pass on, and the temporary folder.
_INHERITED: Final = (
    *("HOME", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "USER"),
    *("APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
    *("PROGRAMFILES", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP", "USERNAME", "USERPROFILE"),
)
_DOWNLOADERS: Final = ("npx", "bunx", "uvx", "pipx")
_SIGNALLED: Final = range(129, 129 + 64)


def dotenv_settings(folder: Path) -> Iterator[tuple[str, str]]:
    """The names and values in the .env files that a program in this folder may load."""
    top = repository_of(folder) or folder
    above = (parent for parent in folder.resolve().parents if parent.is_relative_to(top))
    files = [*folder.glob("*/.env"), *(file for own in (folder, *above) for file in own.glob(".env*"))]
    for file in filter(Path.is_file, files):
        text = file.read_text("utf-8-sig", "replace")
        yield from re.findall(
            r"""(?m)^[ \t]*(?:export +)?([^#=\n]+?)[ \t]*= *["']?([^"'#\r\n]*[^"'#\s])""", text
        )


def inherited() -> dict[str, str]:
    return {name: os.environ[name] for name in _INHERITED if name in os.environ}


class Process(Child):
    """Runs `command` with the server's folder and environment, with `values` for its placeholders."""

    def __init__(
        self,
        server: Server,
        command: Sequence[str],
        values: Mapping[str, str],
        *,
        stdio: Stdio = False,
        grace: float = 0,
    ) -> None:
        if server.services:
            from mcp_lockstep.launch.services import filled  # A service is itself such a process.

            server = filled(replace(server, command=tuple(command)), Path(values["scratch"]))
            command = server.command
        env = inherited() | {name: expand(value, values) for name, value in server.env.items()}
        program, *arguments = (expand(word, values) for word in command)
        self.sandbox: Sandbox | None = None
        self.as_found: Callable[[str], Path | None]
        """Finds the machine's file that the server saw at its start under a name such as `~/notes.json`."""
        self._server, self._walls = server, containment_of(server).walls
        self._closing = threading.Lock()
        try:
            words = with_edits([_resolve(program, server.cwd, env), *arguments], server.cwd)
            self.as_found = ServerPaths(words, server.cwd, env).existing
            if self._walls:
                self._start_contained(words, env, values.get("scratch"), stdio=stdio)
            else:
                super().__init__(words, cwd=server.cwd, env=env, stdio=stdio, grace=grace)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise ServerError(
                f"{server.name}: cannot start {command[0]!r}: {cause}", server=server.name
            ) from error

    @property
    def exit_code(self) -> int | None:
        code = super().exit_code
        # Bubblewrap reports a death by a signal as a shell does.
        return 128 - code if self._walls and code and code in _SIGNALLED else code

    def family(self) -> list["psutil.Process"]:
        """The server's process and its descendants, without the sandbox's own processes."""
        if self._walls is None:
            return super().family()
        import psutil

        with suppress(psutil.Error):
            if self.sandbox and (first := self.sandbox.first_process):
                below = psutil.Process(first).children(recursive=True)
                return [member for member in below if member.status() != psutil.STATUS_ZOMBIE]
        return []

    def terminate(self, number: int = signal.SIGTERM) -> None:
        if self.sandbox and self.sandbox.signal(number):
            return
        if sys.platform == "win32":
            super().terminate()
        else:
            self._tree.signal(number)

    def kill(self) -> None:
        """End the server, and discard what it wrote in its sandbox."""
        if (sandbox := self.sandbox) and sandbox.end_processes() and self.wait(1):
            self.finish()  # That spares a search among all the processes of the machine.
        super().kill()
        with self._closing:
            sandbox, self.sandbox = self.sandbox, None
            if sandbox is None:
                return
            with sandbox:
                traces = traces_of(self._server)
                traces.in_working_folder |= sandbox.layer.made_in(self._server.cwd)
                traces.refused |= dict.fromkeys(sandbox.refused())

    def _start_contained(
        self, words: list[str], env: dict[str, str], scratch: str | None, *, stdio: Stdio
    ) -> None:
        assert self._walls
        cwd = self._server.cwd
        if not os.access(words[0], os.X_OK):
            Path(words[0]).stat()  # It raises the more exact error.
            raise PermissionError(0, "Permission denied")
        settings, traces_of(self._server).failed_download = download(words, cwd, env)
        env = settings | env
        walls = replace(self._walls, keep=[*self._walls.keep, *filter(None, [scratch])])
        sandbox = Sandbox(walls, words, cwd, env)
        try:
            super().__init__(sandbox.command, cwd=cwd, env=env, stdio=stdio, descriptors=sandbox.descriptors)
        except BaseException:
            sandbox.close()
            raise
        self.sandbox, self.as_found = sandbox, sandbox.layer.as_found
        try:
            sandbox.started(listens=not stdio)
        except BaseException:
            self.kill()
            raise


def start_advice(server: Server) -> str:
    """A line on what a server that did not start may have lacked, if any. Kill the server first."""
    database = service_advice(server) if server.calls == "made-up" else ""
    return _sandbox_advice(server) + (database and f"\n{database}")


def _sandbox_advice(server: Server) -> str:
    walls, traces = containment_of(server).walls, traces_of(server)
    if walls is None:
        return _download_advice(server)
    if traces.failed_download or traces.refused:
        return f"\n{traces.failed_download or refusal_advice(list(traces.refused))}"
    home = " HOME is empty there: name what it needs under `sandbox.read`, or with --read."
    advice = home if walls.empty_home else ""
    return f"\nIt ran in the sandbox.{advice} If it starts only outside, pass --no-sandbox."


def _download_advice(server: Server) -> str:
    names = (*NETWORK_SETTINGS, *REGISTRY_SETTINGS)
    withheld = [name for name in names if os.environ.get(name) and name not in server.env]
    if not (withheld and server.command and Path(server.command[0]).stem in _DOWNLOADERS):
        return ""
    return (
        f"\nAs under a host, the server did not inherit {', '.join(withheld)}. If its download needs one, "
        f"pass it on: --env '{withheld[0]}=${{{withheld[0]}}}'"
    )


def _resolve(program: str, cwd: Path, env: Mapping[str, str]) -> str:
    if os.name == "nt":  # There, Child looks for it, under each extension that a program may have.
        return program
    if Path(program).name != program:
        return str((cwd / program).absolute())
    folders = os.pathsep.join(str((cwd / folder).absolute()) for folder in os.get_exec_path(env))
    if found := shutil.which(program, path=folders):
        return found
    hint = "; give each word of the command separately, since no shell reads it" if " " in program else ""
    raise FileNotFoundError(f"no such program on PATH{hint}")
