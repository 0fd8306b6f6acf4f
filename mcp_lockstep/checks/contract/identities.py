"""What each identity is offered, held to that identity's contract."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from mcp_lockstep.checks.calling.survey import Survey, contracts_of, survey
from mcp_lockstep.checks.contract.approvals import approve_command
from mcp_lockstep.checks.contract.drift import check_contract
from mcp_lockstep.config import Config, Identity
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.documents import display
from mcp_lockstep.eras import Era
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.findings import Finding
from mcp_lockstep.launch.workers import concurrently

Eras = Mapping[str, Sequence[Era]]


def check_identities(servers: Iterable[Server], eras: Eras, config: Config) -> list[Finding]:
    """Check the contract of each identity but the default one, as which all other checks run."""
    findings: list[Finding] = []
    for name, surveys in survey_identities(servers, eras, config).items():
        found = [gap for result in surveys for gap in result.gaps]
        found = found or check_contract(contracts_of(surveys), _baseline(config.identities[name]), config)
        findings += (replace(finding, identity=name, transport="http") for finding in found)
    return findings


def survey_identities(servers: Iterable[Server], eras: Eras, config: Config) -> dict[str, list[Survey]]:
    """By identity, the surveys of the servers that have `auth`. The default identity is left out."""
    guarded = [server for server in servers if server.auth and not server.url]
    by_identity: dict[str, list[Survey]] = {}
    for surveys in concurrently(lambda server: _survey_as_each(server, eras[server.name], config), guarded):
        for name, result in surveys.items():
            by_identity.setdefault(name, []).append(result)
    return by_identity


def _survey_as_each(server: Server, eras: Sequence[Era], config: Config) -> dict[str, Survey]:
    """One process serves every identity, the default first, so that a list cached across callers shows."""
    default = config.identity(server)
    others = [other for other in config.identities.values() if other != default]
    if not others:
        return {}
    from mcp_lockstep.checks.calling.serving import serving
    from mcp_lockstep.client.http.http_client import attach

    with serving(server, config) as served:

        def ask(identity: Identity) -> Survey:
            endpoint = served.endpoint.with_headers(served.fakes.headers(served.endpoint.audience, identity))
            try:
                return survey(
                    server,
                    eras,
                    config.timeout,
                    opener=lambda era, _: attach(server, era, endpoint, timeout=config.timeout),
                )
            except ServerError as error:
                raise ServerError(f"as {identity.name}: {error}") from error

        ask(default)
        return {identity.name: ask(identity) for identity in others}


def _baseline(identity: Identity) -> Contract:
    if not identity.contract.exists():
        raise InputError(
            f"{display(identity.contract)}: the contract of {identity.name} is missing; "
            f"run: {approve_command((), with_reason=False)}"
        )
    return load_contract(identity.contract)
