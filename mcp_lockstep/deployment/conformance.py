"""The `conformance` session: the official harness on every server that the gate can start on HTTP."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace

from mcp_lockstep.client.http.http_client import connect_to
from mcp_lockstep.client.lists import KINDS, read_list
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import contract_from_lists
from mcp_lockstep.deployment import run_session
from mcp_lockstep.deployment.harness import (
    FOLDER,
    Harness,
    refuse_unused_entries,
    required_scenarios,
    with_expectations,
)
from mcp_lockstep.deployment.scenario_needs import SCENARIOS, offer, unmet_needs
from mcp_lockstep.driver.serving import serving
from mcp_lockstep.eras import ERAS, REVISIONS, Era, selected_eras
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.launch.endpoint import Endpoint
from mcp_lockstep.reports.suite_results import Status, Suite, SuiteResult
from mcp_lockstep.toolchain.installs import node_path, prepared


def conformance(config: Config) -> Iterator[Suite]:
    """Run each era's frozen requirement set on the servers of lockstep.yml that have `http`."""
    servers = [server for server in config.servers.values() if server.http]
    if not servers:
        raise InputError(f"{config.file}: no server has `http`, and the harness only speaks HTTP")
    eras = selected_eras([era for era in ERAS if any(era in (server.eras or ERAS) for server in servers)])
    path = node_path(FOLDER, config.node[0])
    required = {era: required_scenarios(era) for era in ERAS}
    refuse_unused_entries(config, required)
    for era in eras:
        for server in servers:
            if era in (server.eras or ERAS):
                results = _run_scenarios(prepared(server, config), era, required[era], config, path)
                yield Suite.of(
                    f"{server.name}, {era} era (requirements of {REVISIONS[era][0]})",
                    with_expectations(results, config, server.name, era, required),
                    brief=True,
                )


def _run_scenarios(
    server: Server, era: Era, scenarios: Iterable[str], config: Config, path: str
) -> Iterator[SuiteResult]:
    if server.url:
        raise InputError(f"{config.file}: {server.name} has a `url`; the harness needs a server of its own")
    with serving(server, config) as served:
        offered = _offer(server, era, served.endpoint, config.timeout)
        harness = Harness(served.endpoint, era, path, config.timeout)
        for name in scenarios:
            yield from _scenario(name, offered, harness)
            if (process := served.endpoint.process) and process.exit_code is not None:
                raise ServerError(f"during {name} the server {process.ending()}{stderr_tail(process.log())}")


def _offer(server: Server, era: Era, endpoint: Endpoint, timeout: float) -> frozenset[str]:
    with connect_to(server, era, endpoint, timeout=timeout) as client:
        declared = [kind for kind in KINDS if kind.capability in client.capabilities]
        lists = {kind.key: read_list(client, kind).items for kind in declared}
        return offer(client.capabilities, contract_from_lists(lists))


def _scenario(name: str, offered: frozenset[str], harness: Harness) -> Iterator[SuiteResult]:
    scenario = SCENARIOS[name]
    if reason := unmet_needs(scenario.needs, offered):
        yield SuiteResult(name, Status.NOT_APPLICABLE, reason)
        return
    for result in harness.run(name):
        reason = unmet_needs(scenario.checks.get(result.name, ()), offered)
        yield replace(result, status=Status.NOT_APPLICABLE, detail=reason) if reason else result


if __name__ == "__main__":
    sys.exit(run_session(conformance))
