"""`mcp-lockstep record`: stand in for a server, and write the calls that a host makes as a case."""

import argparse
import os
import signal
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from mcp_lockstep.commands.options import add_server_options, select_servers
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.fakes import with_fakes
from mcp_lockstep.record.scratch import add_scratch_option, scratch_for
from mcp_lockstep.record.tap import RecordingJob, Tap, log_line


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="FILE",
        help="the case file to write; if a.yml exists, a-2.yml is written, and so on",
    )
    parser.add_argument("--name", help="the case's name (default: the tools that it calls)")
    add_scratch_option(parser)
    add_server_options(parser)
    parser.set_defaults(no_sandbox=True)  # The user makes these calls, and means them.


def run(args: argparse.Namespace) -> int:
    if args.out.suffix.lower() not in (".yml", ".yaml"):
        raise InputError(f"--out {args.out}: must name a file that ends in .yml or .yaml")
    selection = select_servers(args)
    if not selection.servers:
        raise InputError(f"{selection.config.file} has no server; end with `-- COMMAND...`, or give --url")
    config = selection.config
    [server] = replace(selection, servers=selection.servers[:1]).installed().servers
    if "record" in server.command and any(word.endswith(str(args.out)) for word in server.command):
        raise InputError(f"{server.name} is this very recorder; end with `-- COMMAND...` of the real server")
    if selection.servers[1:]:
        log_line(f"serves {server.name}, the first server of {config.file}; --server picks another")
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_for(server, args.scratch, config.timeout))
        tap = Tap(RecordingJob(args.out.expanduser().absolute(), server, scratch, args.name, args.era))
        stack.callback(tap.close)
        if selection.transports(server)[0] == "stdio":
            from mcp_lockstep.record.stdio_proxy import relay_stdio

            code = relay_stdio(stack.enter_context(with_fakes(server, http=False)).server, scratch.path, tap)
        else:
            from mcp_lockstep.driver.serving import serving
            from mcp_lockstep.record.http_proxy import relay_http

            endpoint = stack.enter_context(serving(server, config, scratch.path)).endpoint
            code = relay_http(endpoint, config.timeout, tap)
    if code < 0:  # The host is to see the signal that ended the server.
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code
