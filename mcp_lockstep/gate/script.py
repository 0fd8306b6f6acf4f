"""The command line of test.sh."""

import argparse
import os
import runpy
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Final, NoReturn

from mcp_lockstep.config import FILE_NAME, Config, load_config
from mcp_lockstep.eras import ERAS
from mcp_lockstep.errors import InputError
from mcp_lockstep.gate.cell import COMMAND
from mcp_lockstep.gate.plan import NOX_FILTERS, changed_files, session_names
from mcp_lockstep.gate.runner import RunRequest, run_gate
from mcp_lockstep.toolchain.installs import lead_path, pip_mirror, uv_program
from mcp_lockstep.toolchain.runtimes import NODE, PYTHON, find, requested_python
from mcp_lockstep.toolchain.toolbox import exec_into

_TOOLS: Final = ("mcp-lockstep", "nox", "uv", "node", "npm")


def run_script(root: Path, words: Sequence[str]) -> int:
    if words and words[0] in _TOOLS:
        _run_tool(root, *words)
    os.chdir(root)
    for name in NOX_FILTERS:
        os.environ.pop(name, None)
    if words and words[0] == "inspect" and "inspect" not in session_names():
        _inspect(load_config(root / FILE_NAME), words[1:])
    if words and words[0] in ("vendor", "manual") and words[0] not in session_names():
        from mcp_lockstep.toolchain import wheels

        return wheels.vendor_command(root) if words[0] == "vendor" else wheels.manual_command(words[1:])
    split = words.index("--") if "--" in words else len(words)
    args = _parser().parse_intermixed_args(words[:split])
    order = RunRequest(args.sessions, words[split + 1 :], args.matrix, args.jobs, args.verbose)
    changed = changed_files(root, args.since or "HEAD") if args.changed or args.since else None
    if args.watch:
        from mcp_lockstep.gate.watch import watch

        watch(root, order, changed)
    return run_gate(root, order, changed).exit_code


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bash test.sh",
        allow_abbrev=False,
        description="Run the gate: by default the pull-request sessions, on one Python and one Node.",
        epilog="MCP_PROTOCOL_ERA and UV_PYTHON narrow a run. Words after -- go to the sessions. "
        "`bash test.sh inspect` opens the Inspector's page on a server. "
        "`bash test.sh manual [PAGE]` prints the manual. "
        "`bash test.sh vendor` puts the gate's wheel into vendor/, for a CI that cannot fetch it. "
        f"`bash test.sh TOOL ...` runs the gate's own copy of a tool: {', '.join(_TOOLS)}.",
    )
    parser.add_argument("sessions", nargs="*", metavar="SESSION", help="as `bash test.sh nox -l` lists them")
    parser.add_argument("--matrix", action="store_true", help="run every version in lockstep.yml")
    parser.add_argument("--changed", action="store_true", help="run only what the uncommitted edits touch")
    parser.add_argument("--since", metavar="GITREF", help="run only what the edits since that commit touch")
    parser.add_argument("--watch", action="store_true", help="then rerun what each save touches")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    # One more than the cores, since a cell also waits, as for lists that come late.
    parser.add_argument(
        "-j", "--jobs", type=_positive, default=cores + 1, metavar="N", help="cells to run at once"
    )
    parser.add_argument("-v", "--verbose", action="store_true", help="show the whole output of every cell")
    return parser


def _inspect(config: Config, words: Sequence[str]) -> NoReturn:
    from mcp_lockstep.inspector.cli import open_page

    parser = argparse.ArgumentParser(
        prog="bash test.sh inspect",
        allow_abbrev=False,
        description="Open the Inspector's page on a server with a scratch state, until Ctrl-C.",
    )
    parser.add_argument("name", nargs="?", choices=config.servers, help="the default is the first server")
    parser.add_argument("--server", choices=config.servers, help="the same, spelt as for `mcp-lockstep`")
    parser.add_argument("--era", choices=ERAS, help="the default is the server's first")
    parser.add_argument("--transport", choices=("stdio", "http"), help="the default is stdio, if it has that")
    args = parser.parse_args(words)
    open_page(config, args.name or args.server, args.era, args.transport)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _run_tool(root: Path, tool: str, *arguments: str) -> NoReturn:
    os.environ.setdefault("MCP_LOCKSTEP_COMMAND", COMMAND)
    if tool == "mcp-lockstep":
        sys.argv = [tool, *arguments]
        runpy.run_module("mcp_lockstep", run_name="__main__")  # As `python -m` would, and it exits.
    if tool == "nox":
        exec_into([sys.executable, "-m", "nox", "-f", str(root / "noxfile.py"), *arguments], os.environ)
    config = load_config(root / FILE_NAME)
    if tool == "uv":
        path = lead_path(find(PYTHON, requested_python() or config.python[0]).parent)
        exec_into([uv_program(), *arguments], {**pip_mirror(), **os.environ, "PATH": path})
    path = lead_path(find(NODE, config.node[0]).parent)
    program = shutil.which(tool, path=path)
    if program is None:
        raise InputError(f"{tool} is not installed beside Node {config.node[0]} or on the PATH")
    exec_into([program, *arguments], {**os.environ, "PATH": path})
