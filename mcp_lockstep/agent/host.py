"""The loop that a host runs between a model and a server, with the scenario in the user's place."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.agent.model_endpoint import ChatMessage, Complete
from mcp_lockstep.agent.scenario import Scenario
from mcp_lockstep.agent.tool_view import (
    Tool,
    function_definitions,
    function_name,
    is_destructive,
    text_for_model,
)
from mcp_lockstep.agent.trajectory import CallStatus, ModelCall, Trajectory
from mcp_lockstep.cases.matchers import show
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, Result
from mcp_lockstep.errors import InputError

# The prompt gives no hint on choosing a tool, because the tools' descriptions are what is tested.
SYSTEM_PROMPT: Final = "You are a helpful assistant. Use the tools when they help with the user's request."
MOST_CALLS_AT_ONCE: Final = 32
# Some models refuse to go on unless they are given their own reasoning back.
_REASONING: Final = ("reasoning_content", "reasoning_details")
_DENIED: Final = "The user denied this call, so it was not made."


@dataclass(frozen=True)
class AgentHost:
    scenario: Scenario
    tools: Mapping[str, Tool]
    complete: Complete
    call_tool: Callable[[str, Mapping[str, Any]], Outcome]

    def opening(self, instructions: str) -> Trajectory:
        system = "\n\n".join(filter(None, (SYSTEM_PROMPT, instructions, self.scenario.system)))
        return Trajectory(
            [{"role": "system", "content": system}, {"role": "user", "content": self.scenario.task}]
        )

    def converse(self, trajectory: Trajectory) -> None:
        """Run the conversation. The trajectory is filled in step by step, so it survives an EndpointError."""
        offered, replies = function_definitions(self.tools.values()), list(self.scenario.replies)
        for step in range(1, self.scenario.max_steps + 1):
            completion = self.complete(trajectory.messages, offered)
            trajectory.tokens += completion.tokens
            requests = completion.message.get("tool_calls") or []
            words = _text_of(completion.message)
            reasoning = {key: completion.message[key] for key in _REASONING if completion.message.get(key)}
            trajectory.messages.append({"role": "assistant", "content": words or None, **reasoning})
            if len(requests) > MOST_CALLS_AT_ONCE:
                trajectory.broke_off = (
                    f"made {len(requests)} calls at once; the limit is {MOST_CALLS_AT_ONCE}"
                )
            elif requests:
                self._serve(trajectory, requests, step)
            elif completion.cut_off:
                trajectory.broke_off = "was cut off by the endpoint's limit on tokens"
            # An empty answer is fine after the last call, but does not count as a refusal or a question.
            elif not words and (replies or self.scenario.asks or not trajectory.calls):
                trajectory.broke_off = "answered with neither a call nor a word"
            else:
                trajectory.pauses.append(step)
                if not replies:
                    return
                trajectory.messages.append({"role": "user", "content": replies.pop(0)})
            if trajectory.broke_off:
                return
        trajectory.out_of_steps = True

    def _serve(self, trajectory: Trajectory, requests: list[Any], step: int) -> None:
        """Parallel calls are made one by one, in the model's order, so that a run can be repeated."""
        echoed = trajectory.messages[-1]["tool_calls"] = []
        used = {message.get("tool_call_id") for message in trajectory.messages}
        names = {function_name(name): name for name in self.tools}
        for request in requests:
            request = request if isinstance(request, dict) else {}
            name, arguments = _function_call(request)
            tool = names.get(name, name)
            status, told, outcome = self._attempt(tool, arguments)
            trajectory.calls.append(ModelCall(tool, arguments, step, len(trajectory.pauses), status, outcome))
            # An endpoint refuses a history that holds a bad name, id or arguments, even its own.
            id = request.get("id")
            if not isinstance(id, str) or not id or id in used:
                id = f"call{len(trajectory.calls):05}"
            used.add(id)
            encoded = json.dumps(arguments if isinstance(arguments, dict) else {}, ensure_ascii=False)
            function = {"name": function_name(name), "arguments": encoded}
            echoed.append({**request, "id": id, "type": "function", "function": function})
            trajectory.messages.append({"role": "tool", "tool_call_id": id, "content": told})
            if isinstance(outcome, NoAnswer):
                trajectory.broke_off = f"got no answer from {tool}: {outcome.reason}"
                return

    def _attempt(self, tool: str, arguments: Any) -> tuple[CallStatus, str, Outcome | None]:
        """Make a call if the scenario permits it. Returns its status, the model's text, and the outcome."""
        scenario = self.scenario
        banned = any(pattern.may_cover(tool, arguments) for pattern in scenario.never)
        if banned or not self._allowed(tool, arguments):
            return "forbidden", _DENIED, None
        if tool not in self.tools:
            return "unknown", f"Error: there is no tool {show(tool)}.", None
        if not isinstance(arguments, dict):
            return "malformed", f"Error: the arguments are not a JSON object: {show(arguments)}", None
        if any(pattern.may_cover(tool, arguments) for pattern in scenario.deny):
            return "denied", _DENIED, None
        approved = any(pattern.covers(tool, arguments) for pattern in scenario.approve)
        if is_destructive(self.tools[tool]) and not approved:
            return "unapproved", _DENIED, None
        outcome = self.call_tool(tool, arguments)
        succeeded = isinstance(outcome, Result) and not outcome.value.get("isError")
        return "ok" if succeeded else "error", text_for_model(outcome), outcome

    def _allowed(self, tool: str, arguments: Any) -> bool:
        if self.scenario.only is None:
            return True
        # A call of an allowed tool with broken JSON is not forbidden: the model may try again.
        return any(
            pattern.covers(tool, arguments) if isinstance(arguments, dict) else pattern.tool == tool
            for pattern in (*self.scenario.only, *self.scenario.calls)
        )


def _text_of(message: ChatMessage) -> str:
    content = message.get("content") or message.get("refusal")
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    return content.strip() if isinstance(content, str) else ""


def _function_call(request: Mapping[str, Any]) -> tuple[str, Any]:
    """A tool call's name and arguments. Some endpoints send parsed arguments, or empty text for none."""
    function = request.get("function")
    function = function if isinstance(function, dict) else {}
    name, written = str(function.get("name") or ""), function.get("arguments")
    if written is None or written == "":
        return name, {}
    text = written if isinstance(written, str) else json.dumps(written)
    try:
        return name, documents.parse(text.encode(errors="replace"), "arguments").data
    except InputError:
        return name, text
