"""An example server on HTTP, between the gate's issuer and its fake upstream."""

import json
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from mcp_lockstep.client.http.http_client import connect_to
from mcp_lockstep.config import load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.launch.endpoint import Endpoint, launch
from mcp_lockstep.launch.fakes import using_upstream
from mcp_lockstep.launch.fakes.issuer import Issuer, local_issuer
from mcp_lockstep.launch.fakes.upstream import FakeUpstream, fake_upstream

ROOT = Path(__file__).parents[2]
CONFIG = load_config(ROOT / "lockstep.yml")
TIMEOUT = 60
URL = "https://example.com"
SAVE = {"name": "save_bookmark", "arguments": {"url": URL, "title": "Example"}}
SEARCH = {"name": "search_bookmarks", "arguments": {"query": ""}}
ARCHIVE = {"name": "archive_bookmark", "arguments": {"url": URL, "idempotency_key": "key"}}


@dataclass
class Running:
    server: Server
    endpoint: Endpoint
    issuer: Issuer
    upstream: FakeUpstream
    scratch: Path

    def token(self, name="alice", **changes):
        claims = {**self.issuer.claims(CONFIG.identities[name], self.endpoint.audience), **changes}
        return self.issuer.sign({claim: value for claim, value in claims.items() if value is not None})

    def header(self, name="alice", **changes):
        return {"Authorization": f"Bearer {self.token(name, **changes)}"}

    def connect(self, era, name="alice"):
        return connect_to(self.server, era, self.endpoint.with_token(self.token(name)), timeout=TIMEOUT)


@contextmanager
def running(server, scratch, **env):
    with local_issuer() as issuer, fake_upstream() as upstream:
        wired = using_upstream(issuer.trusted_by(server), upstream.url)
        with launch(wired, scratch, timeout=TIMEOUT, env=env) as endpoint:
            yield Running(server, endpoint, issuer, upstream, scratch)


def text(reply):
    return reply.result["content"][0]["text"]


def events(log):
    return [json.loads(line) for line in log.splitlines()]


def eventually(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
