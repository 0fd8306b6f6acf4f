"""The flags that several commands share, and turning flags into typed options."""

import argparse
import math
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Final, TypeVar

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import connect_mistake
from mcp_lockstep.driver.selection import Selection, ServerOptions
from mcp_lockstep.eras import ERA_VARIABLE, ERAS

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

_Options = TypeVar("_Options", bound="DataclassInstance")
_LONGEST_TIMEOUT: Final = 86_400


def add_server_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group(
        "servers", "End with `-- COMMAND...`, or give --url. The default is the servers of lockstep.yml."
    )
    group.add_argument("--url", help="the Streamable HTTP endpoint of a server that is running")
    group.add_argument(
        "--header",
        action="append",
        default=[],
        type=_header,
        metavar="'NAME: VALUE'",
        help="send this to the URL; ${NAME} in VALUE comes from the environment, and is masked",
    )
    group.add_argument(
        "--ca-file",
        type=Path,
        metavar="FILE",
        help="for the URL, also trust this certificate authority (PEM)",
    )
    group.add_argument(
        "--env",
        action="append",
        default=[],
        type=_variable,
        metavar="K=V",
        help="set a variable for the server, which inherits almost none; V may name {scratch} and ${NAME}",
    )
    group.add_argument(
        "--server", action="append", default=[], metavar="NAME", help="only this server of the file"
    )
    group.add_argument(
        "--config",
        type=Path,
        metavar="FILE",
        help="use this file, not the nearest lockstep.yml; it may be a host's, such as .mcp.json",
    )
    group.add_argument("--era", choices=ERAS, help=f"only this era (or set {ERA_VARIABLE})")
    group.add_argument(
        "--transport",
        choices=("stdio", "http", "sse"),
        help="only this transport; with http, COMMAND is to listen on {port} or $PORT; "
        "with sse, --url is on the old HTTP+SSE transport",
    )
    add_sandbox_options(group)
    group.add_argument("--trace", action="store_true", help="print every message, both ways, to stderr")
    group.add_argument(
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help=f"how long to wait for the start and for each answer (default: {Config.timeout})",
    )


def add_sandbox_options(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--connect",
        action="append",
        default=[],
        type=_address,
        metavar="HOST:PORT",
        help="let the server reach this service for tests from its sandbox",
    )
    group.add_argument(
        "--read",
        action="append",
        default=[],
        type=Path,
        metavar="PATH",
        help="let the server see this file or folder in its sandbox, where HOME is empty",
    )
    group.add_argument(
        "--openapi",
        type=Path,
        metavar="FILE",
        help="have the fake upstream answer as this OpenAPI document says, and judge the requests by it",
    )
    group.add_argument(
        "--no-sandbox", action="store_true", help="run the server on your real files and network"
    )


def add_recording_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scratch",
        type=Path,
        metavar="FOLDER",
        help="the folder that {scratch} names; the case gets its present files (default: a temporary one)",
    )
    parser.add_argument(
        "--live", action="store_true", help="call the real upstream although the settings name {upstream}"
    )


def add_tool_option(parser: argparse.ArgumentParser, verb: str) -> None:
    parser.add_argument(
        "--tool", action="append", default=[], metavar="NAME", help=f"{verb} only this tool; repeatable"
    )


def typed(kind: type[_Options], args: argparse.Namespace) -> _Options:
    """A dataclass of options, filled from the flags that have the names of its fields."""
    return kind(**{field.name: getattr(args, field.name) for field in fields(kind) if field.name in args})


def select_servers(args: argparse.Namespace) -> Selection:
    return typed(ServerOptions, args).select()


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError("must be NAME=VALUE")
    return name, value


def _address(text: str) -> str:
    if mistake := connect_mistake(text):
        raise argparse.ArgumentTypeError(mistake)
    return text


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon or len(name.split()) != 1 or "=" in name:
        raise argparse.ArgumentTypeError("must be 'NAME: VALUE'")
    return name.strip(), value.strip()


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= _LONGEST_TIMEOUT:
        raise argparse.ArgumentTypeError(f"must be a number of seconds above 0, up to {_LONGEST_TIMEOUT}")
    return seconds
