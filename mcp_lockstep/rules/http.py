"""Rules of the Streamable HTTP transport: statuses, headers, sessions, and what a web page can reach."""

from mcp_lockstep.findings import Rule

_MODERN = "https://modelcontextprotocol.io/specification/2026-07-28/basic/transports/streamable-http"
_LEGACY = "https://modelcontextprotocol.io/specification/2025-11-25/basic/transports"

CONTENT_TYPE = Rule(
    "http-content-type",
    "error",
    "A response is labelled neither as JSON nor as an event stream",
    why="Clients choose their parser by the Content-Type, and give up on any other.",
    fix="Send `Content-Type: application/json` or `text/event-stream`.",
    source=f"{_MODERN}#sending-messages",
)
NOTIFICATION = Rule(
    "http-notification",
    "error",
    "A notification gets neither an empty 202 nor an HTTP error",
    why="A client parses any other answer as a message, and fails in the middle of the handshake.",
    fix="Answer a POST without an id with 202 Accepted and no body.",
    source=f"{_LEGACY}#sending-messages-to-the-server",
)
STATUS = Rule(
    "http-status",
    "error",
    "A response has the wrong HTTP status",
    why="Clients drop a result that comes with an error status, and tell the two eras apart by the status of "
    "a refusal.",
    fix="Send results with 200. In the modern era, send an unknown method with 404, and an unsupported "
    "revision or missing metadata with 400.",
    source=f"{_MODERN}#protocol-version-header",
)
GET = Rule(
    "http-get",
    "error",
    "A GET gets neither 405 nor a stream of the server's own messages",
    why="Legacy clients open a stream right after the handshake. They accept 405, report anything else as a "
    "failure, and take 404 for the end of their session.",
    fix="Answer GET with 405 Method Not Allowed, unless the server has messages of its own to stream.",
    source=f"{_LEGACY}#listening-for-messages-from-the-server",
)
METHOD = Rule(
    "http-method",
    "warning",
    "An HTTP method that the endpoint has no use for is not refused",
    why="Gateways apply their rules by method, and older clients learn from a 405 what is not on offer.",
    fix="Take messages by POST only. Answer others with 405, and in the modern era GET and DELETE too.",
    source=f"{_MODERN}#earlier-streamable-http-revisions",
)
MEDIA_TYPE = Rule(
    "http-media-type",
    "warning",
    "A request that is not labelled as JSON is served",
    why="Browsers send text/plain to any address without asking first, so this is one guard fewer between a "
    "web page and the server's tools.",
    fix="Refuse a POST whose Content-Type is not application/json with 415.",
    source=f"{_MODERN}#security--endpoint",
)
BAD_REQUEST = Rule(
    "http-bad-request",
    "warning",
    "A malformed request is not answered with a client error",
    why="A 5xx, a dropped connection or silence makes clients retry, and pages whoever runs the server.",
    fix="Answer a body that is no JSON-RPC message, or an Accept header that cannot be met, with a 4xx.",
    source=f"{_MODERN}#sending-messages",
)
HEADER_UNCHECKED = Rule(
    "http-header-unchecked",
    "error",
    "A missing or false request header is not refused as the modern era demands",
    why="Gateways route and authorise by these headers. If the body may say otherwise, they can be bypassed.",
    fix="Compare MCP-Protocol-Version, Mcp-Method, Mcp-Name and each Mcp-Param header with the body, and "
    "answer a difference with 400 and error -32020.",
    source=f"{_MODERN}#server-validation",
)
HEADER_REFUSED = Rule(
    "http-header-refused",
    "error",
    "A request is refused for a legal spelling of its headers",
    why="HTTP/2 proxies write header names in lower case, and clients encode a name outside ASCII in Base64.",
    fix="Compare header names without regard to case, and decode `=?base64?…?=` before comparing a value.",
    source=f"{_MODERN}#value-encoding",
)
REVISION_UNCHECKED = Rule(
    "http-revision-unchecked",
    "error",
    "A legacy request with an invalid MCP-Protocol-Version does not get 400",
    why="A newer client sends its own revision first, and falls back to the handshake only on a 400.",
    fix="Answer a revision that the server does not support with 400 Bad Request.",
    source=f"{_LEGACY}#protocol-version-header",
)
REVISION_REQUIRED = Rule(
    "http-revision-required",
    "warning",
    "A legacy request without MCP-Protocol-Version is refused",
    why="Clients of revision 2025-03-26 do not send the header.",
    fix="Without the header, assume the revision of the session, or else 2025-03-26.",
    source=f"{_LEGACY}#protocol-version-header",
)
SESSION_INVALID = Rule(
    "http-session-invalid",
    "error",
    "A session id holds characters other than visible ASCII",
    why="Clients and proxies alter or refuse such a header, and so lose the session.",
    fix="Use a random UUID.",
    source=f"{_LEGACY}#session-management",
)
SESSION_WEAK = Rule(
    "http-session-weak",
    "warning",
    "Session ids can be guessed",
    why="Whoever knows the id of a session can act in it, read its streams and end it.",
    fix="Draw each id from a secure source of randomness, as a version 4 UUID does.",
    source=f"{_LEGACY}#session-management",
)
SESSION_UNCHECKED = Rule(
    "http-session-unchecked",
    "warning",
    "A missing session id is refused without 400, or an unknown one does not get 404",
    why="After a restart every id is unknown, and only a 404 tells a client to begin a new session.",
    fix="Answer a missing Mcp-Session-Id with 400, and an unknown one with 404.",
    source=f"{_LEGACY}#session-management",
)
SESSION_ENDED = Rule(
    "http-session-ended",
    "error",
    "A request in a session that has ended does not get 404",
    why="Only a 404 tells a client to begin a new session. On anything else it fails until it is restarted.",
    fix="Forget the session on DELETE, and answer an id that is not known with 404 Not Found.",
    source=f"{_LEGACY}#session-management",
)
SESSION_MODERN = Rule(
    "http-session-modern",
    "warning",
    "A modern request is given a session id, or refused for having one",
    why="That era has no sessions, so its clients never send the id back.",
    fix="On modern requests, ignore Mcp-Session-Id and send none.",
    source=f"{_MODERN}#earlier-streamable-http-revisions",
)
EVENT_ID = Rule(
    "http-event-id",
    "error",
    "Two events of one session have the same id",
    why="A client that resumes from that id gets the messages of another request.",
    fix="Put the stream's identity in each event id, or send no ids.",
    source=f"{_LEGACY}#resumability-and-redelivery",
)
STREAM_OPEN = Rule(
    "http-stream-open",
    "warning",
    "A stream stays open after its response",
    why="Each request then holds a connection, until the client's pool or the server's limit runs out.",
    fix="End the stream once the response is written.",
    source=f"{_MODERN}#receiving-messages",
)
BUFFERING = Rule(
    "http-stream-buffered",
    "warning",
    "A modern event stream lacks `X-Accel-Buffering: no`",
    why="Behind nginx and its like, progress and change notifications are then held back.",
    fix="Add the header to every text/event-stream response.",
    source=f"{_MODERN}#receiving-messages",
)
ORIGIN = Rule(
    "http-origin",
    "error",
    "A request from a foreign Origin does not get 403",
    why="Any web page that the user opens can then call the server's tools, also on loopback or an intranet.",
    fix="Refuse with 403 every Origin that is not on a list. Waive this if every web page is meant to call.",
    source=f"{_MODERN}#security--endpoint",
)
HOST = Rule(
    "http-host",
    "warning",
    "A server on loopback serves a foreign Host",
    why="With DNS rebinding a web page reaches loopback under its own name, and its GET carries no Origin.",
    fix="Refuse every Host that is not on a list.",
    source=f"{_MODERN}#security--endpoint",
)
CORS = Rule(
    "http-cors",
    "warning",
    "CORS lets any web page read a local server, or use the user's credentials",
    why="The browser would have kept the page from sending requests and reading the answers.",
    fix="Name the allowed origins. Do not send `*` from a local server, and do not echo the Origin.",
    source=f"{_MODERN}#security--endpoint",
)
BINDING = Rule(
    "http-binding",
    "warning",
    "A server without auth listens beyond loopback",
    why="Everyone on the same network can call its tools.",
    fix="Bind to 127.0.0.1 unless told otherwise.",
    source=f"{_MODERN}#security--endpoint",
)
BODY_LIMIT = Rule(
    "http-body-limit",
    "warning",
    "A request larger than `limits.body_bytes` is not refused",
    why="A server that reads any body into memory can be brought down by one caller.",
    fix="Answer with 413 once a body passes a limit, whether or not it has a Content-Length.",
    source="https://modelcontextprotocol.io/specification/2026-07-28/server/tools#security-considerations",
)
DISCONNECT = Rule(
    "http-disconnect-fatal",
    "error",
    "The server stops answering after a client hangs up",
    why="Clients disconnect at any time, and modern ones cancel that way. One must not affect the others.",
    fix="Catch errors in reading a request and in writing to a stream, and end only that request.",
    source=f"{_MODERN}#cancellation",
)
LEAK = Rule(
    "http-connection-leak",
    "warning",
    "The server keeps connections whose clients have gone",
    why="Each one holds a file descriptor and whatever served it, until the process runs out.",
    fix="Notice the end of the connection while a stream is idle or a body is being read, and close it.",
    source=f"{_MODERN}#cancellation",
)
CONCURRENCY = Rule(
    "http-concurrency",
    "error",
    "A second client is refused, or requests that overlap are lost or mixed up",
    why="Hosts send requests in parallel, and all clients use the same ids. One may get another's answer.",
    fix="Keep no request's state in a shared object, and share no SDK transport between clients.",
    source=f"{_LEGACY}#streamable-http",
)
TRANSPORTS_DISAGREE = Rule(
    "transports-disagree",
    "error",
    "A server lists different things on stdio and on HTTP",
    why="One contract stands for both, so what was tested on one would not be what the other's users get.",
    fix="Build the server in one function that both entry points call.",
    source="https://modelcontextprotocol.io/specification/2026-07-28/basic/transports",
)
