"""Rules about negotiation, and about what each era asks of a server that claims it."""

from mcp_lockstep.findings import Rule

_SPEC = "https://modelcontextprotocol.io/specification/2026-07-28"
_LEGACY = "https://modelcontextprotocol.io/specification/2025-11-25"

ERA_NOT_SPOKEN = Rule(
    "era-not-spoken",
    "error",
    "The server does not speak an era that is declared for it",
    why="A client of that era cannot connect. Only initialize proves the legacy era and only server/discover "
    "the modern one: a legacy server often answers a modern tools/list.",
    fix="Serve the era, or take it out of `eras` in lockstep.yml.",
    source=f"{_SPEC}/basic/versioning",
)
DISCOVER_FATAL = Rule(
    "discover-kills-server",
    "warning",
    "A legacy server exits or hangs on server/discover",
    why="A client of both eras opens with server/discover, and falls back to initialize on the same process.",
    fix="Answer an unknown method with error -32601 and keep reading, also before initialize. Upgrading "
    "the SDK usually does it.",
    source=f"{_SPEC}/basic/transports/stdio#backward-compatibility",
)
UNHELPFUL_REFUSAL = Rule(
    "initialize-refusal-unclear",
    "warning",
    "A modern-only server does not tell a legacy client which revisions it speaks",
    why="The error from initialize is all that the user of a legacy client gets to see.",
    fix="Answer initialize with an error that names the supported revisions.",
    source=f"{_SPEC}/basic/versioning",
)
NEGOTIATION = Rule(
    "revision-negotiation",
    "error",
    "An unsupported revision is not met with a supported one",
    why="A newer client depends on the answer to find common ground. A server that echoes any revision "
    "promises what it cannot do, and one that offers none turns the client away.",
    fix="Legacy: answer initialize with the requested revision if you support it, else with your newest. "
    "Modern: refuse with error -32022, and `supported` and `requested` in its data.",
    source=f"{_LEGACY}/basic/lifecycle#version-negotiation",
)
OLD_COUNTER_OFFER = Rule(
    "revision-not-newest",
    "warning",
    "A client with an unknown revision is offered an old one",
    why="A newer client then goes without features that both sides have, such as structured results.",
    fix="Answer an unknown revision with the newest that the server supports.",
    source=f"{_LEGACY}/basic/lifecycle#version-negotiation",
)
METADATA_UNCHECKED = Rule(
    "metadata-not-required",
    "error",
    "A modern request is served although it lacks required metadata",
    why="The revision and the client's capabilities come with each request. Without them the server guesses.",
    fix="Refuse a request that lacks either in its _meta with error -32602.",
    source=f"{_SPEC}/basic#_meta",
)
FIRST_REQUEST_ONLY = Rule(
    "metadata-checked-once",
    "warning",
    "Modern metadata is checked only until one request has passed",
    why="Each request stands alone, so each must be checked. The specification requires it, but the official "
    "TypeScript SDK checks only the first on stdio, and a client that keeps to one revision is not hurt.",
    fix="Check the revision and capabilities of every request, or waive this while your SDK does not.",
    source=f"{_SPEC}/basic#statelessness",
)
STATEFUL = Rule(
    "discover-required",
    "error",
    "A modern server serves requests only after server/discover",
    why="The modern era has no handshake. A client may open with any request.",
    fix="Take the revision and the capabilities from each request's _meta.",
    source=f"{_SPEC}/server/discover",
)
RESULT_TYPE = Rule(
    "result-type",
    "error",
    "A modern result has no valid resultType",
    why="It tells a finished result from a request for input. Modern clients refuse a result without it.",
    fix='Add "resultType": "complete" to every finished result.',
    source=f"{_SPEC}/basic#resulttype",
)
CACHE_HINTS = Rule(
    "cache-hints",
    "error",
    "A modern result lacks valid caching hints",
    why="Modern clients validate ttlMs and cacheScope on discovery, lists and resource reads, and refuse the "
    "result without them.",
    fix='Add them, with one scope for all pages of a list. "ttlMs": 0 and "cacheScope": "private" are always '
    "safe.",
    source=f"{_SPEC}/server/utilities/caching",
)
SERVER_INFO = Rule(
    "server-info-missing",
    "warning",
    "A modern server does not say who it is",
    why="Hosts show the name and version to their users, and put them in bug reports.",
    fix="Put io.modelcontextprotocol/serverInfo, with a name and a version, in each result's _meta.",
    source=f"{_SPEC}/server/discover",
)
RESERVED_CODE = Rule(
    "reserved-error-code",
    "error",
    "A modern error has a code that is retired or reserved",
    why="The specification reserves -32020 to -32099 and has retired -32002, so clients misread them.",
    fix="Use -32602 for a missing resource, and codes outside -32768 to -32000 for your own errors.",
    source=f"{_SPEC}/basic#error-codes",
)
LEGACY_CODE = Rule(
    "legacy-error-code",
    "warning",
    "A modern error has a code from -32000 to -32019",
    why="SDKs gave these codes meanings of their own, such as a closed connection or a timeout.",
    fix="Use a standard JSON-RPC code, or one outside -32768 to -32000.",
    source=f"{_SPEC}/basic#error-codes",
)
SUBSCRIPTION = Rule(
    "subscription-broken",
    "error",
    "Change notifications do not follow subscriptions/listen",
    why="A modern client hears of changes only on a subscription, and tells subscriptions apart by id.",
    fix="Acknowledge subscriptions/listen first, put its id in each notification's _meta, and send only the "
    "kinds that it asked for. Declare listChanged only if you serve it.",
    source=f"{_SPEC}/basic/patterns/subscriptions",
)
