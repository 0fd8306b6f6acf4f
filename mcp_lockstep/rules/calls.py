"""Faults that show when a server is called: in cases, in results, in generated calls, and leaks."""

from typing import Final

from mcp_lockstep.findings import Rule

_SPEC: Final = "https://modelcontextprotocol.io/specification/2026-07-28"

CASE_FAILED: Final = Rule(
    "case-failed",
    "error",
    "A call did not give what its case expects.",
    why="A case records behaviour that callers rely on and that no schema can state.",
    fix="Mend the server, or change the case if the new behaviour is meant.",
    source=f"{_SPEC}/server/tools#error-handling",
)
CASE_UNMATCHED: Final = Rule(
    "case-unmatched",
    "error",
    "A case names a tool or prompt that the server does not offer.",
    why="Such a case tests nothing. One that expects a refusal would even pass, since a server refuses "
    "whatever it does not know.",
    fix="Correct the name or delete the case. If only some servers offer the tool, say so under `tools` in "
    "lockstep.yml.",
    source=f"{_SPEC}/server/tools#listing-tools",
)
CASE_ARGUMENTS_INVALID: Final = Rule(
    "case-arguments-invalid",
    "error",
    "A case expects success from arguments that the tool's input schema refuses.",
    why="Hosts and models follow the schema, so none of them makes this call. Either the case is stale or "
    "the schema forbids something that should work.",
    fix="Correct the arguments or the schema. If the refusal is the point, expect `isError: true`.",
    source=f"{_SPEC}/server/tools#tool",
)
CALL_UNANSWERED: Final = Rule(
    "call-unanswered",
    "error",
    "A call got no answer within the timeout.",
    why="The host waits, and the user with it, until one of them gives up.",
    fix="Answer every call, with `isError: true` where the work cannot be done, and give whatever the "
    "handler waits for a deadline. Raise `timeout` for a tool that is honestly slow.",
    source=f"{_SPEC}/basic#responses",
)
CALL_CRASHED: Final = Rule(
    "call-crashed",
    "error",
    "The server went away in the middle of a call.",
    why="One bad call takes every tool from the user, and most hosts do not start the server again.",
    fix="Catch the failure in the handler and return it with `isError: true`.",
    source=f"{_SPEC}/server/tools#error-handling",
)

OUTPUT_SCHEMA_VIOLATED: Final = Rule(
    "output-schema-violated",
    "error",
    "A result's structuredContent does not fit the tool's output schema.",
    why="Servers must conform to the schema, and the official clients throw away a result that does not. "
    "Some do so for error results too, which hides the error's own message.",
    fix="Return what the schema describes, or correct the schema. Leave structuredContent out of an error "
    "result unless the schema covers it.",
    source=f"{_SPEC}/server/tools#output-schema",
)
RESULT_UNCHECKED: Final = Rule(
    "result-unchecked",
    "warning",
    "A result could not be held to the tool's output schema.",
    why="The schema is invalid, refers to another document or costs too much to apply. Clients that "
    "validate results meet the same obstacle, and a pass here would prove nothing.",
    fix="Make the output schema valid and self-contained.",
    source=f"{_SPEC}/server/tools#output-schema",
)
STRUCTURED_CONTENT_MISSING: Final = Rule(
    "structured-content-missing",
    "error",
    "A tool declares an output schema, but succeeded without structuredContent.",
    why="Servers must provide it, and the official clients fail the call without it.",
    fix="Return structuredContent on every path that succeeds, or remove the output schema.",
    source=f"{_SPEC}/server/tools#output-schema",
)
TEXT_FALLBACK_MISSING: Final = Rule(
    "text-fallback-missing",
    "warning",
    "A result has structuredContent and nothing in content.",
    why="A host that reads only content shows the model an empty result.",
    fix="Return the same data in a text block as well.",
    source=f"{_SPEC}/server/tools#structured-content",
)
CONTENT_UNREADABLE: Final = Rule(
    "content-unreadable",
    "error",
    "A result holds broken base64, a malformed MIME type, or a URI that is not one.",
    why="The specification requires each of them to be valid, and clients fail on decoding the result.",
    fix="Send plain base64 with no `data:` prefix, a MIME type such as image/png, and URIs with a scheme.",
    source=f"{_SPEC}/server/prompts#image-content",
)
TIMESTAMP_MALFORMED: Final = Rule(
    "timestamp-malformed",
    "warning",
    "The lastModified annotation of a result is not an ISO 8601 time.",
    why="Hosts sort and show content by it, and a strict client refuses the whole result.",
    fix="Write it like 2026-01-12T15:00:58Z.",
    source=f"{_SPEC}/server/resources#annotations",
)
EMBEDDED_RESOURCE_UNDECLARED: Final = Rule(
    "embedded-resource-undeclared",
    "warning",
    "A tool returns an embedded resource, but the server does not declare the resources capability.",
    why="A host cannot read the resource again by its URI.",
    fix="Serve resources, or return the content as a text or image block.",
    source=f"{_SPEC}/server/tools#embedded-resources",
)
INPUT_REQUEST_UNANSWERABLE: Final = Rule(
    "input-request-unanswerable",
    "error",
    "A result asks for more input in a way that the client cannot answer.",
    why="A server must ask only for what the client's capabilities allow, and must say what it needs. The "
    "gate declares no capability, like many hosts, and in those the call can never finish.",
    fix="Read the request's clientCapabilities first, and refuse with -32021 if one is missing. Put "
    "inputRequests or requestState in every input_required result.",
    source=f"{_SPEC}/basic/patterns/mrtr",
)
RESULT_TOO_LARGE: Final = Rule(
    "result-too-large",
    "error",
    "A result is larger than `limits.result_bytes`.",
    why="A result goes into the model's context whole. Hosts cut or refuse one that does not fit.",
    fix="Page or shorten the result, or return a resource link. Raise the limit in lockstep.yml if your "
    "clients can take more.",
    source=f"{_SPEC}/server/tools#resource-links",
)

VALID_CALL_REFUSED: Final = Rule(
    "valid-call-refused",
    "warning",
    "The handler calls arguments invalid that the schema allows.",
    why="The schema is all that a model knows of a tool, so it makes this call and is refused.",
    fix="State the handler's demands in the schema, or let the handler take what the schema allows.",
    source="https://github.com/modelcontextprotocol/servers/pull/4655",
)
INVALID_CALL_ACCEPTED: Final = Rule(
    "invalid-call-accepted",
    "warning",
    "A call that breaks the schema succeeds.",
    why="Hosts pass on whatever a model writes. A handler that does not check it works on missing or wrong "
    "values and reports success, so the model never corrects its call.",
    fix="Validate the arguments against the schema before the handler runs, or loosen the schema.",
    source=f"{_SPEC}/server/tools#security-considerations",
)
HANDLER_RAISED: Final = Rule(
    "handler-raised",
    "warning",
    "A generated call ends in an internal error.",
    why="The handler met input that it was not written for, and the model gets nothing that it can act on.",
    fix="Handle the input, or refuse it with `isError: true` and a sentence that says what is wrong.",
    source=f"{_SPEC}/server/tools#error-handling",
)
NON_ASCII_BROKEN: Final = Rule(
    "non-ascii-broken",
    "error",
    "A call fails, or comes back garbled, only when its text is not ASCII.",
    why="Messages must be UTF-8 and hosts send it unescaped, so the tool fails for most of the world's "
    "names and languages.",
    fix="Read and write the streams, and any file, as UTF-8 whatever the locale, and count lengths in bytes "
    "only where bytes are meant.",
    source="https://github.com/MemPalace/mempalace/pull/1060",
)

SECRET_LEAKED: Final = Rule(
    "secret-leaked",
    "error",
    "The server sent a credential to the client.",
    why="What a server sends goes to the model's provider and into transcripts, and a prompt injection can "
    "pass it on to anyone.",
    fix="Keep credentials out of results and descriptions, above all out of quoted upstream errors, URLs and "
    "headers. Replace the credential if it is real.",
    source=f"{_SPEC}/server/tools#security-considerations",
)
TOKEN_RETURNED: Final = Rule(
    "token-returned",
    "warning",
    "A successful result holds a bearer token that the gate did not pass in.",
    why="Handing out a token may be the tool's job, but the token then lives in every transcript.",
    fix="Keep the token on the server and return a handle, or waive this for the tool that issues tokens.",
    source=f"{_SPEC}/server/tools#security-considerations",
)
SECRET_LOGGED: Final = Rule(
    "secret-logged",
    "error",
    "The server wrote a credential to stderr or to a log message.",
    why="Hosts keep a server's logs in plain files, which users attach to bug reports.",
    fix="Log that a credential is set, never its value. Replace the credential if it is real.",
    source=f"{_SPEC}/server/utilities/logging#security",
)
SECRET_IN_CASE: Final = Rule(
    "secret-in-case",
    "error",
    "A case file holds a credential.",
    why="Cases are committed, so everyone who can read the repository or its history has it.",
    fix="Pass it to the server as ${NAME} in lockstep.yml, and replace it. Put the word `example` in a "
    "made-up one.",
    source=f"{_SPEC}/basic#auth",
)
STACK_TRACE_LEAKED: Final = Rule(
    "stack-trace-leaked",
    "warning",
    "An error sent to the client holds a stack trace.",
    why="It shows paths, libraries and source lines to anyone who can make a call fail, and tells the model "
    "nothing that it can act on.",
    fix="Write the trace to stderr, and send one sentence that says what went wrong.",
    source="https://github.com/HKUDS/OpenSpace/issues/19",
)
