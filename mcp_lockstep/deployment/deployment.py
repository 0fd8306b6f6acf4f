"""The deployed server that `smoke` is pointed at, and the Inspector that reaches it."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Final

from mcp_lockstep.checks.contract.base_commit import NoBase
from mcp_lockstep.config import FILE_NAME, Config, load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.eras import ERAS, Era, selected_eras
from mcp_lockstep.errors import InputError
from mcp_lockstep.inspector.cli import INSPECTOR_FOLDER, Inspector, InspectorOutput
from mcp_lockstep.launch.cleanup import scratch_folder, temporary_folder
from mcp_lockstep.launch.endpoint import Endpoint, endpoint_of
from mcp_lockstep.release.changes import release_at
from mcp_lockstep.secrets.judge import names_a_secret
from mcp_lockstep.toolchain.installs import node_path

URL_VARIABLE: Final = "MCP_SMOKE_URL"


@dataclass(frozen=True)
class Deployment:
    server: Server
    """The server of lockstep.yml that is deployed there. It decides which eras, tools and cases apply."""
    endpoint: Endpoint
    eras: tuple[Era, ...]
    without_token: Endpoint | None
    """Set by `auth: true`: the deployment must refuse a call made through this."""


def deployment_of(config: Config) -> Deployment:
    smoke = config.smoke
    # CI hands over a variable that was never set as an empty one.
    url = os.environ.get(URL_VARIABLE, "").strip() or smoke.url
    if not url:
        raise InputError(
            f"no deployment to check: set {URL_VARIABLE}=https://example.com/mcp (on GitHub, as a variable "
            f"of the repository), or `smoke: {{url: ...}}` in {config.file}"
        )
    variables = re.findall(r"\$\{(\w+)\}", " ".join([url, *smoke.headers.values()]))
    if unset := [name for name in variables if not os.environ.get(name, "").strip()]:
        raise InputError(f"{config.file}: `smoke` needs {unset[0]}, which is not set in the environment")
    endpoint = endpoint_of(Server("smoke", url=url, headers=smoke.headers, ca_file=smoke.ca_file))
    tokens = _token_headers(endpoint, smoke.headers)
    if tokens and not (endpoint.url.startswith("https:") or endpoint.loopback):
        raise InputError(f"{endpoint} would get the header {tokens[0]} unencrypted; use https")
    if smoke.auth and not tokens:
        raise InputError(
            f"{config.file}: `smoke` has `auth: true` but no token; "
            'add `headers: {Authorization: "Bearer ${MCP_SMOKE_TOKEN}"}`'
        )
    server = _server(config)
    without_token = endpoint.with_headers(dict.fromkeys(tokens)) if smoke.auth else None
    return Deployment(server, endpoint, _eras(server, config), without_token)


@contextmanager
def promised_at(ref: str, config: Config) -> Iterator[Config]:
    """A release's own eras, contracts and cases, with today's way to reach the deployment."""
    try:
        base = release_at(config.root, ref).base
    except NoBase as error:
        raise InputError(f"--base {ref}: {error}") from error
    file = base.former_path(config.root / FILE_NAME)
    if file is None:
        raise InputError(f"{base} has no {FILE_NAME}, so what it promised is not known")
    with temporary_folder(f"lockstep-{base.commit[:8]}-") as tree:
        base.extract_to(tree)
        then = load_config(tree / file.resolve().relative_to(base.repository))
        # The token is today's. If its identity is newer than the release, the one of that time stands in.
        identity = config.smoke.identity if config.smoke.identity in then.identities else then.smoke.identity
        server = config.smoke.server if config.smoke.server in then.servers else then.smoke.server
        smoke = replace(config.smoke, identity=identity if config.smoke.identity else None, server=server)
        yield replace(then, file=config.file, smoke=smoke, waivers=config.waivers, rules=config.rules)


def _server(config: Config) -> Server:
    if config.smoke.server:
        return config.servers[config.smoke.server]
    servers = list(config.servers.values())
    return next((server for server in servers if server.http or server.url), servers[0])


def _eras(server: Server, config: Config) -> tuple[Era, ...]:
    eras = selected_eras(server.eras or ERAS)
    if config.smoke.transport == "http":
        return eras
    if "legacy" not in eras:
        raise InputError(f"{config.file}: `smoke` has `transport: sse`, which only the legacy era has")
    return ("legacy",)


def _token_headers(endpoint: Endpoint, declared: Mapping[str, str]) -> list[str]:
    """The headers that carry the token: Authorization if it is sent, or else every secret one.

    A gateway's key is kept, since a refusal by the gateway would say nothing about the server.
    """
    standard = [name for name in endpoint.headers if name.lower() == "authorization"]
    return standard or [name for name, text in declared.items() if "${" in text or names_a_secret(name)]


@dataclass(frozen=True)
class TimedInspector(Inspector):
    def with_headers_of(self, endpoint: Endpoint) -> "TimedInspector":
        return replace(self, target={**self.target, "headers": dict(endpoint.headers)})

    def call(self, method: str, *options: str) -> InspectorOutput:
        self.commands.clear()  # The calls only read, so a failure needs only the last.
        return super().call(method, *options)

    def take_latency(self) -> float:
        """The seconds from the last call's first request to its end; 0 if it sent none."""
        file = self.home / "latency-ms"
        seconds = float(file.read_text("utf-8")) / 1000 if file.exists() else 0
        file.unlink(missing_ok=True)
        return seconds

    def environment(self) -> dict[str, str]:
        stopwatch = (INSPECTOR_FOLDER / "remote/stopwatch.mjs").as_uri()
        return super().environment() | {"NODE_OPTIONS": f"--import={stopwatch}"}


@contextmanager
def inspecting(endpoint: Endpoint, era: Era, config: Config) -> Iterator[TimedInspector]:
    path = node_path(INSPECTOR_FOLDER, config.node[0])
    target = {"type": config.smoke.transport, "url": endpoint.url, "headers": dict(endpoint.headers)}
    with scratch_folder() as home:
        inspector = TimedInspector(target, era, home, config.timeout, path=path)
        with inspector.showing_commands():
            yield inspector
