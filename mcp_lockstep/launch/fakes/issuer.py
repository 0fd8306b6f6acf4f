"""The local issuer: it publishes a key that lives as long as the run, and signs tokens with it."""

import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any, Final

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm

from mcp_lockstep import secrets
from mcp_lockstep.config import Identity
from mcp_lockstep.config.servers import Server, fill_in
from mcp_lockstep.launch.fakes.loopback import OneRequestHandler, listening

# The one algorithm that RFC 9068 obliges every resource server to accept.
ALGORITHM: Final = "RS256"
_KEY_ID: Final = "mcp-lockstep"
_LIFETIME_SECONDS: Final = 24 * 3600
# A server that follows RFC 9068 takes only the first, and some JWT libraries by default only the second.
TOKEN_TYPES: Final = ("at+jwt", "JWT")
_JWKS_PATH: Final = "/.well-known/jwks.json"
_METADATA_PATHS: Final = ("/.well-known/oauth-authorization-server", "/.well-known/openid-configuration")
_making_a_key: Final = threading.Lock()


class Issuer:
    def __init__(self, url: str) -> None:
        self.url = url
        self.jwks_url = url + _JWKS_PATH
        self.token_type = TOKEN_TYPES[0]

    def trusted_by(self, server: Server) -> Server:
        """The server with its `auth.env` in its `http.env`. Whoever starts it fills in `{audience}`."""
        assert server.auth
        assert server.http
        env = fill_in(server.auth.env, {"issuer": self.url, "jwks_url": self.jwks_url})
        return replace(server.reaching(self.url), http=replace(server.http, env={**server.http.env, **env}))

    def headers(self, identity: Identity, audience: str) -> dict[str, str]:
        return bearer(self.token(identity, audience))

    def token(self, identity: Identity, audience: str) -> str:
        return self.sign(self.claims(identity, audience))

    def claims(self, identity: Identity, audience: str) -> dict[str, Any]:
        now = int(time.time())
        return {
            "iss": self.url,
            "sub": identity.subject,
            "aud": audience,
            "iat": now,
            "exp": now + _LIFETIME_SECONDS,
            "jti": os.urandom(8).hex(),
            "client_id": "mcp-lockstep",
            "scope": " ".join(identity.scopes),
            **identity.claims,
        }

    def sign(self, claims: Mapping[str, Any], *, key: str | None = "published") -> str:
        """Sign a token. Only the key named `published` is in the JWKS. With None the token is unsigned."""
        private, algorithm = (_key(key), ALGORITHM) if key else ("", "none")
        token = jwt.encode(dict(claims), private, algorithm, headers={"kid": _KEY_ID, "typ": self.token_type})
        secrets.register("the bearer token", token)
        return token

    def _serve(self, handler: OneRequestHandler) -> None:
        document = self._document(handler.path.partition("?")[0])
        body = json.dumps(document or {"error": "not_found"}).encode()
        headers = {"content-type": "application/json", "content-length": str(len(body))}
        handler.begin(200 if document else 404, headers)
        handler.wfile.write(body)

    def _document(self, path: str) -> dict[str, Any] | None:
        if path == _JWKS_PATH:
            public = RSAAlgorithm.to_jwk(_key("published").public_key(), as_dict=True)
            del public["key_ops"]  # RFC 7517 advises against giving it beside `use`.
            return {"keys": [{**public, "kid": _KEY_ID, "use": "sig", "alg": ALGORITHM}]}
        if path in _METADATA_PATHS:
            # Libraries refuse metadata without the two endpoints, though no flow is run against them.
            return {
                "issuer": self.url,
                "jwks_uri": self.jwks_url,
                "authorization_endpoint": f"{self.url}/authorize",
                "token_endpoint": f"{self.url}/token",
                "response_types_supported": ["code"],
                "code_challenge_methods_supported": ["S256"],
                "subject_types_supported": ["public"],
                "id_token_signing_alg_values_supported": [ALGORITHM],
            }
        return None


@contextmanager
def local_issuer() -> Iterator[Issuer]:
    with listening() as listener:
        issuer = Issuer(listener.url)
        listener.handle = issuer._serve
        yield issuer


def bearer(token: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"}


def _key(name: str) -> rsa.RSAPrivateKey:
    with _making_a_key:
        return _made_key(name)


@cache
def _made_key(name: str) -> rsa.RSAPrivateKey:
    return rsa.generate_private_key(public_exponent=65537, key_size=2048)
