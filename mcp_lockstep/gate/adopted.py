"""The gate of a repo that `init` has adopted. Without a noxfile, its cells come from lockstep.yml alone."""

import itertools
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Final, cast

from mcp_lockstep.checks.contract.base_branch import diff_since
from mcp_lockstep.checks.contract.drift import DRIFT_LEVELS
from mcp_lockstep.checks.plan import CheckOptions
from mcp_lockstep.checks.run import check
from mcp_lockstep.compare.run import CompareRequest, report_of
from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents.validate import suggestion
from mcp_lockstep.driver.selection import Selection, ServerOptions
from mcp_lockstep.eras import ERAS, Era, requested_era
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.findings import Report
from mcp_lockstep.gate.packages import check_installed
from mcp_lockstep.gate.plan import (
    UBUNTU_ONLY,
    PlannedCell,
    SessionTraits,
    ci_matrix,
    on_first_versions,
    versions_of,
)
from mcp_lockstep.inspector.checks import inspect_servers
from mcp_lockstep.reports import print_progress
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.secrets.ci import missing_secrets_hint
from mcp_lockstep.toolchain.installs import on_version
from mcp_lockstep.toolchain.packages import package_of

_BASE: Final = PlannedCell("base", "base")
_INSTALLED: Final = PlannedCell("installed", "installed", tags=(UBUNTU_ONLY,))
_FRESH: Final = PlannedCell("fresh", "fresh", tags=(UBUNTU_ONLY,))
"""`installed` on the newest dependencies. It runs only when it is named."""
_RUNTIMES: Final = {"uv": "python", "npm": "node"}
# What CI gives a repo that has no Node of its own, for the Inspector and for npx.
_USUAL_NODE: Final = "24"


@dataclass(frozen=True)
class GateOptions:
    """The flags of `gate`, each under its own name."""

    matrix: bool = False
    cell: Sequence[str] = ()
    generate: bool = True


def cells_matrix(config: Config, options: GateOptions) -> str:
    """CI's matrix, which is whole whichever era its planning job asks for."""
    # Yarn refuses to install a project on a Node that its `engines` do not allow.
    has_node = any(_runtime_of(server) == "node" for server in config.servers.values())
    usual = config.node[0] if has_node else _USUAL_NODE
    return ci_matrix(
        _chosen(config, options),
        config,
        lambda cell, system: {"cell": cell.session, "node": cell.node or usual, "os": system},
    )


def run_adopted(config: Config, options: GateOptions, servers: ServerOptions) -> Report:
    cells = _chosen(config, options)
    if not options.cell and (era := requested_era()):
        cells = [cell for cell in cells if cell.era in (era, None)]
        if all(cell in (_INSTALLED, _BASE) for cell in cells):
            raise InputError(f"the {era} era was asked for, but no server has it")
    # One after another, since a server that was not written for the gate may keep its state in one place.
    reports = {cell.session: _timed(cell, config, options, servers) for cell in cells}
    left_out = []
    if not options.cell and (others := [cell.session for cell in _cells(config) if cell not in cells]):
        left_out.append(f"the cells {', '.join(others)}, which `gate --matrix` runs")
    if not options.generate:
        left_out.append("the generated calls")
    return _combined(reports, left_out, config)


def _cells(config: Config) -> Iterator[PlannedCell]:
    """A cell for the servers of each runtime, on each version and in each era; then the others."""
    for runtime, versions in {**versions_of(config), "": ("",)}.items():
        servers = [server for server in config.servers.values() if _runtime_of(server) == runtime]
        for version, era in itertools.product(versions, (*ERAS, None)):
            if names := tuple(server.name for server in servers if era in (server.eras or [None])):
                name = "-".join(filter(None, (runtime, version, era or "detected-eras")))
                python, node = (version if runtime == own else None for own in ("python", "node"))
                yield PlannedCell(name, runtime, python, node, era, traits=SessionTraits(names))
    if _packaged(config):
        yield _INSTALLED
    yield _BASE


def _packaged(config: Config) -> list[str]:
    return [name for name, server in config.servers.items() if package_of(server)]


def _runtime_of(server: Server) -> str:
    return _RUNTIMES[server.install] if server.install else server.runtime or ""


def _chosen(config: Config, options: GateOptions) -> list[PlannedCell]:
    cells = [*_cells(config), *([_FRESH] if options.cell and _packaged(config) else [])]
    known = [cell.session for cell in cells]
    for name in (name for name in options.cell if name not in known):
        raise InputError(f"there is no cell {name!r}; {suggestion(name, known)}")
    if options.cell:
        return [cell for cell in cells if cell.session in options.cell]
    return cells if options.matrix else on_first_versions(cells, _RUNTIMES.values())


def _timed(cell: PlannedCell, config: Config, options: GateOptions, servers: ServerOptions) -> Report:
    began = time.monotonic()
    try:
        if cell in (_INSTALLED, _FRESH):
            selection = replace(servers, server=_packaged(config)).select()
            report = check_installed(selection, newest=cell == _FRESH, generate=options.generate)
        else:
            report = _since_base(config, servers) if cell == _BASE else _checked(cell, options, servers)
    except LockstepError as error:
        message = f"in the cell {cell.session}: {error}\n{missing_secrets_hint(config)}"
        raise type(error)(message.rstrip()) from error
    print_progress(f"{'FAIL' if report.failed else 'ok':<4} {time.monotonic() - began:5.1f}s  {cell.session}")
    return report


def _since_base(config: Config, servers: ServerOptions) -> Report:
    """The contract by `diff`, and the behaviour by `compare` on the first version of each runtime."""
    contract = diff_since("auto", config)
    if contract.data["base"] is None:
        return replace(contract, left_out=("the comparison, since there is no base",))
    selection = servers.select()
    started = tuple(server for server in selection.servers if not server.url)
    left_out = [f"comparing {server.name}, which runs at a URL" for server in selection.servers if server.url]
    behaviour = Report("compare")
    if started:
        behaviour = report_of(CompareRequest(base="auto"), _on_versions(replace(selection, servers=started)))
    failing = frozenset(level for own in (contract, behaviour) if own.failed for level in own.failing)
    both = contract.joined(behaviour)
    return replace(both, failing=failing, left_out=(*both.left_out, *left_out))


def _on_versions(selection: Selection, python: str | None = None, node: str | None = None) -> Selection:
    """The selection on these versions, or else on the first of each runtime."""
    config = selection.config
    config = replace(
        config, python=(python,) if python else config.python, node=(node,) if node else config.node
    )
    versions = {"python": config.python[0], "node": config.node[0]}
    servers = (
        on_version(server, versions[server.runtime], config.root) if server.runtime else server
        for server in selection.servers
    )
    return replace(selection, config=config, servers=tuple(servers))


def _checked(cell: PlannedCell, options: GateOptions, servers: ServerOptions) -> Report:
    """`check`, and then the Inspector."""
    own = replace(servers, server=cell.traits.servers, era=cast(Era | None, cell.era))
    selection = _on_versions(own.select(), cell.python, cell.node)
    is_whole = not (options.cell or requested_era())
    report = check(CheckOptions(generate=options.generate), selection, beside_other_eras=is_whole)
    if report.failed:
        return replace(report, left_out=(*report.left_out, "the Inspector, until `check` passes"))
    spoken = {(tested["server"], tested["era"]) for tested in report.data["tested"]}
    found, notes = inspect_servers(selection.installed().servers, spoken, selection.config)
    findings, policy = apply_policy(found, selection.config)
    return replace(report, findings=(*report.findings, *findings), notes=(*report.notes, *notes, *policy))


def _combined(reports: dict[str, Report], left_out: Sequence[str], config: Config) -> Report:
    """One report of all cells. Each judges for itself: a compatible change fails `check`, not `diff`."""
    failed = [name for name, report in reports.items() if report.failed]
    parts = (replace(report, data={}) for report in (*reports.values(), Report("", left_out=(*left_out,))))
    every = reduce(Report.joined, parts, Report("gate", failing=DRIFT_LEVELS if failed else frozenset()))
    notes = [*every.notes, *(f"Left out: {part.removesuffix('.')}." for part in every.left_out)]
    if len(failed) < len(reports):
        notes.append(f"Passed: {', '.join(name for name in reports if name not in failed)}.")
    notes += (f"Failed: {name}. To run it again: mcp-lockstep gate --cell {name}" for name in failed)
    if hint := missing_secrets_hint(config):
        notes.append(hint)
    data: dict[str, Any] = {"cells": {name: "failed" if name in failed else "passed" for name in reports}}
    if base := reports.get(_BASE.session):
        kept = ("base", "reach", "tool_list_tokens", "tool_list_tokens_before")
        data |= {key: value for key, value in base.data.items() if key in kept}
    return replace(every, findings=tuple(dict.fromkeys(every.findings)), notes=tuple(notes), data=data)
