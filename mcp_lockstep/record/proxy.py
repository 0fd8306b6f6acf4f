"""Standing in for a server on either transport, while the calls of a host become a case."""

import os
import pickle
import signal
from contextlib import ExitStack
from pathlib import Path

from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError
from mcp_lockstep.launch.fakes import Fakes, with_fakes
from mcp_lockstep.record.scratch import scratch_for
from mcp_lockstep.record.tap import RecordingJob, Tap, log_line
from mcp_lockstep.record.upstream import recorded_exchanges, refusal_notes


def record_host(
    selection: Selection, server: Server, out: Path, name: str | None, folder: Path | None, era: Era | None
) -> int:
    """Relay until the host or the server leaves, and end as the server did. `folder` is its {scratch}."""
    config = selection.config
    if "record" in server.command and any(word.endswith(str(out)) for word in server.command):
        raise InputError(f"{server.name} is this very recorder; end with `-- COMMAND...` of the real server")
    if selection.servers[1:]:
        log_line(f"serves {server.name}, the first server of {config.file}; --server picks another")
    with ExitStack() as stack:
        scratch = stack.enter_context(scratch_for(server, folder, config.timeout))
        tap = Tap(RecordingJob(out.expanduser().absolute(), server, scratch, name, era))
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
