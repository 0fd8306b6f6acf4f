"""`mcp-lockstep call`: call one tool, show its answer, and perhaps keep both as a case."""

import argparse
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Final

from mcp_lockstep import documents
from mcp_lockstep.cases.outcomes import NoAnswer, ProtocolError, as_task, fields
from mcp_lockstep.cases.playback import fill
from mcp_lockstep.checks.cases.coverage import misfits, misspelt_arguments
from mcp_lockstep.client.client import Client, ClientProfile
from mcp_lockstep.client.lists import TOOLS, read_list
from mcp_lockstep.commands.options import add_recording_options, add_server_options, select_servers
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.caller import Call, outcome_of
from mcp_lockstep.driver.connections import Connections
from mcp_lockstep.driver.selection import Selection
from mcp_lockstep.eras import ERAS
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.launch.fakes import Fakes, with_fakes
from mcp_lockstep.record.given_answers import GivenAnswers
from mcp_lockstep.record.scratch import Scratch, copy_starting_files, scratch_for
from mcp_lockstep.record.traffic import RecordedCall
from mcp_lockstep.record.upstream import for_own_calls, recorded_exchanges, refusal_notes
from mcp_lockstep.reports.answers import print_note, print_protocol_error, print_result

_FAKED: Final = "The fake upstream answered. To call the real one, pass --live."


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("tool", metavar="TOOL")
    parser.add_argument(
        "arguments",
        nargs="?",
        default="{}",
        metavar="JSON",
        help="the arguments, which may name {scratch}; @FILE reads them from a file, and - from stdin",
    )
    parser.add_argument("--save", type=Path, metavar="FILE", help="append the call to this case file")
    parser.add_argument("--name", help="the saved case's name (default: the tool's)")
    parser.add_argument(
        "--answer",
        action="append",
        default=[],
        metavar="JSON",
        help='the client\'s result for the server\'s next question, such as {"action": "accept"}',
    )
    parser.add_argument(
        "--unchecked", action="store_true", help="send even a tool or an argument that looks misspelt"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text", help="json: the whole result")
    add_recording_options(parser)
    add_server_options(parser)


def run(args: argparse.Namespace) -> int:
    arguments = _json_object(args.arguments, "the arguments")
    answers = GivenAnswers([_json_object(answer, "--answer") for answer in args.answer])
    if args.save:
        from mcp_lockstep.record.saving import with_case

        with_case(args.save, "- tool: any\n")  # A broken file is named before anything is called.
    selection = select_servers(args)
    offered: set[str] = set()
    for declared in selection.servers:
        [server] = replace(selection, servers=(declared,)).installed().servers
        server = for_own_calls(server, live=args.live, recorded=bool(args.save))
        with ExitStack() as stack:
            scratch = stack.enter_context(scratch_for(server, args.scratch, selection.config.timeout))
            files = stack.enter_context(temporary_folder()) / "files" if args.save else None
            ignored = copy_starting_files(scratch, files, args.save) if files else []
            with _connected(server, selection, scratch, answers.persona(scratch.path)) as (client, fakes):
                offered.update(tools := _tools(client))
                if args.tool not in tools and not args.unchecked:
                    continue
                tool = tools.get(args.tool, {"name": args.tool})
                arguments = fill(arguments, {"scratch": str(scratch.path)})
                if not args.unchecked:
                    _check_arguments(tool, arguments)
                got = fakes.upstream.exchanges if fakes.upstream else []
                earlier = len(got)
                exchange = _call(client, tool, arguments, answers)
                exchange.upstream = recorded_exchanges(got, own=got[earlier:])
            for note in (*refusal_notes(server), *([_FAKED] if got and server.calls != "live" else [])):
                print_note(note)
            assert not isinstance(exchange.outcome, NoAnswer)
            if isinstance(exchange.outcome, ProtocolError):
                print_protocol_error(exchange.outcome.error, args.format)
            else:
                print_result(exchange.outcome.value, args.format)
            if files:
                _save(exchange, scratch, files, ignored, args)
            return int(isinstance(exchange.outcome, ProtocolError) or fields(exchange.outcome)["isError"])
    raise InputError(f"there is no tool {args.tool!r}; {suggestion(args.tool, offered)}")


def _json_object(text: str, what: str) -> dict[str, Any]:
    if text.startswith("@"):
        document = documents.read(Path(text[1:]))
    else:
        document = documents.parse(sys.stdin.buffer.read() if text == "-" else os.fsencode(text), what)
    if not isinstance(document.data, dict):
        raise document.error([], 'must be a JSON object, such as \'{"query": "tax"}\'')
    return document.data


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
    exchange: RecordedCall, scratch: Scratch, files: Path, ignored: list[str], args: argparse.Namespace
) -> None:
    from mcp_lockstep.record.draft import Draft, StartingFiles, ignored_note
    from mcp_lockstep.record.redaction import REAL_DATA, register_environment
    from mcp_lockstep.record.saving import append_case

    register_environment()
    with closing(Draft(scratch, StartingFiles(files, exchange.began, ignored))) as draft:
        draft.add(exchange)
        case = "".join(draft.lines(args.save, args.name, None))
        if not draft.count:
            raise InputError(f"nothing was saved: {case.rpartition('# ')[2].strip()}")
    append_case(args.save, case)
    print_note(f"Saved as a case in {documents.display(args.save)}.")
    print_note(REAL_DATA)
    if ignored:
        print_note(ignored_note(ignored))
