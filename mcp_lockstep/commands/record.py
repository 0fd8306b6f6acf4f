"""`mcp-lockstep record`: stand in for a server, and write the calls that a host makes as a case."""

import argparse
import os
import pickle
import signal
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from mcp_lockstep.commands.options import add_recording_options, add_server_options, select_servers
from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.fakes import Fakes, with_fakes
from mcp_lockstep.record.scratch import scratch_for
from mcp_lockstep.record.tap import RecordingJob, Tap, log_line
from mcp_lockstep.record.upstream import for_own_calls, recorded_exchanges, refusal_notes


def configure(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="the case file to write; if a.yml exists, a-2.yml is written, and so on",
    )
    target.add_argument(
        "--again", type=Path, metavar="FILE", help="record this file's cases again, on the real upstream"
    )
    parser.add_argument(
        "--name", help="the case's name (default: the tools that it calls); with --again, only that case"
    )
    add_recording_options(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.out and args.out.suffix.lower() not in (".yml", ".yaml"):
        raise InputError(f"--out {args.out}: must name a file that ends in .yml or .yaml")
    selection = select_servers(args)
    if not selection.servers:
        raise InputError(f"{selection.config.file} has no server; end with `-- COMMAND...`, or give --url")
    config = selection.config
    [server] = replace(selection, servers=selection.servers[:1]).installed().servers
    server = for_own_calls(server, live=args.live or bool(args.again), recorded=True)
    if args.again:
        return _again(args.again, args.name, server, selection)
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

            fakes = stack.enter_context(with_fakes(server, http=False))
            _copy_exchanges(fakes, tap)
            code = relay_stdio(fakes.server, scratch.path, tap)
        else:
            from mcp_lockstep.driver.serving import serving
            from mcp_lockstep.record.http_proxy import relay_http

            served = stack.enter_context(serving(server, config, scratch.path))
            _copy_exchanges(served.fakes, tap)
            code = relay_http(served.endpoint, config.timeout, tap)
    for note in refusal_notes(server):
        log_line(note)
    if code < 0:  # The host is to see the signal that ended the server.
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    return code


def _copy_exchanges(fakes: Fakes, tap: Tap) -> None:
    if fakes.upstream:
        fakes.upstream.hand_over(lambda done: tap.copy("upstream", pickle.dumps(recorded_exchanges(done))))


def _again(path: Path, name: str | None, server: Server, selection: Selection) -> int:
    from mcp_lockstep.driver.caller import calling
    from mcp_lockstep.driver.survey import survey_over
    from mcp_lockstep.record.again import record_again, recorded_cases
    from mcp_lockstep.record.redaction import REAL_DATA
    from mcp_lockstep.reports.answers import print_note

    cases, transport = recorded_cases(path, name, print_note), selection.transports(server)[0]
    survey = survey_over(transport, server, selection.eras(server), selection.config)
    usable = [snapshot for snapshot in survey.snapshots.values() if snapshot.usable]
    for case in cases:
        snapshot = next((own for own in usable if case.scope.covers(server.name, own.era)), None)
        if snapshot is None:
            raise InputError(
                f"{case.file}:{case.line}: {server.name} cannot run it; choose one with --server"
            )
        with calling(server, snapshot.era, snapshot.contract, selection.config, transport) as caller:
            record_again(path, case, caller)
        print_note(f"Recorded {case.name!r} again.")
    print_note(REAL_DATA)
    return 0
