"""The `conformance` session: the official suite's scenarios, and what each needs of a server.

Most scenarios call a fixture that only the harness's own test server has, and some take "no such tool" for a
pass. So a scenario runs, and a check counts, only where the server offers what it needs.

The harness's `--requirements` also runs scenarios that a revision does not require, and two of those call a
tool that they pick from the server's list. So the frozen set is read here, and only what it requires is run.
"""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.client.client import KINDS, read_list
from mcp_lockstep.client.http.http_client import connect_to
from mcp_lockstep.config import Config, ExpectedFailure
from mcp_lockstep.config.servers import Server
from mcp_lockstep.contract.contract_files import contract_from_lists
from mcp_lockstep.contract.model import Contract
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.connections import serving
from mcp_lockstep.eras import ERAS, REVISIONS, Era, selected_eras
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.excerpts import stderr_tail
from mcp_lockstep.findings import Status, Suite, SuiteResult
from mcp_lockstep.launch.cleanup import scratch_folder
from mcp_lockstep.launch.endpoint import Endpoint
from mcp_lockstep.launch.process import Process
from mcp_lockstep.toolchain.installs import compile_cache, inspector_folder, node_path, prepared

REVIEWED: Final = "0.2.0-alpha.12"
"""The harness version that SCENARIOS describes. In a newer one, look for new checks, and for scenarios
that call a tool which they pick from the server's list.
"""

Needs = tuple[str, ...]


@dataclass(frozen=True)
class ScenarioNeeds:
    needs: Needs = ()
    checks: Mapping[str, Needs] = field(default_factory=dict)
    """The checks that need more than the scenario does."""


def capability(name: str) -> str:
    return f"the {name} capability"


def tool(name: str) -> str:
    return f"the tool {name}"


def prompt(name: str) -> str:
    return f"the prompt {name}"


def resource(uri: str) -> str:
    return f"the resource {uri}"


def needing(*needs: str) -> ScenarioNeeds:
    return ScenarioNeeds(needs)


_TOOLS, _PROMPTS, _RESOURCES = map(capability, ("tools", "prompts", "resources"))
_TOOLS_OR_PROMPTS: Final = capability("tools or prompts")
_ANY_LIST: Final = capability("tools, prompts or resources")
_WATCHING: Final = needing(capability("resources.subscribe"), resource("test://watched-resource"))
_ASKING: Final = needing(tool("test_input_required_result_elicitation"))

SCENARIOS: Final[Mapping[str, ScenarioNeeds]] = {
    "server-initialize": ScenarioNeeds(),
    "ping": ScenarioNeeds(),
    "dns-rebinding-protection": ScenarioNeeds(),
    "server-stateless": ScenarioNeeds(
        checks={
            "sep-2575-server-rejects-undeclared-capability": (tool("test_missing_capability"),),
            "sep-2575-missing-capability-http-400": (tool("test_missing_capability"),),
            "sep-2575-http-server-no-independent-requests-on-stream": (tool("test_streaming_elicitation"),),
            "sep-2575-server-no-log-without-loglevel": (tool("test_logging_tool"),),
            "sep-2575-server-honors-notification-filter": (tool("test_trigger_tool_change"),),
            "sep-2575-server-sends-tools-list-changed-on-subscription": (tool("test_trigger_tool_change"),),
            "sep-2575-server-sends-prompts-list-changed-on-subscription": (
                tool("test_trigger_prompt_change"),
            ),
        }
    ),
    "caching": ScenarioNeeds(
        needs=(_ANY_LIST,),
        checks={
            "sep-2549-tools-list-caching-hints": (_TOOLS,),
            "sep-2549-prompts-list-caching-hints": (_PROMPTS,),
            "sep-2549-resources-list-caching-hints": (_RESOURCES,),
            "sep-2549-resources-templates-list-caching-hints": (_RESOURCES,),
            "sep-2549-resources-read-caching-hints": (_RESOURCES,),
        },
    ),
    "server-sse-multiple-streams": ScenarioNeeds(
        needs=(_TOOLS,),
        # The harness reports this check only if a legacy server gives out no session id.
        checks={"server-sse-multiple-streams-session": ("a session id",)},
    ),
    "logging-set-level": needing(capability("logging")),
    "completion-complete": needing(capability("completions"), prompt("test_prompt_with_arguments")),
    "tools-list": needing(_TOOLS),
    "tools-call-simple-text": needing(tool("test_simple_text")),
    "tools-call-image": needing(tool("test_image_content")),
    "tools-call-audio": needing(tool("test_audio_content")),
    "tools-call-embedded-resource": needing(tool("test_embedded_resource")),
    "tools-call-mixed-content": needing(tool("test_multiple_content_types")),
    "tools-call-with-logging": needing(tool("test_tool_with_logging"), capability("logging")),
    "tools-call-error": needing(tool("test_error_handling")),
    "tools-call-with-progress": needing(tool("test_tool_with_progress")),
    "tools-call-sampling": needing(tool("test_sampling")),
    "tools-call-elicitation": needing(tool("test_elicitation")),
    "elicitation-sep1034-defaults": needing(tool("test_elicitation_sep1034_defaults")),
    "elicitation-sep1330-enums": needing(tool("test_elicitation_sep1330_enums")),
    "resources-list": needing(_RESOURCES),
    "resources-read-text": needing(resource("test://static-text")),
    "resources-read-binary": needing(resource("test://static-binary")),
    "resources-templates-read": needing(resource("test://template/{id}/data")),
    "resources-subscribe": _WATCHING,
    "resources-unsubscribe": _WATCHING,
    "sep-2164-resource-not-found": needing(_RESOURCES),
    "prompts-list": needing(_PROMPTS),
    "prompts-get-simple": needing(prompt("test_simple_prompt")),
    "prompts-get-with-args": needing(prompt("test_prompt_with_arguments")),
    "prompts-get-embedded-resource": needing(prompt("test_prompt_with_embedded_resource")),
    "prompts-get-with-image": needing(prompt("test_prompt_with_image")),
    "input-required-result-basic-elicitation": _ASKING,
    "input-required-result-missing-input-response": _ASKING,
    "input-required-result-result-type": _ASKING,
    "input-required-result-ignore-extra-params": _ASKING,
    "input-required-result-validate-input": _ASKING,
    "input-required-result-basic-sampling": needing(tool("test_input_required_result_sampling")),
    "input-required-result-basic-list-roots": needing(tool("test_input_required_result_list_roots")),
    "input-required-result-request-state": needing(tool("test_input_required_result_request_state")),
    "input-required-result-multiple-input-requests": needing(
        tool("test_input_required_result_multiple_inputs")
    ),
    "input-required-result-multi-round": needing(tool("test_input_required_result_multi_round")),
    "input-required-result-tampered-state": needing(tool("test_input_required_result_tampered_state")),
    "input-required-result-capability-check": needing(tool("test_input_required_result_capabilities")),
    "input-required-result-non-tool-request": needing(prompt("test_input_required_result_prompt")),
    "input-required-result-unsupported-methods": needing(_TOOLS_OR_PROMPTS),
}


def offer(capabilities: Mapping[str, Any], listed: Contract) -> frozenset[str]:
    """Everything that a server has, worded like the needs in SCENARIOS."""
    offered = set(_declared(capabilities))
    if offered & {_TOOLS, _PROMPTS}:
        offered.add(_TOOLS_OR_PROMPTS)
    if offered & {_TOOLS, _PROMPTS, _RESOURCES}:
        offered.add(_ANY_LIST)
    lists = {"tools": tool, "prompts": prompt, "resources": resource, "resourceTemplates": resource}
    return frozenset(offered | {noun(key) for kind, noun in lists.items() for key in listed.by_key(kind)})


def unmet_needs(needs: Needs, offered: frozenset[str]) -> str:
    """Why something is not applicable; empty if it applies."""
    missing = [need for need in needs if need not in offered]
    return f"needs {' and '.join(missing)}" if missing else ""


def _declared(capabilities: Mapping[str, Any]) -> Iterator[str]:
    for name, features in capabilities.items():
        if isinstance(features, dict):
            yield capability(name)
            yield from (capability(f"{name}.{feature}") for feature, on in features.items() if on)


FOLDER: Final = inspector_folder() / "remote"
PACKAGE: Final = FOLDER / "node_modules/@modelcontextprotocol/conformance"

# The worst comes last.
_STATUSES: Final = {
    "SKIPPED": Status.NOT_APPLICABLE,
    "INFO": Status.NOT_APPLICABLE,
    "SUCCESS": Status.PASSED,
    "WARNING": Status.WARNING,
    "FAILURE": Status.FAILED,
}
# `server-stateless` waits this long to see that no unwanted message arrives.
_LISTENING_SECONDS: Final = 7
_START_SECONDS: Final = 30


def required_scenarios(era: Era, package: Path = PACKAGE) -> list[str]:
    """What the era's newest revision requires. A harness that SCENARIOS does not describe is refused."""
    table = documents.display(Path(__file__).with_name("scenario_needs.py"))
    required: list[str] = documents.read(package / f"requirements/{REVISIONS[era][0]}.yaml").data["server"]
    if unknown := [name for name in required if name not in SCENARIOS]:
        raise InputError(f"{table}: does not say what {', '.join(unknown)} needs; read its source and add it")
    if (version := documents.read(package / "package.json").data["version"]) != REVIEWED:
        raise InputError(
            f"{table}: describes the harness {REVIEWED}, but {version} is installed; "
            "read what changed in its server scenarios, then set REVIEWED"
        )
    return required


@dataclass(frozen=True)
class Harness:
    endpoint: Endpoint
    era: Era
    path: str
    """A PATH that leads with Node."""
    timeout: float

    def run(self, scenario: str) -> list[SuiteResult]:
        """A result for each check. A check that ran several times gets its worst status."""
        worst: dict[str, Mapping[str, Any]] = {}
        for check in self._checks(scenario):
            made = (worst.get(check["id"], check), check)
            worst[check["id"]] = max(made, key=lambda run: list(_STATUSES).index(run["status"]))
        return [
            SuiteResult(name, _STATUSES[check["status"]], _reason(check), part_of=scenario)
            for name, check in worst.items()
        ]

    def _checks(self, scenario: str) -> list[dict[str, Any]]:
        seconds = self.timeout + _LISTENING_SECONDS
        env = {"PATH": self.path, **compile_cache()}
        if authorization := self.endpoint.headers.get("Authorization"):
            env["NODE_OPTIONS"] = f"--import={(FOLDER / 'authorize.mjs').as_uri()}"
            env |= {"LOCKSTEP_URL": self.endpoint.url, "LOCKSTEP_AUTHORIZATION": authorization}
        command = [
            *("node", "{entry}", "server", "--url={url}", "--output-dir=."),
            *(f"--scenario={scenario}", f"--spec-version={REVISIONS[self.era][0]}", "--force"),
            f"--timeout={round(seconds * 1000)}",
        ]
        values = {"entry": str(PACKAGE / "dist/index.js"), "url": self.endpoint.url}
        with scratch_folder() as folder:
            with Process(
                Server("the harness", cwd=folder, env=env, sandbox=None), command, values
            ) as process:
                ending = process.ending() if process.wait(seconds + _START_SECONDS) else "did not end"
            files = folder.glob("*/checks.json")
            checks = [check for file in files for check in json.loads(file.read_bytes())]
        no_verdict = f"the harness {ending}, and gave no verdict{stderr_tail(process.log())}"
        return checks or [{"id": scenario, "status": "FAILURE", "errorMessage": no_verdict}]


def _reason(check: Mapping[str, Any]) -> str:
    if check["status"] == "SUCCESS":
        return ""
    details = check.get("details") or {}
    cause = check.get("errorMessage") or details.get("message") or details.get("note") or ""
    if _STATUSES[check["status"]] is Status.NOT_APPLICABLE:
        return cause or "the harness found nothing to judge"
    sources = [reference["url"] for reference in check.get("specReferences", []) if "url" in reference]
    return "\n".join(filter(None, (cause, check.get("description"), *sources[:1])))


Required = Mapping[Era, Collection[str]]


def refuse_unused_entries(config: Config, required: Required) -> None:
    """Refuse an entry for a scenario that never runs, since no run could report it as stale."""
    known = {name for names in required.values() for name in names}
    cells = [
        (server.name, era) for server in config.servers.values() if server.http for era in server.eras or ERAS
    ]
    for entry in config.expected_failures:
        place = f"{config.file}:{entry.line}"
        if entry.scenario not in known:
            hint = suggestion(entry.scenario, known)
            raise InputError(f"{place}: no revision requires a scenario {entry.scenario!r}; {hint}")
        if not any(_covers(entry, server, era, required) for server, era in cells):
            raise InputError(
                f"{place}: {entry.scenario} is never run on this server and era; remove the entry"
            )


def with_expectations(
    results: Iterable[SuiteResult], config: Config, server: str, era: Era, required: Required
) -> Iterator[SuiteResult]:
    """The results with the known failures excused, and then a failure for each stale entry."""
    entries = [entry for entry in config.expected_failures if _covers(entry, server, era, required)]
    used = set()
    for result in results:
        matching = [entry for entry in entries if _matches(entry, result)]
        used.update(matching)
        if matching:
            excuse = f"{config.file}:{matching[0].line}: {matching[0].reason}"
            result = replace(result, status=Status.EXPECTED, detail=f"{excuse}\n{result.detail}")
        yield result
    for entry in entries:
        if entry not in used:
            yield SuiteResult("stale expected failure", Status.FAILED, _stale(entry, config, server, era))


def _covers(entry: ExpectedFailure, server: str, era: Era, required: Required) -> bool:
    return entry.server in (None, server) and entry.era in (None, era) and entry.scenario in required[era]


def _matches(entry: ExpectedFailure, result: SuiteResult) -> bool:
    # Only an entry with `check:` excuses a warning. Otherwise a warning would hide that an entry is stale.
    if entry.check is None:
        return entry.scenario == result.part_of and result.status is Status.FAILED
    named = (entry.scenario, entry.check) == (result.part_of, result.name)
    return named and result.status in (Status.FAILED, Status.WARNING)


def _stale(entry: ExpectedFailure, config: Config, server: str, era: Era) -> str:
    subject = ": ".join(filter(None, (entry.scenario, entry.check)))
    keys = " or ".join(f"`{key}:`" for key in ("server", "era") if getattr(entry, key) is None)
    advice = f"remove the entry{f', or narrow it with {keys}' if keys else ''}"
    return f"{config.file}:{entry.line}: {subject} does not fail on {server} in the {era} era; {advice}"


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
