"""Checking which tokens a server with `auth` accepts, and whether its refusal leads a client to one.

The only tool called is one that does not exist, unless a waiver lets callers in without a token. Read-only
tools are then called too, to see how far such a caller gets.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import urljoin, urlsplit

from mcp_lockstep.checks.wire.shared_caches import check_shared_caches
from mcp_lockstep.client.client import OPENING, TOOLS, greet, read_list
from mcp_lockstep.client.http.exchange import Response, fetch
from mcp_lockstep.client.http.http_client import HttpClient, attach
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.model import Entry, is_read_only
from mcp_lockstep.documents.walk import member
from mcp_lockstep.driver import leaks
from mcp_lockstep.driver.connections import serving
from mcp_lockstep.eras import Era
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.endpoint import Endpoint
from mcp_lockstep.reports.policy import is_waived
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

if TYPE_CHECKING:  # Its libraries are installed only where a server has `auth`.
    from mcp_lockstep.launch.fakes.issuer import Issuer

FIRST_WITH_METADATA: Final = "2025-06-18"
"""In earlier revisions a client looks for the authorization server at the endpoint's own origin."""
_WELL_KNOWN: Final = "/.well-known/oauth-protected-resource"
_PARAMETER: Final = re.compile(r'([\w-]+)\s*=\s*(?:"((?:\\.|[^"\\])*)"|([^\s,]*))')


def challenge(response: Response) -> dict[str, str] | None:
    """The parameters of a response's Bearer challenge, if it has one."""
    header = response.head.headers.get("www-authenticate", "")
    bearer = re.search(r"(?i)(?:^|,)\s*bearer(?=[\s,]|$)", header)
    if bearer is None:
        return None
    found = _PARAMETER.findall(header, bearer.end())
    return {name.lower(): quoted or bare for name, quoted, bare in reversed(found)}


SCOPE_NOT_NAMED: Final = Rule(
    "scope-not-named",
    "warning",
    "The server does not tell clients which scope it needs",
    group="auth",
    why="A client asks the user for the scopes that it was told of, and is refused again with the new token.",
    fix='Put `scope="..."` in the challenge or `scopes_supported` in the metadata, and send '
    '`error="insufficient_scope"` with a 403.',
    source=f"{SPEC}/basic/authorization#scope-challenge-handling",
)
RESOURCE_METADATA_BROKEN: Final = Rule(
    "resource-metadata-broken",
    "error",
    "The protected-resource metadata is missing, or names another resource or issuer",
    group="auth",
    why="Clients find the authorization server only through this document, and reject one that describes "
    "another resource. Nobody can sign in.",
    fix="Serve JSON with `resource` and `authorization_servers`, without asking for a token, at "
    "/.well-known/oauth-protected-resource followed by the endpoint's path.",
    source=f"{SPEC}/basic/authorization/authorization-server-discovery#authorization-server-location",
)


def check_metadata(
    endpoint: Endpoint, offered: Mapping[str, str], claims: Mapping[str, Any], *, scoped: bool, timeout: float
) -> Iterator[Finding]:
    """`offered` is the challenge of a request without a token, and `claims` are those of a good token."""
    for path in metadata_paths(endpoint, offered.get("resource_metadata")):
        response = fetch(
            replace(endpoint.with_token(None), url=urljoin(endpoint.url, path)), "GET", timeout=timeout
        )
        if response.status == 200:
            break
    metadata = response.message
    if response.status != 200 or not metadata:
        fault = f"asked for {excerpt(path, 120)}, the server {response.describe()} and no metadata"
    else:
        fault = _metadata_fault(metadata, endpoint.url, claims)
    if fault:
        yield RESOURCE_METADATA_BROKEN.finding(fault, evidence=response.evidence)
    elif scoped and not offered.get("scope") and not metadata.get("scopes_supported"):
        yield SCOPE_NOT_NAMED.finding("neither the 401's challenge nor the metadata names a scope")


def metadata_paths(endpoint: Endpoint, named: str | None) -> list[str]:
    """The paths at which to look for the metadata. A named URL's host is dropped: it may be public."""
    if named:
        path = re.sub(r"^[^/]*//[^/]*", "", named).lstrip("/")
        return [f"/{path}"]
    return [_WELL_KNOWN + urlsplit(endpoint.url).path.rstrip("/"), _WELL_KNOWN]


def _metadata_fault(metadata: Mapping[str, Any], url: str, claims: Mapping[str, Any]) -> str:
    resource, issuers = metadata.get("resource"), metadata.get("authorization_servers")
    audiences = claims["aud"] if isinstance(claims["aud"], list) else [claims["aud"]]
    # Clients also take a resource that lies above the endpoint, such as its origin.
    parent = f"{str(resource).rstrip('/')}/"
    if not re.match(r"\w+:/*[^/]", parent) or not any(
        f"{address}/".startswith(parent) for address in (url, *audiences)
    ):
        return f"the metadata's resource is {excerpt(resource, 120)}, not this endpoint"
    named = [str(issuer).rstrip("/") for issuer in issuers] if isinstance(issuers, list) else []
    if claims["iss"] not in named:
        return "the metadata's authorization_servers do not name the issuer whose tokens the server takes"
    return ""


# Far beyond the leeway that any verifier gives to clocks.
_HOUR: Final = 3600


@dataclass(frozen=True)
class Credential:
    name: str
    """The `path` of its findings, by which a waiver can single it out."""
    description: str
    token: str | None
    status: int = 401
    explained_by: tuple[str, ...] = ("no-token", "garbage")
    """If the server accepts one of these credentials, this one gets no finding of its own."""


def bad_credentials(issuer: "Issuer", good: Mapping[str, Any], scopes: Sequence[str]) -> Iterator[Credential]:
    def signed(**changes: Any) -> str:
        return issuer.sign({name: value for name, value in {**good, **changes}.items() if value is not None})

    now = good["iat"]
    yield Credential("no-token", "no token", None, explained_by=())
    yield Credential("garbage", "a token that is no JWT", "not-a-token", explained_by=("no-token",))
    yield Credential("wrong-key", "a token signed with an unknown key", issuer.sign(good, key="unpublished"))
    yield Credential("unsigned", "an unsigned token (alg: none)", issuer.sign(good, key=None))
    yield Credential("expired", "an expired token", signed(iat=now - 2 * _HOUR, exp=now - _HOUR))
    yield Credential("not-yet-valid", "a token that is not yet valid", signed(nbf=now + _HOUR))
    yield Credential("no-expiry", "a token that never expires", signed(exp=None))
    yield Credential("wrong-issuer", "a token from another issuer", signed(iss=f"{issuer.url}/other"))
    yield Credential("wrong-audience", "a token for another audience", signed(aud="urn:mcp-lockstep:other"))
    yield Credential(
        "no-audience",
        "a token for no audience",
        signed(aud=None),
        explained_by=(*Credential.explained_by, "wrong-audience"),
    )
    for scope in scopes:
        # The identity's other scopes are left out: they might imply this one. The x catches substring tests.
        held = " ".join(f"{name}x" if name == scope else name for name in scopes)
        token = signed(scope=held, scp=None)
        yield Credential("missing-scope", f"a token without the scope {scope}", token, 403)


ArgumentsFor = Callable[[Entry], dict[str, Any] | None]
"""Harmless arguments for a read-only tool, or None if there are none."""

_NO_SUCH_TOOL: Final = {"name": "mcp-lockstep-no-such-tool", "arguments": {}}
_NO_TOKEN: Final = "no-token"
_REFUSALS: Final = (401, 403)
_SESSION_METHODS: Final = ("GET", "DELETE")
_NOT_OFFERED: Final = 405


def check_auth(
    server: Server, era: Era, config: Config, arguments_for: ArgumentsFor = lambda tool: {}
) -> list[Finding]:
    with serving(server, config) as served:
        endpoint, issuer = served.endpoint, served.fakes.issuer
        assert issuer
        findings = list(_check_tokens(server, era, config, endpoint, issuer, arguments_for))
    findings += leaks.scan_stderr(endpoint.process.log() if endpoint.process else "")
    return [replace(finding, server=server.name, era=era, transport="http") for finding in findings]


@dataclass(frozen=True)
class _TokenAttempt:
    request: str
    credential: Credential
    response: Response
    accepted: bool
    tool: str | None = None


def _request_with_token(client: HttpClient, request: str, token: str | None) -> Response:
    """Make a request of the client's session with any token."""
    authorization = {"Authorization": token and f"Bearer {token}"}
    if request in _SESSION_METHODS:
        return client.fetch(request, {**client.transport.headers(), **authorization}, head_only=True)
    if request == OPENING[client.era]:
        return client.post(client.opening(), authorization)
    return client.post(
        client.message(request, _NO_SUCH_TOOL if request == "tools/call" else {}), authorization
    )


def _attempts(
    client: HttpClient, request: str, credentials: Sequence[Credential], usual: Response
) -> Iterator[_TokenAttempt]:
    """Try each credential. It counts as accepted if it gets a result, or just what the good token got."""
    for credential in credentials:
        response = _request_with_token(client, request, credential.token)
        if response.status == _NOT_OFFERED and request in _SESSION_METHODS:
            return
        alike = response.status and (response.status, response.code) == (usual.status, usual.code)
        accepted = bool(alike or (response.head.ok and "error" not in response.message))
        yield _TokenAttempt(request, credential, response, accepted)
        # The session is gone, or each further attempt would cost a timeout.
        if (accepted and request == "DELETE") or not response.status:
            return


GOOD_TOKEN_REFUSED: Final = Rule(
    "good-token-refused",
    "error",
    "A valid token from the local issuer was refused",
    group="auth",
    why="A server that refuses everyone passes every other auth check and serves nobody.",
    fix="Pass {issuer}, {jwks_url} and {audience} to the server in `auth.env`, accept RS256, and give the "
    "identity the scopes and claims that the server asks for.",
    source=f"{SPEC}/basic/authorization#token-handling",
)
SESSION_NOT_BOUND: Final = Rule(
    "session-not-bound",
    "error",
    "One user's session can be used with another user's token",
    group="auth",
    why="Any user who learns a session id can read that session's messages, act in it or end it. "
    "The specification only recommends the binding; it is an error here because it exposes users' data.",
    fix="Store the token's subject with the session, and answer any other with 404.",
    source=f"{LEGACY_SPEC}/basic/security_best_practices#session-hijacking",
)


def _check_tokens(
    server: Server,
    era: Era,
    config: Config,
    endpoint: Endpoint,
    issuer: "Issuer",
    arguments_for: ArgumentsFor,
) -> Iterator[Finding]:
    identity = config.identity(server)
    claims = issuer.claims(identity, endpoint.audience)
    scopes = server.auth.scopes if server.auth else ()
    bad, token = list(bad_credentials(issuer, claims, scopes)), issuer.sign(claims)
    others = (user for user in config.identities.values() if user.subject != identity.subject)
    other = next(others, replace(identity, name="another user", subject=f"not-{identity.subject}"))
    stranger = Credential("other-user", "another user's token", issuer.token(other, endpoint.audience))
    attempts: list[_TokenAttempt] = []
    intrusions: list[_TokenAttempt] = []
    tool_calls: list[_TokenAttempt] = []
    anonymous = BAD_TOKEN_ACCEPTED.finding("", server=server.name, era=era, transport="http", path=_NO_TOKEN)
    lists_to_anyone = is_waived(anonymous, config)
    with attach(server, era, endpoint.with_token(token), timeout=config.timeout) as client:
        for request in _requests(client):
            # The good token goes first, so that a server which remembers it is found out.
            usual = Response() if request == "DELETE" else _request_with_token(client, request, token)
            if usual.status in _REFUSALS:
                message = f"on {request} with a valid token the server {usual.describe()}"
                yield GOOD_TOKEN_REFUSED.finding(message, identity=identity.name, evidence=usual.evidence)
                return
            attempts += (tried := list(_attempts(client, request, bad, usual)))
            if lists_to_anyone and request == "tools/call":
                tool_calls = list(_call_real_tools(client, bad, arguments_for))
            # Where a bad token gets in, another user's token needs no finding of its own.
            if client.transport.session and not any(attempt.accepted for attempt in tried):
                intrusions += _attempts(client, request, [stranger], usual)
    if lists_to_anyone:
        yield from _findings_beyond_waiver(attempts, tool_calls)
    else:
        yield from _acceptance_findings(attempts)
    yield from _refusal_findings([attempt for attempt in attempts if not attempt.accepted])
    if entered := [attempt for attempt in intrusions if attempt.accepted]:
        message = "a session is served with another user's token"
        yield SESSION_NOT_BOUND.finding(message, evidence=_evidence(entered))
    # A server that never answers 401 has a finding already, and no client would look for its metadata.
    refusal = next((attempt.response for attempt in attempts if attempt.response.status == 401), None)
    if refusal and client.revision >= FIRST_WITH_METADATA:
        offered = challenge(refusal) or {}
        yield from check_metadata(endpoint, offered, claims, scoped=bool(scopes), timeout=config.timeout)
    if era == "modern":
        callers = (identity, other, *config.identities.values())
        tokens: dict[str, str | None] = {
            caller.name: issuer.token(caller, endpoint.audience) for caller in callers
        }
        if lists_to_anyone:
            tokens["a caller with no token"] = None
        yield from check_shared_caches(server, endpoint, tokens, config.timeout)


def _call_real_tools(
    client: HttpClient, credentials: Sequence[Credential], arguments_for: ArgumentsFor
) -> Iterator[_TokenAttempt]:
    """Try bad tokens on each read-only tool that takes the good one: a handler may check tokens itself."""
    for tool in filter(is_read_only, read_list(client, TOOLS).items):
        if (arguments := arguments_for(tool)) is None:
            continue
        params = {"name": tool.get("name"), "arguments": arguments}
        if not _succeeded(client.post(client.message("tools/call", params))):
            continue
        for credential in credentials:
            authorization = {"Authorization": credential.token and f"Bearer {credential.token}"}
            response = client.post(client.message("tools/call", params), authorization)
            yield _TokenAttempt(
                "tools/call", credential, response, _succeeded(response), str(tool.get("name"))
            )
            if not response.status or (credential.token is None and _succeeded(response)):
                break


def _succeeded(response: Response) -> bool:
    return "result" in response.message and member(response.message, "result").get("isError") is not True


def _requests(client: HttpClient) -> Iterator[str]:
    """The requests to try: the opening, then those that follow once a good token has opened the session."""
    yield OPENING[client.era]
    greet(client)
    yield from ("tools/list", "tools/call")
    if client.transport.session:
        yield from _SESSION_METHODS


BAD_TOKEN_ACCEPTED: Final = Rule(
    "bad-token-accepted",
    "error",
    "A request was served without a token, or with one that is invalid or lacks a required scope",
    group="auth",
    why="Whoever can reach the endpoint, or holds a token that is old or meant for another service, can act "
    "as a user. A session id is no proof of identity.",
    fix="On every request, have a JWT library verify the signature, `iss`, `aud`, `exp` and `nbf`, with a "
    "fixed list of algorithms and `exp` required. Then compare whole scopes.",
    source=f"{SPEC}/basic/authorization#token-handling",
)


def _acceptance_findings(attempts: Sequence[_TokenAttempt]) -> Iterator[Finding]:
    accepted = [attempt for attempt in attempts if attempt.accepted]
    passed = {(attempt.request, attempt.tool, attempt.credential.name) for attempt in accepted}
    unexplained: dict[Credential, list[_TokenAttempt]] = {}
    for attempt in accepted:
        if not any(
            (attempt.request, attempt.tool, name) in passed for name in attempt.credential.explained_by
        ):
            unexplained.setdefault(attempt.credential, []).append(attempt)
    for credential, own in unexplained.items():
        message = f"a request with {credential.description} is served"
        yield BAD_TOKEN_ACCEPTED.finding(message, path=credential.name, evidence=_evidence(own))


def _findings_beyond_waiver(
    attempts: Sequence[_TokenAttempt], tool_calls: Sequence[_TokenAttempt]
) -> Iterator[Finding]:
    """A waiver of `no-token` covers the opening and the list. A call without a token is still reported."""
    anonymous_calls = [
        attempt
        for attempt in (*tool_calls, *attempts)
        if attempt.request == "tools/call" and attempt.credential.token is None
    ]
    real = [attempt for attempt in anonymous_calls if attempt.tool]
    guarded = any(attempt.response.status and not attempt.accepted for attempt in real)
    for attempt in anonymous_calls:
        # A tool that refuses the caller shows that tokens are checked, though only after the tool is found.
        if attempt.accepted and (attempt.tool or not guarded):
            what = "the tool runs" if attempt.tool else "a call gets as far as looking up its tool"
            yield BAD_TOKEN_ACCEPTED.finding(
                f"with no token, {what}; the waiver of `{_NO_TOKEN}` does not cover calls",
                tool=attempt.tool or str(_NO_SUCH_TOOL["name"]),
                path="anonymous-call",
                evidence=_evidence([attempt]),
            )
    yield from _acceptance_findings([*attempts, *tool_calls])


def _refusal_findings(refused: Sequence[_TokenAttempt]) -> Iterator[Finding]:
    """The first fault of each kind, among the tokens that are due a 401 and among those due a 403."""
    first: dict[tuple[str, int], Finding] = {}
    for attempt in refused:
        if fault := _refusal_fault(attempt):
            first.setdefault(
                (fault.rule, attempt.credential.status), replace(fault, evidence=_evidence([attempt]))
            )
    yield from first.values()


AUTH_STATUS_WRONG: Final = Rule(
    "auth-status-wrong",
    "error",
    "A refusal did not have status 401 for a missing or invalid token, or 403 for a missing scope",
    group="auth",
    why="Clients sign in or refresh on 401, and ask for more scope on 403. On anything else they just fail.",
    fix="Check the token before the request reaches the MCP handler, and catch every error of the verifier.",
    source=f"{SPEC}/basic/authorization#error-handling",
)
CHALLENGE_MISSING: Final = Rule(
    "challenge-missing",
    "error",
    "A 401 came without a `WWW-Authenticate: Bearer` header",
    group="auth",
    why="The challenge is how a client learns that signing in would help, and where to begin.",
    fix='Send `WWW-Authenticate: Bearer resource_metadata="URL"` with every 401.',
    source=f"{SPEC}/basic/authorization/authorization-server-discovery#protected-resource-metadata-discovery-requirements",
)


def _refusal_fault(refusal: _TokenAttempt) -> Finding | None:
    credential, response = refusal.credential, refusal.response
    offered = challenge(response)
    if response.status != credential.status:
        message = f"given {credential.description}, the server {response.describe()}"
        return AUTH_STATUS_WRONG.finding(f"{message}, where {credential.status} is due", path=credential.name)
    if response.status == 401 and offered is None:
        return CHALLENGE_MISSING.finding(f"the 401 for {credential.description} has no Bearer challenge")
    if response.status == 403 and (offered or {}).get("error") != "insufficient_scope":
        return SCOPE_NOT_NAMED.finding(
            f'the 403 for {credential.description} lacks error="insufficient_scope"'
        )
    return None


def _evidence(attempts: Sequence[_TokenAttempt]) -> str:
    """The requests differ by era. They are evidence, not message, so that a report shows one cause once."""
    first = attempts[0].response
    requests = (
        f"{attempt.request} of {attempt.tool}" if attempt.tool else attempt.request for attempt in attempts
    )
    return f"on {', '.join(requests)}: {first.evidence or first.describe()}"
