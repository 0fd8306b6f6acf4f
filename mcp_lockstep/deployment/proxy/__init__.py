"""The `proxy` session: each proxy file alone, then each server through it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from mcp_lockstep.cases.case import Case
from mcp_lockstep.cases.case_files import can_run, load_cases
from mcp_lockstep.checks.plan import refuse_if_lost
from mcp_lockstep.config import Config
from mcp_lockstep.deployment import run_check
from mcp_lockstep.deployment.proxy import file_checks, server_checks
from mcp_lockstep.deployment.proxy.endpoint_checks import EndpointChecks
from mcp_lockstep.deployment.proxy.proxy_file import load_proxy_file
from mcp_lockstep.deployment.proxy.route import Cluster, Route, find_route
from mcp_lockstep.driver.connections import serving
from mcp_lockstep.driver.survey import survey_over
from mcp_lockstep.eras import ERAS, selected_eras
from mcp_lockstep.errors import InputError
from mcp_lockstep.findings import Finding, Status, Suite, SuiteResult
from mcp_lockstep.toolchain.installs import prepared


def proxy(config: Config) -> Iterator[Suite]:
    """Run the nginx file that `http.proxy` names, in front of two replicas of each server that has one."""
    entries = {
        name: (server.http.proxy, server.http.path)
        for name, server in config.servers.items()
        if server.http and server.http.proxy
    }
    if not entries:
        raise InputError(f"{config.file}: no server has `http.proxy`, which names its nginx file")
    cases = {name: _cases_of(config.for_server(config.servers[name])) for name in entries}
    longest = max([config.timeout, *(s.within or 0 for own in cases.values() for c in own for s in c.steps)])
    routes: dict[tuple[Path, str], Route] = {}
    for file, path in dict.fromkeys(entries.values()):
        route = routes[file, path] = find_route(load_proxy_file(file), path, config.timeout)
        yield Suite.of(f"{route.file.name}, as {route.entrance.url}", check_file(route, config, longest))
    for name, entry in entries.items():
        server = prepared(config.servers[name], config)
        spoken = server.eras or tuple(survey_over("http", server, (), config).snapshots)
        for era in (selected for selected in selected_eras(ERAS) if selected in spoken):
            results = check_server(
                Cluster(server, era, routes[entry], config.for_server(server)), cases[name]
            )
            yield Suite.of(f"{name}, {era} era, two replicas behind {routes[entry].file.name}", results)


def _cases_of(config: Config) -> list[Case]:
    if not config.cases.exists():
        refuse_if_lost("cases", config.cases, config)
        return []
    return load_cases(config.cases, config.servers, config.identities)


def check_file(route: Route, config: Config, longest: float) -> Iterator[SuiteResult]:
    checks: dict[str, Callable[[Route, Config], Iterable[Finding]]] = {
        "streams are not held back": file_checks.streams,
        f"a call may be silent for {longest:g} s": partial(file_checks.slow_calls, seconds=longest),
        "a client's disconnect reaches the server": file_checks.disconnects,
        "headers arrive, and forwarded ones cannot be forged": file_checks.headers,
        "a large request gets through": file_checks.large_bodies,
        "a call that a replica has received is not sent again": file_checks.repeats,
        "with one replica down, the other serves": file_checks.failover,
        "a caller over the rate limit gets 429 with Retry-After": file_checks.over_the_limit,
        "other callers are still served": file_checks.other_callers,
    }
    for name, check in checks.items():
        yield run_check(name, partial(check, route, config), config)
    if not route.entrance.tls:
        yield SuiteResult("TLS", Status.NOT_APPLICABLE, "the endpoint's `listen` has no `ssl`")
    if route.file.left_out:
        yield SuiteResult("lines that were left out", Status.NOT_APPLICABLE, "\n".join(route.file.left_out))


def check_server(cluster: Cluster, declared: Sequence[Case]) -> Iterator[SuiteResult]:
    config, era = cluster.config, cluster.era
    attempt = partial(run_check, config=config, server=cluster.server.name, era=era)
    with serving(cluster.behind_proxy(), config) as served:
        public = EndpointChecks(cluster, served)
        basics = {"a client connects": lambda: (*public.connection(), *public.unmarked_streams())}
        if era == "legacy":
            basics["a session stays with its replica"] = lambda: (*public.sessions(),)
        for name, check in basics.items():
            yield (result := attempt(name, check))
            if result.status is Status.FAILED:
                yield SuiteResult("the other checks", Status.NOT_APPLICABLE, "they would fail for that cause")
                return
        yield attempt("the auth metadata names the public URL, whatever a client sends", public.public_url)
        yield attempt("CORS survives", public.cors)

    findings, cluster.server, contract = server_checks.through_http(cluster)
    yield attempt("the HTTP checks", lambda: findings)
    if contract is None:
        yield SuiteResult(
            "the cases", Status.FAILED, "not played, since the server's lists could not be read"
        )
        return
    cases = [
        server_checks.without_process(c) for c in declared if can_run(c, cluster.server, era, "http", config)
    ]
    # The cases that send SIGTERM are run later, when a replica is stopped.
    ordinary = [case for case in cases if all(step.interrupt != "sigterm" for step in case.steps)]
    asking = [case for case in ordinary if era == "modern" and any(step.asks for step in case.steps)]
    others = [case for case in ordinary if case not in asking]
    name = f"the cases ({len(ordinary)} of {len(declared)})"
    yield attempt(name, partial(server_checks.through_cases, cluster, contract, others))
    if era == "modern":
        name = "a question's second round succeeds on the other replica"
        yield attempt(name, partial(server_checks.second_rounds, cluster, contract, asking))
    if not any(step.interrupt == "cancel" for case in ordinary for step in case.steps):
        reason = "needs a case with `interrupt: cancel`"
        yield SuiteResult("the server stops a cancelled call", Status.NOT_APPLICABLE, reason)
    call = server_checks.find_long_call(cluster, contract, cases)
    yield attempt("progress arrives while a call runs", partial(server_checks.progress, call))
    yield attempt(
        "a replica stopped under load loses and repeats nothing", partial(server_checks.stopping, call)
    )
