"""Both examples under load: direct, through nginx, and beside a bare server with the same handler.

    bash test.sh nox -s benchmark -- load [SERVER...]

Each caller keeps one connection, and makes modern calls of search_bookmarks with a token. The three take
turns, and the round with the median throughput counts. It fails if any call does.
"""

import http.client
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from mcp_lockstep.client.client import encode
from mcp_lockstep.client.http.http_client import connect_to
from mcp_lockstep.config import load_config
from mcp_lockstep.config.servers import Http, Server
from mcp_lockstep.deployment.proxy.proxy_file import load_proxy_file
from mcp_lockstep.deployment.proxy.route import Cluster, Proxied, find_route
from mcp_lockstep.driver.connections import serving
from mcp_lockstep.launch.endpoint import Endpoint, merged, tls_context
from mcp_lockstep.toolchain.installs import prepared

ROOT = Path(__file__).parent.parent
CONFIG = load_config(ROOT / "lockstep.yml")
BARE = {
    "python": ("python", str(ROOT / "benchmarks/baseline/bare_server.py")),
    "typescript": ("node", str(ROOT / "benchmarks/baseline/bare-server.mjs")),
}
CALLS = 1000
ROUNDS = 3


@dataclass(frozen=True, order=True)
class Figures:
    calls_a_second: float
    median_ms: float
    p99_ms: float


def load(endpoint: Endpoint, callers: int, calls: int) -> Figures:
    with connect_to(Server("load"), "modern", endpoint, timeout=60) as client:
        message = client.message("tools/call", {"name": "search_bookmarks", "arguments": {"query": "tax"}})
        headers, body = merged(endpoint.headers, client.transport.headers(message)), encode(message)
    url = urlsplit(endpoint.url)

    def caller(_: int) -> list[float]:
        connection = (
            http.client.HTTPSConnection(url.netloc, timeout=60, context=tls_context(endpoint.url))
            if url.scheme == "https"
            else http.client.HTTPConnection(url.netloc, timeout=60)
        )
        times = []
        with closing(connection):
            for _ in range(calls // callers):
                began = time.perf_counter()
                connection.request("POST", url.path, body, headers)
                answer = connection.getresponse().read()
                times.append(1000 * (time.perf_counter() - began))
                assert b"No bookmarks match" in answer, answer
        return times

    began = time.perf_counter()
    with ThreadPoolExecutor(callers) as pool:
        times = [each for own in pool.map(caller, range(callers)) for each in own]
    percentiles = statistics.quantiles(times, n=100)
    return Figures(len(times) / (time.perf_counter() - began), percentiles[49], percentiles[98])


def megabytes(endpoint: Endpoint) -> float:
    process = (endpoint.replicas[0] if isinstance(endpoint, Proxied) else endpoint).process
    assert process
    return sum(each.memory_info().rss for each in process.family()) / 1e6


def measure(name: str) -> None:
    ours = prepared(CONFIG.servers[name], CONFIG)
    route = find_route(load_proxy_file(ROOT / "deploy/nginx.conf"), "/mcp", CONFIG.timeout)
    servers = {
        "bare": replace(ours, http=Http(BARE[name]), auth=None),
        "direct": ours,
        "through nginx": Cluster(ours, "modern", route, CONFIG).behind_proxy(count=1),
    }
    with ExitStack() as stack:
        endpoints = {
            key: stack.enter_context(serving(each, CONFIG)).endpoint for key, each in servers.items()
        }
        for endpoint in endpoints.values():
            load(endpoint, 10, 2 * CALLS)
        print(f"\n{name:16}callers  calls/s  median ms  99th ms   MB  of bare")
        for callers in (1, 10, 100):
            rounds = [[load(each, callers, CALLS) for each in endpoints.values()] for _ in range(ROUNDS)]
            medians = [statistics.median_low(each) for each in zip(*rounds, strict=True)]
            for (key, endpoint), each in zip(endpoints.items(), medians, strict=True):
                figures = f"{each.calls_a_second:9.0f}{each.median_ms:11.1f}{each.p99_ms:9.1f}"
                share = each.calls_a_second / medians[0].calls_a_second
                print(f"{key:16}{callers:7}{figures}{megabytes(endpoint):5.0f}{share:9.2f}", flush=True)
        for calls in (2 * CALLS, 20 * CALLS):
            load(endpoints["direct"], 10, calls)
            print(f"after {calls:,} more calls: {megabytes(endpoints['direct']):.0f} MB", flush=True)


if __name__ == "__main__":
    for server in sys.argv[1:] or BARE:
        measure(server)
