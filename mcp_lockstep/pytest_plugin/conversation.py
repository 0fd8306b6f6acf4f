"""Running one case through the SDK's client: its questions, its notifications and what it leaves behind."""

import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Final

import anyio
from mcp import Client, MCPError
from mcp_types import CreateMessageResult, ElicitResult, ErrorData, ListRootsResult
from pydantic import BaseModel

from mcp_lockstep.cases.case import Case
from mcp_lockstep.cases.matchers import differences
from mcp_lockstep.cases.observations import GLANCE_SECONDS, SETTLE_SECONDS, observed
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, Result
from mcp_lockstep.cases.playback import SUBSCRIBE, Playback, StepRequest, unlisted
from mcp_lockstep.cases.rounds import Rounds
from mcp_lockstep.errors import LockstepError
from mcp_lockstep.pytest_plugin.sdk_requests import list_all, refusal, send
from mcp_lockstep.suites.server_in_era import ServerInEra

_INVALID_REQUEST: Final = -32600
# By capability: the client's option, the question's method and the type of its answer.
_CALLBACKS: Final[dict[str, tuple[str, str, type[BaseModel]]]] = {
    "elicitation": ("elicitation_callback", "elicitation/create", ElicitResult),
    "sampling": ("sampling_callback", "sampling/createMessage", CreateMessageResult),
    "roots": ("list_roots_callback", "roots/list", ListRootsResult),
}


class Conversation:
    def __init__(self, case: Case, cell: ServerInEra, scratch: Path) -> None:
        self._case, self._cell, self._scratch = case, cell, scratch
        self._playback = Playback(case, cell.server.name, cell.era, scratch, env=cell.server.env)
        self._timeout = cell.config.timeout
        self._heard: list[dict[str, Any]] = []
        self._subscriptions = AsyncExitStack()

    def client_options(self) -> dict[str, Any]:
        """The options for the SDK's client, which declares a capability for each callback that it gets."""
        options: dict[str, Any] = {
            option: self._callback(method, answer_type)
            for capability, (option, method, answer_type) in _CALLBACKS.items()
            if capability in self._playback.capabilities
        }
        return options | ({"message_handler": self._hear, "log_level": "debug"} if self._case.listens else {})

    async def run(self, client: Client) -> None:
        """Run the case. Raises LockstepError at the first step that does not go as expected."""
        failure = None
        async with self._subscriptions:
            if self._case.listens:
                await self._hear_everything(client)
            while not failure and (request := self._playback.next_request()):
                failure = await self._step(client, request)
        if failure:
            raise LockstepError(failure)

    async def _step(self, client: Client, request: StepRequest) -> str | None:
        step, cell = request.step, self._cell
        listed = [] if step.subject == "resource" else await list_all(client, f"{step.subject}s", cell)
        if why := unlisted(step, cell.server.name, cell.era, [entry["name"] for entry in listed]):
            return f"{self._case.file}:{step.line}: {why}"
        outcome: Outcome = NoAnswer(f"none came within {self._timeout:g} s")
        with anyio.move_on_after(self._timeout):
            outcome = await self._outcome(client, request)
        found = self._playback.take(outcome) or await self._unseen(request.observe)
        return request.report(found) if found else None

    async def _outcome(self, client: Client, request: StepRequest) -> Outcome:
        if request.method == SUBSCRIBE and self._cell.era == "modern":
            return await self._listen(client, resource_subscriptions=[request.target])
        rounds = Rounds(
            request.method, request.params, self._playback.capabilities, self._playback.questions.answer
        )
        progress = self._hear_progress if self._case.listens else None
        outcome = await send(client, request.method, request.params, self._timeout, progress)
        while request.follows and (further := rounds.after(outcome)):
            await anyio.sleep(further.delay)
            outcome = await send(client, further.method, further.params, self._timeout, progress)
        return rounds.outcome if request.follows else outcome

    async def _unseen(self, expected: Mapping[str, Any]) -> list[str]:
        deadline = time.monotonic() + SETTLE_SECONDS
        while expected:
            await anyio.sleep(GLANCE_SECONDS)
            found = differences(expected, observed(expected, self._scratch, self._heard))
            if not found or time.monotonic() > deadline:
                return [f"observe.{difference}" for difference in found]
        return []

    async def _hear_everything(self, client: Client) -> None:
        if self._cell.era == "modern":
            await self._listen(
                client, tools_list_changed=True, prompts_list_changed=True, resources_list_changed=True
            )
        elif client.server_capabilities.logging is not None:
            await send(client, "logging/setLevel", {"level": "debug"}, self._timeout)

    async def _listen(self, client: Client, **wanted: Any) -> Outcome:
        try:
            await self._subscriptions.enter_async_context(client.listen(**wanted))
        except MCPError as error:
            return refusal(error)
        return Result({})

    async def _hear(self, message: Any) -> None:
        if isinstance(message, BaseModel) and _wire(message)["method"] != "notifications/progress":
            self._heard.append(_wire(message))

    async def _hear_progress(self, progress: float, total: float | None, message: str | None) -> None:
        """Note progress. In process, the modern era reports it to this callback alone."""
        params = {"progress": progress, "total": total, "message": message}
        known = {name: value for name, value in params.items() if value is not None}
        self._heard.append({"method": "notifications/progress", "params": known})

    def _callback(self, method: str, answer_type: type[BaseModel]) -> Any:
        async def answer(context: Any, params: BaseModel | None = None) -> BaseModel:
            result = self._playback.questions.answer(method, _wire(params) if params else {})
            if result is None:
                return ErrorData(code=_INVALID_REQUEST, message="The case does not expect this question")
            return answer_type.model_validate(result)

        return answer


def _wire(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)
