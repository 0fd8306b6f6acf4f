"""Whether a refusal leads a client to a token: the challenge, and the protected-resource metadata."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, Final
from urllib.parse import urljoin, urlsplit

from mcp_lockstep.client.http.fetch import Response, fetch
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.endpoint import Endpoint
from mcp_lockstep.rules import SPEC, Rule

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
