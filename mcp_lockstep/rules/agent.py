"""Faults that show when a model uses a server, and faults of the scenarios that ask it to."""

from typing import Final

from mcp_lockstep.findings import Rule

_TOOLS: Final = "https://modelcontextprotocol.io/specification/2026-07-28/server/tools"

SCENARIO_FAILED: Final = Rule(
    "scenario-failed",
    "error",
    "The model did what a scenario expects in too few of its runs.",
    why="A model chooses tools by their names, descriptions and error messages. An edit to those can send "
    "it to the wrong tool while every schema and every case stays as it was.",
    fix="Read the transcript, then reword what misled the model. If its choice was sound, widen the "
    "scenario.",
    source=f"{_TOOLS}#user-interaction-model",
)
SCENARIO_UNSTEADY: Final = Rule(
    "scenario-unsteady",
    "warning",
    "A scenario reached the threshold, but some of its runs failed.",
    why="What a model does in one run out of ten, it also does to one user out of ten.",
    fix="Read the failed run. Raise `agent.threshold` if such a run must never pass.",
    source=f"{_TOOLS}#user-interaction-model",
)
SCENARIO_UNMATCHED: Final = Rule(
    "scenario-unmatched",
    "error",
    "A scenario needs a tool, an argument or a stand-in that the server does not have.",
    why="A misspelt name forbids nothing, and a destructive call that nobody answers cannot be made. The "
    "scenario is not played, since no model could give it a meaningful result.",
    fix="Correct the name, or put the destructive tool under `approve` or `deny`. A tool counts as "
    "destructive unless it declares `readOnlyHint: true` or `destructiveHint: false`.",
    source=f"{_TOOLS}#tool",
)
SCENARIO_FORBIDS_UNLISTED: Final = Rule(
    "scenario-forbids-unlisted",
    "warning",
    "A scenario forbids a tool that the server does not list.",
    why="The model is never offered that tool, so the ban proves little. If the tool was renamed, the ban "
    "no longer covers it.",
    fix="Use the tool's present name, or take it out of `never`.",
    source=f"{_TOOLS}#listing-tools",
)
MODEL_UNAVAILABLE: Final = Rule(
    "model-unavailable",
    "error",
    "The model's endpoint gave no usable answer, so a scenario has no verdict.",
    why="An outage or a rate limit says nothing about the server or the model's choice. The run exits with "
    "3, and no waiver or threshold makes it pass.",
    fix="Check the endpoint's URL, the model's name and the key. Raise `--model-timeout` for a slow model.",
)
