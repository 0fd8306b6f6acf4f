"""Bearer tokens, checked on every request against the issuer's published keys."""

from urllib.parse import urlsplit

import jwt
from anyio import to_thread
from mcp.server.auth.middleware.auth_context import AuthContextMiddleware
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from .guards import refusal
from .log import log
from .scopes import Scopes
from .settings import AuthSettings

# Never the token's own word for it: that would let in "none", or a public key used as a shared secret.
ALGORITHMS = ["RS256", "ES256"]
METADATA_PATH = "/.well-known/oauth-protected-resource"


class RequireToken:
    """ASGI middleware. Only the metadata, which says where to get a token (RFC 9728), is public."""

    def __init__(self, app: ASGIApp, settings: AuthSettings, scopes: Scopes) -> None:
        self._app = AuthContextMiddleware(app)
        self._settings = settings
        self._scopes = scopes
        self._keys = jwt.PyJWKClient(settings.jwks_url, timeout=5)
        audience = urlsplit(settings.audience)
        self._metadata_url = audience._replace(path=METADATA_PATH + audience.path.rstrip("/"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = await self._admit(Request(scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send)

    async def _admit(self, request: Request) -> Response | None:
        if request.method == "GET" and request.scope["path"] in (METADATA_PATH, self._metadata_url.path):
            return JSONResponse(self._metadata())
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return self._challenge(401, "A bearer token is required.")
        try:
            # In a thread, since it may have to fetch the keys.
            token = await to_thread.run_sync(self._verify, bearer.strip())
        except (jwt.PyJWKClientConnectionError, jwt.PyJWKSetError, ValueError) as error:
            log("keys_unavailable", cause=type(error).__name__)
            return refusal(503, "Tokens cannot be checked just now.")
        except jwt.PyJWTError as error:
            log("token_refused", cause=type(error).__name__)
            return self._challenge(401, "The token is not valid.", "invalid_token")
        if self._scopes.every_request not in token.scopes:
            return self._challenge(403, "The token lacks a scope.", "insufficient_scope")
        request.scope["user"] = AuthenticatedUser(token)
        return None

    def _verify(self, bearer: str) -> AccessToken:
        claims = jwt.decode(
            bearer,
            self._keys.get_signing_key_from_jwt(bearer),
            algorithms=ALGORITHMS,
            issuer=self._settings.issuer,
            audience=self._settings.audience,
            # An issuer whose clock is a second ahead of ours is no reason to refuse a new token.
            options={"require": ["exp", "sub"], "verify_iat": False},
        )
        if not claims["sub"]:
            raise jwt.MissingRequiredClaimError("sub")
        scopes = claims.get("scope") or claims.get("scp") or []
        return AccessToken(
            token=bearer,
            subject=claims["sub"],
            client_id=str(claims.get("client_id") or claims.get("azp") or ""),
            scopes=list(map(str, scopes)) if isinstance(scopes, list) else str(scopes).split(),
        )

    def _challenge(self, status: int, text: str, error: str = "") -> Response:
        """Tells the client where to sign in, and which scopes to ask for."""
        scope = " ".join(self._scopes.supported())
        fields = {"error": error, "scope": scope, "resource_metadata": self._metadata_url.geturl()}
        challenge = ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)
        return refusal(status, text, {"WWW-Authenticate": f"Bearer {challenge}"})

    def _metadata(self) -> dict[str, object]:
        return {
            "resource": self._settings.audience,
            "authorization_servers": [self._settings.issuer],
            "scopes_supported": self._scopes.supported(),
            "bearer_methods_supported": ["header"],
        }
