"""`mcp-lockstep agent`: have a model run the scenarios."""

import argparse
import math
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Final

from mcp_lockstep.agent.evaluation import FALLBACK_KEY_VARIABLE, MODEL_UNAVAILABLE, evaluate
from mcp_lockstep.agent.host import EndpointError
from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_server_options, select_servers
from mcp_lockstep.config import Agent
from mcp_lockstep.reports import emit

_MODEL_TIMEOUT: Final = 120


def configure_agent(parser: argparse.ArgumentParser) -> None:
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
        f"endpoint, and {FALLBACK_KEY_VARIABLE} for any other)",
    )
    group.add_argument(
        "--reasoning-effort", metavar="LEVEL", help="sent with each request, such as none or low"
    )
    group.add_argument(
        "--runs",
        type=_positive_number(int, 1000),
        metavar="N",
        help="run each scenario this often (default: 1)",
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


def run_agent(args: argparse.Namespace) -> int:
    flags = {field.name: value for field in fields(Agent) if (value := getattr(args, field.name))}
    if args.scenarios:
        flags["scenarios"] = str(args.scenarios.absolute())
    report = evaluate(select_servers(args), flags, args.model_timeout, args.transcripts)
    code = emit(report, args.format, args.junit)
    return EndpointError.exit_code if any(f.rule == MODEL_UNAVAILABLE.id for f in report.findings) else code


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
