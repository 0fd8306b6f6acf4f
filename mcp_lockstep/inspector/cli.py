"""Running the pinned Inspector on one server: its CLI for the checks, and its page for `test.sh inspect`."""

import json
import os
import re
import shlex
import sys
import webbrowser
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum
from pathlib import Path
from typing import Any, Final, NoReturn

from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, Result
from mcp_lockstep.cases.playback import StepRequest
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import DOLLAR, Http, Server
from mcp_lockstep.driver.connections import serving
from mcp_lockstep.eras import ERAS, Era, requested_era
from mcp_lockstep.errors import InputError, LockstepError, ServerError
from mcp_lockstep.excerpts import log_excerpt, stderr_tail
from mcp_lockstep.files import write_atomically
from mcp_lockstep.inspector.relay import Relay
from mcp_lockstep.launch.child import Child
from mcp_lockstep.launch.cleanup import interrupt_on_termination, scratch_folder, temporary_folder
from mcp_lockstep.launch.endpoint import launch, private_authorities
from mcp_lockstep.launch.fakes import with_fakes
from mcp_lockstep.launch.launcher import Launcher
from mcp_lockstep.launch.process import inherited
from mcp_lockstep.launch.state import freshen
from mcp_lockstep.reports.sanitizing import printable
from mcp_lockstep.secrets import mask, register_config
from mcp_lockstep.secrets.judge import names_a_secret
from mcp_lockstep.suites.backends import Backends
from mcp_lockstep.toolchain.installs import compile_cache, installed_inspector, prepared

_PACKAGE: Final = "@modelcontextprotocol/inspector"


def published_bin(folder: Path) -> Path:
    """The script that `npx` runs, of the Inspector that is installed in `folder`."""
    manifest = folder / "node_modules" / _PACKAGE / "package.json"
    script: str = json.loads(manifest.read_bytes())["bin"]["mcp-inspector"]
    return manifest.parent / script


def run_cli(
    folder: Path, words: Sequence[str], cwd: Path, env: Mapping[str, str], seconds: float
) -> tuple[int | None, bytes, str]:
    """The exit code (None if time ran out), stdout and stderr. A server that it started ends with it."""
    command = ["node", str(published_bin(folder)), "--cli", *words]
    try:
        child = Child(command, cwd=cwd, env={**inherited(), **env}, stdio=True)
    except (OSError, ValueError) as error:  # Such as arguments that are too long for a command line.
        raise InputError(f"Node cannot be started for this call of the Inspector: {error}") from error
    assert child.stdin
    assert child.stdout
    with child.stdout, ThreadPoolExecutor(1) as reader, child:
        child.stdin.close()
        printed = reader.submit(child.stdout.read)
        code = child.exit_code if child.wait(seconds) else None
    return code, printed.result(), child.log()


def shell_line(folder: Path, options: Sequence[str], server: Server | None, scratch: Path | None) -> str:
    """The command to paste. It leaves `$scratch`, and the variables that the server names, to the shell."""
    version = json.loads((folder / "package.json").read_bytes())["dependencies"][_PACKAGE]
    words = ["npx", f"{_PACKAGE}@{version}", "--cli"]
    for option in options:
        pieces = mask(option).split(str(scratch)) if scratch else [mask(option)]
        words.append('"$scratch"'.join(shlex.quote(piece) if piece else "" for piece in pieces))
    if server:
        words.append(shlex.quote(f"--cwd={server.cwd}"))
        words += (f"-e {_shell_word(f'{name}={value}')}" for name, value in server.env.items())
        words += ["--", *map(_shell_word, server.command)]
    return " ".join(words)


def _shell_word(setting: str) -> str:
    word = ""
    for piece in filter(None, re.split(r"(\$\{\w+\}|\{scratch\})", setting)):
        if piece == "{scratch}":
            word += '"$scratch"'
        elif re.fullmatch(r"\$\{\w+\}", piece):
            word += f'"{piece}"'
        else:
            word += shlex.quote(mask(piece.replace(DOLLAR, "$")))
    return word or "''"


_NETWORK_SETTINGS: Final = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_STDERR_SHOWN: Final = 2000


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    AUTH_REQUIRED = 3
    UNREACHABLE = 4
    TOOL_ERROR = 5
    UNPORTABLE_SCHEMA = 6


_MEANINGS: Final[dict[int, str]] = {
    Exit.OK: "success",
    Exit.FAILED: "a dead server or the wrong era",
    Exit.AUTH_REQUIRED: "the server wants a token",
    Exit.UNREACHABLE: "the server cannot be reached",
    Exit.TOOL_ERROR: "a tool error, a protocol error, or no such tool",
    Exit.UNPORTABLE_SCHEMA: "a schema that some clients refuse",
}


@dataclass(frozen=True)
class InspectorOutput:
    exit: int
    result: Mapping[str, Any] | None
    stderr: str
    """The server's stderr and the Inspector's, which ends with the error or the schema findings."""
    unportable: frozenset[str] = frozenset()
    """The tools whose schemas `--strict` refuses."""

    def describe(self) -> str:
        meaning = _MEANINGS.get(self.exit, "unknown")
        return f"the Inspector exited with {self.exit} ({meaning})\n{self.stderr[-_STDERR_SHOWN:]}".rstrip()

    def logged(self) -> list[str]:
        """The server's own log lines for a failed case's report, unless the outcome quotes them."""
        own = log_excerpt(re.sub(r'(?m)^\{"error":.*', "", self.stderr)).splitlines()
        answered = isinstance(self.outcome(), Result)
        return ["logged meanwhile:", *(f"  {line}" for line in own)] if own and answered else []

    def succeeded(self) -> Mapping[str, Any]:
        if self.exit != Exit.OK or self.result is None:
            raise ServerError(self.describe())
        return self.result

    def outcome(self) -> Outcome:
        """A result is trusted only if the exit code agrees: 5 for a tool error, 0 for a success."""
        expected = Exit.TOOL_ERROR if self.result and self.result.get("isError") else Exit.OK
        if self.result is not None and self.exit == expected:
            return Result(self.result)
        return NoAnswer(self.describe())


@dataclass(frozen=True)
class Inspector:
    """Each call is a new process of the published CLI."""

    target: Mapping[str, Any]
    """A server at a URL. For a command it is empty, and `on` fills it in."""
    era: Era
    home: Path
    """An empty folder that stands in for the user's own settings and tokens."""
    timeout: float
    server: Server | None = None
    scratch: Path | None = None
    relay: Relay | None = None
    commands: list[str] = field(default_factory=list)
    """The calls so far, as lines for a shell."""

    @property
    def folder(self) -> Path:
        return installed_inspector()[0]

    def on(self, server: Server, backends: Backends, relay: Relay | None) -> "Inspector":
        """The Inspector for one check. It starts a stdio server itself, unless one runs behind the relay."""
        if server.url:
            return replace(self, scratch=backends.scratch, commands=[])
        if relay:
            pipe = ["-I", "-S", str(self.folder / "relay_pipe.py")]
            target = {"command": sys.executable, "args": pipe, "env": relay.env}
        else:
            target = Launcher(backends.server, backends.scratch).stdio_settings()
        return replace(self, target=target, server=server, scratch=backends.scratch, relay=relay, commands=[])

    @contextmanager
    def showing_commands(self, *, seeded: bool = False, faked: bool = False) -> Iterator[None]:
        """Adds the commands to paste to a failure."""
        try:
            yield
        except LockstepError as error:
            error.args = (f"{error}{self.how_to_repeat(seeded=seeded, faked=faked)}",)
            raise

    def how_to_repeat(self, *, seeded: bool = False, faked: bool = False) -> str:
        if not self.commands:
            return ""
        lines = ["To repeat it, outside the sandbox:" if self.server else "To repeat it:"]
        if any('"$scratch"' in command for command in self.commands):
            note = "  # Put the case's files there." if seeded else ""
            lines.append(f"scratch=$(mktemp -d){note}")
        if faked:
            lines.append("# In the gate the upstream was a fake. Here the server calls the real one.")
        if self.relay and len(self.commands) > 1:
            lines.append("# In the gate these calls shared one server. Here each starts its own.")
        return "\n" + "\n  ".join([*lines, *self.commands])

    def handshake(self) -> InspectorOutput:
        return self.call("initialize")

    def list_tools(self) -> InspectorOutput:
        """List every page of tools, under the Inspector's own portability checks."""
        return self.call("tools/list", "--strict")

    def send(self, request: StepRequest) -> InspectorOutput:
        if request.step.kind == "tool":
            options = [f"--tool-name={request.target}", f"--tool-args-json={json.dumps(request.arguments)}"]
        elif request.step.kind == "prompt":
            pairs = (
                f"--prompt-args={name}={value if isinstance(value, str) else json.dumps(value)}"
                for name, value in request.arguments.items()
            )
            options = [f"--prompt-name={request.target}", *pairs]
        else:
            options = [f"--uri={request.target}"]
        return self.call(request.method, *options)

    def call(self, method: str, *options: str) -> InspectorOutput:
        words = [f"--protocol-era={self.era}", "--stored-auth-only", f"--method={method}", *options]
        self.commands.append(shell_line(self.folder, [*self._address(), *words], self.server, self.scratch))
        # In a file, since anyone on the machine can read a token or a secret on a command line.
        settings = self.home / "target.json"
        settings.touch(mode=0o600)
        settings.write_text(json.dumps({"mcpServers": {"target": self.target}}), encoding="utf-8")
        try:
            connecting = f"--connect-timeout={max(1, round(self.timeout * 1000))}"
            return self._run(f"--config={settings}", "--server=target", connecting, "--format=json", *words)
        finally:
            settings.unlink()

    def _address(self) -> list[str]:
        """The options that name a server at a URL, without its credentials."""
        if "url" not in self.target:
            return []
        headers = (
            f"--header={name}: {'***' if names_a_secret(name) else value}"
            for name, value in self.target["headers"].items()
        )
        return [f"--transport={self.target['type']}", f"--server-url={self.target['url']}", *headers]

    def _run(self, *words: str) -> InspectorOutput:
        limit = 2 * self.timeout + 5  # To connect, to answer, and for the Inspector itself to start.
        code, stdout, log = run_cli(self.folder, words, self.home, self.environment(), limit)
        log = (self.relay.take_log() if self.relay else "") + log
        # The Inspector's notice about the in-memory secret store would crowd out the server's lines.
        stderr = "".join(
            line for line in mask(log).splitlines(True) if not line.startswith("[mcp-inspector]")
        )
        if code is None:
            raise ServerError(
                f"the Inspector got no answer within {limit:g} s\n{stderr[-_STDERR_SHOWN:]}".rstrip()
            )
        return _output(code, stdout, stderr)

    def environment(self) -> dict[str, str]:
        path = {"PATH": installed_inspector()[1]}
        return compile_cache() | inspector_environment(self.home, self.target.get("url")) | path


def inspector_environment(home: Path, url: str | None) -> dict[str, str]:
    """The Inspector's variables, in which `home` stands in for the user's own settings and tokens."""
    passed = ["NODE_COMPILE_CACHE"]
    passed += [*_NETWORK_SETTINGS, *map(str.lower, _NETWORK_SETTINGS)] if url else []
    env = {name: os.environ[name] for name in passed if name in os.environ}
    if url and url.startswith("https:"):
        write_atomically(home / "authorities.pem", private_authorities(url))
        env["NODE_EXTRA_CA_CERTS"] = str(home / "authorities.pem")
    return env | {
        "MCP_STORAGE_DIR": str(home),
        "MCP_INSPECTOR_OAUTH_STATE_PATH": str(home / "oauth.json"),
        "MCP_CLIENT_CONFIG_PATH": str(home / "client.json"),
        "MCP_INSPECTOR_SECRET_STORE": "memory",  # The default is the user's keyring.
    }


def _output(code: int, stdout: bytes, stderr: str) -> InspectorOutput:
    try:
        printed = json.loads(stdout)
        result = dict(printed["result"])
    except (ValueError, KeyError, TypeError):
        return InspectorOutput(code, None, stderr)
    unportable = frozenset(
        tool["toolName"]
        for tool in printed.get("schemaFindings", ())
        if any(finding["severity"] == "error" for finding in tool["findings"])
    )
    return InspectorOutput(code, result, stderr, unportable)


_START_SECONDS: Final = 60
_ON_LOOPBACK: Final = {
    "HOST": "127.0.0.1",
    "CLIENT_PORT": "{port}",
    "MCP_SANDBOX_PORT": "0",
    "MCP_APP_ORIGIN_PORT": "0",
    "MCP_AUTO_OPEN_ENABLED": "false",
}


def open_page(config: Config, name: str | None, era: Era | None, transport: str | None) -> NoReturn:
    """Serve the Inspector's page until the user interrupts it. What is not given is the first of its kind."""
    register_config(config)
    server = config.servers[name or next(iter(config.servers))]
    era = era or requested_era() or (server.eras or ERAS)[0]
    transport = transport or server.transports[0]
    if era not in (server.eras or ERAS) or transport not in server.transports:
        raise InputError(f"{config.file} does not declare {server.name} for the {era} era on {transport}")
    interrupt_on_termination()
    server = replace(server, sandbox=None)  # The user makes these calls, and means them.
    (folder, path), server = installed_inspector(), prepared(server, config)
    with temporary_folder() as home, scratch_folder() as scratch, ExitStack() as stack:
        target = {**_target(server, transport, config, scratch, stack), "protocolEra": era}
        (home / "servers.json").write_text(json.dumps({"mcpServers": {server.name: target}}), "utf-8")
        command = ("node", str(published_bin(folder)), "--web", "--config", "{scratch}/servers.json")
        env = {**inspector_environment(home, target.get("url")), "PATH": path}
        inspector = Server(
            "Inspector", cwd=folder, env=env, http=Http(command, _ON_LOOPBACK, "/"), sandbox=None
        )
        page = stack.enter_context(launch(inspector, home, timeout=_START_SECONDS))
        state = "It has its own state" if server.url else f"Its state is in {scratch}"
        print(printable(f"{server.name}, in the {era} era, on {transport}. {state}"))
        print(f"The Inspector is at {page.url}\nCtrl-C ends it.", flush=True)
        if sys.stdout.isatty():
            webbrowser.open(page.url)
        assert page.process
        while not page.process.wait(1):
            pass
        raise ServerError(mask(f"the Inspector {page.process.ending()}{stderr_tail(page.process.log())}"))


def _target(
    server: Server, transport: str, config: Config, scratch: Path, stack: ExitStack
) -> dict[str, Any]:
    """The server as the Inspector's settings name it. One on HTTP is started here."""
    if not server.url:
        freshen(server, scratch, {}, config.timeout)
    if transport == "stdio":
        return Launcher(stack.enter_context(with_fakes(server, http=False)).server, scratch).stdio_settings()
    endpoint = stack.enter_context(serving(server, config, scratch)).endpoint
    kind = "sse" if server.sse else "streamable-http"
    return {"type": kind, "url": endpoint.url, "headers": dict(endpoint.headers)}
