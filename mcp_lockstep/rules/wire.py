"""Rules that the wire checks provoke on purpose: requests, lists, framing and the process's life."""

from mcp_lockstep.findings import Rule

_SPEC = "https://modelcontextprotocol.io/specification/2026-07-28"
_STDIO = f"{_SPEC}/basic/transports/stdio"
_PAGINATION = f"{_SPEC}/server/utilities/pagination"

UNANSWERED = Rule(
    "request-unanswered",
    "error",
    "A valid request gets no answer",
    why="Every request has a response, if only an error. Without one the client waits out its timeout.",
    fix="Answer every message that has an id, whatever its method, and whatever the id's type or value.",
    source=f"{_SPEC}/basic#responses",
)
SERVER_EXITED = Rule(
    "server-exited",
    "error",
    "The server exits on a valid message",
    why="The request is lost, and in most hosts so is every tool until the user restarts the server.",
    fix="Catch errors for each message and answer with a JSON-RPC error. The evidence is the end of stderr.",
    source=f"{_SPEC}/basic#responses",
)
FRAMING = Rule(
    "framing",
    "error",
    "The server takes each read from stdin for one message",
    why="A pipe splits and joins writes as it likes, so such a server loses requests that are large or that "
    "follow each other closely.",
    fix="Collect bytes until a newline, decode them only then, and handle every line that a read brings.",
    source=_STDIO,
)
INPUT_ENCODING = Rule(
    "utf8-mishandled",
    "error",
    "Raw UTF-8 is not read as its JSON escape is",
    why="Most clients send text outside ASCII unescaped, so accents and emoji fail or are stored garbled.",
    fix="Decode stdin as UTF-8 rather than by the locale.",
    source=f"{_SPEC}/basic/transports",
)
ID_REFUSED = Rule(
    "id-refused",
    "error",
    "A request is refused for its id, which is legal",
    why="An id is any string or integer. The TypeScript SDK starts at 0, and other clients use UUIDs.",
    fix="Treat the id as opaque, and test for its presence rather than its truth.",
    source=f"{_SPEC}/basic#requests",
)
PING = Rule(
    "ping-refused",
    "error",
    "A legacy server does not answer ping with an empty result",
    why="Hosts ping to see whether a server is alive, and restart one that seems not to be.",
    fix='Answer ping with "result": {}.',
    source="https://modelcontextprotocol.io/specification/2025-11-25/basic/utilities/ping",
)
UNKNOWN_ACCEPTED = Rule(
    "unknown-method-accepted",
    "error",
    "A method that does not exist gets a result",
    why="Clients learn what a server lacks from the error. A result tells them that the work was done.",
    fix="Answer an unknown method with error -32601.",
    source="https://www.jsonrpc.org/specification#error_object",
)
UNKNOWN_TOOL = Rule(
    "unknown-tool",
    "warning",
    "A call to a tool that does not exist is not refused with -32602",
    why="A protocol error tells the host that its list is stale. A result goes to the model, as if the tool "
    "had run.",
    fix="Answer with error -32602. The Python SDK needs a middleware for that.",
    source=f"{_SPEC}/server/tools#error-handling",
)
MISSING_RESOURCE = Rule(
    "unknown-resource",
    "error",
    "A modern server does not refuse a missing resource with -32602",
    why="A client cannot tell a resource that is missing from one that is empty, or from a failure.",
    fix="Answer with error -32602, never with an empty list of contents.",
    source=f"{_SPEC}/server/resources#error-handling",
)
ERROR_CODE = Rule(
    "unexpected-error-code",
    "warning",
    "A bad request is not refused with the code that the specification recommends",
    why="Clients decide by the code whether to retry, to fall back or to blame the request.",
    fix="Use -32601 for an unknown method, and -32602 for an unknown prompt, cursor or log level. A legacy "
    "server uses -32002 or -32602 for a missing resource.",
    source=f"{_SPEC}/basic#error-codes",
)
NOT_SERVED = Rule(
    "capability-not-served",
    "error",
    "A declared capability is not served",
    why="Hosts use each declared capability as they connect, and some give up on the server if that fails.",
    fix="Serve the method, with an empty list if need be, or do not declare the capability.",
    source=f"{_SPEC}/server/resources#capabilities",
)
NOT_DECLARED = Rule(
    "capability-not-declared",
    "error",
    "Tools, prompts or resources are served but not declared",
    why="A host that follows the capabilities never asks for them, so its user sees none.",
    fix="Add the capability to the result of initialize and of server/discover.",
    source=f"{_SPEC}/server/tools#capabilities",
)
ENDLESS_LIST = Rule(
    "endless-list",
    "error",
    "A list has no last page",
    why="A client follows nextCursor until it is absent, so it loops forever. An empty string counts too.",
    fix="Leave nextCursor out of the last page.",
    source=_PAGINATION,
)
BROKEN_PAGING = Rule(
    "broken-paging",
    "error",
    "The server refuses a cursor that it has just given",
    why="The client's listing fails, or ends without the later pages.",
    fix="Accept every nextCursor as the `cursor` of the next request.",
    source=_PAGINATION,
)
UNSTABLE_ORDER = Rule(
    "unstable-order",
    "warning",
    "The order of the tools changes from one listing to the next",
    why="Hosts put the list at the start of the model's prompt, so each new order misses the prompt cache.",
    fix="Sort the tools, rather than listing them from a hash map or a set.",
    source=f"{_SPEC}/server/tools#capabilities",
)
UNSTABLE_LIST = Rule(
    "unstable-list",
    "warning",
    "The tools or prompts differ from one listing to the next, unannounced",
    why="A host keeps the list that it first got, so it offers what is gone and misses what is new.",
    fix="Register everything before the first request is served, or announce the change with list_changed.",
    source=f"{_SPEC}/server/tools#capabilities",
)
MALFORMED_FATAL = Rule(
    "malformed-line-fatal",
    "warning",
    "One malformed line ends the server or its answers",
    why="A single bad write from a client or a proxy then costs the whole session.",
    fix="Skip the line or answer it with -32700, and read on.",
    source=_STDIO,
)
IGNORES_EOF = Rule(
    "ignores-stdin-close",
    "warning",
    "The server keeps running after its stdin closes",
    why="Closing stdin is the only portable way to stop a server, and the only sign of a host that crashed. "
    "Servers that ignore it pile up on the user's machine.",
    fix="Exit at the end of stdin, and close the timers, watchers and sockets that keep the process alive.",
    source=f"{_STDIO}#shutdown",
)
IGNORES_SIGTERM = Rule(
    "ignores-sigterm",
    "warning",
    "The server keeps running after SIGTERM",
    why="Hosts and supervisors follow it with SIGKILL, which leaves no time to finish a write.",
    fix="Exit at the end of the handler for SIGTERM, within `limits.shutdown_seconds`.",
    source=f"{_STDIO}#shutdown",
)
ORPHANS = Rule(
    "orphaned-process",
    "warning",
    "A child of the server outlives it",
    why="A host stops only the process that it started. The children pile up, one set for each session.",
    fix="Stop and await child processes before exiting.",
    source=f"{_STDIO}#shutdown",
)
