"""Running a scenario: fresh state, the set-up steps, the model's turn, then the read-back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final

from mcp_lockstep.agent.host import AgentHost
from mcp_lockstep.agent.model_endpoint import Complete, EndpointError, Tokens
from mcp_lockstep.agent.scenario import Scenario
from mcp_lockstep.agent.scoring import Miss, score
from mcp_lockstep.agent.tool_view import model_tools
from mcp_lockstep.agent.trajectory import Trajectory
from mcp_lockstep.cases.outcomes import Outcome
from mcp_lockstep.checks.calling.caller import CALL_CRASHED, CALL_UNANSWERED, Caller
from mcp_lockstep.checks.cases.play import CASE_FAILED, play
from mcp_lockstep.config.servers import TransportName
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.secrets import mask_credentials

# The findings with which a case ends before its last step.
_STOPPING_RULES: Final = {CASE_FAILED.id, CALL_CRASHED.id, CALL_UNANSWERED.id}


@dataclass(frozen=True)
class ScenarioRun:
    scenario: Scenario
    """The scenario with its placeholders filled in."""
    trajectory: Trajectory
    misses: tuple[Miss, ...] = ()
    outage: str | None = None
    """Why the run has no verdict, completing "the endpoint …"."""

    @property
    def passed(self) -> bool:
        return not self.misses and not self.outage


@dataclass
class Series:
    """The runs of one scenario on one server."""

    scenario: Scenario
    server: str
    era: Era
    transport: TransportName
    runs: list[ScenarioRun] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """Faults of the server or of the scenario. They stand whatever the threshold is."""
    transcript: str | None = None

    @property
    def passes(self) -> int:
        return sum(run.passed for run in self.runs)

    @property
    def outage(self) -> str | None:
        return self.runs[-1].outage if self.runs else None

    @property
    def tokens(self) -> Tokens:
        return sum((run.trajectory.tokens for run in self.runs), Tokens())


def run_once(caller: Caller, series: Series, complete: Complete) -> ScenarioRun | None:
    """Run a scenario once. Returns None if its set-up failed, and adds the cause to the series' findings."""
    setup = series.scenario.setup
    place: dict[str, Any] = {"case": setup.name, "file": setup.file, "line": setup.line}
    values: dict[str, Any] = {}

    def call_tool(name: str, arguments: Mapping[str, Any]) -> Outcome:
        answer = caller.call("tools/call", {"name": name, "arguments": arguments})
        series.findings += (replace(fault, **place) for fault in (*answer.faults, answer.silence) if fault)
        return answer.outcome

    caller.freshen(setup.files)
    series.findings += (found := play(caller, setup, values))
    if any(finding.rule in _STOPPING_RULES for finding in found):
        return None
    scenario = series.scenario.filled(values)
    if scenario.upstream:
        caller.script(scenario.upstream)
    host = AgentHost(scenario, model_tools(caller.tools), complete, call_tool)
    trajectory = host.opening(mask_credentials(str(caller.client().greeting.get("instructions") or "")))
    try:
        host.converse(trajectory)
    except EndpointError as error:
        return ScenarioRun(scenario, trajectory, outage=str(error))
    misses = score(scenario, trajectory, caller.tools)
    for finding in play(caller, scenario.read_back, values):
        if finding.rule in _STOPPING_RULES:
            misses.append(
                Miss("read_back", f"reading back at line {finding.line}: {finding.message}", finding.tool)
            )
        if finding.rule != CASE_FAILED.id:
            series.findings.append(finding)
    return ScenarioRun(scenario, trajectory, tuple(misses))
