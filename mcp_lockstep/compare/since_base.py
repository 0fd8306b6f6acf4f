"""The servers as they were at the base commit, in a copy of its files.

The copy must resemble the working tree in all else: any difference between the two folders can show in an
answer, and would be blamed on the change.
"""

import itertools
import json
import os
import re
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Final

from mcp_lockstep.checks.contract.base_branch import server_successors
from mcp_lockstep.compare.server_files import (
    PythonImports,
    ServerFiles,
    command_of,
    files_of,
    foreign_folders,
    is_published,
)
from mcp_lockstep.config import Config, load_config
from mcp_lockstep.config.servers import Server
from mcp_lockstep.documents import Document, display, read
from mcp_lockstep.documents.walk import member
from mcp_lockstep.driver.survey import survey_over
from mcp_lockstep.errors import InputError, ServerError
from mcp_lockstep.findings import Finding
from mcp_lockstep.git import HOOK_VARIABLES, Base, commit_of, edited_files, git_answer, git_output
from mcp_lockstep.launch.cleanup import first_free_folder
from mcp_lockstep.launch.sandbox.policy import containment_of, for_made_up_calls
from mcp_lockstep.rules import Rule
from mcp_lockstep.toolchain.installs import (
    NODE_INSTALLS,
    PYTHON_PROGRAM,
    LocalPackage,
    build_line,
    copied_node_packages,
    copy_install,
    local_packages,
    on_version,
    outdated_node_files,
    prepared,
    read_toml,
    run_build,
    uv,
    workspace_of,
)
from mcp_lockstep.toolchain.toolbox import SetupError, digest

# A build may need these, and makes none of them.
_SETTINGS: Final = (".env", ".env.*", "*.env", ".npmrc", ".dev.vars")
_BUILT_SUFFIXES: Final = (
    *(".js", ".mjs", ".cjs", ".ts", ".tsbuildinfo", ".py", ".pyc", ".wasm", ".node"),
    *(".so", ".dylib", ".dll", ".pyd", ".exe", ".o", ".jar", ".class"),
)
_MOST_COPIED_BYTES: Final = 512 << 20


@dataclass(frozen=True)
class BaseTree:
    base: Base
    folder: Path

    def moved(self, path: Path) -> Path:
        """The same place in this tree. A path outside the repository stays."""
        inside = path.resolve().is_relative_to(self.base.repository)
        return self.folder / path.resolve().relative_to(self.base.repository) if inside else path

    def in_working_tree(self, path: Path) -> Path:
        inside = path.is_relative_to(self.folder)
        return self.base.repository / path.relative_to(self.folder) if inside else path

    def differs(self, file: Path) -> bool:
        """Whether a file of this tree has other contents in the working tree."""
        return digest(file) != digest(self.in_working_tree(file))

    def copy_ignored_data(self) -> None:
        """Copy what git ignores and the base lacks after its build, unless it is or holds a program.

        A program that git ignores was built from today's source.
        """
        for path in _untracked(self.base.repository, "--ignored", "--exclude-standard"):
            if not os.path.lexists(self._twin(path)) and _is_data(path):
                self.copy(path)

    def copy(self, path: Path, *left_out: str) -> None:
        """Copy a file or folder of the working tree. A link into that tree then leads into this one."""
        target = self._twin(path)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            if path.is_file():
                shutil.copy2(path, target)
                return
            shutil.copytree(path, target, symlinks=True, ignore=shutil.ignore_patterns(*left_out))
            for link in (entry for entry in _below(target) if entry.is_symlink()):
                if (goal := link.readlink()).is_absolute() and self.moved(goal) != goal:
                    link.unlink()
                    link.symlink_to(self.moved(goal))
        except OSError as error:
            raise InputError(f"{path} cannot be copied to the base in {self.folder}: {error}") from error

    def _twin(self, path: Path) -> Path:
        return self.folder / path.relative_to(self.base.repository)


@contextmanager
def base_tree(base: Base) -> Iterator[BaseTree]:
    """A temporary copy of the base. The working tree and its repository are only read."""
    # Node keeps compiled code by its path, so the same commit gets the same folder each time.
    name = f"lockstep-base-{digest(str(base.repository), base.commit)[:8]}"
    with first_free_folder(f"{name}-{number}" for number in itertools.count()) as parent:
        tree = BaseTree(base, parent / (base.repository.name or "base"))
        tree.folder.mkdir()
        base.extract_to(tree.folder)
        _copy_history(base, tree.folder)
        for path in _untracked(base.repository):
            is_setting = path.is_file() and any(fnmatch(path.name, pattern) for pattern in _SETTINGS)
            if is_setting and not (tree.folder / path.relative_to(base.repository)).exists():
                tree.copy(path)
        yield tree


def _copy_history(base: Base, folder: Path) -> None:
    """Make git give today's commit, branch, tags and uncommitted state in the folder, for a version text."""
    source, copy = base.repository, folder / ".git"
    git_output(source, "clone", "--quiet", "--mirror", "--template=", ".", str(copy))
    git_output(copy, "config", "core.bare", "false")
    git_output(folder, "config", "--remove-section", f"remote.{git_answer(folder, 'remote')}")
    if url := git_answer(source, "config", "remote.origin.url"):
        git_output(folder, "config", "remote.origin.url", url)
    if branch := git_answer(source, "symbolic-ref", "--quiet", "HEAD"):
        git_output(folder, "symbolic-ref", "HEAD", branch)
    else:
        git_output(folder, "update-ref", "--no-deref", "HEAD", commit_of(source, "HEAD") or base.commit)
    # Git takes the base's files for unchanged. If the working tree has edits, its own entries are missing.
    git_output(folder, "read-tree", "HEAD")
    names = git_output(folder, "ls-files", "-z")
    git_output(folder, "update-index", "--assume-unchanged", "-z", "--stdin", stdin=names)
    edited = git_output(source, "diff", "--name-only", "--no-renames", "-z", "HEAD", "--")
    git_output(folder, "update-index", "--force-remove", "-z", "--stdin", stdin=edited)
    for name, submodule in base.submodules().items():
        _copy_history(submodule, folder / name)


def _untracked(repository: Path, *options: str) -> list[Path]:
    """The untracked paths. A folder stands for its files, if git tracks none of them."""
    names = os.fsdecode(git_output(repository, "ls-files", "--others", "--directory", "-z", *options))
    return [repository / name for name in names.split("\0")[:-1]]


def _is_data(path: Path) -> bool:
    if path.name == ".lockstep" or not (path.is_file() or path.is_dir()):
        return False
    size = 0
    for file in _below(path) if path.is_dir() else [path]:
        if file.is_dir():
            continue
        if not (file.is_file() and os.access(file, os.R_OK)) or file.suffix in _BUILT_SUFFIXES:
            return False
        size += file.stat().st_size
        if size > _MOST_COPIED_BYTES or (not file.suffix and os.name != "nt" and os.access(file, os.X_OK)):
            return False
    return True


def _below(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        yield from (Path(parent, name) for name in (*files, *folders))


BASE_UNUSABLE: Final = Rule(
    "base-unusable",
    "review",
    "The server of the base commit cannot be installed, built or started, so nothing was compared",
    group="compare",
    why="The change may fix just that, but no call shows what else it does.",
    fix="Approve it if the base is really broken. If the base only lacks a step that you ran by hand, "
    "put that step in the server's `build`.",
)
SAME_FILES: Final = Rule(
    "same-files",
    "error",
    "The base and the branch would run the same files",
    group="compare",
    why="Code that is compared with itself always passes.",
    fix="Start the server from the files of the repository, not from an installed copy, and give it a "
    "`build` if it needs one. To renew a copy, delete node_modules or the virtual environment, and install "
    "again. Waive this for a server whose code is not in the repository.",
)

_PYTHON_MANIFESTS: Final = ("pyproject.toml", "requirements.txt", "uv.lock")
_PYTHON_INSTALLER: Final = re.compile(r"\b(?:uv|pip3?|poetry|pdm)\b")
_NODE_INSTALLER: Final = re.compile(r"\b(?:npm|pnpm|yarn|bun) (?:ci|i|install)\b")
# With these, a build at the base would write where the branch has its own build.
_BUILD_PLACES: Final = {
    "CARGO_TARGET_DIR": "target",
    "UV_PROJECT_ENVIRONMENT": ".venv",
    **dict(zip(HOOK_VARIABLES, (".git", ".", ".git/index"), strict=True)),
}


@contextmanager
def servers_at(
    base: Base, servers: Sequence[Server], config: Config, env: Mapping[str, str]
) -> Iterator[dict[str, Server | Finding]]:
    """By today's name, each server that the base has: ready to start, or else why it cannot be compared.

    The servers must have been built on the branch. The working tree is only read.
    """
    for server in servers:
        if server.url:
            raise InputError(f"{server.name} runs at a URL, so it has no base; leave it out with --server")
    with base_tree(base) as tree:
        found: dict[str, Server | Finding] = {}
        for server in servers:
            try:
                if former := _server_at(tree, server, config, env):
                    found[server.name] = former
            except (ServerError, SetupError) as error:
                _prove_start(prepared(server, config), config)  # If this fails too, the base is not to blame.
                message = "the server at the base cannot be installed, built or started"
                found[server.name] = BASE_UNUSABLE.finding(message, server=server.name, evidence=str(error))
        yield found


def _server_at(
    tree: BaseTree, today: Server, config: Config, env: Mapping[str, str]
) -> Server | Finding | None:
    repository = tree.base.repository
    then, old = _declared_at(tree, today, config)
    if old is None or old.url or not old.cwd.is_dir():
        return None
    declared = config.servers.get(today.name, today)
    todays_files, same_command = files_of(today, repository), command_of(old) == command_of(declared)
    own_files = [path for path in todays_files.code if path.is_relative_to(repository)]
    is_new = own_files and not any(tree.moved(path).exists() or _is_ignored(path, tree) for path in own_files)
    if is_new and not today.build and not tree.base.former_path(config.root / Path(config.file).name):
        return None
    # This comes before the base's build, which would replace an installed copy.
    if same_command and not today.install and not todays_files.come_from(repository):
        return _same_files(today, todays_files.code or [shlex.join(command_of(today))])
    packages = local_packages(todays_files.python.environment) if todays_files.python else ()
    for copy, source in itertools.chain(
        outdated_node_files(today.cwd), *map(LocalPackage.outdated, packages)
    ):
        if source.is_relative_to(repository):
            message = (
                f"the branch would run {copy}, which was installed before the last edit of {display(source)}"
            )
            return SAME_FILES.finding(message, server=today.name)
    # A cell of the gate gives the server a runtime, through its variables and its program.
    added = {name: value for name, value in today.env.items() if value != declared.env.get(name)}
    old = replace(
        old, name=f"{today.name} at the base", env={**old.env, **added, **env}, build=old.build or today.build
    )
    old = replace(old, sandbox=today.sandbox)
    if same_command:
        old = replace(old, command=today.command, http=today.http)
    if old.install and old.install == today.install:
        # Only a sandbox keeps a write to a shared file from reaching the working tree.
        everyone = (today, *config.servers.values(), *then.servers.values())
        is_kept_apart = all(containment_of(own).walls and not (own.build or own.reset) for own in everyone)
        copy_install(today, config, old, then, may_link=is_kept_apart)
    old = _installed(tree, old, todays_files, then)
    if old.build:
        places = {name: str(tree.folder / path) for name, path in _BUILD_PLACES.items() if name in os.environ}
        run_build(old, places)
    tree.copy_ignored_data()
    old = _with_paths_moved(tree, replace(old, build=()))
    if not old.install and (shared := _shared_files(tree, old, today, todays_files)):
        return _same_files(today, shared)
    _prove_start(old, then)
    return old


def _prove_start(server: Server, config: Config) -> None:
    started = for_made_up_calls(server)
    survey = survey_over(server.transports[0], started, server.eras[:1], config, lambda _: False)
    if not any(snapshot.usable for snapshot in survey.snapshots.values()):
        raise ServerError(f"{server.name}: it does not list what it offers", server=server.name)


def _declared_at(tree: BaseTree, today: Server, config: Config) -> tuple[Config, Server | None]:
    file = tree.base.former_path(config.root / Path(config.file).name)
    if file is None:  # The commit is older than lockstep.yml.
        declared = config.servers.get(today.name, today)
        return replace(config, root=tree.moved(config.root)), replace(declared, cwd=tree.moved(today.cwd))
    try:
        then = replace(load_config(tree.moved(file)), timeout=config.timeout)
    except InputError as error:
        raise ServerError(str(error)) from error
    names = (name for name, now in server_successors(then, config).items() if now.name == today.name)
    return then, next((then.servers[name] for name in names), None)


def _installed(tree: BaseTree, old: Server, todays_files: ServerFiles, then: Config) -> Server:
    """The base's server with the libraries that the branch has installed, unless it asks for others."""
    if old.install:
        return replace(prepared(replace(old, build=()), then), build=old.build)
    if not _NODE_INSTALLER.search(build_line(old)):
        _install_node_modules(tree, old)
    python = todays_files.python
    manifests = [old.cwd / name for name in _PYTHON_MANIFESTS if (old.cwd / name).exists()]
    needs_own_environment = _PYTHON_INSTALLER.search(build_line(old)) or (
        manifests
        and (
            _PYTHON_INSTALLER.fullmatch(Path(command_of(old)[0]).stem)
            or (old.runtime == "python" and any(tree.differs(manifest) for manifest in manifests))
            or (_runs_python_itself(todays_files) and any(_asks_for_others(tree, file) for file in manifests))
        )
    )
    if needs_own_environment:
        version = old.env.get("UV_PYTHON") or (python.version if python else then.python[0])
        env = {name: old.env[name] for name in old.env.keys() - {"VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT"}}
        old = on_version(replace(old, runtime="python", env=env), version, then.root)
        if "pip" in build_line(old):  # Or else the pip on the PATH would install the base for the user.
            uv("pip", "install", "--python", old.env["VIRTUAL_ENV"], "pip")
    elif python:  # An editable install leads to the working tree, and PYTHONPATH comes before it.
        folders = [*python.search_path, *(module.parent for module in python.installed)]
        moved = [tree.moved(folder) for folder in folders if _is_source(folder, tree, python)]
        if moved := [folder for folder in dict.fromkeys(moved) if folder != old.cwd or python.installed]:
            search_path = [*map(str, moved), *filter(None, [old.env.get("PYTHONPATH")])]
            old = replace(old, env={**old.env, "PYTHONPATH": os.pathsep.join(search_path)})
    return old


def _runs_python_itself(files: ServerFiles) -> bool:
    """Whether the command is Python or one of its scripts. A wrapper chooses its environment by itself."""
    if not (files.python and files.program):
        return False
    return bool(PYTHON_PROGRAM.fullmatch(files.program.name)) or files.program.is_relative_to(
        files.python.environment
    )


def _asks_for_others(tree: BaseTree, manifest: Path) -> bool:
    return _python_dependencies(manifest) != _python_dependencies(tree.in_working_tree(manifest))


def _python_dependencies(manifest: Path) -> object:
    if not manifest.is_file():
        return None
    if manifest.suffix == ".txt":
        return set(re.sub(r"(?m)(?:^|\s)#.*", "", manifest.read_text("utf-8-sig", "replace")).split())
    settings = read_toml(manifest)
    locked = (package for package in settings.get("package", ()) if "." not in package["source"].values())
    pins = [(package["name"], package.get("version"), package["source"]) for package in locked]
    return pins, sorted(settings.get("project", {}).get("dependencies", ()))


def _is_source(path: Path, tree: BaseTree, python: PythonImports) -> bool:
    return path.is_relative_to(tree.base.repository) and not path.is_relative_to(python.environment)


def _install_node_modules(tree: BaseTree, old: Server) -> None:
    workspace = workspace_of(old.cwd)
    above = (folder for folder in old.cwd.parents if folder.is_relative_to(tree.folder))
    folders = dict.fromkeys([old.cwd, *above, *workspace.members])
    lacking = [folder for folder in folders if not (folder / "node_modules").exists()]
    installed = list(filter(Path.is_dir, (tree.in_working_tree(own / "node_modules") for own in lacking)))
    sources = copied_node_packages(tree.in_working_tree(old.cwd)).values()
    holds_todays_code = any(source.is_relative_to(tree.base.repository) for source in sources)
    for modules in () if holds_todays_code else installed:
        tree.copy(modules, ".cache", "*.tsbuildinfo")
    name = next((name for name in NODE_INSTALLS if (workspace.root / name).exists()), None)
    if name is None or not installed:
        return
    asks_for_others = (name != "package.json" and tree.differs(workspace.root / name)) or any(
        _node_dependencies(manifest) != _node_dependencies(tree.in_working_tree(manifest))
        for manifest in (folder / "package.json" for folder in folders)
    )
    if holds_todays_code or asks_for_others:
        installer = replace(old, cwd=workspace.root, build=tuple(NODE_INSTALLS[name].split()))
        run_build(replace(installer, env={**old.env, "CI": "true", "NODE_ENV": "development"}))


def _node_dependencies(manifest: Path) -> object:
    try:
        settings = dict(json.loads(manifest.read_bytes()))
    except (OSError, TypeError, ValueError):
        return None
    return {key: value for key, value in settings.items() if re.search("ependencies|overrides", key)}


def _with_paths_moved(tree: BaseTree, old: Server) -> Server:
    """An absolute path into the working tree would start today's code. Its virtual environment is shared."""
    in_repository = re.compile(rf"{re.escape(str(tree.base.repository))}(?![^/\\:;])[^:;]*")

    def moved(text: str) -> str:
        def place(match: re.Match[str]) -> str:
            path = tree.folder / Path(match[0]).relative_to(tree.base.repository)
            return str(path) if path.exists() else match[0]

        return in_repository.sub(place, text)

    def command(words: tuple[str, ...]) -> tuple[str, ...]:
        program = tree.in_working_tree(Path(os.path.normpath(old.cwd / words[0]))) if words else None
        if program and (program.parent.parent / "pyvenv.cfg").is_file() and program.is_file():
            words = (str(program), *words[1:])
        return tuple(map(moved, words))

    env = {name: moved(value) for name, value in old.env.items()}
    if "PATH" not in env and (path := moved(os.environ.get("PATH", ""))) != os.environ.get("PATH", ""):
        env["PATH"] = path
    http = old.http and replace(old.http, command=command(old.http.command))
    services = tuple(
        replace(service, command=command(service.command), setup=command(service.setup))
        if isinstance(service.setup, tuple)
        else service
        for service in old.services
    )
    old = replace(old, http=http, env=env, services=services)
    return replace(old, command=command(old.command), reset=command(old.reset))


def _shared_files(tree: BaseTree, old: Server, today: Server, todays_files: ServerFiles) -> list[Path]:
    """The code of the repository that both sides would run."""
    repository, files = tree.base.repository, files_of(old, tree.base.repository)
    for path in todays_files.code:
        is_library = any((folder / "pyvenv.cfg").exists() for folder in path.parents)
        if _is_ignored(path, tree) and not (today.build or is_library or tree.moved(path).exists()):
            raise InputError(
                f"git ignores {display(path)}, so the base lacks it. Give the server {today.name} the "
                "command that makes it, in lockstep.yml: for example `build: npm run build`"
            )
    shared = [path for path in files.code if path.is_relative_to(repository) and tree.moved(path).exists()]
    if command_of(old)[1:] == command_of(today)[1:] and not files.come_from(tree.folder):
        shared += files.code if files.code == todays_files.code else ()
    if files.python:  # A copy that was installed from the repository, and not as an editable one.
        shared += (path for path in files.python.installed if path.is_relative_to(files.python.environment))
    if today.build:  # The base's build may have installed itself for both.
        shared += (path for path in files_of(today, repository).code if path.is_relative_to(tree.folder))
    return shared


def _is_ignored(path: Path, tree: BaseTree) -> bool:
    repository = tree.base.repository
    return path.is_relative_to(repository) and bool(git_answer(repository, "check-ignore", str(path)))


def _same_files(server: Server, files: Sequence[Path | str]) -> Finding:
    return SAME_FILES.finding(f"both sides would run {files[-1]}", server=server.name)


def untouched_servers(base: Base, config: Config) -> set[str]:
    """The servers that no edit since the base reaches, as each edit is in one of their `foreign_folders`.

    A published package changes only with its entry in lockstep.yml.
    """
    edited = edited_files(base.repository, base.commit)
    files = [file for file in edited if not file.match("vendor/mcp_lockstep-*")]  # That is the gate itself.

    def is_untouched(server: Server) -> bool:
        if is_published(server):
            return not _is_redeclared(base, config, server)
        foreign = foreign_folders(server, config)
        return all(any(map(file.is_relative_to, foreign)) for file in files)

    return {name for name, server in config.servers.items() if is_untouched(server)}


def _is_redeclared(base: Base, config: Config, server: Server) -> bool:
    def entry(document: Document) -> object:
        return member(member(document.data, "servers"), server.name)

    file = base.former_path(config.root / Path(config.file).name)
    return file is not None and entry(base.read(file)) != entry(read(config.root / Path(config.file).name))
