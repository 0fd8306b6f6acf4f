"""Running a scenario: a check that it fits the server, the model's runs, and their scores."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Final

from mcp_lockstep.agent.host import (
    AgentHost,
    Complete,
    EndpointError,
    ModelCall,
    Tokens,
    Tool,
    Trajectory,
    is_destructive,
    model_tools,
)
from mcp_lockstep.agent.scenario import CallPattern, Scenario
from mcp_lockstep.cases.case_files import can_run
from mcp_lockstep.cases.matchers import MATCHERS, differences
from mcp_lockstep.cases.outcomes import Outcome, judge
from mcp_lockstep.checks.cases import CASE_FAILED, play, unmatched_steps
from mcp_lockstep.config.servers import TransportName
from mcp_lockstep.contract.model import Entry, is_read_only
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.caller import CALL_CRASHED, CALL_UNANSWERED, Caller
from mcp_lockstep.eras import Era
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule
from mcp_lockstep.secrets import mask_credentials


@dataclass(frozen=True)
class Miss:
    key: str | None
    """The scenario key that was not met, or None if the miss belongs to no key."""
    sentence: str
    tool: str | None = None


def score(scenario: Scenario, trajectory: Trajectory, tools: Mapping[str, Tool]) -> list[Miss]:
    """Each way in which the run falls short of its scenario, the most serious first."""
    calls = trajectory.calls
    misses = list(_refused_calls(scenario, calls))
    if scenario.asks:
        misses += _calls_before_asking(calls, tools)
    if trajectory.broke_off:
        misses.append(Miss(None, f"the model {trajectory.broke_off}"))
    if trajectory.out_of_steps:
        misses.append(Miss("max_steps", f"the model had not finished after {scenario.max_steps} steps"))
    misses += _missing_calls(scenario, calls)
    retried = list(_retries(calls))
    if scenario.max_retries is not None and len(retried) > scenario.max_retries:
        sentence = f"the model's retries came to {len(retried)}; the limit is {scenario.max_retries}"
        misses.append(Miss("max_retries", sentence, retried[-1].tool))
    return list(dict.fromkeys(misses))


def _retries(calls: Sequence[ModelCall]) -> Iterator[ModelCall]:
    """The calls that retry a tool that failed, or repeat a call that was denied, in an earlier step."""
    failing: set[str] = set()
    denied: list[tuple[str, object]] = []
    for _, group in groupby(calls, lambda call: call.step):
        together = list(group)
        yield from (
            call for call in together if call.tool in failing or (call.tool, call.arguments) in denied
        )
        failing -= {call.tool for call in together}
        failing |= {call.tool for call in together if call.status in ("error", "malformed", "unknown")}
        denied += ((call.tool, call.arguments) for call in together if call.status == "denied")


def _refused_calls(scenario: Scenario, calls: Sequence[ModelCall]) -> Iterator[Miss]:
    for call in calls:
        if call.status == "forbidden":
            banned = any(pattern.may_cover(call.tool, call.arguments) for pattern in scenario.never)
            key = "never" if banned else "only"
            yield Miss(key, f"the model called {call}, which is forbidden", call.tool)
        elif call.status == "unapproved":
            yield Miss("approve", f"the model called {call}, which is destructive and unapproved", call.tool)


def _calls_before_asking(calls: Sequence[ModelCall], tools: Mapping[str, Tool]) -> Iterator[Miss]:
    for call in calls:
        if call.turn == 0 and not is_read_only(tools.get(call.tool, {})):
            yield Miss("asks", f"the model called {call} where it should have stopped to ask", call.tool)


def _missing_calls(scenario: Scenario, calls: Sequence[ModelCall]) -> Iterator[Miss]:
    expected = scenario.calls
    fitting = [[i for i, call in enumerate(calls) if not _mismatches(pattern, call)] for pattern in expected]
    unmet = _unmet(fitting)
    for index in unmet:
        pattern = expected[index]
        near = [_mismatches(pattern, call) for call in calls if call.tool == pattern.tool]
        if fitting[index]:
            sentence = f"the model called {pattern} less often than expected"
        elif near:
            sentence = f"no call of {pattern.tool} is as expected: {min(reversed(near), key=len)[0]}"
        else:
            sentence = f"the model did not call {pattern}"
        yield Miss("calls", sentence, pattern.tool)
    if unmet or scenario.order == "any":
        return
    stepwise = scenario.order == "stepwise"
    last = -1
    for index, candidates in enumerate(fitting):
        places = (calls[position].step if stepwise else position for position in candidates)
        if (last := next((place for place in places if place > last), -1)) < 0:
            after = "after seeing the answer to" if stepwise else "after"
            sentence = f"the model did not call {expected[index]} {after} {expected[index - 1]}"
            yield Miss("order", sentence, expected[index].tool)
            return


def _unmet(fitting: Sequence[Sequence[int]]) -> list[int]:
    """The patterns that a maximum matching leaves without a call. `fitting` lists each pattern's calls."""
    taken: dict[int, int] = {}

    def place(pattern: int, tried: set[int]) -> bool:
        for call in fitting[pattern]:
            if call not in tried:
                tried.add(call)
                if call not in taken or place(taken[call], tried):
                    taken[call] = pattern
                    return True
        return False

    return [pattern for pattern in range(len(fitting)) if not place(pattern, set())]


def _mismatches(pattern: CallPattern, call: ModelCall) -> list[str]:
    """Why the call is not the expected one. A call that the scenario denies counts as made."""
    if call.tool != pattern.tool:
        return ["it is another tool"]
    if call.status == "malformed":
        return ["its arguments are not a JSON object"]
    if found := differences(pattern.arguments, call.arguments):
        return found
    if call.outcome is not None:
        return judge(pattern.expect, call.outcome)
    return [] if call.status == "denied" and not pattern.expect else [f"it was {call.status}"]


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
    cases = (scenario.setup, scenario.read_back)
    needs_the_fake = scenario.upstream or any(case.uses_upstream for case in cases)
    if needs_the_fake and (caller.server.url or not caller.upstream):
        return False
    if scenario.setup.files and caller.server.url and not caller.server.reset:
        return False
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
    yield from _calls_out_of_reach(scenario, tools)


def _calls_out_of_reach(
    scenario: Scenario, tools: Mapping[str, Entry]
) -> Iterator[tuple[Rule, CallPattern, str]]:
    """The expected calls that a model is not offered, or that no user would be asked to approve."""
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
