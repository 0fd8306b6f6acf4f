"""Installing and building a project once for all cells."""

import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Final
from urllib.parse import urlsplit

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents import display, parse_toml, read, read_text
from mcp_lockstep.documents.walk import member
from mcp_lockstep.errors import ServerError
from mcp_lockstep.files import write_atomically
from mcp_lockstep.git import git_answer, repository_of
from mcp_lockstep.toolchain.newest_release import extras_of
from mcp_lockstep.toolchain.runtimes import NODE, PYTHON, find, node_on_path, requested_python
from mcp_lockstep.toolchain.toolbox import (
    BIN,
    SetupError,
    announce,
    cache_folder,
    digest,
    exclusive,
    install_step,
    tool_python,
    using_cache,
)

RUN_VARIABLE: Final = "MCP_LOCKSTEP_RUN"
"""Processes that have the same value here belong to one run, and share its builds."""
_THIS_PROCESS: Final = os.urandom(8).hex()
_LINE_VARIABLE: Final = "MCP_LOCKSTEP_BUILD"
_UNKNOWN: Final = "unknown"
_trusts_last_run: Final = threading.Event()
NODE_INSTALLS: Final = {
    "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
    "pnpm-workspace.yaml": "pnpm install",
    "yarn.lock": "yarn install --frozen-lockfile",
    "package-lock.json": "npm ci",
    "package.json": "npm install",
}
"""The first of these files that a project has says how to install it."""


class BuildError(ServerError):
    """The message ends with the output of the build."""


def built(server: Server, config: Config) -> Server:
    """The server, after its `build` has run. An edit during the run makes it run again."""
    if not server.build:
        return server

    run = _this_run()
    stamp = state_folder(config.root) / "builds" / digest(str(server.cwd.resolve()), build_line(server))
    # One lock for all the servers of a repo, since their builds may write the same files.
    with exclusive(stamp.parent):
        sources, _, built_by = (stamp.read_text("utf-8") if stamp.is_file() else "").partition(" ")
        is_trusted = run == built_by or (_trusts_last_run.is_set() and sources != _UNKNOWN)
        if not is_trusted or sources != _state_of_sources(server, config):
            stamp.unlink(missing_ok=True)
            run_build(server)
            if environment := _synced_environment(server):
                # `uv run` installs them again from its cache, and a server inherits no XDG_CACHE_HOME.
                _renew_copies(environment, XDG_CACHE_HOME=server.env.get("XDG_CACHE_HOME", ""))
            write_atomically(stamp, f"{_state_of_sources(server, config)} {run}")
    return server


def _this_run() -> str:
    return os.environ.get(RUN_VARIABLE, _THIS_PROCESS)


@contextmanager
def reusing_builds() -> Iterator[None]:
    """Within the block, an earlier run's build is reused unless a source file has changed."""
    _trusts_last_run.set()
    try:
        yield
    finally:
        _trusts_last_run.clear()


def run_build(server: Server, defaults: Mapping[str, str] = {}) -> None:
    """Run `build`, with `defaults` and the server's variables that hold no placeholder added to ours."""
    env = {**defaults, **{name: value for name, value in server.env.items() if "{" not in value}}
    if not isinstance(server.build, str):
        program, *arguments = server.build
        # Windows finds npm.cmd only by this search.
        found = shutil.which(program, path=env.get("PATH")) if Path(program).name == program else None
        command = [found or program, *arguments]
    elif os.name == "nt":  # Quotes in the line reach cmd unchanged only through a variable.
        command, env[_LINE_VARIABLE] = ["cmd", "/d", "/c", f"%{_LINE_VARIABLE}%"], server.build
    else:
        command = ["sh", "-c", server.build]
    announce(f"Building {server.name}: {build_line(server)}")
    try:
        install_step(command, cwd=server.cwd, env=env)
    except SetupError as error:
        raise BuildError(f"{server.name}: the build did not succeed: {error}", server=server.name) from error


def build_line(server: Server) -> str:
    return server.build if isinstance(server.build, str) else shlex.join(server.build)


def _state_of_sources(server: Server, config: Config) -> str:
    """Changes with each file of the server's repository, but for the gate's own."""
    repository = repository_of(server.cwd)
    if repository is None:
        return _UNKNOWN
    contract = (server.contract or config.contract).resolve()
    own = (contract, contract.with_name("approvals"), (server.cases or config.cases).resolve())
    return _when_written(repository, own)


def _when_written(folder: Path, left_out: Sequence[Path] = ()) -> str:
    """A hash of when each file that git tracks, or would track, was written."""
    names = git_answer(folder, "ls-files", "--cached", "--others", "--exclude-standard", "-z").split("\0")
    files = (folder / name for name in names)
    sources = (file for file in files if file.is_file() and not any(map(file.is_relative_to, left_out)))
    return digest(*(f"{file!r} {file.stat().st_mtime_ns}" for file in sources))


_MANAGERS_BY_LOCK: Final = {
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
}


@dataclass(frozen=True)
class Workspace:
    root: Path
    """The folder in which to install."""
    manager: str
    lock: Path
    members: tuple[Path, ...] = ()


def workspace_of(project: Path) -> Workspace:
    """The npm, pnpm, Yarn or Bun workspace of a project. One that has none is its own npm workspace."""
    alone = Workspace(project, "npm", project / "package-lock.json")
    for root in (project.resolve(), *project.resolve().parents):
        if (root / "pnpm-workspace.yaml").is_file():
            if alone.lock.exists():  # npm does not read pnpm's file, so it can install this project alone.
                return alone
            manager, lock, patterns = (
                "pnpm",
                "pnpm-lock.yaml",
                _setting(root / "pnpm-workspace.yaml", "packages"),
            )
        elif patterns := _setting(root / "package.json", "workspaces"):
            lock = next(
                (name for name in reversed(_MANAGERS_BY_LOCK) if (root / name).exists()), "package-lock.json"
            )
            manager = _MANAGERS_BY_LOCK[lock]
        else:
            continue
        members = _members(root, patterns.get("packages") if isinstance(patterns, dict) else patterns)
        if members and project.resolve() in (root, *members):
            return Workspace(root, manager, root / lock, members)
    return alone


def _setting(file: Path, name: str) -> Any:
    settings = read(file).data if file.is_file() and name.encode() in file.read_bytes() else None
    return settings.get(name) if isinstance(settings, dict) else None


def _members(root: Path, patterns: Any) -> tuple[Path, ...]:
    members: set[Path] = set()
    for pattern in map(str, patterns if isinstance(patterns, list) else ()):
        manifests = root.glob(f"./{pattern.removeprefix('!')}/package.json")
        found = {file.parent for file in manifests if "node_modules" not in file.relative_to(root).parts}
        members = members - found if pattern.startswith("!") else members | found
    return tuple(sorted(members))


def copied_node_packages(project: Path) -> dict[Path, Path]:
    """The source of each package that was copied from a folder, as Yarn and pnpm do for `file:`."""
    members = {str(_setting(own / "package.json", "name")): own for own in workspace_of(project).members}
    sources: dict[Path, Path] = {}
    pending = [(project.resolve(), project.resolve())]
    for place, folder in pending:
        for name, source in _local_dependencies(folder, members):
            places = (parent / "node_modules" / name for parent in (place, *place.parents))
            installed = next((own.resolve() for own in places if own.is_dir()), None)
            if installed and installed not in sources and source.is_dir():
                sources[installed] = source.resolve()
                pending.append((installed, source.resolve()))
    return {installed: source for installed, source in sources.items() if installed != source}


def _local_dependencies(project: Path, members: Mapping[str, Path]) -> Iterator[tuple[str, Path]]:
    for field in ("dependencies", "devDependencies", "optionalDependencies"):
        wanted = _setting(project / "package.json", field)
        for name, version in wanted.items() if isinstance(wanted, dict) else ():
            if str(version).startswith(("file:", "./", "../")):
                yield name, project / version.removeprefix("file:")
            elif str(version).startswith("workspace:") and name in members:
                yield name, members[name]


def outdated_node_files(project: Path) -> Iterator[tuple[Path, Path]]:
    """Each file in a copied package that differs from its source, with that source."""
    for package, folder in copied_node_packages(project).items():
        for parent, folders, names in os.walk(package):
            folders[:] = sorted(set(folders) - {"node_modules"})
            for copy in (Path(parent, name) for name in sorted(names) if name != "package.json"):
                source = folder / copy.relative_to(package)
                if source.is_file() and digest(source) != digest(copy):
                    yield copy, source


# These carry a cell's versions to the engine commands that the cell starts.
PYTHON_VARIABLE = "MCP_LOCKSTEP_PYTHON"
NODE_VARIABLE = "MCP_LOCKSTEP_NODE"
# What changes when a package is added, removed or replaced by hand. npm lists all its installs in the first.
_NODE_INSTALLED = (".package-lock.json", ".bin/*", "*/package.json", "@*/*/package.json")
_PYTHON_INSTALLED = (f"{BIN}/*", "lib/*/site-packages/*", "Lib/site-packages/*")
_LINK_OR_METADATA: Final = re.compile(rf"(?:\.\./)+{BIN}/|[^/]+\.(?:dist-info/|pth,)")


def prepared(server: Server, config: Config) -> Server:
    """The server with its project installed, and that project's runtime first on its PATH."""
    if server.install is None:
        return built(server, config)
    if server.install == "uv":
        env = {"PATH": python_path(config.root, server.cwd, _python_version(config))}
    else:
        version = os.environ.get(NODE_VARIABLE) or config.node[0]
        env = {"PATH": node_path(server.cwd, version), **compile_cache()}
    return built(replace(server, env={**env, **server.env}), config)


def _python_version(config: Config) -> str:
    return os.environ.get(PYTHON_VARIABLE) or requested_python() or config.python[0]


def compile_cache() -> dict[str, str]:
    """The variable that lets Node keep compiled code between starts. Node keys entries by their source."""
    return {"NODE_COMPILE_CACHE": str(cache_folder() / "node-compile-cache")}


def state_folder(root: Path) -> Path:
    """Where a repo's installs and reports go. It ignores itself, so no .gitignore has to."""
    folder = root / ".lockstep"
    if not (folder / ".gitignore").exists():
        write_atomically(folder / ".gitignore", "*\n")
    return folder


def python_path(root: Path, project: Path, version: str) -> str:
    """A PATH that leads with the project's environment."""
    return lead_path(python_environment(root, project, version) / BIN)


def environment_of(server: Server, version: str, root: Path) -> Path:
    """Install a server's project with the extras that its command names, and return the environment."""
    return python_environment(
        root, server.cwd, version, *extras_of(server.command or (server.http or server).command)
    )


@cache
def python_environment(root: Path, project: Path, version: str, *extras: str) -> Path:
    """Install a project for one Python, and return its virtual environment. `extras` are options of uv."""
    environment, lock = _environment_folder(root, project, version, *extras), project / "uv.lock"

    def install() -> None:
        python = find(PYTHON, version)
        announce(f"Installing {display(project)} for Python {version}")
        shutil.rmtree(environment, ignore_errors=True)  # uv would trust a package whose files are gone.
        settings = read_pyproject(project) if (project / "pyproject.toml").exists() else {}
        wanted = extras or ([f"--extra={name}"] if (name := sdk_extra(settings)) else [])
        if lock.exists():
            sync = ["sync", "--locked", "--all-groups", "--compile-bytecode", "--python", str(python)]
            uv(*sync, *wanted, cwd=project, UV_PROJECT_ENVIRONMENT=str(environment))
        else:
            _install_unlocked(project, python, environment, wanted)
        _renew_copies(environment)

    def state() -> str:
        manifests = (project / "pyproject.toml", lock, project / "requirements.txt")
        folders = (package.folder for package in local_packages(environment) if package.copies)
        sources = (_when_written(folder) if repository_of(folder) else _this_run() for folder in folders)
        installed = _matching_paths(environment, _PYTHON_INSTALLED)
        return digest(*manifests, *sources, environment / "pyvenv.cfg", *installed)

    _install_if_changed(environment / "lockstep-stamp", state, install)
    return environment


def _environment_folder(root: Path, project: Path, version: str, *extras: str) -> Path:
    return state_folder(root) / "envs" / f"{project.name}-{digest(str(project), *extras)[:6]}-{version}"


def sdk_extra(pyproject: Mapping[str, Any]) -> str:
    """The extra that brings the SDK, for a library of which the server is an optional part."""
    project, sdk = member(pyproject, "project"), re.compile(r"(?i)(?:fast)?mcp(?![\w.-])")
    groups = {"": project.get("dependencies", ()), **member(project, "optional-dependencies")}
    with_sdk = (name for name, needs in groups.items() if any(map(sdk.match, needs)))
    return next((name for name in with_sdk if not re.match("dev|test", name)), "")


def _install_unlocked(project: Path, python: Path, environment: Path, extras: Sequence[str]) -> None:
    """Install the newest versions that pyproject.toml allows. A project need not have a uv.lock."""
    listed = (project / "requirements.txt").exists()
    settings = read_pyproject(project) if (project / "pyproject.toml").exists() or not listed else {}
    options = [f"--group={group}" for group in settings.get("dependency-groups", {})]
    options += ["--requirement=pyproject.toml", *extras] if extras else []
    manifest = "requirements.txt" if listed and "project" not in settings else "pyproject.toml"
    source = "--editable=." if "build-system" in settings else f"--requirement={manifest}"
    uv("venv", "--clear", "--no-project", f"--python={python}", str(environment))
    uv("pip", "install", "--compile-bytecode", f"--python={environment}", source, *options, cwd=project)


@dataclass(frozen=True)
class LocalPackage:
    """A Python package that was installed from a folder or file of this machine."""

    info: Path
    """Its .dist-info folder."""
    origin: Mapping[str, Any]
    """Its direct_url.json."""
    files: Sequence[str]
    """What it put among the installed packages, but for scripts, metadata and lists of paths."""

    @property
    def folder(self) -> Path:
        from urllib.request import url2pathname

        return Path(url2pathname(urlsplit(self.origin["url"]).path))

    @property
    def copies(self) -> list[str]:
        """The files that an edit in its folder does not reach. An editable install can have some too."""
        return [name for name in self.files if "_editable" not in name and "dir_info" in self.origin]

    def outdated(self) -> Iterator[tuple[Path, Path]]:
        """Each copy whose source has been edited since the install, with that source."""
        for name, parent in itertools.product(self.copies, (".", "src")):
            copy, source = self.info.parent / name, self.folder / parent / name
            is_newer = source.is_file() and source.stat().st_mtime_ns > self.info.stat().st_mtime_ns
            if is_newer and digest(source) != digest(copy):
                yield copy, source


def local_packages(environment: Path) -> Iterator[LocalPackage]:
    site = "Lib/site-packages" if os.name == "nt" else "lib/*/site-packages"
    for file in sorted(environment.glob(f"{site}/*.dist-info/direct_url.json")):
        origin, record = json.loads(file.read_bytes()), file.with_name("RECORD")
        if origin["url"].startswith("file:"):
            lines = read_text(record).splitlines() if record.is_file() else ()
            files = [line.partition(",")[0] for line in lines if not _LINK_OR_METADATA.match(line)]
            yield LocalPackage(file.parent, origin, files)


def _renew_copies(environment: Path, **env: str) -> None:
    """Build each copied package again. uv does that only after an edit of its pyproject.toml or setup.py."""
    for package in [package for package in local_packages(environment) if package.copies]:
        name = package.info.name.partition("-")[0]
        source = "--editable=." if package.origin["dir_info"].get("editable") else "."
        options = (f"--python={environment}", "--no-deps", f"--reinstall-package={name}")
        uv("pip", "install", *options, source, cwd=package.folder, **env)


def _synced_environment(server: Server) -> Path | None:
    """The project's .venv, if the server's `build` installs into it with uv."""
    is_elsewhere = "UV_PROJECT_ENVIRONMENT" in (*os.environ, *server.env)
    if is_elsewhere or not re.search(r"\buv sync\b", build_line(server)):
        return None
    folders = (server.cwd.resolve(), *server.cwd.resolve().parents)
    return next((folder / ".venv" for folder in folders if (folder / "uv.lock").is_file()), None)


def read_pyproject(project: Path) -> dict[str, Any]:
    return read_toml(project / "pyproject.toml")


def read_toml(file: Path) -> dict[str, Any]:
    settings: dict[str, Any] = parse_toml(read_text(file), display(file)).data
    return settings


@cache
def node_path(project: Path, version: str) -> str:
    """Install an npm project, and return a PATH that leads with that Node and the project's tools."""
    node = find(NODE, version)
    workspace = workspace_of(project)
    root, manager, lock = workspace.root, workspace.manager, workspace.lock
    path = lead_path(
        node.parent, *dict.fromkeys(folder / "node_modules" / ".bin" for folder in (project, root))
    )

    def install() -> None:
        program = shutil.which(manager, path=path)
        if manager != "npm" and program is None:
            raise SetupError(
                f"{display(project)} belongs to the {manager} workspace in {root}, which npm cannot install, "
                f"and {manager} is not on the PATH. Install {manager}, in CI too; or remove `install: npm` "
                "from lockstep.yml and install the server yourself"
            )
        announce(f"Installing {display(root)} with {manager}")
        if manager == "npm" or any(outdated_node_files(project)):
            # Without a lock, npm keeps strays. The others keep an outdated copy.
            shutil.rmtree(root / "node_modules", ignore_errors=True)
        if manager == "npm":
            command = ["ci"] if lock.exists() else ["install", "--no-package-lock"]
            npm(*command, "--include=dev", cwd=root, path=path)
        else:
            locking = "--frozen-lockfile" if lock.exists() else "--no-lockfile"
            install_step([str(program), "install", locking], cwd=root, env={"PATH": path, "CI": "true"})

    def state() -> str:
        parts: list[str | Path] = [lock, *(source for _, source in outdated_node_files(project))]
        for folder in (root, *workspace.members):
            installed = _matching_paths(folder / "node_modules", _NODE_INSTALLED)
            manifests = [folder / "node_modules" / name for name in installed if name.endswith(".json")]
            parts += [folder / "package.json", *installed, *manifests]
        return digest(*parts)

    _install_if_changed(root / "node_modules" / ".lockstep-stamp", state, install)
    return path


def _matching_paths(folder: Path, patterns: Sequence[str]) -> list[str]:
    """What the patterns find, without byte code and broken links."""
    found = (path for pattern in patterns for path in folder.glob(pattern) if path.name != "__pycache__")
    return sorted(path.relative_to(folder).as_posix() for path in found if path.exists())


def lead_path(*folders: Path) -> str:
    for folder in folders:
        if named := next((path for path in (folder, *folder.parents) if os.pathsep in path.name), None):
            raise SetupError(
                f"{named}: no program below this folder can be on a PATH, which uses {os.pathsep!r} as its "
                "separator. Rename the folder"
            )
    return os.pathsep.join([*map(str, folders), *os.get_exec_path()])


def npm(*arguments: str, cwd: Path, path: str) -> None:
    program = shutil.which("npm", path=path)
    if program is None:
        raise SetupError("npm is not installed beside Node or on the PATH; install it with your Node")
    install_step([program, *arguments, "--no-audit", "--no-fund"], cwd=cwd, env={"PATH": path})


def uv(*arguments: str, cwd: Path | None = None, **env: str) -> None:
    install_step([uv_program(), *arguments], cwd=cwd, env={**pip_mirror(), **env})


def uv_program() -> str:
    """The gate's locked uv where the gate is running, else the user's."""
    found = shutil.which("uv", path=lead_path(Path(sys.executable).parent))
    return found or str(tool_python("gate").with_name("uv"))


@cache
def pip_mirror() -> dict[str, str]:
    """pip's mirror as a variable for uv, which does not read pip's settings. Empty if the user has uv."""
    # In a cell, the PATH leads with the gate's own uv.
    users = [entry for entry in os.get_exec_path() if not Path(entry).is_relative_to(cache_folder())]
    if (
        shutil.which("uv", path=os.pathsep.join(users))
        or {"UV_DEFAULT_INDEX", "UV_INDEX_URL"} & os.environ.keys()
    ):
        return {}
    asked = subprocess.run(
        [sys.executable, "-m", "pip", "config", "get", "global.index-url"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=60,
    )
    index = os.environ.get("PIP_INDEX_URL") or asked.stdout.strip()
    return {"UV_DEFAULT_INDEX": index} if index else {}


def _install_if_changed(stamp: Path, state: Callable[[], str], install: Callable[[], None]) -> None:
    """Install unless `state`, a hash of the manifests and packages, is as the last install left it."""

    def current() -> bool:
        try:
            return stamp.read_text("utf-8") == state()
        except FileNotFoundError:
            return False

    if current():
        return
    with exclusive(stamp.parent):
        if not current():
            stamp.unlink(missing_ok=True)
            install()
            write_atomically(stamp, state())


_INSTALL_SETTINGS: Final = (
    *("package.json", "package-lock.json", "npm-shrinkwrap.json", ".npmrc"),
    *("pyproject.toml", "uv.lock", "requirements.txt", "uv.toml", "hatch.toml"),
)
_PLAIN_BACKENDS: Final = ("hatchling.build", "uv_build", "flit_core.buildapi")
_NPM_USES_SOURCES: Final = re.compile(
    r'"(?:hasInstallScript|link|(?:pre|post)?(?:install|prepare)|prepublish)" *:|"file:'
)


def copy_install(today: Server, config: Config, old: Server, then: Config, *, may_link: bool) -> None:
    """Give another copy of a project its install, if that has the same settings and holds no own code.

    `prepared` then finds it up to date. With `may_link`, the files are shared, so nothing may write to them.
    """
    if any(digest(today.cwd / name) != digest(old.cwd / name) for name in _INSTALL_SETTINGS):
        return
    if old.install == "npm":
        source, target = today.cwd / "node_modules", old.cwd / "node_modules"
        is_portable = _holds_only_npm_packages(today.cwd)
    else:
        source = _environment_folder(config.root, today.cwd, _python_version(config))
        target = _environment_folder(then.root, old.cwd, _python_version(then))
        is_portable = os.name != "nt" and _only_links_to(today.cwd, source)
        is_portable &= _python_version(config) == _python_version(then)
        is_portable &= (today.cwd / "src").is_dir() == (old.cwd / "src").is_dir()  # A backend looks for it.
    if not is_portable or not source.is_dir() or target.exists():
        return
    try:
        is_linked = may_link and source.stat().st_dev == old.cwd.stat().st_dev
        shutil.copytree(source, target, symlinks=True, copy_function=os.link if is_linked else shutil.copy2)
        if old.install == "uv":
            _lead_to_copy(source, target, today.cwd, old.cwd)
    except (OSError, ValueError):
        shutil.rmtree(target, ignore_errors=True)


def _holds_only_npm_packages(project: Path) -> bool:
    """Whether the install ran no script, and has nothing from a local folder."""
    manifests = (project / "package.json", project / "node_modules/.package-lock.json")
    return not workspace_of(project).members and all(
        file.is_file() and not _NPM_USES_SOURCES.search(read_text(file)) for file in manifests
    )


def _only_links_to(project: Path, environment: Path) -> bool:
    """Whether nothing local is installed but the project itself, as a path to sources that need no build."""
    local = list(local_packages(environment))
    if not local or local[1:] or not (project / "pyproject.toml").is_file():
        return not local
    backend = read_pyproject(project).get("build-system", {}).get("build-backend")
    runs_code = (project / "hatch.toml").exists() or re.search(
        r"\b(?:hooks|dynamic)\b", read_text(project / "pyproject.toml")
    )
    return backend in _PLAIN_BACKENDS and not (local[0].files or runs_code)


def _lead_to_copy(source: Path, target: Path, project: Path, copy: Path) -> None:
    """Make the scripts and paths in a copied environment lead to the copy, or raise ValueError."""
    texts = {}
    for file in (file for file in (target / BIN).iterdir() if not file.is_symlink()):
        with file.open("rb") as opened:
            if opened.read(2) == b"#!":
                texts[file] = file.read_text("utf-8").replace(str(source), str(target))
    for file in target.glob("lib/*/site-packages/*.pth"):
        texts[file] = re.sub(
            r"(?m)^/.*",
            lambda line: str(copy / Path(line[0]).resolve().relative_to(project.resolve())),
            file.read_text("utf-8"),
        )
    for file, text in texts.items():
        if source.name in text:
            raise ValueError(f"{file} spells the environment's path in another way")
        write_atomically(file, text)  # A new file, so that the original stays as it is.


PYTHON_PROGRAM: Final = re.compile(r"(?i)(?:python[\d.]*|py)(?:\.exe)?")
_NODE_PROGRAM: Final = re.compile(r"(?i)node(?:\.exe)?")


def on_version(server: Server, version: str, root: Path) -> Server:
    """The server, set to run on a version of its `runtime`. A Node project keeps its own node_modules."""
    if server.runtime == "python":
        environment = environment_of(server, version, root)
        folder = environment / BIN
        # With these, `uv run` and `poetry run` use that environment as it is.
        env = dict.fromkeys(("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"), str(environment))
        env |= {"UV_NO_SYNC": "1", "UV_PYTHON": version}
    else:
        folder, env = find(NODE, version).parent, compile_cache()

    def by_name(command: tuple[str, ...]) -> tuple[str, ...]:
        """The command with a bare program name, since .venv/bin/python would skip the PATH."""
        name = Path(command[0]).name if command else ""
        if server.runtime == "python" and PYTHON_PROGRAM.fullmatch(name):
            return ("python", *command[1:])
        provided = _NODE_PROGRAM.fullmatch(name) or (server.runtime == "python" and (folder / name).is_file())
        return (name, *command[1:]) if provided else command

    http = server.http and replace(server.http, command=by_name(server.http.command))
    env = {**env, **server.env, "PATH": lead_path(folder)}
    return replace(server, command=by_name(server.command), http=http, env=env)


@cache
def installed_inspector() -> tuple[Path, str]:
    """The pinned Inspector's folder, and a PATH that leads with a Node that is new enough for it."""
    folder = inspector_folder()
    oldest = _setting(folder / "package.json", "engines")["node"].removeprefix(">=")
    versions = (node_on_path() or oldest, oldest)
    return folder, node_path(folder, max(versions, key=lambda text: [*map(int, re.findall(r"\d+", text))]))


@cache
def inspector_folder() -> Path:
    """The folder with the Inspector's pins and suite, in which npm may install.

    A checkout has it beside the engine. A wheel may be installed read-only, so its copy goes to the cache.
    """
    engine = Path(__file__).absolute().parents[1]
    packaged = engine / "inspector" / "pins"
    if not packaged.is_dir():
        return engine.parent / "inspector"
    files = sorted(file for file in packaged.rglob("*") if file.is_file() and file.suffix != ".pyc")
    folder = cache_folder() / "tools" / f"inspector-{digest(*files)}"
    with using_cache():
        for file in files:
            if not (copy := folder / file.relative_to(packaged)).exists():
                write_atomically(copy, file.read_text("utf-8"))
    return folder
