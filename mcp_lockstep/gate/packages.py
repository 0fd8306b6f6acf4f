"""Checking a server as its users get it: from its built package, or with the newest dependencies."""

import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.config import FILE_NAME, load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents import display, read
from mcp_lockstep.errors import InputError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.gate.cell import Cell
from mcp_lockstep.launch.cleanup import temporary_folder
from mcp_lockstep.release.versions import Package, filled_in
from mcp_lockstep.toolchain import installs
from mcp_lockstep.toolchain.runtimes import NODE, PYTHON, find
from mcp_lockstep.toolchain.toolbox import BIN

_SCRIPTS: Final = (".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".cts")


@dataclass(frozen=True)
class _Installed:
    package: Package
    program: Path
    search_path: str


def build_release(cell: Cell) -> None:
    """Fill dist/ with the files that passed, their checksums and server.json. A failure leaves none."""
    dist = cell.config.root / "dist"
    for name in ("pypi", "npm"):
        shutil.rmtree(dist / name, ignore_errors=True)
    for name in ("server.json", "SHA256SUMS"):
        (dist / name).unlink(missing_ok=True)
    with temporary_folder() as built:
        packages = _build_and_check(cell, built, "contract,cases")
        if (entry := cell.config.root / "server.json").exists():
            write_atomically(built / entry.name, filled_in(read(entry), packages))
        files = sorted(file for file in built.rglob("[!.]*") if file.is_file())
        sums = [f"{_sha256(file)}  {file.relative_to(built).as_posix()}\n" for file in files]
        shutil.copytree(built, dist, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    write_atomically(dist / "SHA256SUMS", "".join(sums))
    cell.session.log(f"These files passed, and are in dist/:\n{''.join(sums)}")


def check_packages(cell: Cell) -> None:
    """Hold each server's package to the contract, and keep no file."""
    with temporary_folder() as built:
        _build_and_check(cell, built, "contract")


def _build_and_check(cell: Cell, built: Path, groups: str) -> list[Package]:
    root, packages = cell.config.root, []
    settings = read(root / FILE_NAME).data
    with temporary_folder() as installed:
        for server in cell.servers:
            (folder := installed / server.name).mkdir()
            install = _install_wheel if server.install == "uv" else _install_tarball
            own = install(cell, server, folder, built)
            entry = as_installed(settings["servers"][server.name], str(own.program))
            if server.http and "http" not in entry:
                cell.session.warn(f"{server.name}: stdio only, since http.command does not extend command")
            # A `reset` command may name files of the checkout.
            cwd = server.cwd if server.reset else folder
            entry |= {"cwd": str(cwd), "env": {**server.env, "PATH": own.search_path}}
            settings["servers"][server.name] = entry
            packages.append(own.package)
        # Beside lockstep.yml, since its paths start from there.
        file = root / f".{installed.name}.json"
        try:
            write_atomically(file, json.dumps(settings))
            only = groups if cell.config.cases.exists() else "contract"
            words = [f"--only={only}"]
            if "cases" in only:
                words.append("--skip-tag=slow")
            cell.lockstep("check", f"--config={file}", *words, *(f"--server={s.name}" for s in cell.servers))
        finally:
            file.unlink(missing_ok=True)
    return packages


def as_installed(entry: dict[str, Any], program: str) -> dict[str, Any]:
    """A server's entry in lockstep.yml, with its package's command in place of the checkout's."""
    entry = {key: value for key, value in entry.items() if key not in ("install", "publish")}
    stdio, http = entry.get("command", []), entry.get("http", {}).get("command", [])
    if stdio:
        entry["command"] = [program]
    if not http:
        return entry
    if not stdio:
        # A module or a program is part of the install. A script is not, so the command replaces it.
        replaced = next((count for count, word in enumerate(http, 1) if word.endswith(_SCRIPTS)), 0)
    elif http[: len(stdio)] == stdio:
        replaced = len(stdio)
    else:
        return {key: value for key, value in entry.items() if key not in ("http", "auth")}
    return entry | {"http": entry["http"] | {"command": [program, *http[replaced:]] if replaced else http}}


def _install_wheel(cell: Cell, server: Server, folder: Path, built: Path) -> _Installed:
    """Build and install a wheel. uv builds it from the source archive, which tests that archive too."""
    python, environment = f"--python={find(PYTHON, cell.python)}", folder / "venv"
    installs.uv("build", python, f"--out-dir={folder / 'built'}", cwd=server.cwd)
    [wheel] = (folder / "built").glob("*.whl")
    installs.uv("venv", "--no-project", python, str(environment))
    installs.uv("pip", "install", "--compile-bytecode", f"--python={environment}", str(wheel), cwd=folder)
    shutil.copytree(wheel.parent, built / "pypi", dirs_exist_ok=True)
    manifest = server.cwd / "pyproject.toml"
    project = installs.read_toml(manifest)["project"]
    name = _command(project["name"], list(project.get("scripts", {})), manifest)
    [described] = distributions(path=[str(wheel)])
    claim = re.search(r"mcp-name: ([\w./-]+)", described.read_text("METADATA") or "")
    package = Package("pypi", project["name"], described.version, claim and claim[1], display(manifest))
    return _Installed(package, environment / BIN / name, installs.lead_path(environment / BIN))


def _install_tarball(cell: Cell, server: Server, folder: Path, built: Path) -> _Installed:
    project = cell.node_project(server.cwd)
    installs.npm("pack", f"--pack-destination={folder}", cwd=server.cwd, path=project.path)
    [tarball] = folder.glob("*.tgz")
    path = installs.lead_path(find(NODE, cell.node).parent)
    installs.npm("install", f"--prefix={folder}", str(tarball), cwd=folder, path=path)
    (built / "npm").mkdir(exist_ok=True)
    shutil.copy(tarball, built / "npm")
    manifest = read(server.cwd / "package.json")
    data = manifest.data
    own, declared = data["name"].rpartition("/")[2], data.get("bin", {})
    name = _command(own, [own] if isinstance(declared, str) else list(declared), server.cwd / "package.json")
    package = Package("npm", data["name"], data["version"], data.get("mcpName"), manifest.name)
    return _Installed(package, folder / "node_modules" / ".bin" / name, path)


def _sha256(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def _command(package: str, commands: list[str], manifest: Path) -> str:
    """The command that `uvx PACKAGE` or `npx PACKAGE` would start."""
    if package in commands or len(commands) == 1:
        return package if package in commands else commands[0]
    place = display(Path(manifest.parent.name, manifest.name))
    raise InputError(f"{place}: declare one command that starts the server, or name one {package!r}")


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
