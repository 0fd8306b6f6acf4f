"""The wire checks over HTTP. One process serves them all, in both eras, unless a probe ends it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

from mcp_lockstep.checks import capabilities, requests
from mcp_lockstep.checks.http import exposure, headers, heavy, sessions
from mcp_lockstep.checks.http import requests as http_requests
from mcp_lockstep.checks.plan import Visit
from mcp_lockstep.checks.wire import Probing
from mcp_lockstep.config import Config
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import wire as rules
from mcp_lockstep.servers import Server
from mcp_lockstep.wire.http.serving import hosting
from mcp_lockstep.wire.process import Process

_FIRST: Final = (*capabilities.PROBES, *requests.PROBES, *sessions.PROBES)
_SECOND: Final = (capabilities.stable_lists, *headers.PROBES, *http_requests.PROBES, *exposure.PROBES)


def check_http(server: Server, required: Sequence[Era], config: Config, *, heavy_probes: bool) -> Visit:
    """`heavy_probes` is needed only for a server at a URL, which others may be using."""
    spared = bool(server.url) and not heavy_probes
    with hosting(server, config) as host:
        second = _SECOND if spared else (*_SECOND, *heavy.PROBES)
        visit = Probing(server, config, _FIRST, second, host.attach).run(required)
        ending = _sigterm(host.process, min(config.limits.shutdown_seconds, config.timeout))
    for era in visit.survey.snapshots:
        visit.findings.extend(replace(each, server=server.name, era=era, transport="http") for each in ending)
    if spared:
        visit.notes.append(
            f"{server.name}: oversized bodies, disconnects and load were left out, since the gate did not "
            "start this server; --heavy adds them."
        )
    return visit


def _sigterm(process: Process | None, seconds: float) -> list[Finding]:
    if process is None or process.exit_code is not None:
        return []
    process.terminate()
    message = f"still running {seconds:g} s after SIGTERM"
    return [] if process.wait(seconds) else [rules.IGNORES_SIGTERM.finding(message)]
