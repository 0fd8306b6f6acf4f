"""Starting a repo's own project on one version of its runtime, without touching the user's environment."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Final

from mcp_lockstep.config.servers import Server
from mcp_lockstep.toolchain.installs import compile_cache, lead_path, python_environment
from mcp_lockstep.toolchain.runtimes import NODE, find
from mcp_lockstep.toolchain.toolbox import BIN

PYTHON_PROGRAM: Final = re.compile(r"(?i)(?:python[\d.]*|py)(?:\.exe)?")
_NODE_PROGRAM: Final = re.compile(r"(?i)node(?:\.exe)?")


def on_version(server: Server, version: str, root: Path) -> Server:
    """The server, set to run on a version of its `runtime`. A Node project keeps its own node_modules."""
    if server.runtime == "python":
        environment = python_environment(root, server.cwd, version)
        folder = environment / BIN
        # With these, `uv run` and `poetry run` use that environment as it is.
        env = dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), str(environment))
        env |= {"UV_NO_SYNC": "1", "UV_PYTHON": version}
    else:
        folder, env = find(NODE, version).parent, compile_cache()

    def by_name(command: tuple[str, ...]) -> tuple[str, ...]:
        """The command with a bare program name, since .venv/bin/python would skip the PATH."""
        name = Path(command[0]).name if command else ""
        if server.runtime == "python" and PYTHON_PROGRAM.fullmatch(name):
            return ("python", *command[1:])
        provided = _NODE_PROGRAM.fullmatch(name) or (server.runtime == "python" and (folder / name).is_file())
        return (name, *command[1:]) if provided else command

    http = server.http and replace(server.http, command=by_name(server.http.command))
    env = {**env, **server.env, "PATH": lead_path(folder)}
    return replace(server, command=by_name(server.command), http=http, env=env)
