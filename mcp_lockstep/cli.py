"""The `mcp-lockstep` command. It imports only the subcommand that was asked for, to start quickly."""

import argparse
import importlib
import io
import sys
from collections.abc import Sequence
from typing import Final

from mcp_lockstep import __version__
from mcp_lockstep.errors import LockstepError, report_os_error
from mcp_lockstep.launch.cleanup import exit_code_after, interrupt_on_termination
from mcp_lockstep.startup import collect_rarely

COMMANDS: Final = {
    "check": "check a server: lint, wire checks, contract, cases",
    "gate": "run `check` and the Inspector over eras and versions, then `diff` and `compare` with the base",
    "snapshot": "print a server's contract",
    "diff": "compare two contracts by meaning",
    "compare": "make the same calls on two servers, and prove what they do differently",
    "lint": "check a contract against the specification and what hosts accept",
    "approve": "accept what has changed, in the contract and in behaviour, and record why",
    "changelog": "write release notes from the contract and the approvals, and name the bump that they need",
    "docs": "write a Markdown reference of the server, from the contract and the cases",
    "versions": "check that a release's tag, packages and serverInfo agree, and its bump is large enough",
    "init": "give an existing server a lockstep.yml, a contract, cases and a workflow",
    "call": "call one tool and show its answer; --save keeps it as a case",
    "record": "stand in for a server, and write the calls that a host makes as a case",
    "explain": "say why a rule exists and how to satisfy it",
    "agent": "test whether a model picks the right tools",
    "matrix": "print the CI matrix of the Nox sessions with a tag",
}
_TOPICS: Final = {
    "check": ("snapshot",),
    "compare": ("approve",),
    "contracts": ("diff", "lint"),
    "gate": ("matrix",),
    "recording": ("call", "record"),
    "release": ("changelog", "docs", "versions"),
}
"""The modules in commands/ that hold commands of another name."""


def main(argv: Sequence[str] | None = None) -> int:
    collect_rarely()
    args = _parse(list(sys.argv[1:] if argv is None else argv))
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    interrupt_on_termination()
    try:
        code = _run(args)
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        return exit_code_after(interrupt)
    except OSError as error:
        return report_os_error(error)
    return code


def _run(args: argparse.Namespace) -> int:
    from mcp_lockstep.reports import print_error, showing_progress

    try:
        with showing_progress():
            code: int = args.run(args)
    except LockstepError as error:
        print_error(error, getattr(args, "format", "text"), getattr(args, "junit", None))
        return error.exit_code
    return code


def _parse(words: list[str]) -> argparse.Namespace:
    if words == ["suite"]:  # Only the TypeScript runner starts this command, so the help leaves it out.
        from mcp_lockstep.suites.node_session import serve

        return argparse.Namespace(run=lambda _: serve())
    split = words.index("--") if "--" in words else len(words)
    parser = argparse.ArgumentParser(
        prog="mcp-lockstep",
        description="A test gate for MCP servers.",
        epilog="Exit codes: 0 passed, 1 findings, 2 bad usage or a bad file, 3 the server did not answer.",
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)
    unlisted = {"deployment": "run a session of the noxfile"} if words[:1] == ["deployment"] else {}
    for name, summary in (COMMANDS | unlisted).items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            topic = next((topic for topic, names in _TOPICS.items() if name in names), name)
            module = importlib.import_module(f"mcp_lockstep.commands.{topic}")
            getattr(module, f"configure_{name}")(subparser)
            subparser.set_defaults(run=getattr(module, f"run_{name}"), command=tuple(words[split + 1 :]))
    return parser.parse_args(words[:split])
