"""`mcp-lockstep call`: call one tool, show its answer, and perhaps keep both as a case."""

import argparse
import os
import sys
from pathlib import Path
from typing import Any

from mcp_lockstep import documents
from mcp_lockstep.commands.options import add_recording_options, add_server_options, select_servers
from mcp_lockstep.record.call import CallOrder, GivenAnswers, call_tool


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
