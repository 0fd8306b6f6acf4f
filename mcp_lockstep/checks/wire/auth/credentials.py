"""The credentials that a server must refuse. Each differs from a good token in one respect."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Final

if TYPE_CHECKING:  # Its libraries are installed only where a server has `auth`.
    from mcp_lockstep.launch.fakes.issuer import Issuer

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
