"""The wire checks over HTTP. One process serves them all, in both eras, unless a probe ends it."""

from collections.abc import Sequence
from dataclasses import replace

from mcp_lockstep.checks.plan import ServerReport
from mcp_lockstep.checks.wire.http.http_probing import HttpProbeContext
from mcp_lockstep.checks.wire.probing import Turn
from mcp_lockstep.checks.wire.stages import ProbeRunner, probes_for
from mcp_lockstep.checks.wire.stdio_process import IGNORES_SIGTERM
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver.late_lists import ShouldWaitForLists
from mcp_lockstep.driver.serving import shared_server
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.process import Process


def check_http(
    server: Server, required: Sequence[Era], config: Config, doubt: ShouldWaitForLists, *, heavy_probes: bool
) -> ServerReport:
    """`heavy_probes` matters only for a server at a URL, which others may be using."""
    skip_heavy = bool(server.url) and not heavy_probes
    with shared_server(server, config) as host:
        probes = [probe for probe in probes_for("http") if not (skip_heavy and probe.turn == Turn.HEAVY)]
        report = ProbeRunner(server, config, probes, host.attach, HttpProbeContext).run(required, doubt)
        ending = _sigterm(host.process, min(config.limits.shutdown_seconds, config.timeout))
    for era in report.survey.snapshots:
        report.findings.extend(
            replace(finding, server=server.name, era=era, transport="http") for finding in ending
        )
    if skip_heavy:
        report.notes.append(
            f"{server.name}: oversized bodies, disconnects and load were left out, since the gate did not "
            "start this server; --heavy adds them."
        )
    return replace(report, survey=report.survey.about(server))


def _sigterm(process: Process | None, seconds: float) -> list[Finding]:
    if process is None or process.exit_code is not None:
        return []
    process.terminate()
    message = f"still running {seconds:g} s after SIGTERM"
    return [] if process.wait(seconds) else [IGNORES_SIGTERM.finding(message)]
