"""Rules that every message from a server is held to, whichever check provoked it."""

from mcp_lockstep.findings import Rule

_SPEC = "https://modelcontextprotocol.io/specification/2026-07-28"
_STDIO = f"{_SPEC}/basic/transports/stdio"

STDOUT_NOISE = Rule(
    "stdout-noise",
    "error",
    "Something other than a message is on stdout",
    why="Clients parse each line of stdout as one message. A banner or a log line makes some of them report "
    "errors or disconnect, and it destroys any message that shares its line.",
    fix="Send logs and prints, a dependency's too, to stderr. Write each message on one line of its own.",
    source=_STDIO,
)
CRLF = Rule(
    "crlf-line-ending",
    "warning",
    "Lines end in CRLF",
    why="Messages are delimited by a newline. Most clients skip a carriage return before it; a strict one "
    "takes it for trailing data and disconnects.",
    fix="Write to stdout in binary mode, or turn off newline translation.",
    source=_STDIO,
)
NOT_UTF8 = Rule(
    "invalid-utf8",
    "error",
    "A message is not UTF-8",
    why="Clients decode messages as UTF-8. Anything else loses characters or ends the connection.",
    fix="Set the encoding of the output to UTF-8 rather than leaving it to the locale.",
    source=f"{_SPEC}/basic/transports",
)
INVALID_JSONRPC = Rule(
    "invalid-jsonrpc",
    "error",
    "A message is not strict JSON-RPC 2.0",
    why="SDK clients drop a message whose envelope they cannot validate, so its request times out.",
    fix='Send "jsonrpc": "2.0", exactly one of an object result and an error with an integer code and a '
    "message, and no other members. Keep NaN and Infinity out of JSON.",
    source=f"{_SPEC}/basic#messages",
)
INVALID_MESSAGE = Rule(
    "invalid-message",
    "error",
    "A result or notification does not fit the negotiated revision",
    why="SDK clients validate what they receive. One misshapen member costs the whole result, which for a "
    "list means every tool.",
    fix="Send the member with the type that the revision gives it. Leave out an optional member rather than "
    "sending null.",
    source=f"{_SPEC}/schema",
)
ID_CHANGED = Rule(
    "id-changed",
    "error",
    "A response does not carry its request's id",
    why="Clients pair responses with requests by id, type included. Under another id the answer never "
    "arrives, or reaches the wrong caller.",
    fix="Copy the id as it came, be it a string or an integer, 0 and the empty string included.",
    source=f"{_SPEC}/basic#responses",
)
NOTIFICATION_ANSWERED = Rule(
    "notification-answered",
    "error",
    "The server replies to a notification",
    why="A notification has no id, so a reply to it pairs with nothing. Clients report it as an invalid "
    "message, right after the handshake.",
    fix="Write nothing for a message without an id, even if its method is unknown.",
    source=f"{_SPEC}/basic#notifications",
)
UNEXPECTED_RESPONSE = Rule(
    "unexpected-response",
    "error",
    "A response belongs to no open request",
    why="Each request has one response. Clients report another as an error.",
    fix="Answer each request exactly once, on the error path too.",
    source=f"{_SPEC}/basic#responses",
)
UNSOLICITED = Rule(
    "unsolicited-message",
    "error",
    "The server sends what the client did not agree to",
    why="A legacy client serves only the requests that it declared. A modern one serves none, and gets log "
    "messages only on a request that names a level.",
    fix="Look at the client's capabilities first. In the modern era ask with an input_required result, and "
    "log to stderr.",
    source=_STDIO,
)
UNDECLARED_NOTIFICATION = Rule(
    "undeclared-notification",
    "warning",
    "A notification is sent without the capability that announces it",
    why="A client need not listen for what was not declared, so the log line or the change is lost. The "
    "specification requires the declaration, but SDKs omit it by default and no client fails.",
    fix="Declare logging, listChanged or subscribe among the capabilities, or stop sending the notification.",
    source="https://modelcontextprotocol.io/specification/2025-11-25/basic/lifecycle#operation",
)
PROGRESS = Rule(
    "invalid-progress",
    "error",
    "Progress is reported unasked, after the answer, or does not increase",
    why="Clients report progress for an unknown token as an error, and draw their bars from its value.",
    fix="Use the request's progressToken, send nothing without one, increase the value each time, and stop "
    "before answering.",
    source=f"{_SPEC}/basic/patterns/progress",
)
META_KEY = Rule(
    "invalid-meta-key",
    "error",
    "A _meta key or an extension has a name that the specification forbids",
    why="Prefixes keep vendors' keys apart, and clients may refuse a name that breaks the format.",
    fix="Use a name like com.example/name: letters and digits, with hyphens, dots and underscores inside.",
    source=f"{_SPEC}/basic#_meta",
)
MESSAGE_TOO_LARGE = Rule(
    "message-too-large",
    "error",
    "A message has no end within 16 MiB",
    why="A client holds a message in memory until it ends. It either gives up or runs out of memory.",
    fix="End each message with a newline. Paginate long lists, and return large content as a resource link.",
    source=_STDIO,
)
OUTPUT_FLOOD = Rule(
    "output-flood",
    "error",
    "The server sends messages without end instead of an answer",
    why="A client must parse them all, so its host stalls and the request times out.",
    fix="Limit the rate of progress and log notifications, and look for a loop that never ends.",
    source=f"{_SPEC}/basic/patterns/progress",
)
STDERR_FLOOD = Rule(
    "stderr-flood",
    "warning",
    "The server writes more than 4 MiB to stderr in one short session",
    why="Hosts keep stderr in a log file, which fills the disk. Under a host that does not read it, the "
    "server blocks.",
    fix="Turn debug logging off by default, and look for an error that is logged in a loop.",
    source=_STDIO,
)
