"""`mcp-lockstep matrix`: Nox's own session list, as a GitHub Actions matrix."""

import argparse
from pathlib import Path

from mcp_lockstep.config import nearest_config
from mcp_lockstep.gate.plan import sessions_matrix


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tag", action="append", help="pr (the default), release, weekly or deployed; repeatable"
    )


def run(args: argparse.Namespace) -> int:
    print(sessions_matrix(nearest_config(Path.cwd()), args.tag or ["pr"]))
    return 0
