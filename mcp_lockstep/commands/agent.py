"""`mcp-lockstep agent`: have a model run the scenarios."""

import argparse
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from mcp_lockstep import secrets
from mcp_lockstep.agent.evaluation import MODEL_UNAVAILABLE, Evaluation
from mcp_lockstep.agent.host import EndpointError, Model, is_openai, open_endpoint
from mcp_lockstep.agent.scenario import load_scenarios
from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, select_servers
from mcp_lockstep.config import Agent, Config
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.errors import InputError
from mcp_lockstep.reports import emit
from mcp_lockstep.reports.policy import check_policy
from mcp_lockstep.reports.wording import one_line
from mcp_lockstep.toolchain.installs import state_folder

_MODEL_TIMEOUT: Final = 120
# A workflow cannot choose a secret by a setting, so CI passes the key under this fixed name.
_FALLBACK_KEY_VARIABLE: Final = "MCP_LOCKSTEP_MODEL_KEY"


def configure(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "model and scenarios", "The defaults are under `agent` in lockstep.yml."
    )
    group.add_argument("--scenarios", type=Path, metavar="PATH", help="a scenario file, or a folder of them")
    group.add_argument(
        "--base-url", metavar="URL", help="an OpenAI-compatible endpoint, usually ending in /v1"
    )
    group.add_argument("--model", metavar="NAME", help="the model's name there")
    group.add_argument(
        "--api-key-env",
        metavar="NAME",
        help="the variable that holds the key, if one is needed (default: OPENAI_API_KEY for OpenAI's "
        f"endpoint, and {_FALLBACK_KEY_VARIABLE} for any other)",
    )
    group.add_argument(
        "--reasoning-effort", metavar="LEVEL", help="sent with each request, such as none or low"
    )
    group.add_argument(
        "--runs",
        type=_positive_number(int, 1000),
        metavar="N",
        help="play each scenario this often (default: 1)",
    )
    group.add_argument(
        "--threshold",
        type=_positive_number(float, 1),
        metavar="SHARE",
        help="the share of a scenario's runs that must pass (default: 1)",
    )
    parser.add_argument(
        "--model-timeout",
        type=_positive_number(float, 86_400),
        default=_MODEL_TIMEOUT,
        metavar="SECONDS",
        help=f"how long to wait for each of the model's answers (default: {_MODEL_TIMEOUT})",
    )
    parser.add_argument(
        "--transcripts",
        type=Path,
        metavar="DIR",
        help="save them here (default: .lockstep/reports/transcripts)",
    )
    add_format_option(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    selection = select_servers(args)
    config = selection.config
    settings = _settings(args, config)
    check_policy(config)
    declared = (config.servers, config.identities) if selection.from_config else ()
    scenarios = load_scenarios(config.root / settings.scenarios, *declared)
    with (
        _key_withheld(settings.api_key_env, selection) as named_key,
        _key_withheld(_FALLBACK_KEY_VARIABLE, selection) as fallback_key,
    ):
        key = named_key or fallback_key
        model = Model(
            settings.base_url,
            settings.model,
            key,
            settings.api_key_env,
            args.model_timeout,
            settings.reasoning_effort,
        )
        with open_endpoint(model) as complete:
            surveys = selection.surveys()
            folder = args.transcripts or state_folder(config.root) / "reports" / "transcripts"
            evaluation = Evaluation(
                config=config,
                scenarios=scenarios,
                model=model,
                complete=complete,
                runs=int(settings.runs),
                threshold=settings.threshold,
                transcripts=folder,
                progress=_progress,
                transport=selection.transport,
            )
            report = evaluation.report(surveys)
    code = emit(report, args.format, args.junit)
    return EndpointError.exit_code if any(f.rule == MODEL_UNAVAILABLE.id for f in report.findings) else code


def _settings(args: argparse.Namespace, config: Config) -> Agent:
    flags = {field.name: value for field in fields(Agent) if (value := getattr(args, field.name))}
    if args.scenarios:
        flags["scenarios"] = str(args.scenarios.absolute())
    merged = {**(asdict(config.agent) if config.agent else {}), **flags}
    if missing := [f"--{key.replace('_', '-')}" for key in ("base_url", "model") if key not in merged]:
        raise InputError(
            f"no model is configured, so no scenario was played; give {' and '.join(missing)}, or set "
            f"`agent: {{base_url: URL, model: NAME}}` in {config.file}"
        )
    settings = Agent(**merged)
    try:
        url = urlsplit(settings.base_url)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        valid = False
    if not (valid and settings.base_url.isprintable()):
        raise InputError(f"the model's base URL must be like http://HOST:PORT/v1, not {settings.base_url!r}")
    # The key that lockstep.yml names is for the endpoint that it names.
    is_declared = config.agent and config.agent.base_url.split("/")[:3] == settings.base_url.split("/")[:3]
    if args.api_key_env or (is_declared and settings.api_key_env):
        return settings
    return replace(
        settings, api_key_env="OPENAI_API_KEY" if is_openai(settings.base_url) else _FALLBACK_KEY_VARIABLE
    )


@contextmanager
def _key_withheld(variable: str, selection: Selection) -> Iterator[str]:
    """Takes the key out of the environment, which a reset command and an install would inherit."""
    key = os.environ.get(variable, "").strip()
    secrets.register(variable, key)
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds a character that no key has; copy the key again")
    for server in selection.servers:
        if key and f"${{{variable}}}" in repr(server):
            raise InputError(
                f"{server.name} would be given {variable}, the model's key; put that key in another "
                "variable, and name it with --api-key-env or `agent.api_key_env`"
            )
    withheld = {variable: os.environ.pop(variable)} if key else {}
    try:
        yield key
    finally:
        os.environ.update(withheld)


def _progress(line: str) -> None:
    print(one_line(secrets.mask(line)), file=sys.stderr, flush=True)


def _positive_number(kind: type[float], most: int) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            number = kind(text)
        except ValueError:
            number = math.nan
        if not 0 < number <= most:
            raise argparse.ArgumentTypeError(
                f"must be a {'whole ' * (kind is int)}number above 0, up to {most}"
            )
        return number

    return parse
