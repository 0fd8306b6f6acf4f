"""Calling one tool for the user, showing its answer, and perhaps keeping both as a case."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.cases.case import QUESTION_KINDS, Ask, QuestionKind, capabilities_for
from mcp_lockstep.cases.matchers import show
from mcp_lockstep.cases.outcomes import NoAnswer, ProtocolError, as_task, fields
from mcp_lockstep.cases.playback import fill
from mcp_lockstep.checks.case_coverage import misfits, misspelt_arguments
from mcp_lockstep.client.client import TOOLS, Client, ClientProfile, read_list
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.caller import Call, outcome_of
from mcp_lockstep.driver.connections import Connections
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.eras import ERAS
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.launch.fakes import Fakes, with_fakes
from mcp_lockstep.record.origins import Scratch, copy_starting_files, scratch_for
from mcp_lockstep.record.traffic import RecordedCall
from mcp_lockstep.record.upstream import for_own_calls, recorded_exchanges, refusal_notes
from mcp_lockstep.reports.answers import print_note, print_protocol_error, print_result

_FAKED: Final = "The fake upstream answered. To call the real one, pass --live."
_TELLING_KEYS: dict[str, QuestionKind] = {"action": "elicitation", "role": "sampling", "roots": "roots"}


class GivenAnswers:
    """Answers a server's questions with the results that `--answer` gives."""

    def __init__(self, results: Sequence[Mapping[str, Any]]) -> None:
        self._given = [Ask(_kind_of(result), {}, result) for result in results]
        self._left: list[Ask] = []
        self.asks: list[Ask] = []
        """The questions so far, with their params as they were sent."""
        self.unanswered: str | None = None

    def persona(self, scratch: Path) -> ClientProfile:
        """The client profile for a new connection. It declares only what the given answers need."""
        self._left = [Ask(ask.kind, {}, fill(ask.answer, {"scratch": str(scratch)})) for ask in self._given]
        self.asks = []
        return ClientProfile(capabilities_for(self._given), answer=self._answer)

    def _answer(self, method: str, params: Mapping[str, Any]) -> Mapping[str, Any] | None:
        kind = QUESTION_KINDS.get(method)
        ask = next((given for given in self._left if given.kind == kind), None)
        if ask is None:
            self.unanswered = f"the server asked for {kind or method}, so give its --answer: {show(params)}"
            return None
        if kind != "roots":  # Those are given as often as they are asked for.
            self._left.remove(ask)
        self.asks.append(Ask(ask.kind, params, ask.answer))
        return ask.answer


def _kind_of(result: Mapping[str, Any]) -> QuestionKind:
    for key, kind in _TELLING_KEYS.items():
        if key in result:
            return kind
    raise InputError(
        '--answer must be a client\'s result: {"action": "accept", "content": {...}} for an elicitation, '
        '{"role": "assistant", "content": {...}, "model": "..."} for sampling, or {"roots": [...]}'
    )


@dataclass(frozen=True, kw_only=True)
class CallOrder:
    tool: str
    arguments: Mapping[str, Any]
    answers: GivenAnswers
    save: Path | None
    name: str | None
    """The name of the saved case."""
    scratch: Path | None
    live: bool
    unchecked: bool
    format: str


def call_tool(selection: Selection, order: CallOrder) -> int:
    """Call the tool on the first server that has it, and return the exit code."""
    if order.save:
        from mcp_lockstep.record.saving import with_case

        with_case(order.save, "- tool: any\n")  # A broken file is named before anything is called.
    offered: set[str] = set()
    for declared in selection.servers:
        [server] = replace(selection, servers=(declared,)).installed().servers
        server = for_own_calls(server, live=order.live, recorded=bool(order.save))
        with ExitStack() as stack:
            scratch = stack.enter_context(scratch_for(server, order.scratch, selection.config.timeout))
            files = stack.enter_context(temporary_folder()) / "files" if order.save else None
            ignored = copy_starting_files(scratch, files, order.save) if files and order.save else []
            with _connected(server, selection, scratch, order.answers.persona(scratch.path)) as (
                client,
                fakes,
            ):
                offered.update(tools := _tools(client))
                if order.tool not in tools and not order.unchecked:
                    continue
                tool = tools.get(order.tool, {"name": order.tool})
                arguments = fill(order.arguments, {"scratch": str(scratch.path)})
                if not order.unchecked:
                    _check_arguments(tool, arguments)
                got = fakes.upstream.exchanges if fakes.upstream else []
                earlier = len(got)
                exchange = _call(client, tool, arguments, order.answers)
                exchange.upstream = recorded_exchanges(got, own=got[earlier:])
            for note in (*refusal_notes(server), *([_FAKED] if got and server.calls != "live" else [])):
                print_note(note)
            assert not isinstance(exchange.outcome, NoAnswer)
            if isinstance(exchange.outcome, ProtocolError):
                print_protocol_error(exchange.outcome.error, order.format)
            else:
                print_result(exchange.outcome.value, order.format)
            if files:
                _save(exchange, scratch, files, ignored, order)
            return int(isinstance(exchange.outcome, ProtocolError) or fields(exchange.outcome)["isError"])
    raise InputError(f"there is no tool {order.tool!r}; {suggestion(order.tool, offered)}")


@contextmanager
def _connected(
    server: Server, selection: Selection, scratch: Scratch, persona: ClientProfile
) -> Iterator[tuple[Client, Fakes]]:
    """A client of the server, in the first era that the server speaks."""
    transport, errors = selection.transports(server)[0], []
    for era in selection.eras(server) or ERAS:
        with (
            with_fakes(server, http=transport == "http") as fakes,
            Connections(fakes, era, transport, selection.config, scratch.path, {}, persona) as connections,
        ):
            try:
                client = connections.client()
            except ServerError as error:
                errors.append(error)
                continue
            yield client, fakes
            return
    raise errors[0]


def _tools(client: Client) -> dict[str, Mapping[str, Any]]:
    listing = read_list(client, TOOLS)
    if listing.last.silence or listing.last.denied:
        raise client.failure(TOOLS.method, client.explain(listing.last))
    return dict(zip(listing.names, listing.items, strict=True))


def _check_arguments(tool: Mapping[str, Any], arguments: Mapping[str, Any]) -> None:
    if misspelt := list(misspelt_arguments(tool.get("inputSchema"), arguments)):
        raise InputError("\n".join(f"{tool['name']} has no argument {mistake}" for mistake in misspelt))
    for misfit in misfits(tool.get("inputSchema"), arguments):
        print_note(f"warning: {misfit}")


def _call(client: Client, tool: Mapping[str, Any], arguments: Any, answers: GivenAnswers) -> RecordedCall:
    began, params = time.time(), {"name": tool["name"], "arguments": arguments}
    message = client.message("tools/call", as_task(tool, params) if client.era == "legacy" else params)
    reply = Call(client, client.send(message), None, time.monotonic()).wait(client.timeout)
    if answers.unanswered:
        raise InputError(answers.unanswered)
    if reply.silence:
        raise client.failure(tool["name"], client.explain(reply))
    return RecordedCall("tools/call", params, client.era, began, time.time(), answers.asks, outcome_of(reply))


def _save(
    exchange: RecordedCall, scratch: Scratch, files: Path, ignored: list[str], order: CallOrder
) -> None:
    from mcp_lockstep.record.draft import Draft, StartingFiles, ignored_note
    from mcp_lockstep.record.saving import REAL_DATA, append_case, register_environment

    assert order.save
    register_environment()
    with closing(Draft(scratch, StartingFiles(files, exchange.began, ignored))) as draft:
        draft.add(exchange)
        case = "".join(draft.lines(order.save, order.name, None))
        if not draft.count:
            raise InputError(f"nothing was saved: {case.rpartition('# ')[2].strip()}")
    append_case(order.save, case)
    print_note(f"Saved as a case in {documents.display(order.save)}.")
    print_note(REAL_DATA)
    if ignored:
        print_note(ignored_note(ignored))
