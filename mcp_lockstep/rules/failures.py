"""What a server owes its callers when a call is slow, cancelled or overtaken by a shutdown."""

from typing import Final

from mcp_lockstep.findings import Rule

_SPEC: Final = "https://modelcontextprotocol.io/specification/2026-07-28"

DEADLINE_MISSED: Final = Rule(
    "deadline-missed",
    "error",
    "A call was not answered `within` the time that its case allows.",
    why="An upstream that stalls or trickles holds the handler, its connection and the user for as long as "
    "it likes. A timeout on each read does not help, and neither does reporting progress.",
    fix="Put one deadline around the whole of the work, retries included, and answer with `isError: true` "
    "when it passes.",
    source=f"{_SPEC}/basic/patterns/cancellation#timeouts",
)
CANCELLATION_IGNORED: Final = Rule(
    "cancellation-ignored",
    "error",
    "A cancelled call kept its upstream request open.",
    why="The user has stopped the call, yet the work goes on, and abandoned requests pile up.",
    fix="Pass the handler's cancellation signal to the HTTP client, and do not block the event loop. On "
    "legacy HTTP a cancellation arrives as a request of its own, so the server needs sessions to place it.",
    source=f"{_SPEC}/basic/patterns/cancellation#behavior-requirements",
)
NOT_DRAINED: Final = Rule(
    "not-drained",
    "error",
    "On SIGTERM the server dropped a call in flight, or did not exit cleanly after it.",
    why="Every deployment sends SIGTERM. The caller of a dropped write cannot know whether it happened.",
    fix="On SIGTERM take no new calls, answer those in flight, then exit with 0.",
    source=f"{_SPEC}/basic/transports/stdio#shutdown",
)
