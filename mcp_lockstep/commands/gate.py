"""The commands that CI runs: `gate` in an adopted repo, and `matrix` in a generated one."""

import argparse
from pathlib import Path

from mcp_lockstep.commands import add_format_option
from mcp_lockstep.commands.options import add_sandbox_options, typed
from mcp_lockstep.config import nearest_config
from mcp_lockstep.driver.selection import ServerOptions
from mcp_lockstep.errors import InputError
from mcp_lockstep.gate.adopted import GateOptions, cells_matrix, run_adopted
from mcp_lockstep.gate.plan import sessions_matrix
from mcp_lockstep.reports import emit


def configure_gate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--matrix", action="store_true", help="run every version in lockstep.yml, as CI does")
    parser.add_argument("--cell", action="append", default=[], metavar="NAME", help="run only this cell")
    parser.add_argument("--list", action="store_true", help="print the cells as a matrix for GitHub Actions")
    parser.add_argument(
        "--generate",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="make generated calls, as `check --generate` does",
    )
    add_sandbox_options(parser)
    add_format_option(parser)


def run_gate(args: argparse.Namespace) -> int:
    if args.command:
        raise InputError(
            "gate runs the servers of lockstep.yml; write that with `mcp-lockstep init -- COMMAND`"
        )
    config, options = nearest_config(Path.cwd()), typed(GateOptions, args)
    if args.list:
        print(cells_matrix(config, options))
        return 0
    return emit(run_adopted(config, options, typed(ServerOptions, args)), args.format, args.junit)


def configure_matrix(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--tag", action="append", help="pr (the default), release, weekly or deployed; repeatable"
    )


def run_matrix(args: argparse.Namespace) -> int:
    print(sessions_matrix(nearest_config(Path.cwd()), args.tag or ["pr"]))
    return 0
