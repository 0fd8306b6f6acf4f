"""The `${NAME}`s of lockstep.yml on GitHub Actions: which ones a job gets, and why one has no value."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Final

from mcp_lockstep.config import Config
from mcp_lockstep.config.model import Smoke
from mcp_lockstep.config.servers import Server
from mcp_lockstep.errors import InputError

_ALWAYS_SET: Final = ("HOME", "PATH", "USER")
SLOTS: Final = 20
"""How many values .github/workflows/ci.yml can hand to a job."""


def variables_for_ci(config: Config, session: str = "") -> tuple[str, ...]:
    """The variables that a session needs. A deployment's token and a model's key go to no other session."""
    servers = {name: _without_real_keys(server) for name, server in config.servers.items()}
    names = re.findall(r"\$\{(\w+)\}", repr(replace(config, servers=servers, smoke=Smoke(), agent=None)))
    if session == "smoke":
        names += re.findall(r"\$\{(\w+)\}", repr(config.smoke))
    if session == "agent" and config.agent:
        names += re.findall(r"\$\{(\w+)\}", repr(config.agent))
        names += [config.agent.api_key_env or "OPENAI_API_KEY", "MCP_LOCKSTEP_MODEL_KEY"]
    return tuple(name for name in dict.fromkeys(names) if name not in _ALWAYS_SET)


def _without_real_keys(server: Server) -> Server:
    """The server without the settings that `upstream.env` replaces in every run but `call` and `record`."""
    faked = server.upstream.env if server.upstream else {}
    return replace(server, env={name: value for name, value in server.env.items() if name not in faked})


def secret_name(variable: str) -> str:
    """GitHub keeps the names that start with GITHUB_ to itself."""
    return f"MCP_{variable}" if variable.upper().startswith("GITHUB_") else variable


def job_variables(config: Config, session: str) -> dict[str, str]:
    """The fields by which a job of the matrix names its variables, and their secrets as a JSON list."""
    names = variables_for_ci(config, session)
    if len(names) > SLOTS:
        raise InputError(
            f"{config.file} gives {session} {len(names)} variables, and CI passes on at most {SLOTS}. "
            "Write the values that are no secret into that file"
        )
    return {"variables": " ".join(names), "secrets": json.dumps([*map(secret_name, names)])} if names else {}


def missing_secrets_hint(config: Config) -> str:
    """On GitHub Actions, why a variable that lockstep.yml names has no value."""
    unset = sorted(name for name in variables_for_ci(config) if not os.environ.get(name))
    if not unset or not os.environ.get("GITHUB_ACTOR"):
        return ""
    lacking = f"{', '.join(unset)} {'has' if len(unset) == 1 else 'have'} no value in this run."
    if os.environ["GITHUB_ACTOR"] == "dependabot[bot]":
        return (
            f"{lacking} Dependabot's runs get only Dependabot's own secrets: "
            "add yours under Settings, Secrets and variables, Dependabot."
        )
    if _is_from_fork():
        return (
            f"{lacking} A pull request from a fork gets no secrets: "
            "once a maintainer has read it, they can push it to a branch of this repository."
        )
    again = "" if (config.root / "mcp_lockstep").is_dir() else " Then run `mcp-lockstep init` again."
    names = ", ".join(map(secret_name, unset))
    return f"{lacking} Add {names} under Settings, Secrets and variables, Actions.{again}"


def _is_from_fork() -> bool:
    try:
        request = json.loads(Path(os.environ["GITHUB_EVENT_PATH"]).read_bytes())["pull_request"]
        # A fork that was deleted is null.
        return bool((request["head"]["repo"] or {}).get("full_name") != request["base"]["repo"]["full_name"])
    except (KeyError, OSError, ValueError):
        return False
