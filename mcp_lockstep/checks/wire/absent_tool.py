"""A call to a tool that does not exist."""

from typing import Final

from mcp_lockstep.checks.wire.probing import ProbeContext, probe
from mcp_lockstep.client.reply import INVALID_PARAMS
from mcp_lockstep.rules import SPEC, Rule

NO_TOOL: Final = "mcp_lockstep_no_such_tool"


UNKNOWN_TOOL: Final = Rule(
    "unknown-tool",
    "warning",
    "A call to a tool that does not exist is refused, but not with -32602",
    group="wire",
    why="A protocol error tells the host that its list is stale. A result goes to the model, as if the tool "
    "had run.",
    fix="Answer with error -32602. The Python SDK needs a middleware for that.",
    source=f"{SPEC}/server/tools#error-handling",
)
UNKNOWN_TOOL_SUCCEEDS: Final = Rule(
    "unknown-tool-succeeds",
    "error",
    "A call to a tool that does not exist succeeds",
    group="wire",
    split_from=(UNKNOWN_TOOL.id,),
    why="A client with a stale list, or a model that misspells a name, is told that the work was done.",
    fix="Answer with error -32602 for every name that is not listed.",
    source="https://github.com/ramimbo/mergework/pull/147",
)


@probe()
def unknown_tool(context: ProbeContext) -> None:
    if not context.declares("tools"):
        return
    what = "a call to an unknown tool"
    reply = context.ask(what, "tools/call", {"name": NO_TOOL, "arguments": {}})
    result = reply.result
    if (
        result is not None
        and not result.get("isError")
        and result.get("resultType", "complete") == "complete"
    ):
        context.report(UNKNOWN_TOOL_SUCCEEDS, f"{what} gets a result without isError", reply)
    # Some servers answer an unknown tool with "method not found", so that does not prove tools/call missing.
    elif reply.code != INVALID_PARAMS:
        context.report_code(UNKNOWN_TOOL, what, reply, INVALID_PARAMS)
