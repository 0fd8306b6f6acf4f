"""Checking that a scenario fits a server's tools, before any token is spent on it."""

import difflib
from collections.abc import Iterator
from typing import Final

from mcp_lockstep.agent.scenario import CallPattern, Scenario
from mcp_lockstep.agent.tool_view import Tool, is_destructive, model_tools
from mcp_lockstep.cases.matchers import MATCHERS
from mcp_lockstep.cases.selection import playable
from mcp_lockstep.checks.calling.caller import Caller
from mcp_lockstep.checks.cases.play import unmatched_steps
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.findings import Finding
from mcp_lockstep.rules import SPEC, Rule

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
    return all(playable(case, caller.server, caller.era, caller.transport, caller.config) for case in cases)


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
