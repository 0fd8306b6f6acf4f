"""`mcp-lockstep deployment SESSION`, which the noxfile starts for `conformance`, `proxy` and `smoke`."""

import argparse
from pathlib import Path

from mcp_lockstep.config import nearest_config
from mcp_lockstep.deployment.conformance import conformance
from mcp_lockstep.deployment.proxy import proxy
from mcp_lockstep.deployment.smoke import smoke
from mcp_lockstep.reports import emit_suites
from mcp_lockstep.secrets import register_config


def configure_deployment(parser: argparse.ArgumentParser) -> None:
    sessions = parser.add_subparsers(required=True)
    for suites in (conformance, proxy, smoke):
        session = sessions.add_parser(suites.__name__, description=suites.__doc__)
        session.add_argument("--junit", type=Path, metavar="FILE", help="also write JUnit XML")
        session.set_defaults(suites=suites, base=None)
        if suites is smoke:
            session.add_argument("--base", help="hold it to the contract and cases of this earlier release")


def run_deployment(args: argparse.Namespace) -> int:
    if args.junit:
        args.junit.unlink(missing_ok=True)  # An interrupted run must not leave the previous run's report.
    config = nearest_config(Path.cwd())
    register_config(config)
    return emit_suites(args.suites(config) if args.base is None else smoke(config, args.base), args.junit)
