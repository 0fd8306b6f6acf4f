"""Two replicas of a server behind nginx, in a form that every other check starts as it would start one."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.deployment.proxy.nginx import AccessLogEntry, Nginx, without_limits
from mcp_lockstep.deployment.proxy.proxy_file import Edit
from mcp_lockstep.deployment.proxy.route import Route
from mcp_lockstep.driver.serving import Deployed
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.launch.endpoint import Endpoint
from mcp_lockstep.launch.listener import launch


@dataclass(frozen=True, kw_only=True)
class Proxied(Endpoint):
    """An endpoint whose `url` is nginx on loopback, and whose Host header is the public name."""

    public_url: str
    replicas: tuple[Endpoint, ...]
    nginx: Nginx

    @property
    def audience(self) -> str:
        return self.public_url


@dataclass
class Cluster:
    """One server in one era. It gathers what nginx has to say from every start."""

    server: Server
    era: Era
    route: Route
    config: Config
    passages: list[AccessLogEntry] = field(default_factory=list)
    complaints: str = ""

    def behind_proxy(self, *edits: Edit, count: int = 2) -> Server:
        """The server as replicas behind nginx. They share {scratch}, as deployed ones share a database."""
        assert self.server.http
        settings = {setting.name: getattr(self.server.http, setting.name) for setting in fields(Http)}
        return replace(self.server, http=Deployed(**settings, start=partial(self._start, edits, count)))

    @contextmanager
    def _start(
        self, edits: Sequence[Edit], count: int, server: Server, scratch: Path, env: Mapping[str, str] | None
    ) -> Iterator[Endpoint]:
        entrance, timeout = self.route.entrance, self.config.timeout
        with ExitStack() as stack:
            replicas: list[Endpoint] = []
            while len(replicas) < count:
                replica = launch(server, scratch, timeout=timeout, env=env, values={"audience": entrance.url})
                try:
                    replicas.append(stack.enter_context(replica))
                except ServerError as error:
                    if not replicas:
                        raise
                    cause = "a second replica does not start; do both want one port or lock?"
                    raise ServerError(f"{cause}\n{error}") from error
            addresses = [address_of_replica(started) for started in replicas]
            nginx = stack.enter_context(self.route.to(addresses, (without_limits, *edits)))
            front = entrance.through(nginx)
            try:
                yield Proxied(
                    front.url, front.headers, public_url=entrance.url, replicas=tuple(replicas), nginx=nginx
                )
            finally:
                self.passages += nginx.passages()
                said = [nginx.complaints(), *map(_death, replicas), self.complaints]
                self.complaints = "\n".join(dict.fromkeys(filter(None, said)))


def address_of_replica(replica: Endpoint) -> str:
    return urlsplit(replica.url).netloc


def _death(replica: Endpoint) -> str:
    process = replica.process
    if process is None or process.exit_code is None:
        return ""
    return f"a replica {process.ending()}{stderr_tail(process.log())}"
