"""Checking a server as its users get it: from its built package, with its run-time dependencies alone."""

import hashlib
import re
import shutil
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Final

from mcp_lockstep.checks.contract.drift import DRIFT_LEVELS
from mcp_lockstep.checks.installed import PACKAGE_BROKEN, NotChecked, faults_when_installed, options_for
from mcp_lockstep.checks.run import check
from mcp_lockstep.config import Config, load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents import display, read
from mcp_lockstep.driver.selection import Selection, ServerOptions
from mcp_lockstep.errors import InputError, LockstepError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.findings import Finding, Report
from mcp_lockstep.gate import causes
from mcp_lockstep.gate.cell import Cell
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.release.versions import Package, filled_in
from mcp_lockstep.reports import report_of_error
from mcp_lockstep.reports.policy import apply_policy
from mcp_lockstep.toolchain import installs
from mcp_lockstep.toolchain.packages import (
    Install,
    PackageSource,
    installed,
    obstacle,
    package_of,
    version_of,
)
from mcp_lockstep.toolchain.toolbox import CacheError, SetupError

_SCRIPTS: Final = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")
_NEEDS_OTHER_MANAGER: Final = r"\b(?:pnpm|yarn|bun)'?:? (?:command |is )?not (?:found|recog)|EBADDEVENGINES"


def check_packages(cell: Cell, *, newest: bool = False, out: Path | None = None) -> None:
    """Check the package of each of the cell's servers, also of one that no release publishes."""
    selection = ServerOptions(server=[server.name for server in cell.servers]).select()
    selection = replace(selection, servers=tuple(replace(own, publish=True) for own in selection.servers))
    try:
        cell.conclude(check_installed(selection, newest=newest, out=out))
    except LockstepError as error:
        causes.record(report_of_error(error))  # Other cells most likely fail for the same cause.
        raise


def check_installed(
    selection: Selection, *, newest: bool, generate: bool = True, out: Path | None = None
) -> Report:
    """Build, install and call each server's package. The built files are copied to `out`.

    With the `newest` dependencies, the contract and the cases are also checked in each era and transport.
    """
    total = Report("installed", failing=DRIFT_LEVELS)
    for own in (replace(part, servers=(server,)) for part in selection.parts() for server in part.servers):
        source = package_of(own.servers[0])
        assert source
        try:
            total = total.joined(_check_one(source, own, newest, generate, out))
        except NotChecked as cause:
            if out:
                raise InputError(f"{display(source.manifest)}: it cannot be checked, since {cause}") from None
            left_out = f"the package of {source.server.name}, since {cause}"
            total = total.joined(Report("installed", left_out=(left_out,)))
    return total


def _check_one(
    source: PackageSource, selection: Selection, newest: bool, generate: bool, out: Path | None
) -> Report:
    server, config, name = source.server, selection.config, command_of(source)
    if cause := obstacle(source, newest=newest):
        raise NotChecked(cause)
    own = installs.on_version(server, version_of(source, config), config.root) if server.runtime else server
    checkout = installs.prepared(own, config)
    with temporary_folder() as spare, temporary_folder() as elsewhere, ExitStack() as stack:
        try:
            install = stack.enter_context(installed(source, config, spare, newest=newest))
        except CacheError:
            raise
        except SetupError as error:
            if re.search(_NEEDS_OTHER_MANAGER, str(error)):
                raise NotChecked("its build needs another package manager than npm on the PATH") from None
            message = "the package cannot be built and installed"
            return _report([PACKAGE_BROKEN.finding(message, evidence=str(error))], source, config)
        if source.is_npm and (fault := _fault_of_bin(install, name)):
            return _report([PACKAGE_BROKEN.finding(fault)], source, config)
        # A `reset` command, or the set-up of a service, may name files of the checkout.
        may_move = newest and server.publish and not (server.reset or server.services)
        packaged = _started_from(install, name, elsewhere if may_move else server.cwd)
        findings = faults_when_installed(selection, packaged, checkout, generate=generate)
        if findings and not server.publish and re.search(r"(?im)^\W*usage:", findings[0].evidence or ""):
            raise NotChecked(f"its command {name} needs other arguments than the server's")
        note = f"{server.name}: installed {install.archive.name} alone, and ran its command {name}."
        report = _report(findings, source, config).joined(Report("installed", notes=(note,)))
        if newest and not findings:
            report = report.joined(_checked_in_full(selection, packaged))
        if out:
            shutil.copytree(install.built, out / ("npm" if source.is_npm else "pypi"), dirs_exist_ok=True)
        return report


def _report(findings: Sequence[Finding], source: PackageSource, config: Config) -> Report:
    manifest = display(source.manifest)
    placed = (replace(found, server=source.server.name, file=found.file or manifest) for found in findings)
    standing, notes = apply_policy(placed, config)
    return Report("installed", standing, notes=notes)


def _checked_in_full(selection: Selection, packaged: Server) -> Report:
    report = check(options_for(selection.config), replace(selection, servers=(packaged,)))
    left_out = report.left_out
    if selection.servers[0].http and not packaged.http:
        left_out += (f"HTTP on the package of {packaged.name}, since http.command does not extend command",)
    return replace(report, findings=tuple(filter(report.fails, report.findings)), left_out=left_out)


def _started_from(install: Install, name: str, cwd: Path) -> Server:
    server = as_installed(install.source.server, str(install.programs / name), install.source.commands)
    env = {key: value for key, value in server.env.items() if key not in ("PYTHONPATH", "NODE_PATH")}
    return replace(server, cwd=cwd, env={**installs.compile_cache(), **env, "PATH": install.search_path})


def _fault_of_bin(install: Install, name: str) -> str | None:
    """These are told without a start, since a shell would run JavaScript that lacks a shebang."""
    target = install.source.commands[name]
    file = install.environment / "node_modules" / install.source.name / target
    if not file.is_file():
        return f"`bin` names {target}, which the package lacks: correct `bin`, or add that file to `files`"
    if file.read_bytes().startswith(b"#!"):
        return None
    return f"{target} has no shebang, so npx cannot start it: make `#!/usr/bin/env node` its first line"


def command_of(source: PackageSource) -> str:
    """The package's command that starts the server: the one that lockstep.yml names, or the likeliest."""
    server, commands = source.server, source.commands
    words = server.command or (server.http.command if server.http else ())
    choices = [
        [name for name in commands if name in (Path(word).name for word in words)],
        [name for name in commands if _module_of(commands[name]) in map(_module_of, words[1:])],
        [name for name in commands if re.search("mcp|server", name)],
    ]
    if server.publish:  # These are what `uvx PACKAGE` and `npx PACKAGE` start.
        namesakes = [name for name in commands if name == source.name.rpartition("/")[2]]
        choices = [namesakes, list(commands), *choices]
    for names in choices:
        if len({commands[name] for name in names}) == 1:
            return names[0]
    if server.publish:
        place = display(source.manifest)
        raise InputError(f"{place}: declare one command that starts the server, or name one {source.name!r}")
    raise NotChecked("none of its commands is plainly the server")


def _module_of(text: str) -> str:
    """`server` for dist/server.js, src/server.ts, notes.server and notes.server:main."""
    module = text.partition(":")[0].removesuffix(".__main__")
    return Path(text).stem if text.endswith(_SCRIPTS) else module.rpartition(".")[2]


def as_installed(server: Server, program: str, commands: Collection[str]) -> Server:
    """The server with its package's command in place of the words that start its code in the checkout."""

    def replaced(words: tuple[str, ...]) -> tuple[str, ...] | None:
        for index, word in enumerate(words):
            is_module = index > 0 and words[index - 1] == "-m"
            if is_module or word.endswith(_SCRIPTS) or Path(word).name in commands:
                return (program, *words[index + 1 :])
        return None

    stdio, http = server.command, server.http
    after_dashes = stdio[stdio.index("--") + 1 :] if "--" in stdio else ()
    command = stdio and (replaced(stdio) or (program, *after_dashes))
    if http and http.command and not stdio:  # A program such as uvicorn is part of the install.
        own = None if "-m" in http.command else replaced(http.command)
        http = replace(http, command=own or http.command)
    elif http and http.command[: len(stdio)] == stdio:
        http = replace(http, command=(*command, *http.command[len(stdio) :]))
    elif http and http.command:
        http = None
    auth = server.auth if http else None
    return replace(server, command=command, http=http, auth=auth, install=None, runtime=None, build=())


def build_release(cell: Cell) -> None:
    """Fill dist/ with the files that passed, their checksums and server.json. A failure leaves none."""
    dist = cell.config.root / "dist"
    for name in ("pypi", "npm"):
        shutil.rmtree(dist / name, ignore_errors=True)
    for name in ("server.json", "SHA256SUMS"):
        (dist / name).unlink(missing_ok=True)
    with temporary_folder() as built:
        check_packages(cell, newest=True, out=built)
        if (entry := cell.config.root / "server.json").exists():
            packages = [_described(source, built) for source in map(package_of, cell.servers) if source]
            write_atomically(built / entry.name, filled_in(read(entry), packages))
        files = sorted(file for file in built.rglob("[!.]*") if file.is_file())
        sums = [f"{_sha256(file)}  {file.relative_to(built).as_posix()}\n" for file in files]
        shutil.copytree(built, dist, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    write_atomically(dist / "SHA256SUMS", "".join(sums))
    cell.session.log(f"These files passed, and are in dist/:\n{''.join(sums)}")


def _described(source: PackageSource, built: Path) -> Package:
    place = display(source.manifest)
    if source.is_npm:
        return Package("npm", source.name, source.settings["version"], source.settings.get("mcpName"), place)
    [wheel] = distributions(name=source.name, path=list(map(str, built.glob("pypi/*.whl"))))
    claim = re.search(r"mcp-name: ([\w./-]+)", wheel.read_text("METADATA") or "")
    return Package("pypi", source.name, wheel.version, claim and claim[1], place)


def _sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


_NOT_COPIED: Final = shutil.ignore_patterns(
    ".git", ".lockstep", ".nox", ".venv", ".*_cache", "node_modules", "dist", "uv.lock", "package-lock.json"
)


@contextmanager
def unlocked(cell: Cell) -> Iterator[Cell]:
    """The same cell in a scratch copy of the repo that has no locks and no installs."""
    with temporary_folder("lockstep-fresh-") as folder:
        root = folder / "repo"
        shutil.copytree(cell.config.root, root, ignore=_NOT_COPIED, symlinks=True)
        config = load_config(root / "lockstep.yml")
        yield replace(
            cell, config=config, servers=tuple(config.servers[server.name] for server in cell.servers)
        )
