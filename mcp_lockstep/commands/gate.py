"""`mcp-lockstep gate`: all that the workflow from `init` runs, from the installed package."""

import argparse
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any, Final

from mcp_lockstep.checks.contract.base_branch import diff_since
from mcp_lockstep.checks.contract.drift import DRIFT_LEVELS
from mcp_lockstep.commands import add_format_option, check, compare
from mcp_lockstep.commands.options import add_sandbox_options, select_servers, typed
from mcp_lockstep.config import Config, nearest_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.selection import Selection, ServerOptions
from mcp_lockstep.eras import ERAS, Era, requested_era
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.findings import Report
from mcp_lockstep.gate.summary import missing_secrets_hint
from mcp_lockstep.inspector.checks import inspect_servers
from mcp_lockstep.reports import emit, print_progress
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.toolchain.installs import on_version
from mcp_lockstep.toolchain.runtimes import requested_python

_BASE: Final = "base"
_RUNTIMES: Final = {"uv": "python", "npm": "node"}
# What CI gives a repo that has no Node of its own, for the Inspector and for npx.
_USUAL_NODE: Final = "24"


@dataclass(frozen=True)
class GateCell:
    """The servers of one runtime, on one version and in one era. The cell without any is `base`."""

    name: str
    servers: tuple[str, ...] = ()
    runtime: str = ""
    version: str = ""
    era: Era | None = None


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--matrix", action="store_true", help="run every version in lockstep.yml, as CI does")
    parser.add_argument("--cell", action="append", default=[], metavar="NAME", help="run only this cell")
    parser.add_argument("--list", action="store_true", help="print the cells as a matrix for GitHub Actions")
    parser.add_argument(
        "--generate",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="make generated calls, as `check --generate` does",
    )
    add_sandbox_options(parser)
    add_format_option(parser)


def run(args: argparse.Namespace) -> int:
    if args.command:
        raise InputError(
            "gate runs the servers of lockstep.yml; write that with `mcp-lockstep init -- COMMAND`"
        )
    config = nearest_config(Path.cwd())
    cells = _chosen(list(_cells(config, every_version=args.matrix or bool(args.cell))), args)
    if args.list:
        # Yarn refuses to install a project on a Node that its `engines` do not allow.
        has_node = any(_runtime_of(server) == "node" for server in config.servers.values())
        usual = config.node[0] if has_node else _USUAL_NODE
        nodes = {cell.name: cell.version if cell.runtime == "node" else usual for cell in cells}
        jobs = [
            {"cell": name, "node": node, "os": system} for name, node in nodes.items() for system in config.os
        ]
        print(json.dumps({"include": jobs}))
        return 0
    # One after another, since a server that was not written for the gate may keep its state in one place.
    reports = {cell.name: _timed(cell, args, config) for cell in cells}
    others = [cell.name for cell in _cells(config, every_version=True) if cell.name not in reports]
    left_out = []
    if others and not args.cell:
        left_out.append(f"the cells {', '.join(others)}, which `gate --matrix` runs")
    if not args.generate:
        left_out.append("the generated calls")
    return emit(_combined(reports, left_out, config), args.format, args.junit)


def _cells(config: Config, *, every_version: bool) -> Iterator[GateCell]:
    python = requested_python()
    versions = {"python": (python,) if python else config.python, "node": config.node, "": ("",)}
    for runtime, own in versions.items():
        servers = [server for server in config.servers.values() if _runtime_of(server) == runtime]
        for version in own if every_version else own[:1]:
            for era in (*ERAS, None):
                if names := tuple(server.name for server in servers if era in (server.eras or [None])):
                    name = "-".join(filter(None, (runtime, version, era or "detected-eras")))
                    yield GateCell(name, names, runtime, version, era)
    yield GateCell(_BASE)


def _runtime_of(server: Server) -> str:
    return _RUNTIMES[server.install] if server.install else server.runtime or ""


def _chosen(cells: Sequence[GateCell], args: argparse.Namespace) -> list[GateCell]:
    known = [cell.name for cell in cells]
    for name in (name for name in args.cell if name not in known):
        raise InputError(f"there is no cell {name!r}; {suggestion(name, known)}")
    if args.cell or args.list:  # CI's matrix is whole, whichever variables its planning job has.
        return [cell for cell in cells if cell.name in (args.cell or known)]
    era = requested_era()
    chosen = [cell for cell in cells if not era or cell.era in (era, None)]
    if not any(cell.servers for cell in chosen):
        raise InputError(f"the {era} era was asked for, but no server has it")
    return chosen


def _timed(cell: GateCell, args: argparse.Namespace, config: Config) -> Report:
    began = time.monotonic()
    try:
        report = _run_cell(cell, args) if cell.servers else _since_base(args)
    except LockstepError as error:
        raise type(error)(
            f"in the cell {cell.name}: {error}\n{missing_secrets_hint(config)}".rstrip()
        ) from error
    print_progress(f"{'FAIL' if report.failed else 'ok':<4} {time.monotonic() - began:5.1f}s  {cell.name}")
    return report


def _since_base(args: argparse.Namespace) -> Report:
    """The contract by `diff`, and the behaviour by `compare` on the first version of each runtime."""
    contract = diff_since("auto", nearest_config(Path.cwd()))
    if contract.data["base"] is None:
        return replace(contract, left_out=("the comparison, since there is no base",))
    options = _parse_options(compare, "--base=auto", *typed(ServerOptions, args).sandbox_words())
    selection = select_servers(options)
    started = tuple(server for server in selection.servers if not server.url)
    left_out = [f"comparing {server.name}, which runs at a URL" for server in selection.servers if server.url]
    behaviour = Report("compare")
    if started:
        behaviour = compare.report_of(options, _on_first_versions(replace(selection, servers=started)))
    failing = (contract.failing if contract.failed else frozenset()) | (
        behaviour.failing if behaviour.failed else set()
    )
    both = contract.joined(behaviour)
    return replace(both, failing=failing, left_out=(*both.left_out, *left_out))


def _on_first_versions(selection: Selection) -> Selection:
    config = selection.config
    versions = {"python": config.python[0], "node": config.node[0]}
    servers = (
        on_version(server, versions[server.runtime], config.root) if server.runtime else server
        for server in selection.servers
    )
    return replace(selection, servers=tuple(servers))


def _run_cell(cell: GateCell, args: argparse.Namespace) -> Report:
    words = [f"--server={name}" for name in cell.servers]
    if cell.era:
        words.append(f"--era={cell.era}")
    if args.generate:
        words.append("--generate")
    options = _parse_options(check, *words, *typed(ServerOptions, args).sandbox_words())
    selection = select_servers(options)
    config = selection.config
    if cell.runtime:
        config = replace(config, **{cell.runtime: (cell.version,)})  # type: ignore[arg-type]
    selection = _on_first_versions(replace(selection, config=config))
    report = check.report_of(options, selection)
    if report.failed:
        return replace(report, left_out=(*report.left_out, "the Inspector, until `check` passes"))
    spoken = {(tested["server"], tested["era"]) for tested in report.data["tested"]}
    found, notes = inspect_servers(selection.installed().servers, spoken, config)
    findings, policy = apply_policy(found, config)
    return replace(report, findings=(*report.findings, *findings), notes=(*report.notes, *notes, *policy))


def _parse_options(command: ModuleType, *words: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    command.configure(parser)
    return parser.parse_args(words, argparse.Namespace(command=()))


def _combined(reports: dict[str, Report], left_out: Sequence[str], config: Config) -> Report:
    """One report of all cells. Each judges for itself: a compatible change fails `check`, not `diff`."""
    failed = [name for name, report in reports.items() if report.failed]
    findings = dict.fromkeys(finding for report in reports.values() for finding in report.findings)
    notes = list(dict.fromkeys(note for report in reports.values() for note in report.notes))
    left_out = tuple(
        dict.fromkeys([*(part for report in reports.values() for part in report.left_out), *left_out])
    )
    notes += (f"Left out: {part}." for part in left_out)
    if len(failed) < len(reports):
        notes.append(f"Passed: {', '.join(name for name in reports if name not in failed)}.")
    notes += (f"Failed: {name}. To run it again: mcp-lockstep gate --cell {name}" for name in failed)
    if failed and (hint := missing_secrets_hint(config)):
        notes.append(hint)
    data: dict[str, Any] = {"cells": {name: "failed" if name in failed else "passed" for name in reports}}
    if _BASE in reports:
        data |= {key: value for key, value in reports[_BASE].data.items() if key in ("base", "reach")}
    failing = DRIFT_LEVELS if failed else frozenset()
    every = reduce(Report.joined, reports.values())
    return Report(
        "gate", tuple(findings), failing, tuple(notes), data, False, left_out, every.base, every.accept
    )
