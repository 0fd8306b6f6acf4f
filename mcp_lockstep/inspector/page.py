"""`bash test.sh inspect`: the pinned Inspector's page, on loopback, set to one server and a scratch state."""

import json
import sys
import webbrowser
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any, Final, NoReturn

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.driver.serving import serving
from mcp_lockstep.eras import ERAS, Era, requested_era
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.inspector.cli import inspector_environment, published_bin
from mcp_lockstep.launch.cleanup import interrupt_on_termination, scratch_folder, temporary_folder
from mcp_lockstep.launch.fakes import with_fakes
from mcp_lockstep.launch.launcher import Launcher
from mcp_lockstep.launch.listener import launch
from mcp_lockstep.launch.state import freshen
from mcp_lockstep.reports.sanitizing import printable
from mcp_lockstep.secrets import mask, register_config
from mcp_lockstep.toolchain.installs import installed_inspector, prepared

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
