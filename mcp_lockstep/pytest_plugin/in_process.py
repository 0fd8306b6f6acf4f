"""Running the contract check and the cases on a server object, through the SDK's own client."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any, Final

import anyio
from mcp import Client, MCPError
from mcp.server import MCPServer, Server
from mcp_types import CreateMessageResult, ElicitResult, ErrorData, ListRootsResult, Request
from pydantic import BaseModel, RootModel, ValidationError

from mcp_lockstep.cases.case import GLANCE_SECONDS, Case
from mcp_lockstep.cases.outcomes import NoAnswer, Outcome, ProtocolError, Result, Rounds, judge
from mcp_lockstep.cases.playback import SUBSCRIBE, StepRequest
from mcp_lockstep.contract.contract_files import load_contract
from mcp_lockstep.contract.model import Entry
from mcp_lockstep.eras import REVISIONS
from mcp_lockstep.errors import InputError, LockstepError, ServerError
from mcp_lockstep.suites.backends import Backends
from mcp_lockstep.suites.pytest_cells import without_traceback
from mcp_lockstep.suites.server_in_era import CaseRun, ServerInEra, pinned_lists

_MOST_PAGES: Final = 1000
_METHOD_NOT_FOUND: Final = -32601
_WIRE: Final = RootModel[dict[str, Any]]


async def send(
    client: Client, method: str, params: Mapping[str, Any], timeout: float, on_progress: Any = None
) -> Outcome:
    request = Request[dict[str, Any], str](method=method, params=dict(params))
    try:
        with anyio.fail_after(timeout):
            return Result(
                (await client.session.send_request(request, _WIRE, progress_callback=on_progress)).root
            )
    except MCPError as error:
        return protocol_error(error)
    except ValidationError as error:
        return NoAnswer(f"the SDK's client refused the reply: {error}")
    except TimeoutError:
        return NoAnswer(f"none came within {timeout:g} s")


def protocol_error(error: MCPError) -> ProtocolError:
    return ProtocolError(error.error.model_dump(mode="json", exclude_none=True))


def require_result(method: str, outcome: Outcome, cell: ServerInEra) -> dict[str, Any]:
    if not isinstance(outcome, Result):
        raise ServerError(f"{cell.server.name} ({cell.era}): {method}: {judge({}, outcome)[0]}")
    return dict(outcome.value)


async def list_all(client: Client, kind: str, cell: ServerInEra) -> list[Entry]:
    method = "resources/templates/list" if kind == "resourceTemplates" else f"{kind}/list"
    entries: list[Entry] = []
    params: dict[str, Any] = {}
    for _ in range(_MOST_PAGES):
        outcome = await send(client, method, params, cell.config.timeout)
        if isinstance(outcome, ProtocolError) and outcome.error["code"] == _METHOD_NOT_FOUND:
            return entries
        page = require_result(method, outcome, cell)
        entries += page[kind]
        if page.get("nextCursor") is None:
            return entries
        params = {"cursor": page["nextCursor"]}
    raise ServerError(f"{method} did not end within {_MOST_PAGES} pages")


_INVALID_REQUEST: Final = -32600
# By capability: the client's option, the question's method and the type of its answer.
_CALLBACKS: Final[dict[str, tuple[str, str, type[BaseModel]]]] = {
    "elicitation": ("elicitation_callback", "elicitation/create", ElicitResult),
    "sampling": ("sampling_callback", "sampling/createMessage", CreateMessageResult),
    "roots": ("list_roots_callback", "roots/list", ListRootsResult),
}


class Conversation:
    def __init__(self, case: Case, cell: ServerInEra, backends: Backends) -> None:
        self._case, self._cell = case, cell
        self._run = CaseRun(case, cell, backends)
        self._timeout = cell.config.timeout
        self._heard: list[dict[str, Any]] = []
        self._subscriptions = AsyncExitStack()

    def client_options(self) -> dict[str, Any]:
        """The options for the SDK's client, which declares a capability for each callback that it gets."""
        options: dict[str, Any] = {
            option: self._callback(method, answer_type)
            for capability, (option, method, answer_type) in _CALLBACKS.items()
            if capability in self._run.capabilities
        }
        return options | ({"message_handler": self._hear, "log_level": "debug"} if self._case.listens else {})

    async def run(self, client: Client) -> None:
        """Run the case. Raises LockstepError at the first step that does not go as expected."""
        failure = None
        async with self._subscriptions:
            if self._case.listens:
                await self._hear_everything(client)
            try:
                while request := self._run.next_request():
                    await self._step(client, request)
            except LockstepError as error:
                failure = error  # Raised inside a subscription, it would be wrapped in an ExceptionGroup.
        if failure:
            raise failure

    async def _step(self, client: Client, request: StepRequest) -> None:
        subject = request.step.subject
        listed = [] if subject == "resource" else await list_all(client, f"{subject}s", self._cell)
        self._run.require_listed([entry["name"] for entry in listed])
        outcome: Outcome = NoAnswer(f"none came within {self._timeout:g} s")
        with anyio.move_on_after(self._timeout):
            outcome = await self._outcome(client, request)
        while not self._run.judge(outcome, self._heard):
            await anyio.sleep(GLANCE_SECONDS)

    async def _outcome(self, client: Client, request: StepRequest) -> Outcome:
        if request.method == SUBSCRIBE and self._cell.era == "modern":
            return await self._listen(client, resource_subscriptions=[request.target])
        rounds = Rounds(request.method, request.params, self._run.capabilities, self._run.questions.answer)
        progress = self._hear_progress if self._case.listens else None
        outcome = await send(client, request.method, request.params, self._timeout, progress)
        while request.follows and (further := rounds.after(outcome)):
            await anyio.sleep(further.delay)
            outcome = await send(client, further.method, further.params, self._timeout, progress)
        return rounds.outcome if request.follows else outcome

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
            return protocol_error(error)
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
            result = self._run.questions.answer(method, _wire(params) if params else {})
            if result is None:
                return ErrorData(code=_INVALID_REQUEST, message="The case does not expect this question")
            return answer_type.model_validate(result)

        return answer


def _wire(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


CreateServer = Callable[[], object]
"""A function that returns the SDK's `MCPServer` or low-level `Server`, or a `fastmcp.FastMCP`."""


class Lockstep:
    """Tests a server in process. Each method builds it with `create_server` once the state is fresh."""

    def __init__(self, cell: ServerInEra, backends: Backends) -> None:
        self._cell, self._backends = cell, backends
        self.era = cell.era
        self.scratch = backends.scratch

    def check_contract(self, create_server: CreateServer) -> None:
        """Fail unless every page of the server's lists has the contract's outline."""

        async def check(client: Client) -> None:
            contract = load_contract(self._cell.config.contract)
            listed = {kind: await list_all(client, kind, self._cell) for kind in pinned_lists(contract)}
            self._cell.require_contract(contract, listed)

        self._run(create_server, {}, check)

    def play(self, case: Case, create_server: CreateServer) -> None:
        """Fail at the first step of the case that does not go as expected."""
        conversation = Conversation(case, self._cell, self._backends)
        self._run(create_server, dict(case.files), conversation.run, **conversation.client_options())

    @asynccontextmanager
    async def connect(self, create_server: CreateServer, **options: Any) -> AsyncIterator[Client]:
        """A client connected in this era, for tests of your own. The options are those of `mcp.Client`."""
        mode = "legacy" if self.era == "legacy" else REVISIONS["modern"][0]
        failure = None
        server = create_server()  # Kept in a name: FastMCP's inner server refers to it only weakly.
        async with Client(_sdk_server(server), mode=mode, **options) as client:
            try:
                self._cell.require_era(await self._revisions(client))
                yield client
            except Exception as error:
                failure = error  # Raised inside the client, it would be wrapped in an ExceptionGroup.
        if failure:
            raise failure

    def _run(
        self,
        create_server: CreateServer,
        files: dict[str, Any],
        test: Callable[[Client], Awaitable[None]],
        **options: Any,
    ) -> None:
        async def run() -> None:
            async with self.connect(create_server, **options) as client:
                await test(client)

        with without_traceback():
            self._backends.freshen(files)
            anyio.run(run)

    async def _revisions(self, client: Client) -> list[str]:
        if self.era == "legacy":
            return [client.protocol_version]
        # A client pinned to a modern revision does not negotiate, so the server has to be asked.
        outcome = await send(client, "server/discover", {}, self._cell.config.timeout)
        return list(require_result("server/discover", outcome, self._cell)["supportedVersions"])


def _sdk_server(server: object) -> MCPServer[Any] | Server[Any]:
    # FastMCP has no public name for the SDK's server inside it, which also runs its lifespan and middleware.
    inner = getattr(server, "_mcp_server", server)
    if not isinstance(inner, MCPServer | Server):
        raise InputError(
            f"the function that builds the server returned {type(server).__name__}; it must return "
            "an MCPServer or a Server of mcp 2, or a FastMCP of fastmcp 4"
        )
    return inner
