"""Rules on the agreement between servers, the contract, its history and lockstep.yml."""

from typing import Final

from mcp_lockstep.findings import Rule

ERAS_DISAGREE: Final = Rule(
    id="eras-disagree",
    level="error",
    summary="A server offers different things in the two protocol eras",
    why="Users do not choose the era; their host does. A tool that differs between the eras works for some "
    "of them and fails for the others, and one contract cannot describe both.",
    fix="Register tools, prompts and resources in one place that both eras use.",
)

SERVERS_DISAGREE: Final = Rule(
    id="servers-disagree",
    level="error",
    summary="Two servers that share a contract offer different things",
    why="The servers in lockstep.yml are meant to stand in for each other. Whoever switches from one to the "
    "other meets every difference as a change that nobody approved.",
    fix="Make the same change in each server. Mind optional arguments: pydantic's `X | None = None` accepts "
    "null, as zod's `.nullish()` does and its `.optional()` does not. To let one server lead, name the "
    "tool's servers under `tools` in lockstep.yml.",
)

TOOL_OUT_OF_SCOPE: Final = Rule(
    id="tool-out-of-scope",
    level="error",
    summary="A server offers a tool that lockstep.yml gives only to other servers",
    why="The tool's cases are not run on this server, so it would ship untested.",
    fix="Add the server to the tool's entry under `tools` in lockstep.yml, or remove the entry if every "
    "server has caught up.",
)

BREAK_APPROVED: Final = Rule(
    id="break-approved",
    level="review",
    summary="The contract has a breaking change since the base commit, and its reason is recorded",
    why="Clients written for the old contract still fail. The break no longer fails the run, but whoever "
    "reviews the pull request should see it beside its reason.",
    fix="Nothing, if the reason holds. Tell the server's users before the release.",
)

WAIVER_STALE: Final = Rule(
    id="waiver-stale",
    level="error",
    summary="A waiver in lockstep.yml matches no finding",
    why="A waiver that outlives its fault would hide that fault if it came back.",
    fix="Remove the waiver. If the fault remains in one era or on one transport, say which with the "
    "waiver's `era` or `transport`.",
)
