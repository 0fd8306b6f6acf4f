"""What a client meets before it calls a tool: the connection, its session, the auth metadata and CORS."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Final
from urllib.parse import urljoin

from mcp_lockstep.checks.wire.http.exposure import allows, listed, named_origins
from mcp_lockstep.checks.wire.tokens import challenge, metadata_paths
from mcp_lockstep.client.client import greet
from mcp_lockstep.client.http.exchange import SESSION, STREAM, Response, fetch
from mcp_lockstep.client.http.http_client import HttpClient, attach
from mcp_lockstep.deployment import NotTried
from mcp_lockstep.deployment.proxy.file_checks import FORGED, FORGED_HOST, PROXY_BUFFERS, is_buffered
from mcp_lockstep.deployment.proxy.proxy_file import place_in
from mcp_lockstep.deployment.proxy.route import Cluster, Proxied
from mcp_lockstep.driver.connections import Serving
from mcp_lockstep.excerpts import excerpt
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.endpoint import Endpoint, Headers
from mcp_lockstep.rules import LEGACY_SPEC, SPEC, Rule

# A hash of the session id finds the right replica half of the time.
_SESSIONS: Final = 16

PROXY_UNREACHABLE: Final = Rule(
    "proxy-unreachable",
    "error",
    "A client that can connect to a replica cannot connect through the proxy",
    group="proxy",
    why="Nobody can use the deployment. Most often the server allows only `localhost` as its Host.",
    fix="Forward `Host $host`, and let the server allow the name in `server_name`.",
    source=f"{SPEC}/basic/transports/streamable-http#security--endpoint",
)
PROXY_SESSION_LOST: Final = Rule(
    "proxy-session-lost",
    "error",
    "A request of a legacy session goes to a replica that does not know the session",
    group="proxy",
    why="The client gets 404, starts again and loses that session too.",
    fix="Use `sticky learn` on Mcp-Session-Id, or `ip_hash` before nginx 1.29.6, or keep no sessions. A hash "
    "of the id cannot work, since `initialize` has none, and one of the token fails when that is renewed.",
    source=f"{LEGACY_SPEC}/basic/transports#session-management",
)
PROXY_PUBLIC_URL: Final = Rule(
    "proxy-public-url",
    "error",
    "Through the proxy, the auth metadata does not name the public URL, or names one that a client chose",
    group="proxy",
    why="Clients reject metadata about another URL, so nobody can sign in. A forged one sends tokens astray.",
    fix="Give the server its public URL as a setting. If it reads headers instead, have the proxy set them "
    "all and refuse other hosts. Pass /.well-known/ on to the server.",
    source=f"{SPEC}/basic/authorization/authorization-server-discovery#authorization-server-location",
)
PROXY_CORS_LOST: Final = Rule(
    "proxy-cors-lost",
    "error",
    "A web page that the server allows cannot call it through the proxy",
    group="proxy",
    why="The browser blocks the call, or hides the session id and the challenge from the page.",
    fix="Pass OPTIONS on, and neither hide the server's Access-Control headers nor add a second set.",
    source="https://fetch.spec.whatwg.org/#http-cors-protocol",
)


@dataclass(frozen=True)
class EndpointChecks:
    cluster: Cluster
    served: Serving

    @property
    def _proxy(self) -> Proxied:
        assert isinstance(self.served.endpoint, Proxied)
        return self.served.endpoint

    @property
    def _replica(self) -> Endpoint:
        return self._proxy.replicas[0].with_headers({**self._proxy.headers, "Host": None})

    def _client(self, stack: ExitStack, endpoint: Endpoint) -> HttpClient:
        cluster = self.cluster
        return stack.enter_context(
            attach(cluster.server, cluster.era, endpoint, timeout=cluster.config.timeout)
        )

    def _opening(self, endpoint: Endpoint, changes: Headers | None = None) -> Response:
        with ExitStack() as stack:
            client = self._client(stack, endpoint)
            return client.post(client.opening(), changes)

    def connection(self) -> Iterator[Finding]:
        if (response := self._opening(self._proxy)).served:
            return
        with ExitStack() as stack:
            greet(self._client(stack, self._replica))  # Raises if the proxy is not the cause.
        file, host = self.cluster.route.file, self.cluster.route.entrance.host
        if self._opening(self._replica, {"Host": host}).served:
            cause = "does `proxy_set_header` give it `Host $host`, and leave the client's headers alone?"
        else:
            cause = f"it refuses `Host: {host}`, so allow that name, through `http.env` if it is a setting"
        evidence = "\n".join(filter(None, (response.evidence, self._proxy.nginx.complaints())))
        message = f"through nginx the server {response.describe()}; {cause}"
        yield PROXY_UNREACHABLE.finding(
            message, evidence=evidence, **place_in(file, "proxy_set_header", " Host ")
        )

    def unmarked_streams(self) -> Iterator[Finding]:
        head = self._opening(self._replica).head
        unmarked = head.content_type == STREAM and head.headers.get("x-accel-buffering") != "no"
        if unmarked and is_buffered(self.cluster.route, self.cluster.config, {}):
            message = "the server's streams lack `X-Accel-Buffering: no`, so set `proxy_buffering off`"
            yield PROXY_BUFFERS.finding(message, **place_in(self.cluster.route.file, "proxy_buffering"))

    def sessions(self) -> Iterator[Finding]:
        """Check that sessions stay with their replica. Each request has a new token, as after a refresh."""
        cluster, identity = self.cluster, self.cluster.config.identity(self.cluster.server)
        if self._opening(self._replica).head.headers.get(SESSION.lower()) is None:
            raise NotTried("the server keeps no sessions")
        with ExitStack() as stack:
            for client in [self._client(stack, self._proxy) for _ in range(_SESSIONS)]:
                greet(client)
                if client.transport.session is None:
                    message = f"the server's {SESSION} does not reach the client"
                    yield PROXY_SESSION_LOST.finding(
                        message, **place_in(cluster.route.file, "proxy_hide_header")
                    )
                    return
                for _ in range(3):
                    token = self.served.fakes.headers(self._proxy.audience, identity)
                    if not (response := client.post(client.message("ping"), token)).served:
                        yield PROXY_SESSION_LOST.finding(
                            f"in a session that it had just opened, the server {response.describe()}; the "
                            f"upstream needs `sticky learn` on {SESSION}, with `header`",
                            evidence=response.evidence,
                            **place_in(cluster.route.file, "upstream", min(cluster.route.upstreams)),
                        )
                        return

    def public_url(self) -> Iterator[Finding]:
        if not self.cluster.server.auth:
            raise NotTried("needs `auth` in lockstep.yml")
        file, entrance = self.cluster.route.file, self.cluster.route.entrance
        named, resource, response = honest = self._advertised({})
        if not response.head.ok or resource is None:
            message = (
                f"asked for its auth metadata, the server {response.describe()}; is /.well-known/ passed on?"
            )
            yield PROXY_PUBLIC_URL.finding(message, file=file.name)
            return
        # Without TLS in the file, something in front of nginx decides the scheme.
        public = [entrance.url, *([] if entrance.tls else [entrance.url.replace("http", "https", 1)])]
        wrong = (
            [resource] if not any(f"{url}/".startswith(f"{resource.rstrip('/')}/") for url in public) else []
        )
        wrong += [named] if named and not any(named.startswith(urljoin(url, "/")) for url in public) else []
        if wrong:
            yield PROXY_PUBLIC_URL.finding(
                f"the server advertises {excerpt(wrong[0], 120)}, but clients call {entrance.url}; give it "
                "{audience} in `auth.env`, or forward Host and X-Forwarded-Proto",
                file=file.name,
            )
            return
        for name, value in {**(FORGED if entrance.tls else {}), "Host": FORGED_HOST}.items():
            forged = self._advertised({name: value})
            if changed := [
                new for new, old in zip(forged[:2], honest[:2], strict=True) if new not in (old, None)
            ]:
                cure = "refuse other names in a `default_server`" if name == "Host" else "set it in the proxy"
                message = f"with `{name}: {value}` the server advertises {excerpt(changed[0], 120)}; {cure}"
                yield PROXY_PUBLIC_URL.finding(message, **place_in(file, "proxy_set_header", f" {name} "))

    def _advertised(self, headers: Mapping[str, str]) -> tuple[str | None, str | None, Response]:
        """The metadata's URL in the challenge, the resource in the metadata, and the answer that held it."""
        anonymous = self._proxy.with_token(None).with_headers(headers)
        named = (challenge(self._opening(anonymous)) or {}).get("resource_metadata")
        for path in metadata_paths(anonymous, named):
            document = Endpoint(urljoin(anonymous.url, path), anonymous.headers)
            if (response := fetch(document, "GET", timeout=self.cluster.config.timeout)).status == 200:
                break
        resource = response.message.get("resource")
        return named, resource if isinstance(resource, str) else None, response

    def cors(self) -> Iterator[Finding]:
        origins = [*named_origins(self.cluster.server), self.cluster.route.entrance.origin]
        allowed = [origin for origin in origins if _allows(self._preflight(self._replica, origin), origin)]
        if not allowed:
            raise NotTried("the server allows no origin that its `env` or `http.env` names")
        origin, file = allowed[0], self.cluster.route.file
        for what, ask in (("a preflight", self._preflight), ("a POST", self._post)):
            direct, proxied = ask(self._replica, origin), ask(self._proxy, origin)
            if _allows(direct, origin) and not _allows(proxied, origin):
                seen = proxied.head.headers.get("access-control-allow-origin")
                cause = f"`Access-Control-Allow-Origin: {seen}`" if seen else "no Access-Control-Allow-Origin"
                place = place_in(
                    file, "add_header" if seen else "proxy_hide_header", "Access-Control-Allow-Origin"
                )
                message = (
                    f"{what} from {origin} gets {proxied.head} and {cause}; pass OPTIONS on, and neither "
                    "hide nor add that header"
                )
                yield PROXY_CORS_LOST.finding(message, **(place if not seen else {"file": file.name}))
                return
            for name in ("access-control-allow-headers", "access-control-expose-headers"):
                kept = listed(proxied.head, name)
                if "*" not in kept and (lost := sorted(listed(direct.head, name) - kept - {"*"})):
                    message = f"on {what} from {origin}, {name} loses {', '.join(lost)} in the proxy"
                    yield PROXY_CORS_LOST.finding(message, **place_in(file, "proxy_hide_header", name))

    def _preflight(self, endpoint: Endpoint, origin: str) -> Response:
        asked = {
            "Origin": origin,
            "Access-Control-Request-Method": "POST",
            "Access-Control-Request-Headers": "authorization,content-type,mcp-protocol-version",
        }
        return fetch(endpoint.with_token(None), "OPTIONS", asked, timeout=self.cluster.config.timeout)

    def _post(self, endpoint: Endpoint, origin: str) -> Response:
        return self._opening(endpoint, {"Origin": origin})


def _allows(response: Response, origin: str) -> bool:
    return response.head.ok and allows(response.head, origin)
