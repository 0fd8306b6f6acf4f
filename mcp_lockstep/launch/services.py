"""The databases and other services of a server, each a real process in a sandbox of its own.

Services belong to a scratch folder: they start when that folder first needs them, and once it is deleted
they are reset for the next. So each running server has data of its own, wherever it is started.
"""

import atexit
import os
import re
import shlex
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Final

from mcp_lockstep.config.servers import Server, Service, expand, fill_in, fill_text
from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import log_excerpt
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.launch.databases import DATABASE_URL, DATABASES, END_OF_REPLY, Database, version_of
from mcp_lockstep.launch.endpoint import await_listener, reserved_port
from mcp_lockstep.launch.process import Process, dotenv_settings, inherited
from mcp_lockstep.launch.sandbox.policy import traces_of
from mcp_lockstep.secrets import hide
from mcp_lockstep.toolchain.runtimes import fetch
from mcp_lockstep.toolchain.toolbox import CacheError, SetupError, tool_python
from mcp_lockstep.waiting import wait_until

_PASSWORD: Final = os.urandom(12).hex()
_START_SECONDS: Final = 120
_SETUP_SECONDS: Final = 600
_POLL_SECONDS: Final = 0.02
# Both leave root's files in reach. The second is for a container that forbids user namespaces.
_WAYS_OUT_OF_ROOT: Final = (
    "unshare --user",
    "setpriv --reuid=65534 --regid=65534 --clear-groups --securebits=+no_setuid_fixup "
    "--inh-caps=+dac_override --ambient-caps=+dac_override",
)

Stored = Mapping[str, Path]
"""A copy of the data of each service, by its name."""

_lock: Final = threading.Lock()
_making: Final = threading.Lock()
_whole_run: Final = ExitStack()
_blanks: Final[dict[Path, Path]] = {}
"""The empty data of each database that has been made, by the folder of its programs."""
_groups: Final[list["Services"]] = []


@atexit.register
def stop_all() -> None:
    """End every service of this run, and remove its data."""
    _groups.clear()
    _blanks.clear()
    _whole_run.close()


class ServiceError(SetupError):
    """A service could not be fetched, started or set up, or it died."""


def _ending_with_log(message: str, child: Child, server: str | None = None) -> ServiceError:
    lines = "".join(f"\n  {line}" for line in log_excerpt(child.log()).splitlines())
    return ServiceError(f"{message}\nits log ends with:{lines}" if lines else message, server=server)


@cache
def _as_plain_user() -> list[str]:
    """The words that keep a command from running as root, which databases refuse."""
    if not hasattr(os, "getuid") or os.getuid():
        return []
    for words in map(str.split, _WAYS_OUT_OF_ROOT):
        with suppress(OSError), Child([*words, "true"], cwd=Path("/"), env=inherited()) as trial:
            if trial.wait(_START_SECONDS) and trial.exit_code == 0:
                return words
    return []


def _copy_data(source: Path, target: Path) -> Path:
    shutil.copytree(source, target, symlinks=True, copy_function=shutil.copy)
    if _as_plain_user():  # PostgreSQL must own the folder.
        os.chown(target, source.stat().st_uid, source.stat().st_gid)
    return target


class _Instance(ExitStack):
    """One service, with a port and a folder that stay the same when it is started again."""

    def __init__(self, service: Service, server: Server) -> None:
        super().__init__()
        self.service, self._server = service, server
        self.title = f"services.{service.name}"
        self.database = database = DATABASES.get(service.use)
        self.folder = _whole_run.enter_context(temporary_folder("lockstep-service-"))
        self._port = _whole_run.enter_context(reserved_port())
        self.values = {"host": "127.0.0.1", "port": str(self._port), "password": _PASSWORD}
        self.values |= {"user": (database or Database).user, "database": (database or Database).name}
        self.values["url"] = expand(database.url if database else "http://{host}:{port}", self.values)
        self.programs: list[str] = []
        self._own = {**self.values, "scratch": str(self.folder if database else self.folder / "data")}
        self._process: Process | None = None
        self._schema = self._restore = self._restored = ""
        _whole_run.push(self)

    def start(self, origin: Path | None) -> None:
        """Start it on a copy of these data, or with none."""
        self.close()
        data, database = self.folder / "data", self.database
        shutil.rmtree(data, ignore_errors=True)
        if database:
            blank = self._blank(database)
            _copy_data(origin or blank, data)
            command, env = [*_as_plain_user(), *database.start], {"PATH": self._path()}
        else:
            _copy_data(origin, data) if origin else data.mkdir()
            command, env = list(self.service.command), {"PATH": self._path(), **self.service.env}
        host = _beside(self._server, self.title, env=env)
        host = replace(host, cwd=self.folder, calls="made-up") if database else host
        self._process = process = self.enter_context(Process(host, command, self._own, grace=2))
        self.callback(self._stop, process)
        listens = await_listener(process, self._port, _START_SECONDS)
        if not (listens and wait_until(self._open_console, _START_SECONDS)):
            self.require_running()
            raise _ending_with_log(f"{self.title} did not answer on its {{port}} in time", process)

    def require_running(self) -> None:
        if self._process and self._process.exit_code is not None:
            raise _ending_with_log(f"{self.title} {self._process.ending()}", self._process)

    def client_env(self) -> dict[str, str]:
        return fill_in(self.database.env, self._own) if self.database else {}

    def words(self, command: Sequence[str], **values: str) -> list[str]:
        return [expand(word, self._own | values) for word in command]

    def has_saved_schema(self) -> bool:
        return self.database is not None and self._ask(self.database.schema) == self._schema

    def save(self) -> bool:
        """Make the present state the one that `restore` goes back to. False if a client is in the way."""
        if not (database := self.database) or (saved := self._ask(database.save)) is None:
            return False
        self._restore = database.restore
        if database.dump:
            script = self.folder / "restore"
            self._run([*self.words(database.dump), *saved.splitlines(), f"--result-file={script}"])
            self._restore = script.read_text("utf-8")
        # Restoring at once gives the first sequence the same layout on disk as all later ones.
        restored, schema = self._ask(self._restore), self._ask(database.schema)
        self._restored, self._schema = restored or "", schema or ""
        return restored is not None and schema is not None

    def restore(self) -> bool:
        """Go back to the saved state while it runs. False if only a new start can do that."""
        return self.has_saved_schema() and self._ask(self._restore) == self._restored

    def _blank(self, database: Database) -> Path:
        """Fetch the programs, and return the data of an empty database."""
        version = version_of(self.service)
        (self.folder / "settings").write_text(expand(database.settings, self._own))
        with _making:
            try:
                installed = fetch(database.package, version)
            except CacheError:
                raise
            except SetupError as error:
                cause = f"{self.service.use} {version} could not be fetched from conda-forge"
                raise ServiceError(f"{self.title}: {cause}; is there such a `version`?\n{error}") from error
            self.programs = [str(installed / ("Library/bin" if os.name == "nt" else "bin"))]
            if database.library and "python" not in self._own:
                self._own["python"] = str(tool_python(database.library))
            if installed not in _blanks:
                init = self.words(database.init)
                self._run([*_as_plain_user(), *init]) if init else (self.folder / "data").mkdir()
                _blanks[installed] = (self.folder / "data").rename(self.folder / "blank")
        return _blanks[installed]

    def _path(self) -> str:
        return os.pathsep.join([*self.programs, self._server.env.get("PATH") or os.environ.get("PATH", "")])

    def _client(self, words: Sequence[str], *, stdio: bool = False) -> Process:
        env = {"PATH": self._path(), **self.client_env()}
        return Process(Server(self.title, cwd=self.folder, env=env, sandbox=None), words, {}, stdio=stdio)

    def _run(self, words: Sequence[str]) -> None:
        with self._client(words) as child:
            ending = child.ending() if child.wait(_START_SECONDS) else "did not end in time"
        if child.exit_code:
            raise _ending_with_log(f"{self.title}: `{shlex.join(words)}` {ending}", child)

    def _open_console(self) -> bool:
        """False while a database that already listens is still starting."""
        if self.database is None:
            return True
        self._console = self.enter_context(self._client(self.words(self.database.console), stdio=True))
        return self._ask("") is not None

    def _ask(self, text: str) -> str | None:
        """The console's reply. None if the console has ended, as it does after an error."""
        console, reply = self._console, b""
        assert self.database
        assert console.stdin
        assert console.stdout
        alarm = threading.Timer(_START_SECONDS, console.kill)
        alarm.start()
        try:
            console.stdin.write(f"{text}\n{self.database.end}\n".encode())
            while not reply.rstrip().endswith(END_OF_REPLY.encode()):
                if not (chunk := console.stdout.read(1 << 16)):
                    raise BrokenPipeError
                reply += chunk
        except OSError:
            assert self._process
            self._process.wait(_POLL_SECONDS)  # If it has died, that is the news.
            self.require_running()
            return None
        finally:
            alarm.cancel()
        return reply.decode(errors="replace").rstrip().removesuffix(END_OF_REPLY)

    def _stop(self, process: Process) -> None:
        """Let it write its data out and free its shared memory."""
        self._process = None
        process.terminate(getattr(signal, self.database.stops_on if self.database else "SIGTERM"))
        process.wait(_START_SECONDS if self.database else 5)


def _beside(server: Server, name: str, env: Mapping[str, str], ports: Sequence[str] = ()) -> Server:
    """Settings for a command that runs beside a server, and reaches only these addresses from its sandbox."""
    sandbox = server.sandbox and replace(server.sandbox, connect=())
    return Server(name, cwd=server.cwd, env=env, sandbox=sandbox, calls="recorded", fakes=tuple(ports))


class Services:
    """All the services of one running server."""

    def __init__(self, server: Server, scratch: Path) -> None:
        self.server, self.scratch = server, scratch
        self._instances = [_Instance(service, server) for service in server.services]
        self.values = {
            f"{instance.title}.{key}": value
            for instance in self._instances
            for key, value in instance.values.items()
        }
        self.addresses = tuple(f"127.0.0.1:{instance.values['port']}" for instance in self._instances)
        self._origin: Stored = {}
        """The data that a reset goes back to. Without any, a new start runs `setup`."""
        self._has_started = False
        self._saved: Stored | None = None
        """The origin that the instances can restore while they run, if any."""
        self._keeps_start = False
        """Whether they also restore what the running server made as it started."""

    def suits(self, server: Server) -> bool:
        own = self.server
        return all(
            getattr(own, key) == getattr(server, key) for key in ("name", "cwd", "services", "sandbox")
        )

    def reset(self, stop: Callable[[], object] | None = None) -> None:
        """Go back to the state after `setup`.

        For a server that keeps running, `stop` ends it, and is called if its connections cannot be kept.
        """
        self.require_running()
        shuffles = any(instance.database and instance.database.shuffles for instance in self._instances)
        can_restore = self._saved == self._origin and (stop or not (self._keeps_start or shuffles))
        if can_restore and all(instance.restore() for instance in self._instances):
            return
        if stop:
            stop()
        self._start(self._origin)
        if not self._origin:
            self._run_setup()
            # What needed a new start once will again. Another service may hold its state in memory only.
            if self._has_started and all(instance.database for instance in self._instances):
                self._origin = self.store()
                self._start(self._origin)
        self._has_started = True
        self._save()

    def keep_start(self) -> None:
        """Have resets keep the tables that the server has made as it started, while that server runs."""
        if self._saved is not None and not all(instance.has_saved_schema() for instance in self._instances):
            self._keeps_start = True
            self._save()

    def require_running(self) -> None:
        for instance in self._instances:
            instance.require_running()

    def store(self) -> Stored:
        """Stop the services, and take their data. The next reset starts them again."""
        self._saved, stored = None, {}
        for instance in self._instances:
            instance.close()
            place = Path(tempfile.mkdtemp(dir=instance.folder), "data")
            stored[instance.service.name] = (instance.folder / "data").rename(place)
        return stored

    def migrated(self, stored: Stored) -> Stored:
        """The data after each `setup` command has run on them. Raises ServiceError if one fails."""
        self._start(stored)
        self._run_setup(having=stored)
        return self.store()

    @contextmanager
    def starting_from(self, stored: Stored) -> Iterator[None]:
        """Within the block, a reset goes back to these data."""
        usual, self._origin = self._origin, stored
        try:
            yield
        finally:
            self._origin = usual

    def _run_setup(self, having: Collection[str] = ()) -> None:
        """Run each `setup`. One that is a file only creates, so it skips a service that is `having` data."""
        for instance in self._instances:
            setup = instance.service.setup
            if isinstance(setup, tuple):
                self._set_up(instance, setup, shlex.join(setup))
            elif instance.database and instance.service.name not in having:
                file = str((self.server.cwd / setup).resolve())
                self._set_up(instance, instance.words(instance.database.load, file=file), setup)

    def _save(self) -> None:
        self._saved = self._origin if all(instance.save() for instance in self._instances) else None

    def _start(self, origin: Stored) -> None:
        self._saved, self._keeps_start = None, False
        for instance in self._instances:
            instance.start(origin.get(instance.service.name))

    def _set_up(self, instance: _Instance, command: Sequence[str], shown: str) -> None:
        if not command:
            return
        server, values = self.server, {**self.values, "scratch": str(self.scratch)}
        # Where there is no sandbox, only this keeps a setup from another database. A variable that is set
        # wins over a .env file.
        env = {
            name: f"{found[0]}{instance.values['url'].partition('://')[2]}"
            for name, text in dotenv_settings(server.cwd)
            if (found := re.match(DATABASE_URL, text))
        }
        env |= {
            name: text
            for name, text in server.env.items()
            if "{services." in text or not re.match(DATABASE_URL, expand(text, values))
        }
        folders = [env.get("PATH") or os.environ.get("PATH", ""), *instance.programs]
        folders = folders if isinstance(instance.service.setup, tuple) else folders[::-1]
        env |= {**instance.client_env(), "PATH": os.pathsep.join(folders)}
        host = _beside(server, f"{instance.title}.setup", env, self.addresses)
        with Process(host, command, values) as process:
            ending = process.ending() if process.wait(_SETUP_SECONDS) else "did not end in time"
        refused, traces_of(host).refused = ", ".join(traces_of(host).refused), {}
        self.require_running()
        if process.exit_code:
            hint = f". It was kept from {refused}: it must take its address from the server's `env`"
            message = f"{server.name}: {host.name} ({shown}) {ending}{hint if refused else ''}"
            raise _ending_with_log(message, process, server.name)


def services_of(server: Server, scratch: Path) -> Services:
    """The server's services for this scratch folder, which are fresh at first. Raises ServiceError."""
    with _lock:
        if own := _running_for(server, scratch):
            return own
        hide(_PASSWORD)
        group = next((group for group in _groups if group.suits(server) and not group.scratch.exists()), None)
        if group is None:
            _groups.append(group := Services(server, scratch))
        scratch.mkdir(parents=True, exist_ok=True)
        group.scratch = scratch
    try:
        group.reset()
    except BaseException:
        _groups.remove(group)
        raise
    return group


def _running_for(server: Server, scratch: Path) -> Services | None:
    return next((group for group in _groups.copy() if group.suits(server) and group.scratch == scratch), None)


def reset(server: Server, scratch: Path, stop: Callable[[], object] | None = None) -> None:
    """Give the server's services the state after `setup`. `stop` is as for `Services.reset`."""
    if own := _running_for(server, scratch):
        own.reset(stop)
    elif server.services:
        services_of(server, scratch)


def keep_start(server: Server, scratch: Path) -> None:
    """Call this between the start of a server that is kept across resets and its first call."""
    if own := _running_for(server, scratch):
        own.keep_start()


def _require_running(server: Server, scratch: Path) -> None:
    """Raise ServiceError if one of the server's services has died."""
    if own := _running_for(server, scratch):
        own.require_running()


@contextmanager
def watched(server: Server, scratch: Path) -> Iterator[None]:
    """A service that has died by the end of the block is the error, whatever that did to the server."""
    try:
        yield
    except ServerError:
        _require_running(server, scratch)
        raise
    _require_running(server, scratch)


def filled(server: Server, scratch: Path) -> Server:
    """The server with its services' addresses in its settings, and a way to them out of its sandbox."""
    if not server.services:
        return server
    group = services_of(server, scratch)

    def words(command: Sequence[str]) -> tuple[str, ...]:
        return tuple(fill_text(word, group.values) for word in command)

    http = server.http
    return replace(
        server,
        command=words(server.command),
        reset=words(server.reset),
        env=fill_in(server.env, group.values),
        http=http and replace(http, command=words(http.command), env=fill_in(http.env, group.values)),
        fakes=(*server.fakes, *group.addresses),
        services=(),
    )
