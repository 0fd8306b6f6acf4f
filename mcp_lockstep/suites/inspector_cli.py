"""Calling the pinned Inspector CLI unattended, on a command or a URL, and telling its exits apart."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, Result
from mcp_lockstep.cases.playback import StepRequest
from mcp_lockstep.config.servers import Server, expand
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import log_excerpt
from mcp_lockstep.files import write_atomically
from mcp_lockstep.launch.process import inherited
from mcp_lockstep.launch.sandbox.downloads import download
from mcp_lockstep.launch.sandbox.policy import launcher
from mcp_lockstep.launch.state import environment, freshen
from mcp_lockstep.launch.trust import private_authorities
from mcp_lockstep.secrets import mask
from mcp_lockstep.suites.inspector_process import InspectorProcess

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
    Exit.FAILED: "a dead server, the wrong era or a protocol error",
    Exit.AUTH_REQUIRED: "the server wants a token",
    Exit.UNREACHABLE: "the server cannot be reached",
    Exit.TOOL_ERROR: "a tool error, or no such tool",
    Exit.UNPORTABLE_SCHEMA: "a schema that some clients refuse",
}


@dataclass(frozen=True)
class InspectorOutput:
    exit: int
    result: Mapping[str, Any] | None
    stderr: str
    """The server's and the Inspector's, which ends with the error or the schema findings."""

    def describe(self) -> str:
        meaning = _MEANINGS.get(self.exit, "unknown")
        return f"the Inspector exited with {self.exit} ({meaning})\n{self.stderr[-_STDERR_SHOWN:]}".rstrip()

    def logged(self) -> list[str]:
        """For the report of a failed case: the server's own lines, unless the outcome quotes them."""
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


def stdio_target(server: Server, scratch: Path) -> dict[str, Any]:
    command = [expand(word, {"scratch": str(scratch)}) for word in server.command]
    env = environment(server, scratch)
    if sandbox := launcher(server, str(scratch)):
        env |= download(command, server.cwd, inherited() | env)[0]
    program, *arguments = (*sandbox, *command)
    return {"command": program, "args": arguments, "cwd": str(server.cwd), "env": env}


@dataclass(frozen=True)
class Inspector:
    """Each call makes a new connection. On stdio they share a server process until `freshen` ends it."""

    target: Mapping[str, Any]
    era: Era
    process: InspectorProcess
    timeout: float

    def freshen(self, server: Server, scratch: Path, files: Mapping[str, Any]) -> None:
        if server.restart or self.process.serving != (server.name, self.era):
            self.process.end_server()
        self.process.serving = (server.name, self.era)
        freshen(server, scratch, files, self.timeout)

    def handshake(self) -> InspectorOutput:
        return self.call("initialize")

    def list_tools(self) -> InspectorOutput:
        """Every page, under the Inspector's own portability checks."""
        return self.call("tools/list", "--strict")

    def send(self, request: StepRequest) -> InspectorOutput:
        if request.step.kind == "tool":
            options = [f"--tool-name={request.target}", f"--tool-args-json={json.dumps(request.arguments)}"]
        elif request.step.kind == "prompt":
            # The CLI reads each value as JSON if it can, which would turn the text 1.0 into 1.
            pairs = (f"--prompt-args={name}={json.dumps(value)}" for name, value in request.arguments.items())
            options = [f"--prompt-name={request.target}", *pairs]
        else:
            options = [f"--uri={request.target}"]
        return self.call(request.method, *options)

    def call(self, method: str, *options: str) -> InspectorOutput:
        # In a file, since anyone on the machine can read a token or a secret on a command line.
        settings = self.process.home / "target.json"
        settings.touch(mode=0o600)
        settings.write_text(json.dumps({"mcpServers": {"target": self.target}}), encoding="utf-8")
        try:
            return self._run(
                f"--config={settings}",
                "--server=target",
                f"--protocol-era={self.era}",
                f"--connect-timeout={max(1, round(self.timeout * 1000))}",
                "--stored-auth-only",
                "--format=json",
                f"--method={method}",
                *options,
            )
        finally:
            settings.unlink()

    def _run(self, *words: str) -> InspectorOutput:
        limit = 2 * self.timeout + 5  # To connect, to answer, and for the Inspector itself to start.
        code, stdout, log = self.process.call(words, self.environment(), limit)
        # The Inspector's notice about the in-memory secret store would crowd out the server's lines.
        stderr = "".join(
            line for line in mask(log).splitlines(True) if not line.startswith("[mcp-inspector]")
        )
        if code is None:
            raise ServerError(
                f"the Inspector got no answer within {limit:g} s\n{stderr[-_STDERR_SHOWN:]}".rstrip()
            )
        return InspectorOutput(code, _result(stdout), stderr)

    def environment(self) -> dict[str, str]:
        return inspector_environment(self.process.home, self.target.get("url"))


def inspector_environment(home: Path, url: str | None) -> dict[str, str]:
    """`home` stands in for the user's own settings and tokens."""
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


def _result(stdout: bytes) -> Mapping[str, Any] | None:
    try:
        return dict(json.loads(stdout)["result"])
    except (ValueError, KeyError, TypeError):
        return None
