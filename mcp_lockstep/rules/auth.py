"""What a server that takes bearer tokens must refuse, and how it tells a client where to get one."""

from typing import Final

from mcp_lockstep.findings import Rule

_SPEC: Final = "https://modelcontextprotocol.io/specification"
_AUTH: Final = f"{_SPEC}/2026-07-28/basic/authorization"

BAD_TOKEN_ACCEPTED: Final = Rule(
    "bad-token-accepted",
    "error",
    "A request was served without a token, or with one that is invalid or lacks a required scope.",
    why="Whoever can reach the endpoint, or holds a token that is old or meant for another service, can act "
    "as a user. A session id is no proof of identity.",
    fix="On every request, have a JWT library verify the signature, `iss`, `aud`, `exp` and `nbf`, with a "
    "fixed list of algorithms and `exp` required. Then compare whole scopes.",
    source=f"{_AUTH}#token-handling",
)
GOOD_TOKEN_REFUSED: Final = Rule(
    "good-token-refused",
    "error",
    "A valid token from the local issuer was refused.",
    why="A server that refuses everyone passes every other auth check and serves nobody.",
    fix="Pass {issuer}, {jwks_url} and {audience} to the server in `auth.env`, accept RS256, and give the "
    "identity the scopes and claims that the server asks for.",
    source=f"{_AUTH}#token-handling",
)
AUTH_STATUS_WRONG: Final = Rule(
    "auth-status-wrong",
    "error",
    "A refusal did not have status 401 for a missing or invalid token, or 403 for a missing scope.",
    why="Clients sign in or refresh on 401, and ask for more scope on 403. On anything else they just fail.",
    fix="Check the token before the request reaches the MCP handler, and catch every error of the verifier.",
    source=f"{_AUTH}#error-handling",
)
CHALLENGE_MISSING: Final = Rule(
    "challenge-missing",
    "error",
    "A 401 came without a `WWW-Authenticate: Bearer` header.",
    why="The challenge is how a client learns that signing in would help, and where to begin.",
    fix='Send `WWW-Authenticate: Bearer resource_metadata="URL"` with every 401.',
    source=f"{_AUTH}/authorization-server-discovery#protected-resource-metadata-discovery-requirements",
)
SCOPE_NOT_NAMED: Final = Rule(
    "scope-not-named",
    "warning",
    "The server does not tell clients which scope it needs.",
    why="A client asks the user for the scopes that it was told of, and is refused again with the new token.",
    fix='Put `scope="..."` in the challenge or `scopes_supported` in the metadata, and send '
    '`error="insufficient_scope"` with a 403.',
    source=f"{_AUTH}#scope-challenge-handling",
)
RESOURCE_METADATA_BROKEN: Final = Rule(
    "resource-metadata-broken",
    "error",
    "The protected-resource metadata is missing, or names another resource or issuer.",
    why="Clients find the authorization server only through this document, and reject one that describes "
    "another resource. Nobody can sign in.",
    fix="Serve JSON with `resource` and `authorization_servers`, without asking for a token, at "
    "/.well-known/oauth-protected-resource followed by the endpoint's path.",
    source=f"{_AUTH}/authorization-server-discovery#authorization-server-location",
)
SESSION_NOT_BOUND: Final = Rule(
    "session-not-bound",
    "error",
    "One user's session can be used with another user's token.",
    why="Any user who learns a session id can read that session's messages, act in it or end it.",
    fix="Store the token's subject with the session, and answer any other with 404.",
    source=f"{_SPEC}/2025-11-25/basic/transports#session-management",
)
TOKEN_PASSED_ON: Final = Rule(
    "token-passed-on",
    "error",
    "The caller's token was sent to the upstream service.",
    why="The upstream, and whoever reads its logs, can then call this server as that user.",
    fix="Call the upstream with a credential that was issued for it.",
    source=f"{_AUTH}/security-considerations#access-token-privilege-restriction",
)
IDENTITIES_DISAGREE: Final = Rule(
    "identities-disagree",
    "error",
    "Two identities that share a contract are offered different things.",
    why="One file cannot hold both, and whichever was approved, the other caller's contract would fail.",
    fix="Give one of them a `contract` of its own in lockstep.yml, or mend the server.",
    source=f"{_SPEC}/2026-07-28/server/tools#capabilities",
)
