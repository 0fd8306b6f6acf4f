"""What each required scenario needs of a server, as read from the harness's source.

Most scenarios call a fixture that only the harness's own test server has, and some take "no such tool" for a
pass. So a scenario runs, and a check counts, only where the server offers what it needs.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Final

from mcp_lockstep.contract.model import Contract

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
