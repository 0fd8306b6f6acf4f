"""Running the HTTP probes, and what they share. One process serves them all, unless a probe ends it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Final

from mcp_lockstep.checks.plan import ServerReport
from mcp_lockstep.checks.wire.probing import ConnectionLost, ProbeContext, RequestRefused, Turn
from mcp_lockstep.checks.wire.stages import ProbeRunner, probes_for
from mcp_lockstep.checks.wire.stdio_process import IGNORES_SIGTERM
from mcp_lockstep.client.client import encode
from mcp_lockstep.client.http.exchange import Posts, Response, fetch
from mcp_lockstep.client.http.http_client import HttpClient
from mcp_lockstep.client.reply import Reply
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.driver import leaks
from mcp_lockstep.driver.connections import shared_server
from mcp_lockstep.driver.late_lists import ShouldWaitForLists
from mcp_lockstep.driver.survey import unanswered
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.endpoint import Headers
from mcp_lockstep.launch.process import Process
from mcp_lockstep.rules import Rule

# A probe asks for no real work.
_ANSWER_SECONDS: Final = 10
_EXIT_SECONDS: Final = 0.3


@dataclass(frozen=True)
class Attempt:
    what: str
    response: Response


@dataclass(frozen=True)
class HttpProbeContext(ProbeContext):
    client: HttpClient

    def harmless_message(self, params: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """A request that the server is known to serve."""
        return self.client.message(self.harmless, params)

    def post(self, what: str, changes: Headers, message: Mapping[str, Any] | None = None) -> Attempt:
        message = message or self.harmless_message()
        return self.send(what, "POST", {**self.client.transport.headers(message), **changes}, encode(message))

    def send(
        self,
        what: str,
        method: str,
        headers: Headers,
        body: bytes | None = None,
        *,
        head_only: bool = False,
        seconds: float = _ANSWER_SECONDS,
        after: Posts = (),
    ) -> Attempt:
        """Send any HTTP request. Raises ConnectionLost if the server dies of it, or answers with 429."""
        client, process = self.client, self.client.endpoint.process
        client.transport.flush()
        timeout = min(client.timeout, seconds)
        response = fetch(
            client.endpoint, method, headers, body, timeout=timeout, head_only=head_only, after=after
        )
        if response.failure and process and process.wait(_EXIT_SECONDS):
            client.closed = Reply(silence=process.ending(), closed=True)
            client.observer.add(unanswered(client, what, process.ending()))
            raise ConnectionLost
        if response.status == 429:
            raise RequestRefused(response.status)
        if response.status >= 400:
            page = {"id": 0, "error": {"message": response.body.decode(errors="replace")}}
            for finding in leaks.scan_message(method, page):
                client.observer.add(finding)
        return Attempt(what, response)

    def fault(self, rule: Rule, attempt: Attempt, wanted: str | None = None) -> None:
        instead = f", not with {wanted}" if wanted else ""
        message = f"on {attempt.what} the server {attempt.response.describe()}{instead}"
        self.client.observer.add(rule.finding(message, evidence=attempt.response.evidence))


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
