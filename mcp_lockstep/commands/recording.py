"""The commands that turn real calls into a case: `call` and `record`."""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from mcp_lockstep import documents
from mcp_lockstep.commands.options import add_recording_options, add_server_options, select_servers
from mcp_lockstep.errors import InputError
from mcp_lockstep.record.call import CallOrder, GivenAnswers, call_tool
from mcp_lockstep.record.proxy import record_host
from mcp_lockstep.record.upstream import for_own_calls


def configure_call(parser: argparse.ArgumentParser) -> None:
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


def run_call(args: argparse.Namespace) -> int:
    arguments = _json_object(args.arguments, "the arguments")
    answers = GivenAnswers([_json_object(answer, "--answer") for answer in args.answer])
    order = CallOrder(
        tool=args.tool,
        arguments=arguments,
        answers=answers,
        save=args.save,
        name=args.name,
        scratch=args.scratch,
        live=args.live,
        unchecked=args.unchecked,
        format=args.format,
    )
    return call_tool(select_servers(args), order)


def _json_object(text: str, what: str) -> dict[str, Any]:
    if text.startswith("@"):
        document = documents.read(Path(text[1:]))
    else:
        document = documents.parse(sys.stdin.buffer.read() if text == "-" else os.fsencode(text), what)
    if not isinstance(document.data, dict):
        raise document.error([], 'must be a JSON object, such as \'{"query": "tax"}\'')
    return document.data


def configure_record(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="the case file to write; if a.yml exists, a-2.yml is written, and so on",
    )
    target.add_argument(
        "--again", type=Path, metavar="FILE", help="record this file's cases again, on the real upstream"
    )
    parser.add_argument(
        "--name", help="the case's name (default: the tools that it calls); with --again, only that case"
    )
    add_recording_options(parser)
    add_server_options(parser)


def run_record(args: argparse.Namespace) -> int:
    if args.out and args.out.suffix.lower() not in (".yml", ".yaml"):
        raise InputError(f"--out {args.out}: must name a file that ends in .yml or .yaml")
    selection = select_servers(args)
    if not selection.servers:
        raise InputError(f"{selection.config.file} has no server; end with `-- COMMAND...`, or give --url")
    [server] = replace(selection, servers=selection.servers[:1]).installed().servers
    server = for_own_calls(server, live=args.live or bool(args.again), recorded=True)
    if args.again:
        from mcp_lockstep.record.again import record_file_again

        record_file_again(args.again, args.name, server, selection)
        return 0
    return record_host(selection, server, args.out, args.name, args.scratch, args.era)
