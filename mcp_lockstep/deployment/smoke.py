"""The `smoke` session: a canary that only reads, through the Inspector, on a deployed server."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Final

from mcp_lockstep.cases.case import Case
from mcp_lockstep.cases.case_files import load_cases
from mcp_lockstep.cases.playback import Playback, unlisted
from mcp_lockstep.checks.contract.approvals import unproven_as_breaking
from mcp_lockstep.checks.contract.base_commit import NoBase
from mcp_lockstep.checks.contract.drift import DRIFT_LEVELS, check_contract
from mcp_lockstep.client.client import KINDS
from mcp_lockstep.config import FILE_NAME, Config, load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import contract_from_lists, load_contract
from mcp_lockstep.contract.model import Contract, Entry, is_read_only
from mcp_lockstep.deployment import result_of_findings
from mcp_lockstep.documents import display
from mcp_lockstep.eras import ERAS, REVISIONS, Era, selected_eras
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.findings import Status, Suite, SuiteResult
from mcp_lockstep.inspector.cli import Exit, Inspector, InspectorOutput
from mcp_lockstep.launch.cleanup import scratch_folder, temporary_folder
from mcp_lockstep.launch.endpoint import Endpoint, endpoint_of
from mcp_lockstep.release.changes import release_at
from mcp_lockstep.rules import group_of
from mcp_lockstep.secrets.judge import names_a_secret
from mcp_lockstep.suites.server_in_era import pinned_lists

URL_VARIABLE: Final = "MCP_SMOKE_URL"


@dataclass(frozen=True)
class Deployment:
    server: Server
    """The server of lockstep.yml that is deployed there. It decides which eras, tools and cases apply."""
    endpoint: Endpoint
    eras: tuple[Era, ...]
    without_token: Endpoint | None
    """Set by `auth: true`: the deployment must refuse a call made through this."""


def deployment_of(config: Config) -> Deployment:
    smoke = config.smoke
    # CI hands over a variable that was never set as an empty one.
    url = os.environ.get(URL_VARIABLE, "").strip() or smoke.url
    if not url:
        raise InputError(
            f"no deployment to check: set {URL_VARIABLE}=https://example.com/mcp (on GitHub, as a variable "
            f"of the repository), or `smoke: {{url: ...}}` in {config.file}"
        )
    variables = re.findall(r"\$\{(\w+)\}", " ".join([url, *smoke.headers.values()]))
    if unset := [name for name in variables if not os.environ.get(name, "").strip()]:
        raise InputError(f"{config.file}: `smoke` needs {unset[0]}, which is not set in the environment")
    endpoint = endpoint_of(Server("smoke", url=url, headers=smoke.headers, ca_file=smoke.ca_file))
    tokens = _token_headers(endpoint, smoke.headers)
    if tokens and not (endpoint.url.startswith("https:") or endpoint.loopback):
        raise InputError(f"{endpoint} would get the header {tokens[0]} unencrypted; use https")
    if smoke.auth and not tokens:
        raise InputError(
            f"{config.file}: `smoke` has `auth: true` but no token; "
            'add `headers: {Authorization: "Bearer ${MCP_SMOKE_TOKEN}"}`'
        )
    server = _server(config)
    without_token = endpoint.with_headers(dict.fromkeys(tokens)) if smoke.auth else None
    return Deployment(server, endpoint, _eras(server, config), without_token)


@contextmanager
def promised_at(ref: str, config: Config) -> Iterator[Config]:
    """A release's own eras, contracts and cases, with today's way to reach the deployment."""
    try:
        base = release_at(config.root, ref).base
    except NoBase as error:
        raise InputError(f"--base {ref}: {error}") from error
    file = base.former_path(config.root / FILE_NAME)
    if file is None:
        raise InputError(f"{base} has no {FILE_NAME}, so what it promised is not known")
    with temporary_folder(f"lockstep-{base.commit[:8]}-") as tree:
        base.extract_to(tree)
        then = load_config(tree / file.resolve().relative_to(base.repository))
        # The token is today's. If its identity is newer than the release, the one of that time stands in.
        identity = config.smoke.identity if config.smoke.identity in then.identities else then.smoke.identity
        server = config.smoke.server if config.smoke.server in then.servers else then.smoke.server
        smoke = replace(config.smoke, identity=identity if config.smoke.identity else None, server=server)
        yield replace(then, file=config.file, smoke=smoke, waivers=config.waivers, rules=config.rules)


def _server(config: Config) -> Server:
    if config.smoke.server:
        return config.servers[config.smoke.server]
    servers = list(config.servers.values())
    return next((server for server in servers if server.http or server.url), servers[0])


def _eras(server: Server, config: Config) -> tuple[Era, ...]:
    eras = selected_eras(server.eras or ERAS)
    if config.smoke.transport == "http":
        return eras
    if "legacy" not in eras:
        raise InputError(f"{config.file}: `smoke` has `transport: sse`, which only the legacy era has")
    return ("legacy",)


def _token_headers(endpoint: Endpoint, declared: Mapping[str, str]) -> list[str]:
    """The headers that carry the token: Authorization if it is sent, or else every secret one.

    A gateway's key is kept, since a refusal by the gateway would say nothing about the server.
    """
    standard = [name for name in endpoint.headers if name.lower() == "authorization"]
    return standard or [name for name, text in declared.items() if "${" in text or names_a_secret(name)]


@dataclass(frozen=True)
class TimedInspector(Inspector):
    def with_headers_of(self, endpoint: Endpoint) -> "TimedInspector":
        return replace(self, target={**self.target, "headers": dict(endpoint.headers)})

    def call(self, method: str, *options: str) -> InspectorOutput:
        self.commands.clear()  # The calls only read, so a failure needs only the last.
        return super().call(method, *options)

    def take_latency(self) -> float:
        """The seconds from the last call's first request to its end; 0 if it sent none."""
        file = self.home / "latency-ms"
        seconds = float(file.read_text("utf-8")) / 1000 if file.exists() else 0
        file.unlink(missing_ok=True)
        return seconds

    def environment(self) -> dict[str, str]:
        stopwatch = (self.folder / "remote/stopwatch.mjs").as_uri()
        return super().environment() | {"NODE_OPTIONS": f"--import={stopwatch}"}


@contextmanager
def inspecting(endpoint: Endpoint, era: Era, config: Config) -> Iterator[TimedInspector]:
    target = {"type": config.smoke.transport, "url": endpoint.url, "headers": dict(endpoint.headers)}
    with scratch_folder() as home:
        inspector = TimedInspector(target, era, home, config.timeout)
        with inspector.showing_commands():
            yield inspector


# Cases opt in, since only the author knows whether a case holds on real data.
_TAG: Final = "deployed"
_LATENCY: Final = "Each latency covers a new connection, its handshake, the call and hanging up."
# The Inspector's SDK drops any other field of an entry, or of its annotations.
_FIELDS: Final = {
    *("name", "title", "description", "icons", "_meta", "annotations", "uriTemplate", "mimeType"),
    *("inputSchema", "outputSchema", "execution", "arguments"),
    *("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"),
    *("audience", "priority", "lastModified"),
}


def smoke(config: Config, base: str | None = None) -> Iterator[Suite]:
    """Check the deployment at MCP_SMOKE_URL, or else at `smoke.url` in lockstep.yml."""
    with nullcontext(config) if base is None else promised_at(base, config) as promised:
        deployment = deployment_of(promised)
        identity = promised.smoke.identity
        if promised.smoke.server:
            promised = promised.for_server(promised.servers[promised.smoke.server])
        approved = load_contract(promised.identities[identity].contract if identity else promised.contract)
        loaded = load_cases(promised.cases, promised.servers, promised.identities)
    cases = [case for case in loaded if _TAG in case.tags]
    clients = "" if base is None else f", for the clients of {base}"
    for era in deployment.eras:
        with inspecting(deployment.endpoint, era, config) as inspector:
            results = Canary(promised, deployment, inspector, base).run(_visible(approved), cases)
            yield Suite.of(f"{deployment.endpoint}, {era} era{clients}", results, _LATENCY)


@dataclass(frozen=True)
class Canary:
    config: Config
    deployment: Deployment
    inspector: TimedInspector
    release: str | None
    """An earlier release. The deployment may offer more than that did, but may break nothing."""

    def run(self, approved: Contract, cases: Sequence[Case]) -> Iterator[SuiteResult]:
        yield self._handshake()
        yield self._refusal()
        lists = {}
        for kind in KINDS:
            if kind.key in pinned_lists(approved):
                lists[kind.key] = self.inspector.call(kind.method).succeeded()[kind.key]
                yield self._timed(kind.method)
        live = contract_from_lists(lists)
        yield self._contract(approved, _visible(live))
        yield from self._cases(cases, live)

    def _handshake(self) -> SuiteResult:
        era, reply = self.inspector.era, self.inspector.handshake()
        if reply.exit == Exit.AUTH_REQUIRED:
            raise ServerError(
                f"the handshake was refused: is the token in `smoke.headers` good?\n{reply.stderr}"
            )
        if (revision := reply.succeeded()["protocolVersion"]) not in REVISIONS[era]:
            raise ServerError(f"asked for the {era} era, the deployment speaks {revision}")
        return self._timed(f"handshake ({revision})")

    def _refusal(self) -> SuiteResult:
        name = "a call without a token is refused"
        if self.deployment.without_token is None:
            return SuiteResult(name, Status.NOT_APPLICABLE, "needs `auth: true`")
        return self._timed(
            name,
            _not_refused(self.inspector.with_headers_of(self.deployment.without_token).call("tools/list")),
        )

    def _contract(self, approved: Contract, live: Contract) -> SuiteResult:
        live = replace(live, tools=tuple(approved.shown_to_all(live.tools)))
        drift = check_contract(
            {(self.deployment.server.name, self.inspector.era): live}, approved, self.config
        )
        findings = [replace(finding, transport="http") for finding in drift]
        if self.release is None:
            name = f"the contract in {approved.document.name}" if approved.document else "the contract"
            return result_of_findings(name, findings, self.config, DRIFT_LEVELS)
        changes = (
            finding
            for finding in findings
            if finding.level != "compatible" and group_of(finding) == "contract"
        )
        return result_of_findings(
            f"the contract of {self.release}", map(unproven_as_breaking, changes), self.config
        )

    def _cases(self, cases: Sequence[Case], live: Contract) -> Iterator[SuiteResult]:
        server, era = self.deployment.server.name, self.inspector.era
        applying = [case for case in cases if case.applies(server, era, self.config.offers)]
        for case in applying:
            if cause := _why_not_runnable(case, server, era, live):
                yield SuiteResult(case.name, Status.FAILED, f"{case.file}:{case.line}: not played: {cause}")
            else:
                yield from self._run_case(case)
        if not applying and any(map(is_read_only, live.tools)):
            cause = f"no case with `tags: [{_TAG}]` applies; tag one that only reads, and holds on any state"
            yield SuiteResult("cases", Status.FAILED, f"{display(self.config.cases)}: {cause}")
        elif not applying:
            yield SuiteResult("cases", Status.NOT_APPLICABLE, "needs a tool with readOnlyHint")

    def _run_case(self, case: Case) -> Iterator[SuiteResult]:
        server = self.deployment.server
        playback = Playback(case, server.name, self.inspector.era, "{scratch}", env=server.env)
        while request := playback.next_request():
            differences = playback.take(self.inspector.send(request).outcome())
            step = f"step {case.steps.index(request.step) + 1}, " if len(case.steps) > 1 else ""
            failure = request.report(differences) if differences else ""
            yield self._timed(f"{case.name} ({step}{request.step.target})", failure)

    def _timed(self, name: str, failure: str = "") -> SuiteResult:
        status = Status.FAILED if failure else Status.PASSED
        failure = failure and failure + self.inspector.how_to_repeat()
        return SuiteResult(name, status, failure, self.inspector.take_latency())


def _why_not_runnable(case: Case, server: str, era: Era, live: Contract) -> str:
    """Why a case must not be run on a deployment. Empty if every step of it may be sent."""
    writing = {tool["name"] for tool in live.tools if not is_read_only(tool)}
    advice = f"; take the tag `{_TAG}` off it"
    for step in case.steps:
        if step.kind == "tool" and step.target in writing:
            return f"the deployment does not mark {step.target} with readOnlyHint{advice}"
        if "error" in step.expectation(server, era):
            return f"it expects a protocol error, whose code the Inspector does not report{advice}"
    if case.files or "{scratch}" in json.dumps([[step.target, step.arguments] for step in case.steps]):
        return f"it needs the scratch folder, which a deployment does not have{advice}"
    if case.left_to_check or case.converses or any(step.script or step.observe for step in case.steps):
        return f"only `mcp-lockstep check` can play it{advice}"
    unknown = (unlisted(step, "the deployment", era, live.by_key(f"{step.subject}s")) for step in case.steps)
    return next(filter(None, unknown), "")


def _visible(contract: Contract) -> Contract:
    """The fields that the Inspector reports, and no resources: on a deployment those are users' data."""
    return replace(
        contract,
        tools=tuple(map(_standard, contract.tools)),
        prompts=tuple(map(_standard, contract.prompts)),
        resources=(),
        resource_templates=tuple(map(_standard, contract.resource_templates)),
    )


def _standard(entry: Entry) -> Entry:
    return {
        name: _standard(value) if name == "annotations" and isinstance(value, dict) else value
        for name, value in entry.items()
        if name in _FIELDS
    }


def _not_refused(reply: InspectorOutput) -> str:
    if reply.exit == Exit.AUTH_REQUIRED:
        return ""
    if reply.exit == Exit.OK:
        return "the deployment answered tools/list without a token: anyone can use it"
    return f"expected HTTP 401 or 403, but {reply.describe()}"
