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
    fix="Make the same change in each server. To let one lead, name the tool's servers under `tools` in "
    "lockstep.yml.",
)

TOOL_OUT_OF_SCOPE: Final = Rule(
    id="tool-out-of-scope",
    level="error",
    summary="A server offers a tool that lockstep.yml gives only to other servers",
    why="The tool's cases are not run on this server, so it would ship untested.",
    fix="Add the server to the tool's entry under `tools` in lockstep.yml, or remove the entry if every "
    "server has caught up.",
)

BREAK_UNAPPROVED: Final = Rule(
    id="break-unapproved",
    level="error",
    summary="The contract has a breaking change since the base commit, and no reason is recorded",
    why="Regenerating the contract makes it agree with the server again, but clients written for the old one "
    "still fail. A recorded reason puts the decision in front of the pull request's reviewer.",
    fix="Undo the break, or run `mcp-lockstep approve --base REF --reason TEXT` and commit the approvals "
    "file.",
)

WAIVER_STALE: Final = Rule(
    id="waiver-stale",
    level="error",
    summary="A waiver in lockstep.yml matches no finding",
    why="A waiver that outlives its fault would hide that fault if it came back.",
    fix="Remove the waiver. If the fault remains in one era or on one transport, say which with the "
    "waiver's `era` or `transport`.",
)
