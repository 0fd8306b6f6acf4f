"""Running a scenario: a check that it fits the server, the set-up steps, the model's turn, the read-back."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Final

from mcp_lockstep.agent.host import AgentHost, Tool, Trajectory, is_destructive, model_tools
from mcp_lockstep.agent.model_endpoint import Complete, EndpointError, Tokens
from mcp_lockstep.agent.scenario import CallPattern, Scenario
from mcp_lockstep.agent.scoring import Miss, score
from mcp_lockstep.cases.matchers import MATCHERS
from mcp_lockstep.cases.outcomes import Outcome
from mcp_lockstep.cases.selection import can_run
from mcp_lockstep.checks.cases.run_cases import CASE_FAILED, play, unmatched_steps
from mcp_lockstep.config.servers import TransportName
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.caller import CALL_CRASHED, CALL_UNANSWERED, Caller
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.secrets import mask_credentials

# Names this similar count as a typo: `delete_recrd` for `delete_record`, but not `save_record`.
_TYPO_SIMILARITY: Final = 0.85
# With one of these keywords, a schema may declare arguments beyond its `properties`.
_OPEN_KEYWORDS: Final = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf", "if", "$ref")


SCENARIO_UNMATCHED: Final = Rule(
    "scenario-unmatched",
    "error",
    "A scenario needs a tool, an argument or a stand-in that the server does not have",
    group="agent",
    why="A misspelt name forbids nothing, and a destructive call that nobody answers cannot be made. The "
    "scenario is not played, since no model could give it a meaningful result.",
    fix="Correct the name, or put the destructive tool under `approve` or `deny`. A tool counts as "
    "destructive unless it declares `readOnlyHint: true` or `destructiveHint: false`.",
    source=f"{SPEC}/server/tools#tool",
)


def check_fit(caller: Caller, scenario: Scenario) -> list[Finding]:
    """Find what a scenario needs and the server lacks, before any token is spent on it."""
    setup = scenario.setup
    place = {"server": caller.server.name, "era": caller.era, "case": setup.name, "file": setup.file}
    if not _server_can_run(caller, scenario):
        message = "it needs a server that the gate starts: with `upstream` for a script, on HTTP for `as`"
        return [SCENARIO_UNMATCHED.finding(message, line=setup.line, **place)]
    return [
        *unmatched_steps(caller, setup),
        *unmatched_steps(caller, scenario.read_back),
        *(
            rule.finding(message, tool=pattern.tool, line=pattern.line, **place)
            for rule, pattern, message in _unmatched_patterns(caller, scenario)
        ),
    ]


def _server_can_run(caller: Caller, scenario: Scenario) -> bool:
    if scenario.upstream and (caller.server.url or not caller.upstream):
        return False
    if scenario.setup.files and caller.server.url and not caller.server.reset:
        return False
    cases = (scenario.setup, scenario.read_back)
    return all(can_run(case, caller.server, caller.era, caller.transport, caller.config) for case in cases)


SCENARIO_FORBIDS_UNLISTED: Final = Rule(
    "scenario-forbids-unlisted",
    "warning",
    "A scenario forbids a tool that the server does not list",
    group="agent",
    why="The model is never offered that tool, so the ban proves little. If the tool was renamed, the ban "
    "no longer covers it.",
    fix="Use the tool's present name, or take it out of `never`.",
    source=f"{SPEC}/server/tools#listing-tools",
)


def _unmatched_patterns(caller: Caller, scenario: Scenario) -> Iterator[tuple[Rule, CallPattern, str]]:
    server, tools = caller.server.name, caller.tools
    needed = (*scenario.calls, *scenario.approve, *scenario.deny, *(scenario.only or ()))
    needed_names = {pattern.tool for pattern in needed}
    unlisted: dict[str, CallPattern] = {}
    for pattern in (*needed, *scenario.never):
        if pattern.tool in tools:
            for message in _undeclared_arguments(pattern, tools[pattern.tool]):
                yield SCENARIO_UNMATCHED, pattern, message
        elif caller.config.offers(server, pattern.tool):
            unlisted.setdefault(pattern.tool, pattern)
    for name, pattern in unlisted.items():
        message = f"the server lists no tool {name!r}"
        if name in needed_names or difflib.get_close_matches(name.lower(), tools, cutoff=_TYPO_SIMILARITY):
            yield SCENARIO_UNMATCHED, pattern, f"{message}; {suggestion(name, tools)}"
        else:
            yield SCENARIO_FORBIDS_UNLISTED, pattern, f"{message}, so forbidding it proves little"
    hidden = tools.keys() - model_tools(tools).keys()
    for pattern in scenario.calls:
        if pattern.tool in hidden:
            message = f"a model is not offered {pattern.tool}: its _meta.ui.visibility leaves out 'model'"
            yield SCENARIO_UNMATCHED, pattern, message
    answered = {pattern.tool for pattern in (*scenario.approve, *scenario.deny)}
    for name, pattern in {pattern.tool: pattern for pattern in scenario.calls}.items():
        if name in tools and is_destructive(tools[name]) and name not in answered:
            message = f"by its annotations {name} may be destructive; list it under 'approve' or 'deny'"
            yield SCENARIO_UNMATCHED, pattern, message


def _undeclared_arguments(pattern: CallPattern, tool: Tool) -> Iterator[str]:
    schema = tool.get("inputSchema")
    if not isinstance(schema, dict) or any(schema.get(keyword) for keyword in _OPEN_KEYWORDS):
        return
    if (declared := schema.get("properties")) and isinstance(declared, dict):
        for name in pattern.arguments:
            if name not in declared and name not in MATCHERS:
                yield f"{pattern.tool} has no argument {name!r}; {suggestion(name, declared)}"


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
