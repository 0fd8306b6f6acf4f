"""Building a server's package in a copy of its source, and installing it as its users do."""

import json
import os
import re
import shutil
import stat
import tarfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Final

from mcp_lockstep.config import Config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents import read
from mcp_lockstep.documents.walk import member
from mcp_lockstep.files import Entry, entries, write_atomically
from mcp_lockstep.git import git_answer, repository_of
from mcp_lockstep.toolchain import installs
from mcp_lockstep.toolchain.runtimes import NODE, PYTHON, find, requested_python
from mcp_lockstep.toolchain.toolbox import BIN, announce, cache_folder, digest, exclusive, using_cache

_NEVER_COPIED: Final = re.compile(r"\.git|\.lockstep|\.venv|\.\w+_cache|node_modules|__pycache__")
_LEFT_BY_TOOLS: Final = re.compile(r"\.(?!npmrc).*|coverage|v?env|.*\.(?:egg-info|tsbuildinfo|log)")
_INSTALLS: Final = re.compile(r"\b(?:p?npm|yarn|bun) (?:ci|i|install|prune|rebuild)\b")
_MOST_IGNORED_BYTES: Final = 128 << 20
_UNUSED_SECONDS: Final = 14 * 24 * 3600


@dataclass(frozen=True)
class PackageSource:
    """The project in a server's folder."""

    server: Server
    manifest: Path
    settings: dict[str, Any]
    name: str
    commands: dict[str, str]
    """The file or the function behind each command that the package installs."""

    @property
    def is_npm(self) -> bool:
        return self.manifest.name == "package.json"


def package_of(server: Server) -> PackageSource | None:
    """The server's project, if lockstep.yml publishes it. Without `install`, its manifest decides that."""
    is_npm = (server.install or server.runtime) in ("npm", "node")
    manifest = server.cwd / ("package.json" if is_npm else "pyproject.toml")
    if not (server.publish if server.install else server.runtime and manifest.is_file()):
        return None
    if is_npm:
        settings = read(manifest).data
        name, declared = str(settings.get("name", "")), settings.get("bin")
        commands = (
            {name.rpartition("/")[2]: declared} if isinstance(declared, str) else member(settings, "bin")
        )
        is_private = settings.get("private")
    else:
        settings = installs.read_toml(manifest)
        project = member(member(settings, "tool"), "poetry") | member(settings, "project")
        name, commands = project.get("name", ""), member(project, "scripts")
        is_private = "build-system" not in settings or "Private ::" in str(project.get("classifiers"))
    if server.publish or (name and commands and not is_private):
        return PackageSource(server, manifest, settings, name, {key: str(commands[key]) for key in commands})
    return None


def obstacle(source: PackageSource, *, newest: bool) -> str | None:
    """Why the package cannot be built or installed here as its owner would publish it.

    Before a release, a neighbour in a workspace may not be in the registry yet.
    """
    settings = source.settings
    if source.is_npm:
        if member(settings, "publishConfig").keys() & {"bin", "directory", "exports", "main"}:
            return "npm does not apply its publishConfig"
        if (installs.workspace_of(source.server.cwd).root / ".pnp.cjs").exists():
            return "npm cannot build a project that uses Yarn's Plug'n'Play"
        needed = member(settings, "dependencies") | member(settings, "optionalDependencies")
        local = [name for name in needed if re.match(r"(?:workspace|catalog|patch|link):", str(needed[name]))]
        members = () if newest else installs.workspace_of(source.server.cwd).members
        local += needed.keys() & {read(folder / "package.json").data.get("name") for folder in members}
    else:
        names = (
            re.split(r"[^\w.-]", need)[0] for need in member(settings, "project").get("dependencies", ())
        )
        sources = () if newest else member(member(member(settings, "tool"), "uv"), "sources")
        local = [name for name in names if name in sources]
    return f"its dependency {local[0]} does not come from a registry" if local else None


@dataclass(frozen=True)
class Install:
    """A folder with the files that were built, and an environment that holds only the package."""

    source: PackageSource
    runtime: Path
    """The Python or Node."""
    folder: Path

    @property
    def built(self) -> Path:
        return self.folder / "built"

    @property
    def archive(self) -> Path:
        return next(self.built.glob("*.tgz" if self.source.is_npm else "*.whl"))

    @property
    def environment(self) -> Path:
        return self.folder / "environment"

    @property
    def programs(self) -> Path:
        return self.environment / ("node_modules/.bin" if self.source.is_npm else BIN)

    @property
    def search_path(self) -> str:
        return installs.lead_path(self.programs, *([self.runtime.parent] if self.source.is_npm else []))


def version_of(source: PackageSource, config: Config) -> str:
    """The version of Python or Node on which the package is built and started."""
    return config.node[0] if source.is_npm else requested_python() or config.python[0]


@contextmanager
def installed(source: PackageSource, config: Config, spare: Path, *, newest: bool) -> Iterator[Install]:
    """The package with the newest dependencies that it allows, or else with those that its checkout has.

    The latter is kept in the cache, and locked until the block ends. `spare` is a temporary folder.
    """
    kept = cache_folder() / "installed"
    # Node would find packages above the cache that a user does not have.
    if newest or (source.is_npm and any((folder / "node_modules").exists() for folder in kept.parents)):
        kept = spare / "installed"
    runtime = find(NODE if source.is_npm else PYTHON, version_of(source, config))
    install = Install(source, runtime, kept / digest(str(source.manifest.resolve())))
    with using_cache():
        install.folder.mkdir(parents=True, exist_ok=True)
        os.utime(install.folder)
    for other in kept.iterdir():
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(other)
    pins = {} if newest else _versions_in_checkout(source, config)
    with exclusive(install.folder):
        _bring_up_to_date(install, config, pins, spare / "source")
        yield install


def _versions_in_checkout(source: PackageSource, config: Config) -> dict[str, str]:
    """The versions on which the other checks run, whichever kind of lock chose them."""
    project = source.server.cwd
    if not source.is_npm:
        environment = installs.environment_of(source.server, version_of(source, config), config.root)
        found = environment.glob("[Ll]ib/**/site-packages/*.dist-info")
        names = (info.stem.rpartition("-") for info in found if not (info / "direct_url.json").exists())
        return {name: version for name, _, version in sorted(names)}
    versions = {}
    for modules in (installs.workspace_of(project).root / "node_modules", project / "node_modules"):
        for file in sorted((*modules.glob("*/package.json"), *modules.glob("@*/*/package.json"))):
            with suppress(OSError, ValueError, KeyError):
                manifest = json.loads(file.read_bytes())
                versions[manifest["name"]] = manifest["version"]
    by_url = {name for name, wanted in member(source.settings, "dependencies").items() if "/" in wanted}
    return {name: version for name, version in versions.items() if name not in (source.name, *by_url)}


def _bring_up_to_date(install: Install, config: Config, pins: dict[str, str], copy: Path) -> None:
    """Build if the source has changed. Start the environment anew if it is damaged, or its needs differ."""
    source, stamp = install.source, install.folder / "stamp"
    top, files = _sources(source.server.cwd.resolve())
    runtime = f"{install.runtime.resolve()} {install.runtime.stat().st_mtime_ns}"
    tools = digest(runtime, json.dumps(pins), Path(__file__))
    # An edit of a server in the other language costs no build.
    foreign = tuple(
        f"{other.cwd.resolve()}{os.sep}"
        for other in config.servers.values()
        if other.install not in (None, source.server.install)
    )
    foreign_suffix = ".py" if source.is_npm else ".ts"
    own = [
        file for file in files if not (file.path.startswith(foreign) and file.name.endswith(foreign_suffix))
    ]

    def state_of_sources(folder: Path) -> str:
        contents = (f"{file.name!r} {file.status.st_mode} {digest(folder / file.name)}" for file in own)
        return digest(tools, str(bool(source.server.build)), *contents)

    was = stamp.read_bytes().decode(errors="replace").split() if stamp.is_file() else []
    is_whole = was[2:] == [_state_of(install.environment)] and install.built.is_dir()
    if is_whole and was[0] == state_of_sources(top):
        return
    project = _copied(source, top, files, copy)
    sources = state_of_sources(copy)  # A file may have been edited meanwhile.
    stamp.unlink(missing_ok=True)  # A build that fails has removed the last one.
    _build(install, project)
    settings = (project / name for name in (".npmrc", "uv.toml", source.manifest.name))
    needs = digest(tools, *settings, _packed_manifest(install))
    if not is_whole or was[1] != needs:
        announce(f"Installing the run-time dependencies of {source.name}")
        shutil.rmtree(install.environment, ignore_errors=True)
    (_install_tarball if source.is_npm else _install_wheel)(install, project, pins)
    write_atomically(stamp, f"{sources} {needs} {_state_of(install.environment)}")


def _state_of(environment: Path) -> str:
    found = entries(environment, most=None, skip=lambda entry: entry.name.endswith("__pycache__"))
    files = ((name, status) for name, _, status in found if not stat.S_ISDIR(status.st_mode))
    return digest(*(f"{name!r} {own.st_mode} {own.st_size} {own.st_mtime_ns}" for name, own in files))


def _sources(project: Path) -> tuple[Path, list[Entry]]:
    """The repository, and those of its files that a build may read.

    What git ignores counts only within the project, where it may be generated code.
    """
    top, ignored = installs.workspace_of(project).root, set[Path]()
    if (repository := repository_of(project)) and not git_answer(repository, "check-ignore", str(project)):
        names = git_answer(
            repository, "ls-files", "-z", "--others", "-i", "--exclude-standard", "--directory"
        )
        top, ignored = repository, {repository / name for name in names.split("\0") if name}

    def is_left_out(entry: Entry) -> bool:
        path = Path(entry.path)
        if _NEVER_COPIED.fullmatch(path.name) or path == cache_folder():
            return True
        if path not in ignored:
            return False
        if project not in path.parents or _LEFT_BY_TOOLS.fullmatch(path.name):
            return True
        return sum(file.status.st_size for file in (entry, *entries(path, most=None))) > _MOST_IGNORED_BYTES

    found = entries(top, most=None, skip=is_left_out)
    return top, [file for file in found if stat.S_IFMT(file.status.st_mode) in (stat.S_IFREG, stat.S_IFLNK)]


def _copied(source: PackageSource, top: Path, files: Sequence[Entry], copy: Path) -> Path:
    """Copy the files, and return the project's folder among them."""
    if (top / ".git").exists():  # A build may take its version, or its files, from git.
        git_answer(top, "clone", "--quiet", "--shared", "--no-checkout", "--template=", ".", str(copy))
    for file in files:
        (target := copy / file.name).parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.copy2(file.path, target, follow_symlinks=False)
    if (copy / ".git").exists():
        git_answer(copy, "add", "--all")
    project = source.server.cwd.resolve()
    if source.is_npm:
        for folder in {project, *project.parents, *installs.workspace_of(project).members}:
            if folder.is_relative_to(top) and (modules := folder / "node_modules").is_dir():
                _lend_packages(source, modules, copy / modules.relative_to(top))
    return copy / project.relative_to(top)


def _lend_packages(source: PackageSource, modules: Path, twin: Path) -> None:
    """Give the build its tools, but no folder in which tools keep their caches."""
    if os.name == "nt" or _INSTALLS.search(str(source.settings.get("scripts"))):
        shutil.copytree(modules, twin, symlinks=os.name != "nt")  # An install would write through links.
        return
    twin.mkdir(parents=True)
    for path in modules.iterdir():
        if path.name == ".bin" or not path.name.startswith("."):
            (twin / path.name).symlink_to(path)


def _build(install: Install, project: Path) -> None:
    source = install.source
    announce(f"Building the package {source.name}")
    shutil.rmtree(install.built, ignore_errors=True)
    install.built.mkdir(parents=True)
    if not source.is_npm:
        shutil.rmtree(project / "build" / "lib", ignore_errors=True)  # setuptools would pack what it left.
        # Our release builds the wheel from the source archive. Other tools do not, and users get the wheel.
        kinds = () if source.server.publish else ("--wheel",)
        installs.uv("build", *kinds, f"--python={install.runtime}", f"--out-dir={install.built}", cwd=project)
        return
    scripts, path = member(source.settings, "scripts"), installs.lead_path(install.runtime.parent)
    # The copy already holds what the server's own `build` has made.
    if "build" in scripts and "prepack" not in scripts and not source.server.build:
        installs.npm("run", "build", cwd=project, path=path)
    installs.npm("pack", f"--pack-destination={install.built}", cwd=project, path=path)


def _packed_manifest(install: Install) -> str:
    """What the built package says of itself. A build may have filled in its dependencies."""
    if not install.source.is_npm:
        return str([wheel.requires for wheel in distributions(path=[str(install.archive)])])
    with tarfile.open(install.archive) as archive:
        return str(file.read() if (file := archive.extractfile("package/package.json")) else "")


def _install_tarball(install: Install, project: Path, pins: dict[str, str]) -> None:
    environment = install.environment
    shutil.rmtree(environment / "node_modules" / install.source.name, ignore_errors=True)
    # Such an override takes effect only where a dependency's own range allows that version.
    overrides = {f"{name}@{version}": version for name, version in pins.items()}
    write_atomically(environment / "package.json", json.dumps({"overrides": overrides}))
    if (project / ".npmrc").is_file():
        shutil.copy(project / ".npmrc", environment)
    words = [
        f"--prefix={environment}",
        "--no-package-lock",
        "--prefer-offline" if pins else "--prefer-online",
    ]
    try:
        installs.npm("install", *words, str(install.archive), cwd=environment, path=install.search_path)
    finally:
        (environment / ".npmrc").unlink(missing_ok=True)  # It may hold a token.


def _install_wheel(install: Install, project: Path, pins: dict[str, str]) -> None:
    source, environment = install.source, install.environment
    # With hard links, damage to a file here would reach uv's cache, and so the next install.
    words = [f"--python={environment}", "--link-mode=copy", "--no-sources"]
    if environment.exists():
        words += ["--no-deps", "--reinstall"]
    else:
        installs.uv("venv", "--no-project", f"--python={install.runtime}", str(environment))
        constraints = install.folder / "constraints.txt"
        write_atomically(constraints, "".join(f"{name}=={version}\n" for name, version in pins.items()))
        words += ["--compile-bytecode", f"--constraints={constraints.as_uri()}"]
    wheel = f"{source.name}[{installs.sdk_extra(source.settings)}] @ {install.archive.as_uri()}"
    installs.uv("pip", "install", *words, wheel, cwd=project)
